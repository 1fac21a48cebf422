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
from relight._engine import CPU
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

    On a CPU, `uniform`, `normal`, `randint` and `shuffle` then give MXNet's numbers, from streams that all CPU contexts
    share. By default each GPU gets a different stream. Given `ctx`, only that device and the CPU, where first weights
    are drawn, are seeded. Their streams depend on the seed alone, so GPUs can be made to draw the same numbers.
    """
    if not isinstance(seed_state, integer_types):
        raise ValueError(f"the seed must be an integer, not {seed_state!r:.100}.")
    for device in [None] if ctx == "all" else [_device_of(Context(ctx)), CPU]:
        _streams.seed(int(seed_state), device)
