"""A model as a program of torch.export, made by running its plain kernels under PyTorch's tracer.

The tracer's tensors have no values, so a kernel that asks for one fails, and none can be frozen into the program.
A size that varies is a symbol, on which the operators' own shape rules do their arithmetic.
"""

import contextlib
import inspect
import itertools
import keyword
import logging
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import SymInt, Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode

from relight._core.ops.call import Call
from relight._core.ops.hooks import ask, keywords_among
from relight._core.ops.plan import convert, plan_for
from relight._core.runtime.array import Array
from relight._core.state.modes import Mode
from relight._core.system.caching import cached_property
from relight._core.system.text import distinct
from relight._core.types import dtypes
from relight._core.types.devices import CPU
from relight._core.types.dtypes import DType
from relight._core.types.errors import MXNetError, UnsupportedError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.specs import Facts
from relight._export import control, lowerings, onnx_lowerings, pooling, recurrent, resizing  # noqa: F401 - Lowerings.
from relight._export.conditions import Axis, Guards
from relight._export.model import LayerError, Model
from relight._export.suppression import suppress
from relight._graph.control import ControlCall
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import infer
from relight._ops.nn.common import wide_tensor

_LARGEST_CONSTANT = 1 << 14  # A larger one, such as a block of zeros, takes less room as its recipe.
_NOT_ONE = re.compile(r"(?!.* (?:and|or) )(?:.* != 1|\((\d+)\*.*\) != \1)")  # Or, as a multiple, `(2*size) != 2`.


class Traced(NamedTuple):
    """A program, and how it corresponds to the model."""

    program: ExportedProgram
    inputs: list[str]
    varying: list[Axis]
    #: The model's name for each of the program's weights.
    weights: dict[str, str]
    #: The node that each submodule stands for, by the submodule's path.
    layers: dict[str, Node]
    #: Why the program takes only one size, for each of the axes that were to vary and do not.
    fixed: dict[Axis, str]
    guards: Guards


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence PyTorch's exporters, which speak of their own deprecations and of packages that we do not need."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


@quietly()
def trace(model: Model, example: Mapping[str, Array], varying: Collection[Axis], target: lowerings.Target) -> Traced:
    """Trace a model. The program takes its inputs in the example's order."""
    fixed: dict[Axis, str] = {}
    guards = Guards(with_ones=target == "torch")
    module = _Network(model, list(example), varying, target, fixed, guards)
    shapes = [{axis.number: Dim.AUTO for axis in varying if axis.input == name} for name in example]
    with torch.no_grad():
        tensors = tuple(array.tensor for array in example.values())
        try:
            program = torch.export.export(module, tensors, dynamic_shapes=shapes, strict=False)
        except MXNetError:
            raise
        except Exception as error:
            raise UnsupportedError(f"cannot convert the model: {_reason(error)}") from error
    # The tracer notes that a size is not 1 wherever it works out strides. The trials break each such guard, to be sure.
    program._guards_code = [each for each in program._guards_code if not _NOT_ONE.fullmatch(each)]
    for part in program.graph_module.modules():
        part.graph.eliminate_dead_code()  # Such as the outputs that only gradients read.
        part.recompile()
        for step in part.graph.nodes:
            step.meta.pop("stack_trace", None)  # It holds this machine's paths.
    layers = {f"layers.{number}": node for node, number in module.numbers.items()}
    weights = {ours: name for name, ours in module.names.items()}
    return Traced(program, list(example), list(varying), weights, layers, fixed, guards)


def _identifiers(names: Sequence[str], taken: Collection[str] = ()) -> list[str]:
    """Return names that are safe in the Python source which PyTorch generates. Usual ones stay as they are."""
    plain = [re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) for name in names]
    return distinct(plain, [*taken, *keyword.kwlist, "self", "torch"])


class _Layer(nn.Module):
    """Runs a node. PyTorch notes in which submodule each step was taken, which later tells whose step it is."""

    def forward(self, run: Callable[[], list[Tensor]]) -> list[Tensor]:
        return run()


