"""The module that is a chain of others."""

# ruff: noqa: D102 - BaseModule documents the interface.

import copy
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mxnet.io import DataDesc
from mxnet.module._checkpoints import Params
from mxnet.module._inputs import Shapes
from mxnet.module.base_module import _SMALL_RATE, _SMALL_UNIFORM, BaseModule, _Given, _RowIds
from mxnet.module.module import Module

__all__ = ["SequentialModule"]


class SequentialModule(BaseModule):
    """Feeds each module's outputs to the next as its data, and the gradients back."""

    META_TAKE_LABELS = "take_labels"
    META_AUTO_WIRING = "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger=logger)
        self._modules: list[BaseModule] = []
        self._metas: list[dict[str, Any]] = []
        self._label_shapes: Shapes | None = None

    def add(self, module: BaseModule, **kwargs: Any) -> Self:
        """Append a module, after which the chain must be bound again.

        With `take_labels=True` it gets the labels. With `auto_wiring=True` its data is matched with the
        previous outputs by position, and not by name.
        """
        if unknown := kwargs.keys() - {self.META_TAKE_LABELS, self.META_AUTO_WIRING}:
            raise AssertionError(f"add takes take_labels and auto_wiring, not {', '.join(sorted(unknown))}.")
        self._modules.append(module)
        self._metas.append(kwargs)
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    @property
    def data_names(self) -> Sequence[str]:
        return self._modules[0].data_names if self._modules else []

    @property
    def output_names(self) -> Sequence[str]:
        return self._modules[-1].output_names if self._modules else []

    @property
    def data_shapes(self) -> Any:
        self._require("bind")
        return self._modules[0].data_shapes

    @property
    def label_shapes(self) -> Any:
        self._require("bind")
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        self._require("bind")
        return self._modules[-1].output_shapes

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
        if shared_module is not None or not self._modules:
            raise AssertionError("a SequentialModule needs modules of its own, and cannot share another's.")
        for position, (module, meta) in enumerate(zip(self._modules, self._metas, strict=True)):
            if meta.get(self.META_AUTO_WIRING):
                if len(module.data_names) != len(data_shapes):
                    raise AssertionError(f"module {position} takes {module.data_names}, but is fed {data_shapes}.")
                data_shapes = [
                    DataDesc(name, each[1], getattr(each, "dtype", np.float32))
                    for name, each in zip(module.data_names, data_shapes, strict=True)
                ]
            module.bind(
                data_shapes=data_shapes,
                label_shapes=label_shapes if meta.get(self.META_TAKE_LABELS) else None,
                for_training=for_training,
                inputs_need_grad=inputs_need_grad or (for_training and position > 0),
                force_rebind=force_rebind,
                shared_module=None,
                grad_req=grad_req,
            )
            data_shapes = module.output_shapes
        self._label_shapes = label_shapes if self._labelled() else None
        self.for_training, self.inputs_need_grad, self.binded = for_training, inputs_need_grad, True

    def init_params(
        self,
        initializer: Any = _SMALL_UNIFORM,
        arg_params: _Given = None,
        aux_params: _Given = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            return
        self._require("bind")
        for module in self._modules:  # To each, the others' values are extra.
            module.init_params(initializer, arg_params, aux_params, allow_missing, force_init, allow_extra=True)
        names = Counter(name for module in self._modules for kind in module.get_params() for name in kind)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise AssertionError(f"several modules of the chain have parameters named {', '.join(repeated):.500}.")
        extra = {*(arg_params or ()), *(aux_params or ())}.difference(names)
        if extra and allow_missing and initializer is None and not allow_extra:
            raise ValueError(f"the chain has no {', '.join(sorted(extra)):.500}; allow_extra=True skips those.")
        self.params_initialized = True

    def get_params(self) -> tuple[Params, Params]:
        self._require("init_params")
        merged: tuple[Params, Params] = {}, {}
        for module in self._modules:
            for kind, own in zip(merged, module.get_params(), strict=True):
                kind.update(own)
        return merged

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SMALL_RATE,
        force_init: bool = False,
    ) -> None:
        self._require("init_params")
        if not self._is_repeat("init_optimizer", force_init):
            for module in self._modules:
                module.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
            self.optimizer_initialized = True

    def prepare(self, data_batch: Any, sparse_row_id_fn: _RowIds = None) -> None:
        if sparse_row_id_fn is not None:
            rows = sparse_row_id_fn(data_batch)
            for module in self._modules:
                if isinstance(module, Module):
                    module._params.pull(module._exec_group, rows)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("init_params")
        for module in self._modules[:-1]:
            module.forward(data_batch, is_train=is_train)
            data_batch = copy.copy(data_batch)
            data_batch.data, data_batch.provide_data = module.get_outputs(), module.output_shapes
        self._modules[-1].forward(data_batch, is_train=is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._require("init_params")
        for module in self._modules[:0:-1]:
            module.backward(out_grads=out_grads)
            out_grads = module.get_input_grads()
        self._modules[0].backward(out_grads=out_grads)

    def update(self) -> None:
        self._require("init_optimizer")
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("init_params")
        return self._modules[-1].get_outputs(merge_multi_context=merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("init_params")
        return self._modules[0].get_input_grads(merge_multi_context=merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._require("init_params")
        for module in self._labelled():
            module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        self._require("bind")
        for module in self._modules:
            module.install_monitor(mon)

    def _labelled(self) -> list[BaseModule]:
        return [each for each, meta in zip(self._modules, self._metas, strict=True) if meta.get(self.META_TAKE_LABELS)]
