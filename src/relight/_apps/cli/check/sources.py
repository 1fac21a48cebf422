"""Parsing files and notebooks as far as they allow, Python 2 included. Nothing in them is run."""

import ast
import bisect
import importlib.util
import json
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

#: Each turns a form of Python 2 into one that parses, on the same line and with the same names. They may spoil strings.
_PYTHON_2 = [
    (r"\b(print|exec)[ \t]+(?=[^\s(=,.)\]:;#>])", r"\1, "),
    (r"\bprint(?=[\"'])", "print, "),
    (r"(?m)^(\s*except\b.*),\s*(\w+)\s*:", r"\1 as \2:"),
    (r"\b(raise [\w.]+)\s*,", r"\1 and"),
    (r"\b(\d+|0[xX][\da-fA-F]+)[lL]\b", r"\1"),
    (r"(?<![\w.])0+(\d+)\b", r"\1"),
    (r"\b[uU][rR](?=[\"'])", "r"),
    (r"\basync\b(?=\s*[=,)])", "async_"),
    (r"<>", "!="),
]
_MAGIC = re.compile(r"(?m)^([ \t]*)(?:(?:[\w, ]+=\s*)?(?:%%?[a-z]|![^=]).*|[\w.]+\?\??|\?.*)$")
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture|prun)")
_MOST_LINES_DROPPED = 20


@dataclass
class Source:
    """A syntax tree. A notebook's cells follow each other in it."""

    tree: ast.Module = field(default_factory=lambda: ast.Module([], []))
    #: The line at which Python 3 gives up, and why.
    faults: list[tuple[int, str]] = field(default_factory=list)
    #: The line in the tree at which each cell starts, and the cell's number.
    cells: list[tuple[int, int]] = field(default_factory=list)

    def place(self, line: int) -> tuple[int | None, int]:
        """Return the cell, if there are any, and the line in it."""
        if not self.cells:
            return None, line
        start, number = self.cells[max(0, bisect.bisect(self.cells, line, key=lambda cell: cell[0]) - 1)]
        return number, line - start + 1

    def add(self, text: str, first_line: int = 1) -> None:
        """Parse some code into the tree, and note a fault if Python 3 could not."""
        try:
            tree = _parse(text)
        except SyntaxError as error:
            tree, remark = _salvage(text)
            self.faults.append((first_line + (error.lineno or 1) - 1, remark or f"{error.msg}; the rest was checked."))
        self.tree.body += ast.increment_lineno(tree, first_line - 1).body if first_line > 1 else tree.body


def read(path: Path) -> Source:
    """Parse a file or a notebook."""
    source = Source()
    try:
        data = path.read_bytes()
    except OSError as error:
        source.faults.append((1, f"it cannot be read, so it was not checked: {error.strerror}."))
        return source
    if path.suffix == ".ipynb":
        _add_notebook(source, data)
        return source
    try:
        text = importlib.util.decode_source(data)
    except (SyntaxError, UnicodeError, LookupError):
        source.faults.append((1, "it is not in UTF-8, nor in an encoding that it declares; it was checked as Latin-1."))
        text = data.decode("latin-1")
    source.add(text)
    return source


def _add_notebook(source: Source, data: bytes) -> None:
    try:
        notebook = json.loads(data)
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        code = ["".join(cell.get("source", cell.get("input", ""))) * (cell["cell_type"] == "code") for cell in cells]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        source.faults.append((1, "it is not a valid notebook, so it was not checked."))
        return
    line = 1
    for number, text in enumerate(code if str(language).lower().startswith("python") else [], 1):
        if text and not _OTHER_LANGUAGE.match(text):
            source.cells.append((line, number))
            source.add(text if _parses(text) else _MAGIC.sub(r"\1pass", text), line)
            line += len(text.splitlines()) + 1


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "it is nested too deeply") from None


def _parses(text: str) -> bool:
    try:
        _parse(text)
    except SyntaxError:
        return False
    return True


def _salvage(text: str) -> tuple[ast.Module, str | None]:
    """Return the tree of what can be made to parse, and a remark unless some lines had to be dropped for that."""
    for pattern, replacement in _PYTHON_2:
        text = re.sub(pattern, replacement, text)
    lines = [line.expandtabs() for line in re.split(r"\r\n?|\n", text)]
    for dropped in range(_MOST_LINES_DROPPED):
        try:
            return _parse("\n".join(lines)), None if dropped else "this is Python 2. It was checked all the same."
        except SyntaxError as error:
            if not 1 <= (at := error.lineno or 0) <= len(lines):
                break
            line = lines[at - 1]
            stand_in = line[: len(line) - len(line.lstrip())] + ("if 1:" if line.rstrip().endswith(":") else "pass")
            lines[at - 1] = "" if line == stand_in else stand_in
    return ast.Module([], []), "it cannot be parsed, so it was not checked."
