"""The Symbol class, and how operators are applied to it."""

import copy
import difflib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from mxnet import _calls
from mxnet._arithmetic import Arithmetic, Spelling
from mxnet._namespaces import METHODS, Operators, split_arguments, split_points
from mxnet.attribute import AttrScope
from mxnet.base import NotImplementedForSymbol
from mxnet.context import Context, current_context
from mxnet.executor import Executor, _bind, _simple_bind
from mxnet.name import NameManager
from mxnet.ndarray import NDArray
from mxnet.symbol import _inference
from relight._engine import (
    SHORTHANDS,
    ArgumentError,
    DTypeError,
    Entry,
    Graph,
    Node,
    Op,
    UnsupportedError,
    annotation_key,
    as_dtype,
    held_graphs,
    make_node,
    quantization,
    registry,
    state,
    to_text,
)
from relight._engine.formats import Path, graph_from_json, graph_to_json, replacing

__all__ = ["Symbol"]


def _needs_values(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedForSymbol(name)

    return refuse


class Symbol(Arithmetic):
    """One or more outputs of a graph of operators. It describes a computation, and holds no values.

    Start a graph with `mx.sym.var`, and extend it with the operators of `mx.sym`. An operator that is not given its
    weights makes variables for them, named after itself. To run a graph, use `eval`, `bind`, `mx.mod.Module` or
    `gluon.SymbolBlock`.

    Indexing a symbol picks among its outputs, not among elements. Arithmetic between two symbols does not broadcast:
    for that, use `mx.sym.broadcast_add` and the like.

    Args:
        handle: The internal graph to wrap. Programs do not call this constructor.

    Example:
        >>> import mxnet as mx
        >>> a, b = mx.sym.var("a"), mx.sym.var("b")
        >>> (result,) = (2 * a + b).eval(a=mx.nd.array([1, 2]), b=mx.nd.array([10, 10]))
        >>> print(result.asnumpy())
        [12. 14.]
    """

    __slots__ = ("__weakref__", "handle")

    def __init__(self, handle: Graph) -> None:
        self.handle = handle

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # The methods that are operators.

    # Structure.

    @property
    def name(self) -> str | None:
        """The name of the node that makes the outputs, or `None` if several do."""
        node = self._node()
        return node.name if node else None

    def list_arguments(self) -> list[str]:
        """Return the names of the graph's data, labels and weights. `list_auxiliary_states` gives its other inputs.

        `infer_shape` and `bind` use this order.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
            >>> net.list_arguments()
            ['data', 'fc_weight', 'fc_bias']
        """
        return [node.name for node in self.handle.arguments]

    def list_auxiliary_states(self) -> list[str]:
        """Return the names of the inputs that operators update themselves, such as running means."""
        return [node.name for node in self.handle.auxiliaries]

    def list_inputs(self) -> list[str]:
        """Return the names of the arguments and auxiliary states together."""
        return [node.name for node in self.handle.variables]

    def list_outputs(self) -> list[str]:
        """Return the names of the outputs."""
        return [output.name for output in self.handle.outputs]

    def get_internals(self) -> "Symbol":
        """Return a symbol whose outputs are every variable and every operator's outputs.

        Index it by name to cut a network at an inner layer, for example to extract features. The output of a layer
        named `fc` is `fc_output`.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
            >>> internals = mx.sym.relu(net, name="act").get_internals()
            >>> internals.list_outputs()
            ['data', 'fc_weight', 'fc_bias', 'fc_output', 'act_output']
            >>> internals["fc_output"]
            <Symbol fc>
        """
        return Symbol(Graph(entry for node in self.handle.nodes for entry in node.visible_outputs))

    def get_children(self) -> "Symbol | None":
        """Return the inputs of the nodes that make the outputs, or `None` if they have none."""
        nodes = dict.fromkeys(output.node for output in self.handle.outputs)
        children = [entry for node in nodes for entry in node.inputs]
        return Symbol(Graph(children)) if children else None

    def debug_str(self) -> str:
        """Return the graph as text, a node to a line."""
        return str(self.handle)

    def __len__(self) -> int:
        return len(self.handle.outputs)

    def __iter__(self) -> Iterator["Symbol"]:
        return (Symbol(Graph([output])) for output in self.handle.outputs)

    def __getitem__(self, index: int | str | slice) -> "Symbol":
        """Pick outputs by position or by name."""
        outputs = self.handle.outputs
        if isinstance(index, str):
            named = [output for output in outputs if output.name == index]
            if len(named) != 1:
                near = [] if named else difflib.get_close_matches(f"{index}_output", self.list_outputs())
                advice = f" The nearest names are {near}." if near else ""
                raise ValueError(f"{len(named)} outputs are named {index!r}, where there must be one.{advice}")
            return Symbol(Graph(named))
        if isinstance(index, slice):
            return Symbol(Graph(outputs[index]))
        if not hasattr(index, "__index__"):
            raise TypeError("indexing a Symbol picks among its outputs; to pick elements, use slice or take.")
        return Symbol(Graph([outputs[index]]))

    def __call__(self, *args: "Symbol", name: str | None = None, **kwargs: "Symbol") -> "Symbol":
        """Return a copy in which symbols take the place of some arguments."""
        if args and kwargs:
            raise TypeError("give the inputs either all by position or all by name.")
        arguments = self.handle.arguments
        if len(args) > len(arguments) or kwargs.keys() - set(self.list_inputs()):
            raise ArgumentError(
                f"the symbol's arguments are {self.list_arguments()}, but got {list(kwargs) or len(args)}."
            )
        given = dict(zip(arguments, args, strict=False))
        given.update((node, kwargs[node.name]) for node in self.handle.variables if node.name in kwargs)

        def substitute(node: Node, inputs: tuple[Entry, ...]) -> list[Entry]:
            return [_only_entry(given[node])] if node in given else node.with_inputs(inputs).outputs

        composed = Symbol(self.handle.rewrite(substitute))
        if name and (node := composed._node()):
            node.name = name
        return composed

    def _gen_atomic_symbol(self) -> "Symbol":
        """Return the last operator alone, on new variables, which tools that rewrite graphs call on other inputs."""
        node = self._node()
        if node is None or node.call is None:
            raise ArgumentError(f"{self!r} is not the result of one operator.")
        inputs = [Entry(Node(f"{node.name}_{label}")) for label in node.call.input_names(len(node.inputs))]
        return Symbol(Graph(node.with_inputs(inputs).visible_outputs))

    # Attributes.

    def attr(self, key: str) -> str | None:
        """Return one attribute of the node that makes the outputs."""
        node = self._node()
        return node.text.get(annotation_key(key)) if node else None

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """Return the attributes of the node that makes the outputs."""
        if recursive:
            raise DeprecationWarning("list_attr(recursive=True) was replaced by attr_dict().")
        return _attributes(self.handle.outputs[0].node)

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """Return the attributes of every node that has any, by the node's name."""
        found: dict[str, dict[str, str]] = {}
        for node in self.handle.nodes:
            if node.text:
                found.setdefault(node.name, {}).update(_attributes(node))
        return found

    def _set_attr(self, **kwargs: str) -> None:
        node = self._node()
        if node is None or not all(isinstance(value, str) for value in kwargs.values()):
            raise ValueError("attributes must be strings, and can be set on only one node at a time.")
        text = node.text | {annotation_key(key): value for key, value in kwargs.items()}
        if node.call:
            node.call = make_node(node.call.op, node.name, text, node.inputs, subgraphs=held_graphs(node)).call
        node.text = text
        self.handle = Graph(self.handle.outputs)  # What was worked out or compiled for the old one no longer holds.

    # Inference. Each method takes what is known by position among the arguments, or by name.

    def infer_shape(self, *args: Any, **kwargs: Any) -> _inference.Inferred:
        """Work out the shapes of all inputs and outputs from the shapes of some inputs, without running the graph.

        Args:
            *args: Known shapes, in the order of `list_arguments()`, with `None` for one that is unknown.
            **kwargs: Or known shapes by name.

        Returns:
            Three lists of shapes, in the order of `list_arguments()`, `list_outputs()` and `list_auxiliary_states()`.
            If some shapes do not follow, it warns and returns three `None`s; `infer_shape_partial` returns the rest.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
            >>> net.infer_shape(data=(8, 3))
            ([(8, 3), (4, 3), (4,)], [(8, 4)], [])
        """
        return _inference.shapes(self.handle, args, kwargs, partial=False)

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> _inference.Inferred:
        """Return as much of each shape as can be inferred."""
        return _inference.shapes(self.handle, args, kwargs, partial=True)

    def infer_type(self, *args: Any, **kwargs: Any) -> _inference.Inferred:
        """Return the dtypes of the arguments, outputs and auxiliary states, or three `None`s if some are unknown."""
        return _inference.types(self.handle, args, kwargs, partial=False)

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> _inference.Inferred:
        """Return the dtypes that can be inferred, and `None` for the others."""
        return _inference.types(self.handle, args, kwargs, partial=True)

    # Execution.

    def bind(
        self,
        ctx: Context,
        args: Sequence[NDArray] | Mapping[str, NDArray],
        args_grad: Sequence[NDArray | None] | Mapping[str, NDArray] | None = None,
        grad_req: str | Sequence[str] | Mapping[str, str] = "write",
        aux_states: Sequence[NDArray] | Mapping[str, NDArray] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_exec: Executor | None = None,
    ) -> Executor:
        """Make an executor, which runs the graph on arrays that you supply. It uses them, and does not copy them.

        Args:
            ctx: The device to run on. The arrays must be there.
            args: An array for each argument: a list in the order of `list_arguments()`, or a dict by name.
            args_grad: The arrays to which gradients are written, in the same form. An argument without one gets no
                gradient.
            grad_req: Whether a backward pass replaces each gradient (`"write"`), adds to it (`"add"`) or skips it
                (`"null"`). Give one for all arguments, a list in the order of `list_arguments()`, or a dict by name.
            aux_states: An array for each of `list_auxiliary_states()`, as a list or a dict.
            group2ctx: A context for each `ctx_group` attribute, to spread the graph over several devices.
            shared_exec: Another executor. If it runs this symbol on the same weights, the two share what is compiled.

        Returns:
            An `Executor`, with the methods `forward` and `backward`.

        Example:
            >>> import mxnet as mx
            >>> x, grad = mx.sym.var("x"), mx.nd.zeros(2)
            >>> executor = (x * x).bind(mx.cpu(), {"x": mx.nd.array([1, 3])}, args_grad={"x": grad})
            >>> print(executor.forward(is_train=True)[0].asnumpy())
            [1. 9.]
            >>> executor.backward()
            >>> print(grad.asnumpy())
            [2. 6.]
        """
        return _bind(self, ctx, args, args_grad, grad_req, aux_states, group2ctx, shared_exec)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: str | Sequence[str] | Mapping[str, str] = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: Executor | None = None,
        shared_buffer: dict[str, NDArray] | None = None,
        **kwargs: Sequence[int],
    ) -> Executor:
        """Make an executor, with new arrays of zeros for all the graph's inputs and gradients.

        Put the weights into the executor's `arg_dict`, or use its `copy_params_from`.

        Args:
            ctx: The device to run on.
            grad_req: Whether a backward pass replaces each gradient (`"write"`), adds to it (`"add"`) or skips it
                (`"null"`). Give one for all arguments, a list in the order of `list_arguments()`, or a dict by name.
            type_dict: The dtypes of some inputs, by name. A dtype that does not follow from these is float32.
            stype_dict: The storage types of some inputs, by name.
            group2ctx: A context for each `ctx_group` attribute, to spread the graph over several devices.
            shared_arg_names: The arguments whose arrays are taken from `shared_exec`.
            shared_exec: Another executor, which supplies those arguments and the auxiliary states.
            shared_buffer: Arrays by name. Another argument uses the one of its name, if that is large enough.
            **kwargs: The shapes of enough inputs, by name, for all the others to be inferred.

        Returns:
            An `Executor`, with the methods `forward` and `backward`.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
            >>> executor = net.simple_bind(mx.cpu(), grad_req="null", data=(1, 3))
            >>> executor.arg_dict["fc_weight"][:] = 1
            >>> print(executor.forward(data=mx.nd.array([[1, 2, 3]]))[0].asnumpy())
            [[6. 6. 6. 6.]]
        """
        specs = _inference.input_specs(self.handle, kwargs, type_dict or {}, stype_dict or {})
        return _simple_bind(self, ctx, specs, grad_req, group2ctx, shared_arg_names or (), shared_exec, shared_buffer)

    def eval(self, ctx: Context | None = None, **kwargs: NDArray) -> list[NDArray]:
        """Return the outputs for the given inputs."""
        return self.bind(ctx or current_context(), kwargs, aux_states=kwargs).forward()

    def get_backend_symbol(self, backend: str) -> "Symbol":
        """Return a copy in which layers are fused as MXNet's backend of this name fuses them.

        `"MKLDNN_QUANTIZE"` prepares a graph for quantising, and finishes a calibrated one. `"MKLDNN"` and `"default"`
        gain nothing here, since every graph is fused when it is bound.
        """
        _check_backend(backend)
        graph = copy.copy(self).handle
        if backend != "default":
            graph = quantization.fuse(graph, for_int8=False) if backend == "MKLDNN" else quantization.for_int8(graph)
        return type(self)(graph)

    def optimize_for(
        self,
        backend: str,
        args: Any = None,
        aux: Any = None,
        ctx: Context | None = None,
        shape_dict: Mapping[str, Any] | None = None,
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        skip_infer: bool = False,
        **kwargs: Any,
    ) -> "Symbol":
        """Do `get_backend_symbol`. The other arguments are hints, since a graph is tuned for what it is bound to."""
        return self.get_backend_symbol(backend)

    def gradient(self, wrt: Sequence[str]) -> NoReturn:
        """Refuse, as MXNet does."""
        raise UnsupportedError("a gradient cannot be had as a Symbol. Bind it and call backward, or use autograd.")

    # Files.

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """Return the graph as JSON, by default without the casts that mixed precision inserted."""
        graph = self.handle.rewrite(_skip_amp_cast) if remove_amp_cast else self.handle
        return graph_to_json(graph, state.mode.np_shape)

    def save(self, fname: Path, remove_amp_cast: bool = True) -> None:
        """Save the graph, without any weights, as JSON. `mx.sym.load` reads it.

        If saving fails, an older file is left as it was.

        Args:
            fname: The file to write, usually named `*-symbol.json`.
            remove_amp_cast: Whether to leave out the casts that automatic mixed precision inserted.

        Example:
            >>> import mxnet as mx
            >>> net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
            >>> net.save("net-symbol.json")
            >>> mx.sym.load("net-symbol.json")
            <Symbol fc>
        """
        with replacing(fname) as file:
            file.write(self.tojson(remove_amp_cast).encode())

    def __getstate__(self) -> dict[str, str]:
        return {"handle": self.tojson(remove_amp_cast=False)}

    def __setstate__(self, saved: dict[str, str]) -> None:
        self.handle = graph_from_json(saved["handle"], state.mode.np_shape)

    def __copy__(self) -> "Symbol":
        return self()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Symbol":
        return self()

    # Operators. Those that need no more than their name are added below the class.

    def astype(self, dtype: Any, **kwargs: Any) -> "Symbol":
        """Convert to another dtype."""
        return _apply("cast", self, dtype=dtype, **kwargs)

    def reshape(self, *shape: Any, **kwargs: Any) -> "Symbol":
        """Reshape as `mx.sym.reshape` does. The sizes may also be given one by one."""
        if len(shape) > 1 and all(hasattr(size, "__index__") for size in shape):
            shape = (shape,)
        return _apply("reshape", self, *shape, **kwargs)

    def flatten(self, inplace: bool = False, **kwargs: Any) -> "Symbol":
        """Collapse all axes but the first. In a graph, `inplace` is only a hint."""
        return _apply("flatten", self, **kwargs)

    def expand_dims(self, axis: int, inplace: bool = False, **kwargs: Any) -> "Symbol":
        """Insert an axis of size 1. In a graph, `inplace` is only a hint."""
        return _apply("expand_dims", self, axis=axis, **kwargs)

    def squeeze(self, axis: int | Sequence[int] | None = None, inplace: bool = False, **kwargs: Any) -> "Symbol":
        """Remove axes of size 1. In a graph, `inplace` is only a hint."""
        return _apply("squeeze", self, axis=axis, **kwargs)

    def split_v2(self, indices_or_sections: int | Sequence[int], axis: int = 0, squeeze_axis: bool = False) -> "Symbol":
        """Split along an axis into equal sections, or at the given indices."""
        return _apply("_split_v2", self, **split_points(indices_or_sections), axis=axis, squeeze_axis=squeeze_axis)

    def as_nd_ndarray(self) -> "Symbol":
        """Return the symbol itself."""
        return self

    def as_np_ndarray(self) -> Any:
        """Return the same outputs as a symbol of `mx.sym.np`."""
        from mxnet.numpy._symbol import _Symbol  # It is a subclass.

        return _Symbol(self.handle)

    def __abs__(self) -> "Symbol":
        return _apply("abs", self)

    def __repr__(self) -> str:
        if self.name:
            return f"<Symbol {self.name}>"
        return f"<Symbol group [{', '.join(output.node.name for output in self.handle.outputs)}]>"

    __hash__ = object.__hash__
    __bool__ = _needs_values("bool")
    asnumpy, asscalar = _needs_values("asnumpy"), _needs_values("asscalar")
    wait_to_read, as_in_context = _needs_values("wait_to_read"), _needs_values("as_in_context")
    copy, detach, backward = _needs_values("copy"), _needs_values("detach"), _needs_values("backward")

    def _combine(self, spelling: Spelling, other: Any, reflected: bool) -> "Symbol":
        if isinstance(other, Symbol):
            return _apply(spelling.of_symbols, *((other, self) if reflected else (self, other)))
        return _compose(*self._scalar_operator(spelling, other, reflected), (self,), {"scalar": other})

    @staticmethod
    def _apply(op_name: str, *inputs: Any, **attrs: Any) -> "Symbol":
        return _apply(op_name, *inputs, **attrs)

    def _node(self) -> Node | None:
        nodes = {output.node for output in self.handle.outputs}
        return nodes.pop() if len(nodes) == 1 else None


