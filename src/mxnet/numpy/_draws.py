"""How the samplers of `np.random` and `npx.random` call their operators."""

from collections.abc import Sequence
from typing import Any

import numpy as onp

from mxnet.context import Context, current_context
from mxnet.numpy._calls import apply, is_operand, is_symbolic

Size = int | Sequence[int] | None


def as_size(size: Any) -> tuple[int, ...] | None:
    """Return a size as the operators take it, with `None` for no axes."""
    return None if size is None else (tuple(size) if onp.iterable(size) else (size,)) or None


def context_for(ctx: Context | None, *operands: Any) -> Context | None:
    """Return where to draw: on `ctx`, or else beside the first array, or else on the current context."""
    if ctx is not None or is_symbolic(*operands):
        return ctx
    return next((each.ctx for each in operands if is_operand(each)), current_context())


def draw(op_name: str, parameters: dict[str, Any], size: Size, out: Any = None, **attrs: Any) -> Any:
    """Apply a sampler. Those of its parameters that are arrays become inputs, and the others attributes."""
    arrays = [value for value in parameters.values() if is_operand(value)]
    numbers = {name: None if is_operand(value) else value for name, value in parameters.items()}
    fills_array = out is not None and not is_symbolic(out)
    if "dtype" in attrs and attrs["dtype"] is None:
        attrs["dtype"] = out.dtype if fills_array else "float32"
    if "ctx" in attrs:
        attrs["ctx"] = context_for(attrs["ctx"], *arrays, out)
    return apply(
        op_name, *arrays, **numbers, size=as_size(out.shape if fills_array and size is None else size), **attrs, out=out
    )
