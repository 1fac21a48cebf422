"""An ONNX file as a symbol and its parameters."""

from mxnet.ndarray import NDArray
from mxnet.onnx.mx2onnx import get_model_metadata
from mxnet.symbol import Symbol
from relight._engine.formats import Path

__all__ = ["get_model_metadata", "import_model"]


def import_model(model_file: Path) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """Return an ONNX file as `(sym, arg_params, aux_params)`. The inputs and the weights keep their names and types."""
    from relight._engine.onnx import import_onnx

    model = import_onnx(model_file)
    arguments, states = (
        {node.name: NDArray(model.weights[node.name]) for node in nodes if node.name in model.weights}
        for nodes in (model.graph.arguments, model.graph.auxiliaries)
    )
    return Symbol(model.graph), arguments, states
