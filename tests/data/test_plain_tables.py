"""Blocks of text that are converted at once, against the same text read row by row."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mxnet as mx
from relight._formats.data import text
from relight._kernels.native import abi

pytestmark = pytest.mark.skipif(abi.library() is None, reason="there is no native library")
SETTINGS = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture], derandomize=True)

SOUND = "0 1 2 -0 +1 0.5 .5 5. -1.25e2 1E-3 nan -inf Infinity 1e400 1e-400 9007199254740993 007".split()
ODD = ["", " ", *"- . e1 1e 1e+ 1_0 0x1 nan(1) infx 1,5 1:2 #N/A 1.2.3 --1 é \0 \x0c \ufeff".split(" ")]
NUMBERS = st.sampled_from(SOUND * 20 + ODD)
ENDS = st.sampled_from(["\n"] * 12 + ["\r\n", "\r", " \n", "\t\n", "\n\n", "\n ", "\n\t", " # a\n", "\n#a\n", ",\n"])


def outcome(make):
    """Return the batches of two epochs, and the error that ended them if there was one."""
    found = []
    try:
        batches = make()
        for _ in range(2):
            found += [(each.data[0].asnumpy(), each.label[0].asnumpy(), each.index, each.pad) for each in batches]
            batches.reset()
    except (mx.MXNetError, UserWarning) as error:
        found.append(str(error))
    return found


def check_against_rows(make, block):
    with mock.patch.object(text, "_BLOCK", block):
        found = outcome(make)
    with mock.patch.object(abi, "library", lambda: None):
        np.testing.assert_equal(found, outcome(make))


@SETTINGS
@given(
    rows=st.lists(st.tuples(st.lists(NUMBERS, min_size=2, max_size=2), ENDS), max_size=8),
    separator=st.sampled_from([",", ", ", " ,\t", ";", "\t", " \t", " ", "  ", "|"]),
    header=st.booleans(),
    dtype=st.sampled_from(["float32", "float64", "int32"]),
    block=st.sampled_from([1, 10, 1000]),
)
def test_csv(put, rows, separator, header, dtype, block):
    path = put("".join(separator.join(row) + end for row, end in [("ab", "\n")] * header + rows))
    check_against_rows(lambda: mx.io.CSVIter(data_csv=path, data_shape=2, batch_size=3, dtype=dtype), block)


ENTRIES = st.lists(st.tuples(st.integers(0, 40), NUMBERS), max_size=3).map(sorted)
FORMS = st.sampled_from([" {}:{}"] * 60 + ["\t{}:{}", " {}: {}", " {} :{}", " {}.0:{}", " {} {}", ":{}:{}", " -{}:{}"])


@pytest.mark.filterwarnings("ignore:overflow")
@SETTINGS
@given(
    rows=st.lists(st.tuples(NUMBERS, ENTRIES, FORMS, ENDS), max_size=8),
    parts=st.sampled_from([(1, 0), (2, 0), (3, 1), (3, 2)]),
    rounds=st.booleans(),
    block=st.sampled_from([1, 20, 1000]),
)
def test_libsvm(put, rows, parts, rounds, block):
    path = put("".join(label + "".join(form.format(*each) for each in row) + end for label, row, form, end in rows))
    more = {"num_parts": parts[0], "part_index": parts[1], "round_batch": rounds}
    check_against_rows(lambda: mx.io.LibSVMIter(data_libsvm=path, data_shape=40, batch_size=3, **more), block)


def test_numbers_are_rounded_correctly():
    rng = np.random.default_rng(0)
    values = rng.standard_normal(2000) * 10.0 ** rng.integers(-30, 30, 2000)
    forms = "%r %.18e %.5f %g %.15g %.16g %.25f %d".split()
    fields = [*(form % value for form in forms for value in values.tolist()), "18446744073709551617", "4.9e-324"]
    numbers, _ = text.plain_numbers(",".join(fields), ",")
    assert numbers.tobytes() == np.array([*map(float, fields)]).tobytes()


@pytest.mark.parametrize("size", [1, 3, 7, 25])
@pytest.mark.parametrize("rounds", [False, True])
def test_batches_are_cut_across_blocks(put, monkeypatch, size, rounds):
    monkeypatch.setattr(text, "_BLOCK", 6)
    path = put("".join(f"{row}\n" for row in range(10)))
    batches = list(mx.io.CSVIter(data_csv=path, label_csv=path, data_shape=1, batch_size=size, round_batch=rounds))
    assert [row for batch in batches for row in batch.index][:10] == [*range(10)]
    for batch in batches:
        assert batch.data[0].asnumpy().ravel().tolist() == batch.label[0].asnumpy().tolist() == batch.index.tolist()
