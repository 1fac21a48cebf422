"""Every kind of save, cut short at every point by a kill, Ctrl-C or a full disk."""

import contextlib
import errno
import io
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import stat
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import mxnet as mx
from mxnet import gluon, nd
from mxnet.recordio import MXIndexedRecordIO, MXRecordIO
from relight._formats.files import reading
from singa import layer, model, snapshot, tensor

# Each of these takes a size, and returns a function that saves something of that size and one that opens it.
KINDS = {}


def kind(function):
    KINDS[function.__name__] = function
    return function


def dense(size):
    net = gluon.nn.Dense(size, prefix="fc_")
    net.initialize()
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam")
    with mx.autograd.record():
        net(nd.ones((1, 2))).backward()
    trainer.step(1)
    return net, trainer


def graph(size):
    return mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=size, name="fc")


def bound(module):
    module.bind([("data", (1, 2))])
    if not module.params_initialized:
        module.init_params()
    module.init_optimizer(optimizer="adam")
    return module


@kind
def arrays(size):
    return lambda: nd.save("a.nd", [nd.ones(size), nd.ones(3000)]), lambda: nd.load("a.nd")


@kind
def symbol(size):
    return lambda: graph(size).save("a.json"), lambda: mx.sym.load("a.json")


@kind
def parameters(size):
    net, _ = dense(size)
    return lambda: net.save_parameters("a.params"), lambda: net.load_parameters("a.params")


@kind
def trainer_states(size):
    net, trainer = dense(size)
    return lambda: trainer.save_states("a.states"), lambda: (net, trainer.load_states("a.states"))


@kind
def kvstore_states(size):
    store = mx.kv.create()
    store.set_optimizer(mx.optimizer.SGD(learning_rate=size))
    return lambda: store.save_optimizer_states("a.states", True), lambda: store.load_optimizer_states("a.states")


@kind
def export(size):
    net, _ = dense(size)
    return lambda: net.export("a"), lambda: gluon.SymbolBlock.imports("a-symbol.json", "data", "a-0000.params")


@kind
def block(size):
    net, _ = dense(size)
    return lambda: net.save("a"), lambda: net.load("a")


@kind
def checkpoint(size):
    parts = graph(size), {"fc_bias": nd.ones(size)}, {}
    return lambda: mx.model.save_checkpoint("a", 1, *parts), lambda: mx.model.load_checkpoint("a", 1)


@kind
def module(size):
    saved = bound(mx.mod.Module(graph(size), label_names=None))
    return lambda: saved.save_checkpoint("a", 1, True), lambda: bound(
        mx.mod.Module.load("a", 1, True, label_names=None)
    )


@kind
def buckets(size):
    settings = lambda key: (graph(size), ["data"], None), 7
    saved = bound(mx.mod.BucketingModule(*settings))
    return lambda: saved.save_checkpoint("a", 1), lambda: mx.mod.BucketingModule.load("a", 1, *settings)


@kind
def records(size):
    def save():
        with MXIndexedRecordIO("a.idx", "a.rec", "w") as writer:
            for key in range(2):
                writer.write_idx(key, bytes(10 * size))

    return save, lambda: list(gluon.data.RecordFileDataset("a.rec"))


@kind
def singa_snapshot(size):
    def save():
        with snapshot.Snapshot("a", True) as writer:
            writer.write("w", tensor.from_numpy(np.ones(size, "f4")))

    return save, lambda: snapshot.Snapshot("a", False).read()


@kind
def singa_states(size):
    net = model.Model()
    net.fc = layer.Linear(2, size)
    # SINGA never replaces a file, so here the old state is that there is none.
    return lambda: size == NEW and net.save_states("a.zip"), lambda: size == NEW and net.load_states("a.zip")


OLD, NEW = 2, 3


def visible():
    """Return each file's contents. A zip holds the time, so its size stands for it."""
    return {p.name: p.stat().st_size if p.suffix == ".zip" else contents_of(p) for p in Path().glob("[!.]*")}


def contents_of(path):
    with reading(path) as file:
        return file.read()


class Saving:
    """A folder with the old files, the function that saves the new ones, and the contents of both."""

    def __init__(self, make):
        found = []
        for size in OLD, NEW:
            self.save, load = make(size)
            self.save()
            load()
            found.append(visible())
        self.old, self.new = found
        assert self.old != self.new

    def restore(self):
        for path in Path().iterdir():
            path.unlink()
        for name, contents in self.old.items():
            Path(name).write_bytes(contents)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=KINDS)
def saving(request):
    return Saving(KINDS[request.param])


