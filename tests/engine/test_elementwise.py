"""Native expressions against ATen: each instruction, each kernel that has an epilogue, and chains of layers."""

import ctypes
import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mxnet import nd, sym
from relight._compiler.pipeline import Stage, run_passes
from relight._core.state.modes import Mode
from relight._kernels.native import abi, layer_chain, winograd
from tests.engine.conftest import NATIVE
from tests.engine.test_compiler import operators, typed
from tests.engine.twins import SHARED_LIBRARY, check_gradients
from tests.helpers import check, plainly, random_array, with_threads

# Instructions.

FUNCTIONS = re.findall(r"^  F\((\w+),", (NATIVE / "nn" / "elementwise.cc").read_text(), re.MULTILINE)
SIZES = [0, 1e-45, 1e-39, 1.2e-38, 1e-20, 1e-8, 0.5, 1, 1.5, 2, 5.5, 20, 87, 88.7, 89, 103, 105]
SIZES += [2**23 - 0.5, 2**23, 2**31]
EDGES = torch.tensor([sign * size for size in [*SIZES, 1e20, 3e38, np.inf] for sign in (1.0, -1.0)] + [np.nan])
MAGNITUDES = torch.logspace(-44, 38, 20001)
SWEEP = torch.cat([EDGES, MAGNITUDES, -MAGNITUDES, torch.linspace(-110, 110, 40001), torch.linspace(-6, 6, 40001)])
#: The operands that ATen takes only as numbers.
NUMBERS = {
    "clamp": (-0.5, 20.0),
    "clamp_min": (0.0,),
    "elu": (1.67, 1.05),
    "saturate": (-128.0, 127.0),
    "softplus": (1.0, 40.0),
    "leaky_relu": (-0.3,),
    "leaky_relu_backward": (0.3,),
    "threshold_backward": (0.0,),
}
UNARY = "_to_copy neg abs sign reciprocal sqrt rsqrt exp expm1 log log1p erf sigmoid tanh trunc floor ceil gelu".split()
ARRAYS = dict.fromkeys([*UNARY, "elu", "softplus", "leaky_relu", "clamp", "clamp_min", "saturate"], 1) | {"where": 3}
#: The others give the same bits.
APPROXIMATE = "sqrt rsqrt exp expm1 log log1p erf sigmoid tanh elu softplus gelu tanh_backward gelu_backward".split()


def aten(name, *operands):
    if name == "where":
        return torch.where(operands[0] != 0, *operands[1:])
    if name == "saturate":
        return operands[0].nan_to_num(operands[1]).clamp(*operands[1:]).round() + 0
    return getattr(torch.ops.aten, name)(*operands, *[False] * (name == "leaky_relu_backward")).to(operands[0].dtype)


def interpret(function, *operands):
    """Run one instruction on four operands or fewer."""
    library, size, count = abi.loaded(), len(operands[0]), len(operands)
    arrays = [torch.as_tensor(each).expand(size).contiguous() for each in operands] + [torch.empty(size)]
    expression = library.Expression(
        instructions=(library.Instruction * 1)(library.Instruction(function=function, places=(count, *range(count)))),
        strides=(library.Strides * count)(*[library.Strides(image=0, row=0, column=1)] * count),
        **dict.fromkeys(["instruction_count", "outputs", "image_rows"], 1),
        constants=None,
        constant_count=0,
        temporaries=0,
        inputs=count,
        columns=size,
        elements=(),
    )
    library.relight_evaluate(expression, (ctypes.c_void_p * len(arrays))(*map(abi.address, arrays)), 1, 1)
    return arrays[-1]


def native(name, *operands):
    return interpret(abi.loaded().relight_find_function(name.encode()), *operands)


