"""Dropout and random numbers. They draw from the device's generator, so a node's own `seed` is refused."""

from typing import Any

from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.errors import UnsupportedError
from relight._onnx.constants import full
from relight._onnx.rule import Context, Ints, check_room, imports, single
from relight._ops.nn.dropout import dropout


@imports("Dropout", outputs=2, follows_from="neither")
def _dropout(
    x: Value,
    ratio: Any = None,
    training_mode: Any = None,
    *,
    seed: int = 0,
    is_test: int = 0,  # The mode that the file was written in. The engine's mode chooses ours.
    node: Context,
) -> list[Value]:
    ratio = 0.5 if ratio is None else single(ratio)
    if single(training_mode) and ratio and not node.training:
        raise UnsupportedError("training_mode=True is supported only in training.")
    drops = node.training and single(training_mode) is not False and ratio
    if drops and seed:
        raise UnsupportedError("the attribute 'seed' is not supported in training. Seed the device instead.")
    if not drops:
        return [x, full(x, x.shape, 1, dtypes.bool_)]
    if node.output_count == 1:
        return [dropout(x, p=ratio)]
    factors = dropout(full(x, x.shape, 1), p=ratio)
    return [x * factors, factors > 0]


def _drawn(name: str, shape: Ints, node: Context, **parameters: float) -> Value:
    check_room(shape)
    return get(name)(full(node.anchor, tuple(shape), 0, node.dtype), **parameters)


@imports("RandomNormal", follows_from="neither")
def _normal(*, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, node: Context) -> Value:
    return _drawn("_random_normal_like", shape, node, loc=mean, scale=scale)


@imports("RandomNormalLike", follows_from="neither")
def _normal_like(x: Value, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, node: Context) -> Value:
    return _normal(shape=x.shape, mean=mean, scale=scale, node=node)


@imports("RandomUniform", follows_from="neither")
def _uniform(*, shape: Ints, dtype: int = 1, low: float = 0.0, high: float = 1.0, node: Context) -> Value:
    return _drawn("_random_uniform_like", shape, node, low=low, high=high)


@imports("RandomUniformLike", follows_from="neither")
def _uniform_like(x: Value, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0, node: Context) -> Value:
    return _uniform(shape=x.shape, low=low, high=high, node=node)
