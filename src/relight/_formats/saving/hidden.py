"""The hidden files of saves: their names, their locks, and removing those that a kill left behind.

A name is `.relight-TARGET-HOST-RANDOM.SUFFIX`. A live save holds a lock on its file, which a kill releases.
"""

import contextlib
import os
import re
import secrets
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator

from relight._core.system import host
from relight._core.system.locks import fork_safe_lock

#: An unfinished save, which any later save in its folder may remove.
UNFINISHED = ".tmp"
#: Records that a writer added one by one. They stay until their target is next saved.
PARTIAL = ".part"
#: Whole contents, which readers may be using instead of their target. They stay until that has been replaced.
WHOLE = ".new"

NAME = re.compile(r"\.relight-(?P<target>[0-9a-f]+)-(?P<host>[0-9a-f]+)-[0-9a-f]+(?P<suffix>\.(tmp|part|new|note))")

_DAY = 24 * 60 * 60
#: Seconds between attempts to replace a file, which a reader or a virus scanner may have open for a moment.
_PAUSES = 0.001, 0.01, 0.04, 0.15, 0.3
# Listing a folder for each of very many saves into it would take quadratic time.
_NAMES_PER_SAVE = 1000
#: How many more saves go without a listing, for the large folders that were listed last.
_unlisted_saves: dict[str, int] = {}


def checksum(name: str) -> str:
    """Return a short stand-in for a name."""
    return f"{zlib.crc32(os.fsencode(name)):x}"


def followed(path: str) -> str:
    """Follow the links at the end of a path that is no loop. Unlike `realpath`, this needs no access to its parents."""
    while os.path.islink(path):
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return path


def spare_folders() -> Iterator[str]:
    """Yield the places for a draft whose own folder is protected."""
    with contextlib.suppress(FileNotFoundError):
        yield tempfile.gettempdir()
    yield from host.SPARE_FOLDERS


#: Held while a save opens hidden files for writing, and while one looks for who has its file open. Handles and inodes
#: are reused at once, so another save's would pass for the program's.
opening_lock = fork_safe_lock()


class Folder:
    """An open folder, which is still found after it is renamed or the program changes directory."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)
        self.handle = host.open_folder(path or ".")

    def close(self) -> None:
        """Release the handle."""
        if self.handle is not None:
            os.close(self.handle)

    def locate(self, name: str) -> str:
        """Return the path of a file, for a call that is also given `handle`."""
        return os.path.join(self.path, name) if self.handle is None else name

    def has(self, name: str) -> bool:
        """Whether there is a file of this name."""
        return os.access(self.locate(name), os.F_OK, dir_fd=self.handle)

    def open(self, name: str, flags: int, mode: int = 0o666) -> int:
        """Return a handle to a file."""
        return host.open_file(self.locate(name), flags, mode, self.handle)

    def remove(self, name: str) -> None:
        """Remove a file, if that is possible."""
        with contextlib.suppress(OSError):
            os.unlink(self.locate(name), dir_fd=self.handle)

    def link(self, name: str, new: str) -> None:
        """Give a file a second name."""
        os.link(self.locate(name), self.locate(new), src_dir_fd=self.handle, dst_dir_fd=self.handle)

    def rename(self, name: str, new: str) -> None:
        """Give a file a name that no other has."""
        os.rename(self.locate(name), self.locate(new), src_dir_fd=self.handle, dst_dir_fd=self.handle)

    def replace(self, name: str, target: str) -> None:
        """Rename a hidden file over another."""
        path = os.path.join(self.path, name)
        if self.handle is not None and not os.path.exists(path):  # The folder has moved, or its parents are closed.
            return os.replace(name, target, src_dir_fd=self.handle, dst_dir_fd=self.handle)
        for pause in () if host.REPLACES_OPEN_FILES else _PAUSES:
            with contextlib.suppress(PermissionError):
                return os.replace(path, os.path.join(self.path, target))
            time.sleep(pause)
        os.replace(path, os.path.join(self.path, target))

    def create(self, target: str, suffix: str, mode: int) -> tuple[str, int]:
        """Make a hidden file, or a folder if the mode says so. Return its name, and a handle that only locks it."""
        while True:
            name = f".relight-{checksum(target)}-{checksum(host.machine_name())}-{secrets.token_hex(6)}{suffix}"
            if stat.S_ISDIR(mode):
                os.mkdir(self.locate(name), stat.S_IMODE(mode), dir_fd=self.handle)
            flags = os.O_RDONLY if stat.S_ISDIR(mode) else os.O_RDONLY | os.O_CREAT | os.O_EXCL
            handle = self.open(name, flags, mode | stat.S_IWUSR)
            host.lock(handle)
            if self.has(name):
                return name, handle
            os.close(handle)  # Another save removed it before it was locked.

    def remove_leftovers(self, target: str) -> list[str]:
        """Remove what killed saves left. Return the names that can go once `target` has been replaced."""
        later = []
        for found in filter(None, map(NAME.fullmatch, self._names())):
            is_for_target = found["target"] == checksum(target)
            if found["suffix"] == UNFINISHED or (found["suffix"] == PARTIAL and is_for_target):
                self.remove_if_abandoned(found[0])
            if is_for_target:
                later.append(found[0])
        return later

    def remove_if_abandoned(self, name: str, notes: bool = False) -> None:
        """Remove a hidden file unless a live save has it. A handover's note is removed only with `notes`."""
        path = self.locate(name)
        with opening_lock, contextlib.suppress(OSError):
            status = os.stat(path, dir_fd=self.handle, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode) or name.endswith(".note"):
                if notes:
                    self.remove(name)
                return
            # A lock may not reach the other machines that share a folder, so their files must be old too.
            is_local, is_folder = f"-{checksum(host.machine_name())}-" in name, stat.S_ISDIR(status.st_mode)
            if is_local or time.time() - status.st_mtime > _DAY:
                with host.unlocked(path, self.handle, is_folder):
                    (shutil.rmtree if is_folder else os.unlink)(path, dir_fd=self.handle)

    def _names(self) -> list[str]:
        names = []
        if not (saves := _unlisted_saves.pop(self.path, 0)):
            with contextlib.suppress(OSError):
                names = host.list_folder(self.locate(os.curdir), self.handle)
            saves = 1 + len(names) // _NAMES_PER_SAVE
        if len(_unlisted_saves) > 4096:
            _unlisted_saves.clear()
        if saves > 1:
            _unlisted_saves[self.path] = saves - 1
        return names


@contextlib.contextmanager
def scratch_folder(target: str) -> Iterator[str]:
    """Yield a folder for the work of saving `target`, beside it if possible. A later save removes it after a kill."""
    beside = os.path.dirname(os.path.abspath(target))
    place = next((each for each in (beside, *spare_folders()) if os.access(each, os.W_OK)), beside)
    with contextlib.closing(Folder(place)) as folder:
        name, handle = folder.create(os.path.basename(target), UNFINISHED, stat.S_IFDIR | 0o700)
        try:
            yield os.path.join(folder.path, name)
        finally:
            shutil.rmtree(folder.locate(name), ignore_errors=True, dir_fd=folder.handle)
            os.close(handle)
