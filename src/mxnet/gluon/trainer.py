"""Applying an optimizer to a model's parameters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mxnet import autograd
from mxnet import ndarray as nd
from mxnet._errors import ValueAssertionError
from mxnet.context import Context
from mxnet.gluon.parameter import Parameter, ParameterDict
from mxnet.kvstore import KVStore, KVStoreBase, _choice
from mxnet.kvstore._arrays import spread
from mxnet.kvstore._interface import _is_asynchronous
from mxnet.ndarray import NDArray
from mxnet.optimizer import Optimizer, Updater, create, get_updater
from relight._engine.formats import Path, reading, replacing

__all__ = ["Trainer"]


class Trainer:
    """Updates parameters from their gradients, with an optimizer.

    A training step records the loss under `autograd.record()`, calls `backward()` on it, and then calls `step`.
    Gradients need no clearing between steps, because by default each backward pass overwrites them.

    Args:
        params: The parameters to train: `net.collect_params()`, or a dict or list of `Parameter`s. Call `initialize` or
            `load_parameters` first. All must be on the same contexts.
        optimizer: An `mx.optimizer.Optimizer`, or the name of one, such as `"sgd"` or `"adam"`.
        optimizer_params: With a name, the optimizer's keyword arguments, such as `learning_rate` and `wd`.
        kvstore: The key-value store that sums gradients over several contexts, or its name. `"dist_sync"` also sums
            over the workers of a distributed job, and the first step gives them all the first worker's weights. With
            `None`, each context's copy follows its own gradient.
        compression_params: Settings for the store's `set_gradient_compression`.
        update_on_kvstore: If true, the store makes one update and copies it to every context. If false, the sum
            replaces each gradient and every copy is updated, which `allreduce_grads` and `update` need. By default the
            store usually updates, if there is more than one context and the gradients are dense.

    Example:
        >>> from mxnet import autograd, gluon, nd
        >>> from mxnet.gluon import nn
        >>> net = nn.Dense(1, in_units=1, use_bias=False)
        >>> net.initialize()
        >>> trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.2})
        >>> x, y = nd.array([[1], [2]]), nd.array([[3], [6]])
        >>> for _ in range(20):
        ...     with autograd.record():
        ...         loss = gluon.loss.L2Loss()(net(x), y)
        ...     loss.backward()
        ...     trainer.step(batch_size=2)
        >>> print(net.weight.data().asnumpy().round(2))
        [[3.]]
    """

    _optimizer: Optimizer
    _updaters: list[Updater]  # One for each context.
    _kvstore: Any = None
    _update_on_kvstore: bool | None
    _distributed: bool | None
    _params_to_init: list[Parameter]
    _given_order: Sequence[Parameter] = ()  # A Trainer that release 8e0910d pickled has none.
    #: The parameters that the store has updated. MXNet never calls their gradients stale, and programs rely on it.
    _may_idle: frozenset[str] = frozenset()
    _in_job = _replaced = False
    _amp_loss_scaler: Any = None  # `mx.contrib.amp.init_trainer` sets these two.
    _amp_original_scale: float

    def __init__(
        self,
        params: ParameterDict | Mapping[str, Parameter] | Sequence[Parameter],
        optimizer: str | Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | KVStoreBase | None = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        self._params = _in_order(params)
        self._given_order = list(params.values()) if isinstance(params, ParameterDict | Mapping) else self._params
        self._param2idx = {param.name: index for index, param in enumerate(self._params)}
        self._contexts = self._check_contexts()
        self._init_optimizer(optimizer, optimizer_params)
        self._scale = self._optimizer.rescale_grad
        self._contains_sparse_weight = any(param._stype != "default" for param in self._params)
        self._contains_sparse_grad = any(param._grad_stype != "default" for param in self._params)
        self._kvstore_params: dict[str, Any] = {"kvstore": kvstore, "update_on_kvstore": update_on_kvstore}
        self._compression_params = compression_params
        self._reset_kvstore()
        for param in self._params:
            param._set_trainer(self)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        # An optimizer is pickled without the parameters, from which it reads `lr_mult` and `wd_mult`.
        self._optimizer.param_dict = dict(enumerate(self._params))

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer. `load_states` replaces it."""
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The optimizer's current learning rate."""
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Change the learning rate for the steps to come. This is an error if the optimizer has an `lr_scheduler`.

        Args:
            lr: The new rate. Each parameter's `lr_mult` still multiplies it.

        Example:
            >>> from mxnet import gluon
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
            >>> trainer.set_learning_rate(trainer.learning_rate / 2)
            >>> trainer.learning_rate
            0.05
        """
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update the parameters once. Call it after `backward()`, outside `autograd.record()`.

        Args:
            batch_size: What the gradients are divided by. Gluon's losses give a value for each sample and `backward()`
                sums them, so pass the number of samples. Pass 1 if the loss is a mean already.
            ignore_stale_grad: A gradient is stale if no backward pass has written it since the last step. That is an
                error, unless this is true: then its parameter is left as it is. A parameter that a kvstore has updated
                before is always skipped in this way.

        Example:
            >>> from mxnet import autograd, gluon, nd
            >>> weight = gluon.Parameter("weight", shape=(1,), init="ones")
            >>> weight.initialize()
            >>> trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 0.5})
            >>> with autograd.record():
            ...     loss = weight.data() * nd.ones(4)
            >>> loss.backward()
            >>> trainer.step(batch_size=4)
            >>> print(weight.data().asnumpy())
            [0.5]
        """
        self._optimizer.rescale_grad = self._scale / batch_size
        self._prepare()
        if (self._update_on_kvstore is False or self._in_job) and not ignore_stale_grad:
            self._due(ignore_stale_grad)  # Raise before summing, or a second try would sum the sums.
        self._allreduce_grads()
        self._update(ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """Do the first half of `step`: replace each gradient with its sum over the contexts."""
        self._prepare_half_step("allreduce_grads")
        self._allreduce_grads()

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Do the second half of `step`, after `allreduce_grads` and any change to the gradients, such as clipping."""
        self._prepare_half_step("update")
        self._optimizer.rescale_grad = self._scale / batch_size
        self._update(ignore_stale_grad)

    def save_states(self, fname: Path) -> None:
        """Save the optimizer and its states, such as momentum, so that `load_states` can resume training.

        The parameters are not included: save them with `save_parameters`. If saving fails, an older file is left as it
        was.

        Args:
            fname: The file to write.

        Example:
            >>> from mxnet import gluon
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.25}).save_states("run.states")
            >>> resumed = gluon.Trainer(net.collect_params(), "adam")
            >>> resumed.load_states("run.states")
            >>> resumed.learning_rate
            0.25
        """
        self._prepare(alone=True)
        if self._update_on_kvstore:
            self._kvstore.save_optimizer_states(fname, dump_optimizer=True)
            return
        with replacing(fname) as file:
            file.write(self._updaters[0].get_states(dump_optimizer=True))

    def load_states(self, fname: Path) -> None:
        """Replace the optimizer and its states with saved ones. The parameters keep their `lr_mult` and `wd_mult`."""
        self._prepare(alone=True)
        if self._update_on_kvstore:
            self._kvstore.load_optimizer_states(fname)
        else:
            with reading(fname) as file:
                saved = file.read()
                for updater in self._updaters:
                    updater.set_states(saved)
        holder = getattr(self._kvstore, "_updater", None) if self._update_on_kvstore else None
        optimizer = self._optimizer = (holder or self._updaters[0]).optimizer
        optimizer.param_dict = dict(enumerate(self._params))
        # The run may have been saved on other devices. Adam, for one, must go on counting where it stopped.
        counts = optimizer._index_update_count
        for updater, replica in zip(self._updaters, self._replicas(), strict=True):
            updater.optimizer = optimizer
            optimizer._set_current_context(replica)
            optimizer._index_update_count.update(counts)

    def _check_contexts(self) -> list[Context]:
        contexts = self._params[0].list_ctx()
        for param in self._params:
            if param.list_ctx() != contexts:
                raise ValueAssertionError(
                    f"all parameters must be on the same contexts, but {self._params[0].name!r} is on {contexts} "
                    f"and {param.name!r} is on {param.list_ctx()}."
                )
        return list(contexts)

    def _init_optimizer(self, optimizer: str | Optimizer, optimizer_params: Mapping[str, Any] | None) -> None:
        param_dict: dict[Any, Parameter] = dict(enumerate(self._params))
        if not isinstance(optimizer, Optimizer):
            optimizer = create(optimizer, param_dict=param_dict, **(optimizer_params or {}))
        elif optimizer_params:
            raise ValueAssertionError(
                "optimizer_params go with an optimizer's name; this optimizer is already configured."
            )
        self._optimizer, optimizer.param_dict = optimizer, param_dict
        self._updaters = [get_updater(optimizer) for _ in self._contexts]
        for updater, replica in zip(self._updaters, self._replicas(), strict=True):
            updater._replica = replica

    def _replicas(self) -> Sequence[int]:
        """The number under which each context's updates are counted: its id, unless cpu(0) meets gpu(0) or the like."""
        ids = [context.device_id for context in self._contexts]
        return ids if len(set(ids)) == len(ids) else range(len(ids))

    # Libraries call the next three, and read what they set.

    def _reset_kvstore(self) -> None:
        if isinstance(self._kvstore, KVStore):
            self._kvstore._forget(range(len(self._params)))
        self._kvstore = self._update_on_kvstore = self._distributed = None
        self._kv_initialized, self._params_to_init = False, list(self._params)
        self._in_job = self._replaced = False

    def _init_kvstore(self) -> None:
        store, updates = self._choose_store()
        if store is not None:
            if self._compression_params:
                store.set_gradient_compression(self._compression_params)
            if updates and isinstance(store, KVStore):
                store._set_updater(self._updaters[0])  # So the states outlive the store.
            elif updates:
                store.set_optimizer(self._optimizer)
            self._kvstore, self._update_on_kvstore = store, updates
        self._kv_initialized, self._distributed = True, store is not None and "dist" in store.type
        self._in_job = isinstance(store, KVStore) and self._distributed

    def _init_params(self) -> None:
        """Start the replicas of each parameter from the first one's values, as soon as it has any."""
        pending, store = set(self._params_to_init), self._kvstore
        ready = {param: index for param, index in self._indices().items() if param in pending and param._data}
        if isinstance(store, KVStore):
            store._check_new(ready.values())
            self._share(ready)
        elif store is not None:
            for param, index in ready.items():
                store.broadcast(index, _replicas_of(param)[0], _replicas_of(param))
        self._params_to_init = [param for param in self._params_to_init if param._data is None and store is not None]

    def _share(self, params: Mapping[Parameter, int]) -> None:
        """Copy each parameter's first replica, which is the store's value, to the others, on all workers."""
        if params:
            with autograd.pause():
                self._kvstore._start_from({index: _replicas_of(param)[0] for param, index in params.items()})
                for param in params:
                    spread(_replicas_of(param)[0], _whole_replicas(param))

    def _choose_store(self) -> tuple[Any, bool]:
        """Return the store, if one is needed, and whether the optimizer runs in it."""
        kvstore, wish = self._kvstore_params["kvstore"], self._kvstore_params["update_on_kvstore"]
        if self._contains_sparse_weight:
            if wish is False:
                raise ValueError("sparse weights are updated in the store, so update_on_kvstore cannot be False.")
            return _choice.for_sparse_weights(kvstore), True
        shapes = (param.shape for param in self._params if param._data)
        store, updates = _choice.for_dense_weights(kvstore, len(self._contexts), shapes)
        if store is None:
            return None, False
        if self._contains_sparse_grad and not isinstance(store, KVStore):
            raise ValueError(f"sparse gradients need a built-in store, not a {type(store).__name__}.")
        if isinstance(store, KVStore) and _is_asynchronous(store.type):
            if wish is False:
                raise ValueError(f"a {store.type!r} store updates the weights, so update_on_kvstore cannot be False.")
            return store, True
        if wish and not store.is_capable(KVStoreBase.OPTIMIZER):
            raise ValueError(f"a {type(store).__name__} cannot run an optimizer, so update_on_kvstore cannot be True.")
        # Updating each replica's few rows costs less than copying whole weights.
        usual = "dist" in store.type if self._contains_sparse_grad else updates
        return store, usual if wish is None else bool(wish)

    def _prepare(self, alone: bool = False) -> None:
        """Set up the store. `alone` says that the other workers of a job may not be making this call."""
        if not self._kv_initialized:
            self._init_kvstore()
        if self._params_to_init and not (alone and self._in_job):
            self._init_params()

    def _prepare_half_step(self, method: str) -> None:
        self._prepare()
        if self._update_on_kvstore:
            raise AssertionError(f"{method} needs a Trainer with update_on_kvstore=False; this one has only step.")

    def _weight_replaced(self) -> None:
        """Make a store that updates the weights start again from their present values."""
        if self._update_on_kvstore and self._in_job:
            self._replaced = True  # The other workers learn of it at the next step.
        elif self._update_on_kvstore:
            self._reset_kvstore()

    def _indices(self) -> dict[Parameter, int]:
        """Return each parameter's first position, in order."""
        indices: dict[Parameter, int] = {}
        for index, param in enumerate(self._params):
            indices.setdefault(param, index)
        return indices

    def _join_step(self) -> None:
        """Agree with the other workers on which gradients are new. One that has none of those adds zeros."""
        params = {param: index for param, index in self._indices().items() if param._data}
        fresh = [any(weight._fresh_grad for weight in _replicas_of(param)) for param in params]
        replaced, *anywhere = self._kvstore._on_any_worker("starting a step", [self._replaced, *fresh])
        if replaced:
            self._share(params)
            self._replaced = False
        for param, is_fresh, is_needed in zip(params, fresh, anywhere, strict=True):
            if is_needed and not is_fresh and param._grad:
                param.zero_grad()
                for weight in _replicas_of(param):
                    weight._fresh_grad = True

    def _in_sending_order(self, params: Mapping[Parameter, int]) -> dict[Parameter, int]:
        """In a job, keep the order of the layers: neighbours travel together, and get their gradients together."""
        given = {param: params[param] for param in self._given_order if param in params} if self._in_job else {}
        return given | dict(params)

    def _allreduce_grads(self) -> None:
        if self._in_job:
            self._join_step()
        if self._kvstore is not None and not self._update_on_kvstore:
            learned = {param: index for param, index in self._indices().items() if param._data and param._grad}
            learned = self._in_sending_order(learned)
            self._kvstore._allreduce({index: _new_gradients(param) for param, index in learned.items()})

    def _update_in_store(self, due: Mapping[Parameter, int]) -> None:
        due = self._in_sending_order(due)
        store, indices = self._kvstore, list(due.values())
        grads, weights = [_new_gradients(param) for param in due], [_whole_replicas(param) for param in due]
        if isinstance(store, KVStore):
            for param, index in due.items():
                store._borrow(index, _replicas_of(param)[0])  # Each time, since a cast gives a parameter new arrays.
            store.pushpull(indices, grads, out=weights)
        else:
            for index, terms, out in zip(indices, grads, weights, strict=True):
                store.pushpull(index, terms, out=out, priority=-index)
        _mark_used(due)
        self._may_idle = self._may_idle.union([param.name for param in due])

    def _has_overflow(self, due: Mapping[Parameter, int]) -> bool:
        scaler = self._amp_loss_scaler
        if not self._in_job:
            return scaler.has_overflow(due)
        return scaler._adjust(*self._kvstore._on_any_worker("checking for overflow", [scaler._sees_overflow(due)]))

    def _update(self, ignore_stale_grad: bool = False) -> None:
        due = self._due(ignore_stale_grad)
        if self._amp_loss_scaler is not None and self._has_overflow(due):
            _mark_used(due)
            return
        if self._update_on_kvstore:
            self._update_in_store(due)
            return
        indices = tuple(due.values())
        all_grads = zip(*[param._grad or () for param in due], strict=True)
        all_weights = zip(*[param._data or () for param in due], strict=True)
        for updater, grads, weights in zip(self._updaters, all_grads, all_weights, strict=False):
            updater(indices, grads, weights)
            for weight in weights:
                weight._fresh_grad = False

    def _due(self, ignore_stale_grad: bool) -> dict[Parameter, int]:
        """Return the parameters that have new gradients, with their indices. One that is listed twice is due once."""
        due: dict[Parameter, int] = {}
        for index, param in enumerate(self._params):
            if param.grad_req == "null" or (ignore_stale_grad and param._deferred_init):
                continue
            weights = param._data or param._check_and_get(None, list)  # The second raises, and says why there are none.
            if len(weights) != len(self._updaters):
                raise RuntimeError(
                    f"{param.name!r} has moved from {self._contexts} to {param.list_ctx()}; make a new Trainer."
                )
            for weight in weights:
                if weight._fresh_grad:
                    due.setdefault(param, index)
                elif not (ignore_stale_grad or param.name in self._may_idle):
                    raise UserWarning(
                        f"Gradient of Parameter `{param.name}` on context {weight.context} has not been updated by "
                        "backward since the last step, so the loss may not depend on it. If that is intended, "
                        "pass ignore_stale_grad=True to leave such parameters as they are."
                    )
        return due


