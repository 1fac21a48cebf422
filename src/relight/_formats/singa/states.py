"""The checkpoints of SINGA's models: a zip of `tensor_dict.npz`, and of `states_attr.json` which describes it."""

import io
import json
import math
import zipfile
from collections.abc import Mapping
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from relight._core.types.errors import FormatError
from relight._core.types.specs import MAX_RANK
from relight._formats import npy
from relight._formats.archives import naming_damage, open_member
from relight._formats.saving.files import guess_contents, most_unpacked, read_at_most

Arrays = dict[str, NDArray[Any]]
MODEL, AUXILIARY = 0, 1
#: SINGA's number for each of its dtypes.
DTYPE_CODES = {np.dtype("float32"): 0, np.dtype("float16"): 1, np.dtype("int32"): 2}

_ARRAYS, _DESCRIPTION = "tensor_dict.npz", "states_attr.json"
_MAX_INFLATION = 1100  # Deflating once shrinks nothing further than this.
_MAX_DESCRIPTION = 1 << 22  # Enough for some 40,000 states. A larger one must not be larger than the whole file.
_MAX_OVERHEAD = 1 << 12  # The bytes of headers that one array may have in the inner archive, besides its name.
_DIRECTORY_ENTRY = b"PK\1\2"


def write_states(file: BinaryIO, states: Mapping[str, NDArray[Any]], auxiliary: Mapping[str, NDArray[Any]]) -> None:
    """Write a model's states, and further arrays that have other names."""
    description, inner = {}, io.BytesIO()
    with zipfile.ZipFile(inner, "w") as arrays:
        for kind, group in (MODEL, states), (AUXILIARY, auxiliary):
            for name, values in group.items():
                description[name] = {"state_type": kind, "shape": values.shape, "dtype": DTYPE_CODES[values.dtype]}
                with arrays.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, values, allow_pickle=False)
    # Trained weights hardly shrink, so deflating them would only cost time.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_ARRAYS, inner.getbuffer())
        archive.writestr(_DESCRIPTION, json.dumps(description))


def holds_states(file: BinaryIO) -> bool:
    """Whether a zip is a checkpoint."""
    with naming_damage(), zipfile.ZipFile(file) as archive:
        return {_ARRAYS, _DESCRIPTION} <= set(archive.namelist())


def read_states(file: BinaryIO, expected: int = 0) -> tuple[Arrays, Arrays]:
    """Return the model's states and the further arrays.

    Memory is bounded by the file's size and by the number of elements that are `expected`, whatever the file claims.
    """
    start = file.read(64)
    if not start.startswith(b"PK"):
        raise FormatError(f"this is not a zip of a SINGA model's states.{guess_contents(start)}")
    size = file.seek(0, io.SEEK_END)
    budget = min(_MAX_INFLATION * size, most_unpacked(size) + 8 * expected)
    with naming_damage():
        with zipfile.ZipFile(file) as archive:
            description = _read_description(archive, max(size, _MAX_DESCRIPTION))
            needs = (8 * (math.prod(each["shape"]) + len(name)) + _MAX_OVERHEAD for name, each in description.items())
            limit = min(budget, sum(needs) + _MAX_OVERHEAD)
            inner = _read_member(archive, _ARRAYS, limit)
        if inner.count(_DIRECTORY_ENTRY) > 2 * len(description) + 1000:  # Opening it would list them all.
            raise FormatError(f"{_ARRAYS} has far more members than {_DESCRIPTION} describes.")
        groups: tuple[Arrays, Arrays] = {}, {}
        with zipfile.ZipFile(io.BytesIO(inner)) as arrays:
            if sum(member.file_size for member in arrays.infolist()) > limit:
                raise FormatError(f"the arrays in {_ARRAYS} are far larger than they have reason to be.")
            if strays := set(arrays.namelist()) ^ {f"{name}.npy" for name in description}:
                raise FormatError(f"{_ARRAYS} and {_DESCRIPTION} disagree on {min(strays).removesuffix('.npy')!r}.")
            for name, entry in description.items():
                with open_member(arrays, arrays.getinfo(f"{name}.npy")) as member:
                    groups[entry["state_type"]][name] = _read_array(member, name, tuple(entry["shape"]))
    return groups


def _read_member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if name not in archive.namelist():
        raise FormatError(f"the archive has no {name}.")
    if archive.getinfo(name).file_size > limit:
        raise FormatError(f"{name} is far larger than it has reason to be.")
    with open_member(archive, archive.getinfo(name)) as member:
        return read_at_most(member, limit)


def _read_description(archive: zipfile.ZipFile, limit: int) -> dict[str, Any]:
    description = json.loads(_read_member(archive, _DESCRIPTION, limit))
    if not isinstance(description, dict):
        raise FormatError(f"{_DESCRIPTION} does not describe states by name.")
    for name, entry in description.items():
        match entry:
            case {"state_type": int(0 | 1), "shape": [*sizes]} if _is_shape(sizes):
                pass
            case _:
                raise FormatError(f"{_DESCRIPTION} gives {name!r} no valid state_type and shape.")
    return description


def _is_shape(sizes: list[Any]) -> bool:
    return len(sizes) <= MAX_RANK and all(type(size) is int and 0 <= size < 2**63 for size in sizes)


def _read_array(member: IO[bytes], name: str, described: tuple[int, ...]) -> NDArray[Any]:
    header = npy.read_header(member, name)
    if header.shape != described:
        raise FormatError(f"{name!r} has shape {header.shape}, but is described as having shape {described}.")
    return npy.read_values(member, name, header)
