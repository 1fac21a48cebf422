"""Without legacy mode, an array of one element that is read back serves as a number."""

import copy
import io
import math
import pickle

import numpy as np
import pytest

import mxnet as mx
from singa import tensor

READERS = {
    "nd": lambda values: mx.nd.array(values).asnumpy(),
    "np": lambda values: mx.np.array(values).asnumpy(),
    "singa": lambda values: tensor.to_numpy(tensor.from_numpy(np.float32(values))),
}


@pytest.fixture(params=READERS.values(), ids=READERS)
def read(request):
    return request.param


@pytest.mark.parametrize("values", [[1.5], [[1.5]]])
def test_it_is_a_number(read, values):
    loss = read(values)
    assert (float(loss), int(loss), math.sqrt(loss + 2.5), "%.2f" % loss) == (1.5, 1, 2, "1.50")  # noqa: UP031
    assert np.__version__ < "2" or f"{loss:.2f}" == "1.50"


def test_so_is_a_running_mean(read):
    total = 0
    for value in 1, 2:
        total += read([value])
    assert float(total / 2) == float(np.abs(-total) * 0.5) == 1.5


def test_it_is_otherwise_a_plain_array(read):
    ours, plain = read([1.5]), np.float32([1.5])
    assert (repr(ours), str(ours), f"{ours}") == (repr(plain), str(plain), str(plain))
    for use in np.sum, np.mean, np.max, np.argmax, np.any, lambda a: a[0], lambda a: a * np.ones(2), lambda a: a @ a:
        assert type(use(ours)) is type(use(plain)) and np.array_equal(use(ours), use(plain))
    assert isinstance(ours.squeeze(), np.ndarray) and float(copy.deepcopy(ours)) == 1.5
    assert type(read([1, 2])) is np.ndarray
    with pytest.raises(TypeError):
        float(ours.repeat(2))


def test_it_is_saved_as_a_plain_array(read):
    ours, plain = read([1.5]), np.float32([1.5])
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.dumps(ours, protocol) == pickle.dumps(plain, protocol)
    files = io.BytesIO(), io.BytesIO()
    for file, array in zip(files, (ours, plain), strict=True):
        np.save(file, array)
    assert files[0].getvalue() == files[1].getvalue()
