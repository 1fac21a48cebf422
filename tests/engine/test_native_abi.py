"""A native library describes itself, and Python holds every call to that description."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from relight._kernels.native.library import Library

NATIVE = Path(__file__).parents[2] / "native"
SOURCE = """
RELIGHT_ENUM(Mode, short, kPlain, kTimesTwo);
struct Inner { bool on; double value; };
RELIGHT_STRUCT(Inner, on, value);
struct Outer { Mode mode; Inner inner; const Inner* other; float terms[2]; int (*step)(int); const int* extra; };
RELIGHT_STRUCT(Outer, mode, inner, other, terms, step, extra);
int next(int x) { return x + 1; }
RELIGHT_EXPORT(next);
double total(const Outer* o, long last) {
  const double sum = o->inner.value + o->other->value + o->terms[1] + o->step(*o->extra) + last;
  return o->mode == Mode::kTimesTwo ? 2 * sum : sum;
}
RELIGHT_EXPORT(total);
"""


def build(folder, source, describes=True):
    compiler = shutil.which(os.environ.get("CXX", "c++")) or pytest.skip("there is no C++ compiler")
    (folder / "source.cc").write_text(f'#include "base/abi.h"\n{source}')
    sources = [folder / "source.cc", *([NATIVE / "base/abi.cc"] if describes else [])]
    flags = ["-std=c++17", "-shared", "-fPIC", "-fno-exceptions", "-fno-rtti", f"-I{NATIVE}"]
    subprocess.run([compiler, *flags, *sources, "-o", folder / "built.so"], check=True, capture_output=True)
    return folder / "built.so"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return Library(build(tmp_path_factory.mktemp("abi"), SOURCE))


def test_every_kind_of_member_arrives(example):
    extra = ctypes.c_int(1000)
    outer = example.Outer(
        step=example.next,
        extra=ctypes.addressof(extra),
        mode=example.Mode.TIMES_TWO,
        inner=example.Inner(on=True, value=0.5),
        other=ctypes.pointer(example.Inner(on=False, value=20)),
        terms=(0, 300),
    )
    assert example.total(outer, 1 << 40) == 2 * (1321.5 + (1 << 40))


@pytest.mark.parametrize("arguments", [(), (1, 2)])
def test_a_wrong_number_of_arguments_raises(example, arguments):
    with pytest.raises(TypeError, match="takes 1 argument"):
        example.next(*arguments)


def test_a_wrong_struct_or_field_raises(example):
    with pytest.raises(TypeError, match=r"Inner needs \['value'\]"):
        example.Inner(on=True)
    with pytest.raises(TypeError, match=r"has no \['off'\]"):
        example.Inner(on=True, value=1, off=False)
    with pytest.raises(ctypes.ArgumentError, match="Outer"):
        example.total(example.Inner(on=True, value=1), 0)


def test_a_library_from_other_sources_is_reported(example, tmp_path):
    with pytest.raises(AttributeError, match=r"has no relight_sgd.*install Relight again"):
        example.relight_sgd  # noqa: B018
    with pytest.raises(OSError, match="install Relight again"):
        Library(build(tmp_path, "", describes=False))


@pytest.mark.parametrize(
    "source",
    [
        "struct S { int a, b; }; RELIGHT_STRUCT(S, b, a);",
        "struct __attribute__((aligned(64))) S { int a, b; }; RELIGHT_STRUCT(S, a, b);",
    ],
)
def test_a_layout_that_ctypes_would_not_match_is_refused(tmp_path, source):
    with pytest.raises(OSError, match="does not lay out S"):
        Library(build(tmp_path, source))


def test_a_member_cannot_be_left_out(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        build(tmp_path, "struct S { long a; int b, c; }; RELIGHT_STRUCT(S, a, b);")