def samples(count):
    if count == 1:
        return [SWEEP]
    drawn = torch.from_numpy(np.random.randn(5000, count).astype("float32"))
    return torch.cat([torch.cartesian_prod(*[EDGES] * count), drawn]).T.contiguous().unbind()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_instruction_gives_what_aten_does(library, monkeypatch, name):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # oneDNN's GELU of infinity is NaN.
    arrays, numbers = samples(ARRAYS.get(name, 2)), NUMBERS.get(name, ())
    found, expected = native(name, *arrays, *numbers).numpy(), aten(name, *arrays, *numbers).numpy()
    if name not in ("maximum", "minimum"):  # Which zero ATen takes for the larger depends on the place in the array.
        are_zero = (found == 0) & (expected == 0)
        np.testing.assert_array_equal(np.signbit(found[are_zero]), np.signbit(expected[are_zero]))
    if name not in APPROXIMATE:
        return np.testing.assert_array_equal(found, expected)
    exact = aten(name, *(each.double() for each in arrays), *numbers).numpy()
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    x, found, expected, exact = (each[is_finite] for each in (arrays[0].numpy(), found, expected, exact))
    # Just where a result rounds to zero depends on the processor in ATen too: at the smallest float, or in GELU's tail.
    is_on_edge = (np.abs(found - expected) < 3e-45) | (name == "gelu" and np.abs(x + 5.543) < 1e-3)
    np.testing.assert_array_equal((found == 0)[~is_on_edge], (expected == 0)[~is_on_edge])
    # Where ATen's formula loses digits, it is enough to lose no more. A slope is a sum that passes through zero.
    errors = np.abs(found - exact) - np.abs(expected - exact)
    scales = np.maximum(np.abs(expected), np.abs(x) if name.endswith("backward") else 0)
    assert (errors / np.spacing(scales))[~is_on_edge].max(initial=0) <= 6


def test_a_pair_gives_what_its_instructions_give_in_turn(library):
    find = abi.loaded().relight_find_pair
    pairs = [pair for pair in itertools.product(FUNCTIONS, repeat=2) if find(*map(str.encode, pair))]
    x, y, z = samples(3)
    w = z.roll(7)
    assert pairs
    for first, second in pairs:
        found = interpret(find(first.encode(), second.encode()), x, y, z, w)
        np.testing.assert_array_equal(found, native(second, native(first, x, y), z, w), f"{first} and {second}")


def test_a_bound_that_is_nan_makes_all_nan(library):
    assert np.isnan(nd.CachedOp(sym.var("x").exp().clip(np.nan, 1))(nd.ones(3)).asnumpy()).all()


def test_an_expression_with_too_many_values_is_run_call_by_call(library):
    def many_temporaries(F, x):
        terms = [x * (1.5 + at) for at in range(14)]
        while len(terms) > 1:
            terms[-2:] = [terms[-2] - terms[-1]]
        return terms[0]

    check_gradients(many_temporaries, [(3, 40)], 1e-5)


# Epilogues.


