"""A seed gives MXNet's numbers on a CPU."""

import threading

import numpy as np
import pytest
import torch

import mxnet as mx
from mxnet import nd
from relight._core.state import random
from tests.frontend import seeded_runs

RECORDED = dict(np.load(seeded_runs.RECORDED))


@pytest.mark.parametrize("name", seeded_runs.SAMPLERS)
def test_draws_are_mxnets(name):
    found, expected = seeded_runs.draws(name), RECORDED[name]
    tolerance = 2e-3 if "float16" in name else 1e-14 if "float64" in name else 1e-6 if "normal" in name else 0
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", seeded_runs.TRAININGS)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_first_weights_and_twenty_losses_are_mxnets(name):
    np.testing.assert_allclose(seeded_runs.TRAININGS[name](), RECORDED[name], atol=1e-4)


def test_a_word_that_rounds_to_one_stays_below_the_upper_bound():
    mx.random.seed(2780)
    assert mx.np.random.uniform(size=13_000).asnumpy()[12_926] == 1 - 2**-24


@pytest.mark.parametrize("span", [1, 2, 3, 2**31 + 1, 2**62 + 1, 2**63 - 1])
def test_randint_is_the_remainder_of_two_words(span):
    mx.random.seed(0)
    words = np.random.RandomState(0).randint(0, 2**32, (64, 2), np.uint32).tolist()
    expected = [((upper << 31) + lower) % span - 1 for upper, lower in words]
    assert nd.random.randint(-1, span - 1, 64, "int64").asnumpy().tolist() == expected


def test_randint_covers_a_span_of_more_than_63_bits():
    drawn = nd.random.randint(-(2**63), 2**63 - 1, 100, "int64").asnumpy()
    assert drawn.min() < -(2**62) and drawn.max() > 2**62


def test_the_number_of_threads_changes_no_draw():
    before, found = torch.get_num_threads(), []
    for count in 3, 1, before:
        torch.set_num_threads(count)
        mx.random.seed(1)
        found.append(nd.random.normal(shape=50_000).asnumpy())
    np.testing.assert_array_equal(found[0], found[1])


def test_threads_that_draw_at_once_share_one_stream():
    def draw(count):
        found.extend(nd.random.uniform(shape=20_000).asnumpy().tobytes() for _ in range(count))

    found = []
    mx.random.seed(1)
    threads = [threading.Thread(target=draw, args=[20]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    together, found = set(found), []
    mx.random.seed(1)
    draw(60)
    assert together == set(found)


def test_rewinding_repeats_the_draws_of_used_and_unused_twisters():
    def draws():
        return [*nd.random.normal(shape=300).asnumpy(), *nd.random.shuffle(nd.arange(9)).asnumpy()]

    nd.random.normal(shape=100)
    with random.rewound():
        first = draws()
    assert first == draws() != draws()
