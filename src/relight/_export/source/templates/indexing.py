"""Slices, look-ups and writes to chosen places."""

from typing import Any

from relight._core.types import dtypes
from relight._core.types.errors import UnsupportedError
from relight._core.types.shapes import Shape, normalize_axes
from relight._export.source.literals import cast, keywords, listing, literal, number
from relight._export.source.program import Value
from relight._export.source.registry import template
from relight._export.source.templates.common import (
    bounded,
    converted,
    positions,
    shape_of,
    sliced,
    span,
    truth,
    with_rank,
)
from relight._export.source.translation import Translator
from relight._ops.tensor.slicing import Bounds

# Slices.


def _ascending(begin: Bounds, end: Bounds, step: Bounds) -> tuple[list[int], list[tuple[Any, Any, Any]]]:
    """Return the axes to flip, and the slices of the flipped array. PyTorch takes no negative steps."""
    steps = step if len(step) == len(begin) else (None,) * len(begin)
    flipped = [axis for axis, each in enumerate(steps) if (each or 1) < 0]
    bounds = list(zip(begin, end, steps, strict=True))
    for axis in flipped:
        *ends, stride = bounds[axis]
        first, last = (None if each is None else -1 - each for each in ends)
        bounds[axis] = first, last, -(stride or 1)
    return flipped, bounds


@template("slice")
def _(data: Value, begin: Bounds, end: Bounds, step: Bounds) -> Value | str:
    flipped, bounds = _ascending(begin, end, step)
    source = f"{data}.flip({listing(flipped)})" if flipped else data
    text = sliced(source, data.ndim, {axis: span(*each) for axis, each in enumerate(bounds)})
    return data if text == f"{data}" else text


@template("slice_axis")
def _(data: Value, axis: int, begin: int, end: int | None) -> Value | str:
    if end is None and not begin:
        return data
    # Slices of several channels are often a series, which shows only if the first has its start too.
    return sliced(data, data.ndim, {axis % data.ndim: f"{begin}:{end}" if end == 1 else span(begin, end)})


@template("slice_like")
def _(data: Value, shape_like: Value, axes: Shape) -> str:
    like = shape_of(shape_like)
    own = normalize_axes(axes or range(data.ndim), data.ndim)
    if len(own) > 1:
        return f"slice_like({data}, {like}, {literal(own)})"
    return sliced(data, data.ndim, {own[0]: f":{like}.size({own[0]})"})


@template("Crop")
def _(data: list[Value], offset: Shape, h_w: Shape, center_crop: bool) -> str:
    text = f"{data[0]}"
    for axis, start, size in zip((2, 3), offset, h_w, strict=True):
        kept = f"{shape_of(data[1])}.size({axis})" if data[1:] else size
        text += f".narrow({axis}, {f'({data[0]}.size({axis}) - {kept}) // 2' if center_crop else start}, {kept})"
    return text


def _assigned(data: Value, new: object, begin: Bounds, end: Bounds, step: Bounds) -> str:
    flipped, bounds = _ascending(begin, end, step)
    if flipped:
        raise UnsupportedError("PyTorch cannot assign to a slice that has a negative step.")
    key = "".join(f"slice({first}, {last}{f', {stride}' if stride else ''}), " for first, last, stride in bounds)
    return f"assigned({data}, ({key}), {new})"


template("_slice_assign")(lambda lhs, rhs, begin, end, step: _assigned(lhs, rhs, begin, end, step))
template("_slice_assign_scalar")(
    lambda data, scalar, begin, end, step: _assigned(data, number(scalar, data.dtype), begin, end, step)
)

# Look-ups.


@template("Embedding _contrib_SparseEmbedding")
def _(code: Translator, data: Value, weight: Value, input_dim: int, output_dim: int, call: Any) -> str:
    indices = f"{positions(data)}.clamp(0, {input_dim - 1})"
    if call.attrs.get("sparse_grad", True):
        code.note("Embeddings have dense gradients here, so weight decay and momentum also move the unused rows.")
    if weight.weight and weight.weight.kind != "buffer":
        layer = code.layer(
            "nn.Embedding", {"weight": weight.weight}, num_embeddings=input_dim, embedding_dim=output_dim
        )
        return f"{layer}({indices})"
    return f"F.embedding({indices}, {weight})"


@template("take")
def _(a: Value, indices: Value, axis: int, mode: str) -> str:
    return sliced(a, a.ndim, {axis % a.ndim: bounded(indices, a, axis, mode)})


