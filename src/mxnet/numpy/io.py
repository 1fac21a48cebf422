"""Reading arrays from text."""

from typing import Any

import numpy as onp

from mxnet.context import Context
from mxnet.numpy._arrays import array
from mxnet.numpy.multiarray import ndarray

__all__ = ["genfromtxt"]


def genfromtxt(*args: Any, ctx: Context | None = None, **kwargs: Any) -> ndarray:
    """Read a table of numbers from text, as `numpy.genfromtxt` does."""
    return array(onp.genfromtxt(*args, **kwargs), ctx=ctx)
