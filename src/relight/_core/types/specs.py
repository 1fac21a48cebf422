"""What is known of an array apart from its values."""

import math
import weakref
from functools import cache, lru_cache
from operator import attrgetter, ne
from typing import Any, Literal, NamedTuple

from relight._core.system.locks import fork_safe_lock
from relight._core.types.devices import CPU, Device
from relight._core.types.dtypes import DType
from relight._core.types.errors import DTypeError, ShapeError
from relight._core.types.shapes import UNKNOWN, Shape, is_known
from relight._core.types.sizes import Size

StorageType = Literal["default", "row_sparse", "csr"]
STORAGE_CODES: dict[StorageType, int] = {"default": 0, "row_sparse": 1, "csr": 2}
MAX_RANK = 64


class Spec:
    """The complete description of an array. It never changes.

    Equal specs are one object, so that they are compared and hashed by address: every call looks up a plan by them.
    """

    __slots__ = ("__weakref__", "device", "dtype", "host_bytes", "kind", "ndim", "shape", "size", "stype")
    shape: Shape
    dtype: DType
    device: Device
    stype: StorageType
    ndim: int
    #: The number of elements.
    size: int
    #: The bytes that a dense array takes in main memory, and otherwise 0.
    host_bytes: int
    #: One object for all specs that differ only in their sizes.
    kind: object

    def __new__(cls, shape: Shape, dtype: DType, device: Device = CPU, stype: StorageType = "default") -> "Spec":
        """Return the one spec with these parts."""
        return _spec(shape, dtype, device, stype)

    def _replace(
        self,
        *,
        shape: Shape | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
        stype: StorageType | None = None,
    ) -> "Spec":
        shape = self.shape if shape is None else shape
        return _spec(shape, dtype or self.dtype, device or self.device, stype or self.stype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.shape, self.dtype, self.device, self.stype)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype}, {self.device}, {self.stype})"

    @property
    def nbytes(self) -> int:
        """The size of the elements, if all are stored."""
        return self.size * self.dtype.numpy.itemsize

    def as_facts(self) -> "Facts":
        """Return the same description in the form that inference works on."""
        return Facts(self.shape, self.dtype, self.stype)


class TracedSpec(Spec):
    """A spec with a `Size` in its shape. Sizes that are not one object may yet be equal, which must be guarded."""

    __slots__ = ()
    __hash__ = Spec.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and _parts(self) == _parts(other)


_parts = attrgetter("dtype", "device", "stype", "ndim", "shape")
_in_use: "weakref.WeakValueDictionary[tuple[Any, ...], Spec]" = weakref.WeakValueDictionary()
_adding = fork_safe_lock()


@cache
def _kind(dtype: DType, device: Device, stype: StorageType, _ndim: int) -> tuple[object, int]:
    return object(), dtype.numpy.itemsize if stype == "default" and not device.is_gpu else 0


@lru_cache(4096)  # This also keeps alive the specs of arrays that come and go.
def _spec(shape: Shape, dtype: DType, device: Device, stype: StorageType) -> Spec:
    spec = object.__new__(Spec)
    for size in shape:
        if type(size) is not int:
            shape = tuple([each if isinstance(each, int | Size) else int(each) for each in shape])
            spec = object.__new__(TracedSpec if Size in map(type, shape) else Spec)
            break
    spec.shape, spec.dtype, spec.device, spec.stype = tuple(shape), dtype, device, stype
    spec.ndim, spec.size = len(shape), math.prod(shape)
    spec.kind, item_bytes = _kind(dtype, device, stype, spec.ndim)
    spec.host_bytes = item_bytes * spec.size if type(spec) is Spec else 0
    with _adding:
        return _in_use.setdefault((shape, dtype, device, stype), spec)


class Facts(NamedTuple):
    """What inference has found out about an array so far."""

    shape: Shape | None = None
    dtype: DType | None = None
    stype: StorageType | None = None

    def __str__(self) -> str:
        parts = self.stype if self.stype != "default" else None, self.dtype, self.shape
        return " ".join(str(part) for part in parts if part is not None) or "unknown"


class NotKnownYet(Exception):  # noqa: N818 - It is control flow, not an error.
    """Stops an inference rule at the first fact that it needs and cannot have."""


