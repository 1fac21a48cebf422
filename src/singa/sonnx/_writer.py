"""Writing the nodes of a graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike

from relight._engine.onnx import code_of, to_proto


class Edge(NamedTuple):
    """A named value of the graph."""

    name: str
    dtype: np.dtype[Any]


class Writer:
    """Collects nodes and initializers. A node's outputs have the dtype of its first input unless it says otherwise."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._taken: set[str] = set()

    def edge(self, wish: str, dtype: DTypeLike) -> Edge:
        """Return a value with a name that no other has."""
        name, number = wish, len(self._taken)
        while not name or name in self._taken:
            name, number = f"{wish}_{number}", number + 1
        self._taken.add(name)
        return Edge(name, np.dtype(dtype))

    def several(
        self, op_type: str, inputs: Sequence[Any], count: int, dtype: DTypeLike | None = None, **attributes: Any
    ) -> list[Edge]:
        """Add a node. A number among the inputs takes the first one's dtype, and a list becomes int64."""
        edges = [self._input(each, inputs[0]) for each in inputs]
        name = f"{op_type}_{len(self.nodes)}"
        outputs = [self.edge(f"{name}:{at}", edges[0].dtype if dtype is None else dtype) for at in range(count)]
        names = [[each.name for each in side] for side in (edges, outputs)]
        self.nodes.append(onnx.helper.make_node(op_type, names[0], names[1], name, **attributes))
        return outputs

    def node(self, op_type: str, *inputs: Any, dtype: DTypeLike | None = None, **attributes: Any) -> Edge:
        """Add a node that has one output."""
        return self.several(op_type, inputs, 1, dtype, **attributes)[0]

    def constant(self, values: Any, dtype: DTypeLike | None = None) -> Edge:
        """Add a value that is not to be trained."""
        array = np.asarray(values, dtype)
        return self.node("Constant", dtype=array.dtype, value=to_proto(array))

    def initializer(self, wish: str, values: np.ndarray[Any, Any]) -> Edge:
        """Add a parameter or a statistic."""
        edge = self.edge(wish, values.dtype)
        self.initializers.append(to_proto(values, edge.name))
        return edge

    def cast(self, x: Edge, dtype: DTypeLike) -> Edge:
        """Return a value in a dtype, without a node if it has it."""
        return x if x.dtype == dtype else self.node("Cast", x, dtype=dtype, to=code_of(dtype))

    def _input(self, given: Any, first: Edge) -> Edge:
        if given is None:
            return Edge("", first.dtype)
        if isinstance(given, Edge):
            return given
        return self.constant(given, np.int64 if isinstance(given, list | tuple) else first.dtype)
