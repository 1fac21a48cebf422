"""What Windows and macOS lack, or do otherwise. Elsewhere that is imitated."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mxnet as mx
from mxnet import gluon, nd
from mxnet.recordio import MXIndexedRecordIO
from relight._core.system import host
from relight._formats.saving.files import reading, replacing
from tests.engine.test_prepared_weights import kernels_of
from tests.helpers import check, not_on_windows


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def without_posix(monkeypatch):
    for name in "O_NONBLOCK", "fchown", "fchmod", "pread", "preadv", "pwrite":
        monkeypatch.delattr(os, name, raising=False)


@pytest.fixture
def without_fork(monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn"])


def test_files_are_saved_and_replaced_without_posix(without_posix):
    net = gluon.nn.Dense(4, use_bias=False)
    net.initialize()
    net.hybridize()
    for value in 1, 2:
        net(nd.ones((1, 3)))
        net.weight.data()[:] = value
        net.export("net")
    check(*nd.load("net-0000.params").values(), np.full((4, 3), 2))


def test_threads_share_a_record_file_without_posix(without_posix):
    records = [bytes([key]) * 99 * key for key in range(100)]
    with MXIndexedRecordIO("a.idx", "a.rec", "w") as writer:
        for key, record in enumerate(records):
            writer.write_idx(key, record)
    with MXIndexedRecordIO("a.idx", "a.rec", "r") as reader, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reader.read_idx, reader.keys * 5)) == records * 5


def test_checkpoints_are_copied_into_place_if_every_rename_is_refused(monkeypatch):
    def refuse(source, target):
        raise PermissionError(13, "the file is open")

    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr("relight._formats.saving.hidden._PAUSES", [0])
    for epoch in 1, 2:
        mx.model.save_checkpoint("a", epoch, mx.sym.var("w") + epoch, {"w": nd.full(2, epoch)}, {})
    graph, weights, _ = mx.model.load_checkpoint("a", 2)
    check(*graph.eval(**weights), [4, 4])
    assert sorted(os.listdir()) == ["a-0001.params", "a-0002.params", "a-symbol.json"]


def test_a_file_that_is_saved_while_it_is_read_is_never_misread():
    nd.save("a.nd", nd.zeros(50_000))
    os.utime("a.nd", (0, 0))
    refusal = pytest.raises(mx.MXNetError, match="overwritten while")
    with contextlib.nullcontext() if host.REPLACES_OPEN_FILES else refusal, reading("a.nd") as file:
        start = file.read(100_000)
        nd.save("a.nd", nd.ones(50_000))
        whole = start + file.read()
    assert not host.REPLACES_OPEN_FILES or nd.load_frombuffer(whole)[0].sum() == 0
    assert nd.load("a.nd")[0].sum() == 50_000


def test_saves_to_a_file_that_is_open_do_not_mix(monkeypatch):
    monkeypatch.setattr("relight._formats.saving.hidden._PAUSES", [0])
    monkeypatch.setattr("relight._formats.saving.overwriting._PIECE", 1000)
    nd.save("a.nd", [])
    with open("a.nd", "rb"), ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda size: nd.save("a.nd", nd.full(size, size)), [9000, 5000, 7000]))
    (saved,) = nd.load("a.nd")
    check(saved, np.full(saved.size, saved.size))


def test_an_open_temporary_file_is_saved_to_and_loaded():
    with tempfile.NamedTemporaryFile() as file:
        for size in 50, 2:
            nd.save(file.name, nd.ones(size))
            file.seek(0)
            assert nd.load(file.name)[0].size == nd.load_frombuffer(file.read())[0].size == size


def test_the_draft_of_a_live_process_stays_until_that_is_killed():
    program = """
from relight._formats.saving import files, hidden
with files.replacing("a.nd"), hidden.scratch_folder("a.nd"):
    print(flush=True)
    input()
"""
    with replacing("a.nd") as file:
        file.write(b"old")
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as saver:
        saver.stdout.readline()
        nd.save("b.nd", [])
        assert len(os.listdir()) == 4
        saver.kill()
    nd.save("b.nd", [])
    assert (sorted(os.listdir()), Path("a.nd").read_bytes()) == (["a.nd", "b.nd"], b"old")


def test_the_cache_is_where_mxnet_had_it(monkeypatch, tmp_path):
    monkeypatch.delenv("MXNET_HOME", raising=False)
    for name in "APPDATA", "HOME":
        monkeypatch.setenv(name, str(tmp_path / name))
    assert Path(mx.base.data_dir()) == tmp_path / ("APPDATA/mxnet" if sys.platform == "win32" else "HOME/.mxnet")


def test_spawned_workers_take_lambdas_modes_and_seeds(without_fork):
    def batches():
        mx.random.seed(1)
        rows = gluon.data.SimpleDataset(np.arange(20_000, dtype="float32").reshape(4, -1))
        with mx.np_shape():
            noisy = rows.transform(lambda row: row + np.random.rand() + mx.is_np_shape())
            return nd.concat(*gluon.data.DataLoader(noisy, 2, num_workers=1), dim=0)

    spawned = batches()
    noise = (spawned - nd.arange(20_000).reshape(4, -1)).asnumpy()
    assert noise.min() > 1 and noise.max() < 2
    if sys.platform == "linux":
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(host, "start_method", lambda: "fork")
            check(spawned, batches(), tol=0)


def test_a_data_set_that_cannot_reach_a_spawned_worker_says_why(without_fork):
    with pytest.raises(TypeError, match=r"(?s)cannot pickle.*thread_pool=True"):
        gluon.data.DataLoader([(row for row in ())], 1, num_workers=1)


def test_a_script_without_a_main_guard_is_told_so():
    Path("job.py").write_text("""
import multiprocessing
multiprocessing.get_all_start_methods = lambda: ["spawn"]
import mxnet as mx
mx.gluon.data.DataLoader(bytes(1 << 22), 1, num_workers=1)
""")
    done = subprocess.run([sys.executable, "job.py"], capture_output=True, text=True, timeout=200)
    assert "could not start" in done.stderr.splitlines()[-1] and "__main__" in done.stderr.splitlines()[-1]


@not_on_windows("fork")
def test_macos_forks_only_if_the_program_has_chosen_that(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    for chosen, expected in (None, "spawn"), ("forkserver", "spawn"), ("fork", "fork"):
        monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none, chosen=chosen: chosen)
        assert host.start_method() == expected


@pytest.mark.parametrize(("rows", "is_prepared"), [(1, True), (64, False)])
def test_large_dense_layers_are_left_to_accelerate(rows, is_prepared, monkeypatch):
    monkeypatch.setattr("relight._kernels.native.matmul._HAS_MATRIX_UNIT", True)
    layer, data = gluon.nn.Dense(72, "relu"), nd.random.normal(shape=(rows, 56))
    layer.initialize()
    expected = layer(data)
    layer.hybridize()
    assert ("_prepare_layer" in kernels_of(layer, data)) == is_prepared
    check(layer(data), expected)
