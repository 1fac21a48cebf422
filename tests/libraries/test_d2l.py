"""`d2l.mxnet`, and programs of the kinds that the chapters of Dive into Deep Learning teach, on made-up data."""

import gzip
import random
import struct
from types import SimpleNamespace

import matplotlib
import numpy as onp
import pandas as pd
import pytest
from d2l import mxnet as d2l
from PIL import Image

import mxnet as mx
from mxnet import autograd, gluon, np, npx
from mxnet.gluon import nn, rnn
from tests.libraries.scenarios import expect_all, expect_gradients, noise, seeded

CPU, TWO = mx.cpu(), [mx.cpu(0), mx.cpu(1)]
WORDS = "a the time machine runs stops slowly red blue traveller sees hears light door".split()


class Repeatable(mx.init.Initializer):
    """Stands in for the random initializers with which d2l's trainers start afresh."""

    def _init_weight(self, name, array):
        array[:] = normal(*array.shape, seed=array.size) / (array.size / len(array)) ** 0.5


@pytest.fixture(autouse=True)
def book(monkeypatch, tmp_path):
    """Turn NumPy mode on, and make d2l find its data sets in the test's folder."""
    matplotlib.use("Agg")
    monkeypatch.setattr(d2l, "download", lambda name: str(tmp_path / name))
    monkeypatch.setattr(d2l, "download_extract", lambda *names: str(tmp_path))
    monkeypatch.setattr(d2l, "get_dataloader_workers", lambda: 1)
    monkeypatch.setattr(d2l, "init", SimpleNamespace(Xavier=Repeatable, Normal=lambda *_, **__: Repeatable()))
    npx.set_np()
    yield
    npx.reset_np()
    d2l.plt.close("all")


def normal(*shape, seed=0):
    return np.array(noise(*shape, seed=seed))


def leaf(*shape, seed=0):
    array = normal(*shape, seed=seed) * 0.3
    array.attach_grad()
    return array


def sentence(least=2, most=6):
    return " ".join(random.choices(WORDS, k=random.randint(least, most)))


def stack(*blocks, kind=nn.Sequential):
    net = kind()
    net.add(*blocks)
    return net


def trainer_of(net, name="sgd", rate=0.1, **settings):
    return gluon.Trainer(net.collect_params(), name, {"learning_rate": rate, **settings})


def expect_weights(expect, net, tol=1e-3):
    """Compare what a network has learned. Batch norms' statistics differ by design when a pass has no backward."""
    weights = [each.list_data()[-1] for each in net.collect_params().values() if each.grad_req != "null"]
    expect("weights", [float((each * normal(*each.shape, seed=1).as_in_ctx(each.ctx)).sum()) for each in weights], tol)


def pictures(count=10, size=8, classes=3, channels=1):
    return normal(count, channels, size, size), np.arange(count, dtype="int32") % classes


# Preliminaries.


def test_arrays(expect, tmp_path):
    x = np.arange(12).reshape(3, 4)
    y = x.copy()
    y[1, 2], y[:2, 0] = 9, 5
    before = id(y)
    y += np.arange(3).reshape(3, 1) / np.linalg.norm(x)
    table = pd.get_dummies(pd.DataFrame({"rooms": [1.5, 2], "alley": ["paved", None]}), dummy_na=True, dtype=float)
    npx.save(str(tmp_path / "arrays"), {"x": x, "total": y.sum()})
    results = [
        *(y, x == y, np.exp(x / 9) ** 2, np.concatenate([x, y], axis=1), x / x.sum(axis=1, keepdims=True)),
        *(x.cumsum(axis=0), x.mean(axis=0), np.dot(x, y.T), np.dot(x, y[0]), np.abs(-y).sum(), np.array(table.values)),
        *(np.random.multinomial(5, [0, 1], size=3).astype(np.float32), npx.load(str(tmp_path / "arrays"))["total"]),
    ]
    expect_all(expect, "results", results)
    assert id(y) == before and (repr(x[0]), f"{x.sum():.1f}", int(x[0, 3])) == ("array([0., 1., 2., 3.])", "66.0", 3)


