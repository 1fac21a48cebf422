"""Importing and exporting ONNX models. This needs the extra `onnx`."""

from relight._engine.onnx import load_model as load
from relight._engine.onnx import save_model as save
from singa.sonnx._backend import SingaBackend, SingaRep, SONNXModel
from singa.sonnx._export import to_onnx
from singa.sonnx._nodes import OnnxNode

prepare = SingaBackend.prepare
run_node = SingaBackend.run_node

__all__ = ["OnnxNode", "SONNXModel", "SingaBackend", "SingaRep", "load", "prepare", "run_node", "save", "to_onnx"]
