"""How a worker finds the others. They meet at a store of torch.distributed, which then carries only addresses."""

import contextlib
import functools
import ipaddress
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Iterator

import torch.distributed as dist

from relight._distributed import roles, settings
from relight._distributed.errors import JobError
from relight._distributed.group import Group
from relight._distributed.settings import Address, Place

_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.02


def is_launched() -> bool:
    """Whether the environment makes this process a part of a job."""
    return settings.has_scheduler() or settings.place() is not None


@functools.cache
def launched_group() -> Group:
    """Return the job that the environment describes, or else one of a single worker. The first call joins it."""
    if settings.has_scheduler():
        address = settings.scheduler_address()
        with _joining(f"its scheduler at {address}"):
            worker = roles.Worker()
            host = os.environ.get("DMLC_NODE_HOST") or _own_address(address)
            return Group(_roll_call(worker.store, worker.place), worker.place, host, worker.report_failure)
    place = settings.place()
    if place is None or place.size == 1:
        return Group(dist.HashStore(), place or Place(0, 1, 0), _LOOPBACK)
    address = settings.master_address()
    with _joining(f"the others at {address}"):
        store, _, _ = next(dist.rendezvous("env://", place.rank, place.size, timeout=settings.timeout()))
        host = _own_address(address)
        # The first machine may call itself localhost while others connect to it, so then gloo must choose.
        return Group(_roll_call(store, place), place, None if ipaddress.ip_address(host).is_loopback else host)


def new_meeting_file() -> str:
    """Return a name under which the processes of one machine can meet."""
    return os.path.join(tempfile.gettempdir(), f"relight-job-{secrets.token_hex(16)}")


def local_group(meeting_file: str, rank: int, size: int) -> Group:
    """Join the processes of this machine that were given the same file."""
    place = Place(rank, size, rank)
    with _joining("the others on this machine"):
        store = dist.FileStore(meeting_file, size)
        store.set_timeout(settings.timeout())
        return Group(_roll_call(store, place), place, _LOOPBACK)


@contextlib.contextmanager
def _joining(whom: str) -> Iterator[None]:
    limit = settings.described(settings.timeout())
    try:
        yield
    except JobError:
        raise
    except (RuntimeError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise JobError(f"this worker could not join {whom}; it waits for up to {limit}.\n  {cause}") from None


def _own_address(meeting: Address) -> str:
    """Return this machine's address on the route to the rendezvous. Its name often stands for one that others lack."""
    family, kind, _, _, target = socket.getaddrinfo(*meeting, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)  # This picks a route, and sends nothing.
        return probe.getsockname()[0]


def _roll_call(store: dist.Store, place: Place) -> dist.Store:
    """Wait for all workers, and return a part of the store that is theirs alone.

    The store may outlive a job that is restarted, and then holds the addresses of the dead. So the first worker makes
    up a name, and tells each of the others under the number of that one's latest visit.
    """
    if place.rank:
        visit = store.add(f"relight/visits/{place.rank}", 1)
        ours = dist.PrefixStore(store.get(f"relight/name/{place.rank}/{visit}").decode(), store)
        ours.set(f"present/{place.rank}", "")
        return ours
    name, limit = secrets.token_hex(8), settings.timeout()
    ours, deadline = dist.PrefixStore(name, store), time.monotonic() + limit.total_seconds()
    absent = list(range(1, place.size))
    told: set[str] = set()
    while absent := [rank for rank in absent if not ours.check([f"present/{rank}"])]:
        if time.monotonic() > deadline:
            raise JobError(f"workers {absent} of {place.size} did not join within {settings.described(limit)}.")
        visits = {f"relight/name/{rank}/{store.add(f'relight/visits/{rank}', 0)}" for rank in absent}
        for key in visits - told:
            store.set(key, name)
        told |= visits
        time.sleep(_POLL_SECONDS)
    return ours
