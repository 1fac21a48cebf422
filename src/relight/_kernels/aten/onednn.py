"""Large float32 matrix products on oneDNN, for installs that have no native kernels."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from relight._core.types.specs import Spec
from relight._kernels.conditions import float32_on_cpu
from relight._kernels.native import abi
from relight._ops.linalg.products import as_matrix, dot, fully_connected, matmul

# A call to oneDNN costs some tens of microseconds, and it gains nothing on a product that is thin.
_MIN_MULTIPLICATIONS = 1 << 23
_MIN_SIDE = 32


@cache
def _onednn_linear() -> Callable[..., Tensor] | None:
    """Return oneDNN's `x @ w.T + b` if this PyTorch has it. It is private, so it is tried before it is trusted."""
    try:
        linear: Callable[..., Tensor] = torch.ops.mkldnn._linear_pointwise.default
        x = torch.arange(6, dtype=torch.float32, device="cpu").reshape(2, 3)
        return linear if torch.equal(linear(x, x, None, "none", [], ""), x @ x.T) else None
    except (AttributeError, RuntimeError):
        return None


def _is_large(inputs: list[Spec], *sides: int) -> bool:
    large = min(sides) >= _MIN_SIDE and math.prod(sides) >= _MIN_MULTIPLICATIONS
    return large and float32_on_cpu(inputs) and abi.library() is None and _onednn_linear() is not None


def _linear(data: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    linear = _onednn_linear()
    assert linear is not None
    # oneDNN reads a weight that is dense in either order; any other stride sends it to its reference kernel.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return linear(data.contiguous(), weight, None if bias is None else bias.contiguous(), "none", [], "")


@fully_connected.faster(
    when=lambda inputs, weight, out: _is_large(inputs, out.size // weight.shape[0], weight.shape[1], weight.shape[0])
)
def _(data: Tensor, weight: Tensor, bias: Tensor | None = None, *, flatten: bool) -> Tensor:
    rows = _linear(data.reshape(-1, weight.shape[1]), weight, None if bias is None else bias.flatten())
    return rows if flatten else rows.reshape(*data.shape[:-1], len(weight))


@matmul.faster(
    when=lambda inputs, lhs, out, transpose_a: (
        out.ndim == 2 and _is_large(inputs, *out.shape, lhs.shape[not transpose_a])
    )
)
def _product(lhs: Tensor, rhs: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    return _linear(lhs.T if transpose_a else lhs, rhs if transpose_b else rhs.T)


def _dot_is_large(inputs: list[Spec], lhs: Spec, rhs: Spec, transpose_a: bool, transpose_b: bool) -> bool:
    return _is_large(inputs, *as_matrix(lhs.shape, transpose_a), as_matrix(rhs.shape, not transpose_b)[not transpose_b])


@dot.faster(when=_dot_is_large)
def _(lhs: Tensor, rhs: Tensor, *, transpose_a: bool, transpose_b: bool, result: Spec) -> Tensor:
    matrices = lhs.reshape(as_matrix(lhs.shape, transpose_a)), rhs.reshape(as_matrix(rhs.shape, not transpose_b))
    return _product(*matrices, transpose_a=transpose_a, transpose_b=transpose_b).reshape(result.shape)
