"""Making memory management suit large arrays and graphs. The allocator's settings have an effect only with glibc."""

import contextlib
import ctypes
import gc
import mmap
import platform
import threading
from collections.abc import Iterator

#: Callers of `trim_if_grown` need not bother after making less than this.
LARGE_BYTES = 1 << 16

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
#: Where glibc's own two thresholds stop rising, and the most that ours do.
_USUAL_BLOCK, _USUAL_KEPT, _MOST_KEPT = 32 << 20, 64 << 20, 1 << 30
#: A network's arrays together, and a kernel's temporaries, are taken to be so many times the largest array.
_ARRAYS, _TEMPORARIES = 256, 8
_MIN_GROWTH = 32 << 20

_libc = ctypes.PyDLL(None) if platform.libc_ver()[0] == "glibc" else None
if _libc is not None:
    _libc.sbrk.restype, _libc.sbrk.argtypes = ctypes.c_ssize_t, [ctypes.c_ssize_t]
_start = _libc.sbrk(0) if _libc else 0
_limit = _start + _MIN_GROWTH
#: How much freed memory glibc has been told to keep, or `None` if it is to be left alone.
_kept: int | None = None


def keep_freed_memory() -> None:
    """Stop our arrays' blocks from going back to the kernel when they are freed.

    The next array of that size would pay a page fault for every 4 KiB, which costs more than most kernels do. This
    sets only what glibc would come to by itself. `expect` and `keeping_all` go further, as far as our own work needs.
    """
    global _kept
    if _libc is not None:
        _kept = _USUAL_KEPT
        _libc.mallopt(_M_MMAP_THRESHOLD, _USUAL_BLOCK)
        _libc.mallopt(_M_TRIM_THRESHOLD, _kept)


def expect(size: int) -> bool:
    """Prepare for a kernel on arrays of up to so many bytes. Return whether it should run in `keeping_all`."""
    global _kept
    if _libc is None or _kept is None:
        return False
    if (wanted := min(_ARRAYS * size, _MOST_KEPT)) > _kept:
        _kept = wanted
        _libc.mallopt(_M_TRIM_THRESHOLD, _kept)
    return _TEMPORARIES * size >= _USUAL_BLOCK


class _KeepingAll(threading.local):
    """Within a `with` block, even the largest blocks come from the heap. Others, such as NumPy's, are mapped alone."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1
        if _libc is not None and self.depth == 1:
            _libc.mallopt(_M_MMAP_THRESHOLD, _MOST_KEPT)

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1
        if _libc is not None and not self.depth:
            _libc.mallopt(_M_MMAP_THRESHOLD, _USUAL_BLOCK)


keeping_all = _KeepingAll()


def trim_if_grown() -> None:
    """Give the free pages back to the kernel, if the heap has grown much since they last were.

    An aligned block needs a hole a little larger than itself. So when small objects that live long, such as kept
    losses, settle on both sides of an array, its place is never used for the next one, and a loop seems to leak.
    A loop whose heap has stopped growing keeps its warm pages.
    """
    global _limit
    if _libc is not None and (end := _libc.sbrk(0)) > _limit:
        _limit = end + max(_MIN_GROWTH, (end - _start) // 16)
        _libc.malloc_trim(0)


def clear_by_releasing(address: int, size: int) -> bool:
    """Zero a large block by giving back its pages, which return blank when next used. Say whether that was done."""
    if _libc is None or size < max(LARGE_BYTES, 2 * mmap.PAGESIZE):
        return False
    head, tail = -address % mmap.PAGESIZE, (address + size) % mmap.PAGESIZE
    ctypes.memset(address, 0, head)
    ctypes.memset(address + size - tail, 0, tail)
    return _libc.madvise(ctypes.c_void_p(address + head), ctypes.c_size_t(size - head - tail), mmap.MADV_DONTNEED) == 0


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Hold back Python's collector of cycles for the length of a `with` block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
