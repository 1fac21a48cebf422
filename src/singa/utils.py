"""Small helpers that SINGA's examples import."""

import sys
from collections.abc import Sequence


def update_progress(progress: float, info: str) -> None:
    """Redraw a progress bar, for a fraction between 0 and 1, on the current line of standard output."""
    done = min(max(float(progress), 0), 1)
    sys.stdout.write(f"\r[{'.' * round(20 * done):20}] {done:.1%} {info}")
    sys.stdout.flush()


def force_unicode(s: str | bytes) -> str:
    """Return text as it is, and bytes decoded."""
    return s.decode() if isinstance(s, bytes) else s


def get_output_shape(
    auto_pad: str,
    input_spatial_shape: Sequence[int],
    kernel_spatial_shape: Sequence[int],
    strides_spatial: Sequence[int],
) -> list[int]:
    """Return the number of windows along each axis, for "SAME_UPPER", "SAME_LOWER" or "VALID"."""
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        raise ValueError(f"{auto_pad!r} is none of SAME_UPPER, SAME_LOWER and VALID.")
    axes = zip(input_spatial_shape, kernel_spatial_shape, strides_spatial, strict=True)
    return [(size - (kernel if auto_pad == "VALID" else 1)) // stride + 1 for size, kernel, stride in axes]


def get_padding_shape(
    pad_mode: str,
    input_spatial_shape: Sequence[int],
    kernel_spatial_shape: Sequence[int],
    strides_spatial: Sequence[int],
) -> tuple[list[int], list[int]]:
    """Return the even padding and the odd cells that a mode needs, each as before, after for every axis."""
    geometry = input_spatial_shape, kernel_spatial_shape, strides_spatial
    even, odd = [], []
    for count, size, kernel, stride in zip(get_output_shape(pad_mode, *geometry), *geometry, strict=True):
        half, extra = divmod(max((count - 1) * stride + kernel - size, 0), 2)
        even += [half, half]
        odd += [extra, 0] if pad_mode == "SAME_LOWER" else [0, extra]
    return even, odd
