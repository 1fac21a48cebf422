"""The manual's examples run."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(*arguments, cwd=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_new_operator_passes_the_table():
    """It runs in another process, so that it does not stay in this one's registry."""
    checks = """
from tests.operators import running, test_table

for way in running.imperative, running.symbolic, running.hybridized:
    test_table.test_gives_the_expected_values_in_every_dtype(CASES[0], way)
    test_table.test_bad_calls_get_an_error_that_names_the_cause(REFUSED[0], way)
test_table.test_derivatives_match_finite_differences(CASES[0], running.eager_function, order=2)
print("checked")
"""
    assert run("-c", "\n".join([*examples("docs/architecture.md"), checks])) == "checked\n"


PAGES = sorted(page.name for page in (ROOT / "docs").glob("*.md") if examples(page) and page.stem != "architecture")


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs_as_one_program(page, tmp_path):
    run("-W", "error", "-c", "\n".join(examples(f"docs/{page}")), cwd=tmp_path)


def test_the_table_of_operators_is_up_to_date():
    """If it is not, run tools/list_operators.py. Another process has none of the operators that tests define."""
    page = run("-c", "from list_operators import page; print(page(), end='')", cwd=ROOT / "tools")
    assert "`_foreach`" in page
    assert (ROOT / "docs" / "operators.md").read_text() == page


def test_the_page_of_differences_is_up_to_date():
    """If it is not, put the change into differences.toml, and run tools/list_differences.py."""
    page = runpy.run_path(ROOT / "tools" / "list_differences.py")["page"]()
    assert (ROOT / "docs" / "differences.md").read_text() == page


def test_the_readme(tmp_path):
    assert run("-c", "\n".join(examples("README.md")), cwd=tmp_path) == "(1, 1000)\n"


def test_the_example_learns_and_exports(tmp_path):
    output = run(ROOT / "examples" / "train_digits.py", "--epochs=4", cwd=tmp_path)
    assert float(re.search(r"accuracy .*: (.*)%", output)[1]) > 95
    assert sorted(path.name for path in tmp_path.iterdir()) == ["digits-0000.params", "digits-symbol.json"]


def test_training_imports_nothing_heavy():
    program = """
import sys
from mxnet import autograd, gluon, nd

net = gluon.nn.HybridSequential()
net.add(gluon.nn.Conv2D(2, 1), gluon.nn.BatchNorm(), gluon.nn.Dense(2))
net.initialize()
net.hybridize()
with autograd.record():
    net(nd.ones((2, 1, 2, 2))).prod().backward()
gluon.Trainer(net.collect_params(), "sgd").step(1)
print([name for name in ("sympy", "torch._dynamo") if name in sys.modules])
"""
    assert run("-c", program) == "[]\n"
