"""Libraries that are built on MXNet, compared with what they gave on real MXNet 1.9.1. `make test-libraries` runs this.

To record, run the tests concerned from the repository's root, with an interpreter that has MXNet and the libraries:

python -m pytest tests/libraries --record [-k NAME]
"""

import random
import sys

import numpy as np
import pytest

import mxnet as mx
from tests.libraries import recordings


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="store what real MXNet gives, and do not compare")


def pytest_configure(config):
    if config.getoption("record") and "relight" in sys.modules:
        raise pytest.UsageError("--record needs real MXNet, but this interpreter has Relight.")


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    """Each test starts from the same seeds and names, and one that would download a model fails instead."""
    monkeypatch.setenv("MXNET_GLUON_REPO", "nowhere")
    random.seed(0)
    np.random.seed(0)
    mx.random.seed(0)
    with mx.name.NameManager():
        yield


@pytest.fixture
def expect(request):
    """`expect(name, value, tol=1e-4)` compares an array, or anything like one, with MXNet's.

    Floats may be off by `tol` times the largest magnitude. A name may be used again, for a value that should be the
    same; that is checked while recording too.
    """
    recording = request.config.getoption("record")
    known = {} if recording else recordings.load(request.path.stem).get(request.node.name, {})

    def check(name, value, tol=1e-4):
        sample = recordings.Sample.of(value)
        if recording:
            known.setdefault(name, sample)
        assert name in known, f"{name} has not been recorded; see {__file__}"
        sample.check(known[name], tol, name)

    yield check
    if recording:
        recordings.save(request.path.stem, request.node.name, known)
