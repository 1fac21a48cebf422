"""Training on GPUs ends with the weights that it ends with on a CPU."""

import numpy as np
import pytest

import mxnet as mx
import singa.device
from mxnet import autograd, gluon, nd, sym
from mxnet.gluon import nn
from singa import layer, model, opt, tensor
from tests.helpers import check

RNG = np.random.RandomState(0)
IMAGES, WORDS, LABELS = RNG.randn(8, 2, 6, 6), RNG.randint(0, 9, (8, 5)), RNG.randint(0, 3, 8)


def stack(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


class Attending(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.out = nn.Embedding(9, 4), nn.LayerNorm(), nn.Dense(3)

    def hybrid_forward(self, F, words):
        x, lengths = self.embed(words), (words.max(axis=1) % 4 + 1).astype("int32")
        scores = F.softmax(F.batch_dot(x, x, transpose_b=True), F.stack(*[lengths] * 5, axis=1), use_length=True)
        mixed = self.norm(x + F.LeakyReLU(F.batch_dot(scores, x), act_type="gelu"))
        return self.out(F.SequenceLast(mixed, lengths, use_sequence_length=True, axis=1))


def convolutional(*norm):
    return stack(nn.Conv2D(4, 3, use_bias=False), *norm, nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(3))


NETWORKS = {
    "convolutional": (lambda: convolutional(nn.BatchNorm()), IMAGES),
    "recurrent": (
        lambda: stack(nn.Embedding(9, 4), gluon.rnn.LSTM(4, 2, "NTC", bidirectional=True), nn.Dense(3)),
        WORDS,
    ),
    "attending": (Attending, WORDS),
    "sparse": (lambda: stack(nn.Embedding(9, 4, sparse_grad=True), nn.Dense(3)), WORDS),
    "plain": (convolutional, IMAGES),
}
SETTINGS = {"learning_rate": 0.02, "wd": 0.01, "clip_gradient": 0.1}
OPTIMIZERS = {"sgd": SETTINGS | {"momentum": 0.9}, "adam": SETTINGS | {"epsilon": 1e-3}}


class Run:
    def __init__(self, name, contexts, optimizer="sgd", hybrid=True, dtype="float32", **settings):
        build, data = NETWORKS[name]
        self.net, self.loss = build(), gluon.loss.SoftmaxCrossEntropyLoss()
        self.net.initialize()
        self.net(nd.array(data))
        self.params = list(self.net.collect_params().values())
        rng = np.random.RandomState(1)
        for param in self.params:
            param.set_data(nd.array(rng.uniform(0.5, 1, param.shape) * rng.choice([1, -1], param.shape)).abs() - 0.4)
        self.net.cast(dtype)
        self.net.collect_params().reset_ctx(contexts)
        self.net.hybridize(hybrid)
        self.parts = [gluon.utils.split_and_load(nd.array(each, dtype=dtype), contexts) for each in (data, LABELS)]
        kvstore = settings.pop("kvstore", "device")
        self.trainer = gluon.Trainer(self.params, optimizer, OPTIMIZERS.get(optimizer, {}) | settings, kvstore)

    def step(self):
        with autograd.record():
            losses = [self.loss(self.net(x), y) for x, y in zip(*self.parts, strict=True)]
        autograd.backward(losses)
        self.trainer.step(len(LABELS))

    def weights(self):
        for _ in range(3):
            self.step()
        return [param.list_data()[-1] for param in self.params]


def check_all(found, expected, tol=1e-4):
    for got, want in zip(found, expected, strict=True):
        check(got, want, tol=tol)


@pytest.mark.parametrize("name", ["convolutional", "recurrent", "attending", "sparse"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("hybrid", [False, True])
def test_gluon(name, optimizer, hybrid):
    check_all(*(Run(name, [context], optimizer, hybrid).weights() for context in (mx.gpu(), mx.cpu())))


@pytest.mark.parametrize("optimizer", sorted(mx.optimizer.Optimizer.opt_registry.keys() - {"sgld", "groupadagrad"}))
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_every_optimizer(optimizer):
    check_all(*(Run("plain", [context], optimizer).weights() for context in (mx.gpu(), mx.cpu())), tol=1e-3)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_half_precision_with_master_weights(momentum):
    runs = (Run("plain", [c], dtype="float16", multi_precision=True, momentum=momentum) for c in (mx.gpu(), mx.cpu()))
    check_all(*(run.weights() for run in runs), tol=2e-2)


@pytest.mark.parametrize("name", ["plain", "sparse"])
@pytest.mark.parametrize("kvstore", ["local", "device", "nccl"])
def test_a_batch_split_between_gpus(gpus, name, kvstore):
    check_all(Run(name, gpus, kvstore=kvstore).weights(), Run(name, [mx.cpu()]).weights())


@pytest.mark.parametrize("name", ["convolutional", "recurrent", "attending"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_the_host_never_waits_within_a_step(simulation, name, optimizer, hybrid, count):
    if simulation is None:
        pytest.skip("only the simulation counts waits")
    run = Run(name, [mx.gpu(number) for number in range(count)], optimizer, hybrid)
    run.step()
    simulation.waits.clear()
    gluon.utils.split_and_load(IMAGES, [mx.gpu()])
    run.step()
    nd.Dropout(run.parts[0][0], mode="always") + nd.random.normal(2, 3, 1, ctx=mx.gpu())
    assert not simulation.waits
    run.params[0].data(mx.gpu()).asnumpy()
    assert simulation.waits


def test_the_host_never_waits_for_padded_sequences(simulation):
    if simulation is None:
        pytest.skip("only the simulation counts waits")
    lstm = gluon.rnn.LSTM(2, use_sequence_length=True)
    lstm.initialize(ctx=mx.gpu())
    steps, lengths = nd.ones((3, 2, 2), mx.gpu()), nd.array([1, 3], mx.gpu(), "int32")
    with autograd.record():
        masked = nd.SequenceMask(lstm(steps, sequence_length=lengths), lengths, True)
        loss = masked % 2 * nd.one_hot(lengths / 2 % 2, 2)
    loss.backward()
    assert not simulation.waits


@pytest.mark.parametrize("kvstore", ["local", "device"])
def test_module(gpus, kvstore):
    def fitted(contexts):
        hidden = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=2, name="conv").relu()
        module = mx.mod.Module(
            sym.SoftmaxOutput(sym.FullyConnected(hidden, num_hidden=3), name="softmax"), context=contexts
        )
        batches = mx.io.NDArrayIter(IMAGES.astype("float32"), LABELS, 4)
        mx.random.seed(1)
        module.fit(batches, num_epoch=2, kvstore=kvstore, initializer=mx.init.Xavier(), optimizer_params=SETTINGS)
        return [*module.get_params()[0].values(), module.predict(batches)]

    check_all(fitted(gpus), fitted(mx.cpu()))


@pytest.mark.parametrize("use_graph", [False, True])
def test_singa(use_graph):
    class Net(model.Model):
        def __init__(self):
            super().__init__()
            self.conv, self.norm, self.pool = layer.Conv2d(3, 3), layer.BatchNorm2d(), layer.MaxPool2d(2, 2)
            self.flatten, self.linear, self.loss = layer.Flatten(), layer.Linear(3), layer.SoftMaxCrossEntropy()

        def forward(self, x):
            return self.linear(self.flatten(self.pool(self.norm(self.conv(x)))))

        def train_one_batch(self, x, y):
            self.optimizer(self.loss(self.forward(x), y))

    def trained(device):
        x, y = tensor.from_numpy(IMAGES.astype("float32"), device), tensor.from_numpy(LABELS.astype("int32"), device)
        net, rng = Net(), np.random.RandomState(1)
        net.optimizer = opt.SGD(0.05, 0.9)
        net.compile([x], is_train=True, use_graph=use_graph)
        for param in net.get_params().values():
            param.copy_from_numpy(rng.uniform(0.1, 0.5, param.shape).astype("float32"))
        for _ in range(8):
            net(x, y)
        assert {state.device.id() for state in net.get_states().values()} == {device.id()}
        return [tensor.to_numpy(state) for state in net.get_states().values()]

    check_all(trained(singa.device.create_cuda_gpu()), trained(singa.device.get_default_device()))


def residual_network():
    blocks = [gluon.model_zoo.vision.BottleneckV1(32, 2, True), gluon.model_zoo.vision.BasicBlockV2(32, 1)]
    depthwise = nn.Conv2D(32, 3, groups=32), nn.BatchNorm(scale=False, momentum=0.5), nn.Swish()
    pools = nn.AvgPool2D(3, 2, 1), nn.MaxPool2D(3, 2, 1)
    dense = nn.GlobalAvgPool2D(), nn.Dense(8), nn.BatchNorm(epsilon=0.1), nn.Dense(3)
    return stack(nn.Conv2D(16, 3), pools[0], *blocks, nn.Conv2DTranspose(32, 2, 2), *depthwise, pools[1], *dense)


@pytest.mark.parametrize(("dtype", "tol"), [("float32", 2e-3), ("float16", 0.1)])
@pytest.mark.parametrize("hybrid", [False, True])
def test_outputs_gradients_and_statistics_agree_with_float64_on_a_cpu(dtype, tol, hybrid):
    images, heads, found = np.random.randn(8, 3, 20, 24), np.random.randn(8, 3), []
    for context, kind in (mx.cpu(), "float64"), (mx.gpu(), dtype):
        mx.random.seed(0)
        net = residual_network()
        net.initialize(mx.init.Xavier())
        net(nd.array(images))
        net.cast(kind)
        net.collect_params().reset_ctx(context)
        net.hybridize(hybrid, static_alloc=True, static_shape=True)
        for _ in range(6):
            with autograd.record():
                out = net(nd.array(images, context, kind))
            out.backward(nd.array(heads, context, kind))
        predicted = [net(nd.array(images, context, kind)) for _ in range(3)][-1]
        params = net.collect_params().values()
        grads = [param.grad().asnumpy().ravel() for param in params if param.grad_req != "null"]
        states = [param.data().asnumpy() for param in params if param.grad_req == "null"]
        found.append([out.asnumpy(), predicted.asnumpy(), np.concatenate(grads), *states])
    for want, got in zip(*found, strict=True):
        assert np.linalg.norm(got - want) <= tol * (np.linalg.norm(want) + 0.01)
