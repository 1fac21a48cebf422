"""Reshaping, broadcasting, reordering, joining and splitting."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from relight._core.ops.call import Call
from relight._core.types.errors import UnsupportedError
from relight._core.types.shapes import Shape, normalize_axes
from relight._export.source.literals import keywords, listing, literal
from relight._export.source.program import Value
from relight._export.source.registry import template
from relight._export.source.templates.common import axes_text, shape_of, with_rank
from relight._export.source.translation import Translator

# Reshaping.


class _Codes(NamedTuple):
    """The sizes that have a special meaning to one of the two reshaping operators."""

    copy: int | None = None
    rest: int | None = None
    merge: int | None = None
    split: int | None = None
    drop: int | None = None


class _Part(NamedTuple):
    """Some axes of the data, and the sizes that they become. `None` keeps them, as one axis."""

    axes: Sequence[int]
    sizes: Shape | None
    is_plain: bool = False


def _parts(ndim: int, shape: Shape, codes: _Codes, reverse: bool) -> list[_Part]:
    step = -1 if reverse else 1
    axes, waiting, parts = list(range(ndim))[::step], shape[::step], []
    while waiting:
        code, waiting = waiting[0], waiting[1:]
        count = len(axes) if code == codes.rest else 2 if code == codes.merge else 1
        taken, axes = axes[:count], axes[count:]
        if code == codes.rest:
            parts += [_Part([axis], None) for axis in taken]
        elif code in (codes.copy, codes.merge):
            parts.append(_Part(sorted(taken), None))
        elif code == codes.split:
            parts.append(_Part(taken, waiting[:2][::step]))
            waiting = waiting[2:]
        else:
            parts.append(_Part(taken, () if code == codes.drop else (code,), is_plain=True))
    return parts[::step]


def _reshaped(code: Translator, data: Value, parts: list[_Part]) -> Value | str:
    changed = [part for part in parts if part.sizes is not None or len(part.axes) > 1]
    is_whole = sum(len(part.axes) for part in parts) == data.ndim
    if not changed and is_whole:
        return data
    if len(changed) == 1:
        ((axes, sizes, is_plain),) = changed
        kept = [part.axes[0] for part in parts if part is not changed[0]]
        merged = [axis for axis in range(data.ndim) if axis not in kept]
        is_in_place = merged and merged == list(range(parts.index(changed[0]), merged[-1] + 1))
        if sizes == (-1,) and is_plain and kept and is_in_place:
            return _flattened(code, data, merged[0], merged[-1])
        if is_whole and sizes == (1,) and not axes:
            return f"{data}.unsqueeze({parts.index(changed[0])})"
        if is_whole and not is_plain:
            return f"{data}.unflatten({axes[0]}, {literal(sizes)})" if sizes else _flattened(code, data, *axes)
    leading = len(parts) - len(changed)
    if 0 < leading == data.ndim - 1 and parts[leading:] == changed and all(part.is_plain for part in changed):
        last = tuple(size for part in changed for size in part.sizes or ())
        if last and [part.axes for part in parts[:leading]] == [[axis] for axis in range(leading)]:
            return f"{data}.unflatten({leading}, {literal(last)})"
    texts: list[Any] = []
    for axes, sizes, is_plain in parts:
        size = " * ".join(f"{data}.size({axis})" for axis in axes)
        if sizes is None:
            texts.append(size)
        else:
            texts += [f"{size} // {max(sizes)}" if each == -1 and not is_plain else each for each in sizes]
    source = data.unshaped or data if all(part.is_plain for part in parts) else data
    return code.emit(f"{source}.reshape({listing(texts) or '()'})", unshaped=data.unshaped or data)


def _flattened(code: Translator, data: Value, first: int, last: int) -> Value | str:
    if first == last:
        return data
    if (first, last) == (1, data.ndim - 1):
        return f"{code.layer('nn.Flatten')}({data})"
    return f"{data}.flatten({first}{'' if last == data.ndim - 1 else f', {last}'})"


@template("Reshape")
def _(code: Translator, data: Value, shape: Shape, reverse: bool, target_shape: Shape, keep_highest: bool) -> Any:
    if not shape:
        shape, reverse = (
            tuple(0 if keep_highest and not at else size or -1 for at, size in enumerate(target_shape)),
            False,
        )
    return _reshaped(code, data, _parts(data.ndim, shape, _Codes(0, -2, -3, -4), reverse))


@template("_npx_reshape")
def _(code: Translator, a: Value, newshape: Shape, reverse: bool) -> Any:
    return _reshaped(code, a, _parts(a.ndim, newshape, _Codes(-2, -4, -5, -6, -3), reverse))


template("_np_reshape")(lambda code, a, newshape: _reshaped(code, a, _parts(a.ndim, newshape, _Codes(), False)))
template("expand_dims")(lambda data, axis: f"{data}.unsqueeze({axis})")


@template("Flatten")
def flattened(code: Translator, data: Value) -> Value | str:
    """Merge all axes but the first."""
    return _flattened(code, data, 1, data.ndim - 1) if data.ndim > 1 else f"{data}.unsqueeze(1)"


@template("squeeze _np_squeeze")
def _(inputs: list[Value], axis: Shape | None, call: Call, out: Value) -> str:
    (data,) = inputs
    if axis is not None:
        return with_rank(f"{data}.squeeze({axes_text(axis)})", data.ndim - len(axis), out)
    return f"torch.atleast_1d({data}.squeeze())" if call.op.name == "squeeze" else f"{data}.squeeze()"


@template("reshape_like")
def _(lhs: Value, rhs: Value, lhs_begin: Any, lhs_end: Any, rhs_begin: Any, rhs_end: Any) -> Value | str:
    own, lent = range(lhs.ndim)[lhs_begin:lhs_end], range(rhs.ndim)[rhs_begin:rhs_end]
    if (len(own), len(lent)) == (lhs.ndim, rhs.ndim):
        return lhs if shape_of(lhs) is shape_of(rhs) else f"{lhs}.reshape_as({shape_of(rhs)})"
    sizes = [f"{lhs}.size({axis})" for axis in range(lhs.ndim)]
    sizes[own.start : own.stop] = [f"{shape_of(rhs)}.size({axis})" for axis in lent]
    return f"{lhs}.reshape({listing(sizes)})"


# Broadcasting.


def _expanded(data: Value, sizes: dict[int, Any]) -> str:
    return f"{data}.expand({listing(sizes.get(axis, -1) for axis in range(data.ndim)) or '()'})"


template("broadcast_to")(lambda data, shape: _expanded(data, {at: size for at, size in enumerate(shape) if size}))
template("_npi_broadcast_to")(lambda array, shape: f"{array}.expand({literal(tuple(max(n, -1) for n in shape))})")


@template("broadcast_axis")
def _(data: Value, axis: Shape, size: Shape) -> str:
    return _expanded(data, dict(zip(normalize_axes(axis, data.ndim), size, strict=True)))


@template("broadcast_like")
def _(lhs: Value, rhs: Value, lhs_axes: Shape | None, rhs_axes: Shape | None) -> str:
    if lhs_axes is None or rhs_axes is None:
        return f"{lhs}.expand_as({shape_of(rhs)})"
    sizes = (f"{shape_of(rhs)}.size({axis})" for axis in rhs_axes)
    return _expanded(lhs, dict(zip(normalize_axes(lhs_axes, lhs.ndim), sizes, strict=True)))


# Reordering.


def permuted(code: Translator, data: Value, order: Sequence[int]) -> Value:
    """Put the axes in an order."""
    moved = [axis for at, axis in enumerate(order) if at != axis]
    if not moved:
        return data
    if moved == [1, 0]:
        return data.swapped or code.emit(f"{data}.transpose(0, 1)", swapped=data)
    return code.emit(
        f"{data}.transpose({listing(moved[::-1])})" if len(moved) == 2 else f"{data}.permute({listing(order)})"
    )


@template("transpose _np_transpose")
def _(code: Translator, inputs: list[Value], axes: Shape | None) -> Value:
    ndim = inputs[0].ndim
    return permuted(code, inputs[0], normalize_axes(axes or reversed(range(ndim)), ndim))


@template("SwapAxis")
def _(code: Translator, data: Value, dim1: int, dim2: int) -> Value:
    order = list(range(data.ndim))
    if order:
        order[dim1], order[dim2] = order[dim2], order[dim1]
    return permuted(code, data, order)


template("_np_moveaxis")(lambda a, source, destination: f"{a}.movedim({axes_text(source)}, {axes_text(destination)})")
template("reverse _npi_flip")(
    lambda data, axis: f"{data}.flip({axes_text(range(data.ndim) if axis is None else axis)})"
)
template("_npi_rot90")(lambda data, k, axes: f"{data}.rot90({k}, {literal(axes)})")
template("tile")(lambda data, reps: f"{data}.tile({literal(reps)})")
template("repeat")(lambda data, repeats, axis: f"{data}.repeat_interleave({repeats}{keywords(dim=(axis, None))})")
template("depth_to_space")(lambda data, block_size: f"depth_to_space({data}, {block_size})")
template("space_to_depth")(lambda data, block_size: f"space_to_depth({data}, {block_size})")
template("_np_diagonal")(lambda data, offset, axis1, axis2: f"{data}.diagonal({offset}, {axis1}, {axis2})")
template("_np_diag")(lambda data, k: f"{data}.diag({k})")
template("_np_diagflat")(lambda data, k: f"{data}.diagflat({k})")
template("_npi_tril")(lambda data, k: f"{data if data.ndim > 1 else f'{data}.expand({data}.size(0), -1)'}.tril({k})")
template("diag")(
    lambda data, k, axis1, axis2: f"{data}.diag({k})" if data.ndim == 1 else f"{data}.diagonal({k}, {axis1}, {axis2})"
)


@template("_np_roll")
def _(data: Value, shift: Shape, axis: Shape | None) -> Value | str:
    if axis is None:
        return f"{data}.roll({sum(shift)})"
    if not (shift and axis):
        return data
    count = max(len(shift), len(axis))
    return f"{data}.roll({axes_text(shift * (count // len(shift)))}, {axes_text(axis * (count // len(axis)))})"


@template("Pad _npi_pad")
def _(code: Translator, data: Value, mode: str, pad_width: Any, constant_value: float) -> Value | str:
    widths = list(map(int, re.findall(r"-?\d+", str(pad_width))))  # NumPy's operator keeps its pairs as text.
    widths *= 2 * data.ndim // len(widths)
    first = next((axis for axis in range(data.ndim) if any(widths[2 * axis : 2 * axis + 2])), None)
    if first is None:
        return data
    if mode != "constant":
        if mode not in ("edge", "reflect") or first < 2 or data.ndim > 5:
            raise UnsupportedError(f"PyTorch cannot pad these axes in the mode {mode!r}.")
        first, mode = 2, "replicate" if mode == "edge" else mode
    padding = tuple(width for axis in range(data.ndim - 1, first - 1, -1) for width in widths[2 * axis : 2 * axis + 2])
    if data.ndim == 4 and first == 2 and not constant_value:
        kind = {"constant": "Zero", "reflect": "Reflection", "replicate": "Replication"}[mode]
        return f"{code.layer(f'nn.{kind}Pad2d', padding=padding[0] if len(set(padding)) == 1 else padding)}({data})"
    value = constant_value if mode == "constant" else 0
    return f"F.pad({data}, {literal(padding)}{keywords(mode=(mode, 'constant'), value=(value, 0))})"


# Joining and splitting.


@template("Concat _rnn_param_concat")
def _concatenated(data: list[Value], dim: int) -> Value | str:
    return f"torch.cat([{listing(data)}]{keywords(dim=(dim, 0))})" if data[1:] else data[0]


@template("_npi_concatenate")
def _(data: list[Value], axis: int | None) -> Value | str:
    return (
        f"torch.cat([{listing(f'{part}.flatten()' for part in data)}])" if axis is None else _concatenated(data, axis)
    )


template("stack")(lambda data, axis: f"torch.stack([{listing(data)}]{keywords(dim=(axis, 0))})")
template("_npi_vstack _npi_hstack _npi_dstack _npi_column_stack")(
    lambda data, call: f"torch.{call.op.name.removeprefix('_npi_')}([{listing(data)}])"
)
template("_np_atleast_1d _np_atleast_2d _np_atleast_3d")(
    lambda arys, call: [f"torch.{call.op.name.removeprefix('_np_')}({each})" for each in arys]
)


def _split(data: Value, axis: int, squeeze_axis: bool, outs: list[Value], text: str) -> Value | str | list[str]:
    if not squeeze_axis:
        return text if outs[1:] else data
    if data.ndim == 1 and outs[0].ndim:
        return f"{data}.split(1)" if outs[1:] else data
    return f"{data}.unbind({axis})" if outs[1:] else f"{data}.squeeze({axis})"


@template("SliceChannel")
def _(data: Value, num_outputs: int, axis: int, squeeze_axis: bool, outs: list[Value]) -> Any:
    return _split(data, axis, squeeze_axis, outs, f"{data}.chunk({num_outputs}, dim={axis})")


@template("_split_v2 _npi_hsplit _npi_dsplit")
def _(data: Value, indices: Shape, axis: int, squeeze_axis: bool, sections: int, outs: list[Value]) -> Any:
    axis = axis if data.ndim > 1 else 0
    return _split(
        data, axis, squeeze_axis, outs, f"{data}.tensor_split({sections or literal(indices[1:])}, dim={axis})"
    )
