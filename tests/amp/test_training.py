"""Casting after `amp.init`, and loss scaling."""

import logging
from contextlib import nullcontext

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from mxnet.contrib import amp
from mxnet.gluon import nn
from relight._core.ops import registry
from tests.amp.models import close, dtype_of, network
from tests.helpers import check, leaf, random_array


def eager(function, *arrays):
    return function(nd, *arrays)


def bound(function, *arrays):
    named = {f"x{number}": array for number, array in enumerate(arrays)}
    return function(sym, *map(sym.var, named)).eval(**named)[0]


def hybridized(function, *arrays):
    block = nn.HybridLambda(function)
    block.hybridize()
    return block(*arrays)


def dense(F, x):
    return F.FullyConnected(x, x, num_hidden=3, no_bias=True)


WAYS = pytest.mark.parametrize("way", [eager, bound, hybridized])


@WAYS
@pytest.mark.parametrize(
    ("function", "stays_half"),
    [
        (dense, True),
        (lambda F, x: F.relu(dense(F, x)) + dense(F, x), True),
        (lambda F, x: F.Activation(dense(F, x), "tanh"), True),
        (lambda F, x: F.Activation(dense(F, x), "softrelu"), False),
        (lambda F, x: dense(F, x) - x, False),
        (lambda F, x: F.concat(x, dense(F, x)), False),
        (lambda F, x: F.dot(dense(F, x), x), False),
        (lambda F, x: dense(F, x).softmax(), False),
        (lambda F, x: dense(F, x).sum(), False),
        (lambda F, x: dense(F, x) ** 2, False),
    ],
)
def test_every_way_of_calling_casts_alike(half, way, function, stays_half):
    x = random_array(3, 3)
    expected = function(nd, x)
    amp.init(half)
    result = way(function, x)
    assert dtype_of(result) == (half if stays_half else "float32")
    close(result, expected, half)


@WAYS
def test_other_dtypes_are_left_alone(half, way):
    amp.init(half)
    assert dtype_of(way(dense, nd.ones((3, 3), dtype="float64"))) == "float64"
    assert dtype_of(way(lambda F, x: (x + x).sum(), nd.ones(3, dtype="int32"))) == "int32"


@WAYS
def test_positions_are_never_rounded(half, way):
    amp.init(half)
    x = nd.one_hot(nd.array([2049]), 2050).astype(half)
    check(way(lambda F, x: x.argmax(1), x), [2049])
    check(way(lambda F, x, at: F.pick(x, at).astype("float32"), x, nd.array([2049])), [1])


def test_a_recurrent_layer_keeps_its_lengths_exact():
    amp.init()
    state = {"state_size": 2, "num_layers": 1, "mode": "gru"}
    layer = sym.RNN(sym.var("x"), use_sequence_length=True, sequence_length=sym.var("lengths"), **state)
    assert [child.name.startswith("rnn0_amp_cast") for child in layer.get_children()] == [True, True, True, False]


def test_a_destination_and_a_copy_keep_their_dtype(half):
    amp.init(half)
    x = nd.ones(3, dtype=half)
    x += nd.ones(3)
    nd.exp(x, out=x)
    assert {dtype_of(each) for each in (x, x.copy(), x.zeros_like(), x.as_in_context(mx.cpu(1)))} == {half}
    close(x, nd.full(3, np.exp(2)), half)


@WAYS
def test_sparse_arrays_stay_sparse(half, way):
    amp.init(half)
    rows = nd.eye(3).tostype("row_sparse")
    assert way(lambda F, x, y: F.elemwise_add(x, y), rows, rows.astype(half)).stype == "row_sparse"


@WAYS
def test_a_loop_carries_its_state(half, way):
    def loop(F, steps, start):
        return F.contrib.foreach(lambda x, state: ([], dense(F, x + state).tanh()), steps, start)[1]

    inputs = random_array(2, 3, 3) / 4, nd.zeros((3, 3))
    expected = loop(nd, *inputs)
    amp.init(half)
    close(way(loop, *inputs), expected, half)


