"""Executors: symbols bound to arrays."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mxnet._head_gradients import is_unread, trimmed
from mxnet._python_operators import python_arguments
from mxnet._watching import Reporter
from mxnet.context import Context, _device_of
from mxnet.ndarray.ndarray import NDArray, _handle
from relight._engine import (
    Array,
    BoundGraph,
    Compiled,
    Device,
    Graph,
    MXNetError,
    Node,
    Spec,
    StorageType,
    as_grad_req,
    compile_graph,
    gradient_storage,
    place,
    switched,
)
from relight._engine.operators import custom

if TYPE_CHECKING:
    from mxnet.symbol import Symbol

__all__ = ["Executor"]

_GROUP = "__ctx_group__"
_GradReqs = str | Sequence[str] | Mapping[str, str]
_Groups = Mapping[str, Context] | None


class Executor:
    """Runs a symbol on a fixed set of arrays. `Symbol.bind` and `Symbol.simple_bind` make one.

    `outputs` and the gradient arrays are overwritten by each pass, and keep their identity.
    """

    def __init__(
        self,
        symbol: "Symbol",
        ctx: Context,
        arrays: Mapping[Node, NDArray],
        grads: Mapping[Node, NDArray],
        reqs: Mapping[Node, str],
        group2ctx: _Groups,
        compiled: Compiled | None = None,
    ) -> None:
        graph, device = symbol.handle, _device_of(ctx)
        for node, array in (*arrays.items(), *grads.items()):
            home = _handle(array).spec.device
            if not (home == device or home.shares_memory_with(device) or group2ctx):
                raise MXNetError(f"{node.name} is on {array.context}, but the whole graph runs on {ctx}.")
        self._symbol, self._ctx, self._reqs, self._group2ctx = symbol, ctx, reqs, group2ctx
        self.arg_arrays = [arrays[node] for node in graph.arguments]
        self.aux_arrays = [arrays[node] for node in graph.auxiliaries]
        self.grad_arrays = [grads.get(node) for node in graph.arguments]
        buffers = {node: (grad.handle, as_grad_req(reqs[node])) for node, grad in grads.items()}
        handles = {node: array.handle for node, array in arrays.items()}
        placed, homes = _placed(graph, handles, ctx, group2ctx) if group2ctx else (graph, [])
        self._bound = BoundGraph(compiled or compile_graph(placed), handles, buffers, device)
        for output, home in zip(self._bound.outputs, homes, strict=False):
            if home.shares_memory_with(output.spec.device):
                output.spec = output.spec._replace(device=home)
        self._fixed_scales = [arrays[node] for node in _fixed_scales(graph) if arrays[node].writable]
        self._python_arguments = [handles[graph.variables[at]] for at in python_arguments(graph)]
        #: Says who is to watch a pass that begins now, if anyone is.
        self._watcher: Callable[[], Reporter | None] = lambda: None
        self.outputs = [NDArray(array) for array in self._bound.outputs]

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        """The arguments, by name."""
        return _named(self._symbol.list_arguments(), self.arg_arrays)

    @property
    def grad_dict(self) -> dict[str, NDArray | None]:
        """The gradient arrays, by their argument's name."""
        return _named(self._symbol.list_arguments(), self.grad_arrays)

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        """The auxiliary states, by name."""
        return _named(self._symbol.list_auxiliary_states(), self.aux_arrays)

    @property
    def output_dict(self) -> dict[str, NDArray]:
        """The outputs, by name."""
        return _named(self._symbol.list_outputs(), self.outputs)

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copy the given arguments in, and compute the outputs."""
        arguments = self.arg_dict if kwargs else {}
        for name, value in kwargs.items():
            if name not in arguments:
                raise TypeError(f"{name} is not an argument of this executor.")
            if not isinstance(value, NDArray | np.ndarray):
                raise ValueError(f"{name} must be an NDArray or a NumPy array, not {type(value).__name__}.")
            _copy_in(name, value, arguments[name])
        if is_train and self._fixed_scales:
            with switched(recording=False):
                for scale in self._fixed_scales:
                    scale[...] = 1
        custom.offer(self._python_arguments)
        self._bound.forward(bool(is_train), self._watcher())
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Compute the gradients of the last forward pass. An output that is given no gradient gets ones."""
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        given = [] if out_grads is None else [out_grads] if isinstance(out_grads, NDArray) else out_grads
        grads = list(given)
        for at, (grad, output, entry) in enumerate(zip(grads, self.outputs, self._symbol.handle.outputs, strict=False)):
            grads[at] = output if is_unread(entry) else trimmed(grad, output)
            if output.stype != "default" and _handle(grads[at]).shape == output.shape:
                grads[at] = grads[at].tostype(output.stype)  # As in MXNet. It decides which rows are stored.
        self._bound.backward([_handle(grad) for grad in grads], bool(is_train))

    def set_monitor_callback(self, callback: Callable[[bytes, Any], Any], monitor_all: bool = False) -> None:
        """Call `callback(name, array)` with each operator's outputs and gradients, and with `monitor_all` its inputs.

        The name is bytes. From now on the graph runs operator by operator, which is slower.
        """
        reporter = Reporter(callback, monitor_all)
        self._watcher = lambda: reporter

    def copy_params_from(
        self,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy values into the arguments and auxiliary states of the same names."""
        for given, own, role in (arg_params, self.arg_dict, "an argument"), (aux_params, self.aux_dict, "a state"):
            for name, value in (given or {}).items():
                if name in own:
                    _copy_in(name, value, own[name])
                elif not allow_extra_params:
                    raise ValueError(f"{name} is not {role} of this executor; allow_extra_params=True skips it.")

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any) -> "Executor":
        """Return an executor for other input shapes that shares this one's memory.

        `partial_shaping` lets arguments that are not named change shape too, and `allow_up_sizing`
        lets an array that has to grow be replaced by a new one.
        """
        arg_shapes, _, aux_shapes = self._symbol.infer_shape(**kwargs)
        if arg_shapes is None:
            raise ValueError("the given shapes do not settle all of the others.")

        def resized(node: Node, array: NDArray, shape: tuple[int, ...]) -> NDArray:
            if shape == array.handle.spec.shape:
                return array
            spec = array.handle.spec._replace(shape=shape)
            if not (partial_shaping or node.name in kwargs):
                raise MXNetError(
                    f"{node.name} would go from {array.shape} to {shape}; partial_shaping=True allows that."
                )
            if spec.size > array.size and not allow_up_sizing:
                raise MXNetError(
                    f"{node.name} would grow from {array.shape} to {shape}; allow_up_sizing=True allows that."
                )
            return _reused(array, spec)

        graph = self._symbol.handle
        shapes = dict(zip([*graph.arguments, *graph.auxiliaries], arg_shapes + aux_shapes, strict=True))
        arrays, grads = (
            {node: resized(node, a, shapes[node]) for node, a in zip(shapes, group, strict=False) if a is not None}
            for group in ([*self.arg_arrays, *self.aux_arrays], self.grad_arrays)
        )
        executor = Executor(self._symbol, self._ctx, arrays, grads, self._reqs, self._group2ctx, self._bound.compiled)
        executor._watcher = self._watcher
        executor.outputs = [
            _reused(old, new.handle.spec) for old, new in zip(self.outputs, executor.outputs, strict=True)
        ]
        executor._bound.outputs = [output.handle for output in executor.outputs]
        return executor

    def debug_str(self) -> str:
        """Return the graph as text, a node to a line, and then about how much memory a pass takes."""
        peak = self._bound.peak_bytes()
        # Programs take the figure from the third line from the end.
        totals = "" if peak is None else f"\nTotal {peak >> 20} MB allocated\nTotal 0 TempSpace resource requested\n"
        return self._symbol.debug_str() + totals

    def get_optimized_symbol(self) -> "Symbol":
        """Return the symbol with repeated expressions merged, as they are when it runs. Fusion is not shown."""
        return type(self._symbol)(self._bound.without_duplicates())


def _bind(
    symbol: "Symbol",
    ctx: Context,
    args: Any,
    args_grad: Any,
    grad_req: _GradReqs,
    aux_states: Any,
    group2ctx: _Groups,
    shared_exec: Executor | None,
) -> Executor:
    graph = symbol.handle
    arrays = _matched("args", graph.arguments, args) | _matched("aux_states", graph.auxiliaries, aux_states or [])
    if missing := [node.name for node in graph.variables if node not in arrays]:
        raise ValueError(f"no array was given for {', '.join(missing):.500}.")
    grads = {} if args_grad is None else _matched("args_grad", graph.arguments, args_grad)
    compiled = None if group2ctx else _shareable(shared_exec, graph, arrays)
    return Executor(symbol, ctx, arrays, grads, _requests(graph.arguments, grad_req), group2ctx, compiled)


def _simple_bind(
    symbol: "Symbol",
    ctx: Context,
    specs: Mapping[Node, Spec],
    grad_req: _GradReqs,
    group2ctx: _Groups,
    shared_arg_names: Collection[str],
    shared_exec: Executor | None,
    shared_buffer: dict[str, NDArray] | None,
) -> Executor:
    graph, device, homes = symbol.handle, _device_of(ctx), _homes(group2ctx)
    reqs, shared_arg_names = _requests(graph.arguments, grad_req), set(shared_arg_names)
    shared: dict[str, NDArray | None] = {}
    if shared_exec is not None:
        arguments, gradients = shared_exec.arg_dict, shared_exec.grad_dict
        for name in arguments.keys() & shared_arg_names:
            shared |= {name: arguments[name], f"grad of {name}": gradients[name]}
        shared |= shared_exec.aux_dict

    def array_for(node: Node, key: str, stype: StorageType) -> NDArray:
        spec = specs[node]._replace(device=homes.get(node.text.get(_GROUP, ""), device), stype=stype)
        if (array := shared.get(key)) is not None:
            if array.handle.spec.as_facts() != spec.as_facts():
                raise MXNetError(
                    f"the shared {key} is {array.handle.spec.as_facts()}, but {spec.as_facts()} is needed."
                )
            return array
        if shared_buffer is None or node.name in shared_arg_names or node in graph.state_variables:
            return _reused(None, spec)
        array = _reused(shared_buffer.get(key), spec)
        if key not in shared_buffer or array.size > shared_buffer[key].size:
            shared_buffer[key] = array
        return array

    arrays = {node: array_for(node, node.name, specs[node].stype) for node in graph.variables}
    together = {node: spec._replace(device=device) for node, spec in specs.items()}  # Beside the graph's constants.
    stypes = gradient_storage(graph, together, [node for node, req in reqs.items() if req != "null"], device)
    grads = {node: array_for(node, f"grad of {node.name}", stype) for node, stype in stypes.items()}
    compiled = None if group2ctx else _shareable(shared_exec, graph, arrays)
    return Executor(symbol, ctx, arrays, grads, reqs, group2ctx, compiled)


def _shareable(other: Executor | None, graph: Graph, arrays: Mapping[Node, NDArray]) -> Compiled | None:
    """Return another executor's compiled graph, if it runs this graph on these weights.

    A compiled graph keeps one set of prepared weights, which executors with different ones would remake in turn.
    """
    if not isinstance(other, Executor) or other._bound.compiled.graph is not graph:
        return None
    theirs = zip([*graph.arguments, *graph.auxiliaries], [*other.arg_arrays, *other.aux_arrays], strict=True)
    differing = {node for node, array in theirs if array is not arrays[node]}
    layers = [node for node in graph.nodes if node.call and "weight" in node.call.inputs]
    weights = {entry.node for layer in layers for entry in layer.inputs[1:]}
    return other._bound.compiled if differing.isdisjoint(weights | graph.state_variables) else None


def _homes(group2ctx: _Groups) -> dict[str, Device]:
    return {group: _device_of(context) for group, context in (group2ctx or {}).items()}


def _fixed_scales(graph: Graph) -> list[Node]:
    """Return the variables that are only ever read as ones, because of `fix_gamma`.

    Training resets them, as MXNet does. Otherwise weight decay would leave wrong scales in checkpoints.
    """
    uses = Counter(node.inputs[1] for node in graph.nodes if node.call and node.call.attrs.get("fix_gamma"))
    return [
        scale.node for scale, count in uses.items() if scale.node.is_variable and count == len(graph.readers[scale])
    ]


def _placed(
    graph: Graph, arrays: Mapping[Node, Array], ctx: Context, group2ctx: Mapping[str, Context]
) -> tuple[Graph, list[Device]]:
    groups = _homes(group2ctx)
    variables = {node: array.spec.device for node, array in arrays.items()}
    return place(graph, variables, lambda node: groups.get(node.text.get(_GROUP, "")), _device_of(ctx))


def _reused(array: NDArray | None, spec: Spec) -> NDArray:
    """Return the front of an array if it can hold `spec`, and otherwise new zeros."""
    if array is not None and array.size >= spec.size and array.handle.spec._replace(shape=spec.shape) == spec:
        if array.shape == spec.shape:
            return array
        if spec.stype == "default":
            return NDArray(array.handle.view(spec.shape))
    return NDArray(Array.zeros(spec))


def _matched(role: str, nodes: Sequence[Node], given: Any) -> dict[Node, Any]:
    """Pair variables with values that are given in a list or by name, leaving out those that get none."""
    if isinstance(given, Mapping):
        given = [given.get(node.name) for node in nodes]
    if not isinstance(given, list | tuple):
        raise TypeError(f"{role} must be a list or a dict, not {type(given).__name__}.")
    if len(given) != len(nodes):
        raise ValueError(
            f"{role} has {len(given)} items, for the {len(nodes)} of {[node.name for node in nodes]!r:.500}."
        )
    return {node: value for node, value in zip(nodes, given, strict=True) if value is not None}


def _requests(arguments: Sequence[Node], grad_req: _GradReqs) -> dict[Node, str]:
    given = _matched("grad_req", arguments, [grad_req] * len(arguments) if isinstance(grad_req, str) else grad_req)
    return {node: as_grad_req(given.get(node, "null")) for node in arguments}


def _named(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    named = dict(zip(names, values, strict=True))
    if len(named) < len(names):
        raise ValueError(f"several share the name {Counter(names).most_common(1)[0][0]!r}, so use the list instead.")
    return named


def _copy_in(name: str, value: Any, target: NDArray) -> None:
    if value.shape != target.shape:
        raise ValueError(f"{name} is bound with shape {target.shape}, but got shape {value.shape}; see reshape.")
    with switched(recording=False):
        target[...] = value
