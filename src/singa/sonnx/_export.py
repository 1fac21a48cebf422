"""Exporting: the walk from outputs back to inputs, along the tensors' creators."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from relight._engine import ArgumentError, UnsupportedError
from relight._engine.onnx import models as files
from singa import autograd
from singa._graphs import CompiledForward
from singa.autograd import Dummy, Operator
from singa.autograd._backward import Output, output_of, sources_of
from singa.singa_wrap import Tensor as Raw
from singa.sonnx import _export_composites  # noqa: F401 - It adds to EXPORTS.
from singa.sonnx._export_imported import names_read, nodes_for, rename, unify_opsets
from singa.sonnx._export_rules import EXPORTS, Site
from singa.sonnx._operator import ImportedGraph
from singa.sonnx._writer import Edge, Writer, type_of
from singa.tensor import Tensor

#: The attributes in which operators keep tensors that are no inputs of theirs.
_HELD = "indices", "updates", "condition", "seq_lengths"


def _unfolded(step: CompiledForward) -> list[Tensor]:
    """Return a graph's outputs with their eager history, and leave running statistics as they are."""
    saved = [(raw, raw.Clone()) for raw in step._recording.updated]
    try:
        return step.unfolded()
    finally:
        for raw, values in saved:
            raw.CopyData(values)


class _Declared(NamedTuple):
    """An input of an imported graph, as its file declared it."""

    edge: Edge
    name: str
    axes: Sequence[int | str] | None


