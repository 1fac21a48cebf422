"""Files of records, which keep a data set in one piece, and the headers that label an image in a record."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from mxnet._errors import ValueAssertionError
from relight._engine.formats import Header as IRHeader
from relight._engine.formats import Path
from relight._engine.formats import images as _images
from relight._engine.formats import records as _records

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]


class MXRecordIO:
    """Reads (`flag="r"`) or writes (`"w"`) the records of a file, or of a named pipe, in order.

    A new file gets each record as it is written. An older file is replaced when the writer is closed or dropped, or
    when this process opens that file. Pickling a writer closes it, and the copy carries on after its records.
    """

    def __init__(self, uri: Path, flag: str) -> None:
        self.uri, self.flag, self.is_open = os.fspath(uri), flag, False
        self.open()

    def open(self) -> None:
        """Open the file at its beginning. For writing, that starts a new one."""
        if self.flag not in ("r", "w"):
            raise ValueError(f"flag must be 'r' or 'w', not {self.flag!r}.")
        self.writable = self.flag == "w"
        self._file: Any = self._new_writer() if self.writable else self._new_reader()
        self._position, self.is_open = 0, True
        self.pid: int | None = os.getpid()

    def close(self) -> None:
        """Close the file, if it is open."""
        if self.is_open:
            self.is_open, self.pid = False, None
            if self._file is not None:
                self._file.close()

    def reset(self) -> None:
        """Close the file and open it again."""
        self.close()
        self.open()

    def write(self, buf: bytes) -> None:
        """Add a record."""
        if not isinstance(buf, bytes | bytearray | memoryview):
            raise TypeError(f"a record must be bytes, not {type(buf).__name__}.")
        self._opened_for("w").write(bytes(buf))

    def read(self) -> bytes | None:
        """Return the next record, or None at the end."""
        record, self._position = self._opened_for("r").read(self._position)
        return record

    @property
    def handle(self) -> Self:
        """What programs pass to the functions of `mx.base._LIB` that tell and move the position."""
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        if kind is not None and self.writable and self._file is not None:
            self._file.close(keep=False)  # Half a data set must not replace a whole one.
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"_file": None}
        if self.writable:
            self.close()
        return state

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.__dict__.update({"_position": 0, "_file": None} | saved)
        if self.is_open and not self.writable:
            self._file = _records.RecordFile(self.uri)

    def _resume(self) -> None:
        """Start a copy's file with the records so far. It waits for a write, so that an idle copy replaces nothing."""
        earlier = _records.RecordFile(self.uri)
        self.open()
        for offset in earlier.offsets(0, earlier.size):
            self._file.write(earlier.record(offset))
        earlier.close()

    def _new_reader(self) -> _records.RecordFile:
        return _records.open_in_order(self.uri)

    def _new_writer(self) -> _records.RecordWriter:
        return _records.RecordWriter(self.uri)

    def _tell(self) -> int:
        return self._opened_for("w").size if self.writable else self._position

    def _opened_for(self, flag: str) -> Any:
        if not self.is_open or flag != self.flag:
            state = f"was opened with {self.flag!r}" if self.is_open else "is closed"
            raise ValueAssertionError(f"cannot {'read' if flag == 'r' else 'write to'} {self.uri!r}, which {state}.")
        if self._file is None:
            self._resume()
        if self.writable and self.pid != os.getpid():
            raise RuntimeError(f"only the process that opened {self.uri!r} can write to it.")
        return self._file


class MXIndexedRecordIO(MXRecordIO):
    """Reads or writes records by key. `keys` lists them, and `idx` maps each to its offset in the file."""

    def __init__(self, idx_path: Path, uri: Path, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path, self.key_type = idx_path, key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        """Open the file and its index. For writing, that starts new ones."""
        self.idx: dict[Any, int] = {}
        self.keys: list[Any] = []
        super().open()
        if not self.writable:
            for key, offset in _records.index_of(self._file, self.idx_path, self.key_type):
                self._remember(key, offset)
            if repeats := len(self.keys) - len(self.idx):
                fault = f"{repeats} of its keys came before, and only the last record of each key can be read."
                warnings.warn(f"{os.fspath(self.idx_path)!r}: {fault}", stacklevel=1)

    def seek(self, idx: Any) -> None:
        """Make the record with this key the next to be read."""
        self._position = self._offset(idx)

    def tell(self) -> int:
        """Return the offset at which the next record will be written or read."""
        return self._tell()

    def read_idx(self, idx: Any) -> bytes:
        """Return the record with this key. Several threads or processes may do so at once."""
        offset = self._offset(idx)
        record, self._position = self._file.read(offset)
        return self._file.record(offset) if record is None else record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Add a record under a key."""
        key, offset = self.key_type(idx), self.tell()
        if set(str(key)) & set("\t\r\n"):
            raise ValueError(f"a key cannot hold a tab or a line end, as {key!r} does.")
        self.write(buf)
        self._file.index(str(key), offset)
        self._remember(key, offset)

    def _new_reader(self) -> _records.RecordFile:
        return _records.RecordFile(self.uri)

    def _new_writer(self) -> _records.RecordWriter:
        return _records.RecordWriter(self.uri, self.idx_path)

    def _resume(self) -> None:
        entries = list(_records.read_index(self.idx_path, self.key_type))
        super()._resume()
        for key, offset in entries:
            self._file.index(str(key), offset)
            self._remember(key, offset)

    def _remember(self, key: Any, offset: int) -> None:
        self.keys.append(key)
        self.idx[key] = offset

    def _offset(self, key: Any) -> int:
        self._opened_for("r")
        if key not in self.idx:
            raise KeyError(f"{os.fspath(self.idx_path)!r} has no key {key!r}.")
        return self.idx[key]


def pack(header: Sequence[Any], s: bytes) -> bytes:
    """Make a record of `(flag, label, id, id2)` and a payload. The label is a number, or an array of them."""
    return _records.pack(IRHeader(*header), s)


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """Return a record's header and payload."""
    return _records.unpack(s)


def pack_img(header: Sequence[Any], img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """Make a record of a header and a NumPy image in OpenCV's order, BGR. For PNG, `quality` is from 0 to 9."""
    return pack(header, _images.encode(np.asarray(img), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Any]:
    """Return a record's header, and its image as NumPy BGR: in colour (1), grey (0) or as it was stored (-1)."""
    header, payload = unpack(s)
    return header, _images.decode_with_flags(payload, iscolor)
