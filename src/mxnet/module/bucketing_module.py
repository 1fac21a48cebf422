"""The module that runs a different symbol for each kind of batch."""

# ruff: noqa: D102 - BaseModule documents the interface.

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from mxnet import ndarray as nd
from mxnet import symbol as sym
from mxnet._pickled import from_mxnet
from mxnet.context import Context
from mxnet.module._checkpoints import Params, epoch_file, load_params
from mxnet.module._inputs import Shapes
from mxnet.module.base_module import _SMALL_RATE, _SMALL_UNIFORM, BaseModule, _Given, _RowIds
from mxnet.module.module import _CPU, Module
from mxnet.name import NameManager
from mxnet.symbol import Symbol
from relight._engine import FormatError, UnsupportedError
from relight._engine.formats import Path, saving_together

__all__ = ["BucketingModule"]

#: Given a bucket's key, returns its symbol, data names and label names.
_Generator = Callable[[Any], tuple[Symbol, Any, Any]]


class BucketingModule(BaseModule):
    """Runs each batch on the symbol that `sym_gen` makes for its `bucket_key`, such as a sequence length.

    All buckets use the default bucket's parameters and optimizer. The other settings are those of `Module`.
    """

    _buckets: dict[Any, Module] = from_mxnet(lambda self: self._first_buckets())
    _curr_module: Module = from_mxnet(lambda self: self._default)
    _curr_bucket_key = from_mxnet(lambda self: self._default_bucket_key)
    _grad_req: Any = None
    _last_run = from_mxnet(lambda self: self._curr_module)

    def __init__(
        self,
        sym_gen: _Generator,
        default_bucket_key: Hashable = None,
        logger: Any = logging,
        context: Context | Sequence[Context] = _CPU,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger=logger)
        if default_bucket_key is None:
            raise AssertionError("a BucketingModule needs a default_bucket_key.")
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._context, self._work_load_list, self._group2ctxs = context, work_load_list, group2ctxs
        self._fixed_param_names, self._state_names = list(fixed_param_names or ()), list(state_names or ())
        self._compression_params = compression_params
        self._monitor: Any = None
        self._buckets = self._first_buckets()
        self._select(default_bucket_key)
        self._last_run = self._curr_module

    def __setstate__(self, saved: dict[str, Any]) -> None:
        unset = (
            () if saved.get("_buckets") else ("_buckets", "_curr_module", "_curr_bucket_key")
        )  # MXNet waits for `bind`.
        vars(self).update({name: value for name, value in saved.items() if name not in unset})

    @staticmethod
    def load(
        prefix: Path, epoch: int, sym_gen: _Generator | None = None, default_bucket_key: Any = None, **kwargs: Any
    ) -> "BucketingModule":
        """Make a module from what `save_checkpoint` saved."""
        listing = nd.load(f"{prefix}.buckets")
        if not isinstance(listing, list) or len(listing) != 1:
            raise FormatError(f"{prefix}.buckets should hold one array, of bucket keys.")
        keys = [tuple(key) if isinstance(key, list) else key for key in listing[0].asnumpy().astype(int).tolist()]
        symbols = {key: sym.load(f"{prefix}-{key}-symbol.json") for key in keys}
        return BucketingModule.load_dict(symbols, sym_gen, default_bucket_key, *load_params(prefix, epoch), **kwargs)

    @staticmethod
    def load_dict(
        sym_dict: Mapping[Any, Symbol] | None = None,
        sym_gen: _Generator | None = None,
        default_bucket_key: Any = None,
        arg_params: _Given = None,
        aux_params: _Given = None,
        **kwargs: Any,
    ) -> "BucketingModule":
        """Make a module from the symbols of some buckets, and the values of the parameters."""
        if sym_dict is None or sym_gen is None or arg_params is None or aux_params is None:
            raise AssertionError("loading a BucketingModule needs its symbols, its sym_gen and its parameters.")
        module = BucketingModule(sym_gen, default_bucket_key, **kwargs)
        module._buckets |= {key: module._module_for(key, symbol) for key, symbol in sym_dict.items()}
        module._select(default_bucket_key)
        default = module._curr_module
        default._arg_params, default._aux_params = dict(arg_params), dict(aux_params)
        default.params_initialized = module.params_initialized = True
        return module

    def save_checkpoint(self, prefix: Path, epoch: int, remove_amp_cast: bool = False) -> None:
        """Save the parameters, a symbol for each bucket that has been used, and the list of those buckets."""
        try:
            keys = np.array(list(self._buckets)).astype(np.int32, casting="same_kind")
        except (TypeError, ValueError):
            raise UnsupportedError(
                f"only integers, or tuples of them, can be saved as keys, not {list(self._buckets)}; see save_params."
            ) from None
        with saving_together():
            for key, module in self._buckets.items():
                module.symbol.save(f"{prefix}-{key}-symbol.json", remove_amp_cast=remove_amp_cast)
            nd.save(f"{prefix}.buckets", nd.array(keys, dtype=np.int32))
            self.save_params(epoch_file(prefix, epoch))

    @property
    def symbol(self) -> Any:
        """The current bucket's symbol."""
        return self._curr_module.symbol

    @property
    def data_names(self) -> Sequence[str]:
        return self._curr_module.data_names

    @property
    def output_names(self) -> Sequence[str]:
        return self._curr_module.output_names

    @property
    def data_shapes(self) -> Any:
        return self._curr_module.data_shapes

    @property
    def label_shapes(self) -> Any:
        return self._curr_module.label_shapes

    @property
    def output_shapes(self) -> Any:
        return self._curr_module.output_shapes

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
        if shared_module is not None:
            raise AssertionError("a BucketingModule cannot share another module's parameters.")
        self._default.bind(data_shapes, label_shapes, for_training, inputs_need_grad, True, None, grad_req)
        for module in self._buckets.values():
            if module is not self._default:
                module._reset_bind()
        self._select(self._default_bucket_key)
        self.for_training, self.inputs_need_grad, self._grad_req = for_training, inputs_need_grad, grad_req
        self.binded = True

    def switch_bucket(self, bucket_key: Hashable, data_shapes: Shapes, label_shapes: Shapes | None = None) -> None:
        """Make a bucket the current one, binding it if it is new."""
        self._require("bind")
        module = self._buckets.get(bucket_key) or self._module_for(bucket_key)
        if not module.binded:
            if data_shapes is None:
                raise ValueError(f"the bucket {bucket_key!r} is new, so its batch needs provide_data.")
            wants = self.for_training, self.inputs_need_grad
            module.bind(data_shapes, label_shapes, *wants, shared_module=self._default, grad_req=self._grad_req)
            if self._monitor is not None:
                module.install_monitor(self._monitor)
            self._buckets[bucket_key] = module
        self._select(bucket_key)

    def init_params(
        self,
        initializer: Any = _SMALL_UNIFORM,
        arg_params: _Given = None,
        aux_params: _Given = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if force_init or not self.params_initialized:
            self._default.init_params(initializer, arg_params, aux_params, allow_missing, force_init, allow_extra)
            self.params_initialized = True

    def get_params(self) -> tuple[Params, Params]:
        return self._default.get_params()

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _SMALL_RATE,
        force_init: bool = False,
    ) -> None:
        self._require("init_params")
        if self._is_repeat("init_optimizer", force_init):
            return
        self._default.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default)
        self.optimizer_initialized = True

    def prepare(self, data_batch: Any, sparse_row_id_fn: _RowIds = None) -> None:
        current = self._curr_bucket_key  # Whose outputs may still be wanted.
        self._switch_for(data_batch)
        try:
            self._curr_module.prepare(data_batch, sparse_row_id_fn)
        finally:
            self._select(current)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._switch_for(data_batch)
        if self._last_run is not self._curr_module and self._last_run.binded:
            self._last_run._exec_group._release()  # Or memory would grow with the number of buckets.
        self._last_run = self._curr_module
        self._curr_module.forward(data_batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._curr_module.backward(out_grads)

    def update(self) -> None:
        self._curr_module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        self._curr_module.set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._curr_module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        self._require("bind")
        self._monitor = mon
        for module in self._buckets.values():
            if module.binded:
                module.install_monitor(mon)

    def _first_buckets(self) -> dict[Any, Module]:
        return {self._default_bucket_key: self._module_for(self._default_bucket_key)}

    @property
    def _default(self) -> Module:
        return self._buckets[self._default_bucket_key]

    @property
    def _params_dirty(self) -> bool:
        return self._default._params_dirty

    @_params_dirty.setter
    def _params_dirty(self, dirty: bool) -> None:
        self._default._params_dirty = dirty

    def _select(self, key: Hashable) -> None:
        self._curr_bucket_key, self._curr_module = key, self._buckets[key]

    def _switch_for(self, batch: Any) -> None:
        self._require("init_params")
        key = self._default_bucket_key if batch.bucket_key is None else batch.bucket_key
        self.switch_bucket(key, batch.provide_data, batch.provide_label)

    def _call_sym_gen(self, key: Hashable) -> tuple[Symbol, Any, Any]:
        with NameManager():  # So that unnamed layers get the same names in every bucket.
            return self._sym_gen(key)

    def _module_for(self, key: Hashable, saved: Symbol | None = None) -> Module:
        symbol, data_names, label_names = self._call_sym_gen(key)
        symbol = symbol if saved is None else saved
        arguments = symbol.list_arguments()
        return Module(
            symbol,
            data_names,
            label_names,
            logger=self.logger,
            context=self._context,
            work_load_list=self._work_load_list,
            fixed_param_names=[n for n in self._fixed_param_names if n in arguments or key == self._default_bucket_key],
            state_names=self._state_names,
            group2ctxs=self._group2ctxs,
            compression_params=self._compression_params,
        )
