"""Downloads, from a server on loopback."""

import bz2
import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import mxnet as mx
from mxnet.gluon import _downloads, _sources, contrib
from mxnet.gluon.data import vision
from mxnet.gluon.model_zoo import model_store
from mxnet.gluon.utils import download
from tests.helpers import check

CUT_SHORT = object()


class Unmeasured(bytes):
    """A body that is sent without its length."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        """Give a path's answers in turn, and the last for ever. Each is a body or a status."""
        self.server.asked.append(self.path)
        answers = self.server.answers.get(self.path, [404])
        answer = answers.pop(0) if answers[1:] else answers[0]
        body = answer if isinstance(answer, bytes) else b""
        self.send_response(answer if isinstance(answer, int) else 200)
        if not isinstance(answer, Unmeasured):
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
    server.answers[f"/gluon/models/{name}.zip"] = [b"PK", zipped("else", b""), wrong, right]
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


@pytest.mark.parametrize(
    ("name", "whole"), [("a.gz", gzip.compress(b"a" * 99)), ("a.bz2", bz2.compress(b"a")), ("a.zip", zipped("a", b"a"))]
)
def test_an_archive_that_was_cut_off_is_not_kept_even_without_a_length_or_a_hash(server, tmp_path, name, whole):
    server.answers[f"/{name}"] = [Unmeasured(b""), Unmeasured(whole[:-5]), Unmeasured(whole)]
    with pytest.raises(OSError, match="cut off"):
        download(f"{server.url}/{name}", tmp_path, retries=2)
    assert not os.listdir(tmp_path)
    download(f"{server.url}/{name}", tmp_path)
    assert (tmp_path / name).read_bytes() == whole


def test_a_page_is_not_taken_for_data(server, tmp_path):
    server.answers["/a.params"] = server.answers["/a.html"] = [b"\n<!DOCTYPE html>For sale"]
    with pytest.raises(OSError, match="web page"):
        download(f"{server.url}/a.params", tmp_path)
    download(f"{server.url}/a.html", tmp_path)
    assert os.listdir(tmp_path) == ["a.html"]


@pytest.fixture
def hosts(server, monkeypatch):
    """No mirror is set, and each host is a folder of the server: two repositories, the site and the publishers."""
    monkeypatch.delenv("MXNET_GLUON_REPO")
    monkeypatch.setattr(_sources, "REPOSITORY", f"{server.url}/first/")
    monkeypatch.setattr(_sources, "_REPOSITORIES", (f"{server.url}/first/", f"{server.url}/second/"))
    monkeypatch.setattr(_sources, "SITE", f"{server.url}/site/")
    publishers = {pattern: [f"{server.url}/publisher/{{}}"] for pattern in _sources._PUBLISHERS}
    monkeypatch.setattr(_sources, "_PUBLISHERS", publishers)
    return server


def test_each_source_is_tried_before_any_is_tried_again(hosts, tmp_path):
    first, second = (f"/{host}/gluon/dataset/mnist/a" for host in ("first", "second"))
    hosts.answers |= {first: [503], "/publisher/a": [b"forged"], second: [b"right"]}
    download(hosts.url + first, tmp_path, sha1_hash=sha1(b"right"))
    assert hosts.asked == [first, "/publisher/a", second]
    download(hosts.url + first, tmp_path, overwrite=True)  # Without a hash, only MXNet's own hosts are trusted.
    assert (hosts.asked[3:], (tmp_path / "a").read_bytes()) == ([first, second], b"right")


def test_vectors_that_their_publisher_has_unpacked(hosts, tmp_path, monkeypatch):
    kind, hosts.answers["/publisher/wiki.simple.vec"] = mx.contrib.text.embedding.FastText, [b"owl 5 6"]
    monkeypatch.setitem(kind.pretrained_file_name_sha1, "wiki.simple.vec", sha1(b"owl 5 6"))
    check(kind(embedding_root=tmp_path).get_vecs_by_tokens("owl"), [5, 6])