class _Walk:
    """Writes the nodes behind outputs. A tensor without a creator, unless it is an input, is stored in the graph."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.writer = Writer()
        self.inputs = {
            each: self.writer.edge(_name(each, "input", at), type_of(each)) for at, each in enumerate(inputs)
        }
        self._edges = {output_of(each): edge for each, edge in self.inputs.items()}
        self._by_data = {each.data: edge for each, edge in self.inputs.items()}
        self._unfolded: dict[Operator, list[Tensor]] = {}
        self.defaulted: set[Edge] = set()
        #: For an input that goes straight into an imported graph, what takes its place.
        self.declared: dict[Edge, _Declared] = {}
        #: The axes that its file declared for each result of an imported graph, and the shape that it had.
        self.imported: dict[Edge, Sequence[int | str] | None] = {}
        self.shapes: dict[Edge, Sequence[int]] = {}
        self.writer.ranks.update({edge.name: each.ndim() for each, edge in self.inputs.items()})

    def edge(self, wanted: Output) -> Edge:
        """Return the value of an output, after writing all that it needs."""
        pending = [wanted]
        while pending:
            step = pending[-1][0]
            if pending[-1] in self._edges:
                pending.pop()
            elif missing := [each for each in self._needs(step) if each not in self._edges]:
                pending += reversed(missing)
            else:
                for position, edge in enumerate(self._write(step)):
                    self._edges.setdefault((step, position), edge)
        return self._edges[wanted]

    def _needs(self, step: Operator) -> list[Output]:
        if isinstance(step, CompiledForward):
            if step not in self._unfolded:
                self._unfolded[step] = _unfolded(step)
            return list(map(output_of, self._unfolded[step]))
        if isinstance(step, ImportedGraph):
            return list(_given_to(step).values())
        held = [each for name in _HELD if isinstance(each := vars(step).get(name), Tensor)]
        return [*sources_of(step), *map(output_of, held)]

    def _write(self, step: Operator) -> list[Edge]:
        if isinstance(step, CompiledForward):
            return [self._edges[each] for each in self._needs(step)]
        if isinstance(step, Dummy):
            return [self._stored(step.tensor.data, step.tensor.name if step.tensor.stores_grad else None)]
        if isinstance(step, ImportedGraph):
            found: Edge | list[Edge] = self._write_imported(step)
        elif type(step) in EXPORTS:
            found = EXPORTS[type(step)](
                Site(self.writer, step, [self._edges[each] for each in sources_of(step)], self._held)
            )
        else:
            raise UnsupportedError(f"the operator {type(step).__name__} cannot be exported to ONNX.")
        results = zip([found] if isinstance(found, Edge) else found, step._output_specs, strict=True)
        edges = [self.writer.cast(edge, spec.dtype.numpy) for edge, spec in results]
        self.writer.ranks.update({edge.name: spec.ndim for edge, spec in zip(edges, step._output_specs, strict=True)})
        return edges

    def _write_imported(self, step: ImportedGraph) -> list[Edge]:
        """Write the file's own nodes, so that they compute any shape as they did. The states have today's values."""
        model, writer, wanted, types = step.model, self.writer, step.request.wanted, step.model._programs.types
        nodes = copy.deepcopy(nodes_for([node._proto for node, _ in model.layers], wanted))
        read, edges = names_read(nodes).union(wanted), {}
        for name, source in _given_to(step).items():
            edges[name] = self._in_declared_type(
                self._edges[source], _Declared(Edge(name, np.dtype(types[name])), name, model._axes.get(name))
            )
            writer.ranks[edges[name].name] = step.tensors[name].ndim()
        for name in sorted(read.intersection([*model.states, *model._constants]).difference(edges)):
            stored = (
                self._stored(model.states[name].data, name)
                if name in model.states
                else writer.constant(model._constants[name])
            )
            edges[name] = writer.cast(stored, types[name])
        edges |= {name: writer.edge(name, types[name]) for name in wanted if name not in edges}
        names = {name: edge.name for name, edge in edges.items()}
        rename(nodes, lambda name: names.get(name) or names.setdefault(name, writer.name(name)))
        for node in nodes:
            node.name = writer.name(node.name)
        writer.adopt(nodes, model._opset)
        self.imported.update({edges[name]: model._axes.get(name) for name in wanted})
        self.shapes.update({edges[name]: spec.shape for name, spec in zip(wanted, step._output_specs, strict=True)})
        return [edges[name] for name in wanted]

    def _in_declared_type(self, edge: Edge, port: _Declared) -> Edge:
        if edge in self.inputs.values() and edge not in self.declared and edge not in self.defaulted:
            self.declared[edge] = port._replace(edge=self.writer.edge("declared", port.edge.dtype))
        return self.writer.cast(self.declared[edge].edge if edge in self.declared else edge, port.edge.dtype)

    def _held(self, given: Any, state_name: str | None = None) -> Edge:
        if isinstance(given, Tensor):
            return self._edges[output_of(given)]
        return self._stored(given, state_name) if isinstance(given, Raw) else self.writer.constant(given)

    def _stored(self, raw: Raw, name: str | None) -> Edge:
        """Return stored data: an initializer if it is a named state, and else a constant."""
        if raw not in self._by_data:
            values = autograd.ctensor2numpy(raw)
            self._by_data[raw] = self.writer.initializer(name, values) if name else self.writer.constant(values)
        elif name and (edge := self._by_data[raw]) in self.inputs.values() and edge not in self.defaulted:
            # A state that is listed as an input keeps its values as that input's default.
            self.writer.initializers.append(files.to_proto(autograd.ctensor2numpy(raw), edge.name))
            self.defaulted.add(edge)
        return self._by_data[raw]


def _given_to(step: ImportedGraph) -> dict[str, Output]:
    """Return, by its name in the graph, each value that was given to an imported graph and that it read."""
    given = dict(step.request.given)
    return {name: source for name, source in zip(step.input_names, sources_of(step), strict=True) if name in given}


def _name(given: Tensor, role: str, position: int) -> str:
    """Return the name that a program gave a tensor, or else a plain one."""
    return f"{role}_{position}" if not given.name or "#" in given.name else given.name


def _described(edge: Edge, shape: Sequence[int], declared: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    """Describe a value by its tensor's shape, in which the axes that were `declared` to vary may do so again."""
    axes: Sequence[Any] = shape
    if declared is not None and len(declared) == len(shape):
        axes = [(axis or None) if isinstance(axis, str) else size for axis, size in zip(declared, shape, strict=True)]
    return onnx.helper.make_tensor_value_info(edge.name, files.code_of(edge.dtype), axes)


