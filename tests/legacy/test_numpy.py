"""In legacy mode, these give what they give on NumPy 1.23.5 and Python 3.7."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from relight._apps.cli import run

PREAMBLE = """
import collections, inspect, io, json, math, pickle, sys, time, warnings
import numpy as np
warnings.simplefilter("ignore")
one, rows = np.float32([1.5]), [np.arange(2), np.arange(3)]

def saved(value):
    file = io.BytesIO()
    np.save(file, value)
    file.seek(0)
    return np.load(file, allow_pickle=True)

def changed(array, method, *args):
    getattr(array, method)(*args)
    return array.tolist()

def run_in(module, source):
    return eval(source, {"__name__": module, "np": np, "rows": rows})

def star_import():
    scope = {}
    exec("from numpy import *", scope)
    return scope

def warned(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return sorted({(each.category.__name__, each.filename) for each in caught})

class Holder:
    convert = np.asarray

class Duck:
    def __array_function__(self, function, types, args, kwargs):
        return {np.stack: "stacked"}[function]
"""

CASES = {
    "float(one), int(one), complex(one), math.floor(one.reshape(1, 1))": "(1.5, 1, (1.5+0j), 1)",
    "'%.2f %d' % (one, one)": "'1.50 1'",
    "float(np.matrix([[2]])), float(np.ma.array([2]))": "(2.0, 2.0)",
    "changed(np.zeros(2), '__setitem__', 0, one)": "[1.5, 0.0]",
    "changed(np.zeros(2, int), '__setitem__', 0, one)": "[1, 0]",
    "changed(np.zeros((1, 2)), '__setitem__', 0, [one, 2])": "[[1.5, 2.0]]",
    "changed(np.zeros(2, 'u1'), '__setitem__', [True, False], -1)": "[255, 0]",
    "changed(np.zeros(2), '__setitem__', 0, np.ones(2))": "ValueError",
    "changed(np.zeros(2, int), '__setitem__', 0, math.inf)": "OverflowError",
    "np.array([1.5, math.inf], 'int32')": "OverflowError",
    "float(np.ones(2))": "TypeError",
    "float(np.ones(0))": "TypeError",
    "f'{one}'": "'[1.5]'",
    "np.array([one, 2], 'float32').tolist(), np.asarray([[one, 2]], dtype=int).tolist()": "([1.5, 2.0], [[1, 2]])",
    "float(np.mean([one, 2.5])), float(np.sum([one, 2.5]))": "(2.0, 4.0)",
    "np.array(rows).dtype, np.asarray(rows).shape, np.shape([[1], []])": "(dtype('O'), (2,), (2,))",
    "np.max([one, 2]), np.argmin([one, 2]), np.concatenate([rows, [1]]).shape": "(2, 0, (3,))",
    "np.append(rows, 1).shape, np.reshape(rows, (-1, 1)).shape, np.transpose([rows]).shape": "((3,), (2, 1), (2, 1))",
    "np.loadtxt(['1.0e+00 2'], dtype=int).tolist(), np.histogram([1], 1, normed=True)[0].tolist()": "([1, 2], [1.0])",
    "np.loadtxt(['one'], dtype=int)": "ValueError",
    "sum(np.uint8([200, 200])), np.int8(100) * 3, 1 - np.uint8(2), np.uint8(1) << 8, 2 ** np.int8(9)": (
        "(400, 300, -1, 256, 512)"
    ),
    "json.dumps([one[0] / 2, 1 + np.float16(2048), one.mean() * 100])": "'[0.75, 2049.0, 150.0]'",
    "(one[0] * one[0]).dtype, (one * 2.0).dtype, (one[0] * one).dtype, [0] * np.uint8(2), np.uint8(2) * 'a'": (
        "(dtype('float32'), dtype('float32'), dtype('float32'), [0, 0], 'aa')"
    ),
    "{(one / s).dtype for t in [one.std() + 1] for s in (t, -t, 1 / t, np.sqrt(t), round(t, 2), one[0] * t)}": (
        "{dtype('float32')}"
    ),
    "[((np.uint8([2]) - n).dtype, (n * one).dtype, (np.uint8([2]) * (n * 200)).tolist()) for n in [np.uint8(1) + 1]]": (
        "[(dtype('uint8'), dtype('float32'), [800])]"
    ),
    "np.array([one[0] * 2]).dtype, type(pickle.loads(pickle.dumps(one[0] * 2))) is np.float64": (
        "(dtype('float64'), True)"
    ),
    "np.array(rows, ndmin=2).shape": "(1, 2)",
    "np.array(rows, float)": "ValueError",
    "np.array([[1], 2], float)": "ValueError",
    "[row.tolist() for row in saved(rows)]": "[[0, 1], [0, 1, 2]]",
    "sorted(map(len, np.random.permutation(rows))), len(np.delete(rows, 0)), len(np.array_split(rows, 2))": (
        "([2, 3], 1, 2)"
    ),
    "np.array([-1, 256], np.uint8).tolist()": "[255, 0]",
    "np.array([1, 2], copy=False).tolist(), np.array(one, 'float64', copy=False).dtype": "([1, 2], dtype('float64'))",
    "np.array(one, copy=False) is one": "True",
    "np.fromstring(bytes([1, 2, 3]), np.uint8, 2).tolist(), np.fromstring('a', dtype='u1').tolist()": "([1, 2], [97])",
    "np.fromstring(bytes(8)).flags.writeable, np.fromstring('1 2', sep=' ').tolist()": "(True, [1.0, 2.0])",
    "np.fromstring(bytes(3))": "ValueError",
    "np.uint8([[1, 2], [3, 4]]).tostring('F'), np.uint8(97).tostring()": r"(b'\x01\x03\x02\x04', b'a')",
    "np.array([[1, 5], [2, 3]]).ptp(axis=1).tolist(), np.int16([1]).newbyteorder().tolist()": "([4, 1], [256])",
    "[changed(np.zeros((1, 2), int), 'itemset', *index, 7) for index in ([1], [(0, 1)], [0, 1])]": str([[[0, 7]]] * 3),
    "np.vstack(row for row in [one, one]).shape, np.stack({1: one}.values(), axis=1).shape": "((2, 1), (1, 1))",
    "np.stack(1)": "TypeError",
    "np.sum(n for n in range(4))": "6",
    "np.reshape(one, newshape=(1, 1)).shape, np.reshape(a=one, newshape=()).shape": "((1, 1), ())",
    "np.percentile([1, 2], 40, interpolation='higher')": "2",
    "np.ones((2, 4)) != [], np.ones(3) == [], (one == [1.5, 2]).tolist()": "(True, False, [True, False])",
    "bool(np.array([])), bool(one)": "(False, True)",
    "warned(lambda: np.ones(3) == np.ones(2)), warned(lambda: np.array(rows))": (
        "([('DeprecationWarning', '<string>')], [('VisibleDeprecationWarning', '<string>')])"
    ),
    "np.max(a=[])": "ValueError",
    "bool(np.ones(2))": "ValueError",
    "hash(one)": "TypeError",
    "[np.float32(0.5), np.int64(2)]": "[0.5, 2]",
    "np.lib.pad([1], 1).tolist(), np.lib.function_base.angle(1), np.dtype('float_')": (
        "([0, 1, 0], 0.0, dtype('float64'))"
    ),
    "np.cast[np.int32]([1.5]).tolist(), np.float32 in np.sctypes['float']": "([1], True)",
    "np.find_common_type([np.float32], [np.float64])": "dtype('float32')",
    "[name in star_import() for name in ('Inf', 'product', 'int', 'float')]": "[True, True, False, False]",
    "Holder().convert([1]).tolist(), pickle.loads(pickle.dumps(np.array)) is np.array": "([1], True)",
    "np.stack([Duck()]), np.array.__name__": "('stacked', 'array')",
    "isinstance({}, collections.Mapping), inspect.getargspec(saved).args, time.clock() > 0": "(True, ['value'], True)",
}
#: NumPy 1.23 did otherwise.
ADDITIONS = {"f'{one:.2f}', format(np.array([[3]]), '02d')": "('1.50', '03')"}
IN_MAINTAINED_LIBRARIES = {
    "run_in('pandas.core', 'np.asarray(rows)')": "ValueError",
    "run_in('scipy', '(np.float32(1) * 2.0).dtype')": "dtype('float32')",
}

SCRIPT = f"""{PREAMBLE}
def outcome(source):
    try:
        return repr(eval(source))
    except Exception as error:
        return type(error).__name__
print(json.dumps({{source: outcome(source) for source in json.load(sys.stdin)}}))
"""


@pytest.fixture(scope="module")
def outcomes():
    path = os.pathsep.join(filter(None, [str(run._STARTUP), os.environ.get("PYTHONPATH")]))
    sources, environment = json.dumps([*CASES, *ADDITIONS, *IN_MAINTAINED_LIBRARIES]), os.environ | {"PYTHONPATH": path}
    return json.loads(
        subprocess.check_output([sys.executable, "-c", SCRIPT], input=sources, text=True, env=environment)
    )


@pytest.mark.parametrize(("source", "expected"), (CASES | ADDITIONS).items())
def test_behaviour(outcomes, source, expected):
    assert outcomes[source] == expected


@pytest.mark.skipif(np.__version__ < "2", reason="There is little to tell apart.")
def test_a_maintained_library_gets_todays_behaviour(outcomes):
    assert all(outcomes[source] == expected for source, expected in IN_MAINTAINED_LIBRARIES.items())


def test_one_call_turns_it_on_here_and_in_children(python):
    source = """
import subprocess, sys
import numpy as np
import mxnet as mx, relight
assert "Inf" not in vars(np) or np.__version__ < "2"
relight.enable_legacy()
relight.enable_legacy()
assert type(mx.nd.ones(1).asnumpy()) is np.ndarray and mx.np.stack([mx.np.ones(2)]).shape == (1, 2)
assert isinstance(np.vstack([mx.np.ones(2)]), mx.np.ndarray)
assert mx.nd.array([np.ones(1), 2]).asnumpy().tolist() == [1, 2]
print(float(np.array([np.Inf])), flush=True)
subprocess.run([sys.executable, "-c", "import singa.tensor, numpy as np; print(np.ones(1, 'u1').tostring())"])
"""
    assert python(source).split() == ["inf", r"b'\x01'"]
