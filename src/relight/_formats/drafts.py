"""Drafts: hidden files that take the place of others once they are whole. Faults here are plain `OSError`s."""

import contextlib
import errno
import os
import secrets
import stat
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO


class Draft:
    """The next contents of a file, written beside it. They get its permissions, and a symbolic link is followed."""

    def __init__(self, path: str, buffering: int = -1) -> None:
        self.path, self.target = path, os.path.realpath(path)
        #: Where the contents are, until they are published or discarded.
        self._hidden: str | None = None
        try:
            old = os.stat(path)
        except FileNotFoundError:
            old = None
        if old and not stat.S_ISREG(old.st_mode):  # A pipe or a device cannot be replaced.
            self.file: BinaryIO = open(path, "wb", buffering)  # noqa: SIM115
            return
        if old and not os.access(path, os.W_OK):  # Renaming would get round the protection.
            raise PermissionError(errno.EACCES, "the file is write-protected")
        hidden = os.path.join(os.path.dirname(self.target), f".relight-{secrets.token_hex(8)}.tmp")
        mode = stat.S_IMODE(old.st_mode) if old else 0o666
        self.file = open(os.open(hidden, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb", buffering)  # noqa: SIM115
        self._hidden = hidden
        if old:
            # Only root may give a file away, and some file systems have no owners or modes at all.
            for owners in (-1, old.st_gid), (old.st_uid, -1):
                with contextlib.suppress(OSError):
                    os.fchown(self.file.fileno(), *owners)
            with contextlib.suppress(OSError):
                os.fchmod(self.file.fileno(), mode)

    def sync(self) -> None:
        """Put what was written on the disk, which is when some disks first turn out to be full."""
        self.file.flush()
        try:
            os.fsync(self.file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Pipes and some mounts have nothing to sync.
                raise

    def discard(self) -> None:
        """Close the file, and delete it unless it was published."""
        with contextlib.suppress(OSError):
            self.file.close()
        if self._hidden is not None:
            with contextlib.suppress(OSError):
                os.unlink(self._hidden)
            self._hidden = None

    @property
    def is_hidden(self) -> bool:
        """Whether it still waits to be published."""
        return self._hidden is not None and os.path.exists(self._hidden)

    def _rename(self) -> None:
        if self._hidden is not None:
            os.replace(self._hidden, self.target)
            self._hidden = None


def publish(drafts: Sequence[Draft]) -> None:
    """Put drafts that have been synced in place, in order, with nothing slow between the first and the last."""
    with contextlib.ExitStack() as held:
        # A rename that had to free a large file would take long. A file that is open is freed on closing.
        for draft in drafts[:-1]:
            with contextlib.suppress(OSError):
                held.callback(os.close, os.open(draft.target, os.O_RDONLY | os.O_NONBLOCK))
        try:
            for draft in drafts:
                draft._rename()
        except (KeyboardInterrupt, SystemExit):  # Stopping now would leave some files old and some new.
            for draft in drafts:
                if draft.is_hidden:
                    draft._rename()
            raise


def unless_closed(
    writer: object, path: str, save: Callable[[], None], abandon: Callable[[], None] = lambda: None
) -> Any:
    """See to a writer that its program never closes. Return a handle, whose `cancel` is for when it does.

    `save` is called when the writer is dropped or the process ends, and never in a forked copy. But if an exception
    is ending the process, the writer may have got only halfway, so `abandon` is called rather than replace `path`.
    """
    from multiprocessing import util  # Unlike `weakref.finalize`, its finalizers also run when a worker ends.

    earlier = getattr(sys, "last_value", None)

    def finish() -> None:
        is_uncaught = getattr(sys, "last_value", None) is not earlier and not hasattr(sys, "ps1")
        is_failing = is_uncaught or not isinstance(sys.exception(), SystemExit | None)
        if util.is_exiting() and is_failing and os.path.isfile(path):
            abandon()
            warnings.warn(f"{path!r} is left as it was, since the program failed before closing it.", stacklevel=1)
        else:
            save()

    return util.Finalize(writer, finish, exitpriority=0)
