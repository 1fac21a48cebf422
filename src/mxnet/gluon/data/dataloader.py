"""The loader, which turns a data set into batches."""

import math
import multiprocessing
import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.reduction import ForkingPickler  # noqa: F401 - Libraries import it from here.
from typing import Any, Self

import numpy as np

from mxnet import ndarray as nd
from mxnet._errors import ValueAssertionError
from mxnet._kinds import as_current, as_numpy, is_numpy
from mxnet._pickled import from_mxnet
from mxnet.context import Context, cpu_pinned
from mxnet.gluon.data._workers import Processes, Threads, WorkerLostError
from mxnet.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader"]

_Batchify = Callable[[Any], Any]


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack samples into an array in their own dtype. Samples that are tuples give a list of arrays."""
    return _stack(data, None)


def default_mp_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack samples as `default_batchify_fn` does, but on the context `cpu_shared(0)`."""
    return _stack(data, Context("cpu_shared"))


def _stack(samples: Sequence[Any], ctx: Context | None) -> Any:
    if isinstance(samples[0], tuple):
        if len(lengths := set(map(len, samples))) > 1:
            raise ValueError(f"the samples of a batch are tuples of different lengths: {sorted(lengths)}.")
        return [_stack(column, ctx) for column in zip(*samples, strict=True)]
    if isinstance(samples[0], nd.NDArray):
        stacked = nd.stack(*samples)
        stacked = stacked if ctx is None else stacked.as_in_context(ctx)
        return as_numpy(stacked) if is_numpy(samples[0]) else as_current(stacked)
    if isinstance(samples[0], np.ndarray) and len(shapes := set(map(np.shape, samples))) > 1:
        raise ValueError(
            f"the samples of a batch have different shapes: {sorted(shapes)!r:.200}. "
            "Resize or pad them, or pass a batchify_fn."
        )
    values = np.asarray(samples)
    return as_current(nd.array(values, ctx, values.dtype))


def _as_in_context(data: Any, ctx: Context) -> Any:
    """Move the arrays of a batch to a device. Tuples become lists."""
    if isinstance(data, list | tuple):
        return [_as_in_context(part, ctx) for part in data]
    return data.as_in_context(ctx) if isinstance(data, nd.NDArray) else data


#: In a worker process, the batchify function and the data set that it was started with.
_inherited: list[Any] = []


def _inherit(batchify_fn: _Batchify, dataset: Any) -> None:
    _inherited[:] = batchify_fn, dataset


def _load(indices: Sequence[Any], batchify_fn: Any, dataset: Any) -> Any:
    """Make one batch. A worker process is sent only the indices."""
    if dataset is None:
        batchify_fn, dataset = _inherited
    return batchify_fn([dataset[index] for index in indices])


def _load_here(batch_sampler: Any, batchify_fn: _Batchify, dataset: Any, pinned: Context | None) -> Iterator[Any]:
    for indices in batch_sampler:
        batch = _load(indices, batchify_fn, dataset)
        yield batch if pinned is None else _as_in_context(batch, pinned)


class _MultiWorkerIter:
    """One epoch from a pool of workers, in order, with `prefetch` batches under way.

    GluonCV subclasses it: it brings its own pool and a `worker_fn` that returns pickles, and overrides `_push_next`.
    """

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: _Batchify | None,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable[..., Any] = _load,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._timeout = worker_pool, worker_fn, timeout
        self._batchify_fn, self._dataset = batchify_fn, dataset
        self._batch_sampler, self._iter = batch_sampler, iter(batch_sampler)
        self._pinned = cpu_pinned(pin_device_id) if pin_memory else None
        self._owner = data_loader  # A loader that stops its pool when it is dropped has to outlive the epoch.
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = 0
        while self._sent_idx < prefetch and self._push_next():
            pass

    def _push_next(self) -> bool:
        """Order another batch, if there is one."""
        if (indices := next(self._iter, None)) is not None:
            task = indices, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, task)
            self._sent_idx += 1
        return indices is not None

    def __next__(self) -> Any:
        self._push_next()
        if not self._data_buffer:
            raise StopIteration
        batch = self._wait_for(self._data_buffer.pop(min(self._data_buffer)))
        if self._worker_fn is not _load and self._dataset is None:
            batch = pickle.loads(batch)
        return batch if self._pinned is None else _as_in_context(batch, self._pinned)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def _wait_for(self, answer: Any) -> Any:
        try:
            return answer.get(self._timeout if math.isfinite(self._timeout) else None)
        except StopIteration as error:  # It would end the epoch without a word.
            raise RuntimeError("the data set or batchify_fn raised StopIteration.") from error
        except multiprocessing.TimeoutError:
            self._worker_pool.terminate()
            raise multiprocessing.TimeoutError(
                f"a DataLoader worker gave no batch in {self._timeout} seconds. If it is only slow, raise timeout."
            ) from None
        except (WorkerLostError, KeyboardInterrupt):
            self._worker_pool.terminate()
            raise


