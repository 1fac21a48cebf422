"""The checks that every row of the operator table goes through."""

import copy
import functools
import inspect
import math
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

import mxnet as mx
from mxnet import autograd, nd
from relight._compiler import inspection
from relight._core.ops import registry
from relight._core.state import random
from relight._core.types.devices import CPU
from tests.operators import running, table
from tests.operators.running import hybridized, imperative, name_of, symbolic, to_numpy

FAMILIES = table.families()
FAMILY_OF = {case: name for name, family in FAMILIES.items() for case in family.CASES}
CASES = list(FAMILY_OF)
SMOOTH = [case for case in CASES if case.smooth and "float64" in case.dtypes and running.wanted(case)]
REFUSED = [case for family in FAMILIES.values() for case in getattr(family, "REFUSED", [])]
# As a share of the largest expected value. MXNet keeps many attributes in float32, which limits float64.
TOLERANCE = {"float64": 2e-6, "float32": 1e-5, "float16": 6e-3, "bfloat16": 5e-2}


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{FAMILY_OF.get(case, 'refused')}/{case}")


@functools.cache
def recordings(family):
    with np.load(Path(__file__).parent / "recorded" / f"{family}.npz") as stored:
        rows, numbers = stored["index"].item().decode().splitlines(), stored["numbers"]
    found = defaultdict(dict)
    for case, key, shape, words in (row.split("|") for row in rows):
        shape = [int(size) for size in shape.split(",") if size]
        values, numbers = np.split(numbers, [0 if words else math.prod(shape)])
        found[case][key] = words.split() or values.reshape(shape)
    return found


def expected(case, dtype):
    """Return the expected arrays by role and position, and the outputs' dtypes if MXNet has a view on them."""
    values = case.values(dtype)
    found = {f"input {at}": given for at, given in enumerate(values)}
    if case.reference:
        return found | {f"output {at}": out for at, out in enumerate(running.as_list(case.reference(*values)))}, None
    if case.random:
        random.seed(1)
        result = imperative(case, dtype, running.arrays_for(case, dtype), gradients=False)
        return found | {f"output {at}": to_numpy(out) for at, out in enumerate(result.outputs)}, None
    recorded, kind = recordings(FAMILY_OF[case])[str(case)], f"{table.kind_of(dtype)} "
    assert recorded, "this case has no recording: run tests/operators/record.py"
    found |= {key.removeprefix(kind): value for key, value in recorded.items() if key.startswith(kind)}
    return found, recorded.get(f"{dtype} dtypes")


def assert_close(array, want, dtype, what):
    got, want, own = to_numpy(array), np.asarray(want, np.float64), name_of(array.dtype)
    assert got.shape == array.shape == want.shape, what
    assert got.dtype.name == own or own == "bfloat16", what
    if own in table.FLOATS:
        tolerance = max(TOLERANCE[own], TOLERANCE.get(dtype, 0))
        scale = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=what)
    else:
        defined = np.isfinite(want) & (np.abs(want) < 2**31)  # A cast of anything else is undefined.
        np.testing.assert_array_equal(got[defined], want[defined].astype(np.int64).astype(own), err_msg=what)


def check_values(case, run, dtype, gradients):
    want, output_dtypes = expected(case, dtype)
    if registry.get(case.op).keeps_statistics and not gradients and mx.current_context() == mx.cpu():
        want |= {f"input {at}": given for at, given in enumerate(case.values(dtype))}  # No backward pass can follow.
    random.seed(1)
    result = run(case, dtype, running.arrays_for(case, dtype), gradients)
    assert len(result.outputs) == sum(key.startswith("output") for key in want)
    assert output_dtypes in (None, [name_of(out.dtype) for out in result.outputs]), dtype
    for at, out in enumerate(result.outputs):
        assert_close(out, want[f"output {at}"], dtype, f"output {at} in {dtype}")
        out[...] = 1  # Were it a view, an input would change.
    for at, array in enumerate(result.inputs):
        assert_close(array, want[f"input {at}"], dtype, f"input {at} afterwards in {dtype}")
    for at, grad in result.grads.items():
        assert (grad.shape, grad.dtype) == (result.inputs[at].shape, result.inputs[at].dtype)
        true_grad = want.get(f"grad {at}")
        # An integer gradient is checked wherever the true one is whole.
        if true_grad is not None and (dtype in table.FLOATS or np.array_equal(true_grad, true_grad.round())):
            assert_close(grad, true_grad, dtype, f"gradient {at} in {dtype}")
    return result


@each(CASES)
@pytest.mark.parametrize("run", [imperative, symbolic, hybridized])
def test_gives_the_expected_values_in_every_dtype(case, run):
    with mx.np_shape(case.np_shape):
        for dtype in case.dtypes:
            for gradients in {False, running.has_gradients(case, dtype)}:
                check_values(case, run, dtype, gradients)


