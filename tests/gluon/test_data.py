"""Data sets, samplers, transforms and the loader."""

import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd
from mxnet.gluon import data, nn
from mxnet.gluon.data import ArrayDataset, BatchSampler, DataLoader, SequentialSampler, SimpleDataset, dataloader
from mxnet.gluon.data.vision import transforms
from tests.helpers import check, not_on_windows

ROWS = np.arange(24, dtype="float32").reshape(12, 2)
TEN = SimpleDataset(range(10))
PROCESSES, THREADS = {"num_workers": 2}, {"num_workers": 2, "thread_pool": True}
every_way = pytest.mark.parametrize("way", [{}, PROCESSES, THREADS], ids=["here", "processes", "threads"])


def lists(loader):
    return [batch.asnumpy().tolist() for batch in loader]


def failing_at(position, fail):
    return TEN.transform(lambda value: fail() if value == position else value)


def raising(error):
    def fail():
        raise error

    return fail


def test_selections():
    assert list(TEN.filter(lambda value: value % 3 == 0)) == [0, 3, 6, 9]
    assert [list(TEN.shard(4, index)) for index in range(4)] == [[0, 1, 2], [3, 4, 5], [6, 7], [8, 9]]
    assert [len(TEN.take(count)) for count in (0, 3, 99, None)] == [0, 3, 10, 10]
    assert list(TEN.sample(SequentialSampler(3, start=5)).take(2)) == [5, 6]


def test_transforms_run_at_each_read_unless_they_are_eager():
    seen = []
    lazy = TEN.take(2).transform(seen.append)
    assert not seen
    assert lazy[1] is lazy[1] is None
    eager = TEN.take(2).transform(seen.append, lazy=False)
    assert list(eager) == [None, None]
    assert seen == [1, 1, 0, 1]


def test_tuples_are_spread_and_transform_first_keeps_labels():
    pairs = ArrayDataset([-1, -2], ["a", "b"])
    assert list(pairs.transform(lambda number, word: word * -number)) == ["a", "bb"]
    assert list(pickle.loads(pickle.dumps(pairs.transform_first(abs)))) == [(1, "a"), (2, "b")]
    assert list(ArrayDataset([-1, -2]).transform_first(abs)) == [1, 2]


@pytest.mark.parametrize(
    ("last_batch", "epochs"),
    [
        ("keep", [[[0, 1, 2], [3, 4]], [[0, 1, 2], [3, 4]]]),
        ("discard", [[[0, 1, 2]], [[0, 1, 2]]]),
        ("rollover", [[[0, 1, 2]], [[3, 4, 0], [1, 2, 3]], [[4, 0, 1], [2, 3, 4]], [[0, 1, 2]]]),
    ],
)
@every_way
def test_last_batch(last_batch, epochs, way):
    loader = DataLoader(TEN.take(5), 3, last_batch=last_batch, **way)
    for batches in epochs:
        assert len(loader) == len(batches)
        assert lists(loader) == batches


@every_way
def test_numpys_seed_gives_the_order_that_it_gave_in_mxnet(way):
    loader = DataLoader(TEN, 10, shuffle=True, **way)
    np.random.seed(0)
    assert lists(loader) + lists(loader) == [[2, 8, 4, 9, 1, 6, 7, 3, 0, 5], [3, 5, 1, 2, 9, 8, 0, 6, 7, 4]]


@every_way
def test_batches_keep_dtypes_and_structure(way):
    dataset = ArrayDataset(nd.array(ROWS, dtype="uint8"), nd.arange(12), ROWS.astype("float64"), [(1, [2, 3])] * 12)
    images, labels, wide, (number, pair) = next(iter(DataLoader(dataset, 5, **way)))
    check(images, ROWS[:5], "uint8")
    check(labels, range(5), "float32")
    check(wide, ROWS[:5], "float64")
    check(number, [1] * 5, "int64")
    check(pair, [[2, 3]] * 5)
    assert images.context == labels.context == mx.cpu()


def test_the_batchify_function_for_workers_uses_the_shared_context():
    batch = dataloader.default_mp_batchify_fn([(nd.ones(2), 1), (nd.zeros(2), 0)])
    assert lists(batch) == [[[1, 1], [0, 0]], [1, 0]]
    assert {part.context for part in batch} == {mx.Context("cpu_shared")}


@every_way
def test_pin_memory_moves_every_array(way):
    for batch in DataLoader(ArrayDataset(ROWS, ROWS), 6, pin_memory=True, pin_device_id=1, **way):
        assert [part.context for part in batch] == [mx.cpu_pinned(1)] * 2


@every_way
@pytest.mark.parametrize("prefetch", [0, 1, 50])
def test_own_batch_sampler_and_batchify_fn(way, prefetch):
    loader = DataLoader(TEN, batch_sampler=[[9], [], [1, 2]], batchify_fn=lambda s: bytes(s), prefetch=prefetch, **way)
    assert list(loader) == [b"\x09", b"", b"\x01\x02"]


