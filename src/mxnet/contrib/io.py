"""Feeding a module from Gluon's data loaders."""

from typing import Any

from mxnet import ndarray as nd
from mxnet.io import DataBatch, DataDesc
from mxnet.io._base import WholeBatchIter
from mxnet.ndarray import NDArray

__all__ = ["DataLoaderIter"]


class DataLoaderIter(WholeBatchIter):
    """A `DataIter` over a loader of `(data, label)` pairs. Both are cast to `dtype`, and zeros pad a short batch."""

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        if (first := next(iter(loader), None)) is None:
            raise ValueError("the loader has no batches.")
        data, label = first
        super().__init__(len(data))
        self._loader, self.dtype = loader, dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self.reset()

    def reset(self) -> None:
        """Start another pass over the loader."""
        self._iter = iter(self._loader)

    def _fetch(self) -> DataBatch | None:
        if (pair := next(self._iter, None)) is None:
            return None
        data, label = pair
        if len(data) > self.batch_size:
            raise ValueError(f"a batch of {len(data)} is larger than the first, which had {self.batch_size}.")
        return DataBatch([self._padded(data)], [self._padded(label)], pad=self.batch_size - len(data))

    def _padded(self, array: NDArray) -> NDArray:
        whole = nd.zeros((self.batch_size, *array.shape[1:]), dtype=self.dtype)
        whole[: len(array)] = array
        return whole
