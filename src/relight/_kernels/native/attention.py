"""The products of interleaved attention, on the native product. It reads each head where it lies."""

from torch import Tensor

from relight._kernels.conditions import has_native_floats
from relight._kernels.native.matmul import multiply
from relight._ops.nn.attention import context, cross_context, cross_scores, scores, self_context, self_scores


@self_scores.faster(when=has_native_floats)
@cross_scores.faster(when=has_native_floats)
def _(*inputs: Tensor, heads: int) -> Tensor:
    return scores(multiply, inputs, heads)


@self_context.faster(when=has_native_floats)
def _(projection: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return context(multiply, projection, attention, heads, parts=3)


@cross_context.faster(when=has_native_floats)
def _(projection: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return context(multiply, projection, attention, heads, parts=2)
