"""A saved model, found by its prefix or by either file, and what can be told of its inputs."""

import contextlib
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from mxnet import rnn
from mxnet.ndarray import NDArray
from mxnet.symbol._inference import input_specs
from relight._compiler.runtime.staged import Compiled, compile_graph
from relight._core.runtime.array import Array
from relight._core.state.modes import Mode, switched
from relight._core.system.caching import cached_property
from relight._core.types.devices import CPU, Device
from relight._core.types.errors import ArgumentError, FormatError, MXNetError, UnsupportedError
from relight._core.types.shapes import is_known
from relight._core.types.specs import Facts, Spec
from relight._formats.mxnet.arrays import read_arrays
from relight._formats.mxnet.symbols import survey
from relight._formats.saving.files import FileError, reading
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import infer

#: A prediction needs `data`. A `label` is read only by losses, and a recurrent `state` starts as zeros.
Role = Literal["data", "label", "state", "weight"]

_PARAMS = re.compile(r"(?P<prefix>.*?)(-(?P<epoch>\d{4,}))?\.params", re.DOTALL)
_LOSS_HEADS = re.compile(r"\w+Output")
_WEIGHT = re.compile(r"(.*[_.])?(weight|bias|gamma|beta|parameters|(moving|running)_(mean|var))")
_STATE = re.compile(r".*(begin_state_?\d*|_init_[ch])")


def find(name: str | os.PathLike[str], epoch: int | None = None) -> tuple[Path, Path | None]:
    """Return a model's graph and its weights, if it has any: those of `epoch`, or else of the last epoch."""
    text, params = os.fspath(name), None
    if text.endswith(".json"):
        prefix, graphs = prefix_of(text), [text]
    else:
        prefix = text
        if named := _PARAMS.fullmatch(text):
            prefix, params = named["prefix"], Path(text)
            if not params.exists():
                raise FileError(f"cannot find a model: there is no file {text!r}.")
            if epoch is not None and epoch != int(named["epoch"] or -1):
                raise ArgumentError(f"{text!r} is not the file of epoch {epoch}; name the model by its prefix.")
        elif os.path.isdir(text) and not os.path.isfile(f"{text}-symbol.json"):
            prefix = _only_model_in(Path(text))
        elif not os.path.isfile(f"{text}-symbol.json"):  # A shell completes a prefix as far as its dash.
            stem = re.sub("-(symbol)?$", "", text)
            prefix = stem if os.path.isfile(f"{stem}-symbol.json") else text
        graphs = [f"{prefix}-symbol.json", f"{prefix}.json"]
    graph = next((Path(each) for each in graphs if os.path.isfile(each)), None)
    if graph is None and params is None and os.path.isfile(text):
        raise FileError(f"{text!r} is neither a model's graph (.json) nor its weights (.params).")
    if graph is None:
        raise FileError(f"cannot find a model: there is no file {graphs[0]!r}.")
    if params is not None:
        return graph, params
    saved = epochs(prefix)
    if epoch is not None and epoch not in saved:
        others = listed([str(each) for each in sorted(saved)]) or "none"
        raise FileError(f"{prefix!r} has no weights for epoch {epoch}; the epochs that it has are: {others}.")
    if saved:
        return graph, saved[max(saved) if epoch is None else epoch]
    return graph, Path(f"{prefix}.params") if os.path.isfile(f"{prefix}.params") else None


def prefix_of(graph_file: str | Path) -> str:
    """Return what the names of a model's files start with."""
    return str(graph_file).removesuffix(".json").removesuffix("-symbol")


def epochs(prefix: str) -> dict[int, Path]:
    """Return the file of each epoch that was saved under a prefix."""
    folder, stem = os.path.split(prefix)
    matches = filter(None, map(_PARAMS.fullmatch, os.listdir(folder or ".")))
    return {int(each["epoch"]): Path(folder, each[0]) for each in matches if each["epoch"] and each["prefix"] == stem}


def _only_model_in(folder: Path) -> str:
    prefixes = sorted(map(prefix_of, folder.glob("*-symbol.json")))
    if len(prefixes) != 1:
        found = f"several models; name one of {listed(prefixes)}" if prefixes else "no *-symbol.json file"
        raise FileError(f"the folder {str(folder)!r} holds {found}.")
    return prefixes[0]


