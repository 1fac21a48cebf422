"""NumPy's random numbers.

Each parameter of a distribution is a number, or `None` to say that it comes as the next input. Where a draw is a
smooth function of its parameters and some noise, the noise is a hidden output, from which the gradient follows.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import Parameter, Signature
from typing import Any

import torch
from torch import Generator, Tensor

from relight._core.ops.call import Call
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types.devices import Device
from relight._core.types.dtypes import DType, float32
from relight._core.types.errors import ArgumentError, ConstraintError, DTypeError, ShapeError
from relight._core.types.shapes import Shape, broadcast_shapes
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import gives_int64
from relight._ops.numpy.binary import as_dtype_of
from relight._ops.random.sampling import Domain, NumpySource, Source, draw_uniform, keyword

_INPUTS = "input1", "input2"
_CTX, _DTYPE = keyword("ctx", Device | None, None), keyword("dtype", DType, float32)


def _draws_shape(inputs: list[Slot], out: Slot, size: Shape | None, batched: bool = False) -> None:
    """State that the output has the shape `size`, or the parameters' shape, or if `batched` one after the other."""
    if not batched:
        out.has_shape(size)
    shape: Shape = functools.reduce(broadcast_shapes, [slot.known_shape for slot in inputs], ())
    if size is None or batched:
        out.has_shape((size or ()) + shape)
    elif broadcast_shapes(shape, size) != size:
        raise ShapeError(f"parameters of shape {shape} do not broadcast to the size {size}.")


def _aligned(source: Source, value: Tensor | float) -> Tensor:
    """Return a parameter whose axes line up with the last axes of the output."""
    if isinstance(value, Tensor):
        value = value.reshape((1,) * (source.result.ndim - value.ndim) + value.shape)
    return source.parameter(value)


def _require(domain: Domain | None, *parameters: Tensor | float) -> None:
    if domain and not domain.admits(*parameters):
        raise ConstraintError(f"{domain.words}.")


@dataclass
class _Distribution:
    """A distribution. `draw` takes a `Source`, or the noise if there is any, and then the parameters."""

    doc: str
    parameters: tuple[str, ...]
    draw: Callable[..., Tensor]
    domain: Domain | None = None
    noise: Callable[[Source], Tensor] | None = None
    #: For each parameter, the gradient as a function of that of the draws, the noise, the draws and the parameter.
    slopes: Mapping[str, Callable[..., Value]] = field(default_factory=dict)

    def define(self, name: str, *settings: Parameter, batched: bool = False) -> None:
        """Register the operator, with these attributes besides the parameters and `size`."""

        def kernel(*arrays: Tensor, result: Spec, generator: Generator, **attrs: Any) -> list[Tensor]:
            given, source = iter(arrays), NumpySource(result, generator)
            values = [next(given) if attrs[each] is None else attrs[each] for each in self.parameters]
            _require(self.domain, *values)
            parameters = [_aligned(source, value) for value in values]
            if self.noise is None:
                return [self.draw(source, *parameters)]
            noise = self.noise(source)
            return [self.draw(noise, *parameters), noise] if arrays else [self.draw(noise, *parameters)]

        def shape(inputs: list[Slot], outs: list[Slot], size: Shape | None) -> None:
            for out in outs:
                _draws_shape(inputs, out, size, batched)

        inputs = _INPUTS[: len(self.parameters)]
        kernel.__signature__ = Signature(  # type: ignore[attr-defined]
            [Parameter(each, Parameter.POSITIONAL_OR_KEYWORD, default=None) for each in inputs]
            + [keyword(each, float | None, None) for each in self.parameters]
            + [keyword("size", Shape | None, None), *settings, keyword("result", Spec), keyword("generator", Generator)]
        )
        defined = Op(
            name,
            kernel,
            doc=self.doc,
            shape=shape,
            dtype=_draws_dtype,
            uses={each: self._hook(functools.partial(operator.lt, at)) for at, each in enumerate(inputs)},
            outputs=self._hook(lambda count: ["output", "noise"] if count and self.noise else ["output"]),
            optional_outputs=["noise"],
            visible=1,
            no_gradient=() if self.slopes else True,
            fresh=True,
        )
        if self.slopes:
            defined.gradient(*inputs)(self._gradient)

    def _hook(self, answer: Callable[[int], Any]) -> Callable[..., Any]:
        """Return a hook whose answer depends on how many parameters come as inputs."""

        def hook(*values: float | None, **named: float | None) -> Any:
            return answer([*values, *named.values()].count(None))

        names = [Parameter(each, Parameter.POSITIONAL_OR_KEYWORD) for each in self.parameters]
        hook.__signature__ = Signature(names)  # type: ignore[attr-defined]
        return hook

    def _gradient(self, grad: Value, call: Call, inputs: list[Value], out: Value, noise: Value) -> Any:
        names = [name for name in self.parameters if call.attrs[name] is None]
        found = [
            self.slopes[name](grad, noise, out, as_dtype_of(grad, value))
            for name, value in zip(names, inputs, strict=True)
        ]
        return found[0] if len(self.parameters) == 1 else (*found, None)[:2]


