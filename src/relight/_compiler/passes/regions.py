"""Elementwise fusion: finding calls that can run as one kernel, or inside that of the layer before them.

The results have no gradient, so this comes after differentiation.
"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from relight._compiler.passes.matching import Builder, replace_groups
from relight._core.ops.plan import Plan, plan_for
from relight._core.system.caching import first_for
from relight._core.types.dtypes import float32
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.conditions import has_native_floats_or_bytes
from relight._kernels.cuda import elementwise as cuda
from relight._kernels.native import abi
from relight._kernels.native import elementwise as native
from relight._kernels.regions import Region, formula_of, fused, fused_outputs, is_conversion
from relight._ops.quantized.canonical import BYTES

_MAX_CALLS = 32  # The time to compile grows with a kernel's length, and the gain does not.
_MAX_WIDENING = 2  # A cast and a scale.
_MAX_ARRAYS = 8  # Both back ends take up to this many inputs, and as many outputs.

_Group = list[Node]


def fuse_elementwise(graph: Graph) -> Graph:
    """Give layers their epilogues, and then make one call of each group of elementwise calls that is left."""
    lengths = {node: length for node in graph.nodes if node.plan and (length := formula_length(node))}
    if not lengths:
        return graph
    times = {node: time for time, node in enumerate(graph.nodes)}
    found: list[tuple[Sequence[Node], Builder]] = []
    for layer in graph.nodes:
        if _takes_epilogue(graph, layer) and (group := _epilogue_of(graph, layer, lengths, times)):
            found.append(([layer, *group], partial(_with_epilogue, layer, group)))
            for node in group:
                del lengths[node]
    for group in _groups(graph, lengths, times):
        if sum(map(lengths.__getitem__, group)) > 1:
            found.append((group, partial(as_one_call, group, _outputs(graph, group))))
    return replace_groups(graph, found)


def formula_length(node: Node) -> int:
    """Return the length of a node's formula, or 0 if it cannot be fused."""
    plan = node.plan
    if plan and is_conversion(plan):
        return int(has_native_floats_or_bytes(plan.inputs))
    if not (plan and plan.call.op.fusible and 0 < len(node.inputs) <= _MAX_ARRAYS and (out := node.specs[0]).size):
        return 0
    if not (out.device.is_gpu or (out.dtype is float32 and abi.library())) or not (formula := formula_of(plan)):
        return 0
    is_known = cuda.can_fuse(formula) if out.device.is_gpu else native.can_fuse(formula, len(node.inputs))
    return len(formula) if is_known else 0


def _takes_epilogue(graph: Graph, node: Node) -> bool:
    """A layer runs when its epilogue's last call was due, so no step may wait for its other outputs."""
    plan = node.plan
    if not (plan and plan.call.op.takes_epilogue and plan.is_dense) or plan.outputs[0].device.is_gpu:
        return False
    if not plan.outputs[0].dtype.is_float:
        return False
    return not any(reader for entry in node.outputs[1:] for reader in graph.readers.get(entry, ()))


def _epilogue_of(graph: Graph, layer: Node, fusible: Mapping[Node, int], times: Mapping[Node, int]) -> _Group:
    """Return the longest run of a layer's readers, and theirs, of whose values only the last is read elsewhere.

    Readers are taken in the graph's order. So whatever else one of them reads does not depend on the layer.
    """
    group: _Group = []
    endings, shape, last = [], layer.specs[0].shape, layer.output()
    waiting: list[tuple[int, Node]] = []
    while len(group) < _MAX_CALLS and None not in (readers := graph.readers.get(last, [None])):
        for reader in readers:
            if reader and (times[reader], reader) not in waiting:
                heapq.heappush(waiting, (times[reader], reader))
        node = heapq.heappop(waiting)[1]
        if node not in fusible or node.specs[0].shape != shape or len(_inputs([*group, node])) > _MAX_ARRAYS:
            break
        group = [*group, *[each for entry in node.inputs for each in _widening(graph, entry, fusible, group)], node]
        last = node.output()
        # Only a layer that reads bytes can write them.
        is_written = last.dtype is float32 or layer.inputs[0].dtype in BYTES
        endings += [group] if is_written and not waiting else []
    for group in reversed(endings):
        if _keeps_order(graph, layer, group, times) and native.fits(_epilogue(layer, group)[0]):
            return group
    return []


