"""SyncBatchNorm over the parts of a batch gives what BatchNorm gives on the whole of it."""

import threading

import numpy as np
import pytest

import mxnet as mx
import relight
from mxnet import autograd, gluon, nd, sym
from mxnet.gluon import nn
from mxnet.gluon.contrib.nn import SyncBatchNorm
from relight._core.runtime import deferred
from tests.helpers import check, random_array

CPUS = [mx.cpu(number) for number in range(3)]


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    yield
    assert not (deferred.tasks or deferred._writers or deferred._readers)


class Net(nn.HybridBlock):
    """One of its norms is called twice, on inputs that do not depend on each other."""

    def __init__(self, norm, contexts, hybrid):
        super().__init__()
        self.conv, self.out = nn.Conv2D(4, 3, in_channels=2, use_bias=False), nn.Dense(2, in_units=4)
        self.first, self.second = norm(in_channels=4, momentum=0.5), norm(in_channels=4, scale=False)
        self.initialize(ctx=contexts)
        self.hybridize(hybrid)
        rng = np.random.RandomState(0)
        for param in self.conv.weight, self.first.gamma, self.first.beta, self.out.weight:
            param.set_data(nd.array(rng.randn(*param.shape)))

    def hybrid_forward(self, F, x):
        x = self.conv(x)
        x = self.first(x).relu() + self.first(x.square())
        return self.out(self.second(x.mean(axis=(2, 3)))).tanh(), x


def at_once(passes):
    with autograd.record():
        losses = [each() for each in passes]
    autograd.backward(losses)


def forward_then_backward(passes):
    with autograd.record():
        losses = [each() for each in passes]
    for loss in losses:
        loss.backward()


def device_by_device(passes):
    for each in passes:
        at_once([each])


def in_threads(passes):
    def run(each):
        with autograd.record():
            loss = each()
        loss.wait_to_read()
        loss.backward()

    threads = [threading.Thread(target=run, args=[each]) for each in passes]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))


def train(norm, contexts, hybrid, order, data):
    net, outputs = Net(norm, contexts, hybrid), {}
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})

    def forward(number):
        # A part is cut from the batch when its turn comes, and so on cpu(0) while that waits for the others.
        rows = np.array_split(np.arange(len(data)), len(contexts))[number]
        part = data[rows].as_in_context(contexts[number])
        outputs[number] = net(part)
        return outputs[number][0].square()

    for _ in range(2):
        order([lambda number=number: forward(number) for number in range(len(contexts))])
        trainer.step(1)
    joined = [np.concatenate([outputs[number][at].asnumpy() for number in sorted(outputs)]) for at in (0, 1)]
    return [*joined, *(param.data(contexts[-1]) for param in net.collect_params().values())]


def check_equal_to_one_device(contexts, hybrid, order):
    data = random_array(7, 2, 4, 4) + 1
    expected = train(nn.BatchNorm, [mx.cpu()], False, at_once, data)
    found = train(lambda **given: SyncBatchNorm(num_devices=len(contexts), **given), contexts, hybrid, order, data)
    for got, want in zip(found, expected, strict=True):
        check(got, want, tol=1e-3)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("order", [at_once, forward_then_backward, device_by_device, in_threads])
def test_on_cpus(hybrid, order):
    check_equal_to_one_device(CPUS, hybrid, order)


@pytest.mark.parametrize("hybrid", [False, True])
def test_on_gpus(gpus, hybrid):
    check_equal_to_one_device(gpus, hybrid, forward_then_backward)


@pytest.mark.parametrize("watched", [False, True])
def test_in_a_module(watched):
    def stepped(norm, contexts):
        net = sym.LinearRegressionOutput(norm(sym.var("data"), fix_gamma=False, name="norm"), name="out")
        module = mx.mod.Module(net, label_names=["out_label"], context=contexts)
        batches, monitor = mx.io.NDArrayIter(data, {"out_label": labels}, 6), mx.mon.Monitor(1) if watched else None
        module.fit(batches, eval_metric="mse", num_epoch=2, monitor=monitor)
        return [array for params in module.get_params() for array in params.values()]

    data, labels = random_array(6, 2), random_array(6, 2)
    found = stepped(lambda x, **given: sym.contrib.SyncBatchNorm(x, ndev=3, key="k", **given), CPUS)
    for got, want in zip(found, stepped(sym.BatchNorm, mx.cpu()), strict=True):
        check(got, want)


def pair():
    norm = SyncBatchNorm(1, num_devices=2, epsilon=0)
    norm.initialize(ctx=CPUS[:2])
    return norm, nd.array([[1], [1]], CPUS[0]), nd.array([[3], [3]], CPUS[1])


def test_a_write_waits_for_the_reads_before_it():
    norm, first, second = pair()
    with autograd.train_mode():
        early = norm(first)
        total = early + first
        first[:] = 100
        early *= 10
        late = norm(second)
    for got, want in (early, -10), (total, 0), (first, 100), (late, 1):
        check(got, [[want]] * 2)


def test_a_python_operator_that_was_put_off_has_its_gradient():
    class Square(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.slope = 2 * in_data[0]
            self.assign(out_data[0], req[0], in_data[0].square())

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * self.slope)

    @mx.operator.register("square_after_sync")
    class Described(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Square()

    norm, *parts = pair()
    at_once([lambda part=part: nd.Custom(norm(part), op_type="square_after_sync") for part in parts])
    check(norm.beta.grad(CPUS[0]), [-4])


def test_an_array_without_values_is_no_anomaly(monkeypatch):
    blank = deferred._blank
    monkeypatch.setattr(deferred, "_blank", lambda spec: blank(spec).fill_(np.nan))
    norm, *parts = pair()
    with relight.detect_anomaly():
        at_once([lambda part=part: norm(part) * 2 for part in parts])
    check(norm.beta.grad(CPUS[0]), [4])


READS = {
    "asnumpy": nd.NDArray.asnumpy,
    "wait_to_read": nd.NDArray.wait_to_read,
    "waitall": lambda _: nd.waitall(),
    "condition": lambda early: nd.contrib.cond(early.sum(), lambda: early, lambda: -early),
    "sparse part": lambda early: early.tostype("csr").data,
    "sparse whole": lambda early: nd.sparse.row_sparse_array((early, [0, 1]), shape=(2, 1)),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_reading_too_early_is_an_error_and_no_hang(read):
    norm, first, second = pair()
    with autograd.train_mode():
        early = norm(first) + 1
        with pytest.raises(mx.MXNetError, match=r"needs 2 devices, but ran on cpu\(0\)"):
            read(early)
        assert np.isnan(early.asnumpy()).all()
        again, _ = norm(first), norm(second)
        check(again, [[-1], [-1]])


def test_an_error_in_work_that_was_put_off_is_raised():
    norm, first, second = pair()
    with autograd.train_mode():
        nd.take(norm(first), nd.array([5]), mode="raise")
        with pytest.raises(mx.MXNetError, match="index 5 is out of bounds"):
            norm(second)
