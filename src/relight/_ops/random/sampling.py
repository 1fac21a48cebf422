"""Operators that draw random numbers.

MXNet spells each distribution three ways: with numbers as parameters and a shape, with numbers and
an array to imitate, and with arrays of parameters. Here it is written once, and the spellings are made from that.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from relight._core.ops.call import Call, numbered_outputs
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.state import random
from relight._core.state.twisters import Distribution
from relight._core.system.exporting import has_values
from relight._core.types.devices import Device
from relight._core.types.dtypes import DType, float16, float32, float64, int32, int64
from relight._core.types.errors import ArgumentError, DTypeError, ShapeError
from relight._core.types.shapes import Shape
from relight._core.types.specs import Slot, Spec, same_dtype, same_shape
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import all_same_float, check_float
from relight._ops.tensor.creation import requested_shape

# PyTorch counts Poisson draws in int64. Beyond this rate, their spread is a billionth of their mean.
_LARGEST_RATE = 2.0**60
#: The twisters give integers of 63 bits.
LONGEST_SPAN = 2**63 - 1


def _has_twisters(device: Device, generator: Generator | None) -> bool:
    """Whether a call draws MXNet's numbers. One that is traced for an export has no generator."""
    return generator is not None and not device.is_gpu


class Source:
    """Makes standard draws, one for each element of an output, in float32 or better."""

    def __init__(self, result: Spec, generator: Generator) -> None:
        self.result, self._generator = result, generator
        self._dtype = torch.float64 if result.dtype is float64 else torch.float32

    def parameter(self, value: Tensor | float) -> Tensor:
        """Return a parameter whose axes line up with the leading axes of the output."""
        tensor = torch.as_tensor(value, dtype=self._dtype)
        if not isinstance(value, Tensor):
            tensor = self.result.device.receive(tensor)
        return tensor.reshape(tensor.shape + (1,) * (self.result.ndim - tensor.ndim))

    def uniform(self) -> Tensor:
        """Draw from the interval [0, 1)."""
        if _has_twisters(self.result.device, self._generator):
            return self._from_twisters("uniform")
        return self._blank().uniform_(generator=self._generator)

    def normal(self) -> Tensor:
        """Draw from the standard normal distribution."""
        if _has_twisters(self.result.device, self._generator):
            return self._from_twisters("normal")
        return self._blank().normal_(generator=self._generator)

    def exponential(self) -> Tensor:
        """Draw from the exponential distribution with rate 1."""
        return self._blank().exponential_(generator=self._generator)

    def gamma(self, alpha: Tensor) -> Tensor:
        """Draw from the gamma distribution with scale 1."""
        known = alpha.nan_to_num(0, math.inf).expand(self.result.shape)
        return torch._standard_gamma(known, generator=self._generator).where(alpha > 0, alpha * 0)

    def poisson(self, rate: Tensor) -> Tensor:
        """Draw from the Poisson distribution."""
        is_countable = rate <= _LARGEST_RATE  # NaN is not, and gives NaN.
        draws = torch.poisson(rate.where(is_countable, 0).expand(self.result.shape), generator=self._generator)
        return draws.where(is_countable, rate)

    def _from_twisters(self, distribution: Distribution) -> Tensor:
        dtype = torch.float64 if self.result.dtype is float16 else self._dtype  # MXNet drew float16 so.
        return random.parallel.fill(torch.empty(self.result.shape, dtype=dtype), distribution).to(self._dtype)

    def _blank(self) -> Tensor:
        return torch.empty(self.result.shape, dtype=self._dtype, device=self.result.device.to_torch())


class NumpySource(Source):
    """The draws of `mx.np`. MXNet made them in float32, from one twister."""

    def _from_twisters(self, distribution: Distribution) -> Tensor:
        draws = torch.empty(self.result.shape, dtype=torch.float32)
        return random.serial.fill(draws, "normal_pairs" if distribution == "normal" else distribution).to(self._dtype)


class Domain(NamedTuple):
    """What a distribution asks of its parameters. The test takes numbers and tensors alike."""

    words: str
    holds: Callable[..., Any]

    def admits(self, *parameters: Tensor | float) -> bool:
        """Whether it holds in every element that has no NaN. A NaN spoils its own draws, and not the whole batch."""
        holds = torch.as_tensor(self.holds(*parameters))
        if not has_values(holds) or holds.all():
            return True
        for parameter in parameters:
            holds = holds | parameter.isnan() if isinstance(parameter, Tensor) else holds
        return bool(holds.all())


