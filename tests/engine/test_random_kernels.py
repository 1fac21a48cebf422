"""The native draws against the plain ones, which come from NumPy's Mersenne Twister."""

import numpy as np
import pytest

import mxnet as mx
from relight._kernels.native import abi
from tests.engine.conftest import forget_plans
from tests.frontend.seeded_runs import SAMPLERS


def mixed_draws():
    mx.random.seed(3)  # Odd counts leave a twister in the middle of a pair, and at the last word of a block.
    return [draw(count).asnumpy() for count in (1, 63, 129, 311, 1300) for draw in SAMPLERS.values()]


def test_native_draws_are_the_plain_ones(library, monkeypatch):
    native = mixed_draws()
    monkeypatch.setattr(abi, "library", lambda: None)
    forget_plans()
    for found, expected, name in zip(native, mixed_draws(), [*SAMPLERS] * 5, strict=True):
        assert found == pytest.approx(expected, rel=0, abs=1e-5 if "normal" in name else 0), name
        assert np.isfinite(found).all()
