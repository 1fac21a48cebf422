import pytest

from mxnet import _calls
from mxnet.contrib.amp import _training


@pytest.fixture(autouse=True)
def amp_is_off_afterwards(monkeypatch):
    for module, name in (_calls, "invoke"), (_calls, "adopt"), (_training, "_session"):
        monkeypatch.setattr(module, name, getattr(module, name))


@pytest.fixture(params=["float16", "bfloat16"])
def half(request):
    return request.param
