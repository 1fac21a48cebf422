"""How a worker's results reach its parent: a small pickle through a pipe, and the large arrays through a spool."""

import io
import os
import pickle
import socket
from typing import Any

import numpy as np

from mxnet.ndarray import NDArray
from mxnet.numpy import ndarray
from relight._engine import Array, Device, host

Message = bytes | bytearray

_LEAST_SPOOLED = 1 << 14
_SLOT_BYTES = 1 << 36  # The file is sparse, so only what is written takes memory.
_LEAST_SLOTS = 16


class Pipe:
    """One end of a two-way channel. It reads a message straight into place, which `multiprocessing.Pipe` does not."""

    def __init__(self, end: socket.socket) -> None:
        self.end = end
        end.settimeout(None)

    def close(self) -> None:
        """Close this process's copy of the end."""
        self.end.close()

    def send(self, message: Message) -> None:
        """Send a message, waiting for room if need be."""
        self.end.sendall(len(message).to_bytes(8))
        self.end.sendall(message)

    def receive(self, timeout: float | None = None) -> Message:
        """Wait for the next message."""
        self.end.settimeout(timeout)
        return self._read(int.from_bytes(self._read(8)))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            if not (count := self.end.recv_into(rest)):
                raise ConnectionError("the other end is closed.")
            rest = rest[count:]
        return data


def _array(kind: type[NDArray], values: Any, device: Device) -> NDArray:
    return kind(Array.adopt_numpy(values, device))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle a dense array as a NumPy view, whose memory the pickler can then leave out."""
        if type(value) in (NDArray, ndarray) and not (device := value.handle.spec.device).is_gpu:
            return _array, (type(value), value.handle.numpy_view(), device)
        return NotImplemented


class Spool:
    """A nameless file in memory, with a slot for each task under way.

    A worker fills a slot without waiting for its parent, and later tasks reuse the pages. Unlike shared
    memory, it needs no room in /dev/shm, leaves nothing behind, and is not tied to how long a batch is kept.
    A limit on the size of files holds for this one too. What does not fit under that goes through the pipe, as does
    everything from a worker that is not forked.
    """

    def __init__(self, is_forked: bool) -> None:
        self._file: Any
        self._file, self._limit = (is_forked and host.memory_file()) or (None, 0)
        self._slot_bytes = min(_SLOT_BYTES, self._limit // _LEAST_SLOTS)

    def close(self) -> None:
        """Give the memory back."""
        if self._file is not None:
            self._file.close()

    def pack(self, value: Any, slot: int) -> bytes:
        """Write a value's large arrays to a slot, and return a message with the rest."""
        stream, sizes = io.BytesIO(), list[int]()
        end = slot * self._slot_bytes
        stop = min(end + self._slot_bytes, self._limit)

        def is_kept_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            nonlocal end
            rest = buffer.raw()
            if len(rest) < _LEAST_SPOOLED or end + len(rest) > stop:
                return True
            sizes.append(len(rest))
            while rest:
                count = os.pwrite(self._file.fileno(), rest, end)
                rest, end = rest[count:], end + count
            return False

        _Pickler(stream, 5, buffer_callback=is_kept_in_pickle).dump(value)
        return pickle.dumps((stream.getvalue(), sizes))

    def collect(self, message: Message, slot: int) -> tuple[bytes, list[Any]]:
        """Empty a slot. Return a pickle and the buffers that it left out."""
        pickled, sizes = pickle.loads(message)
        buffers, start = [np.empty(size, np.uint8) for size in sizes], slot * self._slot_bytes
        for rest in (buffer.data for buffer in buffers):
            while rest:
                count = os.preadv(self._file.fileno(), [rest], start)
                rest, start = rest[count:], start + count
        return pickled, buffers
