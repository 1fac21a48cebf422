"""The tensor that programs hold: raw data, and the operator that made it."""

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from relight._engine import Record, Shape, Source
from singa import singa_wrap as wrap
from singa._checks import require
from singa._formulas import elementwise, shapes
from singa._formulas.elementwise import Formula
from singa._tracing import current
from singa.singa_wrap import Device
from singa.singa_wrap._tensor import NO_AXIS, combine, evaluate

if TYPE_CHECKING:
    from singa.autograd import Dummy, Operator

float32, float16, int32 = wrap.kFloat32, wrap.kFloat16, wrap.kInt
_numbers = itertools.count()


def operand(given: Any) -> wrap.Tensor | float:
    """Return a tensor's raw data, or a number as it is."""
    return given.data if isinstance(given, Tensor) else given


def _arithmetic(formula: Formula) -> Any:
    def method(self: "Tensor", other: Any) -> Any:
        if not isinstance(other, Tensor | int | float | np.number | np.ndarray):
            return NotImplemented
        return Tensor(data=combine(formula, self.data, operand(other)))

    return method


def _in_place(update: Callable[[Any, Any], Any]) -> Any:
    def method(self: "Tensor", other: "Tensor | float") -> "Tensor":
        update(self.data, operand(other))
        return self

    return method


def _with_vector(update: Callable[[wrap.Tensor, wrap.Tensor], None]) -> Callable[["Tensor", "Tensor"], None]:
    return lambda self, v: update(v.data, self.data)


class _FromData:
    """An attribute that is read from the raw tensor. Programs assign it after replacing `data`, which is needless."""

    def __init__(self, read: Callable[[wrap.Tensor], Any]) -> None:
        self._read = read

    def __get__(self, tensor: "Tensor | None", owner: type) -> Any:
        return self if tensor is None else self._read(tensor.data)

    def __set__(self, tensor: "Tensor", value: Any) -> None:
        pass


