"""Exporting: the walk from outputs back to inputs, along the tensors' creators."""

import warnings
from collections.abc import Sequence
from typing import Any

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
from singa.sonnx._backend import OPSET
from singa.sonnx._export_rules import EXPORTS, Site
from singa.sonnx._types import type_of
from singa.sonnx._writer import Edge, Writer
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
        held = [each for name in _HELD if isinstance(each := vars(step).get(name), Tensor)]
        return [*sources_of(step), *map(output_of, held)]

    def _write(self, step: Operator) -> list[Edge]:
        if isinstance(step, CompiledForward):
            return [self._edges[each] for each in self._needs(step)]
        if isinstance(step, Dummy):
            return [self._stored(step.tensor.data, step.tensor.name if step.tensor.stores_grad else None)]
        if type(step) not in EXPORTS:
            raise UnsupportedError(f"the operator {type(step).__name__} cannot be exported to ONNX.")
        site = Site(self.writer, step, [self._edges[each] for each in sources_of(step)], self._held)
        found = EXPORTS[type(step)](site)
        results = zip([found] if isinstance(found, Edge) else found, step._output_specs, strict=True)
        return [self.writer.cast(edge, spec.dtype.numpy) for edge, spec in results]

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


def _name(given: Tensor, role: str, position: int) -> str:
    """Return the name that a program gave a tensor, or else a plain one."""
    return f"{role}_{position}" if not given.name or "#" in given.name else given.name


def _described(edge: Edge, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(edge.name, files.code_of(edge.dtype), shape)


def _name_outputs(writer: Writer, edges: Sequence[Edge], wishes: Sequence[str]) -> list[Edge]:
    """Give each output a name of its own: that of its node's result if it can, and else through an `Identity`."""
    made = {name for node in writer.nodes for name in node.output}
    renamed, outputs = {}, []
    for edge, wish in zip(edges, wishes, strict=True):
        edge = edge if edge.name in made and edge.name not in renamed else writer.node("Identity", edge)
        outputs.append(writer.edge(wish, edge.dtype))
        renamed[edge.name] = outputs[-1].name
    for node in writer.nodes:
        for names in node.input, node.output:
            names[:] = [renamed.get(name, name) for name in names]
    return outputs


def to_onnx(inputs: Sequence[Any], y: Sequence[Tensor], model_name: str = "sonnx") -> onnx.ModelProto:
    """Return a model, in opset 11, of how `autograd` computed the tensors `y` from the tensors in `inputs`.

    Every other tensor that was used is stored with the values that it has now, and so is every setting.
    """
    outputs = [y] if isinstance(y, Tensor) else list(y)
    if not outputs or not all(isinstance(each, Tensor) for each in outputs):
        raise ArgumentError("the outputs must be a list of Tensors.")
    listed = [inputs] if isinstance(inputs, Tensor) else inputs
    if any(isinstance(each, np.ndarray) and each.dtype.kind == "f" and each.ndim for each in listed):
        raise ArgumentError("the inputs must be the Tensors that the outputs were computed from, not arrays.")
    walk = _Walk(list(dict.fromkeys(each for each in listed if isinstance(each, Tensor))))
    edges, writer = [walk.edge(output_of(each)) for each in outputs], walk.writer
    edges = _name_outputs(writer, edges, [_name(each, "output", at) for at, each in enumerate(outputs)])
    read = {name for node in writer.nodes for name in node.input}
    if unused := [edge.name for edge in walk.inputs.values() if edge.name not in read]:
        advice = "Only the functions of autograd are recorded: the result of any other is stored as a constant."
        warnings.warn(f"no output depends on the input {unused[0]!r}. {advice}", stacklevel=2)
    graph = onnx.helper.make_graph(
        writer.nodes,
        model_name,
        [_described(edge, each.shape) for each, edge in walk.inputs.items()],
        [_described(edge, each.shape) for each, edge in zip(outputs, edges, strict=True)],
        writer.initializers,
    )
    model = files.make_model(graph, OPSET, "sonnx")
    files.check_model(model)
    return model
