"""Modules whose computation is written in Python."""

# ruff: noqa: D102 - BaseModule documents the interface.

import logging
from collections.abc import Callable, Sequence
from typing import Any

from mxnet import ndarray as nd
from mxnet.module._checkpoints import Params
from mxnet.module._inputs import Shapes
from mxnet.module.base_module import _SMALL_RATE, _SMALL_UNIFORM, BaseModule, _Given
from mxnet.ndarray import NDArray

__all__ = ["PythonLossModule", "PythonModule"]


class PythonModule(BaseModule):
    """A module without parameters. A subclass defines `_compute_output_shapes`, and the passes and their results."""

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = logging,
    ) -> None:
        super().__init__(logger=logger)
        self._data_names, self._output_names = list(data_names), output_names
        self._label_names = None if label_names is None else list(label_names)
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._output_shapes: Any = None

    @property
    def data_names(self) -> Sequence[str]:
        return self._data_names

    @property
    def output_names(self) -> Sequence[str]:
        return self._output_names

    @property
    def data_shapes(self) -> Any:
        return self._data_shapes

    @property
    def label_shapes(self) -> Any:
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        return self._output_shapes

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
        if self._is_repeat("bind", force_rebind):
            return
        if grad_req != "write":
            raise AssertionError(f"a PythonModule can only write gradients, but grad_req is {grad_req!r}.")
        for shapes, names in (data_shapes, self._data_names), (label_shapes, self._label_names):
            if shapes is not None and [each[0] for each in shapes] != (names or []):
                raise AssertionError(f"the module takes {names}, but is bound to {shapes}.")
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self._data_shapes, self._label_shapes = data_shapes, label_shapes
        self._output_shapes = self._compute_output_shapes()
        self.binded = True

    def init_params(
        self,
        initializer: Any = _SMALL_UNIFORM,
        arg_params: _Given = None,
        aux_params: _Given = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        self.params_initialized = True

    def get_params(self) -> tuple[Params, Params]:
        return {}, {}

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SMALL_RATE,
        force_init: bool = False,
    ) -> None:
        self.optimizer_initialized = True

    def update(self) -> None:
        """Do nothing, since there are no parameters."""

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        if self._label_shapes is not None:
            if pre_sliced:
                raise RuntimeError("a PythonModule takes whole batches, not one for each context.")
            eval_metric.update(labels, self.get_outputs())

    def install_monitor(self, mon: Any) -> None:
        """Do nothing, since there are no executors."""

    def _compute_output_shapes(self) -> Shapes:
        raise self._lacks("_compute_output_shapes")


class PythonLossModule(PythonModule):
    """Ends a chain: passes its scores on as they are, and sends `grad_func(scores, labels)` back."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = logging,
        grad_func: Callable[[NDArray, NDArray], Any] | None = None,
    ) -> None:
        super().__init__(data_names, label_names, [f"{name}_output"], logger=logger)
        if len(data_names) != 1 or len(label_names) != 1 or not (grad_func is None or callable(grad_func)):
            raise AssertionError("a PythonLossModule takes one data name, one label name and a function.")
        self._name, self._grad_func = name, grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._scores = data_batch.data[0]
        if self.for_training if is_train is None else is_train:
            self._labels = data_batch.label[0]

    def backward(self, out_grads: Any = None) -> None:
        if out_grads is not None or not self.for_training:
            raise AssertionError("a loss takes no out_grads, and must be bound for training.")
        self._backward_impl()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores if merge_multi_context else [self._scores]]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]

    def _compute_output_shapes(self) -> Shapes:
        return [(self._output_names[0], self._data_shapes[0][1])]

    def _backward_impl(self) -> None:
        if self._grad_func is None:
            raise self._lacks("_backward_impl, and was given no grad_func")
        grad = self._grad_func(self._scores, self._labels)
        self._scores_grad = grad if isinstance(grad, NDArray) else nd.array(grad)
