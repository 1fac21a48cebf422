"""The stubs that tell editors and type checkers of the generated functions."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import relight

ROOT = Path(__file__).parents[2]
STUBS = ROOT / "src" / "mxnet" / "_stubs"


def test_they_are_up_to_date():
    """If they are not, run tools/write_stubs.py. Another process has none of the operators that tests define."""
    program = "from write_stubs import stubs; print(ascii(stubs()))"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT / "tools", capture_output=True, check=True)
    assert {path.name: path.read_text("utf-8") for path in STUBS.glob("*.pyi")} == ast.literal_eval(
        done.stdout.decode()
    )


def test_none_hides_a_module():
    assert not [path for path in (ROOT / "src").rglob("*.pyi") if path.with_suffix(".py").exists()]


@pytest.mark.parametrize("name", ["ndarray", "ndarray.op", "ndarray.random", "symbol.contrib", "numpy_extension.image"])
def test_a_module_imports_its_stub_and_has_all_that_it_declares(name):
    module, stub = importlib.import_module(f"mxnet.{name}"), name.replace(".", "_")
    assert f"from mxnet._stubs.{stub} import *" in Path(module.__file__).read_text()
    statements = ast.parse((STUBS / f"{stub}.pyi").read_text()).body
    declared = [each.targets[0].id for each in statements if isinstance(each, ast.Assign)]
    declared += [each.name for each in statements if isinstance(each, ast.FunctionDef)]
    assert declared
    assert all(callable(getattr(module, each)) for each in declared)


def test_type_checkers_see_each_name_that_relight_imports_on_demand():
    nodes = ast.walk(ast.parse(Path(relight.__file__).read_text()))
    imports = [(node.module, alias) for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names]
    assert {(alias.name, module) for module, alias in imports if alias.asname == alias.name} >= relight._HOMES.items()
    assert all(callable(getattr(relight, name)) and name in dir(relight) for name in relight._HOMES)
    assert not hasattr(relight, "check_gradient")
