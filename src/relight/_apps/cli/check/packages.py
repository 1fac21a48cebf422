"""Asking the installed packages what they have. Only `mxnet`, `singa` and `numpy` are ever imported."""

import importlib
import importlib.util
import inspect
import warnings
from functools import cache
from typing import Any, NamedTuple

from relight._apps.cli import environment
from relight._apps.cli.output import CommandError
from relight._core.types.unsupported import C_API

KNOWN = "mxnet", "singa", "numpy"


class Absence(NamedTuple):
    """The first part of a dotted name that is not there, and the package's own reason if it gives one."""

    name: str
    reason: str = ""


def check_are_ours() -> None:
    """Raise if the answers would come from someone else's MXNet or SINGA."""
    for package in environment.FRONT_ENDS:
        if not environment.is_ours(package):
            raise CommandError(f"`import {package}` does not find Relight's. `relight doctor` says why.")


def absence(name: str) -> Absence | None:
    """Return what a dotted name lacks. Names in other packages lack nothing, nor do those inside NumPy's objects."""
    found = _resolve(".".join(name.split(".")[:2]) if name.startswith("numpy.") else name)
    return found if isinstance(found, Absence) else None


def exports(module: str, name: str) -> bool:
    """Whether `from module import *` binds a name."""
    found = _resolve(module)
    return inspect.ismodule(found) and name in getattr(found, "__all__", vars(found))


@cache
def _resolve(name: str) -> Any:
    """Return the object, an `Absence`, or `None` if there is no telling."""
    holder_name, _, last = name.rpartition(".")
    if not holder_name:
        return importlib.import_module(name) if name in KNOWN else None
    holder = _resolve(holder_name)
    if isinstance(holder, Absence):
        return holder
    if holder_name == "mxnet.base._LIB":
        return Absence(name, C_API)
    if not (inspect.ismodule(holder) or inspect.isclass(holder)) or not _is_known(holder):
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            found = _member(holder, last)
        except ModuleNotFoundError:  # It is there, but needs a package that is not.
            return None
        except (AttributeError, ImportError) as error:
            is_explained = isinstance(error, ImportError) or holder_name == "numpy"
            return Absence(name, str(error).partition("\n")[0] if is_explained else "")
    return Absence(name, found.refusal) if inspect.isfunction(found) and hasattr(found, "refusal") else found


def _is_known(holder: Any) -> bool:
    return (holder.__name__ if inspect.ismodule(holder) else holder.__module__).partition(".")[0] in KNOWN


def _member(holder: Any, name: str) -> Any:
    is_package = inspect.ismodule(holder) and "__path__" in vars(holder)
    if is_package and not name.startswith("__") and importlib.util.find_spec(f"{holder.__name__}.{name}"):
        return None if holder.__name__ == "numpy" else importlib.import_module(f"{holder.__name__}.{name}")
    return getattr(holder, name)
