"""The arguments of a class: whatever differs between its instances."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from relight._core.types.dtypes import DType
from relight._export.source.literals import literal
from relight._export.source.program import Absent, Block, Code, Layer, leaves

#: Stands for the default of an argument that has none, and for the value in an instance that lacks the module.
NOTHING: Any = object()
_SIZES = "channels", "features", "num_parameters", "normalized_shape", "groups"
_LARGEST_FACTOR = 16


@dataclass
class Parameter:
    """An argument of `__init__`, and its value in each instance."""

    name: str
    values: list[Any]
    default: Any = NOTHING
    #: The argument of a layer that it was first needed for.
    meaning: str = ""

    def __str__(self) -> str:
        kinds = sorted({_annotation(value) for value in self.values}, key=lambda kind: (kind == "None", kind))
        kinds = [kind for kind in kinds if kind != "int" or "float" not in kinds]
        return f"{self.name}: {' | '.join(kinds)}" + ("" if self.default is NOTHING else f" = {literal(self.default)}")


def _annotation(value: Any) -> str:
    match value:
        case Code():
            return "type[nn.Module]" if value.startswith("nn.") else "Tensor"
        case DType():
            return "torch.dtype"
        case tuple():
            return f"tuple[{'float' if any(isinstance(each, float) for each in value) else 'int'}, ...]"
    return "None" if value is None else type(value).__name__


class Signature:
    """Works out the arguments for some instances. `args_of` and `defaults_of` describe the modules that they hold."""

    def __init__(
        self,
        instances: Sequence[Block],
        args_of: Callable[[Layer | Block], Mapping[str, Any]],
        defaults_of: Callable[[Layer | Block], Mapping[str, Any]],
        name_of: Callable[[int], str],
    ) -> None:
        self.parameters: list[Parameter] = []
        slots = list(zip(*map(leaves, instances), strict=True))
        #: For each module of the class, its arguments as numbers or as expressions of the parameters.
        self.args: list[dict[str, Any]] = []
        #: The parameter that says whether each optional module is there.
        self.flags: dict[int, str] = {}
        columns: dict[tuple[int, str], list[Any]] = {}
        usual = []
        for at, slot in enumerate(slots):
            first = next(member for member in slot if not isinstance(member, Absent))
            rows = [{} if isinstance(member, Absent) else args_of(member) for member in slot]
            self.args.append(dict(args_of(first)))
            usual.append(defaults_of(first))
            columns |= {(at, name): [row.get(name, NOTHING) for row in rows] for name in args_of(first)}
        _pass_input_size(columns)
        sizes = [values for (_, name), values in columns.items() if "out_" in name and NOTHING not in values]
        self._output_size = sizes[-1] if sizes else None
        # An optional module's arguments come last, since they mostly follow from the others.
        for (at, name), values in sorted(columns.items(), key=lambda column: NOTHING in column[1]):
            self.args[at][name] = self._expression(name, values, usual[at].get(name, NOTHING), partial(name_of, at))
        for at, slot in enumerate(slots):
            if not all(there := [not isinstance(member, Absent) for member in slot]):
                flags = (each for each in self.parameters if each.meaning in ("flag", "optional channels"))
                same = next((each for each in flags if list(map(bool, each.values)) == there), None)
                self.flags[at] = (same or self._add(f"has_{name_of(at)}", "flag", there, _commonest(there))).name
        self.parameters.sort(key=lambda each: each.default is not NOTHING)

    def _expression(self, name: str, values: list[Any], usual: Any, module: Callable[[], str]) -> Any:
        given = [value for value in values if value is not NOTHING]
        if len(set(map(literal, given))) == 1:
            return given[0]
        for text, derived in self._candidates(name, given):
            if all(
                value is NOTHING or literal(value) == literal(other)
                for value, other in zip(values, derived, strict=True)
            ):
                return Code(text)
        is_optional, wish = len(given) < len(values), self._wish(name, values)
        if usual is not NOTHING and usual in given and name not in ("bias", "activation"):
            default = usual
        elif is_optional and _is_size(name):  # No channels then stands for no module.
            default, wish, name = 0, f"{module()}_{wish}", "optional channels"
        elif is_optional or not (_is_size(name) or name in ("kernel_size", "shape", "value")):
            default = _commonest(given)
        else:
            default = NOTHING
        return Code(self._add(wish, name, [default if value is NOTHING else value for value in values], default).name)

    def _candidates(self, name: str, given: list[Any]) -> Iterator[tuple[str, list[Any]]]:
        """Yield the expressions of earlier parameters that a person might have written for an argument."""
        related = [
            each for each in self.parameters if each.meaning == name or (_is_size(name) and _is_size(each.meaning))
        ]
        yield from ((each.name, each.values) for each in related)
        for each in self.parameters:
            if all(type(value) is int for value in (*each.values, *given)):
                if name == "padding" and each.meaning == "dilation":
                    yield each.name, each.values
                if name == "padding" and each.meaning == "kernel_size":
                    yield f"{each.name} // 2", [value // 2 for value in each.values]
                for factor in range(2, _LARGEST_FACTOR + 1) if _is_size(name) and _is_size(each.meaning) else ():
                    yield f"{factor} * {each.name}", [factor * value for value in each.values]
                    if not any(value % factor for value in each.values):
                        yield f"{each.name} // {factor}", [value // factor for value in each.values]

    def _wish(self, name: str, values: list[Any]) -> str:
        if not _is_size(name) or name == "groups":
            return name.rstrip("0123456789")
        word = "features" if "features" in name and name != "num_features" else "channels"
        if not any(_is_size(each.meaning) for each in self.parameters) and "out_" not in name:
            return f"in_{word}"
        return f"out_{word}" if values == self._output_size else word

    def _add(self, wish: str, meaning: str, values: list[Any], default: Any) -> Parameter:
        taken, name, number = {each.name for each in self.parameters}, wish, 1
        while name in taken:
            number += 1
            name = f"{wish}{number}"
        self.parameters.append(Parameter(name, values, default, meaning))
        return self.parameters[-1]


def _pass_input_size(columns: dict[tuple[int, str], list[Any]]) -> None:
    """Where the first module is missing, the block's input has the size that the next one takes."""
    sizes = [values for (_, name), values in columns.items() if name.startswith("in_")]
    if len(sizes) > 1 and NOTHING in sizes[0] and NOTHING not in sizes[1]:
        sizes[0][:] = [second if first is NOTHING else first for first, second in zip(*sizes[:2], strict=True)]


def _is_size(name: str) -> bool:
    return any(word in name for word in _SIZES)


def _commonest(values: Sequence[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]
