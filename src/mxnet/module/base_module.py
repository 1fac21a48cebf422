"""What all modules share: the loops that train, score and predict."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mxnet import metric
from mxnet import ndarray as nd
from mxnet.base import _as_list
from mxnet.initializer import Uniform
from mxnet.io import DataBatch
from mxnet.module._checkpoints import Params, read_params, write_params
from mxnet.module._inputs import Shapes, _check_input_names, _check_names_match, _parse_data_desc
from mxnet.ndarray import NDArray
from relight._engine.formats import Path

__all__ = ["BaseModule", "BatchEndParam", "_check_input_names", "_check_names_match", "_parse_data_desc"]

_Given = Mapping[str, NDArray] | None
_RowIds = Callable[[Any], Mapping[str, NDArray]] | None

_SMALL_UNIFORM = Uniform(0.01)
_SMALL_RATE = (("learning_rate", 0.01),)
#: The steps that make a module ready, in order, and the flag that each one sets.
_STEPS = {"bind": "binded", "init_params": "params_initialized", "init_optimizer": "optimizer_initialized"}


class BatchEndParam(NamedTuple):
    """What a callback is told after a batch. `locals` are the variables of the loop that calls it."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


class BaseModule:
    """A model that can be bound to input shapes, initialised, run and updated, in that order.

    A subclass defines those steps, and inherits `fit`, `score` and `predict`.
    """

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.params_initialized = self.optimizer_initialized = False
        self.for_training = self.inputs_need_grad = False
        self._symbol: Any = None
        self._total_exec_bytes = 0  # Executors reserve no scratch memory.

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SMALL_RATE,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = _SMALL_UNIFORM,
        arg_params: _Given = None,
        aux_params: _Given = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: _RowIds = None,
    ) -> None:
        """Take whichever of the steps are still due, and train from `begin_epoch` up to `num_epoch`.

        Each callback may be a list. `epoch_end_callback` gets `(epoch, symbol, arg_params, aux_params)`,
        and the others get a `BatchEndParam`.
        """
        if num_epoch is None:
            raise AssertionError("fit needs num_epoch.")
        if not hasattr(train_data, "provide_data"):
            raise TypeError(
                f"fit needs a DataIter, not a {type(train_data).__name__}. "
                "Wrap arrays in mx.io.NDArrayIter, and a DataLoader in mx.contrib.io.DataLoaderIter."
            )
        shapes = {"data_shapes": train_data.provide_data, "label_shapes": train_data.provide_label}
        self.bind(**shapes, for_training=True, force_rebind=force_rebind)
        if monitor is not None:
            self.install_monitor(monitor)
        if force_init or arg_params or aux_params or not self.params_initialized:
            self.init_params(
                initializer=initializer,
                arg_params=arg_params,
                aux_params=aux_params,
                allow_missing=allow_missing,
                force_init=force_init,
            )
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        validation_metric = eval_metric if validation_metric is None else validation_metric
        eval_metric = _as_metric(eval_metric)

        for epoch in range(begin_epoch, num_epoch):
            began = time.time()
            totals = self._train_epoch(epoch, train_data, eval_metric, batch_end_callback, monitor, sparse_row_id_fn)
            # Scripts parse these lines, so they are MXNet's to the letter.
            for name, value in totals:
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - began)
            params = self.get_params()
            self.set_params(*params)  # Each context has kept its own running statistics; they go on from the mean.
            _call_each(epoch_end_callback, epoch, self.symbol, *params)
            if eval_data is not None:
                callbacks = {"batch_end_callback": eval_batch_end_callback, "score_end_callback": eval_end_callback}
                for name, value in self.score(eval_data, validation_metric, epoch=epoch, **callbacks):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: _RowIds = None,
    ) -> list[tuple[str, float]]:
        """Return the name and value of each metric. Samples that pad the last batch count too."""
        self._require("init_params")
        eval_metric = _as_metric(eval_metric)
        eval_metric.reset()
        nbatch = -1
        for nbatch, eval_batch in self._run_on(eval_data, num_batch, reset, sparse_row_id_fn):
            self._measure(eval_metric, eval_batch)
            if batch_end_callback is not None:
                _call_each(batch_end_callback, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        _call_each(score_end_callback, BatchEndParam(epoch, nbatch + 1, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: _RowIds = None
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """Yield each batch's outputs without their padding, its number, and the batch."""
        self._require("init_params")
        for number, batch in self._run_on(eval_data, num_batch, reset, sparse_row_id_fn):
            pad = getattr(batch, "pad", None)
            yield [(out[: len(out) - pad] if pad else out).copy() for out in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: _RowIds = None,
    ) -> Any:
        """Return the outputs for all of an iterator's samples, or the first output for an array of them.

        Without `merge_batches`, return a list of outputs for each batch.
        """
        self._require("init_params")
        if isinstance(eval_data, NDArray | np.ndarray):
            samples = eval_data if isinstance(eval_data, NDArray) else nd.array(eval_data)
            self.forward(DataBatch([samples]), is_train=False)
            return self.get_outputs()[0].copy()
        if not isinstance(eval_data, Iterable) or not hasattr(eval_data, "reset"):
            raise ValueError(f"predict takes an array or a DataIter, not a {type(eval_data).__name__}.")
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)]
        if not (batches and merge_batches):
            return batches
        if len(set(map(len, batches))) > 1:
            raise AssertionError("the batches have different numbers of outputs; pass merge_batches=False.")
        merged = [nd.concatenate(parts) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def forward_backward(self, data_batch: Any) -> None:
        """Compute a batch's outputs in training mode, and its gradients."""
        self.forward(data_batch, is_train=True)
        self.backward()

    def set_params(
        self,
        arg_params: _Given,
        aux_params: _Given,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy values into the parameters. With `allow_missing`, those that get none stay as they are."""
        self.init_params(
            initializer=None,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
            allow_extra=allow_extra,
        )

    def save_params(self, fname: Path) -> None:
        """Save the parameters. If this fails, an older file is left as it was."""
        write_params(fname, *self.get_params())

    def load_params(self, fname: Path) -> None:
        """Set every parameter from a file."""
        self.set_params(*read_params(fname))

    # What subclasses define.

    @property
    def symbol(self) -> Any:
        """The symbol, if the module has one."""
        return self._symbol

    @property
    def data_names(self) -> Sequence[str]:
        """The names of the inputs, apart from labels."""
        raise self._lacks("data_names")

    @property
    def output_names(self) -> Sequence[str]:
        """The names of the outputs."""
        raise self._lacks("output_names")

    @property
    def data_shapes(self) -> Any:
        """The name and shape of each input, as it is bound."""
        raise self._lacks("data_shapes")

    @property
    def label_shapes(self) -> Any:
        """The name and shape of each label, or `None` if none is bound."""
        raise self._lacks("label_shapes")

    @property
    def output_shapes(self) -> Any:
        """The name and shape of each output."""
        raise self._lacks("output_shapes")

    def bind(
        self,
        data_shapes: Shapes,
        label_shapes: Shapes | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        """Make the arrays for inputs of these shapes. With `shared_module`, use its parameters and optimizer."""
        raise self._lacks("bind")

    def init_params(
        self,
        initializer: Any = _SMALL_UNIFORM,
        arg_params: _Given = None,
        aux_params: _Given = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Give the parameters their first values: those that are given, or else the initializer's."""
        raise self._lacks("init_params")

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SMALL_RATE,
        force_init: bool = False,
    ) -> None:
        """Choose the optimizer. One that is given by name divides gradients by the batch size."""
        raise self._lacks("init_optimizer")

    def get_params(self) -> tuple[Params, Params]:
        """Return the arguments that are learned and the auxiliary states, by name."""
        raise self._lacks("get_params")

    def prepare(self, data_batch: Any, sparse_row_id_fn: _RowIds = None) -> None:
        """Get ready for a batch. `sparse_row_id_fn(batch)` says which rows of each row_sparse parameter it reads."""

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Compute a batch's outputs: by default in training mode, if the module is bound for training."""
        raise self._lacks("forward")

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients of the last forward pass."""
        raise self._lacks("backward")

    def update(self) -> None:
        """Change the parameters according to their gradients."""
        raise self._lacks("update")

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """Return the last outputs. Unless they are merged, each is a list with a part for each context."""
        raise self._lacks("get_outputs")

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """Return the last gradients of the data, in the form of `get_outputs`."""
        raise self._lacks("get_input_grads")

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """Return the inputs that are carried from batch to batch, in the form of `get_outputs`."""
        self._require("init_params")
        return []

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        """Set the states from arrays, or all to one number."""
        self._require("init_params")
        if states or value:
            raise AssertionError(f"a {type(self).__name__} has no states.")

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Give a metric the last outputs. If `pre_sliced`, `labels` has a list for each context."""
        raise self._lacks("update_metric")

    def install_monitor(self, mon: Any) -> None:
        """Let a `Monitor` watch every executor."""
        raise self._lacks("install_monitor")

    # The loops' parts. Callbacks look up their variables by name, in `BatchEndParam.locals`.

    def _train_epoch(
        self, epoch: int, train_data: Any, eval_metric: Any, callbacks: Any, monitor: Any, sparse_row_id_fn: _RowIds
    ) -> list[tuple[str, float]]:
        eval_metric.reset()
        batches, nbatch = iter(train_data), 0
        if (data_batch := next(batches, None)) is None:
            raise ValueError(f"train_data has no batches for epoch {epoch}. If it was used before, reset() it.")
        while data_batch is not None:
            self.prepare(data_batch, sparse_row_id_fn=sparse_row_id_fn)
            if monitor is not None:
                monitor.tic()
            self.forward_backward(data_batch)
            self.update()
            self._measure(eval_metric, data_batch)
            if monitor is not None:
                monitor.toc_print()
            next_data_batch = next(batches, None)  # Not sooner, since an iterator may refill the same arrays.
            if end_of_batch := next_data_batch is None:
                totals = eval_metric.get_global_name_value()  # Before a callback can reset them.
            if callbacks is not None:
                _call_each(callbacks, BatchEndParam(epoch, nbatch, eval_metric, locals()))
            data_batch, nbatch = next_data_batch, nbatch + 1
        return totals

    def _run_on(self, data: Any, limit: int | None, reset: bool, row_ids: _RowIds) -> Iterator[tuple[int, Any]]:
        """Yield numbered batches, each after its forward pass. No batch is taken that is not run."""
        if reset:
            data.reset()
        for number, batch in enumerate(() if limit == 0 else data):
            self.prepare(batch, sparse_row_id_fn=row_ids)
            self.forward(batch, is_train=False)
            yield number, batch
            if number + 1 == limit:
                return

    def _measure(self, eval_metric: Any, batch: Any) -> None:
        if isinstance(batch, list):
            self.update_metric(eval_metric, [part.label for part in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    def _require(self, last_step: str) -> None:
        """Raise unless this step has been taken, and those before it."""
        for step, flag in _STEPS.items():
            if not getattr(self, flag):
                raise AssertionError(f"the {type(self).__name__} is not ready for that; call {step} first.")
            if step == last_step:
                return

    def _is_repeat(self, step: str, forced: bool) -> bool:
        """Whether a step has been taken, and is not to be again."""
        if repeat := getattr(self, _STEPS[step]) and not forced:
            flag = "force_rebind" if step == "bind" else "force_init"
            self.logger.warning(f"{step} was called before, so this call does nothing; {flag}=True repeats it.")
        return repeat

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}.")


def _as_metric(eval_metric: Any) -> Any:
    return eval_metric if isinstance(eval_metric, metric.EvalMetric) else metric.create(eval_metric)


def _call_each(callbacks: Any, *args: Any) -> None:
    for callback in () if callbacks is None else _as_list(callbacks):
        callback(*args)