class _Network(nn.Module):
    def __init__(
        self,
        model: Model,
        inputs: list[str],
        varying: Collection[Axis],
        target: lowerings.Target,
        fixed: dict[Axis, str],
        guards: Guards,
    ) -> None:
        """Tracing fills in `fixed` and `guards`. They are no attributes, since the tracer undoes changes to those."""
        super().__init__()
        calls = [node for node in model.graph.nodes if node.call]
        self.numbers = {node: number for number, node in enumerate(calls)}
        self.layers = nn.ModuleList(_Layer() for _ in calls)
        self.names: dict[str, str] = {}
        tracer = _Tracer(model.mode, target, _constants(model))

        def forward(*tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
            values = dict(zip(inputs, tensors, strict=True))
            values |= {name: getattr(self, ours) for name, ours in self.names.items()}
            for axis in varying:
                guards.watch(axis, values[axis.input].shape[axis.number])

            def step(node: Node, run: Callable[[], list[Tensor]]) -> list[Tensor]:
                results = self.layers[self.numbers[node]](run)
                for axis in varying:
                    if axis not in fixed and not _is_symbol(values[axis.input].shape[axis.number]):
                        assert node.call is not None
                        fixed[axis] = f"{node.call.op.name} (layer {node.name!r}) converts only for one size of it."
                return results

            outputs = tracer.evaluate(model.graph, [values[node.name] for node in model.graph.variables], step)
            seen = set(map(id, values.values()))
            for number, output in enumerate(outputs):  # Each output needs a name, and so a value, of its own.
                outputs[number] = output.clone() if id(output) in seen else output
                seen.add(id(output))
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        arguments = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in _identifiers(inputs)]
        forward.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]
        self.forward = forward
        taken = {*dir(self), *dir(torch.fx.GraphModule), "meta"}
        self.names.update(zip(model.weights, _identifiers(list(model.weights), taken), strict=True))
        states = {variable.name for variable in model.graph.state_variables}
        for name, array in model.weights.items():
            if name in states or not array.dtype.is_float:
                self.register_buffer(self.names[name], array.tensor.detach())
            else:
                self.register_parameter(self.names[name], nn.Parameter(array.tensor))


class _WithoutGenerators(TorchFunctionMode):
    """Leaves out `generator=None`, with which PyTorch's samplers take only sizes that are numbers."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **{name: each for name, each in (kwargs or {}).items() if name != "generator"})


class _Described:
    """What kernels and hooks use of a `Spec`. Its shape may hold symbols, and is worked out only if it is read."""

    device, stype = CPU, "default"

    def __init__(self, dtype: DType, find_shape: Callable[[], Shape]) -> None:
        self.dtype, self._find_shape = dtype, find_shape

    @cached_property
    def shape(self) -> Shape:
        return self._find_shape()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _Tracer(NamedTuple):
    mode: Mode
    target: lowerings.Target
    constants: Mapping[Node, Tensor]

    def evaluate(
        self,
        graph: Graph,
        tensors: Sequence[Tensor],
        step: Callable[[Node, Callable[[], list[Tensor]]], list[Tensor]] = lambda _, run: run(),
    ) -> list[Tensor]:
        """Return a graph's outputs, given its variables."""
        values = dict(zip(map(Entry, graph.variables), tensors, strict=True))
        pending = [node for node in graph.nodes if node.call and not node.inputs and node not in self.constants]
        sources = _facts_of_sources(graph, pending, tensors, self.mode) if pending else {}
        for node in graph.nodes:
            if node in self.constants:
                # The copy is the tracer's. Given values, a kernel would read them, or cache what it makes beside them.
                values[Entry(node)] = self.constants[node].clone()
            elif node.call:
                inputs = [values[entry] for entry in node.inputs]
                expected = [sources.get(entry, Facts()) for entry in node.outputs]
                try:
                    results = step(node, partial(self._apply, node.call, inputs, expected))
                except LayerError:
                    raise
                except Exception as error:
                    raise LayerError(node, _reason(error)) from error
                values.update(zip(node.outputs, results, strict=False))  # A lowering leaves out hidden outputs.
        return [values[output] for output in graph.outputs]

    def _apply(self, call: Call, tensors: list[Tensor], expected: list[Facts]) -> list[Tensor]:
        """Do what a `Plan` does. That looks sizes up in caches and compares them with limits, which symbols forbid."""
        op = call.op
        if isinstance(call, ControlCall):
            return control.lowered(call, self.evaluate, tensors)
        if op.name == "Custom":
            raise MXNetError("it is Python code, which no file of this kind can hold.")
        facts = [Facts(tuple(each.shape), dtypes.BY_TORCH[each.dtype], "default") for each in tensors]

        def shape_of(index: int) -> Shape:
            return call.infer(facts, expected, self.mode, ["shape"])[1][index].shape or ()

        inputs = [_Described(dtypes.BY_TORCH[each.dtype], partial(tuple, each.shape)) for each in tensors]
        typed = enumerate(call.infer(facts, expected, self.mode, ["dtype"])[1])
        outputs = [_Described(each.dtype or dtypes.float32, partial(shape_of, index)) for index, each in typed]
        scope = call.scope(inputs, outputs, self.mode)
        if call.state_positions() and ask(op.updates_when, scope):
            raise MXNetError("it changes its inputs, and only predictions are converted.")
        scope |= {"result": outputs[0], "generator": None, "into": None, "target": self.target, "suppress": suppress}
        kernel = lowerings.kernel_for(op, self.target, scope)
        for_lowerings = () if kernel is op.kernel else ("call", "target")
        wanted = keywords_among(op.supplied.union(call.attrs, for_lowerings), kernel)
        settings = {name: scope[name] if name in scope else ask(op.derived[name], scope) for name in wanted}
        if op.widen == "always":  # The others' half precision is for the runtime to handle, as it is on a GPU.
            tensors = list(map(wide_tensor, tensors))
        with _WithoutGenerators() if "generator" in settings else contextlib.nullcontext():
            if call.inputs == op.inputs[: len(call.inputs)]:
                results = kernel(*tensors, **settings)
            else:
                results = kernel(**dict(zip(call.inputs, tensors, strict=True)), **settings)
        results = [results] if isinstance(results, Tensor) else results
        return [convert(result, out.dtype.torch) for result, out in zip(results, outputs, strict=False)]


