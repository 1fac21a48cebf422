"""Where arrays live."""

import os
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.errors import MXNetError


class Device(NamedTuple):
    """One of MXNet's contexts. All kinds but `gpu` are main memory under another name."""

    kind: str
    id: int = 0

    @property
    def is_gpu(self) -> bool:
        """Whether this is a CUDA device."""
        return self.kind == "gpu"

    def to_torch(self) -> torch.device:
        """Return PyTorch's name for this device, or raise if the machine lacks it."""
        if not self.is_gpu:
            return _MAIN_MEMORY
        if not 0 <= self.id < gpu_count():
            raise MXNetError(f"{self} does not exist: PyTorch {torch.__version__} sees {gpu_count()} GPUs here.")
        _set_precision()
        _used_gpus.add(self.id)
        return torch.device("cuda", self.id)

    def shares_memory_with(self, other: "Device") -> bool:
        """Whether a kernel on one device can read the arrays of the other."""
        return self == other or not (self.is_gpu or other.is_gpu)

    def receive(self, tensor: Tensor) -> Tensor:
        """Return a tensor on this device: the same one if it is here already."""
        moved = tensor.to(self.to_torch(), non_blocking=self.is_gpu and is_staged(tensor))
        # Pinning would start CUDA, which a program that uses no GPU should be spared, and a forked child cannot do.
        return moved.pin_memory() if self.kind == "cpu_pinned" and torch.cuda.is_initialized() else moved

    def __str__(self) -> str:
        return f"{self.kind}({self.id})"


CPU = Device("cpu")
KIND_CODES = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}
_MAIN_MEMORY = torch.device("cpu")
_used_gpus: set[int] = set()


def is_staged(tensor: Tensor) -> bool:
    """Whether a copy to a GPU need not be waited for.

    CUDA takes ordinary memory into a buffer before it returns. Pinned memory it reads later, when it may have changed.
    """
    return tensor.is_cpu and not tensor.is_pinned()


def tensor_beside(like: Tensor, numbers: Any, dtype: torch.dtype | None = None) -> Tensor:
    """Do what `like.new_tensor` does, without making the host wait for a GPU."""
    return moved_beside(like, torch.tensor(numbers, dtype=dtype or like.dtype, device=_MAIN_MEMORY))


def moved_beside(like: Tensor, small: Tensor) -> Tensor:
    """Bring a tensor to the GPU that `like` may be on, without the wait that `torch.where` would take to do so."""
    return small.to(like.device, non_blocking=True) if like.is_cuda else small


def exact_divisor(data: Tensor, divisor: Tensor | float) -> Tensor | float:
    """Return the divisor in a form that gives correctly rounded quotients.

    CUDA multiplies by the reciprocal of a number in main memory, which makes 41 / 41 less than 1. Half precision is
    too coarse to show that, and too narrow to hold every divisor.
    """
    if not data.is_cuda or data.dtype.itemsize == 2:
        return divisor
    return moved_beside(data, torch.as_tensor(divisor, dtype=torch.promote_types(data.dtype, torch.float32)))


@cache
def _set_precision() -> None:
    """Make float32 mean float32, and half precision sum in float32. These switches are the whole process's."""
    if os.environ.get("RELIGHT_TF32") == "1":
        torch.backends.cuda.matmul.allow_tf32 = True
    else:
        torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def gpu_count() -> int:
    """Return the number of CUDA devices."""
    return torch.cuda.device_count()


def gpu_memory(device: Device) -> tuple[int, int]:
    """Return a GPU's free and total bytes."""
    return torch.cuda.mem_get_info(device.to_torch())


def compute_capability(device: Device) -> tuple[int, int]:
    """Return a GPU's major and minor CUDA compute capability."""
    return torch.cuda.get_device_capability(device.to_torch())


def synchronize() -> None:
    """Wait for all queued work. Only GPUs queue any, and to wait for an unused one would take memory on it."""
    if torch.cuda.is_initialized():
        for index in sorted(_used_gpus):
            torch.cuda.synchronize(index)


def release_cached_memory(device: Device) -> None:
    """Give the blocks that PyTorch's CUDA allocator keeps back to the driver."""
    if device.is_gpu:
        with torch.cuda.device(device.to_torch()):
            torch.cuda.empty_cache()
