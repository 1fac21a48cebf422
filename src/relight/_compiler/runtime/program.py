"""A typed graph, flattened into a list of kernel calls."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from relight._compiler.runtime.memory import MemoryPlan
from relight._compiler.runtime.templates import Replannable
from relight._core.runtime.steps import Step, picker, run_steps
from relight._core.system import heap
from relight._core.system.caching import cached_property
from relight._core.system.settings import applied, within
from relight._graph.graph import Graph, Node


class Program(Replannable):
    """Computes a graph's outputs from tensors. It keeps no values between calls, so threads can share it."""

    planned = ("_plans",)

    def __init__(self, graph: Graph, inputs: Sequence[Node]) -> None:
        """`inputs` include all of the graph's variables, and give the order of a call's arguments."""
        memory = MemoryPlan(graph)
        registers = {variable.output(): position for position, variable in enumerate(inputs)}
        self._steps: list[Step] = []
        #: The registers that the steps change in place.
        self.written: set[int] = set()
        steps_until: dict[Node, int] = {}
        for node in graph.nodes:
            if node.plan is None:
                continue
            first = len(registers)
            registers.update((entry, first + entry.index) for entry in node.outputs)
            reused = memory.reusable_input(node)
            reads = [registers[entry] for entry in node.inputs]
            frees = [registers[entry] for entry in memory.dying_at(node)]
            into = None if reused is None else registers[reused]
            self._steps.append(Step.of(node.plan, reads, first, frees, into, node))
            self.written.update(reads[at] for at in node.plan.writes)
            steps_until[node] = len(self._steps)
        self._plans = [step.plan for step in self._steps]
        #: The registers after the inputs, before any step has run.
        self.blank = [None] * (len(registers) - len(inputs))
        #: Picks the results from the registers.
        self.results = picker([registers[output] for output in graph.outputs])
        #: For each result, in the order in which they are computed: the steps that it takes, its position and register.
        self._schedule = sorted(
            (steps_until.get(output.node, 0), position, registers[output])
            for position, output in enumerate(graph.outputs)
        )
        #: For each result, whether it can be given to a user without a copy.
        self.private = memory.private_outputs()

    @cached_property
    def steps(self) -> list[Step]:
        """The kernel calls. The first look at them chooses the kernels."""
        return [
            Step(plan, read, writes, frees, None if into is None or not plan.kernel.takes_into else into, node)
            for plan, (_, read, writes, frees, into, node) in zip(self._plans, self._steps, strict=True)
        ]

    @cached_property
    def _run_steps(self) -> Callable[[Sequence[Step], list[Any]], None]:
        if any(plan.outputs[0].device.is_gpu for plan in self._plans):
            # Settings that stay in place from the first step to the last need not be changed and put back for each.
            is_ours = all(plan.call.op.capturable for plan in self._plans)
            return within(applied(()), run_steps) if is_ours else run_steps
        return within(heap.keeping_all, run_steps) if any(plan.is_huge for plan in self._plans) else run_steps

    @cached_property
    def output_bytes(self) -> int:
        """The size of all that the steps make, which is about the most that a run needs."""
        return sum(spec.nbytes for step in self.steps for spec in step.plan.outputs)

    def __call__(self, values: list[Any]) -> list[Tensor]:
        """Run the program on a list of tensors, which it uses up. Results may be in any memory layout."""
        values += self.blank
        self._run_steps(self.steps, values)
        return list(self.results(values))

    def run_announcing(self, values: list[Any], on_result: Callable[[int, Tensor], None]) -> None:
        """Do what a call does, but hand over each result, with its position, as soon as it is computed."""
        values += self.blank
        done = 0
        for needed, position, register in self._schedule:
            self._run_steps(self.steps[done:needed], values)
            done = needed
            on_result(position, values[register])
        self._run_steps(self.steps[done:], values)
        values.clear()
