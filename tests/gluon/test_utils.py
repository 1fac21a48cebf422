import numpy as np
import pytest

import mxnet as mx
from mxnet import nd
from mxnet.gluon import utils
from tests.helpers import check


@pytest.mark.parametrize("axis", [0, 1])
def test_uneven_slices_are_those_of_numpy(axis):
    values, contexts = np.arange(35).reshape(5, 7), [mx.cpu(n) for n in range(3)]
    with pytest.raises(ValueError, match="even_split"):
        utils.split_and_load(values, contexts, axis)
    parts = utils.split_and_load(values, contexts, axis, even_split=False)
    assert [part.context for part in parts] == contexts
    for part, expected in zip(parts, np.array_split(values, 3, axis), strict=True):
        check(part, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("max_norm", "scale"), [(5, 0.01), (600, 1)])
@pytest.mark.parametrize("check_isfinite", [False, True])
def test_clipping_scales_in_place(dtype, max_norm, scale, check_isfinite):
    arrays = [nd.array([[300]], dtype=dtype), nd.array([400], mx.cpu(1), dtype)]
    check(utils.clip_global_norm(arrays, max_norm, check_isfinite), 500 if check_isfinite else [500])
    check(arrays[0], [[300 * scale]], dtype)
    check(arrays[1], [400 * scale], dtype)


def test_an_infinite_norm_warns():
    with pytest.warns(UserWarning, match="nan or inf"):
        utils.clip_global_norm([nd.array([np.inf])], 1)


def test_what_is_known_depends_on_the_shape_mode():
    shapes = None, (), (2, 0), (2, 3)
    assert [utils.shape_is_known(shape) for shape in shapes] == [False, False, False, True]
    with mx.np_shape(True):
        assert [utils.shape_is_known(shape) for shape in (*shapes, (-1,))] == [False, True, True, True, False]