def test_autograd_through_python_control_flow(expect):
    x = leaf(4)
    with autograd.record():
        y = x * (x * x).detach()
        while np.linalg.norm(y) < 50:
            y = 2 * y
        z = np.dot(y, x) if y.sum() != 0 else y
    z.backward()
    expect("gradient", x.grad)


def test_plots_take_arrays():
    x = np.arange(0, 3, 0.5)
    d2l.plot(x, [npx.relu(x), np.sin(x)], legend=["relu", "sin"])
    assert d2l.plt.gca().lines[1].get_xydata()[1] == pytest.approx([0.5, onp.sin(0.5)])
    d2l.show_heatmaps(np.eye(2).reshape(1, 1, 2, 2), "keys", "queries")
    axes = d2l.show_images(np.ones((2, 4, 4)), 1, 2)
    d2l.show_bboxes(axes[0], np.array([[0, 0, 2, 3]]), ["box"])
    assert axes[0].patches[0].get_height() == 3


# Linear models and perceptrons.


def test_softmax_regression_by_hand_on_fashion_mnist_files(expect, tmp_path, monkeypatch):
    pixels = (noise(12, 28, 28) * 40 + 128).clip(0, 255).astype("uint8")
    contents = {"images-idx3": struct.pack(">4I", 2051, 12, 28, 28) + pixels.tobytes()}
    contents["labels-idx1"] = struct.pack(">2I", 2049, 12) + bytes(range(6)) * 2
    for part in "train", "t10k":
        for name, data in contents.items():
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(data))
    vision, real = gluon.data.vision, gluon.data.vision.FashionMNIST
    monkeypatch.setattr(vision, "FashionMNIST", lambda train: real(str(tmp_path), train))
    monkeypatch.setattr(vision.datasets, "download", lambda url, *_, **__: str(tmp_path / url.rpartition("/")[2]))
    train, test = d2l.load_data_fashion_mnist(4, resize=14)
    params = weight, bias = leaf(196, 10), leaf(10)

    def net(images):
        scores = np.exp(np.dot(images.reshape((-1, 196)), weight) + bias)
        return scores / scores.sum(1, keepdims=True)

    def loss(chances, labels):
        return -np.log(chances[range(len(chances)), labels])

    expect("epoch", d2l.train_epoch_ch3(net, train, loss, lambda size: d2l.sgd(params, 0.01, size)), 2e-3)
    expect("accuracy", d2l.evaluate_accuracy(net, test))


def test_layers_parameters_and_initializers_of_ones_own(expect, tmp_path):
    class Centered(nn.Block):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(4, 4))
            self.mix = self.params.get_constant("mix", normal(4, 4))

        def forward(self, x):
            x = npx.relu(np.dot(x, self.weight.data(ctx=x.ctx)) + np.dot(x, self.mix.data()))
            return x - x.mean()

    class Sparse(Repeatable):
        def _init_weight(self, name, array):
            super()._init_weight(name, array)
            array *= np.abs(array) >= 0.2

    def build():
        tied = nn.Dense(4, activation="tanh")
        return stack(nn.Dense(4), tied, nn.Dense(4, params=tied.params), Centered())

    net, x = build(), normal(3, 5)
    net.initialize(Sparse())
    assert net[0].weight.shape == (4, -1)
    with autograd.record():
        loss = (net(x) ** 2).sum()
    loss.backward()
    expect_gradients(expect, net, 1e-4)
    net[1].weight.data()[0, 0] = 2
    net[0].weight.data()[:] += 1
    net.save_parameters(str(tmp_path / "net"))
    clone = build()
    clone.load_parameters(str(tmp_path / "net"))
    expect("output", net(x))
    expect("output", clone(x))


