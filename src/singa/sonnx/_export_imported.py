"""Exporting a run of an imported graph: as the nodes that it was imported from, in one opset with all the others."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.version_converter

from relight._engine import UnsupportedError
from relight._engine.onnx import all_nodes, code_of
from relight._engine.onnx import models as files
from singa.sonnx._writer import Writer


def _subgraphs(nodes: Iterable[onnx.NodeProto]) -> list[onnx.GraphProto]:
    return [each.g for node in all_nodes(nodes) for each in node.attribute if each.HasField("g")]


def names_read(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """Return the names that some nodes read, in their subgraphs too."""
    names = {name for node in all_nodes(nodes) for name in node.input}
    return names.union(port.name for graph in _subgraphs(nodes) for port in graph.output) - {""}


def nodes_for(nodes: Sequence[onnx.NodeProto], names: Iterable[str]) -> list[onnx.NodeProto]:
    """Return the nodes that some values depend on, in their order."""
    wanted, found = set(names), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted |= names_read([node])
            found.append(node)
    return found[::-1]


def rename(nodes: Sequence[onnx.NodeProto], new_name: Callable[[str], str]) -> None:
    """Change the name of each value that some nodes read or give, in their subgraphs too."""
    for node in [*nodes, *all_nodes(inner for each in nodes for graph in each.attribute for inner in graph.g.node)]:
        for names in node.input, node.output:
            names[:] = [name and new_name(name) for name in names]
    for graph in _subgraphs(nodes):
        for each in *graph.input, *graph.output, *graph.initializer, *graph.value_info:
            each.name = new_name(each.name)


def unify_opsets(writer: Writer) -> int:
    """Convert each run of nodes to the newest of the opsets that they are in, and return that."""
    starts, opsets = zip(*writer.opsets, strict=True)
    runs = [writer.nodes[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    newest, pairs = max(opsets), list(zip(runs, opsets, strict=True))
    writer.nodes = [node for run, opset in pairs for node in (_converted(writer, run, opset, newest) if run else run)]
    return newest


def _converted(writer: Writer, nodes: list[onnx.NodeProto], opset: int, target: int) -> list[onnx.NodeProto]:
    if opset == target:
        return nodes
    made = [name for node in nodes for name in node.output if name]
    read = sorted(names_read(nodes).intersection(writer.dtypes).difference(made))
    inputs = [
        onnx.helper.make_tensor_value_info(name, code_of(writer.dtypes[name]), writer.open_shape(name)) for name in read
    ]
    graph = onnx.helper.make_graph(nodes, "run", inputs, [onnx.ValueInfoProto(name=name) for name in made])
    try:
        graph = onnx.version_converter.convert_version(files.make_model(graph, opset, "sonnx"), target).graph
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedError(f"nodes of opset {opset} cannot be written in opset {target}: {error}") from None
    constants = [onnx.helper.make_node("Constant", [], [each.name], value=each) for each in graph.initializer]
    found = [*constants, *graph.node]
    new = {name: writer.name(name) for node in found for name in node.output if name and name not in made}
    rename(found, lambda name: new.get(name, name))
    return [each for node in found for each in _old_resize(writer, node)] if opset < 11 else found


def _old_resize(writer: Writer, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Before opset 11, nearest neighbours were rounded up where an axis shrinks. ONNX's converter forgets that."""
    if node.op_type != "Resize" or any(each.name == "mode" and each.s != b"nearest" for each in node.attribute):
        return [node]
    make, (x, region, scales) = onnx.helper.make_node, node.input
    one, below, above, shrunk = (writer.name(f"{scales}_{role}") for role in ("one", "below", "above", "applied"))
    settings: dict[str, Any] = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"}
    return [
        make("Constant", [], [one], value=files.to_proto(np.float32(1))),
        make("Min", [scales, one], [below]),
        make("Max", [scales, one], [above]),
        make("Resize", [x, region, below], [shrunk], nearest_mode="ceil", **settings),
        make("Resize", [shrunk, region, above], node.output, node.name, nearest_mode="floor", **settings),
    ]