@each(SMOOTH)
@pytest.mark.parametrize("make", [running.eager_function, running.hybrid_function])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.filterwarnings("ignore::relight._core.types.errors.DenseFallback")  # Sparse slopes meet dense weights.
def test_derivatives_match_finite_differences(case, make, order):
    positions, start = running.wanted(case), case.values("float64")

    def weights(purpose, like):
        return nd.array(case.rng(purpose).uniform(-1, 1, like.shape), dtype="float64")

    def total(arrays):
        return sum(array.astype("float64").sum() for array in arrays)

    def objective(values):
        """Return a number that depends on derivatives of one order less, and the variables."""
        arrays = running.arrays_for(case, "float64", values)
        variables = [arrays[at] for at in positions]
        for variable in variables:
            variable.attach_grad()
        random.seed(1)
        with autograd.record(train_mode=case.training):
            outputs = [out.astype("float64") for out in function(*arrays)]
            # The square makes the head gradients depend on the inputs, which tests the backward operators' rules.
            value = total(weights(at, out) * out + weights(-at - 1, out) * out * out for at, out in enumerate(outputs))
            if order == 2:
                slopes = autograd.grad(value, variables, create_graph=True, train_mode=case.training)
                value = total(weights(f"slope {at}", slope) * slope for at, slope in enumerate(slopes))
            return value + 0 * total(variables), variables

    with mx.np_shape(case.np_shape):
        function = make(case, "float64")
        value, variables = objective(start)
        value.backward(train_mode=case.training)
        for at, variable in zip(positions, variables, strict=True):
            step = 1e-6 * case.rng(f"direction {at}").uniform(-1, 1, start[at].shape)
            above, below = (objective([*start[:at], start[at] + d, *start[at + 1 :]])[0] for d in (step, -step))
            terms = variable.grad.asnumpy() * step
            slack = 1e-5 * np.abs(terms).sum() + 1e-12 * max(1, abs(value.asscalar()))
            assert terms.sum() == pytest.approx((above - below).asscalar() / 2, rel=0, abs=slack), f"input {at}"


def rearranged(tensor):
    """Return the same values channels-last, transposed, or for a vector, with gaps between them."""
    if tensor.ndim < 2:
        return torch.stack([tensor, torch.zeros_like(tensor)], -1)[..., 0]
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.ndim > 2 else tensor.t().contiguous().t()


@each([case for case in CASES if case.inputs])
def test_kernels_take_any_memory_layout(case):
    """Inside a compiled graph, inputs may be channels-last, transposed or sliced."""
    dtype = case.dtypes[0]
    with mx.np_shape(case.np_shape):
        want, _ = expected(case, dtype)
        arrays = running.arrays_for(case, dtype)
        for array in arrays:
            array.handle.tensor = rearranged(array.handle.tensor)
        random.seed(1)
        result = hybridized(case, dtype, arrays, gradients=bool(running.wanted(case)))
        for at, out in enumerate(result.outputs):
            assert out.handle.tensor.is_contiguous()
            assert_close(out, want[f"output {at}"], dtype, f"output {at}")
        for at, grad in result.grads.items():
            if f"grad {at}" in want and dtype in table.FLOATS:
                assert_close(grad, want[f"grad {at}"], dtype, f"gradient {at}")


@each(REFUSED)
@pytest.mark.parametrize("run", [imperative, symbolic])
def test_bad_calls_get_an_error_that_names_the_cause(case, run):
    (dtype,) = case.dtypes
    with mx.np_shape(case.np_shape), pytest.raises(mx.MXNetError, match=case.says) as raised:
        run(case, dtype, running.arrays_for(case, dtype), gradients=False)
    assert registry.get(case.op).name in str(raised.value)


def test_every_operator_has_a_row():
    covered = {registry.get(case.op) for case in CASES}
    # An operator that only resolves to what users define has no behaviour of its own for a row to state.
    assert not [op.name for op in registry.operators() if not (op.internal or op.resolve or op in covered)]


def test_rows_have_distinct_labels():
    assert not [label for label, count in Counter(map(str, CASES)).items() if count > 1]


@each([case for case in CASES if running.wanted(case)])
def test_a_call_that_is_said_to_stay_dense_has_dense_gradients(case):
    with mx.np_shape(case.np_shape):
        graph, arrays = running.symbol_of(case, case.dtypes[0]).handle, running.arrays_for(case, case.dtypes[0])
    specs = {node: arrays[int(node.name.removeprefix("in"))].handle.spec for node in graph.variables}
    if not graph.is_dynamic and inspection._is_all_dense(graph, specs):
        with mx.np_shape(case.np_shape):
            _, gradients = inspection._differentiated(graph, specs, graph.arguments, CPU)
        assert {gradient.spec.stype for gradient in gradients if gradient is not None} <= {"default"}


def dtype_attribute(case):
    attributes = inspect.signature(registry.get(case.op).kernel).parameters
    return next((name for name in ("dtype", "out_dtype") if name in attributes), None)


@each([case for case in CASES if case.inputs and "float32" in case.dtypes and dtype_attribute(case)])
def test_asking_for_the_inputs_own_dtype_gives_that(case):
    """No result is converted where all the specs have one dtype, so the kernel itself must be right."""
    asking = copy.copy(case)
    asking.attrs = case.attrs | {dtype_attribute(case): "float32"}
    with mx.np_shape(case.np_shape):
        for output in running.eager_function(asking, "float32")(*running.arrays_for(case, "float32")):
            assert output.asnumpy().dtype == output.dtype
