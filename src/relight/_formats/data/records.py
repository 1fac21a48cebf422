"""RecordIO: records of any bytes, one after another, and a text index of where they start.

Each part of a record is a magic number, a word that holds its kind and length, and its bytes, padded
to a multiple of four. A record is cut into parts wherever it holds the magic number at such a multiple,
so that a reader can start anywhere and find the next record.
"""

import contextlib
import os
import pathlib
import struct
import warnings
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from relight._core.system import host
from relight._core.types.errors import FormatError
from relight._formats.data.pool_tasks import PoolTask
from relight._formats.data.text import lines_of
from relight._formats.saving import hidden
from relight._formats.saving.drafts import Draft, publish, unless_closed
from relight._formats.saving.files import FileError, Path, _local, failure, guess_contents, naming_faults, read_at_most
from relight._formats.saving.handovers import open_latest

_MAGIC = struct.pack("<I", 0xCED7230A)
_HEAD = struct.Struct("<4sI")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LABELS = struct.Struct("<IfQQ")
_SCANNED = 1 << 16
_PEEKED = 1 << 12  # Reading this much costs little more than reading a head, and holds small records whole.


class RecordWriter:
    """Writes a file of records, and perhaps its index.

    A new file is written under its name. An old one is replaced when the writer is closed or dropped. Programs also
    read a file whose writer they have left open. That puts it in place, and the writer carries on there.
    """

    def __init__(self, path: Path, index_path: Path | None = None) -> None:
        self.size, self._pid = 0, os.getpid()
        self._drafts: list[Draft] = []
        try:
            for each in [path] if index_path is None else [path, index_path]:
                with naming_faults("open", each):
                    _publish_unclosed(each)  # Or an earlier writer could later overwrite this one's work.
                    # With no buffer, a kill loses nothing, and a forked process has nothing to write twice.
                    self._drafts.append(Draft(_local(each), buffering=0, suffix=hidden.PARTIAL))
            old = self._drafts[0].old
            self._is_new = not (old and old.st_size)
            if self._is_new:
                with naming_faults("open", path):
                    publish(self._drafts)
        except BaseException:
            _discard(self._drafts)
            raise
        target = self._drafts[0].target
        self._ending = unless_closed(self, target, partial(_rescue, self._drafts), partial(_abandon, self._drafts))
        self._pool_task = None
        if old and not self._is_new:
            _writers[old.st_dev, old.st_ino] = self
            self._pool_task = PoolTask.current()
            self._publish_if_kept_by_pool()

    def write(self, record: bytes) -> None:
        """Add a record."""
        data = framed(record)
        self._publish_if_kept_by_pool()
        self._append(self._drafts[0], data)
        self.size += len(data)

    def index(self, key: str, offset: int) -> None:
        """Add a line to the index."""
        self._append(self._drafts[1], f"{key}\t{offset}\n".encode(errors="surrogateescape"))

    def close(self, keep: bool = True) -> None:
        """Close the files. Without `keep`, and in a forked process, what was there before stays."""
        if self._is_open:
            self._ending.cancel()
            if self._is_new and not keep:
                for draft in self._drafts:
                    draft.retract()
            (_finish if keep else _discard)(self._drafts)

    @property
    def _is_open(self) -> bool:
        return self._pid == os.getpid() and self._ending.still_active()

    def _publish_if_kept_by_pool(self) -> None:
        """A Pool ends its workers with SIGTERM, so a writer that is kept from task to task is never closed."""
        if self._pool_task is None or not self._pool_task.is_over():
            return
        self._pool_task = None
        if self._drafts[0].is_pending:
            try:
                for draft in self._drafts:
                    if draft.old:
                        draft.keep_old()
            except OSError:  # The old files cannot be kept, so they are replaced only on closing.
                return
            _publish(self._drafts)

    def _append(self, draft: Draft, data: bytes) -> None:
        if draft.file.closed:
            raise FileError(f"cannot write to {draft.path!r}: an earlier write failed, or the program is ending.")
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[draft.file.write(rest) :]
        except OSError as error:
            with contextlib.suppress(OSError):  # A file that is in place must end with a whole record.
                draft.file.truncate(draft.file.tell() - (len(data) - len(rest)))
            self._ending.cancel()
            _discard(self._drafts)
            raise failure("write to", draft.path, error) from None


