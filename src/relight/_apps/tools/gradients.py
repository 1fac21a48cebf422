"""`relight.check_gradients`: backward passes against finite differences of the forward pass."""

import contextlib
import copy
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mxnet import autograd, nd
from mxnet._kinds import as_classic, like
from mxnet.gluon import Block
from mxnet.gluon.block._nesting import tensors_in
from mxnet.ndarray import NDArray
from mxnet.symbol import Symbol
from mxnet.test_utils._comparison import Values, default_numeric_eps, default_rtols, values_of
from relight._core.runtime.array import Array
from relight._core.state import random
from relight._core.types.dtypes import DType, as_dtype, bfloat16, float16, float32, float64
from relight._core.types.errors import DenseFallback, MXNetError
from relight._core.types.specs import STORAGE_CODES

#: A float input or a parameter, by name, in float64.
_Point = dict[str, Values]
_LEAST_RTOL = 1e-3  # Many a Python operator computes in float32 whatever it is given.


def check_gradients(
    function: Callable[..., Any],
    inputs: Any,
    *,
    wrt: Sequence[int] | None = None,
    dtypes: Sequence[Any] | None = None,
    stypes: Sequence[str] | None = None,
    rtol: float | None = None,
    samples: int | None = 50,
    train_mode: bool = True,
) -> list[str]:
    """Compare the gradients of a function or a Gluon block with finite differences, and return the cases that ran.

    `inputs` is an array or a list of arguments. The gradients of the float arrays among them, or of those whose
    positions are in `wrt`, and of a block's parameters, are checked in each of `dtypes`, and with each array stored in
    each of `stypes`. By default those are all in which the forward pass runs. An `AssertionError` lists what is wrong.

    `rtol` is a share of a gradient's largest element. `samples` elements of each gradient are compared, or with
    `None`, all. The inputs, the block and the random streams are left as they were.
    """
    if isinstance(function, Symbol) or not callable(function):
        advice = " For a Symbol, use mx.test_utils.check_numeric_gradient." if isinstance(function, Symbol) else ""
        raise TypeError(f"check_gradients takes a function or a block, not a {type(function).__name__}.{advice}")
    if not all(as_dtype(each).is_float for each in dtypes or ()) or not set(stypes or ()) <= STORAGE_CODES.keys():
        raise ValueError(f"dtypes must be float types and stypes among {[*STORAGE_CODES]}, not {dtypes} and {stypes}.")
    if samples is not None and samples < 1:
        raise ValueError(f"samples must be at least 1, or None, not {samples}.")

    checked, faults = [], []
    with _same_draws(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DenseFallback)
        subject = _Subject(function, list(inputs) if isinstance(inputs, list | tuple) else [inputs], wrt, train_mode)
        slopes = _Slopes(subject)
        for case in subject.cases(dtypes, stypes):
            point = subject.rounded(case.dtype)
            try:
                subject.outputs(point, case)
            except Exception as error:
                if (dtypes if case.dtype is not subject.own.dtype else None) or (stypes if case.stored else None):
                    raise
                warnings.warn(f"not checked in {case}, in which the forward pass fails: {error}", stacklevel=2)
                continue
            checked.append(str(case))
            faults += [f"{case}: {fault}" for fault in _faults(subject, slopes, point, case, rtol, samples)]
    if not checked:
        raise ValueError("none of the given dtypes and storage types suits these inputs.")
    if faults:
        raise AssertionError("\n  ".join(["gradients disagree with finite differences.", *faults]))
    return checked


class _Case(NamedTuple):
    """A dtype for all float arrays, and the name of one input with the storage type that it gets."""

    dtype: DType
    stored: tuple[str, str] | None = None

    def __str__(self) -> str:
        return f"{self.dtype} with {self.stored[1]} {self.stored[0]}" if self.stored else str(self.dtype)