def _in_order(params: Any) -> list[Parameter]:
    """State files know a parameter by its position, so those in a dict are sorted by key."""
    if isinstance(params, ParameterDict | Mapping):
        params = [params[key] for key in sorted(params.keys())]
    if not isinstance(params, list | tuple):
        raise ValueError(f"params must be a list or dict of Parameters, not a {type(params).__name__}.")
    if not params:
        raise ValueError("there are no parameters to train.")
    for param in params:
        if not isinstance(param, Parameter):
            raise ValueError(f"params must hold only Parameters, but has a {type(param).__name__}.")
    return list(params)


def _replicas_of(param: Parameter) -> list[NDArray]:
    return param._check_and_get(param._data, list)


def _mark_used(params: Iterable[Parameter]) -> None:
    for param in params:
        for weight in _replicas_of(param):
            weight._fresh_grad = False


def _whole_replicas(param: Parameter) -> list[NDArray]:
    """Return the arrays that must follow the store. A sparse weight has none: its rows are fetched when needed."""
    return param.list_data() if param._stype == "default" else []


def _new_gradients(param: Parameter) -> list[NDArray]:
    """Return the gradients, having cleared those of replicas that sat this batch out and still hold an old one."""
    grads, weights = param.list_grad(), _replicas_of(param)
    stale = [grad for grad, weight in zip(grads, weights, strict=True) if not weight._fresh_grad]
    if len(stale) < len(grads):
        for grad in stale:
            nd.zeros_like(grad, out=grad)
    return grads
