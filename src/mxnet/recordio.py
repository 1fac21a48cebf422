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
    """Reads or writes a RecordIO file (`.rec`), which is a sequence of byte strings, in order.

    A new file gets each record as it is written. An older file is replaced when the writer is closed or dropped, or
    when this process opens that file. Pickling a writer closes it, and the copy carries on after its records.

    Args:
        uri: The path of the file, or of a named pipe.
        flag: `"r"` to read, or `"w"` to write.

    Example:
        >>> import mxnet as mx
        >>> with mx.recordio.MXRecordIO("notes.rec", "w") as writer:
        ...     writer.write(b"only one")
        >>> with mx.recordio.MXRecordIO("notes.rec", "r") as reader:
        ...     reader.read(), reader.read()
        (b'only one', None)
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
    """Reads or writes a RecordIO file together with an index, so that records can be read by key in any order.

    The attribute `keys` lists the keys, and `idx` maps each to its record's offset in the file.

    Args:
        idx_path: The path of the index (`.idx`).
        uri: The path of the records (`.rec`).
        flag: `"r"` to read, or `"w"` to write.
        key_type: Makes a key from its text in the index.

    Example:
        >>> import mxnet as mx
        >>> with mx.recordio.MXIndexedRecordIO("pets.idx", "pets.rec", "w") as writer:
        ...     writer.write_idx(10, b"cat")
        ...     writer.write_idx(20, b"dog")
        >>> with mx.recordio.MXIndexedRecordIO("pets.idx", "pets.rec", "r") as reader:
        ...     reader.keys, reader.read_idx(20)
        ([10, 20], b'dog')
    """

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
    """Put a header with a label before some bytes, to make a record. `unpack` separates them again.

    Args:
        header: An `IRHeader`, or a tuple `(flag, label, id, id2)`. The label is a number, or an array of numbers. Pass
            0 for `flag`, which is set to the length of such an array. The two ids are integers of your choice.
        s: The payload, such as the contents of a JPEG file.

    Returns:
        The record, as bytes for `MXRecordIO.write`.

    Example:
        >>> import mxnet as mx
        >>> header, payload = mx.recordio.unpack(mx.recordio.pack((0, 3, 17, 0), b"pixels"))
        >>> header.label, header.id, payload
        (3.0, 17, b'pixels')
    """
    return _records.pack(IRHeader(*header), s)


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """Return a record's header and payload."""
    return _records.unpack(s)


def pack_img(header: Sequence[Any], img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """Encode an image, and put a header with a label before it, to make a record.

    Args:
        header: An `IRHeader`, or a tuple `(flag, label, id, id2)`. The label is a number, or an array of numbers. Pass
            0 for `flag`, which is set to the length of such an array. The two ids are integers of your choice.
        img: A uint8 NumPy array `(height, width, channels)`, in OpenCV's order of channels, BGR.
        quality: For JPEG, the quality, up to 100. For PNG, the level of compression, from 0 to 9.
        img_fmt: `".jpg"` or `".png"`.

    Returns:
        The record, as bytes for `MXRecordIO.write`.

    Example:
        >>> import numpy as np
        >>> import mxnet as mx
        >>> record = mx.recordio.pack_img((0, [1, 2], 0, 0), np.zeros((4, 6, 3), np.uint8))
        >>> print(mx.recordio.unpack(record)[0].label)
        [1. 2.]
    """
    return pack(header, _images.encode(np.asarray(img), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Any]:
    """Split a record into its header and its image, and decode the image.

    Args:
        s: The record's bytes.
        iscolor: 1 for colour, 0 for grey, or -1 for the channels that were stored.

    Returns:
        An `IRHeader`, and a NumPy array. A colour image is `(height, width, channels)` in OpenCV's order, BGR.

    Example:
        >>> import numpy as np
        >>> import mxnet as mx
        >>> record = mx.recordio.pack_img((0, 7, 0, 0), np.zeros((4, 6, 3), np.uint8))
        >>> header, pixels = mx.recordio.unpack_img(record)
        >>> header.label, pixels.shape
        (7.0, (4, 6, 3))
    """
    header, payload = unpack(s)
    return header, _images.decode_with_flags(payload, iscolor)
