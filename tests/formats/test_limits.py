"""Small files that ask for much memory or time are refused, and large honest ones are not."""

import ast
import gzip
import io
import json
import mmap
import pickle
import struct
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

import mxnet as mx
from relight._formats.data import images, tables
from relight._formats.mxnet.pickles import read_pickle
from relight._formats.saving import files
from relight._formats.singa import snapshots, states
from relight._graph import inference
from tests.formats.parsers import image_files, written


def chain(op, count, reads=1, name="n", **attrs):
    """Return the JSON of some nodes, each of which reads the one before."""
    nodes = [{"op": op, "name": name, "attrs": attrs, "inputs": [[at, 0]] * reads} for at in range(count)]
    first = {"op": "null", "name": "x", "attrs": {"__shape__": "(2, 2)"}}
    return json.dumps({"nodes": [first, *nodes], "heads": [[count, 0]]})


GRAPHS = {
    "only 64": chain("take", 60, reads=2),
    r"2\*\*63": chain("repeat", 99, repeats=str(2**62)),
    "far more than the file uses": chain("split", 99, num_outputs="65536"),
    "a name may have": chain("relu", 1, name="n" * 5000),
    "nested too deeply": chain("sum", 1, axis=0).replace('"axis": 0', f'"axis": {"[" * 50000}{"]" * 50000}'),
    "9999 items": chain("Reshape", 1, shape=str((1,) * 9999)),
    "no array has so many": chain("_npi_tensordot_int_axes", 1, reads=2, axes=str(2**62)),
    "out of range": chain("_arange", 1, reads=0, start="9" * 400),
    "num_outputs is 1, but there are 2": chain("amp_multicast", 1, reads=2, num_outputs="1"),
    "do not lead": chain("_arange", 1, reads=0, start="1", step="nan"),
}


@pytest.mark.parametrize("says", GRAPHS)
def test_a_greedy_graph_is_refused(says):
    with pytest.raises(mx.MXNetError, match=says):
        mx.sym.load_json(GRAPHS[says]).infer_shape()


def test_a_node_that_joins_a_whole_chain_is_not_inferred_again_for_each_link(monkeypatch):
    links = [mx.sym.var("x")]
    for _ in range(200):
        links.append(mx.sym.relu(links[-1]))
    graph = mx.sym.Group([mx.sym.concat(*links, dim=0), links[-1] + mx.sym.var("y", shape=(2,))])
    visits, learn = [], inference._learn
    monkeypatch.setattr(
        inference, "_learn", lambda call, known, *rest: visits.append(len(known)) or learn(call, known, *rest)
    )
    assert graph.infer_shape()[1][0] == (402,)
    assert 1 <= visits.count(202) <= 3