class _Subject:
    """The function under test, which can be run at any point and in any case."""

    def __init__(self, function: Any, inputs: list[Any], wrt: Sequence[int] | None, train_mode: bool) -> None:
        arrays = [nd.array(each, dtype=each.dtype) if isinstance(each, np.ndarray) else each for each in inputs]
        self._inputs = {f"input {position}": each for position, each in enumerate(arrays)}
        self._floats = {n: a for n, a in self._inputs.items() if isinstance(a, NDArray) and a.handle.dtype.is_float}
        self._train_mode = train_mode
        self._functions: dict[DType, Block] = {}
        self._function = copy.deepcopy(function) if isinstance(function, Block) else function
        with autograd.record(train_mode):  # A block initializes its parameters now, and any fault is the user's own.
            results = _arrays_in(self._function(*[a.copy() if isinstance(a, NDArray) else a for a in arrays]))

        parameters = _parameters(self._function)
        self.wanted = list(self._floats) if wrt is None else [f"input {position}" for position in wrt]
        if strays := set(self.wanted) - self._floats.keys():
            raise ValueError(f"wrt names {min(strays)}, which is not an array of floats.")
        self.wanted += [name for name, parameter in parameters.items() if parameter.grad_req != "null"]
        if not self.wanted or not results:
            raise ValueError("there is no gradient to check: the inputs and the outputs must include float arrays.")
        given = self._floats | {name: each.data() for name, each in parameters.items() if name in self.wanted}
        self._point = {name: _in_float64(array) for name, array in given.items()}
        self.own = _Case(given[self.wanted[0]].handle.dtype)
        generator = np.random.default_rng(0)
        #: The outputs are weighted unevenly, because an output gradient of all ones would hide misplaced elements.
        self.weights = [_rounded(generator.uniform(0.25, 1.25, each.shape), bfloat16) for each in results]
        self.outputs(self._point, self.own)

    def cases(self, dtypes: Sequence[Any] | None, stypes: Sequence[str] | None) -> Iterator[_Case]:
        """Yield the cases. Sparse storage needs classic arrays, with two axes or for `row_sparse` at least two."""
        for dtype in dict.fromkeys(
            [float64, float32, float16, self.own.dtype] if dtypes is None else map(as_dtype, dtypes)
        ):
            for stype in STORAGE_CODES if stypes is None else stypes:
                if stype == "default":
                    yield _Case(dtype)
                for name, array in self._floats.items():
                    fits = {"csr": array.ndim == 2, "row_sparse": array.ndim >= 2}.get(stype)
                    if fits and name in self.wanted and array.stype != stype and array is as_classic(array):
                        yield _Case(dtype, (name, stype))

    def rounded(self, dtype: DType) -> _Point:
        """Return the nearest point that a dtype can hold."""
        return {name: _rounded(values, dtype) for name, values in self._point.items()}

    def stype(self, name: str, case: _Case) -> str:
        """Return how an input or a parameter is stored."""
        if case.stored and case.stored[0] == name:
            return case.stored[1]
        return self._floats[name].stype if name in self._floats else "default"

    def outputs(self, point: _Point, case: _Case, must_be_finite: bool = True) -> list[Values]:
        """Run the forward pass."""
        found = [_in_float64(each) for each in self._record(point, case)[1]]
        if must_be_finite and not all(np.isfinite(each).all() for each in found):
            raise ValueError("the outputs are not all finite at these inputs, so they have no slopes.")
        return found

    def gradients(self, point: _Point, case: _Case) -> _Point:
        """Run both passes."""
        variables, results = self._record(point, case)
        pairs = [pair for pair in zip(results, self.weights, strict=True) if pair[0].handle.source is not None]
        if not pairs:
            raise MXNetError("nothing was recorded from the inputs to the outputs")
        seeds = [like(_array_like(weights, output, output.handle.dtype), output) for output, weights in pairs]
        autograd.backward([output for output, _ in pairs], seeds, train_mode=self._train_mode)
        return {name: _in_float64(variables[name].grad) for name in self.wanted}

    def _record(self, point: _Point, case: _Case) -> tuple[dict[str, Any], list[NDArray]]:
        function, arrays = self._function_in(case.dtype), dict(self._inputs)
        for name, given in self._floats.items():
            array = _array_like(point[name], given, case.dtype).tostype(self.stype(name, case))
            if name in self.wanted:
                array.attach_grad(stype="default")
            arrays[name] = like(array, given)
        variables = dict(arrays)
        for name, parameter in _parameters(function).items():
            if name in self.wanted:
                data = parameter.data()
                parameter.set_data(like(_array_like(point[name], data, data.handle.dtype), data))
                parameter.zero_grad()
                variables[name] = parameter.data()
        with _same_draws(), autograd.record(self._train_mode):
            return variables, _arrays_in(function(*arrays.values()))

    def _function_in(self, dtype: DType) -> Any:
        if isinstance(self._function, Block) and dtype not in self._functions:
            block = copy.deepcopy(self._function)
            block.cast(dtype.name)
            self._functions[dtype] = block
        return self._functions.get(dtype, self._function)


