"""Array files. The expected bytes are built here from the format's description."""

import contextlib
import os
import stat
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mxnet as mx
from mxnet import nd
from tests.helpers import check, needs_symlinks

V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
DTYPE_CODES = {"float32": 0, "float64": 1, "float16": 2, "uint8": 3, "int32": 4, "int8": 5, "int64": 6, "bool": 7}


def array_bytes(values=VALUES, shape=None, version=V2, device=(1, 0), dtype=None, storage=0):
    shape = values.shape if shape is None else shape
    sizes = struct.pack(f"<i{len(shape)}{'q' if version else 'I'}", len(shape), *shape)
    magic = {0: b"", V1: struct.pack("<I", V1)}.get(version, struct.pack("<Ii", version, storage))
    code = DTYPE_CODES[values.dtype.name] if dtype is None else dtype
    return magic + sizes + struct.pack("<iii", *device, code) + values.tobytes()


def file_bytes(*arrays, names=(), count=None):
    head = struct.pack("<QQQ", 0x112, 0, len(arrays) if count is None else count)
    return b"".join([head, *arrays, struct.pack("<Q", len(names)), *(struct.pack("<Q", len(n)) + n for n in names)])


GOOD = file_bytes(array_bytes(), names=[b"w"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.params"


@pytest.mark.parametrize("dtype", DTYPE_CODES)
def test_each_dtype_is_written_as_mxnet_writes_it(dtype, path):
    values = VALUES.astype(dtype)
    nd.save(path, {"größe": nd.array(values, dtype=dtype)})
    assert path.read_bytes() == file_bytes(array_bytes(values), names=["größe".encode()])
    check(nd.load(str(path))["größe"], values, dtype)


def test_bfloat16(path):
    nd.save(path, nd.array([1, -2.5], dtype="bfloat16"))
    assert path.read_bytes() == file_bytes(array_bytes(np.array([0x3F80, 0xC020], np.uint16), dtype=12))
    check(nd.load(path)[0].astype("float32"), [1, -2.5])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2,)])
def test_np_shape_mode_writes_version_3(shape, path):
    values = np.ones(shape, np.float32)
    with mx.np_shape():
        nd.save(path, [nd.array(values)])
    assert path.read_bytes() == file_bytes(array_bytes(values, version=V3))
    check(nd.load(path)[0], values)


def test_a_scalar_keeps_its_value_outside_np_shape_mode(path):
    nd.save(path, nd.array(2.5))
    check(nd.load(path)[0], 2.5)


@pytest.mark.parametrize("version", [0, V1, V2, V3])
@pytest.mark.parametrize("device", [(1, 0), (2, 99), (3, 0)])
def test_every_version_from_every_device(version, device):
    (array,) = nd.load_frombuffer(file_bytes(array_bytes(version=version, device=device)) + b"trailing bytes")
    check(array, VALUES, "float32")
    assert array.context == mx.cpu()


DAMAGED = {
    "empty": b"",
    "web page": b"<!DOCTYPE html><html>404</html>",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "seems to be JSON": b'{"nodes": [], "heads": []}',
    "1 arrays, but 2 names": file_bytes(array_bytes(), names=[b"a", b"b"]),
    "unknown dtype 99": file_bytes(array_bytes(dtype=99)),
    "not UTF-8": file_bytes(array_bytes(), names=[b"\xff"]),
    "claims 8388608 arrays": file_bytes(array_bytes(), count=2**23),
    "name 0 needs 1073741824 more bytes": GOOD[:-9] + struct.pack("<Q", 2**30) + b"w",
    "cut short: array 0": file_bytes(array_bytes(shape=(2**25, 2**25))),
    "impossible shape": file_bytes(array_bytes(shape=(2**62 + 3, 2**62 + 2))),
    "-5 axes": GOOD[:32] + struct.pack("<i", -5) + GOOD[36:],
    "did not know": file_bytes(array_bytes(version=V3 + 1)),
    "unknown storage type 7": file_bytes(array_bytes(storage=7)),
    "before it had a shape": file_bytes(array_bytes(shape=())),
}


@pytest.mark.parametrize("fault", DAMAGED)
def test_a_damaged_file_is_named_with_its_fault(fault, path):
    path.write_bytes(DAMAGED[fault])
    with pytest.raises(mx.MXNetError, match=rf"weights\.params.*{fault}"):
        nd.load(path)


def test_every_truncation_is_refused():
    for size in range(len(GOOD)):
        with pytest.raises(mx.MXNetError):
            nd.load_frombuffer(GOOD[:size])


@settings(max_examples=500)
@given(st.integers(0, len(GOOD) - 1), st.binary(min_size=1, max_size=8))
def test_any_corruption_is_refused_or_stays_within_the_file(position, noise):
    with contextlib.suppress(mx.MXNetError):
        loaded = nd.load_frombuffer(GOOD[:position] + noise + GOOD[position + len(noise) :])
        assert sum(array.size for array in (loaded.values() if isinstance(loaded, dict) else loaded)) < len(GOOD)


def test_a_missing_file_or_folder_is_named(path):
    with pytest.raises(mx.MXNetError, match=r"cannot load .*weights\.params.*No such file"):
        nd.load(path)
    with pytest.raises(mx.MXNetError, match=r"cannot save .*inner.*No such file"):
        nd.save(path / "inner", [])


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("save", [lambda path: nd.save(path, nd.ones(3)), lambda path: mx.sym.var("x").save(path)])
def test_a_failed_save_leaves_the_old_file_whole(save, failure, path, monkeypatch):
    def fail(descriptor):
        raise failure

    path.write_bytes(GOOD)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        save(path)
    assert path.read_bytes() == GOOD
    assert os.listdir(path.parent) == [path.name]


@needs_symlinks
def test_a_save_follows_links_and_keeps_permissions(path):
    path.write_bytes(b"old")
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    nd.save(link, {"w": nd.array(VALUES)})
    assert (link.is_symlink(), path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (True, GOOD, 0o640)


def test_a_loaded_parameter_has_its_own_values_and_a_blank_gradient(path):
    values = nd.ones((301, 301))
    nd.save(path, {"a": values, "b": values})
    for _ in range(3):  # Later rounds get memory that has been used.
        params = mx.gluon.ParameterDict()
        a, b = (params.get(name, shape=values.shape) for name in "ab")
        params.load(path)
        assert not a.grad().asnumpy().any()
        a.grad()[:] = a.data()[:] = 7
        assert (b.data().asnumpy() == 1).all()
