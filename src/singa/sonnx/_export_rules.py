"""The nodes, in opset 11, for each of `autograd`'s operators. The walk casts each result to the recorded dtype."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relight._engine import normalize_axes, normalize_axis
from relight._engine.onnx import to_proto
from singa import autograd
from singa._formulas.networks import EPSILON
from singa.sonnx._writer import Edge, Writer


class Site:
    """One operator that is being exported. `held` gives the value of a tensor or an array among its attributes."""

    def __init__(self, writer: Writer, step: Any, inputs: list[Edge], held: Callable[..., Edge]) -> None:
        self.writer, self.step, self.inputs, self.held = writer, step, inputs, held
        self.node, self.cast = writer.node, writer.cast
        self.shapes = [spec.shape for spec in step._input_specs]
        self.shape, self.dtype = step._output_specs[0].shape, np.dtype(step._output_specs[0].dtype.numpy)

    def alike(self) -> list[Edge]:
        """Return the inputs in the dtype of the output."""
        return [self.cast(each, self.dtype) for each in self.inputs]

    def floats(self) -> list[Edge]:
        """Return the inputs in one float dtype, for the many nodes that take no integers in this opset."""
        return [self.cast(each, self.dtype if self.dtype.kind == "f" else np.float32) for each in self.inputs]

    def vector(self, x: Edge, shape: Sequence[int]) -> Edge:
        """Return a parameter, which SINGA accepts in any shape, as a vector."""
        return x if len(shape) == 1 else self.node("Reshape", x, [-1])

    def at_least_1d(self, x: Edge, ndim: int) -> Edge:
        """Give SINGA's shape (1,) to a result that has no axes in ONNX."""
        return x if ndim else self.node("Reshape", x, [1])

    def indices(self, x: Edge) -> Edge:
        """Return indices, which SINGA accepts as floats too."""
        return self.cast(x, np.int64)


Export = Callable[[Site], Edge | list[Edge]]
EXPORTS: dict[type, Export] = {}


def exports(*kinds: type) -> Callable[[Export], Export]:
    """Register a function as the rule of some operators."""

    def register(function: Export) -> Export:
        EXPORTS.update(dict.fromkeys(kinds, function))
        return function

    return register


def _plain(op_type: str, operands: Callable[[Site], list[Edge]], **settings: str) -> Export:
    """Return the rule of one node. `settings` maps each of its attributes to one of the operator's."""
    kinds = {"alpha": float, "beta": float, "gamma": float, "axis": int, "blocksize": int, "mode": str}
    return lambda site: site.node(
        op_type, *operands(site), **{name: kinds[name](getattr(site.step, ours)) for name, ours in settings.items()}
    )


def _exact_for_integers(rule: Export) -> Export:
    return lambda site: rule(site) if site.dtype.kind == "f" else site.inputs[0]


def _logical(op_type: str) -> Export:
    return lambda site: site.node(op_type, *[site.cast(each, bool) for each in site.inputs])


def _comparison(op_type: str) -> Export:
    return lambda site: site.node(op_type, *site.alike(), dtype=bool)


def _extreme(op_type: str, comparison: str) -> Export:
    def of_integers(site: Site, a: Edge, b: Edge) -> Edge:
        return site.node("Where", site.node(comparison, a, b, dtype=bool), a, b, dtype=a.dtype)

    def rule(site: Site) -> Edge:
        if site.dtype.kind == "f":
            return site.node(op_type, *site.alike())
        return functools.reduce(functools.partial(of_integers, site), site.inputs)

    return rule


