"""Array files: `.params` and `.nd`, of every version."""

import io
import math
import mmap
import struct
import warnings
from collections.abc import Sequence
from typing import Any, BinaryIO

import torch

from relight._core.runtime import sparse_parts
from relight._core.runtime.array import Array
from relight._core.types import dtypes
from relight._core.types.devices import CPU, KIND_CODES, Device, has_gpu
from relight._core.types.errors import FormatError, ShapeError
from relight._core.types.shapes import Shape
from relight._core.types.sparse import Csr
from relight._core.types.specs import MAX_RANK, STORAGE_CODES, Spec, StorageType
from relight._formats.archives import ZIP_STARTS
from relight._formats.mxnet.zipped_arrays import read_zipped_arrays
from relight._formats.saving.files import guess_contents

_FILE_MAGIC = 0x112
# Version 0 has no magic number, and starts with the rank.
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_STORAGE_TYPES = {code: stype for stype, code in STORAGE_CODES.items()}
#: The index arrays that follow the values of a sparse array.
_INDEX_ARRAYS = {"default": (), "row_sparse": ("indices",), "csr": ("indptr", "indices")}


def read_arrays(file: BinaryIO) -> list[Array] | dict[str, Array]:
    """Read a whole file: a dict if its arrays have names, and otherwise a list."""
    file = file if file.seekable() else io.BytesIO(file.read())
    reader = _Reader(file)
    start = reader.take(min(reader.left, 16), "the header")
    if start.startswith(ZIP_STARTS):
        return read_zipped_arrays(file)
    if len(start) < 16 or struct.unpack_from("<Q", start)[0] != _FILE_MAGIC:
        if len(start) < 16 and struct.pack("<QQ", _FILE_MAGIC, 0).startswith(start):
            raise FormatError("the file ends inside its header." if start else "the file is empty.")
        raise FormatError(f"this is not an MXNet array file.{guess_contents(start + file.read(64))}")
    arrays = [reader.array(f"array {index}") for index in range(reader.count("arrays"))]
    names = [reader.name(f"name {index}") for index in range(reader.count("names"))]
    if not names:
        return arrays
    if len(names) != len(arrays):
        raise FormatError(f"there are {len(arrays)} arrays, but {len(names)} names.")
    if len(set(names)) < len(names):
        warnings.warn("some arrays in this file have the same name; the last of each is used.", stacklevel=3)
    return dict(zip(names, arrays, strict=True))


def write_arrays(file: BinaryIO, arrays: Sequence[Array], names: Sequence[str], np_shape: bool) -> None:
    """Write a whole file. `names` is empty for a list."""
    file.write(struct.pack("<QQQ", _FILE_MAGIC, 0, len(arrays)))
    for array in arrays:
        _write_array(file, array, np_shape)
    file.write(struct.pack("<Q", len(names)))
    for name in map(str.encode, names):
        file.write(struct.pack("<Q", len(name)) + name)


def array_to_bytes(array: Array, np_shape: bool) -> bytearray:
    """Return one array without a file header, as pickles hold it."""
    file = io.BytesIO()
    _write_array(file, array, np_shape)
    return bytearray(file.getbuffer())


def array_from_bytes(data: bytes | bytearray) -> Array:
    """Read what `array_to_bytes` returns."""
    return _Reader(io.BytesIO(data)).array("the pickled array")


def _write_array(file: BinaryIO, array: Array, np_shape: bool) -> None:
    shape, dtype, device, stype = array.shape, array.dtype, array.spec.device, array.spec.stype
    # In version 2 an array without axes has no values, so a scalar would be lost.
    version = _V3 if np_shape or not shape else _V2
    array.settle()
    values = array.tensor if stype == "default" else array.tensor.values
    indices = [getattr(array.tensor, name) for name in _INDEX_ARRAYS[stype]]
    file.write(struct.pack("<Ii", version, STORAGE_CODES[stype]))
    if indices:
        file.write(_packed_shape(values.shape))
    file.write(_packed_shape(shape) + struct.pack("<iii", KIND_CODES[device.kind], device.id, dtype.code))
    for index in indices:
        file.write(struct.pack("<i", dtypes.int64.code) + _packed_shape(index.shape))
    for part in values, *indices:
        file.write(_bytes_of(part.cpu().contiguous()))


