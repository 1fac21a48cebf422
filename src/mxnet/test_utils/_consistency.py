"""Checking that two ways of computing the same thing agree: across dtypes, devices, optimizers and hybridization."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mxnet import autograd
from mxnet import ndarray as nd
from mxnet.executor import Executor
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from mxnet.test_utils._comparison import Tolerance, assert_almost_equal, compare_ndarray_tuple, get_tols, values_of
from mxnet.test_utils._sparse import rand_ndarray

__all__ = ["check_consistency", "check_gluon_hybridize_consistency", "compare_optimizer"]


def check_consistency(
    sym: Symbol | Sequence[Symbol],
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: dict[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> Mapping[str, Any]:
    """Assert that a symbol, or one for each setting, has the same outputs and gradients in every setting.

    Each item of `ctx_list` holds arguments for `simple_bind`. All are compared with `ground_truth`, or else with the
    most precise, whose results are returned by name. Arguments that `arg_params` lacks are drawn, and added to it.
    """
    symbols = [sym] * len(ctx_list) if isinstance(sym, Symbol) else list(sym)
    if len(ctx_list) < 2 or len(symbols) != len(ctx_list):
        raise AssertionError(f"cannot compare {len(symbols)} symbols in {len(ctx_list)} settings.")
    if len({(tuple(each.list_arguments()), tuple(each.list_outputs())) for each in symbols}) > 1:
        raise AssertionError("the symbols must have the same names for their arguments and outputs.")
    runs = [each.simple_bind(grad_req=grad_req, **setting) for each, setting in zip(symbols, ctx_list, strict=True)]

    values = {} if arg_params is None else arg_params
    for name in sorted(runs[0].arg_dict.keys() - values.keys()):
        shape = runs[0].arg_dict[name].shape
        drawn = np.random.uniform(-0.92, 0.92, shape) if use_uniform else np.random.standard_normal(shape)
        values[name] = (drawn * scale).astype(rand_type)
    for run in runs:
        for name, array in run.arg_dict.items():
            array[...] = values[name]
        for name, array in run.aux_dict.items():
            array[...] = (aux_params or {}).get(name, 0)

    best = max(runs, key=lambda run: _width(run.outputs[0]))
    training = grad_req != "null"
    truth = _results(best, training) if ground_truth is None else ground_truth

    def compare(stage: str, with_gradients: bool) -> None:
        for index, run in enumerate(runs):
            if run is best and ground_truth is None:
                continue
            for name, result in _results(run, with_gradients).items():
                if result is None:
                    continue
                # A float32 gradient inside a float16 network is only as good as the network.
                coarse = min(result, run.outputs[0], key=_width), min(truth[name], best.outputs[0], key=_width)
                names = f"{name} of setting {index} in {stage}", "the reference"
                try:
                    assert_almost_equal(result, truth[name], *get_tols(*coarse, rtol, atol), names, equal_nan)
                except AssertionError as error:
                    if raise_on_err:
                        raise
                    warnings.warn(str(error), stacklevel=3)

    for run in runs:
        run.forward(is_train=False)
    compare("prediction", with_gradients=False)
    if training:
        # The output gradients are rounded to the coarsest dtype, so that every setting gets the same numbers.
        alike = zip(*(run.forward(is_train=True) for run in runs), strict=True)
        out_grads = [outputs[0].astype(min(outputs, key=_width).dtype) for outputs in alike]
        for run in runs:
            pairs = zip(out_grads, run.outputs, strict=True)
            run.backward([nd.array(values_of(grad), out.context, out.dtype).tostype(out.stype) for grad, out in pairs])
        compare("training", with_gradients=True)
    return truth


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: Tolerance = 1e-4,
    atol: Tolerance = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Assert that one step of two optimizers gives the same weights and states.

    `opt1` is the reference, and gets dense arrays one at a time. Given a list of shapes, `opt2` gets all at once.
    """
    together = isinstance(shape, list)
    shapes = shape if together else [shape]
    if len(shapes) < ntensors:
        raise AssertionError(f"ntensors is {ntensors}, but there are {len(shapes)} shapes.")

    def draw(stype: str, density: float | None) -> list[NDArray]:
        if stype == "default":
            return [nd.random.uniform(shape=each, dtype=dtype) for each in shapes[:ntensors]]
        return [rand_ndarray(each, stype, density, dtype) for each in shapes[:ntensors]]

    weights, grads = draw(w_stype, 1), draw(g_stype, None)
    dense_weights, dense_grads = ([each.tostype("default") for each in group] for group in (weights, grads))
    expected_states, states = (
        [optimizer.create_state_multi_precision(index, weight) for index, weight in enumerate(group)]
        for optimizer, group in ((opt1, dense_weights), (opt2, weights))
    )
    if compare_states:
        compare_ndarray_tuple(tuple(expected_states), states)
    for index, step in enumerate(zip(dense_weights, dense_grads, expected_states, strict=True)):
        opt1.update_multi_precision(index, *step)
    batch = list(range(ntensors)), weights, grads, states
    opt2.update_multi_precision(*(batch if together else (each[0] for each in batch)))
    if compare_states:
        compare_ndarray_tuple(tuple(expected_states), states, rtol, atol)
    compare_ndarray_tuple(tuple(dense_weights), weights, rtol, atol)


def check_gluon_hybridize_consistency(
    net_builder: Callable[..., Any],
    data_l: Sequence[NDArray],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: Tolerance = 1e-4,
    atol: Tolerance = 1e-4,
) -> None:
    """Assert that hybridizing a block changes neither its output nor its inputs' gradients.

    `net_builder(prefix=...)` makes the block, and `numpy_func` computes the output that it should have.
    """
    net = net_builder(prefix="net_")
    net.initialize()

    def results() -> tuple[NDArray, ...]:
        inputs = [each.copy() for each in data_l]
        predicted = net(*inputs)
        if not test_grad:
            return (predicted,)
        for each in inputs:
            each.attach_grad()
        with autograd.record():
            trained = net(*inputs)
        trained.backward(trained)
        return predicted, trained, *(each.grad for each in inputs if each.grad is not None)

    net(*data_l)  # Settles the shapes of deferred parameters.
    initial = [(parameter, parameter.data().copy()) for parameter in net.collect_params().values()]
    eager = results()
    for parameter, value in initial:  # Training has moved any running statistics.
        parameter.set_data(value)
    net.hybridize()
    compare_ndarray_tuple(results(), eager, rtol, atol)
    if numpy_func is not None:
        assert_almost_equal(eager[0], numpy_func(*map(values_of, data_l)), rtol, atol, ("the output", "NumPy's"))


def _width(array: Any) -> int:
    return np.dtype(array.dtype).itemsize


def _results(run: Executor, with_gradients: bool) -> dict[str, NDArray | None]:
    return {**run.output_dict, **(run.grad_dict if with_gradients else {})}
