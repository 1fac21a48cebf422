"""The contributed operators."""

import math
from typing import TYPE_CHECKING

from mxnet._contrib_updates import (
    adamw_update,
    mp_adamw_update,
    multi_adamw_update,
    multi_lamb_update,
    multi_mp_adamw_update,
    multi_mp_lamb_update,
)
from mxnet._samplers import zipfian_candidates
from mxnet.base import _missing_attribute
from mxnet.context import Context, current_context
from mxnet.ndarray import random
from mxnet.ndarray._control_flow import cond, foreach, while_loop
from mxnet.ndarray.ndarray import NDArray, _operators

_functions = _operators.namespace(__name__, "_contrib_")
globals().update(_functions)
if TYPE_CHECKING:
    from mxnet._stubs.ndarray_contrib import *  # noqa: F403
else:
    __all__ = [*_functions, "cond", "foreach", "while_loop"]
    __all__ += ["isfinite", "isinf", "isnan", "rand_zipfian"]
    __all__ += ["adamw_update", "mp_adamw_update", "multi_adamw_update", "multi_mp_adamw_update"]
    __all__ += ["multi_lamb_update", "multi_mp_lamb_update"]

__getattr__ = _missing_attribute(__name__)


def isnan(data: NDArray) -> NDArray:
    """Return 1 where an element is NaN, and 0 elsewhere."""
    return data != data


def isinf(data: NDArray) -> NDArray:
    """Return 1 where an element is infinite, and 0 elsewhere."""
    return data.abs() == math.inf


def isfinite(data: NDArray) -> NDArray:
    """Return 1 where an element is neither infinite nor NaN, and 0 elsewhere."""
    return data.abs() < math.inf


def rand_zipfian(
    true_classes: NDArray, num_sampled: int, range_max: int, ctx: Context | None = None
) -> tuple[NDArray, NDArray, NDArray]:
    """Draw `num_sampled` classes with replacement, each with probability `log((c + 2) / (c + 1)) / log(range_max + 1)`.

    Also return how often each of `true_classes`, and each drawn class, is expected among the draws.
    """
    ctx = ctx or current_context()
    return zipfian_candidates(random.uniform, true_classes.as_in_context(ctx), num_sampled, range_max, ctx=ctx)
