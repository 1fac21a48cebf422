"""The connections between the workers of a job.

A collective call pairs up with whichever one the other workers make next, whatever that is, and sums bytes that have
nothing to do with each other. So each operation begins with a handshake, at which the workers compare what they are
about to do. It runs in main memory, and never waits for a GPU.

A worker may also offer a sum while it goes on computing. A thread makes the same comparison for it, and the sum begins
if all workers make that offer. If any begins a handshake instead, the offer is declined, and the handshake is
repeated. So all calls on the connections have one order, whatever each worker's program does between handshakes.
"""

import contextlib
import ctypes
import hashlib
import itertools
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from multiprocessing.util import Finalize
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from relight._core.system.host import at_fork
from relight._distributed import settings
from relight._distributed.errors import JobError
from relight._distributed.offers import Offer, OfferQueue
from relight._distributed.settings import Place

#: A message up to this size, with its length, takes one round.
_BLOCK_BYTES = 1024
_LENGTH_BYTES = 4
_LEAVING = "exiting"
_OFFERING = "offering a sum"
_FAREWELL = timedelta(seconds=5)
#: An offer may wait for as long as the others take. The time-out begins only when this worker needs the answer.
_NO_LIMIT = timedelta(days=3650)
_POLL = timedelta(seconds=0.1)
_MAIN_MEMORY = torch.device("cpu")


