"""Writing the nodes of a graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike

from relight._engine.onnx import code_of, to_proto
from singa.tensor import Tensor

#: The version of the operators that SINGA writes, and by which it reads a node that has no model.
OPSET = 11


def type_of(given: Tensor | np.ndarray[Any, Any]) -> np.dtype[Any]:
    """Return the type of an array or of a tensor."""
    return np.dtype(given.data._array.dtype.numpy) if isinstance(given, Tensor) else given.dtype


class Edge(NamedTuple):
    """A named value of the graph."""

    name: str
    dtype: np.dtype[Any]


class Writer:
    """Collects nodes and initializers. A node's outputs have the dtype of its first input unless it says otherwise."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        #: Where each run of nodes starts, and its opset. Imported nodes keep their own.
        self.opsets = [(0, OPSET)]
        #: The type of each edge by its name, and the number of axes of those that tensors stand for.
        self.dtypes: dict[str, np.dtype[Any]] = {}
        self.ranks: dict[str, int] = {}
        self._taken: set[str] = set()

    def name(self, wish: str) -> str:
        """Return a name that no value has yet."""
        name, number = wish, len(self._taken)
        while not name or name in self._taken:
            name, number = f"{wish}_{number}", number + 1
        self._taken.add(name)
        return name

    def edge(self, wish: str, dtype: DTypeLike) -> Edge:
        """Return a value with a name that no other has."""
        edge = Edge(self.name(wish), np.dtype(dtype))
        self.dtypes[edge.name] = edge.dtype
        return edge

    def open_shape(self, name: str) -> list[None] | None:
        """Return a value's shape without its sizes."""
        return [None] * self.ranks[name] if name in self.ranks else None

    def adopt(self, nodes: Sequence[onnx.NodeProto], opset: int) -> None:
        """Add nodes that are complete, and of any opset."""
        self.opsets += [(len(self.nodes), opset), (len(self.nodes) + len(nodes), OPSET)]
        self.nodes += nodes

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
