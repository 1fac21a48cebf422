"""Image files, in any format that OpenCV knows."""

import warnings
from typing import Any

import numpy as np

from relight._core.types.errors import FormatError
from relight._formats.data.image_sizes import check_size
from relight._formats.saving.files import guess_contents
from relight._ops.vision.opencv_calls import Pixels, opencv, with_channels

AS_STORED, GREY, COLOUR = -1, 0, 1
_IGNORE_ORIENTATION = 128
JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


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
