"""What there is to say about a name. The packages say whether it is there, and differences.toml says the rest."""

import fnmatch
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from relight._apps.cli.check import packages
from relight._apps.cli.check.uses import Use
from relight._core.types.unsupported import why_no_operator
from relight._legacy.names import ALIASES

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


class Verdict(NamedTuple):
    """A kind of finding, the name that it is about, and what to tell the user."""

    kind: str
    name: str
    message: str


def judge(use: Use) -> Iterator[Verdict]:
    """Yield what is to be said of a use. One that may stand for several names is absent only if all of them are."""
    absences = [packages.absence(name) for name in use.names]
    if absences[0] and all(absences):
        if not use.is_guarded:
            yield _explained(absences[0])
    elif not use.is_import and all(name.startswith("mxnet.") for name in use.names):
        for row in _differences_of(use.names[0]):
            if "keyword" not in row or row["keyword"] in use.keywords:
                yield Verdict("differs", use.names[0], f"In MXNet:   {row['mxnet']}\nIn Relight: {row['relight']}")


def _explained(absence: packages.Absence) -> Verdict:
    name, reason = absence
    package, last = name.partition(".")[0], name.rpartition(".")[2]
    if package == "numpy":
        if meaning := ALIASES.get(last):
            advice = "NumPy removed it; use" if meaning.startswith("lambda") else f"Write {meaning}, or use"
            return Verdict("removed", name, f"{advice} `relight run`.")
        return Verdict("removed", name, reason if "removed in" in reason else "This NumPy does not have it.")
    full = _in_full(name)
    documented = (
        f"{row['why']}."
        for row in _table()["missing"]
        if any(fnmatch.fnmatchcase(full, _in_full(each)) for each in row["names"])
    )
    reason = reason or (package == "mxnet" and why_no_operator(last)) or next(documented, "Relight does not have it.")
    return Verdict("missing", name, reason)


@cache
def _differences_of(name: str) -> list[dict[str, Any]]:
    """Return the rows that name this, or the end of it, or something that holds it."""
    full = _in_full(name)
    is_numpy = ".numpy" in full

    def is_about(subject: str) -> bool:
        if is_numpy and "numpy" not in subject:  # `sort` is the classic operator, and `np.sort` another.
            return False
        return fnmatch.fnmatchcase(f".{full}.", f"*.{subject}.*" if subject.startswith("mxnet") else f"*.{subject}.")

    rows = (row for section in _table()["differences"].values() for row in section)
    return [row for row in rows if any(is_about(_in_full(each)) for each in row.get("names", ()))]


def _in_full(name: str) -> str:
    return ".".join(_SHORT_NAMES.get(part, part) for part in name.split("."))


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("differences.toml").read_text(encoding="utf-8"))
