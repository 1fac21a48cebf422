"""Applying an optimizer to a model's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

from mxnet import ndarray as nd
from mxnet.context import Context
from mxnet.gluon.parameter import Parameter, ParameterDict
from mxnet.ndarray import NDArray
from mxnet.optimizer import Optimizer, Updater, create, get_updater
from relight._core.errors import UnsupportedError
from relight._formats.files import Path, reading, replacing

__all__ = ["Trainer"]

_DISTRIBUTED = ("dist", "horovod", "byteps")


class Trainer:
    """Updates parameters from their gradients, with an optimizer or with the name and settings of one.

    On several contexts, each replica of a parameter is updated with the sum of all replicas' gradients.
    That needs no store, so it does not matter which local `kvstore` is named, or what `update_on_kvstore` says.
    With `kvstore=None` nothing is summed, and each replica follows its own gradient.
    """

    _optimizer: Optimizer
    _updaters: list[Updater]  # One for each context.

    def __init__(
        self,
        params: ParameterDict | Mapping[str, Parameter] | Sequence[Parameter],
        optimizer: str | Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | None = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        _require_local(kvstore, compression_params)
        self._params = _in_order(params)
        self._param2idx = {param.name: index for index, param in enumerate(self._params)}
        self._contexts = self._check_contexts()
        self._init_optimizer(optimizer, optimizer_params)
        self._scale = self._optimizer.rescale_grad
        self._kvstore_params = {"kvstore": kvstore, "update_on_kvstore": update_on_kvstore}
        self._synchronizes = kvstore is not None and len(self._contexts) > 1
        self._reset_kvstore()
        for param in self._params:
            param._set_trainer(self)

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer. `load_states` replaces it."""
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The optimizer's current learning rate."""
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Change the learning rate of an optimizer that has no scheduler."""
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update the parameters from their gradients, divided by `batch_size`.

        A gradient that no backward pass has written since the last step is an error,
        unless `ignore_stale_grad`: then its parameter is left as it is.
        """
        self._optimizer.rescale_grad = self._scale / batch_size
        self._prepare()
        if self._synchronizes and not ignore_stale_grad:
            self._due(ignore_stale_grad)  # Raise before summing, or a second try would sum the sums.
        self._allreduce_grads()
        self._update(ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """Do the first half of `step`: replace each gradient with its sum over the contexts."""
        self._prepare()
        self._allreduce_grads()

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Do the second half of `step`, after `allreduce_grads` and any change to the gradients, such as clipping."""
        self._optimizer.rescale_grad = self._scale / batch_size
        self._prepare()
        self._update(ignore_stale_grad)

    def save_states(self, fname: Path) -> None:
        """Save the optimizer and its states. If this fails, an older file is left as it was."""
        with replacing(fname) as file:
            file.write(self._updaters[0].get_states(dump_optimizer=True))

    def load_states(self, fname: Path) -> None:
        """Replace the optimizer and its states with saved ones. The parameters keep their `lr_mult` and `wd_mult`."""
        with reading(fname) as file:
            saved = file.read()
            for updater in self._updaters:
                updater.set_states(saved)
        optimizer = self._optimizer = self._updaters[0].optimizer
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
                raise ValueError(
                    f"all parameters must be on the same contexts, but {self._params[0].name!r} is on {contexts} "
                    f"and {param.name!r} is on {param.list_ctx()}."
                )
        return list(contexts)

    def _init_optimizer(self, optimizer: str | Optimizer, optimizer_params: Mapping[str, Any] | None) -> None:
        param_dict: dict[Any, Parameter] = dict(enumerate(self._params))
        if not isinstance(optimizer, Optimizer):
            optimizer = create(optimizer, param_dict=param_dict, **(optimizer_params or {}))
        elif optimizer_params:
            raise ValueError("optimizer_params go with an optimizer's name; this optimizer is already configured.")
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
        self._kvstore = self._update_on_kvstore = self._distributed = None
        self._kv_initialized, self._params_to_init = False, list(self._params)

    def _init_kvstore(self) -> None:
        self._kv_initialized = True

    def _init_params(self) -> None:
        """Start the replicas of each parameter from the first one's values, as soon as it has any."""
        for param in self._params_to_init:
            if param._data is not None and self._synchronizes:
                _spread(param._data[0], param._data[1:])
        self._params_to_init = [param for param in self._params_to_init if param._data is None]

    def _prepare(self) -> None:
        if not self._kv_initialized:
            self._init_kvstore()
        if self._params_to_init:
            self._init_params()

    def _allreduce_grads(self) -> None:
        if not self._synchronizes:
            return
        for param in dict.fromkeys(self._params):
            if param._data and (grads := param._grad):
                # A replica that sat this batch out still holds the last step's sum.
                terms = [grad for grad, weight in zip(grads, param._data, strict=True) if weight._fresh_grad] or grads
                _spread(nd.add_n(*(term.as_in_context(self._contexts[0]) for term in terms)), grads)

    def _update(self, ignore_stale_grad: bool = False) -> None:
        due = self._due(ignore_stale_grad)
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
                elif not ignore_stale_grad:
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


def _require_local(kvstore: object, compression_params: object) -> None:
    if compression_params:
        raise UnsupportedError("gradient compression is not supported.")
    if kvstore is not None and (not isinstance(kvstore, str) or any(word in kvstore.lower() for word in _DISTRIBUTED)):
        raise UnsupportedError(f"kvstore={kvstore!r} is not supported yet; use 'local' or 'device', on one machine.")


def _spread(source: NDArray, targets: Sequence[NDArray]) -> None:
    for target in targets:
        source.copyto(target)
