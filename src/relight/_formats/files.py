"""Opening files so that faults name the file, and saving so that a failure loses nothing."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from typing import BinaryIO

from relight._core.errors import MXNetError

Path = str | os.PathLike[str]


class FileError(MXNetError, OSError):
    """A file that cannot be opened, read or written."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """Open a file. Any `MXNetError` in the block gains the file's name."""
    try:
        with open(_local(path), "rb") as file:
            yield file
    except MXNetError as error:
        raise type(error)(f"cannot load {os.fspath(path)!r}: {error}") from None
    except OSError as error:
        raise FileError(f"cannot load {os.fspath(path)!r}: {error.strerror or error}.") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file whose contents replace `path` at once, and only if the block succeeds.

    The old file's permissions are kept, and a symbolic link is followed.
    """
    try:
        target = os.path.realpath(_local(path))
        if os.path.exists(target) and not os.path.isfile(target):  # A pipe or a device cannot be replaced.
            with open(target, "wb") as file:
                yield file
            return
        draft = os.path.join(os.path.dirname(target), f".relight-{secrets.token_hex(8)}.tmp")
        try:
            with open(draft, "xb") as file:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)
    except MXNetError:  # It has its own message, even if it is an OSError too.
        raise
    except OSError as error:
        raise FileError(f"cannot save {os.fspath(path)!r}: {error.strerror or error}.") from None


def guess_contents(start: bytes) -> str:
    """Return a sentence on what a file of the wrong kind seems to be, or nothing."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    signs = {
        b"<": "a web page; the download may have failed",
        b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
        b"{": "JSON",
        b"pk\x03\x04": "a zip archive; unpack it first",
        b"\x1f\x8b": "compressed with gzip; unpack it first",
        b"\x12\x01\0\0": "an array file",
    }
    return next((f" It seems to be {kind}." for sign, kind in signs.items() if text.startswith(sign)), "")


def _local(path: Path) -> str:
    name = os.fspath(path).removeprefix("file://")
    if name.startswith(("s3://", "hdfs://", "viewfs://", "http://", "https://")):
        raise OSError("only local files are supported")
    return name
