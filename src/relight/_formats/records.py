"""RecordIO: records of any bytes, one after another, and a text index of where they start.

Each part of a record is a magic number, a word that holds its kind and length, and its bytes, padded
to a multiple of four. A record is cut into parts wherever it holds the magic number at such a multiple,
so that a reader can start anywhere and find the next record.
"""

import os
import struct
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from relight._core.errors import FormatError
from relight._formats.files import FileError, Path, _local, guess_contents
from relight._formats.text import lines_of

_MAGIC = struct.pack("<I", 0xCED7230A)
_HEAD = struct.Struct("<4sI")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LABELS = struct.Struct("<IfQQ")
_SCANNED = 1 << 16


class _OpenFile:
    """A file without a buffer, so that a forked process has nothing to write twice. It closes when dropped."""

    def __init__(self, path: Path, mode: str) -> None:
        self.path = os.fspath(path)
        try:
            self._file = open(_local(path), mode, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._failure("open", error) from None
        self.close = weakref.finalize(self, self._file.close)
        self.close.atexit = False  # Threads may still be reading then.

    def _failure(self, action: str, error: OSError) -> FileError:
        return FileError(f"cannot {action} {self.path!r}: {error.strerror or error}.")


class Appender(_OpenFile):
    """A new file. What has been appended can be read at once."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "wb")
        self.size = 0

    def append(self, data: bytes) -> None:
        """Write at the end."""
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise self._failure("write to", error) from None
        self.size += len(data)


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


class RecordFile(_OpenFile):
    """A file of records. It has no position, so threads and forked processes can share it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "rb")
        self.size = os.fstat(self._file.fileno()).st_size

    def read(self, offset: int) -> tuple[bytes | None, int]:
        """Return the record at an offset, or None at the end of the file, and the offset of the next."""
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
        while offset < min(stop, self.size):
            end = self._parts(offset)[1]
            yield offset
            offset = max(end, offset + _HEAD.size)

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
                stranger = f"it is not a RecordIO file.{guess_contents(self._bytes(0, 64))}"
                raise self._damage(position, cause if position else stranger)
            if len(head) < _HEAD.size:
                raise self._damage(position, "the file is cut short.")
            kind, length = divmod(_HEAD.unpack(head)[1], 1 << _LENGTH_BITS)
            if kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                raise self._damage(position, "the parts of a record are out of order.")
            parts.append((position + _HEAD.size, length))
            position += _HEAD.size + length + -length % 4
            if position > self.size:
                self.size = os.fstat(self._file.fileno()).st_size  # It may have grown.
                if position > self.size:
                    raise self._damage(offset, f"a record of {length} bytes is cut short by the end of the file.")
            if kind in (_WHOLE, _LAST):
                return parts, position
        if parts:
            raise self._damage(offset, "the file ends before the record's last part.")
        return parts, position

    def _bytes(self, offset: int, count: int) -> bytes:
        try:
            return os.pread(self._file.fileno(), count, offset)
        except OSError as error:
            raise self._failure("read", error) from None

    def _damage(self, offset: int, cause: str) -> FormatError:
        return FormatError(f"{self.path!r}, byte {offset}: {cause}")


def read_index(path: Path, key_type: Callable[[str], Any] = int) -> Iterator[tuple[Any, int]]:
    """Yield the key and the offset on each line of an index."""
    for line in lines_of(path, comments=key_type is int):
        fields = line.text.split("\t" if "\t" in line.text else None)
        try:
            key, offset = key_type(fields[0]), int(fields[1])
        except (ValueError, IndexError):
            raise line.fault(f"expected a key, a tab and an offset, but found {line.text!r:.60}.") from None
        if not 0 <= offset < 2**62:
            raise line.fault(f"{offset} is not an offset in a file.")
        yield key, offset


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
