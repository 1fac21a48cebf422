"""Which template writes which operator.

A template is a hook: it names the inputs, attributes and outputs that it needs, and `code` for the `Translator`. It
returns an expression, or a value that exists already, or a list of those for several outputs. An expression for
several outputs is unpacked. It may read ranks and dtypes, but must leave open every size that the inputs decide.

The compiler's `lower` is of no use here, since it writes the example's sizes into every reshape.
"""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any

from relight._core.ops import registry
from relight._core.ops.operator import Function, Op

_TEMPLATES: dict[str, Callable[..., Any]] = {}


def template(names: str) -> Callable[[Function], Function]:
    """Register a template for the operators in a list of names, and so for those that respell them."""

    def register(function: Function) -> Function:
        _TEMPLATES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@cache
def _by_kernel() -> dict[Callable[..., Any], Callable[..., Any]]:
    package = importlib.import_module(f"{__package__}.templates")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    operators = registry.public()
    return {operators[name].kernel: _TEMPLATES[name] for name in reversed(_TEMPLATES) if name in operators}


def template_for(op: Op) -> Callable[..., Any] | None:
    """Return an operator's template, if it has one."""
    respelled = _by_kernel().get(op.kernel)
    return _TEMPLATES.get(op.name, respelled if op.lowering else None)
