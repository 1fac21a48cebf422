"""Record files and their indices, whole and damaged."""

import multiprocessing
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mxnet as mx
from mxnet.recordio import MXIndexedRecordIO, MXRecordIO, pack, pack_img, unpack, unpack_img
from relight._core.system import host
from relight._formats.data.records import RecordFile, framed
from tests.data.pipelines import picture

MAGIC = struct.pack("<I", 0xCED7230A)
RECORDS = st.lists(st.lists(st.sampled_from([MAGIC, b"a", b"1234", b"\0"]), max_size=5).map(b"".join), max_size=5)


def read_all(path):
    return list(iter(MXRecordIO(path, "r").read, None))


def part(kind, body):
    return MAGIC + struct.pack("<I", kind << 29 | len(body)) + body


def test_the_bytes_are_mxnets():
    assert framed(b"a" + MAGIC) == part(0, b"a" + MAGIC) + bytes(3)
    assert framed(b"1234" + MAGIC + MAGIC + b"z") == part(1, b"1234") + part(2, b"") + part(3, b"z") + bytes(3)
    assert pack((9, 2.5, 3, 4), b"x") == struct.pack("<IfQQ", 0, 2.5, 3, 4) + b"x"
    assert pack((0, [1, 2], 3, 4), b"x") == struct.pack("<IfQQff", 2, 0, 3, 4, 1, 2) + b"x"


@given(RECORDS, st.integers(0, 120))
def test_any_records_come_back_and_any_cut_shares_them_out(tmp_path_factory, written, cut):
    path = tmp_path_factory.getbasetemp() / "any.rec"
    with MXRecordIO(path, "w") as writer:
        for record in written:
            writer.write(record)
    assert read_all(path) == written
    file = RecordFile(path)
    assert [file.record(at) for bounds in [(0, cut), (cut, file.size)] for at in file.offsets(*bounds)] == written


def test_a_truncated_file_never_gives_part_of_a_record(put):
    written = [b"first", b"1234" + MAGIC + b"second"]
    whole = b"".join(map(framed, written))
    for cut in set(range(1, len(whole))) - {16}:
        with pytest.raises(mx.MXNetError, match=r"byte \d+: .*(cut short|last part)"):
            read_all(put(whole[:cut]))


