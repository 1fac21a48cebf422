"""Products, convolutions and pooling of half-precision arrays on a CPU.

Where the processor multiplies a dtype itself, ATen hands it to oneDNN, which sums in float32, so nothing need be
widened. Elsewhere ATen is many times slower than in float32, so the float32 kernel runs on widened copies.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from relight._core.ops.call import Call
from relight._core.ops.plan import plan_for
from relight._core.state.modes import Mode
from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._core.types.specs import Spec
from relight._kernels.native import abi, winograd
from relight._ops.internal.fused import prepared_layer
from relight._ops.linalg import products
from relight._ops.nn import convolution
from relight._ops.nn.convolution import Geometry
from relight._ops.nn.pooling import pooling

_INSTRUCTIONS = {dtypes.bfloat16: ("avx512_bf16", "amx_bf16"), dtypes.float16: ("avx512_fp16", "amx_fp16")}


@cache
def multiplies(dtype: DType) -> bool:
    """Whether the CPU has instructions for products in a half dtype, and ATen will use them."""
    try:
        present = torch.cpu.get_capabilities()
        usable = getattr(torch.ops.mkldnn, f"_is_mkldnn_{'bf16' if dtype is dtypes.bfloat16 else 'fp16'}_supported")()
    except (AttributeError, RuntimeError):
        return False
    return bool(usable) and any(present.get(name) for name in _INSTRUCTIONS[dtype])


def has_matrix_unit() -> bool:
    """Whether oneDNN multiplies bfloat16 many times as fast as vectors can."""
    return bool(torch.cpu.get_capabilities().get("amx_tile")) and multiplies(dtypes.bfloat16)


def _half_on_cpu(inputs: list[Spec]) -> bool:
    return all(s.dtype.is_half and s.stype == "default" and not s.device.is_gpu and s.size for s in inputs)


def _in_float32(call: Call, inputs: list[Spec], training: bool) -> Callable[..., Any]:
    specs = tuple(spec._replace(dtype=dtypes.float32) for spec in inputs)
    wide = plan_for(call, specs, Mode(training=training, tuned=True)).run
    return lambda *tensors: wide(*[tensor.float() for tensor in tensors])


def _product(call: Call, inputs: list[Spec], out: Spec, training: bool) -> Callable[..., Any]:
    if not multiplies(out.dtype):
        return _in_float32(call, inputs, training)
    # A function of its own, since the engine widens the inputs of the plain kernel itself.
    return lambda *tensors, **settings: call.op.kernel(*tensors, **settings)


def _winograd_wins(call: Call, inputs: list[Spec], out: Spec, geometry: Geometry) -> bool:
    """Vector instructions halve a product's time, but Winograd's method, which needs float32, saves more.

    It does not beat a matrix unit, nor repay widening and transforming weights that outnumber the image.
    """
    if not (_half_on_cpu(inputs) and multiplies(out.dtype)) or abi.library() is None or geometry.channels_last:
        return False
    image, other = inputs[:2]
    repays = call.op is convolution.weight_gradient or image.size >= other.size
    return repays and not has_matrix_unit() and winograd.pays(geometry, other.shape[1], image.shape)


_SLIDING = convolution.convolution, convolution.convolve
_SLIDING_BACK = convolution.data_gradient, convolution.weight_gradient
_PRODUCTS = products.fully_connected, products.matmul, products.batch_dot, products.dot, convolution.deconvolution

for _op in *_SLIDING, *_SLIDING_BACK:
    _op.faster(when=_winograd_wins, staged=True)(_in_float32)
for _op in *_SLIDING, *_SLIDING_BACK, *_PRODUCTS:
    _op.faster(when=_half_on_cpu, staged=True)(_product)
# An empty window, which a native one never is, would give the lowest float32.
pooling.faster(when=lambda inputs, pool: _half_on_cpu(inputs) and pool.windows.native, staged=True)(_in_float32)

#: For some prepared filters, the last shape of data that they met, and their copy packed for it. Packing depends on
#: that shape, and oneDNN repacks a copy that does not suit a hundred times more slowly than it packs a plain one.
_packed = WeakTensorKeyDictionary()


def _convolve(data: Tensor, filters: Tensor, offsets: Tensor, geometry: Geometry) -> Tensor:
    settings = geometry.pad, geometry.stride, geometry.dilate, geometry.groups
    shape, packed = _packed.get(filters, (None, None))
    if shape != data.shape:
        packed = torch.ops.mkldnn._reorder_convolution_weight(filters.contiguous(), *settings, data.shape)
        _packed[filters] = data.shape, packed
    data = data.contiguous(memory_format=torch.channels_last)
    # Its own activations are not used, since they turn NaN into zero.
    result: Tensor = torch.ops.mkldnn._convolution_pointwise.default(data, packed, offsets, *settings, "none", [], "")
    return result


@cache
def _can_pack(dtype: DType) -> bool:
    """oneDNN's packed convolution is private, so it is tried before it is trusted."""
    geometry = Geometry((1, 1), (1, 1), (0, 0), (1, 1), groups=1, channels_last=False)
    x = torch.arange(6, dtype=dtype.torch, device="cpu").reshape(2, 3)
    try:
        result = _convolve(x[..., None, None], x[..., None, None], x[0, :2], geometry)
    except (AttributeError, RuntimeError):
        return False
    return torch.equal(result.flatten(1), x @ x.T + x[0, :2])


def _packs(data: Spec, filters: Spec, method: str) -> bool:
    return (
        data.ndim == 4
        and method != "dense"
        and _half_on_cpu([filters])
        and multiplies(filters.dtype)
        and _can_pack(filters.dtype)
    )


@prepared_layer.faster(when=_packs)
def _(data: Tensor, filters: Tensor, offsets: Tensor, *, geometry: Geometry) -> Tensor:
    return _convolve(data, filters, offsets, geometry)
