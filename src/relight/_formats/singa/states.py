"""The checkpoints of SINGA's models: a zip of `tensor_dict.npz`, and of `states_attr.json` which describes it."""

import io
import json
import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from relight._core.types.errors import FormatError
from relight._core.types.specs import MAX_RANK
from relight._formats.saving.files import guess_contents, most_unpacked, read_at_most

Arrays = dict[str, NDArray[Any]]
MODEL, AUXILIARY = 0, 1
#: SINGA's number for each of its dtypes.
DTYPE_CODES = {np.dtype("float32"): 0, np.dtype("float16"): 1, np.dtype("int32"): 2}

_ARRAYS, _DESCRIPTION = "tensor_dict.npz", "states_attr.json"
_MAX_INFLATION = 1100  # Deflating once shrinks nothing further than this.
_MAX_DESCRIPTION = 1 << 22  # Enough for some 40,000 states. A larger one must not be larger than the whole file.
_MAX_OVERHEAD = 1 << 12  # The bytes of headers that one array may have in the inner archive, besides its name.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, TypeError, OverflowError)
_DIRECTORY_ENTRY = b"PK\1\2"
# NumPy would evaluate this as a Python literal.
_NPY_HEADER = re.compile(
    rb"\{'descr': (.{1,200}?), 'fortran_order': (True|False), 'shape': \(([\dL, ]{0,2000})\),? ?\}\s*"
)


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


def read_states(file: BinaryIO, expected: int = 0) -> tuple[Arrays, Arrays]:
    """Return the model's states and the further arrays.

    Memory is bounded by the file's size and by the number of elements that are `expected`, whatever the file claims.
    """
    start = file.read(64)
    if not start.startswith(b"PK"):
        raise FormatError(f"this is not a zip of a SINGA model's states.{guess_contents(start)}")
    size = file.seek(0, io.SEEK_END)
    budget = min(_MAX_INFLATION * size, most_unpacked(size) + 8 * expected)
    try:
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
                with _opened(arrays, f"{name}.npy") as member:
                    groups[entry["state_type"]][name] = _read_array(member, name, tuple(entry["shape"]))
    except FormatError:
        raise
    except _DAMAGE as error:
        raise FormatError(f"the archive is damaged: {error}") from None
    return groups


def _read_member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if name not in archive.namelist():
        raise FormatError(f"the archive has no {name}.")
    if archive.getinfo(name).file_size > limit:
        raise FormatError(f"{name} is far larger than it has reason to be.")
    with _opened(archive, name) as member:
        return read_at_most(member, limit)


def _opened(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # With its other methods, `zipfile` unpacks all that it reads, however little was asked for.
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError(f"{name} is compressed in a way that SINGA never used. Zip it again with deflate.")
    return archive.open(name)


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
    length = int.from_bytes(member.read(2 if npy.read_magic(member) == (1, 0) else 4), "little")
    if not (header := _NPY_HEADER.fullmatch(member.read(min(length, _MAX_OVERHEAD)))) or length > _MAX_OVERHEAD:
        raise FormatError(f"the header of {name!r} is damaged.")
    code, fortran_order = header[1].decode("latin-1").strip("'"), header[2] == b"True"
    if not re.fullmatch(r"[<>|=]?[fiub][1248]", code):
        raise FormatError(f"{name!r} holds {'objects' if code == '|O' else code}, and not numbers.")
    dtype, shape = np.dtype(code), tuple(map(int, re.findall(rb"\d+", header[3])))
    if shape != described:
        raise FormatError(f"{name!r} has shape {shape}, but is described as having shape {described}.")
    size = math.prod(shape) * dtype.itemsize
    data = read_at_most(member, size + 1)
    if len(data) != size:
        raise FormatError(f"{name!r} does not hold the {size} bytes that its shape {shape} needs.")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