_OF_FLOATS = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Mean Pow Reciprocal Sigmoid Sin Sinh Sqrt Tan Tanh"
EXPORTS.update(
    {
        **{getattr(autograd, name): _plain(name, Site.floats) for name in _OF_FLOATS.split()},
        **{getattr(autograd, name): _plain(name, Site.alike) for name in "Abs Add Div Identity Mul Sign Sub".split()},
        **{getattr(autograd, name): _logical(name) for name in ("And", "Or", "Xor", "Not")},
        **{getattr(autograd, name): _comparison(name) for name in ("Less", "Greater", "Equal")},
        autograd.Ceil: _exact_for_integers(_plain("Ceil", Site.alike)),
        autograd.Floor: _exact_for_integers(_plain("Floor", Site.alike)),
        autograd.Rounde: _exact_for_integers(_plain("Round", Site.alike)),
        autograd.Min: _extreme("Min", "Less"),
        autograd.Max: _extreme("Max", "Greater"),
        autograd.Negative: _plain("Neg", Site.alike),
        autograd.ReLU: _plain("Relu", Site.floats),
        autograd.SoftPlus: _plain("Softplus", Site.floats),
        autograd.SoftSign: _plain("Softsign", Site.floats),
        autograd.LeakyRelu: _plain("LeakyRelu", Site.floats, alpha="a"),
        autograd.Elu: _plain("Elu", Site.floats, alpha="alpha"),
        autograd.SeLU: _plain("Selu", Site.floats, alpha="alpha", gamma="gamma"),
        autograd.HardSigmoid: _plain("HardSigmoid", Site.floats, alpha="alpha", beta="gamma"),
        autograd.Concat: _plain("Concat", Site.alike, axis="axis"),
        autograd.Flatten: _plain("Flatten", Site.alike, axis="axis"),
        autograd.DepthToSpace: _plain("DepthToSpace", Site.floats, blocksize="blocksize", mode="mode"),
        autograd.Cast: lambda site: site.inputs[0],
        autograd.Shape: lambda site: site.node("Shape", site.inputs[0], dtype=np.int64),
        autograd.NonZero: lambda site: site.node("NonZero", site.cast(site.inputs[0], bool), dtype=np.int64),
        autograd.Reshape: lambda site: site.node("Reshape", site.inputs[0], site.step.shape),
        autograd.Dropout: lambda site: site.node(
            "Dropout", *site.floats(), ratio=min(site.step.ratio, 1 - 2**-24) * 1.0
        ),
        autograd.Embedding: lambda site: site.node("Gather", site.inputs[1], site.indices(site.inputs[0])),
    }
)


@exports(autograd.Sum)
def _sum(site: Site) -> Edge:
    if site.dtype.kind == "f":
        return site.node("Sum", *site.alike())
    return functools.reduce(functools.partial(site.node, "Add"), site.inputs)


@exports(autograd.Round)
@_exact_for_integers
def _round(site: Site) -> Edge:
    # ONNX rounds halves to even. Adding a half first would round up the float just below one half.
    node, x = site.node, site.inputs[0]
    size = node("Abs", x)
    whole = node("Floor", size)
    up = node("Not", node("Less", node("Sub", size, whole), 0.5, dtype=bool))
    return node("Mul", node("Sign", x), node("Add", whole, site.cast(up, x.dtype)))


@exports(autograd.Clip)
def _clip(site: Site) -> Edge:
    low, high = site.step.min, site.step.max
    return site.node("Clip", *site.floats(), -math.inf if low is None else low, math.inf if high is None else high)


@exports(autograd.PRelu)
def _prelu(site: Site) -> Edge:
    x, slope = site.floats()
    return site.node("PRelu", x if site.shapes[0] == site.shape else site.node("Expand", x, site.shape), slope)


@exports(autograd.Where)
def _where(site: Site) -> Edge:
    return site.node("Where", site.cast(site.held(site.step.condition), bool), *site.alike(), dtype=site.dtype)


@exports(autograd.Transpose)
def _transpose(site: Site) -> Edge:
    order = list(normalize_axes(tuple(site.step.perm), len(site.shape))) if site.step.perm else None
    return site.node("Transpose", site.inputs[0], perm=order)


@exports(autograd.Squeeze)
def _squeeze(site: Site) -> Edge:
    axes = site.step.axis or [axis for axis, size in enumerate(site.shapes[0]) if size == 1]
    return site.inputs[0] if site.shape == site.shapes[0] else site.node("Squeeze", site.inputs[0], axes=axes)


@exports(autograd.Unsqueeze)
def _unsqueeze(site: Site) -> Edge:
    places = site.step._places(len(site.shapes[0]))
    return site.node("Unsqueeze", site.inputs[0], axes=places) if places else site.inputs[0]


@exports(autograd.Expand)
def _expand(site: Site) -> Edge:
    if repeats := site.step._repeats(site.shapes[0]):
        return site.node("Expand", site.node("Tile", site.inputs[0], repeats), site.shape)
    return site.node("Expand", site.inputs[0], site.step.shape)