#: The latest writer that is to replace each file, by the file's device and inode.
_writers: "weakref.WeakValueDictionary[tuple[int, int], RecordWriter]" = weakref.WeakValueDictionary()


def _publish_unclosed(path: Path) -> None:
    if _writers and os.path.exists(_local(path)):
        file = os.stat(_local(path))
        if (writer := _writers.pop((file.st_dev, file.st_ino), None)) and writer._is_open:
            _publish(writer._drafts)


def _publish(drafts: list[Draft]) -> None:
    with naming_faults("save", drafts[0].path):
        for draft in drafts:
            draft.sync()
        publish(drafts)


def _finish(drafts: list[Draft]) -> None:
    try:
        _publish(drafts)
        for draft in drafts:
            draft.drop_old()
    finally:
        _discard(drafts)


def _rescue(drafts: list[Draft]) -> None:
    """Finish for a writer that was dropped, perhaps after its folder was deleted."""
    (_discard if drafts[0].is_gone else _finish)(drafts)


def _abandon(drafts: list[Draft]) -> bool:
    is_old_file_left = drafts[0].is_pending
    _discard(drafts)
    return is_old_file_left


def _discard(drafts: list[Draft]) -> None:
    for draft in drafts:
        draft.discard()


def framed(record: bytes) -> bytes:
    """Return a record as a file holds it."""
    if len(record) >> _LENGTH_BITS:
        raise FormatError(f"a record must be smaller than 512 MiB, but this one has {len(record)} bytes.")
    pieces: list[bytes] = []
    start, found = 0, record.find(_MAGIC)
    while found >= 0:
        if found % 4 == 0:
            pieces.append(_HEAD.pack(_MAGIC, (_MIDDLE if pieces else _FIRST) << _LENGTH_BITS | found - start))
            pieces.append(record[start:found])
            start = found + 4
        found = record.find(_MAGIC, found + 1)
    head = _HEAD.pack(_MAGIC, (_LAST if pieces else _WHOLE) << _LENGTH_BITS | len(record) - start)
    return b"".join([*pieces, head, record[start:], bytes(-len(record) % 4)])


