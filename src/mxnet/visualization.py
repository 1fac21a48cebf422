"""A symbol as a table or as a drawing. Also known as `mx.viz`."""

import math
import urllib.parse
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from mxnet.symbol import Symbol
from relight._engine import Entry, Graph, Node, graphviz_label, inert

__all__ = ["plot_network", "print_summary"]

_LEARNED = ("weight", "bias", "gamma", "beta", "parameters")
_HIDDEN = tuple(f"_{role}" for role in "weight bias gamma beta moving_mean moving_var running_mean running_var".split())
_BOX = {"shape": "box", "fixedsize": "true", "width": "1.3", "height": "0.8034", "style": "filled"}
_INPUT_COLOR, _OTHER_COLOR = "#8dd3c7", "#fccde5"
_COLORS = {
    **dict.fromkeys(["Convolution", "FullyConnected"], "#fb8072"),
    **dict.fromkeys(["Activation", "LeakyReLU"], "#ffffb3"),
    **dict.fromkeys(["Concat", "Flatten", "Reshape"], "#fdb462"),
    "BatchNorm": "#bebada",
    "Pooling": "#80b1d3",
}
_LABELS = {
    "Convolution": "Convolution\n{kernel}/{stride}, {num_filter}",
    "FullyConnected": "FullyConnected\n{num_hidden}",
    "Activation": "Activation\n{act_type}",
    "LeakyReLU": "LeakyReLU\n{act_type}",
    "Pooling": "Pooling\n{pool_type}, {kernel}/{stride}",
    "Custom": "{op_type}",
}


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Sequence[int]] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print each layer's output shape, number of learned values and inputs. Most of those need the data's `shape`.

    `positions` are where the columns end, in characters or as fractions of the line.
    """
    graph = _graph_of(symbol)
    shapes = _inferred(symbol, "infer_shape_partial" if shape is None else "infer_shape", shape or {})
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions]

    def row(*fields: object) -> str:
        widths = [end - start for start, end in zip([0, *ends], ends, strict=False)]
        return "".join(inert(str(field))[:width].ljust(width) for field, width in zip(fields, widths, strict=True))

    def size(weights: set[Node]) -> int:
        return sum(math.prod(shapes[Entry(weight)] or [0]) for weight in weights)

    layers = [node for node in graph.nodes if node.call or node is graph.nodes[0]]
    blocks = []
    for node in layers:
        first, *others = [e.node.name for e in node.inputs if e.node.call or e.node is layers[0]] or [""]
        title = f"{node.name}({node.call.op.name if node.call else 'null'})"
        sample = "" if shape is None else _of_one_sample(shapes[Entry(node)])
        lines = [row(title, sample, size(_weights(node)), first), *(row("", "", "", name) for name in others)]
        blocks.append("\n".join(lines))
    thin, thick = "_" * line_length, "=" * line_length
    total = size(set().union(*map(_weights, layers)))  # Shared weights count once.
    header = row("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    print(thin, header, thick, f"\n{thin}\n".join(blocks), thick, f"Total params: {total}", thin, sep="\n")


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Sequence[int]] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] = {},
    hide_weights: bool = True,
) -> Any:
    """Return a `graphviz.Digraph`. Given the inputs' `shape` or `dtype`, the edges say what they carry."""
    try:
        from graphviz import Digraph  # type: ignore[import-untyped]
    except ImportError:
        raise ImportError("plot_network needs the graphviz package: pip install graphviz") from None
    graph = _graph_of(symbol)
    shapes = None if shape is None else _inferred(symbol, "infer_shape", shape)
    dtypes = None if dtype is None else _inferred(symbol, "infer_type", dtype)
    if repeated := [name for name, count in Counter(node.name for node in graph.nodes).items() if count > 1]:
        message = f"There are multiple variables with the same name in your graph, drawn as one: {', '.join(repeated)}."
        warnings.warn(inert(message), RuntimeWarning, stacklevel=2)

    drawing = Digraph(name=title, format=save_format)
    weights = {node for node in graph.variables if node.name.endswith(_HIDDEN)}
    for node in graph.nodes:
        if node.call:
            color = _COLORS.get(node.call.op.name, _OTHER_COLOR)
            drawing.node(_id(node), **{**_BOX, **node_attrs, "label": _label(node), "fillcolor": color})
        elif node not in weights:  # A weight that is shown gets graphviz's plain oval.
            oval = {"label": _label(node), "shape": "oval", "fillcolor": _INPUT_COLOR}
            drawing.node(_id(node), **{**_BOX, **node_attrs, **oval})
        elif not hide_weights and _id(node) != node.name:
            drawing.node(_id(node), label=_label(node))
    for node in graph.nodes:
        for entry in node.inputs:
            if not (hide_weights and entry.node in weights):
                label = "" if shapes is None else _of_one_sample(shapes[entry])
                label += "" if dtypes is None else f"({getattr(dtypes[entry], '__name__', dtypes[entry])})"
                drawing.edge(_id(node), _id(entry.node), label=label, dir="back", arrowtail="open")
    return drawing


def _graph_of(symbol: Symbol) -> Graph:
    if not isinstance(symbol, Symbol):
        raise TypeError(
            f"expected a Symbol, but got {type(symbol).__name__}. For a block, pass net(mx.sym.var('data'))."
        )
    return symbol.handle


def _inferred(symbol: Symbol, method: str, given: Mapping[str, Any]) -> dict[Entry, Any]:
    internals = Symbol(Graph(entry for node in symbol.handle.nodes for entry in node.outputs))
    found = getattr(internals, method)(**given)[1]
    if found is None:
        raise ValueError(f"{dict(given)} is not enough to infer the rest of the graph from.")
    return dict(zip(internals.handle.outputs, found, strict=True))


def _of_one_sample(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape[1:]))


def _weights(node: Node) -> set[Node]:
    roles = node.call.input_names(len(node.inputs)) if node.call else ()
    variables = [(role, entry.node) for role, entry in zip(roles, node.inputs, strict=True) if entry.node.is_variable]
    return {variable for role, variable in variables if role in _LEARNED or variable.name.endswith(_LEARNED)}


def _id(node: Node) -> str:
    """Return the name, with whatever Graphviz would read as a port, markup or an escape spelled as in a URL."""
    return urllib.parse.quote(node.name, safe=" ", errors="surrogatepass")


def _label(node: Node) -> str:
    return graphviz_label(*_title(node) or [node.name])


def _title(node: Node) -> list[str]:
    """Return the lines that describe one of the common layers, and none for any other node."""
    if node.call is None or node.call.op.name not in _LABELS:
        return []
    attrs = {**node.text, **node.call.attrs}
    for key, absent in ("kernel", "[]"), ("stride", "1"):
        attrs[key] = "x".join(map(str, node.call.attrs.get(key) or ())) or absent
    return [line.format_map(attrs) for line in _LABELS[node.call.op.name].splitlines()]
