"""When each value of a graph dies, and whose memory a later value can take over.

There is no arena. Values are dropped at their last use, and the allocator, which has been told to
keep freed blocks, hands the same warm memory to the next kernel.
"""

import math

from relight._graph.graph import Entry, Graph, Node


class MemoryPlan:
    """Liveness and aliasing for a typed graph whose nodes run in order."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._times = {node: time for time, node in enumerate(graph.nodes)}
        # An operator that does not promise fresh outputs may return views, so its inputs and
        # outputs count as one block of memory. Blocks are the sets of a union-find structure.
        self._links: dict[Entry, Entry] = {}
        for node in graph.nodes:
            if node.plan and not node.plan.fresh:
                for entry in (*node.inputs, *node.outputs[1:]):
                    self._links[self._block(entry)] = self._block(Entry(node))
        # A folded constant is kept from run to run, as an input is.
        sources = [node for node in graph.nodes if not (node.inputs or (node.plan and node.plan.fresh))]
        self._borrowed = {self._block(node.output()) for node in sources}
        self._block_deaths: dict[Entry, float] = {}
        for entry in graph.readers:
            block = self._block(entry)
            self._block_deaths[block] = max(self._block_deaths.get(block, 0), self._death(entry))

    def dying_at(self, node: Node) -> set[Entry]:
        """Return the node's inputs and outputs that nothing needs once it has run."""
        return {entry for entry in (*node.inputs, *node.outputs) if self._death(entry) <= self._times[node]}

    def reusable_input(self, node: Node) -> Entry | None:
        """Return the last input that the node may overwrite with its output, if there is one."""
        plan = node.plan
        if not (plan and (plan.epilogue or "into" in plan.call.op.supplied)) or plan.many:
            return None
        for entry in reversed(node.inputs):
            block = self._block(entry)
            if (
                entry.node.plan
                and entry.node.plan.fresh  # A view may repeat its elements.
                and block not in self._borrowed
                and self._block_deaths[block] == self._times[node]
                and entry.spec == node.specs[0]
                and all(other == entry or self._block(other) != block for other in node.inputs)
            ):
                return entry
        return None

    def private_outputs(self) -> list[bool]:
        """Return, for each output, whether it surely shares memory with no input and no earlier output."""
        taken, private = set(self._borrowed), []
        for output in self._graph.outputs:
            private.append(self._block(output) not in taken)
            taken.add(self._block(output))
        return private

    def _death(self, entry: Entry) -> float:
        readers = self._graph.readers.get(entry)
        return -1 if readers is None else math.inf if readers[-1] is None else self._times[readers[-1]]

    def _block(self, entry: Entry) -> Entry:
        while (parent := self._links.get(entry, entry)) != entry:
            self._links[entry] = self._links.get(parent, parent)
            entry = parent
        return entry