def test_a_list_that_is_given_replaces_its_default_and_outranks_the_others():
    amp.init(np.float16, target_precision_ops=["sum_axis"], conditional_fp32_ops=[("clip", "a_max", ["2"])])
    x = nd.ones((3, 3))
    results = x.sum(), dense(nd, x), x.sum().clip(0, 2.0), x.sum().clip(0, 3)
    assert list(map(dtype_of, results)) == ["float16", "float32", "float32", "float16"]
    assert dtype_of(nd.FullyConnected(x.astype("float16"), x, num_hidden=3, no_bias=True)) == "float32"


def test_only_the_first_init_counts(caplog):
    amp.init()
    amp.init()
    assert not caplog.records
    amp.init("bfloat16")
    assert "no effect" in caplog.text
    assert dtype_of(dense(nd, nd.ones((3, 3)))) == "float16"


def test_each_operator_is_in_one_list(half):
    groups = amp.list_lp16_ops, amp.list_fp32_ops, amp.list_lp16_fp32_ops, amp.list_widest_type_cast
    names = [name for group in groups for name in group(half)]
    assert len(names) == len(set(names))
    conditional = {registry.get(name) for name, _, _ in amp.list_conditional_fp32_ops(half)}
    assert {op for name, op in registry.public().items() if name not in names} == conditional
    assert {"sgd_update", "multi_sgd_update", "adam_update", "BatchNorm"} <= set(amp.list_lp16_fp32_ops(half))
    assert {"exp", "_npi_exp", "_np_sum"} <= set(amp.list_fp32_ops(half))
    assert "SoftmaxOutput" in amp.list_loss_output_functions(half)


def gradients(net, x, trainer=None):
    with autograd.record():
        loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(x), nd.arange(len(x)) % 3)
        with amp.scale_loss(loss, trainer) if trainer else nullcontext(loss) as scaled:
            scaled.backward()
    if trainer:
        amp.unscale(trainer)
    return [param.grad().copy() for param in net.collect_params().values() if param.grad_req != "null"]


@pytest.mark.parametrize("hybridize", [False, True])
def test_weights_and_their_gradients_stay_float32(half, hybridize):
    net, x = network(), random_array(8, 4, 6, 6)
    expected = gradients(net, x)
    amp.init(half)
    net.hybridize(hybridize)
    trainer = scaled_trainer(net.collect_params(), scale=128)
    for found, wanted in zip(gradients(net, x, trainer), expected, strict=True):
        assert dtype_of(found) == "float32"
        close(found, wanted * 0.5, half)  # Unscaling applies rescale_grad too.
    assert {dtype_of(param.data()) for param in net.collect_params().values()} == {"float32"}


def scaled_trainer(params, scale=None, **settings):
    trainer = gluon.Trainer(params, "sgd", {"learning_rate": 1, "rescale_grad": 0.5}, **settings)
    amp.init_trainer(trainer)
    if scale:
        trainer._amp_loss_scaler._loss_scale = scale
    return trainer


def parameter(name="weight", ctx=None, **settings):
    param = gluon.Parameter(name, shape=(1, 1), init="zeros", **settings)
    param.initialize(ctx=ctx)
    return param


def step(trainer, param, *slopes, unscale=False, **settings):
    with autograd.record():
        losses = [weight * slope for weight, slope in zip(param.list_data(), slopes, strict=True)]
        with amp.scale_loss(losses, trainer) as scaled:
            autograd.backward(scaled)
    if unscale:
        amp.unscale(trainer)
    trainer.step(1, **settings)
    return param.list_data()[0].asscalar(), trainer._amp_loss_scaler.loss_scale


