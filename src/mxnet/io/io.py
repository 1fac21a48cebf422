"""The data iterators, at the path that pickles and libraries know them by."""

from mxnet.io._arrays import NDArrayIter
from mxnet.io._base import DataBatch, DataDesc, DataIter
from mxnet.io._wrappers import PrefetchingIter, ResizeIter

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter", "PrefetchingIter", "ResizeIter"]
