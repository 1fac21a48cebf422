"""A row or more for each function of `singa.autograd`. A row's reference is NumPy, in float64."""

import functools
import math

import numpy as np

from singa import autograd, singa_wrap, tensor
from tests.operators.table import Case, Input, constant, index, positive, uniform
from tests.singa.helpers import convolve, pool, put, softmax

CASES = []


def row(name, reference, *inputs, label="", call=None, **attrs):
    """Add a case. `call` adapts a function whose arguments are not just its inputs and then keywords."""
    shapes = " ".join(str(each.draw(np.random.RandomState(0), "float").shape) for each in inputs)
    case = Case(name, f"{label} {shapes} {attrs or ''}".strip(), *inputs, reference=reference, **attrs)
    function = getattr(autograd, name)
    case.function = functools.partial(call, function) if call else functools.partial(function, **attrs)
    CASES.append(case)


ANY, SMALL = uniform(2, 3), uniform(2, 3, low=-0.9, high=0.9)
for name in "abs sign negative reciprocal exp ceil floor sin cos sinh cosh tanh".split():
    row(name, getattr(np, name), ANY)
for name, given in {"sin": SMALL, "cos": SMALL, "tanh": SMALL, "tan": ANY, "sinh": ANY}.items():
    row(f"a{name}", getattr(np, f"arc{name}"), given)
row("acosh", np.arccosh, uniform(2, 3, low=1.2, high=3))
row("tan", np.tan, SMALL)
row("sqrt", np.sqrt, positive(2, 3))
row("log", np.log, positive(2, 3))
row("erf", np.vectorize(math.erf), ANY)
row("round", np.round, ANY)
row("rounde", np.round, ANY)
row("identity", lambda x: x, ANY)
row("relu", lambda x: np.maximum(x, 0), ANY)
row("sigmoid", lambda x: 1 / (1 + np.exp(-x)), ANY)
row("softplus", lambda x: np.log1p(np.exp(x)), ANY)
row("softsign", lambda x: x / (1 + abs(x)), ANY)
row("_not", lambda x: 0 * x, ANY)
row("leakyrelu", lambda x: np.where(x > 0, x, 0.3 * x), ANY, a=0.3)
row("elu", lambda x: np.where(x > 0, x, 0.3 * np.expm1(x)), ANY, alpha=0.3)
row("selu", lambda x: 2 * np.where(x > 0, x, 0.3 * np.expm1(x)), ANY, alpha=0.3, gamma=2)
row("hardsigmoid", lambda x: np.clip(0.5 * x + 0.25, 0, 1), uniform(3, 4), alpha=0.5, gamma=0.25)
row("clip", lambda x: np.clip(x, -0.5, 1), uniform(3, 4), min=-0.5, max=1)
row("clip", lambda x: np.minimum(x, 0.5), ANY, max=0.5)
row("cast", lambda x: x, ANY, to=tensor.float32)
row("cast", np.trunc, ANY, to=tensor.int32)
row("dropout", lambda x: x, ANY, ratio=0)
row("dropout", lambda x: 0 * x, ANY, ratio=1)


def untied(*shape):
    """Values that equal none of `uniform`'s."""
    return Input(lambda rng, kind: uniform(*shape).draw(rng, kind) + 1 / 512)


BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
    "less": np.less,
    "greater": np.greater,
    "equal": np.equal,
    "_and": np.logical_and,
    "_or": np.logical_or,
    "_xor": np.logical_xor,
}
for left, right in [((2, 3), (2, 3)), ((2, 3, 2), (2,)), ((3, 1), (2, 1, 4)), ((2, 3), (1,))]:
    for name, reference in BINARY.items():
        row(name, reference, uniform(*left), untied(*right))
    row("pow", np.power, positive(*left), uniform(*right))
for name, reduce in {"sum": np.sum, "add_all": np.sum, "mean": np.mean, "min": np.min, "max": np.max}.items():
    row(name, lambda *xs, reduce=reduce: reduce(np.broadcast_arrays(*xs), 0), ANY, uniform(3), uniform(2, 1))
    row(name, lambda x: x, ANY)
row("where", lambda x, y: np.where([[1], [0]], x, y), ANY, uniform(3), condition=[[1], [0]])