def _draws_dtype(call: Call, outs: list[Slot]) -> None:
    dtype = call.attrs.get("dtype", float32)
    if not dtype.is_float:
        raise DTypeError(f"dtype must be a floating-point type, not {dtype}.")
    for out in outs:
        out.has_dtype(dtype)


_SCALE = Domain("scale must not be negative", lambda *parameters: parameters[-1] >= 0)
_POSITIVE_A = Domain("a must be positive", lambda a: a > 0)
_AFFINE = {"loc": lambda grad, *_: grad, "scale": lambda grad, noise, *_: grad * noise}


def _shifted(name: str, noise: Callable[[Source], Tensor]) -> _Distribution:
    doc = f"Draw from a {name} distribution, given its location and scale."
    return _Distribution(doc, ("loc", "scale"), lambda z, loc, scale: loc.addcmul(z, scale), _SCALE, noise, _AFFINE)


def _scaled(name: str, noise: Callable[[Source], Tensor]) -> _Distribution:
    return _Distribution(f"Draw from the {name} distribution.", ("scale",), torch.mul, _SCALE, noise, _AFFINE)


def _log_exponential(source: Source) -> Tensor:
    draws = source.exponential()
    return draws.clamp_(min=torch.finfo(draws.dtype).tiny).log_()


_uniform = _Distribution("Draw uniformly from `low` to just below `high`.", ("low", "high"), draw_uniform)
for _name, _each in ("_npi_uniform", _uniform), ("_npi_normal", _shifted("normal", Source.normal)):
    _each.define(_name, _CTX, _DTYPE)
    _each.define(f"{_name}_n", _CTX, _DTYPE, batched=True)

_shifted("logistic", lambda source: _log_exponential(source) - _log_exponential(source)).define("_npi_logistic", _CTX)
_shifted("Gumbel", lambda source: -_log_exponential(source)).define("_npi_gumbel", _CTX)
_scaled("exponential", Source.exponential).define("_npi_exponential", _CTX)
_scaled("Rayleigh", lambda source: source.exponential().mul_(2).sqrt_()).define("_npi_rayleigh", _CTX)

_Distribution(
    "Draw from a gamma distribution, given its shape and scale.",
    ("shape", "scale"),
    lambda source, shape, scale: source.gamma(shape).mul_(scale),
    Domain("shape and scale must be positive", lambda shape, scale: (shape > 0) & (scale > 0)),
).define("_npi_gamma", _CTX, _DTYPE)

_Distribution(
    "Draw from a Weibull distribution with shape `a`.",
    ("a",),
    lambda noise, a: (noise / a).exp_(),
    _POSITIVE_A,
    _log_exponential,
    {"a": lambda grad, noise, out, a: -grad * out * noise / (a * a)},
).define("_npi_weibull", _CTX)

_Distribution(
    "Draw from a Pareto distribution of the second kind with shape `a`.",
    ("a",),
    lambda noise, a: (noise / a).expm1_(),
    _POSITIVE_A,
    Source.exponential,
    {"a": lambda grad, noise, out, a: -grad * (out + 1) * noise / (a * a)},
).define("_npi_pareto", _CTX)

_Distribution(
    "Draw from [0, 1] with a density that grows as the power `a - 1`.",
    ("a",),
    lambda source, a: source.uniform().pow_(1 / a),
    _POSITIVE_A,
).define("_npi_powerd", _CTX)

_CHANCE = Domain("prob must lie between 0 and 1", lambda prob: (prob >= 0) & (prob <= 1))


@op(
    "_npi_bernoulli",
    shape=lambda inputs, out, size: _draws_shape(inputs, out, size),
    dtype=lambda out, dtype: out.has_dtype(dtype),
    uses={"input1": lambda prob, logit, is_logit: (logit if is_logit else prob) is None},
    no_gradient=True,
    fresh=True,
)
def bernoulli(
    input1: Tensor | None = None,
    *,
    prob: float | None = None,
    logit: float | None = None,
    size: Shape | None = None,
    ctx: Device | None = None,
    dtype: DType = float32,
    is_logit: bool,
    result: Spec,
    generator: Generator,
) -> Tensor:
    """Draw ones and zeros, given the probability of a one or its logit."""
    source = NumpySource(result, generator)
    number = logit if is_logit else prob
    given = _aligned(source, (number or 0) if input1 is None else input1)
    _require(None if is_logit else _CHANCE, given)
    return source.uniform().lt_(given.sigmoid() if is_logit else given)


