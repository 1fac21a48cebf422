"""ONNX's element types, and the tensors that hold them.

A tensor has one of five dtypes. Truth values and short integers are held as int32, and the wide unsigned integers as
int64. So each value's own type travels beside it, and a node's result is wrapped into that type's range.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from relight._engine.onnx import dtype_of
from singa import tensor
from singa.singa_wrap._tensor import FLOAT64, INT64

DType = np.dtype[Any]
_HOLDERS = {
    "float16": tensor.float16,
    "float32": tensor.float32,
    "float64": FLOAT64,
    **dict.fromkeys(["bool", "int8", "uint8", "int16", "uint16", "int32"], tensor.int32),
    **dict.fromkeys(["uint32", "int64", "uint64"], INT64),
}


def holder_of(dtype: DType) -> int:
    """Return the dtype of the tensors that hold a type."""
    if dtype.name not in _HOLDERS:
        raise TypeError(f"a tensor holds real numbers, not {dtype}.")
    return _HOLDERS[dtype.name]


def type_of(given: tensor.Tensor | NDArray[Any]) -> DType:
    """Return the type of an array, or that which a tensor has by itself."""
    return np.dtype(given.data._array.dtype.numpy) if isinstance(given, tensor.Tensor) else given.dtype


def output_types(schema: onnx.defs.OpSchema) -> Sequence[DType | list[int] | None]:
    """Return, for each of an operator's outputs, its type or the inputs that share it. `None` is neither."""
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    inputs = [each.type_str for each in schema.inputs]
    found: list[DType | list[int] | None] = []
    for output in schema.outputs:
        first, *others = allowed.get(output.type_str, [output.type_str])
        if not others:
            found.append(dtype_of(onnx.TensorProto.DataType.Value(first.removeprefix("tensor(")[:-1].upper())))
        else:
            found.append([at for at, each in enumerate(inputs) if each == output.type_str] or None)
    return found