def _drawn_dtype(inputs: list[Slot], out: Slot, dtype: DType | None) -> None:
    out.has_dtype(dtype or out.facts.dtype or float32)
    if not out.dtype.is_float:
        raise DTypeError(f"{out.name} must have a floating-point dtype, not {out.dtype}.")
    same_dtype(*inputs)


def _draws_for_each_shape(inputs: list[Slot], out: Slot, shape: Shape) -> None:
    if out.ranked and out.ndim >= len(shape):
        inputs[0].has_shape(out.shape[: out.ndim - len(shape)])
    same_shape(*inputs)
    out.has_shape(inputs[0].shape + shape)


def keyword(name: str, annotation: Any, default: Any = Parameter.empty) -> Parameter:
    """Describe an attribute, for a kernel whose signature is made at run time."""
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


_DTYPE = keyword("dtype", DType | None, None)


@dataclass
class _Distribution:
    """A distribution. `draw` takes a `Source`, and then the parameters as tensors."""

    name: str
    draw: Callable[..., Tensor]
    defaults: Mapping[str, float]
    domain: Domain

    def with_numbers(self, *aliases: str) -> None:
        """Define `_random_<name>` and `_random_<name>_like`."""

        def shape_rule(call: Call, out: Slot, shape: Shape | None, np_shape: bool) -> None:
            self._check(call)
            requested_shape(out, shape, np_shape)

        def like_rule(call: Call, data: Slot, out: Slot) -> None:
            self._check(call)
            same_shape(data, out)

        def kernel(*_: Tensor, result: Spec, generator: Generator, **attrs: Any) -> Tensor:
            return self._run([attrs[name] for name in self.defaults], result, generator)

        numbers = [keyword(name, type(default), default) for name, default in self.defaults.items()]
        placing = [keyword("shape", Shape | None, None), keyword("ctx", Device | None, None), _DTYPE]
        name, aliases = f"_random_{self.name}", (f"random_{self.name}", *aliases)
        self._define(name, kernel, [], numbers + placing, "", aliases=aliases, shape=shape_rule, dtype=_drawn_dtype)
        note = " The result has the shape and dtype of `data`."
        self._define(f"{name}_like", kernel, ["data"], numbers, note, shape=like_rule, dtype=all_same_float)

    def with_arrays(self, *names: str, domain: Domain | None) -> None:
        """Define `_sample_<name>`. Its parameters come out of models, so its domain may be more forgiving."""

        def kernel(*parameters: Tensor, result: Spec, generator: Generator, **_: Any) -> Tensor:
            if domain and not domain.admits(*parameters):
                raise ArgumentError(f"{domain.words}, in every element.")
            return self._run(parameters, result, generator)

        note = f" Each element of `{names[0]}` has a distribution of its own, and gets `shape` draws from it."
        rules = {"shape": _draws_for_each_shape, "dtype": _drawn_dtype}
        attributes = [keyword("shape", Shape, ()), _DTYPE]
        self._define(f"_sample_{self.name}", kernel, names, attributes, note, aliases=[f"sample_{self.name}"], **rules)

    def _check(self, call: Call) -> None:
        given = {name: call.attrs[name] for name in self.defaults}
        if not self.domain.holds(*given.values()):
            raise ArgumentError(f"{self.domain.words}, but {' and '.join(f'{k} is {v}' for k, v in given.items())}.")

    def _run(self, parameters: Sequence[Tensor | float], result: Spec, generator: Generator) -> Tensor:
        source = Source(result, generator)
        return self.draw(source, *map(source.parameter, parameters))

    def _define(
        self,
        name: str,
        kernel: Callable[..., Tensor],
        inputs: Sequence[str],
        attributes: Sequence[Parameter],
        note: str,
        **properties: Any,
    ) -> None:
        arrays = [Parameter(each, Parameter.POSITIONAL_OR_KEYWORD) for each in inputs]
        supplied = [keyword("result", Spec), keyword("generator", Generator)]
        kernel.__signature__ = Signature([*arrays, *attributes, *supplied])  # type: ignore[attr-defined]
        Op(name, kernel, doc=f"{self.draw.__doc__}{note}", no_gradient=True, fresh=True, **properties)


def draw_uniform(source: Source, low: Tensor, high: Tensor) -> Tensor:
    """Draw uniformly from `low` to just below `high`."""
    dtype = source.result.dtype.torch
    draws = source.uniform().mul_(high - low).add_(low).to(dtype)
    return draws.clamp_(*uniform_bounds(low.to(dtype), high.to(dtype)))


