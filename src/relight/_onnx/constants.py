"""Values that are known when a graph is specialised: stored numbers, shapes, and what follows from those.

They are `literal` nodes, whose elements may be traced `Size`s. Small ones are computed with at once, in NumPy, so no
step of a program works out a shape.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relight._compiler.runtime.interpreter import interpret
from relight._core.ops.rules import filled
from relight._core.ops.value import Value
from relight._core.runtime.array import Array
from relight._core.system import nested
from relight._core.types import dtypes
from relight._core.types.dtypes import DType
from relight._core.types.errors import ArgumentError
from relight._core.types.shapes import Shape
from relight._core.types.sizes import Size, computed
from relight._graph.graph import Entry, Graph
from relight._onnx.operations import Operation
from relight._onnx.types import holder_of
from relight._ops.internal.onnx import literal, table

#: Anything larger is left to the graph's own kernels.
MAX_FOLDED = 64
MAX_SETTING = 1 << 16


def constant(beside: Value, values: Any, dtype: DType | None = None) -> Value:
    """Return some numbers as a value on the device of another, and by default in its dtype."""
    values, dtype = (
        np.asarray(values, object if dtype is None and np.ndim(values) == 0 else None),
        dtype or beside.dtype,
    )
    is_traced = values.dtype == object and Size in map(type, values.flat)
    elements = tuple(values.flat) if is_traced else values.astype(dtype.numpy).tobytes()
    call = literal.bind(elements=elements, shape=values.shape, dtype=dtype, ctx=beside.spec.device.computing)
    return beside.apply(call, [])[0]


def sizes(beside: Value, numbers: Sequence[int], shape: Shape) -> Value:
    """Return some sizes as int64."""
    values = np.empty(len(numbers), object)
    for at, number in enumerate(numbers):  # NumPy would ask a `Size` for its value.
        values[at] = number
    return constant(beside, values.reshape(shape), dtypes.int64)


def tabulated(beside: Value, shape: Shape, dtype: DType, function: Callable[..., Any], *numbers: Any) -> Value:
    """Return `function(*numbers)` as a value. It is called only when the graph runs, and is given plain sizes."""
    call = table.bind(function=function, numbers=numbers, shape=shape, dtype=dtype, ctx=beside.spec.device.computing)
    return beside.apply(call, [])[0]


def full(like: Value, shape: Shape, number: float, dtype: DType | None = None) -> Value:
    """Return one number in some shape."""
    return filled(like, like.spec._replace(shape=shape, dtype=dtype), number)


def known(x: Value) -> NDArray[Any] | None:
    """Return the elements of a literal, as objects if some are `Size`s. Any other value gives `None`."""
    call = x.node.call if isinstance(x, Entry) else None
    if call is None or call.op is not literal:
        return None
    elements = call.attrs["elements"]
    if isinstance(elements, bytes):
        return np.frombuffer(elements, x.dtype.numpy).reshape(x.shape)
    return np.fromiter(elements, object).reshape(x.shape)


def number_in(x: Value) -> float | None:
    """Return the one float that a literal holds, if it is such a literal."""
    values = known(x)
    return values.item() if values is not None and values.size == 1 and values.dtype.kind == "f" else None


def read(x: Value) -> Any:
    """Return the value of a setting, in Python's numbers and lists."""
    if x.spec.size > MAX_SETTING:
        raise ArgumentError(f"a setting may have {MAX_SETTING} elements, but one has shape {x.shape}.")
    if (values := known(x)) is not None:
        return values.tolist()
    if isinstance(x, Entry):
        if (graph := Graph([x])).variables:
            raise ArgumentError("a setting depends on the data, but the node is not a dynamic one.")
        (x,) = interpret(graph, {})
    assert isinstance(x, Array)
    return x.to_numpy().tolist()


def _quotient(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ZeroDivisionError("an integer was divided by zero.")
    return (a - np.fmod(a, b)) // b


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _quotient,
    "Mod": np.mod,
    "Neg": np.negative,
    "Abs": np.abs,
    "Min": lambda *xs: functools.reduce(np.minimum, xs),
    "Max": lambda *xs: functools.reduce(np.maximum, xs),
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Where": np.where,
    "Cast": lambda x: x,
}
#: With these attributes the functions above are right.
_PLAIN = {"fmod": 0, "saturate": 1}


def folded(operation: Operation, inputs: Sequence[Value]) -> Value | None:
    """Return the result of an elementwise node on small literals, or `None` if it is no such node."""
    function, arrays = _ELEMENTWISE.get(operation.op_type), list(map(known, inputs))
    if function is None or any(each is None for each in arrays):
        return None
    is_plain = all(name == "to" or _PLAIN.get(name) == value for name, value in operation.attributes.items())
    is_native = all(holder_of(name).name == name for name in (*operation.input_types, *operation.output_types))
    shape = np.broadcast_shapes(*[x.shape for x in inputs])
    if not (is_plain and is_native and math.prod(shape) <= MAX_FOLDED):
        return None
    given, dtype = [x.dtype.numpy for x in inputs], holder_of(operation.output_types[0])

    def compute(*operands: Any) -> Any:
        with np.errstate(all="ignore"):
            return np.asarray(function(*map(np.asarray, operands, given))).astype(dtype.numpy)

    if all(each is not None and each.dtype != object for each in arrays):
        return constant(inputs[0], compute(*arrays), dtype)
    if operation.op_type == "Cast" and inputs[0].dtype is dtype:
        return inputs[0]
    elements = [computed(lambda *each: compute(*each).item(), *numbers) for numbers in _together(arrays, shape)]
    return constant(inputs[0], np.fromiter(elements, object).reshape(shape), dtype)


def _together(arrays: Sequence[Any], shape: Shape) -> Any:
    return zip(*[np.broadcast_to(each, shape).ravel().tolist() for each in arrays], strict=True)


def rearranged(function: Callable[..., Any], *xs: Value) -> Value | None:
    """Apply a function of NumPy's arrays that only moves elements, if the values are small literals."""
    arrays = list(map(known, xs))
    if any(each is None or each.size > MAX_FOLDED for each in arrays):
        return None
    if any(each is not None and each.dtype == object for each in arrays):
        # A result without axes would be a bare `Size`, so the positions are moved instead.
        starts = np.cumsum([0, *[x.spec.size for x in xs]])
        places = function(
            *[start + np.arange(x.spec.size).reshape(x.shape) for start, x in zip(starts, xs, strict=False)]
        )
        elements = np.concatenate([each.astype(object).ravel() for each in arrays if each is not None])
        return constant(xs[0], elements[np.ravel(places)].reshape(np.shape(places)), xs[0].dtype)
    return constant(xs[0], function(*arrays), xs[0].dtype)


def is_small(shape: Shape, *settings: Any) -> bool:
    """Return whether NumPy may make a result of this shape from these settings. It would fix any `Size` in them."""
    return not nested.leaves([shape, settings], Size) and math.prod(shape) <= MAX_FOLDED
