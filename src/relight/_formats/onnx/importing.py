"""An ONNX model as a graph of the engine."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import onnx
import onnx.inliner
from numpy.typing import NDArray

from relight._core.runtime.array import Array
from relight._core.types.errors import FormatError, UnsupportedError
from relight._formats.onnx.models import check_model, dtype_of, from_proto, load_model, opset_of
from relight._formats.onnx.nodes import NodeReader, all_nodes, constant_of, refuse_unknown
from relight._formats.saving.files import Path
from relight._graph.graph import Graph
from relight._onnx.graphs import find_weights, import_graph, variable_for

#: Functions that each call the one before twice would make any number of nodes from a few bytes.
_MAX_INLINED = 1 << 20
_ROOM_FOR_COPIES = 64 << 20


class Port(NamedTuple):
    """An input or an output, as its file declares it."""

    name: str
    #: NumPy's name for the element type. An output's is empty if the file does not say.
    type: str
    #: An axis whose size may vary has its name, which may be empty. `None` is an unknown number of axes.
    axes: tuple[int | str, ...] | None


class Contents(NamedTuple):
    """What a model holds. It shares no memory with the model's message."""

    #: Each has a name. None is a `Constant`.
    nodes: list[onnx.NodeProto]
    opset: int
    #: Each has memory of its own, which an array may adopt.
    initializers: dict[str, NDArray[Any]]
    constants: dict[str, NDArray[Any]]
    inputs: list[Port]
    outputs: list[Port]
    #: The initializers that the file also lists as inputs, and that may therefore be given other values.
    defaults: set[str]


class ImportedModel(NamedTuple):
    """An ONNX model, ready for `compile_graph`. Its variables have the file's names, and so do its outputs' nodes."""

    graph: Graph
    #: An array for each variable that is no input.
    weights: dict[str, Array]
    inputs: list[Port]
    outputs: list[Port]
    #: The weights that training should change. The others are statistics, masks and tables.
    trained: set[str]
    opset: int


def import_onnx(source: Path | BinaryIO | onnx.ModelProto) -> ImportedModel:
    """Read and check a model, and return it as a graph with its weights.

    Each variable is annotated with its dtype and its shape, in which a size that may vary is unknown. An input that no
    output depends on is listed, but has no variable.
    """
    model = source if isinstance(source, onnx.ModelProto) else load_model(source)
    check_model(model)
    contents = contents_of(model)
    del model
    stored = contents.initializers | contents.constants
    types = {port.name: port.type for port in contents.inputs} | {
        name: each.dtype.name for name, each in stored.items()
    }
    reader = NodeReader(types, contents.constants | {name: each for name, each in stored.items() if not is_table(each)})
    operations = reader.read(contents.nodes, contents.opset)
    stored |= reader.stored
    weights = find_weights(operations, stored, contents.initializers)
    variables = [variable_for(*port) for port in contents.inputs]
    variables += [
        variable_for(name, types[name], stored[name].shape, is_trained) for name, is_trained in weights.items()
    ]
    graph, arrays = import_graph(operations, stored, variables, [port.name for port in contents.outputs])
    arrays |= {node.name: Array.adopt_numpy(stored[node.name]) for node in graph.variables if node.name in weights}
    trained = {name for name in arrays if weights.get(name)}
    return ImportedModel(graph, arrays, contents.inputs, contents.outputs, trained, contents.opset)


def is_table(values: NDArray[Any]) -> bool:
    """Return whether an initializer is of the kind that can be a weight."""
    return values.dtype.kind == "f" and values.ndim > 0


def contents_of(model: onnx.ModelProto) -> Contents:
    """Take apart a model that has been checked."""
    if model.graph.sparse_initializer:
        raise UnsupportedError("sparse initializers are not supported.")
    graph = _inlined(model).graph if model.functions else model.graph
    refuse_unknown(graph.node)
    initializers = {each.name: from_proto(each).copy() for each in graph.initializer}
    room = _ROOM_FOR_COPIES + 8 * sum(each.nbytes for each in initializers.values())
    inputs = [_port(info) for info in graph.input if info.name not in initializers]
    defaults = {info.name for info in graph.input} & initializers.keys()
    nodes, constants = [], {}
    for position, node in enumerate(map(copy.deepcopy, graph.node)):
        node.name = node.name if isinstance(node.name, str) and node.name else f"{node.op_type}_{position}"
        if node.op_type == "Constant":
            constants[node.output[0]] = constant_of(node)
        elif node.op_type == "Identity" and node.input[0] in initializers:
            # PyTorch writes weights that happen to be equal as one initializer and copies. They must train apart.
            initializers[node.output[0]] = initializers[node.input[0]]
            defaults.discard(node.input[0])
        else:
            nodes.append(node)
    _separate_statistics(nodes, initializers)
    if sum(each.nbytes for each in initializers.values()) > room:
        raise FormatError("its nodes make far more copies of its initializers than a model needs.")
    if untyped := [port.name for port in inputs if not port.type]:
        raise FormatError(f"the input {untyped[0]!r} has no element type.")
    seen = set()
    for name, values in initializers.items():
        initializers[name] = values.copy() if id(values) in seen else values
        seen.add(id(values))
    return Contents(nodes, opset_of(model), initializers, constants, inputs, list(map(_port, graph.output)), defaults)


def _separate_statistics(nodes: Sequence[onnx.NodeProto], initializers: dict[str, NDArray[Any]]) -> None:
    """Training overwrites a batch norm's statistics, so no other node may read the same initializer."""
    readers = Counter(name for node in all_nodes(nodes) for name in node.input)
    for node in nodes:
        for at, name in list(enumerate(node.input))[3:] if node.op_type == "BatchNormalization" else ():
            if readers[name] > 1 and name in initializers:
                readers[name] -= 1
                node.input[at] = f"{node.output[0]}/{('mean', 'var')[at > 3]}"
                initializers[node.input[at]] = initializers[name]


def _port(info: onnx.ValueInfoProto) -> Port:
    if (kind := info.type.WhichOneof("value")) not in ("tensor_type", None):
        raise UnsupportedError(f"{info.name!r} has a {kind}, and only tensors are supported.")
    tensor = info.type.tensor_type
    axes = tuple(each.dim_value if each.dim_value > 0 else str(each.dim_param) for each in tensor.shape.dim)
    return Port(
        info.name,
        dtype_of(tensor.elem_type).name if tensor.elem_type else "",
        axes if tensor.HasField("shape") else None,
    )


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace each call of one of the model's own functions by its nodes."""
    calls = [(f"{each.domain}.{each.name}", list(map(_callee, all_nodes(each.node)))) for each in model.functions]
    sizes: dict[str, int] = {}
    for _ in range(32):  # Each round counts one more level of calls.
        previous, sizes = sizes, {}
        for name, callees in calls:
            size = min(1 + sum(previous.get(callee, 1) for callee in callees), _MAX_INLINED)
            sizes[name] = max(size, sizes.get(name, 0))
        if sizes == previous:
            break
    if sizes != previous or sum(sizes.get(_callee(node), 0) for node in all_nodes(model.graph.node)) >= _MAX_INLINED:
        raise FormatError(f"its functions are nested too deeply, or make more than {_MAX_INLINED} nodes.")
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise FormatError(f"its functions cannot be inlined: {error}") from None


def _callee(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}"