def _packed_shape(shape: Sequence[int]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _bytes_of(tensor: torch.Tensor) -> Any:
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()


class _Reader:
    """Checks every length against what is left of the file, before anything is allocated for it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.left = self._file.seek(0, io.SEEK_END)
        self._file.seek(0)

    def take(self, size: int, what: str) -> bytes:
        self._claim(size, what)
        return self._file.read(size)

    def count(self, what: str) -> int:
        (count,) = self._numbers("Q", f"the number of {what}")
        if count * 4 > self.left:
            raise FormatError(f"the file claims {count} {what}, but has only {self.left} more bytes.")
        return count

    def name(self, what: str) -> str:
        try:
            return self.take(self._numbers("Q", what)[0], what).decode()
        except UnicodeDecodeError:
            raise FormatError(f"{what} is not UTF-8 text.") from None

    def array(self, what: str) -> Array:
        (version,) = self._numbers("I", what)
        stype = self._storage_type(what) if version in (_V2, _V3) else "default"
        if stype != "default":
            # The values' shape. MXNet may write it before it has computed the array, so the indices decide.
            self._ranked_shape(what)
        if version in (_V1, _V2, _V3):
            shape = self._ranked_shape(what)
        elif version <= MAX_RANK:
            shape = self._shape(version, "I", what)
        else:
            raise FormatError(f"{what} is damaged, or has a version that MXNet 1.9.1 did not know ({version:#x}).")
        if not shape and version != _V3:
            raise FormatError(f"{what} was saved before it had a shape or values.")
        kind, index, code = self._numbers("iii", what)
        if code not in dtypes.BY_CODE:
            raise FormatError(f"{what} has the unknown dtype {code}.")
        spec = Spec(shape, dtypes.BY_CODE[code], stype=stype)
        array = self._values(spec, what) if stype == "default" else self._sparse(spec, what)
        device = Device("gpu", index) if kind == KIND_CODES["gpu"] and has_gpu(index) else CPU
        return Array.wrap(array.tensor.to(device.to_torch()), device)

    def _storage_type(self, what: str) -> StorageType:
        (code,) = self._numbers("i", what)
        if code not in _STORAGE_TYPES:
            raise FormatError(f"{what} has the unknown storage type {code}.")
        return _STORAGE_TYPES[code]

    def _sparse(self, spec: Spec, what: str) -> Array:
        specs = {}
        for name in _INDEX_ARRAYS[spec.stype]:
            if (code := self._numbers("i", what)[0]) != dtypes.int64.code:
                raise FormatError(f"the {name} of {what} must be int64, not dtype {code}.")
            specs[name] = Spec(self._ranked_shape(what), dtypes.int64)
        row = spec.shape[1:] if spec.stype == "row_sparse" else ()
        specs = {"values": Spec((specs["indices"].size, *row), spec.dtype), **specs}
        parts = {name: self._values(each, f"the {name} of {what}") for name, each in specs.items()}
        try:
            if spec.stype == "csr" and spec.ndim == 2 and all(each.shape == (0,) for each in specs.values()):
                # MXNet leaves out the indptr of a matrix that it never wrote to. No bytes in the file vouch
                # for its length, so it gets fresh pages, which take no memory until they are used.
                pages = mmap.mmap(-1, 8 * (spec.shape[0] + 1), access=mmap.ACCESS_COPY)
                indptr = torch.frombuffer(pages, dtype=torch.int64)
                return Array(Csr(spec.shape, parts["values"].tensor, parts["indices"].tensor, indptr), spec)
            array = sparse_parts.assemble(spec.shape, **parts)
            sparse_parts.check_format(array, order=False)  # MXNet saves entries in the order that it was given.
        except (ShapeError, OSError, OverflowError) as error:
            raise FormatError(f"{what} is damaged: {error}") from None
        return array

    def _ranked_shape(self, what: str) -> Shape:
        return self._shape(self._numbers("i", what)[0], "q", what)

    def _shape(self, rank: int, size_format: str, what: str) -> Shape:
        if not 0 <= rank <= MAX_RANK:
            raise FormatError(f"{what} claims to have {rank} axes.")
        shape = self._numbers(size_format * rank, what)
        if any(size < 0 for size in shape) or math.prod(filter(None, shape)) >= 2**60:
            raise FormatError(f"{what} has the impossible shape {shape}.")
        return shape

    def _values(self, spec: Spec, what: str) -> Array:
        size = spec.nbytes
        self._claim(size, f"{what}, {spec.as_facts()},")
        array = Array.empty(spec)
        raw = _bytes_of(array.tensor)
        if self._file.readinto(raw) != size:  # type: ignore[attr-defined]
            raise FormatError("the file shrank while it was being read.")
        if spec.dtype is dtypes.bool_:
            raw[raw > 1] = 1
        return array

    def _numbers(self, layout: str, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}"), what))

    def _claim(self, size: int, what: str) -> None:
        if size > self.left:
            raise FormatError(f"the file is cut short: {what} needs {size} more bytes, but {self.left} are left.")
        self.left -= size
