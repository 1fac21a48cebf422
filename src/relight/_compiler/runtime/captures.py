"""A program's launches as one CUDA graph, which the host starts with a single call."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from operator import is_
from typing import Any

import torch
from torch import Tensor

from relight._compiler.runtime.program import Program
from relight._core.runtime.steps import Step, picker, run_steps
from relight._core.state import late_checks, random
from relight._core.system import heap, nested
from relight._core.system.aten_calls import AtenWatcher
from relight._core.types import devices
from relight._core.types.devices import Device
from relight._ops.optim.tensor_lists import copy_all

#: ATen functions that wait for the GPU, though their tags do not say so.
_WAITING = ("linalg_", "_linalg_", "cholesky", "_cholesky", "_ctc_loss", "_cudnn_ctc_loss", "histc", "geqrf")


class Capture:
    """The first steps of a program, captured for certain input tensors. It owns the memory that they write.

    Inputs at the `varying` positions may be other tensors at each call, and are copied. The rest, such as weights, are
    read where they lie.
    """

    def __init__(self, program: Program, count: int, values: list[Any], varying: Collection[int], device: Device):
        self.program, self._rest = program, program.steps[count:]
        free = devices.gpu_memory(device)[0]
        self._pick_fixed = picker([at for at in range(len(values)) if at not in varying])
        self._pick_varying = picker(sorted(varying))
        self._registers = [value.clone() if at in varying else value for at, value in enumerate(values)]
        self._fixed, self._buffers = self._pick_fixed(values), list(self._pick_varying(self._registers))
        self._registers += program.blank
        is_random = any(step.plan.is_random for step in program.steps[:count])
        self._graph = torch.cuda.CUDAGraph()
        with late_checks.collected() as self._checks, _capturing(self._graph, device, is_random):
            run_steps(program.steps[:count], self._registers)
        #: About how many bytes it holds.
        self.size = max(free - devices.gpu_memory(device)[0], program.output_bytes)

    def fits(self, program: Program, values: list[Any]) -> bool:
        """Whether it can stand in for this call."""
        return program is self.program and all(map(is_, self._pick_fixed(values), self._fixed))

    def __call__(self, values: list[Any]) -> list[Tensor]:
        """Run the whole program. The next call overwrites the results."""
        copy_all(self._buffers, self._pick_varying(values))
        self._graph.replay()
        for check, numbers in self._checks:
            late_checks.postpone(check, *[number.clone() for number in numbers])
        registers = self._registers.copy()
        run_steps(self._rest, registers)
        return list(self.program.results(registers))


def rehearse(program: Program, values: list[Any], device: Device) -> tuple[list[Tensor], int, int]:
    """Run a program. Return its results, how many of its first steps can be captured, and their launches."""
    values += program.blank
    watcher, count, launches = _HostWatcher(), 0, 0
    for done, step in enumerate(program.steps, start=1):
        is_watched = count == done - 1 and _stays_on(device, step)
        with watcher if is_watched else contextlib.nullcontext():
            run_steps([step], values)
        if is_watched and not watcher.needs_host:
            count, launches = done, watcher.launches
    return list(program.results(values)), count, launches


def _stays_on(device: Device, step: Step) -> bool:
    specs = step.plan.inputs + step.plan.outputs
    return step.plan.call.op.capturable and all(s.device == device and s.stype == "default" for s in specs)


class _HostWatcher(AtenWatcher):
    """Notices the calls that a graph cannot repeat: those that wait for values, and copies between devices."""

    needs_host, launches = False, 0

    def saw(self, function: Any, arguments: dict[str, Any], result: Any) -> None:
        name = function.overloadpacket.__name__
        inputs, outputs = _tensors_in(arguments), _tensors_in(result)
        is_idle = function.is_view or "empty" in name or name == "_unsafe_view"
        self.launches += not is_idle and all(tensor.numel() for tensor in inputs + outputs)
        if name in ("index", "index_put", "index_put_", "_index_put_impl_"):
            waits = any(index.dtype is torch.bool for index in _tensors_in(arguments["indices"]))
        elif name == "repeat_interleave":
            waits = arguments.get("output_size") is None
        elif name == "lift_fresh" or torch.Tag.data_dependent_output in function.tags:
            waits = any(tensor.is_cuda for tensor in inputs)
        else:
            waits = torch.Tag.dynamic_output_shape in function.tags or name.startswith(_WAITING)
            waits = waits and name != "linalg_vector_norm"
        # Most kernels take a number in main memory as an argument, without a copy.
        moved = [tensor for tensor in inputs if tensor.ndim or name in ("_to_copy", "copy_")]
        self.needs_host |= waits or len({tensor.device for tensor in moved + outputs}) > 1


def _tensors_in(value: Any) -> list[Tensor]:
    return nested.leaves(value, Tensor)


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """CUDA cannot capture its default stream. There is just one other, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, device: Device, is_random: bool) -> Iterator[None]:
    """Record the block's launches without running them."""
    target, pool = device.to_torch(), torch.cuda.graph_pool_handle()
    generators = [random.generator_for(device)] if is_random else []
    # The garbage collector could free an older graph, which CUDA forbids during a capture.
    with devices.capture_lock, heap.without_collection(), torch.cuda.stream(_capture_stream(target)):
        _begin(graph, generators, pool)
        try:
            yield
        finally:
            try:
                graph.capture_end()
            except RuntimeError:
                _recover(target, generators, pool)
                raise


def _begin(graph: torch.cuda.CUDAGraph, generators: Sequence[torch.Generator], pool: Any = None) -> None:
    for generator in generators:
        graph.register_generator_state(generator)
    graph.capture_begin(pool, capture_error_mode="thread_local")  # Other threads may go on using the GPU.


def _recover(target: torch.device, generators: Sequence[torch.Generator], pool: Any) -> None:
    """If CUDA has broken a capture off, PyTorch's allocator and generators believe that it goes on (PyTorch 2.11)."""
    with contextlib.suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(target.index, pool)
    graph = torch.cuda.CUDAGraph()
    _begin(graph, generators)
    torch.zeros(1, device=target)
    graph.capture_end()
