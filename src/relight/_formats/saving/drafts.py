"""Drafts: hidden files that take the place of others once they are whole. Faults here are plain `OSError`s."""

import contextlib
import errno
import io
import os
import stat
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from relight._core.system import host
from relight._formats.saving import hidden, overwriting
from relight._formats.saving.handovers import handing_over

_WRITTEN_BACK = 1 << 21  # Bytes at a time.
# What a rename says of a file that is a mount point, is another user's in a sticky folder, or is open on Windows.
_CANNOT_RENAME = errno.EBUSY, errno.EXDEV, errno.EPERM, errno.EACCES


class _WrittenBack(io.FileIO):
    """A file that the disk starts to store while it is still being written, so that a sync has little to wait for."""

    _started = 0

    def write(self, data: Any) -> int:
        count = super().write(memoryview(data).cast("B")[:_WRITTEN_BACK])
        if (size := self.tell() - self._started) >= _WRITTEN_BACK:
            host.start_storing(self.fileno(), self._started, size)
            self._started += size
        return count


class Draft:
    """The next contents of a file, written beside it. They get its permissions, and a symbolic link is followed.

    `publish` renames a draft, or else copies it over the file. What is written after that goes to the file itself.
    """

    def __init__(self, path: str, buffering: int = -1, suffix: str = hidden.UNFINISHED) -> None:
        self.path, self.target = path, os.path.realpath(path)
        #: The name of the contents in `_home`, until they are published or discarded.
        self._hidden: str | None = None
        self._overwrite: overwriting.Overwrite | None = None
        self._held = contextlib.ExitStack()
        with hidden.opening_lock:
            #: The file that is to be replaced.
            self.old = _status_of(path)
            if self.old is None or stat.S_ISREG(self.old.st_mode):
                self._open_hidden(buffering, suffix)
                return
        self.file: BinaryIO = open(path, "wb", buffering)  # noqa: SIM115 - A pipe or a device cannot be replaced.

    def _open_hidden(self, buffering: int, suffix: str) -> None:
        if self.old and not os.access(self.path, os.W_OK):  # Renaming would get round the protection.
            raise PermissionError(errno.EACCES, "the file is write-protected")
        try:
            self._create(suffix)
            handle = self._home.open(self._hidden or "", os.O_WRONLY)
            self.file = io.BufferedWriter(_WrittenBack(handle, "w")) if buffering else io.FileIO(handle, "w")
        except BaseException:
            self._release()
            raise
        if self.old and self._home is self._folder:
            host.copy_permissions(self.path, self.old, self._home.locate(self._hidden or ""), self._handle)

    def _create(self, suffix: str) -> None:
        # Such a file is reached only through its link in /dev/fd. One just replaced has no links either.
        is_nameless = self.old and not self.old.st_nlink and not os.path.exists(self.target)
        folder, self._name = os.path.split(self.path if is_nameless else hidden.followed(self.path))
        self._folder = self._held.enter_context(contextlib.closing(hidden.Folder(folder)))
        self._in_place = self.old is not None and (bool(is_nameless) or overwriting.is_shared(self.old))
        try:
            self._create_in(self._folder, self._name, suffix, stat.S_IMODE(self.old.st_mode) if self.old else 0o666)
        except OSError:
            if not (self.old and self._create_elsewhere(suffix)):
                raise

    def _create_elsewhere(self, suffix: str) -> bool:
        self._in_place = True
        for place in hidden.spare_folders():
            with contextlib.suppress(OSError):
                spare = self._held.enter_context(contextlib.closing(hidden.Folder(place)))
                self._create_in(spare, self.target, suffix, 0o600)
                return True
        return False

    def _create_in(self, home: hidden.Folder, target: str, suffix: str, mode: int) -> None:
        self._home, self._superseded = home, home.remove_leftovers(target)
        self._hidden, self._handle = home.create(target, suffix, mode)
        self._held.callback(os.close, self._handle)

    def sync(self) -> None:
        """Put what was written on the disk."""
        self.file.flush()
        overwriting.sync(self.file.fileno())

    def discard(self) -> None:
        """Close the file, and drop its contents unless they were published."""
        with contextlib.suppress(OSError):
            self.file.close()
        self._release()

    def retract(self) -> None:
        """Take back what was published where there was no file, or an empty one."""
        with contextlib.suppress(OSError):
            if self.old is None:
                self._folder.remove(self._name)
            else:
                self.file.truncate(0)

    def keep_old(self) -> None:
        """Give the file that is to be replaced a second name, `.NAME.old`, in place of any earlier one."""
        if self._in_place:
            raise OSError(errno.EBUSY, "the file is overwritten in place")
        self.drop_old()
        self._folder.link(self._name, f".{self._name}.old")

    def drop_old(self) -> None:
        """Remove what `keep_old` kept."""
        if self.old and stat.S_ISREG(self.old.st_mode):
            self._folder.remove(f".{self._name}.old")

    @property
    def is_pending(self) -> bool:
        """Whether it has a hidden file to publish. That may have been deleted with its folder."""
        return self._hidden is not None and self._home.has(self._hidden)

    @property
    def is_gone(self) -> bool:
        """Whether its hidden file is no longer there to be published."""
        return self._hidden is not None and not self.is_pending

    def _release(self) -> None:
        # After a copy that failed halfway, the draft is all that is whole.
        if self._hidden is not None and self._overwrite is None:
            for suffix in os.path.splitext(self._hidden)[1], hidden.WHOLE:  # Ctrl-C may have struck in `_call_whole`.
                self._home.remove(os.path.splitext(self._hidden)[0] + suffix)
        self._hidden = None
        self._held.close()

    def _call_whole(self) -> str:
        """Give the contents the name under which they outlast a kill, and return that."""
        assert self._hidden is not None
        name = os.path.splitext(self._hidden)[0] + hidden.WHOLE
        if name != self._hidden:
            self._home.rename(self._hidden, name)
            self._hidden = name
        return name

    def _switch(self) -> None:
        """Make readers find the new contents. This is quick."""
        if self._hidden is not None and not self._in_place:
            try:
                self._folder.replace(self._hidden, self._name)
                self._hidden = None
            except OSError as error:
                if error.errno not in _CANNOT_RENAME:
                    raise
                self._in_place = True
        if self._hidden is not None:
            if self._overwrite is None:
                target = self._folder.open(self._name, os.O_RDWR | os.O_CREAT)
                self._held.callback(os.close, target)
                host.lock_for_overwriting(target)
                self._overwrite = overwriting.Overwrite(self._call_whole(), self._handle, target)
            self._overwrite.begin()

    def _undo_switch(self) -> None:
        if self._overwrite is not None:
            with contextlib.suppress(OSError):
                self._overwrite.undo()
                self._overwrite = None
                if self.old is None:
                    self._folder.remove(self._name)

    def _finish(self) -> None:
        if self._overwrite is not None and self._hidden is not None:
            self._overwrite.finish()
            host.unlock(self._overwrite.target)
            if not self.file.closed:
                os.lseek(self._overwrite.target, 0, os.SEEK_END)
                os.dup2(self._overwrite.target, self.file.fileno(), inheritable=False)
            self._home.remove(self._hidden)
        self._hidden = self._overwrite = None
        host.unlock(self._handle)
        for name in self._superseded:
            self._home.remove_if_abandoned(name, notes=True)