def test_scaling_saves_a_gradient_that_float16_would_lose():
    amp.init()
    param = parameter()
    trainer = scaled_trainer([param])
    with autograd.record():
        loss = nd.FullyConnected(nd.ones((1, 1)), param.data(), num_hidden=1, no_bias=True).sum() * 2.0**-30
        with amp.scale_loss(loss, trainer) as scaled:
            scaled.backward()
    trainer.step(1)
    assert param.data().asscalar() == -(2.0**-31)


@pytest.mark.parametrize("unscale", [False, True])
def test_the_scale_halves_on_overflow_and_doubles_after_a_good_run(unscale):
    amp.init()
    param = parameter()
    trainer = scaled_trainer([param], scale=8)
    trainer._amp_loss_scaler._scale_seq_len, trainer._amp_loss_scaler._max_loss_scale = 2, 4
    found = [step(trainer, param, slope, unscale=unscale) for slope in (np.inf, 2, np.nan, 2, 2, 2, 2)]
    assert found == [(0, 4), (-1, 4), (-1, 2), (-2, 2), (-3, 4), (-4, 4), (-5, 4)]


@pytest.mark.parametrize("update_on_kvstore", [False, True])
def test_an_overflow_on_any_context_skips_the_step(update_on_kvstore):
    amp.init()
    param = parameter(ctx=[mx.cpu(0), mx.cpu(1)])
    trainer = scaled_trainer([param], scale=8, update_on_kvstore=update_on_kvstore)
    assert [step(trainer, param, 1, slope) for slope in (np.inf, 1)] == [(0, 4), (-1, 4)]


def test_an_old_overflow_in_an_unused_parameter_does_not_stop_training():
    amp.init()
    first, second = parameter("first"), parameter("second")
    trainer = scaled_trainer([first, second], scale=8)
    step(trainer, first, np.inf, ignore_stale_grad=True)
    assert step(trainer, second, 2, ignore_stale_grad=True) == (-1, 4)


@pytest.mark.parametrize("hybridize", [False, True])
def test_sparse_gradients_are_checked_and_unscaled(half, hybridize):
    amp.init(half)
    table = nn.Embedding(3, 1, sparse_grad=True, weight_initializer="zeros")
    table.initialize()
    table.hybridize(hybridize)
    trainer = scaled_trainer(table.collect_params())
    for slope in np.inf, 2:
        with autograd.record(), amp.scale_loss(table(nd.array([1])) * slope, trainer) as scaled:
            scaled.backward()
        amp.unscale(trainer)
        trainer.step(1)
    assert table.weight.grad().indices.asnumpy().tolist() == [1]
    check(table.weight.data(), [[0], [-1], [0]])


def test_a_loss_layer_follows_the_scale_once_there_is_a_trainer(caplog):
    def gradient():
        x = leaf([[3]])
        with autograd.record():
            nd.LinearRegressionOutput(x, nd.ones((1, 1)), grad_scale=3).backward()
        return x.grad.asscalar()

    amp.init()
    assert gradient() == 6
    scaled_trainer([parameter()], scale=8)
    assert gradient() == 48
    with caplog.at_level(logging.WARNING):
        sym.SoftmaxOutput(sym.var("x"))
    assert "misses the loss scale" in caplog.text


def test_misuse_is_named():
    trainer = gluon.Trainer([parameter()], "sgd")
    with pytest.raises(AssertionError, match="float16 or bfloat16"):
        amp.init("float32")
    with pytest.raises(AssertionError, match=r"amp\.init\(\)"):
        amp.init_trainer(trainer)
    amp.init()
    with pytest.raises(AssertionError, match="init_trainer"), amp.scale_loss(nd.ones(1), trainer):
        pass
    with pytest.raises(TypeError, match="Trainer"):
        amp.init_trainer(mx.optimizer.SGD())


def test_libraries_can_see_whether_amp_is_on():
    assert amp.amp._amp_initialized is False
    amp.init()
    assert amp.amp._amp_initialized is True
