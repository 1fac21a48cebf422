"""`relight run --gpu-as-cpu`."""

SCRIPT = """
import pickle
import numpy as np
import mxnet as mx
from mxnet import autograd, gluon, nd
from singa import device, layer, model, opt, singa_wrap, tensor

def gluon_weights(contexts):
    net = gluon.nn.Dense(1, in_units=3, weight_initializer="ones")
    net.initialize(ctx=contexts)
    net.hybridize(static_alloc=True, static_shape=True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", kvstore="device")
    with autograd.record():
        losses = [net(x) ** 2 for x in gluon.utils.split_and_load(np.arange(12).reshape(4, 3), contexts)]
    autograd.backward(losses)
    trainer.step(4)
    assert [loss.context for loss in losses] == net.weight.list_ctx() == contexts
    return net.weight.data(contexts[1]).asnumpy().tolist()

def module_weights(contexts):
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")
    net = mx.sym.LinearRegressionOutput(net, name="softmax")
    module = mx.mod.Module(net, context=contexts)
    module.fit(mx.io.NDArrayIter(np.eye(4), np.arange(4), 4), num_epoch=2, initializer=mx.init.One(), eval_metric="mse")
    return module.get_params()[0]["fc_weight"].asnumpy().tolist()

for train in gluon_weights, module_weights:
    assert train([mx.gpu(0), mx.gpu(3)]) == train([mx.cpu(0), mx.cpu(3)])
x = nd.random.uniform(shape=3, ctx=mx.gpu(2))
assert x.context == pickle.loads(pickle.dumps(x)).context == mx.gpu(2) != mx.cpu(2)
assert mx.context.num_gpus() == device.get_num_gpus() == 1 and list(mx.test_utils.list_gpus()) == [0]
mx.gpu().empty_cache()
nd.waitall()

class Net(model.Model):
    def __init__(self):
        super().__init__()
        self.linear, self.loss = layer.Linear(1), layer.MeanSquareError()
    def forward(self, x):
        return self.linear(x)
    def train_one_batch(self, x, y):
        loss = self.loss(self.forward(x), y)
        self.optimizer(loss)
        return loss

gpu = device.create_cuda_gpus(2)[1]
gpu.SetRandSeed(0)
x, y = (tensor.Tensor(data=np.ones((2, width), np.float32), device=gpu) for width in (3, 1))
net = Net()
net.optimizer = opt.SGD(0.1)
net.compile([x], is_train=True, use_graph=True)
losses = [net(x, y) for _ in range(2)]
assert singa_wrap.USE_CUDA and losses[0].device is gpu and gpu.id() == 1
print([float(tensor.to_numpy(net(x, y))) < 0.01 for _ in range(30)][-1])
"""


def test_programs_that_name_gpus_train_on_the_cpu(python):
    assert python(SCRIPT, "-m", "relight", "run", "--gpu-as-cpu") == "True"
