"""Iterators over other iterators."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from mxnet._errors import ValueAssertionError
from mxnet.io._base import DataBatch, DataDesc, DataIter, WholeBatchIter


def _next_or_none(iterator: DataIter) -> DataBatch | None:
    try:
        return iterator.next()
    except StopIteration:
        return None


class ResizeIter(WholeBatchIter):
    """Gives `size` batches an epoch, restarting `data_iter` whenever it runs out.

    Unless `reset_internal`, each epoch goes on from where the last one stopped.
    """

    __module__ = "mxnet.io.io"

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        """Start another epoch."""
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _fetch(self) -> DataBatch | None:
        if self.cur == self.size:
            return None
        self.cur += 1
        if (batch := _next_or_none(self.data_iter)) is not None:
            return batch
        self.data_iter.reset()
        return _next_or_none(self.data_iter)


class PrefetchingIter(WholeBatchIter):
    """Reads one batch ahead, with a thread for each of `iters`, and joins their batches into one.

    `rename_data` and `rename_label` hold a dict for each iterator, from its names to new ones.
    """

    __module__ = "mxnet.io.io"

    def __init__(
        self,
        iters: Any,
        rename_data: Sequence[Mapping[str, str]] | None = None,
        rename_label: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        self.iters = list(iters) if isinstance(iters, list | tuple) else [iters]
        if not self.iters:
            raise ValueAssertionError("PrefetchingIter needs at least one iterator.")
        self.n_iter, self.rename_data, self.rename_label = len(self.iters), rename_data, rename_label
        first = self.provide_data[0]
        super().__init__(first[1][max(DataDesc.get_batch_axis(getattr(first, "layout", None)), 0)])
        self._threads = ThreadPoolExecutor(self.n_iter, "relight-prefetch")  # They end with this object.
        self._read_ahead()

    @property
    def provide_data(self) -> list[Any]:
        """The data of all the iterators."""
        return _renamed([iterator.provide_data for iterator in self.iters], self.rename_data)

    @property
    def provide_label(self) -> list[Any]:
        """The labels of all the iterators."""
        return _renamed([iterator.provide_label for iterator in self.iters], self.rename_label)

    def reset(self) -> None:
        """Reset all the iterators."""
        wait(self._pending)
        for iterator in self.iters:
            iterator.reset()
        self._read_ahead()

    def _read_ahead(self) -> None:
        self._pending = [self._threads.submit(_next_or_none, iterator) for iterator in self.iters]

    def _fetch(self) -> DataBatch | None:
        parts = [batch for future in self._pending if (batch := future.result()) is not None]
        if not parts:
            return None
        if len(parts) < self.n_iter or any(part.pad != parts[0].pad for part in parts):
            raise ValueAssertionError("the iterators of a PrefetchingIter must have the same number of samples.")
        joined = DataBatch(
            [array for part in parts for array in part.data],
            [array for part in parts for array in part.label or ()],
            parts[0].pad,
            parts[0].index,
            getattr(parts[0], "bucket_key", None),
            self._describe(parts, "provide_data", self.rename_data),
            self._describe(parts, "provide_label", self.rename_label),
        )
        self._read_ahead()
        return joined

    def _describe(self, parts: list[DataBatch], role: str, names: Sequence[Mapping[str, str]] | None) -> list[Any]:
        """A batch that describes itself knows better than its iterator."""
        pairs = zip(parts, self.iters, strict=True)
        return _renamed([getattr(part, role, None) or getattr(iterator, role) for part, iterator in pairs], names)


def _renamed(groups: list[Any], names: Sequence[Mapping[str, str]] | None) -> list[Any]:
    if names is None:
        return [each for group in groups for each in group or ()]
    if len(names) != len(groups):
        raise ValueError(f"there are {len(groups)} iterators, but {len(names)} dicts of new names.")
    renamed = []
    for group, new_names in zip(groups, names, strict=True):
        for each in group or ():
            old = each if isinstance(each, DataDesc) else DataDesc(*each)
            renamed.append(DataDesc(new_names.get(old.name, old.name), old.shape, old.dtype, old.layout))
    return renamed