@exports(autograd.Split)
def _split(site: Site) -> list[Edge]:
    axis, count = site.step.axis, len(site.step.parts)
    rest = site.shapes[0][axis] - sum(site.step.parts)
    parts = site.step.parts + [rest] * (rest > 0)
    return site.writer.several("Split", site.inputs, len(parts), axis=axis, split=parts)[:count]


@exports(autograd.Slice)
def _slice(site: Site) -> Edge:
    step, x, sizes = site.step, site.inputs[0], list(site.shapes[0])
    # An axis may come twice, which one node does not allow.
    for start, end, axis, stride in zip(step.starts, step.ends, step.axes, step.steps, strict=True):
        # Going backwards from before the first element gives nothing in Python, and that element in ONNX.
        bounds = (0, 0) if stride < 0 and start < -sizes[axis] else (start, end)
        x = site.node("Slice", x, *[[max(min(each, 2**63 - 1), -(2**63))] for each in bounds], [axis], [stride])
        sizes[axis] = len(range(sizes[axis])[start:end:stride])
    return x


@exports(autograd.Gather)
def _gather(site: Site) -> Edge:
    indices = site.held(site.step._wrapped(site.shapes[0]))
    return site.node("Gather", site.inputs[0], site.indices(indices), axis=site.step.axis)


@exports(autograd.ScatterElements)
def _scatter(site: Site) -> Edge:
    indices, updates = site.indices(site.held(site.step.indices)), site.cast(site.held(site.step.updates), site.dtype)
    return site.node("ScatterElements", site.inputs[0], indices, updates, axis=site.step.axis)


@exports(autograd.Tile)
def _tile(site: Site) -> Edge:
    x, added = site.inputs[0], list(range(len(site.shape) - len(site.shapes[0])))
    repeats = site.step.repeats + [1] * (len(site.shape) - len(site.step.repeats))
    return site.node("Tile", site.node("Unsqueeze", x, axes=added) if added else x, repeats)


def _taken(site: Site, places: Callable[[int, Any], Any]) -> Edge:
    """Rearrange each axis that changes size. `places` maps its number and its indices to those that are wanted."""
    x = site.inputs[0]
    for axis, (old, new) in enumerate(zip(site.shapes[0], site.shape, strict=True)):
        x = x if old == new else site.node("Gather", x, places(axis, np.arange(old)).tolist(), axis=axis)
    return x


