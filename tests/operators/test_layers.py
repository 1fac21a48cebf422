"""What the operator table cannot say about pooling, normalisation, softmax, dropout and the loss layers."""

import numpy as np
import pytest
import torch

import mxnet as mx
from mxnet import autograd, nd, sym
from relight._core.ops import registry
from relight._core.ops.plan import plan_for
from relight._core.state import random
from relight._core.state.modes import state, switched
from relight._core.types import dtypes
from relight._core.types.specs import Spec
from tests.helpers import check, grad_of, leaf


def run_kernel(name, *tensors, training=True, **attrs):
    """Run an operator as a compiled graph does, which leaves the layout of its results alone."""
    specs = tuple(Spec(tuple(tensor.shape), dtypes.BY_TORCH[tensor.dtype]) for tensor in tensors)
    with switched(recording=False, training=training):
        return plan_for(registry.get(name).bind(**attrs), specs, state.mode).run(*tensors)


def channels_last(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).contiguous(memory_format=torch.channels_last)


def is_channels_last(tensor):
    return tensor.is_contiguous(memory_format=torch.channels_last)


def softmax_of(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("pool_type", ["max", "avg"])
@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize("pad", [0, 1, 2])
def test_pooling_keeps_channels_last(pool_type, channels, pad, training):
    attrs = {"kernel": (3, 3), "stride": (2, 2), "pad": (pad, pad), "pool_type": pool_type}
    assert is_channels_last(run_kernel("Pooling", channels_last(2, channels, 8, 8), training=training, **attrs)[0])


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_keeps_channels_last(training):
    data, vectors = channels_last(2, 3, 4, 4), [torch.ones(3) for _ in range(4)]
    output, mean, inverse_std = run_kernel("BatchNorm", data, *vectors, training=training)
    attrs = {"axis": 1, "eps": 1e-3, "from_batch": training}
    gradients = run_kernel("_backward_BatchNorm", data.contiguous(), data, vectors[0], mean, inverse_std, **attrs)
    assert is_channels_last(output) and is_channels_last(gradients[0])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("training", [False, True])
def test_full_pooling_keeps_a_window_that_holds_no_data(dtype, training):
    x = leaf([[[-1, -2, -3, -4, -5]]], dtype)
    with autograd.record(train_mode=training):
        y = nd.Pooling(x, kernel=2, stride=3, pad=1, pooling_convention="full")
    y.backward(train_mode=training)
    check(y, [[[-1, -3, np.finfo(dtype).min]]], dtype)
    check(x.grad, [[[1, 0, 1, 0, 0]]])


def test_pooling_infers_what_it_can_of_a_partial_shape():
    pooled = sym.Pooling(sym.var("x"), kernel=(2, 2), stride=(2, 2), pooling_convention="full")
    assert pooled.infer_shape_partial(x=(0, 3, 0, 7))[1] == [(0, 3, 0, 4)]


def test_batch_norm_updates_its_statistics_in_the_forward_pass_and_leaves_gamma_alone():
    data = np.array([[1.0], [3], [5], [7]])
    x, gamma, beta, mean, var = leaf(data), leaf([5]), leaf([2]), nd.zeros(1), nd.ones(1)
    with autograd.record():
        y = nd.BatchNorm(x, gamma, beta, mean, var)
    for _ in range(2):
        check(mean, [0.1 * 4])
        check(var, [0.9 + 0.1 * 5])
        y.backward(nd.array(data), retain_graph=True)
    check(y, (data - 4) / np.sqrt(5 + 1e-3) + 2)
    check(gamma, [5])
    check(gamma.grad, [0])


def test_batch_norm_gradient_uses_the_statistics_of_its_own_forward_pass():
    x, vectors = leaf([[1], [9]]), [nd.ones(1), nd.zeros(1), nd.zeros(1), nd.array([4])]
    with autograd.record():
        frozen = nd.BatchNorm(x, *vectors, use_global_stats=True, eps=0)
        nd.BatchNorm(x, *vectors)
    frozen.backward()
    check(x.grad, [[0.5], [0.5]])


def test_batch_norm_tracks_a_variance_far_below_eps():
    var = nd.ones(1)
    with autograd.record():
        nd.BatchNorm(nd.array([[1e-6], [-1e-6]]), nd.ones(1), nd.zeros(1), nd.zeros(1), var, momentum=0)
    check(var * 1e12, [1])


@pytest.mark.parametrize("name", ["BatchNorm", "BatchNorm_v1"])
def test_batch_norm_in_a_graph(name):
    layer = getattr(sym, name)(sym.var("x"), output_mean_var=True, name="bn")
    assert layer.list_outputs() == ["bn_output", "bn_mean", "bn_var"]
    assert layer.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert layer.attr_dict()["bn_moving_var"]["__init__"] == '["one", {}]'
    assert layer.infer_type(x="float16")[0] == [np.float16, np.float32, np.float32]
    assert layer.infer_shape(x=(2, 3, 4))[2] == [(3,), (3,)]


def test_batch_norm_v1_trains_like_batch_norm_but_returns_the_variance():
    data, head, found = [[1, 2], [3, 8], [8, 2]], [[1, 0], [2, 5], [-1, 3]], []
    for layer in nd.BatchNorm, nd.BatchNorm_v1:
        x, gamma, var = leaf(data), leaf([2, 3]), nd.ones(2)
        with autograd.record():
            outputs = layer(x, gamma, nd.ones(2), nd.zeros(2), var, fix_gamma=False, output_mean_var=True)
        outputs[0].backward(nd.array(head))
        found.append([outputs[0], x.grad, gamma.grad, var])
    for new, old in zip(*found, strict=True):
        check(old, new)
    check(outputs[2], np.var(data, axis=0))


@pytest.mark.parametrize("value", [300, 1e-4, 0])
def test_float16_l2_normalization_neither_overflows_nor_underflows(value):
    data = np.full((1, 4096), value, "float16").astype("float64")
    expected = data / np.sqrt((data * data).sum() + 1e-10)
    check(nd.L2Normalization(nd.array(data, dtype="float16")), expected, "float16", tol=1e-3)


def test_bfloat16_l2_normalization_does_not_overflow():
    data = nd.array([[3 * 2.0**100, 4 * 2.0**100]]).astype("bfloat16")
    check(nd.L2Normalization(data).astype("float32"), [[0.6, 0.8]], tol=1e-2)


def test_l2_normalization_infers_dtype_from_its_output():
    graph = sym.L2Normalization(sym.var("x")) + sym.var("y")
    assert graph.infer_type(y="float16")[:2] == ([np.float16] * 2, [np.float16])


def test_float16_softmax_over_a_large_vocabulary():
    check(nd.softmax(nd.zeros((1, 8192), dtype="float16")) * 8192, np.ones((1, 8192)), "float16", tol=2e-3)


def test_softmax_ignores_what_lies_past_the_length():
    def masked(x):
        return nd.softmax(x, nd.array([2], dtype="int32"), use_length=True)

    check(masked(nd.array([[0, 0, np.nan]])), [[0.5, 0.5, 0]])
    check(grad_of(masked, [[0, 0, np.inf]], head=[[1, 0, np.inf]]), [[0.25, -0.25, 0]])


def test_dropout_drops_its_share_and_keeps_the_mean():
    random.seed(0)
    x = leaf(np.ones(20000))
    with autograd.record():
        y = nd.Dropout(x, p=0.75)
    y.backward()
    assert set(y.asnumpy().tolist()) == {0, 4}
    assert y.asnumpy().mean() == pytest.approx(1, abs=0.05)
    check(x.grad, y)


def test_dropout_shares_a_draw_along_its_axes():
    random.seed(0)
    dropped = nd.Dropout(nd.ones((3, 50, 4)), axes=(0, 2), mode="always").asnumpy()
    check(dropped, np.broadcast_to(dropped[:1, :, :1], dropped.shape))
    assert set(dropped.ravel().tolist()) == {0, 2}


def test_dropping_everything_gives_nan_as_in_mxnet():
    assert np.isnan(nd.Dropout(nd.ones(4), p=1, mode="always").asnumpy()).all()


def test_dropout_outside_training_draws_and_allocates_nothing():
    data, before = torch.ones(100), random.generator_for(Spec((), dtypes.float32).device).get_state()
    output, mask = run_kernel("Dropout", data, training=False)
    assert output is data and mask.stride() == (0,)
    assert random.generator_for(Spec((), dtypes.float32).device).get_state().equal(before)


@pytest.mark.parametrize(
    ("name", "attrs", "data", "label"),
    [
        ("SoftmaxOutput", {}, (2, 3), (2,)),
        ("SoftmaxOutput", {"preserve_shape": True}, (2, 3, 4, 5), (2, 3, 4)),
        ("SoftmaxOutput", {"multi_output": True}, (2, 3, 4, 5), (2, 20)),
        ("SVMOutput", {}, (2, 3), (2,)),
        ("LinearRegressionOutput", {}, (2, 1), (2,)),
        ("LogisticRegressionOutput", {}, (2, 3), (2, 3)),
    ],
)
def test_label_shapes_are_inferred(name, attrs, data, label):
    assert getattr(sym, name)(sym.var("x"), **attrs).infer_shape(x=data)[0] == [data, label]


@pytest.mark.parametrize("shape", [(2, 5, 1, 1), (2, 3, 2, 2)])
def test_softmax_output_predicts_over_the_whole_sample_as_it_trains(shape):
    """MXNet's kernel for oneDNN takes the last axis here. Its own, which gives these values, does not."""
    data = nd.arange(np.prod(shape)).reshape(shape).sin()
    powers = np.exp(data.asnumpy())
    check(nd.SoftmaxOutput(data, nd.zeros(2)), powers / powers.sum((1, 2, 3), keepdims=True))


def test_softmax_output_multiplies_by_the_head_gradient_only_if_asked():
    logits, label, head = np.log([[1, 3], [2, 2]]), nd.array([0, 1], dtype="int32"), np.array([[1, 2], [3, 4]])
    slope = np.array([[-0.75, 0.75], [0.5, -0.5]])
    check(grad_of(lambda x: nd.SoftmaxOutput(x, label), logits, head), slope)
    check(grad_of(lambda x: nd.SoftmaxOutput(x, label, out_grad=True), logits, head), slope * head)


def test_softmax_output_refuses_to_train_on_labels_that_it_would_misread():
    with pytest.raises(mx.MXNetError, match="preserve_shape=True"):
        grad_of(lambda x: nd.SoftmaxOutput(x, nd.zeros((2, 3))), np.zeros((2, 3, 4)))


def test_cross_entropy_is_not_capped():
    check(nd.softmax_cross_entropy(nd.array([[0, 100]]), nd.array([0])), [100])


LOGITS, WEIGHTS = np.array([[0.5, -2, 0.25]]), np.array([[1.0, 2, 4]])
CHANCES, SIGMOIDS = softmax_of(LOGITS), 1 / (1 + np.exp(-LOGITS))


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("SoftmaxOutput", [0], CHANCES * (WEIGHTS - (CHANCES * WEIGHTS).sum())),
        ("LinearRegressionOutput", [[0, 1, 0]], WEIGHTS / 3),
        ("LogisticRegressionOutput", [[0, 1, 0]], WEIGHTS * SIGMOIDS * (1 - SIGMOIDS) / 3),
        ("SVMOutput", [0], WEIGHTS * [2, 0, 2]),
    ],
)
def test_a_loss_layer_has_the_second_derivative_of_its_loss(name, label, expected):
    x = leaf(LOGITS)
    with autograd.record():
        (slope,) = autograd.grad(getattr(nd, name)(x, nd.array(label)), [x], create_graph=True)
    slope.backward(nd.array(WEIGHTS))
    check(x.grad, expected)


def test_a_loss_layer_in_a_compiled_graph_needs_no_head_gradient():
    x = sym.var("x")
    graph = sym.BlockGrad(sym.MakeLoss(x * 2, grad_scale=3)) + sym.make_loss(x * 5) * 7
    check(grad_of(nd.CachedOp(graph), [1, 2]), [11, 11])
