import copy
import inspect
import pickle

import numpy as np
import pytest
import torch

import mxnet as mx
from mxnet import nd
from tests.helpers import check


def test_arrays_are_float32_unless_the_source_is_an_ndarray():
    for source in ([1, 0], [True, False], np.array([1, 0]), np.array([1.0, 0.0]), range(1, -1, -1)):
        check(nd.array(source), [1, 0], "float32")
    check(nd.array(nd.array([1, 0], dtype="int32")), [1, 0], "int32")
    assert nd.zeros(1).dtype is np.float32


def test_numpy_conversions_copy_in_both_directions():
    source = np.ones(2, dtype="float32")
    x = nd.array(source)
    source[0] = 5
    out = x.asnumpy()
    out[1] = 6
    x += 1
    check(x, [2, 2])
    check(out, [1, 6])
    check(np.asarray(x), [2, 2], "float32")
    check(nd.array([x, x]), [[2, 2], [2, 2]])


def test_from_numpy_shares_memory():
    source = np.arange(4.0)
    shared = nd.from_numpy(source)
    shared += 1
    check(source, [1, 2, 3, 4])
    assert not source.flags.writeable
    with pytest.raises(ValueError, match="contiguous"):
        nd.from_numpy(np.ones((2, 3)).T)


def test_bfloat16_goes_through_numpy_as_its_bits():
    x = nd.array([1, -2.5], dtype="bfloat16")
    assert x.asnumpy().view(np.uint16).tolist() == [0x3F80, 0xC020]
    check(nd.array(x.asnumpy(), dtype=x.dtype).astype("float32"), [1, -2.5])
    assert "-2.5" in repr(x)


def test_scalar_results_have_shape_one():
    x = nd.array([3, 4])
    for result, value in (x.sum(), 7), (x.max(axis=0), 4), (x.norm(), 5), (nd.dot(x, x), 25):
        check(result, [value])
    assert isinstance(x.sum().asscalar(), np.float32)
    with pytest.raises(ValueError, match="one element"):
        x.asscalar()


@pytest.mark.parametrize("number", [2, 2.0, np.float32(2), np.int64(2)])
def test_arithmetic_with_numbers_on_either_side(number):
    x = nd.array([1, 4])
    check(number - x, [1, -2], "float32")
    check(number / x, [2, 0.5])
    check(number**x, [2, 16])
    check(number % x, [0, 2])
    check(number < x, [0, 1])
    check(nd.maximum(number, x), [2, 4])
    check(nd.lesser_equal(lhs=number, rhs=x), [0, 1])
    assert nd.add(number, 3) == 5


def test_integers_keep_every_digit():
    x = nd.array([2**60 + 1, -7], dtype="int64")
    assert (x + 2).asnumpy().tolist() == [2**60 + 3, -5]
    assert (x / 2).asnumpy().tolist() == [2**59, -3]
    assert x.clip(-1, 2.0**62).asnumpy().tolist() == [2**60 + 1, -1]


def test_the_smallest_integer_can_be_divided_by_minus_one():
    smallest, minus_one = nd.array([-(2**31)], dtype="int32"), nd.array([-1], dtype="int32")
    check(smallest / minus_one, [-(2**31)])
    check(smallest % minus_one, [0])


def test_the_sign_of_a_zero_operand_matters():
    assert [(nd.ones(1) / zero).asscalar() for zero in (0.0, -0.0, 0.0)] == [np.inf, -np.inf, np.inf]


def test_in_place_arithmetic_reaches_views_and_reads_before_it_writes():
    x = nd.arange(4)
    view = x.reshape(2, 2)
    view *= 2
    check(x, [0, 2, 4, 6])
    tail = x[1:]
    tail += x[:-1]
    check(x, [0, 2, 6, 10])
    with pytest.raises(mx.MXNetError, match="out has shape"):
        x += nd.ones((2, 4))


def test_which_methods_return_views():
    x = nd.zeros((2, 1, 3))
    views = [x.reshape(6), x.detach(), x.flatten(inplace=True), x.expand_dims(0, inplace=True), x.squeeze(inplace=True)]
    copies = [nd.reshape(x, (6,)), x.T, x.flatten(), x.expand_dims(0), x.astype("float32"), x.copy(), x.split(1)]
    x += 1
    assert [array.sum().asscalar() for array in views + copies] == [6] * len(views) + [0] * len(copies)
    assert x.astype("float32", copy=False) is x
    assert x.as_in_context(mx.cpu()) is x


def test_reshape_refuses_to_drop_elements():
    with pytest.raises(ValueError, match="8 elements"):
        nd.arange(8).reshape((2, 3))


def test_out_is_written_and_returned():
    x, out = nd.array([[1, 2], [3, 4]]), nd.zeros((2, 2))
    assert nd.transpose(x, out=out) is out
    check(nd.transpose(out, out=out), x)
    parts = [nd.zeros((2, 1)), nd.zeros((2, 1))]
    nd.split(x, 2, out=parts)
    check(parts[1], [[2], [4]])
    check(x.copyto(nd.zeros((2, 2), dtype="int32")), x, "int32")


