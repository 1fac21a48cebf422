"""The few operators that SINGA has and MXNet's cannot express."""

import re

import torch
from torch import Tensor

from relight._core.ops.operator import op
from relight._core.types.errors import ArgumentError, ShapeError
from relight._core.types.specs import Slot
from relight._ops.elementwise.unary import unary

unary("_round_even", torch.round, "the nearest integer, with halves going to the even one")


@op("_running_statistics", outputs=("new_mean", "new_variance"), no_gradient=True, widen="always", fresh=True)
def running_statistics(
    running_mean: Tensor, running_var: Tensor, mean: Tensor, inverse_std: Tensor, *, rate: float, count: int, eps: float
) -> list[Tensor]:
    """Move running statistics by `rate` towards the mean and the unbiased variance of `count` elements.

    `mean` and `inverse_std` are the further outputs of a `BatchNorm` with this `eps`.
    """
    variance = inverse_std.pow(-2).sub_(eps).clamp_(min=0).mul_(count / max(count - 1, 1))
    return [running_mean.lerp(mean, rate), running_var.lerp(variance, rate)]


def _contraction_shape(lhs: Slot, rhs: Slot, out: Slot, subscripts: str) -> None:
    found = re.fullmatch(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", subscripts)
    if not found or len(set(found[3])) < len(found[3]) or not set(found[3]) <= set(found[1] + found[2]):
        raise ArgumentError(f"subscripts must name the axes of both inputs and the output, not {subscripts!r}.")
    sizes: dict[str, int] = {}
    for slot, letters in (lhs, found[1]), (rhs, found[2]):
        slot.has_ndim(len(letters))
        for letter, size in zip(letters, slot.known_shape, strict=True):
            if sizes.setdefault(letter, size) != size:
                raise ShapeError(f"axis {letter!r} has size {sizes[letter]} in one place and {size} in another.")
    out.has_shape(tuple(sizes[letter] for letter in found[3]))


@op("_contract", shape=_contraction_shape, no_gradient=True, widen="on_cpu", needs_blas=True)
def contract(lhs: Tensor, rhs: Tensor, *, subscripts: str) -> Tensor:
    """Multiply two arrays and sum over the axes that the output lacks, as in `ij,jk->ik`. No gradient flows."""
    return torch.einsum(subscripts, lhs, rhs)
