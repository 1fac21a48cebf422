"""The dist_sync store's own methods. Each check runs on every worker."""

import os

import numpy as np
import pytest

import mxnet as mx
from mxnet import gluon, nd
from relight._distributed import buckets
from tests.distributed.jobs import run_job
from tests.helpers import check

TWO = [mx.cpu(0), mx.cpu(1)]


def pulled(store, key, like):
    out = nd.zeros(like.shape, dtype=like.dtype)
    store.pull(key, out)
    return out


def rows(indices, value, shape=(5, 2)):
    return nd.sparse.row_sparse_array((np.full((len(indices), shape[1]), value), indices), shape, dtype="float32")


def first_value_wins_and_pushes_are_summed(rank, size):
    for kind, key in ("dist_sync", 7), ("dist_device_sync", "w"), ("Dist_Sync_Device", 0):
        store = mx.kv.create(kind)
        assert (store.rank, store.num_workers, store.type) == (rank, size, kind.lower())
        assert isinstance(store, mx.kv.KVStore)
        mine = nd.full((2, 3), rank + 1)
        store.init(key, mine)
        check(pulled(store, key, mine), np.ones((2, 3)))
        for _ in range(2):
            store.push(key, [mine.as_in_context(context) for context in TWO])
            check(pulled(store, key, mine), np.full((2, 3), size * (size + 1)))
        check(mine, np.full((2, 3), rank + 1))
        store.pushpull(key, mine)
        mine += 100
        check(pulled(store, key, mine), np.full((2, 3), size * (size + 1) / 2))
        store._barrier()


def every_dtype_and_size_travels(rank, size):
    buckets.BUCKET_SIZE, buckets.MESSAGE_SIZE = 16, 8
    store = mx.kv.create("dist_sync")
    kinds = [
        (dtype, n) for dtype in ("float16", "float32", "float64", "int32", "int64", "uint8") for n in (1, 7, 9, 40)
    ]
    values = {key: nd.array(np.arange(n) + rank, dtype=dtype) for key, (dtype, n) in enumerate(kinds)}
    with mx.np_shape():
        values |= {98: nd.zeros((0, 3)), 99: nd.array(np.array(rank, "float32"))}
        keys = list(values)[:: -1 if rank else 1]  # Within a call, the order is free.
        arrays = [values[key] for key in keys]
        first, sums, in_place = ([each.copy() for each in arrays] for _ in range(3))
        store.broadcast(keys, arrays, first)
        store.pushpull(keys, arrays, sums)
        store._allreduce({key: [each] for key, each in zip(keys, in_place, strict=True)})
        for array, start, *totals in zip(arrays, first, sums, in_place, strict=True):
            base = array.asnumpy().astype(float) - rank
            check(start, base, array.dtype)
            for total in totals:
                check(total, base * size + sum(range(size)), array.dtype)


def halves_are_added_in_float32(rank, size):
    store, value = mx.kv.create("dist_sync"), nd.array(np.roll([2048, 1, 1], rank), dtype="float16")
    store.init(0, value)
    store.pushpull(0, value)
    check(value, [2050] * 3, "float16")


def row_sparse_values_send_their_rows(rank, size):
    store, out = mx.kv.create("dist_sync"), nd.sparse.zeros("row_sparse", (5, 2))
    store.init("e", rows([1, 4] if rank == 0 else range(rank), 9 - rank))
    store.row_sparse_pull("e", out, row_ids=nd.array([4, 0, 4]))
    check(out, rows([4], 9))
    store.push("e", rows([[0, 3], [], [1, 3, 4]][rank], rank + 1))
    store.pull("e", out, ignore_sparse=False)
    assert out.indices.asnumpy().tolist() == [0, 1, 3, 4]
    check(out.asnumpy()[:, 0], [1, 3, 0, 4, 3])
    store.push("e", rows([], 0))
    store.pull("e", out, ignore_sparse=False)
    assert len(out.indices.asnumpy()) == 0
    vast = rows([rank, 10**11], 1, (10**12, 2))  # A dense copy could not be made.
    store.init("vast", vast)
    store.push("vast", vast)
    store.pull("vast", vast, ignore_sparse=False)
    check(vast.data[:, 0], [1, 1, 1, 3])


