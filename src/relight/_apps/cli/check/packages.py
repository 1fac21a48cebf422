"""Asking the installed packages what they have. Only those in `KNOWN` are ever imported."""

import importlib
import importlib.util
import inspect
import sys
import sysconfig
import warnings
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from relight._apps.cli import environment
from relight._apps.cli.output import CommandError
from relight._core.types.unsupported import C_API

#: Besides the front ends, those that old programs lean on, and whose names are the same on every platform.
KNOWN = (
    *environment.FRONT_ENDS,
    *"numpy PIL cv2 matplotlib pandas scipy sklearn".split(),
    *"base64 builtins collections fractions inspect itertools string time urllib".split(),
)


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
    found = _resolve(name)
    return found if isinstance(found, Absence) else None


def has(name: str) -> bool:
    """Whether a dotted name is known to be there."""
    package = name.partition(".")[0]
    return (package in sys.stdlib_module_names or _resolve(package) is not None) and not absence(name)


def exports(module: str, name: str) -> bool:
    """Whether `from module import *` binds a name."""
    found = _resolve(module)
    return inspect.ismodule(found) and name in getattr(found, "__all__", vars(found))


@cache
def _resolve(name: str) -> Any:
    """Return the object, an `Absence`, or `None` if there is no telling."""
    holder_name, _, last = name.rpartition(".")
    if not holder_name:
        return _imported(name) if name in KNOWN else None
    holder = _resolve(holder_name)
    if isinstance(holder, Absence):
        return holder
    if holder_name == "mxnet.base._LIB":
        return Absence(name, C_API)
    is_ours = name.startswith(environment.FRONT_ENDS)
    if not (inspect.ismodule(holder) or (is_ours and inspect.isclass(holder))) or not _is_known(holder):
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


def _imported(package: str) -> Any:
    """Return a package, or `None` if it is not installed, is broken, or is hidden by a file of someone's own."""
    if package not in (*environment.FRONT_ENDS, "numpy", *sys.modules):
        folder = environment.folder_of(package)
        if not (folder and any(folder.is_relative_to(each) for each in _library_folders())):
            return None
    try:
        return importlib.import_module(package)
    except ImportError:
        return None


def _library_folders() -> list[Path]:
    installed = (Path(entry) for entry in sys.path if entry.endswith("-packages"))
    return [each.resolve() for each in (Path(sysconfig.get_path("stdlib")), *installed)]


def _is_known(holder: Any) -> bool:
    return (holder.__name__ if inspect.ismodule(holder) else holder.__module__).partition(".")[0] in KNOWN


def _member(holder: Any, name: str) -> Any:
    is_package = inspect.ismodule(holder) and "__path__" in vars(holder)
    if is_package and not name.startswith("__") and importlib.util.find_spec(f"{holder.__name__}.{name}"):
        if holder.__name__ == "numpy" and name not in ("fft", "lib", "linalg", "random"):  # Others are slow, or warn.
            return None
        module = importlib.import_module(f"{holder.__name__}.{name}")
        return module if holder.__name__.startswith(environment.FRONT_ENDS) else getattr(holder, name, module)
    return getattr(holder, name)
