"""Branches, loops and a model's own functions."""

import numpy as np
import pytest

from relight._core.types.errors import FormatError
from relight._formats.onnx.importing import import_onnx
from singa import autograd, sonnx
from tests.onnx_import.helpers import parsed
from tests.singa.helpers import check, get, put
from tests.singa.onnx_helpers import assert_same, floats, in_runtime


def test_a_branch_that_shapes_choose_is_no_control_flow():
    text = """(float[n, m] x) => (float[?] y) {
        width = Shape<start=1>(x)  is_one = Equal(width, one)
        y = If(is_one) <then_branch = a () => (float[?] p) { p = Squeeze(x, one) },
                        else_branch = b () => (float[?] q) { size = Neg(width)  s = Sign(size)  q = Reshape(x, s) }>
    }"""
    imported = sonnx.prepare(model := parsed(text, one=[1]))
    assert not import_onnx(model).graph.is_dynamic
    for shape in (3, 1), (3, 2), (4, 1), (4, 3), (5, 1):
        assert_same(imported.run([x := floats(*shape)]), [x.ravel()])


LOOP = """(float[3] x, int64 most) => (float[3] y, float[?, 3] seen) {
    y, seen = Loop(most, yes, x) <body = step (int64 i, bool go, float[3] h) => (bool on, float[3] next, float[3] row)
    {
        total = ReduceSum<keepdims=0>(h)  small = Less(total, limit)
        next = If(small) <then_branch = a () => (float[3] p) { p = Mul(h, w) },
                          else_branch = b () => (float[3] q) <float[3] c = {1, 2, 3}> { q = Add(h, c) }>
        more = Add(limit, limit)  on = Less(total, more)  row = Identity(h) }> }"""


@pytest.fixture
def loop():
    return parsed(LOOP, yes=True, limit=np.float32(10), w=np.float32([2, 2, 3]))


@pytest.mark.parametrize("most", [1, 3, 50])
def test_a_loop_ends_by_its_count_or_its_condition(loop, most):
    inputs = [np.float32([1, 0.5, 0.25]), np.array(most)]
    assert_same(sonnx.prepare(loop).run(inputs), in_runtime(loop, inputs))


def test_a_loop_is_trained_through_and_exported(loop, monkeypatch):
    monkeypatch.setattr(autograd, "training", True)
    imported, x, most = sonnx.prepare(loop), put(np.float32([1, 0.5, 0.25])), put(np.int32(2))
    y, _ = imported.run([x, most])
    w = imported.states["w"]
    check(autograd.gradients(autograd.reduce_sum(y, keepdims=0))[w], 2 * get(w) * get(x))
    inputs = [get(x), np.array(9)]
    assert_same(in_runtime(sonnx.to_onnx([x, most], [y]), inputs), in_runtime(loop, inputs)[:1])


def function(name, body):
    return f'<domain: "own", opset_import: ["": 18, "own": 1]> {name} (x) => (y) {{ {body} }}'


def test_a_models_own_functions():
    functions = function("F", "a = own.G(x)  y = own.G(a)") + function("G", "y = Add(x, x)")
    model = parsed("(float[2] x) => (float[2] y) { y = own.F(x) }" + functions)
    assert_same(sonnx.prepare(model).run([x := floats(2)]), [4 * x])


def test_functions_cannot_multiply_nodes_without_bound():
    levels = [function(f"F{at}", f"a = own.F{at + 1}(x)  y = own.F{at + 1}(a)") for at in range(28)]
    model = parsed("(float[2] x) => (float[2] y) { y = own.F0(x) }" + "".join(levels) + function("F28", "y = Neg(x)"))
    with pytest.raises(FormatError, match="make more than"):
        sonnx.prepare(model)
