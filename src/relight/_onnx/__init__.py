"""ONNX's operators as nodes of the engine's graphs. Nothing here needs the `onnx` package.

Each node of a file becomes one node of a graph. It has no kernel: when the graph is specialised, its rule spells it in
the engine's operators, for the shapes that are then known. docs/architecture.md describes the whole.
"""

from relight._onnx import rules
from relight._onnx.operators import find_operator

__all__ = ["find_operator", "rules"]
