"""The written module trains as the original does."""

import numpy as np
import pytest
import torch

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from relight._export.model import Model
from relight._export.source.losses import notes_on_losses
from tests.export.source import networks
from tests.export.source.networks import images, stack, tokens
from tests.export.source.writing import converted, seeded, written


class Tied(nn.HybridBlock):
    """An embedding that is also the decoder, a layer that is used twice, a frozen one and a fixed gamma."""

    def __init__(self):
        super().__init__()
        self.embedding, self.twice, self.frozen = nn.Embedding(20, 6), nn.Dense(6, "tanh"), nn.Dense(6)
        self.norm, self.still = nn.BatchNorm(scale=False, momentum=0.7), nn.BatchNorm(use_global_stats=True)
        self.decoder = nn.Dense(20, in_units=6, params=self.embedding.params)
        self.frozen.collect_params().setattr("grad_req", "null")

    def hybrid_forward(self, F, x):
        x = self.twice(self.norm(self.twice(self.embedding(x).mean(1))))
        return self.decoder(self.still(self.frozen(x)) + F.BlockGrad(x))


EXAMPLES = {
    "resnet": (networks.resnet, [images(6, 3, 24, 24)]),
    "lstm": (networks.language_model, [tokens(6, 4)]),
    "bert": (networks.Bert, [tokens(6, 5), nd.array([5, 3, 1, 4, 5, 2])]),
    "cells": (networks.Unrolled, [tokens(6, 7)]),
    "tied": (Tied, [tokens(6, 3)]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_ten_steps_of_sgd_give_gluon_s_losses(name):
    make, inputs = EXAMPLES[name]
    net = seeded(make(), *inputs)
    source, module = converted(net, inputs)
    labels = nd.array(np.random.RandomState(0).randint(0, 5, net(*inputs).shape[:-1]))
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.02, "momentum": 0.9, "wd": 1e-3})
    optimizer = torch.optim.SGD(module.train().parameters(), lr=0.02, momentum=0.9, weight_decay=1e-3)
    expected, found = [], []
    for _ in range(10):
        with autograd.record():
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(*inputs), labels).mean()
        loss.backward()
        trainer.step(1)
        expected.append(loss.asscalar())

        scores = module(*map(torch.from_dlpack, inputs))
        loss = torch.nn.functional.cross_entropy(scores.flatten(0, -2), torch.from_dlpack(labels).long().flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    assert expected[-1] < expected[0]
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    for key, origin in source.origins.items():
        if key.endswith("running_mean"):
            np.testing.assert_allclose(
                module.state_dict()[key], net.collect_params()[origin].data().asnumpy(), atol=1e-3
            )


@pytest.mark.parametrize("name", ["resnet", "lstm", "bert"])
@pytest.mark.filterwarnings("ignore")
def test_pytorch_s_compilers_accept_the_module(name):
    make, inputs = EXAMPLES[name]
    _, module = converted(seeded(make(), *inputs), inputs)
    tensors = tuple(map(torch.from_dlpack, inputs))
    torch.testing.assert_close(torch.export.export(module, tensors).module()(*tensors), module(*tensors))
    torch.testing.assert_close(torch.compile(module, backend="eager")(*tensors), module(*tensors))


def test_a_block_that_is_used_twice_is_one_module():
    shared = stack(nn.Conv2D(3, 1), nn.BatchNorm(), nn.Activation("relu"), gluon.model_zoo.vision.BasicBlockV1(3, 1))
    net = seeded(stack(shared, nn.MaxPool2D(), shared), images(2, 3, 8, 8))
    _, module = converted(net, [images(2, 3, 8, 8)])
    trained = [each for each in net.collect_params().values() if each.grad_req != "null"]
    assert len(list(module.parameters())) == len(trained)


def test_multipliers_freeze_a_weight_or_are_named():
    weight, bias = mx.sym.var("fc_weight", lr_mult=0), mx.sym.var("fc_bias", lr_mult=2, wd_mult=0)
    graph = mx.sym.FullyConnected(mx.sym.var("data"), weight, bias, num_hidden=2).handle
    model = Model(graph, {"fc_weight": images(2, 3).handle, "fc_bias": images(2).handle}, False)
    source, module = written(model, {"data": images(1, 3).handle})
    assert (module.fc.weight.requires_grad, module.fc.bias.requires_grad) == (False, True)
    assert [note.split(".")[0] for note in source.notes] == ["lr_mult was 2 for fc", "wd_mult was 0 for fc"]
    assert "# - lr_mult was 2 for fc.bias." in source.text


def test_dropout_is_kept():
    _, module = converted(seeded(stack(nn.Dense(50), nn.Dropout(0.5)), images(4, 3)), [images(4, 3)])
    torch.manual_seed(0)
    assert 70 < (module.train()(torch.ones(4, 3)) == 0).sum() < 130


def test_the_settings_of_each_loss_head_are_named():
    x = mx.sym.var("data")
    heads = [
        mx.sym.SoftmaxOutput(x, use_ignore=True, ignore_label=0, normalization="valid"),
        mx.sym.SoftmaxOutput(x, grad_scale=0.3),
        mx.sym.MakeLoss(x, grad_scale=2.5),
        mx.sym.LinearRegressionOutput(x),
    ]
    notes = notes_on_losses(mx.sym.Group(heads).handle)
    assert [note.partition(" It had ")[2] for note in notes] == [
        'ignore_label=0.0, use_ignore=True, normalization="valid".',
        "grad_scale=0.3.",
        "grad_scale=2.5.",
        "",
    ]
