"""Where arrays live."""

import os
import re
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.system import host
from relight._core.system.exporting import has_values
from relight._core.system.locks import fork_safe_lock
from relight._core.types.errors import MXNetError

GPU_AS_CPU_VARIABLE = "RELIGHT_GPU_AS_CPU"
#: Whether `gpu(i)` is main memory under another name, for every `i`. The program is told that there is one GPU.
GPU_AS_CPU = os.environ.get(GPU_AS_CPU_VARIABLE) == "1"
_CUDA_KIND = None if GPU_AS_CPU else "gpu"


class Device(NamedTuple):
    """One of MXNet's contexts. All kinds but `gpu` are main memory under another name."""

    kind: str
    id: int = 0

    @property
    def is_gpu(self) -> bool:
        """Whether this is a CUDA device."""
        return self.kind == _CUDA_KIND

    def to_torch(self) -> torch.device:
        """Return PyTorch's name for this device, or raise if the machine lacks it."""
        if not self.is_gpu:
            return _MAIN_MEMORY
        if not 0 <= self.id < (count := listed_gpu_count()):
            raise MXNetError(
                f"{self} does not exist: PyTorch {torch.__version__} sees {count} GPUs here. "
                "`relight run --gpu-as-cpu` uses the CPU in its place."
            )
        if self.id not in _used_gpus:
            if fault := why_unusable(self.id):
                raise MXNetError(f"{self} cannot be used: {fault}")
            _used_gpus.add(self.id)
        return torch.device("cuda", self.id)

    @property
    def computing(self) -> "Device":
        """The device of what is computed from its arrays. As in MXNet, that is neither pinned nor shared."""
        return Device("cpu", self.id) if self.kind in ("cpu_pinned", "cpu_shared") else self

    def shares_memory_with(self, other: "Device") -> bool:
        """Whether a kernel on one device can read the arrays of the other."""
        return self == other or not (self.is_gpu or other.is_gpu)

    def receive(self, tensor: Tensor) -> Tensor:
        """Return a tensor on this device: the same one if it is here already."""
        moved = moved_to(tensor, self.to_torch())
        if self.kind == "cpu_shared" and _shares_memory and not moved.is_shared():
            return _in_shared_memory(moved)
        # Pinning would start CUDA, which a program that uses no GPU should be spared, and a forked child cannot do.
        return moved.pin_memory() if self.kind == "cpu_pinned" and torch.cuda.is_initialized() else moved

    def __str__(self) -> str:
        return f"{self.kind}({self.id})"


CPU = Device("cpu")
KIND_CODES = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}
_MAIN_MEMORY = torch.device("cpu")
_MAX_BUFFERED_BYTES = 1 << 16
_used_gpus: set[int] = set()
_shares_memory = True

#: Held while a CUDA graph is captured. Meanwhile no other thread may wait for a whole GPU, or draw numbers on one.
capture_lock = fork_safe_lock()


def moved_to(tensor: Tensor, target: torch.device) -> Tensor:
    """Return a tensor on a device. A copy to a GPU overlaps the kernels that are queued there.

    When this returns, the source has been read, so it may be changed.
    """
    if not (tensor.is_cpu and target.type == "cuda"):
        return tensor.to(target)
    if tensor.nbytes <= _MAX_BUFFERED_BYTES and not tensor.is_pinned():
        return tensor.to(target, non_blocking=True)  # CUDA takes this much ordinary memory into a buffer at once.
    if not has_streams():
        return tensor.to(target)
    with torch.cuda.stream(_copy_stream(target)):
        moved = tensor.to(target)  # The host waits for this stream alone.
    moved.record_stream(torch.cuda.current_stream(target))
    return moved


def forget_gpus() -> None:
    """In a forked child, make the next use of a GPU find out anew whether it can be used."""
    _used_gpus.clear()


def stop_sharing() -> None:
    """Make `cpu_shared` ordinary memory, in a process that hands its arrays over in another way."""
    global _shares_memory
    _shares_memory = False


def _in_shared_memory(tensor: Tensor) -> Tensor:
    """Return a copy. To move the tensor itself would pull the memory from under its other users."""
    try:
        return tensor.clone(memory_format=torch.contiguous_format).share_memory_()
    except RuntimeError as error:
        raise MXNetError(f"cpu_shared needs room in /dev/shm, and an open file for each array: {error}") from None


