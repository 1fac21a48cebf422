"""How the functions of `mx.np` and `mx.npx` apply operators, to arrays and to symbols alike.

A function is written once. Its inputs say whether it runs or adds to a graph; for one without inputs, such as
`zeros`, the namespace through which it was called does.
"""

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeGuard, TypeVar

from mxnet import _calls
from mxnet._namespaces import Function, Operators
from mxnet._naming import named
from mxnet.attribute import AttrScope
from mxnet.base import _as_list
from mxnet.name import NameManager
from mxnet.ndarray.ndarray import NDArray, _invoke
from mxnet.numpy._symbol import _Symbol
from mxnet.numpy.multiarray import ndarray
from mxnet.symbol.symbol import Symbol, _compose
from relight._engine import Op, modes, registry, state

Operand = ndarray | _Symbol

_Function = TypeVar("_Function", bound=Function)
_OPERANDS = NDArray, Symbol
_ALWAYS_LISTS = frozenset(["_npi_split", "_npi_hsplit"])


class _Namespace(threading.local):
    is_symbolic = False


_namespace = _Namespace()


def is_operand(value: Any) -> TypeGuard[Operand]:
    """Whether this is an array or a symbol, and not a number or a list."""
    return isinstance(value, _OPERANDS)  # `apply` says what to do about a classic one.


def is_symbolic(*values: Any) -> bool:
    """Whether a function of these arguments adds to a graph, and so cannot look at shapes, dtypes or values."""
    operands = [value for value in values if is_operand(value)]
    return isinstance(operands[0], Symbol) if operands else _namespace.is_symbolic


def apply(op_name: str, *inputs: Any, **attrs: Any) -> Any:
    """Apply an operator, and return its output or a list of several. `out` and `ctx` go among the attributes."""
    op = registry.get(op_name)
    handles = [each.handle for each in inputs if type(each) is ndarray]
    if 0 < len(handles) == len(inputs) and attrs.get("out") is None:  # The common call has nothing to sort out.
        attrs.pop("out", None)
        call = op.bind(**attrs) if attrs else op.bare
        if state.mode.np_shape:
            results = _calls.invoke(call, handles)
        else:
            with modes.switched(np_shape=True):
                results = _calls.invoke(call, handles)
        return ndarray(results[0]) if len(results) == 1 else [ndarray(result) for result in results]
    name = op_name.removeprefix("_np_").removeprefix("_npi_")
    for value in inputs:
        if value is not None and not isinstance(value, _OPERANDS):
            raise not_an_array(name, value)
    return _apply(op, name, inputs, attrs)


def not_an_array(name: str, value: Any, wanted: str = "mx.np arrays") -> TypeError:
    """Return the error for a list, one of NumPy's own arrays or the like, where a function wants one of ours."""
    kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    return TypeError(f"{name} takes {wanted}, but got {kind}. Convert it with mx.np.array.")


def apply_many(op_name: str, *inputs: Any, **attrs: Any) -> list[Any]:
    """Apply an operator, and return a list of its outputs even if there is one."""
    results = apply(op_name, *inputs, **attrs)
    return list(results) if isinstance(results, list | tuple) else [results]


def _apply(op: Op, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    operands = [value for value in (*args, *kwargs.values()) if isinstance(value, _OPERANDS)]
    for value in operands:
        if not isinstance(value, Operand):
            raise TypeError(f"{name} takes mx.np arrays, not {type(value).__name__}s. Convert with as_np_ndarray().")
    if isinstance(operands[0], Symbol) if operands else _namespace.is_symbolic:
        kwargs = {key: value for key, value in kwargs.items() if value is not None or key not in ("ctx", "dtype")}
        outputs: list[Any] = [_Symbol(output.handle) for output in _compose(op, name, args, kwargs)]
    elif not state.mode.np_shape:
        with modes.switched(np_shape=True):
            return _apply(op, name, args, kwargs)
    elif kwargs.get("out") is not None:
        return _invoke(op, name, args, kwargs)
    else:
        outputs = [ndarray(result.handle) for result in _as_list(_invoke(op, name, args, kwargs))]
    return outputs[0] if len(outputs) == 1 and op.name not in _ALWAYS_LISTS else outputs


def exported(*modules: ModuleType) -> dict[str, Any]:
    """Return what some modules list in `__all__`."""
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def for_symbols(module: ModuleType, module_name: str) -> dict[str, Function]:
    """Return a module's functions as `mx.sym` has them, for the module named `module_name`."""
    return {name: named(_symbolic(each), module_name, name, each.__doc__) for name, each in exported(module).items()}


def _symbolic(function: Function) -> Function:
    """Return a form of a function that makes a symbol even from no inputs, and takes `name` and `attr`."""
    is_operator = hasattr(function, "__signature__")  # Those take both already.
    inner = function if is_operator else like_an_operator(function)

    @functools.wraps(function)
    def build(*args: Any, **kwargs: Any) -> Any:
        was_symbolic, _namespace.is_symbolic = _namespace.is_symbolic, True
        try:
            return inner(*args, **kwargs)
        finally:
            _namespace.is_symbolic = was_symbolic

    return build


def like_an_operator(function: _Function) -> _Function:
    """Let a function also take the keywords of an operator, as those do that MXNet generated from one.

    `data` is its first argument. In a graph, `attr` annotates its nodes and `name` names the last of them.
    """

    @functools.wraps(function)
    def call(*args: Any, data: Any = None, name: str | None = None, attr: Any = None, **kwargs: Any) -> Any:
        args = args if data is None else (data, *args)
        if not (name or attr):
            return function(*args, **kwargs)
        with AttrScope(**attr or {}):
            result = function(*args, **kwargs)
        last = result[0] if isinstance(result, list | tuple) and result else result
        if name and isinstance(last, Symbol) and not any(last is each for each in (*args, *kwargs.values())):
            last.handle.outputs[0].node.name = NameManager._current.value.get(name, name)
        return result

    return call  # type: ignore[return-value]


def operator_functions(module: str, prefix: str) -> dict[str, Callable[..., Any]]:
    """Return a function for each operator whose name starts with `prefix`, named without it."""
    return Operators(_apply, extras=("out", "name", "attr")).namespace(module, prefix)
