"""Which of a layer's weights stay the same from call to call, so that it pays to prepare them."""

from collections.abc import Callable, Iterable

from relight._graph.graph import Entry, Graph, Node

_MAX_STEPS = 256  # On all the paths from the variables to a weight, together.
_MAX_DEPTH = 16


def fixed_weights(graph: Graph) -> Callable[[Entry, Iterable[Entry]], bool]:
    """Return what says that of some weights, given the layer's data.

    A weight may be a variable that the graph does not write. It may also be computed from such, without a product, as
    joined projections and normalised weights are. A graph does not say which variables are its data, so those must
    then be others than the data comes from. A wrong guess costs only time.
    """
    written = {node.inputs[at].node for node in graph.nodes if node.plan for at in node.plan.writes}
    found: dict[Node, tuple[int, frozenset[Node]] | None] = {}

    def expression(node: Node, depth: int = 0) -> tuple[int, frozenset[Node]] | None:
        """Return the number of steps that make a node and the variables that they read, if they are such steps."""
        if node.is_variable:
            return None if node in written else (0, frozenset([node]))
        if node not in found:
            found[node] = None
            if depth < _MAX_DEPTH and _is_light(node):
                parts = [each for entry in node.inputs if (each := expression(entry.node, depth + 1))]
                steps = 1 + sum(count for count, _ in parts)
                if len(parts) == len(node.inputs) and steps <= _MAX_STEPS:
                    found[node] = steps, frozenset().union(*[variables for _, variables in parts])
        return found[node]

    def are_fixed(data: Entry, weights: Iterable[Entry]) -> bool:
        for entry in weights:
            made = expression(entry.node)
            if made is None or (made[0] and _first_variable(data) in made[1]):
                return False
        return True

    return are_fixed


def _is_light(node: Node) -> bool:
    plan = node.plan
    if plan is None or not (plan.is_pure and plan.is_dense) or plan.is_collective or plan.is_dynamic:
        return False
    operator = plan.call.op
    return operator.capturable and not (operator.needs_blas or operator.cudnn or operator.prepares_weights)


def _first_variable(entry: Entry) -> Node:
    """Return the variable that an entry's first inputs lead back to. In a network that is its data."""
    node = entry.node
    while node.inputs:
        node = node.inputs[0].node
    return node
