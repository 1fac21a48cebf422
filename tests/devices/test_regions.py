"""Elementwise calls that run as one kernel give what they give one by one."""

import ctypes
import itertools
import shutil
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import mxnet as mx
from mxnet import autograd, nd, sym
from relight._core.ops import registry
from relight._core.ops.plan import plan_for
from relight._core.state.modes import Mode
from relight._core.types import dtypes
from relight._core.types.devices import CPU, Device
from relight._core.types.errors import MXNetError
from relight._core.types.specs import Spec
from relight._kernels.cuda import elementwise
from relight._kernels.cuda.elementwise import source_of
from relight._kernels.regions import Region, formula_of, fused
from tests.devices.launches import steps_of

EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, -2.5, 0.1, 41.0, -100.0, 1e-4, np.inf, -np.inf, np.nan]
ATTRIBUTES = {
    "Activation": [{"act_type": kind} for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign")],
    "LeakyReLU": [{"act_type": kind} for kind in ("leaky", "elu", "selu", "gelu")],
    "clip": [{"a_min": -1, "a_max": 2}, {"a_min": 2, "a_max": -1}],
    "_backward_leaky": [{"slope": 0.1}],
}


def plans_with_formulas(dtype, device):
    """Return one plan for each distinct formula."""
    found = {}
    for op in filter(lambda op: op.fusible, registry.operators()):
        scalars = [{"scalar": scalar} for scalar in (0.1, 2)] if "scalar" in op.attributes else [{}]
        for attrs in ATTRIBUTES.get(op.name, scalars):
            try:
                call = op.bind(**attrs)
                specs = (Spec((len(EDGES) ** 3,), dtype, device),) * (3 if op.variadic else len(call.inputs))
                plan = plan_for(call, specs, Mode())
            except MXNetError:  # It takes integers.
                continue
            if (formula := formula_of(plan)) and elementwise.can_fuse(formula):
                found.setdefault(repr(formula), plan)
    return list(found.values())


def alone(plan):
    return Region.of(plan.call, len(plan.inputs))


def operands(plan):
    grid = torch.tensor(list(itertools.product(EDGES, repeat=3)), dtype=plan.outputs[0].dtype.torch)
    return [column.contiguous() for column in grid.T][: len(plan.inputs)]


def check_like_plain(got, plan, inputs, tolerance):
    want = fused.kernel(*inputs, region=alone(plan), result=plan.outputs[0])
    if plan.call.op.name in ("LeakyReLU", "_backward_gelu"):  # ATen's own kernels disagree on GELU at infinity.
        got, want = (each[inputs[-1].isfinite()] for each in (got, want))
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance / 4, equal_nan=True, msg=repr(plan.call))


def test_every_expression_is_in_some_formula():
    used = {each.function for plan in plans_with_formulas(dtypes.float32, CPU) for each in formula_of(plan)}
    assert used == elementwise._EXPRESSIONS.keys()


@pytest.mark.skipif(not shutil.which("c++"), reason="this needs a C++ compiler")
def test_the_source_computes_what_the_operators_do(tmp_path):
    plans = plans_with_formulas(dtypes.float64, CPU)
    lines = [
        "#include <math.h>",
        "#define __dmul_rn(x, y) ((x) * (y))",
        "double rsqrt(double x) { return 1 / sqrt(x); }",
    ]
    for number, plan in enumerate(plans):
        source, constants = source_of(alone(plan), plan.outputs[0].dtype)
        arguments = [f"x[{at}][i]" for at in range(len(plan.inputs))] + [f"c[{at}]" for at in range(len(constants))]
        loop = f"for (int i = 0; i < n; i++) region({', '.join(arguments)}, y[i]);"
        function = f'extern "C" void run{number}(int n, double** x, double* c, double* y) {{ {loop} }}'
        lines.append(f"namespace n{number} {{ {source} {function} }}")
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "regions.so"],
        input="\n".join(lines).encode(),
        check=True,
    )
    library = ctypes.CDLL(str(tmp_path / "regions.so"))
    for number, plan in enumerate(plans):
        inputs, constants = operands(plan), source_of(alone(plan), plan.outputs[0].dtype)[1].values()
        out, pointers = torch.empty_like(inputs[0]), (ctypes.c_void_p * 3)(*[each.data_ptr() for each in inputs])
        numbers = (ctypes.c_double * len(constants))(*constants)
        getattr(library, f"run{number}")(len(out), pointers, numbers, ctypes.c_void_p(out.data_ptr()))
        check_like_plain(out, plan, inputs, 1e-12)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-6), ("float16", 1e-3), ("bfloat16", 8e-3)]
)
def test_the_compiled_kernels_compute_what_the_operators_do(simulation, dtype, tolerance):
    if simulation:
        pytest.skip("this needs NVRTC")
    for plan in plans_with_formulas(getattr(dtypes, dtype), Device("gpu")):
        inputs = [each.cuda() for each in operands(plan)]
        whole = plan_for(fused.bind(region=alone(plan)), plan.inputs, Mode())
        assert whole.kernel.function is not fused.kernel
        check_like_plain(whole.run(*inputs), plan, inputs, tolerance)


