"""Every operator, by name."""

import difflib
from typing import TYPE_CHECKING

from relight._core.types.errors import UnsupportedError
from relight._core.types.unsupported import refuse, why_no_operator

if TYPE_CHECKING:
    from relight._core.ops.operator import Op

_BY_NAME: dict[str, "Op"] = {}
#: Returns an operator that is known to exist, internal or not.
get = _BY_NAME.__getitem__


def register(op: "Op") -> None:
    """Add an operator under its name and its aliases."""
    for name in (op.name, *op.aliases):
        if _BY_NAME.setdefault(name, op) is not op:
            raise ValueError(f"operator {name!r} is defined twice")


def find(name: str) -> "Op":
    """Return the operator that a user or a file names."""
    op = _BY_NAME.get(name)
    if op is None or op.internal:
        if reason := why_no_operator(name):
            refuse(f"the operator {name:.100}", reason)
        similar = difflib.get_close_matches(name[:100], public(), n=1, cutoff=0.85)
        advice = f" Did you mean {similar[0]!r}?" if similar else ""
        raise UnsupportedError(f"Relight has no operator named {name!r:.100}.{advice}")
    return op


def public() -> dict[str, "Op"]:
    """Return every name and alias that users may call."""
    return {name: op for name, op in _BY_NAME.items() if not op.internal}


def operators() -> list["Op"]:
    """Return each operator once, internal ones included."""
    return list(dict.fromkeys(_BY_NAME.values()))
