"""An ONNX file as a Gluon block."""

from typing import Any

from mxnet import symbol
from mxnet.gluon import SymbolBlock
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from relight._engine.formats import Path

__all__ = ["import_to_gluon"]


def import_to_gluon(model_file: Path, ctx: Any) -> SymbolBlock:
    """Return an ONNX file as a block, whose parameters are on one context or on several. It takes the file's inputs."""
    from relight._engine.onnx import import_onnx

    model = import_onnx(model_file)
    block = SymbolBlock(Symbol(model.graph), [symbol.var(port.name) for port in model.inputs])
    for name, parameter in block.collect_params().items():
        values = NDArray(model.weights.pop(name))
        parameter.grad_req = "write" if name in model.trained else "null"
        parameter._load_init(values, ctx, cast_dtype=True, dtype_source="saved")
    return block
