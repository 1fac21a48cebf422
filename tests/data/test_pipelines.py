"""Iterators, augmenters and functions on images give what MXNet gave, also from the same Python and NumPy seeds."""

import numpy as np
import pytest

from tests.data import pipelines


@pytest.mark.parametrize("name", pipelines.PROGRAMS)
def test_matches_mxnet(name, tmp_path):
    kinds, values = pipelines.results(name, tmp_path)
    with np.load(pipelines.RECORDED) as recorded:
        assert kinds == recorded[f"{name}: kinds"]
        np.testing.assert_allclose(values, recorded[name], rtol=1e-6, atol=float(pipelines.PROGRAMS[name][1]))
