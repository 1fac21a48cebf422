import io
import json
import struct
import zipfile

import numpy as np
import pytest

from mxnet import MXNetError
from relight._formats.singa import snapshots
from relight._formats.singa import states as singa_states
from singa import layer, model, snapshot, tensor
from tests.singa.helpers import check, draw, get, put


def network(width=3):
    net = model.Model()
    net.norm, net.fc = layer.BatchNorm2d(2), layer.Linear(2, width)
    return net


def archive(arrays, description=None, save=np.savez):
    """Write states as SINGA does."""
    inner, outer = io.BytesIO(), io.BytesIO()
    save(inner, **arrays)
    description = description or {k: {"state_type": 0, "shape": v.shape, "dtype": 0} for k, v in arrays.items()}
    with zipfile.ZipFile(outer, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("tensor_dict.npz", inner.getvalue())
        file.writestr("states_attr.json", json.dumps(description))
    return outer.getvalue()


def test_states_go_and_come_back(tmp_path):
    path, net, other = tmp_path / "states.zip", network(), network()
    net.norm.running_var.uniform(1, 2)
    net.save_states(path, {"file": put([7]), "half": put(np.ones((1, 2), np.float16))})
    with zipfile.ZipFile(path) as file:
        description = json.loads(file.read("states_attr.json"))
        check(net.fc.W, np.load(io.BytesIO(file.read("tensor_dict.npz")))["fc.W"], tol=0)
    assert description["file"] == {"state_type": 1, "shape": [1], "dtype": 2}
    assert description["fc.W"] == {"state_type": 0, "shape": [2, 3], "dtype": 0}
    assert {name: each.dtype for name, each in other.load_states(path).items()} == {"file": 2, "half": 1}
    for name, each in other.get_states().items():
        check(each, get(net.get_states()[name]), tol=0)
    with pytest.raises(AssertionError, match="never replaced"):
        net.save_states(path)


def test_states_that_do_not_fit(tmp_path):
    path, net = tmp_path / "states.zip", network(4)
    path.write_bytes(archive({"norm.bias": np.ones(2, "f4"), "fc.W": np.ones((2, 3), "f4")}))
    with pytest.raises(AssertionError, match=r"fc.W has shape \(2, 4\)"):
        net.load_states(path)
    check(net.norm.bias, [0, 0])
    with pytest.raises(MXNetError, match="call compile first"):
        model.Model().load_states(path)
    with pytest.warns(UserWarning, match="the file lacks 4 of the states"):
        network().load_states(path)


@pytest.mark.parametrize(
    ("contents", "says"),
    [
        (b"<html>", "web page"),
        (archive({"a": np.array([{}])}), "holds object"),
        (archive({"a": np.ones(2)}, {"b": {"state_type": 0, "shape": [2]}}), "disagree"),
        (archive({"a": np.ones(2)}, {"a": {"state_type": 5, "shape": [2]}}), "no valid state_type"),
        (archive({"a": np.ones(2)}, {"a": {"state_type": 0, "shape": [2**60]}}), "described as"),
        (archive({"a": np.zeros(10**5)}, {"a": {"state_type": 0, "shape": [2]}}), "far larger"),
        (archive({"a": np.zeros(10**6)}, save=np.savez_compressed), "far larger"),
        (archive({"a": np.ones(2)}, [1]), "by name"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_archive_is_named(tmp_path, contents, says):
    (tmp_path / "bad.zip").write_bytes(contents)
    with pytest.raises(MXNetError, match=f"bad.zip.*{says}"):
        network().load_states(tmp_path / "bad.zip")


def test_damage_to_states_is_never_misread():
    values = draw(2, 3).astype("f4")
    whole = archive({"a": values})
    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x0C]) + whole[at + 1 :]:
            try:
                states, _ = singa_states.read_states(io.BytesIO(damaged))
            except MXNetError:
                continue
            np.testing.assert_array_equal(states["a"], values)


def record(name, message):
    return b"sg\1\0" + b"".join(struct.pack("<Q", len(part)) + part for part in (name, message))


FLOATS = b"\x22\x18" + np.arange(6, dtype="<f4").tobytes()
MATRIX = record(b"w", b"\x08\x02\x08\x03\x10\x00\x18\x03\x18\x01" + FLOATS)
INTEGERS = record(b"n", b"\x08\x02\x10\x02\x18\x01\x32\x0c\xac\x02" + b"\xff" * 9 + b"\x01")


def test_a_snapshot_has_singas_bytes(tmp_path):
    writer = snapshot.Snapshot(str(tmp_path / "s"), True)
    writer.write("w", put(np.arange(6.0).reshape(2, 3)))
    writer.write("n", put([300, -1]))
    with pytest.raises(AssertionError, match="written already"):
        writer.write("n", put([1]))
    del writer
    assert (tmp_path / "s.bin").read_bytes() == MATRIX + INTEGERS
    assert "parameter name: w\tdata type: 0\tdim: 2\tshape: 2 3\n" in (tmp_path / "s.desc").read_text()
    found = snapshot.Snapshot(str(tmp_path / "s"), False).read()
    check(found["w"], np.arange(6).reshape(2, 3))
    assert (get(found["n"]).tolist(), found["n"].dtype) == ([300, -1], tensor.int32)


def test_a_snapshot_can_be_read_while_its_writer_lives(tmp_path):
    writer = snapshot.Snapshot(tmp_path / "s", True)
    writer.write("half", put(np.ones(2, np.float16)))
    assert snapshot.Snapshot(tmp_path / "s", False).read()["half"].dtype == tensor.float16


def test_a_failed_snapshot_replaces_nothing(tmp_path):
    (tmp_path / "s.bin").write_bytes(MATRIX)
    with pytest.raises(KeyError), snapshot.Snapshot(tmp_path / "s", True) as writer:
        writer.write("a", put([1.0]))
        raise KeyError
    assert (tmp_path / "s.bin").read_bytes() == MATRIX
    with pytest.raises(OSError, match="no writable folder"):
        snapshot.Snapshot(tmp_path / "missing" / "s", True)


@pytest.mark.parametrize("strides", [b"\x18\x01\x18\x02", b"\x18\x01"], ids=["strides", "the older flag"])
def test_a_transposed_tensor_in_a_snapshot(strides):
    found = snapshots.read_snapshot(io.BytesIO(record(b"w", b"\x0a\x02\x02\x03" + strides + FLOATS)))
    np.testing.assert_array_equal(found["w"], np.arange(6).reshape(3, 2).T)


def test_damage_to_a_snapshot_raises_only_our_error():
    for whole in MATRIX, INTEGERS:
        for at in range(1, len(whole)):
            with pytest.raises(MXNetError):
                snapshots.read_snapshot(io.BytesIO(whole[:at]))
            try:
                found = snapshots.read_snapshot(io.BytesIO(whole[:at] + b"\xff" + whole[at + 1 :]))
            except MXNetError:
                continue
            assert [each.size for each in found.values()] == [6 if whole is MATRIX else 2]
