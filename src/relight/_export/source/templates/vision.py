"""Resizing, warping, and the operators of detectors."""

from typing import Any

from relight._core.ops.call import Call
from relight._core.types.errors import UnsupportedError
from relight._core.types.shapes import Shape
from relight._export.source import library
from relight._export.source.literals import listing, literal, per_axis
from relight._export.source.program import Value
from relight._export.source.registry import template
from relight._export.source.templates.common import shape_of
from relight._export.source.templates.layers import convolved
from relight._export.source.translation import Translator
from relight._ops.nn.convolution import Geometry


def _helper(name: str, inputs: list[Any], **settings: Any) -> str:
    """Return the call of a helper, with those of the settings that are not its defaults."""
    usual = library.defaults(name)
    given = {key: value for key, value in settings.items() if key not in usual or literal(value) != literal(usual[key])}
    return f"{name}({listing(inputs)}{''.join(f', {key}={literal(value)}' for key, value in given.items())})"


# Resizing and warping.


@template("UpSampling")
def _(code: Translator, inputs: list[Value], scale: int, sample_type: str, multi_input_mode: str) -> str:
    first, *others = inputs
    if sample_type == "bilinear":
        kernel, pad = 2 * scale - scale % 2, scale // 2
        geometry = Geometry((kernel,) * 2, (scale,) * 2, (pad,) * 2, (1, 1), others[0].shape[0], False)
        return convolved(code, first, others[0], None, geometry, (0, 0))
    mode = "nearest" if scale.bit_count() == 1 else "nearest-exact"  # The first rounds `1 / scale`.
    text = f"{code.layer('nn.Upsample', scale_factor=scale, mode=mode)}({first})"
    if not others:
        return text
    large = code.emit(text)
    parts = [large, *(f'F.interpolate({each}, {large}.shape[2:], mode="nearest-exact")' for each in others)]
    return f"torch.cat([{listing(parts)}], dim=1)" if multi_input_mode == "concat" else " + ".join(map(format, parts))


def _new_size(size: str, mode: str, wanted: int, scale: float | None) -> str:
    if mode.startswith("to_"):
        return f"{size} {'+' if mode.endswith('up') else '-'} {f'({size} + 1)' if 'odd' in mode else size} % 2"
    if scale is None:
        return str(wanted)
    odd = f" - {size} % 2" if mode == "odd_scale" else ""
    scaled = f"({size}{odd}) * {int(scale)}" if scale == int(scale) else f"scaled_size({size}{odd}, {literal(scale)})"
    return scaled + odd.replace("-", "+")


@template("_contrib_BilinearResize2D")
def _(code: Translator, data: Value, like: Value | None, mode: str, align_corners: bool, call: Call) -> str:
    sides = [(call.attrs[name], call.attrs[f"scale_{name}"]) for name in ("height", "width")]
    if (
        mode == "size"
        and all(scale is None for _, scale in sides)
        and (align_corners or 1 not in (sides[0][0], sides[1][0]))
    ):
        size = per_axis((sides[0][0], sides[1][0]))
        return f"{code.layer('nn.Upsample', size=size, mode='bilinear', align_corners=align_corners)}({data})"
    sizes = [_new_size(f"{data}.size({axis})", mode, *side) for axis, side in enumerate(sides, 2)]
    new = f"{shape_of(like)}.shape[2:]" if like else f"({listing(sizes)})"
    if align_corners:
        return f'F.interpolate({data}, {new}, mode="bilinear", align_corners=True)'
    return f"resize_bilinear({data}, {new})"


def _affine_grid(matrices: Value, sizes: Shape) -> str:
    return f"F.affine_grid({matrices}.reshape(-1, 2, 3), [{matrices}.size(0), 1, {listing(sizes)}], align_corners=True)"


@template("GridGenerator")
def _(data: Value, transform_type: str, target_shape: Shape) -> str:
    return f"{_affine_grid(data, target_shape)}.movedim(-1, 1)" if transform_type == "affine" else f"flow_grid({data})"


template("BilinearSampler")(lambda data, grid: f"F.grid_sample({data}, {grid}.movedim(1, -1), align_corners=True)")
template("SpatialTransformer")(
    lambda data, loc, target_shape: f"F.grid_sample({data}, {_affine_grid(loc, target_shape)}, align_corners=True)"
)
template("Correlation")(lambda inputs, call: _helper("correlation", inputs, **call.attrs))


@template("_contrib_DeformableConvolution _contrib_ModulatedDeformableConvolution")
def _(code: Translator, inputs: list[Value], weight: Value, bias: Value | None, call: Call) -> str:
    geometry, given = Geometry.of(call), inputs[: inputs.index(weight)]
    if geometry.channels_last or not weight.weight or (bias and not bias.weight):
        raise UnsupportedError("it can be written only with its channels first, and with weights of its own.")
    layer = code.layer(
        "DeformableConv2d",
        {"weight": weight.weight, "bias": bias.weight if bias else None},
        in_channels=weight.shape[1] * geometry.groups,
        out_channels=weight.shape[0],
        kernel_size=per_axis(geometry.kernel),
        stride=per_axis(geometry.stride),
        padding=per_axis(geometry.pad),
        dilation=per_axis(geometry.dilate),
        groups=geometry.groups,
        bias=bool(bias),
    )
    return f"{layer}({listing(given)})"


# Boxes.


@template("_contrib_box_nms")
def _(code: Translator, data: Value, call: Call) -> Value:
    data.hint = data.hint or "candidates"
    return code.emit(_helper("box_nms", [data], **call.attrs), "detections")


@template("_contrib_box_iou")
def _(lhs: Value, rhs: Value, format: str, out: Value) -> str:
    first, second = (f"to_corners({each})" if format == "center" else each for each in (lhs, rhs))
    text = f"box_iou({first}[...{', None' * (rhs.ndim - 1)}, :], {second})"
    return text if lhs.ndim + rhs.ndim > 2 or not out.ndim else f"{text}.reshape(1)"


@template("_contrib_box_decode")
def _(code: Translator, data: Value, anchors: Value, clip: float, format: str, call: Call) -> Value:
    data.hint, anchors.hint = data.hint or "offsets", anchors.hint or "anchors"
    stds = tuple(call.attrs[f"std{at}"] for at in range(4))
    operands = [data, anchors if format == "center" else f"to_centers({anchors})"]
    return code.emit(_helper("box_decode", operands, stds=stds, clip=clip if clip > 0 else None), "boxes")


@template("_contrib_MultiBoxPrior")
def _(code: Translator, data: Value, call: Call) -> Value:
    return code.emit(_helper("multibox_prior", [shape_of(data)], **call.attrs), "anchors")


@template("_contrib_MultiBoxDetection")
def _(code: Translator, inputs: list[Value], call: Call) -> Value:
    return code.emit(_helper("multibox_detection", inputs, **call.attrs), "detections")


@template("_contrib_Proposal _contrib_MultiProposal")
def _(code: Translator, inputs: list[Value], call: Call) -> list[Value]:
    settings = {name.removeprefix("rpn_"): value for name, value in call.attrs.items() if name != "output_score"}
    return code.emit_many(_helper("propose_regions", inputs, **settings), ["rois", "scores"])[: call.visible]


template("_contrib_ROIAlign")(lambda inputs, call: _helper("roi_align", inputs, **call.attrs))
template("ROIPooling")(lambda inputs, call: _helper("roi_pool", inputs, **call.attrs))
template("_contrib_PSROIPooling")(lambda inputs, call: _helper("position_sensitive_pool", inputs, **call.attrs))
