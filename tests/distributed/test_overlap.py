"""Gradients that are sent during the backward pass give the very bits of those that are sent after it."""

import os
import re
import signal
import threading
import time
from datetime import timedelta
from unittest import mock

import numpy as np
import pytest
import torch

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.contrib import amp
from mxnet.gluon import nn
from relight._distributed import buckets, group, rendezvous
from relight._distributed.overlap import EarlySums
from tests.distributed.jobs import CONTEXT, PATIENCE, Launcher, results, run_job
from tests.distributed.models import MOMENTUM, assert_same_weights, weights

STEPS, WIDTH, LAYERS = 8, 7, 4
SHORT_TIME_OUT = 4
TWO = [mx.cpu(0), mx.cpu(1)]


def small_buckets():
    """Give each layer a bucket of its own."""
    buckets.BUCKET_SIZE = buckets.MESSAGE_SIZE = WIDTH * (WIDTH + 1)


class Run:
    """A network and its Trainer. Each worker draws batches of its own."""

    def __init__(self, rank, on_store=None, hybridize=True, contexts=None, dtype="float32", req="write", **settings):
        self.rank, self.contexts, self.dtype = rank, contexts or [mx.cpu()], dtype
        self.random = np.random.RandomState(rank)
        mx.random.seed(0)
        self.net = nn.HybridSequential()
        self.net.add(*[nn.Dense(WIDTH, "tanh", in_units=WIDTH, dtype=dtype) for _ in range(LAYERS)])
        self.net.initialize(mx.init.Xavier(), contexts)
        self.net.hybridize(hybridize)
        self.params = self.net.collect_params()
        self.params.setattr("grad_req", req)
        sgd = MOMENTUM | {"multi_precision": True}
        self.trainer = gluon.Trainer(self.params, "sgd", sgd, "dist_sync", update_on_kvstore=on_store, **settings)

    def loss(self, context=None, net=None):
        data = nd.array(self.random.randn(3, WIDTH), context, self.dtype)
        with autograd.record():
            return (net or self.net)(data).square()

    def backward(self):
        for context in self.contexts:
            self.loss(context).backward()

    def plain(self, step):
        self.backward()
        self.trainer.step(9)

    def all_devices_in_one_pass(self, step):
        autograd.backward([self.loss(context) for context in self.contexts])
        self.trainer.step(9)

    def a_thread_for_each_device(self, step):
        threads = [threading.Thread(target=self.loss(context).backward) for context in self.contexts]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.trainer.step(9)

    def devices_that_wait_for_each_other(self, step):
        if step == 0:
            self.norm = gluon.contrib.nn.SyncBatchNorm(in_channels=WIDTH, num_devices=len(self.contexts))
            self.norm.initialize(ctx=self.contexts)
        losses = [self.loss(context, lambda data: self.net[2:](self.norm(self.net[:2](data)))) for context in TWO]
        autograd.backward(losses)
        self.trainer.step(9)

    def clipped_after_the_sum(self, step):
        self.backward()
        self.trainer.allreduce_grads()
        gluon.utils.clip_global_norm([param.grad() for param in self.params.values()], 0.1)
        self.trainer.update(9)

    def clipped_before_the_sum(self, step):
        self.backward()
        gluon.utils.clip_global_norm([param.grad() for param in self.params.values()], 0.1)
        self.trainer.step(9)

    def changed_once_on_one_worker(self, step):
        self.backward()
        if (step, self.rank) == (4, 1):
            self.net[2].weight.grad()[3][1:] = 5  # Through a view.
        self.trainer.step(9)

    def changed_by_another_library(self, step):
        if step == 2:
            self.shared = torch.from_dlpack(self.net[1].bias.grad().to_dlpack_for_write())
        self.backward()
        if step >= 4:
            self.shared *= 2
        self.trainer.step(9)

    def accumulated(self, step, passes=3):
        for _ in range(passes):
            self.backward()
        self.trainer.step(9)
        self.params.zero_grad()

    def more_passes_on_later_workers(self, step):
        self.accumulated(step, self.rank + 1)

    def changing_numbers_of_passes(self, step):
        self.accumulated(step, [[2, 2, 2, 3, 3, 1, 1, 1], [1, 1, 1, 1, 1, 1, 2, 2], [2] * STEPS][self.rank][step])

    def a_pass_on_one_worker_alone(self, step):
        if (step, self.rank) in [(3, 0), (6, 2)]:
            self.backward()
        if step == 3:
            self.trainer._kvstore._barrier()
        self.plain(step)

    def a_step_without_a_pass_on_one_worker(self, step):
        if (step, self.rank) != (3, 1):
            self.backward()
        self.trainer.step(9, ignore_stale_grad=True)

    def layers_unused_on_some_workers(self, step):
        unused = (step == 3 and self.rank == 2) or step == 5
        self.loss(net=self.net[1:] if unused else None).backward()
        self.trainer.step(9, ignore_stale_grad=True)

    def two_trainers(self, step):
        if step == 0:
            halves = self.net[:2].collect_params(), self.net[2:].collect_params()
            self.trainers = [gluon.Trainer(half, "sgd", MOMENTUM, "dist_sync") for half in halves]
        for trainer in self.trainers:  # As in a GAN, each pass writes the gradients of both.
            self.backward()
            trainer.step(9)

    def a_pass_that_fails(self, step):
        class Failing(autograd.Function):
            def forward(self, data):
                return data * 1

            def backward(self, grad):
                raise ZeroDivisionError

        if (step, self.rank) == (3, 0):
            with pytest.raises(ZeroDivisionError):
                self.loss(net=lambda data: self.net[1:](Failing()(self.net[0](data)))).backward()
        self.plain(step)

    def overflowing(self, step):
        if step == 0:
            amp.init()
            amp.init_trainer(self.trainer)
        loss = self.loss()
        with (
            autograd.record(),
            amp.scale_loss(loss * (np.inf if (step, self.rank) == (3, 1) else 1e-3), self.trainer) as x,
        ):
            x.backward()
        self.trainer.step(9)


