"""Gluon blocks and checkpoints as PyTorch modules."""

import copy
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch

from mxnet._kinds import as_numpy, is_numpy
from mxnet.context import Context
from mxnet.gluon import Block, Constant, HybridBlock, Parameter, SymbolBlock
from mxnet.gluon.parameter._parameter import _memory_of
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from mxnet.symbol._inference import input_specs
from mxnet.util import is_np_array, is_np_shape, np_array, np_shape
from relight._apps.tools import loading
from relight._apps.tools.checkpoints import Checkpoint, listed
from relight._apps.tools.labels import for_prediction
from relight._compiler.runtime.staged import Compiled, compile_graph
from relight._core.runtime.array import Array
from relight._core.state.modes import state, switched
from relight._core.system.caching import cached_property
from relight._core.system.locks import fork_safe_lock
from relight._core.system.nested import map_instances
from relight._core.types.devices import CPU
from relight._export.model import in_calling_order, without_labels
from relight._export.module import RelightModule, Weight
from relight._formats.mxnet.symbols import graph_from_json, graph_to_json
from relight._graph.graph import Graph

_Loaded = tuple[Symbol, Mapping[str, NDArray], Mapping[str, NDArray]]


def to_torch(model: Block | str | os.PathLike[str] | _Loaded) -> torch.nn.Module:
    """Return a trainable `torch.nn.Module` that computes what `model` does, with MXNet's gradients.

    `model` is a Gluon block, a path as the `relight` command takes it, or what `mx.model.load_checkpoint` returns.
    The module has its own copy of the weights. Like any new module it is in training mode: call `eval()` to predict.
    """
    if isinstance(model, Block):
        return _from_block(model)
    if isinstance(model, str | os.PathLike):
        return _from_checkpoint(loading.load(model))
    if isinstance(model, tuple | list) and len(model) == 3 and isinstance(model[0], Symbol):
        weights = {name: array.handle for part in model[1:] for name, array in part.items()}
        return _from_graph(model[0].handle, _GraphFunction(model[0].handle, weights, [], is_np_shape()), weights)
    raise TypeError(
        f"to_torch takes a Block, a path or (symbol, arg_params, aux_params), not a {type(model).__name__}."
    )


def _from_block(block: Block) -> RelightModule:
    arrays = [param.list_data()[0] for param in block.collect_params().values()]  # Raises unless all are initialised.
    function = _BlockFunction(block, is_np_array() or any(map(is_numpy, arrays)))
    paths: dict[Parameter, list[str]] = {param: [] for param in function.parameters}
    for path, param in function.block._collect_params_with_prefix().items():
        paths[param].append(path or param.name)
    wide, states = set(), set()
    for each in _blocks_in(function.block):
        if isinstance(each, SymbolBlock):
            graph = each._cached_graph[1].handle
            wide |= _of_batch_norms(graph)
            states |= {variable.name for variable in graph.state_variables}
        elif "running_mean" in each._reg_params:
            wide |= {param.name for param in each._reg_params.values()}

    def describe(param: Parameter, array: Array) -> Weight:
        is_constant = not param._differentiable or isinstance(param, Constant) or not array.dtype.is_float
        kind: Any = (
            "buffer" if is_constant or param.name in states else "frozen" if param.grad_req == "null" else "trained"
        )
        return Weight(paths[param] or [param.name], kind, param.name in wide)

    pairs = zip(function.parameters, (array.handle for array in arrays), strict=True)
    return RelightModule(function, [(describe(param, array), array) for param, array in pairs])


def _from_checkpoint(saved: Checkpoint) -> RelightModule:
    saved.check_runnable()
    # The loss stays, for when the module is given labels, unless it is one that cannot run.
    graph = saved.saved_graph if saved.can_train else saved.graph
    weights = {name: array for name, array in saved.saved.items() if name not in saved.inputs}
    order = saved.inputs if saved.onnx else None
    function = _GraphFunction(graph, weights, saved.named("state"), saved.np_shape, saved.cut_labels, order)
    return _from_graph(graph, function, weights, weights.keys() - saved.onnx.trained if saved.onnx else ())


def _from_graph(
    graph: Graph, function: "_GraphFunction", weights: Mapping[str, Array], constants: Iterable[str] = ()
) -> RelightModule:
    buffers, wide = {variable.name for variable in graph.state_variables}.union(constants), _of_batch_norms(graph)

    def describe(name: str) -> Weight:
        is_trained = name not in buffers and weights[name].dtype.is_float
        return Weight([name], "trained" if is_trained else "buffer", name in wide)

    return RelightModule(function, [(describe(name), weights[name]) for name in _variables(graph) if name in weights])


