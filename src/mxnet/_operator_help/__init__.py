"""The help of the functions that are made from operators: an operator's docstring, and the texts in this folder.

A text file is a list of sections. A section starts with lines in brackets that say what it is for, and has entries:

    [sort argsort]
    axis: The axis to sort along.
        Indented lines continue an entry.
    first, second: Arguments that mean the same share an entry.

The brackets hold operators' own names (not their aliases), modules of `relight._ops` such as `nn.pooling`, packages
such as `nn.*`, or `*` for every operator. The most specific entry wins. Besides arguments, an entry can be `Returns`,
`Shapes` or `Example`. The tests run the examples.

A function's docstring cannot be made on demand, so every import reads these files. That is why they are not TOML,
which takes many times as long to parse, and why their lines are broken by hand.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from relight._engine import REQUIRED, Op

HEADINGS = "Returns", "Shapes", "Example"
#: The keywords that the functions of arrays and of symbols all take, besides the operator's own.
COMMON_KEYWORDS = "out", "name"

_SECTION = re.compile(r"^((?:\[.*\]\n)+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\S[^:\n]*):(.*(?:\n .*)*)", re.MULTILINE)


class Entry(NamedTuple):
    """One text, for one argument or heading of one operator or group of operators."""

    scope: str
    key: str
    text: str


def entries() -> Iterator[list[Entry]]:
    """Yield each text of the files, as a list of the places that it is written for."""
    for path in sorted(Path(__file__).parent.glob("*.txt")):
        _, *parts = _SECTION.split(path.read_text(encoding="utf-8"))
        for header, body in zip(parts[::2], parts[1::2], strict=True):
            scopes = header.replace("[", " ").replace("]", " ").split()
            for keys, text in _ENTRY.findall(body):
                for key in keys.split(", "):
                    yield [Entry(scope, key, text.strip()) for scope in scopes]


@cache
def _texts() -> dict[str, dict[str, str]]:
    texts: dict[str, dict[str, str]] = {}
    for places in entries():
        for scope, key, text in places:
            texts.setdefault(scope, {})[key] = text
    return texts


def scopes_of(op: Op) -> tuple[str, ...]:
    """Return the names of the sections that apply to an operator, from the most general to the most specific."""
    return "*", f"{op.family.partition('.')[0]}.*", op.family, op.name


def arguments_of(op: Op) -> dict[str, str]:
    """Return what kind of value each input and attribute takes."""
    if op.variadic:
        kinds = {f"*{op.inputs[-1]}": "arrays"}
    else:
        inputs = zip(op.labels, op.inputs, strict=True)
        kinds = {label: "an array" + ", if the attributes call for it" * (name in op.uses) for label, name in inputs}
    for name, each in op.attributes.items():
        kinds[name] = f"{each.expected}; {'required' if each.default is REQUIRED else f'by default {each.default!r}'}"
    return kinds


@cache  # An operator has many names.
def documentation(op: Op) -> str:
    """Return the docstring of an operator's functions, in Google's style."""
    texts: dict[str, str] = {}
    for scope in scopes_of(op):
        texts |= _texts().get(scope, {})
    rows = ["Args:"]
    for name, kind in (arguments_of(op) | dict.fromkeys(COMMON_KEYWORDS, "optional")).items():
        meaning = texts.get(name, "").replace("\n", "\n    ")
        rows.append(f"    {name} ({kind}):\n        {meaning}")
    sections = [f"{heading}:\n    {texts[heading]}" for heading in HEADINGS if heading in texts]
    return "\n\n".join([op.doc, "\n".join(rows), *sections])
