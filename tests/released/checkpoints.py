"""A small training run, and the files that it leaves."""

import pickle

import numpy as np

import mxnet as mx
from mxnet import autograd, gluon, nd

IMAGES = np.linspace(-1, 1, 2 * 3 * 6 * 6, dtype="float32").reshape(2, 3, 6, 6)
STEPS = IMAGES.reshape(6, 2, 18)


def classifier():
    net = gluon.nn.HybridSequential(prefix="net_")
    with net.name_scope():
        # A bias before a batch norm gets only rounding noise as its gradient, which Adam would turn into whole steps.
        net.add(
            gluon.nn.Conv2D(4, 3, use_bias=False), gluon.nn.BatchNorm(), gluon.nn.Activation("relu"), gluon.nn.Dense(3)
        )
    return net


def trainer_for(net):
    schedule = mx.lr_scheduler.FactorScheduler(1, 0.9, base_lr=0.01)
    return gluon.Trainer(net.collect_params(), "adam", {"lr_scheduler": schedule})


def train(net, trainer):
    with autograd.record():
        loss = net(nd.array(IMAGES)).square()
    loss.backward()
    trainer.step(2)
    return net(nd.array(IMAGES)).asnumpy()


def singa_model():
    from singa import layer, model, tensor

    class Net(model.Model):
        def __init__(self):
            super().__init__()
            self.head = layer.Linear(2)

        def forward(self, x):
            return self.head(x)

    net, x = Net(), tensor.from_numpy(STEPS[0])
    net.compile([x], is_train=False)
    return net, lambda: tensor.to_numpy(net(x))


def store(folder):
    net, recurrent = classifier(), gluon.rnn.LSTM(3)
    for block in net, recurrent:
        block.initialize(mx.init.Xavier())
        block.hybridize()
    trainer = trainer_for(net)
    expected = {"net": train(net, trainer), "recurrent": recurrent(nd.array(STEPS)).asnumpy()}
    net.export(str(folder / "net"))
    net.save_parameters(str(folder / "net.params"))
    trainer.save_states(str(folder / "net.states"))
    imported = gluon.SymbolBlock.imports(str(folder / "net-symbol.json"), "data", str(folder / "net-0000.params"))
    imported(nd.array(IMAGES))
    arrays = [nd.array(STEPS[0]), nd.array(STEPS[0]).tostype("csr"), mx.np.array(STEPS[0])]
    metric = mx.metric.F1()
    metric.update([nd.array([1, 0, 1])], [nd.array([[0, 1], [0, 1], [0, 1]])])
    things = {"net": net, "imported": imported, "recurrent": recurrent, "arrays": arrays, "metric": metric}
    for name, thing in {**things, "symbol": mx.sym.var("x") * 2}.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(thing))
    expected["resumed"] = train(net, trainer)
    model, predict = singa_model()
    model.save_states(str(folder / "singa.zip"))
    np.savez(folder / "expected.npz", singa=predict(), **expected)
