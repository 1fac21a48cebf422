"""Ways to give parameters their first values. Also known as `mx.init`."""

import json
import logging
import math
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from mxnet import _recurrence
from mxnet import ndarray as nd
from mxnet._errors import ShapeAssertionError, TypeAssertionError, ValueAssertionError
from mxnet._pickled import from_mxnet
from mxnet._settings import choose as _choose
from mxnet._settings import plain as _plain
from mxnet.context import cpu
from mxnet.ndarray import NDArray
from mxnet.numpy import random as np_random
from mxnet.registry import _Factory
from mxnet.util import is_np_array
from relight._engine import ShapeError

# How a parameter's name chooses the `_init_*` method that fills it. The first pattern to match wins.
_RULES = {
    **{f".*{role}": role for role in ("weight", "bias", "gamma", "beta")},
    ".*min": "zero",
    ".*max": "one",
    ".*weight_quantize": "quantized_weight",
    ".*bias_quantize": "quantized_bias",
}
# Before variables carried their own initializers, a plain name had to say more.
_PLAIN_NAME_RULES = {
    "upsampling.*": "bilinear",
    "stn_loc.*weight": "zero",
    "stn_loc.*bias": "loc_bias",
    ".*moving_(mean|inv_var|avg)": "zero",
    ".*moving_var": "one",
    **_RULES,
}

_Fill = Callable[[str, NDArray], None]


class InitDesc(str):
    """A parameter's name, together with its variable's attributes and the initializer of the whole model."""

    attrs: Mapping[str, Any]
    global_init: _Fill | None

    def __new__(cls, name: str, attrs: Mapping[str, Any] | None = None, global_init: _Fill | None = None) -> Self:
        """Describe the parameter called `name`."""
        described = super().__new__(cls, name)
        described.attrs, described.global_init = attrs or {}, global_init
        return described


class _ByName(str):
    """A variable's `__init__` for an initializer that is too large to spell out. A saved graph keeps only the name."""

    initializer: "Initializer"

    def __str__(self) -> Self:
        return self  # A graph keeps the text of an attribute, and a plain copy would lose the initializer.


