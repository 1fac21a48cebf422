import pytest
import torch

import mxnet as mx
from tests.devices.simulation import simulated_gpus


@pytest.fixture(autouse=True)
def simulation(request, monkeypatch):
    """The tests in this folder run on simulated GPUs, or with `--cuda` on real ones, and then this is `None`."""
    if request.config.getoption("--cuda"):
        assert mx.context.num_gpus(), "PyTorch sees no GPU. Is it a build for CUDA?"
        yield None
    else:
        with simulated_gpus() as simulation:
            yield simulation
            monkeypatch.undo()  # Any later, it would put the simulation's own patches back.


@pytest.fixture(autouse=True)
def tf32_is_allowed():
    """A user's own PyTorch code may ask for this, and Relight's results must not change."""
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield
    torch.backends.cuda.matmul.fp32_precision = "none"


@pytest.fixture
def gpus(simulation):
    if mx.context.num_gpus() < 2:
        pytest.skip("this needs two GPUs")
    return [mx.gpu(0), mx.gpu(1)]
