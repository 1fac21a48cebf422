"""The process as a whole: what it can use, and the settings that are made when the engine is imported."""

import os
import platform

import numpy as np
import torch

from relight import _legacy
from relight._core.state import late_checks, random
from relight._core.system import cores, heap, host
from relight._core.system.locks import hold_at_forks
from relight._core.types import devices


def prepare() -> None:
    """Make freed buffers reusable and forked children safe, limit the threads, and turn legacy mode on if asked to."""
    _limit_threads()
    if os.environ.get(_legacy.VARIABLE) == "1":
        _legacy.install()
    if os.environ.get("RELIGHT_KEEP_MEMORY", "1") != "0":
        heap.keep_freed_memory()
    # A loader's workers seed NumPy, which takes this lock. NumPy 1.23 has no `get_bit_generator`.
    hold_at_forks(np.random.mtrand._rand._bit_generator.lock)
    host.at_fork(before=random.count_child, after_in_child=_after_fork)


def is_built_with(setting: str) -> bool:
    """Whether PyTorch reports a build setting.

    A build for GPUs is not asked. It would start the driver to answer, and then no forked child could use a GPU.
    """
    return not torch.backends.cuda.is_built() and setting in torch.__config__.show()


def capabilities() -> set[str]:
    """Return what the kernels can use here, under the names of MXNet's build flags."""
    has_gpu = devices.listed_gpu_count() > 0
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    found = {
        "CUDA": has_gpu,
        "CUDNN": has_gpu and torch.backends.cudnn.is_available(),
        "NCCL": has_gpu and torch.distributed.is_available() and torch.distributed.is_nccl_available(),
        "DIST_KVSTORE": torch.distributed.is_available(),
        "CPU_SSE CPU_SSE2": is_x86,
        "CPU_SSE3 CPU_SSE4_1 CPU_SSE4_2 CPU_AVX CPU_AVX2 F16C": has_avx2,
        "OPENMP": torch.backends.openmp.is_available(),
        "BLAS_MKL": torch.backends.mkl.is_available(),
        "BLAS_OPEN": is_built_with("BLAS_INFO=open"),
        "BLAS_APPLE": is_built_with("BLAS_INFO=accelerate"),
        "LAPACK": torch._C.has_lapack,
        "MKLDNN": torch.backends.mkldnn.is_available(),
        "INT64_TENSOR_SIZE": True,
    }
    return {name for names, present in found.items() if present for name in names.split()}


def whole_number(variable: str) -> int | None:
    """Return an environment variable that is a count, if it is set."""
    if not (text := os.environ.get(variable, "").strip()):
        return None
    try:
        return max(int(text), 0)
    except ValueError:
        raise ValueError(f"the environment variable {variable} must be a whole number, not {text!r}.") from None


def use_one_thread() -> None:
    """Keep kernels to the calling thread, in a worker that shares the cores with others."""
    torch.set_num_threads(1)


def _limit_threads() -> None:
    """PyTorch counts the machine's cores, unless it is told a number."""
    is_told = os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")
    limits = [None if is_told else cores.quota(), whole_number("MXNET_OMP_MAX_THREADS")]
    if (limit := min(filter(None, limits), default=0)) and limit < torch.get_num_threads():
        torch.set_num_threads(limit)


def _after_fork() -> None:
    torch.set_num_threads(1)  # OpenMP's threads are not inherited, and it would wait for them forever.
    random.branch_off()
    devices.forget_gpus()
    late_checks.forget()  # They lie on the parent's GPUs, which a child cannot read.
