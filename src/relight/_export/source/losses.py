"""What must be known of a loss head to train without it."""

from relight._core.ops.call import Call
from relight._export.source.literals import literal
from relight._graph.graph import Graph

#: What each head returns, and its loss.
_HEADS = {
    "SoftmaxOutput": ("probabilities", "the cross-entropy of the scores before the softmax"),
    "LogisticRegressionOutput": ("probabilities", "the binary cross-entropy"),
    "LinearRegressionOutput": ("its input", "half the squared error"),
    "MAERegressionOutput": ("its input", "the absolute error"),
    "SVMOutput": ("its input", "a one-against-all hinge loss, squared unless use_linear"),
}
_MAKERS = "MakeLoss", "make_loss"


def notes_on_losses(graph: Graph) -> list[str]:
    """Return a note for each kind of head in a graph that still has its labels."""
    calls = [node.call for node in graph.nodes if node.call and node.call.op.name in (*_HEADS, *_MAKERS)]
    return list(dict.fromkeys(map(_note, calls)))


def _note(call: Call) -> str:
    name, attributes = call.op.name, call.op.attributes
    settings = [f"{key}={literal(value)}" for key, value in call.attrs.items() if value != attributes[key].default]
    had = f" It had {', '.join(settings)}." * bool(settings)
    if name in _MAKERS:
        return f"{name} is an ordinary output here: call backward() on its sum.{had}"
    result, loss = _HEADS[name]
    return f"{name} returns {result} here, and takes no label. Its loss was {loss}.{had}"
