"""Calls that several devices make together, and the work that has to wait for them.

A program runs one device's whole pass before it begins the next one's. So the first call of a *collective* cannot be
computed: it returns blank tensors, and from then on each kernel that touches their memory is put off in the same way.
When the last device arrives, all of that runs, in order. At any other time `tasks` is empty, and nothing comes here.
"""

import heapq
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.plan import Plan
from relight._core.runtime import execution
from relight._core.runtime.saved_context import save, saved
from relight._core.system.locks import write_lock
from relight._core.types.errors import MXNetError
from relight._core.types.sparse import Sparse, zeros_for
from relight._core.types.specs import Spec

_Memory = Tensor | Sparse
#: Maps each device's inputs to its outputs.
JointKernel = Callable[[list[Sequence[Tensor]]], Sequence[Sequence[Tensor]]]

_TIMEOUT = 120  # The seconds for which a thread waits for the other devices' threads.
_serials = itertools.count()


@dataclass(eq=False)
class _Task:
    """It holds all the tensors that it touches, so no other can come to have one of their addresses."""

    action: Callable[[], object]
    blanks: list[_Memory] = field(default_factory=list)
    #: What it still waits for. A collective that lacks a device waits for itself.
    blockers: set["_Task"] = field(default_factory=set)
    followers: list["_Task"] = field(default_factory=list)
    addresses: set[int] = field(default_factory=set)
    serial: int = field(default_factory=lambda: next(_serials))


@dataclass(eq=False)
class _Collective:
    name: str
    count: int
    kernel: JointKernel
    #: The inputs and the blank outputs of each device that has come.
    members: dict[Hashable, tuple[Sequence[Tensor], list[Any]]] = field(default_factory=dict)

    def hold(self) -> None:
        inputs, blanks = zip(*self.members.values(), strict=True)
        _fill(itertools.chain(*blanks), itertools.chain(*self.kernel(list(inputs))))


#: All that has been put off.
tasks: set[_Task] = set()
#: For each block of memory, the last task that writes it, and those that read it afterwards.
_writers: dict[int, _Task] = {}
_readers: dict[int, set[_Task]] = {}
_incomplete: dict[_Task, _Collective] = {}
_changed = threading.Condition(write_lock)  # Tasks write too, so with a lock of its own threads could deadlock.
_catching_up = False


def join_collective(
    name: str, count: int, kernel: JointKernel, inputs: Sequence[Tensor], state: Sequence[Tensor], outs: Sequence[Spec]
) -> list[Tensor]:
    """Return one device's outputs of a kernel that runs once `count` devices have called under this name.

    A device's second call under a name pairs with the others' second. `state` is the inputs that the kernel changes.
    """
    device, blanks = outs[0].device, [_blank(spec) for spec in outs]
    with _changed:
        is_open = (task for task, each in _incomplete.items() if each.name == name and device not in each.members)
        if (task := next(is_open, None)) is None:
            collective = _Collective(name, count, kernel)
            task = _Task(collective.hold)
            task.blockers.add(task)
            _incomplete[task] = collective
        collective = _incomplete[task]
        collective.members[device] = inputs, blanks
        task.blanks += blanks
        _enter(task, inputs, [*state, *blanks])
        if len(collective.members) == collective.count:
            del _incomplete[task]
            task.blockers.remove(task)
            if not task.blockers:
                _catch_up(task)
    return blanks


class _Deferrer(execution.Interceptor):
    """Puts off a kernel if it must. None overwrites an input, since a task may have yet to read it."""

    rank = 2

    def intercept(self, plan: Plan, node: Any, run: Callable[..., Any], *tensors: _Memory, **into: Any) -> Any:
        state = [tensors[at] for at in plan.writes]
        with _changed:
            if not plan.is_collective and _blockers(tensors, state):
                if plan.is_dynamic:  # Not even the shapes of its outputs can be told.
                    wait_for(tensors)
                else:
                    blanks = [_blank(spec) for spec in plan.outputs]
                    task = _Task(lambda: _fill(blanks, _outputs(plan, run, tensors)), blanks)
                    _enter(task, tensors, state + blanks)
                    return blanks.copy() if plan.many else blanks[0]
        return run(*tensors)


_deferrer = _Deferrer()


def in_turn(action: Callable[[], object], reads: Sequence[_Memory], writes: Sequence[_Memory]) -> None:
    """Do something now, or after the tasks that touch the same memory."""
    if tasks:
        with _changed:
            if _blockers(reads, writes):
                return _enter(_Task(action), reads, writes)
    action()


