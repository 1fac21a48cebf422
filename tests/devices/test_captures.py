"""A graph that is called again and again is replayed as a CUDA graph, and nothing else about it changes."""

import copy
import gc
import pickle
import threading
import weakref
from collections import defaultdict
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import mxnet as mx
from mxnet import autograd, gluon, nd, sym
from mxnet.gluon import nn
from relight._compiler.runtime import replays
from relight._compiler.runtime.captures import Capture
from relight._core.ops.operator import Op
from relight._core.types import devices
from tests.devices import test_training
from tests.devices.test_training import LABELS, NETWORKS, check_all, convolutional, stack
from tests.engine import test_random_graphs
from tests.helpers import check

STATIC = {"static_alloc": True, "static_shape": True}


@pytest.fixture(autouse=True)
def on_gpu(simulation):
    with mx.gpu():
        yield


@pytest.fixture
def replayed(monkeypatch):
    """A weak reference to the capture of each replay."""
    found, call = [], Capture.__call__
    monkeypatch.setattr(Capture, "__call__", lambda self, values: found.append(weakref.ref(self)) or call(self, values))
    return found


def same_with_and_without(build, use, tol=1e-5):
    """Compare the arrays that `use` gets from a static block and from one that is never captured."""
    results = []
    for flags in STATIC, {}:
        mx.random.seed(1)
        np.random.seed(1)
        net = build()
        net.initialize(mx.init.Xavier())
        net.hybridize(**flags)
        with mock.patch.object(replays, "_UNASKED_SHARE", 0):
            results.append(use(net))
    check_all(*results, tol=tol)


def batch(*shape):
    return nd.array(np.random.randn(*shape or (4, 5)))


def perceptron(*middle):
    return stack(nn.Dense(6, "tanh"), *middle, nn.Dense(6, "relu"), nn.Dense(2))


def grads(net):
    return [param.grad().copy() for param in net.collect_params().values() if param.grad_req != "null"]


@pytest.mark.parametrize("value", ["0", "1"])
def test_mxnets_variable_turns_captures_off(value, replayed, monkeypatch):
    monkeypatch.setenv("MXNET_ENABLE_CUDA_GRAPHS", value)
    same_with_and_without(perceptron, lambda net: [net(batch()) for _ in range(8)])
    assert bool(replayed) == (value == "1")


@pytest.mark.parametrize("name", ["convolutional", "recurrent", "attending", "sparse"])
def test_training_and_validating_by_turns(name, replayed):
    build, data = NETWORKS[name]

    def use(net):
        trainer, loss, seen = gluon.Trainer(net.collect_params(), "sgd"), gluon.loss.SoftmaxCELoss(), []
        for _ in range(2):
            for size in [8] * 7 + [5]:
                with autograd.record():
                    seen.append(loss(net(nd.array(np.random.permutation(data)[:size])), nd.array(LABELS[:size])))
                seen[-1].backward()
                trainer.step(size)
            seen += [net(nd.array(np.random.permutation(data))) for _ in range(4)]
        return seen + [param.data() for param in net.collect_params().values()]

    same_with_and_without(build, use, tol=1e-3)
    assert len(replayed) >= 14


@pytest.fixture
def other_thread():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield
    done.set()
    thread.join()


@pytest.fixture
def no_other_thread(monkeypatch):
    """The test runner may have some."""
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread()])


def test_without_the_flags_captures_take_a_small_share_of_memory(replayed, no_other_thread, monkeypatch):
    monkeypatch.setattr(replays, "_unasked", defaultdict(weakref.WeakSet))
    monkeypatch.setattr(devices, "gpu_memory", lambda device: (1 << 20, 1 << 20))
    nets = [perceptron() for _ in range(4)]
    for net in nets:
        net.initialize()
        net.hybridize()
        for _ in range(4):
            net(batch(250, 5))  # Its steps make 26 of the 64 kB that there is room for.
    assert len(replayed) == 2


def test_a_module_and_a_singa_model_are_replayed(replayed, no_other_thread):
    def fitted(context):
        module = mx.mod.Module(sym.SoftmaxOutput(perceptron()(sym.var("data")), name="softmax"), context=context)
        with mx.cpu():
            mx.random.seed(1)
            batches = mx.io.NDArrayIter(NETWORKS["recurrent"][1].astype("float32"), LABELS, 2)
            module.fit(batches, batches, num_epoch=3, initializer=mx.init.Xavier())
            return [module.predict(batches)]

    check_all(fitted(mx.gpu()), fitted(mx.cpu()))
    assert len(replayed) > 16
    replayed.clear()
    with mx.cpu():
        test_training.test_singa(use_graph=True)
    assert replayed


def test_beside_another_thread_it_takes_both_flags_and_copies_keep_them(replayed, other_thread):
    net = perceptron()
    net.initialize()
    for flags in {}, {"static_alloc": True}, {"static_shape": True}, STATIC:
        assert not replayed
        net.hybridize(**flags)
        outputs = [net(nd.ones((2, 3))) for _ in range(4)]
    for twin in copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        replayed.clear()
        check_all([twin(nd.ones((2, 3))) for _ in range(4)], outputs)
        assert replayed


def test_random_graphs_equal_their_plain_calls_one_by_one(replayed):
    @settings(max_examples=20)
    @given(**test_random_graphs.GRAPHS)
    def compare(shape, steps, outputs, training):
        test_random_graphs.compare(shape, steps, outputs, training, rounds=6, flags=STATIC.items())

    compare()
    assert replayed


