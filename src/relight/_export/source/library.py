"""The classes and functions that a written file can use: those of `torch.nn`, and copies of our helpers."""

import ast
import importlib
import inspect
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from torch import nn

from relight._export.source.program import Code

_MODULES = "tensors", "layers", "sequences", "detection"


class _Helper(NamedTuple):
    definition: Any
    text: str
    uses: set[str]


@cache
def _helpers() -> dict[str, _Helper]:
    found = {}
    for name in _MODULES:
        module = importlib.import_module(f"{__package__}.helpers.{name}")
        text = inspect.getsource(module)
        lines = text.splitlines()
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                own = "\n".join(lines[node.lineno - 1 : node.end_lineno])
                found[node.name] = _Helper(getattr(module, node.name), own, names_in(node))
    return found


def names() -> Collection[str]:
    """Return the names of the helpers."""
    return _helpers().keys()


def names_in(tree: ast.AST) -> set[str]:
    """Return the variables that some code names."""
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def definitions(used: Collection[str]) -> list[str]:
    """Return the text of the helpers among some names, and of those that they need."""
    helpers = _helpers()
    wanted, waiting = set(), [name for name in used if name in helpers]
    while waiting:
        if (name := waiting.pop()) not in wanted:
            wanted.add(name)
            waiting += helpers[name].uses & helpers.keys()
    return [helper.text for name, helper in helpers.items() if name in wanted]


@cache
def defaults(kind: str) -> dict[str, Any]:
    """Return the arguments of a layer's class that have defaults."""
    if kind in ("nn.LSTM", "nn.GRU", "nn.RNN"):  # They take `**kwargs`.
        return defaults("nn.RNNBase") | {"nonlinearity": "tanh"}
    definition = getattr(nn, kind.removeprefix("nn.")) if kind.startswith("nn.") else _helpers()[kind].definition
    parameters = inspect.signature(definition).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


#: The layers without weights that are written as calls, unless they stand in a `Sequential`.
FUNCTIONS = {
    "nn.ReLU": "F.relu(_i0)",
    "nn.ReLU6": "F.relu6(_i0)",
    "nn.Sigmoid": "torch.sigmoid(_i0)",
    "nn.Tanh": "torch.tanh(_i0)",
    "nn.Softplus": "F.softplus(_i0)",
    "nn.Softsign": "F.softsign(_i0)",
    "nn.GELU": "F.gelu(_i0)",
    "nn.SELU": "F.selu(_i0)",
    "nn.SiLU": "F.silu(_i0)",
    "nn.Mish": "F.mish(_i0)",
    "nn.Hardswish": "F.hardswish(_i0)",
    "nn.Hardsigmoid": "F.hardsigmoid(_i0)",
    "nn.Flatten": "_i0.flatten(1)",
    "nn.Softmax": "_i0.softmax({dim})",
    "nn.LogSoftmax": "_i0.log_softmax({dim})",
}
IDENTITY = Code("nn.Identity")
