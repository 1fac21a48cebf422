"""An object of each public class that MXNet 1.9.1 can pickle, and a use for each. This runs on MXNet and on Relight."""

import collections
import inspect
import logging
import os
import random
import tempfile
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.contrib import amp, svrg_optimization, text
from mxnet.gluon import nn, rnn
from mxnet.gluon.contrib import estimator
from mxnet.gluon.data.vision import transforms
from mxnet.gluon.model_zoo import vision

#: For each name, a function that makes an object and one that uses it.
SAMPLES = {}
LOGGER = logging.getLogger(__name__)  # The default, the module `logging`, cannot be pickled.


def sample(name, use, make):
    SAMPLES[name] = make, use


def of_each(prefix, module, use, make, **arguments):
    """Add a sample of each of a module's classes, given the arguments of each: a tuple, or a dict of keywords."""
    for name, given in arguments.items():
        kind = getattr(module, name.partition("_")[0])
        build = partial(kind, **given) if isinstance(given, dict) else partial(kind, *given)
        sample(f"{prefix}.{name}", use, partial(make, build))


def seed():
    for each in random.seed, np.random.seed, mx.random.seed:
        each(0)


def new(name):
    seed()
    with mx.name.NameManager():
        return SAMPLES[name][0]()


def outcome(name, made):
    """Use a sample, and return the result as a flat list of numbers and strings."""
    seed()
    with warnings.catch_warnings(action="ignore"), mx.name.NameManager():
        return list(flat(SAMPLES[name][1](made)))


