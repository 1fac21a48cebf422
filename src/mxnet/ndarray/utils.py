"""Saving and loading arrays."""

import io
from collections.abc import Mapping, Sequence

from mxnet.ndarray._functions import array, empty, zeros
from mxnet.ndarray.ndarray import NDArray
from relight._engine import Array, state
from relight._engine.formats import Path, read_arrays, reading, replacing, write_arrays

__all__ = ["array", "empty", "load", "load_frombuffer", "save", "zeros"]

_Loaded = list[NDArray] | dict[str, NDArray]


def save(fname: Path, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Save arrays in MXNet's binary format, which is that of `.params` files.

    If saving fails, an older file is left as it was.

    Args:
        fname: The file to write.
        data: An NDArray, a list of them, or a dict of them whose keys are strings.

    Example:
        >>> from mxnet import nd
        >>> nd.save("arrays.nd", [nd.ones(2), nd.zeros((3, 4))])
        >>> [each.shape for each in nd.load("arrays.nd")]
        [(2,), (3, 4)]
    """
    names = list(data) if isinstance(data, Mapping) else []
    arrays = list(data.values()) if isinstance(data, Mapping) else [data] if isinstance(data, NDArray) else data
    if not isinstance(arrays, list | tuple):
        raise ValueError(f"save takes an NDArray, or a list or dict of them, not {type(data).__name__}.")
    if not all(isinstance(each, NDArray) for each in arrays) or not all(isinstance(name, str) for name in names):
        raise TypeError("everything that is saved must be an NDArray, and every name a string.")
    with replacing(fname) as file:
        write_arrays(file, [each.handle for each in arrays], names, state.mode.np_shape)


def load(fname: Path) -> _Loaded:
    """Load the arrays in a file that `nd.save` wrote, or in any `.params` file.

    Args:
        fname: The file to read.

    Returns:
        A dict of NDArrays if they were saved with names. Otherwise a list, even if one array was saved alone.

    Example:
        >>> from mxnet import nd
        >>> nd.save("arrays.nd", {"mean": nd.array([1, 2])})
        >>> print(nd.load("arrays.nd")["mean"].asnumpy())
        [1. 2.]
    """
    with reading(fname) as file:
        return _wrapped(read_arrays(file))


def load_frombuffer(buf: bytes) -> _Loaded:
    """Load arrays from the contents of a file."""
    return _wrapped(read_arrays(io.BytesIO(buf)))


def _wrapped(arrays: list[Array] | dict[str, Array]) -> _Loaded:
    if isinstance(arrays, dict):
        return {name: NDArray(each) for name, each in arrays.items()}
    return [NDArray(each) for each in arrays]
