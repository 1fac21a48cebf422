"""Iterators over arrays, tables and other iterators."""

import gzip
import pickle
import struct
import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import mxnet as mx
from mxnet.io import CSVIter, DataDesc, LibSVMIter, MNISTIter, NDArrayIter, PrefetchingIter, ResizeIter
from tests.helpers import check


def firsts(batches):
    return [batch.data[0].asnumpy().ravel().tolist() for batch in batches]


def test_a_description_is_a_pair_that_keeps_its_extras():
    name, shape = described = pickle.loads(pickle.dumps(DataDesc("x", (2, 3), np.int32, "TN")))
    assert (name, shape, described.dtype, DataDesc.get_batch_axis(described.layout)) == ("x", (2, 3), np.int32, 1)


def test_a_batch_much_larger_than_the_data_is_padded():
    (batch,) = NDArrayIter(np.array([1, 2, 3]), batch_size=8)
    check(batch.data[0], [1, 2, 3, 1, 2, 3, 1, 2], "float32")
    assert batch.pad == 5


def test_samples_roll_over_until_they_fill_a_batch():
    batches, epochs = NDArrayIter(np.arange(2), batch_size=5, last_batch_handle="roll_over"), []
    for _ in range(5):
        epochs.append(firsts(batches))
        batches.reset()
    assert epochs == [[], [], [[0, 1, 0, 1, 0]], [], [[1, 0, 1, 0, 1]]]


def test_shuffling_keeps_dtypes_and_pairs_along_any_axis():
    values = mx.nd.array(2**40 + np.arange(10).reshape(2, 5), dtype="int64")
    batches = NDArrayIter({"b": values, "a": -values}, np.arange(5), 5, shuffle=True, layout="TN")
    (batch,) = batches
    assert batches.provide_data == [("a", (2, 5)), ("b", (2, 5))]
    check(batch.data[1] - 2**40, np.add.outer([0, 5], batch.label[0].asnumpy()), "int64")


def test_csr_rows_stay_sparse():
    dense = np.diag([1.0, 2, 3, 4, 5])
    batches = list(NDArrayIter(scipy.sparse.csr_matrix(dense), dense.sum(1), 2, True, "discard"))
    assert [batch.data[0].stype for batch in batches] == ["csr", "csr"]
    check(batches[1].data[0].asnumpy().sum(1), batches[1].label[0])


def test_resizing_restarts_or_goes_on():
    batches = ResizeIter(NDArrayIter(np.arange(3)), 4, reset_internal=False)
    assert firsts(batches) == [[0], [1], [2], [0]]
    batches.reset()
    assert firsts(batches) == [[1], [2], [0], [1]]


def test_prefetching_joins_renames_and_resets():
    parts = [NDArrayIter(np.arange(4) * scale, batch_size=2) for scale in (1, 10)]
    batches = PrefetchingIter(parts, rename_data=[{"data": "a"}, {"data": "b"}])
    assert [name for name, _ in batches.next().provide_data] == ["a", "b"]
    batches.reset()
    assert [batch.data[1].asnumpy().tolist() for batch in batches] == [[0, 10], [20, 30]]


def test_prefetching_passes_on_errors():
    broken = NDArrayIter(np.arange(4))
    broken.next = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        PrefetchingIter(broken).next()


def test_threads_end_with_their_iterator(put):
    before = set(threading.enumerate())
    batches = PrefetchingIter(CSVIter(data_csv=put("1\n" * 99), data_shape=1, batch_size=1))
    started = set(threading.enumerate()) - before
    del batches
    for thread in started:
        thread.join(20)
    assert [thread.is_alive() for thread in started] == [False, False]


