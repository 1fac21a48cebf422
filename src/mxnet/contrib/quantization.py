"""Quantising a float32 model to int8, for inference. The result is in MXNet's form, and MXNet loads it.

`quantize_model_mkldnn` takes a symbol and its parameters, and `quantize_net_v2` a block. They share these arguments.

- `calib_mode`: how the ranges of the layers' outputs are found. `naive` takes the extremes on `calib_data`, `entropy`
  clips outliers, and `none` measures each input as it runs, which is slow.
- `quantized_dtype`: `int8`, `uint8`, or `auto` for uint8 wherever calibration sees nothing negative.
- `quantize_mode`: `full` quantises all that it can, and `smart` only layers and what lies between them.
- `quantize_granularity`: `channel-wise` gives each row of a fused dense layer a scale, and `tensor-wise` one to all.
"""

import copy
import itertools
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mxnet import ndarray
from mxnet.context import Context, cpu
from mxnet.contrib._calibration import (  # noqa: F401 - MXNet has them all here.
    _collect_layer_statistics,
    _get_optimal_threshold,
    _get_optimal_thresholds,
    _LayerHistogramCollector,
    _LayerOutputMinMaxCollector,
    _smooth_distribution,
)
from mxnet.gluon.block import HybridBlock, SymbolBlock
from mxnet.gluon.block._compiled import parameters_of
from mxnet.io import DataBatch, DataIter
from mxnet.module import Module
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from relight._engine import quantization as engine

__all__ = [
    "calib_graph",
    "quantize_graph",
    "quantize_model",
    "quantize_model_mkldnn",
    "quantize_net",
    "quantize_net_v2",
]

Params = dict[str, NDArray]
_CPU = cpu()
_BACKEND = "MKLDNN_QUANTIZE"


def quantize_model(
    sym: Symbol,
    arg_params: Params,
    aux_params: Params,
    data_names: Sequence[str] = ("data",),
    label_names: Sequence[str] | None = ("softmax_label",),
    ctx: Context = _CPU,
    excluded_sym_names: list[str] | None = None,
    excluded_op_names: list[str] | None = None,
    calib_mode: str | None = "entropy",
    calib_data: DataIter | None = None,
    num_calib_examples: int | None = None,
    quantized_dtype: str = "int8",
    quantize_mode: str = "smart",
    quantize_granularity: str = "tensor-wise",
    logger: Any = None,
) -> tuple[Symbol, Params, Params]:
    """Quantise each operator on its own, and return the new symbol with its arguments and auxiliary states.

    Calibration runs on `ctx`, and stops after `num_calib_examples`. Layers and operators that are excluded by name
    stay in float32. `quantize_model_mkldnn` gives a faster model.
    """
    _check_choice("calib_mode", calib_mode or "none", "none", "naive", "entropy")
    settings = calib_mode, quantized_dtype, quantize_mode, quantize_granularity, None, logger
    qsym, params, _, collector = quantize_graph(
        sym, arg_params, aux_params, ctx, excluded_sym_names, excluded_op_names, *settings
    )
    if collector is None:
        return qsym, params, aux_params
    if not isinstance(calib_data, DataIter):
        raise ValueError(f"calib_mode {calib_mode!r} needs a DataIter as calib_data, not {type(calib_data).__name__}.")
    module = Module(sym, data_names, label_names, context=ctx)
    module.bind(calib_data.provide_data, calib_data.provide_label or None, for_training=False)
    module.set_params(arg_params, aux_params)
    _collect_layer_statistics(module, calib_data, collector, num_calib_examples, logger)
    return calib_graph(qsym, arg_params, aux_params, collector, calib_mode, quantized_dtype, logger)


