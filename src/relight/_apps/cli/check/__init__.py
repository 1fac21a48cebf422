"""Read Python files and notebooks without running them, and list what may not work as it did.

  missing  an MXNet or SINGA name that Relight lacks, or that only raises an error
  removed  a name that NumPy no longer has
  syntax   a file that Python 3 cannot run
  differs  a name that works, but not in every case as it did in MXNet

The exit status is 1 if anything but `differs` is found. Names are followed through imports, assignments and the `F`
of hybrid_forward, but not through objects, so methods are not checked.

example:
  relight check src/ notebooks/
"""

import argparse
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from relight._apps.cli import output
from relight._apps.cli.check import knowledge, packages, sources, uses
from relight._apps.cli.output import CommandError, counted, say

_SUFFIXES = ".py", ".ipynb"
_NOT_CODE = "__pycache__", "node_modules", "site-packages"


class Finding(NamedTuple):
    """One thing to look at. In a notebook, the line counts from the start of the cell."""

    file: str
    cell: int | None
    line: int
    kind: str
    name: str
    message: str

    @property
    def place(self) -> str:
        """The place in the file."""
        return str(self.line) if self.cell is None else f"cell {self.cell}:{self.line}"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a folder, a Python file or a notebook")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Check each file, and return 1 if something would fail."""
    files = list(dict.fromkeys(file for path in args.paths for file in _files_in(path)))
    if not files:
        raise CommandError(f"there is no Python file or notebook in {', '.join(map(str, args.paths))}.")
    packages.check_are_ours()
    findings: list[Finding] = []
    with output.progress() as show:
        for number, file in enumerate(files):
            show(f"{number + 1} of {len(files)}: {file}")
            findings += sorted(set(_check(file)), key=lambda each: (each.cell or 0, *each[2:]))
    if args.json:
        output.print_json({"files": len(files), "findings": [each._asdict() for each in findings]})
    else:
        _print(findings, len(files))
    return int(any(each.kind != "differs" for each in findings))


def _files_in(path: Path) -> Iterator[Path]:
    """Yield the code in a folder, but not that in its hidden folders and virtual environments."""
    if path.is_file():
        if path.suffix in (".json", ".params"):  # A graph parses as Python, and would pass.
            raise CommandError(f"{str(path)!r} is not code. `relight inspect` tells whether a model runs.")
        yield path
        return
    if not path.is_dir():
        raise CommandError(f"there is no file or folder {str(path)!r}.")
    for folder, children, names in os.walk(path, onerror=lambda error: output.note(f"skipped a folder: {error}")):
        children[:] = [
            name
            for name in sorted(children)
            if not (name.startswith(".") or name in _NOT_CODE or os.path.exists(Path(folder, name, "pyvenv.cfg")))
        ]
        files = (Path(folder, name) for name in sorted(names) if name.endswith(_SUFFIXES) and name[0] != ".")
        yield from filter(os.path.isfile, files)


def _check(file: Path) -> Iterator[Finding]:
    source = sources.read(file)
    for line, message in source.faults:
        yield Finding(str(file), *source.place(line), "syntax", "", message)
    for use in uses.find(source.tree):
        for kind, name, message in knowledge.judge(use):
            yield Finding(str(file), *source.place(use.line), kind, name, message)


def _print(findings: Sequence[Finding], file_count: int) -> None:
    """Print each difference once, with its places, and then a line for each thing that would fail."""
    differences: dict[str, list[Finding]] = defaultdict(list)
    for each in findings:
        if each.kind == "differs":
            differences[each.message].append(each)
    for message, group in differences.items():
        say(f"differs: {', '.join(dict.fromkeys(each.name for each in group))}")
        for part in message.splitlines():
            say(f"  {part}")
        places: dict[str, dict[str, None]] = defaultdict(dict)
        for each in group:
            places[each.file][each.place] = None
        for file, lines in places.items():
            say(f"    {file}:{', '.join(lines)}")
        say()
    failures = [each for each in findings if each.kind != "differs"]
    for each in failures:
        say(f"{each.file}:{each.place}: {each.kind}: {f'{each.name}: ' if each.name else ''}{each.message}")
    if failures:
        say()
    counts = Counter(each.kind for each in findings)
    kinds = {"missing": "missing", "removed": "removed from NumPy", "syntax": "in syntax", "differs": "different"}
    totals = ", ".join(f"{counts[kind]:,} {text}" for kind, text in kinds.items() if counts[kind])
    say(f"Checked {counted(file_count, 'file')}: {totals or 'nothing to change'}.")