def _name_inputs(walk: _Walk) -> list[onnx.ValueInfoProto]:
    """Describe the inputs. One that goes into an imported graph gets the name, type and axes that it had there."""
    writer, read, renamed, described = walk.writer, names_read(walk.writer.nodes), dict[str, str](), []
    for tensor, edge in walk.inputs.items():
        if (port := walk.declared.get(edge)) is None:
            described.append(_described(edge, tensor.shape))
            continue
        if edge.name in read:
            cast = onnx.helper.make_node("Cast", [port.edge.name], [edge.name], to=files.code_of(edge.dtype))
            writer.nodes.insert(0, cast)
        name = edge.name if edge.name in (tensor.name, port.name) else writer.name(port.name)
        renamed |= {edge.name: writer.name(edge.name), port.edge.name: name}
        described.append(_described(port.edge._replace(name=name), tensor.shape, port.axes))
    rename(writer.nodes, lambda name: renamed.get(name, name))
    return described


def _name_outputs(writer: Writer, edges: Sequence[Edge], wishes: Sequence[str]) -> list[Edge]:
    """Give each output a name of its own: that of its node's result if it can, and else through an `Identity`."""
    made = {name for node in writer.nodes for name in node.output}
    renamed, outputs = {}, []
    for edge, wish in zip(edges, wishes, strict=True):
        edge = edge if edge.name in made and edge.name not in renamed else writer.node("Identity", edge)
        outputs.append(edge if wish == edge.name else writer.edge(wish, edge.dtype))
        renamed[edge.name] = outputs[-1].name
    rename(writer.nodes, lambda name: renamed.get(name, name))
    return outputs


def _let_outputs_vary(model: onnx.ModelProto, are_declared: Sequence[bool]) -> None:
    """If an input's size may vary, so may the outputs'. Those that no file has declared are inferred."""
    if all(axis.HasField("dim_value") for port in model.graph.input for axis in port.type.tensor_type.shape.dim):
        return
    for port, is_declared in zip(model.graph.output, are_declared, strict=True):
        for axis in () if is_declared else port.type.tensor_type.shape.dim:
            axis.Clear()
    for port, inferred in zip(model.graph.output, onnx.shape_inference.infer_shapes(model).graph.output, strict=True):
        port.CopyFrom(inferred)


def to_onnx(inputs: Sequence[Any], y: Sequence[Tensor], model_name: str = "sonnx") -> onnx.ModelProto:
    """Return a model of how `autograd` computed the tensors `y` from the tensors in `inputs`.

    Every other tensor that was used is stored with the values that it has now, and so is every setting. The opset
    is 11, or that of an imported graph among the steps if it is newer.
    """
    outputs = [y] if isinstance(y, Tensor) else list(y)
    if not outputs or not all(isinstance(each, Tensor) for each in outputs):
        raise ArgumentError("the outputs must be a list of Tensors.")
    listed = [inputs] if isinstance(inputs, Tensor) else inputs
    if any(isinstance(each, np.ndarray) and each.dtype.kind == "f" and each.ndim for each in listed):
        raise ArgumentError("the inputs must be the Tensors that the outputs were computed from, not arrays.")
    walk = _Walk(list(dict.fromkeys(each for each in listed if isinstance(each, Tensor))))
    edges, writer = [walk.edge(output_of(each)) for each in outputs], walk.writer
    axes = [walk.imported.get(edge) for edge in edges]
    wishes = [_name(each, "output", at) for at, each in enumerate(outputs)]
    for at, (each, edge) in enumerate(zip(outputs, edges, strict=True)):
        wishes[at] = edge.name if edge in walk.imported and wishes[at] != each.name else wishes[at]
    opset = unify_opsets(writer)
    edges = _name_outputs(writer, edges, wishes)
    read = names_read(writer.nodes)
    if unused := [edge.name for edge in walk.inputs.values() if edge.name not in read and edge not in walk.declared]:
        advice = "Only the functions of autograd are recorded: the result of any other is stored as a constant."
        warnings.warn(f"no output depends on the input {unused[0]!r}. {advice}", stacklevel=2)
    ports = _name_inputs(walk), list(map(_described, edges, [each.shape for each in outputs], axes))
    model = files.make_model(
        onnx.helper.make_graph(writer.nodes, model_name, *ports, writer.initializers), opset, "sonnx"
    )
    inner = [
        (edge, walk.shapes[edge], declared)
        for edge, declared in walk.imported.items()
        if declared and edge.name in read
    ]
    model.graph.value_info.extend(_described(*each) for each in inner if each[0] not in edges)
    _let_outputs_vary(model, [each is not None for each in axes])
    files.check_model(model)
    return model
