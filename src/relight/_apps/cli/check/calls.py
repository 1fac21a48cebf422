"""Calls of names that are still there, but that NumPy or another package now refuses.

Each has a sample, which is tried to learn whether the installed version refuses it.
"""

import ast
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from relight._apps.cli.check.uses import Use


class Refusal(NamedTuple):
    """A kind of call that no longer works."""

    #: The functions in full, or a method's name after a dot.
    names: list[str]
    applies: Callable[[ast.Call], bool]
    message: str
    #: A program that fails if the call is refused.
    sample: str
    is_cured_by_legacy_mode: bool = True


def _in_numpy(names: str) -> list[str]:
    return [f"numpy.{name}" for name in names.split()]


def _has(keyword: str) -> Callable[[ast.Call], bool]:
    return lambda call: any(each.arg == keyword for each in call.keywords)


def _lacks(keyword: str, position: int) -> Callable[[ast.Call], bool]:
    def applies(call: ast.Call) -> bool:
        is_unpacked = any(isinstance(each, ast.Starred) for each in call.args) or any(not k.arg for k in call.keywords)
        return not (is_unpacked or len(call.args) > position or _has(keyword)(call))

    return applies


def _is_given_an_iterator(call: ast.Call) -> bool:
    match call.args:
        case [ast.GeneratorExp() | ast.Call(ast.Name("map" | "filter" | "zip") | ast.Attribute(attr="values")), *_]:
            return True
    return False


def _is_ragged(call: ast.Call) -> bool:
    match call.args:
        case [ast.List(rows) | ast.Tuple(rows)] if not _has("dtype")(call):
            literal = [row.elts for row in rows if isinstance(row, ast.List | ast.Tuple)]
            return len({len(row) for row in literal if not any(isinstance(each, ast.Starred) for each in row)}) > 1
    return False


def _forbids_a_copy(call: ast.Call) -> bool:
    return any(each.arg == "copy" and getattr(each.value, "value", None) is False for each in call.keywords)


def _is_given_a_vector(call: ast.Call) -> bool:
    """Only what is a vector by its looks: `rand(1)`, `choice(n, size=1)`, `argwhere(a)` or `where(a)[0]`."""
    match call.args:
        case [ast.Call(ast.Attribute(attr="rand" | "randn"), [ast.Constant(1)])]:
            return True
        case [ast.Call(ast.Attribute(attr="argwhere" | "flatnonzero"))]:
            return True
        case [ast.Subscript(ast.Call(ast.Attribute(attr="where" | "nonzero"), [] | [_]), ast.Constant(0))]:
            return True
        case [ast.Call(ast.Attribute(ast.Attribute(attr="random")), keywords=keywords)]:
            return any(each.arg == "size" and getattr(each.value, "value", None) == 1 for each in keywords)
    return False


def _is_not_of_a_dtype(call: ast.Call) -> bool:
    receiver = ast.unparse(call.func).lower()
    return "dtype" not in receiver and not receiver.startswith(("dt.", "type."))


def _has_no_arguments(call: ast.Call) -> bool:
    return not call.args and not call.keywords


_NUMPY = "import numpy as np; "
REFUSALS = [
    Refusal(
        ["numpy.fromstring"],
        _lacks("sep", 3),
        "It no longer takes bytes. Write np.frombuffer.",
        _NUMPY + "np.fromstring(b'a', 'u1')",
    ),
    Refusal(
        [".tostring"], _has_no_arguments, "Arrays no longer have it. Write tobytes.", _NUMPY + "np.ones(1).tostring()"
    ),
    Refusal(
        [".itemset"], lambda _: True, "Arrays no longer have it. Assign by index.", _NUMPY + "np.ones(1).itemset(0)"
    ),
    Refusal([".ptp"], lambda _: True, "Arrays no longer have it. Write np.ptp.", _NUMPY + "np.ones(1).ptp()"),
    Refusal([".newbyteorder"], _is_not_of_a_dtype, "Only dtypes still have it.", _NUMPY + "np.ones(1).newbyteorder()"),
    Refusal(
        _in_numpy("column_stack dstack hstack stack vstack"),
        _is_given_an_iterator,
        "It no longer takes an iterator. Give it a list.",
        _NUMPY + "np.stack(map(np.ones, [1]))",
    ),
    Refusal(
        ["numpy.sum"],
        lambda call: isinstance(next(iter(call.args), None), ast.GeneratorExp),
        "It no longer takes a generator. Write sum.",
        _NUMPY + "np.sum(n for n in [1])",
    ),
    Refusal(
        _in_numpy("array asarray asanyarray"),
        _is_ragged,
        "Rows of different lengths need dtype=object.",
        _NUMPY + "np.array([[1], []])",
    ),
    Refusal(
        ["numpy.array"],
        _forbids_a_copy,
        "copy=False raises if a copy is needed. Write np.asarray.",
        _NUMPY + "np.array([1], copy=False)",
    ),
    Refusal(["numpy.reshape"], _has("newshape"), "Give the shape by position.", _NUMPY + "np.reshape(1, newshape=1)"),
    Refusal(
        _in_numpy("nanpercentile nanquantile percentile quantile"),
        _has("interpolation"),
        "Its argument interpolation is now called method.",
        _NUMPY + "np.quantile([1], 1, interpolation='lower')",
    ),
    Refusal(
        ["builtins.float", "builtins.int"],
        _is_given_a_vector,
        "A vector of one element is no longer a number. Write .item().",
        _NUMPY + "float(np.ones(1))",
    ),
    Refusal(
        ["google.protobuf.descriptor.FileDescriptor"],
        lambda _: True,
        "protobuf 4 refuses what protoc wrote before version 3.19. Generate this file again.",
        "import google.protobuf as p; assert p.__version__.startswith('3.')",
    ),
    Refusal(
        ["yaml.load", "yaml.load_all"],
        _lacks("Loader", 1),
        "PyYAML 6 needs a Loader. Write safe_load.",
        "import yaml; yaml.load('1')",
        False,
    ),
    Refusal(
        [".iteritems", ".iterkeys", ".itervalues"],
        _has_no_arguments,
        "Only Python 2's dicts had it. Write items, keys or values.",
        "import builtins; {}.iteritems()",
        False,
    ),
]


def refusals(use: Use) -> Iterator[Refusal]:
    """Yield the reasons why a call would fail here."""
    if use.call is None or use.is_guarded:
        return
    for refusal in REFUSALS:
        if use.names[0] in refusal.names and refusal.applies(use.call) and fails(refusal.sample):
            yield refusal


@cache
def fails(sample: str) -> bool:
    """Whether a sample raises. So does one whose package is not installed, as it would with the newest version."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            exec(sample, {})
        except Exception:
            return True
    return False
