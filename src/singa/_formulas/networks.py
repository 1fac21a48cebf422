"""Products, layers and losses."""

import math
from typing import TYPE_CHECKING

from relight._engine import Shape, ShapeError, Value, broadcast_shapes, float32, float64
from relight._engine.operators import (
    activations,
    broadcast,
    convolution,
    in_dtype,
    lookup,
    pooling,
    products,
    recurrent,
    reshaped,
    running_statistics,
    softmax,
    to_device,
    unary,
)
from relight._engine.operators import batch_norm as norms
from singa._formulas import shapes
from singa._formulas.elementwise import alike, floating, full_like, where

if TYPE_CHECKING:
    from singa.singa_wrap import ConvHandle, CudnnRNNHandle, PoolingHandle

EPSILON = 1e-5
NO_ODD_PADDING = (0, 0, 0, 0)


def matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """Multiply as NumPy does: stacks of matrices broadcast, and a vector is a row on the left or a column."""
    a, b = alike(a, b)
    if a.ndim == 2 == b.ndim:
        return products.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    if transpose_a or transpose_b or not (a.ndim and b.ndim):
        raise ShapeError(f"this product needs matrices, not shapes {a.shape} and {b.shape}.")
    left, right = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if b.ndim <= 2:  # One large product, which also spares the gradient of `b` a sum over the stack.
        result = products.matmul(shapes.flatten(a, -1), shapes.flatten(b, 1))
    else:
        a = a if left else reshaped(a, (1, *a.shape))
        result = products.matmul(broadcast(a, (*stack, *a.shape[-2:])), broadcast(b, (*stack, *b.shape[-2:])))
    return reshaped(result, (*stack, *left, *right) or (1,))


def along(vector: Value, matrix: Value, axis: int) -> Value:
    """Shape a vector so that it broadcasts against a matrix: as each row for axis 0, and each column for axis 1."""
    if matrix.ndim != 2 or vector.spec.size != matrix.shape[1 - axis]:
        kind = "column" if axis else "row"
        raise ShapeError(f"a tensor of shape {vector.shape} is no {kind} for a matrix of shape {matrix.shape}.")
    return reshaped(vector, (vector.spec.size, 1) if axis else (vector.spec.size,))


def softmax_from(x: Value, axis: int) -> Value:
    """Normalise over `axis` and all the later axes together."""
    return reshaped(softmax.softmax(shapes.flatten(floating(x), axis)), x.shape)


def cosine(a: Value, b: Value) -> Value:
    """Return the cosine of the angle between each pair of rows."""
    a, b = alike(floating(a), floating(b))
    first, second = (unary.sqrt(shapes.reduce(x * x, -1)) for x in (a, b))
    return shapes.reduce(a * b, -1) / (first * second)


def _oddly_padded(x: Value, odd: Shape, number: float = 0) -> Value:
    if x.ndim != 4:
        raise ShapeError(f"images of shape (batch, channels, height, width) are needed, not shape {x.shape}.")
    return shapes.pad(x, [(0, 0), (0, 0), (odd[0], odd[1]), (odd[2], odd[3])], number=number)


def conv(handle: "ConvHandle", x: Value, w: Value, b: Value | None = None, odd: Shape = NO_ODD_PADDING) -> Value:
    """Convolve images, after padding their top, bottom, left and right by `odd` besides the handle's padding."""
    bias = [reshaped(b, (b.spec.size,))] if b is not None and handle.bias_term else []
    return convolution.convolution(
        *alike(_oddly_padded(x, odd), w, *bias),
        **handle._window(),
        dilate=(handle.dilation_h, handle.dilation_w),
        num_filter=handle.num_filters,
        num_group=handle.group,
        no_bias=not bias,
    )


def pool(handle: "PoolingHandle", x: Value, odd: Shape = NO_ODD_PADDING) -> Value:
    """Pool images. No padding takes part in a maximum or in an average."""
    x, window = floating(x), handle._window()
    if handle.is_max_pooling:
        return pooling.pooling(_oddly_padded(x, odd, -math.inf), **window)[0]
    if not any(odd):
        return pooling.pooling(_oddly_padded(x, odd), **window, pool_type="avg", count_include_pad=False)[0]
    ones = full_like(shapes.sliced(x, [(0, slice(1)), (1, slice(1))]), 1)
    sums, counts = (pooling.pooling(_oddly_padded(each, odd), **window, pool_type="sum")[0] for each in (x, ones))
    return sums / counts


def global_average(x: Value) -> Value:
    """Average each channel of images, by the operator that Gluon's layer uses."""
    return pooling.pooling(floating(x), pool_type="avg", global_pool=True)[0]


