"""Rotary position embeddings. ONNX's own definition of them needs shapes that a file may not give."""

from relight._core.ops.value import Value
from relight._onnx.rule import imports
from relight._onnx.rules.indexing import gather
from relight._onnx.rules.shapes import cut, joined
from relight._onnx.types import alike
from relight._ops.internal.casts import reshaped


@imports("RotaryEmbedding")
def _rotated(
    x: Value,
    cosines: Value,
    sines: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = x if x.ndim == 4 else reshaped(x, (*x.shape[:2], num_heads, x.shape[2] // num_heads))
    heads, *tables = alike(heads, *[gather(each, positions) if positions else each for each in (cosines, sines)])
    outer, half = heads.shape[:3], (rotary_embedding_dim or heads.shape[3]) // 2
    # The two elements that turn together lie along an axis of their own.
    pair, axis = ((half, 2), 4) if interleaved else ((2, half), 3)
    pairs = reshaped(cut(heads, 3, 0, 2 * half), (*outer, *pair))
    first, second = cut(pairs, axis, 0, 1), cut(pairs, axis, 1, 2)
    batch, length, _ = tables[0].shape
    places = (batch, 1, length) if x.ndim == 4 else (batch, length, 1)
    cosines, sines = (reshaped(each, (*places, *first.shape[3:])) for each in tables)
    turned = joined(first * cosines - second * sines, first * sines + second * cosines, axis=axis)
    y = reshaped(turned, (*outer, 2 * half))
    return reshaped(
        y if 2 * half == heads.shape[3] else joined(y, cut(heads, 3, 2 * half, heads.shape[3]), axis=3), x.shape
    )
