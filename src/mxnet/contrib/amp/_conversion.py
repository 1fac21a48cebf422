"""Making a mixed-precision copy of a float32 model."""

from collections.abc import Collection, Mapping
from typing import Any

from mxnet.context import Context, gpu, num_gpus
from mxnet.contrib.amp._lookup import Conditions, list_widest_type_cast
from mxnet.contrib.amp._policy import Policy, ending_in_float32, operators_named, with_bodies
from mxnet.gluon.block import HybridBlock, SymbolBlock
from mxnet.gluon.block._compiled import parameters_of
from mxnet.module import BucketingModule
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from relight._engine import DType, Entry, Graph, Node, declared_facts, dtypes, state, subgraphs_of, unfused
from relight._engine.operators import amp_cast

_Params = dict[str, NDArray]
_FIRST_GPU = gpu(0)


class _Converter:
    """The settings that all conversions share."""

    def __init__(
        self,
        target_dtype: Any,
        low: list[str] | None,
        float32: list[str] | None,
        conditional: Conditions | None,
        excluded: list[str] | None,
        narrows: bool,
    ) -> None:
        self._policy = Policy(target_dtype, low, float32, conditional)
        if fixed := self._policy.chosen & operators_named(list_widest_type_cast(target_dtype)):
            raise AssertionError(f"{', '.join(sorted(fixed))} must follow the widest input, so cannot be in a list.")
        if not isinstance(excluded, list | tuple | None):
            raise AssertionError(f"excluded_sym_names must be a list of names, not {excluded!r:.200}.")
        self._excluded, self._narrows = frozenset(excluded or ()), narrows

    def with_casts(self, sym: Symbol) -> Graph:
        """Return a symbol's graph with its casts."""
        if not isinstance(sym, Symbol):
            raise AssertionError(f"only a Symbol can be converted, not a {type(sym).__name__}.")
        return ending_in_float32(self._rewritten(unfused(sym.handle), False))

    def storage(self, graphs: Collection[Graph], params: Mapping[str, DType]) -> dict[str, DType]:
        """Return each parameter's dtype: with `cast_optional_params`, half for one that is only ever cast to it."""
        if not self._narrows:
            return dict(params)
        needs_more = {
            variable.name
            for graph in graphs
            for variable in graph.variables
            if not all(map(self._is_cast_to_half, graph.readers[Entry(variable)]))
        }
        read = {variable.name for graph in graphs for variable in graph.variables}
        narrowed = [name for name in read - needs_more if params.get(name) is dtypes.float32]
        return {**params, **dict.fromkeys(narrowed, self._policy.dtype)}

    def _rewritten(self, graph: Graph, all_excluded: bool) -> Graph:
        def convert(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
            if node.is_variable:
                return None
            excluded, node = all_excluded or node.name in self._excluded, node.with_inputs(inputs)
            if bodies := subgraphs_of(node):
                node = with_bodies(node, [self._rewritten(body, excluded) for body in bodies])
            return self._policy.adopt(node, excluded).outputs

        return graph.rewrite(convert)

    def _is_cast_to_half(self, node: Node | None) -> bool:
        return bool(node and node.call and node.call.op is amp_cast and node.call.attrs["dtype"] is self._policy.dtype)


def _declaring(graph: Graph, storage: Mapping[str, DType]) -> Symbol:
    """Write the parameters' dtypes into their variables, since inference cannot see through a cast."""

    def declare(node: Node, inputs: tuple[Entry, ...]) -> list[Entry] | None:
        if not node.is_variable or node.name not in storage:
            return None
        return Node(node.name, text=node.text | {"__dtype__": str(storage[node.name].code)}).outputs

    return Symbol(graph.rewrite(declare))


def _dtypes_of(*groups: _Params) -> dict[str, DType]:
    if not all(isinstance(group, dict) and all(isinstance(x, NDArray) for x in group.values()) for group in groups):
        raise AssertionError("arg_params and aux_params must be dicts of NDArrays.")
    return {name: array.handle.dtype for group in groups for name, array in group.items()}


def _stored(params: _Params, storage: Mapping[str, DType]) -> _Params:
    return {name: array.astype(storage[name].name) for name, array in params.items()}


def convert_symbol(
    sym: Symbol,
    target_dtype: Any = "float16",
    target_dtype_ops: list[str] | None = None,
    fp32_ops: list[str] | None = None,
    conditional_fp32_ops: Conditions | None = None,
    excluded_sym_names: list[str] | None = None,
    data_names: list[str] | None = None,
    cast_optional_params: bool = False,
) -> Symbol:
    """Return the symbol with `amp_cast` and `amp_multicast` nodes. Its inputs and outputs stay float32.

    The three lists replace the defaults, and the nodes in `excluded_sym_names` run in float32. With
    `cast_optional_params`, a parameter that is read only in `target_dtype` is declared to have that dtype.
    Parameters are the variables outside `data_names`, or by default those that declare a dtype.
    """
    settings = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names, cast_optional_params
    converter = _Converter(target_dtype, *settings)
    graph = converter.with_casts(sym)
    declared = {node.name: declared_facts(node, state.mode).dtype for node in graph.variables}
    data = [name for name, dtype in declared.items() if dtype is None] if data_names is None else data_names
    params = {name: dtype or dtypes.float32 for name, dtype in declared.items() if name not in data}
    return _declaring(graph, converter.storage([graph], params))


def convert_model(
    sym: Symbol,
    arg_params: _Params,
    aux_params: _Params,
    target_dtype: Any = "float16",
    target_dtype_ops: list[str] | None = None,
    fp32_ops: list[str] | None = None,
    conditional_fp32_ops: Conditions | None = None,
    excluded_sym_names: list[str] | None = None,
    cast_optional_params: bool = False,
) -> tuple[Symbol, _Params, _Params]:
    """Do `convert_symbol`, and also return copies of the parameters in the dtypes that the result declares."""
    settings = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names, cast_optional_params
    converter = _Converter(target_dtype, *settings)
    graph = converter.with_casts(sym)
    storage = converter.storage([graph], _dtypes_of(arg_params, aux_params))
    return _declaring(graph, storage), _stored(arg_params, storage), _stored(aux_params, storage)


def convert_hybrid_block(
    block: HybridBlock,
    target_dtype: Any = "float16",
    target_dtype_ops: list[str] | None = None,
    fp32_ops: list[str] | None = None,
    conditional_fp32_ops: Conditions | None = None,
    excluded_sym_names: list[str] | None = None,
    ctx: Context = _FIRST_GPU,
    cast_optional_params: bool = False,
) -> SymbolBlock:
    """Do `convert_model` on a block that has run hybridized, and return a new block on `ctx`.

    If `ctx` is left out and there is no GPU, the new block is where the old one is.
    """
    if not isinstance(block, HybridBlock):
        raise AssertionError(f"only a HybridBlock can be converted, not a {type(block).__name__}.")
    if not block._cached_graph:
        raise RuntimeError("there is no graph to convert yet. Call hybridize(), and then run the block once.")
    inputs, outputs = block._cached_graph
    params = dict(parameters_of(inputs, outputs, block.collect_params()))
    settings = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names, cast_optional_params
    values = {name: param._reduce() for name, param in params.items()}
    converted, values, _ = convert_model(outputs, values, {}, target_dtype, *settings)
    result = SymbolBlock(converted, inputs)
    result._in_format, result._out_format = block._in_format, block._out_format
    stays = ctx is _FIRST_GPU and not num_gpus()
    for name, param in result.params.items():
        original = params[name]
        param.grad_req, param.lr_mult, param.wd_mult = original.grad_req, original.lr_mult, original.wd_mult
        param._load_init(values[name], original.list_ctx() if stays else ctx, cast_dtype=True, dtype_source="saved")
    return result


def convert_bucketing_module(
    bucketing_mod: BucketingModule,
    target_dtype: Any = "float16",
    target_dtype_ops: list[str] | None = None,
    fp32_ops: list[str] | None = None,
    conditional_fp32_ops: Conditions | None = None,
    excluded_sym_names: list[str] | None = None,
    cast_optional_params: bool = False,
) -> BucketingModule:
    """Do `convert_model` on every bucket, those that are yet to be met too, and return a new module to bind."""
    if not isinstance(bucketing_mod, BucketingModule) or not bucketing_mod.params_initialized:
        raise AssertionError("only a BucketingModule whose parameters have values can be converted.")
    settings = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names, cast_optional_params
    converter, old = _Converter(target_dtype, *settings), bucketing_mod
    default = old._buckets[old._default_bucket_key]
    params: Any = old.get_params() if old.binded else (default._arg_params, default._aux_params)
    graphs = {key: converter.with_casts(module.symbol) for key, module in old._buckets.items()}
    storage, generate = converter.storage(graphs.values(), _dtypes_of(*params)), old._sym_gen

    def sym_gen(key: Any) -> tuple[Symbol, Any, Any]:
        sym, data_names, label_names = generate(key)
        return _declaring(converter.with_casts(sym), storage), data_names, label_names

    kept = "context", "work_load_list", "fixed_param_names", "state_names", "group2ctxs", "compression_params"
    return BucketingModule.load_dict(
        {key: _declaring(graph, storage) for key, graph in graphs.items()},
        sym_gen,
        old._default_bucket_key,
        *(_stored(group, storage) for group in params),
        logger=old.logger,
        **{name: getattr(old, f"_{name}") for name in kept},
    )
