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
        """Train the model. First this calls whichever of `bind`, `init_params` and `init_optimizer` are still due.

        Progress is logged, so call `logging.basicConfig(level=logging.INFO)` to see it. Each callback may be a list of
        callbacks. All but `epoch_end_callback` are given a `BatchEndParam`.

        Args:
            train_data: A `DataIter`, whose names match the module's `data_names` and `label_names`.
            eval_data: A `DataIter` to score after each epoch.
            eval_metric: The metric to report: anything that `mx.metric.create` takes. It does not affect training.
            epoch_end_callback: Is called as `callback(epoch, symbol, arg_params, aux_params)`. See
                `mx.callback.do_checkpoint`.
            batch_end_callback: Is called after each training batch. See `mx.callback.Speedometer`.
            kvstore: The key-value store that sums gradients over devices or workers, or its name.
            optimizer: An `mx.optimizer.Optimizer`, or the name of one. Given a name, gradients are divided by the batch
                size. An object needs its own `rescale_grad` for that.
            optimizer_params: With a name, the optimizer's keyword arguments. The default is a `learning_rate` of 0.01.
            eval_end_callback: Is called after each pass over `eval_data`.
            eval_batch_end_callback: Is called after each batch of `eval_data`.
            initializer: Fills the parameters that are not given. The default is `Uniform(0.01)`.
            arg_params: First values for the weights, by name.
            aux_params: First values for the auxiliary states, such as running means, by name.
            allow_missing: Whether those two may lack some names, as they do when a new last layer is fine-tuned.
            force_rebind: Whether to bind again if the module is bound already.
            force_init: Whether to replace the parameters if they have values already.
            begin_epoch: The number of the first epoch. To resume, pass the checkpoint's number.
            num_epoch: Training stops before the epoch of this number. It is required.
            validation_metric: The metric for `eval_data`. The default is `eval_metric`.
            monitor: An `mx.monitor.Monitor` that reports on inner arrays.
            sparse_row_id_fn: For row_sparse parameters: a function of a batch that returns, by name, the rows that it
                reads.

        Example:
            >>> import numpy as np
            >>> import mxnet as mx
            >>> batches = mx.io.NDArrayIter(np.array([[-1.0], [1.0]] * 4), np.array([0, 1] * 4), batch_size=4)
            >>> scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
            >>> module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
            >>> module.fit(batches, optimizer_params={"learning_rate": 0.5}, num_epoch=2)
            >>> print(module.predict(mx.nd.array([[-3], [3]])).argmax(axis=1).asnumpy())
            [0. 1.]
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
        """Run the model in prediction mode on labelled data, and measure how well it does.

        As in MXNet, the samples that pad the last batch count too.

        Args:
            eval_data: A `DataIter` with labels.
            eval_metric: Anything that `mx.metric.create` takes. It is reset first.
            num_batch: The most batches to run. The default is all.
            batch_end_callback: Is given a `BatchEndParam` after each batch. It may be a list.
            score_end_callback: Is given one after the last batch. It may be a list.
            reset: Whether to reset `eval_data` first.
            epoch: The number that the callbacks are told.
            sparse_row_id_fn: For row_sparse parameters: a function of a batch that returns, by name, the rows that it
                reads.

        Returns:
            A list with the name and the value of each metric.

        Example:
            >>> import numpy as np
            >>> import mxnet as mx
            >>> batches = mx.io.NDArrayIter(np.array([[-1.0], [1.0]] * 4), np.array([0, 1] * 4), batch_size=4)
            >>> scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
            >>> module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
            >>> module.fit(batches, optimizer_params={"learning_rate": 0.5}, num_epoch=2)
            >>> module.score(batches, "acc")
            [('accuracy', 1.0)]
        """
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
        """Run the model in prediction mode, and collect its outputs. Samples that only pad a batch are left out.

        Args:
            eval_data: A `DataIter`. Or an NDArray or a NumPy array, which is run as one batch and gives only the first
                output.
            num_batch: The most batches to run. The default is all.
            merge_batches: Whether the batches' results are joined along axis 0.
            reset: Whether to reset the iterator first.
            always_output_list: Whether a model with one output gives a list too.
            sparse_row_id_fn: For row_sparse parameters: a function of a batch that returns, by name, the rows that it
                reads.

        Returns:
            An NDArray, or a list with one for each output. Without `merge_batches`, a list of outputs for each batch.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
            >>> module = mx.mod.Module(net, label_names=None)
            >>> module.bind([("data", (4, 3))], for_training=False)
            >>> module.init_params()
            >>> module.predict(mx.io.NDArrayIter(mx.nd.ones((10, 3)), batch_size=4)).shape
            (10, 2)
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
        """Copy values into the parameters of a module that is bound.

        Args:
            arg_params: The weights, by name, as `get_params` and `mx.model.load_checkpoint` return them.
            aux_params: The auxiliary states, such as running means, by name.
            allow_missing: Whether some parameters may get no value. Those stay as they are.
            force_init: If false, a module whose parameters have values already keeps them, with a warning.
            allow_extra: Whether to skip names that the module does not have. As in MXNet, they are skipped anyway
                unless `allow_missing` is set.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
            >>> module = mx.mod.Module(net, label_names=None)
            >>> module.bind([("data", (4, 3))], for_training=False)
            >>> module.set_params({"fc_weight": mx.nd.ones((2, 3)), "fc_bias": mx.nd.array([0, 1])}, {})
            >>> print(module.predict(mx.nd.ones((1, 3))).asnumpy())
            [[3. 4.]]
        """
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
        """Make the module's arrays, for inputs of given shapes. This comes before `init_params` and `set_params`.

        Later batches may have other shapes, as long as the parameters' shapes stay the same.

        Args:
            data_shapes: A `(name, shape)` pair or a `DataDesc` for each data input, such as an iterator's
                `provide_data`. The shapes include the batch axis.
            label_shapes: The same for the labels. Prediction needs none.
            for_training: Whether gradients will be computed.
            inputs_need_grad: Whether the data gets gradients too, for `get_input_grads`.
            force_rebind: Whether to bind again if the module is bound already. Otherwise that call only logs a warning.
            shared_module: A module whose parameters and optimizer this one uses.
            grad_req: Whether a backward pass replaces each gradient (`"write"`), adds to it (`"add"`) or skips it
                (`"null"`). Give one for all arguments, a list in the order of `list_arguments()`, or a dict by name.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
            >>> module = mx.mod.Module(net, label_names=None)
            >>> module.bind([("data", (4, 3))], for_training=False)
            >>> module.output_shapes
            [('fc_output', (4, 2))]
        """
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
        """Compute the outputs for one batch. `get_outputs` returns them.

        Args:
            data_batch: An `mx.io.DataBatch`. Its shapes may differ from those that were bound.
            is_train: Whether to run in training mode, as `backward` needs. The default is the `for_training` of `bind`.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
            >>> module = mx.mod.Module(net, label_names=None)
            >>> module.bind([("data", (4, 3))], for_training=False)
            >>> module.init_params()
            >>> module.forward(mx.io.DataBatch([mx.nd.ones((5, 3))]))
            >>> module.get_outputs()[0].shape
            (5, 2)
        """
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