class Initializer:
    """The base class of the rules that give parameters their first values.

    When an initializer serves a whole model, it goes by each parameter's name. `*weight` gets its rule, `*bias` and
    `*beta` get 0, and `*gamma` gets 1. When it is one parameter's own, as a layer's `bias_initializer` is, its rule
    applies whatever the name. A subclass writes that rule as `_init_weight(name, arr)`.

    Args:
        **kwargs: The subclass's settings. They are kept so that `dumps` can describe the initializer.

    Example:
        >>> import mxnet as mx
        >>> class Identity(mx.init.Initializer):
        ...     def _init_weight(self, name, arr):
        ...         arr[:] = mx.nd.eye(*arr.shape)
        >>> layer = mx.gluon.nn.Dense(2, in_units=2)
        >>> layer.initialize(Identity())
        >>> layer.weight.data().asnumpy().tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """

    # Defaults on the class, for subclasses that do not call `__init__`.
    _verbose = False
    _print_func: Callable[[NDArray], Any] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: NDArray) -> None:
        """Fill `arr`: with the initializer in the attribute `__init__` if there is one, or else as its name says."""
        rules = _RULES
        if isinstance(desc, InitDesc):
            desc.global_init = desc.global_init or self
            if own := desc.attrs.get("__init__"):
                create(own)._init_weight(desc, arr)
                self._verbose_print(desc, own, arr)
                return
        elif isinstance(desc, str) and isinstance(arr, NDArray):
            warnings.warn("pass an initializer mx.init.InitDesc(name), not a str.", DeprecationWarning, stacklevel=2)
            rules = _PLAIN_NAME_RULES
        else:
            raise TypeError(f"expected a name and an NDArray, but got {type(desc).__name__} and {type(arr).__name__}.")
        role = next((role for pattern, role in rules.items() if re.fullmatch(pattern, desc)), "default")
        getattr(self, f"_init_{role}")(desc, arr)
        self._verbose_print(desc, role, arr)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Initializer):
            return NotImplemented
        return self is other or (type(other) is type(self) and _plain(other._kwargs) == _plain(self._kwargs))

    def __hash__(self) -> int:
        return hash(type(self))

    def dumps(self) -> str:
        """Return the JSON text from which `create` makes an equal initializer."""
        self._kwargs = _plain(self._kwargs)
        return json.dumps([type(self).__name__.lower(), self._kwargs])

    def set_verbosity(self, verbose: bool = False, print_func: Callable[[NDArray], Any] | None = None) -> Self:
        """Log `print_func` of each array that is filled: by default, its root mean square."""
        self._verbose, self._print_func = verbose, print_func
        return self

    def _verbose_print(self, desc: str, init: Any, arr: NDArray) -> None:
        if self._verbose:
            logging.info("Initialized %s as %s: %s", desc, init, (self._print_func or _root_mean_square)(arr))

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight.")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[...] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[...] = 1

    _init_bias = _init_beta = _init_quantized_bias = _init_zero
    _init_gamma = _init_one

    def _init_quantized_weight(self, name: str, arr: NDArray) -> None:
        arr[...] = nd.random.randint(-127, 127, shape=arr.shape)

    def _init_loc_bias(self, name: str, arr: NDArray) -> None:
        arr[...] = np.eye(2, 3).ravel()  # The affine map that changes nothing.

    def _init_bilinear(self, name: str, arr: NDArray) -> None:
        if arr.ndim != 4:
            raise ShapeError(f"a bilinear kernel has 4 axes, but {name} has shape {arr.shape}.")
        height, width = arr.shape[2:]
        # One tent along each axis. The width alone sets their reach and peak.
        reach = (width + 1) // 2
        peak = reach - (1 + reach % 2) / 2
        rows, columns = (1 - abs(np.arange(size) - peak) / reach for size in (height, width))
        arr[...] = np.outer(rows, columns)

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise ValueError(
            f"cannot tell how to initialize {name!r}: its name does not end in weight, bias, gamma or beta. "
            "Give it an initializer of its own, as in mx.sym.Variable(name, init=mx.init.Zero())."
        )


_factory = _Factory(Initializer, "initializer")
register, alias = _factory.register, _factory.alias


def create(*args: Any, **kwargs: Any) -> Any:
    """Make an initializer from a name and its settings, or from the text of `dumps`. One that is ready is returned."""
    return args[0].initializer if args and isinstance(args[0], _ByName) else _factory.create(*args, **kwargs)


@alias("zero", "zeros")
class Zero(Initializer):
    """Weights of 0."""

    _init_weight = Initializer._init_zero

    def __init__(self) -> None:
        super().__init__()


@alias("one", "ones")
class One(Initializer):
    """Weights of 1."""

    _init_weight = Initializer._init_one

    def __init__(self) -> None:
        super().__init__()


@register
class Constant(Initializer):
    """Sets weights to a given value.

    Given to a whole model, it leaves biases at 0. To set a bias, pass it as that layer's `bias_initializer`.

    Args:
        value: A number, or an array that broadcasts to the parameter's shape.

    Example:
        >>> import mxnet as mx
        >>> layer = mx.gluon.nn.Dense(2, in_units=1)
        >>> layer.initialize(mx.init.Constant(3))
        >>> layer.weight.data().asnumpy().tolist(), layer.bias.data().asnumpy().tolist()
        ([[3.0], [3.0]], [0.0, 0.0])
    """

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[...] = self.value


