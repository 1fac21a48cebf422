"""Models in archives, laid out as SageMaker, the model servers and people lay them out."""

import bz2
import gzip
import json
import lzma
import os
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import relight as package
from mxnet import nd, sym
from relight._formats import archives
from relight._formats.mxnet.arrays import write_arrays
from relight._formats.singa.states import write_states
from tests.cli.models import save
from tests.formats.parsers import tar_of, written, zip_of

ROWS = np.array([[1, 2, 3], [0, 1, 0]], "f4")
GRAPH = sym.dot(sym.var("data"), sym.var("w_weight"), name="y").tojson().encode()


def weights(scale=1):
    return written(write_arrays, [nd.full((3, 1), scale).handle], ["arg:w_weight"], False)


def model(prefix="m", scale=1):
    return {f"{prefix}-symbol.json": GRAPH, f"{prefix}-0000.params": weights(scale)}


def tgz(members):
    return gzip.compress(tar_of(members))


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "a" / "scratch").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert list((tmp_path / "a").rglob("*")) == [scratch]


def scale_of(relight, *words):
    np.save("x.npy", ROWS)
    result = relight("predict", *words, "x.npy", "--json")
    assert result.status == 0, result.err
    found = np.ravel(result.json[0]["outputs"][0]["values"])
    assert_allclose(found, ROWS.sum(1) * found[1])
    return found[1]


MANIFEST = json.dumps({"model": {"modelName": "m", "handler": "handler:handle"}}).encode()
LAYOUTS = {
    "tar.gz": lambda: tgz(model()),
    "tar": lambda: tar_of(model("./m")),
    "tar.bz2": lambda: bz2.compress(tar_of(model())),
    "tar.xz": lambda: lzma.compress(tar_of(model())),
    "zip.gz": lambda: gzip.compress(zip_of(model())),
    "linear learner": lambda: tgz({"model_algo-1": zip_of(model("mx-mod") | {"manifest.json": b"{}"})}),
    "factorization": lambda: tgz({"model_algo-1": zip_of({"symbol.json": GRAPH, "params": weights()})}),
    "forecaster": lambda: tgz(model("model_algo-1") | {"model_algo-1-config.json": b"{}"}),
    "mar": lambda: zip_of(model() | model("n", 2) | {"MAR-INF/MANIFEST.json": MANIFEST, "handler.py": b"exit(3)"}),
    "macOS": lambda: zip_of(model("top/m") | model("__MACOSX/top/._m", 2) | model("top/._m", 2)),
    "Windows": lambda: zip_of(model("top\\deep\\m")),
    "other names": lambda: zip_of({"net.json": GRAPH, "best.params": weights(), "config.json": b"{}"}),
    "a graph without weights too": lambda: zip_of(model() | {"train-symbol.json": GRAPH}),
    "npz": lambda: tgz(model() | {"m-0000.params": zip_of({"w_weight.npy": written(np.save, np.ones((3, 1), "f4"))})}),
    "a link": lambda: tgz(model() | {"m-0000.params": "kept/best", "kept/best": weights()}),
    "a damaged bystander": lambda: tgz(model() | {"code/data.zip": b"PK\3\4"}),
    "paths that lead out": lambda: tgz(model("../../m") | {"up": "..", "up/escaped": b"", "/m.txt": b""}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_is_found(relight, layout):
    Path("shipped").write_bytes(LAYOUTS[layout]())
    assert scale_of(relight, "shipped") == 1


def test_every_way_in_takes_an_archive(relight):
    os.mkdir("output")
    Path("output/model.tar.gz").write_bytes(LAYOUTS["linear learner"]())
    report = relight("inspect", "output", "--json").json
    assert report["graph"] == "output/model.tar.gz/model_algo-1/mx-mod-symbol.json"
    assert scale_of(relight, report["graph"]) == scale_of(relight, report["weights"]) == 1
    assert "1 array, 3 elements" in relight("inspect", "output", "--arrays").out
    assert relight("bench", "output/model.tar.gz", "--runs", "1", "--json").json["inputs"] == {"data": [1, 3]}
    assert package.to_torch("output/model.tar.gz")(torch.from_numpy(ROWS)).tolist() == [[6], [1]]
    os.symlink("output/model.tar.gz", "link.safetensors")
    assert "which this command reads" in relight("convert", "output", "-o", "link.safetensors").error


def test_epochs_and_models_are_chosen(relight):
    Path("e.zip").write_bytes(zip_of(model() | {"m-0010.params": weights(10), "m-0002.params": weights(2)}))
    assert (scale_of(relight, "e.zip"), scale_of(relight, "e.zip", "--epoch", "2")) == (10, 2)
    assert "using the last epoch, m-0010.params" in relight("inspect", "e.zip").err
    assert "'e.zip/m' has no weights for epoch 3" in relight("inspect", "e.zip", "--epoch", "3").error
    Path("two.zip").write_bytes(zip_of(model("det/p") | model("det/r", 2)))
    assert "name one of two.zip/det/p, two.zip/det/r." in relight("inspect", "two.zip").error
    assert scale_of(relight, "two.zip/det/r") == 2


@pytest.mark.parametrize(
    ("name", "text", "shape"),
    [
        (
            "model-shapes.json",
            '[{"name": "data", "shape": [2, 3, 40, 72]}, {"name": "y", "shape": [2]}]',
            [2, 3, 40, 72],
        ),
        ("signature.json", '{"inputs": [{"data_name": "input_0", "data_shape": [0, 3, 9, 8]}]}', [1, 3, 9, 8]),
        ("signature.json", '{"inputs": [{"data_name": "data", "data_shape": [0, 3, 0, 0]}]}', [1, 3, 224, 224]),
        ("hyperparams.json", '{"image_shape": "300", "epochs": "3"}', [1, 3, 300, 300]),
        ("model-shapes.json", '[{"name": "data", "shape": [1, 5, 40, 72]}]', None),
        ("model-shapes.json", '[{"name": "data", "shape": "wide"}]', None),
        ("signature.json", "{", None),
    ],
)
def test_the_shape_beside_a_model_is_used_if_it_fits(relight, name, text, shape):
    save(sym.Convolution(sym.var("data"), kernel=(1, 1), num_filter=1), "net", data=(1, 3, 9, 9))
    Path(name).write_text(text)
    result = relight("inspect", "net", "--json")
    assert result.json["inputs"][0]["shape"] == (shape or [1, 3, 224, 224])
    assert (f"{name!r} is not used" in result.err) == (shape is None)
    assert relight("inspect", "net", "--input", "1,3,5,5", "--json").json["inputs"][0]["shape"] == [1, 3, 5, 5]


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: tgz({"model_algo-1": weights(), "model_best.params": weights(2)}), "needs the network's code"),
        (lambda: zip_of({"p/net-0000.params": weights(), "p/net-network.json": b"{}"}), "holds arrays but no graph"),
        (lambda: written(write_states, {"w_weight": np.ones((3, 1), "f4")}, {}), "A SINGA model needs its code"),
    ],
)
def test_weights_without_a_graph_are_listed_and_converted(relight, make, says):
    Path("shipped").write_bytes(make())
    assert [each["shape"] for each in relight("inspect", "shipped", "--json").json["arrays"]] == [[3, 1]]
    assert says in relight("bench", "shipped").error
    safetensors = pytest.importorskip("safetensors.torch")
    assert relight("convert", "shipped", "-o", "w.safetensors").status == 0
    assert safetensors.load_file("w.safetensors")["w_weight"].tolist() == [[1]] * 3