def has_streams() -> bool:
    """Whether this PyTorch has CUDA's streams and graphs."""
    return torch.backends.cuda.is_built()


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def tensor_beside(like: Tensor, numbers: Any, dtype: torch.dtype | None = None) -> Tensor:
    """Do what `like.new_tensor` does, without making the host wait for a GPU."""
    return moved_beside(like, torch.tensor(numbers, dtype=dtype or like.dtype, device=_MAIN_MEMORY))


def moved_beside(like: Tensor, small: Tensor) -> Tensor:
    """Bring a tensor to the GPU that `like` may be on, without the wait that `torch.where` would take to do so."""
    if not like.is_cuda or small.is_cuda:
        return small
    if small.ndim or not has_values(small):
        return moved_to(small, like.device)
    return like.new_full((), small.item(), dtype=small.dtype)  # Unlike a copy, this can be part of a CUDA graph.


def exact_divisor(data: Tensor, divisor: Tensor | float) -> Tensor | float:
    """Return the divisor in a form that gives correctly rounded quotients.

    CUDA multiplies by the reciprocal of a number in main memory, which makes 41 / 41 less than 1. Half precision is
    too coarse to show that, and too narrow to hold every divisor.
    """
    if not data.is_cuda or data.dtype.itemsize == 2:
        return divisor
    if isinstance(divisor, Tensor):
        return moved_beside(data, divisor)
    dtype = torch.float64 if data.dtype is torch.float64 else torch.float32
    return moved_beside(data, torch.scalar_tensor(divisor, dtype=torch.float64, device=_MAIN_MEMORY).to(dtype))


def listed_gpu_count() -> int:
    """Return how many GPUs the driver lists. This starts nothing, so a child that is forked later can use them."""
    return 1 if GPU_AS_CPU else torch.cuda.device_count()


def gpu_count() -> int:
    """Return how many GPUs can be used, from the first on."""
    count = listed_gpu_count()
    return next((index for index in range(count) if why_unusable(index)), count)


def has_gpu(index: int) -> bool:
    """Whether a program may use the GPU of this number."""
    return index >= 0 and (GPU_AS_CPU or index < gpu_count())


def why_unusable(index: int) -> str | None:
    """Return why this PyTorch cannot run on a GPU that the driver lists, if it cannot."""
    if GPU_AS_CPU:
        return None
    try:
        major, minor = torch.cuda.get_device_capability(index)  # This starts CUDA.
    except (AssertionError, RuntimeError) as error:
        return str(error)
    if torch.version.cuda and not any(_runs_on(target, major, minor) for target in torch.cuda.get_arch_list()):
        return f"PyTorch {torch.__version__} has no kernels for its compute capability, {major}.{minor}."
    return None


def _runs_on(target: str, major: int, minor: int) -> bool:
    """Machine code, such as `sm_80`, runs on later cards of its generation, and PTX on all later ones."""
    built = divmod(int(re.findall(r"\d+", target)[0]), 10)
    return built <= (major, minor) and (built[0] == major or target.startswith("compute"))


def gpu_memory(device: Device) -> tuple[int, int]:
    """Return a GPU's free and total bytes."""
    if GPU_AS_CPU:
        return _main_memory()
    return torch.cuda.mem_get_info(device.to_torch())


def _main_memory() -> tuple[int, int]:
    if (free := host.free_memory()) is None:
        raise MXNetError("the CPU stands in for this GPU, and this system does not say how much memory is free.")
    return free, host.total_memory()


def compute_capability(device: Device) -> tuple[int, int]:
    """Return a GPU's major and minor CUDA compute capability."""
    if GPU_AS_CPU:
        return 0, 0
    return torch.cuda.get_device_capability(device.to_torch())


def synchronize() -> None:
    """Wait for all queued work. Only GPUs queue any, and to wait for an unused one would take memory on it."""
    if torch.cuda.is_initialized():
        for index in sorted(_used_gpus):
            wait_for_gpu(index)


def wait_for_gpu(index: int) -> None:
    """Wait for all that one GPU has queued."""
    with capture_lock:
        torch.cuda.synchronize(index)


def release_cached_memory(device: Device) -> None:
    """Give the blocks that PyTorch's CUDA allocator keeps back to the driver."""
    if device.is_gpu:
        with capture_lock, torch.cuda.device(device.to_torch()):
            torch.cuda.empty_cache()
