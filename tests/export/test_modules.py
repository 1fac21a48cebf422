"""`relight.to_torch`."""

import copy
import pickle

import numpy as np
import pytest
import torch

import mxnet as mx
import relight
from mxnet import autograd, gluon, nd, sym
from mxnet.gluon import nn
from relight._compiler.runtime.weights import PreparedWeights


def close(tensor, array, tolerance=1e-5):
    np.testing.assert_allclose(tensor.detach().numpy(), array.asnumpy(), rtol=tolerance, atol=tolerance)


def network(hybridize=True):
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(3))
    net.initialize(mx.init.Xavier())
    net.hybridize(hybridize)
    net(nd.ones((1, 2, 6, 6)))
    return net


def images(count=5):
    return torch.randn(count, 2, 6, 6, generator=torch.Generator().manual_seed(count))


@pytest.mark.parametrize("hybridize", [True, False])
def test_optimizer_steps_give_gluons_weights_and_statistics(hybridize):
    net = network(hybridize)
    module = relight.to_torch(net)
    ours = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.01})
    theirs = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    for count in 5, 3:
        x, y = images(count), torch.arange(count) % 3
        with autograd.record():
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(nd.array(x.numpy())), nd.array(y.numpy()))
        loss.backward()
        ours.step(count)
        theirs.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        theirs.step()
        close(module.eval()(x), net(nd.array(x.numpy())))  # Folded weights must follow PyTorch's writes.
        with torch.no_grad():
            close(module(x), net(nd.array(x.numpy())))
        module.train()
    expected = net._collect_params_with_prefix()
    assert module.state_dict().keys() == expected.keys()
    assert [name for name, _ in module.named_buffers()] == ["1.running_mean", "1.running_var"]
    for name, tensor in module.state_dict().items():
        close(tensor, expected[name].data())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_weights_are_packed_again_only_after_a_write_of_any_kind(mode, monkeypatch):
    net, x, made, make = network(), images(), [], PreparedWeights._make
    monkeypatch.setattr(PreparedWeights, "_make", lambda *arguments: made.append(1) or make(*arguments))
    module = relight.to_torch(net).eval()
    weight = module.get_parameter("0.weight")
    view = weight.detach().numpy()
    for write in weight.data.neg_, lambda: np.negative(view, view), lambda: setattr(weight, "data", -weight.data):
        write()
        net[0].weight.set_data(-net[0].weight.data())
        expected = net(nd.array(x.numpy()))
        with mode():
            close(module(x), expected)
            made.clear()
            close(module(x), expected)
        assert not made


def test_it_has_its_own_weights_and_survives_copying():
    net, x = network(), images()
    module = relight.to_torch(net).eval()
    expected = net(nd.array(x.numpy()))
    net[0].weight.set_data(nd.zeros((4, 2, 3, 3)))
    close(module(x), expected)
    twins = copy.deepcopy(module), pickle.loads(pickle.dumps(module)), relight.to_torch(net).eval()
    twins[2].load_state_dict(module.state_dict())
    torch.nn.init.zeros_(module.get_parameter("4.weight"))
    for twin in twins:
        close(twin(x), expected)
    close(twins[0].double()(x.double()), expected)
    assert twins[1].half().get_buffer("1.running_var").dtype is torch.float32
    close(twins[1](x.half()), expected, 2e-2)


def test_tied_frozen_and_constant_weights_and_nested_arguments():
    class Net(gluon.Block):
        def __init__(self):
            super().__init__()
            self.first, self.frozen = nn.Dense(2, in_units=2), nn.Dense(2, in_units=2, use_bias=False)
            self.second = nn.Dense(2, in_units=2, params=self.first.params)
            self.type = self.params.get_constant("offset", [1, 2])

        def forward(self, pair, scale):
            return {"sum": [self.second(self.frozen(self.first(pair[0]))) * scale + self.type.data(), pair[1]]}

    net = Net()
    net.initialize()
    net.frozen.weight.grad_req = "null"
    module, x = relight.to_torch(net), torch.ones(3, 2)
    assert {name: each.requires_grad for name, each in module.named_parameters()} == {
        "first.weight": True,
        "first.bias": True,
        "frozen.weight": False,
    }
    assert module.second.weight is module.first.weight
    assert list(dict(module.named_buffers())) == ["type"]
    out, same = module((x, x), 3)["sum"]
    assert same.data_ptr() != x.data_ptr()
    out.sum().backward()
    with autograd.record():
        expected = net([nd.ones((3, 2))] * 2, 3)["sum"][0]
    expected.backward()
    close(module.first.weight.grad, net.first.weight.grad())