class _Slopes:
    """Finite differences of the weighted outputs, in the most precise dtype that the function runs in."""

    def __init__(self, subject: _Subject) -> None:
        self._subject, self._case = subject, subject.own
        self._known: dict[tuple[Any, ...], Any] = {}
        for dtype in float32, float64:
            with contextlib.suppress(Exception):
                subject.outputs(subject.rounded(dtype), _Case(dtype))
                self._case = _Case(dtype)
        #: From the step that suits that dtype on. Longer ones outlast rounding inside the function.
        steps = default_numeric_eps()
        self.steps = sorted(step for step in steps.values() if step >= steps[self._case.dtype.numpy])[:3]

    def at(self, point: _Point) -> Callable[[str, tuple[int, ...], float], tuple[float, float]]:
        """Return a function that gives the slopes to the left and to the right of an element."""
        subject, case = self._subject, self._case
        known = self._known.setdefault(tuple(values.tobytes() for values in point.values()), {})
        centre = subject.outputs(point, case)

        def slope(name: str, index: tuple[int, ...], step: float) -> float:
            if (name, index, step) not in known:
                moved, start = point[name].copy(), point[name][index]
                moved[index] += step * max(abs(start), min(1, np.abs(moved).mean()) or 1)
                moved = _rounded(moved, case.dtype)
                ends = zip(subject.outputs(point | {name: moved}, case, False), centre, subject.weights, strict=True)
                with np.errstate(all="ignore"):
                    rises = [((a - b) * w).sum() if a.shape == b.shape else math.nan for a, b, w in ends]
                    known[name, index, step] = sum(rises) / (moved[index] - start)
            return known[name, index, step]

        return lambda name, index, step: (slope(name, index, -step), slope(name, index, step))


def _faults(
    subject: _Subject, slopes: _Slopes, point: _Point, case: _Case, rtol: float | None, samples: int | None
) -> Iterator[str]:
    """Yield a sentence for each gradient that is wrong in a case."""
    try:
        gradients = subject.gradients(point, case)
    except Exception as error:
        yield f"the backward pass fails: {error}"
        return
    sides, is_half = slopes.at(point), case.dtype.is_half
    rtol = max(_LEAST_RTOL, 5 * default_rtols()[case.dtype.numpy]) if rtol is None else rtol
    peaks = {name: np.abs(each[np.isfinite(each)]).max(initial=0) for name, each in gradients.items()}
    # A gradient that is really zero, as a bias's is before a batch norm, is left with the rounding of the others.
    rounding = max(peaks.values()) * max(1e-5, 16 / case.dtype.largest_count)

    def is_right(name: str, index: tuple[int, ...]) -> bool:
        value, slack = gradients[name][index], rtol * peaks[name] + rounding
        for step in slopes.steps:
            left, right = sides(name, index, step)
            if not math.isfinite(left + right):  # The edge of the function's domain is near.
                return step == slopes.steps[0]
            # At a kink anything between the two slopes is a gradient. Rounding to half can cross a kink further off.
            width = abs(right - left) / 2 if is_half or step == slopes.steps[0] else 0
            if abs(value - (left + right) / 2) <= width + slack:
                return True
        return False

    for name, gradient in gradients.items():
        chosen = _sample(gradient, _stored(point[name], subject.stype(name, case)), samples)
        if wrong := [index for index in chosen if not is_right(name, index)]:
            expected = sum(sides(name, wrong[0], slopes.steps[0])) / 2
            yield (
                f"the gradient of {name} is wrong in {len(wrong)} of {len(chosen)} elements; "
                f"at {list(wrong[0])} it is {gradient[wrong[0]]:.5g}, but the slope is {expected:.5g}."
            )


def _sample(gradient: Values, stored: Values, count: int | None) -> list[tuple[int, ...]]:
    """Return the indices to compare: the largest element, which sets the tolerance, and others at random."""
    places = np.random.default_rng(0).permutation(gradient.size)
    places = places[stored.ravel()[places]]
    largest = places[np.argsort(np.abs(gradient.ravel()[places]))[-1:]]  # NaN sorts last.
    return [tuple(map(int, np.unravel_index(place, gradient.shape))) for place in sorted({*largest, *places[:count]})]


def _stored(values: Values, stype: str) -> Values:
    """Return which elements an array holds. A sparse one need have no gradient for the others."""
    axes = {"csr": (), "row_sparse": tuple(range(1, values.ndim))}.get(stype)
    return np.broadcast_to(True if axes is None else (values != 0).any(axes, keepdims=True), values.shape)


@contextlib.contextmanager
def _same_draws() -> Iterator[None]:
    """Rewind the random streams afterwards, so that each pass draws what the first did."""
    numpy_state = np.random.get_state()
    try:
        with random.rewound():
            yield
    finally:
        np.random.set_state(numpy_state)


def _parameters(function: Any) -> Mapping[str, Any]:
    return dict(function.collect_params().items()) if isinstance(function, Block) else {}


def _arrays_in(results: Any) -> list[NDArray]:
    return [each for each in tensors_in([results]) if each.handle.dtype.is_float]


def _in_float64(array: NDArray) -> Values:
    return values_of(array).astype(np.float64)


def _array_like(values: Values, model: NDArray, dtype: DType) -> NDArray:
    return NDArray(Array.from_numpy(values, dtype, model.handle.spec.device))


def _rounded(values: Values, dtype: DType) -> Values:
    with np.errstate(over="ignore"):
        return _in_float64(NDArray(Array.from_numpy(values, dtype)))
