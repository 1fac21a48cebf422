"""Spreading one graph over several devices."""

from collections.abc import Callable, Mapping

from relight._core.types.devices import Device
from relight._graph.graph import Entry, Graph, Node
from relight._ops.internal.casts import to_device


def place(
    graph: Graph, variables: Mapping[Node, Device], asked: Callable[[Node], Device | None], default: Device
) -> tuple[Graph, list[Device]]:
    """Return the graph with a copy on each edge between two memories, and the device of each output.

    A call runs where its state is, or else where it is `asked` to, or else beside its first input.
    """
    homes = dict(variables)
    copies: dict[tuple[Entry, Device], Entry] = {}

    def brought(entry: Entry, source: Device, target: Device) -> Entry:
        if source.shares_memory_with(target):
            return entry
        if (entry, target) not in copies:
            copies[entry, target] = Entry(Node(f"{entry.name}_{target}", to_device.bind(ctx=target), [entry]))
        return copies[entry, target]

    def moved(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if node.call is None:
            return None
        sources = [homes[entry.node] for entry in node.inputs]
        states = [sources[at] for at in node.call.state_positions()]
        home = homes[node] = next(iter(states), asked(node) or next(iter(sources), default))
        if not inputs:  # A constant is made on the graph's own device.
            return [brought(entry, default, home) for entry in node.outputs]
        return node.with_inputs(brought(*pair, home) for pair in zip(inputs, sources, strict=True)).outputs

    return graph.rewrite(moved), [homes[output.node] for output in graph.outputs]