class Tensor:
    """SINGA's array. Its methods and Python's operators record no gradients: only layers and `singa.autograd` do.

    Args:
        shape: The size of each axis. Without `data`, the tensor holds zeros.
        device: A device from `singa.device`. The default is the host.
        dtype: `tensor.float32`, `tensor.float16` or `tensor.int32`.
        data: A NumPy array, which is copied and converted to `dtype`, or another tensor's raw `data`, which is shared.
        requires_grad: Whether gradients may flow through it.
        stores_grad: Whether it is a parameter, whose gradient `autograd.backward` yields.
        creator: The operator that computed it. `autograd` sets this.
        name: Its name, under which an optimizer keeps its state.

    Example:
        >>> import numpy as np
        >>> from singa import tensor
        >>> x = tensor.Tensor((1, 2))
        >>> x.copy_from_numpy(np.array([[1, 2]], np.float32))
        >>> print(tensor.to_numpy(x * 3))
        [[3. 6.]]
    """

    shape: Any = _FromData(wrap.Tensor.shape)
    device: Any = _FromData(wrap.Tensor.device)
    dtype: Any = _FromData(wrap.Tensor.data_type)
    __array_ufunc__ = None  # So that a NumPy number on the left defers to the reflected operators.
    _creator: "Operator | None" = None
    _dummy: "weakref.ref[Dummy] | None" = None
    #: Where on the tape it came from, if a gradient can flow from there to a parameter.
    _source: Source | None = None
    #: Where on the tape its own gradient is collected.
    _variable: Record | None = None

    def __init__(
        self,
        shape: Sequence[int] = (),
        device: Device | None = None,
        dtype: int = float32,
        data: NDArray[Any] | wrap.Tensor | None = None,
        requires_grad: bool = True,
        stores_grad: bool = False,
        creator: "Operator | None" = None,
        name: str | None = None,
    ) -> None:
        if isinstance(data, wrap.Tensor):
            require(device in (None, data.device()), "data is on another device than the one that is given.")
            self.data = data
        elif data is None:
            self.data = wrap.Tensor(shape, device, dtype)
        else:
            self.data = wrap.Tensor(np.shape(data), device, dtype)
            self.data.CopyFloatDataFromHostPtr(data)
        self.requires_grad, self.stores_grad = requires_grad, stores_grad
        self.name = self._first_name = f"Dummy#{next(_numbers)}" if name is None else name
        if creator is not None:
            self.creator = creator

    @property
    def creator(self) -> "Operator":
        """The operator that made this tensor, or a `Dummy`. Assigning `None` forgets the history."""
        return self._creator or self._as_dummy()

    @creator.setter
    def creator(self, creator: "Operator | None") -> None:
        if creator is not self._creator:
            self._creator, self._source = creator, None
            if creator is not None and any(creator._input_sources):
                self._source = creator._output_sources()[creator.y_id2idx.get(id(self), 0)]

    def _as_dummy(self) -> "Dummy":
        # A dummy holds its tensor, so the tensor holds it weakly, and memory is freed without the garbage collector.
        found = self._dummy() if self._dummy else None
        if found is None:
            from singa.autograd._operator import Dummy

            found = Dummy(self, self._first_name)
            self._dummy = weakref.ref(found)
        return found

    def _takes_gradient(self) -> bool:
        return self.stores_grad or self._source is not None

    def is_dummy(self) -> bool:
        """Return whether the tensor has not been given a name."""
        return str(self.name).startswith("Dummy#")

    def ndim(self) -> int:
        """Return the number of axes."""
        return self.data.nDim()

    def size(self) -> int:
        """Return the number of elements."""
        return self.data.Size()

    def memsize(self) -> int:
        """Return the number of bytes."""
        return self.data.MemSize()

    def is_empty(self) -> bool:
        """Return whether the tensor has no axes."""
        return not self.ndim()

    def is_transpose(self) -> bool:
        """Return whether this is the result of a transposition."""
        return self.data.transpose()

    def transpose(self, axes: Sequence[int] | None = None) -> "Tensor":
        """Return a copy with the axes in another order, by default the reverse."""
        return Tensor(data=wrap.Transpose(self.data, axes))

    def T(self) -> "Tensor":
        """Return a copy with the axes reversed."""
        return self.transpose()

    def contiguous(self) -> "Tensor":
        """Return the tensor in row-major order, in which every tensor is stored already."""
        return Tensor(data=wrap.Contiguous(self.data))

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        """Return a tensor of another shape that shares the storage."""
        sizes = shapes.integers(shape)
        fits = min(sizes, default=1) < 1 or math.prod(sizes) == self.size()
        require(fits, f"a tensor of shape {self.shape} cannot be given the shape {sizes}.")
        return Tensor(data=wrap.Reshape(self.data, sizes))

    def repeat(self, repeats: int | Sequence[int], axis: int | None = None) -> "Tensor":
        """Repeat elements, as `numpy.repeat` does."""
        return Tensor(data=self.data.Repeat(shapes.integers(repeats), NO_AXIS if axis is None else axis))

    def copy(self) -> "Tensor":
        """Return a tensor that shares the storage."""
        return Tensor(data=wrap.Tensor(self.data))

    def clone(self) -> "Tensor":
        """Return a tensor with a copy of the values."""
        return Tensor(data=self.data.Clone())

    deepcopy = clone

    def as_type(self, dtype: Any) -> "Tensor":
        """Return a copy in another dtype, which may also be spelled "int" or "float"."""
        return Tensor(data=self.data.AsType(dtype))

    def to_type(self, dtype: Any) -> Self:
        """Change this tensor's dtype."""
        self.data.ToType(dtype)
        return self

    def to_device(self, device: Device) -> None:
        """Move this tensor to a device."""
        self.data.ToDevice(device)

    def to_host(self) -> None:
        """Move this tensor to the host."""
        self.data.ToHost()

    def reset_like(self, t: "Tensor") -> None:
        """Take on another tensor's shape, dtype and device."""
        self.data.ResetLike(t.data)

    def l1(self) -> float:
        """Return the sum of the magnitudes, divided by the size."""
        return self.data.L1()

    def l2(self) -> float:
        """Return the Euclidean norm, divided by the size."""
        return self.data.L2()

    def set_value(self, x: float, inplace: bool = True) -> Self:
        """Set every element."""
        return self._fill(inplace, lambda raw: raw.SetFloatValue(x))

    def bernoulli(self, p: float, inplace: bool = True) -> Self:
        """Fill with ones that have probability `p`, and zeros."""
        return self._fill(inplace, lambda raw: wrap.Bernoulli(p, raw))

    def gaussian(self, mean: float, std: float, inplace: bool = True) -> Self:
        """Fill from a normal distribution."""
        return self._fill(inplace, lambda raw: wrap.Gaussian(mean, std, raw))

    def uniform(self, low: float, high: float, inplace: bool = True) -> Self:
        """Fill from a uniform distribution."""
        return self._fill(inplace, lambda raw: wrap.Uniform(low, high, raw))

    def _fill(self, inplace: bool, write: Callable[[wrap.Tensor], None]) -> Self:
        if not inplace:
            raise NotImplementedError("a tensor is filled only in place; clone it first.")
        write(self.data)
        return self

    def copy_from_numpy(self, np_array: NDArray[Any], offset: int = 0) -> None:
        """Overwrite all the elements from `offset` on. The values are converted to this tensor's dtype."""
        fits = offset + np.size(np_array) == self.size()
        require(fits, f"an array of shape {np.shape(np_array)} does not fill a tensor of shape {self.shape}.")
        self.data.CopyFloatDataFromHostPtr(np_array, offset)

    def copy_data(self, t: "Tensor") -> None:
        """Copy the values of a tensor that has as many."""
        require(isinstance(t, Tensor), f"a Tensor is needed, not a {type(t).__name__}.")
        require(t.size() == self.size(), f"a tensor of shape {t.shape} does not fill one of shape {self.shape}.")
        self.data.CopyData(t.data)

    def copy_from(self, t: "Tensor | NDArray[Any]", offset: int = 0) -> None:
        """Copy the values of a tensor or of a NumPy array."""
        if isinstance(t, np.ndarray):
            self.copy_from_numpy(t, offset)
        elif not isinstance(t, Tensor):
            raise ValueError(f"a Tensor or a NumPy array is needed, not a {type(t).__name__}.")
        elif offset:
            wrap.CopyDataToFrom(self.data, t.data, t.size(), offset)
        else:
            self.copy_data(t)

    add_row, add_column = _with_vector(wrap.AddRow), _with_vector(wrap.AddColumn)
    mult_row, mult_column = _with_vector(wrap.MultRow), _with_vector(wrap.MultColumn)
    div_row, div_column = _with_vector(wrap.DivRow), _with_vector(wrap.DivColumn)

    __add__ = __radd__ = _arithmetic(elementwise.add)
    __mul__ = __rmul__ = _arithmetic(elementwise.multiply)
    __sub__ = _arithmetic(elementwise.subtract)
    __rsub__ = _arithmetic(lambda x, number: number - elementwise.floating(x))
    __truediv__ = __div__ = _arithmetic(elementwise.divide)
    __rtruediv__ = __rdiv__ = _arithmetic(lambda x, number: number / elementwise.floating(x))
    __floordiv__ = _arithmetic(elementwise.floor_divide)
    __lt__, __le__ = _arithmetic(elementwise.less), _arithmetic(elementwise.less_equal)
    __gt__, __ge__ = _arithmetic(elementwise.greater), _arithmetic(elementwise.greater_equal)
    __eq__ = _arithmetic(elementwise.equal)
    __hash__ = object.__hash__
    __iadd__, __isub__ = _in_place(operator.iadd), _in_place(operator.isub)
    __imul__, __itruediv__ = _in_place(operator.imul), _in_place(operator.itruediv)

    def __getitem__(self, keys: Any) -> "Tensor":
        """Return a copy of some slices. An integer keeps its axis."""
        windows = _windows(keys if isinstance(keys, tuple) else (keys,), self.shape)
        return Tensor(data=evaluate(lambda x: shapes.sliced(x, windows), self.data))

    def __dlpack__(self, **request: Any) -> Any:
        current.observer.object("shares the memory of a tensor")
        return self.data._array.exchange(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.data._array.dlpack_device()

    def __getstate__(self) -> dict[str, Any]:
        history = dict.fromkeys(["_creator", "_dummy", "_source", "_variable"])
        return {**vars(self), **history, "_first_name": f"Dummy#{next(_numbers)}"}

    def __repr__(self) -> str:
        values = self.data._values()
        return f"{np.array2string(values)}, {values.dtype}"


def new_tensor(
    data: wrap.Tensor, name: str, requires_grad: bool, creator: "Operator | None", source: Source | None
) -> Tensor:
    """Make an operator's result or a gradient, without the time that the constructor's checks take."""
    tensor = Tensor.__new__(Tensor)
    tensor.data, tensor.requires_grad, tensor.stores_grad = data, requires_grad, False
    tensor.name = tensor._first_name = name
    tensor._creator, tensor._source = creator, source
    return tensor


class _BadIndexError(ValueError, IndexError):
    """SINGA raises `ValueError`, and a loop over a tensor ends on `IndexError`."""


def _windows(keys: tuple[Any, ...], shape: Shape) -> list[tuple[int, slice]]:
    if len(keys) > len(shape):
        raise _BadIndexError(f"{len(keys)} indices are too many for shape {shape}.")
    windows = []
    for key, size in zip(keys, shape, strict=False):
        if isinstance(key, int | np.integer) and -size <= key < size:
            key = slice(key % size, key % size + 1)
        if not isinstance(key, slice):
            raise _BadIndexError(f"{key!r} is no index for an axis of size {size}.")
        windows.append(key)
    return list(enumerate(windows))
