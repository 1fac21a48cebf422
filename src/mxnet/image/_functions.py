"""Functions on one image, which is (height, width, channels). A `size` is (width, height).

`interp` is 0 (nearest), 1 (linear), 2 (cubic), 3 (area), 4 (Lanczos), 9 (by whether the image grows) or 10 (any).
Random choices come from Python's `random`, and angles from NumPy's.
"""

import math
import random
import warnings
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from mxnet import ndarray as nd
from mxnet._errors import TypeAssertionError
from mxnet._kinds import as_classic, as_current, classic_code
from mxnet.ndarray import NDArray
from mxnet.ndarray._images import _cvimdecode, _cvimread
from mxnet.ndarray.ndarray import _apply
from relight._engine.formats import Path
from relight._engine.operators import opencv_calls

Size = Sequence[int]
#: A crop, and its left, top, width and height in the original.
_Cropped = tuple[NDArray, tuple[int, int, int, int]]


def imread(filename: Path, *args: Any, **kwargs: Any) -> NDArray:
    """Read an image file, with OpenCV.

    Args:
        filename: The file, such as a JPEG or a PNG.
        *args: `flag` and `to_rgb`, by position.
        **kwargs: `flag=0` gives one grey channel in place of three colours. `to_rgb=False` gives BGR in place of RGB.

    Returns:
        A uint8 NDArray `(height, width, channels)`, on the CPU.

    Example:
        >>> import numpy as np
        >>> import mxnet as mx
        >>> import cv2
        >>> written = cv2.imwrite("black.png", np.zeros((4, 6, 3), np.uint8))
        >>> mx.image.imread("black.png").shape, mx.image.imread("black.png", flag=0).shape
        ((4, 6, 3), (4, 6, 1))
    """
    return as_current(_cvimread(filename, *args, **kwargs))


def imdecode(buf: Any, *args: Any, **kwargs: Any) -> NDArray:
    """Decode an image file that is in memory, with OpenCV.

    Args:
        buf: The file's contents: bytes, or a uint8 array.
        *args: `flag` and `to_rgb`, by position.
        **kwargs: `flag=0` gives one grey channel in place of three colours. `to_rgb=False` gives BGR in place of RGB.

    Returns:
        A uint8 NDArray `(height, width, channels)`, on the CPU.

    Example:
        >>> import numpy as np
        >>> import mxnet as mx
        >>> import cv2
        >>> _, contents = cv2.imencode(".png", np.zeros((4, 6, 3), np.uint8))
        >>> mx.image.imdecode(contents.tobytes()).shape
        (4, 6, 3)
    """
    return as_current(_cvimdecode(as_classic(buf), *args, **kwargs))


@classic_code
def imresize(src: NDArray, w: int, h: int, *args: Any, **kwargs: Any) -> NDArray:
    """Resize an image to a given width and height.

    Args:
        src: An NDArray `(height, width, channels)`.
        w: The new width.
        h: The new height.
        *args: `interp`, by position.
        **kwargs: `interp` is 0 for nearest, 1 for bilinear (the default), 2 for bicubic, 3 for area or 4 for Lanczos.

    Returns:
        An NDArray `(h, w, channels)` of the same dtype.

    Example:
        >>> import mxnet as mx
        >>> image = mx.nd.zeros((40, 60, 3), dtype="uint8")
        >>> mx.image.imresize(image, 32, 24).shape
        (24, 32, 3)
    """
    if not args:  # Attributes by name need no sorting out.
        return _apply("_cvimresize", src, w=w, h=h, **kwargs)
    return _apply("_cvimresize", src, w, h, *args, **kwargs)  # type: ignore[arg-type]


