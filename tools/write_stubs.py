#!/usr/bin/env python3
"""Write src/mxnet/_stubs/ from the operator registry, so that editors and type checkers know the generated functions.

Each signature stands once, as a method of a generic class, and each namespace only names those methods. No stub has the
name of a real module, which it would hide: that module imports its stub while types are checked.
"""

import ast
import importlib
import inspect
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from mxnet._arithmetic import SPELLINGS
from mxnet._namespaces import METHODS
from mxnet._samplers import Samplers
from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import Op

FOLDER = Path(__file__).parents[1] / "src" / "mxnet" / "_stubs"
HEADER = "# Written by tools/write_stubs.py.\n"
_PARTS = "op", "contrib", "image", "linalg", "random", "sparse"
#: The modules that hold generated functions, and the class of what those take and give.
NAMESPACES = {
    **{f"mxnet.ndarray.{part}": "mxnet.ndarray.ndarray.NDArray" for part in _PARTS},
    **{f"mxnet.symbol.{part}": "mxnet.symbol.symbol.Symbol" for part in _PARTS},
    **{f"mxnet.numpy_extension.{part}": "mxnet.numpy.multiarray.ndarray" for part in ("_op", "image")},
}
PREAMBLE = """\
from collections.abc import Sequence
from typing import Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack

T = TypeVar("T")
Ints = int | Sequence[int]
Floats = float | Sequence[float]

class Extras(TypedDict, total=False):
    out: Any
    name: str | None
    attr: dict[str, str] | None
    ctx_group: str
    lr_mult: Any
    wd_mult: Any
"""


def type_of(annotation: Any) -> str:
    """Return what users may pass for an attribute."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in (bool, int, float, str, Scalar):
        return "float" if annotation == Scalar else annotation.__name__
    if origin is Literal:  # The choices are for completion. Programs also hold them in variables.
        return f"Literal[{', '.join(map(repr, arguments))}] | str"
    if origin is tuple:
        return {"int": "Ints", "float": "Floats"}.get(type_of(arguments[0]), "Any")
    if origin in (types.UnionType, typing.Union):
        parts = dict.fromkeys("None" if each is types.NoneType else type_of(each) for each in arguments)
        return "Any" if "Any" in parts else " | ".join(parts)
    return "Any"


def spelled(default: Any) -> str:
    """Return a default as a literal, or `...` if there is none."""
    try:
        return repr(ast.literal_eval(repr(default)))
    except (SyntaxError, ValueError):
        return "..."


def definition(name: str, op: Op, kind: str, inputs: tuple[str, ...]) -> str:
    """Return a method for an operator. An input can be left out, since a symbol then gets a variable for it."""
    annotations = {key: each.annotation for key, each in inspect.signature(op.kernel).parameters.items()}
    parameters = [f"*{inputs[-1]}: {kind}"] if op.variadic else [f"{each}: {kind} | None = None" for each in inputs]
    if len(inputs) > 2 and op.attributes and not op.variadic:
        parameters.append("*")  # Otherwise mypy would refuse `Convolution(*inputs, kernel=...)`.
    for key, attribute in op.attributes.items():
        parameters.append(f"{key}: {type_of(annotations.get(key))} = {spelled(attribute.default)}")
    parameters.append("**more: Any" if op.variadic else "**more: Unpack[Extras]")
    has_one_output = op.outputs is None or op.visible == 1
    summary = " ".join(op.doc.partition("\n\n")[0].split()).replace("\\", "\\\\").replace('"', '\\"')
    head = f"    def {name}(self, {', '.join(parameters)}) -> {kind if has_one_output and not op.resolve else 'Any'}:"
    return f'{head}\n        """{summary}"""\n'


def operator_of(function: Any) -> Op | None:
    """Return the operator behind a function that was made from the registry."""
    is_generated = inspect.isfunction(function) and "__signature__" in vars(function)
    return inspect.getclosurevars(inspect.unwrap(function)).nonlocals.get("op") if is_generated else None


def namespace(module_name: str, kind: str, used: set[Op]) -> Iterator[str]:
    """Yield the lines of one module's stub, and add its operators to `used`."""
    module, (home, _, kind) = importlib.import_module(module_name), kind.rpartition(".")
    generated = {name: each for name, each in sorted(module._functions.items()) if vars(module)[name] is each}
    has_samplers = any(isinstance(getattr(each, "__self__", None), Samplers) for each in generated.values())
    yield from ["from mxnet._samplers import Samplers"] * has_samplers
    yield f"from mxnet._stubs.operators import Operators\nfrom {home} import {kind}\n\n_ops: Operators[{kind}]"
    yield from ["_samplers: Samplers"] * has_samplers
    for name, function in generated.items():
        if op := operator_of(function):
            used.add(op)
        yield f"{name} = _ops.{op.name}" if op else f"{name} = _samplers.{name}"


def stubs() -> dict[str, str]:
    """Return the text of each file."""
    used: set[Op] = set()
    files = {
        "_".join(part.strip("_") for part in name.split(".")[1:]): "\n".join(namespace(name, kind, used)) + "\n"
        for name, kind in NAMESPACES.items()
    }
    functions = [definition(op.name, op, "T", op.labels) for op in sorted(used, key=lambda op: op.name)]
    nd = importlib.import_module("mxnet.ndarray")
    operators = {name: op for name in METHODS if (op := operator_of(getattr(nd.op, name)))}
    methods = [definition(name, op, "Self", op.inputs[1:]) for name, op in operators.items()]
    classes = ["class Operators(Generic[T]):\n" + "".join(functions), "class Methods:\n" + "".join(methods)]
    files["operators"] = "\n".join([PREAMBLE, *classes])
    arithmetic = [f"def {name}(lhs: NDArray | float, rhs: NDArray | float) -> Any: ...\n" for name in SPELLINGS]
    files["ndarray"] = "from typing import Any\n\nfrom mxnet.ndarray.ndarray import NDArray\n\n" + "".join(arithmetic)
    return {f"{name}.pyi": HEADER + text for name, text in (files | {"__init__": ""}).items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    written = stubs()
    for path in {*FOLDER.glob("*.pyi"), *(FOLDER / name for name in written)}:
        path.write_text(written[path.name], encoding="utf-8") if path.name in written else path.unlink()
