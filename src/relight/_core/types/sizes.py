"""Sizes that remember how they were computed, so that work done for one shape holds for others too.

A `Size` stands in for an `int` in shapes and attributes. Arithmetic on it is logged. So is the outcome of each
comparison, as a *guard*, and any other use of its value is a guard that it is just that value. For other inputs that
pass all the guards, the code that ran would take the same path, and the log gives each size its new value.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

Number = int | float
_Function = Callable[[Any, Any], Any]


class SizeLog:
    """The arithmetic and the guards of one run. Each number has a register, and the inputs have the first."""

    def __init__(self, inputs: Sequence[int]) -> None:
        self._values: list[Any] = list(inputs)
        self.inputs = [Size(self, register, value) for register, value in enumerate(inputs)]
        self._constants: dict[tuple[type, Number], int] = {}
        self._results: dict[tuple[_Function, int, int], Size] = {}
        #: A function, its operands' registers, and the register of its result or else the result that it must have.
        self._lines: list[tuple[_Function, int, int, int | None, bool | None]] = []
        self._guards: set[tuple[_Function, int, int]] = set()
        self._is_closed = False

    def close(self) -> None:
        """End the run. A size that is used later has been hidden where nothing would give it a new value."""
        self._is_closed, self.inputs, self._results = True, [], {}

    def replay(self, inputs: Sequence[int]) -> list[Any] | None:
        """Return what each register holds for other inputs, or `None` if they fail a guard."""
        values = [*inputs, *self._values[len(inputs) :]]
        try:
            for function, left, right, target, outcome in self._lines:
                if target is not None:
                    values[target] = function(values[left], values[right])
                elif function(values[left], values[right]) is not outcome:
                    return None
        except ArithmeticError:
            return None
        return values

    def compute(self, function: _Function, left: Any, right: Any) -> "Size":
        """Log a step of arithmetic. The same step always gives the same object."""
        key = function, self._register(left), self._register(right)
        if key not in self._results:
            self._values.append(function(self._values[key[1]], self._values[key[2]]))
            result = self._results[key] = Size(self, len(self._values) - 1, self._values[-1])
            result.made_by = function, left, right
            self._lines.append((*key, result.register, None))
        return self._results[key]

    def guard(self, function: _Function, left: "Size", right: "Size | Number") -> bool:
        """Log a comparison, and return its outcome."""
        key = function, left.register, self._register(right)
        outcome = function(left.example, self._values[key[2]])
        if key[1] != key[2] and key not in self._guards:
            self._guards.add(key)
            self._lines.append((*key, None, outcome))
        return outcome

    def _register(self, number: "Size | Number") -> int:
        if self._is_closed or (isinstance(number, Size) and number.log is not self):
            raise RuntimeError("a traced size was used outside its trace. This is a fault in Relight.")
        if isinstance(number, Size):
            return number.register
        register = self._constants.setdefault((type(number), number), len(self._values))
        self._values += [number] * (register == len(self._values))
        return register


def computed(function: Callable[..., int], *numbers: Any) -> Any:
    """Return `function(*numbers)`, without a guard on any `Size` among them. The function must be pure."""
    for size in numbers:
        if type(size) is Size:
            together: Any = ()
            for number in numbers:
                together = size.log.compute(_appended, together, number)
            return size.log.compute(_called, function, together)
    return function(*numbers)


def _appended(numbers: tuple[Any, ...], number: Any) -> tuple[Any, ...]:
    return *numbers, number


def _called(function: Callable[..., int], numbers: tuple[Any, ...]) -> int:
    return function(*numbers)


def _method(step: Callable[["Size", Any], Any]) -> Any:
    # An unknown size, or an array, takes the operation over.
    return lambda self, other: step(self, other) if type(other) in (int, float, bool, Size) else NotImplemented


def _arithmetic(function: _Function) -> tuple[Any, Any]:
    forward = _method(lambda self, other: self.log.compute(function, self, other))
    return forward, _method(lambda self, other: self.log.compute(function, other, self))


def _comparison(function: _Function) -> Any:
    return _method(lambda self, other: self.log.guard(function, self, other))


def _unary(function: Callable[[Any], Any]) -> Any:
    def ignoring(value: Any, _: Any) -> Any:
        return function(value)

    return lambda self: self.log.compute(ignoring, self, 0)


class Size:
    """A number in a `SizeLog`. Sums and products are kept in one form, so that equal sizes are mostly one object."""

    __slots__ = ("example", "log", "made_by", "register")

    def __init__(self, log: SizeLog, register: int, example: Number) -> None:
        self.log, self.register, self.example = log, register, example
        self.made_by: tuple[Any, Any, Any] = None, None, None

    def _split(self, function: _Function, neutral: int) -> tuple["Size", int]:
        """Return this as `function` of a size and a whole constant."""
        made_by, left, right = self.made_by
        is_whole = type(right) is int is type(self.example)
        return (left, right) if made_by is function and is_whole else (self, neutral)

    def _plus(self, other: Any) -> Any:
        if type(other) is not int:
            return self.log.compute(operator.add, self, other)
        base, offset = self._split(operator.add, 0)
        return self.log.compute(operator.add, base, offset + other) if offset + other else base

    def _minus(self, other: Any) -> Any:
        return self._plus(-other) if type(other) is int else self.log.compute(operator.sub, self, other)

    def _times(self, other: Any) -> Any:
        base, factor = self._split(operator.mul, 1)
        if type(other) is int:
            return base if factor * other == 1 else self.log.compute(operator.mul, base, factor * other)
        if type(other) is not Size or not (type(self.example) is int is type(other.example)):
            return self.log.compute(operator.mul, self, other)
        other, more = other._split(operator.mul, 1)
        return self.log.compute(operator.mul, *sorted([base, other], key=lambda size: size.register)) * (factor * more)

    def _over(self, other: Any) -> Any:
        base, factor = self._split(operator.mul, 1)
        is_exact = type(other) is int is type(self.example) and factor % other == 0
        return base * (factor // other) if is_exact else self.log.compute(operator.floordiv, self, other)

    def _fixed(self) -> Any:
        self.log.guard(operator.eq, self, self.example)
        return self.example

    __add__ = __radd__ = _method(_plus)
    __mul__ = __rmul__ = _method(_times)
    __sub__, __rsub__ = _method(_minus), _arithmetic(operator.sub)[1]
    __floordiv__, __rfloordiv__ = _method(_over), _arithmetic(operator.floordiv)[1]
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __neg__, __abs__, __ceil__, __floor__ = _unary(operator.neg), _unary(abs), _unary(math.ceil), _unary(math.floor)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, [operator.lt, operator.le, operator.gt, operator.ge])
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = object.__hash__  # So a cache never takes it for a plain number. Never look it up in a set of those.
    as_float = _unary(float)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return operator.index(self._fixed())

    def __int__(self) -> int:
        return int(self._fixed())

    def __float__(self) -> float:
        return float(self._fixed())

    def __repr__(self) -> str:
        return f"<size {self.example}>"