def test_every_data_set_has_a_source_that_is_not_mxnets(monkeypatch):
    monkeypatch.delenv("MXNET_GLUON_REPO")
    text = contrib.data.text
    for kind in vision.MNIST, vision.FashionMNIST, vision.CIFAR10, vision.CIFAR100, text.WikiText2, text.WikiText103:
        name, _ = getattr(kind, "_archive_file", None) or kind._train_data
        assert any("mxnet" not in each for each in _sources.sources_of(kind._url(kind, name), has_hash=True))


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """The stem of a model's files."""
    monkeypatch.setitem(model_store._model_sha1, "tiny", sha1(b"weights"))
    monkeypatch.setenv("MXNET_HOME", str(tmp_path / "cache"))
    return f"tiny-{sha1(b'weights')[:8]}"


@pytest.mark.parametrize("as_url", [False, True])
@pytest.mark.parametrize(
    "place", ["my mirror/gluon/models/{}.zip", "my mirror/{}.zip", "my mirror/models/{}.params", "cache/models/{}.zip"]
)
def test_a_folder_as_a_mirror_and_an_archive_in_the_cache(tiny, put, tmp_path, monkeypatch, place, as_url):
    mirror = tmp_path / "my mirror"
    monkeypatch.setenv("MXNET_GLUON_REPO", mirror.as_uri() if as_url else str(mirror))
    given = put(zipped(f"{tiny}.params", b"weights") if "zip" in place else b"weights", place.format(tiny))
    assert model_store.get_model_file("tiny") == str(tmp_path / "cache" / "models" / f"{tiny}.params")
    assert (tmp_path / "cache" / "models" / f"{tiny}.params").read_bytes() == b"weights"
    assert os.path.exists(given)


def test_no_other_url_names_a_local_file(put, tmp_path, monkeypatch):
    monkeypatch.setenv("MXNET_GLUON_REPO", str(tmp_path / "mirror"))
    put(b"", "mirror/a")
    for url in put(b"", "private"), (tmp_path / "private").as_uri(), f"{tmp_path}/mirror/../private":
        with pytest.raises(OSError, match="cannot download"):
            download(url, tmp_path / "copy")


def test_a_failure_names_the_file_its_hash_and_its_place(hosts, tiny, put, tmp_path):
    damaged = put(zipped(f"{tiny}.params", b"weights").replace(b"weights", b"WEIGHTS"), f"cache/models/{tiny}.zip")
    with pytest.raises(mx.MXNetError) as failure:
        model_store.get_model_file("tiny")
    _, *tried, advice = str(failure.value).splitlines()
    assert [line.split(": ")[1][:21] for line in tried] == ["it is not a whole arc", *["the server said 404 N"] * 2]
    assert f"{damaged} (the file that is there is another)" in advice
    assert f"{damaged.removesuffix('zip')}params (SHA-1 {sha1(b'weights')})" in advice


def test_the_helpers_of_the_tutorials_use_the_same_sources(hosts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = struct.pack(">4I", 0x803, 1, 2, 2) + bytes([0, 64, 128, 255]), b"\0\0\x08\1\0\0\0\1\7"
    for name in (hashes := mx.test_utils._datasets._MNIST_SHA1):
        hosts.answers[f"/publisher/{name}"] = [packed := gzip.compress(images if "images" in name else labels)]
        monkeypatch.setitem(hashes, name, sha1(packed))
    assert mx.test_utils.get_mnist()["test_label"].tolist() == [7]
    mx.test_utils.get_mnist_ubyte()
    assert (tmp_path / "data" / "train-images-idx3-ubyte").read_bytes() == images
    mx.test_utils.get_mnist_pkl()
    train, _, test = pickle.loads(gzip.decompress((tmp_path / "data" / "mnist.pkl.gz").read_bytes()))
    assert (train[0].tolist(), test[1].tolist()) == ([[0, 0.25, 0.5, 255 / 256]], [7])

    digest = sha1(archive := zipped("cifar/train.rec", b"records"))
    monkeypatch.setattr(mx.test_utils._datasets, "_CIFAR10_SHA1", digest)
    hosts.answers[f"/second/gluon/dataset/cifar10/cifar10-{digest[:8]}.zip"] = [archive]
    mx.test_utils.get_cifar10()
    assert (tmp_path / "data" / "cifar" / "train.rec").read_bytes() == b"records"