@every_way
@pytest.mark.parametrize("auto_reload", [False, True])
def test_an_epoch_can_be_left_early_and_restarted(way, auto_reload):
    loader = DataLoader(ArrayDataset(ROWS), 3, auto_reload=auto_reload, **way)
    for _ in range(2):
        check(next(iter(loader)), ROWS[:3])
        assert lists(loader) == ROWS.reshape(4, 3, 2).tolist()


@every_way
def test_epochs_can_overlap_and_outlive_the_loaders_name(way):
    loader = DataLoader(TEN, 1, **way)
    first, second = iter(loader), iter(loader)
    del loader
    assert [(a.asscalar(), b.asscalar()) for a, b in zip(first, second, strict=True)] == [(n, n) for n in range(10)]


def test_tasks_and_batches_larger_than_a_pipe_do_not_deadlock():
    batches = [list(range(150_000))] * 4
    loader = DataLoader(range(150_000), batch_sampler=batches, num_workers=1, prefetch=4)
    assert lists(loader) == batches


def test_workers_can_compute_after_the_parent_has_used_its_threads():
    square = nd.ones((400, 400))
    expected = nd.dot(square, square.exp()).sum().asscalar()
    loader = DataLoader(TEN.take(2).transform(lambda _: nd.dot(square, square.exp()).sum()), 2, **PROCESSES)
    check(next(iter(loader)), [[expected]] * 2, tol=1e-4)


def test_workers_never_repeat_random_numbers_and_a_seed_fixes_them():
    noise = TEN.transform(lambda _: [nd.random.uniform(dtype="float64").asscalar(), np.random.rand(), random.random()])

    def two_loaders_of_two_epochs():
        mx.random.seed(3)
        loaders = [DataLoader(noise, 1, num_workers=3) for _ in range(2)]
        return np.ravel([lists(loader) for loader in loaders * 2])

    numbers = two_loaders_of_two_epochs()
    assert len(set(numbers)) == len(numbers) == 120
    check(two_loaders_of_two_epochs(), numbers, tol=0)


@pytest.mark.parametrize("way", [PROCESSES, THREADS])
def test_workers_keep_numpy_shape_mode(way):
    with mx.np_shape():
        assert lists(DataLoader(TEN.take(2).transform(lambda _: mx.is_np_shape()), 2, **way)) == [[True, True]]


@every_way
def test_an_exception_reaches_the_caller_after_the_batches_before_it(way):
    loader = DataLoader(failing_at(5, raising(KeyError("no such image"))), 2, **way)
    for _ in range(2):
        epoch = iter(loader)
        assert lists([next(epoch), next(epoch)]) == [[0, 1], [2, 3]]
        with pytest.raises(KeyError, match="no such image"):
            next(epoch)


@every_way
def test_stop_iteration_in_a_sample_does_not_end_the_epoch_quietly(way):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(DataLoader(failing_at(5, raising(StopIteration())), 2, **way))


def test_what_cannot_be_pickled_is_still_reported():
    class LocalError(Exception):
        pass

    with pytest.raises(mx.MXNetError, match=r"(?s)in fail.*LocalError: oops"):
        list(DataLoader(failing_at(5, raising(LocalError("oops"))), 2, **PROCESSES))
    with pytest.raises(TypeError, match="cannot pickle"):
        list(DataLoader(TEN, 2, batchify_fn=lambda _: threading.Lock(), **PROCESSES))


@pytest.mark.parametrize(
    ("die", "says"),
    [
        (lambda: os._exit(3), "exit code 3"),
        pytest.param(lambda: signal.raise_signal(signal.SIGKILL), "signal 9", marks=not_on_windows("SIGKILL")),
    ],
)
def test_a_dead_worker_is_reported_and_replaced(die, says):
    batches = [[0], [5], [1]]
    loader = DataLoader(failing_at(5, die), batch_sampler=batches, **PROCESSES)
    with pytest.raises(mx.MXNetError, match=says):
        list(loader)
    batches.remove([5])
    assert lists(loader) == [[0], [1]]


@pytest.mark.parametrize("way", [PROCESSES, THREADS])
def test_a_stuck_worker_times_out(way):
    released, before = threading.Event(), set(multiprocessing.active_children())
    wait = released.wait if way is THREADS else lambda: threading.Event().wait()  # An event cannot be pickled.
    loader = DataLoader(failing_at(0, wait), 2, timeout=0.1, **way)
    with pytest.raises(multiprocessing.TimeoutError, match=r"0\.1 seconds"):
        list(loader)
    released.set()
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("auto_reload", [False, True])
def test_dropping_a_loader_ends_its_workers_at_once(auto_reload):
    before = set(multiprocessing.active_children())
    loader = DataLoader(TEN, 1, auto_reload=auto_reload, **PROCESSES)
    workers = set(multiprocessing.active_children()) - before
    assert len(workers) == 2
    next(iter(loader))
    del loader
    assert not any(worker.is_alive() for worker in workers)


