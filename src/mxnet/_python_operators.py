"""Which of a graph's inputs its Python operators can write to."""

from relight._engine import Graph


def python_arguments(graph: Graph) -> list[int]:
    """Return the positions of the variables that a `Custom` node reads directly."""
    read = {entry.node for node in graph.nodes if node.call and node.call.op.resolve for entry in node.inputs}
    return [at for at, variable in enumerate(graph.variables) if variable in read] if read else []