def trained(rank, method, **settings):
    run = Run(rank, **settings)
    for step in range(STEPS):
        method(run, step)
    return weights(run.net)


def fitted(rank, on_store, contexts=None):
    net = mx.sym.var("data")
    for layer in range(LAYERS):
        net = mx.sym.tanh(mx.sym.FullyConnected(net, num_hidden=WIDTH, name=f"layer{layer}"))
    module = mx.mod.Module(mx.sym.SoftmaxOutput(net, name="softmax"), context=contexts or mx.cpu())
    data = np.random.RandomState(rank).randn(4 * STEPS, WIDTH)
    mx.random.seed(0)
    with mock.patch.dict(os.environ, MXNET_UPDATE_ON_KVSTORE=str(int(on_store))):
        module.fit(mx.io.NDArrayIter(data, data.argmax(1), 4), kvstore="dist_sync", num_epoch=1)
    return [value.asnumpy() for _, value in sorted(module.get_params()[0].items())]


#: Two steps show which buffers there are and how often they are written. From the third on, all buckets can be early.
ALWAYS = [0, 0] + [LAYERS] * (STEPS - 2)
NEVER = [0] * STEPS
#: Each run's function and settings, and how many early sums each of its steps uses.
RUNS = {
    "hybridized": (Run.plain, {}, ALWAYS),
    "eager": (Run.plain, {"hybridize": False}, ALWAYS),
    "outside the store": (Run.plain, {"on_store": False}, ALWAYS),
    "eager, outside the store": (Run.plain, {"on_store": False, "hybridize": False}, ALWAYS),
    "float16": (Run.plain, {"dtype": "float16"}, ALWAYS),
    "compressed": (Run.plain, {"compression_params": {"type": "2bit", "threshold": 0.1}}, []),
    "two devices": (Run.plain, {"contexts": TWO}, ALWAYS),
    "two devices, float16, outside": (Run.plain, {"contexts": TWO, "dtype": "float16", "on_store": False}, ALWAYS),
    "two devices in one pass": (Run.all_devices_in_one_pass, {"contexts": TWO}, ALWAYS),
    "two devices in threads": (Run.a_thread_for_each_device, {"contexts": TWO}, ALWAYS),
    "SyncBatchNorm": (Run.devices_that_wait_for_each_other, {"contexts": TWO, "hybridize": False}, ALWAYS),
    "clipped after the sum": (Run.clipped_after_the_sum, {"on_store": False}, ALWAYS),
    "clipped before the sum": (Run.clipped_before_the_sum, {}, NEVER),
    "changed once": (Run.changed_once_on_one_worker, {}, [0, 0, 4, 4, 3, 3, 4, 4]),
    "changed through DLPack": (Run.changed_by_another_library, {}, [0, 0, 3, 3, 3, 3, 3, 3]),
    "the last of three passes": (Run.accumulated, {}, ALWAYS),
    "three passes added": (Run.accumulated, {"req": "add"}, ALWAYS),
    "added on two devices, outside": (Run.accumulated, {"req": "add", "contexts": TWO, "on_store": False}, ALWAYS),
    "more passes on later workers": (Run.more_passes_on_later_workers, {"req": "add"}, ALWAYS),
    "changing numbers of passes": (Run.changing_numbers_of_passes, {"req": "add"}, [0, 0, 4, 0, 4, 0, 0, 4]),
    "a pass alone": (Run.a_pass_on_one_worker_alone, {}, [0, 0, 4, 0, 0, 4, 0, 0]),
    "a step without a pass": (Run.a_step_without_a_pass_on_one_worker, {}, [0, 0, 4, 0, 0, 4, 4, 4]),
    "unused layers": (Run.layers_unused_on_some_workers, {}, [0, 0, 4, 3, 3, 3, 3, 3]),
    "unused layers, outside": (Run.layers_unused_on_some_workers, {"on_store": False}, [0, 0, 4, 3, 3, 3, 3, 4]),
    "two trainers": (Run.two_trainers, {}, [0] * 4 + [2] * (2 * STEPS - 4)),
    "a pass that fails": (Run.a_pass_that_fails, {"hybridize": False}, [0, 0, 4, 1, 0, 4, 4, 4]),
    "module": (fitted, {"on_store": True}, ALWAYS),
    "module, two devices, outside": (fitted, {"on_store": False, "contexts": TWO}, ALWAYS),
    "AMP": (Run.overflowing, {}, [0, 0, 4, 0, 0, 4, 4]),  # Last, since nothing turns it off.
}