class _BlockFunction:
    """A copy of a block, whose parameters hold arrays only during a call."""

    def __init__(self, block: Block, uses_numpy: bool) -> None:
        held = [each for param in block.collect_params().values() for each in (param._data, param._grad) if each]
        self.block = copy.deepcopy(block, dict.fromkeys(map(id, held)))  # The arrays are left behind.
        self.parameters = list(self.block.collect_params().values())
        self._uses_numpy, self._np_shape = uses_numpy, uses_numpy or is_np_shape()
        self._traced_for: tuple[bool, bool] | None = None
        self._lock = fork_safe_lock()

    def __call__(self, weights: list[Array], /, *args: Any, **kwargs: Any) -> Any:
        def wrap(array: Array) -> Any:
            return as_numpy(NDArray(array)) if self._uses_numpy else NDArray(array)

        args, kwargs = map_instances(wrap, (args, kwargs), Array)
        with self._lock, np_shape(self._np_shape), np_array(self._uses_numpy):
            # Detectors ask for the mode as they are traced, and give other outputs in training.
            mode = state.mode.training, state.mode.training and state.recording
            if self._traced_for != mode:
                self._traced_for = mode
                for each in _blocks_in(self.block):
                    if isinstance(each, HybridBlock):
                        each._clear_cached_op()
            try:
                for param, array in zip(self.parameters, weights, strict=True):
                    context = Context(*array.spec.device)
                    param._data, param._ctx_list, param._ctx_map = [wrap(array)], [context], {_memory_of(context): 0}
                return map_instances(lambda array: array.handle, self.block(*args, **kwargs), NDArray)
            finally:
                for param in self.parameters:
                    param._data = None

    def __str__(self) -> str:
        return f"Gluon {type(self.block).__name__}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved, _lock=fork_safe_lock())


class _GraphFunction:
    """A graph that takes its data, and then if they are given its recurrent states and its labels."""

    #: The labels that more than a head's gradient reads. Without them, the layers that need them are cut off.
    _needed_labels: Sequence[str] = ()

    def __init__(
        self,
        graph: Graph,
        weights: Collection[str],
        states: Sequence[str],
        np_shape: bool,
        labels: Sequence[str] = (),
        order: list[str] | None = None,
    ) -> None:
        self._json, self._np_shape = graph_to_json(graph, np_shape), np_shape
        self._weights, self._states = [name for name in _variables(graph) if name in weights], states
        self._needed_labels = labels
        known, predicting = {*weights, *states}, _variables(self._predicting(graph))
        self._data = order or in_calling_order([name for name in predicting if name not in known])
        self._labels = [name for name in _variables(graph) if name not in known.union(predicting)]

    def __call__(self, weights: list[Array], /, *args: Any, **kwargs: Any) -> Any:
        names = [*self._data, *self._states, *self._labels]
        given = dict(zip(names, args, strict=False)) | kwargs
        needed = [*self._data, *(self._labels if given.keys() & self._labels else ())]
        if len(given) != len(args) + len(kwargs) or not set(needed) <= given.keys() <= set(names):
            raise TypeError(f"the model takes {self}, but got {len(args)} by position and {list(kwargs)} by name.")
        for name, value in given.items():
            if not isinstance(value, Array):
                raise TypeError(f"{name} must be a torch.Tensor, not a {type(value).__name__}.")
        compiled = self._compiled[bool(given.keys() & self._labels)]
        values = dict(zip(self._weights, weights, strict=True)) | given
        device = next((array.spec.device for array in values.values()), CPU)
        with switched(np_shape=self._np_shape):
            if not values.keys() >= set(self._states):
                shapes, dtypes = ({name: getattr(x, part) for name, x in values.items()} for part in ("shape", "dtype"))
                specs = input_specs(compiled.graph, shapes, dtypes, {}).items()
                values |= {
                    node.name: Array.zeros(spec._replace(device=device))
                    for node, spec in specs
                    if node.name not in values
                }
            outputs = compiled([values[variable.name] for variable in compiled.graph.variables], device)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _predicting(self, graph: Graph) -> Graph:
        if self._needed_labels:
            return for_prediction(graph, self._needed_labels, set(self._weights))
        return without_labels(graph)

    @cached_property
    def _compiled(self) -> tuple[Compiled, Compiled]:
        graph = graph_from_json(self._json, self._np_shape)
        # A PyTorch program may call on any stream, or within a capture of its own.
        return compile_graph(self._predicting(graph), "never"), compile_graph(graph, "never")

    def __str__(self) -> str:
        return f"({listed([*self._data, *(f'[{name}]' for name in (*self._states, *self._labels))])})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}


def _blocks_in(block: Block) -> Iterable[Block]:
    found: list[Block] = []
    block.apply(found.append)
    return found


def _variables(graph: Graph) -> list[str]:
    return list(dict.fromkeys(variable.name for variable in graph.variables))


def _of_batch_norms(graph: Graph) -> set[str]:
    norms = [node for node in graph.nodes if node.call and "BatchNorm" in node.call.op.name]
    return {entry.node.name for node in norms for entry in node.inputs[1:]}
