"""Probability densities. Each distribution gives its logarithm and its support, and the rest is shared."""

import math
from collections.abc import Callable
from inspect import Parameter, Signature, signature

import torch
from torch import Tensor

from relight._core.ops.operator import Op
from relight._core.types.errors import ShapeError
from relight._core.types.specs import Slot, same_shape
from relight._ops.internal.derived import derive_gradient
from relight._ops.nn.common import all_same_float, check_min_ndim

_Formula = Callable[..., Tensor]


def _scalars_shape(inputs: list[Slot], out: Slot) -> None:
    sample, first = inputs[:2]
    same_shape(sample, out)
    same_shape(*inputs[1:])
    check_min_ndim(sample, first.ndim)
    first.has_shape(sample.shape[: first.ndim])
    same_shape(*inputs[1:])


def _vectors_shape(sample: Slot, alpha: Slot, out: Slot) -> None:
    if not 1 <= alpha.ndim <= sample.ndim:
        raise ShapeError(f"alpha needs from 1 to {sample.ndim} axes, as many as sample has, but has {alpha.ndim}.")
    alpha.has_shape((*sample.shape[: alpha.ndim - 1], sample.shape[-1]))
    out.has_shape(sample.shape[:-1] or (1,))


def _density(
    support: _Formula = lambda sample, *_: ~(sample < 0), discrete: bool = False, of_vectors: bool = False
) -> Callable[[_Formula], Op]:
    """Define `_random_pdf_<name>` from the logarithm of the density, whose parameters are the inputs."""

    def define(log_density: _Formula) -> Op:
        inputs, name = signature(log_density).parameters, log_density.__name__.lstrip("_")

        def formula(*, sample: Tensor, is_log: bool, **given: Tensor) -> Tensor:
            parameters = [_lined_up(each, sample.ndim, of_vectors) for each in given.values()]
            inside = support(sample, *parameters)
            # A harmless stand-in for what lies outside keeps NaN out of the gradients.
            logs = log_density(sample.where(inside, 1), *parameters)
            logs = logs.where(inside.all(-1) if of_vectors else inside, -math.inf)
            logs = torch.atleast_1d(logs) if of_vectors else logs
            return logs if is_log else logs.exp()

        def kernel(*arrays: Tensor, is_log: bool) -> Tensor:
            return formula(**dict(zip(inputs, arrays, strict=True)), is_log=is_log)

        is_log = Parameter("is_log", Parameter.KEYWORD_ONLY, default=False, annotation=bool)
        kernel.__signature__ = Signature([*inputs.values(), is_log])  # type: ignore[attr-defined]
        defined = Op(
            f"_random_pdf_{name}",
            kernel,
            aliases=[f"random_pdf_{name}"],
            doc=f"{log_density.__doc__}\n\nParameters line up with the leading axes of `sample`. `is_log` gives logs.",
            shape=_vectors_shape if of_vectors else _scalars_shape,
            dtype=all_same_float,
            no_gradient=["sample"] * discrete,
            widen="always",
            fresh=True,
        )
        derive_gradient(defined, *list(inputs)[discrete:], formula=formula)
        return defined

    return define


def _lined_up(parameter: Tensor, ndim: int, of_vectors: bool) -> Tensor:
    leading = parameter.ndim - of_vectors
    return parameter.reshape(parameter.shape[:leading] + (1,) * (ndim - parameter.ndim) + parameter.shape[leading:])


@_density(support=lambda sample, low, high: ~((sample < low) | (sample > high)))
def _uniform(sample: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Return the density of the uniform distribution from `low` to `high`."""
    return -(high - low).log()


@_density(support=lambda sample, *_: ~sample.isinf())
def _normal(sample: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
    """Return the density of the normal distribution with mean `mu` and standard deviation `sigma`."""
    return -((sample - mu) / sigma).square() / 2 - (sigma * math.sqrt(math.tau)).log()


@_density()
def _gamma(sample: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """Return the density of the gamma distribution with shape `alpha` and rate `beta`. The samplers take a scale."""
    return alpha * beta.log() + torch.xlogy(alpha - 1, sample) - beta * sample - alpha.lgamma()


@_density()
def _exponential(sample: Tensor, lam: Tensor) -> Tensor:
    """Return the density of the exponential distribution with rate `lam`."""
    return lam.log() - lam * sample


@_density(discrete=True)
def _poisson(sample: Tensor, lam: Tensor) -> Tensor:
    """Return the probability of each count under the Poisson distribution with rate `lam`."""
    return torch.xlogy(sample, lam) - lam - (sample + 1).lgamma()


def _failures(count: Tensor, k: Tensor, p: Tensor) -> Tensor:
    # The log-gammas nearly cancel when `k` is large, which float32 would not survive.
    count, k, p = count.double(), k.double(), p.double()
    return (count + k).lgamma() - k.lgamma() - (count + 1).lgamma() + k * p.log() + torch.xlogy(count, 1 - p)


@_density(discrete=True)
def _negative_binomial(sample: Tensor, k: Tensor, p: Tensor) -> Tensor:
    """Return the probability of each number of failures before `k` successes, each of probability `p`."""
    return _failures(sample, k, p).to(sample.dtype)


@_density(discrete=True)
def _generalized_negative_binomial(sample: Tensor, mu: Tensor, alpha: Tensor) -> Tensor:
    """Return the probability of each count under the distribution with mean `mu` and dispersion `alpha`."""
    return _failures(sample, 1 / alpha.double(), 1 / (1 + mu.double() * alpha)).to(sample.dtype)


@_density(of_vectors=True)
def _dirichlet(sample: Tensor, alpha: Tensor) -> Tensor:
    """Return the density of the Dirichlet distribution with concentrations `alpha`, along the last axis."""
    return torch.xlogy(alpha - 1, sample).sum(-1) + alpha.sum(-1).lgamma() - alpha.lgamma().sum(-1)
