"""Linux and macOS."""

import contextlib
import fcntl
import io
import multiprocessing
import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

_ACCESS_LIST = "system.posix_acl_access"
_NO_WAITING = os.O_NONBLOCK  # To open a pipe would wait for its other end.

# Files. Where there is a `folder`, it is a handle from `open_folder`, and `path` starts from there.

#: Whether a rename can replace a file that is open.
REPLACES_OPEN_FILES = True
#: Besides the temporary folder. This one is writable even in a read-only container.
SPARE_FOLDERS: tuple[str, ...] = ("/dev/shm",)
NOTE_SUFFIX = ".tmp"


def open_file(path: str, flags: int, mode: int = 0o666, folder: int | None = None) -> int:
    """Open a file as bytes. It can be renamed or removed meanwhile."""
    return os.open(path, flags, mode, dir_fd=folder)


def open_folder(path: str) -> int | None:
    """Return a handle that follows a folder if it is renamed. There is none where it cannot be while it is in use."""
    return os.open(path, getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY)


def list_folder(path: str, folder: int | None) -> list[str]:
    """Return the names in a folder."""
    handle = os.open(path, os.O_RDONLY, dir_fd=folder)
    try:
        return os.listdir(handle)
    finally:
        os.close(handle)


def lock(handle: int) -> None:
    """Show `unlocked` that a file or a folder is in use, until the handle is closed or the process ends."""
    with contextlib.suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(handle, fcntl.LOCK_SH)


def lock_for_overwriting(handle: int) -> None:
    """Wait for other saves that overwrite a file, where it is saves to one file that make each other do that."""


def unlock(handle: int) -> None:
    """Let other programs lock a file."""
    with contextlib.suppress(OSError):
        fcntl.flock(handle, fcntl.LOCK_UN)


@contextlib.contextmanager
def unlocked(path: str, folder: int | None, is_folder: bool) -> Iterator[None]:
    """Run a block that removes a file or a folder, or raise `OSError` if that is locked."""
    access = os.O_RDONLY if is_folder else os.O_RDWR  # NFS needs that for the lock.
    handle = os.open(path, access | _NO_WAITING | os.O_NOFOLLOW, dir_fd=folder)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)


@contextlib.contextmanager
def freeing_later(path: str) -> Iterator[None]:
    """Make a rename over a file quick in the block. It would free the file's space, but not while that is open."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            held.callback(os.close, os.open(path, os.O_RDONLY | _NO_WAITING))
        yield


def start_storing(handle: int, offset: int, size: int) -> None:
    """Have the disk begin on part of a file, if it can be asked to."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # Pages that have yet to be stored stay in the cache.
            os.posix_fadvise(handle, offset, size, os.POSIX_FADV_DONTNEED)


def reserve(handle: int, offset: int, size: int) -> None:
    """Lengthen a file, taking the room on the disk now if that can be done."""
    if sys.platform == "linux":
        os.posix_fallocate(handle, offset, size)


def write_note(path: str, text: str) -> None:
    """Keep a path under a name. A symbolic link is written whole or not at all, and reading it cannot block."""
    os.symlink(text, path)


def read_note(path: str) -> str:
    """Return what `write_note` kept."""
    return os.readlink(path)


def copy_permissions(source: str, status: os.stat_result, target: str, handle: int) -> None:
    """Give the file `target`, which is open as `handle`, the owners and permissions of `source`, if that is allowed."""
    # Only root may give a file away, and some file systems have no owners or modes at all.
    for owners in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(handle, *owners)
    with contextlib.suppress(OSError):
        os.chmod(handle, stat.S_IMODE(status.st_mode))
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.removexattr(handle, _ACCESS_LIST)  # What it inherited from the folder.
        with contextlib.suppress(OSError):
            os.setxattr(handle, _ACCESS_LIST, os.getxattr(source, _ACCESS_LIST))


def is_open_for_writing(file: os.stat_result) -> bool:
    """Whether this process or its parent writes to a file through a handle that a rename would bypass."""
    for handle in map(int, _listing("/dev/fd")):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(handle), file) and fcntl.fcntl(handle, fcntl.F_GETFL) & os.O_ACCMODE:
                return True
    parents = f"/proc/{os.getppid()}/fd"
    for name in _listing(parents):
        with contextlib.suppress(OSError):
            link = os.path.join(parents, name)
            if os.lstat(link).st_mode & stat.S_IWUSR and os.path.samestat(os.stat(link), file):
                return True
    return False


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def memory_file() -> tuple[io.IOBase, int] | None:
    """Return a nameless, sparse file that a forked child can share by `pwrite` and `preadv`, and its largest size."""
    if not hasattr(os, "preadv"):
        return None
    file = io.FileIO(os.memfd_create("relight"), "r+") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()  # noqa: SIM115
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return file, 2**62 if limit == resource.RLIM_INFINITY else limit


# The machine and the user.


def machine_name() -> str:
    """Return this machine's name."""
    return os.uname().nodename


def user_id() -> int:
    """Return the `st_uid` of the files that this process makes."""
    return os.geteuid()


def data_folder(program: str) -> str:
    """Return the folder in which a program keeps this user's files."""
    return os.path.expanduser(os.path.join("~", f".{program}"))


def total_memory() -> int:
    """Return the bytes of main memory."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def free_memory() -> int | None:
    """Return how many of those are free, unless the system does not say, as macOS does not."""
    return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if sys.platform == "linux" else None


# Processes.

at_fork = os.register_at_fork


def start_method() -> str:
    """Return how `multiprocessing` is to start workers. macOS's libraries may crash in a fork, so it must be chosen."""
    is_safe = sys.platform != "darwin" or multiprocessing.get_start_method(allow_none=True) == "fork"
    return "fork" if is_safe and "fork" in multiprocessing.get_all_start_methods() else "spawn"


@contextlib.contextmanager
def holding_interrupts() -> Iterator[None]:
    """Hold Ctrl-C back in the block. A child that is started there is spared it until it calls `ignore_interrupts`."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def ignore_interrupts() -> None:
    """Ignore Ctrl-C from now on."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Hand this process's streams, signals and exit status over to a command."""
    os.execve(command[0], list(command), environment)


class ProcessGroup(subprocess.Popen[bytes]):
    """A command, or a line for the shell, with all that it starts. `terminate` and `kill` reach them all."""

    _is_gone = False

    def __init__(self, command: str | list[str], environment: dict[str, str]) -> None:
        is_text = isinstance(command, str)
        shell = shutil.which("bash") if is_text else None
        super().__init__(command, shell=is_text, executable=shell, env=environment, start_new_session=True)

    def send_signal(self, sig: int) -> None:
        """Signal the whole group. The number of one that was found empty may have become another's."""
        if not self._is_gone:
            try:
                os.killpg(self.pid, sig)
            except (PermissionError, ProcessLookupError):
                self._is_gone = True

    def interrupt(self) -> None:
        """Pass on a Ctrl-C that this process has had."""
        self.send_signal(signal.SIGINT)

    def is_alive(self) -> bool:
        """Whether any process of the group is left."""
        if self.poll() is None:
            return True
        self.send_signal(0)
        return not self._is_gone
