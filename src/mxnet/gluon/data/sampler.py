"""Samplers: the orders in which a data set is read."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from mxnet._pickled import from_mxnet

__all__ = ["BatchSampler", "FilterSampler", "RandomSampler", "Sampler", "SequentialSampler"]


class Sampler:
    """The base class of samplers. Each iteration over one yields the indices of an epoch."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")


class SequentialSampler(Sampler):
    """Counts `length` indices from `start`."""

    _start = 0

    def __init__(self, length: int, start: int = 0) -> None:
        self._length, self._start = length, start

    def __iter__(self) -> Iterator[int]:
        yield from range(self._start, self._start + len(self))

    def __len__(self) -> int:
        return self._length


class RandomSampler(Sampler):
    """Yields each index below `length` once, in a new order for each epoch. `np.random.seed` fixes the order."""

    def __init__(self, length: int) -> None:
        self._length = length

    def __iter__(self) -> Iterator[Any]:
        return iter(np.random.permutation(self._length))

    def __len__(self) -> int:
        return self._length


class FilterSampler(Sampler):
    """Yields the indices of the samples that `fn` accepts. They are found once, when it is made."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]

    def __iter__(self) -> Iterator[int]:
        yield from self._indices

    def __len__(self) -> int:
        return len(self._indices)


class BatchSampler(Sampler):
    """Groups another sampler's indices into lists of `batch_size`.

    `last_batch` says what becomes of a shorter one at the end: `"keep"` it, `"discard"` it,
    or `"rollover"` its indices to the start of the next epoch.
    """

    _left_over: list[Any] = from_mxnet(lambda self: self._prev)

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        if last_batch not in ("keep", "discard", "rollover"):
            raise ValueError(f"last_batch must be 'keep', 'discard' or 'rollover', not {last_batch!r}.")
        if batch_size < 1 or batch_size != int(batch_size):
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}.")
        self._sampler, self._batch_size, self._last_batch = sampler, int(batch_size), last_batch
        self._left_over = []

    def __iter__(self) -> Iterator[list[Any]]:
        indices = chain(self._left_over, self._sampler)
        self._left_over = []
        while len(batch := list(islice(indices, self._batch_size))) == self._batch_size:
            yield batch
        if self._last_batch == "rollover":
            self._left_over = batch
        elif self._last_batch == "keep" and batch:
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self._left_over) + len(self._sampler), self._batch_size)
        return whole + (rest > 0 and self._last_batch == "keep")