def test_a_chain_is_one_step_forwards_and_one_backwards():
    x, bias = sym.var("x"), sym.var("bias")
    shifted = sym.broadcast_add(x, bias)
    gelu = 0.5 * shifted * (1 + sym.tanh(0.8 * (shifted + 0.044 * shifted**3)))
    arrays = nd.ones((4, 3), mx.gpu()), nd.ones((1, 3), mx.gpu())
    arrays[0].attach_grad()
    with steps_of() as forward, autograd.record():
        y = nd.CachedOp(sym.stop_gradient(sym.sigmoid(gelu)) * 0 + x * sym.sigmoid(x))(*arrays)
    with steps_of() as predicted:
        nd.CachedOp(gelu)(*arrays)
    with steps_of() as backward:
        y.backward()
    assert predicted == backward == ["_fused"] and len(forward) <= 3


def test_equal_products_cancel_exactly():
    a, b = sym.var("a"), sym.var("b")
    values = nd.random.uniform(shape=1000, ctx=mx.gpu())
    assert not nd.CachedOp(sym.sqrt(a * a - b * b))(values, values.copy()).asnumpy().any()


STEPS = [
    lambda F, a, b: F.broadcast_add(a, b),
    lambda F, a, b: F.broadcast_mul(F.tanh(a), b),
    lambda F, a, b: F.broadcast_maximum(a, b) - 0.25,
    lambda F, a, b: F.relu(a),
    lambda F, a, b: F.clip(a, -1, 1) / 3,
    lambda F, a, b: F.broadcast_sub(a, F.mean(b, axis=1, keepdims=True)),
    lambda F, a, b: F.transpose(F.sigmoid(F.transpose(a))),
    lambda F, a, b: F.where(a > 0, a, F.LeakyReLU(a, act_type="elu")),
    lambda F, a, b: F.cast(F.sin(F.cast(a, "float32")), "float64").astype("float32").astype("float64"),
]
SHAPES = [(3, 4)] * 8 + [(1, 4), (3, 1)]


def test_random_graphs_give_what_their_calls_give_one_by_one(simulation):
    @settings(max_examples=40 if simulation else 10)  # On a real GPU each compiles several kernels.
    @given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 3), st.integers(1, 20)), min_size=2, max_size=30))
    def compare(steps):
        def build(F, values):
            for step, *distances in steps:
                values = [*values, step(F, *[values[-min(back, len(values))] for back in distances])]
            return values[::-3] + values[: len(SHAPES)]

        def run(function):
            rng = np.random.RandomState(0)
            arrays = [nd.array(rng.randn(*shape), mx.gpu(), "float64") for shape in SHAPES[::-1]]
            for array in arrays:
                array.attach_grad()
            with autograd.record():
                outputs = function(arrays)
            autograd.backward(outputs)
            return [each.asnumpy() for each in (*outputs, *(array.grad for array in arrays))]

        graph = sym.Group(build(sym, [sym.var(str(number)) for number in range(len(SHAPES))]))
        whole = run(lambda arrays: nd.CachedOp(graph)(*[arrays[int(name)] for name in graph.list_inputs()]))
        for got, want in zip(whole, run(lambda arrays: build(nd, arrays)), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)

    compare()
