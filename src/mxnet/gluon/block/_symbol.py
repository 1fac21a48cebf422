"""Blocks made from a graph that already exists."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from mxnet import _dtypes, symbol
from mxnet._kinds import as_classic, is_numpy
from mxnet.gluon.block._hybrid import HybridBlock, infer_variables
from mxnet.gluon.block._nesting import flatten_like, flatten_present, regroup_present
from mxnet.gluon.parameter import ParameterDict
from mxnet.gluon.parameter._parameter import Contexts
from mxnet.symbol import Symbol
from mxnet.symbol.symbol import _only_entry
from relight._engine import STORAGE_CODES, MXNetError, dtypes
from relight._engine.formats import Path


def batch_norm_dtype(dtype: Any) -> Any:
    """Return the dtype of a batch norm's parameters, given that of its data."""
    return "float32" if _dtypes.to_engine(dtype) in (dtypes.float16, dtypes.bfloat16) else dtype


class SymbolBlock(HybridBlock):
    """A Gluon block made from a symbol. It is always compiled.

    Every variable of the graph that is not among `inputs` becomes a parameter. To load an exported model, use
    `SymbolBlock.imports`.

    Args:
        outputs: The symbol that the block computes, or a list of symbols.
        inputs: The variable, or the list of variables, that a call supplies, in the order of its arguments.
        params: A `ParameterDict` to share parameters from, by name.

    Example:
        >>> import mxnet as mx
        >>> from mxnet import gluon
        >>> data = mx.sym.var("data")
        >>> net = gluon.SymbolBlock(mx.sym.FullyConnected(data, num_hidden=2, name="fc"), data)
        >>> list(net.collect_params())
        ['fc_weight', 'fc_bias']
    """

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._params = "", ParameterDict("", params)
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            (outputs,) = outputs
        self._gives_numpy = is_numpy(outputs) or None
        variables, self._in_format = flatten_present(as_classic(list(as_classic(inputs))), "input")
        flat_outputs, self._out_format = flatten_present(outputs, "output")
        for each in variables:
            if not isinstance(each, Symbol) or len(each) != 1 or each.get_children() is not None:
                raise AssertionError(f"the inputs of a SymbolBlock must be variables, and {each!r:.100} is not one.")
        graph = symbol.Group(flat_outputs)
        self._cached_graph = variables, graph

        given = {each.name for each in variables}
        found = _parameter_dtypes(variables, graph)
        for node in (*graph.handle.arguments, *graph.handle.auxiliaries):
            if node.name in given:
                continue
            if node.text.get("__storage_type__") == str(STORAGE_CODES["row_sparse"]):
                raise AssertionError(f"{node.name!r} is row_sparse, but a SymbolBlock reads its parameters whole.")
            frozen = {"grad_req": "null"} if node in graph.handle.state_variables else {}
            dtype = found.get(node.name)
            if dtype is None and (params is None or node.name not in params):
                dtype = np.float32
            self.params.get(node.name, allow_deferred_init=True, dtype=dtype, **frozen)
        common = os.path.commonprefix(list(self.params))  # noqa: RUF071 - These are names, not paths.
        self._reg_params = {name.removeprefix(common): param for name, param in self.params.items()}

    @staticmethod
    def imports(
        symbol_file: Path,
        input_names: str | Sequence[str],
        param_file: Path | None = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> "SymbolBlock":
        """Load a model that `HybridBlock.export` or `Module.save_checkpoint` wrote.

        Args:
            symbol_file: The `*-symbol.json` file.
            input_names: The name of the graph's input, usually `"data"`, or a list of names in the order of a call's
                arguments.
            param_file: The `*.params` file. The parameters keep its dtypes. Without it they are left uninitialised.
            ctx: The context for the parameters, or a list of them. The default is the CPU.
            allow_missing: Whether the file may lack some of the graph's parameters.
            ignore_extra: Whether the file may have arrays that the graph does not use.

        Returns:
            A `SymbolBlock`, which can predict or be trained further.

        Example:
            >>> from mxnet import gluon, nd
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> net.hybridize()
            >>> y = net(nd.ones((1, 3)))
            >>> net.export("model")
            >>> loaded = gluon.SymbolBlock.imports("model-symbol.json", "data", "model-0000.params")
            >>> loaded(nd.ones((5, 3))).shape
            (5, 2)
        """
        names = [input_names] if isinstance(input_names, str) else input_names
        dtype = np.float32 if param_file is None else None
        block = SymbolBlock(symbol.load(symbol_file), [symbol.var(name, dtype=dtype) for name in names])
        if param_file is not None:
            block.params.load(param_file, ctx, allow_missing, ignore_extra, cast_dtype=True, dtype_source="saved")
        return block

    def __repr__(self) -> str:
        inputs, outputs = self._cached_graph
        return f"{type(self).__name__}(\n{outputs} : {len(inputs)} -> {len(outputs)}\n)"

    def forward(self, x: Any, *args: Any) -> Any:
        """Run the graph on arrays, or return a copy of it that reads the given symbols."""
        args = (x, *args)
        on_symbols = self._first_array(args, only_one=True) is None
        return self._forward_symbols(args) if on_symbols else self._run_compiled(args)

    def cast(self, dtype: Any) -> None:
        """Convert the parameters to another dtype. Those of batch norms stay at least float32."""
        norms = [node for node in self._cached_graph[1].handle.nodes if node.call and "BatchNorm" in node.call.op.name]
        of_norms = {entry.node.name for node in norms for entry in node.inputs[1:]}
        for name, param in self.params.items():
            param.cast(batch_norm_dtype(dtype) if name in of_norms else dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the parameters to other contexts."""
        self.collect_params().reset_ctx(ctx)

    def _clear_cached_op(self) -> None:
        self._cached_op = None  # The graph stays: there is no code to trace it from.

    def _forward_symbols(self, args: Sequence[Any]) -> Any:
        inputs, outputs = self._cached_graph
        values = flatten_like(args, self._in_format)
        given = {variable.name: [_only_entry(value)] for variable, value in zip(inputs, values, strict=True)}
        graph = outputs.handle.rewrite(lambda node, _: given.get(node.name) if node.is_variable else None)
        return regroup_present(self._as_given(list(Symbol(graph)), values), self._out_format)


def _parameter_dtypes(inputs: Sequence[Symbol], outputs: Symbol) -> dict[str, Any]:
    """Return the dtypes that follow if every input declares its own, and otherwise none."""
    declared = {name: dtype for each in inputs for name, dtype in infer_variables(each, "dtype", {}).items()}
    if all(dtype is not None for dtype in declared.values()):
        with contextlib.suppress(MXNetError):  # The graph may declare others, which a file of parameters will settle.
            return infer_variables(outputs, "dtype", declared)
    return {}
