"""What a project holds besides code: lists of requirements, saved graphs and files of weights."""

import ast
import configparser
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path

from relight._apps.cli import environment, requirements
from relight._apps.cli.check.knowledge import INSTALL, Verdict
from relight._apps.cli.output import CommandError
from relight._apps.cli.requirements import Wanted
from relight._apps.tools.checkpoints import listed
from relight._core.types.errors import MXNetError
from relight._formats.mxnet.arrays import read_arrays
from relight._formats.mxnet.symbols import survey
from relight._formats.saving.files import guess_contents, reading

_DECLARATIONS = "pyproject.toml", "setup.cfg", "setup.py"
_GRAPH_START = re.compile(rb'\s*\{.*"op"\s*:\s*"null"', re.DOTALL)
_UNREGISTERED = re.compile(r"no operator is registered as '(.*)'")


def lists_requirements(file: Path) -> bool:
    """Whether a file's name says so."""
    return file.name in _DECLARATIONS or (file.suffix == ".txt" and "requirements" in file.name + file.parent.name)


def is_graph(file: Path) -> bool:
    """Whether a file is a saved graph, by its name or its start."""
    return file.name.endswith("-symbol.json") or (file.suffix == ".json" and bool(_GRAPH_START.match(_start_of(file))))


def requirements_in(file: Path, tree: ast.Module | None) -> list[Wanted]:
    """Return what a file asks for. Of a `setup.py`, whose tree is given, only lists of literal strings are read."""
    if file.suffix == ".txt":
        (listing := requirements.Listing()).read(file)
        return listing.wanted
    try:
        text = file.read_text(encoding="utf-8", errors="replace")
        if tree is not None:
            declared = list(_in_setup(tree))
        elif file.suffix == ".toml":
            declared = list(tomllib.loads(text).get("project", {}).get("dependencies", []))
        else:
            (settings := configparser.ConfigParser(interpolation=None)).read_string(text)
            declared = settings.get("options", "install_requires", fallback="").splitlines()
    except (OSError, ValueError, TypeError, AttributeError, configparser.Error) as error:
        raise CommandError(f"cannot read {str(file)!r}: {error}") from None
    lines = [(text.count("\n", 0, max(text.find(each), 0)) + 1, each) for each in map(str, declared)]
    bare = [(number, each.partition(" #")[0].strip()) for number, each in lines if not each.startswith(("#", "file:"))]
    return [wanted for number, each in bare if each for wanted in requirements.parse(each, str(file), number)]


def judge_requirement(wanted: Wanted) -> Iterator[Verdict]:
    """Yield what would keep pip from installing it beside Relight, as far as that shows without an index."""
    is_met = (
        wanted.name == "mxnet" and not wanted.location and (environment.version_of("mxnet") or "0") in wanted.versions
    )
    if environment.is_original(wanted.name) and not is_met:
        yield Verdict("requirement", str(wanted), "pip would fetch the original, which Relight replaces.", INSTALL)
    elif reason := requirements.why_too_old(wanted):
        yield Verdict("requirement", str(wanted), f"{reason}.", INSTALL)


def judge_graph(file: Path, registered: Collection[str]) -> Iterator[Verdict]:
    """Yield why a graph cannot run. `registered` names the Python operators that the project's code defines."""
    try:
        with reading(file) as opened:
            unsupported = survey(opened.read()).unsupported
    except MXNetError as error:
        yield Verdict("model", "", str(error))
        return
    layers: dict[tuple[str, str], list[str]] = {}
    for node, reason in unsupported.items():
        if not ((custom := _UNREGISTERED.search(reason)) and custom[1] in registered):
            layers.setdefault((node.call.op.name if node.call else "", reason.splitlines()[0]), []).append(node.name)
    for (operator, reason), names in layers.items():
        yield Verdict("model", operator, f"{listed(names, 3)} cannot run: {reason}")


def judge_weights(file: Path) -> Iterator[Verdict]:
    """Yield why a file cannot be loaded, if it starts as another kind does. To load them all would be slow."""
    if "array file" not in guess_contents(_start_of(file)):
        try:
            with reading(file) as opened:
                read_arrays(opened)
        except MXNetError as error:
            yield Verdict("model", "", str(error))


def _start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(4096)
    except OSError:
        return b""


def _in_setup(tree: ast.Module) -> Iterator[str]:
    values = {
        target.id: node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg == "install_requires":
            value = values.get(node.value.id) if isinstance(node.value, ast.Name) else node.value
            if not isinstance(value, ast.List | ast.Tuple):
                raise ValueError("its requirements are computed when it runs")
            yield from (
                each.value for each in value.elts if isinstance(each, ast.Constant) and isinstance(each.value, str)
            )