def _choice_shape(
    inputs: list[Slot], out: Slot, a: int | None, size: Shape | None, replace: bool, weighted: bool
) -> None:
    out.has_shape(size or ())
    if a is None and not inputs[0].ndim:
        raise ShapeError("a needs at least one axis.")
    count, draws = inputs[0].shape[0] if a is None else a, math.prod(size or ())
    if weighted:
        inputs[-1].has_shape((count,))
    if count < (min(draws, 1) if replace else draws):
        raise ConstraintError(f"cannot choose {draws} of {count} items{'' if replace else ' without replacement'}.")


@op(
    "_npi_choice",
    shape=_choice_shape,
    dtype=gives_int64,
    uses={"input1": lambda a, weighted: a is None or weighted, "input2": lambda a, weighted: a is None and weighted},
    no_gradient=True,
    fresh=True,
)
def choice(
    input1: Tensor | None = None,
    input2: Tensor | None = None,
    *,
    a: int | None = None,
    size: Shape | None = None,
    ctx: Device | None = None,
    replace: bool = True,
    weighted: bool = False,
    result: Spec,
    generator: Generator,
) -> Tensor:
    """Draw indices below `a`, or below the length of the first input. If `weighted`, the last input has the odds."""
    count, device = (a or 0) if input1 is None else len(input1), result.device.to_torch()
    weights = input1 if input2 is None else input2
    if not result.size:
        return torch.empty(result.shape, dtype=torch.int64, device=device)
    if weights is None or not weighted:
        if replace:
            return torch.randint(count, result.shape, generator=generator, device=device)
        return torch.randperm(count, generator=generator, device=device)[: result.size].reshape(result.shape).clone()
    weights = weights.double()
    if not ((weights >= 0) & weights.isfinite()).all() or weights.count_nonzero() < (1 if replace else result.size):
        raise ConstraintError("p must be finite and 0 or more, with enough items above 0 to choose from.")
    return torch.multinomial(weights, result.size, replace, generator=generator).reshape(result.shape)


def _multinomial_shape(a: Slot | None, out: Slot, n: int, pvals: tuple[float, ...] | None, size: Shape | None) -> None:
    if n < 0:
        raise ArgumentError(f"n must not be negative, but is {n}.")
    outcomes = (len(pvals or ()),) if a is None else a.shape
    if len(outcomes) != 1:
        raise ShapeError(f"pvals must be a vector, but has shape {outcomes}.")
    out.has_shape((size or ()) + outcomes)


@op(
    "_npi_multinomial",
    shape=_multinomial_shape,
    dtype=gives_int64,
    uses={"a": lambda pvals: pvals is None},
    no_gradient=True,
    fresh=True,
)
def multinomial(
    a: Tensor | None = None,
    *,
    n: int,
    pvals: tuple[float, ...] | None = None,
    size: Shape | None = None,
    result: Spec,
    generator: Generator,
) -> Tensor:
    """Count how often each outcome occurs in `n` trials. The last takes whatever probability the others leave."""
    given = torch.as_tensor(pvals if a is None else a, dtype=torch.float64, device=result.device.to_torch())
    if not len(given):
        return given.new_zeros(result.shape, dtype=torch.int64)
    slack = 1e-12 if a is None or not a.is_floating_point() else max(torch.finfo(a.dtype).eps, 1e-12)
    left = 1 - given[:-1].sum()
    if not (given >= 0).all() or left < -slack:
        raise ConstraintError("pvals must be 0 or more, and all but the last must add up to 1 at most.")
    # Each round shares every count between two halves of its outcomes, so the cost does not grow with `n`.
    rounds = (len(given) - 1).bit_length()
    chances = torch.cat([given[:-1], left.clamp(min=0)[None], given.new_zeros(2**rounds - len(given))])
    counts = given.new_full((*result.shape[:-1], 1), n)
    for done in range(rounds):
        halves = chances.reshape(2**done, 2, -1).sum(-1)
        share = (halves[:, 0] / halves.sum(-1)).nan_to_num(0)
        first = torch.binomial(counts, share.expand(counts.shape), generator=generator)
        counts = torch.stack([first, counts - first], -1).flatten(-2)
    return counts[..., : len(given)].long()
