"""Arithmetic between arrays or symbols and numbers, as Python operators and as functions."""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from mxnet import _naming
from mxnet.base import numeric_types
from relight._engine import Op, registry

if TYPE_CHECKING:
    from mxnet._stubs.operators import Methods as _OperatorMethods
else:
    _OperatorMethods = object  # NDArray and Symbol get them from the registry.


class Spelling(NamedTuple):
    """The operators behind one piece of arithmetic. Arrays broadcast, but symbols need equal shapes."""

    of_arrays: str
    of_symbols: str
    scalar_right: str
    scalar_left: str
    of_numbers: Callable[[Any, Any], Any]


def _test(name: str, old_name: str, mirrored: str, test: Callable[[Any, Any], Any]) -> Spelling:
    scalars = f"_{name}_scalar", f"_{mirrored}_scalar"
    return Spelling(f"broadcast_{name}", old_name, *scalars, lambda lhs, rhs: int(test(lhs, rhs)))


# Symbols go through the oldest aliases, because those give unnamed nodes their names: `_plus0`.
SPELLINGS = {
    "add": Spelling("broadcast_add", "_Plus", "_PlusScalar", "_PlusScalar", operator.add),
    "subtract": Spelling("broadcast_sub", "_Minus", "_MinusScalar", "_RMinusScalar", operator.sub),
    "multiply": Spelling("broadcast_mul", "_Mul", "_MulScalar", "_MulScalar", operator.mul),
    "divide": Spelling("broadcast_div", "_Div", "_DivScalar", "_RDivScalar", operator.truediv),
    "modulo": Spelling("broadcast_mod", "_Mod", "_ModScalar", "_RModScalar", operator.mod),
    "power": Spelling("broadcast_power", "_Power", "_PowerScalar", "_rpower_scalar", operator.pow),
    "maximum": Spelling("broadcast_maximum", "_Maximum", "_MaximumScalar", "_MaximumScalar", max),
    "minimum": Spelling("broadcast_minimum", "_Minimum", "_MinimumScalar", "_MinimumScalar", min),
    "hypot": Spelling("broadcast_hypot", "_Hypot", "_HypotScalar", "_HypotScalar", math.hypot),
    "equal": _test("equal", "_equal", "equal", operator.eq),
    "not_equal": _test("not_equal", "_not_equal", "not_equal", operator.ne),
    "greater": _test("greater", "_greater", "lesser", operator.gt),
    "greater_equal": _test("greater_equal", "_greater_equal", "lesser_equal", operator.ge),
    "lesser": _test("lesser", "_lesser", "greater", operator.lt),
    "lesser_equal": _test("lesser_equal", "_lesser_equal", "greater_equal", operator.le),
    "logical_and": _test("logical_and", "_logical_and", "logical_and", lambda a, b: bool(a and b)),
    "logical_or": _test("logical_or", "_logical_or", "logical_or", lambda a, b: bool(a or b)),
    "logical_xor": _test("logical_xor", "_logical_xor", "logical_xor", lambda a, b: bool(a) != bool(b)),
}


def _method(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    spelling = SPELLINGS[name]
    return lambda self, other: self._combine(spelling, other, reflected)


class Arithmetic(_OperatorMethods):
    """Python's operators, for a class that says how to apply an operator to its objects."""

    __slots__ = ()
    __array_priority__ = 1000.0  # Makes NumPy's scalars leave `2 * x` to us.

    def _combine(self, spelling: Spelling, other: Any, reflected: bool) -> Self:
        raise NotImplementedError

    @staticmethod
    def _apply(op_name: str, *inputs: Any, **attrs: Any) -> Any:
        """Apply an operator to objects of this kind, for code that serves both arrays and symbols."""
        raise NotImplementedError

    def _scalar_operator(self, spelling: Spelling, other: Any, reflected: bool) -> tuple[Op, str]:
        if not isinstance(other, numeric_types):
            kind = type(self).__name__
            raise TypeError(f"a {kind} can be combined with a number or another {kind}, not {type(other).__name__}.")
        name = spelling.scalar_left if reflected else spelling.scalar_right
        return registry.get(name), name

    __add__, __radd__ = _method("add"), _method("add", reflected=True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", reflected=True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", reflected=True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", reflected=True)
    __div__, __rdiv__ = __truediv__, __rtruediv__
    __mod__, __rmod__ = _method("modulo"), _method("modulo", reflected=True)
    __pow__, __rpow__ = _method("power"), _method("power", reflected=True)
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __lt__, __le__ = _method("lesser"), _method("lesser_equal")

    def __neg__(self) -> Any:
        return self * -1.0


def arithmetic_function(name: str, module: str) -> Callable[..., Any]:
    """Return a function such as `nd.maximum`, whose operands may each be a number."""
    spelling = SPELLINGS[name]

    def function(*operands: Any, **named: Any) -> Any:
        # MXNet called the two operands by a different pair of names in each module.
        lefts = [named.pop(key) for key in ("lhs", "left", "base") if key in named]
        rights = [named.pop(key) for key in ("rhs", "right", "exp") if key in named]
        if named or len(operands) + len(lefts) + len(rights) != 2:
            raise TypeError(f"{name} takes two operands, and nothing else.")
        lhs, rhs = *lefts, *operands, *rights
        if isinstance(lhs, Arithmetic):
            return lhs._combine(spelling, rhs, False)
        if isinstance(rhs, Arithmetic):
            return rhs._combine(spelling, lhs, True)
        if not (isinstance(lhs, numeric_types) and isinstance(rhs, numeric_types)):
            raise TypeError(f"{name} cannot combine {type(lhs).__name__} and {type(rhs).__name__}.")
        return spelling.of_numbers(lhs, rhs)

    return _naming.named(function, module, name, f"Return `{name}` of each pair of elements. Either may be a number.")
