"""The three roles that MXNet's launchers start.

The scheduler hosts the rendezvous. Servers have nothing to do, since the workers sum among themselves, but they stay
as long as the job does, because some launchers end it when any process exits.

Each worker and server holds a lifeline to the scheduler: a connection that carries a greeting, and perhaps word of a
failure. The system closes it however a process ends, so nobody is left waiting for one that was killed. A machine that
vanishes closes nothing, so the system also probes an idle lifeline.
"""

import contextlib
import ipaddress
import math
import os
import selectors
import socket
import time
from collections import Counter

import torch.distributed as dist

from relight._core.system.host import at_fork
from relight._distributed import settings
from relight._distributed.deadline import in_time
from relight._distributed.errors import JobError
from relight._distributed.settings import Address, Place

_WORKER, _SERVER, _FAILURE = b"w", b"s", b"f"
#: How many probes of a lifeline may go unanswered, and the longest time that Linux accepts between two.
_PROBES, _MAX_PROBE_SECONDS = 5, 32767
#: How long the scheduler of a job that is over stays for workers that have yet to notice, and for late servers.
_GRACE_SECONDS = 30


class Worker:
    """A worker's tie to its scheduler."""

    def __init__(self) -> None:
        size = settings.integer("DMLC_NUM_WORKER", 1)
        chosen = settings.integer("DMLC_WORKER_ID", 0, size - 1, default=-1)
        self.store = _scheduler_store()
        if (expected := int(self.store.get("workers"))) != size:
            raise JobError(f"DMLC_NUM_WORKER is {size} for this worker, but {expected} for its scheduler.")
        rank = self.store.add("arrivals", 1) - 1 if chosen < 0 else chosen
        if rank >= size or self.store.add(f"claims/{rank}", 1) > 1:
            raise JobError(f"more than {size} workers were started, or two have the same DMLC_WORKER_ID.")
        self.place = Place(rank, size, self.store.add(f"machines/{socket.gethostname()}", 1) - 1)
        self._lifeline = _lifeline(self.store, _WORKER).detach()  # A bare descriptor is left open until the very end.
        at_fork(after_in_child=self._let_go)

    def report_failure(self) -> None:
        """Have the scheduler end the job when this process ends, without waiting for workers that hang."""
        with contextlib.suppress(OSError):  # Unlike a call to the store, this never waits for an answer.
            line = socket.socket(fileno=self._lifeline)
            try:
                line.send(_FAILURE)
            finally:
                line.detach()

    def _let_go(self) -> None:
        if self._lifeline >= 0:
            os.close(self._lifeline)
            self._lifeline = -1


def serve() -> None:
    """Be a server: return when the scheduler has gone."""
    address, limit = settings.scheduler_address(), settings.described(settings.timeout())
    failure = f"this server could not reach its scheduler at {address}"
    with in_time(failure, lambda: _lifeline(_scheduler_store(), _SERVER)) as lifeline:
        if _receive(lifeline) is None:
            raise JobError(f"this server lost contact with its scheduler at {address}: it was silent for {limit}.")


def schedule() -> None:
    """Be the scheduler: return when all workers have ended, and raise if they could not finish together."""
    address, limit = settings.scheduler_address(), settings.timeout()
    workers, servers = settings.integer("DMLC_NUM_WORKER", 1), settings.integer("DMLC_NUM_SERVER", 0, default=0)
    store = dist.TCPStore(
        *address, is_master=True, wait_for_workers=False, master_listen_fd=_listen(address).detach(), timeout=limit
    )
    with contextlib.closing(_Lifelines(_listen(address._replace(port=0)))) as lifelines:
        store.set("workers", str(workers))
        store.set("lifelines", str(lifelines.port))
        deadline = time.monotonic() + limit.total_seconds()
        while (count := lifelines.joined[_WORKER]) < workers:
            if lifelines.ended[_WORKER]:
                raise JobError(f"a worker ended before all {workers} had joined.")
            if not lifelines.watch(deadline):
                raise JobError(f"only {count} of {workers} workers joined within {settings.described(limit)}.")
        while lifelines.ended[_WORKER] < workers and not (lifelines.ended[_WORKER] and lifelines.has_failed):
            lifelines.watch(None)
        deadline = time.monotonic() + min(_GRACE_SECONDS, limit.total_seconds())
        while lifelines.ended[_WORKER] < workers or lifelines.joined[_SERVER] < servers:
            if not lifelines.watch(deadline):
                break
    if lifelines.vanished:
        raise JobError(
            f"the job has failed, because the scheduler lost contact with a worker at {lifelines.vanished[0]}: "
            f"it was silent for {settings.described(limit)}."
        )
    if lifelines.has_failed:
        raise JobError("the job has failed, because its workers lost contact. Their errors say more.")


