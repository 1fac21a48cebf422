import numpy as np
import pytest

import mxnet as mx
from mxnet import nd, sym
from tests.helpers import check


def product():
    return sym.var("a") * sym.var("b")


def layer():
    return sym.BatchNorm(sym.FullyConnected(sym.var("x"), num_hidden=2, name="fc"), name="bn")


def test_bound_arrays_are_used_in_place_and_outputs_keep_their_identity():
    a, b, grad = nd.array([2]), nd.array([3]), nd.zeros(1)
    executor = product().bind(mx.cpu(), [a, b], {"a": grad})
    (output,) = executor.outputs
    for value in 5, 7:
        b[:] = value
        assert executor.forward(is_train=True)[0] is output
        executor.backward(nd.array([10]))
        assert (output.asscalar(), grad.asscalar()) == (2 * value, 10 * value)
    assert executor.grad_dict["b"] is None


@pytest.mark.parametrize("is_train", [False, True])
def test_each_argument_has_its_own_grad_req(is_train):
    graph = product() * sym.var("c")
    executor = graph.simple_bind(mx.cpu(), grad_req={"a": "write", "b": "add"}, a=(1,))
    executor.forward(is_train, a=np.array([2]), b=nd.array([3]), c=nd.array([5]))
    for _ in range(2):
        executor.backward()
    assert [grad and grad.asscalar() for grad in executor.grad_arrays] == [15, 20, None]


def test_variables_that_share_a_name_share_their_gradient():
    grad = nd.zeros(1)
    executor = (sym.var("a") * sym.var("a")).bind(mx.cpu(), {"a": nd.array([3])}, {"a": grad})
    executor.forward(is_train=True)
    executor.backward()
    check(grad, [6])


def test_state_changes_only_in_training():
    executor = layer().simple_bind(mx.cpu(), x=(4, 3))
    executor.copy_params_from({"fc_bias": nd.array([10, 20])})
    executor.forward()
    executor.backward()
    check(executor.aux_dict["bn_moving_mean"], [0, 0])
    executor.forward(is_train=True)
    executor.backward()
    check(executor.aux_dict["bn_moving_mean"], [1, 2])


def test_the_gradient_of_a_prediction_uses_its_random_draws():
    executor = sym.Dropout(sym.var("x"), mode="always").simple_bind(mx.cpu(), x=(100,))
    (output,) = executor.forward(x=nd.ones(100))
    executor.backward()
    check(executor.grad_dict["x"], output)


def test_simple_bind_infers_dtypes():
    executor = layer().simple_bind(mx.cpu(), x=(4, 3), type_dict={"x": "float16"})
    assert [array.dtype for array in executor.arg_arrays] == [np.float16] * 3 + [np.float32] * 2
    assert executor.outputs[0].dtype is np.float16


def test_simple_bind_can_share_arrays():
    buffers = {}
    first = layer().simple_bind(mx.cpu(), x=(4, 3), shared_arg_names=["fc_weight"], shared_buffer=buffers)
    second = layer().simple_bind(
        mx.cpu(), x=(2, 3), shared_arg_names=["fc_weight"], shared_exec=first, shared_buffer=buffers
    )
    assert second.arg_dict["fc_weight"] is first.arg_dict["fc_weight"]
    assert second.grad_dict["fc_weight"] is first.grad_dict["fc_weight"]
    assert second.aux_arrays[0] is first.aux_arrays[0]
    first.arg_dict["x"][:] = 1
    check(second.arg_dict["x"], np.ones((2, 3)))


def test_groups_place_their_arrays():
    with mx.AttrScope(ctx_group="far"):
        far = sym.var("far")
    executor = (far + sym.var("near")).simple_bind(mx.cpu(), group2ctx={"far": mx.cpu(3)}, far=(1,))
    assert [array.context for array in executor.arg_arrays] == [mx.cpu(3), mx.cpu()]
    executor.forward(is_train=True)
    executor.backward()
    check(executor.grad_dict["far"], [1])


