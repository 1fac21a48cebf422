"""Data sets: samples that can be read by index."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxnet._errors import ValueAssertionError
from mxnet._kinds import as_numpy
from mxnet._pickled import from_mxnet
from mxnet.base import data_dir
from mxnet.gluon._downloads import unpack_download
from mxnet.gluon.data.sampler import FilterSampler, Sampler
from mxnet.gluon.utils import _get_repo_file_url
from mxnet.ndarray import NDArray
from mxnet.numpy import array
from mxnet.recordio import MXIndexedRecordIO
from mxnet.util import is_np_array
from relight._engine.formats import Path

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]

_Transform = Callable[[Any, Any], Any] | None


class Dataset:
    """The base class of data sets. A subclass defines `__getitem__` and `__len__`.

    A sample is often a tuple `(data, label)`. `DataLoader` makes batches of samples. Methods such as `transform`,
    `filter` and `take` return new data sets, and leave this one as it is.

    Example:
        >>> from mxnet import gluon
        >>> class Squares(gluon.data.Dataset):
        ...     def __len__(self):
        ...         return 10
        ...
        ...     def __getitem__(self, index):
        ...         return index, index**2
        >>> Squares().filter(lambda sample: sample[0] % 2)[1]
        (3, 9)
    """

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """Return the samples that `fn` accepts."""
        return self.sample(FilterSampler(fn, self))

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """Return one of `num_shards` runs of samples. If they cannot be equal, the first ones are longer by one."""
        if not 0 <= index < num_shards:
            raise ValueAssertionError(f"there is no shard {index} among {num_shards} shards.")
        size, longer = divmod(len(self), num_shards)
        start, stop = (shard * size + min(shard, longer) for shard in (index, index + 1))
        return _Selection(self, range(start, stop))

    def take(self, count: int | None) -> "Dataset":
        """Return the first `count` samples, or all of them if there are fewer or `count` is `None`."""
        if count is not None and count < 0:
            raise ValueError(f"cannot take {count} samples.")
        return _Selection(self, range(len(self))[:count])

    def sample(self, sampler: Sampler) -> "Dataset":
        """Return the samples that one epoch of `sampler` names."""
        if not isinstance(sampler, Sampler):
            raise TypeError(f"expected a gluon.data.Sampler, but got {type(sampler).__name__}.")
        return _Selection(self, list(iter(sampler)))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """Apply a function to each whole sample.

        Args:
            fn: Returns the new sample. A sample that is a tuple is passed as separate arguments.
            lazy: Whether `fn` runs each time that a sample is read, as random augmentation needs. Otherwise it runs
                now, once for each sample, and the results are kept.

        Returns:
            A new data set of the same length.

        Example:
            >>> from mxnet import gluon
            >>> pairs = gluon.data.ArrayDataset([1, 2], [10, 20])
            >>> pairs.transform(lambda x, label: (x * 2, label + 1))[1]
            (4, 21)
        """
        mapped = _LazyTransformDataset(self, fn)
        return mapped if lazy else SimpleDataset([mapped[index] for index in range(len(mapped))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> "Dataset":
        """Apply a function to the first item of each sample, and leave the others, such as the label, as they are.

        Args:
            fn: A function of one argument, or a block such as those of `gluon.data.vision.transforms`.
            lazy: Whether `fn` runs each time that a sample is read, as random augmentation needs. Otherwise it runs
                now, once for each sample, and the results are kept.

        Returns:
            A new data set of the same length.

        Example:
            >>> from mxnet import gluon
            >>> pairs = gluon.data.ArrayDataset([1, 2], ["cat", "dog"])
            >>> pairs.transform_first(lambda x: x * 10)[1]
            (20, 'dog')
        """
        return self.transform(_TransformFirstClosure(fn), lazy)


def _on_first(fn: Callable[[Any], Any], first: Any, *others: Any) -> Any:
    return (fn(first), *others) if others else fn(first)


class _TransformFirstClosure:
    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn

    def __call__(self, *sample: Any) -> Any:
        return _on_first(self._fn, *sample)


class SimpleDataset(Dataset):
    """Makes a data set of a list, or of anything else with a length and indices."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class _LazyTransformDataset(SimpleDataset):
    def __init__(self, data: Any, fn: Callable[..., Any]) -> None:
        super().__init__(data)
        self._fn = fn

    def __getitem__(self, idx: Any) -> Any:
        sample = super().__getitem__(idx)
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class _Selection(Dataset):
    _source = from_mxnet(lambda self: self._dataset)

    def __init__(self, source: Dataset, indices: Sequence[Any]) -> None:
        self._source, self._indices = source, indices

    def __getitem__(self, idx: Any) -> Any:
        return self._source[self._indices[idx]]

    def __len__(self) -> int:
        return len(self._indices)


