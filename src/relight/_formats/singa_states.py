"""The checkpoints of SINGA's models: a zip of `tensor_dict.npz`, and of `states_attr.json` which describes it."""

import io
import json
import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from relight._core.errors import FormatError
from relight._formats.files import guess_contents

Arrays = dict[str, NDArray[Any]]
MODEL, AUXILIARY = 0, 1
#: SINGA's number for each of its dtypes.
DTYPE_CODES = {np.dtype("float32"): 0, np.dtype("float16"): 1, np.dtype("int32"): 2}

_ARRAYS, _DESCRIPTION = "tensor_dict.npz", "states_attr.json"
_MAX_INFLATION = 1100  # Deflating once shrinks nothing further than this.
_MAX_OVERHEAD = 1 << 12  # The bytes of headers that one array may have in the inner archive, besides its name.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, TypeError, OverflowError)


def write_states(file: BinaryIO, states: Mapping[str, NDArray[Any]], auxiliary: Mapping[str, NDArray[Any]]) -> None:
    """Write a model's states, and further arrays that have other names."""
    description, inner = {}, io.BytesIO()
    with zipfile.ZipFile(inner, "w") as arrays:
        for kind, group in (MODEL, states), (AUXILIARY, auxiliary):
            for name, values in group.items():
                description[name] = {"state_type": kind, "shape": values.shape, "dtype": DTYPE_CODES[values.dtype]}
                with arrays.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, values, allow_pickle=False)
    # Trained weights hardly shrink, so deflating them would only cost time.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_ARRAYS, inner.getbuffer())
        archive.writestr(_DESCRIPTION, json.dumps(description))


def read_states(file: BinaryIO) -> tuple[Arrays, Arrays]:
    """Return the model's states and the further arrays. Memory is bounded by the file's size, not by its claims."""
    start = file.read(64)
    if not start.startswith(b"PK"):
        raise FormatError(f"this is not a zip of a SINGA model's states.{guess_contents(start)}")
    budget = _MAX_INFLATION * file.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            description = _read_description(archive, budget)
            needs = (8 * (math.prod(each["shape"]) + len(name)) + _MAX_OVERHEAD for name, each in description.items())
            limit = min(budget, sum(needs) + _MAX_OVERHEAD)
            inner = io.BytesIO(_read_member(archive, _ARRAYS, limit))
        groups: tuple[Arrays, Arrays] = {}, {}
        with zipfile.ZipFile(inner) as arrays:
            if sum(member.file_size for member in arrays.infolist()) > limit:
                raise FormatError(f"the arrays in {_ARRAYS} are far larger than they have reason to be.")
            if strays := set(arrays.namelist()) ^ {f"{name}.npy" for name in description}:
                raise FormatError(f"{_ARRAYS} and {_DESCRIPTION} disagree on {min(strays).removesuffix('.npy')!r}.")
            for name, entry in description.items():
                with arrays.open(f"{name}.npy") as member:
                    groups[entry["state_type"]][name] = _read_array(member, name, tuple(entry["shape"]))
    except FormatError:
        raise
    except (*_DAMAGE, lzma.LZMAError, SyntaxError, tokenize.TokenError) as error:
        raise FormatError(f"the archive is damaged: {error}") from None
    return groups


def _read_member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if name not in archive.namelist():
        raise FormatError(f"the archive has no {name}.")
    if archive.getinfo(name).file_size > limit:
        raise FormatError(f"{name} is far larger than it has reason to be.")
    with archive.open(name) as member:
        return _read_at_most(member, limit)


def _read_at_most(member: IO[bytes], limit: int) -> bytes:
    """Read in pieces, so that a size which is merely claimed allocates nothing."""
    found = io.BytesIO()
    while piece := member.read(min(1 << 24, limit - found.tell())):
        found.write(piece)
    return found.getvalue()


def _read_description(archive: zipfile.ZipFile, limit: int) -> dict[str, Any]:
    description = json.loads(_read_member(archive, _DESCRIPTION, limit))
    if not isinstance(description, dict):
        raise FormatError(f"{_DESCRIPTION} does not describe states by name.")
    for name, entry in description.items():
        match entry:
            case {"state_type": int(0 | 1), "shape": [*sizes]} if all(type(s) is int and s >= 0 for s in sizes):
                pass
            case _:
                raise FormatError(f"{_DESCRIPTION} gives {name!r} no valid state_type and shape.")
    return description


def _read_array(member: IO[bytes], name: str, described: tuple[int, ...]) -> NDArray[Any]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(member)
    if dtype.kind not in "fiub" or dtype.itemsize > 8:
        raise FormatError(f"{name!r} holds {dtype}, and not numbers.")
    if shape != described:
        raise FormatError(f"{name!r} has shape {shape}, but is described as having shape {described}.")
    size = math.prod(shape) * dtype.itemsize
    data = _read_at_most(member, size + 1)
    if len(data) != size:
        raise FormatError(f"{name!r} does not hold the {size} bytes that its shape {shape} needs.")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