def convolution(channels, filters, side=3, **attrs):
    def layer(F, x, weight, bias):
        return F.Convolution(x, weight, bias, kernel=(side, side), pad=(side // 2,) * 2, num_filter=filters, **attrs)

    return layer, [(3, channels, 9, 10), (filters, channels // attrs.get("num_group", 1), side, side), (filters,)]


def norm(F, x, gamma, beta):
    """The 1x1 layer puts the channels last, which the native kernel needs."""
    x = F.Convolution(x, F.ones((21, 1, 1, 1)), kernel=(1, 1), num_filter=21, num_group=21, no_bias=True)
    return F.BatchNorm(x.transpose((0, 2, 3, 1)), gamma, beta, F.zeros(21), F.ones(21), fix_gamma=False, axis=3)


LAYERS = {
    "direct": convolution(5, 70),
    "strided": convolution(5, 19, stride=(2, 2)),
    "grouped": convolution(6, 10, num_group=2),
    "pointwise": convolution(37, 37, side=1),
    "one filter": convolution(5, 1),
    "Winograd": convolution(33, 70),
    "depthwise": convolution(21, 21, num_group=21),
    "dilated depthwise": convolution(21, 21, num_group=21, dilate=(2, 1)),
    "dense": (
        lambda F, *inputs: F.FullyConnected(*inputs, num_hidden=70, flatten=False),
        [(3, 11, 45), (70, 45), (70,)],
    ),
    "deep product": (lambda F, a, b: F.dot(a, b), [(9, 2100), (2100, 13)]),
    "stack of products": (lambda F, a, b: F.batch_dot(a, b, transpose_b=True), [(3, 17, 600), (3, 70, 600)]),
    "batch norm": (norm, [(3, 21, 15, 19), (21,), (21,)]),
}
#: The first has a start that is done in registers. All are smooth enough for rounding not to change a gradient.
EXPRESSIONS = [
    lambda F, y, a, b: F.broadcast_mul(F.broadcast_add(y, a.exp()).relu().square(), b),
    lambda F, y, a, b: F.broadcast_sub(a, y) * F.broadcast_mul(F.sigmoid(y * 0.1), b),
]


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=6, suppress_health_check=SHARED_LIBRARY)
@given(
    expression=st.sampled_from(EXPRESSIONS),
    masks=st.tuples(*[st.just(0) | st.integers(0, 15)] * 2),
    threads=st.integers(1, 3),
)
def test_an_epilogue_with_operands_that_broadcast(library, monkeypatch, name, expression, masks, threads):
    monkeypatch.setattr(winograd, "pays", lambda geometry, channels, out: name == "Winograd")
    layer, shapes = LAYERS[name]
    out = layer(nd, *map(nd.ones, shapes)).shape
    shapes = shapes + [tuple(1 if mask >> axis & 1 else size for axis, size in enumerate(out)) for mask in masks]

    def function(F, *inputs):
        return expression(F, layer(F, *inputs[:-2]), *map(F.stop_gradient, inputs[-2:]))

    graph = function(sym, *(sym.var(f"x{at}", shape=shape) for at, shape in enumerate(shapes)))
    mode = Mode(joining=False, training=name == "batch norm")  # Otherwise a norm is mere arithmetic.
    assert run_passes(typed(graph, mode), Stage.INFERENCE, mode).outputs[0].node.plan.epilogue
    named = {f"x{at}": random_array(*shape) for at, shape in enumerate(shapes)}
    check_compiled(graph, [named[each] for each in graph.list_inputs()], threads)
    with_threads(threads, lambda: check_gradients(function, shapes, 2e-4))


def check_compiled(graph, arrays, threads=1):
    found = with_threads(threads, lambda: nd.CachedOp(graph)(*arrays)).asnumpy()
    expected = plainly(nd.CachedOp(graph), *arrays).asnumpy()
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()


def arguments(graph, **shapes):
    return [random_array(*each) / each[1 % len(each)] ** 0.5 for each in graph.infer_shape(**shapes)[0]]


@pytest.mark.parametrize("name", ["strided", "pointwise", "Winograd"])
@pytest.mark.parametrize("scales", [(3, 1, 1, 1), (1, 1, 9, 1), (10,)])
def test_an_epilogue_of_a_gradient(library, monkeypatch, name, scales):
    monkeypatch.setattr(winograd, "pays", lambda *_: name == "Winograd")
    layer, shapes = LAYERS[name]

    def function(F, x, scale, weight, bias):
        return layer(F, F.broadcast_mul(x, F.stop_gradient(scale)).tanh(), weight, bias)

    with_threads(2, lambda: check_gradients(function, [shapes[0], scales, *shapes[1:]], 2e-4))


# Chains.


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(("shape", "width", "stride"), [((3, 10, 29, 23), 13, 1), ((2, 9, 45, 40), 260, 2)])
def test_bands_find_their_own_part_of_each_operand(library, monkeypatch, shape, width, stride, threads):
    def pointwise(x, filters):
        return sym.Convolution(x, kernel=(1, 1), num_filter=filters)

    def scaled(x, *sizes):
        return sym.broadcast_mul(x.tanh(), sym.var(f"scale{sizes}", shape=sizes))

    found, banded = [], layer_chain._banded
    monkeypatch.setattr(layer_chain, "_banded", lambda *given: found.append(banded(*given)) or found[-1])
    batch, channels = shape[:2]
    sides = [-(-side // stride) for side in shape[2:]]
    wide = scaled(pointwise(scaled(sym.var("x"), batch, channels, 1, 1), width), batch, 1, *shape[2:])
    spread = sym.Convolution(
        wide, kernel=(3, 3), pad=(1, 1), stride=(stride, stride), num_filter=width, num_group=width
    )
    narrow = pointwise(scaled(spread, batch, width, 1, 1), 9) + sym.var("residual")
    graph = scaled(narrow, 1, 9, *sides)
    check_compiled(graph, arguments(graph, x=shape), threads)
    assert found == [{0, 1, 2}]


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("shape", [(1, 6, 17, 13), (3, 20, 9, 12), (2, 7, 1, 1)])
def test_a_block_with_squeeze_and_excite_is_one_call(library, shape, threads):
    channels, first = shape[1], sym.Convolution(sym.var("x"), kernel=(1, 1), num_filter=shape[1])
    spread = sym.Convolution(first.relu(), kernel=(5, 5), pad=(2, 2), num_filter=channels, num_group=channels)
    gates = sym.FullyConnected(sym.FullyConnected(spread.mean(axis=(2, 3)), num_hidden=3).relu(), num_hidden=channels)
    excited = sym.broadcast_mul(spread, sym.hard_sigmoid(gates).reshape((0, 0, 1, 1)))
    graph = sym.Convolution(excited, kernel=(1, 1), num_filter=channels) + first
    calls = operators(run_passes(typed(graph, x=shape), Stage.INFERENCE, Mode()))
    assert [name for name in calls if name not in ("_prepare_layer", "_gather_weights")] == ["_layers"]
    check_compiled(graph, arguments(graph, x=shape), threads)


VIEWS = st.sampled_from(
    [
        lambda x: x,
        lambda x: x.swapaxes(2, 3),
        lambda x: x.slice_axis(2, 1, None),
        lambda x: x.slice_axis(3, 1, None),
        lambda x: x.slice((None,) * 4, (None,) * 4, (2, 1, 2, 1)),
    ]
)


def check_window(x, shape, threads, **attrs):
    sides = x.infer_shape(x=shape)[1][0][2:]
    assume(all(side + 2 * pad >= attrs["kernel"][0] for side, pad in zip(sides, attrs["pad"], strict=True)))
    graph = sym.Convolution(x, **attrs).tanh()
    check_compiled(graph, arguments(graph, x=shape), threads)


def windows(*sides):
    kernels, strides = (st.sampled_from([(each, each) for each in sizes]) for sizes in (sides, (1, 2)))
    return st.fixed_dictionaries({"kernel": kernels, "stride": strides, "pad": st.tuples(*[st.integers(0, 6)] * 2)})


@settings(max_examples=60, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 35), st.integers(2, 9), st.integers(2, 34)),
    window=windows(3, 5),
    view=VIEWS,
    threads=st.integers(1, 3),
)
def test_depthwise_windows_that_reach_past_small_images(library, shape, window, view, threads):
    check_window(view(sym.var("x")), shape, threads, num_filter=shape[1], num_group=shape[1], **window)


@settings(max_examples=60, suppress_health_check=SHARED_LIBRARY)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(2, 30), st.integers(2, 30)),
    filters=st.integers(2, 70),
    window=windows(1, 2, 3, 7),
    view=VIEWS,
    threads=st.integers(1, 3),
)
def test_a_first_layer_reads_planes(library, shape, filters, window, view, threads):
    check_window(view(sym.var("x")), shape, threads, num_filter=filters, **window)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(1, 2, 1, 1), (1, 3, 270, 271), (2, 141, 17, 16), (5, 33, 23, 23), (1, 40000, 1, 2)])
def test_the_mean_of_whole_images(library, shape, threads):
    pixels = np.random.randn(shape[0], *shape[2:], shape[1]).astype("float32") + 100
    pixels[0, -1, -1, :2] = np.nan, np.inf
    function = nd.CachedOp(sym.var("x").transpose((0, 3, 1, 2)).mean(axis=(2, 3)))
    check(with_threads(threads, lambda: function(nd.array(pixels))), pixels.mean((1, 2), "float64"), tol=2e-6)
