"""Dense layers, convolutions, pooling, normalisation and dropout.

A layer whose weights are the model's own is a module. One whose weights are computed is a call of `F`.
"""

from collections.abc import Callable
from typing import Any

import torch

from relight._core.ops.call import Call
from relight._core.types import dtypes
from relight._core.types.errors import UnsupportedError
from relight._core.types.shapes import Shape, normalize_axes
from relight._export.source.literals import cast, keywords, listing, literal, per_axis
from relight._export.source.program import Value, Weight
from relight._export.source.registry import template
from relight._export.source.templates.common import axes_text
from relight._export.source.templates.shapes import flattened
from relight._export.source.translation import Translator
from relight._ops.nn.convolution import Geometry
from relight._ops.nn.pooling import Settings


def _held(**values: Value | None) -> dict[str, Weight]:
    """Return the weights for a module, or nothing unless all of these that are given are parameters."""
    weights = {name: value.weight for name, value in values.items() if value}
    found = {name: weight for name, weight in weights.items() if weight and weight.kind != "buffer"}
    return found if len(found) == len(weights) else {}


def _on_axis(apply: Callable[[str], str], data: object, axis: int, wanted: int) -> str:
    """Apply a layer that needs its channels on another axis."""
    return (
        apply(f"{data}")
        if axis == wanted
        else f"{apply(f'{data}.movedim({axis}, {wanted})')}.movedim({wanted}, {axis})"
    )


@template("FullyConnected")
def _(code: Translator, data: Value, weight: Value, bias: Value | None, flatten: bool) -> str:
    rows = flattened(code, data) if flatten else data
    rows = code.emit(rows) if isinstance(rows, str) else rows
    if (weights := _held(weight=weight, bias=bias)) and (bias is None or bias.ndim == 1):
        outputs, inputs = weight.shape
        return f"{code.layer('nn.Linear', weights, in_features=inputs, out_features=outputs, bias=bool(bias))}({rows})"
    return f"F.linear({rows}, {weight}{f', {bias}' + '.flatten()' * (bias.ndim != 1) if bias else ''})"


# Convolutions.


def convolved(
    code: Translator, data: Value, weight: Value, bias: Value | None, geometry: Geometry, extra: Shape | None
) -> str:
    """Return a convolution, or with `extra` sizes for the far ends of its output a transposed one."""
    settings: dict[str, Any] = {
        "stride": (per_axis(geometry.stride), 1),
        "padding": (per_axis(geometry.pad), 0),
        **({} if extra is None else {"output_padding": (per_axis(extra), 0)}),
        "dilation": (per_axis(geometry.dilate), 1),
        "groups": (geometry.groups, 1),
    }
    weights, rank, axis = _held(weight=weight, bias=bias), len(geometry.kernel), -1 if geometry.channels_last else 1
    if not weights or (geometry.channels_last and weights["weight"].is_tied):
        function = f"F.conv{'' if extra is None else '_transpose'}{rank}d"
        operands = listing([f"{weight}.movedim(-1, 1)" if geometry.channels_last else weight, *filter(None, [bias])])
        return _on_axis(lambda x: f"{function}({x}, {operands}{keywords(**settings)})", data, axis, 1)
    if geometry.channels_last:
        weights["weight"] = code.rearranged(weights["weight"], "", weights["weight"].tensor.movedim(-1, 1))
    first, second = weights["weight"].tensor.shape[:2]
    inputs, outputs = (second * geometry.groups, first) if extra is None else (first, second * geometry.groups)
    layer = code.layer(
        f"nn.Conv{'' if extra is None else 'Transpose'}{rank}d",
        weights,
        in_channels=inputs,
        out_channels=outputs,
        kernel_size=per_axis(geometry.kernel),
        **{name: value for name, (value, _) in settings.items()},
        bias=bool(bias),
    )
    return _on_axis(lambda x: f"{layer}({x})", data, axis, 1)


template("Convolution Convolution_v1")(
    lambda code, data, weight, bias, call: convolved(code, data, weight, bias, Geometry.of(call), None)
)


@template("Deconvolution")
def _(
    code: Translator, data: Value, weight: Value, bias: Value | None, adj: Shape, target_shape: Shape, call: Call
) -> str:
    geometry = Geometry.of(call)
    zeros = (0,) * len(geometry.kernel)
    if not any(target_shape):
        return convolved(code, data, weight, bias, geometry, adj or zeros)
    whole = code.emit(convolved(code, data, weight, bias, geometry._replace(pad=zeros), zeros))
    sizes = enumerate(target_shape, 1 if geometry.channels_last else 2)
    return f"{whole}" + "".join(f".narrow({at}, ({whole}.size({at}) - {size - 1}) // 2, {size})" for at, size in sizes)


