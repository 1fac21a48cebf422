"""A model that has been loaded, and what can be told of its inputs."""

import contextlib
import difflib
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from mxnet import rnn
from mxnet.ndarray import NDArray
from mxnet.symbol._inference import input_specs
from relight._apps.tools import labels
from relight._compiler.runtime.staged import Compiled, compile_graph
from relight._core.runtime.array import Array
from relight._core.state.modes import Mode, switched
from relight._core.system.caching import cached_property
from relight._core.system.text import distinct
from relight._core.types.devices import CPU, Device
from relight._core.types.errors import ArgumentError, FormatError, MXNetError, UnsupportedError
from relight._core.types.shapes import Shape, is_known
from relight._core.types.specs import Facts, Spec
from relight._export.model import output_names, without_labels
from relight._formats.mxnet.symbols import Survey
from relight._formats.saving.files import FileError
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import infer

#: A prediction needs `data`. A `label` is read only by losses, and a recurrent `state` starts as zeros.
Role = Literal["data", "label", "state", "weight"]

_WEIGHT = re.compile(r"(.*[_.])?(weight|bias|gamma|beta|parameters|(moving|running)_(mean|var))")
_STATE = re.compile(r".*(begin_state_?\d*|_init_[ch])")


def listed(names: list[str], most: int = 6) -> str:
    """Join the first few names, for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


class ArrayFile(NamedTuple):
    """Saved arrays, as their file has them."""

    #: The path, which may lead into an archive.
    name: Path
    #: The file on disk.
    source: Path
    size: int
    arrays: list[Array] | dict[str, Array]
    is_singa: bool

    @property
    def weights(self) -> dict[str, Array]:
        """The arrays by name, without `arg:` and `aux:`."""
        if isinstance(self.arrays, dict):
            return {re.sub("^(arg|aux):", "", name): array for name, array in self.arrays.items()}
        if self.arrays:  # A model without weights saves an empty list.
            raise FormatError(f"{str(self.name)!r} has no named arrays, so it does not hold a model's weights.")
        return {}

    def lacks_graph(self) -> FileError:
        """Return the error for when there is no graph to go with the arrays."""
        advice = (
            "A SINGA model needs its code: load them with load_states, and export it with singa.sonnx."
            if self.is_singa
            else "No -symbol.json is beside it. If save_parameters wrote it, it needs the network's code; use export."
        )
        return FileError(f"{str(self.name)!r} holds arrays but no graph. {advice} `relight inspect` lists them.")


class OnnxPorts(NamedTuple):
    """What an ONNX file says outright, and what has to be guessed of an MXNet graph."""

    opset: int
    inputs: list[str]
    outputs: list[str]
    #: The weights that training changes.
    trained: set[str]
    #: The axes of the inputs that declare them. One that may vary has a name, and any other its size.
    axes: dict[str, tuple[int | str, ...]]


class Checkpoint:
    """A graph that predicts, and its weights. It loads even if it cannot run, so that it can be described.

    `layers` name the outputs that are wanted. Without them, whatever needs a label is cut off.
    """

    def __init__(
        self,
        graph_file: Path,
        found: Survey,
        params: ArrayFile | None,
        layers: Sequence[str] = (),
        onnx: OnnxPorts | None = None,
    ) -> None:
        self.onnx = onnx
        self.graph_file, self.params, self.params_file = graph_file, params, params.name if params else None
        #: The files on disk that it was read from.
        self.sources = [params.source] if params else []
        self.saved_graph, self.version, self.np_shape, unsupported = found
        #: All that the file of weights holds, by name.
        self.saved = params.weights if params else {}
        if not onnx:
            self.saved = _with_gates_packed(self.saved_graph, self.saved)
        #: The shapes of inputs that came with the model, and the file that gave them.
        self.shipped_shapes: dict[str, Shape] = {}
        self.shapes_file: Path | None = None
        #: The names that came with it for its classes.
        self.class_names: list[str] = []
        #: What the loader chose or passed over, for the user to read.
        self.remarks: list[str] = []
        self.has_chosen_outputs = bool(layers)

        uses = labels.uses_in(self.saved_graph)
        roles = {node.name: self._role(node, uses[node]) for node in self.saved_graph.variables}
        data, weights = ({name for name in roles if roles[name] == role} for role in ("data", "weight"))
        unknown = {node.call.op.name for node in unsupported if node.call}
        #: The labels that the saved graph computes with, and without which it cannot run.
        self.needed_labels = sorted(labels.find_labels(self.saved_graph, data, weights, unknown))
        self.graph = Graph(_outputs_of(self.saved_graph, layers)) if layers else self.saved_graph
        if self.needed_labels and layers:
            self.graph = without_labels(self.graph)
        elif self.needed_labels:
            self.graph = labels.for_prediction(self.graph, self.needed_labels, weights)
        #: What each of the graph's variables is for, by name.
        self.roles = {node.name: roles[node.name] for node in sorted(self.graph.variables, key=self._place)}
        self.output_names = distinct(onnx.outputs) if onnx and not layers else output_names(self.graph)
        reasons = {node.call: reason for node, reason in unsupported.items()}
        #: The nodes that cannot run, each with the reason.
        self.unsupported = {node: reasons[node.call] for node in self.graph.nodes if node.call in reasons}
        #: Whether the saved graph would run too, if it were given its labels.
        self.can_train = not unsupported and weights <= self.saved.keys()

    @property
    def cut_labels(self) -> list[str]:
        """The labels that the graph no longer has, because what needed them was cut off."""
        return [] if self.has_chosen_outputs else [name for name in self.needed_labels if name not in self.roles]

    @property
    def inputs(self) -> list[str]:
        """The names of the variables that are not weights."""
        return [name for name, role in self.roles.items() if role != "weight"]

    @property
    def weights(self) -> dict[str, Array]:
        """The saved weights that the graph reads."""
        return {name: array for name, array in self.saved.items() if self.roles.get(name) == "weight"}

    @property
    def missing(self) -> list[str]:
        """The weights that were not saved."""
        return [name for name, role in self.roles.items() if role == "weight" and name not in self.saved]

    def named(self, role: Role) -> list[str]:
        """Return the names of the variables that have a role."""
        return [name for name in self.roles if self.roles[name] == role]

    def one_batch(self, name: str, shape: Shape) -> Shape:
        """Return how much of an input runs at a time. An ONNX model that fixes its batch may mix more samples."""
        declared = self.onnx.axes.get(name, ()) if self.onnx else ()
        if declared and len(declared) == len(shape) and isinstance(declared[0], int):
            return (declared[0], *shape[1:])
        return shape

    def adopt_shapes(self, shapes: Mapping[str, Shape], source: Path) -> None:
        """Keep the shapes that a file gives for the data, or raise if they do not fit. A batch of any size has 1."""
        data = self.named("data")
        if len(data) == 1 == len(shapes):  # A server renames its only input.
            shapes = dict(zip(data, shapes.values(), strict=True))
        shapes = {name: (shape[0] or 1, *shape[1:]) for name, shape in shapes.items() if name in data}
        if shapes:
            self.infer({name: Facts(shape) for name, shape in shapes.items()})
            self.shipped_shapes, self.shapes_file = shapes, source

    def check_supported(self) -> None:
        """Raise unless Relight has all of the operators."""
        for node, reason in self.unsupported.items():
            raise UnsupportedError(f"cannot run the layer {node.name!r} of {str(self.graph_file)!r}: {reason}")

    def check_runnable(self) -> None:
        """Raise unless Relight has all of the operators, and the model all of its weights."""
        self.check_supported()
        if self.missing and self.params_file is None:
            raise FileError(f"{str(self.graph_file)!r} is only a graph: no .params file was found beside it.")
        if self.missing:
            advice = "" if self.weights else " If save_parameters wrote it, it needs the network's code; use export."
            raise FormatError(f"{str(self.params_file)!r} lacks the weights {listed(self.missing)}.{advice}")

    def infer(self, given: Mapping[str, Facts]) -> dict[Entry, Facts]:
        """Return all that follows from the weights, and from what is given for some inputs."""
        facts = self.infer_on(self.graph, given)
        shapes = {node.name: facts[Entry(node)].shape for node in self.graph.variables}
        if not self.unsupported and (unshaped := [name for name in self.named("label") if not is_known(shapes[name])]):
            # A label that is reshaped before its loss does not follow from the data, but is laid out like it.
            for shape in [shapes[name] or () for name in self.named("data") if is_known(shapes[name])]:
                for rank in range(len(shape), 0, -1):
                    with contextlib.suppress(MXNetError):
                        return self.infer_on(self.graph, {**given, **dict.fromkeys(unshaped, Facts(shape[:rank]))})
        return facts

    def infer_on(self, graph: Graph, given: Mapping[str, Facts]) -> dict[Entry, Facts]:
        """Infer over the graph or a part of it, once, and with no attempt to find the shapes of labels."""
        known = {name: array.spec.as_facts() for name, array in self.weights.items()}
        known |= {name: Facts(shape) for name, shape in self.shipped_shapes.items()} | dict(given)
        facts = {node: known[node.name] for node in graph.variables if node.name in known}
        return infer(graph, facts, Mode(np_shape=self.np_shape))

    def specs(self, given: Mapping[str, Facts]) -> dict[str, Spec]:
        """Return a complete spec for every variable. A dtype that nothing settles is float32."""
        facts = self.infer(given)
        known = {node.name: facts[Entry(node)] for node in self.graph.variables}
        shapes = {name: each.shape for name, each in known.items() if is_known(each.shape)}
        dtypes = {name: each.dtype for name, each in known.items()}
        with switched(np_shape=self.np_shape):
            return {node.name: spec for node, spec in input_specs(self.graph, shapes, dtypes, {}).items()}

    def run(self, arrays: Mapping[str, Array], device: Device = CPU) -> list[Array]:
        """Predict from an array for each of `inputs`. Arrays that have the names of weights stand in for them."""
        values = {**self.saved, **arrays}
        with switched(recording=False, training=False, np_shape=self.np_shape):
            return self._compiled([values[variable.name] for variable in self.graph.variables], device)

    @cached_property
    def _compiled(self) -> Compiled:
        return compile_graph(self.graph)

    def _place(self, variable: Node) -> float:
        """Gluon numbers a block's arguments and ONNX lists them, though the graph may read them in another order."""
        if self.onnx and variable.name in self.onnx.inputs:
            return self.onnx.inputs.index(variable.name)
        numbered = re.fullmatch(r"data(\d{1,4})", variable.name)
        return int(numbered[1]) if numbered else math.inf

    def _role(self, variable: Node, uses: set[tuple[str, str]]) -> Role:
        name = variable.name
        if self.onnx:
            return "data" if name in self.onnx.inputs else "weight"
        if labels.is_only_for_heads(uses):
            return "label"
        if name == "data":  # Some converters saved an input with the weights.
            return "data"
        if name in self.saved or variable in self.saved_graph.state_variables:
            return "weight"
        if _STATE.fullmatch(name) or any(use in ("state", "state_cell") for _, use in uses):
            return "state"
        # Gluon gives each parameter both multipliers.
        is_annotated = "__init__" in variable.text or {"__lr_mult__", "__wd_mult__"} <= variable.text.keys()
        if is_annotated or any(_WEIGHT.fullmatch(use) for _, use in uses):
            return "weight"
        return "weight" if _WEIGHT.fullmatch(name) and not labels.is_named_like_a_label(name) else "data"


