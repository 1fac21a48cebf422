"""The forerunners of `CustomOp`."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd, sym
from tests.helpers import check


@pytest.mark.parametrize(("base", "kind"), [(mx.operator.NumpyOp, np.ndarray), (mx.operator.NDArrayOp, nd.NDArray)])
@pytest.mark.parametrize("is_loss", [False, True])
def test_an_old_operator_runs_both_ways(base, kind, is_loss):
    class Weighted(base):
        def list_arguments(self):
            return ["data", "weight"]

        def infer_shape(self, in_shape):
            return [in_shape[0], in_shape[0][1:]], [in_shape[0]]

        def forward(self, in_data, out_data):
            assert isinstance(in_data[0], kind)
            out_data[0][:] = in_data[0] * in_data[1]

        def backward(self, out_grad, in_data, out_data, in_grad):
            in_grad[0][:] = in_data[1] * (1 if is_loss else out_grad[0])

    with pytest.warns(DeprecationWarning, match="CustomOp"):
        weighted = Weighted(need_top_grad=not is_loss)
    executor = weighted(data=sym.var("x"), name="layer").simple_bind(mx.cpu(), x=(1, 2))
    check(executor.forward(True, x=nd.array([[1, 2]]), layer_weight=nd.array([3, 4]))[0], [[3, 8]])
    executor.backward(nd.array([[10, 100]]))
    check(executor.grad_dict["x"], [[3, 4]] if is_loss else [[30, 400]])
