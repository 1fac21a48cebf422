"""The products of interleaved attention, on the native product. It reads each head where it lies."""

from torch import Tensor

from relight._core.specs import Spec
from relight._kernels import native
from relight._kernels.conditions import float32_on_cpu
from relight._kernels.products import multiply
from relight._ops.attention import context, cross_context, cross_scores, scores, self_context, self_scores


def _applies(inputs: list[Spec]) -> bool:
    return float32_on_cpu(inputs) and native.library() is not None


@self_scores.faster(when=_applies)
@cross_scores.faster(when=_applies)
def _(*inputs: Tensor, heads: int) -> Tensor:
    return scores(multiply, inputs, heads)


@self_context.faster(when=_applies)
def _(projection: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return context(multiply, projection, attention, heads, parts=3)


@cross_context.faster(when=_applies)
def _(projection: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return context(multiply, projection, attention, heads, parts=2)
