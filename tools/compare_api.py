#!/usr/bin/env python3
"""Compare Relight's names, signatures, defaults and star imports with those of MXNet 1.9.1.

    python tools/compare_api.py PYTHON

Run it with the interpreter that has Relight. PYTHON is one that has MXNet. It prints each difference, and fails
unless a `missing` row of differences.toml names that object, or a module or class that holds it.
"""

import argparse
import ast
import dis
import fnmatch
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import warnings
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

#: A name, a kind from `inspect.Parameter`, and the default's text, or None if there is none to compare.
Parameter = tuple[str, str, str | None]
Description = dict[str, list[Parameter] | None]
#: For each module, the names that a star import brings, and the dotted name under which each was defined.
Stars = dict[str, dict[str, str]]

#: The private names that published programs and libraries use.
PRIVATE = """
    base._LIB base._Null base._as_list executor_manager._split_input_slice gluon.block._flatten gluon.block._regroup
    gluon.data.dataloader._MultiWorkerIter gluon.data.dataloader._as_in_context gluon.loss._apply_weighting
    gluon.loss._reshape_like gluon.utils._get_repo_file_url gluon.utils._get_repo_url image.image._get_interp_method
    io.utils._init_data model._create_kvstore model._initialize_kvstore model._update_params
    model._update_params_on_kvstore module.base_module._check_input_names module.base_module._parse_data_desc
    module.executor_group.DataParallelExecutorGroup._total_exec_bytes ndarray.NDArray._at ndarray.NDArray._fresh_grad
    ndarray.NDArray._slice ndarray._DTYPE_MX_TO_NP ndarray._DTYPE_NP_TO_MX ndarray._internal._cvcopyMakeBorder
    symbol.Symbol._set_attr symbol._internal._square_sum
""".split()
#: Scripts, which act when they are imported.
SCRIPTS = "setup", "tools"


def describe_mxnet() -> Description:
    """Return the parameters of everything public in the installed `mxnet`, by dotted name."""
    found: Description = {}
    for module in public_modules(importlib.import_module("mxnet")):
        found[module.__name__] = None
        for name, value in offered(module):
            found[f"{module.__name__}.{name}"] = parameters(value)
            if inspect.isclass(value) and value.__module__ == module.__name__:
                for base in reversed([base for base in value.__mro__ if base.__module__.startswith("mxnet")]):
                    for member in filter(is_public, vars(base)):  # An inherited signature is compared once, above.
                        own = member_parameters(value, member) if base is value else None
                        found[f"{module.__name__}.{name}.{member}"] = own
    for path in PRIVATE:
        try:
            holder, _, name = f"mxnet.{path}".rpartition(".")
            found[f"mxnet.{path}"] = member_parameters(find(holder), name)
        except AttributeError:  # It is set on each object.
            found[f"mxnet.{path}"] = None
    return found


def describe_stars() -> Stars:
    """Return what a star import of each module of the installed `mxnet` brings."""
    found: Stars = {}
    for module in public_modules(importlib.import_module("mxnet")):
        scope: dict[str, Any] = {}
        exec(f"from {module.__name__} import *", scope)
        found[module.__name__] = {name: origin(name, value) for name, value in scope.items() if name != "__builtins__"}
    return found


def origin(name: str, value: Any) -> str:
    """Return a module's name and a dot, or else where a function or a class was defined."""
    return f"{value.__name__}." if inspect.ismodule(value) else f"{getattr(value, '__module__', '')}.{name}"


def compare_stars(theirs: Stars) -> Iterator[tuple[str, str, str]]:
    """Yield each name that a star import lacks or gives another module for, how it differs, and its origin."""
    ours = describe_stars()
    for module in theirs.keys() & ours.keys():
        for name, home in theirs[module].items():
            if name not in ours[module]:
                yield f"{module}.{name}", "is not brought by a star import", home.rstrip(".")
            elif home.endswith(".") and ours[module][name] != home:
                yield f"{module}.{name}", f"is not the module {home.rstrip('.')}", home.rstrip(".")


def public_modules(package: Any) -> Iterator[Any]:
    """Yield a package and all its public modules that can be imported."""
    yield package
    for _, name, _ in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if is_public(name) and name not in SCRIPTS:
            try:
                module = importlib.import_module(f"{package.__name__}.{name}")
            except Exception:  # It needs a package that is absent.
                continue
            yield from public_modules(module)


def offered(module: Any) -> Iterator[tuple[str, Any]]:
    """Yield what a module defines or exports. What it merely imports for its own use is left out."""
    is_package, exported = hasattr(module, "__path__"), getattr(module, "__all__", ())
    for name, value in list(vars(module).items()):
        home = getattr(value, "__module__", None) if callable(value) else None
        if inspect.ismodule(value):
            home = value.__name__ if is_package else None
        is_own = home == module.__name__ or (is_package and str(home).startswith(f"{module.__name__}."))
        if is_public(name) and (is_own or name in exported):
            yield name, value


def is_public(name: str) -> bool:
    """Whether users are meant to use a name."""
    return not name.startswith("_")


def parameters(value: Any) -> list[Parameter] | None:
    """Return the parameters of a function, or of a class's constructor."""
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return None
    # MXNet's operator functions give their defaults only in their docstrings.
    documented = dict(re.findall(r"^(\w+) : .*optional, default=(.*)$", value.__doc__ or "", re.MULTILINE))
    return [
        (name, each.kind.name, documented.get(name) if repr(each.default) == "_Null" else spelled(each.default))
        for name, each in signature.parameters.items()
    ]


