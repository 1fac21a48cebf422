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
    """A block that computes `outputs` from the variables `inputs`. It is always compiled.

    Each of the graph's other variables becomes a parameter, or is shared from `params`.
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
        """Load what `export` or `Module.save_checkpoint` wrote. The parameters keep the file's dtypes."""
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