def test_it_composes_with_pytorchs_layers():
    block = nn.Dense(4, "tanh", in_units=3)
    block.initialize(mx.init.Normal(1))
    twin, before = torch.nn.Linear(3, 4), torch.nn.Linear(2, 3)
    twin.load_state_dict(relight.to_torch(block).state_dict())
    grads = []
    for middle in relight.to_torch(block), lambda x: twin(x).tanh().clone():
        loss = middle(before(torch.ones(5, 2))).mul_(2).square().sum()  # A write must not reach what the tape kept.
        loss.backward(retain_graph=True)
        grads.append(torch.autograd.grad(loss, before.weight)[0])
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()
    torch.testing.assert_close(*grads)


def test_a_checkpoint_has_mxnets_gradients(tmp_path):
    normed = sym.BatchNorm(sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc"), name="bn.1")
    graph = sym.SoftmaxOutput(normed + sym.BlockGrad(normed) + sym.maximum(normed, normed * 1), name="softmax")
    x, y = nd.random.normal(shape=(4, 2)), nd.array([0, 2, 1, 1])
    executor = graph.simple_bind(mx.cpu(), data=x.shape)
    args = {name: array for name, array in executor.arg_dict.items() if name not in ("data", "softmax_label")}
    for array in args.values():
        nd.random.normal(shape=array.shape, out=array)
    mx.model.save_checkpoint(str(tmp_path / "m"), 3, graph, args, executor.aux_dict)
    modules = relight.to_torch(tmp_path / "m"), relight.to_torch((graph, args, executor.aux_dict))
    executor.forward(is_train=True, data=x, softmax_label=y)
    executor.backward()
    for module in modules[0], pickle.loads(pickle.dumps(modules[1])):
        data, label = torch.from_numpy(x.asnumpy()).requires_grad_(), torch.from_numpy(y.asnumpy())
        module(data, softmax_label=label).sum().backward()
        close(data.grad, executor.grad_dict["data"])
        for name, parameter in module.named_parameters():
            close(parameter.grad, executor.grad_dict[name])
        close(module.get_buffer("bn.1_moving_var"), executor.aux_dict["bn.1_moving_var"])
        # Without a label the head is a softmax, whose probabilities sum to a constant.
        assert torch.autograd.grad(module(data).sum(), data)[0].abs().max() < 1e-5
    with pytest.raises(TypeError, match=r"takes \(data, \[softmax_label\]\)"):
        modules[0](image=data)


def test_recurrent_layers_and_numpy_blocks():
    lstm = gluon.rnn.LSTM(3, input_size=2)
    lstm.initialize()
    out, (hidden, _) = relight.to_torch(lstm)(torch.ones(4, 1, 2), [torch.zeros(1, 1, 3)] * 2)
    close(out, lstm(nd.ones((4, 1, 2))))
    assert torch.equal(hidden[0], out[-1])
    with mx.np_shape(), mx.np_array():
        dense = nn.Dense(2, in_units=3)
        dense.initialize()
        expected = dense(mx.np.ones((1, 3)))
    close(relight.to_torch(dense)(torch.ones(1, 3)), expected)


def test_what_cannot_be_a_module_is_refused(tmp_path):
    waiting = nn.Dense(2)
    waiting.initialize()
    with pytest.raises(mx.MXNetError, match="Run a batch through the block"):
        relight.to_torch(waiting)
    with pytest.raises(TypeError, match="not a int"):
        relight.to_torch(3)
    with pytest.raises(OSError, match="cannot find a model"):
        relight.to_torch(tmp_path / "none")
