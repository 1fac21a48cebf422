"""The `library` fixture runs a test on every instruction set that this processor has."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from relight._core.ops import plan
from relight._kernels.native import abi

NATIVE = Path(__file__).parents[2] / "native"
SOURCES = sorted(NATIVE.glob("*/*.cc"))
BUILT = dict(abi.runnable())
#: Flags for libraries that the tests build. The first has AVX-512's tiling, in instructions that any processor has.
EXTRA = {} if "avx512" in BUILT else {"16 lanes": ["-DRELIGHT_LANES=16"]}
if "libasan" in os.environ.get("LD_PRELOAD", ""):  # See `make test-sanitized`.
    SANITIZE = ["-g", "-fsanitize=address"]
    EXTRA = {
        "sanitized": SANITIZE,
        "sanitized 16 lanes": [*SANITIZE, "-march=native", "-mno-avx512f", "-DRELIGHT_LANES=16"],
    }


@pytest.fixture(scope="session", params=[*BUILT, *EXTRA])
def built_library(request, tmp_path_factory):
    if request.param in BUILT:
        return abi.load(BUILT[request.param])
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if not (compiler and BUILT):
        pytest.skip("there is no C++ compiler")
    path = tmp_path_factory.mktemp("native") / "kernels.so"
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-Wno-psabi", f"-I{NATIVE}", *EXTRA[request.param]]
    subprocess.run([compiler, *flags, *SOURCES, "-o", path], check=True)
    return abi.load(path)


@pytest.fixture
def library(built_library, monkeypatch, fresh_plans):
    monkeypatch.setattr(abi, "library", lambda: built_library)


@pytest.fixture
def fresh_plans():
    forget_plans()  # Plans remember what a library could do.
    yield
    forget_plans()


def forget_plans():
    for cache in plan._small_plan, plan._large_plan, plan.place_for:
        cache.cache_clear()