@template("im2col col2im")
def _(data: Value, call: Call) -> str:
    geometry = Geometry.of(call)
    if len(geometry.kernel) != 2:
        raise UnsupportedError("PyTorch has it only for images.")
    window = keywords(
        dilation=(per_axis(geometry.dilate), 1),
        padding=(per_axis(geometry.pad), 0),
        stride=(per_axis(geometry.stride), 1),
    )
    start = f"F.unfold({data}" if call.op.name == "im2col" else f"F.fold({data}, {literal(call.attrs['output_size'])}"
    return f"{start}, {literal(per_axis(geometry.kernel))}{window})"


# Pooling.


@template("Pooling Pooling_v1")
def _(code: Translator, data: Value, pool_type: str, call: Call) -> str:
    settings, power = Settings.of(call, data.ndim), call.attrs.get("p_value")
    axis = -1 if settings.channels_last else 1
    if pool_type == "lp" and power:
        sums = code.emit(_on_axis(_pooling(code, data, settings, "sum"), f"({data} ** {power})", axis, 1), "sums")
        return f"{sums}.sign() * {sums}.abs() ** (1 / {power})" if power % 2 else f"{sums} ** (1 / {power})"
    return _on_axis(_pooling(code, data, settings, pool_type), data, axis, 1)


def _pooling(code: Translator, data: Value, settings: Settings, kind: str) -> Callable[[str], str]:
    rank, (kernel, stride, pad) = data.ndim - 2, (settings.kernel, settings.stride, settings.pad)
    if not kernel:
        if kind == "sum":
            return lambda x: f"{x}.sum({axes_text(range(2, data.ndim))}, keepdim=True)"
        layer = code.layer(f"nn.Adaptive{kind.title()}Pool{rank}d", output_size=1)
        return lambda x: f"{layer}({x})"
    window = {"kernel_size": per_axis(kernel), "stride": per_axis(stride), "padding": per_axis(pad)}
    rounds_up = settings.convention == "full" and max(stride) > 1
    # PyTorch drops a last window that starts in the padding, and limits the padding to half a window.
    fits = all(2 * p <= k and not (rounds_up and p + s > k) for k, s, p in zip(kernel, stride, pad, strict=True))
    is_usual = fits and settings.convention != "same" and not (rank == 3 and kind != "max" and any(pad))
    if is_usual and kind == "max" and not (settings.zeros_compete and any(pad)):
        layer = code.layer(f"nn.MaxPool{rank}d", **window, ceil_mode=rounds_up)
    elif is_usual and kind == "avg" and not (settings.divisor == "kernel" and rounds_up):
        counts_padding = settings.divisor != "inside" or not any(pad)
        layer = code.layer(f"nn.AvgPool{rank}d", **window, ceil_mode=rounds_up, count_include_pad=counts_padding)
    elif is_usual and kind == "sum" and rank > 1:
        layer = code.layer(f"nn.AvgPool{rank}d", **window, ceil_mode=rounds_up, divisor_override=1)
    else:
        mode = {"max": "max_with_zeros" if settings.zeros_compete else "max", "sum": "sum"}.get(kind, settings.divisor)
        layer = code.layer(
            "Pool", mode=mode, kernel_size=kernel, stride=stride, padding=pad, convention=settings.convention
        )
    return lambda x: f"{layer}({x})"


@template("_contrib_AdaptiveAvgPooling2D")
def _(code: Translator, data: Value, output_size: Shape) -> str:
    return f"{code.layer('nn.AdaptiveAvgPool2d', output_size=per_axis(output_size or (1,)))}({data})"


# Normalisation.


@template("BatchNorm BatchNorm_v1 _contrib_SyncBatchNorm _contrib_BatchNormWithReLU")
def _(code: Translator, inputs: list[Value], eps: float, momentum: float, fix_gamma: bool, call: Call) -> list[str]:
    data, gamma, beta, mean, variance = inputs
    axis, is_global = call.attrs.get("axis", 1) % data.ndim, call.attrs["use_global_stats"]
    if data.ndim == 1:
        data, axis = code.emit(f"{data}.unsqueeze(0)"), 1
    settings = {"eps": eps, "momentum": round(1 - float(literal(momentum)), 12)}
    if not is_global:
        code.note(
            "PyTorch's batch norm updates running_var with the unbiased variance, where MXNet used the "
            "biased one, and refuses a batch with one value for each channel."
        )
    if "Sync" in call.op.name:
        code.note("To synchronise batch norms across devices again, use nn.SyncBatchNorm.convert_sync_batchnorm.")
    weights = _held(weight=gamma, bias=beta)
    if (
        weights
        and mean.weight
        and variance.weight
        and inputs[0].ndim <= 5
        and not (fix_gamma and weights["weight"].is_tied)
    ):
        if fix_gamma:
            weights["weight"] = code.rearranged(
                weights["weight"], "", torch.ones_like(weights["weight"].tensor), kind="frozen"
            )
        layer = code.layer(
            "GlobalStatsBatchNorm" if is_global else f"nn.BatchNorm{max(inputs[0].ndim - 2, 1)}d",
            weights | {"running_mean": mean.weight, "running_var": variance.weight},
            "fix_gamma" if fix_gamma else "",
            num_features=beta.shape[0],
            **settings,
        )
        text = _on_axis(lambda x: f"{layer}({x})", data, axis, 1)
    else:
        scale = f"torch.ones_like({beta})" if fix_gamma else gamma
        rest = listing([mean, variance, scale, beta, "False" if is_global else "self.training"])
        text = _on_axis(
            lambda x: f"F.batch_norm({x}, {rest}, {literal(settings['momentum'])}, {literal(eps)})", data, axis, 1
        )
    text += ".squeeze(0)" * (inputs[0].ndim == 1)
    return [code.activation("nn.ReLU", code.emit(text)) if call.op.name.endswith("ReLU") else text]


