import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, nd
from relight._core.types.errors import UnsupportedError
from tests.helpers import check, leaf

DEVICES = [mx.cpu(number) for number in range(3)]


def store_of(value, key=0, kind="local"):
    store = mx.kv.create(kind)
    store.init(key, value)
    return store


def pulled(store, key=0, shape=2):
    out = nd.zeros(shape)
    store.pull(key, out)
    return out


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("keys", [[3, np.int64(1)], ["b", "a"]])
@pytest.mark.parametrize("kind", ["local", "Device"])
def test_pushes_are_summed_by_key(kind, keys, stype):
    store = store_of([nd.ones(2), nd.ones(2)], keys, kind)
    store.push(keys, [[nd.array([1, 2], ctx).tostype(stype) for ctx in DEVICES], nd.array([5, 0]).tostype(stype)])
    outs = [[nd.zeros(2, ctx) for ctx in DEVICES] for _ in keys]
    store.pull(keys, outs)
    check([[out.asnumpy() for out in group] for group in outs], [[[3, 6]] * 3, [[5, 0]] * 3])
    assert (store.type, store.rank, store.num_workers) == (kind.lower(), 0, 1)


@pytest.mark.parametrize("kind", ["local", "teststore"])
def test_broadcast_and_pushpull(kind):
    store, arrays = mx.kv.create(kind), [nd.zeros(2, ctx) for ctx in DEVICES]
    store.broadcast("w", nd.array([1, 2]), arrays)
    store.pushpull("w", arrays)
    check([array.asnumpy() for array in arrays], [[3, 6]] * 3)
    store.pushpull("w", arrays[:2], out=arrays[2])
    check([array.asnumpy() for array in arrays], [[3, 6], [3, 6], [6, 12]])


def test_the_store_keeps_copies_and_stays_off_the_tape():
    value = leaf([1, 2])
    with autograd.record():
        store = store_of(value)
    value[:] = 7
    check(pulled(store), [1, 2])
    store.push(0, value)
    value[:] = 0
    with autograd.record():
        store.pull(0, value)
    check(value, [7, 7])


def test_an_optimizer_resumes_from_its_saved_states(tmp_path):
    first = store_of(nd.ones(2), "w")
    first.set_optimizer(mx.optimizer.SGD(learning_rate=0.5, momentum=0.5))
    first.push("w", [nd.ones(2), nd.ones(2)])
    first.save_optimizer_states(tmp_path / "states", dump_optimizer=True)
    second = store_of(pulled(first, "w"), "w")
    second.set_optimizer(mx.optimizer.Adam())
    second.load_optimizer_states(tmp_path / "states")
    for store in first, second:
        store.push("w", nd.ones(2))
        check(pulled(store, "w"), [-1, -1])


def test_a_function_can_be_the_updater():
    store, seen = store_of(nd.ones(2), "w"), []
    store._set_updater(lambda key, pushed, stored: seen.append(key) or stored.__iadd__(pushed))
    store.push("w", nd.array([1, 2]))
    check(pulled(store, "w"), [2, 3])
    assert seen == [b"w"]


def test_rows_are_pulled_by_id(caplog):
    table = nd.arange(1, 9).reshape(4, 2).tostype("row_sparse")
    store, outs = store_of(table), [nd.zeros((4, 2), ctx, stype="row_sparse") for ctx in DEVICES[:2]]
    store.row_sparse_pull(0, outs, row_ids=[nd.array([[3, 0], [3, 3]]), nd.array([1], DEVICES[1], "int64")])
    assert [out.indices.asnumpy().tolist() for out in outs] == [[0, 3], [1]]
    check(outs[0].data, [[1, 2], [7, 8]])
    store.row_sparse_pull(0, outs, row_ids=nd.array([2]))
    store.pull(0, outs)
    assert "leaves the sparse arrays" in caplog.text
    check([out.data.asnumpy() for out in outs], [[[5, 6]]] * 2)
    store.pull(0, outs, ignore_sparse=False)
    check(outs[1], table)


def test_compression_carries_each_devices_error_forward():
    store = store_of(nd.zeros(3), kind="device")
    store.set_gradient_compression({"type": "2bit", "threshold": 1})
    for expected in [1, 0, -1], [2, 0, -1], [1, 1, -1]:
        store.push(0, [nd.array([0.5, 0.375, -3]), nd.array([1, 0, 0.25], DEVICES[1])])
        check(pulled(store, shape=3), expected)


@pytest.mark.parametrize("name", ["horovod", "byteps"])
def test_an_unregistered_plugin_is_a_local_store(name):
    with pytest.warns(UserWarning, match="this process alone"):
        store = mx.kv.create(name)
    store.init(0, nd.ones(3))
    assert (store.type, store.num_workers) == (name, 1)
    check(pulled(store, shape=3), [1, 1, 1])


def test_a_registered_store_is_created_by_name(monkeypatch):
    monkeypatch.setitem(mx.kv.KVStoreBase.kv_registry, "horovod", None)

    @mx.kv.KVStoreBase.register
    class Horovod(mx.kv.KVStoreBase):
        pass

    with pytest.raises(NotImplementedError, match="Horovod does not define pushpull"):
        mx.kv.create("horovod").pushpull(0, nd.ones(1))


@pytest.mark.parametrize(
    ("action", "error", "says"),
    [
        (lambda store: store.init([1, 0], [nd.ones(2)] * 2), mx.MXNetError, "twice"),
        (lambda store: store.init("a", nd.ones(2)), mx.MXNetError, "all ints or all strs"),
        (lambda store: store.push([0, 1], [nd.zeros(2)] * 2), mx.MXNetError, "1 is not in the store"),
        (lambda store: store.push([0, 0], [nd.zeros(2)]), AssertionError, "2 keys"),
        (lambda store: store.push(0.5, nd.zeros(2)), AssertionError, "int or a str"),
        (lambda store: store.push(0, np.zeros(2)), AssertionError, "needs NDArrays"),
        (lambda store: store.pushpull(0, nd.zeros(2), nd.zeros(3)), mx.MXNetError, r"shape \(2,\), not \(3,\)"),
        (lambda store: store.pull(0), AssertionError, "NoneType"),
        (lambda store: store.row_sparse_pull(0, nd.zeros(2), row_ids=nd.zeros(1)), mx.MXNetError, "row_sparse"),
        (lambda store: store.row_sparse_pull(0, nd.zeros(2), row_ids=[]), AssertionError, "as many arrays"),
        (lambda store: store.set_gradient_compression({"type": "1bit"}), mx.MXNetError, "2bit"),
        (lambda store: store.set_gradient_compression({"type": "2bit", "threshold": 0}), mx.MXNetError, "above 0"),
        (lambda store: store.save_optimizer_states("unused"), AssertionError, "set_optimizer"),
        (lambda store: store.is_capable("flight"), ValueError, "only capability"),
        (lambda _: mx.kv.KVStore("dist_sync"), UnsupportedError, "mx.kv.create"),
        (lambda _: mx.kv.create(None), TypeError, "must be a str"),
    ],
)
def test_a_refused_call_changes_nothing(action, error, says):
    store = store_of(nd.ones(2), kind="device")
    with pytest.raises(error, match=says):
        action(store)
    check(pulled(store), [1, 1])
    assert list(store._values) == [0]
