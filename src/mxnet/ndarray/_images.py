"""Decoding images. The shape of the result depends on the data, so these have no form as symbols."""

from typing import Any

import numpy as np

from mxnet.ndarray.ndarray import NDArray
from relight._engine import ArgumentError, Array, DTypeError
from relight._engine.formats import files, images
from relight._engine.operators import opencv


def _cvimdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None, name: Any = None) -> NDArray:
    """Decode the bytes of an image file into uint8 (height, width, channels): grey if `flag` is 0, and else RGB.

    Without `to_rgb`, the channels are in OpenCV's order, BGR.
    """
    if isinstance(buf, NDArray):
        if buf.dtype is not np.uint8:
            raise DTypeError(f"an encoded image must be uint8, not {buf.handle.dtype}.")
        buf = buf.asnumpy()
    elif not isinstance(buf, bytes | bytearray | memoryview | np.ndarray):
        raise ValueError(f"an encoded image must be bytes or an array, not {type(buf).__name__}. imread takes a path.")
    return _decoded(buf, flag, to_rgb, out, "an image")


def _decoded(buf: Any, flag: int, to_rgb: bool, out: NDArray | None, name: str) -> NDArray:
    if flag < 0:
        raise ArgumentError(f"flag must be 0 for grey or 1 for colour, not {flag}.")
    start = np.frombuffer(buf, np.uint8)[:11].tobytes()
    # MXNet obeyed the EXIF orientation only of a JPEG with no JFIF header, which is how cameras write them.
    upright = start.startswith(images.JPEG_START) and start[6:] != b"JFIF\0"
    pixels = images.decode(buf, 3 if flag else 1, name, upright)
    if flag and to_rgb:
        opencv().cvtColor(pixels, opencv().COLOR_BGR2RGB, dst=pixels)
    image = NDArray(Array.adopt_numpy(pixels))
    return image if out is None else image.copyto(out)


def _cvimread(
    filename: files.Path, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None, name: Any = None
) -> NDArray:
    """Read an image file into uint8 (height, width, channels): grey if `flag` is 0, and else RGB.

    Without `to_rgb`, the channels are in OpenCV's order, BGR.
    """
    with files.reading(filename) as file:
        return _decoded(file.read(), flag, to_rgb, out, repr(str(filename)))
