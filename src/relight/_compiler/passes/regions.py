"""Finding elementwise calls on a GPU that can run as one kernel. The results have no gradient."""

from relight._graph.graph import Entry, Graph, Node
from relight._kernels.cuda.elementwise import MAX_TENSORS, Region, run_region
from relight._kernels.cuda.formulas import Formula, formula_of

_MAX_CALLS = 32  # The time to compile grows with a kernel's length, and the gain does not.


def fuse_regions(graph: Graph) -> Graph:
    """Make one call of each group of connected elementwise calls whose outputs have one spec.

    A group runs when its last member was due. So it stops growing once anything else has read one of its values, and
    no member may read state that the graph updates.
    """
    formulas = {node: formula for node in graph.nodes if (formula := _formula(graph, node))}
    groups = [group for group in _groups(graph, formulas) if sum(len(formulas[node]) for node in group) > 1]
    if not groups:
        return graph
    group_of = {node: group for group in groups for node in group}
    became: dict[Entry, Entry] = {}
    for node in graph.nodes:
        group = group_of.get(node)
        if group is None:
            inputs = tuple(became[entry] for entry in node.inputs)
            kept = node if inputs == node.inputs else node.with_inputs(inputs)
            became.update(zip(node.outputs, kept.outputs, strict=True))
        elif node is group[-1]:
            reads, writes = _inputs(group), _outputs(graph, group)
            results = run_region(*[became[entry] for entry in reads], region=_region(group, reads, writes))
            results[0].node.name = node.name
            became.update(zip(writes, results, strict=True))
    return Graph(became[output] for output in graph.outputs)


def _formula(graph: Graph, node: Node) -> Formula | None:
    if not (node.plan and node.specs[0].device.is_gpu and node.specs[0].size and 0 < len(node.inputs) <= MAX_TENSORS):
        return None
    return formula_of(node.plan) if graph.state_variables.isdisjoint(entry.node for entry in node.inputs) else None


def _groups(graph: Graph, formulas: dict[Node, Formula]) -> list[list[Node]]:
    """Return every node that has a formula in some group, whose members are in the graph's order."""
    times = {node: time for time, node in enumerate(graph.nodes)}
    growing: dict[Node, list[Node]] = {}
    finished = []
    for node in graph.nodes:
        members = [node]
        for entry in node.inputs:
            if entry.node not in growing:
                continue
            group = growing[entry.node]
            for member in group:
                del growing[member]
            joined = sorted(group + members, key=times.__getitem__)
            if node in formulas and entry.spec == node.specs[0] and _fits(graph, joined):
                members = joined
            else:
                finished.append(group)
        if node in formulas:
            growing.update(dict.fromkeys(members, members))
    return finished + [group for node, group in growing.items() if node is group[-1]]


def _fits(graph: Graph, group: list[Node]) -> bool:
    return len(group) <= _MAX_CALLS and max(len(_inputs(group)), len(_outputs(graph, group))) <= MAX_TENSORS


def _inputs(group: list[Node]) -> list[Entry]:
    return list(dict.fromkeys(entry for node in group for entry in node.inputs if entry.node not in group))


def _outputs(graph: Graph, group: list[Node]) -> list[Entry]:
    return [Entry(node) for node in group if any(reader not in group for reader in graph.readers[Entry(node)])]


def _region(group: list[Node], inputs: list[Entry], outputs: list[Entry]) -> Region:
    numbers = {entry: number for number, entry in enumerate([*inputs, *map(Entry, group)])}
    calls = tuple((node.plan, tuple(numbers[entry] for entry in node.inputs)) for node in group if node.plan)
    return Region(calls, tuple(numbers[entry] for entry in outputs))
