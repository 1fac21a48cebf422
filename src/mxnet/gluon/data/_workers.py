"""The pools that load batches in the background. They have the `apply_async` and `terminate` of `multiprocessing`.

`multiprocessing.Pool` itself would not do for processes: it waits forever for the task of a worker that
died, and its workers share locks that a dying one can take with it. Here each worker has a pipe of its own.
"""

import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import random
import signal
import socket
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, NoReturn

import numpy as np

import mxnet.random
from mxnet.base import MXNetError
from mxnet.context import cpu
from mxnet.gluon.data._transport import Message, Pipe, Spool
from mxnet.util import is_np_array, is_np_shape, set_np
from relight._engine import devices, host, process
from relight._engine import random as _streams
from relight._engine.operators import opencv

_SPAWNING = "On this system a DataLoader's workers are new processes, which import the script again."
_THREADS = "With thread_pool=True they are threads instead."


class Threads:
    """Worker threads, which stop when this object is dropped."""

    def __init__(self, count: int) -> None:
        from multiprocessing.pool import ThreadPool

        pool = ThreadPool(count, set_np, [is_np_shape() or is_np_array(), is_np_array()])
        self.apply_async = pool.apply_async
        self.terminate = weakref.finalize(self, _in_this_process(pool.terminate))


class Processes:
    """Worker processes, which take tasks in turn and stop when this object is dropped.

    Each of them runs `prepare` first. Where they are forked, it need not be picklable.
    """

    def __init__(self, count: int, prepare: Callable[[], None]) -> None:
        workers: list[_Worker] = []
        self.terminate = weakref.finalize(self, _in_this_process(lambda: _stop(workers)))
        method = host.start_method()
        # Drawing the seeds lets `mx.random.seed` fix what the workers do, while no two of them are alike.
        seeds = [_streams.new_seed() for _ in range(count)]
        try:
            if method == "fork":
                workers.extend(_Worker(method, seed, prepare) for seed in seeds)
            else:
                # As an argument, a large data set would start them one by one, and hang if one died before reading it.
                pickled = _pickled(prepare)
                catch_up = partial(_catch_up, is_np_shape() or is_np_array(), is_np_array())
                workers.extend(_Worker(method, seed, catch_up) for seed in seeds)
                for answer in [worker.ask_once_started(_run_pickled, [pickled]) for worker in workers]:
                    answer.get()
        except BaseException:
            self.terminate()
            raise
        self._turns = itertools.cycle(workers)

    def apply_async(self, function: Callable[..., Any], args: Sequence[Any]) -> "_Answer":
        """Give the next worker a task."""
        return next(self._turns).ask(function, args)


def _pickled(prepare: Callable[[], None]) -> bytes:
    """A spawned worker finds functions by name, in the script too. Lambdas, and those of a notebook, travel whole."""
    import cloudpickle  # type: ignore[import-untyped]

    if hasattr(sys.modules["__main__"], "__file__"):
        with contextlib.suppress(Exception):
            return pickle.dumps(prepare, 5)
    try:
        return cloudpickle.dumps(prepare)
    except Exception as error:
        error.add_note(f"{_SPAWNING} So the data set and batchify_fn must be picklable. {_THREADS}")
        raise


def _run_pickled(pickled: bytes) -> None:
    pickle.loads(pickled)()


def _catch_up(np_shape: bool, np_array: bool) -> None:
    """Make a spawned worker like a forked one."""
    set_np(np_shape, np_array)
    process.use_one_thread()


def _in_this_process(action: Callable[[], None]) -> Callable[[], None]:
    """Guard a finalizer. A forked child has a copy of every pool, but the workers are not its own."""
    owner = os.getpid()
    return lambda: action() if os.getpid() == owner else None


def _stop(workers: list["_Worker"]) -> None:
    for worker in workers:
        worker.process.kill()  # They own nothing, and may have inherited a handler that ignores a gentler signal.
    for worker in workers:
        worker.process.join()
        worker.pipe.close()
        worker.spool.close()


class WorkerLostError(MXNetError):
    """A worker process ended while it was needed."""


class _Answer:
    """The outcome of a task."""

    def __init__(self, worker: "_Worker") -> None:
        self._worker = worker
        self.parcel: tuple[bytes, list[Any]] | None = None

    def get(self, timeout: float | None = None) -> Any:
        """Return the task's result, or raise its exception.

        A timeout or an interrupt can leave half of a message in the pipe, so the pool must then be terminated.
        """
        with self._worker.lock:
            while self.parcel is None:
                self._worker.receive(timeout)
        succeeded, outcome = pickle.loads(self.parcel[0], buffers=self.parcel[1])
        if not succeeded:
            raise outcome
        return outcome


