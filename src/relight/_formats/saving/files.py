"""Opening files so that faults name the file, and saving so that a failure loses nothing."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from contextvars import ContextVar
from typing import IO, BinaryIO

from relight._core.system import host
from relight._core.types.errors import MXNetError
from relight._formats.saving.drafts import Draft, publish
from relight._formats.saving.handovers import open_latest

Path = str | os.PathLike[str]

_SIGNS = {
    b"<": "a web page; the download may have failed",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    b"{": "JSON",
    b"pk\x03\x04": "a zip archive; unpack it first",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"bzh": "compressed with bzip2; unpack it first",
    b"\xfd7zxz": "compressed with xz; unpack it first",
    b"\x12\x01\0\0": "an array file",
    b"#\xd7\xce": "a RecordIO file",
    b"\x93numpy": "a NumPy file",
    b"\x89hdf": "an HDF5 file",
    b".relight-": "left by a save that was killed; its first line names the hidden file that had the contents",
    bytes(16): "blank; the download or the copy may have been interrupted",
}
#: The drafts that wait for the end of `saving_together`.
_waiting: ContextVar[list[Draft] | None] = ContextVar("waiting", default=None)


class FileError(MXNetError, OSError):
    """A file that cannot be opened, read or written."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """Open a file. Any `MXNetError` in the block gains the file's name."""
    try:
        with open_latest(_local(path)) as file, _unchanged(file):
            yield file
    except MXNetError as error:
        raise type(error)(f"cannot load {os.fspath(path)!r}: {error}") from None
    except OSError as error:
        raise failure("load", path, error) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file whose contents replace `path` at once, and only if the block succeeds.

    The old file's permissions are kept, and a symbolic link is followed.
    """
    with saving_together() as waiting, naming_faults("save", path):
        draft = Draft(_local(path))
        try:
            yield draft.file
            draft.sync()
            draft.file.close()
            waiting.append(draft)
        except BaseException:
            draft.discard()
            raise


@contextlib.contextmanager
def saving_together() -> Iterator[list[Draft]]:
    """Hold back the files that this thread saves in the block, and replace none unless all are whole."""
    if (waiting := _waiting.get()) is not None:
        yield waiting
        return
    waiting = []
    outside = _waiting.set(waiting)
    try:
        yield waiting
        with naming_faults("save", " and ".join(draft.path for draft in waiting)):
            publish(waiting)
    finally:
        _waiting.reset(outside)
        for draft in waiting:
            draft.discard()


@contextlib.contextmanager
def naming_faults(action: str, path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into one that says what could not be done."""
    try:
        yield
    except MXNetError:  # It has its own message, even if it is an OSError too.
        raise
    except OSError as error:
        raise failure(action, path, error) from None


def failure(action: str, path: Path, cause: OSError) -> FileError:
    """Return the error for what could not be done to a file."""
    error = FileError(f"cannot {action} {os.fspath(path)!r}: {cause.strerror or cause}.")
    error.errno = cause.errno
    return error


def guess_contents(start: bytes) -> str:
    """Return a sentence on what a file of the wrong kind seems to be, or nothing."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((f" It seems to be {kind}." for sign, kind in _SIGNS.items() if text.startswith(sign)), "")


def most_unpacked(size: int) -> int:
    """Return how many bytes a compressed file of some size may unpack to. Real data shrinks far less."""
    return (64 << 20) + 100 * size


def read_at_most(file: IO[bytes] | io.BufferedIOBase, limit: int) -> bytes:
    """Read in pieces, so that a size which is merely claimed allocates nothing."""
    found = io.BytesIO()
    while piece := file.read(min(1 << 24, limit - found.tell())):
        found.write(piece)
    return found.getvalue()


@contextlib.contextmanager
def _unchanged(file: BinaryIO) -> Iterator[None]:
    """Where no rename can replace an open file, a save overwrites it. What was read meanwhile may be a mixture."""
    if host.REPLACES_OPEN_FILES or not stat.S_ISREG((before := os.fstat(file.fileno())).st_mode):
        yield
        return
    with io.FileIO(os.dup(file.fileno())) as own:  # The block may close the file.
        yield
        after = os.fstat(own.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise OSError("it was overwritten while it was being read")


def _local(path: Path) -> str:
    name = os.fsdecode(path).removeprefix("file://")
    if name.startswith(("s3://", "hdfs://", "viewfs://", "http://", "https://")):
        raise OSError("only local files are supported")
    if "\0" in name:
        raise OSError("a path cannot hold a null character")
    return name
