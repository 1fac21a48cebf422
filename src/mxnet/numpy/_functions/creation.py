"""Arrays made from a few numbers."""

from typing import Any

from mxnet.context import Context
from mxnet.numpy._calls import apply

__all__ = ["ones", "zeros"]


def zeros(shape: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None) -> Any:
    """Return zeros."""
    return apply("_zeros", shape=shape, dtype=dtype, ctx=ctx)


def ones(shape: Any, dtype: Any = None, order: str = "C", ctx: Context | None = None) -> Any:
    """Return ones."""
    return apply("_ones", shape=shape, dtype=dtype, ctx=ctx)