class _Lifelines:
    """The scheduler's ends of the lifelines. It counts, by role, how many have been opened and closed."""

    def __init__(self, listener: socket.socket) -> None:
        self.port = listener.getsockname()[1]
        self.joined: Counter[bytes] = Counter()
        self.ended: Counter[bytes] = Counter()
        self.has_failed = False
        #: The addresses of the workers whose machines stopped answering.
        self.vanished: list[str] = []
        self._listener, self._selector = listener, selectors.DefaultSelector()
        self._roles: dict[socket.socket, bytes] = {}
        self._selector.register(listener, selectors.EVENT_READ)

    def watch(self, deadline: float | None) -> bool:
        """Wait for something to happen, and return whether it did in time."""
        events = self._selector.select(None if deadline is None else deadline - time.monotonic())
        for key, _ in events:
            assert isinstance(key.fileobj, socket.socket)
            if key.fileobj is self._listener:
                line, (host, *_) = self._listener.accept()
                self._selector.register(_kept_alive(line), selectors.EVENT_READ, host)
            else:
                self._read(key.fileobj, key.data)
        return bool(events)

    def close(self) -> None:
        """Hang up on all, which ends the servers."""
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()  # type: ignore[union-attr]
        self._selector.close()

    def _read(self, line: socket.socket, host: str) -> None:
        message = _receive(line)
        if message and line in self._roles:
            self.has_failed |= message == _FAILURE
        elif message:
            self.joined[self._roles.setdefault(line, message)] += 1
            with contextlib.suppress(OSError):
                line.sendall(message)
        else:
            role = self._roles.pop(line, b"")
            if message is None and role == _WORKER:
                self.has_failed = True
                self.vanished.append(host)
            self.ended[role] += 1
            self._selector.unregister(line)
            line.close()


def _receive(line: socket.socket) -> bytes | None:
    """Return the next byte. There is none if the other process has ended, and `None` if its machine is silent."""
    try:
        return line.recv(1)
    except ConnectionError:
        return b""
    except OSError:
        return None


def _scheduler_store() -> dist.Store:
    return dist.TCPStore(*settings.scheduler_address(), is_master=False, timeout=settings.timeout())


def _lifeline(store: dist.Store, role: bytes) -> socket.socket:
    address = settings.scheduler_address()._replace(port=int(store.get("lifelines")))
    line = socket.create_connection(address, settings.timeout().total_seconds())
    line.sendall(role)
    line.recv(1)  # The echo says that this process has been counted.
    line.settimeout(None)
    return _kept_alive(line)


def _kept_alive(line: socket.socket) -> socket.socket:
    """Have the system break a connection whose other end has been silent for the time-out, and not for two hours."""
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    seconds = min(math.ceil(settings.timeout().total_seconds() / (_PROBES + 1)), _MAX_PROBE_SECONDS)
    idle = "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE"  # The second is macOS's name.
    for name, value in (idle, seconds), ("TCP_KEEPINTVL", seconds), ("TCP_KEEPCNT", _PROBES):
        line.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return line


def _listen(address: Address) -> socket.socket:
    """Listen on all interfaces, since the address may be a proxy's, unless it says that the job is on one machine."""
    try:
        host = ipaddress.ip_address("127.0.0.1" if address.host == "localhost" else address.host)
    except ValueError:
        host = ipaddress.ip_address("0.0.0.0")
    family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(host) if host.is_loopback else "", address.port), family=family)
    except OSError as error:
        raise JobError(f"the scheduler cannot listen at {address}: {error.strerror}.") from None
