import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd
from relight import check_gradients
from tests.helpers import assert_identical


def with_gradient(backward):
    """Return a square whose gradient is `backward(grad, x)`."""

    class Square(autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x * x

        def backward(self, grad):
            return backward(grad, *self.saved_tensors)

    return lambda x: Square()(x)


def failures(*args, **options):
    with pytest.raises(AssertionError) as caught:
        check_gradients(*args, **options)
    return [line.strip() for line in str(caught.value).splitlines()[1:]]


def test_a_right_gradient_passes_in_every_case():
    cases = check_gradients(with_gradient(lambda grad, x: 2 * grad * x), nd.random.normal(shape=(2, 3)))
    stored = ["", " with row_sparse input 0", " with csr input 0"]
    assert cases == [dtype + each for dtype in ("float64", "float32", "float16") for each in stored]


@pytest.mark.parametrize(
    "backward",
    [
        lambda grad, x: 2.01 * grad * x,
        lambda grad, x: 2 * x,
        lambda grad, x: 2 * grad.flip(0) * x,
        lambda grad, x: grad * np.nan,
        lambda grad, x: grad * 0,
    ],
)
@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_a_wrong_gradient_fails(backward, scale):
    x = nd.array([0.5, -1, 2]) * scale
    assert failures(with_gradient(backward), [x])[0].startswith("float64: the gradient of input 0 is wrong in")


def test_a_fault_in_one_dtype_or_storage_type_is_found():
    x = nd.array([[1, 0], [0, 0], [2, 3]])
    in_half = with_gradient(lambda grad, x: (2 + (x.dtype == np.float16)) * grad * x)
    assert [line.split(":")[0] for line in failures(in_half, x, stypes=["default"])] == ["float16"]
    in_csr = with_gradient(lambda grad, x: (2 + (x.stype == "csr")) * grad * x)
    (line,) = failures(in_csr, x, dtypes=["float32"])
    assert line.startswith("float32 with csr input 0: the gradient of input 0 is wrong in 3 of 3 elements; at [0, 0]")


def test_a_backward_pass_that_raises_is_a_fault():
    (first, *_) = failures(with_gradient(lambda grad, x: grad * nd.ones(1, dtype="float32")), nd.ones(1))
    assert first.startswith("float64: the backward pass fails: ")


def test_a_python_operator_that_computes_in_float32():
    class Scale(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], nd.array(np.float32(in_data[0].asnumpy()) * 3))

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * 3)

    @mx.operator.register("scale_in_float32")
    class ScaleProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Scale()

    assert len(check_gradients(lambda x: nd.Custom(x, op_type="scale_in_float32"), np.random.randn(3, 2))) == 9


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_block_with_kinks_state_and_dropout_passes_and_is_left_alone(hybridize):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(3, 2), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"), gluon.nn.MaxPool2D())
    net.add(gluon.nn.Dropout(0.3), gluon.nn.Dense(2))
    net.initialize(mx.init.Xavier())
    net.hybridize(hybridize)
    x = nd.random.normal(shape=(3, 2, 5, 5))
    net(x)
    before = [parameter.data().asnumpy() for parameter in net.collect_params().values()]
    mx.random.seed(1)
    assert check_gradients(net, x, samples=4, stypes=["default"]) == ["float64", "float32", "float16"]
    drawn = nd.random.normal().asscalar()
    mx.random.seed(1)
    assert drawn == nd.random.normal().asscalar()
    assert x.grad is None
    for values, parameter in zip(before, net.collect_params().values(), strict=True):
        assert_identical(parameter.data().asnumpy(), values)


def test_a_wrong_gradient_of_a_parameter_is_named():
    class Frozen(gluon.nn.Dense):
        def hybrid_forward(self, F, x, weight, bias):
            return super().hybrid_forward(F, x, weight, F.stop_gradient(bias))

    net = Frozen(2, prefix="frozen_")
    net.initialize()
    (line,) = failures(net, nd.ones((1, 2)), dtypes=["float64"], stypes=["default"])
    assert "the gradient of frozen_bias is wrong in 2 of 2" in line


def test_indices_kinks_other_arguments_and_numpy_arrays():
    table, rows = nd.random.normal(shape=(4, 2)), nd.array([0, 3, 3])
    assert check_gradients(nd.take, [table, rows, 0], dtypes=["float32", "bfloat16"], samples=None)
    assert check_gradients(lambda x: [x.abs(), x.max(), x.argmax(0).astype("int32")], nd.array([0, 2, 2]))
    assert check_gradients(mx.np.tanh, mx.np.ones((2, 2))) == ["float64", "float32", "float16"]
    assert check_gradients(lambda x, y: x * y.detach(), [rows, rows], wrt=[0])


def test_a_dtype_in_which_the_function_cannot_run():
    weight = nd.ones(2)
    with pytest.warns(UserWarning, match="not checked in float(64|16)"):
        assert check_gradients(lambda x: x.exp() * weight, nd.ones(2)) == ["float32"]
    with pytest.raises(mx.MXNetError, match="float64"):
        check_gradients(lambda x: x * weight, nd.ones(2), dtypes=["float64"])


@pytest.mark.parametrize(
    ("function", "inputs", "options", "says"),
    [
        (mx.sym.var("x"), nd.ones(1), {}, "check_numeric_gradient"),
        (nd.relu, nd.ones(1, dtype="int32"), {}, "no gradient to check"),
        (nd.log, nd.zeros(1), {}, "not all finite"),
        (nd.relu, nd.ones(1), {"wrt": [1]}, "input 1"),
        (nd.relu, nd.ones(1), {"dtypes": ["int32"]}, "float types"),
        (nd.relu, nd.ones(1), {"stypes": ["csr"]}, "none of the given"),
        (nd.relu, nd.ones(1), {"samples": 0}, "samples"),
    ],
)
def test_bad_calls(function, inputs, options, says):
    with pytest.raises((TypeError, ValueError), match=says):
        check_gradients(function, inputs, **options)
