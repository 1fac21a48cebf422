"""The operator table, on a GPU."""

from functools import partial

import pytest

import mxnet as mx
from relight._compiler.runtime import captures, replays
from tests.operators import running, test_table
from tests.operators.running import hybridized, imperative, symbolic
from tests.operators.test_table import CASES, REFUSED, TOLERANCE, check_values, each


@pytest.fixture(autouse=True)
def cudnn_approximates(request, simulation, monkeypatch):
    """cuDNN's recurrent layers have a quicker tanh and sigmoid of their own."""
    if simulation is None and request.node.callspec.params["case"].op == "RNN":
        monkeypatch.setitem(TOLERANCE, "float32", 5e-5)


@each(CASES)
def test_gives_the_expected_values(case, simulation):
    # The simulation tells only these kinds apart. A real GPU has other kernels for each dtype.
    kinds = [each for each in case.dtypes if each in (case.dtypes[0], "float16", "int32", "bool") or not simulation]
    with mx.gpu(), mx.np_shape(case.np_shape):
        for run, dtypes in (imperative, kinds), (hybridized, kinds[:1]), (symbolic, kinds[:1]):
            for dtype in dtypes:
                result = check_values(case, run, dtype, gradients=running.has_gradients(case, dtype))
                for array in *result.outputs, *result.grads.values():
                    tensor = array.handle.tensor
                    assert array.context == mx.gpu() and (tensor if array.stype == "default" else tensor.values).is_cuda


@each([case for case in CASES if case.inputs])
def test_kernels_take_any_memory_layout(case):
    with mx.gpu():
        test_table.test_kernels_take_any_memory_layout(case)


@each([case for case in CASES if case.inputs])
def test_a_cuda_graph_gives_what_its_launches_give(case, simulation, monkeypatch):
    """The last calls are replayed, on other arrays than were captured. No capture may fail."""
    if simulation and CASES.index(case) % 8:
        pytest.skip("a sample serves to test the logic, and only a real GPU can tell what it refuses")
    monkeypatch.setattr(replays, "_MIN_LAUNCHES", 1)
    monkeypatch.setattr(captures, "_recover", lambda *_, recover=captures._recover: failures.append(recover(*_)))
    dtype, failures = case.dtypes[0], []
    with mx.gpu(), mx.np_shape(case.np_shape):
        run = partial(running.on_the_tape, running.hybrid_function(case, dtype, static_alloc=True, static_shape=True))
        for _ in range(6):
            check_values(case, run, dtype, gradients=running.has_gradients(case, dtype))
    assert not failures


#: The families whose gradients take other calls on a GPU.
OWN_GRADIENTS = {"attention", "batch_norm", "convolution", "normalization", "recurrent", "resizing"}


@each([case for case in test_table.SMOOTH if test_table.FAMILY_OF[case] in OWN_GRADIENTS])
def test_second_derivatives_match_finite_differences(case):
    with mx.gpu():
        test_table.test_derivatives_match_finite_differences(case, running.hybrid_function, order=2)


@each(REFUSED)
def test_bad_calls_are_refused_by_the_time_that_the_host_waits(case):
    (dtype,) = case.dtypes
    with mx.gpu(), mx.np_shape(case.np_shape), pytest.raises(mx.MXNetError, match=case.says):
        imperative(case, dtype, running.arrays_for(case, dtype), gradients=False)
        mx.nd.waitall()
