import collections
import contextlib
import functools
import os
import pickle
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from relight._core.types.errors import FormatError
from relight._formats.mxnet.pickles import Allowed, read_pickle, write_pickle
from tests.helpers import assert_identical


class Box:
    def __init__(self, contents):
        self.contents = contents


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def read(data):
    return read_pickle(data, lambda module, name: Allowed(lambda: object.__new__(Box)) if name == "Box" else None)


PLAIN = {
    0: (None, True, -1, 2**70, 0.5, "é"),
    ("a", 1): [b"", b"\xff", bytearray(b"\0\x80"), (), collections.OrderedDict(k=1)],
    "numpy": [np.float32(0.25), np.int64(3), np.float16],
}


@pytest.mark.parametrize("protocol", range(6))
def test_every_protocol(protocol):
    assert read(pickle.dumps(Box(PLAIN), protocol)).contents == PLAIN


@pytest.mark.parametrize("protocol", range(5))
def test_numpy_arrays(protocol):
    array = np.arange(6, dtype=">i2").reshape(2, 3).T
    assert read(pickle.dumps(array, protocol)).tolist() == array.tolist()


def test_numpy_scalars_are_written_without_numpy():
    data = write_pickle([np.float64(0.1), np.int32(2), np.True_])
    assert b"numpy" not in data
    assert read(data) == pickle.loads(data) == [0.1, 2, True]


def test_numpy_arrays_are_written_with_names_that_every_numpy_has():
    array = np.arange(6, dtype="float32").reshape(2, 3).T
    data = write_pickle(array)
    assert b"core" not in data
    for found in read(data), pickle.loads(data):
        assert_identical(found, array)


def test_no_function_runs(tmp_path):
    with pytest.raises(FormatError, match="mkdir, which is not allowed"):
        read(pickle.dumps(Calls(os.mkdir, str(tmp_path / "made"))))
    assert not (tmp_path / "made").exists()


def test_a_large_memo_index_costs_nothing():
    assert read(b"K\x07r\xff\xff\xff\x7f.") == 7


def test_the_bytes_of_an_array_are_dropped_once_it_is_built():
    data = pickle.dumps([np.full(100_000, number, np.uint8) for number in range(20)], 4)
    tracemalloc.start()
    try:
        assert read(data)[7][0] == 7
        assert tracemalloc.get_traced_memory()[1] < 1.3 * len(data)
    finally:
        tracemalloc.stop()


BLOCK = bytes(1000)
REFUSED = {
    "empty": (b"", "empty"),
    "web page": (b"<html>", "web page"),
    "false length": (b"\x8e" + (2**60).to_bytes(8, "little") + b"x", "cut short"),
    "bytearray of a size": (pickle.dumps(Calls(bytearray, 2**40)), "arguments that are not allowed"),
    "array of a size": (pickle.dumps(Calls(np.ndarray, (2**40,))), "arguments that are not allowed"),
    "array of objects": (pickle.dumps(np.array([None]), 4), "arguments that are not allowed"),
    "constructor": (pickle.dumps(Calls(Box, 1)), "arguments that are not allowed"),
    "deque of a range": (pickle.dumps(Calls(collections.deque, range(2**60))), "arguments that are not allowed"),
    "attribute of a value": (pickle.dumps(Calls(getattr, Box(1), "__class__")), "Box.__class__, which is not"),
    "method of a path": (pickle.dumps(Path("a").unlink), "unlink, which is not allowed"),
    "getattr as a value": (pickle.dumps(functools.partial(getattr, 1)), "getattr, which is not allowed"),
    "attributes on a logger": (b"clogging\ngetLogger\n)R}b.", "cannot be given a state"),
    "attributes on a class": (b"cm\nBox\n}b.", "cannot be given a state"),
    "many copies": (pickle.dumps([Calls(bytearray, BLOCK) for _ in range(100)]), "far larger"),
    "doubling": (pickle.dumps(functools.reduce(lambda pair, _: (pair, pair), range(40), ())), "far larger"),
    "deep key": (b"})" + b"\x85" * 100_000 + b"Ns.", "nested"),
    "contains itself": (b"]q\0h\0a" + b"\x80\x02" * 50 + b".", "contain themselves"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    data, message = REFUSED[name]
    with pytest.raises(FormatError, match=message):
        read(data)


def test_damage_raises_only_format_errors():
    data, chance = pickle.dumps(Box([PLAIN, np.eye(2)]), 4), random.Random(0)
    for size in range(len(data)):
        with pytest.raises(FormatError):
            read(data[:size])
        with contextlib.suppress(FormatError):
            read(data[:size] + chance.randbytes(1) + data[size + 1 :])
