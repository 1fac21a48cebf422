"""Reading and writing ONNX files. This needs the extra `onnx`."""

from relight._formats.onnx import models
from relight._formats.onnx.cells import ONNX_CELLS
from relight._formats.onnx.models import (
    check_room,
    code_of,
    dtype_of,
    from_proto,
    is_standard,
    load_model,
    save_model,
    to_proto,
)
