"""Rolling up what was unrolled in time: a cell's steps become a loop, and what is done to each step a comprehension."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

from relight._export.source.program import Block, Layer, Member, Step, Value, in_order, makers_of, needed, readers_of

_FEWEST_STEPS = 3
_JOIN = re.compile(r"(torch\.(?:cat|stack)\()\[_i0(?:, _i\d+)+\]((?:, dim=-?\d+)?\))")
_ITEMS = "step", "other"


def roll_up(block: Block) -> None:
    """Do so wherever a whole series of steps is treated alike."""
    pending: list[tuple[Step, list[Value]]] = []
    while series := _first_series(block):
        pending.append(_loop(block, series))
    if not pending:
        return
    lists = _Lists(block, pending)
    for loop, items in pending:
        loop.inputs[0] = lists.of(items) or lists.display(items)
    for step in list(block.steps):
        join = _JOIN.fullmatch(step.text)
        if join and step.text.count("_i") == len(step.inputs) and (whole := lists.of(step.inputs)):
            step.text, step.inputs = f"{join[1]}_i0{join[2]}", [whole]
    block.steps = needed(in_order(block.steps), block.outputs)


def _is_cell(step: Step) -> bool:
    return step.text.startswith("_m0(") and isinstance(step.members[0], Layer) and step.members[0].kind.endswith("Cell")


def _first_series(block: Block) -> list[Step]:
    """Return calls of one cell that pass its state on, and whose inputs do not depend on that state."""
    readers = readers_of(block.steps, block.outputs)
    for first in filter(_is_cell, block.steps):
        later = set(first.outputs)
        for step in block.steps:
            later.update(() if later.isdisjoint(step.inputs) else step.outputs)
        series = [first]
        while all(len(readers[cell_state]) == 1 for cell_state in series[-1].outputs[1:]):
            state = series[-1].outputs
            nexts = [
                step
                for step in readers[state[0]]
                if step and step.members == first.members and step.inputs[1:] == state
            ]
            if not nexts or nexts[0].inputs[0] in later:
                break
            series.append(nexts[0])
        if len(series) >= _FEWEST_STEPS:
            return series
    return []


def _loop(block: Block, series: Sequence[Step]) -> tuple[Step, list[Value]]:
    """Replace the calls by one, and return it with the items of the list that is to be its first input."""
    first, last, outputs = series[0], series[-1], Value(hint="outputs", is_list=True)
    is_lstm = len(last.outputs) == 2
    text = "unroll(_m0, _i0, (_i1, _i2))" if is_lstm else "unroll(_m0, _i0, _i1)"
    state = [Value(), *last.outputs[1:]]
    items = [step.inputs[0] for step in series]
    # For now it reads all the items too, so that what depends on them is known to.
    loop = Step(
        text,
        [items[0], *first.inputs[1:], *items],
        first.members,
        [outputs, *state],
        first.name,
        "{}, ({}, {})" * is_lstm,
    )
    picks = [Step(f"_i0[{at}]", [outputs], [], step.outputs[:1], step.name) for at, step in enumerate(series)]
    block.steps = in_order([*(step for step in block.steps if step not in series), loop, *picks])
    return loop, items


class _Lists:
    """Finds an expression for a list of values that does not name each one."""

    def __init__(self, block: Block, loops: Sequence[tuple[Step, list[Value]]]) -> None:
        self._block, self._makers = block, makers_of(block.steps)
        self._readers = readers_of(block.steps, block.outputs)
        self._lengths = {loop.outputs[0]: len(items) for loop, items in loops}
        self._made: dict[tuple[Value, ...], Value | None] = {}
        self._loops = loops
        for loop, items in loops:
            del loop.inputs[-len(items) :]

    def of(self, items: Sequence[Value], depth: int = 0) -> Value | None:
        """Return the value that is this list, if there can be one."""
        key = tuple(items)
        if key not in self._made:
            backwards = self._made.get(key[::-1])
            self._made[key] = self._add("_i0[::-1]", [backwards]) if backwards else self._found(key, depth)
        return self._made[key]

    def display(self, items: Sequence[Value]) -> Value:
        """Return the list, written out."""
        distinct = list(dict.fromkeys(items))
        return self._add(f"[{', '.join(f'_i{distinct.index(item)}' for item in items)}]", distinct)

    def _found(self, items: tuple[Value, ...], depth: int) -> Value | None:
        steps = [self._makers[item] for item in items if item in self._makers]
        if len(steps) < len(items) or depth > 16:
            return None
        first = steps[0]
        for order, suffix in (1, ""), (-1, "[::-1]"):
            if first.outputs == list(items[::order]) and not first.members:
                whole = self._made[items[::order]] = self._add(first.text, first.inputs)
                return self._add(f"_i0{suffix}", [whole]) if suffix else whole
            is_picked = all(
                step.text == f"_i0[{at}]" and step.inputs == first.inputs for at, step in enumerate(steps[::order])
            )
            if is_picked and self._lengths.get(first.inputs[0]) == len(items):
                return self._add(f"_i0{suffix}", first.inputs) if suffix else first.inputs[0]
        # A step that something else reads too would be computed twice, and dropout would then draw twice.
        # Loops over these very items, as in the two directions of a layer, share the one list.
        sharing = {
            loop
            for loop, own in self._loops
            if tuple(own) in (items, items[::-1]) and set(items).isdisjoint(loop.inputs[1:])
        }
        is_private = all(
            len(self._readers[item]) == 1 or sharing.issuperset(self._readers[item]) or not step.members
            for item, step in zip(items, steps, strict=True)
        )
        if (
            not is_private
            or len(set(map(_kind, steps))) > 1
            or first.outputs[1:]
            or "rand" in first.text
            or "empty" in first.text
        ):
            return None
        return self._mapped(first, list(zip(*(step.inputs for step in steps), strict=True)), depth)

    def _mapped(self, step: Step, columns: list[tuple[Value, ...]], depth: int) -> Value | None:
        varying = [at for at, column in enumerate(columns) if len(set(column)) > 1]
        lists = {at: whole for at in varying if (whole := self.of(columns[at], depth + 1))}
        if len(lists) < len(varying) or not 0 < len(lists) <= len(_ITEMS):
            return None
        items = dict(zip(lists, _ITEMS, strict=False))
        text = re.sub(r"\b_i(\d+)\b", lambda hole: items.get(int(hole[1]), hole[0]), step.text)
        sources = ", ".join(f"_i{at}" for at in lists)
        sources = f"zip({sources}, strict=True)" if len(lists) > 1 else sources
        text = f"[{text} for {', '.join(items.values())} in {sources}]"
        return self._add(text, [lists.get(at, value) for at, value in enumerate(step.inputs)], step)

    def _add(self, text: str, inputs: list[Value], like: Step | None = None) -> Value:
        result = Value(hint="steps", is_list=True)
        self._block.steps.append(replace(like or Step("", [], [], []), text=text, inputs=inputs, outputs=[result]))
        return result


def _kind(step: Step) -> Hashable:
    def identity(member: Member) -> Hashable:
        return (member.kind, repr(member.args)) if isinstance(member, Layer) and not member.weights else member

    return step.text, *map(identity, step.members)
