"""Seeding, and the samplers of `mx.nd.random`."""

from mxnet.base import integer_types
from mxnet.context import Context, _device_of
from mxnet.ndarray.random import (
    exponential,
    gamma,
    generalized_negative_binomial,
    multinomial,
    negative_binomial,
    normal,
    poisson,
    randint,
    randn,
    shuffle,
    uniform,
)
from relight._engine import random as _streams

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "seed",
    "shuffle",
    "uniform",
]


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Seed the random numbers of operators. Those of NumPy and Python are seeded separately.

    By default each device gets a different stream. Given `ctx`, only that device is seeded, and its
    stream depends on the seed alone, so that devices of one kind can be made to draw the same numbers.
    """
    if not isinstance(seed_state, integer_types):
        raise ValueError(f"the seed must be an integer, not {seed_state!r:.100}.")
    _streams.seed(int(seed_state), None if ctx == "all" else _device_of(Context(ctx)))
