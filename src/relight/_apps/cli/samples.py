"""Reading the inputs that a model is given: NumPy files, rows of text and images."""

import argparse
import contextlib
import functools
import math
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from relight._apps.cli import models
from relight._apps.cli.output import CommandError, note
from relight._apps.tools.checkpoints import Checkpoint, listed
from relight._core.runtime.array import Array
from relight._core.types import dtypes
from relight._core.types.errors import FormatError, MXNetError
from relight._core.types.shapes import Shape, is_known
from relight._core.types.specs import Facts
from relight._formats.data import delimited, images, text
from relight._formats.saving.files import reading
from relight._graph.graph import Entry
from relight._ops.vision.opencv_calls import Pixels, opencv, resized

Values = np.ndarray[Any, Any]

_NUMPY_STARTS = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_TABLE_SUFFIXES = ".csv", ".tsv", ".txt"
_IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def add_image_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how an image becomes an array."""
    group = parser.add_argument_group(
        "images", "An image is RGB from 0 to 255, resized to the input's shape if it has one."
    )
    group.add_argument("--imagenet", action="store_true", help="use ImageNet's --mean and --std, as Gluon's models do")
    group.add_argument("--mean", type=_numbers, metavar="R,G,B", help="subtract this; one number serves all channels")
    group.add_argument("--std", type=_numbers, metavar="R,G,B", help="then divide by this; 255 gives 0 to 1")
    group.add_argument("--bgr", action="store_true", help="then put blue first, as Caffe's models need")
    group.add_argument("--crop", action="store_true", help="cut out the middle instead of stretching")


def _numbers(text: str) -> tuple[float, ...]:
    with contextlib.suppress(ValueError):
        if len(numbers := tuple(map(float, text.split(",")))) in (1, 3):
            return numbers
    raise argparse.ArgumentTypeError(f"{text!r} is not one number, or three with commas between them")


def normalization(args: argparse.Namespace) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the mean and the deviation that the options ask for."""
    mean, std = _IMAGENET if args.imagenet else ((0,), (1,))
    return args.mean or mean, args.std or std


def batches(model: Checkpoint, words: Sequence[str]) -> list[list[tuple[str | None, str]]]:
    """Group the files into one prediction each: a file with the name of its input, or `None` to go by its place."""
    files: list[tuple[str | None, str]] = []
    for word in words:
        name, equals, path = word.partition("=")
        if equals and name not in model.inputs and not os.path.exists(word):
            raise CommandError(f"there is no file {word!r}, nor an input {name!r}: it has {listed(model.inputs)}.")
        files.append((name, path) if equals and name in model.inputs else (None, word))
    shared, others = [each for each in files if each[0]], [each for each in files if not each[0]]
    waiting = set(model.named("data")).difference(name for name, _ in shared)
    if len(waiting) > 1 and len(others) == len(waiting) and not all(path.endswith(".npz") for _, path in others):
        return [shared + others]
    return [[*shared, each] for each in others] or [shared]


