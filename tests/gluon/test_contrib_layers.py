"""Gluon's contributed layers, and the CTC loss."""

import numpy as np
import pytest

from mxnet import autograd, gluon, nd
from mxnet.gluon.contrib import nn
from tests.helpers import check, random_array


@pytest.mark.parametrize("kind", [nn.Concurrent, nn.HybridConcurrent])
def test_branches_are_joined_and_a_slice_keeps_the_axis(kind):
    net, x = kind(axis=0), random_array(2, 3)
    net.add(nn.Identity(), gluon.nn.Activation("relu"), gluon.nn.Activation("tanh"))
    check(net(x), nd.concat(x, x.relu(), x.tanh(), dim=0))
    check(net[1:](x), net(x)[2:])


@pytest.mark.parametrize("factors", [(2,), (2, 3), (3, 2, 4)])
@pytest.mark.parametrize("hybridize", [False, True])
def test_pixel_shuffle_spreads_channels_over_blocks(factors, hybridize):
    rank, sizes = len(factors), (3, 1, 2)[: len(factors)]
    layer = getattr(nn, f"PixelShuffle{rank}D")(factors if rank > 1 else factors[0])
    layer.hybridize(hybridize)
    groups = np.random.randn(2, 5, *factors, *sizes)
    expected = np.empty((2, 5, *np.multiply(factors, sizes)))
    for offsets in np.ndindex(factors):
        expected[..., *map(slice, offsets, [None] * rank, factors)] = groups[:, :, *offsets]
    check(layer(nd.array(groups).reshape(2, -1, *sizes)), expected)


def test_sync_batch_norm_on_one_device_is_batch_norm():
    layers, x = [nn.SyncBatchNorm(momentum=0.5), gluon.nn.BatchNorm(momentum=0.5)], random_array(4, 3, 2, 2)
    for layer in layers:
        layer.initialize()
    with autograd.record():
        check(layers[0](x), layers[1](x))
    check(layers[0].running_mean.data(), layers[1].running_mean.data())


@pytest.mark.parametrize("hybridize", [False, True])
def test_ctc_loss_counts_the_alignments(hybridize):
    # Three steps spell "a" in six ways, "aa" in one and "ab" in five. Two steps spell "a" in three.
    scores, labels = nd.zeros((3, 3, 3)), nd.array([[0, -1], [0, 0], [0, 1]])
    plain, transposed = gluon.loss.CTCLoss(), gluon.loss.CTCLoss("TNC", "TN", weight=2)
    plain.hybridize(hybridize)
    transposed.hybridize(hybridize)
    check(plain(scores, labels), np.log(27 / np.array([6, 1, 5])))
    found = transposed(scores, labels.T, nd.array([3, 2, 1]), nd.ones(3), nd.array([1, 1, 0.5]))
    check(found, np.log([27 / 6, 9 / 3, 3]) * [2, 2, 1])
