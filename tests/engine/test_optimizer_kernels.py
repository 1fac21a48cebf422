"""The native steps of NAG and FTRL, and lazy ones, against their formulas."""

import numpy as np
import pytest

from mxnet import nd, optimizer
from tests.helpers import check, plainly, random_array


@pytest.mark.parametrize("clip", [None, 0.5])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("nag", {"momentum": 0.9}),
        ("sgd", {}),
        ("sgd", {"momentum": 0.9}),
        ("ftrl", {"lamda1": 0.5}),
        ("ftrl", {"lamda1": 0, "beta": 0}),
        ("ftrl", {"lamda1": -0.1}),
    ],
)
def test_steps(library, name, settings, clip):
    start = [random_array(size) for size in (1, 7, 20_000)] + [random_array(5, dtype="float64"), random_array(6, 3)]
    steps = [[random_array(*each.shape, dtype=each.dtype) for each in start] for _ in range(3)]
    steps[0][1][:2], steps[2][1][3] = 0, np.nan
    if name != "nag":
        start[-1] = start[-1].tostype("row_sparse")
        for at, grads in enumerate(steps):
            grads[-1] = nd.sparse.retain(grads[-1].tostype("row_sparse"), nd.array([at, 4]))

    def train():
        made = optimizer.create(name, learning_rate=0.1, wd=0.1, rescale_grad=0.7, clip_gradient=clip, **settings)
        made.set_lr_mult({1: 0.5})
        updater, weights = optimizer.get_updater(made), [each.copy() for each in start]
        for grads in steps:
            updater([*range(len(start))], grads, weights)
        return weights

    for found, expected in zip(train(), plainly(train), strict=True):
        check(found, expected, tol=5e-5)
