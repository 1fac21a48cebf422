"""One array in NumPy's `.npy` format, read without evaluating its header or trusting its size."""

import math
import re
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight._core.types import dtypes
from relight._core.types.errors import FormatError
from relight._core.types.specs import MAX_RANK
from relight._formats.saving.files import read_at_most

MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 1 << 12
# NumPy would evaluate this as a Python literal.
_HEADER = re.compile(rb"\{'descr': (.{1,200}?), 'fortran_order': (True|False), 'shape': \(([\dL, ]{0,2000})\),? ?\}\s*")
#: MXNet 2.0 has had both spellings.
_BFLOAT16 = "<b2", "[('bfloat16', '<u2')]"


class Header(NamedTuple):
    """What comes before the values."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool


def read_header(file: IO[bytes], name: str) -> Header:
    """Read the header of an array of numbers. `name` is for errors."""
    start = file.read(8)
    length = int.from_bytes(file.read(2 if start.endswith(b"\1\0") else 4), "little")
    header = _HEADER.fullmatch(file.read(min(length, _LONGEST_HEADER)))
    if not (start.startswith(MAGIC) and header) or length > _LONGEST_HEADER:
        raise FormatError(f"the header of {name!r} is damaged.")
    code, shape = header[1].decode("latin-1").strip("'"), tuple(map(int, re.findall(rb"\d+", header[3])))
    if code not in _BFLOAT16 and not re.fullmatch(r"[<>|=]?(f[248]|[iu][1248]|b1)", code):
        raise FormatError(f"{name!r} holds {'objects' if code == '|O' else code}, and not numbers.")
    if len(shape) > MAX_RANK or math.prod(filter(None, shape)) >= 2**60:
        raise FormatError(f"{name!r} has the impossible shape {shape!r:.100}.")
    return Header(dtypes.bfloat16.numpy if code in _BFLOAT16 else np.dtype(code), shape, header[2] == b"True")


def read_values(file: IO[bytes], name: str, header: Header) -> NDArray[Any]:
    """Read the rest of the file. The result is read-only."""
    size = math.prod(header.shape) * header.dtype.itemsize
    data = read_at_most(file, size + 1)
    if len(data) != size:
        raise FormatError(f"{name!r} does not hold the {size} bytes that its shape {header.shape} needs.")
    return np.frombuffer(data, header.dtype).reshape(header.shape, order="F" if header.fortran_order else "C")