@template("LayerNorm")
def _(code: Translator, data: Value, gamma: Value, beta: Value, axis: int, eps: float) -> list[str]:
    axis = -1 if axis == data.ndim - 1 else axis
    if weights := _held(weight=gamma, bias=beta):
        layer = code.layer("nn.LayerNorm", weights, normalized_shape=gamma.shape[0], eps=eps)
        return [_on_axis(lambda x: f"{layer}({x})", data, axis, -1)]
    return [_on_axis(lambda x: f"F.layer_norm({x}, {gamma}.shape, {gamma}, {beta}, {literal(eps)})", data, axis, -1)]


@template("InstanceNorm")
def _(code: Translator, data: Value, gamma: Value, beta: Value, eps: float) -> str:
    if (weights := _held(weight=gamma, bias=beta)) and 3 <= data.ndim <= 5:
        kind = f"nn.InstanceNorm{data.ndim - 2}d"
        return f"{code.layer(kind, weights, num_features=gamma.shape[0], eps=eps, affine=True)}({data})"
    return f"group_norm({data}, {gamma}, {beta}, {literal(eps)})"


@template("GroupNorm")
def _(code: Translator, data: Value, gamma: Value, beta: Value, num_groups: int, eps: float) -> list[str]:
    if weights := _held(weight=gamma, bias=beta):
        return [f"{code.layer('GroupNorm', weights, num_groups=num_groups, eps=eps)}({data})"]
    return [f"group_norm({data}, {gamma}, {beta}, {literal(eps)})"]


@template("L2Normalization")
def _(data: Value, eps: float, mode: str) -> str:
    axes = (1,) if mode == "channel" else range(1 if mode == "instance" else 2, data.ndim)
    wide = cast(data, dtypes.float32) if data.dtype.is_half else data  # The squares would overflow.
    squares = f"({wide} ** 2)" + f".sum({axes_text(axes)}, keepdim=True)" * bool(axes)
    text = f"{data} / torch.sqrt({squares} + {literal(eps)})"
    return cast(text, data.dtype) if data.dtype.is_half else text


@template("LRN")
def _(code: Translator, data: Value, alpha: float, beta: float, knorm: float, nsize: int) -> str:
    size = nsize // 2 * 2 + 1
    layer = code.layer(
        "nn.LocalResponseNorm",
        size=size,
        alpha=alpha * size / nsize if size != nsize else alpha,
        beta=beta,
        k=float(knorm),
    )
    return f"{layer}({data})"


@template("Dropout")
def _(code: Translator, data: Value, p: float, mode: str, axes: Shape) -> Value | str:
    if not p:
        return data
    if not axes and mode == "training":
        return f"{code.layer('nn.Dropout', p=p)}({data})"
    return f"{code.layer('SharedDropout', p=p, dims=normalize_axes(axes, data.ndim), always=mode == 'always')}({data})"


# Images as they come from a decoder.

template("_image_to_tensor")(lambda data, out: f"{cast(f'{data}.movedim(-1, -3)', out.dtype)} / 255")
template("_image_flip_left_right")(lambda data: f"{data}.flip(-2)")
template("_image_flip_top_bottom")(lambda data: f"{data}.flip(-3)")
template("_image_crop")(lambda data, x, y, width, height: f"{data}[..., {y}:{y + height}, {x}:{x + width}, :]")


@template("_image_resize")
def _(data: Value, size: Shape, keep_ratio: bool, interp: int) -> str:
    if keep_ratio or interp != 1 or not data.dtype.is_float:
        raise UnsupportedError("PyTorch matches OpenCV only in resizing floats bilinearly to a given size.")
    images = f"{data}.movedim(-1, -3)" + ".unsqueeze(0)" * (data.ndim == 3)
    return f'F.interpolate({images}, ({size[-1]}, {size[0]}), mode="bilinear").movedim(1, -1)' + "[0]" * (
        data.ndim == 3
    )


@template("_image_normalize")
def _(data: Value, mean: tuple[float, ...], std: tuple[float, ...]) -> str:
    if not data.dtype.is_float:
        raise UnsupportedError(f"its images are {data.dtype}, and not floats.")
    shift, scale = (f"{data}.new_tensor({literal(each)}).reshape(-1, 1, 1)" for each in (mean, std))
    return f"({data} - {shift}) / {scale}"
