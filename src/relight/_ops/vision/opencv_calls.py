"""OpenCV, which MXNet used for images and which therefore defines their pixels. It is imported on first use."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: An image as (height, width, channels).
Pixels = NDArray[Any]

NEAREST, LINEAR, CUBIC, AREA, LANCZOS = range(5)
BY_SIZE, AT_RANDOM = 9, 10  # MXNet's additions to OpenCV's methods of interpolation.
INTERPOLATIONS = (NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM)

#: The principal components of ImageNet's colours, one to a column, and their strengths.
COLOUR_AXES = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
COLOUR_SPREADS = np.array([55.46, 4.794, 1.148])
#: How much red, green and blue add to brightness.
LUMA = (0.299, 0.587, 0.114)


@cache
def opencv() -> Any:
    """Return the module `cv2`."""
    try:
        import cv2
    except ImportError as error:
        advice = "Run `pip install opencv-python-headless`." if error.name == "cv2" and not error.path else ""
        raise ImportError(f"images need OpenCV: {error}. {advice or '`relight doctor` may say why.'}") from error

    # Images are worked on side by side, and OpenCV's own threads would not survive a fork.
    if "OPENCV_FOR_THREADS_NUM" not in os.environ:
        cv2.setNumThreads(1)
    return cv2


def with_channels(image: Pixels) -> Pixels:
    """Restore the axis that OpenCV drops from a grey image."""
    return image if image.ndim == 3 else image[:, :, None]


def resized(image: Pixels, height: int, width: int, method: int) -> Pixels:
    """Return an image in another size."""
    cv2 = opencv()
    had_ipp = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)  # For this thread. Intel's routines round differently, and MXNet did not use them.
    try:
        return with_channels(cv2.resize(image, (width, height), interpolation=method))
    finally:
        cv2.ipp.setUseIPP(had_ipp)


def with_short_side(height: Any, width: Any, size: int) -> tuple[int, int]:
    """Return the height and width of an image that is scaled until its shorter side is `size`."""
    return (size * height // width, size) if height > width else (size, size * width // height)


def interpolation(method: int, sizes: tuple[int, ...], randint: Callable[[int, int], int]) -> int:
    """Choose one of OpenCV's methods. `sizes` are the old height and width and then the new, or empty."""
    if method not in INTERPOLATIONS:
        raise ValueError(f"the method of interpolation must be one of {INTERPOLATIONS}, not {method!r}.")
    if method != BY_SIZE:
        return randint(NEAREST, LANCZOS) if method == AT_RANDOM else method
    height, width, new_height, new_width = sizes or (0, 0, 1, 1)
    if new_height > height and new_width > width:
        return CUBIC
    return AREA if new_height < height and new_width < width else LINEAR