@classic_code
def copyMakeBorder(  # noqa: N802
    src: NDArray, top: int, bot: int, left: int, right: int, *args: Any, **kwargs: Any
) -> NDArray:
    """Put margins around an image. `type` is OpenCV's kind of border, and `values` the colour of a plain one."""
    return _apply("_cvcopyMakeBorder", src, top, bot, left, right, *args, **kwargs)  # type: ignore[arg-type]


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    """Resolve 9 and 10. `sizes` are the old height and width, and then the new."""
    return opencv_calls.interpolation(interp, tuple(sizes), random.randint)


def _size_of(src: NDArray) -> tuple[int, int]:
    if len(src.shape) != 3:
        raise ValueError(f"an image must be (height, width, channels), but this one is {src.shape}.")
    return src.shape[1], src.shape[0]


def _resize(src: NDArray, size: Size, interp: int) -> NDArray:
    width, height = size
    return imresize(src, width, height, interp=_get_interp_method(interp, (*src.shape[:2], height, width)))


def scale_down(src_size: Size, size: Size) -> tuple[int, int]:
    """Shrink `size`, in proportion, until it fits within `src_size`."""
    sides: list[float] = list(size)
    for axis in 1, 0:
        if sides[axis] > src_size[axis]:
            sides[1 - axis], sides[axis] = sides[1 - axis] * src_size[axis] / sides[axis], src_size[axis]
    return int(sides[0]), int(sides[1])


def resize_short(src: NDArray, size: int, interp: int = 2) -> NDArray:
    """Resize an image so that its shorter side has a given length, keeping its proportions.

    Args:
        src: An NDArray `(height, width, channels)`.
        size: The new length of the shorter side.
        interp: How to resize: 0 for nearest, 1 for bilinear, 2 for bicubic, 3 for area, 4 for Lanczos, 9 to choose by
            whether the image grows, or 10 to choose at random.

    Example:
        >>> import mxnet as mx
        >>> image = mx.nd.zeros((40, 60, 3), dtype="uint8")
        >>> mx.image.resize_short(image, 20).shape
        (20, 30, 3)
    """
    width, height = _size_of(src)
    return _resize(src, opencv_calls.with_short_side(height, width, size)[::-1], interp)


def fixed_crop(src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2) -> NDArray:
    """Cut out a rectangle, and resize it if `size` is given."""
    part = src[y0 : y0 + h, x0 : x0 + w]
    return part if size is None or tuple(size) == (w, h) else _resize(part, size, interp)


