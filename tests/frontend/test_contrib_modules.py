"""The small plain-Python modules: word vectors, adapters and loggers."""

import hashlib
import http.server
import importlib.machinery
import io
import sys
import threading
import types
import zipfile
from collections import Counter

import numpy as np
import pytest

import mxnet as mx
from mxnet import misc
from mxnet.contrib import text
from mxnet.notebook import callback
from tests.helpers import check

VECTORS = "cat 1 2\nDog 3 4\nowl 5 6\n"


def custom(tmp_path, contents=VECTORS, **settings):
    (tmp_path / "vectors.txt").write_text(contents)
    return text.embedding.CustomEmbedding(tmp_path / "vectors.txt", **settings)


def test_a_vocabulary_is_ordered_by_count_and_then_by_token():
    counts = text.utils.count_tokens_from_str("b C a\nc b  d e e <pad>", to_lower=True, counter_to_update=Counter("ee"))
    words = text.vocab.Vocabulary(counts, most_freq_count=4, reserved_tokens=["<pad>"])
    assert words.idx_to_token == ["<unk>", "<pad>", "e", "b", "c", "a"]
    assert words.to_tokens(words.to_indices(["c", "d"])) == ["c", "<unk>"]
    assert len(text.vocab.Vocabulary(counts, min_freq=3)) == 2
    with pytest.raises(ValueError, match="6 tokens"):
        words.to_tokens(6)


def test_vectors_are_looked_up_joined_and_replaced(tmp_path):
    embedding = custom(tmp_path, init_unknown_vec=mx.nd.ones, reserved_tokens=["<pad>"])
    check(embedding.get_vecs_by_tokens(["CAT", "Dog", "dog"], lower_case_backup=True), [[1, 2], [3, 4], [1, 1]])
    words = text.vocab.Vocabulary(Counter(["owl", "yak"]))
    joined = text.embedding.CompositeEmbedding(
        words, [embedding, custom(tmp_path, "yak 7 8\n<unk> 9 9", vocabulary=words)]
    )
    joined.update_token_vectors("<unk>", mx.nd.zeros(4))
    check(joined.idx_to_vec, [[0, 0, 0, 0], [5, 6, 9, 9], [1, 1, 7, 8]])


def test_faults_in_a_file_name_their_line(tmp_path):
    with pytest.warns(UserWarning, match="line [15]"):
        assert len(custom(tmp_path, f"3 2\n{VECTORS}cat 0 0\n")) == 4
    for line in "elk 1 2 3", "elk one two":
        with pytest.raises((AssertionError, ValueError), match="line 4"):
            custom(tmp_path, VECTORS + line)


@pytest.fixture
def published(monkeypatch):
    """Publish a small glove.6B.zip on loopback, and return the paths that have been asked for."""
    pytest.importorskip("requests")
    archive, asked = io.BytesIO(), []
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("glove.6B.50d.txt", VECTORS)
        zipped.writestr("glove.6B.100d.txt", "other 1 2")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(archive.getvalue())))
            self.end_headers()
            self.wfile.write(archive.getvalue())

    glove = text.embedding.GloVe
    monkeypatch.setitem(
        glove.pretrained_archive_name_sha1, "glove.6B.zip", hashlib.sha1(archive.getvalue()).hexdigest()
    )
    monkeypatch.setitem(glove.pretrained_file_name_sha1, "glove.6B.50d.txt", hashlib.sha1(VECTORS.encode()).hexdigest())
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        server.shutdown()


def test_published_vectors_are_downloaded_once_and_checked(published, tmp_path):
    for _ in range(2):
        glove = text.embedding.create("glove", pretrained_file_name="glove.6B.50d.txt", embedding_root=tmp_path)
        check(glove.get_vecs_by_tokens("owl"), [5, 6])
        (tmp_path / "glove" / "glove.6B.50d.txt").write_text("damaged 0 0")
    assert published == ["/gluon/embeddings/glove/glove.6B.zip"]
    with pytest.raises(ValueError, match=r"glove.6B.100d.txt in .* has the SHA-1"):
        text.embedding.GloVe("glove.6B.100d.txt", tmp_path)
    assert not (tmp_path / "glove" / "glove.6B.100d.txt").exists()
    assert "wiki.simple.vec" in text.embedding.get_pretrained_file_names("fasttext")


def test_a_loader_becomes_an_iterator():
    loader = mx.gluon.data.DataLoader(
        mx.gluon.data.ArrayDataset(np.arange(10).reshape(5, 2), np.arange(5)), batch_size=3
    )
    iterator = mx.contrib.io.DataLoaderIter(loader, dtype="float16")
    assert [each.pad for each in iterator] == [0, 1]
    iterator.reset()
    check(list(iterator)[1].data[0], [[6, 7], [8, 9], [0, 0]], dtype="float16")


def stand_in(monkeypatch, name, **members):
    module = types.ModuleType(name)
    vars(module).update(members, __spec__=importlib.machinery.ModuleSpec(name, None))
    monkeypatch.setitem(sys.modules, name, module)


def half_right():
    accuracy = mx.metric.Accuracy()
    accuracy.update([mx.nd.array([0, 1])], [mx.nd.array([0, 0])])
    return mx.model.BatchEndParam(epoch=3, nbatch=2, eval_metric=accuracy, locals=None)


def test_metrics_go_to_tensorboard(monkeypatch):
    written = []
    writer = types.SimpleNamespace(add_scalar=lambda *row, global_step: written.append((*row, global_step)))
    stand_in(monkeypatch, "tensorboardX", SummaryWriter=lambda folder: writer)
    mx.contrib.tensorboard.LogMetricsCallback("logs", prefix="train")(half_right())
    assert written == [("train-accuracy", 0.5, 3)]


def test_metrics_go_to_tables(monkeypatch):
    stand_in(monkeypatch, "pandas", DataFrame=list)
    logger = callback.PandasLogger(batch_size=10, frequent=2)
    hooks = callback.args_wrapper(logger)
    hooks["batch_end_callback"][0](half_right())
    hooks["epoch_end_callback"][0](3, None, {}, {})
    (row,) = logger.train_df
    assert (row["accuracy"], row["epoch"], row["records_per_sec"]) == (0.5, 3, 10 * row["batches_per_sec"])
    assert [len(table) for table in logger.all_dataframes.values()] == [1, 0, 1]


def test_old_names():
    assert mx.contrib.nd.isnan is mx.nd.contrib.isnan
    assert mx.contrib.sym.foreach is mx.sym.contrib.foreach
    assert misc.FactorScheduler(step=10, factor=0.5)(25) == 0.0025
    assert mx.error.register(KeyError) is mx.error.register("Key")(KeyError) is KeyError
    assert mx.libinfo.__version__ == mx.__version__
    for unsupported in mx.libinfo.find_lib_path, mx.libinfo.find_include_path, callback.LiveTimeSeries:
        with pytest.raises(NotImplementedError, match="not supported"):
            unsupported()