def nested(depth):
    return zip_of({"inner": nested(depth - 1)} if depth else model())


def claiming(size):
    member = tarfile.TarInfo("m-0000.params")
    member.size = size
    return gzip.compress(member.tobuf())


def zipped_with(**changes):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("m-symbol.json", GRAPH)
            for key, value in changes.items():
                setattr(archive.getinfo("m-symbol.json"), key, value)

    return written(write)


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: tgz(model())[:-20], "damaged or cut short"),
        (lambda: tgz(model())[:-8] + bytes(8), "CRC check failed"),
        (lambda: tar_of({"a": b"", **model()})[:512] + b"?" * 2048, "no header at byte 512"),
        (lambda: tar_of({"a": b"", **model()})[:512], "damaged or cut short"),
        (lambda: zip_of(model())[:-30], "damaged or cut short"),
        (lambda: claiming(1 << 32), "unpacks to far more"),
        (lambda: zipped_with(file_size=1 << 30), "unpacks to far more"),
        (lambda: zipped_with(flag_bits=1), "needs a password"),
        (lambda: zipped_with(compress_type=zipfile.ZIP_LZMA), "unusual way"),
        (lambda: tgz({"n" * 40_000: b""}), "header of a member"),
        (lambda: tgz({"d/" * 40 + "n": b""}), "32 folders deep"),
        (lambda: nested(4), "more than 4 deep"),
        (lambda: tgz({"xgboost-model": b"", "m-symbol.json": "../../../outside.json"}), "only xgboost-model."),
        (lambda: tgz(model() | {"m-0000.params": weights()[:40]}), "'bad/m-0000.params': the file is cut short"),
    ],
)
def test_a_bad_archive_is_refused(relight, make, says):
    Path("bad").write_bytes(make())
    Path("outside.json").write_bytes(GRAPH)
    error = relight("inspect", "bad").error
    assert says in error
    assert "scratch" not in error


def test_inner_archives_share_the_limits(relight, monkeypatch):
    monkeypatch.setattr(archives, "most_unpacked", lambda size: 50_000)
    monkeypatch.setattr(archives, "_MOST_MEMBERS", 10)
    for members, says in ({"a": bytes(30_000)}, "unpacks to far more"), (dict.fromkeys("abcde", b""), "10 members"):
        for pack in zip_of, tgz:
            Path("bad").write_bytes(zip_of({"first": pack(members), "second": pack(members)}))
            assert says in relight("inspect", "bad").error


def test_weights_can_be_named_inside_an_archive(relight):
    Path("a.zip").write_bytes(zip_of(model() | {"m-best.params": weights(3)}))
    assert scale_of(relight, "--params", "a.zip/m-best.params", "a.zip") == 3


def test_a_temporary_folder_with_a_backslash_is_not_shown_either(relight, tmp_path, monkeypatch):
    """Every one on Windows has some, and quoting doubles them."""
    (scratch := tmp_path / "back\\slash").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    Path("bad").write_bytes(tgz(model() | {"m-0000.params": weights()[:40]}))
    assert f"{str(Path('bad/m-0000.params'))!r}: the file is cut short" in relight("inspect", "bad").error
