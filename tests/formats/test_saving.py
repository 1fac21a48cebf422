"""Every kind of save, cut short at every point by a kill, Ctrl-C or a full disk."""

import contextlib
import ctypes
import errno
import io
import itertools
import multiprocessing
import os
import shutil
import signal
import stat
import struct
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mxnet as mx
from mxnet import gluon, nd
from mxnet.recordio import MXIndexedRecordIO, MXRecordIO
from relight._formats.saving import hidden, overwriting
from relight._formats.saving.files import reading, replacing
from singa import layer, model, snapshot, tensor
from tests.helpers import needs_fork, needs_symlinks, not_on_windows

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


def limit_files_to(size):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def stop_at(step, stop):
    """Arrange to call `stop` just before the file system is changed for the `step`th time."""
    steps = itertools.count()

    def watch(frame, event, function):
        if event == "c_call":
            writes = isinstance(getattr(function, "__self__", None), io.BufferedWriter | io.FileIO)
            changes = (
                os.open,
                os.chmod,
                os.fsync,
                os.symlink,
                os.rename,
                os.replace,
                os.unlink,
                os.write,
                os.ftruncate,
            )
            if (writes or function in changes) and next(steps) == step:
                stop(function)

    sys.setprofile(watch)


@pytest.mark.filterwarnings("ignore:a save stopped just before")
@needs_fork
def test_a_kill_at_any_point_leaves_the_old_files_or_the_new(saving):
    def save():
        stop_at(step, lambda _: os.kill(os.getpid(), signal.SIGKILL))
        saving.save()

    for step in itertools.count():  # noqa: B007
        saving.restore()
        if (code := forked(save)) == 0:
            break
        assert code == -signal.SIGKILL
        assert (found := visible()) in (saving.old, saving.new)
        nd.save("other", [])  # Clearing up after the kill must not change what is read.
        os.remove("other")
        assert visible() == found
    assert step > 4
    assert visible() == saving.new
    assert not list(Path().glob(".*"))


@needs_fork
def test_an_index_that_a_kill_left_in_its_draft_is_read_until_the_file_changes():
    def save(key):
        with MXIndexedRecordIO("a.idx", "a.rec", "w") as writer:
            writer.write_idx(key, b"record")

    def save_and_die():
        replace = os.replace
        os.replace = lambda *paths, **folders: (replace(*paths, **folders), os._exit(9))
        save(2)

    save(1)
    assert forked(save_and_die) == 9
    with pytest.warns(UserWarning, match=r"Rename that to .*a\.idx"):
        assert MXIndexedRecordIO("a.idx", "a.rec", "r").keys == [2]
    save(3)
    assert MXIndexedRecordIO("a.idx", "a.rec", "r").keys == [3]
    assert not list(Path().glob(".*"))


@pytest.mark.filterwarnings("ignore:a save (stopped just before|has not finished)")
@pytest.mark.parametrize(("name", "is_open"), [("module", False), ("arrays", False), ("arrays", True)])
def test_a_reader_finds_the_old_files_or_the_new_at_every_point(name, is_open):
    """So would one after a kill. This needs no fork."""

    def look(frame, event, function):
        if event == "c_call" and function in (os.fsync, os.rename, os.replace, os.unlink, os.write, os.ftruncate):
            seen.append(visible())

    saving, seen = Saving(KINDS[name]), []
    saving.restore()
    with open("a.nd", "r+b") if is_open else contextlib.nullcontext():
        sys.setprofile(look)
        try:
            saving.save()
        finally:
            sys.setprofile(None)
    assert len(seen) > 1 and all(each in (saving.old, saving.new) for each in seen)
    assert visible() == saving.new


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


@not_on_windows("limit on the size of files")
def test_a_disk_that_fills_leaves_all_the_old_files(saving):
    def save():
        limit_files_to(room)
        with pytest.raises(mx.MXNetError, match=r"cannot (save|write to) .*too large") as caught:
            saving.save()
        assert caught.value.errno == errno.EFBIG

    for room in 0, max(path.stat().st_size for path in Path().iterdir()) - 1:  # noqa: B007
        saving.restore()
        assert forked(save) == 0
        assert visible() == saving.old
        assert not list(Path().glob(".*"))


@needs_symlinks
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


@not_on_windows("/dev/fd")
def test_what_is_saved_to_a_temporary_file_can_be_read_through_its_handle():
    with tempfile.NamedTemporaryFile() as named, tempfile.TemporaryFile() as nameless:
        for file, path in (named, named.name), (nameless, f"/dev/fd/{nameless.fileno()}"):
            with pytest.raises(KeyError), MXRecordIO(path, "w") as writer:
                writer.write(b"half")
                raise KeyError
            assert file.read() == b""
            for size in 2, 50, 3:
                nd.save(path, nd.ones(size))
                file.seek(0)
                assert nd.load_frombuffer(file.read())[0].shape == (size,)


