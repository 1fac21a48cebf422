"""Making, reading, writing and saving sparse arrays."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import mxnet as mx
from mxnet import nd
from mxnet.ndarray.sparse import CSRNDArray, RowSparseNDArray, csr_matrix, row_sparse_array
from relight._core.types.errors import FormatError
from tests.helpers import check

DENSE = np.array([[0, 1.5, 0], [0, 0, 0], [2, 0, 3]], "float32")
STYPES = pytest.mark.parametrize("stype", ["csr", "row_sparse"])
#: What MXNet 1.9.1 writes for DENSE as csr and as row_sparse. Byte 36 is a count that it wrote too early.
SAVED_BY_MXNET = bytes.fromhex(
    "120100000000000000000000000000000200000000000000c9fa93f902000000010000000000000000000000020000000300000000000000"
    "030000000000000001000000000000000000000006000000010000000400000000000000060000000100000003000000000000000000c03f"
    "0000004000004040000000000000000001000000000000000100000000000000030000000000000001000000000000000000000000000000"
    "0200000000000000c9fa93f90100000002000000020000000000000003000000000000000200000003000000000000000300000000000000"
    "01000000000000000000000006000000010000000200000000000000000000000000c03f0000000000000040000000000000404000000000"
    "0000000002000000000000000000000000000000"
)


def stored(stype, dtype="float32"):
    return nd.array(DENSE, dtype=dtype).tostype(stype)


@pytest.mark.parametrize(
    "source",
    [
        ([1.5, 2, 3], [1, 0, 2], [0, 1, 1, 3]),
        (nd.array([1.5, 2, 3]), nd.array([1, 0, 2]), np.int32([0, 1, 1, 3])),
        (np.float32([1, 2, 1.5, 2]), ([2, 2, 0, 2], [2, 0, 1, 2])),
        DENSE,
        DENSE.tolist(),
        scipy.sparse.csr_matrix(DENSE),
        scipy.sparse.coo_array(DENSE),
        stored("row_sparse"),
    ],
)
def test_a_csr_matrix_is_made_from(source):
    matrix = csr_matrix(source, ctx=mx.cpu(1))
    assert (type(matrix), matrix.context, matrix.dtype) == (CSRNDArray, mx.cpu(1), np.float32)
    check(matrix.data, [1.5, 2, 3])
    check(matrix.indices, [1, 0, 2], "int64")
    check(matrix.indptr, [0, 1, 1, 3], "int64")
    check(matrix.asscipy().toarray(), DENSE, "float32")


@pytest.mark.parametrize("source", [(DENSE[::2], [0, 2]), DENSE, stored("default"), stored("csr")])
def test_a_row_sparse_array_is_made_from(source):
    array = row_sparse_array(source, dtype="float64")
    assert type(array) is RowSparseNDArray
    check(array.data, DENSE[::2], "float64")
    check(array.indices, [0, 2], "int64")


def test_scipy_matrices_need_no_order_and_are_left_alone():
    source = scipy.sparse.csr_matrix(([1, 2, 4], [2, 0, 2], [0, 3]), dtype="float64")
    matrix = nd.array(source)
    matrix.check_format()
    check(matrix, [[2, 0, 5]], "float64")
    assert source.indices.tolist() == [2, 0, 2]


@STYPES
def test_zeros_store_nothing(stype):
    for array in nd.zeros((2, 2**40), stype=stype), nd.sparse.empty(stype, (2, 2**40), dtype="int8"):
        assert (array.stype, array.data.size) == (stype, 0)
    assert repr(array) == f"\n<{type(array).__name__} 2x{2**40} @cpu(0)>"


@STYPES
def test_parts_and_copies_share_nothing(stype):
    array = stored(stype)
    array.data[:], array.indices[:] = 9, 9
    for other in array.copy(), copy.deepcopy(array), array.copyto(mx.cpu(1)), array.astype("float32"):
        assert other.stype == stype
        other *= 2
    check(array, DENSE)


@STYPES
@pytest.mark.parametrize("value", [DENSE, stored("default"), stored("csr"), stored("row_sparse"), 2, 0])
def test_assignment_keeps_the_storage_type(stype, value):
    array = nd.ones((3, 3)).tostype(stype)
    array[:] = value
    assert array.stype == stype
    check(array, np.full((3, 3), value) if np.isscalar(value) else DENSE)


@pytest.mark.parametrize("key", [-1, np.int64(0), slice(1, None), slice(-2, 9), slice(2, 1)])
def test_csr_rows_are_matrices(key):
    rows = stored("csr")[key]
    assert rows.stype == "csr"
    check(rows, DENSE[key].reshape(-1, 3))


@STYPES
def test_arithmetic_stays_sparse_where_it_can(stype):
    a = stored(stype)
    for result, expected in (a + a, 2 * DENSE), (a * a - a, DENSE**2 - DENSE), (-a / 2, DENSE / -2):
        assert result.stype == stype
        check(result, expected)


@pytest.mark.parametrize(
    ("action", "error", "says"),
    [
        (lambda: csr_matrix(([1], [0], [])), ValueError, "indptr not empty"),
        (lambda: csr_matrix(([], [], [0])), ValueError, "pass shape"),
        (lambda: csr_matrix(([1], ([5], [0])), shape=(2, 2)), ValueError, "row 5 is out of range"),
        (lambda: csr_matrix(DENSE, shape=(2, 2)), ValueError, "shape is"),
        (lambda: row_sparse_array(([1], [0], [0])), ValueError, "must be"),
        (lambda: nd.sparse.array(DENSE), ValueError, "expected a sparse array"),
        (lambda: nd.ones(3).tostype("csr"), mx.MXNetError, "cannot have csr storage"),
        (lambda: nd.ones(3).tostype("coo"), ValueError, "not a storage type"),
        (lambda: stored("csr").reshape(9), mx.MXNetError, "needs a dense array"),
        (lambda: stored("csr")[3], IndexError, "3"),
        (lambda: stored("csr")[::2], ValueError, "run of rows"),
        (lambda: stored("row_sparse")[0], ValueError, "retain"),
        (lambda: stored("row_sparse").__setitem__(0, 1), ValueError, "as a whole"),
    ],
)
def test_refusals(action, error, says):
    with pytest.raises(error, match=says):
        action()


def test_entries_out_of_order_are_sorted_and_summed_but_reported():
    array = row_sparse_array(([[1], [2], [4]], [2, 0, 2]), shape=(3, 1))
    check(array, [[2], [0], [5]])
    array.check_format(full_check=False)
    with pytest.raises(mx.MXNetError, match="ascending"):
        array.check_format()


INDICES = st.lists(st.one_of(st.integers(-1, 4), st.sampled_from([2**40, -(2**62)])), min_size=1, max_size=5)


@given(INDICES, INDICES)
def test_any_indices_give_an_answer_or_an_error(indices, indptr):
    matrix = csr_matrix((np.ones(len(indices), "float32"), indices, [0, *indptr]), shape=(len(indptr), 4))
    table = row_sparse_array((np.ones((len(indices), 4), "float32"), indices), shape=(4, 4))
    inside = all(0 <= index < 4 for index in indices)
    rising = [0, *indptr] == sorted([0, *indptr]) and indptr[-1] == len(indices)
    for array, valid, total in (matrix, inside and rising, len(indices)), (table, inside, 4 * len(indices)):
        for use in lambda a: a.copy(), lambda a: nd.dot(a.tostype("csr"), nd.eye(4)), abs, round_trip:
            if valid:
                assert use(array).asnumpy().sum() == total
            else:
                with pytest.raises(mx.MXNetError, match="invalid parts"):
                    use(array).asnumpy()


def round_trip(array):
    return pickle.loads(pickle.dumps(array))


def test_files_are_mxnets(tmp_path):
    nd.save(tmp_path / "arrays", [stored("csr"), stored("row_sparse")])
    assert (tmp_path / "arrays").read_bytes() == SAVED_BY_MXNET[:36] + b"\x03" + SAVED_BY_MXNET[37:]
    for array, cls in zip(nd.load_frombuffer(SAVED_BY_MXNET), [CSRNDArray, RowSparseNDArray], strict=True):
        assert type(array) is cls
        check(array, DENSE, "float32")


@STYPES
@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_pickles(stype, dtype):
    for array in stored(stype, dtype), nd.zeros((2, 3), dtype=dtype, stype=stype):
        again = round_trip(array)
        assert type(again) is type(array)
        check(again, array, dtype)


def test_a_damaged_file_is_refused_or_gives_valid_arrays():
    for at in range(24, len(SAVED_BY_MXNET)):
        with pytest.raises(FormatError):
            nd.load_frombuffer(SAVED_BY_MXNET[:at])
        try:
            arrays = nd.load_frombuffer(SAVED_BY_MXNET[:at] + b"\xf7" + SAVED_BY_MXNET[at + 1 :])
        except FormatError:
            continue
        for array in arrays:
            array.handle.tensor.check()
