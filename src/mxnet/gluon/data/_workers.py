"""The pools that load batches in the background. They have the `apply_async` and `terminate` of `multiprocessing`.

`multiprocessing.Pool` itself would not do for processes: it waits forever for the task of a worker that
died, and its workers share locks that a dying one can take with it. Here each worker has a pipe of its own.
"""

import contextlib
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import socket
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NoReturn

import numpy as np

import mxnet.random
from mxnet import ndarray as nd
from mxnet.base import MXNetError
from mxnet.context import cpu
from mxnet.util import is_np_shape, set_np_shape

_Message = bytes | bytearray


class Threads:
    """Worker threads, which stop when this object is dropped."""

    def __init__(self, count: int) -> None:
        from multiprocessing.pool import ThreadPool

        pool = ThreadPool(count, set_np_shape, [is_np_shape()])
        self.apply_async = pool.apply_async
        self.terminate = weakref.finalize(self, _in_this_process(pool.terminate))


class Processes:
    """Worker processes, which take tasks in turn and stop when this object is dropped.

    They are forked, so `prepare`, which each of them runs first, need not be picklable.
    """

    def __init__(self, count: int, prepare: Callable[[], None]) -> None:
        workers: list[_Worker] = []
        self.terminate = weakref.finalize(self, _in_this_process(lambda: _stop(workers)))
        # Drawing the seeds lets `mx.random.seed` fix what the workers do, while no two of them are alike.
        for seed in nd.random.randint(0, 2**62, count, "int64", cpu()).asnumpy().tolist():
            workers.append(_Worker(seed, prepare))
        self._turns = itertools.cycle(workers)

    def apply_async(self, function: Callable[..., Any], args: Sequence[Any]) -> "_Answer":
        """Give the next worker a task."""
        return next(self._turns).ask(function, args)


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


class WorkerLostError(MXNetError):
    """A worker process ended while it was needed."""


class _Pipe:
    """One end of a two-way channel. It reads a message straight into place, which `multiprocessing.Pipe` does not."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self.close = end, end.close
        end.settimeout(None)

    def send(self, message: _Message) -> None:
        self._end.sendall(len(message).to_bytes(8))
        self._end.sendall(message)

    def receive(self, timeout: float | None = None) -> _Message:
        self._end.settimeout(timeout)
        return self._read(int.from_bytes(self._read(8)))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self._end.recv_into(rest)):
                raise ConnectionError("the other end is closed.")
            rest = rest[count:]
        return data


class _Answer:
    """The outcome of a task."""

    def __init__(self, worker: "_Worker") -> None:
        self._worker = worker
        self.message: _Message | None = None

    def get(self, timeout: float | None = None) -> Any:
        """Return the task's result, or raise its exception.

        A timeout or an interrupt can leave half of a message in the pipe, so the pool must then be terminated.
        """
        with self._worker.lock:
            while self.message is None:
                self._worker.receive(timeout)
        succeeded, outcome = pickle.loads(self.message)
        if not succeeded:
            raise outcome
        return outcome


class _Worker:
    """The parent's side of one process, which answers in the order in which it was asked."""

    def __init__(self, seed: int, prepare: Callable[[], None]) -> None:
        self.pipe, far_end = map(_Pipe, socket.socketpair())
        self.lock = threading.Lock()
        # The references are weak, so that the batches of an epoch that was left early are dropped as they arrive.
        self._waiting: deque[weakref.ref[_Answer]] = deque()
        context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
        self.process = context.Process(target=_serve, args=(far_end, self.pipe, seed, prepare), daemon=True)
        with contextlib.closing(far_end):
            self.process.start()

    def ask(self, function: Callable[..., Any], args: Sequence[Any]) -> _Answer:
        answer, task = _Answer(self), pickle.dumps((function, args))
        # If the worker is gone, that is reported when the answer is wanted, after the batches before it.
        with self.lock, contextlib.suppress(OSError):
            self._waiting.append(weakref.ref(answer))
            self.pipe.send(task)
        return answer

    def receive(self, timeout: float | None) -> None:
        try:
            message = self.pipe.receive(timeout)
        except TimeoutError:
            raise multiprocessing.TimeoutError from None
        except OSError:
            raise WorkerLostError(f"DataLoader worker {self.process.pid} {self._fate()}") from None
        if answer := self._waiting.popleft()():
            answer.message = message

    def _fate(self) -> str:
        self.process.join(1)
        code = self.process.exitcode
        if code is None or code >= 0:
            return f"ended with exit code {code} before its work was done. Use num_workers=0 to see why."
        return f"was ended by signal {-code} ({signal.strsignal(-code)}). It may have crashed, or run out of memory."


def _serve(pipe: _Pipe, parents_end: _Pipe, seed: int, prepare: Callable[[], None]) -> NoReturn:
    """Be a worker. Threads tend the pipe, so that work goes on while the parent is not reading."""
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is for the parent to handle.
    mxnet.random.seed(seed)
    # NumPy and Python share an algorithm, so they would draw the same numbers from the same seed.
    np.random.seed([*divmod(seed, 2**32), 0])
    random.seed(seed)
    prepare()
    tasks: SimpleQueue[_Message] = SimpleQueue()
    answers: SimpleQueue[_Message] = SimpleQueue()
    for ends in (pipe.receive, tasks.put), (answers.get, pipe.send):
        threading.Thread(target=_relay, args=ends, daemon=True).start()
    with cpu():  # The inherited default may be a GPU, which a forked process cannot use.
        while True:
            answers.put(_perform(tasks.get()))


def _relay(take: Callable[[], _Message], give: Callable[[_Message], None]) -> NoReturn:
    try:
        while True:
            give(take())
    finally:
        os._exit(1)  # The pipe is broken. However the parent ended, this worker does not outlive it.


def _perform(task: _Message) -> bytes:
    try:
        function, args = pickle.loads(task)
        return pickle.dumps((True, function(*args)), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        story = f"In DataLoader worker {os.getpid()}:\n{traceback.format_exc()}"
        try:
            copy = pickle.loads(pickle.dumps(error))
            copy.add_note(story)
            return pickle.dumps((False, copy))
        except Exception:  # Not every exception survives pickling.
            return pickle.dumps((False, MXNetError(story)))
