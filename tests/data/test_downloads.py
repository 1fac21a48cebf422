"""Downloads, from a server on loopback."""

import gzip
import hashlib
import io
import os
import struct
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import mxnet as mx
from mxnet.gluon import _downloads, contrib
from mxnet.gluon.data import vision
from mxnet.gluon.model_zoo import model_store
from mxnet.gluon.utils import download
from tests.helpers import check

CUT_SHORT = object()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """Give a path's answers in turn, and the last for ever. Each is a body or a status."""
        self.server.asked.append(self.path)
        answers = self.server.answers.get(self.path, [404])
        answer = answers.pop(0) if answers[1:] else answers[0]
        body = answer if isinstance(answer, bytes) else b""
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header("Content-Length", str(99 if answer is CUT_SHORT else len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.answers, running.asked, running.url = {}, [], f"http://127.0.0.1:{running.server_port}"
        monkeypatch.setenv("MXNET_GLUON_REPO", running.url)
        monkeypatch.setenv("MXNET_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(_downloads.time, "sleep", lambda _: None)
        thread = threading.Thread(target=running.serve_forever, args=(0.01,))
        thread.start()
        yield running
        running.shutdown()
        thread.join()


def sha1(contents):
    return hashlib.sha1(contents).hexdigest()


def zipped(name, contents):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, contents)
    return stream.getvalue()


def test_a_file_is_fetched_once_unless_it_is_wrong_or_unwanted(server, tmp_path, capsys):
    server.answers["/a.bin"], url, path = [b"one", b"two", b"three"], f"{server.url}/a.bin", tmp_path / "é" / "a.bin"
    assert download(url, path) == download(url, path.parent, sha1_hash=sha1(b"one").upper()) == str(path)
    assert "(100%)" in capsys.readouterr().err
    download(url, path, sha1_hash=sha1(b"two"))
    download(url, path, overwrite=True)
    assert (path.read_bytes(), len(server.asked)) == (b"three", 3)


def test_passing_faults_are_retried(server, tmp_path):
    server.answers["/a"] = [503, CUT_SHORT, b"whole"]
    download(f"{server.url}/a", tmp_path)
    assert (tmp_path / "a").read_bytes() == b"whole"


@pytest.mark.parametrize(
    ("answer", "says", "attempts"), [(404, "404", 1), (CUT_SHORT, "cannot download", 2), (b"<html>", "web page", 2)]
)
def test_a_failure_leaves_the_old_file_and_nothing_else(server, tmp_path, answer, says, attempts):
    server.answers["/a"] = [answer]
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(mx.MXNetError, match=says):
        download(f"{server.url}/a", tmp_path, sha1_hash=sha1(b"new"), retries=2)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
    assert len(server.asked) == attempts


def test_weights_are_checked_cached_and_replaced_if_damaged(server, tmp_path, monkeypatch):
    monkeypatch.setitem(model_store._model_sha1, "tiny", sha1(b"weights"))
    name = f"tiny-{sha1(b'weights')[:8]}"
    wrong, right = (zipped(f"{name}.params", contents) for contents in (b"other", b"weights"))
    server.answers[f"/gluon/models/{name}.zip"] = [b"<html>", zipped("else", b""), wrong, right]
    for says in "not a whole archive", "does not hold", "SHA-1":
        with pytest.raises(mx.MXNetError, match=says):
            model_store.get_model_file("tiny")
        assert not os.listdir(tmp_path / "models")
    path = tmp_path / "models" / f"{name}.params"
    path.write_bytes(b"weig")
    assert model_store.get_model_file("tiny") == model_store.get_model_file("tiny") == str(path)
    assert (path.read_bytes(), len(server.asked), os.listdir(path.parent)) == (b"weights", 4, [path.name])


@pytest.mark.parametrize(("kind", "folder"), [(vision.MNIST, "mnist"), (vision.FashionMNIST, "fashion-mnist")])
def test_mnist(server, tmp_path, monkeypatch, kind, folder):
    pixels = np.random.randint(0, 256, (2, 28, 28, 1), np.uint8)
    files = {
        "_test_data": struct.pack(">4I", 0x803, 2, 28, 28) + pixels.tobytes(),
        "_test_label": b"\0\0\x08\1\0\0\0\2\7\3",
    }
    for role, contents in files.items():
        name, packed = getattr(kind, role)[0], gzip.compress(contents)
        monkeypatch.setattr(kind, role, (name, sha1(packed)))
        server.answers[f"/gluon/dataset/{folder}/{name}"] = [packed]
    image, label = kind(train=False)[1]
    check(image, pixels[1], "uint8")
    check(label, 3, "int32")
    assert list(kind(tmp_path / "datasets" / folder, False, lambda _, label: label + 1)) == [8, 4]
    assert len(server.asked) == 2


@pytest.mark.parametrize(
    ("kind", "settings", "labels", "label"),
    [
        (vision.CIFAR10, {}, b"\5", 5),
        (vision.CIFAR100, {}, b"\5\6", 5),
        (vision.CIFAR100, {"fine_label": True}, b"\5\6", 6),
    ],
)
def test_cifar(server, tmp_path, monkeypatch, kind, settings, labels, label):
    planes = np.random.randint(0, 256, (3, 32, 32), np.uint8)
    contents, entry = (labels + planes.tobytes()) * 2, tarfile.TarInfo("../batches/test.bin")
    entry.size = len(contents)
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(contents))
    monkeypatch.setattr(kind, "_archive_file", ("all.tar.gz", sha1(stream.getvalue())))
    monkeypatch.setattr(kind, "_test_data", [("test.bin", sha1(contents))])
    server.answers[f"/gluon/dataset/{kind.__name__.lower()}/all.tar.gz"] = [stream.getvalue()]
    dataset = kind(train=False, **settings)
    check(dataset[1][0], planes.transpose(1, 2, 0), "uint8")
    assert (len(dataset), dataset[1][1], os.listdir(tmp_path / "datasets")) == (2, label, [kind.__name__.lower()])


def test_wikitext(server, monkeypatch):
    text, kind = b" = b a = \n\n # a a \n", contrib.data.text.WikiText2
    server.answers["/gluon/dataset/wikitext-2/w.zip"] = [archive := zipped("wikitext-2/wiki.tokens", text)]
    monkeypatch.setattr(kind, "_archive_file", ("w.zip", sha1(archive)))
    monkeypatch.setitem(kind._data_file, "test", ("wiki.tokens", sha1(text)))
    dataset = kind(segment="test", seq_len=4)
    words = [" ".join(dataset.vocabulary.to_tokens(part.asnumpy().tolist())) for part in dataset[1]]
    assert (len(dataset), words, dataset.frequencies["a"]) == (2, ["<eos> # a a", "# a a <eos>"], 3)
