"""Raw tensors, and the two ways in which anything is computed from them: `evaluate` and `Tensor._assign`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relight._engine import ArgumentError, Array, BoundsError, ShapeError, Spec, Value, conform, dtypes, switched, vjp
from relight._engine.operators import casts, in_dtype, layout, reductions
from singa._formulas import elementwise, shapes
from singa._formulas.elementwise import Formula
from singa._tracing import current
from singa.singa_wrap._devices import Device, device_at, device_numbered

kFloat32, kFloat16, kInt = range(3)  # noqa: N816 - The names are SINGA's.
#: Only imported ONNX graphs make tensors of these types. SINGA's list has the first, and ends before the second.
FLOAT64, INT64 = 4, 7
_DTYPES = {
    kFloat32: dtypes.float32,
    kFloat16: dtypes.float16,
    kInt: dtypes.int32,
    FLOAT64: dtypes.float64,
    INT64: dtypes.int64,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
#: The axis by which `Repeat` is told to flatten first.
NO_AXIS = 9999


def dtype_of(code: Any) -> dtypes.DType:
    """Return the engine's dtype for one of SINGA's."""
    code = {"float": kFloat32, "int": kInt}.get(code, code)
    if code not in _DTYPES:
        raise TypeError(f"{code!r} is no data type; use tensor.float32, tensor.float16 or tensor.int32.")
    return _DTYPES[code]


def engine_mode(training: bool = False) -> AbstractContextManager[None]:
    """Set the engine's switches, so that those of an MXNet program in the same thread have no effect here."""
    return switched(recording=False, training=training, np_shape=True)


def own_outputs(found: Value | Sequence[Value], operands: Sequence[Value]) -> list[Any]:
    """Return what a formula gave as a list, with a copy of each operand that it handed back as it is."""
    if isinstance(found, Value):
        return [casts.copy(found) if found in operands else found]
    return [casts.copy(each) if each in operands else each for each in found]


def with_own_outputs(formula: Formula) -> Callable[..., list[Any]]:
    """Make a formula return its `own_outputs`."""
    return lambda *operands: own_outputs(formula(*operands), operands)


def arrays_of(raws: Sequence["Tensor"]) -> list[Array]:
    """Return the engine's array for each raw tensor."""
    try:
        return [raw._array for raw in raws]
    except AttributeError:
        kinds = ", ".join(f"{type(raw).__module__}.{type(raw).__name__}" for raw in raws)
        raise TypeError(f"raw tensors, such as a Tensor's `data`, are needed here, but got {kinds}.") from None


def differentiated(
    formula: Formula, inputs: Sequence["Tensor"], constants: Sequence["Tensor"] = ()
) -> tuple[list["Tensor"], Callable[[Sequence["Tensor"]], list["Tensor"]]]:
    """Apply a formula as in training. Return its results, and what maps their gradients to those of `inputs`."""
    function, arrays = with_own_outputs(formula), arrays_of([*inputs, *constants])
    with engine_mode(training=True):
        outputs, backward = vjp(lambda xs: function(*xs), arrays, [True] * len(inputs) + [False] * len(constants))
    sizes, specs = [output.shape for output in outputs], [array.spec for array in arrays[: len(inputs)]]

    def gradients(dys: Sequence[Tensor]) -> list[Tensor]:
        with engine_mode(training=True):
            found = backward([casts.reshaped(dy, shape) for dy, shape in zip(arrays_of(dys), sizes, strict=True)])
        return [Tensor._of(dx or Array.zeros(spec)) for dx, spec in zip(found, specs, strict=False)]

    return [Tensor._of(array.detach()) for array in outputs], gradients


def evaluate_all(formula: Formula, *inputs: "Tensor", training: bool = False, random: bool = False) -> list["Tensor"]:
    """Apply a formula, and return all of its results as new tensors."""
    function = with_own_outputs(formula)
    with engine_mode(training):
        outputs = [Tensor._of(array) for array in function(*arrays_of(inputs))]
        current.observer.computed(function, inputs, outputs, random=random)
    return outputs


def evaluate(formula: Formula, *inputs: "Tensor") -> "Tensor":
    """Apply a formula that has one result."""
    return evaluate_all(formula, *inputs)[0]


def combine(formula: Formula, first: "Tensor", second: "Tensor | float") -> "Tensor":
    """Apply a formula to two tensors, or to a tensor and a number."""
    if isinstance(second, Tensor):
        return evaluate(formula, first, second)
    number = float(second)
    return evaluate(lambda x: formula(x, number), first)


