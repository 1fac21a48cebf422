"""The symbol class of `mx.sym.np`."""

from typing import Any

from mxnet.numpy._methods import Methods
from mxnet.symbol.symbol import Symbol


class _Symbol(Methods, Symbol):
    """A symbol that behaves as an `np.ndarray` does, as far as it can without values."""

    __hash__ = Symbol.__hash__

    def astype(self, dtype: Any, **kwargs: Any) -> Any:
        """Convert to another dtype."""
        return _Symbol(super().astype(dtype, **kwargs).handle)

    def as_nd_ndarray(self) -> Symbol:
        """Return the same outputs as a classic Symbol."""
        return Symbol(self.handle)

    def as_np_ndarray(self) -> "_Symbol":
        """Return the symbol itself."""
        return self
