"""What all optimizers share."""

import itertools
import weakref
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, ClassVar

from relight._engine.operators import UpdateOp
from singa import autograd, tensor
from singa._checks import require
from singa._tracing import IDLE, current
from singa.opt._rates import DecayScheduler, Rate
from singa.singa_wrap._tensor import engine_mode
from singa.tensor import Tensor

#: A parameter and its gradient.
Pair = tuple[Tensor, Tensor]
#: A parameter's name, the parameter and its gradient.
Update = tuple[Any, Tensor, Tensor]


def number(value: Tensor) -> float:
    """Return a tensor's one element."""
    return float(tensor.to_numpy(value).item())


class Optimizer:
    """Updates parameters from gradients. A subclass writes `apply`.

    Each rate may be a number or a `DecayScheduler`. `lr_value` holds the learning rate for the coming step.
    """

    lr = Rate("lr_value")
    lr_value: Tensor
    #: The attributes that hold a tensor for each parameter, by its name.
    _buffers: ClassVar[tuple[str, ...]] = ()

    def __init__(self, lr: float | DecayScheduler, dtype: int = tensor.float32) -> None:
        self._rates: dict[str, str] = {}
        self._bearers: dict[Any, list[tuple[weakref.ref[Tensor], Any]]] = {}
        self._overrides: dict[Tensor, Mapping[str, Any]] = {}
        self.step_counter, self.dtype = tensor.zeros((1,)), dtype
        self.lr = lr
        for name in self._buffers:
            setattr(self, name, {})

    def __call__(self, loss: Tensor) -> None:
        """Update every parameter that the loss depends on, then count the step."""
        self.call(loss)
        self.step()

    def backward_and_update(self, loss: Tensor) -> None:
        """Do what calling the optimizer does."""
        self(loss)

    def call(self, loss: Tensor) -> None:
        """Update every parameter that the loss depends on."""
        self._apply_each(autograd.backward(loss))

    def update(self, param: Tensor, grad: Tensor) -> None:
        """Update one parameter. Tensors that share a name keep separate state."""
        self.apply(self._name_of(param), param, grad)

    def apply(self, param_name: Any, param_value: Tensor, param_grad: Tensor) -> None:
        """Update one parameter in place, with the state that is kept under this name."""
        raise NotImplementedError(f"{type(self).__name__} has no apply.")

    def step(self) -> None:
        """Count a step, and advance the schedules."""
        self.step_counter += 1
        self._refresh()

    def get_states(self) -> dict[str, Any]:
        """Return the number of steps, and a copy of what is kept for each parameter."""
        buffers = {name: {key: each.clone() for key, each in getattr(self, name).items()} for name in self._buffers}
        return {"step_counter": number(self.step_counter), **buffers}

    def set_states(self, states: Mapping[str, Any]) -> None:
        """Resume from what `get_states` returned."""
        self.step_counter.set_value(states["step_counter"])
        for name in states.keys() & self._buffers:
            setattr(self, name, {key: each.clone() for key, each in states[name].items()})
        self._refresh()

    def device_check(self, *inputs: Tensor) -> None:
        """Move tensors to the device of the first."""
        for each in inputs[1:]:
            each.to_device(inputs[0].device)

    @property
    def iter(self) -> int:
        """The number of steps so far."""
        return int(number(self.step_counter))

    @property
    def default_config(self) -> MutableMapping[str, float]:
        """The current rates by name. Assigning one makes it a constant."""
        return _Config(self)

    def register(self, param_group: Iterable[Tensor], config: Mapping[str, Any]) -> None:
        """Give some parameters fixed rates of their own, such as `{"lr": 0.01}`."""
        if unknown := config.keys() - self._rates.keys() - {"nesterov"}:
            raise ValueError(f"{type(self).__name__} has no rate named {min(unknown)!r}.")
        self._overrides.update({param: dict(config) for param in param_group})

    def _apply_each(self, pairs: Iterable[Pair]) -> None:
        for param, grad in pairs:
            self.apply(self._name_of(param), param, grad)

    def _update_each(self, pairs: Iterable[Pair]) -> None:
        """Call `update` for each pair, or do what comes to the same."""
        if type(self).update is Optimizer.update:
            self._apply_each(pairs)
        else:
            for param, grad in pairs:
                self.update(param, grad)

    def _refresh(self) -> None:
        for name, value_name in self._rates.items():
            getattr(self, value_name).copy_data(getattr(self, name)(self.step_counter))

    def _settings(self, param: Tensor | None = None) -> dict[str, Any]:
        found = {name: number(getattr(self, value_name)) for name, value_name in self._rates.items()}
        return {**found, **self._overrides.get(param, {})}  # type: ignore[arg-type]

    def _name_of(self, param: Tensor) -> Any:
        """Return the parameter's name, with a suffix if another live tensor had it first."""
        bearers, entry = self._bearers.setdefault(param.name, []), (weakref.ref(param), param.shape)
        place = next((at for at, (bearer, _) in enumerate(bearers) if bearer() is param), None)
        if place is None:
            vacant = (at for at, (bearer, shape) in enumerate(bearers) if bearer() is None and shape == param.shape)
            place = next(vacant, len(bearers))
            bearers[place : place + 1] = [entry]
        return f"{param.name}#{place}" if place else param.name

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_bearers": {}}


