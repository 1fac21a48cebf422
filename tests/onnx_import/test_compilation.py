"""What the compiler makes of an imported graph."""

from collections import Counter

import numpy as np
import pytest

from relight._compiler.runtime import compiled
from relight._compiler.runtime.program import Program
from relight._core.state.modes import switched
from relight._kernels.native import abi
from singa import autograd, sonnx
from tests.onnx_import.helpers import encoder_layer, parsed, tokens
from tests.singa.helpers import get, put
from tests.singa.onnx_helpers import assert_same, floats, in_runtime, ints

native = pytest.mark.skipif(abi.library() is None, reason="these passes serve the native kernels")


@pytest.fixture
def steps(monkeypatch):
    """Counts the operators of the programs that run."""
    counts, run = Counter(), Program.__call__

    def counting(program, values):
        counts.update(step.plan.call.op.name for step in program.steps)
        return run(program, values)

    monkeypatch.setattr(Program, "__call__", counting)
    return counts


def assert_agrees(model, *inputs):
    assert_same(sonnx.prepare(model).run(list(inputs)), in_runtime(model, inputs))


@native
def test_an_encoder_layer_is_a_few_kernels(steps):
    assert_agrees(encoder_layer(), *tokens(3, 9))
    assert (steps["_prepared_layer"], steps["_multi_head_attention"], steps["LayerNorm"]) == (1, 1, 1)
    assert not steps.keys() & {"transpose", "softmax", "Concat", "_literal", "_folded"}


def test_new_shapes_are_served_by_a_template(monkeypatch):
    builds, build = [], compiled._build
    monkeypatch.setattr(compiled, "_build", lambda *given: builds.append(1) or build(*given))
    imported = sonnx.prepare(model := encoder_layer())
    for shape in (2, 9), (3, 11), (4, 7), (5, 12):
        assert_same(imported.run(inputs := tokens(*shape)), in_runtime(model, inputs))
    assert len(builds) == 2


def test_the_passes_change_no_gradient(monkeypatch):
    monkeypatch.setattr(autograd, "training", True)
    model, inputs, found = encoder_layer(), list(map(put, tokens(2, 6))), []
    for tuned in True, False:
        with switched(tuned=tuned):
            imported = sonnx.prepare(model)
            (y,) = imported.run(inputs)
            gradients = autograd.gradients(autograd.reduce_sum(autograd.sin(y), keepdims=0))
            found.append([get(gradients[state]) for state in imported.states.values()])
    assert_same(*found, atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "a = Div(x, root)  e = Erf(a)  g = Add(e, one)  m = Mul(x, g)  y = Mul(m, half)",
        "a = Div(x, root)  e = Erf(a)  g = Add(e, one)  m = Mul(x, half)  y = Mul(g, m)",
        "a = Div(x, root)  e = Erf(a)  g = Add(e, one)  m = Mul(half, g)  y = Mul(x, m)",
        "a = Div(x, one)  e = Erf(a)  g = Add(e, one)  m = Mul(x, g)  y = Mul(m, half)",
        "a = Div(x, root)  e = Erf(a)  g = Add(e, one)  m = Mul(a, g)  y = Mul(m, half)",
        "y = Gelu(x)",
    ],
)
def test_gelu_and_its_near_misses(text):
    numbers = {name: np.float32(value) for name, value in {"root": 2**0.5, "one": 1, "half": 0.5}.items()}
    assert_agrees(parsed(f"(float[9] x) => (float[9] y) {{ {text} }}", 20, **numbers), 3 * floats(9))


@pytest.mark.parametrize(("first", "second", "joined"), [(-1, -1, 1), (0, -1, 0), (-1, 0, 0)])
def test_only_a_norm_along_the_last_axis_is_a_layer_norm(first, second, joined, steps):
    text = f"""(float[4,4] x) => (float[4,4] y) {{
        m = ReduceMean<axes=[{first}]>(x)  d = Sub(x, m)  dd = Pow(d, two)  v = ReduceMean<axes=[{second}]>(dd)
        e = Add(v, two)  s = Sqrt(e)  n = Div(d, s)  g = Mul(n, gamma)  y = Add(g, beta) }}"""
    assert_agrees(parsed(text, 11, two=np.float32(2), gamma=floats(4), beta=floats(4)), floats(4, 4))
    assert steps["LayerNorm"] == joined


