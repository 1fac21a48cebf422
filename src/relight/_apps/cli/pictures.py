"""Writing an output that is an image."""

import argparse
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from relight._apps.cli import samples
from relight._apps.cli.output import CommandError, note, shape_text
from relight._apps.cli.samples import Values
from relight._apps.tools.checkpoints import listed
from relight._core.types.shapes import Shape
from relight._formats.data import images
from relight._formats.saving.files import replacing, saving_together

SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"
_JPEG_QUALITY = 95
#: The last operators that settle a picture's range, and the least value of each. The greatest is 1.
_BOUNDED = {r"(?i)(?!log_).*sigmoid|LogisticRegressionOutput|(?!.*log_?softmax).*softmax.*": 0, r"(?i)(.*_)?tanh": -1}


def channel_axis(shape: Shape) -> int | None:
    """Return where a batch of grey or colour images has its channels, or `None` for any other shape."""
    match shape:
        case (_, 1 | 3, height, width) if min(height, width) > 1:
            return 1
        case (_, height, width, 1 | 3) if min(height, width) > 1:
            return 3
    return None


def pictures_in(results: Sequence[Mapping[str, Values]]) -> tuple[str, list[Values]]:
    """Return the name of the one output that is an image, and each of its samples with its channels last."""
    names = [name for name, values in results[0].items() if channel_axis(values.shape)]
    if len(names) != 1:
        found = listed([f"{name} {shape_text(values.shape)}" for name, values in results[0].items()])
        fault = "several outputs are images" if names else "no output is an image of 1 or 3 channels"
        raise CommandError(f"{fault}: {found}. Choose a layer with --output, or save an .npz file.")
    batches = [each[names[0]] for each in results]
    return names[0], [each for batch in batches for each in np.moveaxis(batch, channel_axis(batch.shape) or 1, 3)]


def paths_for(path: Path, count: int) -> list[Path]:
    """Return a file for each picture. Several get numbers."""
    return [path] if count == 1 else [path.with_stem(f"{path.stem}-{number}") for number in range(1, count + 1)]


def save(pictures: Sequence[Values], paths: Sequence[Path], args: argparse.Namespace, operator: str) -> None:
    """Write the pictures that an operator made, all on one scale."""
    scale, offset, remark = _scaling(pictures, args, operator)
    with saving_together():
        for picture, path in zip(pictures, paths, strict=True):
            rgb = (picture[..., ::-1] if args.bgr else picture) * scale + offset
            pixels = np.nan_to_num(rgb).clip(0, 255).round().astype(np.uint8)
            with replacing(path) as file:
                file.write(images.encode(np.ascontiguousarray(pixels[..., ::-1]), path.suffix, _JPEG_QUALITY))
    note(f"wrote {listed(list(map(str, paths)), 3)}; {remark}.")


def _scaling(pictures: Sequence[Values], args: argparse.Namespace, operator: str) -> tuple[Values, Values, str]:
    """Return what turns the values into pixels: by the last operator, or else by the input's scale and their range."""
    for pattern, bottom in _BOUNDED.items():
        if re.fullmatch(pattern, operator):
            return _stretching(bottom, 1)
    finite = np.concatenate([each[np.isfinite(each)] for each in pictures]).astype(np.float32)
    low, high = finite.min(initial=0), finite.max(initial=0)
    mean, std = (np.array(each, np.float32) for each in samples.normalization(args))
    # A network overshoots a little, so each range has a margin.
    is_like_input = (low * std + mean).min() > -128 and (high * std + mean).max() < 384
    if (mean.any() or (std != 1).any()) and max(len(mean), len(std)) <= pictures[0].shape[2] and is_like_input:
        return std, mean, "--mean and --std were undone"
    return _stretching(-1 if low < -0.5 else 0, 1) if max(high, -low) <= 1.5 else _stretching(0, 255)


def _stretching(bottom: int, top: int) -> tuple[Values, Values, str]:
    scale = np.array(255 / (top - bottom), np.float32)
    return scale, -bottom * scale, f"the output was taken to run from {bottom} to {top}"
