"""Drawing a model. The source is written here, so that only an image needs Graphviz, and nothing needs its package."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from mxnet.visualization import _COLORS, _INPUT_COLOR, _OTHER_COLOR, _title
from relight._apps.cli.output import CommandError, note, shape_text
from relight._apps.tools.checkpoints import Checkpoint
from relight._core.system.text import graphviz_label
from relight._core.types.specs import Facts
from relight._formats.saving.files import replacing
from relight._graph.graph import Entry

_SOURCES, _IMAGES = (".dot", ".gv"), (".svg", ".png", ".pdf")


def check_format(path: Path) -> None:
    """Raise unless a drawing can be written to a file of this name."""
    suffix = path.suffix.lower()
    if suffix not in _SOURCES + _IMAGES:
        raise CommandError(f"--plot writes {', '.join(_IMAGES + _SOURCES)} files, not {path.name!r}.")
    if suffix in _IMAGES and not shutil.which("dot"):
        raise CommandError(
            f"drawing {path.name!r} needs Graphviz's `dot` program. Install Graphviz, or write the drawing's "
            f"source with --plot {path.with_suffix('.dot')}."
        )


def draw(model: Checkpoint, facts: Mapping[Entry, Facts], path: Path) -> None:
    """Write the inputs, layers and outputs, from the top down, with the shapes on the arrows."""
    drawing, suffix = "\n".join(_source(model, facts)).encode(), path.suffix.lower()
    if suffix in _IMAGES:
        done = subprocess.run(["dot", f"-T{suffix[1:]}"], input=drawing, capture_output=True, check=False)
        if done.returncode:
            raise CommandError(f"Graphviz failed: {done.stderr.decode(errors='replace'):.300}")
        if b"too large" in done.stderr:
            note("the graph is too large for a PNG image, so it was shrunk. An .svg file stays legible.")
        drawing = done.stdout
    with replacing(path) as file:
        file.write(drawing)


def _source(model: Checkpoint, facts: Mapping[Entry, Facts]) -> Iterator[str]:
    shown = [node for node in model.graph.nodes if node.call or model.roles[node.name] != "weight"]
    numbers = {node: number for number, node in enumerate(shown)}  # Names are only ever labels.

    def box(key: object, lines: list[str], style: str) -> str:
        label = graphviz_label(*(line[:80] for line in lines)).replace("\n", "\\n")
        return f'  {key} [label="{label}" {style}]'

    def arrow(entry: Entry, target: object) -> str:
        shape = facts[entry].shape
        return f'  {numbers[entry.node]} -> {target} [label=" {"" if shape is None else shape_text(shape)}"]'

    yield "digraph model {"
    yield "  ranksep=0.25"
    yield '  node [shape=box style="filled,rounded" fontname=Helvetica fontsize=11]'
    yield "  edge [fontname=Helvetica fontsize=9 arrowsize=0.7]"
    end = f'shape=oval fillcolor="{_INPUT_COLOR}"'
    for node, number in numbers.items():
        if node.call is None:
            yield box(number, [node.name], end)
        elif node in model.unsupported:
            yield box(number, [f"{node.call.op.name} (unsupported)", node.name], "fillcolor=white color=red penwidth=3")
        else:
            title = " ".join(_title(node) or [node.call.op.name])
            yield box(number, [title, node.name], f'fillcolor="{_COLORS.get(node.call.op.name, _OTHER_COLOR)}"')
        yield from (arrow(entry, number) for entry in node.inputs if entry.node in numbers)
    for number, output in enumerate(model.graph.outputs):
        yield box(f"output{number}", [output.name], end)
        if output.node in numbers:
            yield arrow(output, f"output{number}")
    yield "}\n"