def per_channel(*parameters: Value) -> list[Value]:
    """Return a normalisation's parameters, which SINGA accepts in any shape, as vectors of float32 or wider."""
    dtype = float64 if any(each.dtype is float64 for each in parameters) else float32
    return [in_dtype(reshaped(each, (each.spec.size,)), dtype) for each in parameters]


def batch_norm(x: Value, *parameters: Value, training: bool) -> Value | list[Value]:
    """Normalise by scale, bias, running mean and running variance, and leave the last two as they are.

    In training, also return the batch's mean and the inverse of its standard deviation.
    """
    settings = {"eps": EPSILON, "momentum": 1.0, "fix_gamma": False, "output_mean_var": training}
    return norms.batch_norm(floating(x), *per_channel(*parameters), **settings)


def blended_statistics(*statistics: Value, rate: float, shape: Shape, eps: float) -> list[Value]:
    """Return the new running mean and variance, from the old ones and from what `batch_norm` found in `shape`."""
    return running_statistics(*per_channel(*statistics), rate=rate, count=math.prod(shape) // shape[1], eps=eps)


def rnn(
    handle: "CudnnRNNHandle", x: Value, hx: Value, cx: Value, w: Value, lengths: Value | None = None
) -> list[Value]:
    """Return the output of each step, and the last states. Only an LSTM changes `cx`."""
    settings = handle._network()
    x, hx, cx, w = alike(x, hx, cx, w)
    lengths = lengths and to_device(lengths, ctx=x.spec.device)
    cell = cx if settings["mode"] == "lstm" else None
    found = recurrent.rnn(x, w, hx, cell, lengths, **settings, state_outputs=True, use_sequence_length=bool(lengths))
    return [*found, cx][:3]


def _holds_classes(x: Value, target: Value) -> bool:
    return target.spec.size == x.shape[0] and (x.shape[1] > 1 or target.shape != x.shape)


def target_rows(x: Value, target: Value) -> Value:
    """Return targets as a distribution for each row of `x`."""
    if _holds_classes(x, target):
        numbers = lookup.rows_along(target, sizes=x.shape, axis=1, mode="raise")
        return lookup.sum_rows(full_like(shapes.reduce(x, 1), 1), numbers, axes=2, shape=x.shape)
    target = in_dtype(target, x.dtype)
    return target / shapes.reduce(target, 1, keepdims=True)


def row_losses(logarithms: Value, target: Value) -> Value:
    """Return the cross-entropy of each row, given logarithms of probabilities."""
    if _holds_classes(logarithms, target):
        numbers = lookup.rows_along(target, sizes=logarithms.shape, axis=1, mode="raise")
        return -lookup.take_rows(logarithms, numbers, axes=2, shape=logarithms.shape[:1])
    weights = target_rows(logarithms, target)
    # A class that is ruled out has a logarithm of -inf, which its weight of 0 would turn into NaN.
    return -shapes.reduce(weights * where(weights, logarithms, weights), 1)


def _per_sample(terms: Value) -> Value:
    """Sum everything and divide by the size of the batch. Halves are widened, so that the sum cannot overflow."""
    return in_dtype(shapes.reduce(in_dtype(terms, float32)) / terms.shape[0], terms.dtype)


def softmax_cross_entropy(x: Value, target: Value) -> Value:
    """Return the mean cross-entropy of rows of scores."""
    return shapes.reduce(row_losses(softmax.log_softmax(floating(x)), target), average=True)


def cross_entropy(x: Value, target: Value) -> Value:
    """Return the mean cross-entropy of rows of probabilities. Rows of targets are taken as they are."""
    x = floating(x)
    weights = target_rows(x, target) if _holds_classes(x, target) else in_dtype(target, x.dtype)
    return _per_sample(-weights * unary.log(x + unary.logical_not(weights)))


def binary_cross_entropy(x: Value, target: Value) -> Value:
    """Return the cross-entropy of independent probabilities, for each sample. An offset keeps it finite."""
    x = floating(x)
    target = in_dtype(target, x.dtype)
    target = reshaped(target, x.shape) if target.spec.size == x.spec.size else broadcast(target, x.shape)
    return -_per_sample(target * unary.log(x + 1e-4) + (1 - target) * unary.log(1 - x + 1e-4))


def mean_square_error(x: Value, target: Value) -> Value:
    """Return the mean of all squared differences."""
    x = floating(x)
    return shapes.reduce(unary.square(x - in_dtype(target, x.dtype)), average=True)


def ranking_loss(positive: Value, negative: Value, margin: float) -> Value:
    """Return by how much, for each sample, the positive scores fail to lead by the margin."""
    positive, negative = alike(floating(positive), floating(negative))
    return _per_sample(activations.relu(negative - positive + margin))