def both_ways(rank, function, settings):
    """Return the weights with and without early sums, and how many of those each step used."""
    used, take = [], EarlySums.take

    def counted(*args):
        used.append(len(started := take(*args)))
        return started

    def run():
        return fitted(rank, **settings) if function is fitted else trained(rank, function, **settings)

    with mock.patch.object(EarlySums, "take", counted):
        early = run()
    with mock.patch.object(group.Group, "offer", lambda *_: None):
        return early, run(), used


def every_run(rank, size):
    small_buckets()
    return {name: both_ways(rank, function, settings) for name, (function, settings, _) in RUNS.items()}


@pytest.fixture(scope="module")
def outcomes():
    return run_job(3, every_run)  # With two workers, no order of adding could change a bit.


@pytest.mark.parametrize("name", RUNS)
def test_early_sums_are_used_when_they_hold_and_change_no_bit(name, outcomes):
    early, late, used = zip(*[each[name] for each in outcomes], strict=True)
    assert_same_weights(early, late[0], tol=0)
    assert list(used) == [RUNS[name][2]] * 3


def warmed_up(rank, **settings):
    small_buckets()
    run = Run(rank, **settings)
    for step in range(3):
        run.plain(step)
    return run


def waits_inside_the_pass(rank, size):
    """Return how many sums have begun when the pass has come back to the first layer."""
    run, joined, begun = warmed_up(rank, hybridize=False), rendezvous.launched_group(), []

    class Waiting(autograd.Function):
        def forward(self, data):
            return data * 1

        def backward(self, grad):
            joined.settle_offers()
            begun.append(joined.operations - before)
            return grad

    before = joined.operations
    run.loss(net=lambda data: run.net[1:](Waiting()(run.net[0](data)))).backward()
    run.trainer.step(9)
    return begun


