"""A whole attention as one operator, which a compiled graph uses for inference."""

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.types.shapes import Shape
from relight._ops.internal.casts import first_input_dtype, given_shape
from relight._ops.nn.attention import join_heads, split_heads
from relight._ops.nn.softmax import softmax


def stacks_of(tensors: list[Tensor], scale: float, heads: int, parts: Shape) -> tuple[list[Tensor], float]:
    """Return the queries, keys and values as stacks of matrices, and the whole scale of the scores."""
    if not heads:
        return [each.flatten(0, -3) for each in tensors], scale
    chosen = zip(tensors, parts, (0, parts[1] - 2, parts[2] - 1), strict=True)
    stacks = [split_heads.kernel(each, heads=heads, parts=count, part=part) for each, count, part in chosen]
    return stacks, scale * stacks[0].shape[2] ** -0.5


@op(
    "_attention",
    internal=True,
    shape=given_shape,
    dtype=first_input_dtype,
    uses={"bias": lambda has_bias: has_bias, "length": lambda use_length: use_length},
    needs_blas=True,
    fresh=True,
)
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None = None,
    length: Tensor | None = None,
    *,
    scale: float,
    heads: int,
    parts: Shape,
    has_bias: bool,
    use_length: bool,
    shape: Shape,
) -> Tensor:
    """Return `softmax(scale * queries @ keys.mT + bias, length) @ values`.

    With `heads`, the three are interleaved projections of so many `parts`, and so is the result.
    """
    (queries, keys, values), scale = stacks_of([queries, keys, values], scale, heads, parts)
    scores = (queries @ keys.mT * scale).reshape(*(queries.shape if heads else shape)[:-1], -1)
    weights = softmax.kernel(scores if bias is None else scores + bias, length)
    result = torch.bmm(weights.flatten(0, -3), values)
    return join_heads.kernel(result, heads=heads, parts=1, first=0) if heads else result.reshape(shape)