def _widening(graph: Graph, entry: Entry, fusible: Mapping[Node, int], taken: _Group) -> _Group:
    """Return the calls that make an entry from 8-bit integers, one from another, if they serve nothing else."""
    found: _Group = []
    while len(found) < _MAX_WIDENING and entry.node in fusible and entry.node not in taken:
        if len(entry.node.inputs) != 1 or len(graph.readers[entry]) != 1:
            break
        found, entry = [entry.node, *found], entry.node.inputs[0]
        if entry.dtype in BYTES:
            return found
    return []


def _keeps_order(graph: Graph, layer: Node, group: _Group, times: Mapping[Node, int]) -> bool:
    """Whether a layer shares no state that it updates, or else has all that its epilogue reads when it is due."""
    assert layer.plan is not None
    is_alone = all(len(graph.readers[layer.inputs[at]]) == 1 for at in layer.plan.writes)
    return is_alone or all(entry.node.is_variable or times[entry.node] <= times[layer] for entry in _inputs(group))


def _epilogue(layer: Node, group: _Group) -> tuple[Region, list[Entry]]:
    inputs = list(dict.fromkeys([layer.output(), *_inputs(group)]))
    return _region(group, inputs, [group[-1].output()]), inputs


def _with_epilogue(layer: Node, group: _Group, current: Callable[[Entry], Entry]) -> dict[Entry, Entry]:
    (region, inputs), plan = _epilogue(layer, group), layer.plan
    assert plan is not None
    epilogue = plan_for(fused.bind(region=region), tuple([entry.spec for entry in inputs]), plan.mode)
    outputs = epilogue.outputs + plan.outputs[1:]
    both = first_for((plan, epilogue), partial(Plan, plan.call, plan.inputs, outputs, plan.mode, epilogue))
    node = Node.planned(layer.name, both, map(current, [*layer.inputs, *inputs[1:]]))
    node.serial = layer.serial
    return dict(zip([group[-1].output(), *layer.outputs[1:]], node.outputs, strict=True))


def _groups(graph: Graph, fusible: Mapping[Node, int], times: Mapping[Node, int]) -> list[_Group]:
    """Return every fusible node in some group of one shape, whose members are in the graph's order.

    A group runs when its last member was due. So it stops growing once anything else has read one of its values.
    """
    growing: dict[Node, _Group] = {}
    finished = []
    for node in graph.nodes if fusible else ():
        members = [node]
        for entry in node.inputs:
            if entry.node not in growing:
                continue
            group = growing[entry.node]
            for member in group:
                del growing[member]
            joined = sorted(group + members, key=times.__getitem__)
            if node in fusible and entry.shape == node.specs[0].shape and _fits(graph, joined):
                members = joined
            else:
                finished.append(group)
        if node in fusible:
            growing.update(dict.fromkeys(members, members))
    return finished + [group for node, group in growing.items() if node is group[-1]]


def as_one_call(group: _Group, outputs: list[Entry], current: Callable[[Entry], Entry]) -> dict[Entry, Entry]:
    """Return the call that stands for a group. An input of the outputs' own shape comes first, if there is one."""
    inputs = sorted(_inputs(group), key=lambda entry: entry.shape != outputs[0].shape)
    region, given = _region(group, inputs, outputs), list(map(current, inputs))
    results = fused_outputs(*given, region=region) if len(outputs) > 1 else [fused(*given, region=region)]
    results[0].node.name = group[-1].name
    return dict(zip(outputs, results, strict=True))


def _fits(graph: Graph, group: _Group) -> bool:
    return len(group) <= _MAX_CALLS and max(len(_inputs(group)), len(_outputs(graph, group))) <= _MAX_ARRAYS


def _inputs(group: _Group) -> list[Entry]:
    return list(dict.fromkeys([entry for node in group for entry in node.inputs if entry.node not in group]))


def _outputs(graph: Graph, group: _Group) -> list[Entry]:
    return [entry for entry in map(Node.output, group) if any(each not in group for each in graph.readers[entry])]


def _region(group: _Group, inputs: list[Entry], outputs: list[Entry]) -> Region:
    numbers = {entry: number for number, entry in enumerate([*inputs, *map(Node.output, group)])}
    calls = tuple([(node.call, tuple(map(numbers.__getitem__, node.inputs))) for node in group if node.call])
    return Region(len(inputs), calls, tuple(map(numbers.__getitem__, outputs)))
