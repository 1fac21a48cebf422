"""Read a project without running it, and list what may not work as it did.

  missing      an MXNet or SINGA name that Relight lacks, or that only raises an error
  removed      a name or a module that NumPy, Python or a common package no longer has
  refused      a call that NumPy or PyYAML now refuses
  gpu          a GPU that the code always asks for, if this machine has none
  syntax       a file that Python 3 cannot run
  requirement  a requirement that cannot be installed beside Relight as it stands
  model        a saved graph that cannot run, or a file of weights that is none
  differs      a name that works, but not in every case as it did in MXNet

The exit status is 1 if anything but `differs` is found. The verdict ends with what could not be seen.

example:
  relight check src/ notebooks/ requirements.txt
"""

import argparse
import ast
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from relight._apps.cli import environment, output
from relight._apps.cli.check import knowledge, packages, projects, sources, uses
from relight._apps.cli.check.report import Finding, Report
from relight._apps.cli.output import CommandError, counted
from relight._apps.cli.requirements import Wanted
from relight._apps.tools.checkpoints import listed

_CODE = ".py", ".ipynb"
#: Operators and extensions that are compiled, which may be built against MXNet's own headers.
_NATIVE = ".cc", ".cpp", ".cu", ".pyx"
_USE_OPENCV = "mxnet.image.", "mxnet.img.", "mxnet.io.Image", "mxnet.gluon.data.vision.Image"
_NOT_CODE = "__pycache__", "node_modules", "site-packages"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a project's folder, or one of its files")
    parser.add_argument("--legacy", action="store_true", help="leave out what `relight run` cures")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Check each file, and return 1 if something would fail."""
    found = list(dict.fromkeys(file for path in args.paths for file in _files_in(path)))
    # Graphs come last, since code may register their operators.
    files = sorted((file for file in found if file in args.paths or _is_read(file)), key=lambda f: f.suffix == ".json")
    if not files:
        raise CommandError(f"there is no Python file, notebook or model in {', '.join(map(str, args.paths))}.")
    packages.check_are_ours()
    project = _Project(found)
    report = Report(len(files))
    with output.progress() as show:
        for number, file in enumerate(files):
            show(f"{number + 1} of {len(files)}: {file}")
            report.findings += sorted(set(project.check(file)), key=lambda each: (each.cell or 0, *each[2:6]))
    # A file of requirements may be included by another.
    report.findings = [
        each for each in dict.fromkeys(report.findings) if not (args.legacy and each.cure == knowledge.RUN)
    ]
    report.unseen = list(project.unseen())
    if args.json:
        findings = [each._asdict() for each in report.findings]
        output.print_json({"files": report.files, "findings": findings, "unseen": report.unseen})
    else:
        report.print()
    return int(bool(report.failures))


def _files_in(path: Path) -> Iterator[Path]:
    """Yield the files in a folder, but not those in its hidden folders and virtual environments."""
    if path.is_file():
        yield path
        return
    if not path.is_dir():
        raise CommandError(f"there is no file or folder {str(path)!r}.")
    suffixes = (*_CODE, *_NATIVE, ".txt", ".toml", ".cfg", ".json", ".params")
    for folder, children, names in os.walk(path, onerror=lambda error: output.note(f"skipped a folder: {error}")):
        children[:] = [
            name
            for name in sorted(children)
            if not (name.startswith(".") or name in _NOT_CODE or os.path.exists(Path(folder, name, "pyvenv.cfg")))
        ]
        files = (Path(folder, name) for name in sorted(names) if name.endswith(suffixes) and name[0] != ".")
        yield from filter(os.path.isfile, files)


def _is_read(file: Path) -> bool:
    return file.suffix in (*_CODE, ".params") or projects.lists_requirements(file) or projects.is_graph(file)


class _Project:
    """Checks files, and gathers what they lead to that cannot be checked."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        code = [file.absolute() for file in files if file.suffix in (*_CODE, ".pyx")]
        #: The names under which the project may import its own code.
        self._own = {name for file in code for name in (file.stem, *file.parent.parts)}
        self._own |= {each.stem for folder in {file.parent for file in code} for each in _listing(folder)}
        self._imported: set[str] = set()
        self._operators: set[str] = set()
        self._pins: list[Wanted] = []
        self._unread: list[str] = []
        self._may_want_a_gpu = self._has_models = False

    def check(self, file: Path) -> Iterator[Finding]:
        if file.suffix in (".json", ".params"):
            self._has_models = True
            is_graph = file.suffix == ".json"
            verdicts = projects.judge_graph(file, self._operators) if is_graph else projects.judge_weights(file)
            yield from (Finding(str(file), None, 1, *verdict) for verdict in verdicts)
        elif file.suffix in (".txt", ".toml", ".cfg"):
            yield from self._check_requirements(file)
        else:
            source = sources.read(file)
            yield from self._check_code(file, source)
            if file.name == "setup.py":
                yield from self._check_requirements(file, source.tree)

    def _check_code(self, file: Path, source: sources.Source) -> Iterator[Finding]:
        for line, message in source.faults:
            yield Finding(str(file), *source.place(line), "syntax", "", message)
        for use in uses.find(source.tree):
            package = use.names[0].partition(".")[0]
            if package in self._own and package not in (*environment.FRONT_ENDS, "numpy"):
                continue
            if use.is_import and not use.is_guarded:
                self._imported.add(package)
            if use.call and use.names[0].startswith(_USE_OPENCV):
                self._imported.add("cv2")
            match use.names[0], use.call:
                case "mxnet.operator.register", ast.Call(args=[ast.Constant(str(name))]):
                    self._operators.add(name)
            self._may_want_a_gpu |= use.is_conditional and knowledge.lacks_its_gpu(use)
            cell, line = source.place(use.line)
            yield from (Finding(str(file), cell, line, *verdict) for verdict in knowledge.judge(use))

    def _check_requirements(self, file: Path, tree: ast.Module | None = None) -> Iterator[Finding]:
        try:
            listed = projects.requirements_in(file, tree)
        except CommandError as error:
            self._unread.append(str(error))
            return
        for wanted in listed:
            verdicts = list(projects.judge_requirement(wanted))
            yield from (Finding(wanted.origin, None, wanted.line, *verdict) for verdict in verdicts)
            version = wanted.name and environment.version_of(wanted.name)
            if not verdicts and not (version and wanted.versions.contains(version, prereleases=True)):
                self._pins.append(wanted)

    def unseen(self) -> Iterator[str]:
        """Yield what may still fail, the most likely first."""
        others = sorted(
            self._imported - {*packages.KNOWN, *knowledge.GONE_MODULES, *sys.stdlib_module_names, "relight"}
        )
        common = sorted(self._imported.intersection(packages.KNOWN) - sys.stdlib_module_names)
        if absent := [name for name in [*others, *common] if not importlib.util.find_spec(name)]:
            yield f"Imports that are not installed, and will fail until they are: {listed(absent, 20)}."
        if present := [name for name in others if name not in absent]:
            yield f"The code of the libraries that it imports: {listed(present, 20)}. Check their folders too."
        if self._pins:
            unmet = counted(len({each.name for each in self._pins}), "requirement")
            yield f"Whether this Python can meet {unmet} that it does not meet yet. `relight install --dry-run` tells."
        yield from (f"Some requirements: {fault}" for fault in self._unread)
        if self._may_want_a_gpu:
            yield f"Whether a branch that asks for a GPU is taken. There is none here; `{knowledge.RUN_ON_CPU}` helps."
        if native := [str(file) for file in self._files if file.suffix in _NATIVE]:
            yield f"Compiled code: {listed(native, 3)}. Operators that were written for MXNet's C++ API cannot be used."
        if self._has_models:
            yield "Whether the graphs fit their weights and inputs. `relight inspect` tells."
        yield "Methods and arguments of objects, names that are built at run time, and data that is read or downloaded."
        if knowledge.is_numpy_strict():
            yield f"Ragged arrays, and arrays that serve as numbers. NumPy takes them only under `{knowledge.RUN}`."


def _listing(folder: Path) -> list[Path]:
    try:
        return [each for each in folder.iterdir() if each.suffix in ("", ".py", ".so")]
    except OSError:
        return []
