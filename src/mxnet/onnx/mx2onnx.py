"""MXNet's interface to the conversion that `relight convert` uses."""

import logging
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxnet import _dtypes, symbol
from mxnet.ndarray import NDArray
from mxnet.ndarray.ndarray import _handle
from mxnet.symbol import Symbol
from mxnet.util import is_np_shape
from relight._engine import ArgumentError, Array, Spec, switched
from relight._engine.formats import Path, read_arrays, reading, survey

__all__ = ["export_model", "get_model_metadata", "get_operator_support"]

_Params = Mapping[str, NDArray]
_log = logging.getLogger(__name__)


def export_model(
    sym: Symbol | Path,
    params: Path | _Params | Sequence[_Params],
    in_shapes: Sequence[Sequence[int]] | None = None,
    in_types: Any = np.float32,
    onnx_file_path: Path = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[int | None]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Sequence[int]] | None = None,
    *,
    sample: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    verify: bool = True,
) -> Path:
    """Write a model as ONNX, once ONNX Runtime has given the same outputs for it. Return the path.

    `sym` and `params` are files, or a symbol and its parameters: a dict, or `[arg_params, aux_params]`. `in_shapes`
    and `in_types`, once called `input_shape` and `input_type`, describe the inputs in the order of `list_inputs()`.
    With `dynamic`, the axes that are `None` in `dynamic_input_shapes` may have any size; without that list, all may
    that the model allows. The file always holds the inferred shapes, whatever `run_shape_inference` says.

    The comparison is on random inputs, except those of which `sample` has an array by name. An output may differ by
    `tolerance` times its largest value. `verify=False` skips it.
    """
    from relight._engine.export import Axis, Model, convert, distinct

    loaded, np_shape = (sym, is_np_shape()) if isinstance(sym, Symbol) else _load(sym)
    weights = _weights(params)
    model = Model(loaded.handle, weights, np_shape)
    model.outputs = distinct([re.sub(r"_output(\d*)$", r"\1", name) for name in model.outputs], loaded.list_inputs())

    shapes = in_shapes if input_shape is None else input_shape
    types = in_types if input_type is None else input_type
    with_labels = [name for name in loaded.list_inputs() if name not in weights]
    names = with_labels if shapes is not None and len(shapes) == len(with_labels) else model.inputs
    if shapes is None or len(shapes) != len(names) or not all(map(np.iterable, shapes)):
        raise ArgumentError(f"in_shapes needs a list with a shape for each of {model.inputs!r:.300}, but is {shapes}.")
    # As in MXNet, a label that was given a shape stays an input, unless it is named as one.
    model.inputs = [name for name in names if name in model.inputs or not name.endswith("label")]
    types = types if isinstance(types, list | tuple) else [types] * len(names)
    if len(types) != len(names):
        raise ArgumentError(f"there are {len(names)} in_shapes, but {len(types)} in_types.")
    specs = {name: Spec(tuple(shapes[at]), _dtypes.to_engine(types[at])) for at, name in enumerate(names)}

    patterns = dynamic_input_shapes or [[None] * len(shape) for shape in shapes]
    if dynamic and list(map(len, patterns)) != list(map(len, shapes)):
        raise ArgumentError(f"dynamic_input_shapes, {patterns}, must have the same axes as in_shapes, {shapes}.")
    axes = [
        Axis(name, number)
        for name, pattern in zip(names, patterns, strict=False)
        if dynamic and name in model.inputs
        for number, size in enumerate(pattern)
        if size is None
    ]

    inputs = _with_sample({name: specs[name] for name in model.inputs}, sample or {})
    report = convert(model, inputs, onnx_file_path, "onnx", may_vary=axes, verify=verify, tolerance=tolerance)
    if dynamic_input_shapes:
        for axis, reason in report.fixed.items():
            warnings.warn(f"{axis} keeps its size in the ONNX file: {reason}", stacklevel=2)
    for each in report.comparisons:
        if each.excuse:
            _log.warning("%s differs from the original because %s. Each layer agrees alone.", each.output, each.excuse)
        elif verbose:
            _log.info("%s differs from the original by at most %g on %s.", each.output, each.difference, each.inputs)
    return onnx_file_path


def get_model_metadata(model_file: Path) -> dict[str, list[tuple[Any, ...]]]:
    """Return an ONNX file's inputs as `(name, shape, element type)`, and its outputs as `(name, shape)`.

    They are under `"input_tensor_data"` and `"output_tensor_data"`. A size that may vary is 0.
    """
    from relight._engine.onnx import load_model

    def shape_of(port: Any) -> tuple[int, ...]:
        return tuple(axis.dim_value for axis in port.type.tensor_type.shape.dim)

    graph = load_model(model_file).graph
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [port for port in graph.input if port.name not in stored]
    return {
        "input_tensor_data": [(port.name, shape_of(port), port.type.tensor_type.elem_type) for port in inputs],
        "output_tensor_data": [(port.name, shape_of(port)) for port in graph.output],
    }


def get_operator_support(opset_version: int | None = None) -> list[str]:
    """Return the names of the operators that can be exported. Files use opset 18, so an older one has none."""
    from relight._engine.export import OPSET, convertible

    return convertible() if opset_version is None or opset_version >= OPSET else []


def _with_sample(specs: Mapping[str, Spec], sample: Mapping[str, Any]) -> dict[str, Spec | Array]:
    """Return the sample's array for each input that it has, and the spec of each other."""
    inputs: dict[str, Spec | Array] = dict(specs)
    for name, given in sample.items():
        if name not in specs:
            raise ArgumentError(f"the sample has {name!r}, but the model's inputs are {list(specs)!r:.300}.")
        values = given.asnumpy() if isinstance(given, NDArray) else np.asarray(given)
        if values.shape != specs[name].shape:
            raise ArgumentError(
                f"the sample's {name!r} has shape {values.shape}, but in_shapes has {specs[name].shape}."
            )
        inputs[name] = Array.from_numpy(values, specs[name].dtype)
    return inputs


def _load(path: Path) -> tuple[Symbol, bool]:
    """Return a file's graph, and whether it was saved in NumPy shape mode."""
    with reading(path) as file:
        np_shape = survey(file.read()).np_shape
    with switched(np_shape=np_shape):
        return symbol.load(path), np_shape


def _weights(params: Path | _Params | Sequence[_Params]) -> dict[str, Array]:
    if isinstance(params, str | os.PathLike):
        with reading(params) as file:
            parts: Any = [read_arrays(file) or {}]
    else:
        parts = params if isinstance(params, list | tuple) else [params]
    if not all(isinstance(part, Mapping) for part in parts):
        raise ArgumentError("params must be a dict of arrays by name, a list of such dicts, or the file of one.")
    named = {re.sub("^(arg|aux):", "", name): array for part in parts for name, array in part.items()}
    return {name: array if isinstance(array, Array) else _handle(array) for name, array in named.items()}
