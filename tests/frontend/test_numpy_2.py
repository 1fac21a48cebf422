"""What programs got from MXNet beside NumPy 1, they get beside NumPy 2."""

import json
import pickle

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd
from tests.helpers import check


@pytest.mark.parametrize("module", ["ndarray", "symbol"])
def test_a_star_import_leaves_np_alone(module):
    scope = {"np": np, "npx": None}
    exec(f"from mxnet.{module} import *", scope)
    assert scope["np"] is np and scope["npx"] is None and getattr(mx, module).np.__name__ == f"mxnet.{module}.numpy"


@pytest.mark.parametrize("make", [nd.array, mx.np.array])
def test_a_number_that_does_not_fit_wraps_round(make):
    check(make([[1, -1, 256]], dtype="uint8"), [[1, 255, 0]], "uint8")
    check(make([2**31], dtype="int32"), [-(2**31)], "int32")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_sum_of_losses_is_a_python_float(dtype):
    total = 0
    for _ in range(3):
        total += nd.array([30000], dtype=dtype).asscalar()
    assert json.dumps(total / 2) == "45000.0"


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "int32"])
def test_a_scalar_is_otherwise_numpys(dtype):
    scalar = nd.array([100], dtype=dtype).asscalar()
    assert isinstance(scalar, np.dtype(dtype).type) and scalar.dtype == dtype and hash(scalar) == hash(100)
    assert scalar * 1000 == 1000 * scalar == 100_000 and 250 - scalar == 150 and 2 ** (scalar // 50) == 4
    assert (scalar - scalar).dtype == (scalar * np.ones(2, dtype)).dtype == (np.ones(2, dtype) * scalar).dtype == dtype
    assert abs(+scalar) * 1000 == round(scalar, 1) * 1000 == 100_000 and (dtype[0] == "f" or scalar << 8 == 25600)
    assert pickle.loads(pickle.dumps(scalar)) == scalar and repr([scalar]) in ("[100]", "[100.0]")
    check(scalar * nd.ones(2), [100, 100])
    check(nd.ones(2) + scalar, [101, 101])