class Reader:
    """Makes the arrays of a prediction from its files."""

    def __init__(self, model: Checkpoint, args: argparse.Namespace) -> None:
        self._model, self._args, self._given = model, args, models.given_inputs(model, args)
        self._remarks: set[str] = set()
        self._has_seen_image = False
        self._usual_shape = functools.cache(self._find_usual_shape)

    def read(self, files: Sequence[tuple[str | None, str]]) -> dict[str, Array]:
        """Return an array for each input that the files are for."""
        model, found = self._model, dict[str, Values]()
        for named, path in files:
            name = named or next((each for each in model.named("data") if each not in found), None)
            content = self._from_file(path, name, is_named=bool(named))
            if not isinstance(content, dict):
                if name is None:
                    raise CommandError(f"{path!r} is one file too many: every input has a file already.")
                content = {name: content}
            if twice := content.keys() & found.keys():
                raise CommandError(f"{path!r} is one file too many: {min(twice)!r} has a file already.")
            found |= content
        if absent := [name for name in model.named("data") if name not in found]:
            raise CommandError(f"no file is given for {listed(absent)}. Name one as {absent[0]}=FILE.")
        return self._converted(self._with_batch_axis(found))

    def finish(self) -> None:
        """Say what was assumed, and whether options went unused."""
        args = self._args
        if not self._has_seen_image and any([args.imagenet, args.mean, args.std, args.bgr, args.crop]):
            self._remarks.add("the options for images had no effect, since no input is an image.")
        for remark in sorted(self._remarks):
            note(remark)

    def _from_file(self, path: str, name: str | None, is_named: bool) -> Values | dict[str, Values]:
        with reading(path) as file:
            start = file.peek(6)  # type: ignore[attr-defined]
            if start.startswith(_NUMPY_STARTS) or path.endswith((".npy", ".npz")):
                return load_numpy(file, self._model, is_named)
            if name is None:
                raise FormatError("every input has a file already.")
            if not path.lower().endswith(_TABLE_SUFFIXES):
                return self._from_image(name, file.read(), path)
        return self._from_table(name, path)

    def _from_table(self, name: str, path: str) -> Values:
        """Read a sample from each row, in the input's shape if it has as many numbers."""
        shape, is_fixed = self._usual_shape(name)
        sample = (_width_of(path),) if shape is None else shape[1:]
        try:
            return _rows_of(path, sample)
        except FormatError:
            if is_fixed or (width := _width_of(path)) == math.prod(sample):
                raise
        return _rows_of(path, (width,))

    def _fits(self, shapes: Mapping[str, Shape]) -> bool:
        model = self._model
        if model.onnx and any(len(shape) != len(model.onnx.axes.get(name, shape)) for name, shape in shapes.items()):
            return False
        with contextlib.suppress(MXNetError):
            return bool(model.infer({name: Facts(model.one_batch(name, shape)) for name, shape in shapes.items()}))
        return False

    def _with_batch_axis(self, found: dict[str, Values]) -> dict[str, Values]:
        for name, values in found.items():
            # The batch may have any size. To reshape more than that could scramble the values unnoticed.
            if (shape := self._given.get(name, Facts()).shape) and shape[1:] not in (values.shape, values.shape[1:]):
                raise CommandError(f"{name} has the shape {values.shape}, but --input says {shape}.")
        shapes = {name: values.shape for name, values in found.items()}
        if not self._fits(shapes) and self._fits({name: (1, *shape) for name, shape in shapes.items()}):
            self._remarks.add("the input has no batch axis, so it was taken as one sample.")
            return {name: values[None] for name, values in found.items()}
        return found

    def _converted(self, found: Mapping[str, Values]) -> dict[str, Array]:
        """Give each array the dtype that the model has for it."""
        shapes = {name: self._model.one_batch(name, values.shape) for name, values in found.items()}
        given = {name: self._given.get(name, Facts())._replace(shape=shape) for name, shape in shapes.items()}
        facts, arrays = models.infer(self._model, given), {}
        wanted = {node.name: facts[Entry(node)].dtype for node in self._model.graph.variables}
        for name, values in found.items():
            is_large_integer = values.dtype.kind in "iu" and values.max(initial=0) > dtypes.float32.largest_count
            dtype = wanted[name] or (dtypes.int64 if is_large_integer else dtypes.float32)
            with np.errstate(invalid="ignore"):
                arrays[name] = Array.from_numpy(values, dtype)
            if not dtype.is_float and not np.array_equal(arrays[name].to_numpy(), values):
                raise CommandError(f"{name} must be {dtype}, which cannot hold the values that it is given.")
        return arrays

    def _from_image(self, name: str, encoded: bytes, path: str) -> Values:
        self._has_seen_image = True
        usual, is_fixed = self._usual_shape(name)
        if usual is None:
            raise CommandError(f"the model does not say the shape of {name}. Give it as --input {name}=SHAPE.")
        layout = _layout_of(usual)
        if layout is None:
            raise FormatError(f"it is no NumPy or .csv file, and {name!r}, of shape {usual}, is no input for images.")
        pixels = images.decode(encoded, layout.channels, path, upright=True)
        if not is_fixed and self._fits({name: layout.arranged(pixels).shape}):
            sizes = f"{layout.channels},HEIGHT,WIDTH" if layout.axis == 1 else f"HEIGHT,WIDTH,{layout.channels}"
            self._remarks.add(f"images ran at their own size; --input {name}=1,{sizes} resizes them.")
        else:
            pixels = _fitted(pixels, layout.height, layout.width, self._args.crop)
            if not is_fixed:
                self._remarks.add(f"images were resized to {layout.height}x{layout.width}, a guess. See --input.")
        return layout.arranged(self._normalized(pixels))

    def _normalized(self, pixels: Pixels) -> Values:
        args, channels = self._args, pixels.shape[2]
        mean, std = normalization(args)
        if not (args.imagenet or args.mean or args.std):
            self._remarks.add("pixels went in from 0 to 255. Many models need --imagenet, or --mean and --std.")
        if not all(std) or {len(mean), len(std)} - {1, channels}:
            raise CommandError(
                f"--mean and --std need a number for each channel (here {channels}), and --std cannot be 0."
            )
        swapped = [2, 1, 0, 3][:channels] if channels > 1 else [0]  # OpenCV decodes blue first.
        values = (pixels[..., swapped] - np.array(mean, np.float32)) / np.array(std, np.float32)
        return values[..., swapped] if args.bgr else values

    def _find_usual_shape(self, name: str) -> tuple[Shape | None, bool]:
        """Return a shape that the input takes, and whether the user or the file said so."""
        facts = models.infer(self._model, self._given)
        shape = next(facts[Entry(node)].shape for node in self._model.graph.variables if node.name == name)
        if shape is not None and is_known(shape):
            return shape, True
        return models.guess_inputs(self._model, self._given).get(name, Facts()).shape, False