def _crop(src: NDArray, part: Size, size: Size, interp: int, centred: bool) -> _Cropped:
    room = [whole - side for whole, side in zip(_size_of(src), part, strict=True)]
    left, top = (spare // 2 if centred else random.randint(0, spare) for spare in room)
    box = left, top, part[0], part[1]
    return fixed_crop(src, *box, size, interp), box


def random_crop(src: NDArray, size: Size, interp: int = 2) -> _Cropped:
    """Crop to `size` anywhere, enlarging an image that is too small. Also return `(x, y, width, height)`."""
    return _crop(src, scale_down(_size_of(src), size), size, interp, centred=False)


def center_crop(src: NDArray, size: Size, interp: int = 2) -> _Cropped:
    """Cut out the centre of an image. If the image is too small, a smaller part is cut out and enlarged.

    Args:
        src: An NDArray `(height, width, channels)`.
        size: The result's `(width, height)`.
        interp: How to resize: 0 for nearest, 1 for bilinear, 2 for bicubic, 3 for area, 4 for Lanczos, 9 to choose by
            whether the image grows, or 10 to choose at random.

    Returns:
        The new image, and the part's `(x, y, width, height)` in the original.

    Example:
        >>> import mxnet as mx
        >>> image = mx.nd.zeros((40, 60, 3), dtype="uint8")
        >>> part, box = mx.image.center_crop(image, (20, 10))
        >>> part.shape, box
        ((10, 20, 3), (20, 15, 20, 10))
    """
    return _crop(src, scale_down(_size_of(src), size), size, interp, centred=True)


def _area_argument(area: Any, others: dict[str, Any]) -> Any:
    if unknown := others.keys() - {"min_area"}:
        raise TypeAssertionError(f"unexpected arguments: {', '.join(unknown)}.")
    if others:
        warnings.warn("min_area is the old name of area.", DeprecationWarning, stacklevel=3)
    return others.get("min_area", area)


def random_size_crop(
    src: NDArray, size: Size, area: Any, ratio: Sequence[float], interp: int = 2, **kwargs: Any
) -> _Cropped:
    """Crop a random share of the area in a random aspect ratio, and resize that. Also return `(x, y, width, height)`.

    `area` and `ratio` are ranges; one number for `area` is its least. If ten tries do not fit, crop the centre.
    """
    area, (columns, rows) = _area_argument(area, kwargs), _size_of(src)
    shares = area if np.iterable(area) else (area, 1.0)
    for _ in range(10):
        pixels = random.uniform(*shares) * (rows * columns)
        aspect = math.exp(random.uniform(*map(math.log, ratio)))
        width, height = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < width <= columns and 0 < height <= rows:
            return _crop(src, (width, height), size, interp, centred=False)
    return center_crop(src, size, interp)


@classic_code
def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """Subtract a mean from an image and divide it by a deviation, in place. Convert the image to float32 first.

    Args:
        src: The image, which is changed.
        mean: A number, an array that broadcasts to the image, or `None` to subtract nothing.
        std: The same, for the divisor.

    Returns:
        `src` itself.

    Example:
        >>> import mxnet as mx
        >>> pixel = mx.nd.array([[[10, 20, 30]]])
        >>> print(mx.image.color_normalize(pixel, mx.nd.array([10, 10, 10]), 5).asnumpy())
        [[[0. 2. 4.]]]
    """
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src


@classic_code
def imrotate(src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> NDArray:
    """Rotate a float32 (channels, height, width) image anticlockwise, or a batch, with one angle or one each.

    `zoom_in` leaves no empty corners, and `zoom_out` cuts nothing off.
    """
    if zoom_in and zoom_out:
        raise ValueError("zoom_in and zoom_out cannot both be set.")
    if src.dtype is not np.float32:
        raise TypeError(f"only float32 images can be rotated, not {src.handle.dtype}. Apply ToTensor first.")
    if src.ndim not in (3, 4):
        raise ValueError(f"expected (channels, height, width) or a batch of those, but got shape {src.shape}.")
    is_number = isinstance(rotation_degrees, Number)
    if src.ndim == 3:
        if not is_number:
            raise TypeError(f"one image takes one number as its angle, not {type(rotation_degrees).__name__}.")
        return imrotate(src.expand_dims(0), rotation_degrees, zoom_in, zoom_out)[0]
    degrees = nd.array([rotation_degrees] * len(src) if is_number else rotation_degrees, src.context, np.float32)
    if degrees.size != len(src):
        raise ValueError(f"there are {len(src)} images, but {degrees.size} angles.")
    radians = degrees.radians().reshape(-1, 1, 1)
    cos, sin, (height, width) = radians.cos(), radians.sin(), src.shape[2:]
    if zoom_in or zoom_out:
        growth = cos.abs() + sin.abs() * max(height / width, width / height)  # That of the box around the result.
        cos, sin = (cos * growth, sin * growth) if zoom_out else (cos / growth, sin / growth)
    half_height, half_width = (height - 1) / 2, (width - 1) / 2
    y = (nd.arange(height, ctx=src.context) - half_height).reshape(1, -1, 1)
    x = (nd.arange(width, ctx=src.context) - half_width).reshape(1, 1, -1)
    grid = nd.stack((x * cos - y * sin) / (half_width or 1), (x * sin + y * cos) / (half_height or 1), axis=1)
    return nd.BilinearSampler(src, grid)


def random_rotate(
    src: NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """Apply `imrotate` with an angle for each image that is drawn between two limits."""
    low, high = angle_limits
    return imrotate(src, np.random.uniform(low, high, None if src.ndim == 3 else len(src)), zoom_in, zoom_out)
