"""Objects that users pickle, and a use for each. Only public names appear here, so that every release can run it."""

import collections
import contextlib
import importlib
import inspect
import io
import logging
import os
import pickle
import pkgutil
import random
import warnings
from functools import partial
from unittest import mock

import numpy as np
import onnx.parser
import torch

import mxnet as mx
import relight
import singa
from mxnet import autograd, gluon, nd
from mxnet.contrib import amp, text
from mxnet.gluon import nn, rnn
from mxnet.gluon.contrib import estimator
from mxnet.gluon.data.vision import transforms
from relight._core.ops import plan
from singa import autograd as singa_autograd
from singa import device, layer, model, opt, singa_wrap, sonnx, tensor

#: For each name, a function that makes an object and one that uses it. A stored sample's use must never change.
SAMPLES = {}


def sample(name, use, make):
    SAMPLES[name] = make, use


def outcome(name, pickled):
    """Unpickle a sample and use it. Return the result as a flat list of numbers and strings."""
    for seed in random.seed, np.random.seed, mx.random.seed:
        seed(0)
    with warnings.catch_warnings(action="ignore"), singa_training(False):
        return list(flat(SAMPLES[name][1](pickle.loads(pickled))))


def flat(value):
    if isinstance(value, nd.NDArray):
        value = value.asnumpy()
    elif isinstance(value, tensor.Tensor):
        value = tensor.to_numpy(value)
    elif isinstance(value, torch.Tensor):
        value = value.detach().numpy()
    if isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype}{value.shape}"
        yield from value.ravel()[:: value.size // 16 + 1].tolist()
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flat(item)
    else:
        yield value if isinstance(value, int | float) else str(value)


def public_objects():
    """Return a pickle of each public class and function that has one, by one of its names."""
    found = {}
    for module in [relight, *public_modules(mx), *public_modules(singa)]:
        for name in getattr(module, "__all__", dir(module) if hasattr(module, "__path__") else ()) or vars(module):
            value = getattr(module, name)
            is_ours = str(getattr(value, "__module__", "")).startswith(("mxnet", "singa", "relight"))
            is_offered = hasattr(module, "__all__") or hasattr(module, "__path__")
            if name[0] != "_" and is_ours and callable(value) and (is_offered or value.__module__ == module.__name__):
                with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
                    found.setdefault(pickle.dumps(value), f"{module.__name__}:{name}")
    return {path: pickled for pickled, path in found.items()}


def public_modules(package):
    yield package
    for each in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if each.name[0] != "_":
            yield from public_modules(importlib.import_module(f"{package.__name__}.{each.name}"))


def subclasses(module, base):
    return {name: each for name, each in vars(module).items() if inspect.isclass(each) and issubclass(each, base)}


def each_of(use):
    return lambda things: [use(thing) for thing in things]


def values(*shape):
    return np.sin(np.arange(np.prod(shape), dtype="float32")).reshape(shape)


def array(*shape):
    return nd.array(values(*shape))


def pixels():
    return nd.array(values(12, 12, 3) * 100 + 120, dtype="uint8")


# Arrays, symbols and settings.


def arrays():
    dense = [array(2, 3).astype(dtype) for dtype in ("float16", "float64", "int8", "uint8", "int64")]
    return [*dense, array(2, 3).tostype("row_sparse"), mx.np.array(2.0), mx.np.zeros((0, 2)), mx.np.ones(2) > 0]


def loop():
    outputs, _ = mx.sym.contrib.foreach(lambda x, total: (x + total, x + total), mx.sym.var("x"), mx.sym.zeros(3))
    return outputs


def caught(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("it did not fail")


def errors():
    actions = [
        lambda: array(2) + array(3),
        lambda: array(2)[5],
        lambda: array(2) + array(2).astype("int32"),
        lambda: nd.Activation(array(2), act_type="none"),
        lambda: nd.load("absent"),
        lambda: nd.load_frombuffer(b"no arrays" * 9),
        lambda: mx.kv.create("local").set_gradient_compression({"type": "2bit"}),
        lambda: nd.sparse.csr_matrix(([1, 2], [1, 0], [0, 2]), (1, 2)).check_format(),
        lambda: mx.npx.constraint_check(mx.np.ones(1) < 0, "unmet"),
        lambda: nn.Dense(1).weight.data(),
        lambda: tensor.Tensor((2,))[5],
        join_a_bad_job,
    ]
    return [*map(caught, actions), mx.MXNetError("plain"), relight.AnomalyError("NaN"), mx.error.InternalError("bug")]


def join_a_bad_job():
    with mock.patch.dict(os.environ, DMLC_ROLE="worker", DMLC_NUM_WORKER="many"):
        mx.kv.create("dist_sync")


def fallback_warning():
    plan._warn_of_fallback.cache_clear()  # It is given once in a process, and an earlier test may have had it.
    with warnings.catch_warnings(action="error"):
        return caught(lambda: array(2, 2).tostype("csr").softmax())


def describe_error(error):
    kinds = mx.MXNetError, ValueError, IndexError, OSError, NotImplementedError, FloatingPointError
    return str(error), [int(isinstance(error, kind)) for kind in kinds]


def tokens():
    return text.vocab.Vocabulary(collections.Counter("a b b c".split()), reserved_tokens=["<pad>"])


sample("arrays", each_of(lambda x: (type(x).__name__, x, x * 2)), arrays)
sample("loop", lambda graph: graph.eval(x=array(2, 3)), loop)
sample("np_symbol", lambda graph: (graph + 1).list_arguments(), lambda: mx.sym.var("x").as_np_ndarray() * 2)
sample("cached_op", lambda op: op(array(3)), lambda: nd.CachedOp(mx.sym.var("x").exp(), [("static_alloc", True)]))
sample("sampler", lambda uniform: uniform(1, 1, shape=2), lambda: nd.random.uniform)
sample("contexts", each_of(lambda ctx: (str(ctx), ctx.device_typeid)), lambda: [mx.cpu(1), mx.gpu(), mx.cpu_pinned()])
sample("errors", each_of(describe_error), errors)
sample("warning", describe_error, fallback_warning)
sample("vocabulary", lambda words: words.to_indices(["b", "z"]), tokens)
sample("header", lambda header: mx.recordio.pack(header, b"").hex(), lambda: mx.recordio.IRHeader(0, 1, 2, 3))


# Blocks.


def train(block, *inputs):
    with autograd.record():
        outputs = block(*inputs)
        first = outputs[0] if isinstance(outputs, list | tuple) else outputs
        loss = first * first
    loss.backward()
    return outputs, [param.grad() for param in block.collect_params().values() if param.grad_req != "null"]


def use_block(shape, block):
    """Predict, take a gradient, and then trace it afresh."""
    results = [block(array(*shape)), train(block, array(*shape))]
    block.hybridize()
    return results, block(array(*shape)), len(repr(block)) > 0


def block(make, shape, hybridize=True, **flags):
    made = make()
    made.initialize(mx.init.Xavier())
    made.hybridize(hybridize, **flags)
    made(array(*shape))
    return made


def chain(*layers, kind=nn.HybridSequential):
    net = kind()
    for each in layers:
        net.add(each)
    return net


def classifier():
    return chain(nn.Conv2D(2, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(3))


def image_layers():
    extra = gluon.contrib
    branches = chain(extra.nn.Identity(), nn.Conv2D(4, 1), kind=partial(extra.nn.HybridConcurrent, axis=1))
    layers = [nn.ReflectionPad2D(1), nn.Conv2DTranspose(4, 2), nn.PReLU(), nn.InstanceNorm(), nn.ELU(), nn.GroupNorm(2)]
    layers += [branches, extra.nn.PixelShuffle2D(2), extra.nn.SyncBatchNorm(num_devices=1), nn.SELU(), nn.AvgPool2D()]
    layers += [extra.cnn.DeformableConvolution(3, (1, 1)), nn.BatchNormReLU(), nn.GELU(), nn.Swish(), nn.LeakyReLU(0.1)]
    return chain(*layers, nn.GlobalAvgPool2D(), nn.Flatten(), nn.LayerNorm(), nn.Dropout(0), nn.Dense(2, "tanh"))


def text_layers():
    return chain(nn.Embedding(3, 4), rnn.GRU(2, bidirectional=True), rnn.RNN(3), nn.Conv1D(2, 1), nn.MaxPool1D(1))


class Branching(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.scale = self.params.get_constant("scale", [2.0])

    def hybrid_forward(self, F, x, scale):
        return F.broadcast_mul(x, scale), [x + 1, (x - 1,)]


@mx.util.use_np
class WithNumpy(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(2, in_units=3)

    def hybrid_forward(self, F, x):
        return F.np.tanh(self.dense(x))[:, 0]


def with_numpy():
    with mx.np_shape(), mx.np_array():
        net = WithNumpy()
        net.initialize()
        net.hybridize()
        net(array(2, 3).as_np_ndarray())
    return net


SEEN = []


def see_operator(name, op_name, value):
    SEEN.append(op_name.decode())


def see_block(block, inputs, output):
    SEEN.append(type(block).__name__)


def hooked():
    net = classifier()
    net.register_op_hook(see_operator, monitor_all=True)
    handle = net.register_forward_hook(see_block)
    return block(lambda: net, IMAGES), handle


def use_hooked(pair):
    net, handle = pair
    SEEN.clear()
    output = net(array(*IMAGES))
    handle.detach()
    net(array(*IMAGES))
    return output, list(SEEN)


def imported():
    data = mx.sym.var("data")
    net = block(classifier, IMAGES)
    return block(lambda: gluon.SymbolBlock(net(data), data, net.collect_params()), IMAGES)


def deferred():
    net = classifier()
    net.initialize(mx.init.Constant(0.1))
    net.hybridize()
    return net


def half_precision():
    net = amp.convert_hybrid_block(block(classifier, IMAGES), "bfloat16", ctx=mx.cpu())
    net(array(*IMAGES))
    return net


def cells():
    extra = gluon.contrib.rnn
    made = [
        chain(rnn.LSTMCell(3), rnn.DropoutCell(0), rnn.ResidualCell(rnn.GRUCell(3)), kind=rnn.SequentialRNNCell),
        chain(rnn.ZoneoutCell(rnn.RNNCell(2)), extra.LSTMPCell(3, 2), kind=rnn.HybridSequentialRNNCell),
        rnn.BidirectionalCell(rnn.LSTMCell(2), rnn.GRUCell(2)),
        extra.VariationalDropoutCell(rnn.GRUCell(2)),
        extra.Conv1DLSTMCell((2, 3), 2, 1, 1),
    ]
    for cell in made:
        cell.initialize()
        cell.hybridize()
        unroll(cell)
    return made


def unroll(cell):
    steps = array(2, 3, 2, 3) if isinstance(cell, gluon.contrib.rnn.Conv1DLSTMCell) else array(2, 3, 4)
    return cell.unroll(3, steps, merge_outputs=True)


def losses():
    names = "L1Loss L2Loss HuberLoss HingeLoss SquaredHingeLoss LogisticLoss SigmoidBCELoss KLDivLoss PoissonNLLLoss"
    return [*(getattr(gluon.loss, name)() for name in names.split()), gluon.loss.SoftmaxCELoss(sparse_label=False)]


def zoo_unit():
    vision = gluon.model_zoo.vision
    return chain(
        vision.BottleneckV1(4, 1, True), vision.BasicBlockV2(4, 1), vision.mobilenet.LinearBottleneck(4, 4, 1, 1)
    )


IMAGES = 2, 3, 4, 4
use_on_images = partial(use_block, IMAGES)
sample("block", use_on_images, partial(block, classifier, IMAGES, hybridize=False))
sample("static_block", use_on_images, partial(block, classifier, IMAGES, static_alloc=True, static_shape=True))
sample("image_layers", use_on_images, partial(block, image_layers, IMAGES))
sample("text_layers", partial(use_block, (3, 2)), partial(block, text_layers, (3, 2)))
sample("nested_outputs", lambda net: net(array(2)), partial(block, Branching, (2,)))
sample("numpy_block", lambda net: train(net, array(2, 3).as_np_ndarray()), with_numpy)
sample("hooked_block", use_hooked, hooked)
sample("symbol_block", use_on_images, imported)
sample("deferred_block", lambda net: net(array(*IMAGES)), deferred)
sample("half_precision_block", lambda net: net(array(*IMAGES)).astype("float32") / 100, half_precision)
sample("zoo_units", use_on_images, partial(block, zoo_unit, IMAGES, hybridize=False))
sample("cells", each_of(unroll), cells)
sample("losses", each_of(lambda loss: loss(array(2, 3), array(2, 3).abs())), losses)


# Training.


def update(updater):
    weight = array(3, 2)
    updater(0, array(3, 2).cos(), weight)
    return weight.shape if isinstance(updater.optimizer, mx.optimizer.SGLD) else weight


def updaters():
    made = []
    for kind in subclasses(mx.optimizer, mx.optimizer.Optimizer).values():
        if kind is not mx.optimizer.Optimizer:
            settings = {"momentum": 0.9} if "momentum" in inspect.signature(kind).parameters else {}
            made.append(mx.optimizer.get_updater(kind(param_idx2name={0: "a_weight"}, **settings)))
            update(made[-1])
    return made


def restored_updater():
    """Early MXNet saved an optimizer with its symbol, which is not read."""
    optimizer, made = mx.optimizer.SGD(momentum=0.9), mx.optimizer.get_updater(mx.optimizer.SGD())
    optimizer.sym = mx.sym.var("data")
    made.set_states(pickle.dumps(({}, optimizer), 2))
    return made


def schedules():
    kinds = mx.lr_scheduler
    steps = [kinds.FactorScheduler(2, 0.5, warmup_steps=1), kinds.MultiFactorScheduler([2, 4], 0.5)]
    return [*steps, kinds.PolyScheduler(9), kinds.CosineScheduler(9)]


def trained(devices, **settings):
    net = nn.Dense(2, in_units=3)
    net.initialize(ctx=devices)
    pair = net, gluon.Trainer(net.collect_params(), "adam", **settings)
    step(pair)
    return pair


def step(pair):
    net, trainer = pair
    for ctx in net.weight.list_ctx():
        with autograd.record():
            output = net(array(2, 3).as_in_context(ctx))
        output.backward()
    trainer.set_learning_rate(0.1)
    trainer.step(2)
    return net.weight.list_data()


def with_sparse_weights():
    net = gluon.contrib.nn.SparseEmbedding(3, 2)
    net.initialize()
    return net, gluon.Trainer(net.collect_params(), "sgd")


def step_sparse(pair):
    net, trainer = pair
    trainer = gluon.Trainer(net.collect_params(), trainer.optimizer)  # A copy of a parameter belongs to no trainer.
    train(net, nd.array([0, 2]))
    trainer.step(2)
    return net(nd.array([0, 1]))


def store():
    made = mx.kv.create("device")
    made.set_gradient_compression({"type": "2bit", "threshold": 0.5})
    made.set_optimizer(mx.optimizer.SGD(momentum=0.9))
    made.init("weight", array(3))
    push_and_pull(made)
    return made


def push_and_pull(store):
    out = nd.zeros(3)
    store.pushpull("weight", [array(3), array(3)], out)
    return out


def measure(metric):
    scores, labels = array(4, 2).softmax(), nd.array([0, 1, 1, 0])
    is_regression = isinstance(metric, mx.metric.MAE | mx.metric.MSE | mx.metric.RMSE | mx.metric.PearsonCorrelation)
    metric.update([labels], [scores[:, 0] if is_regression else scores])
    return metric.get(), metric.get_global()


def largest_score(labels, scores):
    return float(scores.max())


def metrics():
    names = "acc f1 mcc pcc mae mse rmse ce nll_loss pearsonr loss".split()
    made = [*map(mx.metric.create, [*names, ["acc", "ce"], largest_score]), mx.metric.Perplexity(None)]
    made += [mx.metric.TopKAccuracy(2), mx.metric.PearsonCorrelation(average="micro"), mx.metric.F1(average="micro")]
    for metric in made:
        measure(metric)
    return made


def initializers():
    init = mx.init
    made = [init.Zero(), init.One(), init.Constant(array(2)), init.Uniform(), init.Normal(), init.Orthogonal()]
    made += [init.Xavier(), init.MSRAPrelu(), init.Bilinear(), init.LSTMBias()]
    return [*made, init.Mixed([".*"], [init.One()]), init.Load({"a_weight": array(4, 1, 2, 2)})]


def initialize(initializer):
    weight = nd.full((4, 1, 2, 2), 99)
    initializer(mx.init.InitDesc("a_weight"), weight)
    return weight.max() < 99


def fit(handlers):
    made = estimator.Estimator(block(partial(nn.Dense, 2), (2, 3)), gluon.loss.SoftmaxCELoss(), context=mx.cpu())
    made.logger.setLevel(logging.ERROR)
    batches = gluon.data.DataLoader(gluon.data.ArrayDataset(values(4, 3), np.float32([0, 1, 1, 0])), 2)
    made.fit(batches, epochs=3, event_handlers=handlers)
    return made.trainer.optimizer.num_update


def handlers():
    metric = mx.metric.Accuracy()
    made = [estimator.MetricHandler([metric]), estimator.EarlyStoppingHandler(metric, 2, mode="max")]
    made += [estimator.LoggingHandler(metrics=[metric]), estimator.GradientUpdateHandler()]
    fit(made)
    return made


sample("updaters", each_of(update), updaters)
sample("restored_updater", update, restored_updater)
sample("schedules", each_of(lambda schedule: [schedule(count) for count in range(6)]), schedules)
sample("trainer", step, partial(trained, [mx.cpu()]))
sample("trainer_with_store", step, partial(trained, [mx.cpu(0), mx.cpu(1)], update_on_kvstore=True))
sample("sparse_trainer", step_sparse, with_sparse_weights)
sample("loss_scaler", lambda scaler: scaler.loss_scale, amp.amp.LossScaler)
sample("store", push_and_pull, store)
sample("metrics", each_of(measure), metrics)
sample("initializers", each_of(initialize), initializers)
sample("handlers", fit, handlers)


# Symbolic training.

LOGGER = logging.getLogger(__name__)  # The default, the module `logging`, cannot be pickled.


def regression():
    return mx.sym.LinearRegressionOutput(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc"), name="softmax"
    )


def table():
    return mx.io.NDArrayIter(values(5, 3), values(5), batch_size=2, last_batch_handle="roll_over")


def fit_module(module):
    module.fit(table(), num_epoch=1, eval_metric="mse", initializer=mx.init.One())
    return module.get_params()


def bucket(key):
    return regression(), ["data"], ["softmax_label"]


def feed_forward():
    made = mx.model.FeedForward(regression(), num_epoch=1, initializer=mx.init.One())
    made.fit(table(), eval_metric="mse")
    return made


def symbolic_cells():
    stack = chain(mx.rnn.LSTMCell(4), mx.rnn.ResidualCell(mx.rnn.GRUCell(4)), kind=mx.rnn.SequentialRNNCell)
    both = mx.rnn.BidirectionalCell(mx.rnn.RNNCell(2, prefix="l_"), mx.rnn.RNNCell(2, prefix="r_"))
    return [stack, both, mx.rnn.FusedRNNCell(2, 2, bidirectional=True), mx.rnn.FusedRNNCell(2).unfuse()]


def unroll_symbols(cell):
    outputs, _ = cell.unroll(3, mx.sym.var("data"), merge_outputs=True)
    return outputs.infer_shape(data=(2, 3, 4))


def initialize_fused(initializer):
    weight = nd.zeros(48)
    initializer(mx.init.InitDesc("lstm_parameters", {"__init__": initializer.dumps()}), weight)
    return weight


sample("module", fit_module, lambda: mx.mod.Module(regression(), logger=LOGGER))
sample(
    "sequential_module",
    fit_module,
    lambda: mx.mod.SequentialModule(LOGGER).add(mx.mod.Module(regression(), logger=LOGGER), take_labels=True),
)
sample("bucketing_module", lambda module: module.output_names, lambda: mx.mod.BucketingModule(bucket, 1, LOGGER))
sample("monitor", lambda monitor: monitor.stat_func(array(3)), lambda: mx.mon.Monitor(1))
sample("feed_forward", lambda made: made.predict(values(2, 3)), feed_forward)
sample("symbolic_cells", each_of(unroll_symbols), symbolic_cells)
sample("fused_initializer", initialize_fused, lambda: mx.init.FusedRNN(mx.init.One(), 2, 1, "lstm"))


# Data.


def write_records():
    writer = mx.recordio.MXIndexedRecordIO("images.idx", "images.rec", "w")
    for number in range(2):
        header = mx.recordio.IRHeader(0, number, number, 0)
        writer.write_idx(number, mx.recordio.pack_img(header, pixels().asnumpy()[:4, :4], 3, ".png"))
    writer.close()


def begun(iterator):
    iterator.next()
    return iterator


def read(iterator):
    rest = [(batch.data, batch.label, batch.pad) for batch in iterator]
    iterator.reset()
    return rest, iterator.next().data, [tuple(each) for each in iterator.provide_data]


def sentences():
    return mx.rnn.BucketSentenceIter([[1, 2]] * 4, 2, buckets=[3])


def is_positive(pair):
    return pair[1] > 0


def datasets():
    pairs = gluon.data.ArrayDataset(values(4, 2), array(4))
    images = gluon.data.vision.ImageRecordDataset("images.rec").transform_first(transforms.ToTensor())
    views = [pairs.filter(is_positive), pairs.shard(2, 1), pairs.take(2), pairs.transform_first(nd.array)]
    return [pairs, *views, images, gluon.data.SimpleDataset([1, 2])]


def loaders():
    pairs, spaced = datasets()[0], gluon.contrib.data.IntervalSampler(4, 2)
    return [gluon.data.DataLoader(pairs, 3, last_batch="rollover"), gluon.data.DataLoader(pairs, 2, sampler=spaced)]


def all_transforms():
    jitter = [transforms.RandomFlipLeftRight(), transforms.RandomColorJitter(0.1, 0.1, 0.1, 0.1)]
    jitter += [transforms.RandomResizedCrop(8), transforms.RandomLighting(0.1), transforms.RandomBrightness(0.1)]
    jitter += [transforms.ToTensor(), transforms.RandomApply(transforms.RandomRotation((-9, 9)))]
    steady = [transforms.Resize(10), transforms.CenterCrop(8), transforms.CropResize(1, 1, 4, 4), transforms.ToTensor()]
    steady += [transforms.Normalize(0.5, 2), transforms.Rotate(90), transforms.Cast("float64")]
    made = transforms.Compose(jitter), transforms.Compose(steady)
    for each in made:
        each(pixels())
    return made


def augmenters():
    jitter = dict.fromkeys(["brightness", "contrast", "saturation", "hue", "pca_noise", "rand_gray"], 0.1)
    settings = {"resize": 10, "rand_mirror": True, "mean": True, "std": True, **jitter}
    return (
        mx.image.CreateAugmenter((3, 8, 8), rand_crop=True, rand_resize=True, **settings),
        mx.image.CreateDetAugmenter((3, 8, 8), rand_crop=1, rand_pad=1, **settings),
    )


def augment(pair):
    image, (scene, boxes) = pixels(), (pixels(), np.float32([[0, 0.1, 0.1, 0.9, 0.9]]))
    for augmenter in pair[0]:
        image = augmenter(image)
    for augmenter in pair[1]:
        scene, boxes = augmenter(scene, boxes)
    return image.shape, scene.shape, boxes.shape


sample("array_iterator", read, lambda: begun(table()))
sample("resized_iterator", read, lambda: begun(mx.io.ResizeIter(table(), 4)))
sample("sentence_iterator", read, lambda: begun(sentences()))
sample(
    "image_iterator", read, lambda: mx.image.ImageIter(1, (3, 4, 4), path_imgrec="images.rec", path_imgidx="images.idx")
)
sample("batch", lambda batch: (batch.data, batch.label, batch.pad), lambda: table().next())
sample("datasets", each_of(lambda dataset: [dataset[index] for index in range(len(dataset))]), datasets)
sample("loaders", each_of(list), loaders)
sample("transforms", lambda pair: (pair[0](pixels()).shape, pair[1](pixels())), all_transforms)
sample("augmenters", augment, augmenters)


# PyTorch modules.


def use_module(module):
    output = module(torch.from_numpy(values(*IMAGES)))
    output.square().sum().backward()
    grads = [param.grad for param in module.parameters()]
    return output, grads, list(module.state_dict()), module.double().eval()(torch.from_numpy(values(*IMAGES)).double())


def module_of(source):
    module = relight.to_torch(source)
    module(torch.from_numpy(values(*IMAGES)))
    return module


def module_of_graph():
    net = block(classifier, IMAGES)
    weights = {name: param.data() for name, param in net.collect_params().items()}
    return module_of((net(mx.sym.var("data")), weights, {}))


def saved_by_torch():
    file = io.BytesIO()
    torch.save(module_of(block(classifier, IMAGES)), file)
    return file.getvalue()


sample("torch_block", lambda saved: use_module(torch.load(io.BytesIO(saved), weights_only=False)), saved_by_torch)
sample("torch_graph", use_module, module_of_graph)


# SINGA.


@contextlib.contextmanager
def singa_training(training=True):
    before, singa_autograd.training = singa_autograd.training, training
    try:
        yield
    finally:
        singa_autograd.training = before


def singa_array(*shape):
    return tensor.from_numpy(values(*shape))


class Net(model.Model):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.relu = layer.Conv2d(2, 3, padding=1), layer.BatchNorm2d(), layer.ReLU()
        self.pool, self.flatten, self.head = layer.MaxPool2d(2, 2), layer.Flatten(), layer.Linear(3)
        self.loss = layer.SoftMaxCrossEntropy()

    def forward(self, x):
        return self.head(self.flatten(self.pool(self.relu(self.norm(self.conv(x))))))

    def train_one_batch(self, x, y):
        output = self.forward(x)
        loss = self.loss(output, y)
        self.optimizer(loss)
        return output, loss


def train_singa(net):
    net.train()
    results = [list(flat(net(singa_array(*IMAGES), tensor.from_numpy(np.int32([0, 2]))))) for _ in range(3)]
    net.eval()
    return results, net(singa_array(*IMAGES)), list(net.get_states())


def singa_model(optimizer, use_graph):
    net = Net()
    net.optimizer = optimizer()
    with singa_training():
        net.compile([singa_array(*IMAGES)], is_train=True, use_graph=use_graph)
        train_singa(net)
    return net


def singa_layers():
    images, table, steps = [singa_array(*IMAGES)], [singa_array(2, 3)], [singa_array(2, 3), singa_array(2, 3)]
    made = [
        (each, images)
        for each in (layer.SeparableConv2d(2, 3), layer.AvgPool2d(2), layer.Conv2d(2, 2, 2, pad_mode="SAME_UPPER"))
    ]
    made += [(each, table) for each in (layer.Gemm(2), layer.SoftMax(), layer.Sigmoid(), layer.Dropout(0.0))]
    made += [(layer.RNN(3, 3), [steps, steps[0]]), (layer.LSTM(3, 3), [steps, tuple(steps)])]
    made += [(layer.CudnnRNN(2), [singa_array(2, 2, 3)]), (layer.MeanSquareError(), steps)]
    made += [(layer.Embedding(3, 2), [tensor.from_numpy(np.int32([[0, 2]]))])]
    with singa_training():
        for each, inputs in made:
            each(*inputs)
    return made


def call_in_training(pair):
    with singa_training():
        return pair[0](*pair[1])


def singa_operators():
    kinds = singa_autograd
    made = [
        kinds.ReLU(),
        kinds.Clip(0, 0.5),
        kinds.Reshape((3, 2)),
        kinds.SoftMax(1),
        kinds.ReduceSum([0]),
        kinds.Elu(),
    ]
    return [(each, [singa_array(2, 3)]) for each in made]


class Doubling(singa_autograd.Operator):
    def forward(self, x):
        return singa_wrap.MultFloat(x, 2.0)

    def backward(self, dy):
        return singa_wrap.MultFloat(dy, 2.0)


def own_operator():
    """Once it has run, it holds what it learned of its inputs."""
    pair = Doubling(), [singa_tensors()[0]]
    call_in_training(pair)
    return pair


def differentiate(pair):
    with singa_training():
        output = pair[0](*pair[1])[0]
        return output, [grad for _, grad in singa_autograd.backward(singa_autograd.reduce_sum(output))]


def singa_tensors():
    weight = tensor.Tensor(data=values(2, 3), requires_grad=True, stores_grad=True, name="weight")
    with singa_training():
        return [
            weight,
            singa_autograd.relu(weight),
            tensor.from_numpy(np.int32([1, 2])),
            weight.as_type(tensor.float16),
        ]


def raw_convolution():
    x, weight = singa_array(*IMAGES).data, singa_array(2, 3, 1, 1).data
    return x, weight, singa_array(2).data, singa_wrap.ConvHandle(x, [1, 1], [1, 1], [0, 0], 3, 2, True)


def raw_pooling():
    x = singa_array(*IMAGES).data
    return singa_wrap.PoolingHandle(x, [2, 2], [2, 2], [0, 0], True), x


def apply_singa(pair):
    optimizer, weight = pair
    optimizer.apply("weight", weight, singa_array(2, 3))
    optimizer.step()
    return weight


def singa_optimizers():
    rate = opt.ExponentialDecay(0.1, 2, 0.5)
    made = [opt.SGD(rate, 0.9, nesterov=True), opt.RMSProp(0.1), opt.AdaGrad(0.1), opt.Adam(opt.Constant(0.1))]
    pairs = [(each, singa_array(2, 3)) for each in made]
    for pair in pairs:
        apply_singa(pair)
    return pairs


def onnx_model():
    net, x = singa_model(opt.SGD, False), singa_array(*IMAGES)
    with singa_training():
        return sonnx.to_onnx([x], [net.forward(x)])


def run_onnx(prepared):
    return prepared.run([singa_array(*IMAGES)]), prepared.get_params(), prepared.get_states()


def onnx_in_doubles():
    source = """
    <ir_version: 7, opset_import: ["" : 13]>
    scaled (double[2, 3] x) => (double[3, 2] y) <double[3] w = {1, 2, 3}, double b = {0.5}, int64[2] shape = {3, 2}> {
        product = Mul(x, w)
        sum = Add(product, b)
        y = Reshape(sum, shape)
    }
    """
    return sonnx.prepare(onnx.parser.parse_model(source))


def prepared_onnx():
    prepared = sonnx.prepare(onnx_model())
    with singa_training(False):
        run_onnx(prepared)
    return prepared


def imported_onnx():
    net = sonnx.SONNXModel(onnx_model())
    with singa_training(False):
        net.compile([singa_array(*IMAGES)], is_train=False, use_graph=True)
    return net


sample("singa_tensors", each_of(lambda x: (x + x, int(x.requires_grad), int(x.stores_grad))), singa_tensors)
sample("singa_device", lambda where: tensor.Tensor((2,), where), device.get_default_device)
sample("singa_convolution", lambda args: tensor.from_raw_tensor(singa_wrap.CpuConvForward(*args)), raw_convolution)
sample("singa_pooling", lambda args: tensor.from_raw_tensor(singa_wrap.CpuPoolingForward(*args)), raw_pooling)
sample("singa_operators", each_of(call_in_training), singa_operators)
sample("singa_own_operator", differentiate, own_operator)
sample("singa_layers", each_of(call_in_training), singa_layers)
sample("singa_optimizers", each_of(apply_singa), singa_optimizers)
sample("singa_model", train_singa, partial(singa_model, partial(opt.SGD, 0.05, 0.9), use_graph=False))
sample("singa_graph_model", train_singa, partial(singa_model, partial(opt.SGD, 0.05, 0.9), use_graph=True))
sample("singa_prepared_onnx", run_onnx, prepared_onnx)
sample("singa_onnx_in_doubles", lambda prepared: prepared.run([values(2, 3).astype(float)]), onnx_in_doubles)
sample("singa_imported_onnx", lambda net: net.forward(singa_array(*IMAGES)), imported_onnx)