def _attributes(node: Node) -> dict[str, str]:
    return node.text | {key: node.text[f"__{key}__"] for key in SHORTHANDS if f"__{key}__" in node.text}


def _check_backend(backend: str) -> None:
    if backend not in ("MKLDNN", "MKLDNN_QUANTIZE", "default"):
        raise UnsupportedError(f"the backend {backend!r} is not supported; leave it out, since fusion is built in.")


def _skip_amp_cast(node: Node, inputs: tuple[Entry, ...]) -> tuple[Entry, ...] | None:
    return inputs if node.call and node.call.op.name in ("amp_cast", "amp_multicast") else None


def _only_entry(symbol: Symbol) -> Entry:
    if not isinstance(symbol, Symbol):
        raise TypeError(f"expected a Symbol, but got {type(symbol).__name__}.")
    if (count := len(symbol.handle.outputs)) != 1:
        raise ArgumentError(f"{symbol!r} has {count} outputs where one is needed; pick one with [index].")
    return symbol.handle.outputs[0]


def _spelled(key: str, value: Any) -> str:
    if key.endswith("dtype") and value is not None and not isinstance(value, int):
        try:
            return as_dtype(value).name
        except DTypeError:
            pass  # The operator will say what it wants instead.
    return to_text(value)


def _compose(op: Op, function_name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Symbol:
    name = NameManager._current.value.get(kwargs.pop("name", None), function_name.lower())
    annotations = AttrScope._current.value.get(kwargs.pop("attr", None))
    if kwargs.pop("out", None) is not None:
        # MXNet never looked at it, so code that serves both arrays and symbols passes it.
        warnings.warn("out= has no effect on a Symbol; use the result.", stacklevel=3)
    symbols, named, attrs = split_arguments(op, args, kwargs, Symbol)
    if op.variadic:
        named.update({key: attrs.pop(key) for key, value in list(attrs.items()) if isinstance(value, Symbol)})
    if op.counted_by:
        attrs.setdefault(op.counted_by, len(symbols) + len(named))
    text = {key: _spelled(key, value) for key, value in (attrs | annotations).items()}
    inputs = [_only_entry(symbol) for symbol in symbols]
    node = make_node(op, name, text, inputs, {key: _only_entry(symbol) for key, symbol in named.items()})
    return Symbol(Graph(_calls.adopt(node).visible_outputs))


def _apply(op_name: str, *args: Any, **kwargs: Any) -> Symbol:
    return _compose(registry.get(op_name), op_name, args, kwargs)


_operators = Operators(_compose, extras=("name", "attr", "out"))
_operators.add_methods(Symbol, [*METHODS, "broadcast_like", "broadcast_to"])
