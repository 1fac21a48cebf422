"""Normalisation."""

import math
from typing import Literal

from relight._core.ops.value import Value
from relight._core.types.errors import ShapeError
from relight._core.types.shapes import Shape, normalize_axis
from relight._graph.graph import Entry
from relight._onnx.constants import full
from relight._onnx.rule import Context, imports
from relight._onnx.rules.reductions import mean, total
from relight._onnx.types import alike, wide
from relight._ops.elementwise.unary import absolute, logical_not, rsqrt, sqrt, square
from relight._ops.internal.casts import in_dtype, reshaped
from relight._ops.nn.batch_norm import batch_norm
from relight._ops.nn.common import wide_dtype
from relight._ops.nn.normalization import instance_norm, layer_norm, lrn
from relight._ops.singa import running_statistics


def _per_channel(vector: Value, x: Value) -> Value:
    return reshaped(vector, (vector.spec.size, *[1] * (x.ndim - 2)))


def _moments(x: Value, axes: Shape) -> tuple[Value, Value, Value]:
    """Return `x` less its mean, the mean and the variance. Those of halves are float32."""
    average = mean(wide(x), axes)
    centred = wide(x) - average
    return centred, average, mean(square(centred), axes)


@imports("BatchNormalization", outputs=3, follows_from="neither")
def _batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    running_mean: Value,
    running_var: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: int = 0,
    is_test: int = 0,  # The mode that the file was written in. The engine's mode chooses ours.
    unbiased: int = 0,  # No file has this. In training, SINGA asks so for new statistics by its own formula.
    node: Context,
) -> list[Value]:
    parameters = [in_dtype(each, wide_dtype(x.dtype)) for each in (scale, bias, running_mean, running_var)]
    statistics, settings = parameters[2:], {"eps": epsilon, "fix_gamma": False}
    if unbiased:
        y, *found = batch_norm(x, *parameters, **settings, momentum=1, output_mean_var=True)
        count = x.spec.size // max(x.shape[1], 1)
        return [
            y,
            *(
                running_statistics(*statistics, *found, rate=1 - momentum, count=count, eps=epsilon)
                if count
                else statistics
            ),
        ]
    if not (training_mode or node.output_count > 1):
        # Statistics that are no variables of the right dtype could not be updated, so training uses them as they are.
        are_state = all(isinstance(each, Entry) and each.node.is_variable for each in statistics)
        return batch_norm(x, *parameters, **settings, momentum=momentum, use_global_stats=not are_state)
    centred, *found = _moments(x, (0, *range(2, x.ndim)))
    y = centred * rsqrt(found[1] + epsilon) * _per_channel(parameters[0], x) + _per_channel(parameters[1], x)
    moved = [
        old * momentum + reshaped(new, old.shape) * (1 - momentum) for old, new in zip(statistics, found, strict=True)
    ]
    return [in_dtype(y, x.dtype), *moved]


@imports("InstanceNormalization")
def _instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return instance_norm(*alike(x, scale, bias), eps=epsilon)


@imports("GroupNormalization")
def _group_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    node: Context,
) -> Value:
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ShapeError(f"{x.shape[1]} channels do not make {num_groups} groups.")
    x, scale, bias = alike(x, scale, bias)
    groups = reshaped(x, (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    if node.opset < 21:  # There was one scale for each group.
        return reshaped(instance_norm(groups, scale, bias, eps=epsilon), x.shape)
    y = reshaped(instance_norm(groups, full(x, (num_groups,), 1), full(x, (num_groups,), 0), eps=epsilon), x.shape)
    return y * _per_channel(scale, x) + _per_channel(bias, x)


@imports("LayerNormalization", outputs=3)
def _layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    node: Context,
) -> list[Value]:
    axis = normalize_axis(axis, x.ndim)
    x, scale, bias = alike(x, scale, bias or full(scale, scale.shape, 0))
    if node.output_count == 1 and scale.shape == bias.shape == x.shape[axis:]:
        rows, vectors = (
            (*x.shape[:axis], scale.spec.size),
            [reshaped(each, (scale.spec.size,)) for each in (scale, bias)],
        )
        return [reshaped(layer_norm(reshaped(x, rows), *vectors, eps=epsilon), x.shape)]
    centred, average, variance = _moments(x, tuple(range(axis, x.ndim)))
    inverse = rsqrt(variance + epsilon)
    return [in_dtype(centred * inverse, x.dtype) * scale + bias, average, inverse]


@imports("RMSNormalization")
def _rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1) -> Value:
    axes = tuple(range(normalize_axis(axis, x.ndim), x.ndim))
    y, scale = alike(in_dtype(wide(x) * rsqrt(mean(square(wide(x)), axes) + epsilon), x.dtype), scale)
    return y * scale


@imports("LpNormalization")
def _lp_norm(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    sums = total(absolute(x) if p == 1 else square(x), (normalize_axis(axis, x.ndim),))
    sums = sums + logical_not(sums)  # Zeros stay zeros.
    return x / (sums if p == 1 else sqrt(sums))


@imports("LRN")
def _lrn(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    images = x if x.ndim == 4 else reshaped(x, (*x.shape[:2], 1, math.prod(x.shape[2:])))
    return reshaped(lrn(images, alpha=alpha, beta=beta, knorm=bias, nsize=size), x.shape)
