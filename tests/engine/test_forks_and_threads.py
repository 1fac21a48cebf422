"""Forks and threads beside each other hang nothing and lose nothing, and `cpu_shared` is shared."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxnet as mx
import singa.device
import singa.tensor
from mxnet import autograd, gluon, nd
from relight._core.system.locks import fork_safe_lock
from tests.helpers import check, leaf

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded"),
]
SHARED = mx.Context("cpu_shared")


def in_child(function):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=lambda: theirs.send(function()))
    child.start()
    theirs.close()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()
        ours.close()


@pytest.fixture
def beside():
    """Repeat some work in a thread until the test ends."""
    stop, threads = threading.Event(), []

    def start(work):
        def repeat():
            while not stop.is_set():
                work()

        threads.append(threading.Thread(target=repeat))
        threads[-1].start()

    yield start
    stop.set()
    for thread in threads:
        thread.join()


def draws():
    return nd.random.uniform(shape=3).asnumpy().tolist()


def test_a_child_draws_though_its_parents_threads_were_drawing_and_writing(beside):
    total = nd.zeros(300_000)
    beside(lambda: total.__iadd__(nd.random.uniform(shape=total.shape)))
    beside(lambda: np.random.rand(300_000))
    for _ in range(10):
        assert len(in_child(lambda: [np.random.rand(), total.__iadd__(1).size, *draws()])) == 5


def test_a_fork_gets_locks_that_threads_take_in_any_order(beside):
    first, second = fork_safe_lock(), fork_safe_lock()

    def take_both():
        with first:
            nd.ones(20_000).exp()
            with second:
                nd.ones(20_000).exp()

    beside(take_both)
    for _ in range(10):
        assert in_child(lambda: first.acquire(False) and second.acquire(False))


@pytest.mark.parametrize("ctx", ["all", mx.cpu()], ids=str)
def test_the_children_of_a_seeded_program_differ_from_each_other_and_repeat(ctx):
    def run():
        mx.random.seed(0)
        mx.random.seed(7, ctx)
        return [in_child(draws), in_child(draws), in_child(lambda: in_child(draws)), draws()]

    found = run()
    assert found == run() and len(set(map(tuple, found))) == 4
    mx.random.seed(7, ctx)
    assert draws() == found[-1]


def test_the_children_of_a_seeded_singa_device_repeat():
    def run():
        singa.device.get_default_device().SetRandSeed(3)
        return in_child(lambda: singa.tensor.to_numpy(singa.tensor.random((3,))).tolist())

    assert run() == run()


def add_to_a_slice(total, ones):
    total[:150_000] += ones[:150_000]


def descend(total, ones):
    mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=1))([0], [-ones], [total])


def add_while_on_a_tape(total, ones):
    weight = leaf([1])
    with autograd.record():
        product = total * weight
    total += ones
    return product


@pytest.mark.parametrize("update", [nd.NDArray.__iadd__, add_to_a_slice, descend, add_while_on_a_tape])
def test_threads_that_update_one_array_lose_nothing(update):
    total, ones = nd.zeros(200_000), nd.ones(200_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [update(total, ones) for _ in range(250)], range(4)))
    assert total.asnumpy()[:150_000].min() == 1000


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_child_trains_the_shared_weights_of_its_parent(hybrid):
    net, sample = gluon.nn.Dense(1, in_units=2), nd.ones((1, 2), SHARED)
    net.initialize(mx.init.Zero(), SHARED)
    net.hybridize(hybrid)
    check(net(sample), [[0]])

    def train():
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
        for _ in range(30):
            with autograd.record():
                loss = (net(sample) - 3) ** 2
            loss.backward()
            trainer.step(1)

    in_child(train)
    check(net(sample), [[3]], tol=1e-3)


def test_arrays_are_shared_however_they_were_put_there_and_results_are_not():
    doubled = nd.ones(2, SHARED) * 2
    made = nd.zeros(2, SHARED), nd.empty(2, SHARED), nd.array([0, 0], SHARED), nd.random.normal(shape=2, ctx=SHARED)
    arrays = [*made, doubled.as_in_context(SHARED), mx.np.zeros(2, ctx=SHARED)]
    in_child(lambda: [array.__setitem__(slice(None), 5) for array in (*arrays, doubled)])
    assert [array.asnumpy().tolist() for array in arrays] == [[5, 5]] * len(arrays)
    assert doubled.context == mx.cpu() and doubled.asnumpy().tolist() == [2, 2]


def fill(array):
    array[:] = 7
    return array.context


def test_a_pool_gets_shared_arrays_themselves_and_copies_of_others():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        arrays = nd.zeros(2, SHARED), mx.np.zeros(2, ctx=SHARED), nd.zeros(2)
        assert pool.map(fill, arrays) == [SHARED, SHARED, mx.cpu()]
    assert [array.asnumpy()[0] for array in arrays] == [7, 7, 0]
