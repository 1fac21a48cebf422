"""What NumPy's own functions do with `mx.np` arrays: call ours of the same name, or else run on copies."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial, reduce
from types import SimpleNamespace
from typing import Any

import numpy as onp

from mxnet.context import Context
from mxnet.numpy import _arrays, _functions, linalg
from mxnet.numpy._arrays import array
from mxnet.numpy._calls import exported
from mxnet.numpy.multiarray import ndarray
from relight._engine import MXNetError, dtypes, state

#: The functions of `mx.np` that take and return what NumPy's do, and so can stand in for them.
FUNCTIONS = """
    all amax amin any append argmax argmin argsort around array_split atleast_1d atleast_2d atleast_3d bincount
    broadcast_arrays broadcast_to clip column_stack concatenate copy cumsum delete diag diag_indices_from diagflat
    diagonal diff dot dsplit dstack ediff1d einsum empty_like expand_dims fix flip fliplr flipud full_like hsplit hstack
    inner insert isfinite isinf isnan isneginf isposinf linalg.cholesky linalg.eig linalg.eigh linalg.eigvals
    linalg.eigvalsh linalg.inv linalg.norm linalg.pinv linalg.solve linalg.tensorinv linalg.tensorsolve max
    may_share_memory mean meshgrid min nan_to_num nonzero ones_like outer pad percentile polyval prod product quantile
    ravel repeat reshape resize roll round round_ shape shares_memory sometrue sort split squeeze stack std sum swapaxes
    take tensordot tile trace transpose tril unique unravel_index var vdot vsplit vstack where zeros_like
""".split()
UFUNCS = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_not bitwise_or bitwise_xor
    cbrt ceil copysign cos cosh degrees equal exp expm1 fabs floor greater greater_equal hypot invert lcm less
    less_equal log log10 log2 logical_not matmul maximum minimum mod multiply negative not_equal power reciprocal
    remainder rint sign sin sinh sqrt square subtract tan tanh true_divide trunc
""".split()

#: For these, only the method takes its arguments in NumPy's order.
_METHODS = {"all": "all", "any": "any", "sum": "sum", "max": "max", "amax": "max", "min": "min", "amin": "min"}
_SUPPORTED = frozenset(dtype.numpy for dtype in dtypes.ALL)


@cache
def _counterparts() -> dict[Any, Callable[..., Any]]:
    def find(module: Any, path: str) -> Any:
        return reduce(lambda found, name: vars(found).get(name), path.split("."), module)

    ours = SimpleNamespace(**exported(_arrays, _functions), linalg=linalg)
    found = {find(onp, name): find(ours, name) for name in FUNCTIONS + UFUNCS}  # NumPy 2 has dropped a few.
    return found | {find(onp, name): getattr(ndarray, method) for name, method in _METHODS.items()}


def call_function(function: Callable[..., Any], types: Iterable[type], args: Any, kwargs: Mapping[str, Any]) -> Any:
    """Answer NumPy's `__array_function__`."""
    if not all(issubclass(kind, ndarray | onp.ndarray) for kind in types):
        return NotImplemented
    ours = _counterparts().get(function)
    if ours is not None and all(issubclass(kind, ndarray) for kind in types):
        with _unless_refused():
            return ours(*args, **kwargs)
    return on_copies(function, args, kwargs)


def call_ufunc(ufunc: onp.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Answer NumPy's `__array_ufunc__`."""
    ours, outs = _counterparts().get(ufunc), kwargs.get("out", ())
    is_plain = method == "__call__" and kwargs.keys() <= {"out"} and all(isinstance(out, ndarray) for out in outs)
    if ours is not None and is_plain:
        ctx = next(each.ctx for each in (*inputs, *outs) if isinstance(each, ndarray))
        with _unless_refused():
            return ours(*(_as_operand(each, ctx) for each in inputs), **({"out": outs[0]} if outs else {}))
    return on_copies(getattr(ufunc, method), inputs, kwargs)


def _as_operand(value: Any, ctx: Context) -> Any:
    if not isinstance(value, onp.ndarray):
        return value
    return array(value, ctx=ctx) if value.ndim else value[()]


def _unless_refused() -> AbstractContextManager[None]:
    """NumPy's functions take more than ours, so a refused call is left to them, unless that could lose a gradient."""
    return nullcontext() if state.recording else suppress(TypeError, ValueError, NotImplementedError, MXNetError)


def on_copies(function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Any:
    """Call a function of NumPy on copies of the arrays, and return the arrays that it makes as ours."""
    contexts: set[Context] = set()
    outs = kwargs.get("out")
    targets: dict[int, tuple[Any, ndarray]] = {}
    given = outs if isinstance(outs, tuple) else (outs,)

    def to_numpy(value: Any, is_target: bool = False) -> Any:
        if not isinstance(value, ndarray):
            return value
        if state.recording and value.handle.source and value.handle.source[0].needed:
            raise ValueError(
                f"{function.__name__} would run in NumPy, which has no gradients, on an array that is being recorded. "
                "Call it on the array's detach(), or outside autograd.record()."
            )
        contexts.add(value.ctx)
        copy = value.asnumpy()
        if is_target:
            targets[id(copy)] = copy, value
        else:
            copy.flags.writeable = False  # A write to it would be lost.
        return copy

    def to_ours(value: Any) -> Any:
        if id(value) in targets:
            return targets[id(value)][1]
        is_new = isinstance(value, onp.ndarray) and not any(value is out for out in given)
        return array(value, ctx=next(iter(contexts), None)) if is_new and value.dtype in _SUPPORTED else value

    args = _mapped(to_numpy, args)
    kwargs = {key: _mapped(partial(to_numpy, is_target=key == "out"), value) for key, value in kwargs.items()}
    if len(contexts) > 1:
        raise ValueError(f"the arrays must share a context, but they are on {', '.join(sorted(map(str, contexts)))}.")
    result = function(*args, **kwargs)
    for values, target in targets.values():
        target[...] = values
    return _mapped(to_ours, result)


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return convert(value)
    items = [_mapped(convert, item) for item in value]
    return getattr(value, "_make", type(value))(items)
