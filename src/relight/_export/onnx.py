"""Writing a traced model as ONNX through PyTorch's exporter, and running the file in ONNX Runtime."""

import ast
import itertools
import operator
import os
import re
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import relight
from relight._core.runtime.array import Array
from relight._core.system.text import distinct
from relight._core.types import dtypes
from relight._core.types.errors import MXNetError, UnsupportedError
from relight._export.conditions import Axis
from relight._export.model import LayerError, Model
from relight._export.support import OPSET
from relight._export.tracing import Traced, quietly
from relight._graph.graph import Node

try:
    import onnx
    import onnx_ir as ir
    import onnxruntime  # type: ignore[import-untyped, unused-ignore]
    import onnxscript.optimizer
except ModuleNotFoundError as error:
    advice = f"converting to ONNX needs the package {error.name}: pip install 'path/to/relight[onnx]'"
    raise ImportError(advice, name=error.name) from error
from onnx.reference import ReferenceEvaluator
from onnx_ir.passes import common as passes

from relight._export.translations import TRANSLATIONS

_REDUCTIONS = {getattr(torch.ops.aten, name) for name in "amax amin cumprod cumsum mean prod std sum var".split()}
_IR_VERSION = 8  # The oldest that has this opset, so that the most runtimes can read the file.
#: Protobuf holds 2 GB. A model with more than this many bytes of weights keeps them in a second file.
LARGEST_INLINE = 2**31 - 2**27


@quietly()
def write(model: Model, traced: Traced, path: str) -> None:
    """Write the file, and `PATH.data` if the weights need it."""
    if any(array.dtype is dtypes.bfloat16 for array in model.weights.values()):
        raise UnsupportedError("ONNX has few operators for bfloat16. Cast the model to float32 or float16.")
    result = _translated(traced)
    _simplify(result, traced)
    _rename(result, model, traced)
    _name_sizes(result.graph, traced.varying)
    passes.ClearMetadataAndDocStringPass()(result)
    for value in *result.graph.inputs, *result.graph.outputs, *result.graph.initializers.values():
        value.metadata_props.clear()
    result.producer_name, result.producer_version, result.ir_version = "relight", relight.__version__, _IR_VERSION
    size = sum(value.const_value.nbytes for value in result.graph.initializers.values() if value.const_value)
    ir.save(result, path, external_data=f"{os.path.basename(path)}.data" if size > LARGEST_INLINE else None)
    try:
        onnx.checker.check_model(path, full_check=size <= LARGEST_INLINE)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise _blamed(model, error, "its translation is no valid ONNX") from error


