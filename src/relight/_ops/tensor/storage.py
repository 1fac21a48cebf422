"""Moving between storage types, and the sparse forms of the operators that only copy or cast."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from relight._core.ops.operator import op
from relight._core.ops.plan import convert
from relight._core.types import sparse
from relight._core.types.devices import Device
from relight._core.types.sparse import Sparse
from relight._core.types.specs import Spec, StorageType
from relight._ops.internal import casts
from relight._ops.tensor import creation
from relight._ops.tensor.reshaping import copy_to, identity_like


def takes(*stypes: StorageType, gives: StorageType) -> Callable[..., StorageType | None]:
    """Return the storage hook of a sparse kernel for inputs of exactly these types."""
    return lambda inputs: gives if tuple(inputs) == stypes else None


def like_first_input(inputs: list[StorageType]) -> StorageType | None:
    """The storage hook of a kernel that keeps its first input's format, whichever that is."""
    return None if inputs[0] == "default" else inputs[0]


@op("cast_storage", identity_when=True)
def cast_storage(data: Tensor, *, stype: StorageType) -> Tensor:
    """Return the same elements in another storage type."""
    return data


cast_storage.gradient("data")(casts.passes_through)


@cast_storage.sparse(lambda stype: stype)
def _(data: Tensor | Sparse, *, stype: StorageType) -> Any:
    return sparse.to_storage(data, stype)


@op("_backward_as_dense", internal=True)
def as_dense(data: Tensor) -> Tensor:
    """Return a gradient that stands for a dense one. If it is sparse, it stores what casting that one would."""
    return data


as_dense.gradient("data")(casts.passes_through)


@casts.copy.sparse(like_first_input)
@casts.stop_gradient.sparse(like_first_input)
@casts.cast.sparse(like_first_input)
@casts.amp_cast.sparse(like_first_input)
@copy_to.sparse(like_first_input)
@identity_like.sparse(lambda lhs, rhs: None if lhs == rhs == "default" else lhs)
def _(*inputs: Tensor | Sparse, result: Spec) -> Any:
    return convert(inputs[0], result.dtype.torch)


@casts.amp_multicast.sparse(lambda data: None if set(data) == {"default"} else data)
def _(*data: Tensor | Sparse) -> Any:
    return list(data)


@casts.to_device.sparse(like_first_input)
def _(data: Sparse, *, ctx: Device) -> Sparse:
    return data.to(ctx.to_torch())


@creation.zeros_like.sparse(like_first_input)
@casts.constant.sparse(lambda stype: None if stype == "default" else stype)
def _(*inputs: Sparse, result: Spec) -> Sparse:
    return sparse.zeros_for(result)