def flat(value):
    if isinstance(value, nd.NDArray):
        value = value.asnumpy()
    if isinstance(value, np.ndarray):
        yield str(value.shape)
        yield from value.ravel()[:: value.size // 8 + 1].astype(float).tolist()
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flat(item)
    else:
        yield float(value) if isinstance(value, int | float | np.number) else str(value)


def values(*shape):
    return np.sin(np.arange(np.prod(shape), dtype="float32") + 1).reshape(shape)


def array(*shape):
    return nd.array(values(*shape))


def pixels():
    return nd.array(values(12, 12, 3) * 100 + 120, dtype="uint8")


def each_of(use):
    return lambda things: [use(thing) for thing in things]


def built(build):
    return build()


def used(use, build):
    made = build()
    use(made)
    return made


# Arrays, symbols and settings.


def arrays():
    dense = [array(2, 3).astype(dtype) for dtype in ("float16", "float64", "int8", "uint8", "int64")]
    return [*dense, array(2, 3).tostype("row_sparse"), array(2, 3).tostype("csr"), array(2).copyto(mx.cpu(1))]


def np_arrays():
    with mx.np_shape():
        return [mx.np.array(2.0), mx.np.zeros((0, 2)), mx.np.array(values(2, 3)), mx.np.arange(3, dtype="int32")]


def loop():
    outputs, _ = mx.sym.contrib.foreach(lambda x, total: (x + total, x + total), mx.sym.var("x"), mx.sym.zeros(3))
    return outputs


def use_np_symbol(graph):
    return graph.as_np_ndarray().sum().as_nd_ndarray().eval(x=array(2, 3))


def variable_in(scope):
    with scope:
        made = mx.sym.var("x").exp()
    return made.name if isinstance(scope, mx.name.NameManager) else made.attr("group")


def named_twice(scope):
    return variable_in(scope), variable_in(scope)


class Doubling(autograd.Function):
    def forward(self, x):
        return x * 2

    def backward(self, dy):
        return dy * 2


def differentiate(function):
    x = array(3)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return y, x.grad


def use_prop(prop):
    return prop.list_arguments(), prop.infer_shape([[2]]), prop.declare_backward_dependency([0], [1], [2])


sample("arrays", each_of(lambda x: (type(x).__name__, np.dtype(x.dtype).name, x, x * 2)), arrays)
sample("np_arrays", each_of(lambda x: (type(x).__name__, np.dtype(x.dtype).name, x)), np_arrays)
sample("symbol", lambda graph: (graph.list_outputs(), graph.eval(x=array(3))), lambda: mx.sym.var("x").exp(name="y"))
sample("loop", lambda graph: graph.eval(x=array(2, 3)), loop)
sample("np_symbol", use_np_symbol, lambda: mx.sym.np.tanh(mx.sym.var("x").as_np_ndarray() * 2))
sample("contexts", each_of(lambda ctx: (ctx, ctx.device_typeid)), lambda: [mx.cpu(1), mx.gpu(), mx.cpu_pinned()])
sample("context_scope", lambda ctx: in_context(ctx), lambda: used(in_context, partial(mx.cpu, 1)))
sample("errors", each_of(str), lambda: [mx.MXNetError("plain"), gluon.parameter.DeferredInitializationError("wait")])
sample("name_manager", named_twice, partial(used, variable_in, mx.name.NameManager))
sample("prefix", named_twice, partial(used, variable_in, partial(mx.name.Prefix, "a_")))
sample("attributes", variable_in, partial(used, variable_in, partial(mx.AttrScope, group="a")))
sample("function", differentiate, Doubling)
sample("custom_op_prop", use_prop, partial(mx.operator.CustomOpProp, need_top_grad=False))


def in_context(ctx):
    with ctx:
        return nd.zeros(1).context


# Blocks.


class Waves(mx.init.Initializer):
    def _init_weight(self, name, weight):
        weight[:] = values(*weight.shape) / 2


def first(outputs):
    return first(outputs[0]) if isinstance(outputs, list | tuple) else outputs


def train(block, run):
    """Take a step of SGD, and return the outputs before and after it."""
    params = block.collect_params()
    if not any(param.grad_req != "null" for param in params.values()):
        return run(block)
    with autograd.record():
        outputs = run(block)
        loss = first(outputs) ** 2
    loss.backward()
    gluon.Trainer(params, "sgd", {"learning_rate": 0.1}).step(loss.size, ignore_stale_grad=True)
    return outputs, run(block)


def use_block(run, block):
    """Predict, train, save and load, and then do the first two compiled."""
    results = [run(block), train(block, run)]
    with tempfile.TemporaryDirectory() as folder:
        block.save_parameters(os.path.join(folder, "net.params"))
        results.append(sorted(nd.load(os.path.join(folder, "net.params"))))
        block.load_parameters(os.path.join(folder, "net.params"))
    block.hybridize()
    return results, run(block), train(block, run), len(repr(block)) > 0


def on(*shapes):
    return lambda block: block(*(array(*shape) for shape in shapes))


def initialized(build):
    block = build()
    block.initialize(Waves())
    return block


def blocks(module, run, **arguments):
    prefix = module.__name__.removeprefix("mxnet.")
    of_each(prefix, module, partial(use_block, run), lambda build: used(run, partial(initialized, build)), **arguments)


def chain(*layers, kind=nn.HybridSequential):
    net = kind()
    for each in layers:
        net.add(each)
    return net


def softsign(F, x):
    return F.softsign(x)


ROWS, LINES, IMAGES, CLIPS = on((2, 4)), on((2, 4, 5)), on((2, 4, 5, 5)), on((1, 8, 3, 3, 3))
blocks(nn, ROWS, Dense=(3, "tanh"), Dense_bare=(3, None, False), Activation=("relu",), LeakyReLU=(0.2,), PReLU=())
blocks(nn, ROWS, ELU=(0.5,), SELU=(), GELU=(), Swish=(2.0,), Dropout=(0.5,), Embedding=(3, 2))
blocks(nn, ROWS, Lambda=(abs,), HybridLambda=(softsign,))
blocks(nn, lambda block: block(nd.array([0, 2])), Embedding_sparse=(3, 2, "float32", None, True))
blocks(nn, LINES, Dense_unflattened={"units": 2, "flatten": False}, Flatten=(), LayerNorm=(1, 0.1, False))
blocks(nn, LINES, Conv1D=(2, 2), Conv1DTranspose=(2, 2, 2, 0, 1), MaxPool1D=(), AvgPool1D=(2, 1, 1))
blocks(nn, LINES, GlobalMaxPool1D=(), GlobalAvgPool1D=(), InstanceNorm_last={"axis": 2, "epsilon": 0.1})
blocks(nn, IMAGES, Conv2D={"channels": 2, "kernel_size": 3, "groups": 2, "activation": "relu"}, GroupNorm=(2, 0.1))
blocks(nn, IMAGES, Conv2DTranspose={"channels": 2, "kernel_size": 2, "use_bias": False}, ReflectionPad2D=(1,))
blocks(nn, IMAGES, MaxPool2D={"ceil_mode": True}, AvgPool2D={"padding": 1, "count_include_pad": False})
blocks(nn, IMAGES, GlobalMaxPool2D=(), GlobalAvgPool2D=(), BatchNorm=(1, 0.5, 0.1, True, False), InstanceNorm=())
blocks(nn, IMAGES, BatchNormReLU=())
blocks(nn, CLIPS, Conv3D=(2, 2), Conv3DTranspose=(1, 2), MaxPool3D=(), AvgPool3D=(), GlobalMaxPool3D=())
blocks(nn, CLIPS, GlobalAvgPool3D=())
blocks(gluon.contrib.nn, LINES, Identity=(), PixelShuffle1D=(2,))
blocks(gluon.contrib.nn, IMAGES, PixelShuffle2D=((1, 2),), SyncBatchNorm={"num_devices": 1, "epsilon": 0.1})
blocks(gluon.contrib.nn, CLIPS, PixelShuffle3D=(2,))
blocks(gluon.contrib.cnn, IMAGES, DeformableConvolution={"channels": 2, "activation": "tanh"})
blocks(rnn, LINES, RNN=(2, 2, "tanh"), LSTM={"hidden_size": 2, "layout": "NTC", "bidirectional": True}, GRU=(2,))
blocks(vision, IMAGES, BasicBlockV1=(4, 1), BasicBlockV2=(2, 2, True), BottleneckV1=(4, 1, True), BottleneckV2=(4, 1))
blocks(vision.mobilenet, IMAGES, LinearBottleneck=(4, 4, 1, 1), RELU6=())

PAIRS = on((2, 3), (2, 3))
blocks(gluon.loss, PAIRS, L1Loss=(2,), L2Loss=(3,), HuberLoss=(0.1,), HingeLoss=(2,), SquaredHingeLoss=(2,))
blocks(gluon.loss, PAIRS, LogisticLoss={"label_format": "binary"}, SigmoidBinaryCrossEntropyLoss=())
blocks(gluon.loss, PAIRS, SoftmaxCrossEntropyLoss={"sparse_label": False}, PoissonNLLLoss=())
blocks(gluon.loss, lambda loss: loss(array(2, 3), array(2, 3).abs()), KLDivLoss=(False,))
blocks(gluon.loss, lambda loss: loss(array(2, 4, 3), nd.array([[0, 1], [1, -1]])), CTCLoss=())
blocks(gluon.loss, lambda loss: loss(array(2, 3), array(2, 3).cos(), -array(2, 3)), TripletLoss=(2,))
blocks(gluon.loss, lambda loss: loss(array(2, 3), array(2, 3).cos(), nd.array([1, -1])), CosineEmbeddingLoss=())
sample("gluon.loss.SDMLLoss", PAIRS, partial(gluon.loss.SDMLLoss, 0.2))


def unroll(*shape):
    def run(cell):
        return cell.unroll(3, array(2, 3, *shape), merge_outputs=True)

    return run


STEPS = unroll(2)
blocks(rnn, STEPS, RNNCell=(2, "relu"), LSTMCell={"hidden_size": 2, "activation": "softsign"}, GRUCell=(2,))
blocks(gluon.contrib.rnn, STEPS, LSTMPCell=(3, 2))
for rank in 1, 2, 3:
    settings = (2, *[3] * rank), 2, 1, 3
    kinds = {f"Conv{rank}D{kind}Cell": settings for kind in ("RNN", "LSTM", "GRU")}
    of_each("cell", gluon.contrib.rnn, unroll(*settings[0]), initialized, **kinds)  # MXNet crashes as it trains some.
blocks(gluon.contrib.rnn, unroll(2, 3, 3), Conv2DGRUCell=((2, 3, 3), 2, 2, 3, 1, 2))


class Residual(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.body = chain(nn.Dense(4), nn.BatchNorm())
            self.gain = self.params.get("gain", shape=(1, 4), lr_mult=0.5)
        self.offset = 0.25

    def hybrid_forward(self, F, x, gain):
        return F.broadcast_mul(self.body(x), gain) + self.offset, [x + 1, (x - 1,)]


class Twice(gluon.Block):
    def __init__(self):
        super().__init__()
        self.encode = nn.Dense(4, in_units=4)
        self.decode = nn.Dense(4, in_units=4, params=self.encode.params)

    def forward(self, x):
        return self.decode(self.encode(x).tanh())


class Scaled(nn.Conv2D):
    """It reads the private attributes of its base, and pickles itself in its own way."""

    def __init__(self):
        super().__init__(2, 1)
        self.cache = None

    def hybrid_forward(self, F, x, weight, bias):
        return getattr(F, self._op_name)(x, weight * 2, bias, **self._kwargs)

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "cache"}

    def __setstate__(self, state):
        self.__dict__.update(state, cache=None)


class WithConstant(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.scale = self.params.get_constant("scale", [2.0])

    def hybrid_forward(self, F, x, scale):
        return F.broadcast_mul(x, scale)


@mx.util.use_np
class WithNumpy(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(2)

    def hybrid_forward(self, F, x):
        return F.np.tanh(self.dense(x))[:, 0]


def in_numpy_mode(function):
    def call(*args):
        with mx.np_shape(), mx.np_array():
            return function(*args)

    return call


def on_numpy(block):
    return block(array(2, 3).as_np_ndarray())


def classifier():
    return chain(nn.Conv2D(2, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(3))


def network(name, run, build):
    sample(name, partial(use_block, run), partial(used, run, partial(initialized, build)))


def hybridized(build):
    """MXNet cannot pickle a hybridized block once it has run, so this one has run only before."""
    block = build()
    block.hybridize(static_alloc=True)
    return block


def traced():
    block = hybridized(partial(initialized, Residual))
    block.infer_shape(array(2, 4))
    return block


def export(block):
    with tempfile.TemporaryDirectory() as folder:
        results = IMAGES(block)
        block.export(os.path.join(folder, "net"))
        paths = [os.path.join(folder, name) for name in ("net-symbol.json", "net-0000.params")]
        return results, IMAGES(gluon.SymbolBlock.imports(paths[0], "data", paths[1]))


def imported():
    net, data = used(IMAGES, partial(initialized, classifier)), mx.sym.var("data")
    return gluon.SymbolBlock(net(data), data, net.collect_params())


def grow(net):
    """Add a layer, whose name must follow those that were made before."""
    with net.name_scope():
        net.add(nn.Dense(2))
    net[-1].initialize(Waves())
    return list(net.collect_params()), ROWS(net), ROWS(net[:1])


def growing():
    net = nn.HybridSequential("net_")
    grow(net)
    return net


SEEN = []


def see(block, inputs, output=None):
    SEEN.append(type(block).__name__)


def hooked():
    net = used(ROWS, partial(initialized, partial(nn.Dense, 2)))
    net.register_forward_pre_hook(see)
    net.register_forward_hook(see)
    return net


def use_hooked(net):
    SEEN.clear()
    return ROWS(net), list(SEEN)


def on_two_contexts():
    net = nn.Dense(2, in_units=4)
    net.initialize(Waves(), [mx.cpu(0), mx.cpu(1)])
    return net


def use_two_contexts(net):
    return [net(array(2, 4).as_in_context(ctx)) for ctx in net.weight.list_ctx()], net.weight.data(mx.cpu(1)).context


def cast(dtype):
    net = used(IMAGES, partial(initialized, classifier))
    net.cast(dtype)
    return net


def initialize_and_use(run, block):
    block.initialize(Waves(), force_reinit=True)
    return use_block(run, block)


def shapes_of(size, net):
    return net(mx.sym.var("data")).infer_shape(data=(1, 3, size, size))[1], len(net.collect_params().keys())


concurrent = gluon.contrib.nn
network("sequential", IMAGES, lambda: chain(classifier(), nn.Dense(2), kind=nn.Sequential))
network("concurrent", ROWS, lambda: chain(nn.Dense(2), nn.Dense(1), kind=partial(concurrent.Concurrent, 1)))
network("hybrid_concurrent", ROWS, lambda: chain(nn.Dense(2), nn.ELU(), kind=partial(concurrent.HybridConcurrent, 1)))
network("own_hybrid_block", ROWS, Residual)
network("shared_weights", ROWS, Twice)
network("own_layer", IMAGES, Scaled)
network("stacked_cells", STEPS, lambda: chain(rnn.LSTMCell(2), rnn.DropoutCell(0), kind=rnn.SequentialRNNCell))
network("hybrid_stacked_cells", STEPS, lambda: chain(rnn.GRUCell(2), rnn.RNNCell(2), kind=rnn.HybridSequentialRNNCell))
network("residual_cell", STEPS, lambda: rnn.ResidualCell(rnn.GRUCell(2)))
network("zoneout_cell", STEPS, lambda: rnn.ZoneoutCell(rnn.RNNCell(2)))
network("bidirectional_cell", STEPS, lambda: rnn.BidirectionalCell(rnn.LSTMCell(2), rnn.GRUCell(2)))
network("variational_cell", STEPS, lambda: gluon.contrib.rnn.VariationalDropoutCell(rnn.GRUCell(2)))
sample("hybridized", export, partial(hybridized, partial(used, IMAGES, partial(initialized, classifier))))
sample("traced", partial(use_block, ROWS), traced)
sample("deferred", partial(use_block, IMAGES), partial(initialized, classifier))
sample("uninitialized", partial(initialize_and_use, IMAGES), classifier)
sample("reinitialized", partial(initialize_and_use, IMAGES), partial(used, IMAGES, partial(initialized, classifier)))
sample("symbol_block", lambda net: (train(net, IMAGES), export(net)), imported)
sample("constant", partial(initialize_and_use, ROWS), partial(initialized, WithConstant))
sample("growing", grow, growing)
sample("hooked", use_hooked, hooked)
sample("two_contexts", use_two_contexts, on_two_contexts)
sample("doubles", lambda net: net(array(2, 4, 5, 5).astype("float64")), partial(cast, "float64"))
sample(
    "numpy_block",
    in_numpy_mode(partial(use_block, on_numpy)),
    in_numpy_mode(partial(used, on_numpy, partial(initialized, WithNumpy))),
)
of_each("cnn", gluon.contrib.cnn, partial(shapes_of, 5), built, ModulatedDeformableConvolution=(2, (2, 2)))  # GPU only.
of_each("zoo", vision, partial(shapes_of, 224), built, AlexNet=(5,), SqueezeNet=("1.1",), VGG=([1], [2]))
of_each("zoo", vision, partial(shapes_of, 224), built, MobileNet=(0.25,), MobileNetV2=(0.25,))
of_each("zoo", vision, partial(shapes_of, 224), built, DenseNet=(4, 2, [1, 1, 1, 1]))
of_each("zoo", vision, partial(shapes_of, 32), built, ResNetV1=(vision.BasicBlockV1, [1], [2, 2]))
of_each("zoo", vision, partial(shapes_of, 32), built, ResNetV2=(vision.BottleneckV2, [1], [4, 4]))
of_each("zoo", vision, partial(shapes_of, 299), built, Inception3=())


# Parameters and training.


def parameter(**settings):
    made = gluon.Parameter("a_weight", shape=(3, 2), **settings)
    made.initialize(Waves())
    return made


def use_parameter(param):
    for _ in range(2):
        with autograd.record():
            loss = param.data() ** 2
        loss.backward()
    grad = param.grad().copy()
    param.zero_grad()
    param.set_data(param.data() + 1)
    return grad, param.data(), param.var().infer_shape()[0], param.lr_mult


def step(pair):
    net, trainer = pair
    for ctx in net.weight.list_ctx():
        with autograd.record():
            loss = net(array(2, 4).as_in_context(ctx)) ** 2
        loss.backward()
    trainer.step(2)
    return [each.copy() for each in net.weight.list_data()], net.bias.list_data()[0].copy(), trainer.learning_rate


def use_trainer(pair):
    before = step(pair)
    with tempfile.TemporaryDirectory() as folder:
        pair[1].save_states(os.path.join(folder, "net.states"))
        pair[1].load_states(os.path.join(folder, "net.states"))
    return before, step(pair)


def with_trainer(build, **settings):
    net = build()
    net.bias.lr_mult = 0.25
    schedule = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.1)
    return net, gluon.Trainer(net.collect_params(), "adam", {"lr_scheduler": schedule}, **settings)


def dense():
    return initialized(partial(nn.Dense, 2))


def with_sparse_weights():
    net = initialized(partial(gluon.contrib.nn.SparseEmbedding, 3, 2))
    return net, gluon.Trainer(net.collect_params(), "sgd")


def step_sparse(pair):
    net, trainer = pair
    with autograd.record():
        loss = net(nd.array([0, 2])) ** 2
    loss.backward()
    trainer.step(2)
    return net(nd.array([0, 1]))


trained = partial(used, step, partial(with_trainer, dense))
sample("parameter", use_parameter, partial(parameter, lr_mult=0.5))
sample("adding_parameter", use_parameter, partial(parameter, grad_req="add"))
sample(
    "parameters",
    lambda params: [param.data() for param in params.values()],
    lambda: initialized(Twice).collect_params(),
)
sample("trainer", use_trainer, trained)
sample("trainer_first", lambda pair: use_trainer(pair[::-1]), lambda: trained()[::-1])
sample("trained_block", partial(use_block, ROWS), lambda: trained()[0])
sample("new_trainer", use_trainer, partial(with_trainer, on_two_contexts))
sample("trainer_without_store", use_trainer, partial(used, step, partial(with_trainer, on_two_contexts, kvstore=None)))
sample("sparse_trainer", step_sparse, with_sparse_weights)


def update(updater):
    weight = array(3, 2)
    for _ in range(2):
        updater(0, array(3, 2).cos(), weight)
    return weight


def updater_of(kind):
    takes_momentum = "momentum" in inspect.signature(kind).parameters and kind is not mx.optimizer.DCASGD  # It crashes.
    settings = {"momentum": 0.9} if takes_momentum else {}
    return used(update, lambda: mx.optimizer.get_updater(kind(param_idx2name={0: "a_weight"}, **settings)))


class Halving(mx.optimizer.SGD):
    def __init__(self, share=0.5, **settings):
        super().__init__(**settings)
        self.share = share

    def _get_lrs(self, indices):
        return [rate * self.share for rate in super()._get_lrs(indices)]


OPTIMIZERS = """SGD Signum FTML LARS LBSGD LAMB DCASGD NAG SGLD ccSGD Adam AdaGrad RMSProp AdaDelta Ftrl Adamax Nadam
Test"""
for name in OPTIMIZERS.split():
    sample(f"optimizer.{name}", update, partial(updater_of, getattr(mx.optimizer.optimizer, name)))
sample("optimizer.GroupAdaGrad", update, partial(updater_of, mx.optimizer.contrib.GroupAdaGrad))
sample("own_optimizer", update, partial(updater_of, Halving))


def schedules(module, **arguments):
    def started(build):
        return used(lambda schedule: schedule(3), build)

    of_each(module.__name__, module, lambda schedule: list(map(schedule, range(3, 9))), started, **arguments)


schedules(mx.lr_scheduler, FactorScheduler={"step": 2, "factor": 0.5, "warmup_steps": 1}, PolyScheduler=(7, 0.1, 3))
schedules(mx.lr_scheduler, MultiFactorScheduler=([2, 4], 0.5), CosineScheduler={"max_update": 7, "warmup_steps": 4})


def initialize(initializer):
    weight = nd.full((4, 1, 2, 2), 9)
    initializer(mx.init.InitDesc("a_weight"), weight)
    return weight, initializer.dumps() if isinstance(initializer, mx.init.Normal) else None


def initialize_fused(initializer):
    weight = nd.zeros(48)
    initializer._init_weight(mx.init.InitDesc("lstm_parameters"), weight)
    return weight


of_each("init", mx.init, initialize, built, Zero=(), One=(), Constant=(2,), Uniform=(2,), Normal=(2,), Orthogonal=())
of_each("init", mx.init, initialize, built, Xavier=("gaussian", "in"), MSRAPrelu=(), Bilinear=(), LSTMBias=(2,))
sample("init.Mixed", initialize, lambda: mx.init.Mixed(["b", ".*"], [mx.init.Zero(), mx.init.One()]))
sample("init.Load", initialize, lambda: mx.init.Load({"arg:a_weight": array(4, 1, 2, 2)}))
sample("init.FusedRNN", initialize_fused, lambda: mx.init.FusedRNN(mx.init.Constant(3), 2, 1, "lstm"))
sample("init.InitDesc", lambda desc: (desc, desc.attrs), partial(mx.init.InitDesc, "a", {"b": "c"}))
sample("loss_scaler", lambda scaler: scaler.loss_scale, amp.amp.LossScaler)


def measure(metric, shift=0):
    scores, labels = (array(6, 2) * (1 + shift)).sin().softmax(), nd.array([0, 1, 1, 0, 1, shift % 2])
    is_regression = isinstance(metric, mx.metric.MAE | mx.metric.MSE | mx.metric.RMSE | mx.metric.PearsonCorrelation)
    metric.update([labels], [scores[:, 0] if is_regression else scores])
    return metric.get(), isinstance(metric, mx.metric.PearsonCorrelation) or metric.get_global()


def measured(build):
    metric = used(partial(measure, shift=3), build)
    if not isinstance(metric, mx.metric.PearsonCorrelation):  # MXNet's has no global result of its own.
        metric.reset_local()
    measure(metric, 4)
    return metric


def use_metric(metric):
    results = metric.get(), measure(metric)
    metric.reset()
    return results, measure(metric)


def largest_score(labels, scores):
    return float(scores.max())


class Count(mx.metric.EvalMetric):
    def __init__(self):
        super().__init__("count")

    def update(self, labels, preds):
        self.sum_metric += labels[0].sum().asscalar()
        self.num_inst += 1


metrics = partial(of_each, "metric", mx.metric, use_metric, measured)
metrics(Accuracy=(), TopKAccuracy=(2,), F1=(), MCC=(), PCC=(), Perplexity=(0,), MAE=(), MSE=(), RMSE=(), Loss=())
metrics(CrossEntropy=(0.1,), NegativeLogLikelihood=(0.1,), PearsonCorrelation=(), Torch=(), Caffe=())
metrics(CustomMetric=(largest_score,), CompositeEvalMetric=(["acc", "f1"],))
metrics(**{f"{name}_micro": {"average": "micro"} for name in ("F1", "MCC", "PearsonCorrelation")})
sample("own_metric", use_metric, partial(measured, Count))


def new_estimator():
    net = used(ROWS, dense)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    return estimator.Estimator(net, gluon.loss.SoftmaxCELoss(), trainer=trainer, context=mx.cpu())


def batches():
    return gluon.data.DataLoader(gluon.data.ArrayDataset(values(4, 4), np.float32([0, 1, 1, 0])), 2)


def fit(made, handlers=None):
    with mock.patch.object(made.logger, "disabled", True):
        made.fit(batches(), batches(), epochs=3, event_handlers=handlers)
    return made.net.weight.data(), [metric.get()[1] for metric in made.train_metrics]


def handlers():
    metric = mx.metric.Accuracy()
    made = [estimator.MetricHandler([metric]), estimator.EarlyStoppingHandler(metric, 2, mode="max")]
    made += [estimator.LoggingHandler(metrics=[metric]), estimator.GradientUpdateHandler()]
    return [*made, estimator.StoppingHandler(2), estimator.ValidationHandler(batches(), evaluate)]


def fit_with(handlers):
    made = new_estimator()
    made.train_metrics.extend(handlers[0].metrics)  # MXNet lets handlers watch only the estimator's own.
    return fit(made, list(handlers))


def evaluate(val_data, **settings):
    SEEN.append("validated")


def checkpoint(handler):
    with tempfile.TemporaryDirectory() as handler.model_dir:
        fit(new_estimator(), [handler])
        return sorted(os.listdir(handler.model_dir))


sample("handlers", fit_with, handlers)
sample("used_handlers", fit_with, partial(used, fit_with, handlers))
sample("checkpoint_handler", checkpoint, partial(estimator.CheckpointHandler, ".", max_checkpoints=2))


# Symbolic training.


def regression():
    layer = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")
    return mx.sym.LinearRegressionOutput(layer, name="softmax")


def table(**settings):
    return mx.io.NDArrayIter(values(5, 3), values(5), batch_size=2, **settings)


def fit_module(module, **settings):
    module.fit(table(), num_epoch=2, eval_metric="mse", initializer=Waves(), **settings)
    return module.get_params()


def module():
    return mx.mod.Module(regression(), logger=LOGGER)


def loaded_module():
    with tempfile.TemporaryDirectory() as folder:
        used(fit_module, module).save_checkpoint(os.path.join(folder, "net"), 1)
        return mx.mod.Module.load(os.path.join(folder, "net"), 1, logger=LOGGER)


def predict_module(module):
    module.bind(table().provide_data, table().provide_label, for_training=False)
    return module.predict(table())


def bucket(key):
    return regression(), ["data"], ["softmax_label"]


def use_buckets(module):
    module.bind(table().provide_data, table().provide_label)
    module.init_params(Waves())
    module.init_optimizer()
    batch = table().next()
    batch.bucket_key, batch.provide_data, batch.provide_label = 2, table().provide_data, table().provide_label
    module.forward_backward(batch)
    module.update()
    return module.get_params()


def difference(scores, labels):
    return scores - labels.reshape((-1, 1))


def use_loss_module(module):
    module.bind([("data", (2, 1))], [("softmax_label", (2,))])
    module.forward(mx.io.DataBatch([array(2, 1)], [array(2).cos()]))
    module.backward()
    return module.get_input_grads()


def feed_forward():
    made = mx.model.FeedForward(regression(), num_epoch=1, initializer=Waves())
    made.fit(table(), eval_metric="mse")
    return made


def unroll_symbols(*shape):
    def run(cell):
        outputs, _ = cell.unroll(3, mx.sym.var("data"), merge_outputs=True)
        return sorted(outputs.list_arguments()), outputs.infer_shape(data=(2, 3, *shape))[1]

    return run


def symbolic_cells(run, **arguments):
    of_each("rnn", mx.rnn, run, partial(used, run), **arguments)


def speed(callback):
    return fit_module(module(), batch_end_callback=callback)


sample("module", fit_module, module)
sample("loaded_module", predict_module, loaded_module)
sample("sequential_module", fit_module, lambda: mx.mod.SequentialModule(LOGGER).add(module(), take_labels=True))
sample("bucketing_module", use_buckets, partial(mx.mod.BucketingModule, bucket, 1, LOGGER))
sample("loss_module", use_loss_module, partial(mx.mod.PythonLossModule, logger=LOGGER, grad_func=difference))
sample(
    "svrg_module",
    lambda module: list(fit_module(module)[0]),
    lambda: svrg_optimization.svrg_module.SVRGModule(regression(), logger=LOGGER, update_freq=1),
)
sample("feed_forward", lambda made: made.predict(values(2, 3)), feed_forward)
of_each("callback", mx.callback, speed, built, Speedometer=(2, 1), ProgressBar=(3,), LogValidationMetricsCallback=())
SYMBOLS = unroll_symbols(4)
CONVOLVING = {"input_shape": (2, 1, 4, 4), "num_hidden": 2, "i2h_stride": (2, 2), "activation": "tanh"}
symbolic_cells(SYMBOLS, RNNCell=(2,), LSTMCell=(2,), GRUCell=(2,), DropoutCell=(0.5,), FusedRNNCell=(2, 2, "gru", True))
symbolic_cells(unroll_symbols(1, 4, 4), **{f"Conv{kind}Cell": CONVOLVING for kind in ("RNN", "LSTM", "GRU")})
for name, build in {
    "SequentialRNNCell": lambda: chain(mx.rnn.LSTMCell(4), mx.rnn.GRUCell(4), kind=mx.rnn.SequentialRNNCell),
    "ResidualCell": lambda: mx.rnn.ResidualCell(mx.rnn.GRUCell(4)),
    "ZoneoutCell": lambda: mx.rnn.ZoneoutCell(mx.rnn.GRUCell(4), 0.5),
    "BidirectionalCell": lambda: mx.rnn.BidirectionalCell(mx.rnn.RNNCell(2, prefix="l_"), mx.rnn.GRUCell(2)),
}.items():
    sample(f"rnn.{name}", SYMBOLS, partial(used, SYMBOLS, build))


# Data. The files are named relative to the working directory.


def write_files():
    """Write what the samples read."""
    Path("images/a").mkdir(parents=True)
    for name, label in ("images", lambda number: number), ("boxes", lambda number: [2, 5, number, 0.1, 0.1, 0.9, 0.9]):
        writer = mx.recordio.MXIndexedRecordIO(f"{name}.idx", f"{name}.rec", "w")
        for number in range(3):
            header = mx.recordio.IRHeader(0, label(number), number, 0)
            writer.write_idx(number, mx.recordio.pack(header, PICTURE.read_bytes()))
        writer.close()
    Path("images/a/0.png").write_bytes(PICTURE.read_bytes())
    Path("vectors.txt").write_text("a 1 2\nb 3 4\n")


PICTURE = Path(__file__).with_name("picture.png")


def begun(build):
    return used(next, build)


def read(iterator):
    rest = [(batch.data[0].copy(), batch.label[0].copy(), batch.pad) for batch in iterator]
    iterator.reset()
    return rest, iterator.next().data, [tuple(each) for each in iterator.provide_data + iterator.provide_label]


def at_the_end(build):
    return used(lambda iterator: (list(iterator), iterator.reset()), build)


def sparse_table():
    return mx.io.NDArrayIter(array(5, 3).tostype("csr"), values(5), 2, last_batch_handle="discard")


def sentences():
    return mx.rnn.BucketSentenceIter([[1, 2], [3, 4, 5], [6, 7], [8], [9, 1, 2, 3]] * 2, 2, buckets=[2, 4])


def images(kind=mx.image.ImageIter, name="images", **settings):
    return kind(2, (3, 4, 4), path_imgrec=f"{name}.rec", path_imgidx=f"{name}.idx", **settings)


def is_positive(pair):
    return pair[1] > 0


def negated(x):
    return -x


def pairs():
    return gluon.data.ArrayDataset(values(5, 2), array(5))


def items(dataset):
    return [dataset[index] for index in range(len(dataset))]


def downloaded(build):
    """Make a data set or an embedding of a few items in place of those that it would download."""

    def fill(self):
        self._data, self._label = array(2, 2, 2, 1), np.int32([1, 0])

    with tempfile.TemporaryDirectory() as root, mock.patch.object(build.func, "_get_data", fill):
        return build(root=root)


def pretrained(build):
    def find(*arguments):
        return "vectors.txt"

    with mock.patch.object(build.func, "_get_pretrained_file", find):
        return build()


def vocabulary():
    return text.vocab.Vocabulary(collections.Counter("a b b c".split()), reserved_tokens=["<pad>"])


def look_up(words):
    return len(words), words.to_indices(["b", "z"]), words.to_tokens(1), words.unknown_token, words.reserved_tokens


def embed(embedding):
    embedding.update_token_vectors("a", nd.ones(embedding.vec_len))
    return look_up(embedding), embedding.get_vecs_by_tokens(["a", "B", "z"], lower_case_backup=True)


def vectors():
    return text.embedding.CustomEmbedding("vectors.txt")


for ending in "pad", "discard", "roll_over":
    sample(f"array_iterator_{ending}", read, partial(begun, partial(table, last_batch_handle=ending)))
    sample(f"image_iterator_{ending}", read, partial(begun, partial(images, last_batch_handle=ending)))
sample("new_array_iterator", read, table)
sample("shuffled_iterator", read, partial(begun, partial(table, shuffle=True)))
sample("rolled_iterator", read, partial(at_the_end, partial(table, last_batch_handle="roll_over")))
sample("rolled_image_iterator", read, partial(at_the_end, partial(images, last_batch_handle="roll_over")))
sample("sparse_iterator", read, partial(begun, sparse_table))
sample("resized_iterator", read, partial(begun, lambda: mx.io.ResizeIter(table(), 4)))
sample("sentence_iterator", read, partial(begun, sentences))
sample("box_iterator", read, partial(begun, partial(images, mx.image.ImageDetIter, "boxes")))
sample("list_iterator", read, lambda: mx.image.ImageIter(1, (3, 4, 4), imglist=[[1, "a/0.png"]], path_root="images"))
sample("record_iterator", read, partial(mx.image.ImageIter, 2, (3, 4, 4), path_imgrec="images.rec"))
sample("dummy_iterator", lambda iterator: iterator.next().data, lambda: mx.test_utils.DummyIter(table()))
sample("batch", lambda batch: (batch.data, batch.label, batch.pad), lambda: table().next())
sample("description", lambda desc: (desc, desc.layout), partial(mx.io.DataDesc, "x", (2, 3), np.int32, "TN"))
sample("records", lambda file: len(file.read()), partial(mx.recordio.MXRecordIO, "images.rec", "r"))
sample(
    "indexed_records",
    lambda file: (file.keys, mx.recordio.unpack(file.read_idx(2))[0].label),
    partial(mx.recordio.MXIndexedRecordIO, "images.idx", "images.rec", "r"),
)

for name, build in {
    "arrays": pairs,
    "simple": partial(gluon.data.SimpleDataset, [1, 2]),
    "filtered": lambda: pairs().filter(is_positive),
    "shard": lambda: pairs().shard(2, 1),
    "taken": lambda: pairs().take(2),
    "sampled": lambda: pairs().sample(gluon.contrib.data.IntervalSampler(5, 2)),
    "transformed": lambda: gluon.data.SimpleDataset([1, 2]).transform(negated),
    "first_transformed": lambda: pairs().transform_first(negated),
    "records": lambda: gluon.data.RecordFileDataset("images.rec").transform(len),
    "image_records": partial(gluon.data.vision.ImageRecordDataset, "images.rec", 0),
    "image_folder": partial(gluon.data.vision.ImageFolderDataset, "images"),
}.items():
    sample(f"dataset.{name}", items, build)
of_each("dataset", gluon.data.vision, items, downloaded, MNIST={}, FashionMNIST={}, CIFAR10={}, CIFAR100={})
of_each("dataset", gluon.contrib.data.text, items, downloaded, WikiText2={}, WikiText103={})


def twice(iterable):
    return list(iterable), list(iterable), len(iterable)


def batch_sampler():
    return used(list, partial(gluon.data.BatchSampler, gluon.data.SequentialSampler(5), 2, "rollover"))


of_each("sampler", gluon.data, twice, built, SequentialSampler=(3, 2), RandomSampler=(5,))
sample("sampler.FilterSampler", twice, lambda: gluon.data.FilterSampler(is_positive, pairs()))
sample("sampler.BatchSampler", twice, batch_sampler)
sample("sampler.IntervalSampler", list, partial(gluon.contrib.data.IntervalSampler, 5, 2, False))
sample("loader", twice, lambda: gluon.data.DataLoader(pairs(), 2, shuffle=True, last_batch="rollover"))
sample("old_loader", twice, lambda: gluon.data.dataloader.DataLoaderV1(pairs(), 2))

sample("vocabulary", look_up, vocabulary)
sample("embedding.Custom", embed, vectors)
sample("embedding.Composite", embed, lambda: text.embedding.CompositeEmbedding(vocabulary(), [vectors(), vectors()]))
of_each("embedding", text.embedding, embed, pretrained, GloVe={}, FastText={})


def on_pixels(transform):
    return transform(pixels())


def on_planes(transform):
    return transform(array(3, 6, 6))


def on_floats(augmenter):
    return augmenter(pixels().astype("float32"))


def on_boxes(augmenter):
    return augmenter(pixels(), np.float32([[0, 0.1, 0.2, 0.8, 0.9]]))


def steady():
    return transforms.Compose([transforms.CenterCrop(8), transforms.Cast(), nn.Activation("tanh")])


def jitter():
    settings = dict.fromkeys(["brightness", "contrast", "saturation", "hue", "pca_noise", "rand_gray"], 0.1)
    return settings | {"resize": 10, "rand_mirror": True, "mean": True, "std": True}


changes = partial(of_each, "transforms", transforms)
changes(on_pixels, built, Cast=("float64",), ToTensor=(), CenterCrop=((8, 6),), Resize=(6, True))
changes(on_pixels, built, CropResize=(1, 2, 4, 6, (2, 3), 1), RandomResizedCrop=(4, (0.3, 0.5)))
changes(on_planes, built, Normalize=(0.5, 2), Rotate=(30, True), RandomRotation=((-40, 40), False, True))
changes(on_pixels, built, RandomFlipLeftRight=(), RandomFlipTopBottom=(), RandomBrightness=(0.5,), RandomHue=(0.5,))
changes(on_pixels, built, RandomContrast=(0.5,), RandomSaturation=(0.5,), RandomLighting=(0.5,))
changes(on_pixels, built, RandomColorJitter=(0.1, 0.2, 0.3, 0.4))
sample("transforms.Compose", on_pixels, steady)
sample("transforms.RandomApply", on_pixels, lambda: transforms.RandomApply(steady(), 0.9))

augmenters = partial(of_each, "image", mx.image)
augmenters(on_pixels, built, ResizeAug=(6,), ForceResizeAug=((4, 6),), RandomCropAug=((4, 6),), CastAug=())
augmenters(on_pixels, built, CenterCropAug=((4, 6),), RandomSizedCropAug=((4, 6), 0.3, (0.8, 1.2)))
augmenters(on_floats, built, BrightnessJitterAug=(0.5,), ContrastJitterAug=(0.5,), SaturationJitterAug=(0.5,))
augmenters(on_floats, built, HueJitterAug=(0.5,), ColorJitterAug=(0.1, 0.2, 0.3), RandomGrayAug=(1,))
augmenters(on_floats, built, LightingAug=(0.5, values(3), values(3, 3)), HorizontalFlipAug=(1,))
augmenters(on_floats, built, ColorNormalizeAug=(values(3), values(3) + 2))
augmenters(on_boxes, built, DetHorizontalFlipAug=(1,), DetRandomCropAug=(0.3,), DetRandomPadAug=())
sample(
    "image.SequentialAug", on_pixels, lambda: mx.image.SequentialAug(mx.image.CreateAugmenter((3, 8, 8), **jitter()))
)
sample("image.RandomOrderAug", on_floats, lambda: mx.image.RandomOrderAug([mx.image.HueJitterAug(0.5)] * 2))
sample("image.DetBorrowAug", on_boxes, lambda: mx.image.DetBorrowAug(mx.image.ResizeAug(6)))
sample("image.DetRandomSelectAug", on_boxes, lambda: mx.image.CreateMultiRandCropAugmenter([0.1, 0.3]))
