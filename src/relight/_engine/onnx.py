"""Reading, importing and writing ONNX files. This needs the extra `onnx`."""

from relight._formats.onnx import importing, models
from relight._formats.onnx.importing import import_onnx
from relight._formats.onnx.models import code_of, dtype_of, load_model, save_model, to_proto
from relight._formats.onnx.nodes import FUNCTIONS, NodeReader, all_nodes, op_type_of, refuse_unknown
from relight._graph.expansion import inlined
from relight._onnx.cells import ONNX_CELLS
from relight._onnx.graphs import find_weights, import_graph, needed_for
from relight._onnx.operations import Operation
from relight._onnx.rule import RULES
from relight._onnx.types import held
