"""Finding the blocks of a model in its flat list of steps.

Names cannot be relied on, since many files have no scopes in theirs. So blocks are found by their shape, from the
inside out. Those that turn out not to repeat are opened again.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import product

from relight._export.source import kinds, variants
from relight._export.source.flow import Flow, has_weights, put_in
from relight._export.source.parallels import parallel_branches
from relight._export.source.program import (
    Absent,
    Block,
    Layer,
    Member,
    Step,
    Value,
    structure,
    weighted_layers,
    within,
)

_MOST_LEVELS, _MOST_STEPS, _LONGEST_PERIOD = 6, 64, 12
_UNITS = ["conv", "norm", "activation"], ["conv", "norm"], ["norm", "activation", "conv"]


def find_blocks(model: Block) -> None:
    """Give the model, or the body of a loop, classes for what it repeats."""
    put_in(model, list(_units(Flow(model))))
    variants.align(model)
    for _ in range(_MOST_LEVELS):
        if not (forks := _forks(Flow(model))):
            break
        put_in(model, forks)
        variants.align(model)
    _open_singles(model, forks_only=True)
    variants.add_optional_sums(model)
    put_in(model, parallel_branches(model))
    put_in(model, _runs(Flow(model)))
    _open_singles(model, forks_only=False)
    _share(model, {})


def _units(flow: Flow) -> Iterator[Block]:
    """Yield each convolution with its normalisation and activation, in the order that the model mostly has them."""
    chains = [(chain, list(map(kinds.role_of, chain))) for chain in flow.chains()]
    after, before = (
        sum(roles[at : at + len(unit)] == unit for _, roles in chains for at in range(len(roles)))
        for unit in _UNITS[1:]
    )
    for chain, roles in chains:
        at = 0
        while at < len(chain):
            units = _UNITS[2:] if before > after else _UNITS[:2]
            count = next((len(unit) for unit in units if roles[at : at + len(unit)] == unit), 0)
            if steps := chain[at : at + count]:
                block = flow.enclosed(steps, steps[-1], steps[0].inputs[0], "unit")
                block.name = steps[roles.index("conv", at) - at].members[0].name
                yield block
            at += count or 1


def _forks(flow: Flow) -> list[Block]:
    """Return the innermost blocks that have one entry, one exit and branches between."""
    found: dict[Hashable, list[Block]] = defaultdict(list)
    taken: set[Step] = set()
    for last in flow.steps:
        if (region := _region(flow, last)) and taken.isdisjoint(region[0]):
            taken.update(region[0])
            block = flow.enclosed(region[0], last, region[1], "fork")
            found[structure(block)].append(block)
    for alike in found.values():
        nexts = [step for block in alike if (step := flow.following(block.steps[-1])) and step not in taken]
        if len(nexts) == len(alike) and all(_ends(alike[0], step) for step in nexts):
            for block, step in zip(alike, nexts, strict=True):
                block.steps, block.outputs = [*block.steps, step], step.outputs
    return [block for alike in found.values() for block in alike]


def _ends(block: Block, step: Step) -> bool:
    """Whether a step belongs to the block before it, if it follows every such block."""
    kind = step.module.kind if isinstance(step.module, Layer) else ""
    if block.steps[-1].text == kinds.SUM:
        return kinds.role_of(step) == "activation" or kind == "nn.LayerNorm"
    return kind == "nn.ChannelShuffle"


def _region(flow: Flow, last: Step) -> tuple[set[Step], Value] | None:
    """Walk back from a join until one value is left, through steps whose results nothing else reads."""
    inside, open_ends = {last}, set(last.inputs) - flow.side
    if len(open_ends) < 2 or last.outputs[1:]:
        return None

    def is_private(step: Step) -> bool:
        return all(inside.issuperset(flow.readers[value]) for value in step.outputs)

    while len(open_ends) > 1:
        makers = [flow.makers[value] for value in open_ends if value in flow.makers]
        step = max(makers, key=flow.places.__getitem__, default=None)
        if step is None or not is_private(step) or len(inside) > _MOST_STEPS:
            return None
        inside.add(step)
        open_ends = (open_ends - set(step.outputs)) | (set(step.inputs) - flow.side)
    waiting = [value for step in inside for value in step.inputs]
    while waiting and len(inside) <= _MOST_STEPS:  # What is computed from weights alone belongs to its reader.
        value = waiting.pop()
        if value in flow.static and (maker := flow.makers[value]) not in inside and is_private(maker):
            inside.add(maker)
            waiting += maker.inputs
    return (inside, open_ends.pop()) if open_ends else None


def _key(step: Step) -> Hashable:
    is_grouped = [each == "grouped" for member in step.members for each in kinds.convolutions(member)]
    return step.text, tuple(map(structure, step.members)), is_grouped == [True]


def _runs(flow: Flow) -> list[Block]:
    """Return the series of steps that repeat back to back, and the whole chains that occur side by side."""
    chains = flow.chains()
    series = [steps for chain in chains for steps in _periods(chain)]
    taken = {step for steps in series for step in steps}
    wholes: dict[Hashable, list[list[Step]]] = defaultdict(list)
    known = {tuple(map(_key, steps)) for steps in series}
    for chain in chains:
        keys = tuple(map(_key, chain))
        for at, size in product(range(len(chain)), sorted(set(map(len, known)), reverse=True)):
            if keys[at : at + size] in known and taken.isdisjoint(steps := chain[at : at + size]):
                series.append(steps)
                taken.update(steps)
        if taken.isdisjoint(chain) and 2 < len(chain) <= _LONGEST_PERIOD and any(map(has_weights, chain)):
            wholes[keys].append(chain)
    series += [chain for alike in wholes.values() if len(alike) > 2 for chain in alike]
    return [flow.enclosed(steps, steps[-1], flow.main_input(steps[0]), "run") for steps in series]


def _periods(chain: list[Step]) -> list[list[Step]]:
    """Return each repeat of the period that covers most of a chain, and the same for the rest of it."""
    numbers: dict[Hashable, int] = {}
    keys = [numbers.setdefault(_key(step), len(numbers)) for step in chain]
    best, found = 0, []
    for period in range(2, min(len(chain) // 2, _LONGEST_PERIOD) + 1):
        matched = 0
        for start in reversed(range(len(chain) - period)):
            matched = matched + 1 if keys[start] == keys[start + period] else 0
            count = matched // period + 1
            if (count - 1) * period > best and _is_worth_a_class(chain[start : start + period], count):
                best = (count - 1) * period
                found = [chain[start + at * period :][:period] for at in range(count)]
    if not found:
        return []
    return [*_periods(chain[: chain.index(found[0][0])]), *found, *_periods(chain[chain.index(found[-1][-1]) + 1 :])]


def _is_worth_a_class(period: list[Step], count: int) -> bool:
    """A period that repeats a block within itself is a stage, and a dense layer with its activation is two words."""
    blocks = [_key(step) for step in period if isinstance(step.module, Block)]
    if len(set(blocks)) < len(blocks) or not any(map(has_weights, period)):
        return False
    if forks := sum(isinstance(step.module, Block) and step.module.role == "fork" for step in period):
        return count + forks > 3
    if not (blocks or has_weights(period[0])):
        return False
    keys = list(map(_key, period))
    return count > 2 and (len(period) > 2 or len(blocks) == 2) and keys[:2] != keys[2:4]


def _open_singles(model: Block, forks_only: bool) -> None:
    """Put back the steps of blocks that a class would only hide."""
    holders = [each for each in within(model) if isinstance(each, Block)]
    shapes = {block: structure(block) for block in holders}
    counts, places = Counter(shapes.values()), defaultdict(set)
    for holder in holders:
        for at, step in enumerate(holder.steps):
            if isinstance(step.module, Block):
                places[shapes[step.module]].add((shapes[holder], at))
    kept = {structure(each) for each in within(model) if isinstance(each, Absent)}
    for chain in Flow(model).chains():  # One odd block in a series of blocks is clearer as a class too.
        forks = [step.module for step in chain if isinstance(step.module, Block) and step.module.role == "fork"]
        kept |= {shapes[each] for each in forks if forks[1:] and len(each.steps) <= 24 and weighted_layers(each)}

    def is_opened(block: Block) -> bool:
        if block.role == "body" or shapes[block] in kept or (forks_only and block.role != "fork"):
            return False
        if not weighted_layers(block):
            return len(places[shapes[block]]) < 3
        holders = [holder for holder, _ in places[shapes[block]]]
        is_part = len(holders) == 1 and holders != [shapes[model]]
        return counts[shapes[block]] < 2 or (is_part and kinds.is_nameless(block))

    for holder in holders:
        holder.steps = [
            inner
            for step in holder.steps
            for inner in (
                _opened(step, step.module) if isinstance(step.module, Block) and is_opened(step.module) else [step]
            )
        ]


def _opened(call: Step, block: Block) -> list[Step]:
    values = {value: replace(value) for step in block.steps for value in step.outputs}
    values |= zip([*block.inputs, *block.outputs], [*call.inputs, *call.outputs], strict=True)
    return [step.rewired(values) for step in block.steps]


def _share(block: Block, first: dict[Hashable, Member]) -> None:
    """Make one object of the blocks that have the same weights and settings."""
    for step in block.steps:
        for at, member in enumerate(step.members):
            if isinstance(member, Block):
                _share(member, first)
                parts = [_identity(each) for each in within(member) if not isinstance(each, Block)]
                if weighted_layers(member):
                    step.members[at] = first.setdefault((structure(member), *parts), member)


def _identity(member: Member) -> Hashable:
    return (member if member.weights else repr(member.args)) if isinstance(member, Layer) else None
