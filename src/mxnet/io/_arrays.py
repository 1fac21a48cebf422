"""Batches from arrays."""

from typing import Any

import numpy as np

from mxnet import autograd
from mxnet import ndarray as nd
from mxnet._pickled import from_mxnet
from mxnet.io._base import DataDesc, DataIter, check_batching
from mxnet.io.utils import _has_instance, _init_data, _is_on_disk, _Named, _take
from mxnet.ndarray import NDArray
from mxnet.ndarray.sparse import CSRNDArray


class NDArrayIter(DataIter):
    """Yields `DataBatch`es from arrays, for a `Module`. Call `reset()` before each further epoch.

    Args:
        data: A NumPy array, an NDArray, a csr matrix or an h5py data set. For several inputs, a list of them or a dict
            by name.
        label: The labels, in the same forms.
        batch_size: The number of samples in a batch.
        shuffle: Whether each epoch has a new order, drawn from NumPy's global generator.
        last_batch_handle: What happens to the samples that are left over. `"pad"` fills their batch from the beginning,
            and counts the filling in its `pad`. `"discard"` drops them, and is the only choice for csr matrices.
            `"roll_over"` puts them first in the next epoch.
        data_name: The name of a single data array. It must match the symbol's variable.
        label_name: The name of a single label array.
        layout: Names the axes. The position of its `N` is the axis of samples.

    Example:
        >>> import numpy as np
        >>> import mxnet as mx
        >>> for batch in mx.io.NDArrayIter(np.ones((5, 2)), np.arange(5), batch_size=3):
        ...     print(batch.data[0].shape, batch.label[0].asnumpy(), batch.pad)
        (3, 2) [0. 1. 2.] 0
        (3, 2) [3. 4. 0.] 1
    """

    __module__ = "mxnet.io.io"
    layout = "NCHW"
    cursor: int
    _unstarted: bool = from_mxnet(lambda self: self.cursor <= -self.batch_size)
    _rolled: list[list[NDArray]] = from_mxnet(lambda self: [self._cache_data or [], self._cache_label or []])
    _order = from_mxnet(lambda self: np.arange(self.num_data))

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size)
        check_batching(batch_size, last_batch_handle)
        if "N" not in layout:
            raise ValueError(f"layout must have an 'N' for the axis of samples, but is {layout!r}.")
        self.data, self.label = _init_data(data, False, data_name), _init_data(label, True, label_name)
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        sources = self.data + self.label
        if last_batch_handle != "discard" and _has_instance(sources, CSRNDArray):
            raise NotImplementedError("NDArrayIter takes csr matrices only with last_batch_handle='discard'.")
        counts = {name: array.shape[self._axis(array)] for name, array in sources}
        self.num_data, self.num_source = counts[sources[0][0]], len(sources)
        if min(counts.values()) < self.num_data:
            raise ValueError(f"the arrays must have the same number of samples, but have {counts}.")
        self.idx = np.arange(self.num_data)
        self._order = np.arange(self.num_data)  # Arrays on disk stay as they are, and are read in this order.
        self.hard_reset()

    @property
    def provide_data(self) -> list[DataDesc]:
        """The name, shape and dtype of each data array of a batch."""
        return self._describe(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        """The name, shape and dtype of each label array of a batch."""
        return self._describe(self.label)

    @property
    def data_list(self) -> list[Any]:
        """The whole data arrays, and then the label arrays."""
        return [array for _, array in self.data + self.label]

    def hard_reset(self) -> None:
        """Start another epoch, and drop any samples that would roll over."""
        self._start(0)

    def reset(self) -> None:
        """Start another epoch."""
        left = self.num_data - self.cursor
        self._start(left if self.last_batch_handle == "roll_over" and 0 < left < self.batch_size else 0)

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        if self._has_batch() or self._unstarted:
            self.cursor, self._unstarted = self.cursor + self.batch_size, False
        return self._has_batch()

    def getdata(self) -> list[NDArray]:
        """Return a copy of the current batch's data."""
        return self._batch(self.data, self._rolled[0])

    def getlabel(self) -> list[NDArray]:
        """Return a copy of the current batch's labels."""
        return self._batch(self.label, self._rolled[1])

    def getpad(self) -> int:
        """Return how many samples of the current batch are repeats, or belong to the last epoch."""
        return max(-self.cursor, self.cursor + self.batch_size - self.num_data, 0)

    def _start(self, left: int) -> None:
        """The cursor is the batch's first sample. Samples that rolled over have negative positions."""
        self._rolled = [
            self._run(named, rolled, self.num_data - left, self.num_data) if left else []
            for named, rolled in zip((self.data, self.label), self._rolled if left else ([], []), strict=True)
        ]
        self.cursor, self._unstarted = -left - self.batch_size, True
        if self.shuffle and self.num_data:
            np.random.shuffle(self.idx)
            self._order = self._order[self.idx]
            self.data, self.label = self._shuffled(self.data), self._shuffled(self.label)

    def _has_batch(self) -> bool:
        return self.cursor + (1 if self.last_batch_handle == "pad" else self.batch_size) <= self.num_data

    def _batch(self, named: _Named, rolled: list[NDArray]) -> list[NDArray]:
        if self._unstarted or not self._has_batch():
            raise RuntimeError("there is no current batch; call next() first, or reset() at the end of an epoch.")
        return self._run(named, rolled, self.cursor, self.cursor + self.batch_size)

    def _run(self, named: _Named, rolled: list[NDArray], start: int, stop: int) -> list[NDArray]:
        arrays = [self._read(array, max(start, 0), stop) for _, array in named]
        if start >= 0:
            return arrays
        return [nd.concat(old, new, dim=self._axis(new)) for old, new in zip(rolled, arrays, strict=True)]

    def _read(self, array: Any, start: int, stop: int) -> NDArray:
        """Copy a run of samples, which goes round to the beginning as often as it must."""
        axis = self._axis(array)
        if stop <= self.num_data and not _is_on_disk(array):
            return array[start:stop] if array.stype == "csr" else array.slice_axis(axis=axis, begin=start, end=stop)
        positions = np.arange(start, stop) % self.num_data
        if not _is_on_disk(array):
            return _take(array, positions, axis)
        ascending, places = np.unique(self._order[positions], return_inverse=True)  # HDF5 reads only in order.
        return nd.array(array[(slice(None),) * axis + (ascending,)].take(places, axis))

    def _shuffled(self, named: _Named) -> _Named:
        with autograd.pause():
            return [(name, x if _is_on_disk(x) else _take(x, self.idx, self._axis(x))) for name, x in named]

    def _axis(self, array: Any) -> int:
        axis = self.layout.find("N")
        return axis if axis < len(array.shape) else 0  # Time-major data may have one label for each sample.

    def _describe(self, named: _Named) -> list[DataDesc]:
        described = []
        for name, array in named:
            shape = [self.batch_size if axis == self._axis(array) else size for axis, size in enumerate(array.shape)]
            described.append(
                DataDesc(name, tuple(shape), np.float32 if _is_on_disk(array) else array.dtype, self.layout)
            )
        return described
