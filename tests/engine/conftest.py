"""The `library` fixture runs a test on every instruction set that this processor has."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from relight._core import plan
from relight._kernels import native

SOURCES = sorted((Path(__file__).parents[2] / "native").glob("*.cc"))
BUILT = dict(native.runnable())


@pytest.fixture(scope="session", params=[*BUILT, "16 lanes"])
def built_library(request, tmp_path_factory):
    if request.param in BUILT:
        return native.load(BUILT[request.param])
    # AVX-512's tiling, compiled to instructions that any processor has.
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if not (compiler and BUILT):
        pytest.skip("there is no C++ compiler")
    path = tmp_path_factory.mktemp("native") / "wide.so"
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-Wno-psabi", "-DRELIGHT_LANES=16"]
    subprocess.run([compiler, *flags, *SOURCES, "-o", path], check=True)
    return native.load(path)


@pytest.fixture
def library(built_library, monkeypatch, fresh_plans):
    monkeypatch.setattr(native, "library", lambda: built_library)


@pytest.fixture
def fresh_plans():
    plan._small_plan.cache_clear()  # Plans remember what a library could do.
    yield
    plan._small_plan.cache_clear()