class Group:
    """The workers of a job, as one of them sees them. It lasts until the process ends."""

    def __init__(
        self, store: dist.Store, place: Place, host: str | None = None, on_failure: Callable[[], None] | None = None
    ) -> None:
        """Connect to all the others, listening on `host` if it is given."""
        self.rank, self.size, self.local_rank = place
        #: How many operations the workers have agreed on so far.
        self.operations = 0
        self.store, self._on_failure, self._timeout = store, on_failure, settings.timeout()
        self._process, self._lock = os.getpid(), threading.Lock()
        self._failure: str | None = None
        #: What went wrong with an offer. A worker may end well after that, so only its next handshake fails.
        self._offer_error: BaseException | None = None
        self._offers = OfferQueue(self._negotiate)
        self._has_given_up = False
        self._offered_sums: list[dist.Work] = []
        self._gpu: torch.device | None = None
        self._nccl: Any = None
        self._gloo: Any = _connect(dist.PrefixStore("gloo", store), place, host, self._timeout)
        Finalize(None, self._leave, exitpriority=0)  # Unlike atexit's, it runs in multiprocessing's processes too.
        at_fork(after_in_child=self._disown)

    @contextlib.contextmanager
    def handshake(self, action: str, items: Sequence[str] = (), note: Any = None) -> Iterator[list[Any]]:
        """Check that all workers are doing `action` with the same items, and yield each one's note, which is JSON.

        The calls that follow belong in the block. If the workers disagree, all raise, and the group stays usable.
        """
        self.settle_offers()
        with self._lock:
            if self._failure is not None:
                raise JobError(self._failure)
            try:
                if self._offer_error is not None:
                    raise self._offer_error
                notes = self._agree(action, items, note)
                self.operations += 1
                self._offers.reopen()
                yield notes
            except JobError:
                raise
            except _DepartureError as departure:
                raise JobError(self._fail(self._left_behind(action, departure.rank))) from None
            except dist.DistError as error:
                raise JobError(self._fail(self._lost_contact(action, error))) from None
            except BaseException:
                self._fail(f"worker {self.rank} has left its job, since it was stopped half-way through {action}.")
                raise

    def offer(self, offer: Offer) -> None:
        """Offer a sum, without waiting. Its tensor must be where `post_for` said at an earlier handshake."""
        if os.getpid() == self._process:
            self._offers.put(offer)

    def settle_offers(self) -> None:
        """Wait until each of this worker's offers is accepted or declined."""
        if os.getpid() != self._process:
            raise JobError("a process that was forked from a worker, such as a DataLoader's, is no part of its job.")
        self._wait_for_offers(self._timeout)

    def any(self, action: str, flags: Sequence[bool]) -> list[bool]:
        """Return, for each flag, whether any worker has it set."""
        bits = "".join("01"[flag] for flag in flags)
        with self.handshake(action, [f"{len(flags)} items"], bits) as notes:
            return ["1" in column for column in zip(*notes, strict=True)]

    def barrier(self) -> None:
        """Wait for all the others."""
        with self.handshake("waiting at a barrier"):
            pass

    # For use inside the block of `handshake`. The tensors must be where `post_for` says.

    def post_for(self, device: torch.device) -> torch.device:
        """Return from where a device's tensors are sent: from this worker's GPU by NCCL, or else from main memory."""
        if device.type != "cuda" or not dist.is_nccl_available():
            return _MAIN_MEMORY
        if self._gpu is None:
            owners = self._exchange(str(torch.cuda.get_device_properties(device).uuid))
            self._gpu = device if len(set(owners)) == self.size else _MAIN_MEMORY  # NCCL refuses to share a GPU.
            if self._gpu is device:
                options = dist.ProcessGroupNCCL.Options()
                options._timeout = self._timeout
                self._nccl = dist.ProcessGroupNCCL(dist.PrefixStore("nccl", self.store), self.rank, self.size, options)
        return self._gpu

    def start_sum(self, tensor: Tensor) -> dist.Work:
        """Begin to replace a tensor with its sum over the workers."""
        return self._backend_for(tensor).allreduce(tensor)

    def start_broadcast(self, tensor: Tensor) -> dist.Work:
        """Begin to replace a tensor with the first worker's."""
        return self._backend_for(tensor).broadcast(tensor, 0)

    def finish_offered(self) -> None:
        """Wait for the sums of all accepted offers."""
        finish(*self._offered_sums)
        self._offered_sums = []

    def gather(self, tensor: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """Return every worker's tensor. They differ only in their known lengths."""
        padded = tensor.new_zeros(max(lengths), *tensor.shape[1:])
        padded[: len(tensor)] = tensor
        parts = [torch.empty_like(padded) for _ in lengths]
        if padded.numel():
            finish(self._backend_for(tensor).allgather(parts, padded))
        return [part[:length] for part, length in zip(parts, lengths, strict=True)]

    def _backend_for(self, tensor: Tensor) -> Any:
        return self._nccl if tensor.is_cuda else self._gloo

    def _agree(self, action: str, items: Sequence[str], note: Any) -> list[Any]:
        actions, digests, notes = self._compare(action, items, note)
        while _OFFERING in actions:
            actions, digests, notes = self._compare(action, items, note)
        if len(set(actions)) > 1 or len(set(digests)) > 1:
            raise JobError(_disagreement(actions, self._exchange(list(items))))
        return list(notes)

    def _wait_for_offers(self, limit: timedelta) -> None:
        if not self._offers.drain(limit):
            self._has_given_up = True
            self._offers.drain(limit)

    def _negotiate(self, offer: Offer) -> bool:
        """Begin an offered sum if all workers offer it, and return whether they do. The queue's thread calls this."""
        with self._lock:
            if self._failure is not None or self._offer_error is not None:
                return False
            try:
                actions, digests, _ = self._compare(_OFFERING, offer.items, None, _NO_LIMIT)
                if set(actions) != {_OFFERING} or len(set(digests)) > 1:
                    return False
                self.operations += 1
                self._offered_sums.append((self._nccl if offer.is_on_gpu else self._gloo).allreduce(offer.tensor))
                offer.number = self.operations
            except dist.DistError as error:
                self._offer_error = dist.DistError(str(error))  # Its traceback would keep the connections open.
            except BaseException as error:
                self._offer_error = error
            return self._offer_error is None

    def _compare(
        self, action: str, items: Sequence[str], note: Any, timeout: timedelta | None = None
    ) -> tuple[Sequence[Any], ...]:
        """Return what each worker is doing, a digest of its items, and its note."""
        actions, digests, notes = zip(*self._exchange([action, digest(items), note], timeout), strict=True)
        if _LEAVING in actions:
            raise _DepartureError(actions.index(_LEAVING))
        return actions, digests, notes

    def _exchange(self, message: Any, timeout: timedelta | None = None) -> list[Any]:
        """Return every worker's message."""
        data = _framed(message)
        received = self._gather_bytes(data[:_BLOCK_BYTES], _BLOCK_BYTES, timeout)
        ends = [_LENGTH_BYTES + int.from_bytes(each[:_LENGTH_BYTES]) for each in received]
        if max(ends) > _BLOCK_BYTES:
            received = self._gather_bytes(data, max(ends))
        return [json.loads(each[_LENGTH_BYTES:end]) for each, end in zip(received, ends, strict=True)]

    def _gather_bytes(self, data: bytes, width: int, timeout: timedelta | None = None) -> list[bytes]:
        own = torch.frombuffer(bytearray(data.ljust(width)), dtype=torch.uint8)
        parts = [torch.empty_like(own) for _ in range(self.size)]
        work = self._gloo.allgather(parts, own, timeout or self._timeout)
        while not work.is_completed():
            if self._has_given_up:
                _keep_for_ever((self._gloo, work))  # gloo cannot cancel a call, and waits for it before it closes.
                raise dist.DistError("No answer came.")
            with contextlib.suppress(RuntimeError):
                work.wait(_POLL)
        finish(work)
        return [part.numpy().tobytes() for part in parts]

    def _left_behind(self, action: str, other: int) -> str:
        return (
            f"worker {other} has ended while worker {self.rank} is {action}. If it reported no error, it ran out of "
            "batches: all workers must take the same number of steps."
        )

    def _lost_contact(self, action: str, error: Exception) -> str:
        cause = re.sub(r"^\[\S+\] *|\. This is typically.*|\n.*", "", str(error), flags=re.DOTALL)
        return (
            f"worker {self.rank} of {self.size} lost contact with another worker while {action}. That one has died, "
            f"or has been silent for {settings.described(self._timeout)}. Restart the job from its last checkpoint.\n"
            f"  {cause}"
        )

    def _fail(self, reason: str) -> str:
        """Refuse all later calls, and hang up, which ends the waiting of the others."""
        self._failure, self._gloo, self._offered_sums = reason, None, []
        if self._nccl is not None:
            self._nccl.abort()
        if self._on_failure is not None:
            self._on_failure()
        return reason

    def _leave(self) -> None:
        """Tell workers that expect more of this one, and let the others read what it sent last.

        gloo resets its connections when it closes them, which discards what is still on its way.
        """
        self._wait_for_offers(_FAREWELL)  # A thread that is still inside PyTorch when Python ends can crash it.
        if self._failure is None and self._lock.acquire(blocking=False):
            if self._offer_error is None:
                with contextlib.suppress(RuntimeError):
                    self._gather_bytes(_framed([_LEAVING, "", None]), _BLOCK_BYTES, _FAREWELL)
            if not all(work.is_completed() for work in self._offered_sums):
                _keep_for_ever(
                    (self._gloo, self._offered_sums)
                )  # Closing would wait for workers that may never answer.
            if self._nccl is not None:
                self._nccl.shutdown()
            self._failure, self._gloo = f"worker {self.rank} has left its job, since its process is ending.", None
            del self.store  # A file store removes its file when the last worker drops it.
            self._lock.release()

    def _disown(self) -> None:
        # A forked child must never destroy the connections, for that waits on threads which it did not inherit.
        _keep_for_ever(self)


class _DepartureError(Exception):
    """Another worker has said that its process is ending."""

    def __init__(self, rank: int) -> None:
        self.rank = rank


def digest(items: Sequence[str]) -> str:
    """Return a short text that differs for different lists."""
    return hashlib.blake2b("\n".join(items).encode(errors="replace"), digest_size=8).hexdigest()


def finish(*works: dist.Work) -> None:
    """Wait for calls that were started inside the block of `handshake`."""
    try:
        for work in works:
            work.wait()
    except RuntimeError as error:  # gloo's errors have no class of their own.
        raise dist.DistError(str(error)) from None


def _keep_for_ever(thing: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _connect(store: dist.Store, place: Place, host: str | None, timeout: timedelta) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    if "GLOO_SOCKET_IFNAME" in os.environ or not (host or os.environ.get("DMLC_INTERFACE")):
        return gloo(store, place.rank, place.size, timeout)
    interface, options = os.environ.get("DMLC_INTERFACE"), gloo._Options()
    options._devices = [gloo.create_device(interface=interface) if interface else gloo.create_device(hostname=host)]
    options._timeout = timeout
    return gloo(store, place.rank, place.size, options)


def _framed(message: Any) -> bytes:
    text = json.dumps(message).encode()
    return len(text).to_bytes(_LENGTH_BYTES) + text


def _disagreement(actions: Sequence[str], items: Sequence[list[str]]) -> str:
    """Describe the first difference between what worker 0 and another are doing."""
    other = next(rank for rank, doing in enumerate(zip(actions, items, strict=True)) if doing != (actions[0], items[0]))
    pairs = list(itertools.zip_longest(items[0], items[other], fillvalue="nothing more"))
    first, second = next((pair for pair in pairs if pair[0] != pair[1]), ("", ""))
    return (
        "the workers are out of step. All must make the same calls in the same order, on arrays that are alike.\n"
        f"  worker 0 is {actions[0]}{first and ': '}{first}\n"
        f"  worker {other} is {actions[other]}{second and ': '}{second}"
    )