def load(model: Model, path: str) -> Callable[[Mapping[str, Array]], list[Array]]:
    """Return the file as a function of its inputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its exceptions have no base class of their own.
        if "NOT_IMPLEMENTED" not in str(error):
            raise _blamed(model, error, "ONNX Runtime cannot load its translation") from error
        # The file is valid, and another runtime may have the kernel. Many are missing for float64.
        lacking = str(error).rpartition(" : ")[2]
        warnings.warn(f"ONNX Runtime cannot run this file, so ONNX's own evaluator checks it: {lacking}", stacklevel=2)
        session = ReferenceEvaluator(onnx.load(path))

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        try:
            outputs = session.run(None, {name: array.numpy_view() for name, array in inputs.items()})
        except Exception as error:
            raise _blamed(model, error, "ONNX Runtime cannot run its translation") from error
        return [Array.from_numpy(each, dtypes.as_dtype(each.dtype)) for each in map(np.asarray, outputs)]

    return run


def _narrow_reductions(program: torch.export.ExportedProgram) -> None:
    """Cast after each reduction in half precision. The exporter computes it in float32, and would leave it so."""
    for part in program.graph_module.modules():
        for step in list(part.graph.nodes):
            is_half = getattr(step.meta.get("val"), "dtype", None) is torch.float16
            if is_half and getattr(step.target, "overloadpacket", None) in _REDUCTIONS:
                with part.graph.inserting_after(step):
                    cast = part.graph.call_function(torch.ops.aten._to_copy.default, (step,), {"dtype": torch.float16})
                cast.meta = dict(step.meta)
                with part._set_replace_hook(program.graph_signature.get_replace_hook()):
                    step.replace_all_uses_with(cast, partial(operator.is_not, cast))
        part.recompile()


def _translated(traced: Traced) -> ir.Model:
    _narrow_reductions(traced.program)
    try:
        program = torch.onnx.export(
            traced.program, opset_version=OPSET, optimize=False, verbose=False, custom_translation_table=TRANSLATIONS
        )
    except torch.onnx.OnnxExporterError as error:
        causes = list(_causes(error))
        for step in _steps_under_way(causes):
            for path, _ in step.meta.get("nn_module_stack", {}).values():
                if path in traced.layers:
                    raise LayerError(traced.layers[path], f"PyTorch cannot write its {step.target} as ONNX.") from error
        raise UnsupportedError(f"PyTorch's ONNX exporter failed: {str(causes[-1]).strip().splitlines()[0]}") from error
    assert program is not None
    return program.model


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _steps_under_way(errors: Sequence[BaseException]) -> Iterator[torch.fx.Node]:
    """Yield the steps that the exporter was working on, the innermost first. Its errors do not carry them."""
    for error in reversed(errors):
        for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
            yield from (each for each in frame.f_locals.values() if isinstance(each, torch.fx.Node))


def _simplify(result: ir.Model, traced: Traced) -> None:
    """Fold constants, but never a weight, which would lose its name. Runtimes fold those as they load."""

    def should_fold(node: ir.Node) -> bool | None:
        reads_weight = any(value is not None and value.name in traced.weights for value in node.inputs)
        return False if reads_weight and node.op_type != "Shape" else None

    passes.InlinePass()(result)
    onnxscript.optimizer.fold_constants(result, onnx_shape_inference=True, should_fold=should_fold)
    for each in passes.RemoveUnusedNodesPass, passes.RemoveUnusedOpsetsPass, passes.OutputFixPass, passes.NameFixPass:
        each()(result)


def _rename(result: ir.Model, model: Model, traced: Traced) -> None:
    """Give inputs, outputs and weights the model's names, and name each node and its values after its layer."""
    graph = result.graph
    kept = dict(zip([*graph.inputs, *graph.outputs], [*traced.inputs, *model.outputs], strict=True))
    kept |= {value: traced.weights[name] for name, value in graph.initializers.items() if name in traced.weights}
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    # A node that simplifying made belongs to the layer of the one before it.
    own = [_layer_of(node, traced) for node in nodes]
    layers: Iterator[str] = itertools.accumulate(own, lambda before, layer: layer or before)
    wishes = [f"{layer}/{node.op_type}" for layer, node in zip(layers, nodes, strict=True)]
    for node, name in zip(nodes, distinct(wishes), strict=True):
        node.name = name
    graphs = [graph, *graph.subgraphs()]
    others = {value: f"{node.name}:{at}" for node in nodes for at, value in enumerate(node.outputs) if value.name}
    others |= {value: value.name or "" for each in graphs for value in (*each.inputs, *each.initializers.values())}
    others = {value: wish for value, wish in others.items() if value not in kept}
    names = kept | dict(zip(others, distinct(list(others.values()), kept.values()), strict=True))
    stored = [(each, list(each.initializers.values())) for each in graphs]
    for each, _ in stored:  # They are keyed by name, and a new name may be another's old one.
        each.initializers.clear()
    for value, name in names.items():
        value.name = name
    for each, values in stored:
        for value in values:
            each.register_initializer(value)


def _layer_of(node: ir.Node, traced: Traced) -> str:
    paths = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
    return next((traced.layers[path].name for path in paths if path in traced.layers), "")


def _name_sizes(graph: ir.Graph, varying: Collection[Axis]) -> None:
    """Call the varying sizes after their inputs, and not `s77`."""
    shapes: dict[Any, Any] = {value.name: value.shape for value in graph.inputs}
    names: dict[str, str] = {}
    for axis in varying:
        word = re.sub(r"\W", "_", axis.input)
        names.setdefault(str(shapes[axis.input][axis.number]), f"{word}_{axis.number}")
    values = [*graph.inputs, *(value for node in ir.traversal.RecursiveGraphIterator(graph) for value in node.outputs)]

    def renamed(size: Any) -> Any:
        if isinstance(size, int) or size.value is None:
            return size
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), size.value)

    for value in values:
        if value.shape is not None:
            value.shape = ir.Shape(map(renamed, value.shape))


def _blamed(model: Model, error: Exception, fault: str) -> MXNetError:
    """Return an error that names the layer after which the node in a message of ONNX's is named."""
    text = " ".join(str(error).split())[:400]
    named: list[Node] = [node for node in model.graph.nodes if node.call and f"{node.name}/" in text]
    if not named:
        return UnsupportedError(f"cannot convert the model: {fault}: {text}")
    return LayerError(max(named, key=lambda node: len(node.name)), f"{fault}: {text}")
