"""Sums, extremes, norms, rankings and softmax."""

from typing import Any

from relight._core.ops.call import Call
from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._core.types.errors import UnsupportedError
from relight._core.types.shapes import Shape
from relight._export.source.literals import cast, keywords, listing, literal, number
from relight._export.source.program import Value
from relight._export.source.registry import template
from relight._export.source.templates.common import axes_text, converted, in_dtype, shape_of, truth, with_rank
from relight._export.source.translation import Translator
from relight._ops.numpy.reductions import axes_of
from relight._ops.tensor.reductions import reduced_axes

_METHODS = {"max": "amax", "min": "amin", "nanprod": "prod", "square_sum": "sum"}


def _reduced(operand: str, ndim: int, method: str, axes: Shape, keepdims: bool, out: Value, more: str = "") -> str:
    if not axes:
        return f"{operand}.unsqueeze(0).{method}(0{more})"
    if method == "prod":  # It takes one axis at a time.
        text = operand + "".join(f".prod({axis}{keywords(keepdim=(keepdims, False))})" for axis in sorted(axes)[::-1])
    else:
        text = f"{operand}.{method}({axes_text(axes)}{more}{keywords(keepdim=(keepdims, False))})"
    return with_rank(text, ndim if keepdims else ndim - len(axes), out)


@template("sum mean nansum prod nanprod max min _square_sum")
def _(data: Value, axis: Shape | None, keepdims: bool, exclude: bool, call: Call, out: Value) -> str:
    name = call.op.name.lstrip("_")
    operand = {"nanprod": f"{data}.nan_to_num(1.0, torch.inf, -torch.inf)", "square_sum": f"({data} ** 2)"}.get(name)
    if name == "mean" and not data.dtype.is_float:
        operand = cast(data, dtypes.float64)
    text = _reduced(
        operand or f"{data}", data.ndim, _METHODS.get(name, name), reduced_axes(data.ndim, axis, exclude), keepdims, out
    )
    return text if out.dtype.is_float or name in ("max", "min") else cast(text, out.dtype)


@template("_np_sum _np_prod _npi_mean _npi_var _npi_std _np_max _np_min")
def _(a: Value, axis: Shape | None, keepdims: bool, call: Call, out: Value) -> str:
    name, initial = call.op.name.split("_")[-1], call.attrs.get("initial")
    is_fractional = name in ("mean", "var", "std") and not out.dtype.is_float
    operand = in_dtype(a, dtypes.float64 if is_fractional else out.dtype)
    more = f", correction={call.attrs['ddof']}" if "ddof" in call.attrs else ""
    text = _reduced(operand, a.ndim, _METHODS.get(name, name), axes_of(a.ndim, axis), keepdims, out, more)
    if initial is not None and name in ("sum", "prod"):
        text += f" {'+' if name == 'sum' else '*'} {number(initial, out.dtype)}"
    return text if out.dtype.is_float or name in ("max", "min") else cast(text, out.dtype)


@template("_np_all _np_any")
def _(data: Value, axis: Shape | None, keepdims: bool, call: Call, out: Value) -> str:
    return _reduced(truth(data), data.ndim, call.op.name[-3:], axes_of(data.ndim, axis), keepdims, out)


@template("moments")
def _(data: Value, axes: Shape | None, keepdims: bool, out: Value) -> list[str]:
    over = f"{data}", data.ndim
    axes = reduced_axes(data.ndim, axes)
    return [_reduced(*over, "mean", axes, keepdims, out), _reduced(*over, "var", axes, keepdims, out, ", correction=0")]


@template("norm")
def _(data: Value, ord: int, axis: Shape | None, keepdims: bool, out: Value) -> str:
    axes, dtype = reduced_axes(data.ndim, axis), out.dtype if out.dtype.is_float else dtypes.float64
    settings = keywords(ord=(ord, 2), dim=(axes[0] if len(axes) == 1 else axes, None), keepdim=(keepdims, False))
    text = f"torch.linalg.vector_norm({in_dtype(data, dtype)}{settings})"
    return with_rank(text if dtype is out.dtype else cast(text, out.dtype), data.ndim - len(axes) * (not keepdims), out)


@template("_npi_norm")
def _(data: Value, ord: float, axis: Shape | None, keepdims: bool, flag: int, out: Value) -> str:
    axes = axes_of(data.ndim, axis)
    is_matrix = len(axes) == 2 and flag not in (-2, 1)
    settings = keywords(
        ord=("nuc" if is_matrix and flag == 2 else ord, None), dim=(axes, ()), keepdim=(keepdims, False)
    )
    return f"torch.linalg.{'matrix' if is_matrix else 'vector'}_norm({in_dtype(data, out.dtype)}{settings})"


