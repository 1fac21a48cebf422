"""Copying a whole draft over a file that a rename cannot, or must not, replace.

The file's first bytes become the draft's name before any others change, and get their new values last. So a copy that
was killed is never misread as a mixture of old and new, and it tells a reader where the whole contents are.
"""

import contextlib
import errno
import os
import stat

from relight._core.system import host
from relight._formats.saving import hidden

_PIECE = 1 << 24


def is_shared(file: os.stat_result) -> bool:
    """Whether a save is likely to be read through another name or a handle, which a rename would bypass.

    That is so for a temporary file, which is empty at first, and which this process or its parent has open for writing.
    Handles that only read do not count: their readers are better off with the old contents whole.
    """
    return file.st_nlink > 1 or not file.st_size or host.is_open_for_writing(file)


def sync(handle: int) -> None:
    """Put what was written on the disk, which is when some disks first turn out to be full."""
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Pipes and some mounts have nothing to sync.
            raise


class Overwrite:
    """The copy of the draft `name` from one handle to another. Until `finish`, it can be undone."""

    def __init__(self, name: str, source: int, target: int) -> None:
        self._source, self.target = source, target
        self._size, self._old_size = os.fstat(source).st_size, os.fstat(target).st_size
        mark = f"{name}\n".encode()
        # Contents that are shorter than the mark take a single write anyway.
        self._mark = mark if len(mark) <= self._size else b""
        self._start = min(len(mark), self._size)
        self._old_start = host.read_at(target, len(self._mark), 0)

    def begin(self) -> None:
        """Mark the file, and reserve its room, so that a full disk is found while the old contents can be restored."""
        self._write(self._mark, 0)
        if self._mark and self._size > self._old_size:
            try:
                host.reserve(self.target, self._old_size, self._size - self._old_size)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise

    def undo(self) -> None:
        """Restore the old contents."""
        os.ftruncate(self.target, self._old_size)
        self._write(self._old_start, 0)

    def finish(self) -> None:
        """Copy the contents. This may be repeated after an interruption."""
        sync(self.target)
        self._copy(self._start, self._size)
        if self._mark:
            os.ftruncate(self.target, self._size)
            sync(self.target)
        self._copy(0, self._start)
        os.ftruncate(self.target, self._size)
        sync(self.target)

    def _copy(self, position: int, end: int) -> None:
        while position < end:
            if not (piece := host.read_at(self._source, min(_PIECE, end - position), position)):
                raise OSError(errno.EIO, "its draft was cut short by another program")
            position += self._write(piece, position)

    def _write(self, data: bytes, position: int) -> int:
        os.lseek(self.target, position, os.SEEK_SET)
        return os.write(self.target, data)


def unfinished_copy(handle: int, path: str) -> str | None:
    """Return the draft that was being copied over an open file when its save stopped, if there is one."""
    file = os.fstat(handle)
    if not stat.S_ISREG(file.st_mode):  # A pipe cannot be read twice.
        return None
    name = host.read_at(handle, 64, 0).partition(b"\n")[0].decode("latin-1")
    if hidden.NAME.fullmatch(name):
        for folder in os.path.dirname(hidden.followed(path)), *hidden.spare_folders():
            with contextlib.suppress(OSError):
                status = os.lstat(draft := os.path.join(folder, name))
                # Anyone can put a file in a temporary folder.
                if stat.S_ISREG(status.st_mode) and status.st_uid in (host.user_id(), file.st_uid):
                    return draft
    return None
