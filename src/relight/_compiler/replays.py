"""When a program is worth a CUDA graph, and who may use that graph's memory."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from relight._compiler.captures import Capture, rehearse
from relight._compiler.program import Program
from relight._core import backlog, devices, profiling
from relight._core.devices import Device
from relight._ops._tensor_lists import copy_all

#: Fewer launches cost less than a replay, with its copies in and out.
_MIN_LAUNCHES = 4
#: A capture that was replayed less often than this has not repaid its cost.
_MIN_REPLAYS = 32


class Replayer:
    """Runs programs for whoever holds its lock, and captures one that comes again and again with the same weights.

    It keeps one capture, so changing shapes do not pile up memory. Each capture that is dropped before it has repaid
    its cost doubles the number of like calls that the next one waits for.
    """

    def __init__(self, device: Device) -> None:
        self.lock = threading.Lock()
        #: Runs the backward pass of the last call, if that was replayed and so has kept the same tensors as before.
        self.backward: Replayer | None = None
        self._device = device
        self._capture: Capture | None = None
        self._backward_of_capture: Replayer | None = None
        self._replays, self._patience = 0, 2
        self._streak: _Streak | None = None

    def run(self, program: Program, values: list[Any], count: int) -> list[Tensor]:
        """Return a program's results. The first `count` are the caller's own, and the next call may change the rest."""
        self.backward = None
        if backlog.tasks or profiling.on_step:
            return own_results(program, program(values), count)
        if not (self._capture and self._capture.fits(program, values)):
            if self._streak is None or self._streak.program is not program:
                self._streak = _Streak(program)
            streak = self._streak
            streak.add(values)
            if streak.length == self._patience:
                results, streak.capturable = self._rehearse(program, values)
                return own_results(program, results, count)
            if not (streak.capturable and self._try_to_capture(streak, values)):
                return own_results(program, program(values), count)
        assert self._capture is not None
        self._streak, self.backward = None, self._backward_of_capture
        self._replays += 1
        results = self._capture(values)
        copies = [torch.empty_like(result, memory_format=torch.contiguous_format) for result in results[:count]]
        copy_all(copies, results[:count])
        return copies + results[count:]

    def forget(self) -> None:
        """Drop the capture. Whoever still holds some of its results can keep them."""
        if self._capture is not None:
            self._patience = 2 if self._replays >= _MIN_REPLAYS else 2 * self._patience
        self._capture = self._backward_of_capture = self.backward = None
        self._replays = 0

    def _rehearse(self, program: Program, values: list[Any]) -> tuple[list[Tensor], int]:
        if any(step.plan.meets for step in program.steps):
            return program(values), 0
        results, count, launches = rehearse(program, values, self._device)
        return results, count if launches >= _MIN_LAUNCHES else 0

    def _try_to_capture(self, streak: "_Streak", values: list[Any]) -> bool:
        program, count, streak.capturable = streak.program, streak.capturable, 0
        # A write to the copy of an input would be lost.
        if not (streak.varying.isdisjoint(program.written) and self._has_room_for(program)):
            return False
        self.forget()
        try:
            self._capture = Capture(program, count, values, streak.varying, self._device)
        except RuntimeError:  # Nothing has run. If the program itself is at fault, running it will say so.
            return False
        self._backward_of_capture = Replayer(self._device)
        return True

    def _has_room_for(self, program: Program) -> bool:
        """A capture's memory serves nothing else. A program that fills much of a GPU does not wait for the host."""
        outputs = (spec for step in program.steps for spec in step.plan.outputs)
        size = sum(spec.size * spec.dtype.numpy.itemsize for spec in outputs)
        return 3 * size <= devices.gpu_memory(self._device)[0]


class _Streak:
    """Successive calls of one program that no capture has served."""

    def __init__(self, program: Program) -> None:
        self.program, self.length = program, 0
        #: The positions of the inputs that have not always been the same tensor.
        self.varying: set[int] = set()
        #: How many steps the next call is to capture.
        self.capturable = 0
        self._first: list[Any] = []

    def add(self, values: list[Any]) -> None:
        """Count a call."""
        if not self.length:
            self._first = [None if value is None else weakref.ref(value) for value in values]
        self.varying.update(at for at, first in enumerate(self._first) if first and first() is not values[at])
        self.length += 1


def take_replayer(replayers: Sequence[Replayer]) -> Replayer | None:
    """Return the first that is free, having taken its lock."""
    for replayer in replayers:
        if replayer.lock.acquire(blocking=False):
            return replayer
    return None


def own_results(program: Program, results: list[Tensor], count: int) -> list[Tensor]:
    """Give each of a program's first `count` results contiguous memory that nothing else uses."""
    for at in range(count):
        results[at] = results[at].contiguous() if program.private[at] else backlog.copy_of(results[at])
    return results


class Kept(list[Tensor]):
    """What a forward pass has kept for its backward pass. While it lives, nobody else gets the pass's replayer."""

    __slots__ = ("replayer",)

    def __init__(self, replayer: Replayer | None) -> None:
        self.replayer = replayer

    def __del__(self) -> None:
        if self.replayer is not None:
            self.replayer.lock.release()