@pytest.mark.parametrize("name", ["sgd", "adagrad", "rmsprop", "adadelta", "adam"])
def test_optimizers(name, expect, tmp_path, monkeypatch):
    onp.savetxt(tmp_path / "airfoil", noise(200, 4), delimiter="\t")
    batches, _ = d2l.get_data_ch11(50)
    trainers, real = [], gluon.Trainer
    monkeypatch.setattr(gluon, "Trainer", lambda *args: trainers.append(real(*args)) or trainers[0])
    d2l.train_concise_ch11(name, {"learning_rate": 0.05}, batches, num_epochs=1)
    expect_all(expect, "weights", [each.data() for each in trainers[0]._params], 1e-3)


def test_an_optimizer_by_hand(expect):
    def yogi(params, states, settings):
        for param, (mean, square) in zip(params, states, strict=True):
            mean[:] = 0.9 * mean + 0.1 * param.grad
            square[:] += 0.01 * np.sign(np.square(param.grad) - square) * np.square(param.grad)
            param[:] -= settings["rate"] * mean / (np.sqrt(square) + 1e-3)

    params, x = [leaf(3, 1), leaf(1)], normal(20, 3)
    states = [(np.zeros_like(each), np.zeros_like(each)) for each in params]
    for rows, targets in d2l.load_array((x, x.sum(axis=1)), 5):
        with autograd.record():
            loss = d2l.squared_loss(d2l.linreg(rows, *params), targets).mean()
        loss.backward()
        yogi(params, states, {"rate": 0.1})
    expect_all(expect, "params", params)


# Convolutional networks, and several devices.


class HandNorm(nn.Block):
    def __init__(self, channels):
        super().__init__()
        self.gamma = self.params.get("gamma", shape=(1, channels, 1, 1), init=mx.init.One())
        self.moments = np.zeros((1, channels, 1, 1)), np.ones((1, channels, 1, 1))

    def forward(self, x):
        mean, variance = self.moments
        if autograd.is_training():
            mean = x.mean(axis=(0, 2, 3), keepdims=True)
            variance = ((x - mean) ** 2).mean(axis=(0, 2, 3), keepdims=True)
            self.moments = 0.9 * self.moments[0] + 0.1 * mean, 0.9 * self.moments[1] + 0.1 * variance
        return self.gamma.data() * (x - mean) / np.sqrt(variance + 1e-5)


class Branches(nn.Block):
    def __init__(self):
        super().__init__()
        self.near, self.far = nn.Conv2D(2, 1, activation="relu"), nn.MaxPool2D(3, strides=1, padding=1)

    def forward(self, x):
        return np.concatenate((x, self.near(x), self.far(x)), axis=1)


BODIES = {
    "lenet": lambda: [nn.Conv2D(3, 3, activation="sigmoid"), nn.AvgPool2D(2)],
    "batch norm by hand": lambda: [nn.Conv2D(3, 3, use_bias=False), HandNorm(3), nn.Activation("tanh")],
    "branches": lambda: [Branches(), Branches(), nn.GlobalAvgPool2D(), nn.Flatten()],
    "residual": lambda: [d2l.Residual(4, use_1x1conv=True, strides=2), d2l.Residual(4), nn.GlobalAvgPool2D()],
}


@pytest.mark.parametrize("name", BODIES)
def test_convolutional_network(name, expect):
    net, batches = stack(*BODIES[name](), nn.Dense(3)), d2l.load_array(pictures(), 2)
    d2l.train_ch6(net, batches, batches, 1, 0.05, CPU)
    expect_weights(expect, net)
    expect("prediction", net(pictures()[0]), 1e-3)
    expect("correlation", d2l.corr2d(normal(4, 4), normal(2, 2)))


