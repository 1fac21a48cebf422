"""Pickles, read without trusting them.

`pickle.Unpickler` is not safe enough even with `find_class` overridden: a dozen bytes can make it allocate
gigabytes for its memo, set attributes on a class, or overflow the stack while hashing a key. So `pickletools`
parses the opcodes, and they are carried out here.
"""

import enum
import inspect
import io
import math
import pickle
import pickletools
import re
import sys
import types
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from relight._core.types.errors import FormatError, MXNetError
from relight._formats.mxnet import pickled_values
from relight._formats.saving.files import guess_contents
from relight._legacy.numbers import NumberArray


class Allowed(NamedTuple):
    """What a pickle may do with a class or a function that it names."""

    #: Makes a blank instance, which the pickle then gives its attributes and items.
    blank: Callable[[], object] | None = None
    #: An enum or a named tuple, whose instance follows from the pickle's arguments.
    record: Any = None
    #: Returns an object to use as it is, whatever the pickle has for its arguments and its state.
    stand_in: Callable[[], object] | None = None
    #: The class or function itself, if the pickle may hold it as a value.
    value: Any = None
    #: Whether it may hold the methods of this class's instances as values.
    methods: bool = False


#: Given a module's name and a name in it, says what is allowed, or None if nothing is.
Finder = Callable[[str, str], Allowed | None]

_PROTOCOL = 4  # The newest that every Python 3 with MXNet reads.
_MAX_DEPTH = 50
# Under protocol 2 an array's values are counted as bytes, as a bytearray, as a state and as part of the result.
_MAX_GROWTH = 8

_LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT NONE STRING BINSTRING SHORT_BINSTRING UNICODE
    BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8""".split()
)
_SIMPLE: dict[str, Callable[[], object]] = {
    **{"EMPTY_TUPLE": tuple, "EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set},
    **{"NEWTRUE": lambda: True, "NEWFALSE": lambda: False},
}
_RECALLS = "GET", "BINGET", "LONG_BINGET"
# How many items an opcode takes from the stack. The others take all since the last mark.
_ITEM_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_NUMBER_CODE = re.compile(r"[biuf][1248]|c8|c16|[SU][0-9]{1,4}")
_NUMPY_TYPES = "bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()


def write_pickle(value: object) -> bytes:
    """Pickle a value so that the Pythons and NumPys on which MXNet runs can read it."""
    file = io.BytesIO()
    _Writer(file, _PROTOCOL).dump(value)
    return file.getvalue()


def read_pickle(data: bytes, find: Finder) -> Any:
    """Read plain data, NumPy's numbers and arrays, the `pickled_values`, and what `find` allows.

    No constructor of the latter runs: a blank instance is given its attributes, through `__setstate__` if it has one.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"a pickle is bytes, not {type(data).__name__}.")
    file = io.BytesIO(data)
    try:
        recalled = {argument for opcode, argument, _ in pickletools.genops(file) if opcode.name in _RECALLS}
        machine = _Machine(find, _MAX_GROWTH * len(data), recalled)
        file.seek(0)
        for opcode, argument, _ in pickletools.genops(file):
            machine.run(opcode.name, argument)
        return machine.result()
    except MXNetError:
        raise
    except Exception as error:  # Whatever a `__setstate__` makes of a state that it did not expect, too.
        if not data:
            raise FormatError("the file is empty.") from None
        if guess := guess_contents(bytes(data[:64])):
            raise FormatError(f"this is not a pickle.{guess}") from None
        fault = "cut short" if file.tell() == len(data) and data[-1:] != pickle.STOP else "damaged"
        raise FormatError(f"the pickle is {fault} at byte {file.tell()}: {str(error)[:200].rstrip('.')}.") from None


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy 2 pickles its scalars and arrays through a module that NumPy 1 lacks.
        if isinstance(value, np.generic) and type(number := value.item()) in (bool, int, float, complex, str):
            return type(number), (number,)
        if type(value) in (np.ndarray, NumberArray):
            return np.ndarray, ((0,),), value.__reduce__()[2]
        return NotImplemented


class _Global:
    """A class or function that the pickle named. It can do nothing with one but ask `_Machine` to call it."""

    def __init__(self, name: str, allowed: Allowed) -> None:
        self.name, (self.blank, self.record, self.stand_in, self.value, self.methods) = name, allowed


