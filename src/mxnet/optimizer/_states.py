"""The contents of `.states` files: a pickle of `{index: state}`, alone or paired with the optimizer."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from mxnet.context import Context
from mxnet.lr_scheduler import LRScheduler
from mxnet.ndarray import NDArray
from mxnet.ndarray.sparse import CSRNDArray, RowSparseNDArray
from mxnet.numpy import ndarray
from mxnet.optimizer._base import Index, Optimizer
from relight._core.errors import FormatError
from relight._formats.pickles import read_pickle, write_pickle

# Early optimizers were saved with their symbol or all of their parameters, which are of no use here.
_BYSTANDERS = ("mxnet.gluon.", "mxnet.initializer", "mxnet.symbol")


class _Bystander:
    """Takes the place of an object that nothing will look at."""

    def __setstate__(self, state: object) -> None:
        pass


def encode(states: dict[Index, Any], optimizer: Optimizer | None) -> bytes:
    """Return a file's contents."""
    return write_pickle(states if optimizer is None else (states, optimizer))


def decode(data: bytes, schedule: object = None) -> tuple[dict[Index, Any], Optimizer | None]:
    """Return the states in a file's contents, and the optimizer if there is one.

    Any callable serves as a learning rate's schedule, so the classes of the `schedule` in use are allowed too.
    """
    match read_pickle(data, functools.partial(_find_class, _classes_in(schedule))):
        case dict(states):
            return states, None
        case dict(states), Optimizer() as optimizer:
            if not _is_sound(optimizer):
                raise FormatError(f"the {type(optimizer).__name__} optimizer's settings are damaged.")
            return states, optimizer
        case other:
            raise FormatError(f"this pickle holds a {type(other).__name__}, not an optimizer's states.")


def _is_sound(optimizer: Optimizer) -> bool:
    """Whether it has what loading goes on to use. Any other setting is checked by the update that takes it."""
    by_device = getattr(optimizer, "_all_index_update_counts", None)
    if not isinstance(by_device, dict) or not isinstance(getattr(optimizer, "aggregate_num", None), int):
        return False
    counts = getattr(optimizer, "_index_update_count", None), *by_device.values()
    return all(isinstance(each, dict) for each in counts)


def _classes_in(schedule: object) -> list[type]:
    """Return the classes of a callable object and of those that it is built from, if attributes are all they have."""
    classes: list[type] = []
    pending, seen = [schedule], set()
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, list | tuple | dict):
            pending += part.values() if isinstance(part, dict) else part
        elif callable(part) and type(part).__new__ is object.__new__ and hasattr(part, "__dict__"):
            classes.append(type(part))
            pending += vars(part).values()
    return classes


def _find_class(schedules: list[type], module: str, name: str) -> Callable[[], object] | None:
    # Importing a module would run its code, and so might a plain `getattr`.
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = inspect.getattr_static(found, part, None)
    if any(found is cls for cls in (NDArray, ndarray, CSRNDArray, RowSparseNDArray)):
        return functools.partial(found, None)
    if isinstance(found, type) and (issubclass(found, Optimizer | LRScheduler | Context) or found in schedules):
        return functools.partial(object.__new__, found)
    return _Bystander if module.startswith(_BYSTANDERS) else None