class Slot:
    """One input or output of an operator, as inference rules see it.

    A rule reads what it needs and states what must hold. Reading what is not known yet ends the
    rule quietly, and it is run again when more is known; so a rule states unconditional facts first.
    """

    __slots__ = ("_dtype", "_shape", "_stype", "name")

    def __init__(self, name: str, facts: Facts) -> None:
        self.name = name
        self._shape, self._dtype, self._stype = facts

    @property
    def facts(self) -> Facts:
        """All that is known. Reading this never ends the rule."""
        return Facts(self._shape, self._dtype, self._stype)

    @property
    def ranked(self) -> bool:
        """Whether `shape` can be read."""
        return self._shape is not None

    @property
    def shape(self) -> Shape:
        """The shape, in which some sizes may be `UNKNOWN`."""
        if self._shape is None:
            raise NotKnownYet
        return self._shape

    @property
    def known_shape(self) -> Shape:
        """The shape, for a rule that needs every size."""
        if not is_known(self._shape):
            raise NotKnownYet
        return self.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        """The element type."""
        if self._dtype is None:
            raise NotKnownYet
        return self._dtype

    @property
    def stype(self) -> StorageType:
        """The storage type."""
        if self._stype is None:
            raise NotKnownYet
        return self._stype

    def has_shape(self, shape: Shape | None) -> None:
        """State the shape, as far as it is known."""
        if shape is None:
            return
        if (old := self._shape) is shape:
            return
        # Without these limits, a few dozen nodes that each double the axes, or square a size, would fill the memory.
        if len(shape) > MAX_RANK:
            raise ShapeError(f"{self.name} would have {len(shape)} axes, but an array can have only {MAX_RANK}.")
        for size in shape:
            if size < 0:
                raise ShapeError(f"{self.name} would have a negative size: {shape}.")
            if size >= 2**63:
                raise ShapeError(f"{self.name} would have an axis of 2**63 elements or more.")
        if old is None:
            self._shape = tuple(shape)
        elif len(old) != len(shape) or any(map(ne, old, shape)):
            raise ShapeError(f"{self.name} has shape {old}, but needs shape {tuple(shape)}.")
        elif UNKNOWN in old:
            self._shape = tuple([b if a is UNKNOWN else a for a, b in zip(old, shape, strict=True)])

    def has_ndim(self, ndim: int) -> None:
        """State the number of axes."""
        if self._shape is not None and len(self._shape) != ndim:
            raise ShapeError(f"{self.name} has {len(self._shape)} axes, but needs {ndim}.")
        self.has_shape((UNKNOWN,) * ndim)

    def has_dtype(self, dtype: DType | None) -> None:
        """State the element type, if it is known."""
        if self._dtype is None:
            self._dtype = dtype
        elif dtype is not None and dtype is not self._dtype:
            raise DTypeError(f"{self.name} is {self._dtype}, but needs to be {dtype}. Convert with astype or cast.")

    def has_stype(self, stype: StorageType | None) -> None:
        """State the storage type, if it is known."""
        if self._stype is None:
            self._stype = stype
        elif stype is not None and stype != self._stype:
            raise DTypeError(f"{self.name} has {self._stype} storage, but needs {stype} storage.")

    def has_facts(self, facts: Facts) -> None:
        """State everything in `facts`."""
        self.has_shape(facts.shape)
        self.has_dtype(facts.dtype)
        self.has_stype(facts.stype)


def same_shape(*slots: Slot | None) -> None:
    """State that the slots have one shape. Absent inputs are skipped."""
    shape = None
    for slot in slots:
        if slot is not None:
            slot.has_shape(shape)
            shape = slot._shape
    for slot in slots:
        if slot is not None:
            slot._shape = shape


def same_dtype(*slots: Slot | None) -> None:
    """State that the slots have one dtype. Absent inputs are skipped."""
    dtype = None
    for slot in slots:
        if slot is not None:
            slot.has_dtype(dtype)
            dtype = slot._dtype
    for slot in slots:
        if slot is not None:
            slot._dtype = dtype


def all_same_shape(inputs: list[Slot], outs: list[Slot]) -> None:
    """The shape rule of elementwise operators."""
    same_shape(*inputs, *outs)


def all_same_dtype(inputs: list[Slot], outs: list[Slot]) -> None:
    """The dtype rule of most operators."""
    same_dtype(*inputs, *outs)
