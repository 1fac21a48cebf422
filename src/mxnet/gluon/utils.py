"""Splitting batches among devices, clipping gradients, and other small aids to training."""

import itertools
import math
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from mxnet import ndarray, numpy
from mxnet._kinds import classic_code
from mxnet._many_arrays import global_norm, scale_all
from mxnet.context import Context
from mxnet.gluon._downloads import check_sha1, download
from mxnet.gluon._sources import repository
from mxnet.ndarray import NDArray
from mxnet.util import is_np_array, is_np_shape
from relight._engine.formats import Path

__all__ = ["check_sha1", "clip_global_norm", "download", "replace_file", "split_and_load", "split_data"]

_Hooks = dict[int, Callable[..., Any]]


@classic_code
def split_data(data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[NDArray]:
    """Cut a batch into slices. Without `even_split`, the first slices may be one longer than the rest."""
    if num_slice < 1:
        raise ValueError(f"num_slice must be at least 1, not {num_slice}.")
    length, longer = divmod(data.shape[batch_axis], num_slice)
    if longer and even_split:
        raise ValueError(
            f"axis {batch_axis} of shape {data.shape} cannot be evenly split into {num_slice} slices. "
            f"Make the batch size a multiple of {num_slice}, or pass even_split=False."
        )
    bounds = itertools.pairwise(index * length + min(index, longer) for index in range(num_slice + 1))
    if batch_axis == 0:
        return [data[begin:end] for begin, end in bounds]
    return [data.slice_axis(axis=batch_axis, begin=begin, end=end) for begin, end in bounds]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """Cut a batch into one slice for each context, and put each slice on its context.

    Args:
        data: The batch: an NDArray, or anything that `nd.array` takes.
        ctx_list: The contexts.
        batch_axis: The axis to cut.
        even_split: Whether it is an error if the slices cannot be equal. Otherwise the first ones are longer by one.

    Returns:
        A list of arrays, in the order of `ctx_list`.

    Example:
        >>> import mxnet as mx
        >>> from mxnet import gluon, nd
        >>> parts = gluon.utils.split_and_load(nd.ones((6, 4)), [mx.cpu(0), mx.cpu(1)])
        >>> [(part.shape, part.context) for part in parts]
        [((3, 4), cpu(0)), ((3, 4), cpu(1))]
    """
    if not ctx_list:
        raise ValueError("ctx_list is empty.")
    make_array = numpy.array if is_np_array() else ndarray.array
    batch = data if isinstance(data, NDArray) else make_array(data, ctx=ctx_list[0])
    slices = split_data(batch, len(ctx_list), batch_axis, even_split) if len(ctx_list) > 1 else [batch]
    return [part.as_in_context(ctx) for part, ctx in zip(slices, ctx_list, strict=True)]


@classic_code
def clip_global_norm(arrays: Sequence[NDArray], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale arrays in place, all by one factor, so that their joint L2 norm is at most `max_norm`.

    Args:
        arrays: A list of arrays, usually the gradients of a network's parameters.
        max_norm: The limit. Arrays that are within it stay as they are.
        check_isfinite: Whether to warn if the norm is NaN or infinite. The check makes a GPU wait for the norm.

    Returns:
        The norm before scaling: a number, or with `check_isfinite=False` an array.

    Example:
        >>> from mxnet import gluon, nd
        >>> grads = [nd.array([3]), nd.array([4])]
        >>> float(gluon.utils.clip_global_norm(grads, max_norm=1))
        5.0
        >>> print(nd.concat(*grads, dim=0).asnumpy())
        [0.6 0.8]
    """
    if len(arrays) == 0:
        raise AssertionError("there are no arrays to clip.")
    norm = global_norm(arrays)
    result = norm.asscalar() if check_isfinite else norm
    if check_isfinite and not math.isfinite(result):
        warnings.warn("the global norm is nan or inf, so the clipped values are meaningless.", stacklevel=2)
    elif check_isfinite and result + 1e-8 <= max_norm:
        return result
    scale_all(arrays, (max_norm / (norm + 1e-8)).clip(-math.inf, 1))
    return result


def replace_file(src: Path, dst: Path) -> None:
    """Rename a file, replacing `dst` at once if it exists."""
    os.replace(src, dst)


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Return whether a shape leaves nothing to infer. What counts as unknown depends on `is_np_shape()`."""
    if shape is None:
        return False
    unknown = -1 if is_np_shape() else 0
    if unknown in shape:
        return False
    if any(size < unknown for size in shape):
        raise AssertionError(f"the shape {shape} has a negative size; write {unknown} for one that is unknown.")
    return len(shape) > 0 or is_np_shape()


class HookHandle:
    """Removes a hook from its block: call `detach`, or use it in a `with` statement."""

    def __init__(self) -> None:
        self._hooks: weakref.ref[_Hooks] | None = None
        self._id = 0

    def attach(self, hooks_dict: _Hooks, hook: Callable[..., Any]) -> None:
        """Add a hook to a block's table of hooks."""
        if self._hooks is not None:
            raise AssertionError("this handle already belongs to a hook.")
        self._hooks, self._id = weakref.ref(hooks_dict), id(hook)
        hooks_dict[self._id] = hook

    def detach(self) -> None:
        """Remove the hook, if it is still there."""
        if table := self._table():
            table.pop(self._id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()

    def __getstate__(self) -> tuple[_Hooks | None, int]:
        return self._table(), self._id

    def __setstate__(self, saved: tuple[_Hooks | None, int]) -> None:
        table, self._id = saved
        self._hooks = None if table is None else weakref.ref(table)

    def _table(self) -> _Hooks | None:
        return None if self._hooks is None else self._hooks()


def _indent(s_: str, numSpaces: int) -> str:
    """Indent every line but the first."""
    return s_.replace("\n", "\n" + " " * numSpaces)


def _brief_print_list(lst: Iterable[Any], limit: int = 7) -> str:
    """Quote the items, leaving out the middle ones if there are more than `limit`."""
    quoted = [f"'{item}'" for item in lst]
    if len(quoted) > limit:
        quoted[limit // 2 : -limit // 2] = ["..."]
    return ", ".join(quoted)


def _get_repo_url() -> str:
    return repository()


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"