def test_a_write_protected_file_is_not_replaced(monkeypatch):
    Path("a.nd").write_bytes(b"precious")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Nothing is protected from root.
    with pytest.raises(mx.MXNetError, match="write-protected"):
        nd.save("a.nd", [])
    assert visible() == {"a.nd": b"precious"}


@not_on_windows("/dev/fd")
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


@needs_fork
def test_a_forked_copy_of_a_writer_changes_nothing():
    writer_of(b"old")
    old, writer = visible(), writer_of(b"new")
    assert forked(writer.close) == 0
    assert visible() == old
    writer.close()
    assert read_records() == [b"new"]


@pytest.mark.filterwarnings("ignore:.*is left as it was")
@pytest.mark.parametrize(("fails", "expected"), [(False, b"new"), (True, b"old")])
@needs_fork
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


@not_on_windows("sure way to remove a folder that is in use")
def test_a_writer_may_outlive_its_folder():
    os.mkdir("gone")
    writer = MXRecordIO("gone/a.rec", "w")
    shutil.rmtree("gone")
    del writer
    assert os.listdir() == []


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def saved_size(path="a.nd"):
    return nd.load(path)[0].size


# Files that a rename cannot replace, or must not.


def become_nobody():
    if os.geteuid() == 0:
        os.setuid(65534)


def protect_folder():
    os.chmod(".", 0o555)
    become_nobody()


def make_folder_sticky():
    os.chmod(".", 0o1777)
    become_nobody()


SKIP = 77


def mount(source, target, kind=None, flags=0, options=None):
    """Mount in a namespace that only this forked process sees, or end it if that is not permitted."""
    libc, new_namespace, all_private = ctypes.CDLL(None), 0x20000, 0x44000
    if (
        not hasattr(libc, "unshare")
        or libc.unshare(new_namespace)
        or libc.mount(None, b"/", None, all_private, None)
        or libc.mount(source, target, kind, flags, options)
    ):
        os._exit(SKIP)


def bind(source=b"a.nd"):
    mount(source, b"a.nd", flags=0x1000)


def forked_or_skipped(function):
    if (code := forked(function)) == SKIP:
        pytest.skip("mounting is not permitted")
    return code


OBSTACLES = {
    "protected folder": protect_folder,
    "sticky folder": make_folder_sticky,
    "bind mount": bind,
    "open for writing": lambda: os.open("a.nd", os.O_RDWR),
    "hard link": lambda: os.path.exists("link") or os.link("a.nd", "link"),
}


