"""When a program is worth a CUDA graph, and who may use that graph's memory."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from relight._compiler.runtime.captures import Capture, rehearse
from relight._compiler.runtime.program import Program
from relight._core.runtime import deferred, execution
from relight._core.runtime.array import is_small_part
from relight._core.system.layouts import in_c_order
from relight._core.types import devices
from relight._core.types.devices import Device
from relight._ops.optim.tensor_lists import copy_all

#: Fewer launches cost less than a replay, with its copies in and out.
_MIN_LAUNCHES = 4
#: A capture that was replayed less often than this has not repaid its cost.
_MIN_REPLAYS = 32
#: The share of a GPU's memory that all captures together may hold, beyond those that a program has asked for.
_UNASKED_SHARE = 1 / 16
#: The threads of progress bars and notebooks use no GPU.
_IDLE_PACKAGES = "tqdm", "ipykernel", "IPython"

#: When a graph is captured. A `static` one has asked for memory of its own. By `default` it is only where that is
#: sure to do no harm.
Capturing = Literal["never", "default", "static"]

_unasked: defaultdict[Device, weakref.WeakSet[Capture]] = defaultdict(weakref.WeakSet)


class Replayer:
    """Runs programs for whoever holds its lock, and captures one that comes again and again with the same weights.

    It keeps one capture, so changing shapes do not pile up memory. Each capture that is dropped before it has repaid
    its cost doubles the number of like calls that the next one waits for.
    """

    def __init__(self, device: Device, is_static: bool) -> None:
        self.lock = threading.Lock()
        #: Runs the backward pass of the last call, if that was replayed and so has kept the same tensors as before.
        self.backward: Replayer | None = None
        self._device, self._is_static = device, is_static
        self._capture: Capture | None = None
        self._backward_of_capture: Replayer | None = None
        self._least_patience = 2 if is_static else 3
        self._replays, self._patience = 0, self._least_patience
        self._streak: _Streak | None = None

    def run(self, program: Program, values: list[Any], count: int) -> list[Tensor]:
        """Return a program's results. The first `count` are the caller's own, and the next call may change the rest."""
        self.backward = None
        if execution.interceptors:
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
            self._patience = self._least_patience if self._replays >= _MIN_REPLAYS else 2 * self._patience
        self._capture = self._backward_of_capture = self.backward = None
        self._replays = 0

    def _rehearse(self, program: Program, values: list[Any]) -> tuple[list[Tensor], int]:
        if any(step.plan.is_collective for step in program.steps):
            return program(values), 0
        results, count, launches = rehearse(program, values, self._device)
        return results, count if launches >= _MIN_LAUNCHES else 0

    def _try_to_capture(self, streak: "_Streak", values: list[Any]) -> bool:
        program, count, streak.capturable = streak.program, streak.capturable, 0
        # A write to the copy of an input would be lost.
        if not (streak.varying.isdisjoint(program.written) and self._may_capture(program)):
            return False
        self.forget()
        try:
            capture = Capture(program, count, values, streak.varying, self._device)
        except RuntimeError:  # Nothing has run. If the program itself is at fault, running it will say so.
            return False
        if not self._is_static:
            if capture.size > self._unasked_room():  # Such as for a workspace of cuDNN's.
                return False
            _unasked[self._device].add(capture)
        self._capture, self._backward_of_capture = capture, Replayer(self._device, self._is_static)
        return True

    def _may_capture(self, program: Program) -> bool:
        """A capture's memory serves nothing else. A program that fills much of a GPU does not wait for the host."""
        if 3 * program.output_bytes > devices.gpu_memory(self._device)[0]:
            return False
        return self._is_static or (_has_no_foreign_thread() and program.output_bytes <= self._unasked_room())

    def _unasked_room(self) -> float:
        held = sum(capture.size for capture in _unasked[self._device] if capture is not self._capture)
        return _UNASKED_SHARE * devices.gpu_memory(self._device)[1] - held


def _has_no_foreign_thread() -> bool:
    """During a capture, another library fails if it waits for the GPU or draws from PyTorch's own generator."""
    return all(
        thread is threading.current_thread()
        or thread.name.startswith("relight-")
        or type(thread).__module__.startswith(_IDLE_PACKAGES)
        for thread in threading.enumerate()
    )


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
        is_own = program.private[at] and not is_small_part(results[at])
        results[at] = in_c_order(results[at]) if is_own else deferred.copy_of(results[at])
    return results


class Kept(list[Tensor]):
    """What a forward pass has kept for its backward pass. While it lives, nobody else gets the pass's replayer."""

    __slots__ = ("replayer",)

    def __init__(self, replayer: Replayer | None) -> None:
        self.replayer = replayer

    def __del__(self) -> None:
        if self.replayer is not None:
            self.replayer.lock.release()
