"""Iterators over tables of numbers."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, repeat
from typing import Any

import numpy as np

from mxnet.io._settings import Arguments, Part, require
from mxnet.io._stream import Batching, Contents, MXDataIter, Source, adopted, as_labels
from mxnet.ndarray import NDArray
from relight._engine import Array, DType, FormatError, Shape, dtypes, sparse_parts
from relight._engine.formats import csv_rows, first_rows, tables, without_rows

_NO_FILE = "NULL"
#: Some rows that were read together, and the number of one of them.
_Row = tuple[Any, int]


def _check_shapes(**shapes: Shape) -> None:
    for name, shape in shapes.items():
        require(min(shape, default=0) > 0, f"{name} must have sizes of at least 1, but is {shape}.")


def _rows_in(tables: Iterable[Any]) -> Iterator[_Row]:
    return chain.from_iterable(zip(repeat(table), range(len(table))) for table in tables)


def _runs(rows: Sequence[_Row]) -> list[Any]:
    """Return rows as slices of their tables. Each row follows the one before it, or else is an earlier one again."""
    (table, first), (other, last) = rows[0], rows[-1]
    if table is other and last - first == len(rows) - 1:
        return [table[first : last + 1]]
    return _runs(rows[: len(rows) // 2]) + _runs(rows[len(rows) // 2 :])


def _numbered(data: Iterator[_Row], labels: Iterator[_Row] | None, label_path: str) -> Iterator[tuple[int, _Row, Any]]:
    """Pair each row with its position, and with its row of the labels' file if there is one."""
    return zip(count(), data, repeat(None)) if labels is None else _labelled(data, labels, label_path)


def _labelled(data: Iterator[_Row], labels: Iterator[_Row], label_path: str) -> Iterator[tuple[int, _Row, _Row]]:
    for position, row in enumerate(data):
        if (label := next(labels, None)) is None:
            raise FormatError(f"{label_path!r} ends after {position} rows, but the data has more.")
        yield position, row, label
    if next(labels, None) is not None:
        warnings.warn(f"{label_path!r} has more rows than the data, so the two may be out of step.", stacklevel=1)


@dataclass(frozen=True)
class _CSVFiles:
    data_csv: str
    data_shape: Shape
    label_csv: str = _NO_FILE
    label_shape: Shape = (1,)


class _CSV(Source):
    def __init__(self, files: _CSVFiles, dtype: DType) -> None:
        _check_shapes(data_shape=files.data_shape, label_shape=files.label_shape)
        self.name, self._files, self._dtype = repr(files.data_csv), files, dtype
        self._read_as = np.dtype(np.float32) if dtype.is_half else dtype.numpy

    def samples(self, epoch: int) -> Iterator[Any]:
        files = self._files
        labels = None if files.label_csv == _NO_FILE else self._rows(files.label_csv, files.label_shape)
        return _numbered(self._rows(files.data_csv, files.data_shape), labels, files.label_csv)

    def assemble(self, samples: list[Any]) -> Contents:
        positions, rows, labels = zip(*samples, strict=True)
        data = np.concatenate(_runs(rows)).reshape(-1, *self._files.data_shape)
        label = np.zeros(len(rows), self._read_as)
        if labels[0] is not None:
            label = np.concatenate(_runs(labels)).reshape(-1, *self._files.label_shape)
        return Contents(adopted(data, self._dtype), adopted(as_labels(label), self._dtype), positions)

    def _rows(self, path: str, shape: Shape) -> Iterator[_Row]:
        return _rows_in(csv_rows(path, math.prod(shape), self._read_as))


def CSVIter(**kwargs: Any) -> MXDataIter:  # noqa: N802
    """Stream batches of `batch_size` rows from `data_csv`, a file or a folder, each row in `data_shape`.

    Labels come from `label_csv` in `label_shape`, or else are 0. `dtype` is that of both.
    See `MXDataIter` for `round_batch`.
    """
    arguments = Arguments("CSVIter", kwargs)
    files, batching = arguments.take(_CSVFiles), arguments.take(Batching)
    arguments.finish()
    return MXDataIter(_CSV(files, batching.dtype or dtypes.float32), batching)


@dataclass(frozen=True)
class _LibSVMFiles:
    data_libsvm: str
    data_shape: Shape
    label_libsvm: str = _NO_FILE
    label_shape: Shape = (1,)


