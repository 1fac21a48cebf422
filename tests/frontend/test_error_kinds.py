"""A program that catches what MXNet raised catches ours."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from mxnet.gluon.model_zoo import vision

ASSERTED = {
    "input of an operator": (TypeError, lambda: nd.relu(np.ones(1))),
    "input of a symbol": (TypeError, lambda: sym.relu(nd.ones(1))),
    "batch": (TypeError, lambda: mx.io.DataBatch(nd.ones(1))),
    "class to register": (TypeError, lambda: mx.init.register(int)),
    "name of a metric": (ValueError, lambda: mx.metric.create("nope")),
    "labels": (ValueError, lambda: mx.metric.CrossEntropy().update([nd.ones(3)], [nd.ones((1, 2))])),
    "sampler": (ValueError, lambda: nd.random.normal(nd.ones(1), 1)),
    "data set": (ValueError, lambda: gluon.data.ArrayDataset([1], [1, 2])),
    "shard": (ValueError, lambda: gluon.data.SimpleDataset([1]).shard(1, 1)),
    "depth": (ValueError, lambda: vision.get_resnet(1, 19)),
    "version": (ValueError, lambda: vision.SqueezeNet("2")),
    "augmenter": (ValueError, lambda: mx.image.CreateAugmenter((3, 2, 2), rand_resize=True)),
    "schedule": (ValueError, lambda: mx.lr_scheduler.MultiFactorScheduler([])),
    "loaded shape": (mx.MXNetError, lambda: mx.init.Load({"a": nd.ones(1)})("a", nd.ones(2))),
    "joined shapes": (mx.MXNetError, lambda: nd.concatenate([nd.ones((1, 2)), nd.ones((1, 3))])),
    "head gradients": (mx.MXNetError, lambda: autograd.backward([nd.ones(1)], [None, None])),
}


@pytest.mark.parametrize("case", ASSERTED)
def test_what_mxnet_asserted_is_an_assertion_error(case):
    kind, call = ASSERTED[case]
    with pytest.raises(AssertionError) as caught:
        call()
    assert isinstance(caught.value, kind)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (TypeError, lambda: nd.array([[1], [1, 2]])),
        (TypeError, lambda: nd.array("text")),
        (KeyError, lambda: mx.Context("tpu")),
        (KeyError, lambda: vision.get_vgg(12)),
    ],
)
def test_other_kinds_that_mxnet_raised(kind, call):
    with pytest.raises(kind, match=r"^(cannot|'tpu'|num_layers)") as caught:
        call()
    assert isinstance(caught.value, ValueError)
