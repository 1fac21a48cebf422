"""Sparing a GPU the small launches that each batch norm makes for its statistics. The results have no gradient."""

from relight._compiler.passes.matching import calls
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.cuda import batch_norm as parts
from relight._ops.nn.batch_norm import batch_norm


def gather_statistics(graph: Graph) -> Graph:
    """Update the moving statistics of all layers together, at the end, and compute none that are not read.

    An update waits only if nothing else reads its state. It is an extra output of the graph, which holds nothing.
    """
    if not any(calls(node, batch_norm) and node.specs[0].device.is_gpu for node in graph.nodes):
        return graph
    updates: dict[tuple[object, ...], list[tuple[Entry, ...]]] = {}

    def divide(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        plan = node.plan
        if not (plan and calls(node, batch_norm) and parts.applies(list(plan.inputs), plan.call.attrs["axis"])):
            return None
        attrs = {name: plan.call.attrs[name] for name in ("eps", "fix_gamma", "axis", "cudnn_off")}
        if not plan.writes and not any(entry in graph.readers for entry in node.outputs[1:]):
            outputs = [parts.normalize_by_moving(*inputs, **attrs)]
        elif plan.writes and all(
            entry.node.is_variable and len(graph.readers[entry]) == 1 for entry in node.inputs[3:]
        ):
            outputs = parts.normalize_by_batch(*inputs[:3], **attrs)
            key = attrs["eps"], plan.call.attrs["momentum"], inputs[3].dtype, inputs[3].spec.device
            updates.setdefault(key, []).append((*inputs[3:], *outputs[1:]))
        else:
            return None
        outputs[0].node.name, outputs[0].node.serial = node.name, node.serial
        return outputs

    results = list(graph.rewrite(divide).outputs)
    for (eps, momentum, *_), layers in updates.items():
        vectors = [vector for kind in zip(*layers, strict=True) for vector in kind]
        results.append(parts.update_moving_statistics(*vectors, count=len(layers), eps=eps, momentum=momentum))
    return Graph(results)
