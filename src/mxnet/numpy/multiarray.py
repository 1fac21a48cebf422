"""The array class of `mx.np`."""

import operator
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as onp

from mxnet import numpy as np
from mxnet.context import Context
from mxnet.ndarray.ndarray import NDArray, _for_another_process, _unwrapped
from mxnet.numpy import _indexing
from mxnet.numpy._methods import Methods, check_cast, check_order
from relight._engine import dtypes, state
from relight._engine.formats import array_from_bytes, array_to_bytes


def _in_place(name: str) -> Callable[["ndarray", Any], "ndarray"]:
    def method(self: "ndarray", other: Any) -> "ndarray":
        if isinstance(other, ndarray) and self.handle.dtype.is_float and other.handle.dtype is not self.handle.dtype:
            other = other.astype(self.dtype)  # As in NumPy, a wider operand does not stop an update.
        return getattr(np, name)(self, other, out=self)

    return method


class ndarray(Methods, NDArray):  # type: ignore[misc]  # noqa: N801
    """An array that behaves as NumPy's does, on any device and with gradients. Make one with `np.array`."""

    __module__ = "mxnet.numpy"  # As MXNet's pickles name it.

    @property
    def dtype(self) -> Any:
        """The element type."""
        return self.handle.spec.dtype.numpy

    # Values.

    def item(self, *args: Any) -> Any:
        """Return the only element, or the one at an index, as a Python number."""
        return self._printable().item(*args)

    def tolist(self) -> Any:
        """Return the values as nested lists of Python numbers."""
        return self._printable().tolist()

    # Copies and views.

    def as_nd_ndarray(self) -> NDArray:
        """Return the same array as a classic NDArray."""
        return NDArray(self.handle, self.writable)

    def as_np_ndarray(self) -> "ndarray":
        """Return the array itself."""
        return self

    def astype(  # type: ignore[override]
        self, dtype: Any, order: str | None = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> "ndarray":
        """Return the array in another dtype. With `copy=False`, return itself if it has that dtype."""
        check_cast(order, casting, subok)
        return self._like(NDArray.astype(self, dtype, copy))

    def copy(self, order: str = "C") -> "ndarray":
        """Return a copy on the same device."""
        check_order(order, "CKA")
        return np.copy(self)

    def copyto(self, other: NDArray | Context) -> Any:
        """Copy into an array of the same shape, whatever its dtype, or to a new array on a device."""
        copied = super().copyto(other)
        return copied if copied is other else ndarray(copied.handle)

    def as_in_ctx(self, ctx: Context) -> "ndarray":
        """Return the array on a device: itself if it is there already."""
        return self._like(self.as_in_context(ctx))

    def reshape_view(self, *shape: Any, **kwargs: Any) -> "ndarray":
        """Return a view in another shape, where `reshape` returns a copy."""
        return self._like(NDArray.reshape(self, *shape, **kwargs))

    def broadcast_to(self, shape: Any) -> "ndarray":
        """Broadcast to a shape."""
        return np.broadcast_to(self, shape)

    def sort(self, axis: int = -1, kind: str | None = None, order: None = None) -> None:  # type: ignore[override]
        """Sort in place along an axis."""
        self[...] = np.sort(self, axis, kind, order)

    # Gradients.

    @property
    def grad(self) -> "ndarray | None":
        """The gradient buffer, if there is one."""
        grad = super().grad
        return None if grad is None else grad.as_np_ndarray()

    def detach(self) -> "ndarray":
        """Return a view through which no gradient flows."""
        return ndarray(self.handle.detach(), self.writable)

    # Python's protocols.

    def __getitem__(self, key: Any) -> "ndarray":
        return ndarray(_indexing.read(self.handle, key), self.writable)

    def __setitem__(self, key: Any, value: Any) -> None:
        _indexing.write(self._for_writing(), key, _unwrapped(value))

    def __iter__(self) -> Iterator["ndarray"]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __float__(self) -> float:
        return float(self._only_element())

    def __int__(self) -> int:
        return int(self._only_element())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer array without axes is an index, not {self.handle.spec.as_facts()}.")
        return operator.index(self.item())

    def __round__(self, n: int = 0) -> "ndarray":
        return np.round(self, n)

    def __ceil__(self) -> "ndarray":
        return np.ceil(self)

    def __floor__(self) -> "ndarray":
        return np.floor(self)

    def __trunc__(self) -> "ndarray":
        return np.trunc(self)

    def __repr__(self) -> str:
        notes = [onp.array2string(self._printable(), separator=", ", prefix="array(", suffix=")")]
        if not self.size and self.ndim > 1:
            notes.append(f"shape={self.shape}")
        if self.handle.dtype not in (dtypes.float32, dtypes.bool_):
            notes.append(f"dtype={self.handle.dtype}")
        if self.ctx.device_type != "cpu":
            notes.append(f"ctx={self.ctx}")
        return f"array({', '.join(notes)})"

    def __str__(self) -> str:
        text = str(self._printable())
        return text if self.ctx.device_type == "cpu" or not self.ndim else f"{text} @{self.ctx}"

    def __format__(self, spec: str) -> str:
        if self.ndim and spec:
            raise TypeError(f"only an array without axes takes a format, but this one has shape {self.shape}.")
        return str(self) if self.ndim else format(self.item(), spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return ndarray, (None,), {"handle": array_to_bytes(self.handle, state.mode.np_shape or not self.size)}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.handle = NDArray(array_from_bytes(saved["handle"])).as_np_ndarray().handle

    def __array_ufunc__(self, ufunc: onp.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return np._dispatch.call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self, func: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return np._dispatch.call_function(func, types, args, kwargs)

    __hash__ = None  # type: ignore[assignment]
    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __imod__, __imatmul__ = _in_place("true_divide"), _in_place("mod"), _in_place("matmul")
    __iand__, __ior__, __ixor__ = _in_place("bitwise_and"), _in_place("bitwise_or"), _in_place("bitwise_xor")

    def _like(self, result: NDArray) -> "ndarray":
        """Return what a method of NDArray gave as an array of this class."""
        return result if isinstance(result, ndarray) else ndarray(result.handle, result.writable)

    def _only_element(self) -> Any:
        if self.size != 1:
            raise TypeError(f"only an array of one element is a number, but this one has shape {self.shape}.")
        return self.item()


def __getattr__(name: str) -> Any:
    """MXNet defined the functions of `mx.np` here, and some programs import them so."""
    if name.startswith("__") or name not in vars(np):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}.")
    return vars(np)[name]


ForkingPickler.register(ndarray, _for_another_process)
