"""An older name for `mx.sym.contrib`."""

from typing import TYPE_CHECKING

from mxnet.symbol import contrib as _contrib
from mxnet.symbol.contrib import __all__ as __all__

if TYPE_CHECKING:
    from mxnet.symbol.contrib import *  # noqa: F403
else:
    # This module is imported on demand, by which time GluonCV's `export_block` may have taken a function from that one.
    _known = _contrib._functions | vars(_contrib)
    globals().update({name: _known[name] for name in __all__})