def _status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def publish(drafts: Sequence[Draft]) -> None:
    """Put drafts that have been synced in place, in order, with nothing slow between the first and the last."""
    # Those that are copied come first, because they can be undone if there is no room for one.
    drafts = sorted((draft for draft in drafts if draft._hidden is not None), key=lambda draft: not draft._in_place)
    renamed = [draft for draft in drafts if not draft._in_place]
    with contextlib.ExitStack() as held:
        if len(renamed) > 1:
            first, *others = [os.path.join(draft._home.path, draft._call_whole()) for draft in renamed]
            for draft, contents in zip(renamed[1:], others, strict=True):
                held.enter_context(handing_over(draft.target, contents, first))
        for draft in renamed[:-1]:
            held.enter_context(host.freeing_later(draft.target))
        try:
            _put_in_place(drafts)
        except (KeyboardInterrupt, SystemExit):  # Stopping now would leave some files old and some new.
            _put_in_place([draft for draft in drafts if draft.is_pending])
            raise


def _put_in_place(drafts: Sequence[Draft]) -> None:
    try:
        for draft in drafts:
            draft._switch()
    except OSError:
        for draft in drafts:
            draft._undo_switch()
        raise
    for draft in drafts:
        draft._finish()


def unless_closed(
    writer: object, path: str, save: Callable[[], None], abandon: Callable[[], bool] = lambda: True
) -> Any:
    """See to a writer that its program never closes. Return a handle, whose `cancel` is for when it does.

    `save` is called when the writer is dropped or the process ends, and never in a forked copy. But if an exception
    is ending the process, the writer may have got only halfway, so `abandon` is called rather than replace `path`.
    It returns whether the old file is still there.
    """
    from multiprocessing import util  # Unlike `weakref.finalize`, its finalizers also run when a worker ends.

    earlier = getattr(sys, "last_value", None)

    def finish() -> None:
        is_uncaught = getattr(sys, "last_value", None) is not earlier and not hasattr(sys, "ps1")
        is_failing = is_uncaught or not isinstance(sys.exception(), SystemExit | None)
        if util.is_exiting() and is_failing and os.path.isfile(path):
            if abandon():
                warnings.warn(f"{path!r} is left as it was, since the program failed before closing it.", stacklevel=1)
        else:
            save()

    return util.Finalize(writer, finish, exitpriority=0)
