"""How a worker finds the others. They meet at a store of torch.distributed, which then carries only addresses."""

import ipaddress
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial

import torch.distributed as dist

from relight._distributed import roles, settings
from relight._distributed.deadline import in_time
from relight._distributed.errors import JobError
from relight._distributed.group import Group
from relight._distributed.settings import Address, Place

_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.02


def is_launched() -> bool:
    """Whether the environment makes this process a part of a job."""
    return settings.has_scheduler() or settings.place() is not None


@cache
def launched_group() -> Group:
    """Return the job that the environment describes, or else one of a single worker. The first call joins it."""
    if settings.has_scheduler():
        address = settings.scheduler_address()
        return in_time(f"this worker could not join its scheduler at {address}", partial(_join_scheduler, address))
    place = settings.place()
    if place is None or place.size == 1:
        has_memory_store = hasattr(dist, "HashStore")  # PyTorch for Windows has none.
        store = dist.HashStore() if has_memory_store else dist.FileStore(new_rendezvous_file(), 1)
        return Group(store, place or Place(0, 1, 0), _LOOPBACK)
    address = settings.master_address()
    return in_time(f"this worker could not join the others at {address}", partial(_join_master, address, place))


def new_rendezvous_file() -> str:
    """Return a name under which the processes of one machine can meet."""
    return os.path.join(tempfile.gettempdir(), f"relight-job-{secrets.token_hex(16)}")


def local_group(rendezvous_file: str, rank: int, size: int) -> Group:
    """Join the processes of this machine that were given the same file."""

    def join() -> Group:
        store, place = dist.FileStore(rendezvous_file, size), Place(rank, size, rank)
        store.set_timeout(settings.timeout())
        return Group(_roll_call(store, place), place, _LOOPBACK)

    return in_time("this worker could not join the others on this machine", join)


def _join_scheduler(address: Address) -> Group:
    worker = roles.Worker()
    return _joined(worker.store, worker.place, address, os.environ.get("DMLC_NODE_HOST") or None, worker.report_failure)


def _join_master(address: Address, place: Place) -> Group:
    store, _, _ = next(dist.rendezvous("env://", place.rank, place.size, timeout=settings.timeout()))
    return _joined(store, place, address)


def _joined(
    store: dist.Store,
    place: Place,
    rendezvous: Address,
    host: str | None = None,
    on_failure: Callable[[], None] | None = None,
) -> Group:
    """Wait for all workers, and connect to them. Unless `host` is given, listen where the others can reach this one.

    That is this machine's address on the route to the rendezvous; its name often stands for one that others lack. The
    rendezvous's own machine may know it by a loopback address, and then takes the one by which other machines know it.
    """
    own, far = _route_to(rendezvous)
    store = _roll_call(store, place, far)
    if host is None and _is_loopback(own):
        known_as = (store.get(f"present/{rank}").decode() for rank in range(place.size))
        public = next((address for address in known_as if not _is_loopback(address)), own)
        own = _route_to(rendezvous._replace(host=public))[0]  # That address itself, unless it is a proxy's.
    return Group(store, place, host or own, on_failure)


def _route_to(address: Address) -> tuple[str, str]:
    """Return the IP addresses at this end and at the far end of the route to an address."""
    family, kind, _, _, target = socket.getaddrinfo(*address, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)  # This picks a route, and sends nothing.
        return probe.getsockname()[0], probe.getpeername()[0]


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _roll_call(store: dist.Store, place: Place, note: str = "") -> dist.Store:
    """Wait for all workers, and return a part of the store that is theirs alone. Each leaves a note there.

    The store may outlive a job that is restarted, and then holds the addresses of the dead. So the first worker makes
    up a name, and tells each of the others under the number of that one's latest visit.
    """
    if place.rank:
        visit = store.add(f"relight/visits/{place.rank}", 1)
        ours = dist.PrefixStore(store.get(f"relight/name/{place.rank}/{visit}").decode(), store)
        ours.set(f"present/{place.rank}", note)
        return ours
    name, limit = secrets.token_hex(8), settings.timeout()
    ours, deadline = dist.PrefixStore(name, store), time.monotonic() + limit.total_seconds()
    ours.set("present/0", note)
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
