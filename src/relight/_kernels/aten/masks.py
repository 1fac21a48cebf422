"""Choosing by a mask without a branch for each element, which is how ATen's `where` and `nonzero` do it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.attributes import Scalar
from relight._core.types.specs import Spec
from relight._ops.internal.casts import scalar_tensor
from relight._ops.numpy.binary import np_where
from relight._ops.numpy.extension import nonzero
from relight._ops.tensor.masking import boolean_mask, unmask
from relight._ops.tensor.sequences import inside_sequences, sequence_mask

_MIN_CHOICES, _MIN_MASK = 1 << 15, 1 << 11
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def _is_on_cpu(specs: Sequence[Spec]) -> bool:
    return all(spec.stype == "default" and not spec.device.is_gpu for spec in specs)


def _choice_pays(inputs: Sequence[Spec], out: Spec) -> bool:
    return out.size >= _MIN_CHOICES and out.dtype.torch.itemsize in _BITS and _is_on_cpu(inputs)


def _choose(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Do what `torch.where` does, on the bits of `x` and `y`, one of which has the shape of the result."""
    bits = _BITS[x.element_size()]
    mask, other = condition.bool().view(torch.int8).to(bits).neg_(), y.view(bits)
    if other.ndim == 0 and not other:
        return (x.view(bits) & mask).view(x.dtype)
    return (x.view(bits) ^ other).bitwise_and_(mask).bitwise_xor_(other).view(x.dtype)


@np_where.faster(when=_choice_pays)
def _(condition: Tensor, x: Tensor, y: Tensor, *, result: Spec) -> Tensor:
    return _choose(condition, x.to(result.dtype.torch).expand(result.shape), y.to(result.dtype.torch))


@sequence_mask.faster(when=lambda inputs, out: len(inputs) == 2 and _choice_pays(inputs, out))
def _(data: Tensor, sequence_length: Tensor, *, value: Scalar, axis: int) -> Tensor:
    return _choose(inside_sequences(data, sequence_length, axis), data, scalar_tensor(value, data.dtype))


def _search_pays(inputs: list[Spec]) -> bool:
    return inputs[-1].ndim == 1 and inputs[-1].size >= _MIN_MASK and _is_on_cpu(inputs)


def _positions(mask: Tensor) -> Tensor:
    return torch.from_numpy(np.flatnonzero(mask.bool().numpy()))


@nonzero.faster(when=_search_pays)
def _(x: Tensor) -> Tensor:
    return _positions(x).unsqueeze(1)


@boolean_mask.faster(when=_search_pays)
def _(data: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return data.index_select(axis, _positions(index))


@unmask.faster(when=_search_pays)
def _(data: Tensor, index: Tensor, *, axis: int, result: Spec) -> Tensor:
    return data.new_zeros(result.shape).index_copy_(axis, _positions(index), data)