@pytest.fixture
def spare(monkeypatch):
    """A temporary folder that every user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield folder


@pytest.mark.filterwarnings("ignore:a save has not finished")
@pytest.mark.parametrize(("obstacle", "size"), list(zip(OBSTACLES, itertools.cycle([30, 3000]))))
@needs_fork
def test_a_file_is_overwritten_where_it_cannot_be_renamed_and_a_kill_loses_nothing(obstacle, size, spare):
    def save():
        OBSTACLES[obstacle]()
        stop_at(step, lambda _: die())
        nd.save("a.nd", nd.ones(size))

    def load():
        if obstacle.endswith("folder"):
            become_nobody()
        assert nd.load("a.nd")[0].asnumpy().tolist() in ([0] * 300, [1] * size)

    nd.save("a.nd", nd.zeros(300))
    os.chmod("a.nd", 0o666)
    old, inode = Path("a.nd").read_bytes(), os.stat("a.nd").st_ino
    for step in itertools.count():  # noqa: B007
        Path("a.nd").write_bytes(old)
        code = forked_or_skipped(save)
        os.chmod(".", 0o755)
        assert forked(load) == 0
        if code != -signal.SIGKILL:
            break
    assert (code, saved_size()) == (0, size)
    assert os.stat("a.nd").st_ino == inode or (obstacle == "sticky folder" and os.geteuid())
    assert not list(Path().glob(".*")) + os.listdir(spare)


@needs_fork
def test_a_mounted_file_on_a_full_disk_stays_whole():
    def save():
        mount(b"tmpfs", b"small", b"tmpfs", options=b"size=64k")
        nd.save("small/a.nd", nd.ones(2))
        bind(b"small/a.nd")
        with pytest.raises(mx.MXNetError, match="No space"):
            nd.save("a.nd", nd.ones(100_000))
        assert saved_size() == 2
        nd.save("a.nd", nd.ones(3))
        assert saved_size("small/a.nd") == 3

    os.mkdir("small")
    Path("a.nd").touch()
    assert forked_or_skipped(save) == 0
    assert not list(Path().glob(".*"))


def test_every_kind_of_save_reaches_open_handles(saving):
    saving.restore()
    with contextlib.ExitStack() as held:
        files = {name: held.enter_context(open(name, "r+b")) for name in saving.old}
        saving.save()
        assert all(file.read() == saving.new[name] for name, file in files.items())
    assert not list(Path().glob(".*"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_save_reaches_the_handle_of_the_parent_process():
    def save():
        os.close(file.fileno())
        nd.save(file.name, nd.ones(1))
        nd.save(file.name, nd.ones(2))

    with tempfile.NamedTemporaryFile() as file:
        assert forked(save) == 0
        assert nd.load_frombuffer(file.read())[0].size == 2


@not_on_windows("rename over an open file")
def test_a_reader_keeps_the_contents_that_it_opened():
    nd.save("a.nd", nd.ones(1))
    with open("a.nd", "rb") as file:
        nd.save("a.nd", nd.ones(2))
        assert nd.load_frombuffer(file.read())[0].size == 1


@not_on_windows("rename over an open file")
def test_threads_that_save_one_file_never_overwrite_it_in_place(monkeypatch):
    monkeypatch.setattr(overwriting, "Overwrite", None)
    with ThreadPoolExecutor(4) as pool:
        sizes = pool.map(lambda size: (nd.save("a.nd", nd.ones(size)), saved_size())[1], [10, 1000] * 500)
        assert set(sizes) <= {10, 1000}
    assert os.listdir() == ["a.nd"]


# What kills leave behind.


@needs_fork
def test_killed_saves_are_cleared_up_and_live_ones_are_not():
    def save():
        with replacing(f"epoch-{os.getpid()}"), hidden.scratch_folder("a.onnx") as folder:
            Path(folder, "a.onnx").touch()
            die()

    with replacing("live") as file:
        for _ in range(3):
            assert forked(save) == -signal.SIGKILL
            assert len(os.listdir()) == 3
        file.write(b"whole")
    nd.save("a.nd", [])
    assert sorted(os.listdir()) == ["a.nd", "live"]


def test_the_draft_of_another_machine_is_left_for_a_day():
    draft = Path(".relight-1-2-3.tmp")
    draft.touch()
    nd.save("a.nd", [])
    assert draft.exists()
    os.utime(draft, (0, 0))
    nd.save("a.nd", [])
    assert not draft.exists()


def test_a_large_folder_is_not_listed_for_every_save(monkeypatch):
    monkeypatch.setattr(hidden, "_NAMES_PER_SAVE", 2)
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listed.extend(names := listdir(folder)) or names)
    for number in range(40):
        nd.save(str(number), [])
    assert len(listed) < 3 * 40


# Record writers that are never closed.


@pytest.mark.parametrize("number", [signal.SIGTERM, 9])
@needs_fork
def test_a_killed_writer_leaves_its_records_in_a_new_file_and_an_old_file_whole(number):
    def write():
        writer = MXIndexedRecordIO("a.idx", "a.rec", "w")
        writer.write_idx(0, record)
        os.kill(os.getpid(), number)

    for record in b"first", b"second", b"third":  # noqa: B007
        assert forked(write) == -number
        assert MXIndexedRecordIO("a.idx", "a.rec", "r").read_idx(0) == b"first"
    assert len(list(Path().glob(".*.part"))) == 2


@not_on_windows("limit on the size of files")
def test_a_new_file_keeps_its_whole_records_when_the_disk_fills():
    def write():
        limit_files_to(100)
        with pytest.raises(mx.MXNetError, match="too large"):
            writer_of(b"fits", bytes(100))

    assert forked(write) == 0
    assert read_records() == [b"fits"]


@pytest.mark.parametrize("is_new", [True, False])
@not_on_windows("rename of a folder that is in use")
def test_a_writer_follows_its_folder(is_new):
    os.mkdir("before")
    if not is_new:
        Path("before/a.rec").write_bytes(b"old")
    writer = MXRecordIO("before/a.rec", "w")
    os.rename("before", "after")
    os.chdir("after")
    writer.write(b"record")
    writer.close()
    assert (os.listdir(), read_records()) == (["a.rec"], [b"record"])


def test_a_writer_carries_on_in_a_file_that_was_overwritten():
    writer_of(b"old")
    with open("a.rec", "r+b") as file:
        writer = writer_of(bytes(100))
        assert read_records() == [bytes(100)]
        writer.write(b"more")
        assert len(file.read()) == 120


_shard = []


def open_shard():
    _shard.append(writer_of())


def add_to_shard(record):
    if not _shard:
        open_shard()
    _shard[0].write(record)


@pytest.mark.parametrize("initializer", [open_shard, None])
@needs_fork
def test_the_records_of_pool_workers_are_in_their_files_after_every_run(initializer):
    runs = [b"a", b"b"], [b"c", b"d"], [b"e", b"f"]
    for records, earlier in zip(runs, [None, *runs], strict=False):
        with multiprocessing.get_context("fork").Pool(1, initializer) as pool:
            pool.map(add_to_shard, records, chunksize=1)
            if earlier:  # Look now: a worker may end by itself before the signal comes, and then closes its writer.
                assert list(iter(MXRecordIO(".a.rec.old", "r").read, None)) == earlier
        assert read_records() == records
    writer_of(b"closed").close()
    assert os.listdir() == ["a.rec"]