def quantize_model_mkldnn(
    sym: Symbol,
    arg_params: Params,
    aux_params: Params,
    data_names: Sequence[str] = ("data",),
    label_names: Sequence[str] | None = ("softmax_label",),
    ctx: Context = _CPU,
    excluded_sym_names: list[str] | None = None,
    excluded_op_names: list[str] | None = None,
    calib_mode: str | None = "entropy",
    calib_data: DataIter | None = None,
    num_calib_examples: int | None = None,
    quantized_dtype: str = "int8",
    quantize_mode: str = "smart",
    quantize_granularity: str = "tensor-wise",
    logger: Any = None,
) -> tuple[Symbol, Params, Params]:
    """Do `quantize_model` with each layer fused with the batch norm, the sum and the activation that follow it."""
    names: Any = data_names, label_names, ctx, excluded_sym_names, excluded_op_names
    settings: Any = (
        calib_mode,
        calib_data,
        num_calib_examples,
        quantized_dtype,
        quantize_mode,
        quantize_granularity,
        logger,
    )
    qsym, params, states = quantize_model(sym.get_backend_symbol(_BACKEND), arg_params, aux_params, *names, *settings)
    return qsym.get_backend_symbol(_BACKEND), params, states


def quantize_graph(
    sym: Symbol,
    arg_params: Params,
    aux_params: Params,
    ctx: Context = _CPU,
    excluded_sym_names: list[str] | None = None,
    excluded_op_names: list[str] | None = None,
    calib_mode: str | None = "entropy",
    quantized_dtype: str = "int8",
    quantize_mode: str = "full",
    quantize_granularity: str = "tensor-wise",
    LayerOutputCollector: Any = None,
    logger: Any = None,
) -> tuple[Symbol, Params, Params, Any]:
    """Quantise without calibrating. Return the symbol, its arguments, its auxiliary states and a collector.

    Run the float32 model with the collector's `collect` as its monitor callback, with `monitor_all`, and then call
    `calib_graph`. With `calib_mode="customize"` the collector is `LayerOutputCollector`, which needs that method and a
    `min_max_dict`.
    """
    calib_mode = calib_mode or "none"
    _check_choice("calib_mode", calib_mode, "none", "naive", "entropy", "customize")
    if (calib_mode == "customize") != (LayerOutputCollector is not None):
        raise ValueError("calib_mode 'customize' and a LayerOutputCollector need each other.")
    operators = _names("excluded_op_names", excluded_op_names)
    if calib_mode == "none":
        operators.append("BatchNorm")  # Its quantised form cannot run without a calibrated range.
    names = _names("excluded_sym_names", excluded_sym_names)
    settings = quantized_dtype, quantize_mode, quantize_granularity
    qsym, measured = _quantize_symbol(sym, ctx, names, operators, list(arg_params), *settings)
    if logger:
        logger.info("Quantised the graph, which has %d ranges to calibrate.", len(measured))
    collector = LayerOutputCollector
    if calib_mode == "naive":
        collector = _LayerOutputMinMaxCollector(quantized_dtype, measured, logger)
    elif calib_mode == "entropy":
        collector = _LayerHistogramCollector(include_layer=measured, logger=logger)
    return qsym, _quantize_params(qsym, arg_params, {}), aux_params, collector


def calib_graph(
    qsym: Symbol,
    arg_params: Params,
    aux_params: Params,
    collector: Any,
    calib_mode: str | None = "entropy",
    quantized_dtype: str = "int8",
    logger: Any = logging,
) -> tuple[Symbol, Params, Params]:
    """Give the symbol from `quantize_graph` the ranges that its collector saw. `arg_params` are in float32."""
    _check_choice("calib_mode", calib_mode, "naive", "entropy", "customize")
    if calib_mode == "entropy":
        ranges = _get_optimal_thresholds(collector.hist_dict, quantized_dtype, logger=logger)
    else:
        ranges = collector.min_max_dict
    qsym = _calibrate_quantized_sym(qsym, ranges)
    return qsym, _quantize_params(qsym, arg_params, ranges), aux_params