class DataLoader:
    """Iterates over a data set in batches. Each `for` loop is one epoch, and `len` is the number of batches.

    Args:
        dataset: A `Dataset`, or anything else with a length and indices.
        batch_size: The number of samples in a batch. It is required, unless `batch_sampler` is given.
        shuffle: Whether each epoch has a new random order.
        sampler: In place of `shuffle`, a `Sampler` that yields the indices of the samples.
        last_batch: What happens to a last batch that is too small: `"keep"` (the default) yields it, `"discard"` drops
            it, and `"rollover"` puts its samples first in the next epoch.
        batch_sampler: In place of the four arguments above, a sampler that yields a list of indices for each batch.
        batchify_fn: Makes a batch from a list of samples. The default stacks them along a new first axis, in their own
            dtype. Samples that are tuples give a list of arrays.
        num_workers: How many processes load batches in the background. With 0, the loop loads them itself. Processes
            see the data set as it was when the loader was made. They seed MXNet, NumPy and `random` from `mx.random`,
            each differently.
        pin_memory: Whether batches are moved to `mx.cpu_pinned(pin_device_id)`, the context for copying to a GPU.
        pin_device_id: The number of that context.
        prefetch: How many batches the workers prepare ahead. The default is two for each worker.
        thread_pool: Whether the workers are threads, and not processes.
        timeout: How many seconds to wait for a worker's batch before raising an error.
        auto_reload: Whether the workers begin each epoch before it is asked for.

    Example:
        >>> from mxnet import gluon, nd
        >>> dataset = gluon.data.ArrayDataset(nd.ones((5, 3)), nd.arange(5))
        >>> for features, labels in gluon.data.DataLoader(dataset, batch_size=3, shuffle=True):
        ...     print(features.shape, labels.shape)
        (3, 3) (3,)
        (2, 3) (2,)
    """

    _next_epoch: Iterator[Any] | None = None
    # The loaders of earlier MXNets, and `DataLoaderV1`, were pickled without these.
    auto_reload = _thread_pool = _pin_memory = False
    _pin_device_id = 0
    _timeout: float = 120
    _prefetch: int = from_mxnet(lambda self: 2 * self._num_workers)
    _worker_pool: Any = from_mxnet(lambda self: self._start_workers() if self._num_workers else None)

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: _Batchify | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        if not timeout > 0:
            raise ValueAssertionError(f"timeout must be positive, not {timeout}.")
        if batch_sampler is None:
            batch_sampler = _batches_of(dataset, batch_size, shuffle, sampler, last_batch)
        elif shuffle or any(given is not None for given in (batch_size, sampler, last_batch)):
            raise ValueError("batch_sampler takes the place of batch_size, shuffle, sampler and last_batch.")
        if batchify_fn is None:
            batchify_fn = default_batchify_fn
        self._dataset, self._batch_sampler, self._batchify_fn = dataset, batch_sampler, batchify_fn
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._num_workers, self._thread_pool, self._timeout = max(num_workers, 0), thread_pool, timeout
        self._prefetch = 2 * self._num_workers if prefetch is None else max(int(prefetch), 0)
        self._worker_pool = self._start_workers() if self._num_workers else None
        self.auto_reload = auto_reload
        if auto_reload:
            self.refresh()

    def __iter__(self) -> Iterator[Any]:
        epoch, self._next_epoch = self._next_epoch, None
        yield from self._begin_epoch() if epoch is None else epoch
        if self.auto_reload and self._next_epoch is None:
            self.refresh()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def refresh(self) -> None:
        """Begin work on the next epoch now, from its first batch."""
        self._next_epoch = self._begin_epoch()

    def clean(self) -> None:
        """Drop the epoch that `refresh` or `auto_reload` began."""
        self._next_epoch = None

    def _start_workers(self) -> Threads | Processes:
        if self._thread_pool:
            return Threads(self._num_workers)
        return Processes(self._num_workers, partial(_inherit, self._batchify_fn, self._dataset))

    def _begin_epoch(self) -> Iterator[Any]:
        if not self._num_workers:
            pinned = cpu_pinned(self._pin_device_id) if self._pin_memory else None
            return _load_here(self._batch_sampler, self._batchify_fn, self._dataset, pinned)
        if not self._worker_pool.terminate.alive:  # A worker died or hung in an earlier epoch.
            self._worker_pool = self._start_workers()
        batchify_fn, dataset = (self._batchify_fn, self._dataset) if self._thread_pool else (None, None)
        return _MultiWorkerIter(
            self._worker_pool,
            batchify_fn,
            self._batch_sampler,
            self._pin_memory,
            self._pin_device_id,
            prefetch=self._prefetch,
            dataset=dataset,
            timeout=self._timeout,
        )


def _batches_of(
    dataset: Any, batch_size: int | None, shuffle: bool, sampler: Any, last_batch: str | None
) -> BatchSampler:
    if batch_size is None:
        raise ValueError("a DataLoader needs batch_size, or else batch_sampler.")
    if sampler is None:
        sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
    elif shuffle:
        raise ValueError("sampler decides the order, so shuffle cannot be given too.")
    return BatchSampler(sampler, batch_size, last_batch or "keep")


DataLoaderV1 = DataLoader  # Its predecessor, which takes the first ten of its arguments.
