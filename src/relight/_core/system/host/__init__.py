"""What differs between operating systems. `posix` and `windows` define the same names, and `posix` describes them."""

import os
import sys
import threading

if sys.platform == "win32":
    from relight._core.system.host.windows import *  # noqa: F403
else:
    from relight._core.system.host.posix import *  # noqa: F403

_seeking = threading.Lock()


def read_at(handle: int, count: int, offset: int) -> bytes:
    """Read from a place in a file that threads, and forked processes if there are any, may share."""
    if hasattr(os, "pread"):
        return os.pread(handle, count, offset)
    with _seeking:
        position = os.lseek(handle, 0, os.SEEK_CUR)
        try:
            os.lseek(handle, offset, os.SEEK_SET)
            return os.read(handle, count)
        finally:
            os.lseek(handle, position, os.SEEK_SET)
