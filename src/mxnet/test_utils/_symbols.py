"""Checking a symbol's outputs and gradients against expected values, and against finite differences."""

import json
import timeit
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxnet import ndarray as nd
from mxnet.context import Context, current_context
from mxnet.executor import Executor
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from mxnet.test_utils._comparison import (
    Tolerance,
    Values,
    assert_almost_equal,
    default_numeric_eps,
    get_tolerance,
    get_tols,
    values_of,
)

__all__ = [
    "check_numeric_gradient",
    "check_speed",
    "check_symbolic_backward",
    "check_symbolic_forward",
    "numeric_grad",
    "same_symbol_structure",
    "simple_forward",
]

#: Values in the order of a symbol's names, or by name.
_Given = Sequence[Any] | Mapping[str, Any]


def simple_forward(sym: Symbol, ctx: Context | None = None, is_train: bool = False, **inputs: Any) -> Any:
    """Run a symbol on NumPy arrays, and return its output, or a list of them, in NumPy."""
    ctx = ctx or current_context()
    executor = sym.bind(ctx, {name: nd.array(value, ctx) for name, value in inputs.items()})
    results = [output.asnumpy() for output in executor.forward(is_train)]
    return results if len(results) > 1 else results[0]


def check_symbolic_forward(
    sym: Symbol,
    location: _Given,
    expected: _Given,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: _Given | None = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    """Assert that a symbol's outputs at `location` are the expected ones, and return them.

    NumPy inputs are converted to `dtype`, or with `"asnumpy"` keep their own. NDArrays are used as they are.
    """
    outputs = _bind(sym, location, aux_states, ctx, dtype).forward(is_train=False)
    names = sym.list_outputs()
    wanted = [expected[name] for name in names] if isinstance(expected, Mapping) else expected
    for name, value, output in zip(names, wanted, outputs, strict=False):
        assert_almost_equal(value, output, rtol, atol, ("expected", name), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Symbol,
    location: _Given,
    out_grads: _Given | None,
    expected: _Given,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: _Given | None = None,
    grad_req: str | _Given = "write",
    ctx: Context | None = None,
    grad_stypes: Mapping[str, str | None] | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    """Assert that a symbol's gradients at `location` are the expected ones, and return them by name.

    The buffers start with random values, so an operator that disregards `grad_req` fails too.
    """
    names = sym.list_arguments()
    expected = _by_name(names, expected)
    reqs = dict.fromkeys(names, grad_req) if isinstance(grad_req, str) else _by_name(names, grad_req)
    buffers = _Buffers(reqs, grad_stypes, spread=1)
    executor = _bind(sym, location, aux_states, ctx, dtype, buffers, sorted(expected))
    executor.forward(is_train=True)
    if isinstance(out_grads, Mapping):
        out_grads = [out_grads[name] for name in sym.list_outputs()]
    executor.backward(None if out_grads is None else [_as_ndarray(grad, ctx, dtype) for grad in out_grads])
    buffers.check(expected, "expected", rtol, atol, equal_nan)
    return buffers.arrays


def check_numeric_gradient(
    sym: Symbol,
    location: _Given,
    aux_states: _Given | None = None,
    numeric_eps: Tolerance = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    grad_nodes: Sequence[str] | Mapping[str, str] | None = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    grad_stype_dict: Mapping[str, str] | None = None,
    dtype: Any = np.float32,
) -> None:
    """Assert that a symbol's gradients at `location` agree with central differences.

    `grad_nodes` names the arguments to check, or maps each to its `grad_req`. The outputs are weighted
    at random, because a gradient of all ones would hide misplaced elements.
    """
    checked = sym.list_arguments() if grad_nodes is None else grad_nodes
    reqs = dict(checked) if isinstance(checked, Mapping) else dict.fromkeys(checked, "write")
    buffers = _Buffers(reqs, grad_stype_dict, spread=0.01)
    executor = _bind(sym, location, aux_states, ctx, dtype, buffers, list(reqs))
    states = {name: state.copy() for name, state in zip(sym.list_auxiliary_states(), executor.aux_arrays, strict=True)}
    outputs = executor.forward(is_train=True)
    weights = [nd.array(np.random.uniform(0.1, 1.1, each.shape), each.context, each.dtype) for each in outputs]
    executor.backward(weights)

    step = get_tolerance(np.empty(0, dtype), numeric_eps, default_numeric_eps())
    objective = _Objective(executor, [values_of(each) for each in weights], states, use_forward_train)
    slopes = {name: objective.slopes(name, step).astype(dtype) for name, req in reqs.items() if req != "null"}
    buffers.check(dict.fromkeys(reqs) | slopes, "finite differences", rtol, atol)


def numeric_grad(
    executor: Executor,
    location: Mapping[str, Values],
    aux_states: Mapping[str, Any] | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = np.float32,
) -> dict[str, Values]:
    """Return the gradient of the sum of an executor's first output at `location`, by central differences."""
    for name, value in location.items():
        _overwrite(executor.arg_dict[name], value)
    objective = _Objective(executor, [np.ones(())], aux_states or {}, use_forward_train)
    return {name: objective.slopes(name, eps).astype(dtype) for name in location}


def check_speed(
    sym: Symbol,
    location: Mapping[str, Values] | None = None,
    ctx: Context | None = None,
    N: int = 20,
    grad_req: Any = None,
    typ: str = "whole",
    **kwargs: Any,
) -> float:
    """Return the mean seconds of a `"forward"` or a `"whole"` pass, at `location` or for the shapes in `kwargs`."""
    if typ not in ("whole", "forward"):
        raise ValueError(f"typ must be 'whole' or 'forward', not {typ!r}.")
    shapes = kwargs if location is None else {name: value.shape for name, value in location.items()}
    executor = sym.simple_bind(ctx or current_context(), grad_req or "write", **shapes)
    for name, array in executor.arg_dict.items():
        _overwrite(array, location[name] if location and name in location else np.random.normal(size=array.shape))

    def run() -> None:
        outputs = executor.forward(is_train=typ == "whole")
        if typ == "whole":
            executor.backward(outputs)
        nd.waitall()

    run()  # The first pass compiles.
    return timeit.timeit(run, number=N) / N


def same_symbol_structure(sym1: Symbol, sym2: Symbol) -> bool:
    """Return whether two symbols have the same operators in the same order."""
    first, second = ([node["op"] for node in json.loads(each.tojson())["nodes"]] for each in (sym1, sym2))
    return first == second


class _Buffers:
    """Gradient buffers that remember what they held before the backward pass."""

    def __init__(self, reqs: Mapping[str, str], stypes: Mapping[str, str | None] | None, spread: float) -> None:
        self.reqs, self._stypes, self._spread = reqs, stypes or {}, spread
        self.arrays: dict[str, NDArray] = {}
        self._before: dict[str, Values] = {}

    def add(self, name: str, like: NDArray) -> None:
        """Make the buffer of one argument: noise if it is dense, and otherwise empty."""
        stype = self._stypes.get(name) or "default"
        noise = np.random.normal(0, self._spread, like.shape) * (stype == "default")
        self.arrays[name] = nd.array(noise, like.context, like.dtype).tostype(stype)
        self._before[name] = values_of(self.arrays[name])

    def check(
        self, gradients: Mapping[str, Any], source: str, rtol: Tolerance, atol: Tolerance, equal_nan: bool = False
    ) -> None:
        """Assert that each buffer has received its gradient in the way that its `grad_req` asks."""
        for name, gradient in gradients.items():
            req, before, now = self.reqs.get(name, "null"), self._before[name], values_of(self.arrays[name])
            if req == "null":
                assert_almost_equal(before, now, 0, 0, ("before", f"the unwanted gradient of {name}"))
                continue
            tolerances = get_tols(gradient, self.arrays[name], rtol, atol)
            received = np.subtract(now, before, dtype=np.float64) if req == "add" else now
            assert_almost_equal(gradient, received, *tolerances, (source, f"the gradient of {name}"), equal_nan)


class _Objective:
    """A weighted sum of an executor's first outputs, as a function of its arguments."""

    def __init__(self, executor: Executor, weights: list[Values], states: Mapping[str, Any], is_train: bool) -> None:
        self._executor, self._weights, self._states, self._is_train = executor, weights, states, is_train

    def slopes(self, name: str, step: float) -> Values:
        """Return the derivative by each element of one argument, which is zero for integers."""
        argument = self._executor.arg_dict[name]
        point, slopes = values_of(argument), np.zeros(argument.shape)
        if point.dtype.kind != "f":
            return slopes
        try:
            for index in np.ndindex(point.shape):
                (low, below), (high, above) = (self._moved(argument, point, index, by) for by in (-step / 2, step / 2))
                if low == high:  # What counts is the step that is left after rounding.
                    raise AssertionError(f"a step of {step} is lost in rounding {name}'s element {point[index]}.")
                rise = sum(((a - b) * w).sum() for a, b, w in zip(above, below, self._weights, strict=False))
                slopes[index] = rise / (high - low)
        finally:
            _overwrite(argument, point)
        return slopes

    def _moved(self, argument: NDArray, point: Values, index: tuple[int, ...], by: float) -> tuple[float, list[Values]]:
        moved = point.copy()
        moved[index] += by
        _overwrite(argument, moved)
        for name, state in self._states.items():
            _overwrite(self._executor.aux_dict[name], state)
        outputs = self._executor.forward(self._is_train)
        return float(moved[index]), [values_of(output).astype(np.float64) for output in outputs]


def _bind(
    sym: Symbol,
    location: _Given,
    aux_states: _Given | None,
    ctx: Context | None,
    dtype: Any,
    buffers: _Buffers | None = None,
    with_gradient: Sequence[str] = (),
) -> Executor:
    ctx = ctx or current_context()
    args = {name: _as_ndarray(value, ctx, dtype) for name, value in _all_of(sym.list_arguments(), location).items()}
    states = {  # Copies, so that the caller's states survive a training pass.
        name: nd.array(value, ctx, _dtype_for(value, dtype))
        for name, value in _all_of(sym.list_auxiliary_states(), [] if aux_states is None else aux_states).items()
    }
    if buffers is None:
        return sym.bind(ctx, args, aux_states=states)
    if unknown := set(with_gradient) - args.keys():
        raise ValueError(f"{sorted(unknown)} are not among the symbol's arguments, {list(args)}.")
    for name in with_gradient:
        buffers.add(name, args[name])
    return sym.bind(ctx, args, buffers.arrays, buffers.reqs, states)


def _by_name(names: Sequence[str], given: _Given) -> dict[str, Any]:
    return dict(given if isinstance(given, Mapping) else zip(names, given, strict=False))


def _all_of(names: Sequence[str], given: _Given) -> dict[str, Any]:
    named = _by_name(names, given)
    if named.keys() != set(names):
        raise ValueError(f"the symbol needs values for {names}, but got them for {list(named)}.")
    return named


def _dtype_for(value: Any, dtype: Any) -> Any:
    return value.dtype if isinstance(dtype, str) and dtype == "asnumpy" else dtype


def _as_ndarray(value: Any, ctx: Context | None, dtype: Any) -> NDArray:
    return value if isinstance(value, NDArray) else nd.array(value, ctx, _dtype_for(value, dtype))


def _overwrite(target: NDArray, value: Any) -> None:
    nd.array(value, target.context, target.dtype).tostype(target.stype).copyto(target)
