"""Sums that a worker offers to begin before anyone has asked for them, and the thread that negotiates them."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from torch import Tensor


@dataclass(eq=False)
class Offer:
    """A tensor that is replaced with its sum if all workers offer one of the same items next."""

    items: Sequence[str]
    tensor: Tensor
    is_on_gpu: bool
    #: Once it is accepted: a number that only this sum has, on all workers.
    number: int | None = None


class OfferQueue:
    """Negotiates offers in order, in a thread that lives while there are any."""

    def __init__(self, negotiate: Callable[[Offer], bool]) -> None:
        """`negotiate` returns whether an offer was accepted."""
        self._negotiate = negotiate
        self._waiting: deque[Offer] = deque()
        self._changed = threading.Condition()
        self._is_open = True

    def put(self, offer: Offer) -> None:
        """Add an offer, unless one has been declined: the workers are then doing different things."""
        with self._changed:
            if self._is_open:
                if not self._waiting:
                    threading.Thread(target=self._run, name="relight-offers", daemon=True).start()
                self._waiting.append(offer)

    def drain(self, limit: timedelta) -> bool:
        """Wait until every offer is accepted or declined. Return false as soon as one has taken too long."""
        with self._changed:
            while self._waiting:
                if not self._changed.wait(limit.total_seconds()):
                    return not self._waiting
        return True

    def reopen(self) -> None:
        """Take offers again, since the workers are back in step."""
        with self._changed:
            self._is_open = True

    def _run(self) -> None:
        with self._changed:
            offer = self._waiting[0]
        while True:
            is_accepted = self._negotiate(offer)
            with self._changed:
                self._waiting.popleft()
                if not is_accepted:
                    self._is_open = False
                    self._waiting.clear()
                self._changed.notify_all()
                if not self._waiting:
                    return
                offer = self._waiting[0]
