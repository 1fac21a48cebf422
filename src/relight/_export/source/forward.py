"""Writing `forward`: which steps share a line, and what their results are called."""

import ast
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from relight._export.source import layout, library, names
from relight._export.source.program import LOOP, Block, Step, Value

_VALUE = re.compile(r"\b_v(\d+)\b")
_CALL = re.compile(r"self\.(\w+)\(")
_JOIN = re.compile(r"(torch\.(?:cat|stack)\()\[((?:_v\d+, ){2,}_v\d+)\](.*)")
#: How long a line may get by taking in an earlier one, and how long if each of them calls a layer.
_LONGEST, _LONGEST_NESTED = 64, 48
_GENERIC = "x", "out"


@dataclass(eq=False)
class _Line:
    """A statement. In its text each value is a number after `_v`."""

    text: str
    outputs: list[int]
    step: Step | None = None

    @property
    def inputs(self) -> list[int]:
        return list(map(int, _VALUE.findall(self.text)))

    @property
    def repeats(self) -> bool:
        return self.text.startswith(LOOP) or " for " in self.text


def method(block: Block, texts: Mapping[Step, str], parameters: Sequence[str], docstring: Sequence[str]) -> list[str]:
    """Return the lines of a block's `forward`. `texts` are those of its steps, with their members filled in."""
    values = list(dict.fromkeys([*block.inputs, *(value for step in block.steps for value in step.outputs)]))
    numbers = {value: at for at, value in enumerate(values)}

    def line(step: Step) -> _Line:
        text = re.sub(r"\b_i(\d+)\b", lambda found: f"_v{numbers[step.inputs[int(found[1])]]}", texts[step])
        return _Line(text, [numbers[value] for value in step.outputs], step)

    last = _Line(", ".join(f"_v{numbers[value]}" for value in block.outputs), [])
    lines = _joined([*map(line, block.steps), last], values, may_nest=block.role != "model")
    namer = _Namer(lines, values, parameters, is_model=block.role == "model")
    types = {value: "list[Tensor]" if value.is_list else "Tensor" for value in (*block.inputs, *block.outputs)}
    typed = [f"{name}: {types[value]}" for name, value in zip(parameters, block.inputs, strict=True)]
    result = " | ".join(dict.fromkeys(types[value] for value in block.outputs))
    result = result if len(block.outputs) == 1 else f"tuple[{result}, ...]"
    found = [
        *layout.definition("forward", ["self", *typed], result, 1),
        *docstring,
    ]
    for at, each in enumerate(lines):
        found += namer.statement(at, each)
    return found


def _length(text: str) -> int:
    return len(_VALUE.sub("value", layout.plain(text)))


def _joined(lines: list[_Line], values: Sequence[Value], may_nest: bool) -> list[_Line]:
    """Write each result that is read once into its reader, where the line stays easy to read."""
    uses = Counter(number for line in lines for number in line.inputs)
    free: dict[int, _Line] = {}
    gone: set[_Line] = set()
    for line in lines:
        if (join := _JOIN.fullmatch(line.text)) and free.keys() >= set(line.inputs):
            items = layout.rolled([layout.plain(free[number].text) for number in line.inputs])
            if len(items) == 1 or max(_length(item.lstrip("*")) for item in items) <= _LONGEST:
                gone.update(free.pop(number) for number in line.inputs)
                line.text = f"{join[1]}{layout.as_list(items)}{join[3]}"
        for number in [] if line.repeats or len(line.inputs) > 4 else line.inputs:
            if maker := free.get(number):
                text = re.sub(rf"\b_v{number}\b", f"({maker.text})", line.text)
                is_nested = bool(_CALL.search(maker.text)) and _is_argument(number, line.text)
                longest = (
                    _LONGEST_NESTED * may_nest if is_nested else _LONGEST_NESTED if values[number].hint else _LONGEST
                )
                if (not line.outputs and line.text == f"_v{number}") or _length(text) <= longest:
                    line.text = text
                    gone.add(free.pop(number))
        if len(line.outputs) == 1 and uses[line.outputs[0]] == 1 and not line.text.startswith(LOOP):
            free[line.outputs[0]] = line
    return [line for line in lines if line not in gone]


