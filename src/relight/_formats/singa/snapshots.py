"""SINGA's snapshots: records of a name and a tensor, the tensor being a protocol buffer."""

import io
import math
import struct
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from relight._core.types.errors import FormatError
from relight._core.types.specs import MAX_RANK
from relight._formats.saving.files import guess_contents
from relight._formats.singa.states import DTYPE_CODES

_MAGIC = b"sg\x01\x00"
_SHAPE, _DTYPE, _STRIDES, _FLOATS, _DOUBLES, _INTEGERS = range(1, 7)
_VARINT, _SIZED = 0, 2  # Two of protobuf's wire types.
_FIXED_SIZES = {1: 8, 5: 4}  # The other two, and their bytes.
#: For each of SINGA's dtypes: the field that holds the values, their type there, and their real type.
_STORED = {0: (_FLOATS, "<f4", "f4"), 1: (_FLOATS, "<f4", "f2"), 2: (_INTEGERS, None, "i4"), 4: (_DOUBLES, "<f8", "f8")}
_SHIFTS = np.arange(0, 70, 7, dtype=np.uint64)


def write_snapshot(file: BinaryIO, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write a `.bin` file."""
    for name, values in arrays.items():
        file.write(_MAGIC)
        for part in name.encode(), _encode(values):
            file.write(struct.pack("<Q", len(part)))
            file.write(part)


def describe(arrays: Mapping[str, NDArray[Any]], version: int) -> str:
    """Return the text of a `.desc` file, which is only for people to read."""
    lines = [f"SINGA VERSION: {version}"]
    for name, values in arrays.items():
        sizes = "".join(f" {size}" for size in values.shape)
        lines.append(
            f"parameter name: {name}\tdata type: {DTYPE_CODES[values.dtype]}\tdim: {values.ndim}\tshape:{sizes}"
        )
    return "\n".join([*lines, ""])


def read_snapshot(file: BinaryIO) -> dict[str, NDArray[Any]]:
    """Read a `.bin` file."""
    arrays: dict[str, NDArray[Any]] = {}
    end = file.seek(0, io.SEEK_END)
    file.seek(0)

    def sized(what: str) -> bytes:
        header = file.read(8)
        if len(header) < 8 or (size := int.from_bytes(header, "little")) > end - file.tell():
            raise FormatError(f"the file ends inside {what}.")
        return file.read(size)

    while magic := file.read(len(_MAGIC)):
        if magic != _MAGIC:
            if arrays:
                raise FormatError(f"record {len(arrays)} is damaged at its start.")
            raise FormatError(f"this is not a SINGA snapshot.{guess_contents(magic + file.read(64))}")
        try:
            name = sized(f"name {len(arrays)}").decode()
        except UnicodeDecodeError:
            raise FormatError(f"name {len(arrays)} is not UTF-8.") from None
        if name in arrays:
            raise FormatError(f"there are two tensors named {name!r}.")
        message = memoryview(sized(repr(name)))
        try:
            arrays[name] = _decode(message)
        except ValueError as error:
            raise FormatError(f"{name!r} is damaged: {error}") from None
    return arrays


def _varints(numbers: Any) -> bytes:
    """Encode integers in groups of seven bits. A negative one takes all ten."""
    groups = np.asarray(numbers, np.int64).reshape(-1, 1).view(np.uint64) >> _SHIFTS
    encoded, used = groups.astype(np.uint8) & 0x7F, groups != 0
    encoded[:, :-1] |= used[:, 1:].astype(np.uint8) << 7
    used[:, 0] = True
    return encoded[used].tobytes()


def _from_varints(data: bytes) -> NDArray[np.int64]:
    encoded = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(encoded < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.sum() != len(data) or lengths.max(initial=0) > len(_SHIFTS):
        raise ValueError("a number in it is cut short or too long.")
    numbers = np.zeros(len(ends), np.uint64)
    for place in range(lengths.max(initial=0)):
        longer = lengths > place
        numbers[longer] |= (encoded[(ends - lengths)[longer] + place] & 0x7F).astype(np.uint64) << _SHIFTS[place]
    return numbers.view(np.int64)


def _row_major_strides(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _encode(values: NDArray[Any]) -> bytes:
    code = DTYPE_CODES[values.dtype]
    field, stored, _ = _STORED[code]
    data = values.astype(stored).tobytes() if stored else _varints(values)
    numbers = (_SHAPE, values.shape), (_DTYPE, [code]), (_STRIDES, _row_major_strides(values.shape))
    header = [(each << 3 | _VARINT, number) for each, group in numbers for number in group]
    return _varints([*header, (field << 3 | _SIZED, len(data))]) + data


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield each field's number and its bytes, which are alike whether or not a repeated field is packed."""
    at = 0

    def varint() -> int:
        nonlocal at
        number = 0
        for place, byte in enumerate(message[at : at + len(_SHIFTS)]):
            number |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                at += place + 1
                return number
        raise ValueError("a number in it is cut short or too long.")

    while at < len(message):
        field, wire_type = divmod(varint(), 8)
        start = at
        if wire_type == _VARINT:
            varint()
        elif wire_type == _SIZED or wire_type in _FIXED_SIZES:
            size = _FIXED_SIZES.get(wire_type) or varint()
            start, at = at, at + size
        else:
            raise ValueError(f"field {field} has the unknown wire type {wire_type}.")
        if at > len(message):
            raise ValueError(f"field {field} is cut short.")
        yield field, message[start:at]


def _decode(message: memoryview) -> NDArray[Any]:
    fields = [bytearray() for _ in range(_INTEGERS + 1)]
    for field, data in _fields(message):
        if field < len(fields):
            fields[field] += data
    shape, codes, strides = (tuple(_from_varints(bytes(fields[each])).tolist()) for each in (_SHAPE, _DTYPE, _STRIDES))
    if len(shape) > MAX_RANK:
        raise ValueError(f"it claims to have {len(shape)} axes.")
    code = codes[-1] if codes else 0
    if code not in _STORED:
        raise ValueError(f"its data type is {code}, which holds no numbers.")
    field, stored, real = _STORED[code]
    values = np.frombuffer(fields[field], stored) if stored else _from_varints(bytes(fields[field]))
    if min(shape, default=0) < 0 or values.size != math.prod(shape):
        raise ValueError(f"it has {values.size} values, but its shape is {shape}.")
    with np.errstate(over="ignore", invalid="ignore"):
        values = values.astype(real, copy=False)
    # SINGA saves a transposed tensor as it lies in memory. Files from before it had strides may have a flag here.
    if len(strides) != len(shape) or len(shape) < 2 or not values.size:
        if strides == (1,) and len(shape) == 2:
            return values.reshape(shape[::-1]).T
        return values.reshape(shape)
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    stored_shape = tuple(shape[axis] for axis in order)
    for axis, stride in zip(order, _row_major_strides(stored_shape), strict=True):
        if shape[axis] > 1 and strides[axis] != stride:
            raise ValueError(f"its strides {strides} do not fit its shape {shape}.")
    return values.reshape(stored_shape).transpose(np.argsort(order))
