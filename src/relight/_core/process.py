"""Settings for the whole process, made once when the engine is imported."""

import ctypes
import os
import platform

import torch

from relight._core import random

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 1 << 30


def prepare() -> None:
    """Make freed buffers reusable, and forked children safe."""
    if os.environ.get("RELIGHT_KEEP_MEMORY", "1") != "0":
        _keep_freed_memory()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)


def _keep_freed_memory() -> None:
    # glibc hands each large block back to the kernel when it is freed, so the next array of that
    # size pays a page fault for every 4 KiB. That costs more than most kernels do.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        if not libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES):
            libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that older versions allow.
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def _after_fork() -> None:
    torch.set_num_threads(1)  # OpenMP's threads are not inherited, and it would wait for them forever.
    random.seed(None)  # Otherwise every child would repeat its parent's numbers.