@template("pick")
def _(data: Value, index: Value, axis: int | None, keepdims: bool, mode: str, out: Value) -> str:
    axis = axis or 0
    places = bounded(index, data, axis, mode) + (f".unsqueeze({axis})" if index.ndim < data.ndim else "")
    picked = f"{data}.gather({axis}, {places})"
    return picked if keepdims or out.ndim == data.ndim else f"{picked}.squeeze({axis})"


@template("batch_take")
def _(a: Value, indices: Value) -> str:
    return f"{a}.gather(1, {bounded(indices, a, 1, 'clip')}.reshape(-1, 1)).reshape_as({indices})"


@template("one_hot")
def _(code: Translator, indices: Value, depth: int, on_value: float, off_value: float, out: Value) -> Value | str:
    # F.one_hot refuses an index out of range, which MXNet's programs use for "none".
    marks = f"{positions(indices)}.unsqueeze(-1) == torch.arange({depth}, device={indices.exact or indices}.device)"
    if (on_value, off_value) == (1, 0):
        return converted(code, marks, dtypes.bool_, out, "mask")
    return cast(f"torch.where({marks}, {number(on_value, out.dtype)}, {number(off_value, out.dtype)})", out.dtype)


@template("gather_nd")
def _(data: Value, indices: Value, out: Value) -> str:
    return with_rank(f"{data}[{positions(indices)}.unbind()]", indices.ndim - 1 + data.ndim - indices.shape[0], out)


@template("scatter_nd _backward_gather_nd")
def _(data: Value, indices: Value, shape: Shape, call: Any) -> str:
    adds = keywords(accumulate=(call.op.name != "scatter_nd", False))
    return f"{data}.new_zeros({literal(shape)}).index_put({positions(indices)}.unbind(), {data}{adds})"


template("_scatter_set_nd")(lambda lhs, rhs, indices: f"{lhs}.index_put({positions(indices)}.unbind(), {rhs})")
template("fill_element_0index")(lambda lhs, mhs, rhs: f"{lhs}.scatter(1, {positions(rhs)}[:, None], {mhs}[:, None])")
template("_contrib_index_copy")(
    lambda old_tensor, index_vector, new_tensor: f"{old_tensor}.index_copy(0, {positions(index_vector)}, {new_tensor})"
)
template("_contrib_boolean_mask")(lambda data, index, axis: sliced(data, data.ndim, {axis % data.ndim: truth(index)}))
template("_npx_nonzero")(lambda x: f"{x if x.ndim else f'{x}.reshape(1)'}.nonzero()")


def _masked(data: Value, mask: Value, start_axis: int, new: object) -> str:
    return f"assigned({data}, ({'slice(None), ' * start_axis}{truth(mask)},), {new})"


template("_npi_boolean_mask_assign_tensor")(
    lambda data, mask, value, start_axis: _masked(data, mask, start_axis, value)
)
template("_npi_boolean_mask_assign_scalar")(
    lambda data, mask, value, start_axis: _masked(data, mask, start_axis, number(value, data.dtype))
)


@template("_ravel_multi_index")
def _(data: Value, shape: Shape) -> str:
    text = f"{data}[0]"
    for axis, size in enumerate(shape[1:], 1):
        text = f"({text}) * {size} + {data}[{axis}]"
    return text


@template("_unravel_index")
def _(data: Value, shape: Shape) -> str:
    digits, rest = [], positions(data)
    for size in shape[:0:-1]:
        digits.append(f"{rest} % {size}")
        rest = f"{rest} // {size}"
    return cast(f"torch.stack([{listing([rest, *digits[::-1]])}])", data.dtype)


@template("_contrib_index_array")
def _(data: Value, axes: Shape | None) -> str:
    return f"index_array({shape_of(data)})" + ("" if axes is None else f"[..., {literal(list(axes))}]")


# Sequences of different lengths.


@template("SequenceMask")
def _(data: Value, sequence_length: Value | None, value: float, axis: int) -> Value | str:
    if sequence_length is None:
        return data
    return f"mask_padding({data}, {sequence_length}{keywords(dim=(axis, 0), value=(value, 0))})"


@template("SequenceLast")
def _(data: Value, sequence_length: Value | None, axis: int) -> str:
    if sequence_length is None:
        return sliced(data, data.ndim, {axis: "-1"})
    return f"last_steps({f'{data}.transpose(0, 1)' if axis else data}, {sequence_length})"


@template("SequenceReverse")
def _(data: Value, sequence_length: Value | None, axis: int) -> str:
    if sequence_length is None:
        return f"{data}.flip({axis})"
    swap = ".transpose(0, 1)" * axis
    return f"reverse_sequences({data}{swap}, {sequence_length}){swap}"