class _DType:
    """Stands in for a dtype of plain numbers, since NumPy believes any state that a real one is given."""

    def __init__(self, code: str) -> None:
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Machine:
    """The pickle virtual machine, with a budget.

    The memo lets two bytes stand for a value of any size, so values are paid for wherever they are used. It keeps
    only the slots that will be `recalled`, or else it would hold two more copies of every array until the end.
    """

    def __init__(self, find: Finder, budget: int, recalled: set[Any]) -> None:
        self._find, self._budget, self._recalled = find, budget, recalled
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        # These go by id. They hold the objects, so that no id is used twice.
        self._stand_ins: dict[int, Any] = {}
        self._with_methods: dict[int, Any] = {}
        self._made: dict[int, Any] = {}
        self._blank: dict[int, Any] = {}
        self._built: dict[int, tuple[Any, int]] = {}
        self._keyed: dict[int, Any] = {}
        #: How many keys of each hash each of the `_keyed` containers was given.
        self._hashes: Counter[tuple[int, int]] = Counter()

    def run(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _SIMPLE:
                stack.append(_SIMPLE[opcode]())
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                slot = (len(self._memo) if argument is None else argument) % 2**32
                self._memo[slot] = stack[-1] if slot in self._recalled else None
            case _ if opcode in _RECALLS:
                stack.append(self._memo[argument])
            case "MARK":
                self._below_marks.append(stack)
                self._stack = []
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" | "LIST" | "DICT":
                items = self._take(opcode)
                kind = {"LIST": list, "DICT": dict}.get(opcode)
                self._stack.append(self._extend(kind(), items) if kind else tuple(items))
            case "FROZENSET":
                items = self._take(opcode)
                self._stack.append(frozenset(self._extend(set(), items)))
            case "APPEND" | "APPENDS" | "SETITEM" | "SETITEMS" | "ADDITEMS":
                items = self._take(opcode)
                self._extend(self._stack[-1], items)
            case "GLOBAL":
                stack.append(self._look_up(*argument.split(" ")))
            case "STACK_GLOBAL":
                stack[-2:] = [self._look_up(stack[-2], stack[-1])]
            case "REDUCE" | "NEWOBJ":
                stack[-2:] = [self._call(stack[-2], stack[-1])]
            case "BUILD":
                self._build(stack[-2], stack.pop())
            case _:
                raise ValueError(f"the opcode {opcode} is not allowed")

    def result(self) -> Any:
        if len(self._stack) != 1 or self._below_marks:
            raise ValueError("it does not hold exactly one value")
        for instance in self._blank.values():
            if hasattr(type(instance), "__setstate__") and id(instance) not in self._made:
                raise ValueError(f"a {type(instance).__name__} has no contents")
        self._pay(self._stack[0])
        return self._real(self._stack[0])

    def _take(self, opcode: str) -> list[Any]:
        if opcode in _ITEM_COUNTS:
            return [self._stack.pop() for _ in range(_ITEM_COUNTS[opcode])][::-1]
        items, self._stack = self._stack, self._below_marks.pop()
        return items

    def _extend(self, container: Any, items: list[Any]) -> Any:
        if id(container) in self._stand_ins:
            return container
        if type(container) not in (list, dict):  # `_real` goes through those later.
            self._pay(items)
            items = self._real(items)
        # The methods of the base classes run no code of a subclass.
        if isinstance(container, list | deque):
            (list if isinstance(container, list) else deque).extend(container, items)  # type: ignore[arg-type]
        elif isinstance(container, set):
            self._pay_for_keys(container, items)
            container.update(items)
        elif isinstance(container, dict):
            self._pay_for_keys(container, items[::2])
            pairs = zip(self._real(items[::2]), items[1::2], strict=True)
            (OrderedDict if isinstance(container, OrderedDict) else dict).update(container, pairs)
        else:
            raise ValueError(f"items cannot be added to a {type(container).__name__}")
        return container

    def _real(self, value: Any) -> Any:
        """Replace the placeholders for names and dtypes in a value that has been paid for."""
        if isinstance(value, _Global):
            if value.value is None:
                raise _refusal(value.name)
            return value.value
        if type(value) is tuple:
            return tuple(map(self._real, value))
        if type(value) is list:
            value[:] = map(self._real, value)
        elif type(value) is dict:
            value.update(zip(value, list(map(self._real, value.values())), strict=True))
        return value.dtype if isinstance(value, _DType) else value

    def _pay_for_keys(self, container: Any, keys: list[Any]) -> None:
        """Hashing walks all of a key, and it is then compared with each earlier one that has the same hash."""
        for key in keys:
            cost = self._pay(key)
            if not isinstance(key, str):  # Nobody can choose the hash of a text.
                self._keyed[id(container)], slot = container, (id(container), hash(key))
                self._spend(cost * self._hashes[slot])
                self._hashes[slot] += 1

    def _look_up(self, module: str, name: str) -> Any:
        if not isinstance(module, str) or not isinstance(name, str) or len(module) + len(name) > 500:
            raise ValueError("a class has an impossible name")
        if module == "numpy" and name in _NUMPY_TYPES:
            return np.dtype(name).type
        path = f"{_RENAMED.get(module, module)}.{name}"
        if path in _IMITATED or path in pickled_values.MAKERS or path in pickled_values.CLASSES:
            return _Global(path, Allowed(value=pickled_values.CLASSES.get(path)))
        if allowed := self._find(module, name):
            return _Global(path, allowed)
        raise _refusal(path)

    def _call(self, function: Any, arguments: Any) -> Any:
        if not isinstance(function, _Global) or not isinstance(arguments, tuple):
            raise ValueError(f"a {type(function).__name__} cannot be called")
        match function.name, arguments:
            case "copyreg._reconstructor", (_Global(blank=blank), _Global(name="builtins.object"), None) if blank:
                return self._await_state(blank())
            case _, () | (None,) if function.blank:
                instance = self._await_state(function.blank())
                if function.methods:
                    self._with_methods[id(instance)] = instance
                return instance
            case _ if function.stand_in:
                instance = function.stand_in()
                self._stand_ins[id(instance)] = instance
                return instance
            case _ if function.record or function.name in pickled_values.MAKERS:
                return self._make(function, arguments)
            case "builtins.getattr", (owner, str(name)):
                return self._member(owner, name)
            case "builtins.set" | "builtins.frozenset", (list(items),):
                return (set if function.name == "builtins.set" else frozenset)(self._extend(set(), items))
            case "builtins.str", (str(text),):
                return text
            case "numpy.dtype", (str(code), *_) if _NUMBER_CODE.fullmatch(code):
                return self._await_state(_DType(code))
            case "numpy.core.multiarray._reconstruct", (_Global(name="numpy.ndarray"), *_):
                return self._await_state(np.empty(0))
            case "numpy.ndarray", ((0,),):
                return self._await_state(np.empty(0))
            case "numpy.core.multiarray.scalar", (_DType(dtype=dtype), bytes() | str() as raw):
                return np.frombuffer(_as_bytes(raw), dtype).item()
            case "builtins.bool" | "builtins.int" | "builtins.float", (int() | float() as number,):
                return number
            case "builtins.bytes" | "builtins.bytearray", ():
                raw = b""
            case "builtins.bytearray", (bytes() as raw,):
                pass
            case "builtins.bytearray" | "_codecs.encode", (str() as raw, "latin1" | "latin-1"):
                pass
            case _:
                raise ValueError(f"{function.name} is called with arguments that are not allowed")
        self._spend(len(raw))
        return bytearray(_as_bytes(raw)) if function.name == "builtins.bytearray" else _as_bytes(raw)

    def _make(self, function: _Global, arguments: tuple[Any, ...]) -> Any:
        cost = self._pay(arguments)
        if function.name.startswith("numpy.random."):
            arguments = arguments[:1]  # The second is another of NumPy's constructors.
        arguments = self._real(arguments)
        if function.record is None:
            made = pickled_values.MAKERS[function.name](*arguments)
        elif issubclass(function.record, enum.Enum):
            return function.record(*arguments[:1])
        else:
            made = tuple.__new__(function.record, arguments)
        self._made[id(made)], self._built[id(made)] = made, (made, cost)
        # A logger is the whole program's, so a file must not set its attributes.
        return made if function.name == "logging.getLogger" else self._await_state(made)

    def _member(self, owner: Any, name: str) -> Any:
        """Return an enum's member, or a method of an object that the pickle has made."""
        if isinstance(owner, _Global) and owner.record and issubclass(owner.record, enum.Enum):
            return owner.record[name]
        method = inspect.getattr_static(type(owner), name, None)
        if id(owner) not in self._with_methods or not inspect.isfunction(method) or name.endswith("__"):
            raise _refusal(f"{type(owner).__name__}.{name[:100]}")
        return types.MethodType(method, owner)

    def _await_state(self, instance: Any) -> Any:
        self._blank[id(instance)] = instance
        return instance

    def _build(self, instance: Any, state: Any) -> None:
        if id(instance) in self._stand_ins:
            return
        if self._blank.pop(id(instance), None) is None:
            raise ValueError(f"this {type(instance).__name__} cannot be given a state")
        cost = self._pay(state)
        if isinstance(instance, np.ndarray):
            state = self._array_state(state)
            cost += len(state[-1])
        state = self._real(state)
        if isinstance(instance, pickled_values.RANDOM_TYPES):
            pickled_values.set_random_state(instance, state)
        elif hasattr(type(instance), "__setstate__"):
            instance.__setstate__(state)
        else:
            _set_attributes(instance, state)
        self._built[id(instance)] = instance, cost

    def _array_state(self, state: Any) -> tuple[Any, ...]:
        match state:
            case 1, tuple(shape), _DType(dtype=dtype), int(fortran), bytes() | str() as raw:
                self._spend(len(raw))
                sizes_are_sane = len(shape) <= 32 and all(type(size) is int and 0 <= size < 2**63 for size in shape)
                if sizes_are_sane and math.prod(shape) * dtype.itemsize == len(raw):
                    return 1, shape, dtype, bool(fortran), _as_bytes(raw)
        raise ValueError("a NumPy array's shape, dtype and values do not fit together")

    def _pay(self, value: Any, depth: int = 0) -> int:
        """Spend what a copy of the value would take if none of its parts were shared, and return that."""
        if depth > _MAX_DEPTH:
            raise ValueError(f"its values are nested more than {_MAX_DEPTH} deep, or contain themselves")
        if isinstance(value, str | int):  # Names are shared in sound files too, so only long ones cost more.
            cost = 1 + sys.getsizeof(value) // 256
        else:
            cost = len(value) if isinstance(value, bytes | bytearray) else self._built.get(id(value), (value, 1))[1]
        self._spend(cost + 1)
        if isinstance(value, dict | list | tuple | set):
            parts = value.values() if isinstance(value, dict) else value
            cost += sum(self._pay(part, depth + 1) for part in parts)
        return cost

    def _spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise ValueError("it repeats its values until they are far larger than the file")


def _set_attributes(instance: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(instance).update(attributes)
    for name, value in slots.items():
        if not inspect.ismemberdescriptor(slot := inspect.getattr_static(type(instance), name, None)):
            raise ValueError(f"a {type(instance).__name__} has no slot {name!r}")
        slot.__set__(instance, value)


def _refusal(path: str) -> FormatError:
    return FormatError(
        f"the pickle refers to {path}, which is not allowed because loading it could run any code. "
        "If that is an Optimizer or LRScheduler of your own, import or define it first. A function, or an object "
        "of any other class, loads into an optimizer that already has one of that class or name."
    )


def _as_bytes(raw: bytes | str) -> bytes:
    """Python 2 had no other type than text for bytes."""
    return raw.encode("latin-1") if isinstance(raw, str) else raw


# Python 2's names for some modules, and those of Python 3.13 and NumPy 2.
_RENAMED = {
    **{"__builtin__": "builtins", "copy_reg": "copyreg"},
    **{"pathlib._local": "pathlib", "numpy._core.multiarray": "numpy.core.multiarray"},
}
# What `_Machine._call` imitates, besides the `pickled_values`.
_IMITATED = frozenset(
    """builtins.bytes builtins.bytearray builtins.frozenset builtins.getattr builtins.object _codecs.encode
    copyreg._reconstructor numpy.dtype numpy.ndarray numpy.core.multiarray.scalar numpy.core.multiarray._reconstruct
    """.split()
)