def quantize_net_v2(
    network: HybridBlock,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    quantize_granularity: str = "tensor-wise",
    exclude_layers: list[str] | None = None,
    exclude_layers_match: list[str] | None = None,
    exclude_operators: list[str] | None = None,
    calib_data: Any = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str | None = "none",
    num_calib_examples: int | None = None,
    ctx: Context = _CPU,
    LayerOutputCollector: Any = None,
    logger: Any = None,
) -> SymbolBlock:
    """Hybridize a block, and return a quantised one on `ctx`. Layers are fused as by `quantize_model_mkldnn`.

    `calib_data` is a `DataLoader` or a `DataIter`; arrays that follow those which the block takes, such as labels, are
    dropped. Without it, `data_shapes` gives a `DataDesc` for each input. A layer stays in float32 if its name has one
    of `exclude_layers_match` in it.
    """
    batches = _batches(calib_data if calib_data is not None else ())
    first = next(batches, None)
    if first is None and (calib_mode or "none") != "none":
        raise ValueError(f"calib_mode {calib_mode!r} needs calib_data with at least one batch.")
    if not (first or data_shapes):
        raise ValueError("give calib_data or data_shapes, so that the network can be traced.")
    example = [ndarray.zeros(each[1]) for each in data_shapes] if data_shapes and not first else first or []
    inputs, sym, params = _traced(network, example[: len(data_shapes or example)])

    states = set(sym.list_auxiliary_states())
    arguments, auxiliaries = ({k: v for k, v in params.items() if (k in states) == role} for role in (False, True))
    parts = _names("exclude_layers_match", exclude_layers_match)
    excluded = _names("exclude_layers", exclude_layers)
    excluded += [node.name for node in sym.handle.nodes if any(part in node.name for part in parts)]
    sym = sym.get_backend_symbol(_BACKEND)
    settings = calib_mode, quantized_dtype, quantize_mode, quantize_granularity, LayerOutputCollector, logger
    qsym, stored, _, collector = quantize_graph(
        sym, arguments, auxiliaries, ctx, excluded, exclude_operators, *settings
    )
    if collector is not None and first is not None:
        read = {at: each.name for at, each in enumerate(inputs) if each.name in sym.list_inputs()}
        module = Module(sym, list(read.values()), None, context=ctx)
        module.bind([(name, first[at].shape) for at, name in read.items()], for_training=False)
        module.set_params(arguments, auxiliaries)
        data = (DataBatch([arrays[at] for at in read]) for arrays in itertools.chain([first], batches))
        _collect_layer_statistics(module, data, collector, num_calib_examples, logger)
        qsym, stored, _ = calib_graph(qsym, arguments, auxiliaries, collector, calib_mode, quantized_dtype, logger)

    result = SymbolBlock(qsym.get_backend_symbol(_BACKEND), inputs)
    result._in_format, result._out_format = network._in_format, network._out_format
    for name, param in result.params.items():
        param.grad_req = "null"
        param._load_init((stored | auxiliaries)[name], ctx, cast_dtype=True, dtype_source="saved")
    return result


def quantize_net(
    network: HybridBlock,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    exclude_layers: list[str] | None = None,
    exclude_layers_match: list[str] | None = None,
    exclude_operators: list[str] | None = None,
    calib_data: Any = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str | None = "none",
    num_calib_examples: int | None = None,
    ctx: Context = _CPU,
    logger: Any = None,
) -> SymbolBlock:
    """Do `quantize_net_v2`, with one scale for each dense layer's weight."""
    return quantize_net_v2(
        network,
        quantized_dtype,
        quantize_mode,
        "tensor-wise",
        exclude_layers,
        exclude_layers_match,
        exclude_operators,
        calib_data,
        data_shapes,
        calib_mode,
        num_calib_examples,
        ctx,
        logger=logger,
    )


# The steps, under MXNet's names.