def _outputs_of(graph: Graph, layers: Sequence[str]) -> list[Entry]:
    """Return the outputs of layers, each of which is named as `fc1` or as `fc1_output`."""
    by_name: dict[str, list[Entry]] = {}
    for node in graph.nodes:
        for entry in node.visible_outputs if node.call else ():
            for name in node.name, entry.name:
                by_name.setdefault(name, []).append(entry)
    for name in layers:
        if name not in by_name:
            similar = difflib.get_close_matches(name[:100], by_name, n=3, cutoff=0.7)
            advice = f"Did you mean {' or '.join(similar)}?" if similar else "`relight inspect` lists the layers."
            raise ArgumentError(f"the model has no layer {name!r}. {advice}")
    return [entry for name in layers for entry in by_name[name]]


def _with_gates_packed(graph: Graph, saved: dict[str, Array]) -> dict[str, Array]:
    """Undo what `save_rnn_checkpoint` does: it saves each gate's weights apart, though the graph reads them as one."""
    cells: list[rnn.BaseRNNCell] = []
    for node in graph.nodes:
        if node.call and labels.operator_of(node) == "RNN" and (name := node.inputs[1].name) not in saved:
            layers = {key: node.call.attrs[key] for key in ("num_layers", "mode", "bidirectional")}
            cells.append(
                rnn.FusedRNNCell(node.call.attrs["state_size"], **layers, prefix=name.removesuffix("parameters"))
            )
        elif node.is_variable and node.name.endswith("i2h_weight") and node.name not in saved:
            cells += [kind(1, prefix=node.name.removesuffix("i2h_weight")) for kind in (rnn.LSTMCell, rnn.GRUCell)]
    arrays = {name: NDArray(array) for name, array in saved.items()}
    for cell in cells if saved else ():
        with contextlib.suppress(KeyError):  # The gates are missing too, or are another kind of cell's.
            arrays = cell.pack_weights(arrays)
    return {name: array.handle for name, array in arrays.items()}
