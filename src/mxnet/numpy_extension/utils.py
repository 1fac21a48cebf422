"""Files of `mx.np` arrays."""

from collections.abc import Mapping, Sequence

from mxnet import ndarray as nd
from mxnet.numpy import ndarray
from mxnet.util import np_shape
from relight._engine.formats import Path


def save(file: Path, arr: ndarray | Sequence[ndarray] | Mapping[str, ndarray]) -> None:
    """Save an array, a list of arrays, or a dict of them. If this fails, an older file is left as it was."""
    with np_shape(True):
        nd.save(file, arr)


def load(file: Path) -> list[ndarray] | dict[str, ndarray]:
    """Load a file of arrays: a dict if they have names, and otherwise a list."""
    arrays = nd.load(file)
    if isinstance(arrays, dict):
        return {name: array.as_np_ndarray() for name, array in arrays.items()}
    return [array.as_np_ndarray() for array in arrays]
