"""The helper that MXNet's documentation of symbols uses in its examples."""

from typing import Any

from mxnet.symbol import Symbol

__all__ = ["SymbolDoc"]


class SymbolDoc:
    """A namespace for `get_output_shape`."""

    @staticmethod
    def get_output_shape(sym: Symbol, **input_shapes: Any) -> dict[str, Any]:
        """Return the shape of each output, by name."""
        return dict(zip(sym.list_outputs(), sym.infer_shape(**input_shapes)[1] or (), strict=True))
