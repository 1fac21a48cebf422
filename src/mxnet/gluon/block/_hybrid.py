"""Blocks that can be traced into a graph and compiled."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from mxnet import ndarray, symbol
from mxnet._errors import ValueAssertionError
from mxnet._kinds import as_numpy, is_numpy, like
from mxnet.gluon._lock import first_call
from mxnet.gluon.block._block import Block
from mxnet.gluon.block._compiled import CompiledBlock, parameters_of
from mxnet.gluon.block._nesting import check_one_kind, flatten_like, flatten_present, regroup_present, tensors_in
from mxnet.gluon.parameter import Parameter, ParameterDict
from mxnet.gluon.utils import _brief_print_list, shape_is_known
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from mxnet.symbol.symbol import _check_backend
from relight._engine.formats import Path, saving_together

T = TypeVar("T")


class HybridBlock(Block):
    """A block that can be compiled, and exported to run without its Python class.

    A subclass defines `hybrid_forward(self, F, x, ...)` in place of `forward`, and takes its operators from `F`. That
    is `mx.nd` in an ordinary call, and `mx.sym` while the block is traced after `hybridize()`. The block's own
    parameters arrive as keyword arguments, named like their attributes. Its children must be hybrid blocks too.

    Tracing runs `hybrid_forward` once, on symbols. So that code cannot read an input's values or `shape`, and a Python
    `if` keeps the branch that it took then.

    Args:
        prefix: The start of the names of the block's parameters. By default one is generated, such as `"dense0_"`.
        params: A `ParameterDict` to share. Where it has a parameter that the block needs, the block uses that one.

    Example:
        >>> import mxnet as mx
        >>> from mxnet import gluon, nd
        >>> class Scale(gluon.HybridBlock):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.gain = self.params.get("gain", shape=(1,), init=mx.init.Constant(3))
        ...
        ...     def hybrid_forward(self, F, x, gain):
        ...         return F.broadcast_mul(x, gain)
        >>> net = Scale()
        >>> net.initialize()
        >>> net.hybridize()
        >>> print(net(nd.array([1, 2])).asnumpy())
        [3. 6.]
    """

    #: The input variables and the outputs, once the block has been traced.
    _cached_graph: tuple[Any, ...]
    _cached_op: CompiledBlock | None
    _in_format: Any
    _out_format: Any
    #: Whether the graph gives `mx.np` arrays. `None` means that it gives the kind that it gets.
    _gives_numpy: bool | None = None
    _active: bool
    _flags: list[tuple[str, Any]]
    _callback: Callable[..., Any] | None = None
    _monitor_all: bool = False

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        vars(self).update(
            _cached_graph=(),
            _cached_op=None,
            _in_format=None,
            _out_format=None,
            _gives_numpy=None,
            _active=False,
            _flags=[],
            _callback=None,
            _monitor_all=False,
        )

    def hybrid_forward(self, F: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs with `F`, which is `mx.nd` or `mx.sym`. Parameters arrive by their attributes' names."""
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward.")

    def forward(self, x: Any, *args: Any) -> Any:
        """Run `hybrid_forward` on arrays or symbols, or run the compiled graph."""
        args = (x, *args)
        first = self._first_array(args, only_one=self._active)
        if first is None:
            return self._forward_symbols(args)
        if self._active:
            return self._run_compiled(args)
        own, ctx = self._reg_params, first.context
        with ctx:
            weights = self._read_or_initialize(lambda: {key: own[key].data(ctx) for key in own}, own.values(), args)
            return self.hybrid_forward(ndarray, *args, **weights)

    def hybridize(
        self,
        active: bool = True,
        backend: str | None = None,
        clear: bool = True,
        static_alloc: bool = False,
        static_shape: bool = False,
        inline_limit: int = 2,
        forward_bulk_size: int | None = None,
        backward_bulk_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Run the block as a compiled graph from now on. The next call traces it, once for all input shapes.

        Memory is always planned and layers are always fused, so the defaults suit most programs.

        Args:
            active: `False` goes back to running `hybrid_forward` at every call.
            backend: A hint: `"MKLDNN"` or `"default"`. Any other name is an error.
            clear: Whether to drop a graph that was traced before.
            static_alloc: A GPU replays small passes as CUDA graphs. With this and `static_shape`, it replays large ones
                too.
            static_shape: See `static_alloc`. Input shapes may still change.
            inline_limit: A tuning hint, which does not change results.
            forward_bulk_size: A tuning hint.
            backward_bulk_size: A tuning hint.
            **kwargs: The backend's options, which are hints too.

        Example:
            >>> from mxnet import nd
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> net.hybridize()
            >>> [net(nd.ones((batch, 3))).shape for batch in (1, 8)]
            [(1, 2), (8, 2)]
        """
        if backend:
            _check_backend(backend)
        hints = {
            "static_alloc": static_alloc,
            "static_shape": static_shape,
            "inline_limit": inline_limit,
            "forward_bulk_size": forward_bulk_size,
            "backward_bulk_size": backward_bulk_size,
        }
        self._active = active
        self._flags = [(name, value) for name, value in hints.items() if value is not None]
        if clear:
            self._clear_cached_op()
        if active and (self._forward_hooks or self._forward_pre_hooks):
            warnings.warn(f"{self.name!r} has hooks, which will not run inside a hybridized parent.", stacklevel=2)
        super().hybridize(active, **hints)

    def optimize_for(
        self,
        x: Any,
        *args: Any,
        backend: str | None = None,
        clear: bool = False,
        static_alloc: bool = False,
        static_shape: bool = False,
        inline_limit: int = 2,
        forward_bulk_size: int | None = None,
        backward_bulk_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Hybridize and trace the block for these inputs without running it, so that it can be exported."""
        if not backend:
            raise ValueError("optimize_for needs a backend, such as 'MKLDNN'.")
        args = (x, *args)
        first = self._first_array(args, only_one=True)
        self.hybridize(
            True, backend, clear, static_alloc, static_shape, inline_limit, forward_bulk_size, backward_bulk_size
        )
        compiled = self._compile(args)
        if first is not None:
            self._finish_deferred_init(compiled.parameters, args)

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Add a child, which must be a `HybridBlock` too."""
        if not isinstance(block, HybridBlock):
            raise ValueError(
                f"the children of a HybridBlock must be HybridBlocks, and a {type(block).__name__} is not. "
                "In place of Sequential, use HybridSequential."
            )
        super().register_child(block, name)
        self._clear_cached_op()

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        """Once hybridized, call `callback(name, operator, array)` on each operator's outputs.

        The two names are bytes. With `monitor_all`, the inputs are reported too.
        """
        self._callback, self._monitor_all, self._cached_op = callback, monitor_all, None
        super().register_op_hook(callback, monitor_all)

    def cast(self, dtype: Any) -> None:
        """Convert every parameter to another dtype."""
        self._clear_cached_op()
        super().cast(dtype)

    def infer_shape(self, *args: Any) -> None:
        """Fill in the shapes of the parameters from those of the inputs."""
        self._infer("shape", args, shape_is_known)

    def infer_type(self, *args: Any) -> None:
        """Set the dtypes of the parameters from those of the inputs."""
        self._infer("dtype", args, lambda dtype: dtype is not None)

    def export(self, path: Path, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Save the traced graph and the parameters, so that the network can be loaded without its Python class.

        Call `hybridize()` and run the block once first. `SymbolBlock.imports` and `mx.mod.Module.load` read the files.
        A single input is named `data`; several are named `data0`, `data1` and so on.

        Args:
            path: The start of both file names: `PATH-symbol.json` and `PATH-0000.params`.
            epoch: The number in the name of the parameter file.
            remove_amp_cast: Whether to leave out the casts that automatic mixed precision inserted.

        Example:
            >>> import os
            >>> from mxnet import nd
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> net.hybridize()
            >>> y = net(nd.ones((1, 3)))
            >>> net.export("model", epoch=7)
            >>> os.path.exists("model-symbol.json"), os.path.exists("model-0007.params")
            (True, True)
        """
        if not self._cached_graph:
            raise RuntimeError("there is no graph to export yet. Call hybridize(), and then run the block once.")
        inputs, outputs = self._cached_graph
        states = set(outputs.list_auxiliary_states())
        arrays = {
            f"{'aux' if name in states else 'arg'}:{name}": param._reduce(copy=False)
            for name, param in parameters_of(inputs, outputs, self.collect_params())
        }
        with saving_together():
            outputs.save(f"{os.fspath(path)}-symbol.json", remove_amp_cast=remove_amp_cast)
            ndarray.save(f"{os.fspath(path)}-{epoch:04d}.params", arrays)

    # Tracing and compiling.

    def _clear_cached_op(self) -> None:
        vars(self).update(_cached_graph=(), _cached_op=None)

    def _first_array(self, args: Sequence[Any], only_one: bool) -> NDArray | None:
        """Return the first array, or `None` if the inputs are symbols. With `only_one`, all must share a context."""
        if len(args) == 1 and isinstance(args[0], NDArray):  # The usual call has nothing to check.
            return args[0]
        tensors = tensors_in(args)
        if not tensors:
            kinds = ", ".join(f"{type(each).__module__}.{type(each).__name__}" for each in args)
            raise ValueAssertionError(
                f"the inputs of {self.name!r} must include an NDArray or a Symbol, but are ({kinds})."
            )
        first, *others = tensors
        on_arrays = isinstance(first, NDArray)
        for other in others:
            if isinstance(other, NDArray) != on_arrays:
                raise ValueError(f"the inputs of {self.name!r} mix NDArrays and Symbols.")
            if only_one and on_arrays and other.handle.spec.device.computing != first.handle.spec.device.computing:
                raise ValueError(
                    f"{self.name!r} is compiled, so its inputs must share a context, "
                    f"but they are on {first.context} and {other.context}."
                )
        return first if on_arrays else None

    def _forward_symbols(self, args: Sequence[Any]) -> Any:
        variables = {key: param.var() for key, param in self._reg_params.items()}
        with self.name_scope():
            return self.hybrid_forward(symbol, *args, **variables)

    def _get_graph(self, *args: Any) -> tuple[Any, ...]:
        with first_call:
            if not self._cached_graph:
                leaves, in_format = flatten_present(args, "input")
                if not leaves:
                    raise ValueError(f"{self.name!r} cannot be traced when all of its inputs are None.")
                names = [f"data{number}" for number in range(len(leaves))] if len(leaves) > 1 else ["data"]
                inputs = [symbol.var(name) for name in names]
                results = self._forward_symbols(regroup_present(list(map(like, inputs, leaves)), in_format))
                check_one_kind(results, self.name)
                self._gives_numpy = None if is_numpy(results) == is_numpy(leaves[0]) else is_numpy(results)
                outputs, self._out_format = flatten_present(results, "output")
                self._in_format = in_format
                self._cached_graph = inputs, symbol.Group(outputs)
            return self._cached_graph

    def _compile(self, args: Sequence[Any]) -> CompiledBlock:
        with first_call:
            if self._cached_op is None:
                inputs, outputs = self._get_graph(*args)
                params = self.collect_params()
                self._cached_op = CompiledBlock(inputs, outputs, params, self._flags, self._callback, self._monitor_all)
            return self._cached_op

    def _run_compiled(self, args: Sequence[Any]) -> Any:
        compiled = self._cached_op or self._compile(args)
        inputs = flatten_like(args, self._in_format)
        device = inputs[0].handle.spec.device
        weights = self._read_or_initialize(lambda: compiled.weights(device), compiled.parameters, args)
        outputs = self._as_given(compiled(inputs, weights, device), inputs)
        return outputs[0] if self._out_format == 0 else regroup_present(outputs, self._out_format)

    def _as_given(self, outputs: list[Any], inputs: Sequence[Any]) -> list[Any]:
        """Return the classic outputs of the graph as the kind that the block gives."""
        gives_numpy = is_numpy(inputs[0]) if self._gives_numpy is None else self._gives_numpy
        return as_numpy(outputs) if gives_numpy else outputs

    # Deferred initialisation.

    def _read_or_initialize(self, read: Callable[[], T], params: Iterable[Parameter], args: Sequence[Any]) -> T:
        # Any failure is tried again, since another thread may have been half way through initialising.
        try:
            return read()
        except RuntimeError:
            pass
        self._finish_deferred_init(params, args)
        return read()

    def _finish_deferred_init(self, params: Iterable[Parameter], args: Sequence[Any]) -> None:
        with first_call:
            waiting = [param for param in params if param._deferred_init]
            if not waiting:
                return
            if not all(shape_is_known(param.shape) for param in waiting):
                self._deferred_infer_shape(*args)
            for param in (*waiting, *self.params.values()):
                if param in waiting or shape_is_known(param.shape):
                    param._finish_deferred_init()

    def _deferred_infer_shape(self, *args: Any) -> None:
        try:
            self.infer_shape(*args)
        except Exception as error:
            raise ValueError(f"Deferred initialization of {self.name!r} failed to infer shapes: {error}") from error

    def _infer(self, aspect: str, args: Sequence[Any], is_known: Callable[[Any], bool]) -> None:
        """Set the `shape` or the `dtype` of each parameter that the graph reads."""
        inputs, outputs = self._get_graph(*args)
        arrays = flatten_like(args, self._in_format)
        names, everything = set(outputs.list_inputs()), self.collect_params()
        params = {name: param for name, param in everything.items() if name in names}
        given = {name: param.shape for name, param in params.items() if aspect == "shape" and is_known(param.shape)}
        given |= {each.name: getattr(x, aspect) for each, x in zip(inputs, arrays, strict=True) if each.name in names}
        found = infer_variables(outputs, aspect, given)
        if unknown := [name for name in params if not is_known(found[name])]:
            raise ValueError(f"the {aspect} of {_brief_print_list(unknown)} does not follow from the inputs.")
        for name, param in params.items():
            setattr(param, aspect, found[name])


def infer_variables(outputs: Symbol, aspect: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return as much as follows of the `shape` or the `dtype` of each of a graph's variables."""
    infer = outputs.infer_shape_partial if aspect == "shape" else outputs.infer_type_partial
    arguments, _, states = infer(**given)
    return dict(zip(outputs.list_arguments() + outputs.list_auxiliary_states(), arguments + states, strict=True))
