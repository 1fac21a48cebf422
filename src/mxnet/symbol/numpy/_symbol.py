"""The symbol class of `mx.sym.np`, and loading one."""

from mxnet.numpy._symbol import _Symbol
from mxnet.symbol import _functions
from relight._engine.formats import Path


def load(fname: Path) -> _Symbol:
    """Load a saved symbol."""
    return _Symbol(_functions.load(fname).handle)


def load_json(json_str: str) -> _Symbol:
    """Load a symbol from JSON text."""
    return _Symbol(_functions.load_json(json_str).handle)
