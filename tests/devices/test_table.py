"""The operator table, on a GPU."""

import pytest

import mxnet as mx
from tests.operators import running
from tests.operators.running import hybridized, imperative, symbolic
from tests.operators.test_table import CASES, REFUSED, check_values, each


@each(CASES)
def test_gives_the_expected_values(case):
    with mx.gpu(), mx.np_shape(case.np_shape):
        for run, dtypes in (imperative, case.dtypes), (hybridized, case.dtypes[:1]), (symbolic, case.dtypes[:1]):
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
