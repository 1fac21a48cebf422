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
    drops_nan: bool = False,
) -> Tensor:
    """Return `softmax(scale * queries @ keys.mT + bias, length) @ values`.

    With `heads`, the three are interleaved projections of so many `parts`, and so is the result. `drops_nan`
    makes zeros of weights that are NaN, as those of a query are from which every key is masked.
    """
    (queries, keys, values), scale = stacks_of([queries, keys, values], scale, heads, parts)
    scores = (queries @ keys.mT * scale).reshape(*(queries.shape if heads else shape)[:-1], -1)
    weights = softmax.kernel(scores if bias is None else scores + bias, length)
    weights = weights.masked_fill(weights.isnan(), 0) if drops_nan else weights
    result = torch.bmm(weights.flatten(0, -3), values)
    return join_heads.kernel(result, heads=heads, parts=1, first=0) if heads else result.reshape(shape)


@op(
    "_multi_head_attention",
    internal=True,
    shape=given_shape,
    dtype=first_input_dtype,
    uses={"bias": lambda has_bias: has_bias},
    needs_blas=True,
    fresh=True,
)
def multi_head_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None = None,
    *,
    scale: float,
    heads: int,
    starts: Shape,
    has_bias: bool,
    shape: Shape,
    drops_nan: bool,
) -> Tensor:
    """Do what `attention` does, on arrays whose axes are the batch, time, and the features of one head after another.

    Each of the three has its features from one of the columns `starts` on, so they may be one array.
    """
    (batch, count, width), pairs = shape, zip((queries, keys, values), starts, strict=True)
    stacks = [x[..., start : start + width].unflatten(2, (heads, -1)).transpose(1, 2) for x, start in pairs]
    settings = {"scale": scale, "has_bias": has_bias, "use_length": False, "drops_nan": drops_nan}
    result = attention.kernel(*stacks, bias, **settings, heads=0, parts=(), shape=(batch, heads, count, width // heads))
    return result.transpose(1, 2).reshape(shape)
