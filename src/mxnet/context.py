"""Contexts: the devices on which arrays live."""

from typing import ClassVar, Self

from mxnet._errors import UnknownNameError
from mxnet._scopes import ScopeStack, class_property
from relight._engine import Device, devices

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]


class _HasDefault(type):
    default_ctx = class_property("_default_ctx")


class Context(metaclass=_HasDefault):
    """A device on which arrays are stored and computed. `mx.cpu()` and `mx.gpu()` are the usual ways to get one.

    Inside `with context:`, the current thread makes new arrays on it. `NDArray.as_in_context` moves an array.

    Args:
        device_type: `"cpu"`, `"gpu"`, `"cpu_pinned"` or `"cpu_shared"`, or another context to copy.
        device_id: The number of the device.

    Example:
        >>> import mxnet as mx
        >>> with mx.Context("cpu", 1):
        ...     mx.nd.zeros(3).context
        cpu(1)
    """

    devstr2type: ClassVar[dict[str, int]] = dict(devices.KIND_CODES)
    devtype2str: ClassVar[dict[int, str]] = {code: kind for kind, code in devices.KIND_CODES.items()}
    _default_ctx: ClassVar[ScopeStack["Context"]]

    def __init__(self, device_type: "str | Context", device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id, device_type = device_type.device_id, device_type.device_type
        if device_type not in self.devstr2type:
            raise UnknownNameError(f"{device_type!r} is not a device type; use one of {', '.join(self.devstr2type)}.")
        self.device_typeid = self.devstr2type[device_type]
        self.device_id: int = device_id

    @property
    def device_type(self) -> str:
        """The kind of device, such as `"cpu"` or `"gpu"`."""
        return self.devtype2str[self.device_typeid]

    def empty_cache(self) -> None:
        """Give the memory that a GPU's allocator holds in reserve back to the driver."""
        devices.release_cached_memory(_device_of(self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Context):
            return False
        return other.device_typeid == self.device_typeid and other.device_id == self.device_id

    def __hash__(self) -> int:
        return hash((self.device_typeid, self.device_id))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Self:
        self._default_ctx.push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._default_ctx.pop()


def cpu(device_id: int = 0) -> Context:
    """Return a CPU context. `cpu(0)` is the default context.

    Args:
        device_id: Only a label, since all CPU contexts share the main memory and all cores. Different numbers let you
            try a program for several devices without GPUs.

    Example:
        >>> import mxnet as mx
        >>> mx.nd.ones(2, ctx=mx.cpu()).context
        cpu(0)
    """
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """Return a context for main memory that is meant to be copied to a GPU."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """Return the context of a CUDA device. That the device exists is checked only when the context is used.

    Args:
        device_id: The number of the GPU, from 0.

    Example:
        >>> import mxnet as mx
        >>> mx.gpu(1)
        gpu(1)
    """
    return Context("gpu", device_id)


def current_context() -> Context:
    """Return the context on which this thread makes new arrays."""
    return Context._default_ctx.value


def num_gpus() -> int:
    """Return the number of CUDA devices, which is 0 on a machine without any.

    Example:
        >>> import mxnet as mx
        >>> contexts = [mx.gpu(number) for number in range(mx.context.num_gpus())] or [mx.cpu()]
        >>> contexts[0].device_id
        0
    """
    return devices.gpu_count()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """Return a GPU's free and total bytes."""
    return devices.gpu_memory(Device("gpu", device_id))


def _device_of(context: Context | None) -> Device:
    """Return the engine's name for a context, or for the current one."""
    context = current_context() if context is None else context
    if not isinstance(context, Context):
        raise TypeError(f"expected a context such as mx.cpu(), but got {context!r:.100}.")
    return Device(context.device_type, int(context.device_id))


Context._default_ctx = ScopeStack(cpu)
