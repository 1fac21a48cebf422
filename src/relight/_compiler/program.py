"""A typed graph, flattened into a list of kernel calls."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from relight._compiler.memory import MemoryPlan
from relight._core import profiling
from relight._core.plan import KERNEL_ERRORS
from relight._graph.graph import Entry, Graph, Node


class _Step(NamedTuple):
    """One kernel call. The numbers are registers."""

    run: Callable[..., Any]
    reads: tuple[int, ...]
    writes: int | slice
    into: int | None
    frees: tuple[int, ...]
    node: Node


class Program:
    """Computes a graph's heads from tensors. It keeps no values between calls, so threads can share it."""

    def __init__(self, graph: Graph, inputs: Sequence[Node]) -> None:
        """`inputs` include all of the graph's variables, and give the order of a call's arguments."""
        memory = MemoryPlan(graph)
        registers = {Entry(variable): position for position, variable in enumerate(inputs)}
        self._steps = []
        for node in graph.nodes:
            if node.plan is None:
                continue
            first = len(registers)
            registers.update((entry, first + entry.index) for entry in node.outputs)
            reused = memory.reusable_input(node)
            step = _Step(
                node.plan.run,
                reads=tuple(registers[entry] for entry in node.inputs),
                writes=slice(first, len(registers)) if node.plan.many else first,
                into=None if reused is None else registers[reused],
                frees=tuple(registers[entry] for entry in memory.dying_at(node)),
                node=node,
            )
            self._steps.append(step)
        self._blank = [None] * (len(registers) - len(inputs))
        self._heads = [registers[head] for head in graph.heads]
        #: For each result, whether it can be given to a user without a copy.
        self.private = memory.private_heads()

    def __call__(self, values: list[Any]) -> list[Tensor]:
        """Run the program on a list of tensors, which it uses up. Results may be in any memory layout."""
        values += self._blank
        read = values.__getitem__
        steps = self._steps if profiling.on_step is None else self._timed_steps(profiling.on_step)
        for run, reads, writes, into, frees, node in steps:
            try:
                values[writes] = run(*map(read, reads)) if into is None else run(*map(read, reads), into=values[into])
            except KERNEL_ERRORS as error:
                assert node.plan is not None
                raise node.plan.explain(error, node.name) from error.__cause__
            for register in frees:
                values[register] = None
        return [values[register] for register in self._heads]

    def _timed_steps(self, listener: profiling.Listener) -> list[_Step]:
        return [step._replace(run=profiling.timed(step.node.plan, listener)) for step in self._steps if step.node.plan]
