"""`array[key]` and `array[key] = value` against NumPy, and what all lookups promise of their gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import mxnet as mx
from mxnet import autograd, nd
from relight._core.ops import plan
from tests.helpers import check, grad_of, leaf

s_ = np.s_
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)


@st.composite
def arrays_and_keys(draw):
    shape = draw(hnp.array_shapes(min_dims=1, max_dims=4, max_side=4))
    block, key = draw(st.sampled_from([None, None, (3,), (2, 1), (2, 3)])), []
    for size in shape:
        inside, bound = st.integers(-size, size - 1), st.none() | st.integers(-6, 6)
        choices = [inside, inside.map(np.int32), st.just(slice(None))]
        choices.append(st.builds(slice, bound, bound, st.sampled_from([None, 1, 2, -1, -3])))
        if block:
            indices = hnp.arrays(np.int64, st.sampled_from([block, block[-1:]]), elements=inside)
            choices += [indices, indices.map(np.ndarray.tolist)]
        key.append(draw(st.one_of(choices)))
    start = draw(st.integers(0, len(key)))
    stop = draw(st.integers(start, len(key)))
    if stop > start:
        key[start:stop] = [] if stop == len(key) and draw(st.booleans()) else [...]
    for _ in range(draw(st.integers(0, 2))):
        key.insert(draw(st.integers(0, len(key))), None)
    values = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    ours = [nd.array(k) if isinstance(k, np.ndarray) and draw(st.booleans()) else k for k in key]
    return values, tuple(key), ours[0] if len(ours) == 1 else tuple(ours)


def uneven(shape):
    return -1 - np.arange(np.prod(shape, dtype=int), dtype="float32").reshape(shape)


@seeded
@given(arrays_and_keys())
def test_reading_and_its_gradient_match_numpy(case):
    values, key, ours = case
    want = np.atleast_1d(values[key])
    check(nd.array(values)[ours], want)
    head, total = uneven(want.shape), np.zeros(values.size)
    np.add.at(total, want.astype(int), head)
    check(grad_of(lambda x: x[ours], values, head), total.reshape(values.shape))


@seeded
@given(arrays_and_keys(), st.sampled_from(["float32", "int64", "float16"]), st.integers(0, 4), st.integers(0, 2))
def test_writing_matches_numpy(case, dtype, dropped, form):
    values, key, ours = case
    x, new = nd.array(values, dtype=dtype), uneven(values[key].shape[dropped:])
    version = x.handle.storage.version
    x[ours] = [new, nd.array(new), new.tolist() if new.size else new][form]
    values[key] = new
    check(x, values, dtype)
    assert x.handle.storage.version != version


@seeded
@given(arrays_and_keys(), st.integers(0, 2))
def test_a_recorded_value_keeps_its_gradient_in_a_fresh_array(case, dropped):
    values, key, ours = case
    shape = values[key].shape[dropped:]
    source, x = leaf(np.ones(shape or 1)), nd.array(values)
    with autograd.record():
        x[ours] = source
    x.backward(nd.array(uneven(values.shape)))
    origins = np.full(values.shape, -1)
    origins[key] = np.arange(source.size).reshape(shape)
    want = np.bincount(origins[origins >= 0], uneven(values.shape)[origins >= 0], source.size)
    check(source.grad, want.reshape(source.shape))


@pytest.mark.parametrize("recording", [False, True])
def test_contiguous_selections_are_views_and_the_rest_are_copies(recording):
    views = [s_[1], s_[1:3], s_[:], s_[1, 1:3], s_[1, 2], s_[None], s_[...], s_[1:2:5], s_[1:0:-1]]
    for at, key in enumerate([*views, s_[:, 1], s_[:, 1:3], s_[::2], s_[::-1], [1], range(3)]):
        x = nd.zeros((3, 4))
        with autograd.record() if recording else autograd.pause():
            part = x[key]
        part[:] = 1
        assert x.asnumpy().any() == (at < len(views)), key


def test_one_element_has_shape_one_unless_shapes_are_numpys():
    v = nd.arange(3)
    assert v[0].shape == nd.ones((2, 2))[1, 1].shape == (1,)
    with mx.np_shape():
        assert v[0].shape == v[0][()].shape == v[0][:].shape == ()
        v[0][()] = 5
    check(v, [5, 1, 2])


def test_booleans_and_floats_in_a_key_are_positions():
    check(nd.arange(3)[[True, False, 2.5]], [1, 0, 2])
    check(nd.arange(3)[np.array([True, False, True])], [1, 0, 1])


@pytest.mark.parametrize(
    ("key", "error"),
    [
        *((key, IndexError) for key in (3, -4, (0, 4), [0, 3], s_[:, [-5]], (0, 0, 0), (..., ...), ["a"])),
        *((key, ValueError) for key in (1.0, "a", s_[::0], ([0, 1], [0, 1, 2]))),
        (s_[1.0:], TypeError),
    ],
)
def test_bad_keys_are_refused_before_anything_is_written(key, error):
    x = nd.zeros((3, 4))
    with pytest.raises(error):
        x[key]
    with pytest.raises(error):
        x[key] = 1
    assert not x.asnumpy().any()


@pytest.mark.parametrize("key", [s_[:], s_[0], s_[:, 1:3], s_[[0, 1]]])
def test_bad_values_are_refused(key):
    for value, error in [(np.ones(5), ValueError), (nd.ones((4, 4)), ValueError), ("1", TypeError), (None, TypeError)]:
        with pytest.raises(error):
            nd.zeros((3, 4))[key] = value


@pytest.mark.parametrize("key", [s_[1, 0], s_[:, 0], s_[[1], 0]])
@pytest.mark.parametrize(
    ("dtype", "value", "want"),
    [("int32", 2**24 + 1, 2**24 + 1), ("int64", 2**60 + 1, 2**60 + 1), ("uint8", -1, 255), ("int32", -2.7, -2)],
)
def test_values_are_cast_as_in_c(key, dtype, value, want):
    for form in (value, [value], nd.array([value], dtype=type(value))):
        x = nd.zeros((2, 2), dtype=dtype)
        x[key] = form
        assert x.asnumpy().tolist()[1] == [want, 0]


def test_a_value_may_add_leading_axes_or_leave_out_new_ones():
    x = nd.zeros((2, 3))
    x[:, None] = uneven((2, 3))
    x[0] = nd.ones((1, 1, 3))
    check(x, [[1, 1, 1], [-4, -5, -6]])


def test_lists_may_hold_arrays():
    v, x = leaf([1, 2]), nd.zeros((3, 2))
    x[:, :1] = [v[1], v[1], v[0]]
    check(x, [[2, 0], [2, 0], [1, 0]])
    with autograd.record():
        x[1:] = [v, (v[1], 7)]
    x.backward()
    check(x, [[2, 0], [1, 2], [2, 7]])
    check(v.grad, [1, 2])


@pytest.mark.parametrize(
    ("target", "source"), [(s_[1:], s_[:-1]), (s_[::-1], s_[:]), (s_[1::2], s_[:3]), ([5, 4, 3, 2, 1, 0], s_[:])]
)
def test_overlapping_assignment_copies_first(target, source):
    x, want = nd.arange(6), np.arange(6)
    x[target] = x[source]
    want[target] = want[source].copy()
    check(x, want)


def test_only_constants_can_be_written_while_recording():
    x, mask = leaf([1, 2, 3]), nd.zeros(3)
    with autograd.record():
        mask[0], mask[[2]] = 4, nd.ones(1)
        y = x * mask
        for array in (x, y, mask):
            for key in (s_[:], s_[::2], [0]):
                with pytest.raises(mx.MXNetError, match="in place"):
                    array[key] = 0
    y.backward()
    check(x.grad, [4, 0, 1])


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_assignment_does_not_copy_the_array(dtype):
    x = nd.zeros((1000, 1000), dtype=dtype)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True, acc_events=True
    ) as run:
        x[5], x[:, 3], x[:, 4], x[[1, 7], 2] = 1, 2, x[5], 3
    assert max(event.cpu_memory_usage for event in run.events()) < x.size // 10
    check(x[7, :6], [0, 0, 3, 2, 1, 0])


def test_ever_new_indices_make_no_plans(monkeypatch):
    x, row = nd.zeros((9, 2)), nd.ones(2)
    monkeypatch.setattr(plan.Plan, "__init__", lambda *_: pytest.fail("a plan was made"))
    for i in range(8):
        x[i], x[i + 1 :] = row, i
        x[i:][:] = x[i]
    check(x, np.ones((9, 2)))


LOOKUPS = {
    "take": lambda x, i: nd.take(x, i),
    "Embedding": lambda x, i: nd.Embedding(i, x, input_dim=x.shape[0], output_dim=x.shape[1]),
    "gather_nd": lambda x, i: nd.gather_nd(x, i[None]),
    "key": lambda x, i: x[i],
}


@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
@pytest.mark.parametrize(
    ("dtype", "terms", "total"),
    [("int64", [2**60 + 1, -(2**59), 7], 2**59 + 8), ("float16", [1] * 6000, 6000), ("int8", [100, -90, 5], 15)],
    ids=["int64", "float16", "int8"],
)
def test_gradients_add_exactly_over_repeats(lookup, dtype, terms, total):
    grad = grad_of(lambda x: lookup(x, nd.zeros(len(terms))), [[1], [1]], np.array(terms)[:, None], dtype)
    assert grad.asnumpy().tolist() == [[total], [0]]


@pytest.mark.parametrize("width", [1, 3, 64])
def test_sums_do_not_depend_on_the_number_of_threads(width):
    rng, threads, found = np.random.RandomState(0), torch.get_num_threads(), []
    terms, indices = nd.array(rng.randn(40000, width)), nd.array(rng.randint(0, 50, (1, 40000)))
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(nd._internal._backward_gather_nd(terms, indices, shape=(50, width)).asnumpy())
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_array_equal(*found)


def test_a_sparse_embedding_gradient_has_the_dense_values():
    def embed(weight):
        return nd.Embedding(nd.array([1]), weight, input_dim=2, output_dim=1, sparse_grad=True)

    check(embed(nd.array([[3], [4]])), [[4]])
    check(grad_of(embed, [[3], [4]]), [[0], [1]])


@pytest.mark.parametrize("key", [s_[1:2, 1:], s_[1:, :], s_[:, 1:], s_[::2, :], s_[:1, ::-1]])
def test_a_view_can_be_told_from_its_slices(key):
    assert nd.NDArray._basic_indexing_slice_is_contiguous(key, (3, 4)) == np.zeros((3, 4))[key].flags.c_contiguous
