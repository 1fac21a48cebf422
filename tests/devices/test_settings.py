"""MXNet's switches for cuDNN and tensor cores reach Relight's own kernels, and nothing else in the process."""

import itertools

import numpy as np
import pytest
import torch

import mxnet as mx
from mxnet import autograd, nd, sym
from relight._core.system.aten_calls import AtenWatcher
from tests.helpers import check

#: The variables are read when a call is first planned, so each test uses a size of its own.
SIZES = itertools.count(101)


def present():
    backends, matmul = torch.backends, torch.backends.cuda.matmul
    return {
        "cudnn": backends.cudnn.enabled,
        "autotune": backends.cudnn.benchmark,
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "tf32": {owner.fp32_precision == "tf32" for owner in (matmul, backends.cudnn.conv)},
        "sums in half": matmul.allow_fp16_reduced_precision_reduction,
    }


class Convolutions(AtenWatcher):
    def __init__(self):
        super().__init__()
        self.seen = []

    def saw(self, function, arguments, result):
        if function.overloadpacket.__name__.startswith("convolution"):
            data = arguments["input"]
            self.seen.append(present() | {"dtype": data.dtype, "channels last": data.stride(1) == 1})


def convolve(hybrid, dtype="float32", **attrs):
    """Return the settings under which a convolution and its gradients ran."""
    arrays = nd.ones((2, 8, 3, next(SIZES)), mx.gpu(), dtype), nd.ones((8, 8, 3, 3), mx.gpu(), dtype)
    attrs |= {"kernel": (3, 3), "num_filter": 8, "no_bias": True}
    graph = nd.CachedOp(sym.Convolution(sym.var("data"), sym.var("weight"), **attrs))
    before = present()
    for array in arrays:
        array.attach_grad()
    with Convolutions() as watcher:
        for training in False, True:
            with autograd.record() if training else autograd.pause():
                out = graph(*arrays) if hybrid else nd.Convolution(*arrays, **attrs)
        out.backward()
    assert present() == before and len(watcher.seen) == 3
    check(out, np.full(out.shape, 72))
    return watcher.seen


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(
    ("variables", "attrs", "expected"),
    [
        ({}, {}, {"cudnn": True, "autotune": True, "deterministic": False, "tf32": {False}, "channels last": False}),
        ({}, {"cudnn_off": True}, {"cudnn": False, "tf32": {False}}),
        ({}, {"cudnn_tune": "off"}, {"cudnn": True, "autotune": False}),
        ({"MXNET_CUDNN_AUTOTUNE_DEFAULT": "0"}, {}, {"autotune": False}),
        ({"MXNET_CUDNN_AUTOTUNE_DEFAULT": "2"}, {}, {"autotune": True}),
        ({"MXNET_CUDNN_AUTOTUNE_DEFAULT": "0"}, {"cudnn_tune": "fastest"}, {"autotune": True}),
        ({"MXNET_ENFORCE_DETERMINISM": "1"}, {"cudnn_tune": "fastest"}, {"deterministic": True, "autotune": False}),
        ({"RELIGHT_TF32": "1"}, {}, {"tf32": {True}}),
        ({"MXNET_CUDA_TENSOR_OP_MATH_ALLOW_CONVERSION": "1"}, {}, {"tf32": {True}}),
        ({"MXNET_CUDA_ALLOW_TENSOR_CORE": "0", "RELIGHT_TF32": "1"}, {}, {"tf32": {False}}),
        ({"MXNET_CUDA_ALLOW_TENSOR_CORE": "1"}, {}, {"tf32": {False}}),
        ({}, {"dtype": "float16"}, {"dtype": torch.float16, "sums in half": False}),
        ({"MXNET_CUDA_ALLOW_TENSOR_CORE": "0"}, {"dtype": "float16"}, {"dtype": torch.float32, "tf32": {False}}),
    ],
    ids=str,
)
def test_a_switch_reaches_a_convolution_and_its_gradients(monkeypatch, hybrid, variables, attrs, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for seen in convolve(hybrid, **attrs):
        assert {name: seen[name] for name in expected} == expected


def test_a_graph_convolves_half_precision_with_the_channels_last():
    assert all(seen["channels last"] for seen in convolve(True, "float16"))


def test_settings_are_put_back_after_an_error():
    before = present()
    with pytest.raises(mx.MXNetError, match="positive"):
        nd.linalg.potrf(-nd.ones((2, 2), mx.gpu()))
    assert present() == before


def test_a_precision_that_was_inherited_still_is():
    torch.backends.cuda.matmul.fp32_precision, torch.backends.fp32_precision = "none", "tf32"
    try:
        convolve(False)
    finally:
        torch.backends.fp32_precision = "none"
    assert torch.backends.cuda.matmul.fp32_precision == "none"


def test_float32_keeps_its_digits_though_the_program_uses_pytorchs_older_switch():
    values = nd.full((64, 64), 1 + 2**-15, mx.gpu())
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        product = nd.dot(values, nd.eye(64, ctx=mx.gpu()))
        assert torch.backends.cuda.matmul.allow_tf32
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    np.testing.assert_array_equal(product.asnumpy(), values.asnumpy())


def test_sums_by_index_repeat_exactly_when_determinism_is_asked_for(monkeypatch):
    monkeypatch.setenv("MXNET_ENFORCE_DETERMINISM", "1")
    count = 100 * next(SIZES)
    terms, places = nd.random.normal(shape=count, ctx=mx.gpu()), nd.zeros((1, count), mx.gpu())
    sums = {nd._internal._backward_gather_nd(terms, places, shape=(1,)).asscalar() for _ in range(10)}
    assert len(sums) == 1
