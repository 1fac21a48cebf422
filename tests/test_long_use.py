"""Threads, processes, interrupts, and programs that never see the same shape twice."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from relight._core.types import specs
from tests.helpers import check, random_array


def network():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(8, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.GlobalAvgPool2D(), nn.Dense(2))
    net.initialize(mx.init.Xavier())
    net(nd.ones((1, 2, 4, 4)))
    return net


@pytest.fixture
def restless_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("flags", [{}, {"static_alloc": True, "static_shape": True}])
def test_threads_share_a_hybridized_block(flags, restless_threads):
    net, images = network(), [random_array(1 + number % 3, 2, 4 + number % 5, 6) for number in range(30)]
    expected = [net(image) for image in images]
    net.hybridize(**flags)
    with ThreadPoolExecutor(4) as pool:
        for got, want in zip(pool.map(net, images * 3), expected * 3, strict=True):
            check(got, want, tol=1e-4)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_can_be_forked_while_other_threads_compile(restless_threads):
    net, stop = network(), threading.Event()
    net.hybridize()

    def keep_compiling():
        width = 4
        while not stop.is_set():
            net(nd.random.normal(shape=(1, 2, 4, width := width + 1)))

    thread = threading.Thread(target=keep_compiling)
    thread.start()
    try:
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(
                target=lambda: net(nd.random.normal(shape=(2, 2, 3, 3)))
            )
            child.start()
            child.join(60)
            child.kill()
            assert child.exitcode == 0
    finally:
        stop.set()
        thread.join()


def test_a_spawned_process_takes_blocks_and_arrays():
    net, image = network(), random_array(2, 2, 5, 5)
    net.hybridize()
    expected = net(image)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        check(pool.apply_async(net, [image]).get(300), expected)


def test_ctrl_c_ends_every_worker(tmp_path):
    np.savetxt(tmp_path / "rows.csv", np.ones((9, 1)))
    program = """
import threading, mxnet as mx
rows = mx.io.PrefetchingIter(mx.io.CSVIter(data_csv="rows.csv", data_shape=(1,), batch_size=1))
dataset = mx.gluon.data.SimpleDataset(range(9)).transform(lambda n: n and threading.Event().wait())
threaded = iter(mx.gluon.data.DataLoader(dataset, 1, num_workers=2, thread_pool=True))
next(rows), next(threaded)
for batch in mx.gluon.data.DataLoader(dataset, 1, num_workers=3):
    print("waiting", flush=True)
"""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True, "cwd": tmp_path}
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # A background job ignores it.
    with subprocess.Popen([sys.executable, "-c", restore + program], **options) as process:
        try:
            assert process.stdout.readline() == b"waiting\n"
            os.killpg(process.pid, signal.SIGINT)
            # The workers hold the same pipes as their parent, so this returns only when all of them have ended.
            _, errors = process.communicate(timeout=100)
        finally:
            process.kill()
    assert errors.count(b"Traceback") == 1 and errors.endswith(b"KeyboardInterrupt\n")


def clear_bounded_caches():
    """A kernel may have a cache of its own, so the loop's variable would keep a plan's specs alive in a test."""
    for cache in [each for each in gc.get_objects() if type(each) is type(specs._spec)]:
        if cache.cache_info().maxsize:
            cache.cache_clear()


def test_only_bounded_caches_remember_a_shape():
    net = network()
    net.hybridize()
    trainer, widths = gluon.Trainer(net.collect_params(), "adam"), range(9001, 9006)
    for width in widths:
        with autograd.record():
            loss = (net(nd.ones((1, 2, 1, width)).tanh()) / width).sum() + nd.arange(width)[::-1].max()
        loss.backward()
        trainer.step(width)
        net(nd.ones((1, 2, 1, width)))
    del loss

    def remembered():
        gc.collect()
        return [spec for spec in list(specs._in_use.values()) if not set(spec.shape).isdisjoint(widths)]

    assert remembered()
    clear_bounded_caches()
    # The templates of the block keep the shape that they were made for.
    assert {spec.shape[-1] for spec in remembered()} == {widths[1]}
