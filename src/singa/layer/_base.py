"""The tree of layers, and the names of their tensors."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from singa._checks import require
from singa._tracing import IDLE, observed_by
from singa.tensor import Tensor


def parameter(shape: Sequence[int], like: Tensor | None = None) -> Tensor:
    """Return zeros that store their gradient, on the device of `like`."""
    return Tensor(shape, like.device if like else None, stores_grad=True).set_value(0)


def _initializing(initialize: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialize)
    def wrapper(self: "Layer", *args: Any, **kwargs: Any) -> None:
        with observed_by(IDLE):  # Parameters are made once, and are no part of any graph.
            initialize(self, *args, **kwargs)
        self._initialized = True

    return wrapper


def _forwarding(forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def wrapper(self: "Layer", *args: Any, **kwargs: Any) -> Any:
        if not self._initialized:
            self.initialize(*args, **kwargs)
            self._initialized = True
        return self._run_forward(forward, args, kwargs)

    return wrapper


class LayerMeta(type):
    """The base for the metaclass of a subclass of `Layer`. That has none itself, so it mixes with `abc.ABC`."""

    init_wrapper, forward_wrapper = staticmethod(_initializing), staticmethod(_forwarding)


class Layer:
    """The base class of SINGA's layers. A subclass defines `forward`.

    It may also define `initialize`, which gets the first call's inputs and makes parameters that fit them. Layers and
    tensors that are assigned to attributes are named by their path, such as `block.fc.W`.

    Example:
        >>> from singa import autograd, layer, tensor
        >>> class Block(layer.Layer):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.fc = layer.Linear(4)
        ...
        ...     def forward(self, x):
        ...         return autograd.relu(self.fc(x))
        >>> block = Block()
        >>> block(tensor.ones((2, 3))).shape
        (2, 4)
        >>> list(block.get_params())
        ['fc.W', 'fc.b']
    """

    sep = "."
    #: The attributes that are parameters even if they are frozen.
    _parameters: ClassVar[Sequence[str]] = ()
    #: The attributes that are saved with the parameters, but not trained.
    _statistics: ClassVar[Sequence[str]] = ()
    name: str | None
    _initialized: bool
    _layers: dict[str, "Layer"]
    _named: dict[str, Tensor]
    _prefix: str

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Not in `__init__`, which the subclasses of 2020 did not call.
        layer = super().__new__(cls)
        vars(layer).update(name=None, _initialized=False, _layers={}, _named={}, _prefix="")
        return layer

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, wrap in ("initialize", _initializing), ("forward", _forwarding):
            if name in vars(cls):
                setattr(cls, name, wrap(vars(cls)[name]))

    def __init__(self) -> None:
        pass

    def initialize(self, *inputs: Any, **kwargs: Any) -> None:
        """Make the parameters. This runs once, before the first `forward`, and gets the same arguments."""

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Compute the layer's outputs."""
        raise NotImplementedError(f"{type(self).__name__} has no forward.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def _run_forward(self, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return forward(self, *args, **kwargs)

    def register_layers(self, *args: Any) -> None:
        """Adopt layers that are no attributes, as `Class_0`, `Class_1` and so on, or by the names in one mapping."""
        if len(args) == 1 and isinstance(args[0], Mapping):
            for name, layer in args[0].items():
                if isinstance(layer, Layer):
                    self._adopt(name, layer)
            return
        for number, layer in enumerate(args):
            if isinstance(layer, Layer):
                while self._layers.get(name := f"{type(layer).__name__}_{number}", layer) is not layer:
                    number += 1
                self._adopt(name, layer)

    def get_params(self) -> dict[str, Tensor]:
        """Return the parameters of this layer and of those below it, by name."""
        found = {tensor.name: tensor for tensor in self._own(statistics=False)}
        for layer in self._ready_layers():
            found.update(layer.get_params())
        return found

    def get_states(self) -> dict[str, Tensor]:
        """Return the parameters, and what else is saved with them, such as running statistics."""
        found = self.get_params() | {tensor.name: tensor for tensor in self._own(statistics=True)}
        for layer in self._ready_layers():
            found.update(layer.get_states())
        return found

    def set_params(self, parameters: Mapping[str, Any] | None = None, /, **by_attribute: Any) -> None:
        """Copy tensors or arrays into the parameters that they name. Other parameters stay as they are.

        Keywords name this layer's own attributes, and give a sublayer a dict of the same kind.
        """
        given = {**(parameters or {}), **self._by_full_name(by_attribute)}
        self._fill(lambda layer: layer.get_params(), given)
        for layer in self._layers_named_in(given):
            layer.set_params(given)

    def set_states(self, states: Mapping[str, Any]) -> None:
        """Copy tensors or arrays into the states that they name."""
        self._fill(lambda layer: layer.get_states(), states)
        for layer in self._layers_named_in(states):
            layer.set_states(states)
        if type(self).set_params is not Layer.set_params:
            self.set_params(states)

    def device_check(self, *inputs: Tensor) -> None:
        """Move tensors to the device of the first."""
        for tensor in inputs[1:]:
            tensor.to_device(inputs[0].device)

    def dtype_check(self, *inputs: Tensor) -> None:
        """Give tensors the dtype of the first."""
        for tensor in inputs[1:]:
            tensor.to_type(inputs[0].dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        self._forget(name)
        super().__setattr__(name, value)
        if isinstance(value, Layer):
            self._adopt(name, value)
        elif isinstance(value, Tensor) and (value.is_dummy() or value.name == self._prefix + name):
            self._named[name], value.name = value, self._prefix + name

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._forget(name)

    def __getattr__(self, name: str) -> Any:
        layers = vars(self).get("_layers", {})
        if name in layers:
            return layers[name]
        advice = "" if vars(self).get("_initialized") else "; parameters may be made only at the first call"
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{advice}")

    def _forget(self, name: str) -> None:
        self._layers.pop(name, None)
        self._named.pop(name, None)

    def _adopt(self, name: str, layer: "Layer") -> None:
        if not any(each is self for each in layer._tree()):  # A reference to an ancestor is no sublayer.
            self._layers[name] = layer
            layer._rename(self._prefix + name)

    def _rename(self, path: str) -> None:
        self.name, self._prefix = path, path + self.sep
        for name, tensor in self._named.items():
            tensor.name = self._prefix + name
        for name, layer in self._layers.items():
            layer._rename(self._prefix + name)

    def _tree(self) -> Iterator["Layer"]:
        yield self
        for layer in self._layers.values():
            yield from layer._tree()

    def _own(self, statistics: bool) -> list[Tensor]:
        """Return the tensors among the attributes that are parameters and, if asked, those that are statistics."""
        listed = (*self._parameters, *self._statistics) if statistics else self._parameters
        attributes = vars(self).items()
        return [each for name, each in attributes if isinstance(each, Tensor) and (each.stores_grad or name in listed)]

    def _ready_layers(self) -> list["Layer"]:
        """Return the sublayers, without those whose own listing may name tensors that they have yet to make."""

        def overrides(layer: Layer, *methods: str) -> bool:
            return any(getattr(type(layer), name) is not getattr(Layer, name) for name in methods)

        return [
            layer
            for layer in self._layers.values()
            if layer._initialized
            or not (overrides(layer, "initialize") and overrides(layer, "get_params", "get_states"))
        ]

    def _layers_named_in(self, given: Mapping[str, Any]) -> list["Layer"]:
        return [layer for layer in self._ready_layers() if not given.keys().isdisjoint(layer.get_states())]

    def _by_full_name(self, by_attribute: Mapping[str, Any]) -> dict[str, Any]:
        found, known = {}, self.get_params() if by_attribute else {}
        for name, value in by_attribute.items():
            target = known.get(name) or getattr(self, name, None)
            if isinstance(target, Layer) and isinstance(value, Mapping):
                found.update(target._by_full_name(value))
            elif isinstance(target, Tensor):
                found[target.name] = value
            else:
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}.")
        return found

    def _fill(self, listing: Callable[["Layer"], dict[str, Tensor]], given: Mapping[str, Any]) -> None:
        """Check all the tensors that are listed and given, then fill those that no sublayer will."""
        tensors = {name: tensor for name, tensor in listing(self).items() if name in given}
        for name, tensor in tensors.items():
            check_fit(tensor, given[name])
        for name in tensors.keys() - {name for layer in self._ready_layers() for name in listing(layer)}:
            tensors[name].copy_from(given[name])

    def _follow(self, x: Tensor) -> None:
        """Move this layer's own tensors to the device of its input."""
        self.device_check(x, *self._own(statistics=True))


def check_fit(tensor: Tensor, values: Any) -> None:
    """Refuse values whose shape is not the tensor's, unless they are flat or differ only by axes of size 1."""
    if not isinstance(values, Tensor | np.ndarray):
        raise ValueError(f"{tensor.name} needs a Tensor or a NumPy array, not a {type(values).__name__}.")
    wanted, given = ([size for size in each.shape if size != 1] for each in (tensor, values))
    fits = given == wanted or tuple(values.shape) == (tensor.size(),)
    require(fits, f"{tensor.name} has shape {tensor.shape}, but the values for it have shape {values.shape}.")


class Weighted(Layer):
    """One of the built-in layers that have parameters."""

    _parameters: ClassVar[Sequence[str]] = "W", "b"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, np.ndarray) for each in args):
            raise TypeError(f"{type(self).__name__} takes Tensors, not NumPy arrays. Use tensor.from_numpy.")
        return super().__call__(*args, **kwargs)

    def _follow_dtype(self, x: Tensor) -> None:
        """Move the parameters to the device of the input, and give them its dtype if that is a float."""
        wanted = x.data._array.spec
        held = [each.data._array.spec for each in vars(self).values() if isinstance(each, Tensor)]
        if all(spec.device == wanted.device and spec.dtype is wanted.dtype for spec in held):
            return
        self._follow(x)
        if wanted.dtype.is_float:
            self.dtype_check(x, *self._own(statistics=False))
