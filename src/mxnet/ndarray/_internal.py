"""The operators whose names start with an underscore."""

from mxnet.base import _missing_attribute
from mxnet.ndarray._images import _cvimdecode, _cvimread
from mxnet.ndarray.ndarray import NDArray, _apply, _operators

_functions = _operators.namespace(__name__, "_")
globals().update(_functions)
__all__ = [*_functions, "_cvimdecode", "_cvimread"]

__getattr__ = _missing_attribute(__name__)


def _set_value(src: float, out: NDArray) -> NDArray:
    """Fill `out` with a number. Its shape comes from `out` alone, so it has no form as a symbol."""
    return _apply("_full", shape=out.shape, dtype=out.dtype, value=src, out=out)
