"""Image files, in any format that OpenCV knows."""

import io
import os
import warnings
from functools import lru_cache
from typing import Any

import numpy as np

from relight._core.types.errors import FormatError
from relight._formats.saving.files import guess_contents
from relight._ops.vision.opencv_calls import Pixels, opencv, with_channels

AS_STORED, GREY, COLOUR = -1, 0, 1
_IGNORE_ORIENTATION = 128
JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_SCAN, _PNG_START = b"\xff\xda", b"\x89PNG"
_PNG_HEADER, _LONGEST_KEPT_HEADER = 33, 1024
#: Any file may have this many pixels. A JPEG gets fewer, because its decoder makes up whatever is missing.
_FREE_PIXELS, _FREE_JPEG_PIXELS = 1 << 27, 1 << 24
_PIXELS_PER_BYTE = 512
_OPENCV_LIMIT = 1 << 30


def _size_in(data: bytes | memoryview) -> tuple[int, int]:
    import imagesize  # type: ignore[import-untyped]  # Its import takes 30 ms.

    return imagesize.get(io.BytesIO(data), exif_rotation=False)


_size_in_header = lru_cache(64)(_size_in)


def check_size(data: bytes | memoryview) -> None:
    """Refuse an image whose size is out of all proportion to its file's, before OpenCV takes memory for it.

    OpenCV cannot be asked for a size alone. It judges a header that `imagesize` cannot read, or that is past its own
    limit, which is also how an OS/2 bitmap's reads.
    """
    # The small images of a data set mostly have the same header, which takes as long to read as they do to decode.
    start = bytes(data[:_LONGEST_KEPT_HEADER])
    end = _PNG_HEADER if start.startswith(_PNG_START) else start.find(_JPEG_SCAN) if start[:2] == JPEG_START else -1
    width, height = _size_in_header(start[:end]) if end > 0 else (-1, -1)
    if width < 0:
        width, height = _size_in(data)
    allowed = (_FREE_JPEG_PIXELS if data[:2] == JPEG_START else _FREE_PIXELS) + _PIXELS_PER_BYTE * len(data)
    if allowed < width * height <= _OPENCV_LIMIT and "OPENCV_IO_MAX_IMAGE_PIXELS" not in os.environ:
        raise FormatError(
            f"the image claims {width} by {height} pixels, but has only {len(data)} bytes. "
            "If that is right, set OPENCV_IO_MAX_IMAGE_PIXELS."
        )


def decode_with_flags(data: Any, flags: int, name: str = "an image") -> Pixels:
    """Decode the bytes of a file as `cv2.imdecode` does, but raise if they are no image. `name` is for warnings."""
    cv2, encoded = opencv(), np.frombuffer(data, np.uint8)
    if not encoded.size:
        raise FormatError("the image is empty.")
    check_size(encoded.data)
    try:
        image = cv2.imdecode(encoded, flags)
        if image is None and encoded[:2].tobytes() == JPEG_START:  # Many data sets have a few that lack their end.
            image = cv2.imdecode(np.frombuffer(encoded.tobytes() + _JPEG_END, np.uint8), flags)
            if image is not None:
                warnings.warn(f"{name} is a JPEG that is cut short. What is missing is grey.", stacklevel=2)
    except cv2.error as error:
        raise FormatError(f"the image cannot be decoded: {error.err}.") from None
    if image is None:
        raise FormatError(f"the image is damaged, or of an unknown format.{guess_contents(encoded[:64].tobytes())}")
    return image


def decode(data: Any, channels: int, name: str, upright: bool = False) -> Pixels:
    """Return uint8 (height, width, channels): grey, BGR or BGRA. With `upright`, obey the EXIF orientation."""
    if channels != 4:
        flags = (GREY if channels == 1 else COLOUR) | (0 if upright else _IGNORE_ORIENTATION)
        return with_channels(decode_with_flags(data, flags, name))
    image = with_channels(decode_with_flags(data, AS_STORED, name))
    if image.shape[2] != 4:
        raise FormatError(f"4 channels were asked for, but the image has {image.shape[2]}.")
    return (image >> 8).astype(np.uint8) if image.dtype == np.uint16 else image


def encode(image: Pixels, extension: str, quality: int) -> bytes:
    """Return the file of a BGR image. For PNG, `quality` is the level of compression, of which 9 is the highest."""
    cv2 = opencv()
    jpeg, png = [cv2.IMWRITE_JPEG_QUALITY, quality], [cv2.IMWRITE_PNG_COMPRESSION, min(quality, 9)]
    settings = {".jpg": jpeg, ".jpeg": jpeg, ".png": png}.get(extension.lower(), [])
    try:
        succeeded, encoded = cv2.imencode(extension, image, settings)
    except cv2.error as error:
        raise FormatError(f"cannot encode an image as {extension!r}: {error.err}.") from None
    if not succeeded:
        raise FormatError(f"cannot encode an image of shape {image.shape} as {extension!r}.")
    return encoded.tobytes()
