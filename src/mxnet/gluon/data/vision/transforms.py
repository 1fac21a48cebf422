"""Blocks that prepare an image for a network. Apply them with `Dataset.transform_first`."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from mxnet.base import _missing_attribute
from mxnet.gluon import nn
from mxnet.gluon.block import Block, HybridBlock

__all__ = ["Cast", "Compose", "Normalize", "ToTensor"]
__getattr__ = _missing_attribute(__name__)


class Compose(nn.Sequential):
    """Applies transforms in order. Neighbours that are hybrid blocks are compiled together."""

    def __init__(self, transforms: Iterable[Block | None]) -> None:
        super().__init__()
        # MXNet appended a None to the caller's list, and so had to skip them.
        blocks = [each for each in transforms if each is not None]
        for hybrid, group in groupby(blocks, lambda each: isinstance(each, HybridBlock)):
            neighbours = list(group)
            self.add(*([_compiled(neighbours)] if hybrid and len(neighbours) > 1 else neighbours))


def _compiled(blocks: Sequence[Any]) -> Block:
    chain = nn.HybridSequential()
    chain.add(*blocks)
    chain.hybridize()
    return chain


class Cast(HybridBlock):
    """Converts to another dtype."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Convert `x`."""
        return F.cast(x, dtype=self._dtype)


class ToTensor(HybridBlock):
    """Turns (height, width, channels) from 0 to 255 into float32 (channels, height, width) from 0 to 1."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Convert an image, or a batch of them."""
        return F.image.to_tensor(x)


class Normalize(HybridBlock):
    """Computes `(x - mean) / std` on what `ToTensor` gives. Each is one number, or one for each channel."""

    def __init__(self, mean: float | Sequence[float] = 0.0, std: float | Sequence[float] = 1.0) -> None:
        super().__init__()
        self._mean, self._std = mean, std

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Normalize an image, or a batch of them."""
        return F.image.normalize(x, mean=self._mean, std=self._std)
