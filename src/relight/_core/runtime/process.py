"""The process as a whole: what it can use, and the settings that are made when the engine is imported."""

import os
import platform

import numpy as np
import torch

from relight import _legacy
from relight._core.state import late_checks, random
from relight._core.system import heap
from relight._core.system.locks import hold_at_forks
from relight._core.types import devices


def prepare() -> None:
    """Make freed buffers reusable and forked children safe, and turn legacy mode on if it is asked for."""
    if os.environ.get(_legacy.VARIABLE) == "1":
        _legacy.install()
    if os.environ.get("RELIGHT_KEEP_MEMORY", "1") != "0":
        heap.keep_freed_memory()
    # A loader's workers seed NumPy, which takes this lock. NumPy 1.23 has no `get_bit_generator`.
    hold_at_forks(np.random.mtrand._rand._bit_generator.lock)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=random.count_child, after_in_child=_after_fork)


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


def _after_fork() -> None:
    torch.set_num_threads(1)  # OpenMP's threads are not inherited, and it would wait for them forever.
    random.branch_off()
    devices.forget_gpus()
    late_checks.forget()  # They lie on the parent's GPUs, which a child cannot read.
