"""Native float32 matrix products. ATen's own go to MKL, which is slow on processors other than Intel's."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.plan import Plan
from relight._core.runtime.process import is_built_with
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.epilogue import Epilogue
from relight._kernels.native.layers import Kernel, layer_kernel
from relight._kernels.native.strides import dense_strides
from relight._ops.linalg.products import as_matrix, batch_dot, dot, fully_connected, matmul, rounded_matmul
from relight._ops.numpy.products import np_dot, np_matmul

# A thinner product cannot repay the packing of its right factor, or fill a vector. A smaller one is mostly overhead.
_MIN_SIDE, _MIN_MULTIPLICATIONS = 4, 1 << 16
_MIN_ROUNDED_SIDE = 48  # Each element that is rounded must serve so many products.
_HAS_MATRIX_UNIT = is_built_with("BLAS_INFO=accelerate")  # Apple's library uses one that we cannot.


class Factor:
    """How an array is read as a stack of matrices."""

    def __init__(self, shape: Shape, transposed: bool = False) -> None:
        """`shape` is `(count, rows, columns)` before any transposing."""
        self.shape, self.transposed = shape, transposed
        self._dense = self._turned(dense_strides(shape))
        self.count, self.rows, self.columns = self._turned(shape)

    def read(self, tensor: Tensor) -> tuple[Tensor, Shape]:
        """Return the tensor or a copy of it, and the strides of the stack."""
        if tensor.is_contiguous():
            return tensor, self._dense
        stack = tensor.reshape(self.shape)
        return stack, self._turned(stack.stride())

    def _turned(self, sizes: Shape) -> Shape:
        return (sizes[0], sizes[2], sizes[1]) if self.transposed else sizes


def pays(inputs: list[Spec], lhs: Factor, rhs: Factor) -> bool:
    """Whether the native product applies, and is the faster."""
    return _is_faster(lhs, rhs) and has_native_floats(inputs)


def _is_faster(lhs: Factor, rhs: Factor) -> bool:
    return _is_large(lhs.count, lhs.rows, lhs.columns, rhs.columns) and not _HAS_MATRIX_UNIT


def is_left_to_accelerate(rows: int, depth: int, columns: int) -> bool:
    """Whether a product is better done by Apple's library than natively, even with weights that are packed ahead."""
    return _HAS_MATRIX_UNIT and _is_large(1, rows, depth, columns)


def _is_large(count: int, rows: int, depth: int, columns: int) -> bool:
    return min(rows, columns) >= _MIN_SIDE and count * rows * depth * columns >= _MIN_MULTIPLICATIONS


def product_kernel(
    lhs: Factor, rhs: Factor, shape: Shape, epilogue: Plan | None = None, order: Shape = (), may_round: bool = False
) -> Kernel:
    """Return a kernel for `lhs @ rhs + bias`. Its dense result is given `shape`, with the axes in `order`."""
    library, descriptions = abi.loaded(), dict[Shape, Any]()
    then = Epilogue(epilogue, shape, order or tuple(range(len(shape))), rhs.columns)

    def arrange(first: Tensor, second: Tensor) -> tuple[Any, Tensor, Tensor]:
        (first, first_steps), (second, second_steps) = lhs.read(first), rhs.read(second)
        if (steps := first_steps + second_steps) not in descriptions:
            descriptions[steps] = library.Matmul(
                batch=lhs.count,
                rows=lhs.rows,
                depth=lhs.columns,
                columns=rhs.columns,
                lhs_steps=first_steps,
                rhs_steps=second_steps,
                may_round=may_round,
                epilogue=then.struct,
            )
        return descriptions[steps], first, second

    return layer_kernel(library.relight_matmul, arrange, then)


def multiply(lhs: Tensor, rhs: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return a dense `lhs @ rhs + bias`, to a native kernel that has no plan for these float32 matrices or stacks."""
    factors = Factor((1, *lhs.shape)[-3:]), Factor((1, *rhs.shape)[-3:])
    if _is_faster(*factors):
        return product_kernel(*factors, (*lhs.shape[:-1], rhs.shape[-1]))(lhs, rhs, bias)
    return lhs @ rhs if bias is None else (lhs @ rhs).add_(bias)


def _dense_layer(inputs: list[Spec], attrs: dict[str, Any]) -> tuple[Factor, Factor]:
    data, (filters, features) = inputs[0], inputs[1].shape
    return Factor((1, data.size // max(features, 1), features)), Factor((1, filters, features), transposed=True)


def _stacks(inputs: list[Spec], attrs: dict[str, Any]) -> tuple[Factor, Factor]:
    lhs, rhs = ((math.prod(spec.shape[:-2]), *spec.shape[-2:]) for spec in inputs)
    return Factor(lhs, attrs["transpose_a"]), Factor(rhs, attrs["transpose_b"])


def _dot_factors(inputs: list[Spec], attrs: dict[str, Any]) -> tuple[Factor, Factor]:
    turn_lhs, turn_rhs = attrs["transpose_a"], attrs["transpose_b"]
    lhs, rhs = as_matrix(inputs[0].shape, turn_lhs), as_matrix(inputs[1].shape, not turn_rhs)
    return Factor((1, *lhs), turn_lhs), Factor((1, *rhs), turn_rhs)


def _register(op: Any, factors: Callable[[list[Spec], dict[str, Any]], tuple[Factor, Factor]]) -> None:
    register = op.faster(when=lambda inputs, call: pays(inputs, *factors(inputs, call.attrs)), staged=True)
    register(lambda inputs, call, out, epilogue: product_kernel(*factors(inputs, call.attrs), out.shape, epilogue))


_register(fully_connected, _dense_layer)
_register(matmul, _stacks)
_register(batch_dot, _stacks)
_register(dot, _dot_factors)


@rounded_matmul.faster(when=lambda inputs, call: pays(inputs, *_stacks(inputs, call.attrs)), staged=True)
def _(inputs: list[Spec], call: Call, out: Spec, epilogue: Plan | None) -> Kernel:
    lhs, rhs = _stacks(inputs, call.attrs)
    repays = min(lhs.rows, lhs.columns, rhs.columns) >= _MIN_ROUNDED_SIDE
    return product_kernel(
        lhs, rhs, out.shape, epilogue, may_round=repays and abi.loaded().relight_multiplies_bfloat16()
    )


def _numpy_factors(a: Spec, b: Spec) -> tuple[Factor, Factor]:
    count = math.prod(b.shape[:-2])
    return Factor((count, math.prod(a.shape[:-1]) // count, a.shape[-1])), Factor((count, *b.shape[-2:]))


def _numpy_product_pays(a: Spec, b: Spec, call: Call) -> bool:
    """Whether this is many rows by one matrix, or a stack by a like stack, and the native product is the faster."""
    paired = call.op is np_matmul and b.ndim > 2 and a.shape[:-2] == b.shape[:-2]
    return bool(a.ndim and b.size) and (b.ndim == 2 or paired) and pays([a, b], *_numpy_factors(a, b))


for _op in np_dot, np_matmul:
    _op.faster(when=_numpy_product_pays, staged=True)(
        lambda a, b, out: product_kernel(*_numpy_factors(a, b), out.shape)
    )