_SampledDataset = _FilteredDataset = _Selection  # As MXNet's pickles name it.


class ArrayDataset(Dataset):
    """A data set whose sample `i` is the tuple of row `i` of each array. With one array, it is just that row.

    Args:
        *args: NDArrays, NumPy arrays, lists or data sets, all of the same length.

    Example:
        >>> from mxnet import gluon, nd
        >>> dataset = gluon.data.ArrayDataset(nd.ones((10, 3)), nd.arange(10))
        >>> features, label = dataset[4]
        >>> features.shape, float(label)
        ((3,), 4.0)
    """

    def __init__(self, *args: Any) -> None:
        lengths = [len(column) for column in args]
        if len(set(lengths)) != 1:
            raise ValueAssertionError(
                f"ArrayDataset needs one or more arrays of the same length, but got lengths {lengths}."
            )
        self._length = lengths[0]
        # An element of an NDArray vector would keep an axis, and a batch of them would be a column.
        self._data = [each.asnumpy() if isinstance(each, NDArray) and each.ndim == 1 else each for each in args]

    def __getitem__(self, idx: Any) -> Any:
        sample = tuple([column[idx] for column in self._data])
        return sample if len(sample) > 1 else sample[0]

    def __len__(self) -> int:
        return self._length


class RecordFileDataset(Dataset):
    """The records of a `.rec` file, as bytes. Its index is the `.idx` file beside it."""

    def __init__(self, filename: Path) -> None:
        stem, extension = os.path.splitext(filename)
        shouted = extension.isupper() and not os.path.exists(f"{stem}.idx")
        self.filename, self.idx_file = filename, f"{stem}.IDX" if shouted else f"{stem}.idx"
        self._record = MXIndexedRecordIO(self.idx_file, filename, "r")

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)


def _transformed(transform: _Transform, data: Any, label: Any) -> Any:
    return (data, label) if transform is None else transform(data, label)


class _DownloadedDataset(Dataset):
    """A data set in memory. A subclass's `_get_data` fills `_data` and `_label` from files in `_root`."""

    #: Its folder, in the repository and in the cache.
    _namespace: str

    def __init__(self, root: Path | None, transform: _Transform) -> None:
        self._root = os.path.expanduser(os.path.join(data_dir(), "datasets", self._namespace) if root is None else root)
        self._transform = transform
        self._data: Any = None
        self._label: Any = None
        os.makedirs(self._root, exist_ok=True)
        self._get_data()
        if is_np_array():
            labels = array(self._label) if isinstance(self._label, np.ndarray) else self._label
            self._data, self._label = as_numpy([self._data, labels])

    def __getitem__(self, idx: Any) -> Any:
        return _transformed(self._transform, self._data[idx], self._label[idx])

    def __len__(self) -> int:
        return len(self._label)

    def _get_data(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _get_data.")

    def _url(self, name: str) -> str:
        return _get_repo_file_url(f"gluon/dataset/{self._namespace}", name)

    def _unpacked(self, archive: tuple[str, str], files: list[tuple[str, str]]) -> list[str]:
        """Return the paths of some files of an archive. All are given as a name and a SHA-1."""
        unpack_download(self._url(archive[0]), archive[1], self._root, dict(files))
        return [os.path.join(self._root, name) for name, _ in files]
