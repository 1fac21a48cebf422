#!/usr/bin/env python3
"""Write docs/operators.md from the operator registry."""

from collections import defaultdict
from pathlib import Path

from relight._core.ops import registry
from relight._core.ops.operator import Op
from relight._graph import control

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
INTRODUCTION = """\
# Operators

`python tools/list_operators.py` writes this page from the registry. The names are those in symbol files: `_contrib_x`
is `nd.contrib.x`, `_linalg_x` is `nd.linalg.x`, and so on. `help(mx.nd.Convolution)` explains an operator's arguments.
A gradient is one of any order. Without a sparse kernel, an operator [runs on dense copies](sparse.md).
"""


def row(op: Op) -> str:
    """Return an operator's line of a table."""
    names = ", ".join(f"`{name}`" for name in (op.name, *op.aliases))
    has_gradient = op.rules or op.resolve or op.name in control.OPERATORS
    marks = ["yes" if present else "" for present in (has_gradient, op.sparse_kernels)]
    return f"| {names} | {' | '.join(marks)} |"


def page() -> str:
    """Return the text of the page, with a table for each family."""
    families = defaultdict(list)
    everything = [*registry.operators(), *(op for op, _ in control.OPERATORS.values())]
    for op in sorted(everything, key=lambda op: op.name.lstrip("_").lower()):
        if not op.internal:
            families[family_of(op)].append(row(op))
    header = "| Names | Gradient | Sparse kernel |\n|---|---|---|"
    tables = [f"## {family}\n\n{header}\n" + "\n".join(rows) + "\n" for family, rows in sorted(families.items())]
    return "\n".join([INTRODUCTION, *tables])


def family_of(op: Op) -> str:
    """Return a heading, from the name of the file that defines the operator."""
    return op.family.replace(".", ": ").replace("_", " ").capitalize()


if __name__ == "__main__":
    PAGE.write_text(page())
