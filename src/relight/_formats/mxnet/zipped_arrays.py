"""The array files of MXNet 2.0, which are NumPy's `.npz`. A sparse array is a folder of its parts."""

import io
import math
import zipfile
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from relight._core.runtime import sparse_parts
from relight._core.runtime.array import Array
from relight._core.types import dtypes
from relight._core.types.errors import DTypeError, FormatError, ShapeError
from relight._core.types.specs import MAX_RANK
from relight._formats import npy
from relight._formats.archives import naming_damage, open_member
from relight._formats.saving.files import most_unpacked

_SPARSE_PARTS = "data", "indices", "shape", "format"


def holds_only_arrays(file: BinaryIO) -> bool:
    """Whether a zip is an array file."""
    with naming_damage(), zipfile.ZipFile(file) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())


def read_zipped_arrays(file: BinaryIO) -> dict[str, Array]:
    """Read a whole file."""
    size = file.seek(0, io.SEEK_END)
    with naming_damage(), zipfile.ZipFile(file) as archive:
        if not holds_only_arrays(file):
            raise FormatError("this is not an MXNet array file. It seems to be a zip archive; unpack it first.")
        if sum(member.file_size for member in archive.infolist()) > most_unpacked(size):
            raise FormatError("it unpacks to far more than real weights would. If it is sound, zip it uncompressed.")
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

        def read(name: str) -> NDArray[Any]:
            with open_member(archive, members[name]) as contents:
                return npy.read_values(contents, name, npy.read_header(contents, name))

        found = {}
        for name in members:
            folder, slash, part = name.rpartition("/")
            if not all(folder + slash + each in members for each in _SPARSE_PARTS):
                found[name] = as_array(read(name), name)
            elif part == "data":  # MXNet writes a malformed `format`, but only a csr matrix has an indptr.
                names = [each for each in ("data", "indices", "indptr", "shape") if folder + slash + each in members]
                found[folder] = _sparse(folder, {each: read(folder + slash + each) for each in names})
        return found


def as_array(values: NDArray[Any], name: str) -> Array:
    """Copy values that came from a file. `name` is for errors."""
    try:
        dtype = dtypes.as_dtype(values.dtype.newbyteorder("="))
    except DTypeError:
        raise FormatError(f"{name!r} is {values.dtype.name}, which MXNet 1.9.1 and Relight do not have.") from None
    return Array.from_numpy(values.view(np.uint8) != 0 if dtype is dtypes.bool_ else values, dtype)


def _sparse(name: str, parts: dict[str, NDArray[Any]]) -> Array:
    values, sizes = as_array(parts.pop("data"), name), parts.pop("shape")
    if any(each.ndim != 1 or each.dtype.kind != "i" for each in (sizes, *parts.values())):
        raise FormatError(f"the shape and the indices of {name!r} must be vectors of integers.")
    shape = tuple(sizes[: MAX_RANK + 1].tolist())
    if len(shape) > MAX_RANK or min(shape, default=-1) < 0 or math.prod(filter(None, shape)) >= 2**60:
        raise FormatError(f"{name!r} has the impossible shape {shape}.")
    indices = {part: Array.from_numpy(each, dtypes.int64) for part, each in parts.items()}
    try:
        array = sparse_parts.assemble(shape, values, **indices)
        sparse_parts.check_format(array, order=False)
    except ShapeError as error:
        raise FormatError(f"{name!r} is damaged: {error}") from None
    return array
