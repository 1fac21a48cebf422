"""The host and CUDA devices."""

from collections.abc import Iterable

from relight._engine import devices as _devices
from singa._checks import require as _require
from singa.singa_wrap import Device
from singa.singa_wrap._devices import device_numbered as _numbered

default_device = _numbered(-1)


def get_default_device() -> Device:
    """Return the host: the CPU, where tensors are made unless another device is given.

    Example:
        >>> from singa import device, tensor
        >>> tensor.Tensor((2, 3), device.get_default_device()).shape
        (2, 3)
    """
    return default_device


create_cpu_device = get_default_device


def get_num_gpus() -> int:
    """Return the number of CUDA devices, or raise `AssertionError` if there are none."""
    count = _devices.gpu_count()
    _require(count, "there is no CUDA device here; use device.get_default_device(), or `relight run --gpu-as-cpu`.")
    return count


def get_gpu_ids() -> tuple[int, ...]:
    """Return the number of each CUDA device."""
    return tuple(range(get_num_gpus()))


def get_gpu_mem_size(id: int) -> tuple[int, int]:
    """Return a GPU's free and total bytes."""
    return _devices.gpu_memory(create_cuda_gpu_on(id)._place)


def create_cuda_gpu_on(device_id: int) -> Device:
    """Return one CUDA device."""
    _require(get_num_gpus() and _devices.has_gpu(device_id), f"there is no GPU {device_id}.")
    return _numbered(int(device_id))


def create_cuda_gpus_on(device_ids: Iterable[int]) -> list[Device]:
    """Return these CUDA devices."""
    return [create_cuda_gpu_on(number) for number in device_ids]


def create_cuda_gpus(num: int) -> list[Device]:
    """Return the first `num` CUDA devices."""
    return create_cuda_gpus_on(range(num))


def create_cuda_gpu() -> Device:
    """Return the first CUDA device."""
    return create_cuda_gpu_on(0)


def enable_lazy_alloc(enable: bool) -> None:
    """Accept a hint on when to allocate memory."""