CUBE = uniform(2, 3, 4)
row("reshape", lambda x: x.reshape(2, 12), CUBE, shape=(0, -1))
row("reshape", lambda x: x.reshape(2, 3, 2, 2), CUBE, shape=(-1, 0, 2, 2))
row("flatten", lambda x: x.reshape(6, 4), CUBE, axis=-1)
row("flatten", lambda x: x.reshape(1, 24), CUBE, axis=0)
row("transpose", lambda x: x.transpose(2, 0, 1), CUBE, shape=(2, 0, 1))
row("squeeze", np.squeeze, uniform(1, 3, 1))
row("squeeze", lambda x: x[..., 0], uniform(1, 3, 1), axis=[-1])
row("unsqueeze", lambda x: x[None], uniform(3), axis=[0])
row("unsqueeze", lambda x: x[..., None], ANY)
row("unsqueeze", lambda x: np.expand_dims(x, (3, 0)), ANY, axis=[3, 0])
row("unsqueeze", lambda x: x[:, None], ANY, axis=[-1])
row("unsqueeze", lambda x: x[None, :, None], ANY, axis=[1, 0])
row("squeeze", lambda x: x, uniform(1, 1))
row("split", lambda x: [x[..., :1], x[..., 1:3]], CUBE, axis=2, parts=[1, 2])
row("split", lambda x: [x[:, :1], x[:, 1:2]], CUBE, axis=1, parts=None, num_output=2)
row("slice", lambda x: x[..., 3:1:-1], CUBE, starts=[1, 9], ends=[4, 0], axes=[2, -1], steps=[1, -1, 1])
row("gather", lambda x: x[:, [1, 2]], CUBE, axis=1, indices=[4, -4])
row("shape", lambda x: np.array(x.shape), constant(CUBE))
row("cat", lambda *xs: np.concatenate(xs, 1), ANY, uniform(2, 1), call=lambda f, *xs: f(xs, -1))
row("split", lambda x: np.split(x, [1], 2), CUBE, axis=2, parts=[1, 3])
row("split", lambda x: np.split(x, 3, 1), CUBE, axis=-2, parts=None, num_output=3)
row("slice", lambda x: x[1:, :2], CUBE, starts=[1, 0], ends=[1000, -1])
row("slice", lambda x: x[:, :, ::-2], CUBE, starts=[-1], ends=[-(2**63)], axes=[-1], steps=[-2])
row("gather", lambda x: x[:, [2, 0, 2, -1]], CUBE, axis=1, indices=[2, 0, 2, -1])
row("gather", lambda x: x[..., [[0, 1], [3, 1]]], CUBE, axis=-1, indices=[[0, 1], [3, 1]])
row(
    "scatter_elements",
    lambda x: x * [[1, 1, 0], [0, 1, 1]] + [[0, 0, 5], [6, 0, 0]],
    ANY,
    indices=[[-1], [0]],
    updates=[[5.0], [6.0]],
    axis=1,
)
row("tile", lambda x: np.tile(x, (2, 1, 2)), ANY, repeats=[2, 1, 2])
row("tile", lambda x: np.tile(x, (2, 1)), ANY, repeats=2)
row("tile", lambda x: np.tile(x, (2, 3, 1)), CUBE, repeats=[2, 3])
row("expand", lambda x: np.tile(x, (2, 3, 1)), uniform(2, 1, 3), shape=(5, 3, 3))
row("upsample", lambda x: x.repeat(2, 1), uniform(1, 2, 2), mode="nearest", scales=[1.5, 2.9])
row("onehot", lambda x: np.eye(3)[[1, 2, 0]], index([4, -4, 3]), call=lambda f, x: f(-1, x, 3, [0, 1]))
row("expand", lambda x: x * np.ones((2, 1, 4)), uniform(3, 1), shape=(2, 1, 4))
row(
    "pad", lambda x: np.pad(x, [(1, 0), (2, 1)], constant_values=3), ANY, mode="constant", pads=[1, 2, 0, 1], constant=3
)
for mode in "edge", "reflect":
    row("pad", functools.partial(np.pad, pad_width=[(3, 0), (1, 5)], mode=mode), ANY, mode=mode, pads=[3, 1, 0, 5])
row("upsample", lambda x: x.repeat(2, 1).repeat(3, 2), uniform(1, 2, 2), mode="nearest", scales=[1.0, 2.0, 3.0])
for mode, factors, order in [("DCR", (2, 2, 3), (2, 3, 0, 4, 1)), ("CRD", (3, 2, 2), (0, 3, 1, 4, 2))]:
    places = np.arange(24).reshape(*factors, 1, 2).transpose(order).reshape(1, 3, 2, 4)
    back = places.argsort(None).reshape(1, 12, 1, 2)
    row("depth_to_space", functools.partial(np.take, indices=places), uniform(1, 12, 1, 2), blocksize=2, mode=mode)
    row("space_to_depth", functools.partial(np.take, indices=back), uniform(1, 3, 2, 4), blocksize=2, mode=mode)
for name, reduce in {"reduce_sum": np.sum, "reduce_mean": np.mean}.items():
    row(name, functools.partial(reduce, keepdims=True), CUBE)
    row(name, functools.partial(reduce, axis=(0, 2)), CUBE, axes=[0, -1], keepdims=0)
    row(name, lambda x: x, ANY, axes=[], keepdims=0)
    row(name, lambda x, reduce=reduce: reduce(x)[None], ANY, keepdims=0)
row("nonzero", lambda x: np.array(np.nonzero(x)), constant([[0, 2], [3, 0]]))
row("constant_of_shape", lambda x: np.full((2, 3), 1.5), index([2, 3], "int32"), value=1.5)
row("onehot", lambda x: 2 + 3 * np.eye(3)[[2, 0]].T, index([-1, 0]), call=lambda f, x: f(0, x, 3, [2, 5]))