@exports(autograd.Pad)
def _pad(site: Site) -> Edge:
    step, widths = site.step, np.zeros((2, len(site.shape)), int)
    widths[:, : len(step.pads) // 2] = np.reshape(step.pads, (2, -1))
    if step.mode == "reflect" and any(widths.max(0) >= site.shapes[0]):  # Runtimes reflect only once.
        return _taken(site, lambda axis, indices: np.pad(indices, widths[:, axis], "reflect"))
    return site.node("Pad", site.inputs[0], widths.ravel().tolist(), step.constant, mode=step.mode)


@exports(autograd.UpSample)
def _upsample(site: Site) -> Edge:
    factors = site.step.scales + [1] * (len(site.shape) - len(site.step.scales))
    region, scales = site.writer.constant([], np.float32), site.writer.constant(factors, np.float32)
    settings: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return site.node("Resize", site.inputs[0], region, scales, mode="nearest", **settings)


@exports(autograd.SpaceToDepth)
def _space_to_depth(site: Site) -> Edge:
    y = site.node("SpaceToDepth", *site.floats(), blocksize=site.step.blocksize)
    order = np.arange(site.shape[1]).reshape(-1, site.shapes[0][1]).T.ravel().tolist()
    return site.node("Gather", y, order, axis=1) if site.step.mode == "CRD" else y


@exports(autograd.ReduceSum, autograd.ReduceMean)
def _reduce(site: Site) -> Edge:
    step, ndim = site.step, len(site.shapes[0])
    if step.axes == []:
        return site.inputs[0]
    y = site.node(type(step).__name__, *site.alike(), axes=step.axes or None, keepdims=int(bool(step.keepdims)))
    return y if step.keepdims else site.at_least_1d(y, ndim - len(step.axes or range(ndim)))


@exports(autograd.OneHot)
def _one_hot(site: Site) -> Edge:
    step, values = site.step, site.writer.constant([*map(float, site.step.values)], np.float32)
    indices = site.node("Mod", site.indices(site.inputs[0]), step.depth)
    return site.node("OneHot", indices, step.depth, values, dtype=np.float32, axis=step.axis)


@exports(autograd.ConstantOfShape)
def _constant_of_shape(site: Site) -> Edge:
    value = to_proto(np.array([site.step.value], np.float32))
    return site.node("ConstantOfShape", site.indices(site.inputs[0]), dtype=np.float32, value=value)


@exports(autograd.Matmul)
def _matmul(site: Site) -> Edge:
    return site.at_least_1d(site.node("MatMul", *site.alike()), sum(map(len, site.shapes)) - 2)


@exports(autograd.Gemm)
def _gemm(site: Site) -> Edge:
    step, (a, b, *c) = site.step, site.floats()
    if len(site.shapes[0]) == 2 == len(site.shapes[1]) == len(site.shape):
        flags: dict[str, Any] = {"transA": int(bool(step.transA)), "transB": int(bool(step.transB))}
        return site.node("Gemm", a, b, *c, alpha=float(step.alpha), beta=float(step.beta), **flags)
    a, b = (site.node("Transpose", x) if flag else x for x, flag in ((a, step.transA), (b, step.transB)))
    y = site.node("Mul", site.at_least_1d(site.node("MatMul", a, b), sum(map(len, site.shapes[:2])) - 2), step.alpha)
    return site.node("Add", y, site.node("Mul", c[0], step.beta)) if c else y


@exports(autograd.AddBias)
def _add_bias(site: Site) -> Edge:
    x, b = site.alike()
    return site.node("Add", x, site.node("Reshape", b, [-1, 1]) if site.step.axis else site.vector(b, site.shapes[1]))


@exports(autograd.SoftMax)
def _softmax(site: Site) -> Edge:
    ndim = len(site.shape)
    return site.node("Softmax", *site.floats(), axis=0 if ndim == 1 else normalize_axis(site.step.axis, ndim))


@exports(autograd.CosSim)
def _cosine(site: Site) -> Edge:
    node, (a, b) = site.node, site.floats()
    dot, *squares = (node("ReduceSum", node("Mul", *pair), axes=[-1], keepdims=0) for pair in ((a, b), (a, a), (b, b)))
    y = node("Div", dot, node("Mul", *[node("Sqrt", each) for each in squares]))
    return site.at_least_1d(y, max(map(len, site.shapes)) - 1)


@exports(autograd.GlobalAveragePool)
def _global_average_pool(site: Site) -> Edge:
    x, ndim = site.alike()[0], len(site.shape)
    if ndim < 3:
        return x
    if site.step.data_format == "channels_first":
        return site.node("GlobalAveragePool", x)
    return site.node("ReduceMean", x, axes=list(range(1, ndim - 1)))


def _window(step: Any) -> dict[str, Any]:
    window, (top, bottom, left, right) = step.handle._window(), step.odd_padding
    pads = np.add(window["pad"] * 2, [top, left, bottom, right]).tolist()
    return {"kernel_shape": window["kernel"], "strides": window["stride"], "pads": pads}


@exports(autograd._Conv2d)
def _conv(site: Site) -> Edge:
    handle, (x, w, *b) = site.step.handle, site.floats()
    b = [site.vector(b[0], site.shapes[2])] if b and handle.bias_term else []
    gaps = handle.dilation_h, handle.dilation_w
    return site.node("Conv", x, w, *b, **_window(site.step), dilations=gaps, group=handle.group)


@exports(autograd._Pooling2d)
def _pool(site: Site) -> Edge:
    op_type = "MaxPool" if site.step.handle.is_max_pooling else "AveragePool"
    return site.node(op_type, *site.floats(), **_window(site.step))


@exports(autograd._BatchNorm2d)
def _batch_norm(site: Site) -> Edge:
    step, x = site.step, site.cast(site.inputs[0], np.float32)
    layer = site.inputs[1].name.removesuffix("scale")
    running = {"running_mean": step.running_mean, "running_var": step.running_var}
    parameters = [*site.inputs[1:], *[site.held(raw, layer + name) for name, raw in running.items()]]
    shapes = [*site.shapes[1:], *[raw.shape() for raw in running.values()]]
    vectors = [site.cast(site.vector(*pair), np.float32) for pair in zip(parameters, shapes, strict=True)]
    # ONNX weights the old value, and SINGA the new batch.
    return site.node("BatchNormalization", x, *vectors, epsilon=EPSILON, momentum=1 - step.handle.factor)
