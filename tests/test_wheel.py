"""The wheel stands in for the `mxnet` distribution, and shares no file with it."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import mxnet as mx

ROOT = Path(__file__).parents[1]
WHERE = "print(importlib.util.find_spec('mxnet').origin, importlib.metadata.version('mxnet'))"


def python(program, *arguments, cwd):
    command = [sys.executable, "-I", *arguments, "-c", program]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It is built without the native kernels."""
    folder = tmp_path_factory.mktemp("wheel")
    python(f"import scikit_build_core.build as b; b.build_wheel({str(folder)!r}, {{'wheel.cmake': 'no'}})", cwd=ROOT)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        yield archive


@pytest.fixture
def site(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    return tmp_path / "site"


def test_installers_know_that_mxnet_is_present():
    assert importlib.metadata.version("mxnet") == mx.__version__


def test_no_file_is_shared_with_the_originals_or_opencv(wheel):
    assert not [name for name in wheel.namelist() if name.startswith(("mxnet/", "singa/"))]
    assert wheel.read("mxnet-1.9.1.egg-info/top_level.txt") == b""  # So removing it removes nothing else.
    details = wheel.read(next(name for name in wheel.namelist() if name.endswith("/METADATA"))).decode()
    assert all("extra ==" in line for line in details.splitlines() if line.startswith("Requires-Dist: opencv"))


def test_the_original_may_come_and_go(site):
    program = f"import site, importlib.util, importlib.metadata; site.addsitedir({str(site)!r}); {WHERE}"
    expected = [str(site / "relight" / "_front_ends" / "mxnet" / "__init__.py"), "1.9.1"]
    (site / "mxnet").mkdir()
    (site / "mxnet" / "__init__.py").touch()
    assert python(program, "-S", cwd=site) == expected
    for name in "mxnet", "mxnet-1.9.1.egg-info":
        shutil.rmtree(site / name)
    assert python(program, "-S", cwd=site) == expected


def test_a_folder_that_is_only_on_the_path(site):
    """As after `pip install --target`, or in a notebook that has just installed Relight."""
    path = [str(site), *(entry for entry in sys.path if os.path.basename(entry).endswith("-packages"))]
    program = f"""
import sys; sys.path += {path!r}
from mxnet import nd; import mxnet, singa.tensor
print(mxnet.nd.ones(3).sum().asscalar(), nd.NDArray.__module__, mxnet.__file__, singa.__file__)"""
    total, module, *files = python(program, "-S", cwd=site)
    assert (total, module) == ("3.0", "mxnet.ndarray.ndarray")
    assert all(Path(file).is_relative_to(site / "relight" / "_front_ends") for file in files)
