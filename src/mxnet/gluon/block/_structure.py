"""The JSON of `Block.save`: a tree of block names, with the graph of each block that was traced.

Each block's record sits in its parent's, under its class name and its number in a depth-first walk.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mxnet import symbol
from relight._engine import FormatError

if TYPE_CHECKING:
    from mxnet.gluon.block._block import Block

_Record = dict[str, Any]


def describe(block: "Block", numbers: Iterator[int] | None = None) -> _Record:
    """Return the tree of a block and its descendants."""
    numbers = numbers or itertools.count()
    key = _key(block, numbers)
    record: _Record = {"orig_name": block.name}
    traced: Any = block
    if hasattr(block, "_cached_graph"):
        record["hybridized"] = bool(traced._cached_graph)
    if record.get("hybridized"):
        inputs, outputs = traced._cached_graph
        record |= {"in_format": traced._in_format, "out_format": traced._out_format}
        record |= {"inputs": [each.tojson() for each in inputs], "symbol": outputs.tojson()}
    record["children"] = {child.name: name for name, child in block._children.items()}
    for child in block._children.values():
        record |= describe(child, numbers)
    return {key: record}


def read_graphs(network: "Block", tree: Any) -> list[tuple["Block", dict[str, Any]]]:
    """Return the attributes that give each traced block its saved graph, under the parameters' present names."""
    try:
        pairs = list(_pair(network, tree, itertools.count()))
        variables = {
            f"{record['orig_name']}_{name.removeprefix(block.params.prefix)}": param.var()
            for block, record in pairs
            for name, param in block.params.items()
        }
        return [(block, _graph_of(record, variables)) for block, record in pairs if record.get("hybridized")]
    except (KeyError, TypeError, AttributeError) as error:
        raise FormatError(f"it does not describe a network built like this one ({error!r}).") from None


@contextmanager
def saved_paths(network: "Block", tree: Any) -> Iterator[None]:
    """Give children their saved keys for a while, since a key that was made from a block's name differs each time."""
    pairs = [
        (block, block._children, record.get("children")) for block, record in _pair(network, tree, itertools.count())
    ]
    try:
        for block, children, saved in pairs:
            keys = dict.fromkeys(map(str, saved.values())) if isinstance(saved, dict) else {}
            if len(keys) == len(children):  # The record has one entry for all the children that share a name.
                block._children = dict(zip(keys, children.values(), strict=True))
        yield
    finally:
        for block, children, _ in pairs:
            block._children = children


def _key(block: "Block", numbers: Iterator[int]) -> str:
    return f"{type(block).__name__.lower()}{next(numbers)}"


def _pair(block: "Block", outer: _Record, numbers: Iterator[int]) -> Iterator[tuple["Block", _Record]]:
    record = outer[_key(block, numbers)]
    yield block, record
    for child in block._children.values():
        yield from _pair(child, record, numbers)


def _graph_of(record: _Record, variables: dict[str, symbol.Symbol]) -> dict[str, Any]:
    outputs = symbol.load_json(record["symbol"])
    renamed: dict[str, Any] = {name: variables[name] for name in outputs.list_inputs() if name in variables}
    graph = [symbol.load_json(text) for text in record["inputs"]], outputs(**renamed)
    formats = {"_in_format": record["in_format"], "_out_format": record["out_format"]}
    return {"_cached_graph": graph, "_cached_op": None, "_active": True, **formats}
