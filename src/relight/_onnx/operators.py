"""The engine's operator for each of ONNX's, such as `_onnx_Conv`.

Each has a dynamic twin, such as `_onnx_dynamic_Reshape`, for a node whose settings depend on the data. A graph runs in
stages around that, and its rule is applied to arrays.
"""

import weakref
from collections.abc import Sequence
from functools import cache
from typing import NoReturn

from torch import Tensor

from relight._core.ops.call import Call, numbered_outputs
from relight._core.ops.operator import Op
from relight._core.ops.registry import get
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError, MXNetError, UnsupportedError
from relight._core.types.specs import Slot
from relight._onnx.constants import folded, read
from relight._onnx.operations import Operation, attributes_from_text, attributes_to_text
from relight._onnx.rule import RULES, Context
from relight._onnx.types import converted, holder_of

PREFIX, _DYNAMIC = "_onnx_", "dynamic_"
_ABSENT = "-"
#: A uint64 from 2 ** 63 on is held as a negative int64. These operators would take it for one.
_READ_SIGNS = (
    "Abs ArgMax ArgMin Clip Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Pow Sign TopK "
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin"
).split()
_decoded: "weakref.WeakKeyDictionary[Call, Operation]" = weakref.WeakKeyDictionary()


def name_of(op_type: str, dynamic: bool) -> str:
    """Return the name of an operator."""
    return f"{PREFIX}{_DYNAMIC * dynamic}{op_type}"


def text_of(operation: Operation) -> dict[str, str]:
    """Return the attributes of a node's call."""
    inputs, outputs = (" ".join(name or _ABSENT for name in side) for side in operation[-2:])
    attributes = attributes_to_text(operation.attributes)
    return {"opset": str(operation.opset), "input_types": inputs, "output_types": outputs, "attributes": attributes}


@cache
def find_operator(name: str) -> Op:
    """Return the operator of a name that starts with `PREFIX`."""
    op_type = name.removeprefix(PREFIX).removeprefix(_DYNAMIC)
    if op_type not in RULES:
        raise UnsupportedError(f"the ONNX operator {op_type!r:.100} is not supported.")
    rule = RULES[op_type]
    return Op(
        name,
        _schema_without_inputs if op_type in ("Constant", "RandomNormal", "RandomUniform") else _schema,
        doc=f"ONNX's {op_type}.",
        registered=False,
        dynamic=rule.dynamic or name != name_of(op_type, dynamic=False),
        shape=lambda: None,  # Inference expands the node.
        dtype=_dtype_rule,
        outputs=_output_names,
        state=_statistics if op_type == "BatchNormalization" else (),
        expansion=_expansion,
        follows_from=rule.follows_from,
    )


def _schema(*data: Tensor, opset: int, input_types: str, output_types: str, attributes: str) -> NoReturn:
    raise NotImplementedError("the compiler expands this operator")


def _schema_without_inputs(*, opset: int, input_types: str, output_types: str, attributes: str) -> NoReturn:
    raise NotImplementedError("the compiler expands this operator")


def _present(types: str) -> list[str]:
    return [name for name in types.split() if name != _ABSENT]


def _output_names(output_types: str) -> list[str]:
    count = len(_present(output_types))
    return ["output"] if count == 1 else numbered_outputs(count)


def _statistics(output_types: str) -> tuple[int, ...]:
    """A batch norm that does not return its new statistics updates them in place, as MXNet's does."""
    return (3, 4) if len(output_types.split()) == 1 else ()


def _dtype_rule(call: Call, inputs: list[Slot], outs: list[Slot], input_types: str, output_types: str) -> None:
    """Floats may be fed in another precision than the file's, which the outputs then follow."""
    declared = _present(input_types)
    if len(declared) != len(inputs):
        raise ArgumentError(f"takes {len(declared)} inputs, but got {len(inputs)}.")
    fed: dict[str, Slot] = {}
    for slot, name in zip(inputs, declared, strict=True):
        slot.has_dtype(slot.facts.dtype or holder_of(name))
        if name.startswith("float") and slot.dtype.is_float and not call.op.name.endswith("Cast"):
            fed.setdefault(name, slot)
    for out, name in zip(outs, _present(output_types), strict=True):
        out.has_dtype(fed[name].dtype if name in fed else holder_of(name))


def _expansion(call: Call, inputs: Sequence[Value], anchor: Value, training: bool) -> list[Value]:
    try:
        if (operation := _decoded.get(call)) is None:
            operation = _decoded[call] = _operation_of(call)
        return expand(operation, inputs, anchor, training)
    except (MXNetError, Warning):
        raise
    except Exception as error:  # A file's settings can be anything, so what they provoke is the file's fault.
        raise ArgumentError(f"its settings do not suit its inputs ({type(error).__name__}: {error}).") from error


def _operation_of(call: Call) -> Operation:
    op_type = call.op.name.removeprefix(PREFIX).removeprefix(_DYNAMIC)
    sides = (call.attrs[key].split() for key in ("input_types", "output_types"))
    inputs, outputs = (tuple("" if name == _ABSENT else name for name in side) for side in sides)
    attributes = attributes_from_text(call.attrs["attributes"])
    operation = Operation(op_type, "", call.attrs["opset"], inputs, outputs, attributes, inputs, outputs)
    RULES[op_type].check(operation)
    return operation


def expand(operation: Operation, inputs: Sequence[Value], anchor: Value, training: bool) -> list[Value]:
    """Apply a node's rule to the inputs that are present, and return the outputs that are."""
    if (result := folded(operation, inputs)) is not None:
        return [result]
    if reads_signs(operation) and any(_has_negative(x) for x in _of_type("uint64", operation, inputs)):
        raise UnsupportedError("a uint64 of 2 ** 63 or more is not supported here.")
    remaining = iter(inputs)
    given = [next(remaining) if name else None for name in operation.inputs]
    found = RULES[operation.op_type](given, Context(operation, anchor, training))
    if len(found) < len(operation.outputs):
        raise ArgumentError(f"it has {len(found)} outputs, not {len(operation.outputs)}.")
    pairs = [(x, name) for x, name in zip(found, operation.output_types, strict=False) if name]
    # A float keeps the precision that it has, since a model may be given halves where its file says float32.
    return [
        x if x.dtype.is_float and _keeps_precision(operation, inputs, name) else converted(x, name) for x, name in pairs
    ]


def _keeps_precision(operation: Operation, inputs: Sequence[Value], name: str) -> bool:
    if not name.startswith("float") or operation.op_type == "Cast":
        return False
    return any(x.dtype.name != name for x in _of_type(name, operation, inputs))


def _of_type(name: str, operation: Operation, inputs: Sequence[Value]) -> list[Value]:
    return [x for x, each in zip(inputs, filter(None, operation.input_types), strict=True) if each == name]


def reads_signs(operation: Operation) -> bool:
    """Return whether a node must see its inputs' values, to refuse a uint64 that it would take to be negative."""
    is_cast = operation.op_type.startswith("Cast") and operation.output_types[0].startswith("float")
    return "uint64" in operation.input_types and (is_cast or operation.op_type in _READ_SIGNS)


def _has_negative(x: Value) -> bool:
    return bool(x.spec.size) and read(get("_np_min")(x)) < 0
