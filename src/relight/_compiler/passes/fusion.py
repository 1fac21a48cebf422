"""Joining steps into one kernel call. The results have no gradient, so this comes after differentiation."""

from typing import NamedTuple

from relight._compiler.passes.regions import fuse_regions
from relight._core.ops.operator import Activation, Op
from relight._core.state.modes import state
from relight._graph.graph import Entry, Graph, Node
from relight._kernels.native.batch_norm import kept_axis
from relight._ops.elementwise.activations import relu_backward
from relight._ops.elementwise.binary import add, broadcast_add
from relight._ops.internal.casts import sum_to
from relight._ops.internal.fused import relu_backward_and_sum, relu_batch_norm_backward
from relight._ops.nn.attention import join_heads
from relight._ops.nn.batch_norm import batch_norm_backward
from relight._ops.numpy.binary import np_add


def fuse(graph: Graph) -> Graph:
    """Apply every fusion, in tuned mode."""
    if not state.mode.tuned:
        return graph
    return fuse_regions(absorb_epilogues(absorb_relu_backward(join_parts_once(graph))))


def join_parts_once(graph: Graph) -> Graph:
    """Build the gradient of an attention's projection at once, and not as a sum of arrays that are partly zeros."""
    if not any(calls(node, join_heads) for node in graph.nodes):
        return graph

    def join(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        terms = [entry.node for entry in inputs]
        if not (calls(node, add) and all(calls(term, join_heads) for term in terms)):
            return None
        low, high = sorted(terms, key=lambda term: term.call.attrs["first"] if term.call else 0)
        assert low.call and high.call
        if high.call.attrs != low.call.attrs | {"first": low.call.attrs["first"] + len(low.inputs)}:
            return None
        return [join_heads(*low.inputs, *high.inputs, **low.call.attrs)]

    return graph.rewrite(join)


def absorb_relu_backward(graph: Graph) -> Graph:
    """Let the gradient of a batch norm or of a bias do the work of the ReLU's gradient before it, as it reads."""
    replaced: dict[Node, list[Entry]] = {}

    def absorb(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if calls(node, relu_backward):
            readers = graph.readers[Entry(node)]
            for bias in (reader for reader in readers if reader and calls(reader, sum_to)):
                if kept_axis(node.specs[0], shape := bias.specs[0].shape) and shape != node.specs[0].shape:
                    passed, *replaced[bias] = relu_backward_and_sum(*inputs, shape=shape)
                    return [passed]
        elif node.call and calls(node, batch_norm_backward) and not node.specs[0].device.is_gpu:
            relu = inputs[0].node
            if calls(relu, relu_backward) and len(graph.readers[node.inputs[0]]) == 1:
                return relu_batch_norm_backward(relu.inputs[0], *inputs[1:], relu.inputs[1], **node.call.attrs)
        return replaced.get(node)

    return graph.rewrite(absorb)


def calls(node: Node, op: Op) -> bool:
    """Whether a node is a call of this operator on dense arrays."""
    return (
        node.plan is not None and node.plan.call.op is op and all(spec.stype == "default" for spec in node.plan.inputs)
    )


class _Chain(NamedTuple):
    """A step, and the steps after it that it has absorbed so far."""

    step: Node
    residual: Entry | None = None
    activation: Activation | None = None

    def build(self) -> Node:
        assert self.step.plan is not None
        plan = self.step.plan.followed_by(self.residual is not None, self.activation or Activation())
        return Node.planned(self.step.name, plan, [*self.step.inputs, *filter(None, [self.residual])])


def absorb_epilogues(graph: Graph) -> Graph:
    """Let each step whose kernel offers it add a residual and apply an activation, in that order, on its way out.

    A step is absorbed only if nothing else reads what it is given.
    """
    chains: dict[Entry, _Chain] = {}
    final: dict[Node, Node] = {}

    def absorb(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        plan, chain = node.plan, None
        if plan is None:
            return None
        if plan.absorbs and _can_wait(graph, node):
            chains[Entry(node)] = _Chain(node.with_inputs(inputs))
            return chains[Entry(node)].step.outputs
        before = [chains.get(entry) if len(graph.readers[entry]) == 1 else None for entry in node.inputs]
        if plan.call.op in (add, broadcast_add, np_add) and plan.inputs[0] == plan.inputs[1]:
            for first, other in zip(before, reversed(inputs), strict=True):
                if first and first.residual is None and first.activation is None:
                    chain = chain or first._replace(residual=other)
        elif before and before[0] and before[0].activation is None:
            activation = plan.ask(plan.call.op.activation)
            chain = activation and before[0]._replace(activation=activation)
        if chain is None:
            return None
        chains[Entry(node)], final[chain.step] = chain, chain.build()
        return final[chain.step].outputs[:1]

    return Graph(Entry(final.get(output.node, output.node), output.index) for output in graph.rewrite(absorb).outputs)


def _can_wait(graph: Graph, node: Node) -> bool:
    """Whether a step may run later, when its residual is ready: only outputs read its other outputs or its state."""
    others = [reader for entry in node.outputs[1:] for reader in graph.readers.get(entry, ())]
    states = [entry for entry in node.inputs if entry.node in graph.state_variables]
    return not any(others) and all(len(graph.readers[entry]) == 1 for entry in states)
