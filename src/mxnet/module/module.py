"""The module that runs one symbol."""

# ruff: noqa: D102 - BaseModule documents the interface.

import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any

from mxnet import optimizer as opt
from mxnet._pickled import from_mxnet
from mxnet.context import Context, cpu
from mxnet.io import DataDesc
from mxnet.kvstore import KVStore
from mxnet.module import _updates
from mxnet.module._checkpoints import Params, epoch_file, load_checkpoint
from mxnet.module._inputs import (
    Shapes,
    _check_input_names,
    _parse_data_desc,
    check_labels_arrive,
    described,
    with_shape,
)
from mxnet.module._parameters import Parameters
from mxnet.module.base_module import _SMALL_RATE, _SMALL_UNIFORM, BaseModule, _Given, _RowIds
from mxnet.module.executor_group import DataParallelExecutorGroup, _arrays_of, _shape_of_whole
from mxnet.symbol import Symbol
from relight._engine.formats import Path, reading, replacing, saving_together

__all__ = ["Module"]

_CPU = cpu()


def _of_parameters(field: str) -> Any:
    """Return an attribute that programs read and write, and that modules with the same parameters have in common."""
    return property(lambda self: getattr(self._params, field), lambda self, value: setattr(self._params, field, value))


class Module(BaseModule):
    """Trains and runs a symbol, on one device or with each batch split among several.

    `fit` does all the steps of training. To take them yourself, call `bind`, `init_params` and `init_optimizer` once,
    and then `forward`, `backward` and `update` for each batch. Prediction needs only `bind` and the parameters.

    Args:
        symbol: The network. For training, it usually ends in a loss such as `SoftmaxOutput`. Each of its arguments that
            is not data, a label or a state is a parameter.
        data_names: The names of the arguments that take data.
        label_names: The names of the arguments that take labels, or `None` if it has none.
        logger: Where progress is logged, at the level `INFO`.
        context: The device, or a list of devices.
        work_load_list: Each device's relative share of a batch. By default they are equal.
        fixed_param_names: The parameters that are not trained.
        state_names: The arguments that are neither data nor parameters, and are set with `set_states`.
        group2ctxs: A context for each `ctx_group` attribute of the symbol, to spread the graph over several devices.
        compression_params: Settings for the kvstore's `set_gradient_compression`.

    Example:
        >>> import numpy as np
        >>> import mxnet as mx
        >>> batches = mx.io.NDArrayIter(np.array([[-1.0], [1.0]] * 4), np.array([0, 1] * 4), batch_size=4)
        >>> scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
        >>> module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
        >>> module.bind(batches.provide_data, batches.provide_label)
        >>> module.init_params(mx.init.Zero())
        >>> module.init_optimizer(optimizer="sgd", optimizer_params={"learning_rate": 0.5})
        >>> for batch in batches:
        ...     module.forward(batch)
        ...     module.backward()
        ...     module.update()
        >>> module.score(batches, "acc")
        [('accuracy', 1.0)]
    """

    _exec_group: Any
    _data_shapes: Any
    _label_shapes: list[DataDesc] | None
    _known_labels: list[DataDesc] | None = None  # The last that were bound, even if a batch since had none.
    _arg_params, _aux_params, _params_dirty = map(_of_parameters, ("arguments", "states", "dirty"))

    @from_mxnet
    def _params(self) -> Parameters:
        params = Parameters()
        params.arguments, params.states = vars(self)["_arg_params"], vars(self)["_aux_params"]
        return params

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] = _CPU,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger=logger)
        self._symbol, self._group2ctxs, self._compression_params = symbol, group2ctxs, compression_params
        self._context = [context] if isinstance(context, Context) else list(context)
        self._work_load_list = [1] * len(self._context) if work_load_list is None else work_load_list
        if not self._context or len(self._work_load_list) != len(self._context):
            raise AssertionError(f"{len(self._context)} contexts cannot take the work loads {self._work_load_list}.")
        self._data_names = _input_names(symbol, data_names, "data")
        self._label_names = _input_names(symbol, label_names, "label")
        self._state_names = _input_names(symbol, state_names, "state")
        self._fixed_param_names = _input_names(symbol, fixed_param_names, "fixed_param")
        inputs = {*self._data_names, *self._label_names, *self._state_names}
        self._param_names = [name for name in symbol.list_arguments() if name not in inputs]
        self._aux_names, self._output_names = symbol.list_auxiliary_states(), symbol.list_outputs()

        self._params = Parameters()
        self._optimizer: Any = None
        self._kvstore: Any = None
        self._updater: Any = None
        self._update_on_kvstore: bool | None = None
        self._preload_opt_states: str | None = None
        self._grad_req: Any = None
        Module._reset_bind(self)  # A subclass's version may need attributes that it has not set yet.

    @staticmethod
    def load(prefix: Path, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> "Module":
        """Make a module from a checkpoint, or from the files of `HybridBlock.export`.

        Args:
            prefix: The start of the file names: `PREFIX-symbol.json` and, for epoch 7, `PREFIX-0007.params`.
            epoch: The number in the name of the parameter file.
            load_optimizer_states: Whether `init_optimizer` will read the optimizer's states from `PREFIX-0007.states`.
            **kwargs: Arguments of `Module`, such as `context` and `label_names`.

        Returns:
            A module that has its parameters. Call `bind` or `fit` next.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
            >>> weights = {"fc_weight": mx.nd.ones((4, 3)), "fc_bias": mx.nd.zeros(4)}
            >>> mx.model.save_checkpoint("model", 7, net, weights, {})
            >>> module = mx.mod.Module.load("model", 7, label_names=None)
            >>> module.bind([("data", (1, 3))], for_training=False)
            >>> print(module.predict(mx.nd.ones((1, 3))).asnumpy())
            [[3. 3. 3. 3.]]
        """
        symbol, arguments, states = load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._arg_params, module._aux_params, module.params_initialized = arguments, states, True
        module._preload_opt_states = epoch_file(prefix, epoch, "states") if load_optimizer_states else None
        return module

    def save_checkpoint(
        self, prefix: Path, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        """Save the symbol and the parameters, for `Module.load` or `mx.model.load_checkpoint`.

        Args:
            prefix: The start of the file names: `PREFIX-symbol.json` and, for epoch 7, `PREFIX-0007.params`.
            epoch: The number in the name of the parameter file.
            save_optimizer_states: Whether to write `PREFIX-0007.states` too, so that training can resume where it
                stopped.
            remove_amp_cast: Whether to leave out the casts that automatic mixed precision inserted.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
            >>> module = mx.mod.Module(net, label_names=None)
            >>> module.bind([("data", (4, 3))], for_training=False)
            >>> module.init_params()
            >>> module.save_checkpoint("model", 7)
            >>> sorted(mx.nd.load("model-0007.params"))
            ['arg:fc_bias', 'arg:fc_weight']
        """
        with saving_together():  # A checkpoint is looked for by its parameters, so they come last.
            self._symbol.save(f"{prefix}-symbol.json", remove_amp_cast=remove_amp_cast)
            if save_optimizer_states:
                self.save_optimizer_states(epoch_file(prefix, epoch, "states"))
            self.save_params(epoch_file(prefix, epoch))
        logging.info('Saved checkpoint to "%s"', epoch_file(prefix, epoch))
        if save_optimizer_states:
            logging.info('Saved optimizer state to "%s"', epoch_file(prefix, epoch, "states"))

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def label_names(self) -> list[str]:
        """The names of the labels."""
        return self._label_names

    @property
    def output_names(self) -> list[str]:
        return self._output_names

    @property
    def data_shapes(self) -> Any:
        self._require("bind")
        return self._data_shapes

    @property
    def label_shapes(self) -> Any:
        self._require("bind")
        return self._label_shapes

    @property
    def output_shapes(self) -> Any:
        self._require("bind")
        return self._exec_group.get_output_shapes()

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
        if inputs_need_grad and not for_training:
            raise AssertionError("inputs_need_grad=True needs for_training=True.")
        if for_training:
            check_labels_arrive(self._symbol, self._label_names, label_shapes)
        if shared_module is not None:
            self._check_sharable(shared_module)
        if self.binded and self.params_initialized:
            self.get_params()  # What has been learned must outlive the old executors.
        data, labels = _parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes)
        group = DataParallelExecutorGroup(
            self._symbol,
            self._context,
            self._work_load_list,
            data,
            labels,
            self._param_names,
            for_training,
            inputs_need_grad,
            shared_group=None if shared_module is None else shared_module._exec_group,
            logger=self.logger,
            fixed_param_names=self._fixed_param_names,
            grad_req=grad_req,
            state_names=self._state_names,
            group2ctxs=self._group2ctxs,
        )
        if shared_module is not None:
            self._params, self.params_initialized = shared_module._params, True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif self.params_initialized:
            self._params.restore(group)
        else:
            self._params.allocate(group)
        self._exec_group, self._data_shapes, self._label_shapes, self._known_labels = group, data, labels, labels
        self.for_training, self.inputs_need_grad, self._grad_req = for_training, inputs_need_grad, grad_req
        self.binded = True

    def reshape(self, data_shapes: Shapes, label_shapes: Shapes | None = None) -> None:
        """Take inputs of other shapes. `forward` does this by itself when it has to."""
        self._require("bind")
        data, labels = _parse_data_desc(self._data_names, self._label_names, data_shapes, label_shapes)
        self._exec_group.reshape(data, labels)
        self._data_shapes, self._label_shapes, self._known_labels = data, labels, labels or self._known_labels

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
            warnings.warn("the parameters already have values; force_init=True replaces them.", stacklevel=2)
            return
        self._require("bind")
        # Fine-tuning scripts rely on extra values being skipped. Only where nothing else would reveal
        # a misspelt name, because no value is required and none is made up, does MXNet refuse one.
        if allow_missing and initializer is None and not allow_extra:
            extra = set(arg_params or ()).difference(self._exec_group.arg_names)
            if extra := extra | set(aux_params or ()).difference(self._aux_names):
                raise ValueError(f"the module has no {', '.join(sorted(extra)):.500}; allow_extra=True skips those.")
        self._params.fill(self._exec_group, initializer, arg_params, aux_params, allow_missing)
        self.params_initialized = True

    def get_params(self) -> tuple[Params, Params]:
        if not self.params_initialized:
            self._require("init_params")
        if self._params_dirty and self.binded:
            self._sync_params_from_devices()
        return self._arg_params, self._aux_params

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
        group, arguments = self._exec_group, self.get_params()[0]
        store, on_store = _updates._create_kvstore(kvstore, len(self._context), arguments)
        learned = [name for name in self._param_names if group.grad_req[name] != "null"]
        keys = _updates.StateKeys(self._param_names, learned, len(self._context), by_name=on_store)
        optimizer = self._configured(optimizer, optimizer_params, keys, _updates.batches_per_update(store))
        if store is not None:
            if self._compression_params:
                store.set_gradient_compression(self._compression_params)
            if store is self._kvstore and isinstance(store, KVStore):
                store._forget(self._param_names)
            if on_store:
                store.set_optimizer(optimizer)
            _updates._initialize_kvstore(store, group.param_arrays, arguments, self._param_names, on_store)
        self._params.keep_in(store if on_store else None, group)
        self._optimizer, self._kvstore, self._update_on_kvstore, self._keys = optimizer, store, on_store, keys
        self._updater = None if on_store else opt.get_updater(optimizer)
        self.optimizer_initialized = True
        if self._preload_opt_states is not None:
            self.load_optimizer_states(self._preload_opt_states)
            self._preload_opt_states = None

    def borrow_optimizer(self, shared_module: "Module") -> None:
        """Use another module's optimizer, states and store."""
        shared_module._require("init_optimizer")
        for name in "_optimizer", "_kvstore", "_update_on_kvstore", "_updater", "_keys", "optimizer_initialized":
            setattr(self, name, getattr(shared_module, name))

    def save_optimizer_states(self, fname: Path) -> None:
        """Save the optimizer's states. If this fails, an older file is left as it was."""
        self._require("init_optimizer")
        if self._update_on_kvstore:
            self._kvstore.save_optimizer_states(fname)
        else:
            with replacing(fname) as file:
                file.write(self._updater.get_states())

    def load_optimizer_states(self, fname: Path) -> None:
        """Load the optimizer's states, which may have been saved on another number of contexts."""
        self._require("init_optimizer")
        if self._update_on_kvstore:
            self._kvstore.load_optimizer_states(fname)
        else:
            with reading(fname) as file:
                self._updater.set_states(file.read())
        self._keys.foreign = True

    def prepare(self, data_batch: Any, sparse_row_id_fn: _RowIds = None) -> None:
        self._require("bind")
        if sparse_row_id_fn is not None:
            rows = sparse_row_id_fn(data_batch)
            if unknown := rows.keys() - set(self._param_names):
                raise ValueError(f"sparse_row_id_fn names {sorted(unknown)}, which are not parameters.")
            self._params.pull(self._exec_group, rows)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("init_params")
        is_train = self.for_training if is_train is None else is_train
        self._reshape_for(data_batch, is_train)
        if self._params.stale:  # Nobody has said which rows this batch needs.
            self._params.pull(self._exec_group, dict.fromkeys(self._params.stale))
        if is_train and self._aux_names:
            self._params_dirty = True
        self._exec_group.forward(data_batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._require("init_params")
        self._exec_group.backward(out_grads=out_grads)

    def update(self) -> None:
        self._require("init_optimizer")
        group, keys = self._exec_group, self._keys
        if group.grad_arrays is None:
            raise AssertionError("there are no gradients, since the module was bound with for_training=False.")
        updater = self._updater or getattr(self._kvstore, "_updater", None)
        if keys.foreign and isinstance(updater, opt.Updater):
            keys.adopt(updater)
        self._params.mark_updated()
        if self._update_on_kvstore:
            _updates._update_params_on_kvstore(group.param_arrays, group.grad_arrays, self._kvstore, self._param_names)
        else:
            weights = keys.arranged(self._param_names, group.param_arrays)
            grads = keys.arranged(self._param_names, group.grad_arrays)
            _updates._update_params(weights, grads, self._updater, len(self._context), self._kvstore, keys.names)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("init_params")
        return self._exec_group.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("init_params")
        return self._exec_group.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("init_params")
        return self._exec_group.get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        self._require("init_params")
        self._exec_group.set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._require("bind")
        self._exec_group.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        self._require("bind")
        self._exec_group.install_monitor(mon)

    def _reset_bind(self) -> None:
        self.binded = False
        self._exec_group = self._data_shapes = self._label_shapes = self._known_labels = None

    def _sync_params_from_devices(self) -> None:
        self._params.read(self._exec_group)

    def _check_sharable(self, other: Any) -> None:
        if not isinstance(other, Module) or len(other._context) < len(self._context):
            raise AssertionError("shared_module must be a Module, on at least as many contexts as this one.")
        other._require("init_params")
        theirs = {*other._exec_group.arg_names, *other._aux_names}
        if unknown := [name for name in (*self._param_names, *self._aux_names) if name not in theirs]:
            raise ValueError(
                f"the shared module has no {', '.join(unknown):.500}. Among buckets, the default one must have "
                "every parameter."
            )

    def _configured(self, optimizer: Any, settings: Any, keys: _updates.StateKeys, batches: int) -> opt.Optimizer:
        scale = 1 / (self._exec_group.batch_size * batches)
        if isinstance(optimizer, str):
            settings = {"rescale_grad": scale, **dict(settings or ())}
            return opt.create(optimizer, sym=self.symbol, param_idx2name=keys.idx2name(), **settings)
        if not isinstance(optimizer, opt.Optimizer):
            raise AssertionError(f"optimizer must be an Optimizer or the name of one, not {type(optimizer).__name__}.")
        if not math.isclose(optimizer.rescale_grad, scale):
            warnings.warn(
                f"the optimizer's rescale_grad is {optimizer.rescale_grad}, so it does not take the mean of a batch's "
                f"gradients; {scale} would.",
                stacklevel=3,
            )
        optimizer.idx2name = optimizer.idx2name or keys.idx2name()
        return optimizer

    def _reshape_for(self, batch: Any, is_train: bool) -> None:
        arrays, targets = _arrays_of(batch, "data"), _arrays_of(batch, "label")
        known = self._known_labels
        if known is None and is_train:  # Labels that were not bound would be left as zeros.
            known = [DataDesc(name, (0,)) for name in self._label_names]
        if len(arrays) < len(self._data_shapes):
            raise ValueError(f"the batch has {len(arrays)} data arrays, but the module takes {self._data_names}.")
        data, labels = _fitted(self._data_shapes, arrays), _fitted(known or (), targets)
        if data == self._data_shapes and (not labels or labels == self._label_shapes):
            return
        provided = described(getattr(batch, "provide_data", None) or ())
        if sorted(each.name for each in provided) == sorted(self._data_names):
            data = _fitted(provided, arrays)
        self.reshape(data, labels or None)


def _fitted(descs: Sequence[DataDesc], arrays: Sequence[Any]) -> list[DataDesc]:
    """Describe inputs in the shapes of the given arrays."""
    shapes = [_shape_of_whole(desc, array) for desc, array in zip(descs, arrays, strict=False)]
    return [
        desc if tuple(desc.shape) == shape else with_shape(desc, shape)
        for desc, shape in zip(descs, shapes, strict=False)
    ]


def _input_names(symbol: Symbol, names: Sequence[str] | None, kind: str) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names or ())
    _check_input_names(symbol, listed, kind, throw=kind != "label")
    return listed
