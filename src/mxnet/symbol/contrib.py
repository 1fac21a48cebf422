"""The contributed operators."""

from typing import TYPE_CHECKING

from mxnet._contrib_updates import adamw_update, mp_adamw_update
from mxnet._samplers import zipfian_candidates
from mxnet.base import _missing_attribute
from mxnet.symbol import random
from mxnet.symbol._control_flow import cond, foreach, while_loop
from mxnet.symbol.symbol import Symbol, _operators

_functions = _operators.namespace(__name__, "_contrib_")
globals().update(_functions)
if TYPE_CHECKING:
    from mxnet._stubs.symbol_contrib import *  # noqa: F403
else:
    __all__ = [*_functions, "cond", "foreach", "while_loop"]
    __all__ += ["rand_zipfian"]
    __all__ += ["adamw_update", "mp_adamw_update"]

__getattr__ = _missing_attribute(__name__)


def rand_zipfian(true_classes: Symbol, num_sampled: int, range_max: int) -> tuple[Symbol, Symbol, Symbol]:
    """Draw `num_sampled` classes with replacement, each with probability `log((c + 2) / (c + 1)) / log(range_max + 1)`.

    Also return how often each of `true_classes`, and each drawn class, is expected among the draws.
    """
    return zipfian_candidates(random.uniform, true_classes, num_sampled, range_max)