def constant(values: ArrayLike, device: Device, dtype: int | None = None) -> "Tensor":
    """Return a tensor of values that a traced graph may keep for good. Integers become int32, and others float32."""
    values = np.asarray(values)
    code = dtype if dtype is not None else kInt if values.dtype.kind in "iub" else kFloat32
    return Tensor._of(Array.from_numpy(values, dtype_of(code), device._place))


def _in_place(formula: Formula) -> Callable[["Tensor", "Tensor | float"], "Tensor"]:
    def method(self: "Tensor", other: "Tensor | float") -> "Tensor":
        result = combine(formula, self, other)
        if result.Size() != self.Size():
            raise ShapeError(f"a result of shape {result.shape()} does not fit a tensor of shape {self.shape()}.")
        self._assign(result)
        return self

    return method


class Tensor:
    """An array without history: `Tensor(shape[, device][, dtype])` holds zeros, and `Tensor(other)` shares storage."""

    __slots__ = ("__weakref__", "_array", "_filled", "_transposed")
    _array: Array
    _filled: bool
    _transposed: bool

    def __init__(self, shape: Any = (), device: Device | int | None = None, dtype: int = kFloat32) -> None:
        if isinstance(shape, Tensor):
            self._array, self._filled, self._transposed = shape._array, shape._filled, shape._transposed
            current.observer.computed(lambda x: [x], [shape], [self])
            return
        if not isinstance(device, Device):
            dtype = dtype if device is None else device
            device = device_numbered(-1)
        self._array = Array.zeros(Spec(shapes.integers(shape), dtype_of(dtype), device._place))
        self._filled = self._transposed = False
        current.observer.allocated(self)

    @classmethod
    def _of(cls, array: Array) -> Self:
        raw = cls.__new__(cls)
        raw._array, raw._filled, raw._transposed = array, True, False
        return raw

    def shape(self, idx: int | None = None) -> Any:
        """Return the shape, or the size of one axis."""
        return self._array.spec.shape if idx is None else self._array.spec.shape[idx]

    def device(self) -> Device:
        """Return the device."""
        return device_at(self._array.spec.device)

    def data_type(self) -> int:
        """Return `kFloat32`, `kFloat16` or `kInt`, or the code of a 64-bit type from an ONNX graph."""
        return _CODES[self._array.spec.dtype]

    def nDim(self) -> int:
        """Return the number of axes."""
        return self._array.ndim

    def Size(self) -> int:
        """Return the number of elements."""
        return self._array.spec.size

    def MemSize(self) -> int:
        """Return the number of bytes."""
        return self.Size() * self._array.dtype.numpy.itemsize

    def transpose(self) -> bool:
        """Return whether this is the result of a transposition."""
        return self._transposed

    def initialized(self) -> bool:
        """Return whether the tensor was ever given values."""
        return self._filled

    def Clone(self) -> "Tensor":
        """Return a copy."""
        return evaluate(casts.copy, self)

    def Repeat(self, repeats: Sequence[int], axis: int) -> "Tensor":
        """Repeat the slices along an axis: all of them equally often, or each by a count of its own."""
        counts, along = shapes.integers(repeats), None if axis == NO_AXIS else axis
        if min(counts, default=-1) < 0:
            raise ValueError(f"repeats must be counts, not {repeats}.")
        if len(counts) == 1:
            return evaluate(lambda x: layout.repeat(x, repeats=counts[0], axis=along), self)
        if along is None or len(counts) != self.shape(along):
            raise ShapeError(f"{len(counts)} repeats need an axis of that size, in a tensor of shape {self.shape()}.")
        picks = constant(np.repeat(range(len(counts)), counts), self.device())
        return evaluate(lambda x, indices: shapes.gather(x, indices, axis), self, picks)

    def AsType(self, type: int) -> "Tensor":
        """Return a copy in another dtype. Floats become integers by truncation."""
        dtype = dtype_of(type)
        return evaluate(lambda x: in_dtype(x, dtype), self)

    def ToType(self, type: int) -> Self:
        """Change this tensor's dtype."""
        if dtype_of(type) is not self._array.dtype:
            self._become(self.AsType(type))
        return self

    def ToDevice(self, dev: Device) -> None:
        """Move this tensor to a device."""
        if dev is not self.device():
            self._become(evaluate(lambda x: casts.to_device(x, ctx=dev._place), self))

    def ToHost(self) -> None:
        """Move this tensor to the host."""
        self.ToDevice(device_numbered(-1))

    def ResetLike(self, t: "Tensor") -> None:
        """Take on another tensor's shape, dtype and device. The values stay only if nothing changes."""
        if t._array.spec != self._array.spec:
            self._become(Tensor(t.shape(), t.device(), t.data_type()))

    def CopyData(self, other: "Tensor") -> None:
        """Copy the values of a tensor that has as many."""
        self._assign(other)

    def L1(self) -> float:
        """Return the sum of the magnitudes, divided by the size."""
        return self._norm(1)

    def L2(self) -> float:
        """Return the Euclidean norm, divided by the size."""
        return self._norm(2)

    def SetFloatValue(self, x: float) -> None:
        """Set every element."""
        number = float(x)
        self._assign(evaluate(lambda like: elementwise.full_like(like, number), self))

    def GetFloatValue(self, num: int) -> NDArray[Any]:
        """Return the first `num` elements as a flat float32 array."""
        return self._first(num, np.float32)

    def GetHalfFloatValue(self, num: int) -> NDArray[Any]:
        """Return the first `num` elements as a flat float16 array."""
        return self._first(num, np.float16)

    def GetIntValue(self, num: int) -> NDArray[Any]:
        """Return the first `num` elements as a flat int32 array."""
        return self._first(num, np.int32)

    def CopyFloatDataFromHostPtr(self, src: ArrayLike, offset: int = 0) -> None:
        """Overwrite the elements from `offset` on. The values are converted to this tensor's dtype."""
        values, offset = np.asarray(src), int(offset)
        if values.dtype.kind not in "fiub":
            raise TypeError(f"a tensor holds real numbers, not {values.dtype}.")
        if self.data_type() == kInt and values.dtype != np.int32 and values.size and not _fits_int32(values):
            raise ArgumentError(f"values from {values.min()} to {values.max()} do not fit a tensor of int32.")
        current.observer.object("copies values from NumPy")
        self._run(offset, values.size)._assign(constant(values, self.device(), self.data_type()))
        self._filled = True

    CopyHalfFloatDataFromHostPtr = CopyIntDataFromHostPtr = CopyFloatDataFromHostPtr

    __iadd__ = _in_place(elementwise.add)
    __isub__ = _in_place(elementwise.subtract)
    __imul__ = _in_place(elementwise.multiply)
    __itruediv__ = _in_place(elementwise.divide)

    def __reduce__(self) -> tuple[Any, ...]:
        return constant, (self._values(), self.device(), self.data_type())

    def __repr__(self) -> str:
        return f"<raw tensor, {self._array.spec.as_facts()}>"

    def _values(self) -> NDArray[Any]:
        current.observer.object("reads the values of a tensor")
        return self._array.to_numpy()

    def _first(self, count: int, dtype: type) -> NDArray[Any]:
        return self._run(0, int(count))._values().astype(dtype, copy=False)

    def _norm(self, order: int) -> float:
        norm = evaluate(lambda x: reductions.norm(in_dtype(x, dtypes.float32), ord=order), self)
        return norm._values().item() / max(self.Size(), 1)

    def _run(self, start: int, count: int) -> "Tensor":
        """Return a flat view of some elements."""
        if not 0 <= start <= start + count <= self.Size():
            raise BoundsError(f"{count} elements from position {start} on do not fit a tensor of {self.Size()}.")
        view = Tensor._of(self._array.view((count,), start))
        window = [(0, slice(start, start + count))]
        with engine_mode():
            current.observer.computed(
                lambda x: [shapes.sliced(casts.reshaped(x, (x.spec.size,)), window)], [self], [view]
            )
        return view

    def _assign(self, source: "Tensor") -> None:
        """Overwrite the values with those of a tensor of the same size. Every write ends here."""
        spec, given = self._array.spec, arrays_of([source])[0].spec
        if given.size != spec.size:
            raise ShapeError(f"values of shape {given.shape} do not fit a tensor of shape {spec.shape}.")
        if given != spec:
            source = evaluate(lambda x: conform(casts.reshaped(x, spec.shape), spec), source)
        current.observer.overwriting(self, source)
        self._array.write(source._array.tensor)
        self._filled = True

    def _become(self, other: "Tensor") -> None:
        current.observer.object("changes the dtype, the device or the shape of a tensor in place")
        self._array, self._transposed = other._array, False


def _fits_int32(values: NDArray[Any]) -> bool:
    return float(values.min()) >= -(2**31) and float(values.max()) < 2**31
