"""The modes that a program sets for its own PyTorch code change nothing in Relight."""

import contextlib
import threading

import numpy as np
import pytest
import torch

import mxnet as mx
import relight
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from relight._cli import main
from relight._core.system import torch_modes
from relight._core.types import devices
from relight._kernels.native import abi, winograd
from tests.helpers import check
from tests.operators import running
from tests.operators.test_table import CASES, check_values


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() is dtype
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "autocast": lambda: torch.autocast("cpu"),
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "meta": lambda: torch.device("meta"),
    "bfloat16": lambda: default_dtype(torch.bfloat16),
    "float64": lambda: default_dtype(torch.float64),
}


@pytest.mark.parametrize("mode", MODES)
def test_a_sample_of_the_operator_table(mode):
    for case in CASES[list(MODES).index(mode) :: 3 * len(MODES)]:
        dtype = case.dtypes[0]
        with MODES[mode](), mx.np_shape(case.np_shape):
            for run in running.imperative, running.hybridized:
                check_values(case, run, dtype, running.has_gradients(case, dtype))


def network():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(40, 3), nn.BatchNorm(), nn.Dense(64, "relu"), nn.LayerNorm(), nn.Dropout(0.2), nn.Dense(3))
    mx.random.seed(0)
    net.initialize(mx.init.Xavier())
    return net


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("hybrid", [False, True])
def test_training_begins_in_a_mode_and_goes_on_outside_it(mode, hybrid, tmp_path):
    def trained(scope):
        def step():
            with autograd.record():
                loss = net(images).square() * 2.375
            loss.backward()
            trainer.step(len(images))

        with scope:
            net, images = network(), nd.array(np.random.RandomState(0).randn(70, 2, 5, 5))
            net.hybridize(hybrid)
            trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
            step()
            rows = nd.sparse.row_sparse_array(([[1, 2]], [1]), shape=(3, 2))
            nd.save(str(tmp_path / "arrays"), [net(images), rows])
            loaded = nd.load(str(tmp_path / "arrays"))
        step()
        for array in *loaded, rows:
            array *= 2
        return [*loaded, rows, net(images)]

    for got, want in zip(trained(MODES[mode]()), trained(contextlib.nullcontext()), strict=True):
        check(got, want, "float32")


def test_an_executors_arrays_can_be_written_after_inference_mode():
    executor = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=4).simple_bind(
        mx.cpu(), data=(2, 4, 64, 64)
    )
    with torch.inference_mode():
        executor.forward(is_train=True)
        executor.backward()
    for array in *executor.outputs, *executor.grad_arrays:
        array[:] = 3
        check(array.max(), [3])


def test_a_wrapped_block_follows_a_layer_that_autocasts():
    net, images = network(), torch.rand(70, 2, 5, 5)
    net(nd.array(images.numpy()))
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), relight.to_torch(net)).eval()
    with torch.autocast("cpu"):
        found = model(images)
        found.sum().backward()
    torch.testing.assert_close(found, model(images), atol=0.1, rtol=0.1)
    assert all(each.grad.dtype is torch.float32 and each.grad.isfinite().all() for each in model.parameters())


def too_old(index):
    raise RuntimeError("the driver is too old")


@pytest.mark.parametrize(("capability", "fault"), [(too_old, "too old"), (lambda index: (7, 0), "capability, 7.0")])
def test_a_gpu_that_cannot_be_opened_is_not_counted_and_says_why(monkeypatch, capsys, capability, fault):
    monkeypatch.setattr(devices, "_used_gpus", set())
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    assert mx.context.num_gpus() == 0
    with pytest.raises(mx.MXNetError, match=fault):
        nd.array([1], mx.gpu())
    main(["doctor"])
    assert fault in capsys.readouterr().out
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (12, 1))
    assert mx.context.num_gpus() == 1


@pytest.mark.skipif(abi.library() is None, reason="there is no native library")
def test_a_native_kernel_is_never_given_memory_of_another_dtype():
    with pytest.raises(mx.MXNetError, match=r"takes torch\.float32, but was about to be given torch\.bfloat16"):
        winograd.prepare(torch.ones(32, 32, 3, 3, dtype=torch.bfloat16))


def test_a_call_keeps_float32_when_one_that_began_before_it_ends():
    began, may_end, seen = threading.Event(), threading.Event(), []

    def earlier_call():
        with torch_modes.shut_out():
            began.set()
            may_end.wait()

    class Outlasting(autograd.Function):
        def forward(self, x):
            return x.copy()

        def backward(self, head):
            may_end.set()
            other.join()
            seen.append(torch.get_default_dtype())
            return head

    x = nd.ones(2)
    x.attach_grad()
    with autograd.record():
        y = Outlasting()(x)
    with default_dtype(torch.float64):
        other = threading.Thread(target=earlier_call, daemon=True)
        other.start()
        began.wait()
        y.backward()
    assert seen == [torch.float32]