def forked(function):
    """Run a function in a copy of this process, and return its exit code."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    return child.exitcode


def stop_at(step, stop):
    """Arrange to call `stop` just before the file system is changed for the `step`th time."""
    steps = itertools.count()

    def watch(frame, event, function):
        if event == "c_call":
            writes = isinstance(getattr(function, "__self__", None), io.BufferedWriter | io.FileIO)
            changes = os.open, os.fchmod, os.fsync, os.symlink, os.replace, os.unlink
            if (writes or function in changes) and next(steps) == step:
                stop(function)

    sys.setprofile(watch)


@pytest.mark.filterwarnings("ignore:a save stopped just before")
def test_a_kill_at_any_point_leaves_the_old_files_or_the_new(saving):
    def save():
        stop_at(step, lambda _: os.kill(os.getpid(), signal.SIGKILL))
        saving.save()

    for step in itertools.count():  # noqa: B007
        saving.restore()
        if (code := forked(save)) == 0:
            break
        assert code == -signal.SIGKILL
        assert visible() in (saving.old, saving.new)
    assert step > 4
    assert visible() == saving.new
    assert not list(Path().glob(".*"))


def test_an_index_that_a_kill_left_in_its_draft_is_read_until_the_file_changes():
    def save(key):
        with MXIndexedRecordIO("a.idx", "a.rec", "w") as writer:
            writer.write_idx(key, b"record")

    def save_and_die():
        replace = os.replace
        os.replace = lambda *paths: (replace(*paths), os._exit(9))
        save(2)

    save(1)
    assert forked(save_and_die) == 9
    with pytest.warns(UserWarning, match=r"Rename that to .*a\.idx"):
        assert MXIndexedRecordIO("a.idx", "a.rec", "r").keys == [2]
    save(3)
    assert MXIndexedRecordIO("a.idx", "a.rec", "r").keys == [3]


def test_ctrl_c_at_any_point_never_mixes_old_and_new(saving):
    def interrupt(function):
        if function is os.replace or function is os.fsync:
            raise KeyboardInterrupt

    for step in range(60):
        saving.restore()
        try:
            stop_at(step, interrupt)
            with contextlib.suppress(KeyboardInterrupt):
                saving.save()
        finally:
            sys.setprofile(None)
        assert visible() in (saving.old, saving.new)
        assert not list(Path().glob(".*"))


def test_a_disk_that_fills_leaves_all_the_old_files(saving):
    def save():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(mx.MXNetError, match=r"cannot (save|write to) .*too large") as caught:
            saving.save()
        assert caught.value.errno == errno.EFBIG

    for room in 0, max(path.stat().st_size for path in Path().iterdir()) - 1:  # noqa: B007
        saving.restore()
        assert forked(save) == 0
        assert visible() == saving.old
        assert not list(Path().glob(".*"))


def test_links_are_followed_and_permissions_kept(saving, tmp_path_factory):
    saving.restore()
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    for name in saving.old:
        Path(name).chmod(0o604)
        Path(name).symlink_to(shutil.move(name, elsewhere))
    saving.save()
    assert visible() == saving.new
    assert all(Path(name).is_symlink() and stat.S_IMODE(os.stat(name).st_mode) == 0o604 for name in saving.old)


@pytest.mark.skipif(sys.platform != "linux", reason="sets an extended attribute")
def test_an_access_control_list_is_kept():
    entries = (1, 6, -1), (2, 6, 1234), (4, 0, -1), (16, 6, -1), (32, 0, -1)  # The owner and one more user.
    name, access = "system.posix_acl_access", b"\2\0\0\0" + b"".join(struct.pack("<HHi", *each) for each in entries)
    nd.save("a.nd", [])
    try:
        os.setxattr("a.nd", name, access)
    except OSError:
        pytest.skip("this file system has no access control lists")
    nd.save("a.nd", [])
    assert os.getxattr("a.nd", name) == access


def test_what_is_saved_to_a_temporary_file_can_be_read_through_its_handle():
    with tempfile.NamedTemporaryFile() as named, tempfile.TemporaryFile() as nameless:
        for file, path in (named, named.name), (nameless, f"/dev/fd/{nameless.fileno()}"):
            with pytest.raises(KeyError), MXRecordIO(path, "w") as writer:
                writer.write(b"half")
                raise KeyError
            assert file.read() == b""
            nd.save(path, nd.ones(2))
            assert nd.load_frombuffer(file.read())[0].shape == (2,)


def test_a_write_protected_file_is_not_replaced(monkeypatch):
    Path("a.nd").write_bytes(b"precious")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Nothing is protected from root.
    with pytest.raises(mx.MXNetError, match="write-protected"):
        nd.save("a.nd", [])
    assert visible() == {"a.nd": b"precious"}


def test_a_pipe_is_written_to():
    source, sink = os.pipe()
    nd.save(f"/dev/fd/{sink}", nd.ones(2))
    os.close(sink)
    with open(source, "rb") as file:
        assert nd.load_frombuffer(file.read())[0].shape == (2,)


def writer_of(*records):
    writer = MXRecordIO("a.rec", "w")
    for record in records:
        writer.write(record)
    return writer


def read_records():
    return list(iter(MXRecordIO("a.rec", "r").read, None))


def test_a_writer_that_is_dropped_or_still_open_has_saved():
    writer_of(b"dropped")
    assert read_records() == [b"dropped"]
    writer = writer_of(b"open")
    assert read_records() == [b"open"]
    writer.write(b"more")
    writer.close()
    assert read_records() == [b"open", b"more"]


def test_a_forgotten_writer_does_not_overwrite_a_later_one():
    forgotten = writer_of(b"first")
    writer_of(b"second").close()
    del forgotten
    assert read_records() == [b"second"]


def test_a_forked_copy_of_a_writer_changes_nothing():
    writer_of(b"old")
    old, writer = visible(), writer_of(b"new")
    assert forked(writer.close) == 0
    assert visible() == old
    writer.close()
    assert read_records() == [b"new"]


@pytest.mark.filterwarnings("ignore:.*is left as it was")
@pytest.mark.parametrize(("fails", "expected"), [(False, b"new"), (True, b"old")])
def test_a_writer_left_open_at_exit_saves_unless_the_program_failed(fails, expected):
    def work():
        kept.append(writer_of(b"new"))
        if fails:
            sys.last_value = KeyError()  # All that an uncaught exception leaves behind.

    kept = []
    writer_of(b"old")
    assert forked(work) == 0
    assert read_records() == [expected]
    assert os.listdir() == ["a.rec"]


def test_a_writer_may_outlive_its_folder():
    os.mkdir("gone")
    writer = MXRecordIO("gone/a.rec", "w")
    shutil.rmtree("gone")
    del writer
    assert os.listdir() == []
