"""The array class of `mx.np`."""

from typing import Any

from mxnet.ndarray.ndarray import NDArray
from mxnet.numpy._methods import Methods
from relight._core import modes


class ndarray(Methods, NDArray):  # noqa: N801
    """An array that behaves as NumPy's does, on any device and with gradients. Make one with `np.array`."""

    __hash__ = None

    @property
    def dtype(self) -> Any:
        """The element type."""
        return self.handle.spec.dtype.numpy

    @property
    def grad(self) -> Any:
        """The gradient buffer, if there is one."""
        grad = super().grad
        return None if grad is None else ndarray(grad.handle)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """Return the array in another dtype."""
        return ndarray(super().astype(dtype, copy).handle)

    def copy(self) -> Any:
        """Return a copy."""
        return ndarray(super().copy().handle)

    def item(self, *args: Any) -> Any:
        """Return one element as a Python number."""
        return self.asnumpy().item(*args)

    def as_nd_ndarray(self) -> NDArray:
        """Return the same array as a classic NDArray."""
        return NDArray(self.handle, self.writable)

    def as_np_ndarray(self) -> "ndarray":
        """Return the array itself."""
        return self

    def __getitem__(self, key: Any) -> Any:
        with modes.switched(np_shape=True):
            return ndarray(super().__getitem__(key).handle)
