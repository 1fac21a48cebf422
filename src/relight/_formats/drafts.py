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

from relight._formats.handovers import handing_over

_ACCESS_LIST = "system.posix_acl_access"


class Draft:
    """The next contents of a file, written beside it. They get its permissions, and a symbolic link is followed."""

    def __init__(self, path: str, buffering: int = -1) -> None:
        self.path, self.target = path, os.path.realpath(path)
        #: Where the contents are, until they are published or discarded.
        self._hidden: str | None = None
        #: A file that is written in place, and is emptied again unless it is published.
        self._scratch: str | None = None
        try:
            old = os.stat(path)
        except FileNotFoundError:
            old = None
        if old and _is_scratch(old):
            self._scratch = os.path.abspath(path)
        if self._scratch or (old and not stat.S_ISREG(old.st_mode)):  # A pipe or a device cannot be replaced.
            self.file: BinaryIO = open(path, "wb", buffering)  # noqa: SIM115
            return
        if old and not os.access(path, os.W_OK):  # Renaming would get round the protection.
            raise PermissionError(errno.EACCES, "the file is write-protected")
        hidden = os.path.join(os.path.dirname(self.target), f".relight-{secrets.token_hex(8)}.tmp")
        mode = stat.S_IMODE(old.st_mode) if old else 0o666
        self.file = open(os.open(hidden, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb", buffering)  # noqa: SIM115
        self._hidden = hidden
        if old:
            _copy_permissions(path, old, self.file.fileno())

    def sync(self) -> None:
        """Put what was written on the disk, which is when some disks first turn out to be full."""
        self.file.flush()
        try:
            os.fsync(self.file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Pipes and some mounts have nothing to sync.
                raise

    def discard(self) -> None:
        """Close the file, and drop its contents unless they were published."""
        with contextlib.suppress(OSError):
            self.file.close()
        with contextlib.suppress(OSError):
            if self._hidden is not None:
                os.unlink(self._hidden)
            elif self._scratch is not None:
                os.truncate(self._scratch, 0)
        self._hidden = self._scratch = None

    @property
    def is_gone(self) -> bool:
        """Whether its hidden file is no longer there to be published."""
        return self._hidden is not None and not os.path.exists(self._hidden)

    def _rename(self) -> None:
        if self._hidden is not None:
            os.replace(self._hidden, self.target)
        self._hidden = self._scratch = None


def _is_scratch(file: os.stat_result) -> bool:
    """Whether a file is empty or nameless, and open in this process, as those from `tempfile` are.

    It holds no checkpoint to protect, and the program may read it through its handle, which a rename would bypass.
    """
    if stat.S_ISREG(file.st_mode) and not (file.st_size and file.st_nlink) and os.path.isdir("/dev/fd"):
        for handle in os.listdir("/dev/fd"):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(int(handle)), file):
                    return True
    return False


def _copy_permissions(path: str, old: os.stat_result, handle: int) -> None:
    # Only root may give a file away, and some file systems have no owners or modes at all.
    for owners in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(handle, *owners)
    with contextlib.suppress(OSError):
        os.fchmod(handle, stat.S_IMODE(old.st_mode))
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.removexattr(handle, _ACCESS_LIST)  # What it inherited from the folder.
        with contextlib.suppress(OSError):
            os.setxattr(handle, _ACCESS_LIST, os.getxattr(path, _ACCESS_LIST))


def publish(drafts: Sequence[Draft]) -> None:
    """Put drafts that have been synced in place, in order, with nothing slow between the first and the last."""
    hidden = [(draft.target, draft._hidden) for draft in drafts if draft._hidden is not None]
    with contextlib.ExitStack() as held:
        for target, contents in hidden[1:]:
            held.enter_context(handing_over(target, contents, first=hidden[0][1]))
        # A rename that had to free a large file would take long. A file that is open is freed on closing.
        for draft in drafts[:-1]:
            with contextlib.suppress(OSError):
                held.callback(os.close, os.open(draft.target, os.O_RDONLY | os.O_NONBLOCK))
        try:
            for draft in drafts:
                draft._rename()
        except (KeyboardInterrupt, SystemExit):  # Stopping now would leave some files old and some new.
            for draft in drafts:
                if not draft.is_gone:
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
