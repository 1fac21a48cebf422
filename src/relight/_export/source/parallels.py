"""Finding branches that do the same to different inputs, such as a detector's heads at each scale."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from relight._export.source.flow import Flow, has_weights
from relight._export.source.program import SWITCH, Block, Layer, Step, Value, structure

_FACTOR = re.compile(r"_i0 [*/] \(([\d.e+-]+)\)")
_MOST_STEPS, _MOST_INPUTS = 64, 3


def parallel_branches(model: Block) -> list[Block]:
    """Return a block for each branch that ends in the same join as others like it, or among the outputs."""
    flow, found = Flow(model), []
    taken: set[Step] = set()
    joins = [step.inputs for step in model.steps if step.text.startswith(("torch.cat", "torch.stack"))]
    for values in [model.outputs, *reversed(joins)]:
        alike = defaultdict(list)
        for step in dict.fromkeys(flow.makers[value] for value in values if value in flow.makers):
            if step not in taken and not step.outputs[1:]:
                alike[_kind(step)].append(step)
        for lasts in alike.values():
            rows = _grown(flow, lasts, taken) if lasts[1:] else []
            least = (3 if lasts[2:] else 6) if any(has_weights(row[0]) for row in rows) else 8
            blocks = [_block(flow, steps) for steps in zip(*rows, strict=True)] if len(rows) >= least else []
            if blocks and len(blocks[0].inputs) <= _MOST_INPUTS and _are_wired_alike(blocks):
                _hold_factors(rows)
                taken.update(step for row in rows for step in row)
                found += blocks
    return found


def _kind(step: Step) -> Hashable:
    text = step.text[:5] if _FACTOR.fullmatch(step.text) else step.text
    return text, len(step.outputs), *map(structure, step.members)


def _grown(flow: Flow, lasts: list[Step], taken: set[Step]) -> list[list[Step]]:
    """Walk back through all the branches at once, as far as they agree. Each row has a step of each."""
    rows, insides = [lasts], [{step} for step in lasts]
    for row in rows:
        for values in zip(*(step.inputs for step in row), strict=True):
            steps = [flow.makers[value] for value in values if value in flow.makers]
            if len(set(steps)) < len(lasts) or len(set(map(_kind, steps))) > 1 or len(rows) >= _MOST_STEPS:
                continue
            if all(
                step not in inside
                and step not in taken
                and all(inside.issuperset(flow.readers[each]) for each in step.outputs)
                for step, inside in zip(steps, insides, strict=True)
            ):
                rows.append(steps)
                for step, inside in zip(steps, insides, strict=True):
                    inside.add(step)
    return rows


def _block(flow: Flow, steps: Sequence[Step]) -> Block:
    return flow.enclosed(steps, steps[0], None, "branch")


def _are_wired_alike(blocks: Sequence[Block]) -> bool:
    def wires(block: Block) -> Hashable:
        values: list[Value] = [*block.inputs, *(value for step in block.steps for value in step.outputs)]
        return len(block.inputs), *(values.index(value) for step in block.steps for value in step.inputs)

    return bool(blocks[0].inputs) and len(set(map(wires, blocks))) == 1


def _hold_factors(rows: Sequence[Sequence[Step]]) -> None:
    """Make a setting of each factor that differs between the branches."""
    for row in rows:
        for step in row if len({step.text for step in row}) > 1 else ():
            factor = float(step.text[7:-1])
            step.members = [Layer(SWITCH, {"scale": int(factor) if factor.is_integer() else factor}, name="scale")]
            step.text = f"{step.text[:6]}_m0"
