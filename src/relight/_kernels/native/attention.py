"""Attention and its products, on native kernels. They read each head where it lies."""

import math
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import address, addresses
from relight._kernels.native.matmul import multiply
from relight._ops.internal.attention import attention, multi_head_attention, stacks_of
from relight._ops.nn.attention import context, cross_context, cross_scores, scores, self_context, self_scores
from relight._ops.nn.softmax import check_lengths


@self_scores.faster(when=has_native_floats)
@cross_scores.faster(when=has_native_floats)
def _(*inputs: Tensor, heads: int) -> Tensor:
    return scores(multiply, inputs, heads)


@self_context.faster(when=has_native_floats)
def _(projection: Tensor, weights: Tensor, *, heads: int) -> Tensor:
    return context(multiply, projection, weights, heads, parts=3)


@cross_context.faster(when=has_native_floats)
def _(projection: Tensor, weights: Tensor, *, heads: int) -> Tensor:
    return context(multiply, projection, weights, heads, parts=2)


def _described(stack: Tensor | None) -> Any:
    """Describe a stack of matrices, or a stack of such stacks."""
    if stack is None:
        return abi.loaded().Stack(values=None, group_size=1, group_step=0, step=0, row_step=0, column_step=0)
    steps = dict(zip(("group_step", "step", "row_step", "column_step"), (0, *stack.stride())[-4:], strict=True))
    return abi.loaded().Stack(values=addresses(stack)[0], group_size=stack.shape[-3], **steps)


def _grouped(stack: Tensor) -> Tensor:
    return stack.flatten(0, -4) if stack.ndim > 4 else stack


@attention.faster(when=lambda queries: has_native_floats([queries]))
def _(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None = None,
    length: Tensor | None = None,
    *,
    scale: float,
    heads: int,
    parts: Shape,
    shape: Shape,
    drops_nan: bool,
) -> Tensor:
    given = queries, keys, values, bias, length
    settings = {"scale": scale, "heads": heads, "parts": parts, "shape": shape}
    if heads:
        (queries, keys, values), scale = stacks_of([queries, keys, values], scale, heads, parts)
    (*outer, query_count, size), (key_count, value_size) = queries.shape, values.shape[-2:]
    count, library = math.prod(outer), abi.loaded()
    if heads:
        out = queries.new_empty(shape)
        stack = out.view(query_count, count, -1).transpose(0, 1)
    elif len(outer) == 2:  # A query's heads lie side by side, as the layer that follows will want them.
        out = stack = queries.new_empty(outer[0], query_count, outer[1], value_size).transpose(1, 2)
    else:
        stack = _grouped(out := queries.new_empty(shape))
    if bias is not None:
        bias = _grouped(bias.expand(*bias.shape[:-1], key_count).contiguous().expand(*outer, query_count, key_count))
    if length is not None:
        check_lengths(length := length.long().contiguous(), key_count)
    queries, keys, values = map(_grouped, (queries, keys, values))
    stacks = {"queries": queries, "keys": keys, "values": values, "bias": bias, "out": stack}
    description = library.Attention(
        count=count,
        query_count=query_count,
        key_count=key_count,
        size=size,
        value_size=value_size,
        scale=scale,
        lengths=None if length is None else address(length, torch.int64),
        **{name: _described(each) for name, each in stacks.items()},
    )
    abi.check(library.relight_attention(description, torch.get_num_threads()))
    if drops_nan and math.isnan(out.sum()):
        return attention.kernel(
            *given, **settings, has_bias=bias is not None, use_length=length is not None, drops_nan=True
        )
    return out


@multi_head_attention.faster(when=lambda queries: has_native_floats([queries]), staged=True)
def _(keys: Spec, call: Call, scale: float, heads: int, starts: Shape, shape: Shape, drops_nan: bool) -> Any:
    (batch, query_count, width), key_count, library = shape, keys.shape[1], abi.loaded()
    size = width // heads
    sizes = {
        "count": batch * heads,
        "query_count": query_count,
        "key_count": key_count,
        "size": size,
        "value_size": size,
    }

    def by_head(x: Tensor, start: int = 0) -> Any:
        sample, row, column = x.stride()
        first = address(x, torch.float32) + 4 * start * column
        return library.Stack(
            values=first, group_size=heads, group_step=sample, step=size * column, row_step=row, column_step=column
        )

    def kernel(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
        out, spread = queries.new_empty(shape), None
        if bias is not None:
            spread = bias.expand(*bias.shape[:-1], key_count).contiguous().expand(batch, heads, query_count, key_count)
        stacks = dict(zip(("queries", "keys", "values"), map(by_head, (queries, keys, values), starts), strict=True))
        description = library.Attention(
            **sizes, **stacks, scale=scale, lengths=None, bias=_described(spread), out=by_head(out)
        )
        abi.check(library.relight_attention(description, torch.get_num_threads()))
        if drops_nan and math.isnan(out.sum()):
            return multi_head_attention.kernel(queries, keys, values, bias, **call.attrs)
        return out

    return kernel
