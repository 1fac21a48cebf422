"""Indexing a symbol of `mx.sym.np`, whose shape is not known."""

from typing import Any

import numpy as onp

from mxnet.numpy._calls import apply
from mxnet.numpy._functions.shapes import expand_dims
from mxnet.numpy._indexing import BASIC
from relight._engine import BoundsError

_KEEP, _DROP, _KEEP_REST = -2, -3, -4  # Codes of npx.reshape.


def select(symbol: Any, key: Any) -> Any:
    """Return `symbol[key]`, for a key of integers, slices, `None`s and an ellipsis."""
    items = key if isinstance(key, tuple) else (key,)
    for item in items:
        if isinstance(item, bool) or not (type(item) in BASIC or isinstance(item, onp.integer)):
            raise BoundsError(
                f"a symbol can be indexed with integers, slices, None and ..., but not with {item!r:.100}. "
                "Use np.take, np.where or npx.gather_nd."
            )
    if items.count(...) > 1:
        raise BoundsError("a key can hold only one ellipsis (...).")
    at = items.index(...) if ... in items else len(items)
    front, back = items[:at], items[at + 1 :]
    symbol = _select_leading(symbol, front)
    # The number of axes is not known, so the last ones are reached by reversing them all.
    return _select_leading(symbol.T, back[::-1]).T if back else symbol


def _select_leading(symbol: Any, items: tuple[Any, ...]) -> Any:
    present = [item for item in items if item is not None]
    parts = [item if isinstance(item, slice) else slice(item, item + 1 or None) for item in present]
    if any(part.step == 0 for part in parts):
        raise ValueError("a slice's step cannot be 0.")
    if any(part != slice(None) for part in parts):
        begin, end, step = zip(*[(part.start, part.stop, part.step) for part in parts], strict=True)
        symbol = apply("_npi_slice", symbol, begin=begin, end=end, step=step)
    codes = [_KEEP if isinstance(item, slice) else _DROP for item in present]
    if _DROP in codes:
        symbol = apply("_npx_reshape", symbol, newshape=(*codes, _KEEP_REST))
    for axis, item in enumerate(item for item in items if item is None or isinstance(item, slice)):
        if item is None:
            symbol = expand_dims(symbol, axis)
    return symbol
