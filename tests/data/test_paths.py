"""What a path may stand for: patterns, MXNet's hints, and pipes."""

import os
import threading
from pathlib import Path

import pytest

import mxnet as mx
from mxnet import recordio
from relight._formats.data.records import framed
from tests.helpers import needs_named_pipes

MAGIC = b"\n#\xd7\xce"


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name, value in ("part-0.csv", 1), ("part-1.csv", 2), ("other.csv", 9), ("a+#b.txt", 5), (".hidden.csv", 7):
        Path("data", name).write_text(f"{value},{value}\n")


def rows_of(path):
    return [batch.data[0].asnumpy()[0, 0] for batch in mx.io.CSVIter(data_csv=path, data_shape=(2,), batch_size=1)]


@pytest.mark.parametrize(
    ("path", "rows"),
    [
        ("data/part-.*", [1, 2]),
        ("data/part-[1-9].csv;data/other.csv", [2, 9]),
        ("data/*.csv", [9, 1, 2]),
        ("data/other.csv#cache", [9]),
        ("data/part-.*?format=csv#data/cache", [1, 2]),
        ("data/a+#b.txt", [5]),
        ("data/a+#b.txt#cache", [5]),
        ("file://data/part-0.*", [1]),
    ],
)
def test_a_path_stands_for_the_files_that_match(path, rows):
    assert rows_of(path) == rows
    assert os.listdir() == ["data"]


@pytest.mark.parametrize("path", ["data/gone.*", "data/part.0.csv", "data/part-(", "gone/.*", "data/gone#cache"])
def test_a_path_that_matches_nothing_is_named(path):
    with pytest.raises(mx.MXNetError, match="No such file"):
        rows_of(path)


def fed(*pieces):
    """Return a reader of a pipe, and a semaphore that lets each piece after the first into it."""

    def feed():
        with open("channel", "wb", buffering=0) as pipe:
            for piece in pieces:
                turn.acquire()
                pipe.write(piece)

    os.mkfifo("channel")
    turn = threading.Semaphore()
    threading.Thread(target=feed, daemon=True).start()
    return recordio.MXRecordIO("channel", "r"), turn


@needs_named_pipes
def test_records_are_read_from_a_named_pipe_as_they_arrive():
    records = [b"abc", b"", b"abcd" + MAGIC + b"e", bytes(range(256)) * 1000]
    reader, turn = fed(*map(framed, records))
    with reader:
        for record in records:
            assert reader.read() == record
            turn.release()
        assert reader.read() is None


@pytest.mark.parametrize(("data", "says"), [(framed(b"abcdefgh")[:-2], "cut short"), (b"<html>" * 3, "a web page")])
@needs_named_pipes
def test_damage_in_a_pipe_is_named(data, says):
    with fed(data)[0] as reader, pytest.raises(mx.MXNetError, match=says):
        reader.read()


@needs_named_pipes
def test_records_are_written_to_a_named_pipe():
    def write():
        with recordio.MXRecordIO("channel", "w") as writer:
            writer.write(b"abc")

    os.mkfifo("channel")
    threading.Thread(target=write, daemon=True).start()
    with recordio.MXRecordIO("channel", "r") as reader:
        assert [reader.read(), reader.read()] == [b"abc", None]


@needs_named_pipes
def test_what_needs_a_file_refuses_a_pipe_and_does_not_wait():
    os.mkfifo("channel")
    with pytest.raises(mx.MXNetError, match="is a pipe"):
        mx.io.ImageRecordIter(path_imgrec="channel", data_shape=(3, 2, 2), batch_size=1)
    with pytest.raises(mx.MXNetError, match="is a pipe"):
        recordio.MXIndexedRecordIO("a.idx", "channel", "r")