for left, right in [
    ((2, 3), (3, 4)),
    ((2, 2, 3), (3, 2)),
    ((2, 1, 2, 3), (2, 3, 1)),
    ((2, 3), (3,)),
    ((3,), (2, 3, 2)),
]:
    row("matmul", np.matmul, uniform(*left), uniform(*right))
row("gemm", np.matmul, ANY, uniform(3, 2))
row("gemm", lambda a, b, c: 2 * a.T @ b.T + 3 * c, ANY, uniform(4, 2), uniform(4), alpha=2, beta=3, transA=1, transB=1)
row("add_bias", np.add, ANY, uniform(3))
row("add_bias", np.add, ANY, uniform(1, 3))
row("add_bias", lambda x, b: x + b[:, None], ANY, uniform(2), axis=1)
row("cossim", lambda a, b: (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)), ANY, ANY)
row("embedding", lambda x, w: w[x.astype(int)], index([[0, 2], [2, 2]], "int32"), uniform(3, 2))
for axis, rows in {0: 1, 1: 2, -1: 6}.items():
    row("softmax", lambda x, rows=rows: softmax(x.reshape(rows, -1)).reshape(x.shape), CUBE, axis=axis)
row("globalaveragepool", lambda x: x.mean(2, keepdims=True), CUBE)
row("globalaveragepool", lambda x: x.mean((2, 3), keepdims=True), uniform(2, 3, 2, 4))
row("globalaveragepool", lambda x: x.mean(1, keepdims=True), CUBE, data_format="channels_last")

IMAGES = uniform(2, 2, 4, 3)
row(
    "conv2d",
    functools.partial(convolve, stride=(2, 1), pads=(1, 1, 0, 0)),
    IMAGES,
    uniform(3, 2, 3, 2),
    uniform(3),
    call=lambda f, x, w, b: f(singa_wrap.ConvHandle(x.data, (3, 2), (2, 1), (1, 0), 2, 3, True, 1), x, w, b),
)
row(
    "conv2d",
    functools.partial(convolve, pads=(0, 1, 1, 0), groups=2),
    IMAGES,
    uniform(4, 1, 2, 2),
    call=lambda f, x, w: f(
        singa_wrap.ConvHandle(x.data, (2, 2), (1, 1), (0, 0), 2, 4, False, 2), x, w, None, (0, 1, 1, 0)
    ),
)
for reduce in np.nanmax, np.nanmean:
    for odd in (0, 0, 0, 0), (0, 1, 1, 0):
        row(
            "pooling_2d",
            functools.partial(pool, reduce=reduce, kernel=(3, 3), stride=(2, 1), pads=np.add(odd, 1)),
            uniform(1, 2, 4, 3, low=-3, high=-0.25),
            label=f"{reduce.__name__} {odd}",
            call=lambda f, x, odd=odd, is_max=reduce is np.nanmax: f(
                singa_wrap.PoolingHandle(x.data, (3, 3), (2, 1), (1, 1), is_max), x, odd
            ),
        )


def normalize(x, scale, bias):
    x = np.moveaxis(x, 1, -1)
    others = tuple(range(x.ndim - 1))
    return np.moveaxis((x - x.mean(others)) / np.sqrt(x.var(others) + 1e-5) * scale + bias, -1, 1)


for given in IMAGES, uniform(5, 2):
    row(
        "batchnorm_2d",
        normalize,
        given,
        uniform(2),
        uniform(2),
        call=lambda f, x, *both: f(
            singa_wrap.BatchNormHandle(0.9, x.data), x, *both, tensor.zeros([2]), tensor.ones([2])
        ),
    )

CHANCES, SOFT = uniform(2, 3, low=0.1, high=0.9), np.array([[0.5, 0, 0.25], [0, 2, 0]])


def loss(name, terms, given, target, label):
    target = tensor.to_numpy(put(target))
    row(name, lambda x: terms(x).sum()[None] / len(x), given, label=label, call=lambda f, x: f(x, put(target)))


for label, target in {"classes": [2, 0], "float column": [[2.0], [0.0]], "int rows": [[0, 0, 1], [1, 0, 0]]}.items():
    loss("softmax_cross_entropy", lambda x: -np.log(softmax(x))[[0, 1], [2, 0]], ANY, target, label)
    loss("cross_entropy", lambda x: -np.log(x)[[0, 1], [2, 0]], CHANCES, target, label)
loss("softmax_cross_entropy", lambda x: -np.log(softmax(x)) * SOFT / SOFT.sum(1)[:, None], ANY, SOFT, "weights")
loss("cross_entropy", lambda x: -np.log(x) * SOFT, CHANCES, SOFT, "weights")
loss("binary_cross_entropy", lambda x: -SOFT * np.log(x + 1e-4) - (1 - SOFT) * np.log(1.0001 - x), CHANCES, SOFT, "")
loss("mse_loss", lambda x: (x - SOFT) ** 2 / 3, ANY, SOFT, "")
row("ranking_loss", lambda p, n: np.maximum(0, 0.3 - p + n).sum()[None] / 2, ANY, ANY, M=0.3)
