"""How an operator saves a Python object for its backward pass.

The tape and compiled graphs keep only tensors. So the operator has a hidden output of one element, its context, which
carries the object as an attribute. The object is freed with the context.
"""

from typing import Any

from torch import Tensor

_ATTRIBUTE = "relight_saved"


def save(context: Tensor, value: Any) -> Tensor:
    """Make a new tensor carry `value`, and return that tensor."""
    setattr(context, _ATTRIBUTE, value)
    return context


def saved(context: Any) -> Any:
    """Return what a tensor carries, or `None`."""
    return getattr(context, _ATTRIBUTE, None)
