"""Modules that are made of modules."""

import numpy as np
import pytest

import mxnet as mx
from mxnet.contrib.svrg_optimization.svrg_module import SVRGModule
from tests.helpers import check
from tests.module.models import TWO, X, batch, batches, by_hand, check_weights, network, ready, train


def bucket(key):
    """The buckets list their weights in different orders, and the first lacks one."""
    a, b = (mx.sym.var(name, shape=(1,), init=mx.init.Constant(value)) for name, value in (("a", 1), ("b", 2)))
    scale = {1: b * 1, 2: b * 3 + a, 3: a * 2 + b}[key]
    return mx.sym.MakeLoss(mx.sym.broadcast_mul(mx.sym.var("data"), scale)), ["data"], None


def ones(key):
    return mx.io.DataBatch([mx.nd.ones((2, key))], bucket_key=key, provide_data=[("data", (2, key))])


def bucketing(module):
    module.bind([("data", (2, 3))])
    module.init_params()
    module.init_optimizer(optimizer_params={"learning_rate": 1, "momentum": 0.5})
    return module


@pytest.mark.parametrize("context", [mx.cpu(), TWO])
def test_buckets_share_each_weight_with_its_own_momentum(context):
    module = train(bucketing(mx.mod.BucketingModule(bucket, 3, context=context)), map(ones, [3, 2, 1]))
    # The gradients are (6, 3), (2, 6) and (none, 1).
    check_weights(module, {"a": [1 - 6 - 5], "b": [2 - 3 - 7.5 - 4.75]})
    assert [each._exec_group.execs[0]._bound._last is None for each in module._buckets.values()] == [True, True, False]


def test_buckets_survive_rebinding_and_a_checkpoint(tmp_path):
    module = train(bucketing(mx.mod.BucketingModule(bucket, 3)), [ones(2)])
    module.bind([("data", (2, 3))], force_rebind=True)
    train(module, [ones(2)]).save_checkpoint(tmp_path / "net", 4)
    loaded = bucketing(mx.mod.BucketingModule.load(tmp_path / "net", 4, bucket, 3))
    for key, scale in (2, -43), (1, -13):
        loaded.forward(ones(key))
        check(loaded.get_outputs()[0], np.full((2, key), scale))


def test_the_default_bucket_must_have_every_weight():
    module = mx.mod.BucketingModule(bucket, 1)
    module.bind([("data", (2, 1))])
    module.init_params()
    with pytest.raises(ValueError, match="has no a"):
        module.forward(ones(2))


def softmax_gradient(scores, labels):
    return (scores.softmax() - labels.one_hot(3)).asnumpy()


@pytest.mark.parametrize("python_loss", [False, True])
def test_a_chain_learns_as_one_network_does(python_loss):
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="scores")
    chain = mx.mod.SequentialModule().add(mx.mod.Module(network().get_internals()["squash_output"], label_names=None))
    if python_loss:
        chain.add(mx.mod.Module(scores, label_names=None, context=TWO), auto_wiring=True)
        last = mx.mod.PythonLossModule(grad_func=softmax_gradient)
    else:
        last = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    chain.add(last, auto_wiring=True, take_labels=True)
    check_weights(train(ready(chain)), by_hand())
    assert chain.score(batches(6), "acc") == train(ready()).score(batches(6), "acc")
    assert chain.predict(X[:5]).shape == (5, 3)


@pytest.mark.parametrize("context", [mx.cpu(), TWO])
def test_svrg_steps_along_the_full_gradient_at_its_snapshot(context):
    module, plain = ready(SVRGModule(network(), context=context, update_freq=1)), ready()
    for _ in range(2):
        module.update_full_grads(batches())
        train(module, [batch()])
        plain.forward_backward(batch(24))
        for (grad,) in plain._exec_group.grad_arrays:
            grad /= 3
        plain.update()
    check_weights(module, plain.get_params()[0])


def test_svrg_fits():
    module = SVRGModule(network(), update_freq=2)
    module.fit(batches(), num_epoch=12, initializer=mx.init.Xavier(), optimizer_params={"learning_rate": 0.5})
    assert module.score(batches(), "acc")[0][1] > 0.9
