"""Windows. `posix` says what each name is for.

Python's own `os.open` forbids renaming and removing a file while it is open, so files are opened by the system's call.
"""

import contextlib
import ctypes
import errno
import io
import msvcrt
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from ctypes.wintypes import BOOL, DWORD, HANDLE, LONG, LPCWSTR, LPVOID, UINT
from typing import Any, NoReturn

assert sys.platform == "win32"  # Type checkers skip the rest elsewhere.

_GENERIC_READ, _GENERIC_WRITE = 0x80000000, 0x40000000
_SHARE_DELETE, _SHARE_ALL = 4, 7
_CREATE_NEW, _CREATE_ALWAYS, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 2, 3, 4
_ATTRIBUTE_NORMAL, _BACKUP_SEMANTICS = 0x80, 0x02000000  # Only with the second can a folder be opened.
_DACL_INFORMATION = 4
_LOCKED_BYTE = 1 << 42  # Nobody can read a locked byte, so it lies far beyond the end.
_INVALID_NAME = 123  # Such as one with a `*`, which no file has.
_CREATE_SUSPENDED = 4
_JOB_ACCOUNTING = 1


def _function(library: str, name: str, result: Any, *arguments: Any, failure: object = False) -> Any:
    """Return a function of the system that raises `OSError` where it would return `failure`."""

    def check(value: Any, *_: Any) -> Any:
        if value == failure:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function = ctypes.WINFUNCTYPE(result, *arguments, use_last_error=True)((name, ctypes.WinDLL(library)))
    function.errcheck = check
    return function