SAVED = {
    "plain": lambda lines: "\n".join(lines) + "\n",
    "by Excel": lambda lines: "\ufeff" + "\r\n".join(lines),
    "as UTF-16": lambda lines: "\r\n".join(lines).encode("utf-16"),
    "on an old Mac": "\r".join,
    "with remarks": lambda lines: b"# caf\xe9\n\n" + " # so\n \n".join(lines).encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_tables_are_read_however_they_were_saved(put, how):
    (rows,) = CSVIter(data_csv=put(SAVED[how](["1, 2e1", "-3,nan"])), data_shape=(2,), batch_size=2)
    check(rows.data[0], [[1, 20], [-3, np.nan]], "float32")
    path = put(SAVED[how](["+1 0:0.5 2:2", "-1", "3\t1:4"]))
    (rows,) = LibSVMIter(data_libsvm=path, data_shape=(3,), batch_size=3)
    check(rows.data[0], [[0.5, 0, 2], [0, 0, 0], [0, 4, 0]])
    check(rows.label[0], [1, -1, 3])


def test_csv_integers_are_exact_and_fields_may_be_quoted_or_empty(put):
    path = put(f'{2**62 + 1},"2",3.0,\n4,,6')
    assert firsts(CSVIter(data_csv=path, data_shape="(3,)", batch_size="2", dtype="int64")) == [
        [2**62 + 1, 2, 3, 4, 0, 6]
    ]


def test_libsvm_columns_may_be_in_any_order_and_labels_sparse(put):
    paths = {"data_libsvm": put("1:0.5 qid:7 2:1 0:3"), "label_libsvm": put("0 1:9", "labels")}
    with pytest.warns(UserWarning, match="read as label:weight"):  # Or else the labels were left out.
        (batch,) = LibSVMIter(**paths, data_shape=3, label_shape=2, batch_size=1)
    batch.data[0].check_format()
    check(batch.data[0], [[3, 0, 1]])
    check(batch.label[0], [[0, 9]])


def test_libsvm_columns_that_repeat_are_added(put):
    (batch,) = LibSVMIter(data_libsvm=put("1 2:1 0:3 2:4"), data_shape=3, batch_size=1)
    batch.data[0].check_format()
    check(batch.data[0], [[3, 0, 5]])


def test_a_folder_is_read_in_order_and_parts_share_its_rows(put, tmp_path):
    put("0 0:3\n0 0:4\n0 0:5", "b")
    put("0 0:1\n0 0:2", "a")
    put(b"\0\1", ".DS_Store")
    parts = [LibSVMIter(data_libsvm=tmp_path, data_shape=1, batch_size=1, num_parts=2, part_index=i) for i in (0, 1)]
    assert list(map(firsts, parts)) == [[[1], [2]], [[3], [4], [5]]]


@pytest.mark.parametrize(
    ("make", "text", "says"),
    [
        (CSVIter, "x,7\n1,2", "line 1: column 1 is 'x'.*header"),
        (CSVIter, "1,2\n\n1,2,3", "line 3: there are 3 values"),
        (CSVIter, gzip.compress(b"1,2", mtime=0).replace(b"\n", b"\3"), "gzip"),  # That is the code for Windows.
        (CSVIter, "\n", "no samples"),
        (LibSVMIter, "1 0:1\n1 2:1", r"line 2: there is no column 2.*\(3,\)"),
        (LibSVMIter, "1 -1:1", "no column -1"),
        (LibSVMIter, "1 0:1 1", "'1' is not of the form"),
        (LibSVMIter, "yes 0:1", "the label 'yes'"),
        (LibSVMIter, "1:0.5,2:3", "the label '1:0.5,2:3'"),
        (LibSVMIter, "1,3 0:1", "label_libsvm"),
        (LibSVMIter, "1 0:1.#INF", "'0:1.#INF' is not of the form"),
    ],
)
def test_a_fault_in_a_table_is_located(put, make, text, says):
    with pytest.raises(mx.MXNetError, match=f"données.*{says}"):
        list(make(**{"data_csv" if make is CSVIter else "data_libsvm": put(text)}, data_shape=(2,), batch_size=1))


def test_a_late_fault_comes_after_the_good_batches_and_never_looks_like_the_end(put):
    batches = CSVIter(data_csv=put("1\n2\n3"), label_csv=put("1\n2", "y"), data_shape=1, batch_size=1)
    assert firsts([batches.next(), batches.next()]) == [[1], [2]]
    for _ in range(2):
        with pytest.raises(mx.MXNetError, match="ends after 2 rows"):
            batches.next()


@pytest.mark.parametrize(("rows", "round_batch", "first"), [(66, True, 2), (70, True, 0), (66, False, 0)])
def test_an_early_reset_goes_where_mxnets_went(put, rows, round_batch, first):
    path = put("\n".join(map(str, range(rows))))
    batches = CSVIter(data_csv=path, data_shape=1, batch_size=4, round_batch=round_batch)
    batches.reset()
    assert batches.next().index[0] == batches.getdata()[0].asscalar() == first


def test_a_large_table_is_not_held_in_memory(put):
    path = put(("0.12345678901234567890," * 99 + "1\n") * 4000)
    tracemalloc.start()
    try:
        assert sum(1 for _ in CSVIter(data_csv=path, data_shape=100, batch_size=100)) == 40
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_arguments_are_checked(put):
    with pytest.raises(mx.MXNetError, match="needs the argument batch_size"):
        CSVIter(data_csv=put("1"), data_shape=1)
    with pytest.raises(mx.MXNetError, match=r"absent\.csv"):
        CSVIter(data_csv="absent.csv", data_shape=1, batch_size=1)
    with pytest.warns(UserWarning, match="no use for these arguments: shufle") as warned:
        assert firsts(CSVIter(data_csv=put("1"), data_shape=1, batch_size=3, shufle=True)) == [[1, 1, 1]]
    assert warned[0].filename == __file__


def test_mnist_gives_whole_batches_in_one_order(put):
    images = struct.pack(">4I", 0x803, 5, 2, 1) + bytes(np.repeat(np.arange(5, dtype=np.uint8), 2))
    files = {"image": put(images, "x"), "label": put(gzip.compress(struct.pack(">2I", 0x801, 5) + bytes(range(5))))}
    batches = MNISTIter(**files, batch_size=2, flat=True)
    first = list(batches)
    check(first[1].data[0] * 256, np.repeat(first[1].label[0].asnumpy()[:, None], 2, axis=1))
    batches.reset()
    assert firsts(batches) == firsts(first)
    assert len(first) == 2
    assert MNISTIter(**files, batch_size=2).provide_data == [("data", (2, 1, 2, 1))]
    with pytest.raises(mx.MXNetError, match="cut short"):
        MNISTIter(image=put(images[:-1], "x"), label=files["label"])
