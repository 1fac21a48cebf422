import numpy as np
import pytest
from hypothesis import settings

import mxnet as mx
from relight._core.state import random

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run tests/devices on real GPUs, and not on simulated ones")


@pytest.fixture(autouse=True)
def no_repository(monkeypatch):
    """A test that would download a model or a data set fails instead, because there is no such folder."""
    monkeypatch.setenv("MXNET_GLUON_REPO", "nowhere")


@pytest.fixture(autouse=True)
def fresh_state():
    """Each test starts from the same seeds and the same counts of names."""
    np.random.seed(0)
    random.seed(0)
    with mx.name.NameManager():
        yield