def test_sums_begin_before_the_pass_ends():
    assert run_job(2, waits_inside_the_pass) == [[LAYERS - 1]] * 2


def listed_in_an_order_of_its_own(rank, size):
    run = Run(rank)
    small_buckets()
    names = np.random.RandomState(rank).permutation(list(run.params)).tolist()
    run.trainer = gluon.Trainer({name: run.params[name] for name in names}, "sgd", MOMENTUM, "dist_sync")
    for step in range(STEPS):
        run.plain(step)
    return weights(run.net), trained(rank, Run.plain)


def test_workers_may_list_their_parameters_in_different_orders():
    found, expected = zip(*run_job(2, listed_in_an_order_of_its_own), strict=True)
    assert_same_weights(found, expected[0], tol=0)


def ends_with_a_pass(rank, size, who, release=None):
    run = warmed_up(rank)
    if release is not None and rank in who:
        group._FAREWELL = timedelta(seconds=0.5)
    if rank in who:
        run.backward()
    elif release is not None:
        release.poll(None)


@pytest.mark.parametrize("who", [[0], [0, 1, 2]], ids=["on one worker", "on all"])
def test_a_job_may_end_with_a_pass_that_no_step_follows(who):
    run_job(3, ends_with_a_pass, who)


def test_an_offer_that_is_never_answered_does_not_keep_a_worker_from_ending():
    release, trigger = CONTEXT.Pipe(duplex=False)
    with release, trigger, Launcher() as launcher:
        first, busy = launcher.start(2, ends_with_a_pass, [0], release)
        first.result()
        trigger.send(None)
        busy.result()


def rests_after_a_lone_pass(rank, size):
    run = warmed_up(rank)
    if rank == 0:
        run.backward()
    time.sleep(SHORT_TIME_OUT + 0.5)
    run.plain(3)
    return weights(run.net)


def test_an_offer_may_wait_longer_than_the_time_out_while_no_worker_does():
    with Launcher() as launcher:
        workers = launcher.start(2, rests_after_a_lone_pass, RELIGHT_DIST_TIMEOUT=str(SHORT_TIME_OUT))
        assert_same_weights(results(workers))


def outlives_worker_one(rank, size, fate, survivors):
    """Return the step's error, once all survivors have one: none of them learns of it from another's end."""
    run = warmed_up(rank)
    if rank == 1:
        return fate and os.kill(os.getpid(), fate)
    run.backward()
    with pytest.raises(mx.MXNetError) as caught:
        run.trainer.step(9)
    survivors.wait(PATIENCE // 4)  # This is shorter than the job's time-out.
    return str(caught.value)


@pytest.mark.parametrize(
    ("fate", "says"), [(None, "worker 1 has ended while .* ran out of batches"), (signal.SIGKILL, "lost contact")]
)
def test_a_worker_that_is_missed_during_the_pass_is_reported_by_the_step(fate, says):
    with Launcher() as launcher:
        survivors = CONTEXT.Barrier(4)
        first, _, *others = launcher.start(5, outlives_worker_one, fate, survivors)  # Some are not its neighbours.
        for error in results([first, *others]):
            assert re.search(says, error), error
