"""Letting one class serve blocks that differ in an optional part, such as a shortcut's convolution.

The smaller block is given the larger one's steps, with a mark where it lacks a module.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import combinations

from relight._export.source import kinds, library
from relight._export.source.flow import Flow, put_in
from relight._export.source.program import (
    ACTIVATION,
    SWITCH,
    Absent,
    Block,
    Container,
    Layer,
    Member,
    Step,
    Value,
    leaves,
    present,
    structure,
    wiring,
    within,
)

_MOST_OPTIONAL, _MOST_STEPS = 2, 24


def _classes(model: Block) -> dict[Hashable, list[Block]]:
    found = defaultdict(list)
    for each in within(model):
        if isinstance(each, Block) and each.role in ("unit", "fork"):
            found[structure(each)].append(each)
    return found


def align(model: Block) -> None:
    """Fill out each block that is another one less a few modules."""
    while _align_some(_classes(model)):
        pass


def _align_some(classes: dict[Hashable, list[Block]]) -> bool:
    for larger, *_ in sorted(classes.values(), key=lambda alike: -len(alike[0].steps)):
        if len(larger.steps) > _MOST_STEPS:
            continue
        inner = {structure(each) for member in larger.members for each in within(present(member))}
        for key, choices in _reductions(larger).items():
            if key in classes and key not in inner and classes[key][0].role == larger.role:
                for block in classes[key]:
                    _fill_out(
                        block, block.steps, larger, min(choices, key=lambda each: _misfit(block.steps, larger, each))
                    )
                return True
    return False


def _reductions(block: Block) -> dict[Hashable, list[tuple[Step, ...]]]:
    """Return the structures that are left when a few modules are taken out, and which those may be."""
    structures = {member: structure(member) for member in block.members}
    optional = [step for step in block.steps if step.module and len(step.inputs) == 1]
    if block.role == "unit":
        optional = [step for step in optional[-1:] if kinds.role_of(step) == "activation"]
    found = defaultdict(list)
    for count in range(1, _MOST_OPTIONAL + 1):
        for dropped in combinations(optional, count):
            same: dict[Value, Value] = {}
            for step in dropped:
                same[step.outputs[0]] = same.get(step.inputs[0], step.inputs[0])
            steps = [step.rewired(same) for step in block.steps if step not in dropped]
            outputs = [same.get(value, value) for value in block.outputs]
            found[wiring(steps, block.inputs, outputs, structures)].append(dropped)
    return found


def _flavour(step: Step) -> list[str]:
    return [each for member in step.members for each in kinds.convolutions(member)]


def _misfit(steps: Sequence[Step], larger: Block, dropped: Sequence[Step]) -> int:
    kept = [step for step in larger.steps if step not in dropped]
    return sum(_flavour(ours) != _flavour(theirs) for ours, theirs in zip(steps, kept, strict=True))


def _fill_out(block: Block, steps: Sequence[Step], larger: Block, lacking: Sequence[Step]) -> None:
    """Give a block the steps of a larger one, with the members of its own `steps`."""
    values = {value: replace(value) for step in larger.steps for value in step.outputs}
    values |= zip([*larger.inputs, *larger.outputs], [*block.inputs, *block.outputs], strict=True)
    own, filled = iter(steps), []
    for step in larger.steps:
        members = [_absence(each) for each in step.members] if step in lacking else next(own).members
        filled.append(replace(step.rewired(values), members=members))
    block.steps = filled


def _absence(member: Member) -> Member:
    if isinstance(member, Layer) and member.kind == ACTIVATION:
        return Layer(ACTIVATION, {"activation": library.IDENTITY}, name=member.name)
    if isinstance(member, Layer) and member.kind == SWITCH:
        return Layer(SWITCH, {"residual": False}, name=member.name)
    return Absent(present(member))


def settle_absences(model: Block) -> None:
    """Put an identity where no instance of a class has a module any more, as after those that did became another."""
    while True:
        alike = defaultdict(list)
        for each in dict.fromkeys(within(model)):
            if isinstance(each, Block):
                alike[structure(each)].append(each)
        gone: set[Member] = set()
        for slot in (slot for blocks in alike.values() for slot in zip(*map(leaves, blocks), strict=True)):
            there = [each for each in slot if not isinstance(each, Absent)]
            for each in slot:
                if isinstance(each, Absent) and there:
                    each.like = there[0]
            gone.update(() if there else slot)
        if not gone:
            return
        for each in list(within(model)):
            for holder in each.steps if isinstance(each, Block) else [each] if isinstance(each, Container) else []:
                holder.members = [Layer("nn.Identity", {}) if member in gone else member for member in holder.members]


def add_optional_sums(model: Block) -> None:
    """Let an inverted residual block's class also serve where the sizes change, so that there is no sum."""
    for alike in _classes(model).values():
        *path, last = alike[0].steps
        given = [alike[0].inputs, *(step.outputs for step in path)]
        is_one_path = all(step.module and step.inputs == inputs for step, inputs in zip(path, given, strict=False))
        if last.text != kinds.SUM or not is_one_path or set(last.inputs) != {*path[-1].outputs, *alike[0].inputs}:
            continue
        if ["grouped"] not in map(_flavour, path) or not (found := _without_sum(Flow(model), path)):
            continue
        for block in alike:
            switch, operands = (
                Layer(SWITCH, {"residual": True}, name="residual"),
                [*block.steps[-2].outputs, *block.inputs],
            )
            block.steps[-1] = Step(kinds.OPTIONAL_SUM, operands, [switch], block.outputs)
        put_in(model, [block for block, _ in found])
        for block, lacking in found:
            _fill_out(block, block.steps, alike[0], [*lacking, alike[0].steps[-1]])


def _without_sum(flow: Flow, path: Sequence[Step]) -> list[tuple[Block, list[Step]]]:
    """Return the series of steps that are this path, and which of its steps each one lacks."""
    found = []
    for chain in flow.chains():
        while chain:
            count, lacking = 0, []
            for at, wanted in enumerate(path):
                if chain[count:] and _is_like(chain[count], wanted):
                    count += 1
                else:
                    lacking.append(wanted)
                    if _flavour(wanted) == ["grouped"] or (at and _flavour(wanted) == ["pointwise"]):
                        count = 0
                        break
            if steps := chain[:count]:
                found.append((flow.enclosed(steps, steps[-1], steps[0].inputs[0], "fork"), lacking))
            chain = chain[count or 1 :]
    return found


def _is_like(step: Step, other: Step) -> bool:
    is_same = step.text == other.text and list(map(structure, step.members)) == list(map(structure, other.members))
    return is_same and _flavour(step) == _flavour(other)