def test_reshape_shares_the_weights():
    executor = layer().simple_bind(mx.cpu(), x=(4, 3))
    smaller = executor.reshape(x=(2, 3))
    assert smaller.arg_dict["fc_weight"] is executor.arg_dict["fc_weight"]
    assert smaller.forward()[0].shape == (2, 2)
    assert executor.reshape(x=(8, 3), allow_up_sizing=True).outputs[0].shape == (8, 2)
    with pytest.raises(mx.MXNetError, match="allow_up_sizing"):
        executor.reshape(x=(8, 3))
    with pytest.raises(mx.MXNetError, match="partial_shaping"):
        executor.reshape(x=(4, 2))


@pytest.mark.parametrize(
    ("mistake", "error", "says"),
    [
        (lambda one: product().bind(mx.cpu(), {"a": one}), ValueError, "no array was given for b"),
        (lambda one: product().bind(mx.cpu(), [one]), ValueError, "args has 1 items"),
        (lambda one: product().bind(mx.cpu(), [one, nd.ones(2)]), mx.MXNetError, "rhs has shape"),
        (lambda one: product().bind(mx.cpu(), [one, one], [nd.ones(2), one]), mx.MXNetError, "gradient of a"),
        (lambda one: product().simple_bind(mx.cpu()), mx.MXNetError, "cannot infer the shapes of a, b"),
        (lambda one: product().simple_bind(mx.cpu(), a=(2,)).forward(a=one), ValueError, r"bound with shape \(2,\)"),
        (lambda one: product().simple_bind(mx.cpu(), a=(1,)).forward(c=one), TypeError, "c is not an argument"),
    ],
)
def test_mistakes_get_an_error_that_names_the_cause(mistake, error, says):
    with pytest.raises(error, match=says):
        mistake(nd.ones(1))


def test_an_output_that_has_no_gradient_takes_any_head_gradient():
    executor = sym.shape_array(sym.var("x")).simple_bind(mx.cpu(), x=(2, 3))
    executor.grad_dict["x"][:] = 1
    executor.forward(is_train=True)
    executor.backward(nd.ones((2, 3)))
    check(executor.grad_dict["x"], np.zeros((2, 3)))


@pytest.mark.parametrize(("grad_req", "megabytes"), [("null", 1), ("write", 3)])
def test_the_description_tells_the_peak_of_memory(grad_req, megabytes):
    # Prediction works in place. Training keeps the outputs of both exps, and works on one gradient.
    executor = sym.var("x").exp().exp().simple_bind(mx.cpu(), grad_req, x=(512, 512))
    assert executor.debug_str().split("\n")[-3] == f"Total {megabytes} MB allocated"


@pytest.mark.parametrize(("setting", "count"), [("1", 1), ("0", 2)])
def test_the_optimized_symbol_computes_a_repeat_once(monkeypatch, setting, count):
    monkeypatch.setenv("MXNET_ELIMINATE_COMMON_EXPR", setting)
    x, values = sym.var("x"), nd.array([1, 5])
    optimized = sym.Group([x.clip(2, 3), x.clip(2, 3)]).bind(mx.cpu(), [values]).get_optimized_symbol()
    assert optimized.tojson().count('"op": "clip"') == count
    check(nd.stack(*sym.load_json(optimized.tojson()).eval(x=values)), [[2, 3], [2, 3]])


@pytest.mark.parametrize("same_weights", [True, False])
def test_executors_of_one_symbol_share_what_is_compiled_if_they_share_weights(same_weights):
    net = sym.FullyConnected(sym.var("x"), num_hidden=2, no_bias=True, name="fc")
    first = net.simple_bind(mx.cpu(), "null", x=(1, 3))
    names = ["fc_weight"] if same_weights else []
    second = net.simple_bind(mx.cpu(), "null", shared_arg_names=names, shared_exec=first, x=(4, 3))
    third = net.bind(mx.cpu(), {**second.arg_dict, "x": nd.ones((5, 3))}, shared_exec=first)
    assert (second._bound.compiled is first._bound.compiled) == same_weights
    assert (third._bound.compiled is first._bound.compiled) == same_weights
    for value in 1, 2:
        first.arg_dict["fc_weight"][:] = value
        assert first.forward(x=nd.ones((1, 3)))[0].asnumpy().tolist() == [[3 * value] * 2]
        assert third.forward()[0].asnumpy().tolist() == [[3 * value * same_weights] * 2] * 5
