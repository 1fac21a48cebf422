"""Statistical checks that a random generator draws from the distribution that it claims."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxnet.test_utils._comparison import Values, values_of

__all__ = ["chi_square_check", "gen_buckets_probs_with_ppf", "mean_check", "var_check", "verify_generator"]

#: Returns as many samples as it is asked for.
_Generator = Callable[[int], Any]


def gen_buckets_probs_with_ppf(ppf: Callable[[float], Any], nbuckets: int) -> tuple[list[Any], list[float]]:
    """Return equally likely intervals, and their probabilities, from a distribution's quantile function."""
    if nbuckets < 1:
        raise AssertionError(f"nbuckets must be positive, not {nbuckets}.")
    edges = [ppf(step / nbuckets) for step in range(nbuckets + 1)]
    return list(itertools.pairwise(edges)), [1 / nbuckets] * nbuckets


def mean_check(generator: _Generator, mu: float, sigma: float, nsamples: int = 1000000) -> bool:
    """Return whether the samples' mean is within three standard errors of `mu`."""
    return bool(abs(_draw(generator, nsamples).mean() - mu) < 3 * sigma / math.sqrt(nsamples))


def var_check(generator: _Generator, sigma: float, nsamples: int = 1000000) -> bool:
    """Return whether the samples' variance is within three standard errors of `sigma ** 2`, for normal samples."""
    return bool(abs(_draw(generator, nsamples).var(ddof=1) / sigma**2 - 1) < 3 * math.sqrt(2 / (nsamples - 1)))


def chi_square_check(
    generator: _Generator, buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1000000
) -> tuple[float, Values, Values]:
    """Return the p-value of Pearson's test, and the observed and expected counts. This needs SciPy.

    Each bucket is one value, or an interval `(low, high)` that includes `low`.
    """
    from scipy.special import chdtrc  # type: ignore[import-untyped]

    if len(buckets) != len(probs):
        raise AssertionError(f"there are {len(buckets)} buckets, but {len(probs)} probabilities.")
    samples, bounds = np.sort(_draw(generator, nsamples), axis=None), np.asarray(buckets, np.float64)
    if bounds.ndim == 1:
        observed = samples.searchsorted(bounds, "right") - samples.searchsorted(bounds)
    else:
        observed = np.diff(samples.searchsorted(bounds))[:, 0]
        if samples[-1] == bounds[-1, 1]:  # Rounding can put a sample on the very end.
            observed[-1] += np.count_nonzero(samples == samples[-1])
    expected = nsamples * np.asarray(probs, np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.where(observed == expected, 0, (observed - expected) ** 2 / expected)
    return float(chdtrc(len(buckets) - 1, terms.sum())), observed, expected


def verify_generator(
    generator: _Generator,
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """Assert that `chi_square_check` gives more than `alpha` in `success_rate` of its runs, and return the p-values."""
    trials = [chi_square_check(generator, buckets, probs, nsamples) for _ in range(nrepeat)]
    if sum(p > alpha for p, _, _ in trials) < success_rate * nrepeat:
        lines = (f"p = {p:.3g} for the counts {observed.tolist()}" for p, observed, _ in trials)
        raise AssertionError("\n  ".join([f"expected about {trials[0][2].tolist()} samples in {buckets}:", *lines]))
    return [p for p, _, _ in trials]


def _draw(generator: _Generator, count: int) -> Values:
    return values_of(generator(count)).astype(np.float64)
