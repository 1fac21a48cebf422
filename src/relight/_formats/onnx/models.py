"""ONNX files: reading, checking and saving them, and their tensors.

Importing this module imports the optional `onnx` package, so front ends import it only where it is needed.
"""

import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relight._core.types.errors import FormatError, UnsupportedError
from relight._formats.saving.files import Path, guess_contents, reading, replacing

try:
    import onnx
except ModuleNotFoundError as error:
    raise ImportError("ONNX models need the onnx package: pip install 'path/to/relight[onnx]'", name="onnx") from error
from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto, TensorProto

_STANDARD_DOMAINS = "", "ai.onnx"
_PLAIN_TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE".split()
_DTYPES = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in map(TensorProto.DataType.Value, _PLAIN_TYPES)}
_MAX_CHECKED = 1024
_TOO_LARGE = "an ONNX model of more than 2 GB is not supported."


def dtype_of(code: int) -> np.dtype[Any]:
    """Return NumPy's dtype for one of ONNX's element types."""
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise UnsupportedError(f"the element type {name} is not supported.")
    return _DTYPES[code]


def code_of(dtype: Any) -> int:
    """Return ONNX's element type for one of NumPy's dtypes."""
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def to_proto(values: ArrayLike, name: str = "") -> TensorProto:
    """Return a tensor's message."""
    return onnx.numpy_helper.from_array(np.asarray(values), name)


def from_proto(tensor: TensorProto) -> NDArray[Any]:
    """Return a tensor's values. Nothing is allocated for a size that is merely claimed, and no file is opened."""
    _refuse_external(tensor)
    dtype_of(tensor.data_type)
    problem = FormatError(f"the data of the tensor {tensor.name!r} does not fill its shape, {tuple(tensor.dims)}.")
    if min(tensor.dims, default=0) < 0:
        raise problem
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError:
        raise problem from None


def is_standard(domain: str) -> bool:
    """Return whether a domain is that of ONNX's own operators."""
    return domain in _STANDARD_DOMAINS


def opset_of(model: ModelProto | onnx.FunctionProto) -> int:
    """Return the version of the standard operators that a model uses."""
    return next((entry.version for entry in model.opset_import if is_standard(entry.domain)), 1)


def make_model(graph: onnx.GraphProto, opset: int, producer: str) -> ModelProto:
    """Wrap a graph in the oldest version of the format that can hold it, so that the most runtimes can read it."""
    opsets = [onnx.helper.make_opsetid("", opset)]
    version = max(onnx.helper.find_min_ir_version_for(opsets), 4)  # Before 4, every weight had to be an input.
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name=producer)


def check_model(model: ModelProto) -> None:
    """Refuse a model that breaks the specification, or whose tensors are still in other files."""
    _require_model(model)
    for message in _messages_in(model):
        if isinstance(message, TensorProto):
            _refuse_external(message)
        names = [*message.input, *message.output] if isinstance(message, onnx.NodeProto) else []
        if bytes in map(type, [getattr(message, "name", ""), *names]):
            raise FormatError("this is no valid ONNX model: a name in it is not UTF-8.")
    try:
        onnx.checker.check_model(_serialized(_without_weights(model)))
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise FormatError(f"this is no valid ONNX model: {error}") from None


def _without_weights(model: ModelProto) -> ModelProto:
    """Return a copy whose large initializers are empty. ONNX would copy them twice; `from_proto` checks them."""
    fields = {field.name: value for field, value in model.graph.ListFields() if field.name != "initializer"}
    graph = onnx.GraphProto(**fields)
    for each in model.graph.initializer:
        is_large = math.prod(each.dims) > _MAX_CHECKED
        graph.initializer.append(TensorProto(name=each.name, data_type=each.data_type, dims=[0]) if is_large else each)
    return ModelProto(**{field.name: value for field, value in model.ListFields()} | {"graph": graph})


def load_model(source: Path | BinaryIO) -> ModelProto:
    """Read a model from a path or an open file. From a path, read the tensors that it keeps in its folder too."""
    if not isinstance(source, str | os.PathLike):
        return _parsed(source.read())
    with reading(source) as file:
        model = _parsed(file.read())
        folder = os.path.realpath(os.path.dirname(file.name))
        tensors = (each for each in _messages_in(model) if isinstance(each, TensorProto))
        external = [tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL]
        spans = [_span_of(tensor, folder) for tensor in external]
        # Many tensors could name the same bytes, and so multiply them without bound.
        if sum(length for *_, length in spans) > sum(map(os.path.getsize, {path for path, *_ in spans})):
            raise FormatError("its tensors claim more external data than their files hold.")
        for tensor, (path, offset, length) in zip(external, spans, strict=True):
            with open(path, "rb") as data:
                data.seek(offset)
                tensor.raw_data = data.read(length)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def save_model(model: ModelProto, target: Path | BinaryIO) -> None:
    """Write a model to an open file, or to a path. A failed save leaves the old file as it was."""
    _require_model(model)
    if not isinstance(target, str | os.PathLike):
        target.write(_serialized(model))
        return
    with replacing(target) as file:
        file.write(_serialized(model))


def _require_model(model: Any) -> None:
    if not isinstance(model, ModelProto):
        raise TypeError(f"an onnx.ModelProto is needed, not a {type(model).__name__}.")


def _refuse_external(tensor: TensorProto) -> None:
    if tensor.data_location == TensorProto.EXTERNAL:
        raise FormatError(f"the data of the tensor {tensor.name!r} is in another file. Load the model by its path.")


def _serialized(model: ModelProto) -> bytes:
    try:
        contents = model.SerializeToString()
    except (EncodeError, ValueError):
        raise UnsupportedError(_TOO_LARGE) from None
    if len(contents) >= 2**31:
        raise UnsupportedError(_TOO_LARGE)
    return contents


def _parsed(contents: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(contents)
    except DecodeError:
        model = ModelProto()
    # A file that was cut between two fields still parses. The opsets are written after the graph.
    if not (model.HasField("graph") and model.ir_version and (model.opset_import or model.ir_version < 3)):
        raise FormatError(f"this is no ONNX model, or it is damaged or cut short.{guess_contents(contents[:64])}")
    return model


def _messages_in(message: Any) -> Iterator[Any]:
    """Yield every message inside one, wherever it is: in attributes, subgraphs and functions too."""
    pending = [message]
    while pending:
        yield (message := pending.pop())
        for field, value in () if isinstance(message, TensorProto) else message.ListFields():
            if field.message_type is not None:
                pending += [value] if hasattr(value, "ListFields") else value


def _span_of(tensor: TensorProto, folder: str) -> tuple[str, int, int]:
    """Return the file, the offset and the length of a tensor's external data."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"the data of the tensor {tensor.name!r}, {location!r},"
    path = (
        os.path.realpath(os.path.join(folder, location)) if isinstance(location, str) and "\0" not in location else ""
    )
    if not path.startswith(os.path.join(folder, "")):
        raise FormatError(f"{subject} is not inside the model's folder.")
    if not os.path.isfile(path):
        raise FormatError(f"{subject} is missing.")
    size = os.path.getsize(path)
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except ValueError:
        raise FormatError(f"{subject} has an offset or a length that is no number.") from None
    if not 0 <= offset <= offset + length <= size:
        raise FormatError(f"{subject} has {size} bytes, and not {length} from byte {offset} on.")
    return path, offset, length
