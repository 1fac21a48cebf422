"""How the elements of a tensor lie in memory."""

from collections.abc import Sequence

from torch import Tensor

from relight._core.system.layouts import in_order
from relight._core.types.shapes import Shape


def strides_in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """Return the strides of a dense array whose axes lie in this order, the outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def axis_order(strides: Shape) -> Shape:
    """Return the axes from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(strides)), key=strides.__getitem__, reverse=True))


def order_with_last(ndim: int, axis: int = 1) -> Shape:
    """Return C order, but with one axis moved to the end. By default that is channels-last."""
    return *range(axis % ndim), *range(axis % ndim + 1, ndim), axis % ndim


def dense_strides(shape: Shape) -> Shape:
    """Return the strides of C order."""
    return strides_in_order(shape, range(len(shape)))


def strides_with_last(shape: Shape, axis: int = 1) -> Shape:
    """Return the strides of `order_with_last`."""
    return strides_in_order(shape, order_with_last(len(shape), axis))


def broadcast_strides(shape: Shape, strides: Shape, ndim: int) -> Shape:
    """Return the strides with which an array is read as one of `ndim` axes that it broadcasts to."""
    return (0,) * (ndim - len(shape)) + tuple([step * (size > 1) for size, step in zip(shape, strides, strict=True)])


def is_laid_out(tensor: Tensor, strides: Shape) -> bool:
    """Whether a tensor's elements lie where these strides would put them."""
    actual = tensor.stride()
    return actual == strides or all(n == 1 or a == b for n, a, b in zip(tensor.shape, actual, strides, strict=True))


def laid_out(tensor: Tensor, strides: Shape) -> Tensor:
    """Return a tensor, or if its elements lie otherwise, a copy of it that has these strides."""
    return tensor if is_laid_out(tensor, strides) else in_order(tensor, axis_order(strides))