_create_file = _function(
    "kernel32", "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE, failure=HANDLE(-1).value
)
_close = _function("kernel32", "CloseHandle", BOOL, HANDLE)
_get_security = _function("advapi32", "GetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID, DWORD, LPVOID)
_set_security = _function("advapi32", "SetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID)
_memory_status = _function("kernel32", "GlobalMemoryStatusEx", BOOL, LPVOID)
_create_job = _function("kernel32", "CreateJobObjectW", HANDLE, LPVOID, LPCWSTR, failure=None)
_add_to_job = _function("kernel32", "AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
_query_job = _function("kernel32", "QueryInformationJobObject", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
_end_job = _function("kernel32", "TerminateJobObject", BOOL, HANDLE, UINT)
_resume = _function("ntdll", "NtResumeProcess", LONG, HANDLE, failure=None)

# Files.

REPLACES_OPEN_FILES = False
SPARE_FOLDERS: tuple[str, ...] = ()
NOTE_SUFFIX = ".note"


def open_file(path: str, flags: int, mode: int = 0o666, folder: int | None = None) -> int:
    """The only mode is write protection, which no file is made with."""
    access = [_GENERIC_READ, _GENERIC_WRITE, _GENERIC_READ | _GENERIC_WRITE][flags & (os.O_WRONLY | os.O_RDWR)]
    creation = {
        0: _OPEN_EXISTING,
        os.O_CREAT: _OPEN_ALWAYS,
        os.O_CREAT | os.O_EXCL: _CREATE_NEW,
        os.O_CREAT | os.O_TRUNC: _CREATE_ALWAYS,
    }[flags & (os.O_CREAT | os.O_EXCL | os.O_TRUNC)]
    return msvcrt.open_osfhandle(_open(path, access, _SHARE_ALL, creation), os.O_NOINHERIT)


def _open(path: str, access: int, sharing: int, creation: int) -> int:
    try:
        return _create_file(path, access, sharing, None, creation, _ATTRIBUTE_NORMAL | _BACKUP_SEMANTICS, None)
    except OSError as error:  # In the words of Python's own `open`.
        code = errno.ENOENT if error.winerror == _INVALID_NAME else error.errno or 0
        raise OSError(code, os.strerror(code), path) from None


def open_folder(path: str) -> int | None:
    return None


def list_folder(path: str, folder: int | None) -> list[str]:
    return os.listdir(path)


def lock(handle: int) -> None:
    """To be open is to be locked."""


def lock_for_overwriting(handle: int) -> None:
    os.lseek(handle, _LOCKED_BYTE, os.SEEK_SET)
    try:
        msvcrt.locking(handle, msvcrt.LK_LOCK, 1)  # It waits for up to ten seconds.
    except OSError as error:
        raise OSError(error.errno, "another save is still overwriting it") from None


def unlock(handle: int) -> None:
    with contextlib.suppress(OSError):
        os.lseek(handle, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(handle, msvcrt.LK_UNLCK, 1)


@contextlib.contextmanager
def unlocked(path: str, folder: int | None, is_folder: bool) -> Iterator[None]:
    _close(_open(path, _GENERIC_READ, _SHARE_DELETE, _OPEN_EXISTING))  # That fails if anyone reads or writes it.
    yield


@contextlib.contextmanager
def freeing_later(path: str) -> Iterator[None]:
    yield


def start_storing(handle: int, offset: int, size: int) -> None:
    pass


def reserve(handle: int, offset: int, size: int) -> None:
    os.ftruncate(handle, offset + size)  # Files are not sparse.


def write_note(path: str, text: str) -> None:
    """A symbolic link needs a privilege. The last character shows that the text is whole."""
    with open(path, "xb") as file:
        file.write(os.fsencode(text) + b"\0")


def read_note(path: str) -> str:
    with open(path, "rb", opener=open_file) as file:
        text, end, _ = file.read().partition(b"\0")
    if not end:
        raise OSError("the note is cut short")
    return os.fsdecode(text)


def copy_permissions(source: str, status: os.stat_result, target: str, handle: int) -> None:
    descriptor = ctypes.create_string_buffer(1 << 17)  # An access list has at most 64 KiB.
    with contextlib.suppress(OSError):
        _get_security(source, _DACL_INFORMATION, descriptor, len(descriptor), ctypes.byref(DWORD()))
        _set_security(target, _DACL_INFORMATION, descriptor)


def is_open_for_writing(file: os.stat_result) -> bool:
    """No rename bypasses a handle: it is refused."""
    return False


def memory_file() -> tuple[io.IOBase, int] | None:
    return None


# The machine and the user.


def machine_name() -> str:
    return socket.gethostname()


def user_id() -> int:
    return 0  # So is every `st_uid`. Each user has a temporary folder of their own.


def data_folder(program: str) -> str:
    return os.path.join(os.environ.get("APPDATA") or os.path.expanduser(r"~\AppData\Roaming"), program)


def _memory() -> tuple[int, int]:
    status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX, which begins with its own size.
    _memory_status(status)
    return status[1], status[2]


def total_memory() -> int:
    return _memory()[0]


def free_memory() -> int | None:
    return _memory()[1]


# Processes.


def at_fork(**hooks: Any) -> None:
    pass


def start_method() -> str:
    return "spawn"


@contextlib.contextmanager
def holding_interrupts() -> Iterator[None]:
    """Signals have no masks, so a Ctrl-C ends a child that is still starting."""
    yield


def ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """`execve` would neither quote the arguments nor let the shell wait."""
    signal.signal(signal.SIGINT, lambda *_: None)  # The command gets Ctrl-C too, and decides.
    status = subprocess.call(command, env=environment)
    sys.exit(ctypes.c_int32(status).value)  # That of a crash is too large for `exit` until it is given a sign.


class ProcessGroup(subprocess.Popen[bytes]):
    """The group is a job object, which the first process joins before it can start another."""

    def __init__(self, command: str | list[str], environment: dict[str, str]) -> None:
        self._job = _create_job(None, None)
        weakref.finalize(self, _close, self._job)
        super().__init__(command, shell=isinstance(command, str), env=environment, creationflags=_CREATE_SUSPENDED)
        handle = int(vars(self)["_handle"])
        try:
            _add_to_job(self._job, handle)
        except OSError:
            super().terminate()
            raise
        _resume(handle)

    def terminate(self) -> None:
        _end_job(self._job, 1)

    kill = terminate

    def interrupt(self) -> None:
        """The console has sent it to all."""

    def is_alive(self) -> bool:
        counts = (DWORD * 12)()  # A JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, whose 11th word counts active processes.
        _query_job(self._job, _JOB_ACCOUNTING, counts, ctypes.sizeof(counts), None)
        return self.poll() is None or counts[10] > 0
