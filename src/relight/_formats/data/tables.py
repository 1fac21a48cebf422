"""Tables of numbers: LibSVM, lists of images, and the IDX files of MNIST."""

import gzip
import io
import math
import os
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relight._core.types.errors import FormatError
from relight._formats.data.text import Block, Line, blocks_of, files_in, lines_of, plain_numbers
from relight._formats.saving.files import Path, guess_contents, most_unpacked, read_at_most, reading


@dataclass(frozen=True)
class SparseRows:
    """Lines of a LibSVM file. Each has as many entries as `bounds` rises, and their columns ascend."""

    labels: NDArray[np.float64]
    bounds: NDArray[np.int64]
    columns: NDArray[np.int64]
    values: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "SparseRows":
        bounds = self.bounds[rows.start : rows.stop + 1]
        entries = slice(bounds[0], bounds[-1])
        return SparseRows(self.labels[rows], bounds - bounds[0], self.columns[entries], self.values[entries])


def libsvm_blocks(paths: Path) -> Iterator[Block]:
    """Yield the text of a file, or of all the files in a folder."""
    for path in files_in(paths):
        yield from blocks_of(path)


def libsvm_rows(blocks: Iterable[Block], width: int) -> Iterator[SparseRows]:
    """Yield rows written as `label column:value ...`, in which columns count from 0."""
    for block in blocks:
        rows = _plain_libsvm_rows(block.table(), width)
        yield from (_libsvm_row(line, width) for line in block.rows()) if rows is None else [rows]


def _plain_libsvm_rows(text: str, width: int) -> SparseRows | None:
    """Convert many lines at once, unless something about them is irregular."""
    if (found := plain_numbers(text, ":")) is None:
        return None
    numbers, marks = found
    is_column = marks == ord(":")
    if is_column[:1].any() or (is_column[1:] != (marks[:-1] == ord(" "))).any():  # A column follows each space.
        return None
    starts = np.append(0, np.flatnonzero(marks == ord("\n")) + 1)
    bounds, places = (starts - np.arange(len(starts))) // 2, np.flatnonzero(is_column)
    columns = numbers.take(places).astype(np.int64)
    is_in_order = np.ones(len(columns) + 1, bool)
    is_in_order[1:-1] = columns[1:] > columns[:-1]
    is_in_order[bounds] = True
    if columns.max(initial=0) >= width or not is_in_order.all():
        return None
    return SparseRows(numbers[starts[:-1]], bounds, columns, numbers[1:].take(places))


def _libsvm_row(line: Line, width: int) -> SparseRows:
    head, *fields = line.text.split()
    try:
        label, *_ = map(float, head.split(":", 1))  # A weight may follow.
    except ValueError:
        hint = " Several labels go in a file of their own, label_libsvm." if "," in head and fields else ""
        raise line.fault(f"the label {head!r:.60} is not a number.{hint}") from None
    if ":" in head:
        doubt = "They are read as label:weight, and the weight is dropped. If they have no label, give each a 0."
        warnings.warn(f"{line.path!r} has lines that start with a pair. {doubt}", stacklevel=1)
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
        entries[column] = entries.get(column, 0) + value  # Hashed features collide, and MXNet's `dot` adds them.
    columns = sorted(entries)
    values = np.array([entries[column] for column in columns], np.float64)
    return SparseRows(np.array([label]), np.array([0, len(columns)]), np.array(columns, np.int64), values)


_LABEL = r"(?:[-+.\deE]++|nan)"
# The separator after the key must be the one after each label, or else a decimal comma would make two labels.
_LEADING_NUMBERS = re.compile(rf"[+-]?\d++(?:\s++(?:{_LABEL}(?:\s++|$))*+|([,;])\s*+(?:{_LABEL}(?:\1\s*+|$))*+)")


class ListedImage(NamedTuple):
    """A line of a `.lst` file."""

    key: int
    labels: list[float]
    path: str


def image_list(path: Path, label_width: int | None = None) -> Iterator[ListedImage]:
    """Yield the lines of a list of images: a key, labels and a path, between tabs.

    Given `label_width`, only so many labels are read, and the path may be left out. A line may be repeated, to have
    its image drawn more often, but a key may not stand for two different ones.
    """
    hashes: dict[int, int] = {}
    for line in lines_of(path):
        key, *fields = _listed_fields(line.text)
        labels = fields[:-1] if label_width is None else fields[:label_width]
        if len(labels) < (label_width or 1):
            raise line.fault(f"expected a key, {label_width or 'some'} labels and a path, between tabs.")
        try:
            entry = ListedImage(int(key), [float(label) for label in labels], fields[-1])
        except ValueError as error:
            raise line.fault(f"the key must be an integer and the labels numbers ({error!s:.100}).") from None
        contents = hash((entry.path, *labels))
        if hashes.setdefault(entry.key, contents) != contents:
            raise line.fault(f"the key {entry.key} is used twice.")
        yield entry
    if not hashes:
        raise FormatError(f"{os.fspath(path)!r} is empty: it lists no images.")


def _listed_fields(text: str) -> list[str]:
    """Split at tabs. Without any, split at other separators, but not inside the path, which may hold them too."""
    if "\t" in text:
        fields = text.split("\t")
    else:
        numbers = _LEADING_NUMBERS.match(text)
        start = numbers.end() if numbers else 0
        fields = re.findall(r"[^\s,;]+", text[:start]) + ([text[start:]] if text[start:] else [])
    last = fields[-1].strip()
    return [*fields[:-1], last[1:-1].replace('""', '"') if last[:1] == last[-1:] == '"' else last]


def idx_array(path: Path, ndim: int) -> NDArray[np.uint8]:
    """Read an array of bytes in the format of MNIST, which may be compressed with gzip."""
    with reading(path) as file:
        data = file.read()
        if data.startswith(b"\x1f\x8b"):
            data = _gunzipped(data)
        start = 4 + 4 * ndim
        if data[:4] != bytes([0, 0, 8, ndim]) or len(data) < start:
            kind = "labels" if ndim == 1 else "images"
            raise FormatError(f"it is not an IDX file of {kind}.{guess_contents(data[:64])}")
        shape = tuple(np.frombuffer(data, ">u4", ndim, 4).tolist())
        if 0 in shape[1:] or math.prod(shape[1:]) >= 2**62:
            raise FormatError(f"its images have the impossible shape {shape[1:]}.")
        if len(data) - start < math.prod(shape):
            raise FormatError(f"it is cut short: shape {shape} needs more than its {len(data) - start} bytes.")
        return np.frombuffer(data, np.uint8, math.prod(shape), start).reshape(shape)


def _gunzipped(packed: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(packed)) as file:
            data = read_at_most(file, most_unpacked(len(packed)) + 1)
    except (EOFError, zlib.error) as error:
        raise FormatError(f"the compressed data is damaged ({error}).") from None
    if len(data) > most_unpacked(len(packed)):
        raise FormatError("it unpacks to far more than real data would. If it is sound, unpack it first.")
    return data