def _quantize_symbol(
    sym: Symbol,
    ctx: Context,
    excluded_symbols: Collection[str] | None = None,
    excluded_operators: Collection[str] | None = None,
    offline_params: Collection[str] | None = None,
    quantized_dtype: Any = "int8",
    quantize_mode: Any = "smart",
    quantize_granularity: str = "tensor-wise",
) -> tuple[Symbol, list[str]]:
    """Return the quantised symbol, which runs on any context, and the names of the values that need calibrating."""
    if not isinstance(ctx, Context):
        raise ValueError(f"ctx must be one context, not {ctx!r:.100}.")
    _check_choice("quantized_dtype", quantized_dtype, "int8", "uint8", "auto")
    _check_choice("quantize_mode", quantize_mode, "full", "smart")
    _check_choice("quantize_granularity", quantize_granularity, "tensor-wise", "channel-wise")
    names = (set(each or ()) for each in (excluded_symbols, excluded_operators, offline_params))
    options = engine.Options(quantized_dtype, quantize_mode, quantize_granularity == "channel-wise", *names)
    graph = engine.quantize(copy.copy(sym).handle, options)
    return Symbol(graph), engine.names_to_measure(graph)


def _calibrate_quantized_sym(qsym: Symbol, th_dict: Mapping[str, Any] | None) -> Symbol:
    """Return the symbol with the given range for each value of the float32 model."""
    ranges = {name: (_number(low), _number(high)) for name, (low, high) in (th_dict or {}).items()}
    return Symbol(engine.calibrate(qsym.handle, ranges))


def _quantize_params(qsym: Symbol, params: Params, th_dict: Mapping[str, Any]) -> Params:
    """Return the arguments that a quantised symbol reads. Graphs of MXNet 1.3 read calibrated ranges as arguments."""
    wanted, found = qsym.list_arguments(), dict(params)
    for name in set(wanted).intersection(name + engine.STORED_SUFFIXES[0] for name in params):
        original = name.removesuffix(engine.STORED_SUFFIXES[0])
        weight = params[original].as_nd_ndarray()
        parts = ndarray.contrib.quantize(weight, weight.min().reshape(1), weight.max().reshape(1), out_type="int8")
        found.update(zip([original + suffix for suffix in engine.STORED_SUFFIXES], parts, strict=True))
    for name, ends in th_dict.items():
        for key, end in zip((f"{name}_min", f"{name}_max"), ends, strict=True):
            found.setdefault(key, ndarray.array([_number(end)]))
    return {name: found[name] for name in wanted if name in found}


def _number(value: Any) -> float:
    return float(np.asarray(value.asnumpy() if isinstance(value, NDArray) else value).item())


def _check_choice(name: str, value: Any, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r:.100}.")


def _names(argument: str, names: Any) -> list[str]:
    if not isinstance(names, list | tuple | None):
        raise ValueError(f"{argument} must be a list of names, not {names!r:.100}.")
    return list(names or ())


def _batches(source: Iterable[Any]) -> Iterator[list[NDArray]]:
    for batch in source:
        arrays = batch.data if isinstance(batch, DataBatch) else batch
        yield list(arrays) if isinstance(arrays, list | tuple) else [arrays]


def _traced(network: HybridBlock, example: list[NDArray]) -> tuple[list[Symbol], Symbol, Params]:
    """Run a block on as many of the arrays as it takes. Return its inputs, its graph and its parameters."""
    if not isinstance(network, HybridBlock):
        raise ValueError(f"only a HybridBlock can be quantised, not a {type(network).__name__}.")
    homes = [param.list_ctx()[0] for param in network.collect_params().values() if param._data]
    example = [array.as_in_context(homes[0]) for array in example] if homes else example
    count = len(network._cached_graph[0]) if isinstance(network, SymbolBlock) else len(example)
    while True:
        network.hybridize()
        try:
            network(*example[:count])
            break
        except TypeError:
            if (count := count - 1) < 1:
                raise
    inputs, outputs = network._cached_graph
    params = {name: param._reduce() for name, param in parameters_of(inputs, outputs, network.collect_params())}
    return list(inputs), outputs.as_nd_ndarray(), {name: array.as_nd_ndarray() for name, array in params.items()}
