"""Summing gradients while the backward pass still runs.

Nothing says which backward pass is a step's last, or that the program will leave its gradients alone afterwards. So an
early sum is a guess, from what the step before did. It is made on a copy, in the very bucket that the step would use,
and counts only if every worker's buffers still hold what was sent. A wrong guess costs time, and changes no bit.
"""

import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from torch import Tensor

from relight._autograd.listeners import listeners
from relight._core.runtime.array import Array
from relight._core.system.locks import fork_safe_lock
from relight._core.types.devices import Device
from relight._distributed.buckets import Bucket
from relight._distributed.group import Group
from relight._distributed.offers import Offer

_lock = fork_safe_lock()  # Each device's backward pass may have a thread of its own.


class Terms(NamedTuple):
    """The gradient buffers whose total is one worker's part of a sum, and the device on which they are added."""

    buffers: tuple[Array, ...]
    device: Device


#: What a worker says of a bucket: the number of its early sum, if that still holds, and when its last gradient came,
#: if nothing has changed it since.
Report = tuple[int | None, int | None]


@dataclass(eq=False)
class _Buffer:
    """What has happened to a gradient buffer since the last sum."""

    array: Array
    #: How many backward passes wrote it in the step before, and how many have in this one.
    expected: int = 0
    passes: int = 0
    #: The version of its storage when the latest pass had written it.
    version: int | None = None
    #: What it holds after the expected pass, until that is sent or delivered.
    contents: Array | None = None

    def is_untouched(self) -> bool:
        return self.array.storage.version == self.version and not self.array.storage.exposed


class _Watched:
    """A bucket of the last sum."""

    def __init__(self, bucket: Bucket, terms: Sequence[Terms]) -> None:
        self.bucket, self.terms = bucket, terms
        self.buffers = {array: _Buffer(array) for each in terms for array in each.buffers}
        self.restart(is_due=False)

    def restart(self, is_due: bool) -> None:
        #: How many buffers have yet to get their last gradient, if the bucket is to be sent early.
        self.missing = len(self.buffers) if is_due else None
        self.time: int | None = None
        self.offer: Offer | None = None
        self.results: list[Tensor] = []
        for buffer in self.buffers.values():
            buffer.expected, buffer.passes, buffer.version, buffer.contents = buffer.passes, 0, None, None

    def holds(self, terms: Mapping[str, Terms]) -> bool:
        """Whether a sum of these terms has the same buffers under this bucket's labels."""
        return [terms.get(label) for label in self.bucket.labels] == self.terms

    def report(self, terms: Mapping[str, Terms]) -> Report:
        buffers = self.buffers.values()
        if not (self.holds(terms) and all(buffer.is_untouched() for buffer in buffers)):
            return None, None
        as_expected = all(buffer.passes == buffer.expected for buffer in buffers)
        return self.offer.number if self.offer and as_expected else None, self.time


class EarlySums:
    """Listens to the buffers of one store's last sum, and offers their buckets as the backward pass completes them."""

    def __init__(self, group: Group, total: Callable[[Terms], Array]) -> None:
        """`total` adds terms exactly as the store does."""
        self._group, self._total = group, total
        self._watched: list[_Watched] = []
        self._owners: dict[Array, _Watched] = {}
        #: The buckets that have yet to be offered, in an order that all workers share.
        self._due: deque[_Watched] = deque()
        self._clock = itertools.count()

    def gradient_complete(self, buffer: Array, contents: Callable[[], Array]) -> None:
        with _lock:
            if (watched := self._owners.get(buffer)) is None:
                return
            state = watched.buffers[buffer]
            state.passes += 1
            state.version, watched.time = None, next(self._clock)
            if watched.missing and state.passes == state.expected:
                state.contents = contents()
                watched.missing -= 1
                while self._due and self._due[0].missing == 0:
                    self._offer(self._due.popleft())

    def gradient_delivered(self, buffer: Array) -> None:
        with _lock:
            if (watched := self._owners.get(buffer)) is not None:
                state = watched.buffers[buffer]
                state.version = buffer.storage.version
                state.contents = None

    def reports(self, terms: Mapping[str, Terms]) -> list[Report]:
        """Return what to tell the others of each bucket of the last sum, when these terms are about to be summed."""
        self._group.settle_offers()
        with _lock:
            return [watched.report(terms) for watched in self._watched]

    def take(
        self, buckets: Sequence[Bucket], terms: Mapping[str, Terms], reports: Sequence[Sequence[Report]]
    ) -> dict[Bucket, list[Tensor]]:
        """Return the early sums that still hold on all workers, and plan the next step from this one.

        The sums may be under way until the group's `finish_offered` returns.
        """
        started = {}
        due: list[tuple[int, _Watched]] = []
        with _lock:
            current, steady = set(buckets), {}
            for watched, said in zip(self._watched, zip(*reports, strict=True), strict=True):
                numbers, times = zip(*said, strict=True)
                if watched.bucket in current and None not in times:
                    if None not in numbers and len(set(numbers)) == 1:
                        started[watched.bucket] = watched.results
                    steady[watched.bucket] = watched
                    due.append((max(times), watched))
                    watched.restart(is_due=True)
            if len(buckets) < 2:  # A lone bucket is complete only when nothing is left to compute.
                buckets, due = [], []
            self._watched = [
                steady.get(bucket) or _Watched(bucket, [terms[label] for label in bucket.labels]) for bucket in buckets
            ]
            self._due = deque(watched for _, watched in sorted(due, key=itemgetter(0)))
            self._listen()
        return started

    def _listen(self) -> None:
        """Listen to the watched buffers only. Of two buckets that share one, the first is never sent early."""
        owners = {array: watched for watched in self._watched for array in watched.buffers}
        if owners != self._owners:
            for array in self._owners.keys() - owners.keys():
                if listeners.get(array) is self:
                    del listeners[array]
            listeners.update(dict.fromkeys(owners, self))
            self._owners = owners

    def _offer(self, watched: _Watched) -> None:
        totals = []
        for buffers, device in watched.terms:
            contents = tuple(watched.buffers[array].contents or array for array in buffers)
            totals.append(self._total(Terms(contents, device)).tensor)
        for state in watched.buffers.values():
            state.contents = None  # So that the gradient can hand its memory to the buffer.
        packed, watched.results = watched.bucket.pack(totals)
        watched.offer = Offer([*watched.bucket.labels, f"{packed.numel()} of {packed.dtype}"], packed, packed.is_cuda)
        self._group.offer(watched.offer)
