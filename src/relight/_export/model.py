"""What is converted: a graph that predicts, and its weights."""

import re
from collections.abc import Mapping, Sequence

from relight._compiler.passes.specialize import specialize
from relight._compiler.runtime.staged import Compiled, compile_graph
from relight._core.runtime.array import Array
from relight._core.state.modes import Mode, switched
from relight._core.system.caching import cached_property
from relight._core.system.text import distinct
from relight._core.types.devices import CPU
from relight._core.types.errors import UnsupportedError
from relight._core.types.sparse import to_storage
from relight._core.types.specs import Facts, Spec
from relight._export.quantized import in_qdq_form
from relight._graph.fused import unfused
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import infer
from relight._ops.elementwise.activations import sigmoid
from relight._ops.internal.casts import copy
from relight._ops.nn.softmax import softmax
from relight._ops.tensor.reshaping import flatten, reshape_like


class LayerError(UnsupportedError):
    """A node that cannot be converted."""

    def __init__(self, node: Node, reason: str) -> None:
        assert node.call is not None
        super().__init__(f"cannot convert the operator {node.call.op.name} (layer {node.name!r}): {reason}")


class Model:
    """A graph without its labels. Those of its variables that have no weights are its inputs.

    Of a quantised model, `graph` and `weights` are the QDQ form, and `run` computes the original.
    """

    def __init__(self, graph: Graph, weights: Mapping[str, Array], np_shape: bool) -> None:
        self._original, self.mode = without_labels(unfused(graph)), Mode(np_shape=np_shape, tuned=False)
        names = list(dict.fromkeys(variable.name for variable in self._original.variables))
        self._original_weights = {name: _dense_on_cpu(weights[name]) for name in names if name in weights}
        self.inputs = [name for name in names if name not in weights]
        self.graph, weights = in_qdq_form(self._original, self._original_weights, self.mode)
        self.weights = {each.name: weights[each.name] for each in self.graph.variables if each.name in weights}
        self.outputs = output_names(graph)

    def infer(self, inputs: Mapping[str, Facts]) -> dict[Entry, Facts]:
        """Return all that follows from the weights and the inputs."""
        known = {name: array.spec.as_facts() for name, array in self.weights.items()} | dict(inputs)
        return infer(self.graph, {node: known.get(node.name, Facts()) for node in self.graph.variables}, self.mode)

    def expanded(self, inputs: Mapping[str, Spec]) -> "Model":
        """Return a model with imported ONNX nodes in the engine's own operators. It takes only these shapes."""
        for node in self.graph.nodes:
            if node.call and node.call.op.dynamic:
                raise LayerError(node, "values decide its shape or its course, in a graph that came from ONNX.")
        specs = {name: array.spec for name, array in self.weights.items()} | dict(inputs)
        typed, _ = specialize(self.graph, [specs[node.name] for node in self.graph.variables], CPU, self.mode)
        graph = typed.rewrite(lambda node, reads: Node(node.name, node.call, reads).outputs)
        model = Model(graph, self.weights, self.mode.np_shape)
        model.inputs, model.outputs = self.inputs, self.outputs
        return model

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Predict with Relight."""
        arrays = {**self._original_weights, **inputs}
        with switched(recording=False, training=False, np_shape=self.mode.np_shape):
            return self._compiled([arrays[variable.name] for variable in self._original.variables], CPU)

    @cached_property
    def _compiled(self) -> Compiled:
        return compile_graph(self._original)


def without_labels(graph: Graph) -> Graph:
    """Replace each final loss by what it predicts. Its label, which only its gradient reads, is then gone."""

    def predict(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        match node.call and node.call.op.registered and node.call.op.name:
            case "SoftmaxOutput":
                return [_probabilities(node, inputs[0])]
            case "LogisticRegressionOutput":
                return Node(node.name, sigmoid.bind(), inputs[:1]).outputs
            case "LinearRegressionOutput" | "MAERegressionOutput" | "SVMOutput":
                return Node(node.name, copy.bind(), inputs[:1]).outputs
        return None

    return graph.rewrite(predict)


def output_names(graph: Graph) -> list[str]:
    """Return a name for each output: MXNet's, unless that is taken."""
    return distinct([output.name for output in graph.outputs], [variable.name for variable in graph.variables])


def _probabilities(node: Node, scores: Entry) -> Entry:
    assert node.call is not None
    name, attrs = node.name, node.call.attrs
    if attrs["multi_output"] or attrs["preserve_shape"]:
        return Entry(Node(name, softmax.bind(axis=1 if attrs["multi_output"] else -1), [scores]))
    rows = Entry(Node(f"{name}_rows", flatten.bind(), [scores]))
    return Entry(Node(name, reshape_like.bind(), [Entry(Node(f"{name}_softmax", softmax.bind(), [rows])), scores]))


def _dense_on_cpu(array: Array) -> Array:
    is_ready = array.spec.stype == "default" and array.spec.device == CPU
    return array if is_ready else Array.wrap(to_storage(array.tensor, "default").cpu())


def in_calling_order(names: Sequence[str]) -> list[str]:
    """Order inputs as the block that was exported took them. Gluon numbers them, and a graph may read any first."""
    if all(re.fullmatch(r"data\d{1,9}", name) for name in names):
        return sorted(names, key=lambda name: int(name.removeprefix("data")))
    return list(names)
