"""What is left out on purpose can be imported, and says why when it is used."""

import pytest

import mxnet as mx
from mxnet import nd, sym
from mxnet.base import _LIB, check_call


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: mx.rtc.CudaModule("source"), "CUDA source"),
        (lambda: mx.library.load("extension.so"), "no C API"),
        (lambda: check_call(_LIB.MXNDArrayWaitAll()), "MXNDArrayWaitAll .* no C API"),
        (lambda: mx.contrib.tensorrt.set_use_fp16(True), "TensorRT"),
    ],
)
def test_a_function_says_why(call, says):
    with pytest.raises(mx.MXNetError, match=says):
        call()


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("_contrib_intgemm_fully_connected", "the intgemm"),
        ("_contrib_dgl_subgraph", "the DGL"),
        ("_contrib_tvm_vadd", "with TVM"),
        ("_TensorRT", "support TensorRT"),
    ],
)
def test_an_operator_says_why_when_it_is_named_or_loaded(name, says):
    with pytest.raises(mx.MXNetError, match=f"{name} is not available.*{says}"):
        sym.load_json(sym.relu(sym.var("x")).tojson().replace('"relu"', f'"{name}"'))
    for front in nd, sym:
        with pytest.raises(AttributeError, match=says):
            getattr(front.contrib if "contrib" in name else front._internal, name.removeprefix("_contrib_"))