def _constants(model: Model) -> dict[Node, Tensor]:
    """Compute the small arrays that depend on nothing, not even on their readers' shapes."""
    found = {}
    for node in model.graph.nodes:
        if node.call and not node.inputs:
            with contextlib.suppress(MXNetError):
                plan = plan_for(node.call, (), model.mode, CPU)
                if plan.is_pure and not plan.many and plan.outputs[0].size <= _LARGEST_CONSTANT:
                    found[node] = plan.run().contiguous()
    return found


def _facts_of_sources(graph: Graph, nodes: Sequence[Node], tensors: Sequence[Tensor], mode: Mode) -> dict[Entry, Facts]:
    """Complete constants such as `zeros((0, 5))`, which their readers settle.

    Inference over a graph needs plain numbers. A size that doubles when a symbol's number does has it as a factor.
    """
    sources = [entry for node in nodes for entry in node.outputs]

    def inferred(doubled: Collection[str]) -> dict[Entry, Facts]:
        shapes = [[_hint(n) * (1 + (str(n) in doubled)) for n in each.shape] for each in tensors]
        known = [Facts(tuple(shape), dtypes.BY_TORCH[each.dtype]) for shape, each in zip(shapes, tensors, strict=True)]
        return infer(graph, dict(zip(graph.variables, known, strict=True)), mode)

    base = inferred(())
    shapes = {entry: list(base[entry].shape or ()) for entry in sources}
    waiting = {str(size): size for each in tensors for size in each.shape if _is_symbol(size)}
    # Symbols that are equal in the example may have to change together, as the batches of two inputs do.
    for names in _subsets_of_equal(waiting):
        if not waiting.keys() >= set(names):
            continue
        try:
            other = inferred(names)
        except MXNetError:
            continue
        symbol, *_ = [waiting.pop(name) for name in names]
        for entry, shape in shapes.items():
            for axis, (old, new) in enumerate(zip(base[entry].shape or (), other[entry].shape or (), strict=True)):
                if old != new:
                    shape[axis] = shape[axis] * symbol // _hint(symbol)
    return {entry: Facts(tuple(shape) or None, base[entry].dtype) for entry, shape in shapes.items()}


def _subsets_of_equal(symbols: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Return the names of symbols that are equal in the example: each alone, in pairs, and then all together."""
    hints = {name: _hint(size) for name, size in symbols.items()}
    classes = [tuple(name for name in hints if hints[name] == hint) for hint in dict.fromkeys(hints.values())]
    return [*(few for count in (1, 2) for each in classes for few in itertools.combinations(each, count)), *classes]


def _is_symbol(size: Any) -> bool:
    return isinstance(size, SymInt) and not size.node.expr.is_number


def _hint(size: Any) -> int:
    """Return the size in the example. One that depends on values has none."""
    if not isinstance(size, SymInt):
        return size
    return UNKNOWN if size.node.hint is None else size.node.hint


def _reason(error: Exception) -> str:
    if isinstance(error, MXNetError):
        return str(error)
    if "DataDependent" in type(error).__name__ or ".numpy()" in str(error):
        return "what it computes is decided in Python, from the values of its inputs."
    return f"PyTorch cannot trace it: {str(error).strip().partition(chr(10))[0]}"
