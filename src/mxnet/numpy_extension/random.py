"""Samplers that NumPy lacks."""

from typing import Any

from mxnet.context import Context
from mxnet.numpy._calls import Operand
from mxnet.numpy._draws import Size, draw
from mxnet.random import seed as _seed

__all__ = ["bernoulli", "normal_n", "seed", "uniform_n"]

_Parameter = float | Operand


def seed(seed: int, ctx: Context | str = "all") -> None:
    """Seed the random numbers of one context, or of all."""
    _seed(seed, ctx)


def bernoulli(
    prob: _Parameter | None = None,
    logit: _Parameter | None = None,
    size: Size = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: Operand | None = None,
) -> Any:
    """Draw ones and zeros, given either the probability of a one or its logit."""
    if (prob is None) == (logit is None):
        raise ValueError("give either prob or logit, and not both.")
    return draw(
        "_npi_bernoulli", {"prob": prob, "logit": logit}, size, out, is_logit=prob is None, ctx=ctx, dtype=dtype
    )


def uniform_n(
    low: _Parameter = 0.0,
    high: _Parameter = 1.0,
    batch_shape: Size = None,
    dtype: Any = None,
    ctx: Context | None = None,
) -> Any:
    """Draw uniformly, `batch_shape` times for each pair of bounds. The axes of the batch come first."""
    return draw("_npi_uniform_n", {"low": low, "high": high}, batch_shape, ctx=ctx, dtype=dtype)


def normal_n(
    loc: _Parameter = 0.0,
    scale: _Parameter = 1.0,
    batch_shape: Size = None,
    dtype: Any = None,
    ctx: Context | None = None,
) -> Any:
    """Draw `batch_shape` times from each normal distribution. The axes of the batch come first."""
    return draw("_npi_normal_n", {"loc": loc, "scale": scale}, batch_shape, ctx=ctx, dtype=dtype)