class BatchedOptimizer(Optimizer):
    """Updates all parameters that have the same settings and device in one call. A subclass writes `_update_all`."""

    def apply(self, param_name: Any, param_value: Tensor, param_grad: Tensor) -> None:
        """Update one parameter."""
        check_gradient(param_value, param_grad)
        self._update_all([(param_name, param_value, param_grad)], self._settings(param_value))

    def _update_all(self, updates: Sequence[Update], settings: dict[str, Any]) -> None:
        raise NotImplementedError

    def _apply_each(self, pairs: Iterable[Pair]) -> None:
        if type(self).apply is not BatchedOptimizer.apply or "apply" in vars(self):
            return super()._apply_each(pairs)
        pairs = list(pairs)
        if len({param.data._array.storage for param, _ in pairs}) < len(pairs):  # They must take turns.
            return super()._apply_each(pairs)
        groups: dict[tuple[Any, ...], list[Update]] = {}
        for param, grad in pairs:
            check_gradient(param, grad)
            own = tuple(self._overrides.get(param, {}).items())
            groups.setdefault((param.data._array.spec.device, own), []).append((self._name_of(param), param, grad))
        settings = self._settings()
        for (_, own), group in groups.items():
            self._update_all(group, settings | dict(own))


def take_step(step: UpdateOp, updates: Sequence[Update], buffers: Sequence[dict[Any, Tensor]], **settings: Any) -> None:
    """Apply one of the engine's steps to parameters on one device, each with its state in each of `buffers`."""
    params, grads = [param.data for _, param, _ in updates], [grad.data for _, _, grad in updates]
    states = [[buffer_for(each, name, param).data for name, param, _ in updates] for each in buffers]
    with engine_mode():
        if current.observer is not IDLE:
            current.observer.object("updates parameters")
            for raw in itertools.chain(params, *states):
                current.observer.overwriting(raw, raw)
        columns = [[raw._array for raw in column] for column in (params, grads, *states)]
        step.apply_to_all(columns, [], settings, any_dtypes=True)


def buffer_for(buffers: dict[Any, Tensor], name: Any, param: Tensor) -> Tensor:
    """Return a parameter's state, which starts at zero. It is float32, in which small squares do not vanish."""
    if name not in buffers:
        buffers[name] = tensor.zeros(param.shape, param.device)
    found = buffers[name].to_type(tensor.float32)
    require(found.shape == param.shape, f"{name} has shape {param.shape}, but its state has shape {found.shape}.")
    found.to_device(param.device)
    return found


def check_gradient(param: Tensor, grad: Tensor) -> None:
    """Refuse a gradient of another shape than its parameter's."""
    require(param.shape == grad.shape, f"{param.name} has shape {param.shape}, but its gradient has {grad.shape}.")


class _Config(MutableMapping[str, float]):
    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer

    def __getitem__(self, name: str) -> float:
        return self._optimizer._settings()[name]

    def __setitem__(self, name: str, rate: float) -> None:
        if name not in self._optimizer._rates:
            raise KeyError(name)
        setattr(self._optimizer, name, rate)

    def __delitem__(self, name: str) -> None:
        raise TypeError("a rate cannot be removed.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._optimizer._rates)

    def __len__(self) -> int:
        return len(self._optimizer._rates)
