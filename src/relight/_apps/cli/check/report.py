"""What was found, what could not be seen, and how both are printed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from relight._apps.cli.output import counted, say

#: How the summary counts each kind of finding.
_KINDS = {
    "missing": "missing",
    "removed": "removed",
    "refused": "refused",
    "gpu": "in need of a GPU",
    "syntax": "in syntax",
    "requirement": "in requirements",
    "model": "in saved models",
    "differs": "different",
}


class Finding(NamedTuple):
    """One thing to look at. In a notebook, the line counts from the start of the cell. A model has only line 1."""

    file: str
    cell: int | None
    line: int
    kind: str
    name: str
    message: str
    #: The command that deals with it, with no change to the project.
    cure: str | None = None

    @property
    def place(self) -> str:
        """The place in the file."""
        return str(self.line) if self.cell is None else f"cell {self.cell}:{self.line}"


@dataclass
class Report:
    """The outcome of a check."""

    files: int
    findings: list[Finding] = field(default_factory=list)
    #: What may still fail, each in a sentence.
    unseen: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[Finding]:
        """The findings that would stop a program."""
        return [each for each in self.findings if each.kind != "differs"]

    def print(self) -> None:
        """Print each difference once, with its places, then a line for each failure, and then the verdict."""
        _print_differences([each for each in self.findings if each.kind == "differs"])
        for each in self.failures:
            name, cure = each.name and f"{each.name}: ", f" Or use `{each.cure}`." if each.cure else ""
            say(f"{each.file}:{each.place}: {each.kind}: {name}{each.message}{cure}")
        if self.failures:
            say()
        counts = Counter(each.kind for each in self.findings)
        totals = ", ".join(f"{counts[kind]:,} {text}" for kind, text in _KINDS.items() if counts[kind])
        cures = Counter(each.cure for each in self.findings if each.cure)
        cured = "".join(f" `{cure}` cures {count:,}." for cure, count in cures.items())
        say(f"Checked {counted(self.files, 'file')}: {totals or 'nothing found'}.{cured}")
        say("Nothing was run, so these were not checked:")
        for sentence in self.unseen:
            say(f"  {sentence}")


def _print_differences(findings: Sequence[Finding]) -> None:
    groups: dict[str, list[Finding]] = defaultdict(list)
    for each in findings:
        groups[each.message].append(each)
    for message, group in groups.items():
        say(f"differs: {', '.join(dict.fromkeys(each.name for each in group))}")
        for part in message.splitlines():
            say(f"  {part}")
        places: dict[str, dict[str, None]] = defaultdict(dict)
        for each in group:
            places[each.file][each.place] = None
        for file, lines in places.items():
            say(f"    {file}:{', '.join(lines)}")
        say()
