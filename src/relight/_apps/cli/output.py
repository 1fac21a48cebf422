"""All that the command prints. Names come from files that anyone may have written, so everything goes through here."""

import argparse
import contextlib
import json
import math
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO

from relight._core.system.text import inert

_WIDEST_COLUMN = 60  # A longer cell is shown whole, but does not widen the other rows.
_ERASE = "\r\x1b[K"


class CommandError(Exception):
    """A fault in what the user asked for. Its message is shown on one line."""


def add_json_option(parser: argparse.ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def say(text: str = "") -> None:
    """Print one line of the result."""
    _write(text, sys.stdout)


def note(text: str) -> None:
    """Print a remark that is not part of the result."""
    _write(f"relight: note: {_on_one_line(text)}", sys.stderr)


def complain(text: str) -> None:
    """Print an error."""
    _write(f"relight: error: {_on_one_line(text)}", sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> None:
    """Print columns. `align` has a `<` or a `>` for each, and those beyond its end are aligned left."""
    lines = [[inert(str(cell)) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [max(len(cell) * (len(cell) <= _WIDEST_COLUMN) for cell in column) for column in zip(*lines, strict=True)]
    if header:
        lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = zip(line, align.ljust(len(line), "<"), widths, strict=True)
        say("  ".join(f"{cell:{side}{width or ''}}" for cell, side, width in cells).rstrip())


def print_json(result: Any) -> None:
    """Print JSON in plain ASCII. It has no NaN and no infinity, so those become null."""
    print(json.dumps(_finite(result), indent=2))


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Give a function that says what is going on, on a line that is erased at the end. Only a terminal shows it."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            sys.stderr.write(f"{_ERASE}{inert(text)[: shutil.get_terminal_size().columns - 1]}")
            sys.stderr.flush()

    try:
        yield show
    finally:
        show("")


def shape_text(shape: Sequence[object] | None) -> str:
    """Write a shape for a table: `1x3x224x224`, with `?` for what is not known."""
    return "?" if shape is None else "x".join("?" if size is None else repr(size) for size in shape) or "scalar"


def amount(count: float, unit: str = "") -> str:
    """Write a large number to three digits: `25.6 M`, or with a unit, `102 MB`."""
    count, power = float(f"{count:.3g}"), 0
    while count >= 1000 and power < 5:
        count, power = count / 1000, power + 1
    return f"{count:.3g} {' kMGTP'[power].strip()}{unit}".rstrip()


def counted(count: int, noun: str) -> str:
    """Write `1 file` or `1,200 files`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    if stream is sys.stderr:
        sys.stdout.flush()  # A remark follows what it is about, in a pipe too.
        stream.write(_ERASE * stream.isatty())
    print(inert(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def _on_one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.split("\n"))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
