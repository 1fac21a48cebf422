"""The operator table, on a GPU."""

import pytest

import mxnet as mx
from tests.operators import running
from tests.operators.running import hybridized, imperative, symbolic
from tests.operators.test_table import CASES, REFUSED, check_values, each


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


@each(REFUSED)
def test_bad_calls_are_refused_by_the_time_that_the_host_waits(case):
    (dtype,) = case.dtypes
    with mx.gpu(), mx.np_shape(case.np_shape), pytest.raises(mx.MXNetError, match=case.says):
        imperative(case, dtype, running.arrays_for(case, dtype), gradients=False)
        mx.nd.waitall()