def _is_argument(number: int, text: str) -> bool:
    """Whether a value is passed to a layer."""
    calls = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call))
    return any(_CALL.match(ast.unparse(call)) and f"_v{number}" in library.names_in(call) for call in calls)


class _Namer:
    """Names values line by line. A name is free again once its value has been read for the last time."""

    def __init__(
        self, lines: Sequence[_Line], values: Sequence[Value], parameters: Sequence[str], is_model: bool
    ) -> None:
        self._values, self._is_model = values, is_model
        self._last_use = {number: at for at, line in enumerate(lines) for number in line.inputs}
        self._returned = lines[-1].inputs if len(set(lines[-1].inputs)) > 2 else []
        self._names = dict(enumerate(parameters))
        #: What each value is, by the layer or the operator that it comes from.
        self._origins = dict.fromkeys(range(len(values)), "")
        self._holders = {name: number for number, name in self._names.items()}

    def statement(self, at: int, line: _Line) -> list[str]:
        text = _VALUE.sub(lambda found: self._names[int(found[1])], line.text)
        if line.step is None:
            return layout.statement("return ", text, 2)
        if loop := re.fullmatch(rf"{LOOP}\((self\.\w+)\((\w+)(.*)\)\)", text):
            modules, first, others = loop.groups()
            name = self._name(at, line, line.outputs[0], still_read=line.inputs[1:])
            start = layout.statement(f"{name} = ", first, 2) if name != first else []
            return [
                *start,
                f"{layout.INDENT * 2}for layer in {modules}:",
                *layout.statement(f"{name} = ", f"layer({name}{others})", 3),
            ]
        targets = [self._name(at, line, number) if number in self._last_use else "_" for number in line.outputs]
        pattern = line.step.targets.format(*targets).replace("(_, _)", "_") or ", ".join(targets)
        if targets[1:] and not line.step.targets and len(pattern) > layout.WIDTH // 2:
            rows = [f"{layout.INDENT * 3}{target}," for target in targets]
            return [f"{layout.INDENT * 2}(", *rows, *layout.statement(") = ", text, 2)]
        return layout.statement(f"{pattern} = ", text, 2)

    def _name(self, at: int, line: _Line, number: int, still_read: Sequence[int] = ()) -> str:
        def is_free(name: str) -> bool:
            holder = self._holders.get(name, -1)
            return holder not in still_read and self._last_use.get(holder, -1) <= at

        hint, is_brief = self._values[number].hint, self._last_use[number] - at <= (3 if self._is_model else 8)
        self._origins[number] = hint or self._origin(line)
        dying = [self._names[each] for each in line.inputs if self._names[each] in _GENERIC]
        is_brief &= number not in self._returned
        wishes = [*dying, *_GENERIC] if is_brief and not hint and len(line.outputs) == 1 else []
        if (name := next(filter(is_free, wishes), None)) is None:
            base = names.identifier(self._origins[number], names.VARIABLES, "value")
            numbered = (
                f"{base}{'_' * base[-1].isdigit()}{each}" for each in count(1 if line.outputs[1:] and not hint else 2)
            )
            fits = is_free if hint else lambda name: name not in self._holders
            name = base if fits(base) and (hint or not line.outputs[1:]) else next(filter(fits, numbered))
        self._names[number], self._holders[name] = name, number
        return name

    def _origin(self, line: _Line) -> str:
        assert line.step is not None
        if line.outputs[1:]:
            return "part"
        if "softmax(" in line.text or "torch.where(" in line.text:
            return "probabilities" if "softmax(" in line.text else "masked"
        if layers := re.findall(r"self\.(\w+)", line.text):
            return (
                layers[0]
                if not layers[1:]
                else names.unnumbered("_".join(names.shared_start(layers))) or names.unnumbered(layers[0])
            )
        if line.text.startswith("torch.zeros("):
            return "zeros"
        inherited = [self._origins[number] for number in line.inputs if self._origins[number]]
        return inherited[0] if inherited else names.unnumbered(names.short(line.step.name).split("_")[-1])