class _Worker:
    """The parent's side of one process, which answers in the order in which it was asked."""

    def __init__(self, method: str, seed: int, prepare: Callable[[], None]) -> None:
        self.pipe, far_end = map(Pipe, socket.socketpair())
        self.spool, self.lock = Spool(method == "fork"), threading.Lock()
        # The references are weak, so that the batches of an epoch that was left early are dropped as they arrive.
        self._waiting: deque[tuple[weakref.ref[_Answer], int]] = deque()
        context: Any = multiprocessing.get_context(method)
        inherited = self.pipe if method == "fork" else None
        self.process = context.Process(target=_serve, args=(far_end, inherited, self.spool, seed, prepare), daemon=True)
        with contextlib.closing(far_end), host.holding_interrupts():
            self.process.start()

    def ask_once_started(self, function: Callable[..., Any], args: Sequence[Any]) -> _Answer:
        """Until a spawned worker has taken its end of the pipe over, that would not break if the worker died."""
        ready = multiprocessing.connection.wait([self.pipe.end, self.process.sentinel])
        if self.process.sentinel in ready or not self._greets():
            advice = "So a script must do its work under `if __name__ == '__main__':`."
            raise WorkerLostError(f"a DataLoader worker could not start. {_SPAWNING} {advice} {_THREADS}")
        return self.ask(function, args)

    def _greets(self) -> bool:
        try:
            return self.pipe.receive() == b""
        except OSError:
            return False

    def ask(self, function: Callable[..., Any], args: Sequence[Any]) -> _Answer:
        answer, task = _Answer(self), pickle.dumps((function, args))
        # If the worker is gone, that is reported when the answer is wanted, after the batches before it.
        with self.lock, contextlib.suppress(OSError):
            slot = min(set(range(len(self._waiting) + 1)).difference(slot for _, slot in self._waiting))
            self._waiting.append((weakref.ref(answer), slot))
            self.pipe.send(slot.to_bytes(8) + task)
        return answer

    def receive(self, timeout: float | None) -> None:
        try:
            message = self.pipe.receive(timeout)
        except TimeoutError:
            raise multiprocessing.TimeoutError from None
        except OSError:
            raise WorkerLostError(f"DataLoader worker {self.process.pid} {self._fate()}") from None
        reference, slot = self._waiting.popleft()
        if answer := reference():
            answer.parcel = self.spool.collect(message, slot)

    def _fate(self) -> str:
        self.process.join(1)
        code = self.process.exitcode
        if code is None or code >= 0:
            return f"ended with exit code {code} before its work was done. Use num_workers=0 to see why."
        return f"was ended by signal {-code} ({signal.strsignal(-code)}). It may have crashed, or run out of memory."


def _serve(pipe: Pipe, parents_end: Pipe | None, spool: Spool, seed: int, prepare: Callable[[], None]) -> NoReturn:
    """Be a worker. Threads tend the pipe, so that work goes on while the parent is not reading."""
    host.ignore_interrupts()  # Ctrl-C reaches the whole group, and is for the parent to handle.
    if parents_end is None:
        pipe.send(b"")  # The greeting of a spawned worker.
    else:
        parents_end.close()
    devices.stop_sharing()  # Batches travel through the spool, and must not depend on room in /dev/shm.
    mxnet.random.seed(seed)
    # NumPy and Python share an algorithm, so they would draw the same numbers from the same seed.
    np.random.seed([*divmod(seed, 2**32), 0])
    random.seed(seed)
    if threads := process.whole_number("MXNET_MP_OPENCV_NUM_THREADS"):
        opencv().setNumThreads(threads)
    prepare()
    tasks: SimpleQueue[Message] = SimpleQueue()
    answers: SimpleQueue[Message] = SimpleQueue()
    for ends in (pipe.receive, tasks.put), (answers.get, pipe.send):
        threading.Thread(target=_relay, args=ends, name="relight-relay", daemon=True).start()
    with cpu():  # The inherited default may be a GPU, which a forked process cannot use.
        while True:
            answers.put(_perform(tasks.get(), spool))


def _relay(take: Callable[[], Message], give: Callable[[Message], None]) -> NoReturn:
    try:
        while True:
            give(take())
    finally:
        os._exit(1)  # The pipe is broken. However the parent ended, this worker does not outlive it.


def _perform(task: Message, spool: Spool) -> bytes:
    slot = int.from_bytes(task[:8])
    try:
        function, args = pickle.loads(task[8:])
        return spool.pack((True, function(*args)), slot)
    except Exception as error:
        story = f"In DataLoader worker {os.getpid()}:\n{traceback.format_exc()}"
        try:
            copy = pickle.loads(pickle.dumps(error))
            copy.add_note(story)
            return spool.pack((False, copy), slot)
        except Exception:  # Not every exception survives pickling.
            return spool.pack((False, MXNetError(story)), slot)