class _LibSVM(Source):
    def __init__(self, files: _LibSVMFiles, part: Part, dtype: DType) -> None:
        _check_shapes(data_shape=files.data_shape, label_shape=files.label_shape)
        require(len(files.data_shape) == len(files.label_shape) == 1, "data_shape and label_shape must have one axis.")
        require(
            (files.label_libsvm == _NO_FILE) == (files.label_shape == (1,)),
            "label_libsvm holds sparse rows of several labels, so it goes together with a label_shape other than (1,).",
        )
        self.name, self._files, self._dtype, self._share = repr(files.data_libsvm), files, dtype, slice(0, None)
        if part.num_parts > 1:
            self._share = part.of(sum(1 for block in tables.libsvm_blocks(files.data_libsvm) for _ in block.rows()))

    def samples(self, epoch: int) -> Iterator[Any]:
        files = self._files
        labels = None if files.label_libsvm == _NO_FILE else self._rows(files.label_libsvm, files.label_shape)
        return _numbered(self._rows(files.data_libsvm, files.data_shape), labels, files.label_libsvm)

    def assemble(self, samples: list[Any]) -> Contents:
        positions, rows, labels = zip(*samples, strict=True)
        runs = _runs(rows)
        if labels[0] is None:
            label = adopted(np.concatenate([run.labels for run in runs]), self._dtype)
        else:
            label = self._matrix(_runs(labels), self._files.label_shape)
        return Contents(self._matrix(runs, self._files.data_shape), label, positions)

    def _rows(self, path: str, shape: Shape) -> Iterator[_Row]:
        blocks, share = tables.libsvm_blocks(path), self._share
        blocks = blocks if share.stop is None else without_rows(first_rows(blocks, share.stop), share.start)
        return _rows_in(tables.libsvm_rows(blocks, *shape))

    def _matrix(self, runs: list[tables.SparseRows], shape: Shape) -> NDArray:
        values = Array.from_numpy(np.concatenate([run.values for run in runs]), self._dtype)
        columns = Array.adopt_numpy(np.concatenate([run.columns for run in runs]))
        indptr = np.concatenate([[0], *(run.bounds[1:] - run.bounds[:-1] for run in runs)]).cumsum()
        return NDArray(sparse_parts.assemble((len(indptr) - 1, *shape), values, columns, Array.adopt_numpy(indptr)))


def LibSVMIter(**kwargs: Any) -> MXDataIter:  # noqa: N802
    """Stream csr batches of `batch_size` rows from `data_libsvm`, a file or a folder. Columns count from 0.

    `data_shape` is `(columns,)`. Labels are each line's first number, or csr rows of `label_shape` from
    `label_libsvm`. `num_parts` and `part_index` choose a share of the rows. See `MXDataIter` for `round_batch`.
    """
    arguments = Arguments("LibSVMIter", kwargs)
    files, part, batching = arguments.take(_LibSVMFiles), arguments.take(Part), arguments.take(Batching)
    arguments.finish()
    return MXDataIter(_LibSVM(files, part, batching.dtype or dtypes.float32), batching)


@dataclass(frozen=True)
class _MNISTFiles:
    image: str = "./train-images-idx3-ubyte"
    label: str = "./train-labels-idx1-ubyte"
    shuffle: bool = True
    flat: bool = False
    seed: int = 0
    silent: bool = False  # Nothing is logged either way.


class _MNIST(Source):
    def __init__(self, files: _MNISTFiles, part: Part, batching: Batching) -> None:
        images, self._labels = tables.idx_array(files.image, 3), tables.idx_array(files.label, 1)
        if len(images) != len(self._labels):
            raise FormatError(f"{files.image!r} has {len(images)} images, but there are {len(self._labels)} labels.")
        self.name, self._dtype = repr(files.image), batching.dtype or dtypes.float32
        self._images = images.reshape(len(images), math.prod(images.shape[1:])) if files.flat else images[:, None]
        order = np.arange(len(images))[part.of(len(images))]
        if files.shuffle:
            np.random.default_rng(files.seed % 2**64).shuffle(order)
        self._order = order[: len(order) - len(order) % batching.batch_size].tolist()

    def samples(self, epoch: int) -> Iterator[Any]:
        return iter(self._order)

    def assemble(self, samples: list[Any]) -> Contents:
        data = self._images[samples] / np.float32(256)
        return Contents(adopted(data, self._dtype), adopted(self._labels[samples], self._dtype), samples)


def MNISTIter(**kwargs: Any) -> MXDataIter:  # noqa: N802
    """Give whole batches from MNIST's files `image` and `label`, with pixels divided by 256.

    Images are `(1, 28, 28)`, or with `flat`, `(784,)`. With `shuffle`, the default, `seed` fixes one order for
    all epochs. `num_parts` and `part_index` choose a share of the images.
    """
    arguments = Arguments("MNISTIter", kwargs)
    files, part, batching = arguments.take(_MNISTFiles), arguments.take(Part), arguments.take(Batching, batch_size=128)
    arguments.finish()
    return MXDataIter(_MNIST(files, part, batching), batching)
