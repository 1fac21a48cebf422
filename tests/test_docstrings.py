"""The examples in docstrings run, and a docstring that has one describes every argument."""

import ast
import doctest
import inspect
import pkgutil
import random
import re
from pathlib import Path

import pytest

import mxnet as mx
import singa.autograd

SOURCES = Path(__file__).parents[1] / "src"
SECTIONS = ["Args", "Returns", "Shapes", "Example"]
STARS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def definitions(scope, prefix):
    for node in scope.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield f"{prefix}.{node.name}", node
            yield from definitions(node, f"{prefix}.{node.name}")


def with_examples():
    """Read the sources, since `doctest.DocTestFinder` skips the classes that pickles know by another module."""
    for path in sorted([*SOURCES.glob("mxnet/**/*.py"), *SOURCES.glob("singa/**/*.py")]):
        if ">>> " in (text := path.read_text(encoding="utf-8")):
            module = ".".join(path.relative_to(SOURCES).with_suffix("").parts).removesuffix(".__init__")
            for name, node in definitions(ast.parse(text), module):
                if ">>> " in (ast.get_docstring(node) or ""):
                    yield name, (path, node)


DOCUMENTED = dict(with_examples())


def test_the_examples_are_found():
    assert {"mxnet.gluon.nn.conv_layers.Conv2D", "mxnet.gluon.trainer.Trainer.step"} <= DOCUMENTED.keys()


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_example_runs_as_a_program_of_its_own(name, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(mx.npx.reset_np)
    monkeypatch.setattr(singa.autograd, "training", False)
    random.seed(0)
    path, node = DOCUMENTED[name]
    text, line = ast.get_docstring(node), node.body[0].lineno - 1
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, str(path), line)
    report = []
    results = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert results.attempted
    assert not results.failed, "".join(report)


@pytest.mark.parametrize("name", DOCUMENTED)
def test_every_argument_is_described(name):
    _, node = DOCUMENTED[name]
    _, *parts = re.split(r"^(\w+):$", ast.get_docstring(node), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(sections) == [title for title in SECTIONS if title in sections]
    described = re.findall(r"^    (\**\w+):", sections.get("Args", ""), flags=re.MULTILINE)
    parameters = [each for each in signature_of(name).parameters.values() if each.name != "self"]
    spelled = [STARS.get(each.kind, "") + each.name for each in parameters]
    if any(each.kind == each.VAR_KEYWORD for each in parameters):  # It may list keywords that it passes on.
        described = [each for each in described if each in spelled]
    assert described == spelled


def signature_of(name):
    found = pkgutil.resolve_name(name)
    if not isinstance(found, type):
        return inspect.signature(found)
    if found.__init__ is not object.__init__:
        return inspect.signature(found.__init__)
    return inspect.Signature() if found.__new__ is object.__new__ else inspect.signature(found)