@template("_np_cumsum")
def _(a: Value, axis: int | None, out: Value) -> str:
    text = f"{in_dtype(a, out.dtype)}{'.flatten()' * (axis is None)}.cumsum({axis or 0})"
    return text if out.dtype.is_float else cast(text, out.dtype)


template("_npi_diff")(lambda a, n, axis: f"{a}.diff({n}, dim={axis})")
template("_np_trace")(lambda data, offset, axis1, axis2: f"{data}.diagonal({offset}, {axis1}, {axis2}).sum(-1)")

# Rankings.


@template("argmax argmin _npi_argmax _npi_argmin")
def _(code: Translator, data: Value, axis: int | None, keepdims: bool, call: Call, out: Value) -> Value:
    operand = cast(data, dtypes.uint8) if data.dtype is dtypes.bool_ else data
    text = f"{operand}.{call.op.name[-6:]}({'' if axis is None else f'{axis}' + keywords(keepdim=(keepdims, False))})"
    ndim = 0 if axis is None else data.ndim - (not keepdims)
    return converted(code, with_rank(text, ndim, out), dtypes.int64, out, "indices")


template("argmax_channel")(lambda code, data, out: converted(code, f"{data}.argmax(1)", dtypes.int64, out, "indices"))


def _along(data: Value, axis: int | None) -> tuple[str, int]:
    return (f"{data}.flatten()", 0) if axis is None else (f"{data}", axis)


@template("sort")
def _(data: Value, axis: int | None, is_ascend: bool) -> str:
    return "{}.sort({}{}).values".format(*_along(data, axis), keywords(descending=(not is_ascend, False)))


@template("argsort")
def _(code: Translator, data: Value, axis: int | None, is_ascend: bool, out: Value) -> Value:
    text = "{}.argsort(dim={}{}, stable=True)".format(*_along(data, axis), keywords(descending=(not is_ascend, False)))
    return converted(code, text, dtypes.int64, out, "order")


@template("topk")
def _(code: Translator, data: Value, axis: int | None, k: int, ret_typ: str, is_ascend: bool, outs: list[Value]) -> Any:
    operand, dim = _along(data, axis)
    count = k if k > 0 else f"{operand}.size({dim})"
    text = f"stable_topk({operand}, {count}{keywords(dim=(dim, -1), largest=(not is_ascend, True))})"
    values, indices = code.emit_many(text, ["values", "indices"])
    if ret_typ == "mask":
        return f"torch.zeros_like({operand}).scatter({dim}, {indices}, 1)" + f".reshape_as({data})" * (axis is None)
    indices.dtype, dtype = dtypes.int64, outs[-1].dtype
    if dtype is not dtypes.int64 and ret_typ != "value":
        indices = code.emit(cast(indices, dtype), "indices", exact=indices)
    return {"value": [values], "indices": [indices], "both": [values, indices]}[ret_typ]


# Softmax.


@template("softmax softmin log_softmax")
def _(
    code: Translator, inputs: list[Value], axis: int, temperature: Any, dtype: DType | None, call: Call, out: Value
) -> Value | str:
    data, *lengths = inputs
    scores: Any = data
    if dtype not in (None, data.dtype):
        scores = code.emit(cast(scores, out.dtype))
    if (divisor := (temperature or 1) * (-1 if call.op.name == "softmin" else 1)) != 1:
        scores = code.emit(f"{scores} / {literal(divisor)}")
    if lengths:
        lengths[0].hint = lengths[0].hint or "lengths"
        return f"masked_softmax({listing([scores, *lengths])}{keywords(dim=(axis, -1))})"
    layer = code.layer("nn.LogSoftmax" if call.op.name == "log_softmax" else "nn.Softmax", dim=axis)
    return code.emit(f"{layer}({scores})", twin=shape_of(scores))


template("SoftmaxActivation")(
    lambda code, data, mode: f"{code.layer('nn.Softmax', dim=1 if mode == 'channel' else -1)}({data})"
)
template("softmax_cross_entropy")(
    lambda data, label: f'F.cross_entropy({data}, {in_dtype(label, dtypes.int64)}, reduction="sum").reshape(1)'
)


@template("CTCLoss")
def _(data: Value, label: Value, data_lengths: Value | None, label_lengths: Value | None, blank_label: str) -> str:
    if not data.dtype.is_float:
        raise UnsupportedError(f"its scores are {data.dtype}.")
    lengths = {"steps": data_lengths, "lengths": label_lengths}
    given = "".join(f", {name}={value}" for name, value in lengths.items() if value)
    return f"ctc_loss({data}, {label}{given}{keywords(blank_last=(blank_label == 'last', False))})"
