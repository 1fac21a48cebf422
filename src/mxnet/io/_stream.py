"""What the iterators over files share: cutting samples into batches, and preparing those ahead of time."""

import math
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, islice
from typing import Any, Literal, NamedTuple

import numpy as np

from mxnet.io._base import DataBatch, DataDesc, WholeBatchIter
from mxnet.io._settings import require
from mxnet.ndarray import NDArray
from relight._engine import CPU, Array, Device, DType, FormatError, MXNetError

#: How many batches MXNet read ahead. If that took it round the end of the file, a reset did not take it back.
_MXNET_LEAD = 16


@dataclass(frozen=True)
class Batching:
    """The arguments that all these iterators take. `ctx` was a tuning hint."""

    batch_size: int
    round_batch: bool = True
    prefetch_buffer: int = 4
    dtype: DType | None = None
    data_name: str = "data"
    label_name: str = "softmax_label"
    ctx: Literal["cpu", "gpu"] = "gpu"

    def __post_init__(self) -> None:
        require(self.batch_size > 0, f"batch_size must be at least 1, but is {self.batch_size}.")


class Contents(NamedTuple):
    """The arrays of a batch."""

    data: NDArray
    label: NDArray
    ids: Any


class Source:
    """Where an iterator's samples come from."""

    #: What to call it in messages.
    name: str

    def samples(self, epoch: int) -> Iterator[Any]:
        """Yield each sample once, in any form that `start` takes."""
        raise NotImplementedError

    def start(self, samples: list[Any], epoch: int, batch: int) -> Callable[[], Contents]:
        """Begin to make a batch, and return a function that waits for it."""
        return partial(self.assemble, samples)

    def assemble(self, samples: list[Any]) -> Contents:
        """Make a batch at once."""
        raise NotImplementedError


def adopted(values: Any, dtype: DType | None = None, device: Device = CPU) -> NDArray:
    """Make an NDArray of a NumPy array that nobody else holds."""
    array = NDArray(Array.adopt_numpy(np.ascontiguousarray(values), device))
    return array if dtype is None else array.astype(dtype, copy=False)


class Buffers:
    """Lends memory for batches, and takes it back when the last view of it is dropped.

    Fresh memory costs a page fault for every 4 KiB, and the C library keeps little of what threads free.
    """

    def __init__(self) -> None:
        self._spare: deque[memoryview] = deque(maxlen=8)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Return an array whose values have not been set. One thread at a time may call this."""
        size = math.prod(shape) * dtype.itemsize
        memory = self._spare.pop() if self._spare else None
        if memory is None or len(memory) != size:
            memory = np.empty(size, np.uint8).data
        lent = np.frombuffer(memory, dtype)  # Every view keeps this array alive, as its base.
        weakref.finalize(lent, self._spare.append, memory)
        return lent.reshape(shape)


def as_labels(values: Any) -> Any:
    """A single label for each sample makes a vector, not a column."""
    return values.reshape(-1) if values.size == len(values) else values


class _Group(NamedTuple):
    """The samples of a batch."""

    samples: list[Any]
    epoch: int
    number: int
    pad: int = 0
    #: If the batch was filled from the next pass over the file, what is left of that pass.
    rest: Iterator[Any] | None = None


_Started = tuple[_Group, Callable[[], Contents]]


def _groups(source: Source, batching: Batching, epoch: int, rest: Iterator[Any] | None) -> Iterator[_Group]:
    size, number = batching.batch_size, 0
    first = [] if rest is None else list(islice(rest, 1))
    samples = chain(first, rest) if first and rest else source.samples(epoch)
    previous: list[Any] = []
    while len(batch := list(islice(samples, size))) == size:
        yield _Group(batch, epoch, number)
        previous, number = batch, number + 1
    if batch:
        pad = size - len(batch)
        rest = source.samples(epoch + 1) if batching.round_batch else None
        filling = previous[-pad:] if rest is None else list(islice(rest, pad))
        yield _Group(batch + list(islice(cycle(filling or batch), pad)), epoch, number, pad, rest)


def _start_next(source: Source, groups: Iterator[_Group]) -> _Started | None:
    group = next(groups, None)
    return None if group is None else (group, source.start(group.samples, group.epoch, group.number))


class MXDataIter(WholeBatchIter):
    """An iterator over files, as `CSVIter`, `ImageRecordIter` and the like return. It reads ahead in a thread.

    With `round_batch`, a short last batch is filled from the beginning of the file, and the next epoch
    starts after those samples, even if this one is left up to 16 batches early. Otherwise it is filled
    with repeats, and every epoch starts at the beginning. Either way, `pad` counts the filling.
    """

    __module__ = "mxnet.io.io"

    def __init__(self, handle: Source, batching: Batching) -> None:
        super().__init__(batching.batch_size)
        self.handle, self._batching = handle, batching
        self._reader, self._owner = ThreadPoolExecutor(1, "relight-read"), os.getpid()
        self._pending: deque[Future[_Started | None]] = deque()
        self._rest: Iterator[Any] | None = None
        self._epochs, self._repeats = 0, False
        self.first_batch: DataBatch | None = None
        self._begin()
        self.first_batch = self.current_batch = self._fetch()
        if self.first_batch is None:
            raise FormatError(f"{handle.name} has no samples to make a batch of.")
        (data,), (label,) = self.first_batch.data, self.first_batch.label
        self.provide_data = [DataDesc(batching.data_name, data.shape, data.dtype)]
        self.provide_label = [DataDesc(batching.label_name, label.shape, label.dtype)]

    def reset(self) -> None:
        """Start another epoch."""
        self._check_owner()
        started = [future for future in reversed(self._pending) if not future.cancel()]
        self._pending.clear()
        self.first_batch = None
        with suppress(MXNetError):  # The next epoch will come to the fault, and report it.
            ahead = [outcome[0] for future in reversed(started) if (outcome := future.result())]
            for group in islice(chain(ahead, self._groups), _MXNET_LEAD if self._batching.round_batch else 0):
                self._rest = group.rest
        self._begin()

    def debug_skip_load(self) -> None:
        """From now on, give the current batch again and again, to time a program without its input."""
        self._repeats = True

    def getdata(self) -> NDArray:
        """Return the current batch's data, which is one array."""
        return super().getdata()[0]

    def getlabel(self) -> NDArray:
        """Return the current batch's labels, which are one array."""
        return super().getlabel()[0]

    def _begin(self) -> None:
        self._groups = _groups(self.handle, self._batching, self._epochs, self._rest)
        self._epochs, self._rest = self._epochs + 1, None
        for _ in range(max(self._batching.prefetch_buffer, 1)):
            self._read_ahead()

    def _read_ahead(self) -> None:
        self._pending.append(self._reader.submit(_start_next, self.handle, self._groups))

    def _fetch(self) -> DataBatch | None:
        if self.first_batch is not None or self._repeats:
            self.first_batch = None
            return self.current_batch
        self._check_owner()
        started = self._pending[0].result()  # A fault in the file stays at the front, so it never looks like the end.
        if started is None:
            return None
        self._pending.popleft()
        self._read_ahead()
        group, finish = started
        self._rest = group.rest
        data, label, ids = finish()
        return DataBatch([data], [label], group.pad, np.asarray(ids, np.uint64))

    def _check_owner(self) -> None:
        if os.getpid() != self._owner:
            raise MXNetError("an iterator's threads do not survive a fork. Make it in the process that uses it.")
