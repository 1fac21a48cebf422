"""The nodes of an imported graph, and running one."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from relight._engine import FormatError, MXNetError, UnsupportedError
from relight._engine.onnx import from_proto, is_standard
from singa import tensor
from singa._tracing import IDLE, observed_by
from singa.singa_wrap import Device
from singa.sonnx import _import_layers, _import_math, _import_recurrent, _import_shapes  # noqa: F401 - They fill RULES.
from singa.sonnx._import_math import cast_target, converted, wrapped
from singa.sonnx._rules import RULES, Context, Datum
from singa.sonnx._types import DType, output_types, type_of
from singa.tensor import Tensor

#: In opsets before 6, this told a runtime which inputs it might overwrite.
_MEMORY_HINT = "consumed_inputs"
_CONSTANT_DTYPES = {"value": None, "value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}
#: A uint64 from 2 ** 63 on is held as a negative int64. These operators would take it for one.
_READ_SIGNS = re.compile(r"Abs|Arg.*|Clip|Div|Greater.*|Less.*|Max|Min|Mod|Pow|Reduce(L.*|M.*)|Sign")


class OnnxNode:
    """A node's `name`, `op_type`, `attrs`, and the names of its `inputs` and `outputs`."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.name = str(node.name).replace(".", "_")
        self.op_type = node.op_type if is_standard(node.domain) else f"{node.domain}.{node.op_type}"
        self.attrs = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        self.inputs, self.outputs = list(node.input), list(node.output)
        self._proto = node

    def getattr(self, key: str, default: Any = None) -> Any:
        """Return an attribute, or the default."""
        return self.attrs.get(key, default)


@contextmanager
def _blaming(node: OnnxNode) -> Iterator[None]:
    """Name the node in any error. A file's settings can be anything, so what they provoke is the file's fault."""
    try:
        yield
    except Warning:
        raise
    except Exception as error:
        kind = type(error) if isinstance(error, MXNetError) else MXNetError
        raise kind(f"{node.op_type} (node {node.name!r}): {error}") from error


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    if isinstance(value, onnx.TensorProto):
        return from_proto(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def refuse_unknown(nodes: Sequence[OnnxNode]) -> None:
    """Name all the operators that have no rule, at once."""
    if unknown := {str(node.op_type) for node in nodes} - {*RULES, "Constant"}:
        raise UnsupportedError(f"these ONNX operators are not supported: {', '.join(sorted(unknown))}.")


def constant_of(node: OnnxNode) -> NDArray[Any]:
    """Return the value of a `Constant`."""
    with _blaming(node):
        if len(node.attrs) != 1:
            raise FormatError(f"one value is needed, not {len(node.attrs)}.")
        ((name, value),) = node.attrs.items()
        if name not in _CONSTANT_DTYPES:
            raise UnsupportedError(f"the attribute {name!r} is not supported.")
        return np.asarray(_decoded(value), _CONSTANT_DTYPES[name])


def _given_count(names: Sequence[str]) -> int:
    """Count up to the last name that is not empty. An empty one stands for an optional input or output."""
    return max((at + 1 for at, name in enumerate(names) if name), default=0)


class Step:
    """A node that has been checked against its rule."""

    def __init__(self, node: OnnxNode, opset: int) -> None:
        self.node, self.name, self._opset, self._rule = node, node.name, opset, RULES[node.op_type]
        self.inputs = node.inputs[: _given_count(node.inputs)]
        self._output_count = len(node.outputs) if self._rule.outputs is None else _given_count(node.outputs)
        with _blaming(node):
            self._attributes = {name: _decoded(value) for name, value in node.attrs.items() if name != _MEMORY_HINT}
            self._rule.check(len(self.inputs), self._attributes, self._output_count)
            schema = onnx.defs.get_schema(node.op_type, opset)
            self._output_types, self._last_input = output_types(schema), len(schema.inputs) - 1
        self.operands = self._rule.operands(self.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Step, (self.node, self._opset)

    def run(
        self, inputs: Sequence[Datum | None], types: Sequence[DType | None], device: Device, training: bool
    ) -> list[tuple[str, Datum, DType]]:
        """Return each output's name, value and type. Constants give constants, so a graph need not read a shape."""
        context = Context(self._opset, self._output_count, training, types)
        is_live = any(isinstance(each, Tensor) for each in inputs) or (training and self.node.op_type == "Dropout")
        results = []
        with _blaming(self.node), nullcontext() if is_live else observed_by(IDLE):
            self._check_signs(inputs, types)
            for at, found in enumerate(self._rule(inputs, self._attributes, context, device)[: len(self.node.outputs)]):
                dtype = self._type_of_output(at, found, types)
                if isinstance(found, Tensor):
                    found = converted(found, dtype) if self.node.op_type.startswith("Cast") else wrapped(found, dtype)
                if isinstance(found, Tensor) and not is_live:
                    found = tensor.to_numpy(found).astype(dtype, copy=False)
                results.append((self.node.outputs[at], found, dtype))
        return [each for each in results if each[0]]

    def _type_of_output(self, position: int, found: Datum, types: Sequence[DType | None]) -> DType:
        if self.node.op_type == "Cast":
            return cast_target(self._attributes["to"])
        source = self._output_types[min(position, len(self._output_types) - 1)]
        if not isinstance(source, list):
            return type_of(found) if source is None or source.kind == "f" else source
        given = [dtype for at, dtype in enumerate(types) if min(at, self._last_input) in source and dtype is not None]
        if self.node.op_type == "CastLike":
            return given[0]
        # A float keeps the precision that it has, since a model may be given halves where its file says float32.
        # SINGA's own files also compute with truth values as floats, and mix types, which ONNX does not allow.
        is_float = type_of(found).kind == "f" and any(dtype.kind in "fb" for dtype in given)
        return given[0] if len(set(given)) == 1 and not is_float else type_of(found)

    def _check_signs(self, inputs: Sequence[Datum | None], types: Sequence[DType | None]) -> None:
        op_type = self.node.op_type
        for given, dtype in zip(inputs, types, strict=True):
            if given is None or dtype != np.uint64:
                continue
            target = cast_target(self._attributes["to"]) if op_type == "Cast" else types[-1]
            if _READ_SIGNS.fullmatch(op_type) or (
                op_type.startswith("Cast") and target is not None and target.kind == "f"
            ):
                values = tensor.to_numpy(given) if isinstance(given, Tensor) else given
                if (values.astype(np.int64) < 0).any():
                    raise UnsupportedError("a uint64 of 2 ** 63 or more is not supported here.")
