"""Random numbers, as `numpy.random` has them.

A parameter is a number or an array, and is broadcast to `size`. Draws are float32 unless `dtype` says otherwise. Those
of the normal, lognormal, logistic, Gumbel, exponential, Rayleigh, Weibull and Pareto distributions have gradients.
"""

from typing import Any

import numpy as onp

from mxnet.context import Context
from mxnet.numpy._arrays import array
from mxnet.numpy._calls import Operand, apply, is_operand
from mxnet.numpy._draws import Size, as_size, context_for, draw

__all__ = """
    beta chisquare choice exponential gamma gumbel logistic lognormal multinomial multivariate_normal normal pareto
    power rand randint randn rayleigh shuffle uniform weibull
""".split()

_Parameter = float | Operand
_Context = Context | None
_Out = Operand | None


def uniform(
    low: _Parameter = 0.0,
    high: _Parameter = 1.0,
    size: Size = None,
    dtype: Any = None,
    ctx: _Context = None,
    out: _Out = None,
) -> Any:
    """Draw uniformly from `low` to just below `high`."""
    return draw("_npi_uniform", {"low": low, "high": high}, size, out, ctx=ctx, dtype=dtype)


def rand(*size: int, **kwargs: Any) -> Any:
    """Draw uniformly from 0 to just below 1, given the size of each axis."""
    return uniform(0, 1, size, **kwargs)


def randint(
    low: int, high: int | None = None, size: Size = None, dtype: Any = None, ctx: _Context = None, out: _Out = None
) -> Any:
    """Draw integers from `low` to `high - 1`, or from 0 to `low - 1`. They are int64 by default."""
    low, high = (0, low) if high is None else (low, high)
    dtype = "int64" if dtype is None else dtype
    return apply("_npi_random_randint", low=low, high=high, shape=as_size(size) or (), dtype=dtype, ctx=ctx, out=out)


def normal(
    loc: _Parameter = 0.0,
    scale: _Parameter = 1.0,
    size: Size = None,
    dtype: Any = None,
    ctx: _Context = None,
    out: _Out = None,
) -> Any:
    """Draw from a normal distribution, given its mean and standard deviation."""
    return draw("_npi_normal", {"loc": loc, "scale": scale}, size, out, ctx=ctx, dtype=dtype)


def randn(*size: int, **kwargs: Any) -> Any:
    """Draw from the standard normal distribution, given the size of each axis."""
    return normal(0, 1, size, **kwargs)


def lognormal(
    mean: _Parameter = 0.0,
    sigma: _Parameter = 1.0,
    size: Size = None,
    dtype: Any = None,
    ctx: _Context = None,
    out: _Out = None,
) -> Any:
    """Draw numbers whose logarithms are normal, with this mean and standard deviation."""
    return apply("_npi_exp", normal(mean, sigma, size, dtype, ctx, out), out=out)


def multivariate_normal(
    mean: Operand, cov: Operand, size: Size = None, check_valid: None = None, tol: None = None
) -> Any:
    """Draw `size` vectors from each normal distribution of a stack, given means and positive definite covariances."""
    if check_valid is not None or tol is not None:
        raise NotImplementedError("check_valid and tol are not supported: cov must always be positive definite.")
    factor = apply("_npi_cholesky", cov)
    one_each = apply("_npi_add", mean, apply("_np_sum", cov, axis=-1))
    zeros = apply("_npi_full_like", one_each, fill_value=0)
    noise = draw("_npi_normal_n", {"loc": zeros, "scale": 1}, size)
    columns = apply("_npi_matmul", factor, apply("_npi_expand_dims", noise, axis=-1))
    return apply("_npi_add", mean, apply("_np_squeeze", columns, axis=-1))


def logistic(
    loc: _Parameter = 0.0, scale: _Parameter = 1.0, size: Size = None, ctx: _Context = None, out: _Out = None
) -> Any:
    """Draw from a logistic distribution."""
    return draw("_npi_logistic", {"loc": loc, "scale": scale}, size, out, ctx=ctx)


