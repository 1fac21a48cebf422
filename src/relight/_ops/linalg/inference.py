"""Inference for operators on stacks of matrices."""

from collections.abc import Hashable

from relight._core.types.errors import ShapeError
from relight._core.types.shapes import UNKNOWN
from relight._core.types.specs import Slot


def stacks(*operands: tuple[Slot, str], row_axis: int = -2) -> None:
    """State that the slots share their leading axes, and end in axes named by letters, as in `einsum`.

    One letter is one size, so `(A, "ij"), (B, "jk"), (out, "ik")` describes a product, in every direction.
    The rows of the matrices may lie along another axis than the last but one.
    """
    ranked = [(slot, letters) for slot, letters in operands if slot.ranked]
    if not ranked:
        return
    for slot, letters in ranked:
        if slot.ndim < len(letters):
            raise ShapeError(f"{slot.name} has {slot.ndim} axes, but needs at least {len(letters)}.")
        if len(letters) == 2 and letters[0] == letters[1] and slot.shape[-2] != slot.shape[-1]:
            raise ShapeError(f"{slot.name} must hold square matrices, but has shape {slot.shape}.")
    batch = range(ranked[0][0].ndim - len(ranked[0][1]))
    ndim = len(batch) + 2
    if not -ndim <= row_axis < ndim - 1 or row_axis == -1:
        raise ShapeError(f"axis must be one of the {ndim} axes other than the last, not {row_axis}.")
    rows = row_axis % ndim

    sizes: dict[Hashable, int] = {}
    for slot, letters in (*ranked, *operands):  # The first round finds the sizes, and the second hands them out.
        labels = (*batch[:rows], *letters[:-1], *batch[rows:], *letters[-1:])
        slot.has_shape(tuple(sizes.get(label, UNKNOWN) for label in labels))
        sizes.update({label: size for label, size in zip(labels, slot.shape, strict=True) if size is not UNKNOWN})


def one_number_each(A: Slot, outs: list[Slot], np_shape: bool) -> None:
    """The shape rule of a function from square matrices to numbers. Classically, one matrix gives shape (1,)."""
    stacks((A, "nn"))
    if A.ndim == 2 and not np_shape:
        for out in outs:
            out.has_shape((1,))
    else:
        stacks((A, "nn"), *((out, "") for out in outs))
