"""Where arrays live."""

from typing import NamedTuple

import torch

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
        return torch.device("cuda", self.id)

    def __str__(self) -> str:
        return f"{self.kind}({self.id})"


CPU = Device("cpu")
KIND_CODES = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}
_MAIN_MEMORY = torch.device("cpu")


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
    """Wait for all queued work. Only GPUs queue any."""
    if torch.cuda.is_initialized():
        for index in range(gpu_count()):
            torch.cuda.synchronize(index)


def release_cached_memory(device: Device) -> None:
    """Give the blocks that PyTorch's CUDA allocator keeps back to the driver."""
    if device.is_gpu:
        with torch.cuda.device(device.to_torch()):
            torch.cuda.empty_cache()
