"""Values that the workers of a job read and replace in turns, with no need to meet. The rendezvous holds them."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import cache
from multiprocessing.util import Finalize
from typing import TypeVar

import torch.distributed as dist

from relight._distributed import settings
from relight._distributed.deadline import in_time
from relight._distributed.errors import JobError
from relight._distributed.group import Group

_Result = TypeVar("_Result")
_CHUNK_BYTES = 4 << 20  # The store refuses a value of over 8 MB.


class Board:
    """Named bytes, each with a version. Read and write them only during a `turn`."""

    def __init__(self, group: Group) -> None:
        self._store, self._rank, self._size = dist.PrefixStore("board", group.store), group.rank, group.size
        self._seen: dict[str, int] = {}
        Finalize(None, self._leave, exitpriority=1)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for the workers that asked earlier, and keep the later ones waiting until the block ends."""
        ticket = self._ask(self._wait_for_turn)
        try:
            yield
        finally:
            self._ask(lambda: self._store.set(f"turn/{ticket + 1}", ""))

    def read(self, name: str) -> bytes | None:
        """Return what another worker has written under a name, unless this one has seen it."""

        def fetch() -> bytes | None:
            if (version := self._store.add(f"version/{name}", 0)) == self._seen.get(name, 0):
                return None
            count = int(self._store.get(f"chunks/{name}"))
            data = b"".join(self._store.get(f"{number}/{name}") for number in range(count))
            self._seen[name] = version
            return data

        return self._ask(fetch)

    def write(self, name: str, data: bytes) -> None:
        """Replace what a name holds."""

        def send() -> None:
            starts = range(0, len(data), _CHUNK_BYTES)
            for number, start in enumerate(starts):
                self._store.set(f"{number}/{name}", data[start : start + _CHUNK_BYTES])  # type: ignore[arg-type]
            self._store.set(f"chunks/{name}", str(len(starts)))
            self._seen[name] = self._store.add(f"version/{name}", 1)

        self._ask(send)

    def _wait_for_turn(self) -> int:
        if (ticket := self._store.add("tickets", 1)) > 1:
            self._store.wait([f"turn/{ticket}"], settings.timeout())
            self._store.delete_key(f"turn/{ticket}")
        return ticket

    def _ask(self, request: Callable[[], _Result]) -> _Result:
        failure = f"worker {self._rank} lost contact with the rendezvous, or with a worker that died during its update"
        return in_time(failure, request)

    def _leave(self) -> None:
        """Worker 0 may host the rendezvous. It then stays until the others have ended, or have all gone silent."""
        is_hosted_elsewhere = settings.has_scheduler() or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        if is_hosted_elsewhere:
            return
        if self._rank:
            with contextlib.suppress(JobError):
                self._ask(lambda: self._store.set(f"ended/{self._rank}", ""))
            return
        tickets = None
        while tickets != (tickets := self._store.add("tickets", 0)):
            with contextlib.suppress(dist.DistError):
                self._store.wait([f"ended/{rank}" for rank in range(1, self._size)], settings.timeout())
                return


@cache
def board_of(group: Group) -> Board:
    """Return a job's board. If one worker asks for it, all must."""
    return Board(group)
