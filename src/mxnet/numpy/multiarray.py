"""The array class of `mx.np`."""

import operator
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

import numpy as onp

from mxnet.context import Context
from mxnet.ndarray.ndarray import NDArray, _for_another_process, _unwrapped
from mxnet.numpy import _indexing
from mxnet.numpy._checks import check_cast
from relight._engine import dtypes, state
from relight._engine.formats import array_from_bytes, array_to_bytes

if TYPE_CHECKING:
    from mxnet.numpy._methods import ArrayMethods as _Methods
else:

    class _Methods:
        """Stands for the methods that are functions of `mx.np`. `_methods.py` adds them to the class below."""

        __slots__ = ()


class ndarray(_Methods, NDArray):  # type: ignore[misc]  # noqa: N801
    """An array that behaves as NumPy's does, on any device and with gradients. Make one with `np.array`."""

    __module__ = "mxnet.numpy"  # As MXNet's pickles name it.

    @property
    def dtype(self) -> Any:
        """The element type."""
        return self.handle.spec.dtype.numpy

    # Values.

    def item(self, *args: Any) -> Any:
        """Return the only element, or the one at an index, as a Python number."""
        return self._readable().item(*args)

    def tolist(self) -> Any:
        """Return the values as nested lists of Python numbers."""
        return self._readable().tolist()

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

    __hash__ = None  # type: ignore[assignment]

    def _like(self, result: NDArray) -> "ndarray":
        """Return what a method of NDArray gave as an array of this class."""
        return result if isinstance(result, ndarray) else ndarray(result.handle, result.writable)

    def _only_element(self) -> Any:
        if self.size != 1:
            raise TypeError(f"only an array of one element is a number, but this one has shape {self.shape}.")
        return self.item()


ForkingPickler.register(ndarray, _for_another_process)