def the_first_workers_optimizer_counts(rank, size):
    store, out = mx.kv.create("dist_sync"), nd.ones(2)
    store.init("w", out)
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5 + rank, rescale_grad=np.float32(0.25 + rank)))
    store.pushpull("w", nd.ones(2), out)
    check(out, [1 - size / 8] * 2)
    store.set_optimizer(mx.optimizer.Adam() if rank == 1 else mx.optimizer.SGD())
    with pytest.raises(mx.MXNetError, match="worker 0 has SGD after 0 updates, but worker 1 has Adam"):
        store.push("w", out)


def each_workers_sum_is_compressed(rank, size):
    store, out = mx.kv.create("dist_sync"), nd.zeros(3)
    store.set_gradient_compression({"type": "2bit", "threshold": 0.5})
    store.init(3, out)
    for expected in [0, -1.5, 1], [1.5, -1.5, 1]:
        store.pushpull(3, [nd.array([0.2, -1, 0.3 * rank], context) for context in TWO], out)
        check(out, expected)


def disagreements_are_named_on_every_worker(rank, size):
    store, other, last = mx.kv.create("dist_sync"), mx.kv.create("dist_sync"), rank == size - 1
    for each in store, other:
        each.init(["a", "b"], [nd.ones(2), nd.ones(2)])
    many = [f"k{number}" for number in range(300)]
    for action, says in [
        (lambda: store.init("c", nd.ones(2 + last)), r"0 is sharing .*'c'.*\(2,\).*\n.*2 is sharing .*\(3,\)"),
        (lambda: store.init(many[: 300 - last], [nd.ones(1)] * (300 - last)), "out of step"),
        (lambda: store.push("ab"[last], nd.ones(2)), r"0 is summing: key 'a'.*\n.*2 is summing: key 'b'"),
        (lambda: store.push("a", nd.ones(2, dtype="float64" if last else "float32")), "float64"),
        (lambda: (other if last else store).push("a", nd.ones(2)), "out of step"),
        (lambda: store._barrier() if last else store.push("a", nd.ones(2)), "worker 2 is waiting at a barrier"),
    ]:
        with pytest.raises(mx.MXNetError, match=says):
            action()
    store.init("c", nd.ones(2))
    store.push("a", nd.ones(2))
    check(pulled(store, "a", nd.ones(2)), [size] * 2)
    check(pulled(other, "a", nd.ones(2)), [1, 1])


def forked_children_leave_the_job_alone(rank, size):
    store = mx.kv.create("dist_sync")
    store.init(0, nd.zeros(1))
    data = gluon.data.SimpleDataset(np.ones(2, "float32")).transform(lambda x: x * store.rank)
    for batch in gluon.data.DataLoader(data, 1, num_workers=1):
        store.pushpull(0, batch)
        check(batch, [sum(range(size))])
    if not os.fork():
        try:
            store.push(0, nd.ones(1))
        except mx.MXNetError as error:
            os._exit("forked" not in str(error))
        os._exit(1)
    assert os.wait()[1] == 0
    store._barrier()


CHECKS = [
    first_value_wins_and_pushes_are_summed,
    every_dtype_and_size_travels,
    halves_are_added_in_float32,
    row_sparse_values_send_their_rows,
    the_first_workers_optimizer_counts,
    each_workers_sum_is_compressed,
    disagreements_are_named_on_every_worker,
    forked_children_leave_the_job_alone,
]


@pytest.mark.parametrize("check_on_worker", CHECKS)
def test_on_three_workers(check_on_worker):
    run_job(3, check_on_worker)


def test_a_job_may_have_one_worker():
    run_job(1, first_value_wins_and_pushes_are_summed)
