"""What there is to say about a name. The packages say whether it is there, and docs/differences.md says the rest."""

import fnmatch
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from relight._apps.cli.check import packages
from relight._apps.cli.check.uses import Use
from relight._apps.cli.startup.sitecustomize import ALIASES
from relight._core.types.unsupported import why_no_operator

PAGE = Path(__file__).with_name("differences.md")  # A link to the manual's page, which the wheel holds a copy of.

_SHORT_NAMES = {
    "mx": "mxnet",
    "nd": "ndarray",
    "sym": "symbol",
    "np": "numpy",
    "npx": "numpy_extension",
    "kv": "kvstore",
    "mod": "module",
    "viz": "visualization",
    "img": "image",
    "init": "initializer",
    "rnd": "random",
}
#: The first cell of a row that is about some names as such: a list of them, maybe after a topic and before a keyword.
_SUBJECT = re.compile(r"(?:[^`]+: )?(?P<names>`[\w.*]+`(?:(?:,| and) `[\w.*]+`)*)(?: with `(?P<keyword>\w+)`)?")


class Verdict(NamedTuple):
    """A kind of finding, the name that it is about, and what to tell the user."""

    kind: str
    name: str
    message: str


class _Difference(NamedTuple):
    names: list[str]
    keyword: str | None
    message: str


def judge(use: Use) -> Iterator[Verdict]:
    """Yield what is to be said of a use. One that may stand for several names is absent only if all of them are."""
    absences = [packages.absence(name) for name in use.names]
    if absences[0] and all(absences):
        if not use.is_guarded:
            yield _explained(absences[0])
    elif not use.is_import and all(name.startswith("mxnet.") for name in use.names):
        for difference in _differences_of(use.names[0]):
            if difference.keyword is None or difference.keyword in use.keywords:
                yield Verdict("differs", use.names[0], difference.message)


def _explained(absence: packages.Absence) -> Verdict:
    name, reason = absence
    package, last = name.partition(".")[0], name.rpartition(".")[2]
    if package == "numpy":
        if meaning := ALIASES.get(last):
            advice = "NumPy removed it; use" if meaning.startswith("lambda") else f"Write {meaning}, or use"
            return Verdict("removed", name, f"{advice} `relight run`.")
        return Verdict("removed", name, reason if "removed in" in reason else "This NumPy does not have it.")
    full = _in_full(name)
    documented = (why for patterns, why in _page()[1] if any(fnmatch.fnmatchcase(full, each) for each in patterns))
    reason = reason or (package == "mxnet" and why_no_operator(last)) or next(documented, "Relight does not have it.")
    return Verdict("missing", name, reason)


@cache
def _differences_of(name: str) -> list[_Difference]:
    """Return the rows that name this, or the end of it, or something that holds it."""
    full = _in_full(name)
    is_numpy = ".numpy" in full

    def is_about(subject: str) -> bool:
        if is_numpy and "numpy" not in subject:  # `sort` is the classic operator, and `np.sort` another.
            return False
        return fnmatch.fnmatchcase(f".{full}.", f"*.{subject}.*" if subject.startswith("mxnet") else f"*.{subject}.")

    return [each for each in _page()[0] if any(map(is_about, each.names))]


def _in_full(name: str) -> str:
    return ".".join(_SHORT_NAMES.get(part, part) for part in name.split("."))


@cache
def _page() -> tuple[list[_Difference], list[tuple[list[str], str]]]:
    """Return the rows that tell of a difference, and the patterns of absent names with their reason."""
    differences, absences = [], []
    for line in PAGE.read_text(encoding="utf-8").splitlines():
        match line.strip("| ").split(" | ") if line.startswith("| ") else None:
            case [first, before, now] if subject := _SUBJECT.fullmatch(first):
                names = [_in_full(each) for each in re.findall(r"`(.+?)`", subject["names"])]
                message = f"In MXNet:   {_plain(before)}\nIn Relight: {_plain(now)}"
                differences.append(_Difference(names, subject["keyword"], message))
            case [why, listed]:
                absences.append(
                    ([_in_full(each) for each in re.findall(r"`(mx\.[\w.*]+)`", listed)], f"{_plain(why)}.")
                )
    return differences, absences


def _plain(markdown: str) -> str:
    return re.sub(r"\[([^]]+)]\([\w.#-]+\)", r"\1", markdown)