def uniform_bounds(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Return the least and the greatest draw. Without them, rounding could carry one all the way to `high`."""
    last = torch.nextafter(high, low)
    return torch.minimum(low, last), torch.maximum(low, last)


def _normal(source: Source, mean: Tensor, deviation: Tensor) -> Tensor:
    """Draw from a normal distribution, given its mean and standard deviation."""
    return source.normal().mul_(deviation).add_(mean)


def _gamma(source: Source, alpha: Tensor, beta: Tensor) -> Tensor:
    """Draw from a gamma distribution with shape `alpha` and scale `beta`."""
    return source.gamma(alpha).mul_(beta)


def _exponential(source: Source, lam: Tensor) -> Tensor:
    """Draw from an exponential distribution with rate `lam`."""
    return source.exponential().div_(lam)


def _poisson(source: Source, lam: Tensor) -> Tensor:
    """Draw counts from a Poisson distribution with rate `lam`."""
    return source.poisson(lam)


def _negative_binomial(source: Source, k: Tensor, p: Tensor) -> Tensor:
    """Draw the number of failures before `k` successes, each of which has probability `p`."""
    return source.poisson(source.gamma(k).mul_((1 - p) / p))


def _generalized_negative_binomial(source: Source, mu: Tensor, alpha: Tensor) -> Tensor:
    """Draw counts with mean `mu` and variance `mu + alpha * mu ** 2`."""
    concentration = 1 / alpha
    # Without dispersion the rate is always `mu`, which makes this a Poisson distribution.
    return source.poisson(mu * torch.where(concentration.isinf(), 1, source.gamma(concentration) * alpha))


_each = _Distribution(
    "uniform",
    draw_uniform,
    {"low": 0.0, "high": 1.0},
    Domain("low must not exceed high", lambda low, high: low <= high),
)
_each.with_numbers("uniform")
_each.with_arrays("low", "high", domain=None)

_each = _Distribution(
    "normal", _normal, {"loc": 0.0, "scale": 1.0}, Domain("scale must be positive", lambda _, scale: scale > 0)
)
_each.with_numbers("normal")
_each.with_arrays("mu", "sigma", domain=None)

_POSITIVE = Domain("alpha and beta must be positive", lambda alpha, beta: alpha > 0 and beta > 0)
_each = _Distribution("gamma", _gamma, {"alpha": 1.0, "beta": 1.0}, _POSITIVE)
_each.with_numbers()
_each.with_arrays("alpha", "beta", domain=Domain("alpha and beta must be 0 or more", lambda a, b: (a >= 0) & (b >= 0)))

_RATES = Domain("lam must be 0 or more", lambda lam: lam >= 0)
_each = _Distribution("exponential", _exponential, {"lam": 1.0}, Domain("lam must be positive", lambda lam: lam > 0))
_each.with_numbers()
_each.with_arrays("lam", domain=_RATES)

_TRIALS = Domain("k must be 0 or more and p must be in (0, 1]", lambda k, p: (k >= 0) & (p > 0) & (p <= 1))
_MOMENTS = Domain("mu and alpha must be 0 or more", lambda mu, alpha: (mu >= 0) & (alpha >= 0))
for _each in (
    _Distribution("poisson", _poisson, {"lam": 1.0}, _RATES),
    _Distribution("negative_binomial", _negative_binomial, {"k": 1, "p": 1.0}, _TRIALS),
    _Distribution("generalized_negative_binomial", _generalized_negative_binomial, {"mu": 1.0, "alpha": 1.0}, _MOMENTS),
):
    _each.with_numbers()
    _each.with_arrays(*_each.defaults, domain=_each.domain)


def _randint_dtype(out: Slot, low: int, high: int, dtype: DType | None) -> None:
    out.has_dtype(dtype or out.facts.dtype or int32)
    if out.dtype not in (int32, int64):
        raise DTypeError(f"the output must be int32 or int64, not {out.dtype}.")
    if low >= high:
        raise ArgumentError(f"low must be less than high, but low is {low} and high is {high}.")
    limits = torch.iinfo(out.dtype.torch)
    if low < limits.min or high - 1 > limits.max:
        raise DTypeError(f"{out.dtype} cannot hold the integers from {low} to {high - 1}; pass dtype='int64'.")


@op("_random_randint", "random_randint", "_npi_random_randint", shape=requested_shape, dtype=_randint_dtype, fresh=True)
def randint(
    *,
    low: int,
    high: int,
    shape: Shape | None = None,
    ctx: Device | None = None,
    dtype: DType | None = None,
    result: Spec,
    generator: Generator,
) -> Tensor:
    """Draw integers uniformly from `low` to `high - 1`."""
    if _has_twisters(result.device, generator) and high - low <= LONGEST_SPAN:
        return random.parallel.integers(result.size, low, high - low).to(result.dtype.torch).view(result.shape)
    device = result.device.to_torch()
    return torch.randint(low, high, result.shape, generator=generator, dtype=result.dtype.torch, device=device)


@op("_shuffle", "shuffle", "_npi_shuffle", fresh=True)
def shuffle(data: Tensor, *, result: Spec, generator: Generator) -> Tensor:
    """Put the slices along the first axis in a random order."""
    if data.ndim == 0:
        return data.clone()
    if _has_twisters(result.device, generator) and len(data) < 2**32:
        return data.index_select(0, random.serial.permutation(len(data), upwards=data.ndim == 1))
    return data.index_select(0, torch.randperm(len(data), generator=generator, device=data.device))


def _multinomial_shape(data: Slot, outs: list[Slot], shape: Shape, dtype: DType) -> None:
    if data.ndim == 0 or data.shape[-1] == 0:
        raise ShapeError("data needs a last axis with at least one probability.")
    if data.shape[-1] - 1 > dtype.largest_count:
        raise DTypeError(f"{dtype} cannot tell {data.shape[-1]} outcomes apart; use dtype='int32'.")
    for out in outs:
        out.has_shape(data.shape[:-1] + shape or (1,))


def _multinomial_dtype(data: Slot, outs: list[Slot], dtype: DType) -> None:
    outs[0].has_dtype(dtype)
    same_dtype(data, *outs[1:])
    check_float(data)


#: So much of the total may a probability such as `1 - p - q` fall below 0, in float16 too. It then counts as 0.
_ROUNDING = 2e-3


@op(
    "_sample_multinomial",
    "sample_multinomial",
    shape=_multinomial_shape,
    dtype=_multinomial_dtype,
    outputs=lambda get_prob: numbered_outputs(2) if get_prob else ["output"],
    widen="always",
    fresh=True,
)
def multinomial(
    data: Tensor, *, shape: Shape = (), get_prob: bool = False, dtype: DType = int32, result: Spec, generator: Generator
) -> list[Tensor]:
    """Draw `shape` indices from each distribution along the last axis of `data`.

    With `get_prob`, also return the logarithm of each draw's probability, which has a gradient. A distribution
    that holds a NaN gives index 0.
    """
    points = data.new_empty(result.shape, dtype=torch.float64).uniform_(generator=generator)
    return outcomes_at(data, points, shape, get_prob, result)


def outcomes_at(data: Tensor, points: Tensor, shape: Shape, get_prob: bool, result: Spec) -> list[Tensor]:
    """Return the outputs of `multinomial`, given a point from 0 to just below 1 for each draw."""
    rows = data.reshape(-1, data.shape[-1])
    edges = rows.clamp_min(0).cumsum(1, dtype=torch.float64).contiguous()
    totals = edges[:, -1:]
    if has_values(rows) and ((rows < -_ROUNDING * totals).any() | (totals == 0).any() | totals.isinf().any()):
        raise ArgumentError("probabilities must be finite and 0 or more, and those of a distribution cannot all be 0.")
    points = points.view(rows.shape[0], math.prod(shape))
    # The last edge is exactly 1, which no point reaches, and an outcome of probability 0 has no width.
    drawn = torch.searchsorted(edges / totals, points, right=True).masked_fill_(totals.isnan(), 0)
    indices = drawn.to(result.dtype.torch).reshape(result.shape)
    return [indices, rows.gather(1, drawn).log().reshape(result.shape)] if get_prob else [indices]


@op(
    "_backward_sample_multinomial",
    internal=True,
    shape=lambda data, out: same_shape(data, out),
    dtype=lambda out_grad, data, out: same_dtype(out_grad, data, out),
    no_gradient=["drawn"],
    widen="always",
    fresh=True,
)
def _multinomial_backward(out_grad: Tensor, data: Tensor, drawn: Tensor) -> Tensor:
    """Give each probability `out_grad / probability`, for every time that it was drawn."""
    rows = data.reshape(-1, data.shape[-1])
    picks = drawn.long().reshape(len(rows), drawn.numel() // max(len(rows), 1))
    slopes = out_grad.reshape(picks.shape) / rows.gather(1, picks)
    return torch.zeros_like(rows).scatter_add(1, picks, slopes).reshape(data.shape)


derive_gradient(_multinomial_backward, "out_grad", "data")


@multinomial.gradient("data", when=lambda get_prob: get_prob)
def _(grads: list[Value], data: Value, out: Value) -> Value:
    return _multinomial_backward(grads[1], data, out)


@multinomial.gradient("data", when=lambda get_prob: not get_prob)
def _(grad: Value) -> None:
    return None