class RecordFile:
    """A file of records. It has no position, so threads and forked processes can share it. It closes when dropped."""

    def __init__(self, path: Path) -> None:
        if _is_pipe(path):
            raise FileError(f"{os.fspath(path)!r} is a pipe, which only MXRecordIO can read: once, and in order.")
        self._open(path)

    def _open(self, path: Path) -> None:
        self.path = os.fspath(path)
        with naming_faults("open", path):
            _publish_unclosed(path)
            self._file = open_latest(_local(path))
        self.close = weakref.finalize(self, self._file.close)
        self.close.atexit = False  # Threads may still be reading then.
        self.size = os.fstat(self._file.fileno()).st_size

    def read(self, offset: int) -> tuple[bytes | None, int]:
        """Return the record at an offset, or None at the end of the file, and the offset of the next."""
        window = self._bytes(offset, _PEEKED)
        if (length := self._whole_length(window, 0, offset)) is not None:
            stop = _HEAD.size + length
            record = window[_HEAD.size : stop] if stop <= len(window) else self._bytes(offset + _HEAD.size, length)
            return record, offset + stop + -length % 4
        parts, end = self._parts(offset)
        return _MAGIC.join([self._bytes(*part) for part in parts]) if parts else None, end

    def record(self, offset: int) -> bytes:
        """Return the record at an offset at which there must be one."""
        if (record := self.read(offset)[0]) is None:
            raise self._damage(offset, "the file ends before that. It is cut short, or the index is another file's.")
        return record

    def offsets(self, start: int, stop: int) -> Iterator[int]:
        """Yield the offsets of the records that begin between any two positions."""
        offset = self._next_record(start, stop) if start else 0
        window, base = b"", 0
        while offset < stop and offset < self.size:
            if offset + _HEAD.size > base + len(window):
                window, base = self._bytes(offset, _PEEKED), offset
            length = self._whole_length(window, offset - base, offset)
            end = self._parts(offset)[1] if length is None else offset + _HEAD.size + length + -length % 4
            yield offset
            offset = max(end, offset + _HEAD.size)

    def _whole_length(self, window: bytes, at: int, offset: int) -> int | None:
        """Return the length of the record at `window[at:]`, if it is sound and of one part. `_parts` sees to others."""
        if at + _HEAD.size > len(window):
            return None
        magic, length = _HEAD.unpack_from(window, at)
        fits = length < 1 << _LENGTH_BITS and offset + _HEAD.size + length + -length % 4 <= self.size
        return length if fits and magic == _MAGIC else None

    def _next_record(self, start: int, stop: int) -> int:
        for base in range(start + -start % 4, stop, _SCANNED):
            window = self._bytes(base, _SCANNED + 4)
            words = np.frombuffer(window, "<u4", len(window) // 4)
            begins = (words[:-1] == int.from_bytes(_MAGIC, "little")) & (words[1:] >> _LENGTH_BITS <= _FIRST)
            if begins.any():
                return base + 4 * int(begins.argmax())
        return stop

    def _parts(self, offset: int) -> tuple[list[tuple[int, int]], int]:
        """Return where each part of a record lies. No length is believed until the file is known to hold it."""
        parts: list[tuple[int, int]] = []
        position = offset
        while head := self._bytes(position, _HEAD.size):
            if head[:4] != _MAGIC[: len(head)]:
                cause = "no record starts there. The file is damaged, or the index is another file's."
                if not position:
                    cause = f"it is not a RecordIO file.{guess_contents(self._bytes(0, 64))}"
                raise self._damage(position, cause)
            if len(head) < _HEAD.size:
                raise self._damage(position, "the file is cut short.")
            kind, length = divmod(_HEAD.unpack(head)[1], 1 << _LENGTH_BITS)
            if kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                raise self._damage(position, "the parts of a record are out of order.")
            parts.append((position + _HEAD.size, length))
            position += _HEAD.size + length + -length % 4
            if position > self.size:
                self.size = self._grown(position)
                if position > self.size:
                    raise self._damage(offset, f"a record of {length} bytes is cut short by the end of the file.")
            if kind in (_WHOLE, _LAST):
                return parts, position
        if parts:
            raise self._damage(offset, "the file ends before the record's last part.")
        return parts, position

    def _grown(self, wanted: int) -> int:
        """Return the present size, since a file may be read while it is written."""
        return os.fstat(self._file.fileno()).st_size

    def _bytes(self, offset: int, count: int) -> bytes:
        try:
            return host.read_at(self._file.fileno(), count, offset)
        except OSError as error:
            raise failure("read", self.path, error) from None

    def _damage(self, offset: int, cause: str) -> FormatError:
        return FormatError(f"{self.path!r}, byte {offset}: {cause}")


class _RecordPipe(RecordFile):
    """Records that arrive through a pipe. A read waits for no more than its own record."""

    def __init__(self, path: Path) -> None:
        self._open(path)
        #: What has arrived of the next record, and where that starts.
        self._arrived, self._start = bytearray(), 0
        self.size, self._pid = 0, os.getpid()

    def read(self, offset: int) -> tuple[bytes | None, int]:
        """Return the next record, or None once the writer has closed the pipe, and the offset after it."""
        if offset != self._start or self._pid != os.getpid():
            raise FileError(
                f"{self.path!r} is a pipe, which can be read only in order, and by the process that opened it."
            )
        parts, end = self._parts(offset)
        record = _MAGIC.join([self._bytes(*part) for part in parts]) if parts else None
        self._arrived, self._start = self._arrived[end - offset :], end
        return record, end

    def _grown(self, wanted: int) -> int:
        with naming_faults("read", self.path):
            self._arrived += read_at_most(self._file, max(wanted - self._start - len(self._arrived), 0))
        return self._start + len(self._arrived)

    def _bytes(self, offset: int, count: int) -> bytes:
        self._grown(offset + count)
        return bytes(self._arrived[offset - self._start : offset - self._start + count])


def open_in_order(path: Path) -> RecordFile:
    """Open a file or a pipe, for a reader that starts at the first record."""
    return _RecordPipe(path) if _is_pipe(path) else RecordFile(path)


def is_record_file(path: Path) -> bool:
    """Whether a file begins with a record."""
    with naming_faults("read", path), open(_local(path), "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _is_pipe(path: Path) -> bool:
    with naming_faults("open", path):
        return pathlib.Path(_local(path)).is_fifo()


def read_index(path: Path, key_type: Callable[[str], Any] = int) -> Iterator[tuple[Any, int]]:
    """Yield the key and the offset on each line of an index."""
    for line in lines_of(path, comments=key_type is int):
        if line.text[0] == "#" and "\t" not in line.text:  # With a tab, it is a key of text.
            continue
        try:
            key, offset = _index_entry(line.text, key_type)
        except ValueError:
            raise line.fault(f"expected a key, a tab and an offset, but found {line.text!r:.60}.") from None
        if not 0 <= offset < 2**62:
            raise line.fault(f"{offset} is not an offset in a file.")
        yield key, offset


def index_of(file: RecordFile, path: Path, key_type: Callable[[str], Any] = int) -> Iterator[tuple[Any, int]]:
    """Like `read_index`, for a file's own index. An empty one would pass for a data set without samples."""
    entries = read_index(path, key_type)
    if (first := next(entries, None)) is not None:
        yield first
        yield from entries
    elif file.size:
        advice = "Write the index again, or read the records in order without it."
        raise FormatError(f"the index {os.fspath(path)!r} is empty, but {file.path!r} is not. {advice}")
    else:
        warnings.warn(f"{file.path!r} and its index {os.fspath(path)!r} are empty.", stacklevel=1)


def _index_entry(text: str, key_type: Callable[[str], Any]) -> tuple[Any, int]:
    if key_type is int:  # Some tools add a column of sizes. A `.lst` file, which starts alike, ends in a path.
        key, offset, *_ = map(int, text.partition("#")[0].replace(",", " ").replace(";", " ").split())
        return key, offset
    name, position, *_ = text.split("\t") if "\t" in text else text.rsplit(maxsplit=1)
    return key_type(name), int(position)


class Header(NamedTuple):
    """What stands before a record's payload. `flag` is the number of labels if `label` is an array, and else 0."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Header, payload: bytes) -> bytes:
    """Join a header and a payload into a record."""
    labels = np.asarray(header.label, "<f4")
    try:
        if labels.ndim == 0:
            return _LABELS.pack(0, labels.item(), header.id, header.id2) + payload
        return _LABELS.pack(labels.size, 0, header.id, header.id2) + labels.tobytes() + payload
    except struct.error:
        raise ValueError(f"id and id2 must be integers from 0 up, not {header.id!r} and {header.id2!r}.") from None


def unpack(record: bytes) -> tuple[Header, bytes]:
    """Split a record into its header and its payload."""
    if len(record) < _LABELS.size:
        raise FormatError(f"a record of {len(record)} bytes is too short for a header. Was it made by recordio.pack?")
    count, label, first_id, second_id = _LABELS.unpack_from(record)
    start = _LABELS.size + 4 * count
    if start > len(record):
        raise FormatError(f"a record of {len(record)} bytes cannot hold {count} labels. Was it made by recordio.pack?")
    if count:
        label = np.frombuffer(record, "<f4", count, _LABELS.size).copy()
    return Header(count, label, first_id, second_id), record[start:]