@register
class Uniform(Initializer):
    """Draws weights from a uniform distribution around 0. This is Gluon's default.

    Args:
        scale: The weights lie between `-scale` and `scale`, whatever the layer's size.

    Example:
        >>> import mxnet as mx
        >>> layer = mx.gluon.nn.Dense(100, in_units=200)
        >>> layer.initialize(mx.init.Uniform(0.5))
        >>> round(float(layer.weight.data().max().asscalar()), 1)
        0.5
    """

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _draw_uniform(self.scale, arr)


@register
class Normal(Initializer):
    """Draws weights from a normal distribution with mean 0.

    Args:
        sigma: The standard deviation, whatever the layer's size.

    Example:
        >>> import mxnet as mx
        >>> layer = mx.gluon.nn.Dense(100, in_units=200)
        >>> layer.initialize(mx.init.Normal(0.5))
        >>> round(float(layer.weight.data().asnumpy().std()), 1)
        0.5
    """

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _draw_normal(self.sigma, arr)


@register
class Orthogonal(Initializer):
    """`scale` times a random matrix with orthonormal rows, or columns if those are fewer (Saxe et al., 2013)."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale, self.rand_type = scale, rand_type

    def _init_weight(self, name: str, arr: NDArray) -> None:
        laws = {"uniform": (nd.random.uniform, -1), "normal": (nd.random.normal, 0)}
        draw, first = _choose("rand_type", self.rand_type, laws)
        noise = draw(first, 1, (arr.shape[0], math.prod(arr.shape[1:])), ctx=cpu())
        left, _, right = np.linalg.svd(noise.asnumpy(), full_matrices=False)
        arr[...] = self.scale * (left if left.shape == noise.shape else right).reshape(arr.shape)


@register
class Xavier(Initializer):
    """Draws weights on a scale that suits the layer's size: `sqrt(magnitude / fan)` (Glorot and Bengio, 2010).

    A weight has shape `(outputs, inputs, *kernel)`, and needs at least two axes. Its fan-in is `inputs`, and its
    fan-out is `outputs`, each times the number of elements in the kernel. `Xavier("gaussian", "in", 2)` is He's
    initialisation for ReLU networks.

    Args:
        rnd_type: `"uniform"` draws between minus the scale and the scale. `"gaussian"` uses the scale as its standard
            deviation.
        factor_type: Whether `fan` is the fan-in (`"in"`), the fan-out (`"out"`) or their mean (`"avg"`).
        magnitude: The numerator under the root.

    Example:
        >>> import mxnet as mx
        >>> layer = mx.gluon.nn.Dense(100, in_units=200)
        >>> layer.initialize(mx.init.Xavier("gaussian", "in", magnitude=2))
        >>> round(float(layer.weight.data().asnumpy().std()), 2)
        0.1
    """

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise ValueError(f"{type(self).__name__} needs at least 2 axes, but {name} has shape {arr.shape}.")
        outputs, inputs, *window = arr.shape
        channels = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}
        fan = _choose("factor_type", self.factor_type, channels) * math.prod(window)
        draw = _choose("rnd_type", self.rnd_type, {"uniform": _draw_uniform, "gaussian": _draw_normal})
        if arr.size:
            draw(math.sqrt(self.magnitude / fan), arr)


@register
class MSRAPrelu(Xavier):
    """Draws normal weights with variance `2 / ((1 + slope ** 2) * fan)`, for rectifier networks (He et al., 2015).

    Args:
        factor_type: Whether `fan` is the fan-in (`"in"`), the fan-out (`"out"`) or their mean (`"avg"`), as in
            `Xavier`.
        slope: The rectifier's slope for negative inputs. Pass 0 for a plain ReLU.

    Example:
        >>> import mxnet as mx
        >>> layer = mx.gluon.nn.Dense(100, in_units=200)
        >>> layer.initialize(mx.init.MSRAPrelu("in", slope=0))
        >>> round(float(layer.weight.data().asnumpy().std()), 2)
        0.1
    """

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__(rnd_type="gaussian", factor_type=factor_type, magnitude=2 / (1 + slope * slope))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """Weights with which a deconvolution upsamples by bilinear interpolation."""

    _init_weight = Initializer._init_bilinear

    def __init__(self) -> None:
        super().__init__()


@register
class LSTMBias(Initializer):
    """An LSTM's bias: `forget_bias` for the second of its four gates, and 0 for the others."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        gate = len(arr) // 4
        arr[...] = 0
        arr[gate : 2 * gate] = self.forget_bias


