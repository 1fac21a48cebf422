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
    """Seed the random numbers that operators draw, including those for first weights and dropout.

    NumPy and Python's `random` are seeded separately. Seed them too, because shuffling and image augmentation use them.
    On a CPU, `uniform`, `normal`, `randint` and `shuffle` give the same numbers as MXNet after the same seed. All CPU
    contexts share their streams.

    Args:
        seed_state: An integer.
        ctx: With `"all"`, every device is seeded, and each GPU gets a different stream. Given a context, only that
            device and the CPU, where first weights are drawn, are seeded. Their streams then depend on the seed alone,
            so GPUs can be made to draw the same numbers.

    Example:
        >>> import mxnet as mx
        >>> mx.random.seed(7)
        >>> first = mx.nd.random.uniform().asscalar()
        >>> mx.random.seed(7)
        >>> print(mx.nd.random.uniform().asscalar() == first)
        True
    """
    if not isinstance(seed_state, integer_types):
        raise ValueError(f"the seed must be an integer, not {seed_state!r:.100}.")
    for device in [None] if ctx == "all" else [_device_of(Context(ctx)), CPU]:
        _streams.seed(int(seed_state), device)