@native
@pytest.mark.parametrize("by_head", [False, True])
def test_a_query_that_sees_no_key_gives_zeros_as_pytorch_exports_it(by_head, steps):
    split = "f = Reshape(x, shape)  h = Transpose<perm=[0,2,1,3]>(f)" if by_head else "h = Reshape(x, shape)"
    text = f"""(float[2,5,20] x, float[2,1,5,5] mask) => (float[2,5,5,4] y) {{
        {split}  q = Mul(h, scale)  k0 = Reshape(h, flat)  k1 = Transpose<perm=[0,2,1]>(k0)  k2 = Reshape(k1, back)
        k = Mul(k2, scale)  s = MatMul(q, k)  b = Add(s, mask)  p = Softmax(b)
        bad = IsNaN(p)  w = Where(bad, zero, p)  y = MatMul(w, h) }}"""
    shapes = {"shape": ints(2, 5, 5, 4), "flat": ints(-1, 5, 4), "back": ints(2, 5, 4, 5)}
    model, mask = parsed(text, scale=np.float32(0.7), zero=np.float32(0), **shapes), floats(2, 1, 5, 5)
    assert_agrees(model, floats(2, 5, 20), mask)
    mask[1, 0, 2] = -np.inf
    assert_agrees(model, floats(2, 5, 20), mask)
    assert steps["_multi_head_attention" if by_head else "_attention"] == 2


def test_a_value_is_freed_after_its_last_use(monkeypatch):
    chain = " ".join(f"s{i} = CumSum(v{i}, axis)  v{i + 1} = Tanh(s{i})" for i in range(20))
    imported, left, run = (
        sonnx.prepare(parsed(f"(float[?] v0) => (float[?] v20) {{ {chain} }}", axis=0)),
        [],
        Program.__call__,
    )

    def watching(program, values):
        results = run(program, values)
        left.extend(each for each in values if each is not None)
        return results

    monkeypatch.setattr(Program, "__call__", watching)
    imported.run([floats(8)])
    assert len(left) <= 2


SHAPE_ARITHMETIC = """(float[n, m] x) => (float[?, ?] y, int64[?] numbers, float[n, m] scaled) {
    shape = Shape(x)  size = ReduceProd(shape)  last = Slice(shape, minus, end)  halved = Div(last, two)
    same = Equal(shape, last)  picked = Where(same, one, shape)  rest = Mod(size, two)
    cut = Slice(x, zero, halved, one)  target = Concat<axis=0>(minus, halved)  y = Reshape(cut, target)
    first = Squeeze(rest)  limit = Squeeze(size)  step = Squeeze(two)  run = Range(first, limit, step)
    numbers = Concat<axis=0>(picked, run)
    real = Cast<to=1>(last)  root = Sqrt(real)  scaled = Div(x, root) }"""


def test_arithmetic_on_shapes_follows_each_shape():
    model = parsed(SHAPE_ARITHMETIC, zero=[0], one=[1], two=[2], minus=[-1], end=[9])
    imported = sonnx.prepare(model)
    for shape in (3, 4), (5, 7), (6, 6), (4, 9), (1, 2), (30, 31):
        assert_same(imported.run([x := floats(*shape)]), in_runtime(model, [x]))


def test_tables_of_places_follow_each_shape():
    text = """(float[1,1,h,w] x) => (float[1,1,?,?] y) {
        p = Pad<mode="reflect">(x, pads)  r = Resize<mode="cubic">(p, , scales)  y = Resize(r, , scales) }"""
    imported = sonnx.prepare(
        model := parsed(text, pads=ints(0, 0, 1, 2, 0, 0, 2, 0), scales=np.float32([1, 1, 1.5, 0.75]))
    )
    for shape in (4, 5), (6, 7), (9, 6), (5, 11):
        assert_same(imported.run([x := floats(1, 1, *shape)]), in_runtime(model, [x]))


def test_settings_that_follow_from_shapes_cross_a_step_whose_shape_depends_on_values():
    text = """(float[n, m] x) => (float[?, ?] y) {
        shape = Shape(x)  flat = Reshape(x, minus)  whole = Reshape(flat, shape)
        sums = ReduceSum<keepdims=0>(whole, one)  positive = Greater(sums, zero)  rows = Compress<axis=0>(x, positive)
        width = Gather(shape, one)  target = Concat<axis=0>(width, minus)  y = Reshape(rows, target) }"""
    imported = sonnx.prepare(model := parsed(text, minus=[-1], one=[1], zero=np.float32(0)))
    for shape in (6, 3), (9, 2), (8, 5):
        x = floats(*shape)
        x[0] = 1
        assert_same(imported.run([x]), in_runtime(model, [x]))
