"""Attention and its products, on native kernels. They read each head where it lies."""

from typing import Any

import torch
from torch import Tensor

from relight._core.types.shapes import Shape
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import address, addresses
from relight._kernels.native.matmul import multiply
from relight._ops.internal.attention import attention, stacks_of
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
    step, row_step, column_step = (0, 0, 0) if stack is None else stack.stride()
    return abi.loaded().Stack(values=addresses(stack)[0], step=step, row_step=row_step, column_step=column_step)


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
) -> Tensor:
    (queries, keys, values), scale = stacks_of([queries, keys, values], scale, heads, parts)
    (count, query_count, size), (_, key_count, value_size) = queries.shape, values.shape
    out, library = queries.new_empty(shape), abi.loaded()
    if bias is not None:
        rows = (queries.shape if heads else shape)[:-1]
        bias = bias.expand(*bias.shape[:-1], key_count).contiguous().expand(*rows, key_count).flatten(0, -3)
    if length is not None:
        check_lengths(length := length.long().contiguous(), key_count)
    stack = out.view(query_count, count, -1).transpose(0, 1) if heads else out.flatten(0, -3)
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
    return out