def test_no_text_is_evaluated(monkeypatch):
    archive = written(states.write_states, {"w": np.ones(2, "f4")}, {})
    with monkeypatch.context() as patch:
        patch.delattr(ast, "literal_eval")
        assert states.read_states(io.BytesIO(archive))[0]["w"].tolist() == [1, 1]
        with pytest.raises(mx.MXNetError, match="must be a dtype"):
            mx.sym.load_json(chain("Cast", 1, dtype="(2,3)f4,i4"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_matrix_that_stores_nothing_takes_no_memory_for_its_rows():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    # As MXNet saves a csr matrix that it never wrote to: without its indptr.
    matrix = struct.pack("<Iiiqi2q3i", 0xF993FAC9, 2, 1, 0, 2, 8000, 3, 1, 0, 0) + struct.pack("<iiq", 6, 1, 0) * 2
    before = resident()
    loaded = mx.nd.load_frombuffer(struct.pack("<3Q", 0x112, 0, 2000) + matrix * 2000 + bytes(8))
    assert resident() - before < 16 << 20  # The zeros are 128 MB.
    assert loaded[0].indptr.asnumpy().tolist() == [0] * 8001
    assert not loaded[1].asnumpy().any()


def test_keys_that_all_collide_are_refused():
    items = b"".join(pickle.dumps(count * (2**61 - 1), 2)[2:-1] + b"N" for count in range(50_000))
    with pytest.raises(mx.MXNetError, match="far larger than the file"):
        read_pickle(b"}(" + items + b"u.", lambda *_: None)


def archive_of(description, inner, method):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("tensor_dict.npz", inner)
        archive.writestr("states_attr.json", description)
    return file.getvalue()


def test_an_archive_unpacks_only_as_far_as_its_size_or_the_model_allows(monkeypatch):
    monkeypatch.setattr(states, "most_unpacked", lambda size: 100 * size)  # Without the 64 MiB that are free.
    inner = written(lambda file: np.savez(file, w=np.zeros(100_000, "f4")))
    bomb = archive_of('{"w": {"state_type": 0, "shape": [100000]}}', inner, zipfile.ZIP_DEFLATED)
    with pytest.raises(mx.MXNetError, match="far larger"):
        states.read_states(io.BytesIO(bomb))
    assert states.read_states(io.BytesIO(bomb), expected=100_000)[0]["w"].size == 100_000


@pytest.mark.parametrize(
    ("description", "inner", "method", "says"),
    [
        ("{}", b"", zipfile.ZIP_BZIP2, "unusual way"),
        ("{}" + " " * (5 << 20), b"", zipfile.ZIP_DEFLATED, "far larger"),
        ('{"w": {"state_type": 0, "shape": [9999]}}', b"PK\1\2" * 2000, zipfile.ZIP_DEFLATED, "far more members"),
        (json.dumps({"w": {"state_type": 0, "shape": [2**62] * 99}}), b"", zipfile.ZIP_STORED, "no valid"),
    ],
    ids=["bzip2", "description", "members", "axes"],
)
def test_a_greedy_archive_is_refused(description, inner, method, says):
    with pytest.raises(mx.MXNetError, match=says):
        states.read_states(io.BytesIO(archive_of(description, inner, method)))


def test_a_snapshot_with_endless_axes_is_refused():
    message = b"\x08\x7f" * 99
    with pytest.raises(mx.MXNetError, match="99 axes"):
        snapshots.read_snapshot(io.BytesIO(b"sg\1\0" + struct.pack("<QcQ", 1, b"w", len(message)) + message))


def test_gzip_unpacks_only_so_far(tmp_path):
    blank = gzip.compress(bytes(1 << 20)) * 90
    assert files.most_unpacked(len(blank)) < 90 << 20
    (tmp_path / "images").write_bytes(blank)
    with pytest.raises(mx.MXNetError, match="far more than real data"):
        tables.idx_array(tmp_path / "images", 3)


def test_the_size_of_each_kind_of_image_is_known_before_it_is_decoded(monkeypatch):
    pixels = np.zeros((40, 50, 4), np.uint8)
    webps = [cv2.imencode(".webp", each, [cv2.IMWRITE_WEBP_QUALITY, 50])[1] for each in (pixels, pixels[..., :3])]
    for limit in "_FREE_PIXELS", "_FREE_JPEG_PIXELS", "_PIXELS_PER_BYTE":
        monkeypatch.setattr(images, limit, 0)
    for data in *image_files(), *webps:
        with pytest.raises(mx.MXNetError, match="claims 50 by 40 pixels"):
            mx.image.imdecode(bytes(data))


def unusual_images():
    pixels = np.zeros((40, 50, 3), np.uint8)
    jpeg, png = (cv2.imencode(extension, pixels)[1].tobytes() for extension in (".jpg", ".png"))
    yield jpeg[:2] + b"\xff\x01" + jpeg[2:]  # A marker without a length.
    yield png[:33] + b"\0\0\0\3tEXta\0b\0\0\0\0" + png[33:]  # Text with a wrong checksum.
    yield b"BM" + struct.pack("<4I4H", 26 + 152 * 40, 0, 26, 12, 50, 40, 1, 24) + bytes(152 * 40)  # From OS/2.
    yield cv2.imencode(".tiff", pixels.astype(np.float32), [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1].tobytes()
    others = [(257, 40), (258, 8), (259, 1), (262, 1), (273, 200), (278, 40), (279, 2000)]
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in others)
    # A width of eight bytes does not fit in its entry, which then points to it.
    yield b"II*\0" + struct.pack("<IQHHHII", 16, 50, 8, 256, 16, 1, 8) + entries + bytes(4000)


def test_an_unusual_image_is_decoded():
    for data in unusual_images():
        assert images.decode_with_flags(data, images.AS_STORED).shape[:2] == (40, 50)


def test_a_thin_image_is_not_enlarged_without_bound(tmp_path):
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as writer:
        writer.write(mx.recordio.pack_img((0, 0, 0, 0), np.zeros((1, 60_000), np.uint8), img_fmt=".png"))
    with pytest.raises(mx.MXNetError, match=r"a\.rec.*would have to be enlarged"):
        mx.io.ImageRecordIter(path_imgrec=tmp_path / "a.rec", data_shape=(3, 224, 224), batch_size=1)


def test_an_image_that_claims_too_much_is_refused_unless_the_user_allows_it(monkeypatch):
    small = next(image_files())
    at = small.index(b"\xff\xc0") + 5
    claim = small[:at] + struct.pack(">HH", 4200, 4200) + small[at + 4 :]
    with pytest.raises(mx.MXNetError, match="claims 4200 by 4200 pixels"):
        mx.image.imdecode(claim)
    monkeypatch.setenv("OPENCV_IO_MAX_IMAGE_PIXELS", str(2**30))
    assert mx.image.imdecode(claim, flag=0).shape == (4200, 4200, 1)