@pytest.mark.parametrize("hybridize", [False, True])
def test_training_on_two_contexts(hybridize, expect):
    net = stack(nn.Conv2D(3, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(3), kind=nn.HybridSequential)
    net.initialize(Repeatable(), ctx=TWO)
    net.hybridize(hybridize)
    schedule = mx.lr_scheduler.CosineScheduler(5, 0.05, warmup_steps=2)
    trainer, batches = trainer_of(net, rate=0.05, lr_scheduler=schedule, wd=0.01), d2l.load_array(pictures(20), 4)
    d2l.train_ch13(net, batches, batches, gluon.loss.SoftmaxCELoss(), trainer, 1, TWO)
    expect_weights(expect, net)


def test_gradients_are_summed_over_contexts_by_hand(expect):
    copies = [normal(2, 1, 3, 3).copyto(ctx) for ctx in TWO]
    for kernel, images in zip(copies, d2l.split_batch(*pictures(4), TWO)[0], strict=True):
        kernel.attach_grad()
        with autograd.record():
            maps = npx.convolution(data=images, weight=kernel, kernel=(3, 3), num_filter=2, no_bias=True)
            loss = npx.pooling(data=npx.relu(maps), pool_type="avg", kernel=(2, 2), stride=(2, 2)).sum()
        loss.backward()
    copies[0].grad[:] += copies[1].grad.copyto(TWO[0])
    copies[0].grad.copyto(copies[1].grad)
    expect("gradient", copies[1].grad)


# Sequences and attention.


def gru_by_hand(size):
    def params(inputs, hidden, ctx):
        shapes = [(inputs, 3 * hidden), (hidden, 3 * hidden), (hidden, inputs)]
        return [leaf(*shape, seed=seed) for seed, shape in enumerate(shapes)]

    def forward(steps, state, params):
        (h,), (seen, recalled, read), outputs = state, params, []
        for step in steps:
            a, b = np.split(np.dot(step, seen), 3, axis=1), np.split(np.dot(h, recalled), 3, axis=1)
            keep = npx.sigmoid(a[0] + b[0])
            h = keep * h + (1 - keep) * np.tanh(a[1] + npx.sigmoid(a[2] + b[2]) * b[1])
            outputs.append(np.dot(h, read))
        return np.concatenate(outputs, axis=0), (h,)

    return d2l.RNNModelScratch(size, 6, CPU, params, lambda batch, hidden, ctx: (np.zeros((batch, hidden)),), forward)


LANGUAGE_MODELS = {
    "by hand": gru_by_hand,
    "rnn": lambda size: d2l.RNNModel(rnn.RNN(6), size),
    "gru": lambda size: d2l.RNNModel(rnn.GRU(6), size),
    "deep bidirectional lstm": lambda size: d2l.RNNModel(rnn.LSTM(6, 2, bidirectional=True), size),
}


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_language_model(name, shuffled, expect, tmp_path):
    """Unless batches are shuffled, each starts from a state whose history has been differentiated already."""
    (tmp_path / "time_machine").write_text(sentence(20, 20))
    batches, vocab = d2l.load_data_time_machine(4, 5, shuffled)
    net = LANGUAGE_MODELS[name](len(vocab))
    d2l.train_ch8(net, batches, vocab, 0.5, 2, CPU, shuffled)
    expect("scores", net(np.arange(6).reshape(2, 3), net.begin_state(batch_size=2, ctx=CPU))[0], 1e-3)
    expect("text", vocab[list(d2l.predict_ch8("time", 5, net, vocab, CPU))], 0)


class AttendingDecoder(d2l.AttentionDecoder):
    def __init__(self, size):
        super().__init__()
        self.embedding, self.rnn, self.dense = nn.Embedding(size, 4), rnn.GRU(8, 2), nn.Dense(size, flatten=False)
        self.attention = d2l.AdditiveAttention(8, 0)

    def init_state(self, encoded, lengths):
        return encoded[0].swapaxes(0, 1), encoded[1], lengths

    def forward(self, tokens, state):
        (memory, hidden, lengths), outputs = state, []
        for step in self.embedding(tokens).swapaxes(0, 1):
            context = self.attention(np.expand_dims(hidden[0][-1], axis=1), memory, memory, lengths)
            output, hidden = self.rnn(np.concatenate((context, step[:, None]), axis=-1).swapaxes(0, 1), hidden)
            outputs.append(output)
        return self.dense(np.concatenate(outputs)).swapaxes(0, 1), (memory, hidden, lengths)


class TransformerDecoder(d2l.AttentionDecoder):
    def __init__(self, size):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(size, 8), d2l.PositionalEncoding(8, 0)
        self.own, self.cross = d2l.MultiHeadAttention(8, 2, 0), d2l.MultiHeadAttention(8, 2, 0)
        self.norm, self.dense = d2l.AddNorm(0), d2l.PositionWiseFFN(8, size)

    def init_state(self, encoded, lengths):
        return encoded, lengths, None

    def forward(self, tokens, state):
        (memory, lengths, past), x = state, self.positions(self.embedding(tokens))
        past = x if past is None else np.concatenate((past, x), axis=1)
        visible = np.tile(np.arange(1, x.shape[1] + 1), (len(x), 1)) if autograd.is_training() else None
        x = self.norm(x, self.own(x, past, past, visible))
        return self.dense(x + self.cross(x, memory, memory, lengths)), (memory, lengths, past)


@pytest.mark.parametrize("name", ["attention", "transformer"])
def test_translation(name, expect, tmp_path):
    (tmp_path / "fra.txt").write_text("\n".join(f"{sentence()}.\t{sentence()}!" for _ in range(12)))
    batches, source, target = d2l.load_data_nmt(6, 6)
    if name == "attention":
        net = d2l.EncoderDecoder(d2l.Seq2SeqEncoder(len(source), 4, 8, 2), AttendingDecoder(len(target)))
    else:
        net = d2l.EncoderDecoder(d2l.TransformerEncoder(len(source), 8, 8, 2, 2, 0), TransformerDecoder(len(target)))
    d2l.train_seq2seq(net, batches, 0.01, 2, target, CPU)
    expect_weights(expect, net, 5e-3)
    words, _ = d2l.predict_seq2seq(net, "the machine stops .", source, target, 6, CPU)
    expect("translation", target[words.split()], 0)


def test_kernel_regression(expect):
    x, width = np.sort(normal(6)), leaf(1)
    others = np.tile(x, (6, 1))[(1 - np.eye(6)).astype("bool")].reshape((6, -1))
    with autograd.record():
        weights = npx.softmax(-(((x.repeat(5).reshape((-1, 5)) - others) * width) ** 2) / 2)
        guess = npx.batch_dot(np.expand_dims(weights, 1), np.expand_dims(np.sin(others), -1)).reshape(-1)
        loss = gluon.loss.L2Loss()(guess, np.sin(x))
    loss.backward()
    expect_all(expect, "results", [loss, width.grad])


# Language.


def test_word2vec(expect, tmp_path, monkeypatch):
    (tmp_path / "ptb.train.txt").write_text("\n".join(sentence() for _ in range(60)))
    monkeypatch.setattr(d2l, "subsample", lambda lines, vocab: (lines, d2l.count_corpus(lines)))  # All are too common.
    batches, vocab = d2l.load_data_ptb(64, 2, 2)
    net = seeded(stack(nn.Embedding(len(vocab), 4), nn.Embedding(len(vocab), 4)))
    trainer = trainer_of(net, "adam", 0.01)
    for centers, others, mask, labels in batches:
        with autograd.record():
            scores = npx.batch_dot(net[0](centers), net[1](others).swapaxes(1, 2)).reshape(labels.shape)
            loss = gluon.loss.SigmoidBCELoss()(scores, labels, mask) * mask.shape[1] / mask.sum(axis=1)
        loss.backward()
        trainer.step(64)
    vectors = net[0].weight.data()
    cosines = np.dot(vectors, vectors[1]) / np.sqrt(np.sum(vectors * vectors, axis=1) + 1e-9)
    expect_all(expect, "neighbours", [cosines, npx.topk(cosines, k=3, ret_typ="indices")], 1e-3)


def test_bert_pretraining(expect, tmp_path):
    (tmp_path / "wiki.train.tokens").write_text("\n".join(" . ".join(sentence() for _ in range(3)) for _ in range(12)))
    batches, vocab = d2l.load_data_wiki(8, 16)
    net = d2l.BERTModel(len(vocab), 8, 8, 2, 2, 0, max_len=16)
    net.initialize(Repeatable(), ctx=TWO)
    trainer = trainer_of(net)
    for at, batch in enumerate(batches):
        shards = [gluon.utils.split_and_load(each, TWO, even_split=False) for each in batch]
        with autograd.record():
            *_, losses = d2l._get_batch_loss_bert(net, gluon.loss.SoftmaxCELoss(), len(vocab), *shards)
        for loss in losses:
            loss.backward()
        trainer.step(1)
        expect(f"losses {at}", [float(loss) for loss in losses], 1e-3)
    expect_weights(expect, net)


def test_inference_from_pairs_of_sentences(expect, tmp_path):
    class Pairs(nn.Block):
        def __init__(self, size):
            super().__init__()
            self.embedding, self.conv, self.dense = nn.Embedding(size, 4), nn.Conv1D(3, 2), nn.Dense(3)

        def forward(self, pair):
            first, second = map(self.embedding, pair)
            aligned = npx.batch_dot(npx.softmax(npx.batch_dot(first, second, transpose_b=True)), second)
            features = self.conv(np.concatenate([first, aligned], axis=-1).transpose(0, 2, 1))
            return self.dense(np.squeeze(nn.GlobalMaxPool1D()(features), axis=-1))

    for part in "train", "test":
        rows = [f"{label}\t{sentence(4)}\t{sentence(4)}" for label in ["entailment", "neutral"] * 11]
        (tmp_path / f"snli_1.0_{part}.txt").write_text("\n".join(rows))
    train, test, vocab = d2l.load_data_snli(4, 4)
    net = Pairs(len(vocab))
    net.initialize(Repeatable())
    d2l.train_ch13(
        net, train, test, gluon.loss.SoftmaxCELoss(), trainer_of(net), 1, [CPU], d2l.split_batch_multi_inputs
    )
    expect_weights(expect, net)
    expect("verdict", len(d2l.predict_snli(net, vocab, WORDS[:3], WORDS[3:6])), 0)


# Vision.


def save_picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(onp.uint8(pixels)).save(path, "PNG")  # Decoders of JPEG differ a little.


def photo(seed, size=16):
    return (noise(size, size, 3, seed=seed) * 50 + 128).clip(0, 255)


def test_single_shot_detection(expect, tmp_path):
    for part in "bananas_train", "bananas_val":
        rows = [f"{at}.png,0,{20 + 9 * at},{31 + 7 * at},{150 + 11 * at},{170 + 5 * at}" for at in range(4)]
        for at in range(4):
            save_picture(tmp_path / part / "images" / f"{at}.png", photo(at))
        (tmp_path / part / "label.csv").write_text("\n".join(["img_name,label,xmin,ymin,xmax,ymax", *rows]))
    net = seeded(stack(nn.Conv2D(4, 4, strides=4, activation="relu"), nn.Conv2D(3 * 6, 3, padding=1)))
    trainer = trainer_of(net)

    def detect(images):
        maps = net(images / 255)
        rows = npx.batch_flatten(maps.transpose(0, 2, 3, 1)).reshape(len(images), -1, 6)
        return d2l.multibox_prior(maps, [0.4, 0.6], [1, 2]), rows[:, :, :2], rows[:, :, 2:].reshape(len(images), -1)

    for images, boxes in d2l.load_data_bananas(2)[0]:
        with autograd.record():
            anchors, scores, offsets = detect(images)
            wanted, mask, classes = d2l.multibox_target(anchors, boxes)
            loss = gluon.loss.SoftmaxCELoss()(scores, classes) + gluon.loss.L1Loss()(offsets * mask, wanted * mask)
        loss.backward()
        trainer.step(2)
    expect_all(expect, "targets", [anchors, wanted, mask, classes, loss, npx.smooth_l1(offsets, scalar=2)])
    found = d2l.multibox_detection(npx.softmax(scores).transpose(0, 2, 1), offsets, anchors, pos_threshold=0.4)
    expect("kept", found[0, [at for at, row in enumerate(found[0]) if row[0] != -1]])


def test_segmentation(expect, tmp_path):
    (tmp_path / "ImageSets" / "Segmentation").mkdir(parents=True)
    for part in "train", "val":
        (tmp_path / "ImageSets" / "Segmentation" / f"{part}.txt").write_text("0 1")
    for at in range(2):
        save_picture(tmp_path / "JPEGImages" / f"{at}.jpg", photo(at, 10))
        save_picture(tmp_path / "SegmentationClass" / f"{at}.png", (photo(at, 10) > 128) * 128)
    images = d2l.VOCSegDataset(True, (8, 8), str(tmp_path))
    ramp = 1 - np.abs(np.arange(4) - 1.5) / 2
    kernel = np.zeros((8, 8, 4, 4))
    kernel[range(8), range(8), :, :] = ramp.reshape(-1, 1) * ramp.reshape(1, -1)
    net = stack(nn.Conv2D(8, 2, strides=2), nn.Conv2DTranspose(8, 4, strides=2, padding=1), kind=nn.HybridSequential)
    net[0].initialize(Repeatable())
    net[1].initialize(mx.init.Constant(kernel))
    ((features, labels),) = gluon.data.DataLoader(images, 2)
    loss = gluon.loss.SoftmaxCELoss(axis=1)
    expect("batch", d2l.train_batch_ch13(net, features, labels, loss, trainer_of(net), [CPU]))
    expect("colours", np.array(d2l.VOC_COLORMAP, dtype="uint8")[net(features).argmax(axis=1)[0].astype("int32"), :], 0)


def test_style_transfer(expect):
    class Canvas(nn.Block):
        def __init__(self, shape):
            super().__init__()
            self.weight = self.params.get("weight", shape=shape)

        def forward(self):
            return self.weight.data()

    def gram(maps):
        rows = maps.reshape((maps.shape[1], -1))
        return np.dot(rows, rows.T) / rows.size

    def prepared(seed):
        image = mx.image.imresize(np.array(photo(seed)), 8, 8)
        return np.expand_dims(((image / 255 - np.array([0.5, 0.4, 0.4])) / 0.2).transpose(2, 0, 1), axis=0)

    critic = seeded(gluon.model_zoo.vision.vgg11().features[:4])
    content, style, canvas = prepared(0), prepared(1), Canvas((1, 3, 8, 8))
    canvas.initialize(mx.init.Constant(content), force_reinit=True)
    trainer, wanted = trainer_of(canvas, rate=1), (critic(content), gram(critic[0](style)))
    for _ in range(3):
        with autograd.record():
            x = canvas()
            losses = [np.square(critic(x) - wanted[0]).mean(), 100 * np.square(gram(critic[0](x)) - wanted[1]).mean()]
            loss = sum(losses) + np.abs(x[:, :, 1:, :] - x[:, :, :-1, :]).mean()
        loss.backward()
        trainer.step(1)
        trainer.set_learning_rate(trainer.learning_rate * 0.8)
    expect("picture", canvas()[0].transpose(1, 2, 0).clip(-2, 2), 1e-3)


def test_generative_adversarial_network(expect):
    maker = seeded(stack(nn.Conv2DTranspose(3, 4, use_bias=False), nn.BatchNorm(), nn.Activation("tanh")))
    judge = seeded(
        stack(nn.Conv2D(3, 2, strides=2, use_bias=False), nn.BatchNorm(), nn.LeakyReLU(0.2), nn.Conv2D(1, 2))
    )
    loss, trainers = gluon.loss.SigmoidBCELoss(), [trainer_of(net, "adam", 0.01, beta1=0.5) for net in (judge, maker)]
    for at in range(3):
        real, codes = normal(4, 3, 4, 4, seed=at), normal(4, 2, 1, 1, seed=at + 5)
        first = d2l.update_D(real, codes, judge, maker, loss, trainers[0])
        expect(f"losses {at}", [first, d2l.update_G(codes, judge, maker, loss, trainers[1])], 1e-3)


# Recommenders.


class Factors(nn.Block):
    def __init__(self):
        super().__init__()
        self.users, self.items, self.bias = nn.Embedding(6, 3), nn.Embedding(6, 3), nn.Embedding(6, 1)

    def forward(self, users, items):
        return ((self.users(users) * self.items(items)).sum(axis=1) + np.squeeze(self.bias(items))).flatten()


def ratings():
    rows = [(user + 1, (user + 2 * at) % 6 + 1, 1 + user * at % 5, at) for user in range(6) for at in range(3)]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp"])


def test_matrix_factorization(expect, monkeypatch):
    def error(net, batches, contexts):
        metric = mx.metric.RMSE()
        for users, items, scores in batches:
            metric.update([scores], [net(users, items)])
        expect("error", metric.get()[1])
        return metric.get()[1]

    monkeypatch.setattr(d2l, "read_data_ml100k", lambda: (ratings(), 6, 6))  # It needs pandas 1.
    _, _, train, test = d2l.split_and_load_ml100k(batch_size=4)
    net = seeded(Factors())
    d2l.train_recsys_rating(net, train, test, gluon.loss.L2Loss(), trainer_of(net, wd=0.01), 1, [CPU], error)
    expect("interactions", d2l.load_data_ml100k(ratings(), 6, 6)[3])


@pytest.mark.parametrize("loss", ["BPRLoss", "HingeLossbRec"])
def test_ranking(loss, expect):
    parts = d2l.split_data_ml100k(ratings(), 6, 6, "seq-aware")
    (users, items, _, seen), (*_, held) = (d2l.load_data_ml100k(part, 6, 6, "implicit") for part in parts)
    batches, net = d2l.load_array((users, items, [(item + 1) % 6 for item in items]), 4), seeded(Factors())
    d2l.train_ranking(
        net, batches, held, getattr(d2l, loss)(), trainer_of(net), None, 6, 6, 1, [CPU], d2l.evaluate_ranking, seen
    )
    expect_weights(expect, net)
    expect_all(expect, "quality", d2l.evaluate_ranking(net, held, None, seen, 6, 6, [CPU]))


def test_factorization_machine(expect, tmp_path):
    class Machine(nn.Block):
        def __init__(self, size):
            super().__init__()
            self.factors = nn.Embedding(size, 3)

        def forward(self, x):
            pairs = np.sum(self.factors(x), axis=1) ** 2 - np.sum(self.factors(x) ** 2, axis=1)
            return 0.5 * pairs.sum(1, keepdims=True)

    # Each field has one common value, since d2l numbers them in the order of a set.
    (tmp_path / "clicks").write_text("\n".join(f"{at % 2}\t{at % 3 and at}\t{at % 2 and at}" for at in range(12)))
    clicks = d2l.CTRDataset(str(tmp_path / "clicks"), num_feat=2)
    net, batches = seeded(Machine(int(sum(clicks.field_dims)))), gluon.data.DataLoader(clicks, 2)
    d2l.train_ch13(net, batches, batches, gluon.loss.SigmoidBCELoss(), trainer_of(net), 1, [CPU])
    expect_weights(expect, net)
