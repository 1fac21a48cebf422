"""Contributed samplers."""

from collections.abc import Iterator

from mxnet._errors import ValueAssertionError
from mxnet.gluon.data.sampler import Sampler

__all__ = ["IntervalSampler"]


class IntervalSampler(Sampler):
    """Yields every `interval`-th index from 0, and with `rollover` then from 1, and so on until all have come."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        if not 1 <= interval <= length:
            raise ValueAssertionError(f"interval must be from 1 to the length, {length}, but is {interval}.")
        self._runs = [range(start, length, interval) for start in range(interval if rollover else 1)]

    def __iter__(self) -> Iterator[int]:
        return (index for run in self._runs for index in run)

    def __len__(self) -> int:
        return sum(map(len, self._runs))