def listed(names: list[str], most: int = 6) -> str:
    """Join the first few names, for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


class Checkpoint:
    """A graph and its weights. It loads even if it cannot run, so that it can be described."""

    def __init__(self, graph_file: Path, params_file: Path | None) -> None:
        self.graph_file, self.params_file = graph_file, params_file
        with reading(graph_file) as file:
            self.graph, self.version, self.np_shape, self.unsupported = survey(file.read())
        #: All that the file of weights holds, by name, without `arg:` and `aux:`.
        self.saved = _with_gates_packed(self.graph, _read_weights(params_file)) if params_file else {}
        uses = _uses(self.graph)
        #: What each of the graph's variables is for, by name.
        self.roles = {node.name: self._role(node, uses[node]) for node in sorted(self.graph.variables, key=_place)}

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
        facts = self._infer(given)
        shapes = {node.name: facts[Entry(node)].shape for node in self.graph.variables}
        if not self.unsupported and (labels := [name for name in self.named("label") if not is_known(shapes[name])]):
            # A label that is reshaped before its loss does not follow from the data, but is laid out like it.
            for shape in [shapes[name] or () for name in self.named("data") if is_known(shapes[name])]:
                for rank in range(len(shape), 0, -1):
                    with contextlib.suppress(MXNetError):
                        return self._infer({**given, **dict.fromkeys(labels, Facts(shape[:rank]))})
        return facts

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

    def _infer(self, given: Mapping[str, Facts]) -> dict[Entry, Facts]:
        known = {name: array.spec.as_facts() for name, array in self.weights.items()} | dict(given)
        facts = {node: known[node.name] for node in self.graph.variables if node.name in known}
        return infer(self.graph, facts, Mode(np_shape=self.np_shape))

    def _role(self, variable: Node, uses: set[tuple[str, str]]) -> Role:
        name = variable.name
        if uses and all(use == "label" and _LOSS_HEADS.fullmatch(op) for op, use in uses):
            return "label"
        if name == "data":  # Some converters saved an input with the weights.
            return "data"
        if name in self.saved or variable in self.graph.state_variables:
            return "weight"
        if _STATE.fullmatch(name) or any(use in ("state", "state_cell") for _, use in uses):
            return "state"
        # Gluon gives each parameter both multipliers.
        is_annotated = "__init__" in variable.text or {"__lr_mult__", "__wd_mult__"} <= variable.text.keys()
        if is_annotated or _WEIGHT.fullmatch(name) or any(_WEIGHT.fullmatch(use) for _, use in uses):
            return "weight"
        is_for_unknown_loss = all(node in self.unsupported for node in self.graph.readers[Entry(variable)])
        return "label" if name.endswith("label") and is_for_unknown_loss else "data"


def _place(variable: Node) -> float:
    """Gluon numbers a block's arguments, which its graph may read in another order."""
    numbered = re.fullmatch(r"data(\d{1,4})", variable.name)
    return int(numbered[1]) if numbered else math.inf


def _uses(graph: Graph) -> dict[Node, set[tuple[str, str]]]:
    """Return the operators that read each variable, with the name of that input. Reshaping is seen through."""
    uses: dict[Node, set[tuple[str, str]]] = defaultdict(set)
    for output in graph.outputs:
        uses[output.node].add(("", "output"))
    for node in reversed(graph.nodes):
        if node.call and node.call.op.name in ("Reshape", "Flatten", "transpose", "SwapAxis"):
            uses[node.inputs[0].node] |= uses[node]
        elif node.call:
            for name, entry in zip(node.call.input_names(len(node.inputs)), node.inputs, strict=True):
                uses[entry.node].add((node.call.op.name, name))
    return uses


def _with_gates_packed(graph: Graph, saved: dict[str, Array]) -> dict[str, Array]:
    """Undo what `save_rnn_checkpoint` does: it saves each gate's weights apart, though the graph reads them as one."""
    cells: list[rnn.BaseRNNCell] = []
    for node in graph.nodes:
        if node.call and node.call.op.name == "RNN" and (name := node.inputs[1].name) not in saved:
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


def _read_weights(path: Path) -> dict[str, Array]:
    with reading(path) as file:
        arrays = read_arrays(file) or {}  # A model without weights saves an empty list.
        if isinstance(arrays, list):
            raise FormatError("it has no named arrays, so it does not hold a model's weights.")
    return {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