def test_each_replay_draws_new_numbers_from_the_seeded_stream(replayed):
    def use(net):
        x, found = batch(), []
        for step in range(10):
            if step == 8:
                mx.random.seed(3)
            with autograd.record():
                found.append(net(x))
            found[-1].backward()
            found += grads(net)
        return [*found, nd.random.uniform(shape=3)]

    same_with_and_without(lambda: perceptron(nn.Dropout(0.5)), use)
    assert replayed


@pytest.mark.parametrize("passes", [2, 6])
def test_several_passes_may_await_one_backward_pass(passes, replayed):
    def use(net):
        found = []
        for _ in range(7):
            with autograd.record():
                total = sum(net(batch()).square() for _ in range(passes))
            total.backward(retain_graph=True)
            total.backward(batch(4, 2))
            found += grads(net)
        return found

    same_with_and_without(perceptron, use, tol=1e-4)
    assert len(set(map(id, replayed))) >= 4  # A forward and a backward one for each of two passes, at least.


def test_a_gradient_can_be_differentiated_after_later_calls(replayed):
    def use(net):
        penalties = []
        for _ in range(8):
            x = batch()
            x.attach_grad()
            with autograd.record():
                (slope,) = autograd.grad(net(x), [x], create_graph=True, retain_graph=False)
                penalties.append(slope.square())
        autograd.backward(penalties)
        return grads(net)

    same_with_and_without(lambda: perceptron(nn.Dropout(0.3)), use, tol=1e-4)
    assert replayed


def test_new_weights_are_seen_however_they_arrive(replayed):
    def use(net):
        x, found = batch(2, 2, 6, 6), []
        changes = [
            lambda param: None,
            lambda param: param.set_data(param.data() * 0.5),
            lambda param: param.data().__imul__(3),
            lambda param: param.initialize(mx.init.One(), force_reinit=True),
            lambda param: param.reset_ctx(mx.gpu()),
        ]
        for change in changes:
            found += [net(x) for _ in range(10)]
            x[:] = batch(*x.shape)
            for param in net.collect_params().values():
                change(param)
        return found

    same_with_and_without(lambda: convolutional(nn.BatchNorm()), use, tol=1e-4)
    assert replayed


def test_changing_shapes_keep_one_capture_and_make_few(replayed):
    def use(net):
        return [net(batch(size, 5)) for size in range(1, 20) for _ in range(4)]

    same_with_and_without(perceptron, use)
    assert 0 < len(replayed) < 8


def test_a_block_that_is_dropped_frees_its_captures(replayed):
    net = perceptron()
    net.initialize()
    net.hybridize(**STATIC)
    for _ in range(7):
        with autograd.record():
            y = net(batch())
        y.backward()
    assert all(each() for each in replayed)
    del net, y
    gc.collect()
    assert replayed and not any(each() for each in replayed)


def test_python_operators_run_at_every_call(replayed):
    calls = []

    class Counting(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            calls.append(None)
            self.assign(out_data[0], req[0], in_data[0] + len(calls) % 3)

    @mx.operator.register("counting")
    class Described(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Counting()

    def build():
        return stack(perceptron(), nn.HybridLambda(lambda F, x: F.Custom(x, op_type="counting")), nn.Dense(2))

    same_with_and_without(build, lambda net: [net(batch()) for _ in range(6)])
    assert replayed and len(calls) == 12


def test_a_bad_index_in_a_replay_is_reported_though_a_good_call_follows(replayed):
    class Taking(nn.HybridBlock):
        def hybrid_forward(self, F, x, index):
            return F.take(x.exp(), index, mode="raise").sum(axis=1)

    net = Taking()
    net.hybridize(**STATIC)
    for _ in range(4):
        check(net(nd.zeros((4, 5)), nd.array([1])), [5])
    for index in 9, 1:
        net(batch(), nd.array([index]))
    with pytest.raises(IndexError, match="index 9"):
        nd.waitall()
    assert replayed


def test_a_capture_that_cuda_refuses_does_no_harm(replayed):
    def waiting(data):
        torch.cuda.synchronize()  # This is no ATen call, so the rehearsal does not see it.
        return data + 1

    call = Op("waiting", waiting, registered=False).bare

    def wait(F, x):
        return mx.sym.Symbol(type(x.handle)(type(x.handle.outputs[0].node)("wait", call, x.handle.outputs).outputs))

    def use(net):
        with autograd.train_mode():
            return [*(net(batch()) for _ in range(6)), nd.random.uniform(shape=3)]

    same_with_and_without(lambda: perceptron(nn.Dropout(0.5), nn.HybridLambda(wait)), use)
    assert not replayed and torch.rand(1, device="cuda") < 1


def test_threads_share_a_block(simulation, replayed):
    if simulation:
        pytest.skip("the simulation holds in one thread")
    net = perceptron(nn.Dense(64), nn.Dense(64))
    net.initialize()
    inputs = [batch() for _ in range(6)]
    expected, found = [net(x).asnumpy() for x in inputs], {}
    net.hybridize(**STATIC)

    def serve(number):
        found[number] = []
        for _ in range(200):
            found[number].append(net(inputs[number].copy()).asnumpy())
            nd.random.uniform(shape=2, ctx=mx.gpu()).wait_to_read()

    threads = [threading.Thread(target=serve, args=(number,)) for number in range(len(inputs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number, want in enumerate(expected):
        check(np.stack(found[number]), [want] * 200, tol=1e-4)
    assert replayed


def test_each_replanned_shape_is_captured_for_itself(replayed):
    def use(net):
        results = []
        for rows in np.repeat([2, 3, 4, 5, 3], [4, 8, 12, 20, 3]).tolist():
            with autograd.record():
                y = net(batch(rows, 5))
            y.backward()
            results += [y, *grads(net)]
        return results

    same_with_and_without(perceptron, use)
    assert len({id(capture) for capture in replayed}) > 4
