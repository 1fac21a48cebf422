#!/usr/bin/env python3
"""Write docs/differences.md from the table that `relight check` reads."""

import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "src" / "relight" / "_apps" / "cli" / "check" / "differences.toml"
PAGE = ROOT / "docs" / "differences.md"
INTRODUCTION = f"""\
<!-- tools/list_differences.py writes this page from {TABLE.relative_to(ROOT).as_posix()}. -->

# Differences from MXNet

Relight gives MXNet 1.9.1's answer wherever a working program could rely on it, however odd. Where MXNet crashes,
returns garbage or contradicts the mathematics, Relight does not. This page lists those cases, and
[what is missing](#what-is-missing). SINGA's are [on its own page](singa.md). [`relight check`](command.md#check) shows
a row wherever your code uses the names that make up its first cell.
"""
MISSING = """\
## What is missing

`python tools/compare_api.py PYTHON` compares every public name, signature, default and star import, and the
private names that published code uses, with those of an installed MXNet,
and fails on a difference that this table does not name. What is out of scope raises an error that says so, in a saved
graph too.
"""


def names(row: dict[str, Any]) -> str:
    """Return the names that a row is about, and its keyword."""
    listed = ", ".join(f"`{name}`" for name in row["names"])
    return f"{listed} with `{row['keyword']}`" if "keyword" in row else listed


def table(header: list[str], rows: list[list[str]]) -> str:
    """Return a table in Markdown."""
    first, *others = (f"| {' | '.join(cells)} |\n" for cells in [header, *rows])
    return "".join([first, "|---" * len(header), "|\n", *others])


def page() -> str:
    """Return the text of the page."""
    data = tomllib.loads(TABLE.read_text(encoding="utf-8"))
    parts = [INTRODUCTION]
    for heading, rows in data["differences"].items():
        cells = [[row.get("area") or names(row), row["mxnet"], row["relight"]] for row in rows]
        parts += [f"## {heading}\n", table(["Area", "In MXNet 1.9.1", "In Relight"], cells)]
    missing = [[row["why"], names(row)] for row in data["missing"]]
    return "\n".join([*parts, MISSING, table(["Why it is absent, or differs", "Names"], missing)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