def copy_of(tensor: Any) -> Any:
    """Return a C-contiguous copy of a tensor, which may be yet to get its values."""
    copy = tensor.clone(memory_format=torch.contiguous_format)
    if tasks:
        in_turn(lambda: copy.copy_(tensor), [tensor], [copy])
    return copy


def is_blank(tensor: _Memory) -> bool:
    """Whether a tensor is yet to get its values."""
    with _changed:
        return bool(tasks and _blockers([tensor], ()))


def wait_for(tensors: Sequence[_Memory] | None = None) -> None:
    """Return once these tensors, or all, have their values. Only a thread that has others beside it can wait."""
    with _changed:
        timeout = 0 if threading.current_thread() is threading.main_thread() else _TIMEOUT
        if _changed.wait_for(lambda: not (tasks if tensors is None else _blockers(tensors, ())), timeout):
            return
        collective = next(iter(_incomplete.values()), None)
        _give_up()
    if collective is None:
        raise MXNetError("the devices wait for each other. All must call their shared layers in the same order.")
    raise MXNetError(
        f"{collective.name} needs {collective.count} devices, but ran on {', '.join(map(str, collective.members))}. "
        "Run it on all of them before you read a result, and give each part of the batch a context of its own."
    )


def _addresses(tensors: Iterable[_Memory]) -> set[int]:
    # A sparse array gets other memory with each write. Empty tensors all have the address 0.
    return {id(each) if isinstance(each, Sparse) else each.untyped_storage().data_ptr() for each in tensors} - {0}


def _blockers(reads: Iterable[_Memory], writes: Iterable[_Memory]) -> set[_Task]:
    if _catching_up:  # A task may itself call operators, as a Python operator does, and its turn has come.
        return set()
    written = _addresses(writes)
    found = {_writers[address] for address in _addresses(reads) | written if address in _writers}
    return found.union(*[_readers.get(address, ()) for address in written])


def _enter(task: _Task, reads: Sequence[_Memory], writes: Sequence[_Memory]) -> None:
    for blocker in _blockers(reads, writes) - task.blockers - {task}:
        task.blockers.add(blocker)
        blocker.followers.append(task)
    for address in _addresses(reads):
        _readers.setdefault(address, set()).add(task)
    for address in _addresses(writes):
        _writers[address] = task
        _readers.pop(address, None)
    task.addresses |= _addresses([*reads, *writes])
    if not tasks:
        execution.install(_deferrer)
    tasks.add(task)


def _catch_up(first: _Task) -> None:
    """Run a task, and then all that no longer wait for anything, the oldest first."""
    global _catching_up
    ready, _catching_up = [(first.serial, first)], True
    try:
        while ready:
            _, task = heapq.heappop(ready)
            task.action()
            tasks.remove(task)
            for address in task.addresses:
                if _writers.get(address) is task:
                    del _writers[address]
                _readers.get(address, set()).discard(task)
                if not _readers.get(address):
                    _readers.pop(address, None)
            for follower in task.followers:
                follower.blockers.remove(task)
                if not follower.blockers:
                    heapq.heappush(ready, (follower.serial, follower))
            task.followers.clear()
    except BaseException:
        _give_up()
        raise
    finally:
        _catching_up = False
        execution.install(_deferrer, bool(tasks))
        _changed.notify_all()


def _give_up() -> None:
    """Forget all tasks. What they would have computed becomes NaN, so that it is not taken for a result."""
    for task in tasks:
        for blank in task.blanks:
            if isinstance(blank, Tensor):
                blank.fill_(torch.nan if blank.is_floating_point() else 0)
        task.blockers.clear()
    for table in tasks, _writers, _readers, _incomplete:
        table.clear()
    execution.install(_deferrer, False)
    _changed.notify_all()


def _blank(spec: Spec) -> Any:
    if spec.stype != "default":
        return zeros_for(spec)
    return torch.empty(spec.shape, dtype=spec.dtype.torch, device=spec.device.to_torch())


def _outputs(plan: Plan, run: Callable[..., Any], tensors: Sequence[_Memory]) -> Sequence[_Memory]:
    try:
        return run(*tensors) if plan.many else [run(*tensors)]
    except MXNetError as error:
        raise plan.explain(error) from None


def _fill(blanks: Iterable[Any], results: Iterable[Any]) -> None:
    for blank, result in zip(blanks, results, strict=True):
        blank.copy_(result)
        if (value := saved(result)) is not None:
            save(blank, value)
