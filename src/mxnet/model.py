"""Checkpoints, and `FeedForward`, the oldest way to train a symbol."""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxnet import io
from mxnet.base import _as_list
from mxnet.callback import LogValidationMetricsCallback
from mxnet.context import Context, cpu
from mxnet.module import BaseModule, BucketingModule, Module
from mxnet.module._checkpoints import load_checkpoint, load_params, save_checkpoint
from mxnet.module._updates import _create_kvstore, _initialize_kvstore, _update_params, _update_params_on_kvstore
from mxnet.module.base_module import _SMALL_UNIFORM, BatchEndParam, _as_metric, _Given
from mxnet.module.executor_group import _check_arguments
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from relight._engine.formats import Path

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]
__all__ += ["_create_kvstore", "_initialize_kvstore", "_update_params", "_update_params_on_kvstore"]

_LOG_VALIDATION = LogValidationMetricsCallback()


class FeedForward:
    """A symbol, or a function from a bucket's key to one, with its parameters. Prefer `mx.mod.Module`.

    Data may be an iterator or arrays, which are taken `numpy_batch_size` rows at a time. `epoch_size` fixes
    the number of batches in an epoch. Further keywords go to the optimizer.
    """

    def __init__(
        self,
        symbol: Symbol | Callable[[Any], Symbol],
        ctx: Context | Sequence[Context] | None = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = _SMALL_UNIFORM,
        numpy_batch_size: int = 128,
        arg_params: _Given = None,
        aux_params: _Given = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        warnings.warn("mx.model.FeedForward is deprecated; use mx.mod.Module.", DeprecationWarning, stacklevel=2)
        self.symbol: Any = symbol if isinstance(symbol, Symbol) else None
        self.sym_gen = None if isinstance(symbol, Symbol) else symbol
        if self.symbol is not None:
            _check_arguments(self.symbol)
        self.ctx = list(_as_list(ctx or cpu()))
        self.begin_epoch, self.num_epoch, self.epoch_size = begin_epoch, num_epoch, epoch_size
        self.optimizer, self.kwargs, self.initializer = optimizer, kwargs, initializer
        self.numpy_batch_size, self.allow_extra_params = numpy_batch_size, allow_extra_params
        self.arg_params: Any = arg_params
        self.aux_params: Any = aux_params
        self._predictor: tuple[Any, Module] | None = None

    @staticmethod
    def load(prefix: Path, epoch: int, ctx: Any = None, **kwargs: Any) -> "FeedForward":
        """Make a model from a checkpoint. Training goes on from that epoch."""
        symbol, arguments, states = load_checkpoint(prefix, epoch)
        return FeedForward(symbol, ctx, arg_params=arguments, aux_params=states, begin_epoch=epoch, **kwargs)

    @staticmethod
    def create(
        symbol: Any,
        X: Any,
        y: Any = None,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = _SMALL_UNIFORM,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Sequence[float] | None = None,
        eval_end_callback: Any = _LOG_VALIDATION,
        eval_batch_end_callback: Any = None,
        **kwargs: Any,
    ) -> "FeedForward":
        """Make a model and fit it."""
        model = FeedForward(symbol, ctx, num_epoch, epoch_size, optimizer, initializer, **kwargs)
        evaluation = {"eval_end_callback": eval_end_callback, "eval_batch_end_callback": eval_batch_end_callback}
        callbacks = epoch_end_callback, batch_end_callback
        model.fit(X, y, eval_data, eval_metric, *callbacks, kvstore, logger, work_load_list, **evaluation)
        return model

    def save(self, prefix: Path, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        """Save a checkpoint, by default under the number of the last epoch."""
        epoch = self.num_epoch if epoch is None else epoch
        if epoch is None or self.arg_params is None:
            raise AssertionError("saving needs parameters, and the number of an epoch.")
        save_checkpoint(prefix, epoch, self.symbol, self.arg_params, self.aux_params or {}, remove_amp_cast)

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Sequence[float] | None = None,
        monitor: Any = None,
        eval_end_callback: Any = _LOG_VALIDATION,
        eval_batch_end_callback: Any = None,
    ) -> None:
        """Train, from the parameters that the model has. `eval_data` is an iterator or a pair of arrays."""
        data = self._iterator(X, y, training=True)
        if isinstance(eval_data, tuple | list):
            eval_data = self._iterator(eval_data[0], eval_data[1], training=True)
        module = self._trainer(data, logger or logging, work_load_list)

        def keep(*_: Any) -> None:
            self.arg_params, self.aux_params = module.get_params()

        data.reset()
        module.fit(
            data if self.epoch_size is None else io.ResizeIter(data, self.epoch_size, reset_internal=False),
            eval_data,
            eval_metric,
            [keep, *_as_list(epoch_end_callback or [])],
            [_counting_from_one(callback) for callback in _as_list(batch_end_callback or [])],
            kvstore,
            self.optimizer,
            self.kwargs,
            None if eval_end_callback is _LOG_VALIDATION else eval_end_callback,  # A module logs just that.
            eval_batch_end_callback,
            self.initializer,
            self.arg_params,
            self.aux_params,
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )
        keep()

    def predict(self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True) -> Any:
        """Return the outputs as NumPy arrays, and with `return_data` the data and the labels too."""
        data = self._iterator(X, None, training=False)
        outputs, samples, labels = [], [], []
        for own, _, batch in self._predictor_for(data).iter_predict(data, num_batch, reset):
            outputs.append([output.asnumpy() for output in own])
            if return_data:
                samples.append(_without_padding(batch.data, batch.pad))
                labels.append(_without_padding(batch.label or (), batch.pad))
        if not outputs:
            raise ValueError("the iterator has no batches left.")
        return (_joined(outputs), _joined(samples), _joined(labels)) if return_data else _joined(outputs)

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        """Return the value of a metric."""
        data, metric = self._iterator(X, None, training=False), _as_metric(eval_metric)
        self._predictor_for(data).score(data, metric, num_batch, batch_end_callback, reset=reset)
        return metric.get()[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _predictor=None)

    def _iterator(self, data: Any, labels: Any, training: bool) -> Any:
        if isinstance(data, io.DataIter):
            return data
        if not isinstance(data, np.ndarray | NDArray | list):
            raise TypeError(f"the data must be a DataIter or an array, not a {type(data).__name__}.")
        if labels is None and training:
            raise ValueError("an array of data needs an array of labels.")
        data = np.asarray(data)
        labels = np.zeros(len(data)) if labels is None else np.asarray(labels)
        if labels.shape not in ((len(data),), (len(data), 1)):
            raise ValueError(f"{len(data)} samples need one label each, but the labels have shape {labels.shape}.")
        size, ending = min(len(data), self.numpy_batch_size), "roll_over" if training else "pad"
        return io.NDArrayIter(data.astype(np.float32), labels.ravel().astype(np.float32), size, training, ending)

    def _trainer(self, data: Any, logger: Any, work_load_list: Sequence[float] | None) -> BaseModule:
        settings = {"logger": logger, "context": self.ctx, "work_load_list": work_load_list}
        names = [each[0] for each in data.provide_data], [each[0] for each in data.provide_label]
        module: BaseModule
        if sym_gen := self.sym_gen:
            module = BucketingModule(lambda key: (sym_gen(key), *names), data.default_bucket_key, **settings)
        else:
            module = Module(self.symbol, *names, **settings)
        self.symbol = module.symbol
        return module

    def _predictor_for(self, data: Any) -> Module:
        if self.arg_params is None or self.symbol is None:
            raise AssertionError("the model has no parameters yet; fit or load it first.")
        names, arguments = [each[0] for each in data.provide_data], self.symbol.list_arguments()
        if not self.allow_extra_params and (extra := self.arg_params.keys() - set(arguments)):
            raise ValueError(f"the symbol has no {', '.join(sorted(extra)):.500}; allow_extra_params=True skips those.")
        key = id(self.symbol), list(data.provide_data)
        if self._predictor is None or self._predictor[0] != key:
            labels = [name for name in arguments if name not in names and name not in self.arg_params]
            module = Module(self.symbol, names, labels, context=self.ctx[0])
            module.bind(data.provide_data, for_training=False)
            self._predictor = key, module
        self._predictor[1].set_params(self.arg_params, self.aux_params)
        return self._predictor[1]


def _without_padding(arrays: Sequence[NDArray], pad: int | None) -> list[Any]:
    return [array.asnumpy()[: len(array) - (pad or 0)] for array in arrays]


def _joined(batches: Sequence[Sequence[Any]]) -> Any:
    """Join each array over the batches. A lone one is returned without a list."""
    arrays = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
    return arrays[0] if len(arrays) == 1 else arrays


def _counting_from_one(callback: Callable[[BatchEndParam], Any]) -> Callable[[BatchEndParam], Any]:
    return lambda param: callback(param._replace(nbatch=param.nbatch + 1))
