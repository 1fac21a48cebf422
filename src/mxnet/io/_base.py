"""What every data iterator is made of."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mxnet._errors import TypeAssertionError

_ENDINGS = ("pad", "discard", "roll_over")


class _NameAndShape(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_NameAndShape):
    """Describes one input. It unpacks as `(name, shape)`, and also carries a dtype and a layout."""

    __module__ = "mxnet.io.io"
    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: Any, dtype: Any = np.float32, layout: str | None = "NCHW") -> Self:
        described = super().__new__(cls, name, shape)
        described.dtype, described.layout = dtype, layout
        return described

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """Return where a layout has its `N`: -1 if it has none, and 0 if there is no layout."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Iterable[Sequence[Any]], types: Iterable[tuple[str, Any]] | None) -> list["DataDesc"]:
        """Describe several inputs, from `(name, shape)` pairs and, if there are any, `(name, dtype)` pairs."""
        dtypes = None if types is None else dict(types)
        return [DataDesc(name, shape, np.float32 if dtypes is None else dtypes[name]) for name, shape, *_ in shapes]


class DataBatch:
    """One batch, as a `DataIter` yields it and `Module.forward` takes it. The arguments become its attributes.

    Args:
        data: A list with an NDArray for each data input. It is a list even if there is only one.
        label: A list with an NDArray for each label.
        pad: How many of the samples are only there to fill the batch.
        index: The identifiers of the samples.
        bucket_key: Which of a `BucketingModule`'s graphs the batch is for.
        provide_data: The names and shapes of `data`, if they differ from the iterator's.
        provide_label: The same for `label`.

    Example:
        >>> import mxnet as mx
        >>> print(mx.io.DataBatch([mx.nd.ones((4, 3))], [mx.nd.zeros(4)]))
        DataBatch: data shapes: [(4, 3)] label shapes: [(4,)]
    """

    __module__ = "mxnet.io.io"

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for role, arrays in (("data", data), ("label", label)):
            if not isinstance(arrays, list | tuple | None):
                raise TypeAssertionError(
                    f"{role} must be a list of arrays, not {type(arrays).__name__}. Pass [{role}]."
                )
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key, self.provide_data, self.provide_label = bucket_key, provide_data, provide_label

    def __str__(self) -> str:
        data, label = ([array.shape for array in arrays] if arrays else None for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """The base class of the iterators that feed a `Module`. One pass is an epoch, and `reset()` starts the next.

    A subclass defines `reset`, and either `next` or else `iter_next` and the `get` methods. It also sets `provide_data`
    and `provide_label`, which list a `(name, shape)` pair or a `DataDesc` for each array of a batch.

    Args:
        batch_size: The number of samples in a batch.

    Example:
        >>> import mxnet as mx
        >>> class Noise(mx.io.DataIter):
        ...     provide_data, provide_label = [("data", (4, 3))], []
        ...     left = 2
        ...
        ...     def reset(self):
        ...         self.left = 2
        ...
        ...     def next(self):
        ...         if not self.left:
        ...             raise StopIteration
        ...         self.left -= 1
        ...         return mx.io.DataBatch([mx.nd.random.normal(shape=(4, 3))])
        >>> [batch.data[0].shape for batch in Noise(batch_size=4)]
        [(4, 3), (4, 3)]
    """

    __module__ = "mxnet.io.io"
    provide_data: Any
    provide_label: Any

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        """Return the next batch, or raise `StopIteration`."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Go back to the beginning."""

    def iter_next(self) -> bool | None:
        """Move to the next batch, and say whether there is one."""

    def getdata(self) -> Any:
        """Return the current batch's data."""

    def getlabel(self) -> Any:
        """Return the current batch's labels."""

    def getindex(self) -> Any:
        """Return the identifiers of the current batch's samples, if they have any."""

    def getpad(self) -> int | None:
        """Return how many samples of the current batch are filling."""


class WholeBatchIter(DataIter):
    """An iterator that gets each batch in one piece, from `_fetch`."""

    current_batch: DataBatch | None = None

    def _fetch(self) -> DataBatch | None:
        """Return the next batch, or None at the end of an epoch."""
        raise NotImplementedError

    def iter_next(self) -> bool:
        batch = self._fetch()
        if batch is not None:
            self.current_batch = batch
        return batch is not None

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self._current()

    def getdata(self) -> Any:
        return self._current().data

    def getlabel(self) -> Any:
        return self._current().label

    def getindex(self) -> Any:
        return self._current().index

    def getpad(self) -> int | None:
        return self._current().pad

    def _current(self) -> DataBatch:
        if self.current_batch is None:
            raise RuntimeError("there is no current batch yet; call next() or iter_next() first.")
        return self.current_batch


def check_batching(batch_size: int, last_batch_handle: str) -> None:
    """Refuse an empty batch, or an unknown way to treat the samples that are left over."""
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, but is {batch_size}.")
    if last_batch_handle not in _ENDINGS:
        raise ValueError(f"last_batch_handle must be one of {_ENDINGS}, not {last_batch_handle!r}.")
