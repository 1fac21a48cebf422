import pytest

from singa import autograd


@pytest.fixture(autouse=True)
def training(monkeypatch):
    monkeypatch.setattr(autograd, "training", True)
