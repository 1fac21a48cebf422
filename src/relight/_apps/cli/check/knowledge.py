"""What there is to say about a name. The packages say whether it is there, and differences.toml says the rest."""

import fnmatch
import importlib.util
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from relight._apps.cli.check import calls, packages
from relight._apps.cli.check.uses import Use
from relight._apps.cli.environment import FRONT_ENDS
from relight._core.types import devices
from relight._core.types.unsupported import why_no_operator
from relight._legacy.names import REMOVED

RUN, RUN_ON_CPU, INSTALL = "relight run", "relight run --gpu-as-cpu", "relight install"
#: Modules that Python has dropped, with what took their place.
GONE_MODULES = {
    "ConfigParser": "configparser",
    "HTMLParser": "html.parser",
    "Queue": "queue",
    "StringIO": "io",
    "__builtin__": "builtins",
    "cPickle": "pickle",
    "cStringIO": "io",
    "cgi": "html or email.message",
    "commands": "subprocess",
    "distutils": "setuptools",
    "httplib": "http.client",
    "imghdr": "Pillow",
    "imp": "importlib",
    "pipes": "shlex",
    "urllib2": "urllib.request",
    "urlparse": "urllib.parse",
}

_GPU_MAKERS = "mxnet.gpu", "mxnet.context.gpu", "mxnet.npx.gpu", "singa.device.create_cuda_gpu"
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
    cure: str | None = None


def judge(use: Use) -> Iterator[Verdict]:
    """Yield what is to be said of a use. One that may stand for several names is absent only if all of them are."""
    absences = [packages.absence(name) for name in use.names]
    if absences[0] and all(absences):
        if not use.is_guarded:
            yield _explained(absences[0])
    elif use.is_import:
        module = use.names[0].partition(".")[0]
        if module in GONE_MODULES and not use.is_guarded and not importlib.util.find_spec(module):
            yield Verdict("removed", module, f"This Python does not have it. Use {GONE_MODULES[module]}.")
        return
    for refusal in calls.refusals(use):
        cure = RUN if refusal.is_cured_by_legacy_mode else None
        yield Verdict("refused", use.names[0].removeprefix("builtins.").lstrip("."), refusal.message, cure)
    if lacks_its_gpu(use) and not use.is_conditional:
        yield Verdict("gpu", use.names[0], "This machine has no GPU that can be used. Choose the CPU.", RUN_ON_CPU)
    if not all(absences) and all(name.startswith("mxnet.") for name in use.names):
        for row in _differences_of(use.names[0]):
            if "keyword" not in row or row["keyword"] in use.keywords:
                yield Verdict("differs", use.names[0], f"In MXNet:   {row['mxnet']}\nIn Relight: {row['relight']}")


def lacks_its_gpu(use: Use) -> bool:
    """Whether this is a call that makes a GPU's device, on a machine that has none."""
    return (
        use.call is not None
        and use.names[0].startswith(_GPU_MAKERS)
        and "_memory" not in use.names[0]
        and not devices.listed_gpu_count()
    )


def is_numpy_strict() -> bool:
    """Whether the installed NumPy refuses some of what NumPy 1.23 did with arrays."""
    return calls.fails("import numpy; numpy.array([[1], []])")


def _removed(name: str, reason: str) -> Verdict:
    """Explain a name that a package other than the front ends has dropped."""
    module, _, last = name.rpartition(".")
    if meaning := REMOVED.get(module, {}).get(last):
        is_a_name = all(part.isidentifier() for part in meaning.split("."))
        holder = "" if module == "numpy" or meaning.startswith("math.") else f"{module}."
        return Verdict("removed", name, f"Write {holder}{meaning}." if is_a_name else "It was removed.", RUN)
    if module == "numpy.lib" and (packages.has(f"numpy.{last}") or packages.has(f"numpy.lib._{last}_impl")):
        return Verdict("removed", name, "Take it from numpy itself.", RUN)
    if module == "builtins":
        return Verdict("removed", last, "Only Python 2 had it.")
    return Verdict("removed", name, reason if "removed in" in reason else f"The installed {module} does not have it.")


def _explained(absence: packages.Absence) -> Verdict:
    name, reason = absence
    package, last = name.partition(".")[0], name.rpartition(".")[2]
    if package not in FRONT_ENDS:
        return _removed(name, reason)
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
