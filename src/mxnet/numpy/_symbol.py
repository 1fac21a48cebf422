"""The symbol class of `mx.sym.np`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from mxnet.base import NotImplementedForSymbol
from mxnet.symbol.symbol import Symbol, _needs_values

if TYPE_CHECKING:
    from mxnet.numpy._methods import SymbolMethods as _Methods
else:

    class _Methods:
        """Stands for the methods that are functions of `mx.np`. `_methods.py` adds them to the class below."""

        __slots__ = ()


class _Symbol(_Methods, Symbol):  # type: ignore[misc]
    """A symbol that behaves as an `np.ndarray` does, as far as it can without values.

    One with several outputs is a sequence of them instead.
    """

    __module__ = "mxnet.symbol.numpy"  # As MXNet's pickles name it.

    @property
    def num_outputs(self) -> int:
        """The number of outputs."""
        return len(self.handle.outputs)

    def as_nd_ndarray(self) -> Symbol:
        """Return the same outputs as a classic Symbol."""
        return Symbol(self.handle)

    def as_np_ndarray(self) -> "_Symbol":
        """Return the symbol itself."""
        return self

    def get_internals(self) -> "_Symbol":
        """Return a symbol whose outputs are every variable and every operator's outputs."""
        return _Symbol(super().get_internals().handle)

    def __call__(self, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> "_Symbol":
        """Return a copy in which symbols take the place of some arguments."""
        return _Symbol(super().__call__(*args, name=name, **kwargs).handle)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise NotImplementedForSymbol(self.__setitem__)

    def __len__(self) -> int:
        if self.num_outputs == 1:
            raise TypeError(f"{self!r} has no shape yet, so it has no length and cannot be iterated over.")
        return self.num_outputs

    def __iter__(self) -> Iterator["_Symbol"]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return super().__repr__().replace("Symbol", "_Symbol", 1)

    __hash__ = Symbol.__hash__
    item, tolist, as_in_ctx, sort = map(_needs_values, ["item", "tolist", "as_in_ctx", "sort"])
