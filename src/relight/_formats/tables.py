"""Tables of numbers: CSV, LibSVM, lists of images, and the IDX files of MNIST."""

import contextlib
import gzip
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight._core.errors import FormatError
from relight._formats.files import Path, guess_contents, reading
from relight._formats.text import Line, files_in, lines_of

_BLOCK = 1 << 18  # Characters that are converted at once.


def table_lines(paths: Path) -> Iterator[Line]:
    """Yield the rows of a file, or of all the files in a folder, as text."""
    for path in files_in(paths):
        yield from lines_of(path)


def _blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    block, size = [], 0
    for line in lines:
        block.append(line)
        size += len(line.text) + 64
        if size > _BLOCK:
            yield block
            block, size = [], 0
    if block:
        yield block


def csv_rows(lines: Iterable[Line], width: int, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """Yield rows of `width` numbers. An empty field is 0."""
    for block in _blocks(lines):
        rows = None
        with contextlib.suppress(ValueError, DeprecationWarning):
            wide = dtype if dtype.kind == "f" else np.dtype(np.float64)
            rows = np.loadtxt([line.text for line in block], wide, delimiter=",", ndmin=2)
        if rows is not None and rows.shape == (len(block), width) and _fits(rows, dtype):
            yield from rows.astype(dtype, copy=False)
        else:  # Something is irregular, and the slow way can say what and where.
            yield from (_csv_row(line, width, dtype) for line in block)


def _fits(values: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f":
        return True
    low, high = max(np.iinfo(dtype).min, 1 - 2**53), min(np.iinfo(dtype).max, 2**53 - 1)
    return bool(((low <= values) & (values <= high) & (values == np.floor(values))).all())


def _csv_row(line: Line, width: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    fields = [field.strip().strip('"') for field in line.text.partition("#")[0].split(",")]
    if len(fields) == width + 1 and not fields[-1]:
        fields.pop()
    row = np.zeros(len(fields), dtype)
    for column, field in enumerate(fields):
        try:
            row[column] = _number(field or "0", dtype)
        except (ValueError, OverflowError):
            hint = " If this line is a header, remove it or start it with '#'." if line.number == 1 else ""
            hint = " Values must be separated by commas." if len(fields) == 1 < width else hint
            raise line.fault(f"column {column + 1} is {field!r:.60}, which is not a {dtype} number.{hint}") from None
    if len(row) != width:
        raise line.fault(f"there are {len(row)} values, but the shape that was asked for has {width}.")
    return row


def _number(text: str, dtype: np.dtype[Any]) -> float:
    if dtype.kind == "f":
        return float(text)
    whole = int(text) if text.lstrip("+-").isdecimal() else float(text)
    if whole != int(whole) or not np.iinfo(dtype).min <= whole <= np.iinfo(dtype).max:
        raise ValueError(text)
    return int(whole)


class SparseRow(NamedTuple):
    """A line of a LibSVM file. Its columns ascend."""

    label: float
    columns: NDArray[np.int64]
    values: NDArray[np.float64]


_PLAIN_ROW = re.compile(r"[^\s:]++(?:\s++[0-9]{1,15}+:[^\s:]++)*+")


def libsvm_rows(lines: Iterable[Line], width: int) -> Iterator[SparseRow]:
    """Yield rows written as `label column:value ...`, in which columns count from 0."""
    for block in _blocks(lines):
        yield from _plain_libsvm_rows(block, width) or (_libsvm_row(line, width) for line in block)


def _plain_libsvm_rows(block: list[Line], width: int) -> list[SparseRow] | None:
    """Convert many lines at once, unless something about them is irregular."""
    texts = [line.text for line in block]
    if not all(map(_PLAIN_ROW.fullmatch, texts)):
        return None
    try:
        numbers = np.loadtxt([" ".join(texts).replace(":", " ")], comments=None, ndmin=1)
    except ValueError:
        return None
    bounds = np.cumsum([0, *(text.count(":") for text in texts)])
    heads = 2 * bounds[:-1] + np.arange(len(texts))
    pairs = np.delete(numbers, heads)
    columns, values = pairs[::2].astype(np.int64), pairs[1::2]
    if columns.max(initial=0) >= width or not np.isin(np.flatnonzero(np.diff(columns) <= 0) + 1, bounds).all():
        return None
    rows = zip(numbers[heads].tolist(), pairwise(bounds.tolist()), strict=True)
    return [SparseRow(label, columns[start:stop], values[start:stop]) for label, (start, stop) in rows]


def _libsvm_row(line: Line, width: int) -> SparseRow:
    head, *fields = line.text.partition("#")[0].split()
    try:
        label = float(head.partition(":")[0])  # A weight may follow.
    except ValueError:
        raise line.fault(f"the label {head!r:.60} is not a number.") from None
    entries: dict[int, float] = {}
    for field in fields:
        name, _, text = field.partition(":")
        if name == "qid":
            continue
        try:
            column, value = int(name), float(text)
        except ValueError:
            raise line.fault(f"{field!r:.60} is not of the form column:value.") from None
        if not 0 <= column < width:
            hint = f" If the file counts from 1, make the shape ({width + 1},)." if column == width else ""
            raise line.fault(f"there is no column {column} among {width} that count from 0.{hint}")
        if column in entries:
            raise line.fault(f"column {column} is given twice.")
        entries[column] = value
    columns = sorted(entries)
    return SparseRow(label, np.array(columns, np.int64), np.array([entries[column] for column in columns], np.float64))


class ListedImage(NamedTuple):
    """A line of a `.lst` file."""

    key: int
    labels: list[float]
    path: str


def image_list(path: Path, label_width: int | None = None) -> Iterator[ListedImage]:
    """Yield the lines of a list of images: a key, labels and a path, between tabs.

    Given `label_width`, only so many labels are read, and the path may be left out.
    """
    keys = set()
    for line in lines_of(path):
        key, *fields = line.text.split("\t" if "\t" in line.text else None)
        labels = fields[:-1] if label_width is None else fields[:label_width]
        if len(labels) < (label_width or 1):
            raise line.fault(f"expected a key, {label_width or 'some'} labels and a path, between tabs.")
        try:
            entry = ListedImage(int(key), [float(label) for label in labels], fields[-1])
        except ValueError as error:
            raise line.fault(f"the key must be an integer and the labels numbers ({error!s:.100}).") from None
        if entry.key in keys:
            raise line.fault(f"the key {entry.key} is used twice.")
        keys.add(entry.key)
        yield entry


def idx_array(path: Path, ndim: int) -> NDArray[np.uint8]:
    """Read an array of bytes in the format of MNIST, which may be compressed with gzip."""
    with reading(path) as file:
        data = file.read()
        try:
            data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        except (EOFError, zlib.error) as error:
            raise FormatError(f"the compressed data is damaged ({error}).") from None
        start = 4 + 4 * ndim
        if data[:4] != bytes([0, 0, 8, ndim]) or len(data) < start:
            kind = "labels" if ndim == 1 else "images"
            raise FormatError(f"it is not an IDX file of {kind}.{guess_contents(data[:64])}")
        shape = tuple(np.frombuffer(data, ">u4", ndim, 4).tolist())
        if len(data) - start < math.prod(shape):
            raise FormatError(f"it is cut short: shape {shape} needs more than its {len(data) - start} bytes.")
        return np.frombuffer(data, np.uint8, math.prod(shape), start).reshape(shape)
