"""Contributed samplers."""

from collections.abc import Iterator

from mxnet._errors import ValueAssertionError
from mxnet._pickled import from_mxnet
from mxnet.gluon.data.sampler import Sampler

__all__ = ["IntervalSampler"]


class IntervalSampler(Sampler):
    """Yields every `interval`-th index from 0, and with `rollover` then from 1, and so on until all have come."""

    _runs = from_mxnet(lambda self: _runs(self._length, self._interval, self._rollover))

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        if not 1 <= interval <= length:
            raise ValueAssertionError(f"interval must be from 1 to the length, {length}, but is {interval}.")
        self._runs = _runs(length, interval, rollover)

    def __iter__(self) -> Iterator[int]:
        return (index for run in self._runs for index in run)

    def __len__(self) -> int:
        return sum(map(len, self._runs))


def _runs(length: int, interval: int, rollover: bool) -> list[range]:
    return [range(start, length, interval) for start in range(interval if rollover else 1)]