@register
class FusedRNN(Initializer):
    """The vector of a fused recurrent network, filled gate by gate with `init`, or else the model's initializer.

    Both biases of an LSTM's forget gate are `forget_bias`.
    """

    _network = from_mxnet(_recurrence.pickled_packing)

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = create(init) if isinstance(init, str) else init
        self._network, self._forget_bias = _recurrence.packing(mode, num_hidden, num_layers, bidirectional), forget_bias
        sizes = {"num_hidden": num_hidden, "num_layers": num_layers, "mode": mode, "bidirectional": bidirectional}
        super().__init__(init=None if init is None else self._init.dumps(), **sizes, forget_bias=forget_bias)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        outer = getattr(name, "global_init", None)
        fill = self._init or outer
        if fill is None or fill is self:
            raise ValueError(f"FusedRNN has nothing to fill the gates of {name} with. Give it an init.")
        for part, view in _recurrence.gate_views(self._network, arr).items():
            if part.endswith("_f_bias"):
                view[...] = self._forget_bias
            else:
                fill(InitDesc(part, global_init=outer), view)


class Load:
    """Takes values from a dict of arrays or a `.params` file, and from `default_init` for names that it lacks."""

    def __init__(self, param: Any, default_init: _Fill | None = None, verbose: bool = False) -> None:
        arrays = nd.load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(arrays, Mapping):
            raise TypeAssertionError(f"Load needs arrays with names, but got a {type(arrays).__name__}.")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
        self.default_init, self.verbose = default_init, verbose

    def __call__(self, name: str, arr: NDArray) -> None:
        """Fill `arr` with the values saved under `name`."""
        saved = self.param.get(name)
        if saved is not None:
            if saved.shape != arr.shape:
                raise ShapeAssertionError(f"{name} has shape {arr.shape}, but the loaded array has {saved.shape}.")
            arr[...] = saved
        elif self.default_init is not None:
            self.default_init(name, arr)
        else:
            raise ValueAssertionError(f"{name} is not among the loaded arrays, and there is no default_init.")
        if self.verbose:
            logging.info("Initialized %s by %s", name, "default" if saved is None else "loading")


class Mixed:
    """Uses the first initializer whose regular expression matches the start of the parameter's name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[_Fill]) -> None:
        if len(patterns) != len(initializers):
            raise ValueAssertionError(f"there are {len(patterns)} patterns, but {len(initializers)} initializers.")
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: NDArray) -> None:
        """Fill `arr` with the initializer that `name` selects."""
        chosen = next((fill for pattern, fill in self.map if pattern.match(name)), None)
        if chosen is None:
            raise ValueError(f"no pattern matches {name!r}. End the patterns with '.*' to give a default.")
        chosen(name, arr)


def _draw_uniform(scale: float, out: NDArray) -> None:
    _draw("uniform", -scale, scale, out)


def _draw_normal(scale: float, out: NDArray) -> None:
    _draw("normal", 0, scale, out)


def _draw(law: str, first: float, second: float, out: NDArray) -> None:
    """After a seed, the samplers of `mx.np` give other numbers than those of `mx.nd`."""
    if is_np_array() and out.stype == "default":
        getattr(np_random, law)(first, second, out.shape, dtype=out.dtype, out=out.as_np_ndarray())
    else:
        getattr(nd.random, law)(first, second, out.shape, dtype=out.dtype, out=out)


def _root_mean_square(arr: NDArray) -> float:
    return float(arr.as_nd_ndarray().astype("float64").square().mean().sqrt().asscalar())