def gumbel(
    loc: _Parameter = 0.0, scale: _Parameter = 1.0, size: Size = None, ctx: _Context = None, out: _Out = None
) -> Any:
    """Draw from a Gumbel distribution."""
    return draw("_npi_gumbel", {"loc": loc, "scale": scale}, size, out, ctx=ctx)


def exponential(scale: _Parameter = 1.0, size: Size = None, ctx: _Context = None, out: _Out = None) -> Any:
    """Draw from an exponential distribution whose mean is `scale`."""
    return draw("_npi_exponential", {"scale": scale}, size, out, ctx=ctx)


def rayleigh(scale: _Parameter = 1.0, size: Size = None, ctx: _Context = None, out: _Out = None) -> Any:
    """Draw from a Rayleigh distribution whose mode is `scale`."""
    return draw("_npi_rayleigh", {"scale": scale}, size, out, ctx=ctx)


def weibull(a: _Parameter, size: Size = None, ctx: _Context = None, out: _Out = None) -> Any:
    """Draw from a Weibull distribution with shape `a`."""
    return draw("_npi_weibull", {"a": a}, size, out, ctx=ctx)


def pareto(a: _Parameter, size: Size = None, ctx: _Context = None, out: _Out = None) -> Any:
    """Draw from a Pareto distribution of the second kind with shape `a`."""
    return draw("_npi_pareto", {"a": a}, size, out, ctx=ctx)


def power(a: _Parameter, size: Size = None) -> Any:
    """Draw from [0, 1] with a density that grows as the power `a - 1`."""
    return draw("_npi_powerd", {"a": a}, size, ctx=None)


def gamma(
    shape: _Parameter,
    scale: _Parameter = 1.0,
    size: Size = None,
    dtype: Any = None,
    ctx: _Context = None,
    out: _Out = None,
) -> Any:
    """Draw from a gamma distribution."""
    return draw("_npi_gamma", {"shape": shape, "scale": scale}, size, out, ctx=ctx, dtype=dtype)


def chisquare(df: _Parameter, size: Size = None, dtype: Any = None, ctx: _Context = None) -> Any:
    """Draw from a chi-square distribution with `df` degrees of freedom."""
    return gamma(df / 2, 2, size, dtype, ctx)


def beta(a: _Parameter, b: _Parameter, size: Size = None, dtype: Any = None, ctx: _Context = None) -> Any:
    """Draw from a beta distribution."""
    if as_size(size) is None:  # Each pair of parameters needs two draws of its own.
        a, b = a + 0 * b, b + 0 * a
    first, second = (gamma(shape, 1, size, "float64", ctx) for shape in (a, b))
    return (first / (first + second)).astype("float32" if dtype is None else dtype)


def choice(
    a: int | Operand, size: Size = None, replace: bool = True, p: Any = None, ctx: _Context = None, out: _Out = None
) -> Any:
    """Draw from the slices of an array, or from the integers below `a`, with the probabilities `p` or equal ones."""
    if p is not None and not is_operand(p):
        p = array(p, dtype="float64", ctx=getattr(a, "ctx", ctx))
    attrs = {"size": as_size(size), "replace": replace, "weighted": p is not None}
    weights = [] if p is None else [p]
    if is_operand(a):
        return apply("_npi_take", a, apply("_npi_choice", a, *weights, a=None, **attrs), out=out)
    return apply("_npi_choice", *weights, a=a, **attrs, ctx=context_for(ctx, p, out), out=out)


def multinomial(n: int, pvals: Any, size: Size = None) -> Any:
    """Count how often each outcome occurs in `n` trials. The last takes whatever probability the others leave."""
    if not is_operand(pvals) and onp.ndim(pvals) != 1:
        raise ValueError(f"pvals must be a vector, but has shape {onp.shape(pvals)}.")
    return draw("_npi_multinomial", {"pvals": pvals}, size, n=n)


def shuffle(x: Operand) -> None:
    """Put the slices along the first axis in a random order, in place."""
    apply("_npi_shuffle", x, out=x)