@pytest.mark.parametrize(
    ("contents", "says"),
    [
        (b"<!DOCTYPE html>", "not a RecordIO file. It seems to be a web page"),
        (MAGIC + struct.pack("<I", 2**29 - 1) + b"data", "536870911 bytes is cut short"),
        (part(3, b"data"), "out of order"),
        (part(0, b"data") + b"junkjunk", "byte 12: no record starts there"),
    ],
)
def test_damage_is_named_and_allocates_nothing(put, contents, says):
    path = put(contents)
    tracemalloc.start()
    try:
        with pytest.raises(mx.MXNetError, match=f"données.*{says}"):
            read_all(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_an_index_may_be_saved_by_any_editor(records, put):
    lines = Path(records).with_suffix(".idx").read_text().splitlines()
    reader = MXIndexedRecordIO(put("\ufeff# keys\r\n\r\n" + "\r\n".join(lines).replace("\t", " ", 1)), records, "r")
    assert [unpack(reader.read_idx(key))[0].id for key in reversed(reader.keys)] == [6, 5, 4, 3, 2, 1, 0]
    assert unpack(reader.read())[0].id == 1


@pytest.mark.parametrize(
    ("line", "says"),
    [("1", "line 2: expected a key"), ("1\t-4", "line 2: -4 is not"), ("1\t4", "byte 4"), ("1\t999999", "ends before")],
)
def test_a_bad_index_is_named(records, put, line, says):
    with pytest.raises(mx.MXNetError, match=says):
        MXIndexedRecordIO(put(f"0\t0\n{line}"), records, "r").read_idx(1)


def test_text_keys_and_records_can_be_read_before_the_writer_closes(tmp_path):
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    writer = MXIndexedRecordIO(*paths, "w", key_type=str)
    writer.write_idx("#é 1", b"one")
    assert MXIndexedRecordIO(*paths, "r", key_type=str).read_idx("#é 1") == b"one"
    with pytest.raises(ValueError, match="cannot read"):
        writer.read()


@pytest.mark.parametrize("written", [0, 2])
def test_a_pickled_writer_carries_on_after_its_records(tmp_path, written):
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    writer = MXIndexedRecordIO(*paths, "w")
    for key in range(written):
        writer.write_idx(key, b"x" * key)
    pickled = pickle.dumps(writer)
    assert not writer.is_open
    with pickle.loads(pickled), pickle.loads(pickled) as copy:  # The idle one is closed last.
        copy.write_idx(written, b"x" * written)
    reader = MXIndexedRecordIO(*paths, "r")
    assert [reader.read_idx(key) for key in reader.keys] == [b"x" * key for key in range(written + 1)]


def test_a_reader_can_be_pickled_and_shared_with_other_processes(records):
    reader = MXIndexedRecordIO(records[:-3] + "idx", records, "r")
    first = reader.read()
    child = multiprocessing.get_context(host.start_method()).Process(target=reader.read_idx, args=(5,))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert pickle.loads(pickle.dumps(reader)).read() == reader.read() != first


def test_images_are_packed_as_opencv_has_them():
    pixels = picture(0, 16, 24)
    header, exact = unpack_img(pack_img((0, [1, 2], 7, 0), pixels, img_fmt=".PNG"))
    assert (header.flag, header.label.tolist(), header.id) == (2, [1, 2], 7)
    np.testing.assert_array_equal(exact, pixels)
    np.testing.assert_array_equal(mx.img.imdecode(unpack(pack_img(header, pixels, 3, ".png"))[1]), pixels[:, :, ::-1])
    assert unpack_img(pack_img(header, pixels), iscolor=0)[1].shape == (16, 24)


@pytest.mark.parametrize("record", [b"short", struct.pack("<IfQQ", 2**31, 0, 0, 0)])
def test_a_record_without_a_header_is_refused(record):
    with pytest.raises(mx.MXNetError, match=r"recordio\.pack"):
        unpack(record)


@pytest.mark.parametrize("nothing", ["", "\ufeff\r\n# no entries\n"])
def test_an_empty_index_or_list_is_named(records, put, nothing):
    empty, images = put(nothing), {"batch_size": 1, "data_shape": (3, 8, 8)}
    with pytest.raises(mx.MXNetError, match=r"données.* is empty"):
        MXIndexedRecordIO(empty, records, "r")
    for reader in mx.io.ImageRecordIter, mx.image.ImageIter, mx.image.ImageDetIter:
        for argument in "path_imgidx", "path_imglist":
            with pytest.raises(mx.MXNetError, match=r"données.* is empty"):
                reader(path_imgrec=records, **{argument: empty}, **images)
    with pytest.warns(UserWarning, match="are empty"):
        assert MXIndexedRecordIO(empty, put("", "none.rec"), "r").keys == []


def test_a_list_may_repeat_a_line(put):
    listed = put("0\t1\ta.png\n1\t2\tb.png\n0\t1\ta.png\n")
    assert mx.image.ImageIter(1, (3, 8, 8), path_imglist=listed, path_root=".").seq == [0, 1, 0]


def test_records_of_any_length_are_found_and_read(tmp_path):
    magic = bytes.fromhex("0a23d7ce")
    written = [bytes([size % 251]) * size for size in (0, 1, 4079, 0, 4087, 4088, 4089, 9000, 3)] + [magic * 2, b"end"]
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as writer:
        for record in written:
            writer.write(record)
    file = mx.recordio.MXRecordIO(tmp_path / "a.rec", "r")._file
    assert [file.record(offset) for offset in file.offsets(0, file.size)] == written
