"""The nodes of an ONNX file as plain data, and their attributes as text."""

import base64
import json
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from relight._core.system.caching import cached_property
from relight._onnx.types import holder_of


class Operation(NamedTuple):
    """A node. An optional input or output that is left out has an empty name and an empty type."""

    op_type: str
    name: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: Numbers, strings, lists of those, NumPy's arrays and `Body`s.
    attributes: dict[str, Any]
    #: NumPy's name for each one's element type in the file.
    input_types: tuple[str, ...] = ()
    output_types: tuple[str, ...] = ()


@dataclass(eq=False)
class Body:
    """A subgraph. The values of outer graphs that it reads, `captured`, are the last inputs of its node."""

    inputs: list[str]
    captured: list[str]
    outputs: list[str]
    output_types: list[str]
    operations: list[Operation] = field(repr=False)

    @cached_property
    def cache(self) -> dict[str, Any]:
        """A place for what has been compiled of it."""
        return {}


def constant_operation(name: str, values: np.ndarray[Any, Any]) -> Operation:
    """Return the node that gives some stored values their name."""
    return Operation("Constant", name, 1, (), (name,), {"value": values}, (), (values.dtype.name,))


def attributes_to_text(attributes: dict[str, Any]) -> str:
    """Spell attributes as JSON, which symbols and their files hold."""
    return json.dumps(attributes, default=_described)


def attributes_from_text(text: str) -> dict[str, Any]:
    """Read what `attributes_to_text` wrote."""
    return json.loads(text, object_hook=_restored)


def _described(value: np.ndarray[Any, Any] | Body) -> dict[str, Any]:
    if isinstance(value, Body):
        return {"__body__": {each.name: getattr(value, each.name) for each in fields(value)}}
    data = base64.b64encode(value.astype(value.dtype.newbyteorder("<")).tobytes()).decode()
    return {"__array__": [value.dtype.name, value.shape, data]}


def _restored(described: dict[str, Any]) -> Any:
    if "__body__" in described:
        body = Body(**described["__body__"])
        body.operations = [Operation(*each) for each in body.operations]
        return body
    if "__array__" in described:
        name, shape, data = described["__array__"]
        holder_of(name)
        return np.frombuffer(base64.b64decode(data), np.dtype(name).newbyteorder("<")).reshape(shape)
    return described