def test_busy_workers_do_not_outlive_a_parent_that_ends_abruptly():
    program = """
import os, threading, mxnet as mx
dataset = mx.gluon.data.SimpleDataset(range(9)).transform(lambda n: n and threading.Event().wait())
epoch = iter(mx.gluon.data.DataLoader(dataset, 1, num_workers=3))
print(next(epoch).asscalar(), flush=True)
os._exit(0)
"""
    # The workers hold the same pipe as their parent, so reading ends only when all of them have.
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=100).stdout.split() == [b"0"]


def test_a_library_can_bring_its_own_pool_and_worker_function():
    def work(indices, batchify_fn, dataset):
        return dataloader.ForkingPickler.dumps(batchify_fn(indices))

    batches = BatchSampler(SequentialSampler(3), 2)
    with ThreadPool(1) as pool:
        epoch = dataloader._MultiWorkerIter(pool, dataloader.default_mp_batchify_fn, batches, worker_fn=work)
        assert lists(epoch) == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: ArrayDataset([1, 2], [1]), ValueError, r"lengths \[2, 1\]"),
        (lambda: ArrayDataset(), ValueError, "one or more"),
        (lambda: TEN.shard(2, 2), ValueError, "no shard 2"),
        (lambda: TEN.take(-1), ValueError, "cannot take -1"),
        (lambda: TEN.sample([1]), TypeError, "Sampler"),
        (lambda: DataLoader(TEN), ValueError, "needs batch_size"),
        (lambda: DataLoader(TEN, 0), ValueError, "positive integer"),
        (lambda: DataLoader(TEN, 2, last_batch="pad"), ValueError, "not 'pad'"),
        (lambda: DataLoader(TEN, 2, shuffle=True, sampler=data.RandomSampler(10)), ValueError, "shuffle"),
        (lambda: DataLoader(TEN, 2, batch_sampler=[[0]]), ValueError, "takes the place of"),
        (lambda: DataLoader(TEN, 2, timeout=0), ValueError, "timeout"),
        (lambda: list(DataLoader([(1, 2), (3,)], 2)), ValueError, "different lengths"),
    ],
)
def test_bad_arguments_are_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


@pytest.mark.parametrize("shape", [(4, 5, 3), (2, 4, 5, 3)])
def test_transforms_compose(shape):
    pixels, mean, std = np.random.randint(0, 256, shape), np.array([0.1, 0.2, 0.3]), np.array([1, 2, 4])
    negate = nn.Lambda(lambda x: -x)
    steps = [transforms.ToTensor(), transforms.Normalize(mean, std), negate, transforms.Cast("float64")]
    prepare = transforms.Compose(steps)
    check(prepare(nd.array(pixels, dtype="uint8")), np.moveaxis((mean - pixels / 255) / std, -1, -3), "float64")
    assert [type(step) for step in prepare] == [nn.HybridSequential, nn.Lambda, transforms.Cast]
    assert len(steps) == 4


def test_the_interval_sampler_knows_its_length():
    samplers = [mx.gluon.contrib.data.IntervalSampler(5, 3, rollover) for rollover in (True, False)]
    assert [(list(each), len(each)) for each in samplers] == [([0, 3, 1, 4, 2], 5), ([0, 3], 2)]


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16"])
def test_large_batches_from_workers_keep_their_dtype_and_context_and_can_all_be_kept(dtype):
    def batchify(samples):
        return {"x": nd.full((128, 256), samples[0], mx.cpu(1)).astype(dtype), "y": np.full(9999, samples[0])}

    for number, batch in enumerate(list(DataLoader(range(9), 1, batchify_fn=batchify, num_workers=2))):
        assert (batch["x"].context, batch["x"].dtype) == (mx.cpu(1), nd.zeros(1, dtype=dtype).dtype)
        batch["y"] += 1
        assert {*batch["x"].astype("float32").asnumpy().flat, *batch["y"] - 1} == {number}


def test_samples_of_different_shapes_are_named():
    loader = mx.gluon.data.DataLoader([np.ones(2), np.ones(3)], batch_size=2)
    with pytest.raises(ValueError, match=r"different shapes: \[\(2,\), \(3,\)\]"):
        next(iter(loader))


@pytest.mark.parametrize("limit", [50 << 30, 1 << 20, 0])
@not_on_windows("limit on the size of files")
def test_workers_run_under_a_limit_on_the_size_of_files(limit):
    import resource

    rows = np.random.rand(64, 5000).astype("float32")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        batches = list(DataLoader(ArrayDataset(rows, -rows), batch_size=2, num_workers=1, prefetch=20, timeout=20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for column, expected in enumerate([rows, -rows]):
        np.testing.assert_array_equal(np.concatenate([batch[column].asnumpy() for batch in batches]), expected)