def _rows_of(path: str, sample: Shape) -> Values:
    blocks = list(delimited.csv_rows(path, math.prod(sample), np.dtype(np.float64)))
    if not blocks:
        raise FormatError(f"{path!r} has no rows.")
    rows = np.concatenate(blocks).reshape(-1, *sample)
    # Large identifiers stay exact only as integers.
    are_whole = (np.abs(rows) < 2**53).all() and (rows == rows.round()).all()
    return rows.astype(np.int64) if are_whole else rows


def _width_of(path: str) -> int:
    """Count the fields of an early row, beyond any header. A separator that ends every row starts no field."""
    rest = (line.text for block in text.blocks_of(path) for line in block.rows())
    lines = list(islice(rest, 5)) or [""]
    separator = next((each for each in ";|\t," if each in lines[-1]), None)
    width = len(lines[-1].split(separator))
    has_last = any(any(line.split(separator)[width - 1 :]) for line in chain(lines, rest))
    return max(width if has_last else width - 1, 1)


class _Layout(NamedTuple):
    """How an input holds an image."""

    height: int
    width: int
    channels: int
    #: The axis of the channels, or `None` if the image is flattened.
    axis: int | None

    def arranged(self, pixels: Values) -> Values:
        return pixels.reshape(1, -1) if self.axis is None else np.moveaxis(pixels[None], 3, self.axis)


def _layout_of(shape: Shape) -> _Layout | None:
    match shape:
        case (_, 1 | 3 | 4 as channels, height, width):
            return _Layout(height, width, channels, axis=1)
        case (_, height, width, 1 | 3 | 4 as channels):
            return _Layout(height, width, channels, axis=3)
        case (_, size) if (side := math.isqrt(size)) ** 2 == size:  # A dense layer can read a grey square.
            return _Layout(side, side, 1, axis=None)
    return None


def _fitted(pixels: Pixels, height: int, width: int, crop: bool) -> Pixels:
    if crop:
        scale = min(pixels.shape[0] / height, pixels.shape[1] / width)
        rows, columns = (max(1, round(size * scale)) for size in (height, width))
        top, left = (pixels.shape[0] - rows) // 2, (pixels.shape[1] - columns) // 2
        pixels = pixels[top : top + rows, left : left + columns]
    shrinks = height < pixels.shape[0] and width < pixels.shape[1]
    return resized(pixels, height, width, opencv().INTER_AREA if shrinks else opencv().INTER_LINEAR)


def load_numpy(file: BinaryIO, model: Checkpoint, is_named: bool = False) -> Values | dict[str, Values]:
    """Return a file's arrays by the names of their inputs, or a lone one that the file does not or need not name."""
    try:
        loaded = np.load(file, allow_pickle=False)
        content = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise FormatError("it is damaged, or is not a NumPy file of numbers.") from None
    for values in content.values() if isinstance(content, dict) else [content]:
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or not values.size:
            raise FormatError("it holds something other than real numbers, or none at all.")
    if not isinstance(content, dict):
        return content
    if model.onnx:  # It may list an input that none of its layers reads.
        content = {
            name: each for name, each in content.items() if name in model.inputs or name not in model.onnx.inputs
        }
    if len(content) == 1 and (is_named or not content.keys() & model.inputs):
        return next(iter(content.values()))
    if strays := [key for key in content if key not in model.inputs]:
        raise FormatError(f"it holds {listed(strays)}, but the inputs are {listed(model.inputs)}.")
    return content
