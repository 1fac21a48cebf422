"""A model as the text of a file, and the weights that go with it."""

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from relight._core.types.specs import Facts
from relight._export.model import Model
from relight._export.source import layout, library, names
from relight._export.source.blocks import find_blocks
from relight._export.source.cells import recognise_cells
from relight._export.source.classes import Classes
from relight._export.source.containers import share_plain_layers, use_containers
from relight._export.source.flow import reorder
from relight._export.source.idioms import recognise_layers
from relight._export.source.loops import roll_up
from relight._export.source.program import Block, Value, within
from relight._export.source.state import State
from relight._export.source.translation import Translator, check_supported
from relight._export.source.variants import settle_absences
from relight._export.source.weights import settled
from relight._graph.graph import Entry

_MOST_SHAPES = 12
_DOCSTRING = '''"""A model that was converted from MXNet. `load()` returns it with its weights."""'''
_LOAD = '''def load(path: str = WEIGHTS) -> Model:
    """Return the model with its weights, in eval mode."""
    model = Model()
    model.load_state_dict(load_file(path))
    return model.eval()'''


class Source(NamedTuple):
    """What is to be written."""

    text: str
    tensors: dict[str, Tensor]
    #: The name that each tensor had in the original.
    origins: dict[str, str]
    #: How training differs from the original's.
    notes: list[str]


def printed(
    model: Model,
    trials: Sequence[Mapping[str, Facts]],
    frozen: Collection[str] = (),
    constant: Collection[str] = (),
    notes: Sequence[str] = (),
    is_flat: bool = False,
) -> Source:
    """Return the source of a model. `trials` describe its inputs in order: the example, and then some other sizes.

    With `is_flat` it makes the same calls, from one class.
    """
    check_supported(model.graph)
    root, found = _translated(model, trials, frozen, constant)
    blocks = [each for each in within(root) if isinstance(each, Block)]
    for block in blocks:
        recognise_cells(block)
        recognise_layers(block)
    if not is_flat:
        for block in blocks:
            roll_up(block)
            find_blocks(block)
        use_containers(root)
        settle_absences(root)
        share_plain_layers(root)
        reorder(root)
    classes = Classes(root)
    state = State(root, classes)
    notes = [*notes, *found, *state.notes()]

    *inner, outer = classes.all
    outer.summary = "The whole network."
    inputs = names.numbered([names.identifier(name, names.VARIABLES, "data") for name in trials[0]])
    parts = ["\n".join(each.lines()) for each in inner]
    remarks = [line for note in notes for line in layout.wrapped(note, "# - ", "#   ")]
    remarks = ["# How training differs from MXNet's:", *remarks] * bool(remarks)
    parts += ["\n".join([*remarks, *outer.lines(inputs, _shapes(root, inputs), state.lines())]), _LOAD]
    parts = [*library.definitions(library.names_in(ast.parse("\n".join(parts)))), *parts]
    text = "\n\n\n".join([_head(library.names_in(ast.parse("\n".join(parts)))), *parts]) + "\n"
    return Source(text, state.tensors(), {place.key: place.weight.name for place in state.places}, notes)


def _translated(
    model: Model, trials: Sequence[Mapping[str, Facts]], frozen: Collection[str], constant: Collection[str]
) -> tuple[Block, list[str]]:
    model, weights = settled(model, frozen, constant)
    facts, code = [model.infer(trial) for trial in trials], Translator(model.mode)
    given = {}
    for node in model.graph.variables:
        value = code.argument([each[Entry(node)] for each in facts], node.name)
        given[node] = code.of_weight(weights[node.name], value) if node.name in weights else value
    by_name = {node.name: value for node, value in given.items()}
    # A block may take an input that its graph never reads.
    inputs = [by_name.get(name) or code.argument([trial[name] for trial in trials]) for name in trials[0]]
    return code.translate(model.graph, given, inputs, facts), list(code.notes)


def _head(used: Collection[str]) -> str:
    imports = ["import torch"] * ("torch" in used) + ["import torch.nn.functional as F"] * ("F" in used)
    imports += ["from safetensors.torch import load_file", "from torch import Tensor, nn"]
    return "\n".join([_DOCSTRING, "", *imports, "", 'WEIGHTS = __file__.removesuffix(".py") + ".safetensors"'])


def _shapes(root: Block, inputs: Sequence[str]) -> list[str]:
    """Return the docstring of the model's `forward`, which gives the shapes of the example."""

    def shape(value: Value) -> str:
        return str(value.shape)

    taken = [f"{name}: {shape(value)}" for name, value in zip(inputs, root.inputs, strict=True)]
    given = list(map(shape, root.outputs))
    indent = layout.INDENT * 2
    line = f'{indent}"""Shapes, for example, {", ".join(taken)} -> {", ".join(given)}."""'
    if len(line) <= layout.WIDTH:
        return [line]
    rows = [*taken, *(f"-> {each}" for each in given[:_MOST_SHAPES]), *["-> ..."] * (len(given) > _MOST_SHAPES)]
    return [f'{indent}"""Shapes, for example:', "", *(indent + row for row in rows), f'{indent}"""']