def member_parameters(holder: Any, name: str) -> list[Parameter] | None:
    """Return the parameters of something in a module or a class, without a method's first."""
    found = parameters(getattr(holder, name))
    is_method = inspect.isclass(holder) and inspect.isfunction(inspect.getattr_static(holder, name))
    return found[1:] if found and is_method else found


def spelled(default: Any) -> str | None:
    """Return a default as text that does not depend on the interpreter."""
    if default is inspect.Parameter.empty:
        return "required"
    if inspect.isclass(default) or inspect.isroutine(default) or inspect.ismodule(default):
        return default.__name__.rpartition(".")[2]
    # An object or a home folder that MXNet fixes at import is one that Relight makes at the call.
    if type(default).__module__.startswith("mxnet") or str(default).startswith(str(Path.home())):
        return None
    return type(default).__name__ if " at 0x" in repr(default) else repr(default)


def meaning(text: str) -> Any:
    """Reduce a default's text so that `'1'`, `1.0` and `True` agree, and so do `[]`, `()` and `None`."""
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    if isinstance(value, str):
        return meaning(value) if value else None
    if isinstance(value, list | tuple):
        return [meaning(repr(item)) for item in value] or None
    return float(f"{value:.6g}") if isinstance(value, int | float) else value  # Many were stored as float32.


def find(path: str) -> Any:
    """Return Relight's object of a dotted name."""
    return pkgutil.resolve_name(path)  # It prefers a module to a function of the same name, as `import` does.


def is_set_on_objects(path: str) -> bool:
    """Whether a name that a class lacks is an attribute which its methods give to each object."""
    holder, _, name = path.rpartition(".")
    bases = [base for base in getattr(find(holder), "__mro__", ()) if base.__module__.startswith("mxnet")]
    methods = [each for base in bases for each in vars(base).values() if inspect.isfunction(each)]
    return any(step.opname == "STORE_ATTR" and step.argval == name for f in methods for step in dis.get_instructions(f))


def mismatches(theirs: list[Parameter], ours: list[Parameter]) -> Iterator[str]:
    """Yield the ways in which a call that is right for `theirs` could go wrong with `ours`."""
    by_name = {name: (position, kind, default) for position, (name, kind, default) in enumerate(ours)}
    kinds = {kind for _, kind, _ in ours}
    for position, (name, kind, default) in enumerate(theirs):
        if kind.startswith("VAR_"):
            continue
        if name not in by_name:
            if not {"VAR_POSITIONAL", "VAR_KEYWORD"} <= kinds:
                yield f"lacks {name}"
            continue
        our_position, our_kind, our_default = by_name[name]
        if (
            kind == "POSITIONAL_OR_KEYWORD"
            and name not in ("out", "name", "attr")
            and (our_position, our_kind) != (position, kind)
        ):
            yield f"does not take {name} at position {position}"
        if default not in (None, "required") and meaning(default) != meaning(str(our_default)):
            yield f"has {name}={our_default}, not {default}"


def compare(theirs: Description) -> Iterator[tuple[str, str]]:
    """Yield each name that differs, and how. What lies inside something that is missing is left out."""
    missing: set[str] = set()
    for path, expected in theirs.items():
        if missing.intersection(holders(path)):
            continue
        try:
            find(path)
        except Exception:  # A module that is out of scope may refuse to be imported.
            if not is_set_on_objects(path):
                missing.add(path)
                yield path, "is missing"
            continue
        holder, _, name = path.rpartition(".")
        ours = None if expected is None else member_parameters(find(holder), name)
        if expected is not None and ours is not None and (faults := list(mismatches(expected, ours))):
            yield path, "; ".join(faults)


def holders(path: str) -> list[str]:
    """Return a dotted name, and the names of all that holds it."""
    return [path.rsplit(".", count)[0] for count in range(path.count("."))]


def documented_names() -> list[str]:
    """Return the patterns of the names that are known to differ."""
    import tomllib  # MXNet's interpreter runs this file too, and may be too old to have it.

    table = resources.files("relight._apps.cli.check").joinpath("differences.toml").read_text(encoding="utf-8")
    return [name.replace("mx", "mxnet", 1) for row in tomllib.loads(table)["missing"] for name in row["names"]]


def main() -> bool:
    """Print the differences, and return whether any is undocumented."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", nargs="?", help="an interpreter that has MXNet 1.9.1")
    parser.add_argument("--describe", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.describe:
        print("\n", json.dumps([describe_mxnet(), describe_stars()]))
        return False
    if not args.python:
        parser.error("name an interpreter that has MXNet 1.9.1")

    output = subprocess.run([args.python, "-B", __file__, "--describe"], stdout=subprocess.PIPE, check=True).stdout
    theirs, stars = json.loads(output.splitlines()[-1])
    documented = documented_names()
    differences, undocumented = [(path, fault, path) for path, fault in compare(theirs)], 0
    known = {path for path, _, _ in differences}
    differences += sorted(each for each in compare_stars(stars) if each[0] not in known)
    for path, fault, home in differences:
        is_documented = any(fnmatch.filter(holders(path) + holders(home), pattern) for pattern in documented)
        undocumented += not is_documented
        print("documented  " if is_documented else "UNDOCUMENTED", path, fault)
    count = len(theirs.keys() | {f"{module}.{name}" for module, names in stars.items() for name in names})
    print(f"{count} names compared; {len(differences)} differ, {undocumented} of them undocumented.")
    return undocumented > 0


if __name__ == "__main__":
    sys.exit(main())
