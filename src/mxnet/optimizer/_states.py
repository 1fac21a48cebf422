"""The contents of `.states` files: a pickle of `{index: state}`, alone or paired with the optimizer."""

import warnings
from typing import Any

from mxnet.optimizer._allowed import Finder, _Bystander  # noqa: F401 - Pickles of release 8e0910d name it here.
from mxnet.optimizer._base import Index, Optimizer
from relight._engine import FormatError
from relight._engine.formats import read_pickle, write_pickle


def encode(states: dict[Index, Any], optimizer: Optimizer, with_optimizer: bool) -> bytes:
    """Return a file's contents, once they are known to load into an optimizer like this one."""
    data = write_pickle((states, optimizer) if with_optimizer else states)
    try:
        read_pickle(data, Finder(optimizer, arrays=False))
    except FormatError as error:
        raise FormatError(f"these optimizer states are not saved, because they could not be loaded: {error}") from None
    return data


def decode(data: bytes, current: Optimizer) -> tuple[dict[Index, Any], Optimizer | None]:
    """Return the states in a file's contents, and the optimizer to replace the `current` one, if there is one."""
    finder = Finder(current)
    contents = read_pickle(data, finder)
    for name, unused in finder.stand_ins.items():
        if unused:
            raise FormatError(f"the file has fewer objects of {name} than the optimizer has to stand in for them.")
        warnings.warn(f"reading {name} could run any code, so the optimizer keeps the one that it has.", stacklevel=1)
    match contents:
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
