"""The standard library's and NumPy's plain values, made from the arguments that a pickle has for them.

The arguments are checked first: `deque(range(2**60))` and `Fraction("1e999999999")` are short to write.
"""

import argparse
import collections
import datetime
import decimal
import fractions
import functools
import logging
import pathlib
import random
import re
import types
from collections.abc import Callable
from typing import Any

import numpy as np

_BIT_GENERATORS = {name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")}
RANDOM_TYPES = np.random.BitGenerator, np.random.RandomState, np.random.Generator


def _taking(make: Callable[..., Any], *kinds: Any) -> Callable[..., Any]:
    """Limit a constructor to arguments of these types, of which the last may be repeated."""

    def checked(*arguments: Any) -> Any:
        for position, argument in enumerate(arguments):
            if not kinds or not isinstance(argument, kinds[min(position, len(kinds) - 1)]):
                raise ValueError(f"{make.__name__} is called with arguments that are not allowed")
        return make(*arguments)

    return checked


def _fraction(*parts: int | str) -> fractions.Fraction:
    return fractions.Fraction(*map(int, parts[0].split("/") if isinstance(parts[0], str) else parts))


def _pattern(text: Any, flags: int) -> re.Pattern[Any]:
    return re.compile(text, flags & ~re.DEBUG)  # That flag prints.


def _bit_generator(kind: Any = "MT19937", *_: object) -> Any:
    """Older NumPys give a name where newer ones give a class or an instance."""
    return kind if isinstance(kind, np.random.BitGenerator) else _BIT_GENERATORS[getattr(kind, "__name__", kind)]()


def set_random_state(generator: Any, state: Any) -> None:
    """Restore one of `RANDOM_TYPES`. NumPy would believe a position outside its buffer."""
    state = state[0] if isinstance(state, tuple) else state
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("a random generator's position is out of range")
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


#: What makes each value, by the name that pickles call.
MAKERS: dict[str, Callable[..., Any]] = {
    "argparse.Namespace": _taking(argparse.Namespace),
    "types.SimpleNamespace": _taking(types.SimpleNamespace),
    "builtins.complex": _taking(complex, int | float),
    "builtins.range": _taking(range, int),
    "builtins.slice": slice,
    "collections.OrderedDict": _taking(collections.OrderedDict),
    "collections.Counter": _taking(collections.Counter, dict),
    "collections.defaultdict": _taking(collections.defaultdict, Callable | None),
    "collections.deque": _taking(collections.deque, list | tuple, int | None),
    "datetime.date": _taking(datetime.date, bytes),
    "datetime.time": _taking(datetime.time, bytes, datetime.tzinfo),
    "datetime.datetime": _taking(datetime.datetime, bytes, datetime.tzinfo),
    "datetime.timedelta": _taking(datetime.timedelta, int),
    "datetime.timezone": _taking(datetime.timezone, datetime.timedelta, str),
    "decimal.Decimal": _taking(decimal.Decimal, str),
    "fractions.Fraction": _taking(_fraction, int | str),
    "functools.partial": _taking(functools.partial, Callable),
    "logging.getLogger": _taking(logging.getLogger, str),
    "pathlib.PosixPath": _taking(pathlib.PosixPath, str),
    "pathlib.PurePosixPath": _taking(pathlib.PurePosixPath, str),
    "pathlib.PureWindowsPath": _taking(pathlib.PureWindowsPath, str),
    "pathlib.WindowsPath": _taking(pathlib.PureWindowsPath, str),
    "random.Random": _taking(random.Random),
    "re._compile": _taking(_pattern, str | bytes, int),
    "numpy.random._pickle.__bit_generator_ctor": _bit_generator,
    "numpy.random._pickle.__generator_ctor": lambda *kind: np.random.Generator(_bit_generator(*kind)),
    "numpy.random._pickle.__randomstate_ctor": lambda *kind: np.random.RandomState(_bit_generator(*kind)),
}

#: The classes that a pickle may hold as values, such as a dtype or the factory of a `defaultdict`.
CLASSES: dict[str, type] = {
    **{f"builtins.{cls.__name__}": cls for cls in (bool, int, float, complex, str, list, tuple, dict, set)},
    **{f"collections.{cls.__name__}": cls for cls in (collections.OrderedDict, collections.Counter, collections.deque)},
    **{f"{cls.__module__}.{name}": cls for name, cls in _BIT_GENERATORS.items()},
}