def test_creation():
    check(nd.full((2,), 7, dtype="int8"), [7, 7], "int8")
    check(nd.arange(1, 3, repeat=2), [1, 1, 2, 2])
    check(nd.eye(2, k=1), [[0, 1], [0, 0]])
    check(nd.linspace(0, 1, 3), [0, 0.5, 1])
    assert nd.arange(2, dtype=None).dtype is nd.linspace(0, 1, 2, dtype=None).dtype is np.float64
    check(nd.concatenate([nd.ones(1), nd.zeros(2)]), [1, 0, 0])
    assert nd.moveaxis(nd.empty((2, 3, 4)), [0, 1], [-1, 0]).shape == (3, 4, 2)
    assert nd.ones(3).broadcast_to((2, 3)).shape == (2, 3)


def test_contexts():
    with mx.cpu(2):
        x = nd.ones(2)
        assert nd.array([1]).context == mx.current_context() == mx.cpu(2)
    assert (x + nd.ones(2)).context == mx.cpu(2)
    assert x.copyto(mx.cpu(1)).context == mx.cpu(1)
    assert repr(x) == "\n[1. 1.]\n<NDArray 2 @cpu(2)>"
    with pytest.raises(mx.MXNetError, match=r"gpu\(99\) does not exist"):
        nd.ones(1, ctx=mx.gpu(99))


def test_np_shape_mode_has_scalars_and_empty_arrays():
    with mx.np_shape():
        assert mx.is_np_shape()
        assert (nd.zeros(()).shape, nd.ones((0, 3)).shape) == ((), (0, 3))
    assert not mx.is_np_shape()
    assert mx.use_np_shape(mx.is_np_shape)()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, copy.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_pickles_are_independent(duplicate):
    x = nd.array([1, 2], dtype="int64")
    twin = duplicate(x)
    x += 1
    check(twin, [1, 2], "int64")


def test_truth():
    assert nd.ones(1)
    assert not nd.zeros((1, 1))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(nd.ones(2))


def test_attributes_may_be_numpy_values_lists_or_text():
    x = nd.ones((2, 3, 4))
    for axis in [np.int64(0), np.int32(2)], np.array([0, 2]), "(0L, 2L)", "[0,2]":
        assert x.sum(axis=axis, keepdims=np.True_).shape == (1, 3, 1)


def test_functions_describe_themselves():
    assert list(inspect.signature(nd.clip).parameters) == ["data", "a_min", "a_max", "out", "name"]
    assert "a_min (a number; required)" in nd.clip.__doc__


def test_an_attribute_without_effect_is_reported():
    with pytest.warns(UserWarning, match="zeros_like takes no attributes, so 'ctx' has no effect"):
        nd.zeros_like(nd.ones(1), ctx=mx.cpu())


@pytest.mark.parametrize(
    ("mistake", "error", "says"),
    [
        (lambda x: x + x.astype("float64"), mx.MXNetError, "rhs is float64, but needs to be float32"),
        (lambda x: x + np.ones(2), TypeError, "not ndarray"),
        (lambda x: nd.exp([1, 2]), TypeError, "must be NDArrays"),
        (lambda x: nd.concat([x, x]), TypeError, r"\*items"),
        (lambda x: nd.dot(x), mx.MXNetError, "takes 2 inputs"),
        (lambda x: nd.exp(x, out=x.astype("int32")), mx.MXNetError, "out is int32"),
        (lambda x: x.astype("complex64"), mx.MXNetError, "not a supported dtype"),
        (lambda x: x.tostype("csr"), ValueError, "cannot have csr storage"),
        (lambda x: nd.zeros((2**40, 2**20)), mx.MXNetError, "allocate"),
        (lambda x: nd.array(None), TypeError, "None"),
        (lambda x: nd.NDArray(x.handle, writable=False).__iadd__(1), ValueError, "read-only"),
    ],
)
def test_mistakes_get_an_error_that_names_the_cause(mistake, error, says):
    with pytest.raises(error, match=says):
        mistake(nd.ones(2))


def test_an_array_stands_for_its_dtype():
    labels = nd.ones(2, dtype="int32")
    assert nd.ones(3).astype(labels, copy=False).dtype == np.int32


def test_untyped_zeros_fill_an_array_of_any_type():
    target = nd.ones(2, dtype="float64")
    check(nd._internal._zeros_without_dtype(shape=(2,), out=target), [0, 0], "float64")


@pytest.mark.parametrize("library", [nd, mx.np])
def test_other_libraries_take_an_array_by_dlpack(library):
    x = library.arange(3)
    assert np.from_dlpack(x).tolist() == [0, 1, 2]
    torch.from_dlpack(x)[0] = 5
    torch.from_dlpack(x, copy=True)[1] = 6
    assert x.asnumpy().tolist() == nd.from_dlpack(x).asnumpy().tolist() == [5, 1, 2]
    with pytest.raises(mx.MXNetError, match="dense"):
        np.from_dlpack(nd.ones((2, 2)).tostype("csr"))
