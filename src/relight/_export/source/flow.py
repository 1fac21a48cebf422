"""How values flow through one `forward`: which are only passed alongside, and which steps follow each other."""

import re
from collections.abc import Iterable, Sequence

from relight._export.source import names
from relight._export.source.program import (
    BUFFER,
    Block,
    Layer,
    Role,
    Step,
    Value,
    in_order,
    makers_of,
    readers_of,
    weighted_layers,
)

_SHAPE_ONLY = re.compile(r"_like\(_i\d+|_i\d+\.(size|shape|device|numel)\b")


def has_weights(step: Step) -> bool:
    """Whether a step applies something that is learnt."""
    return any(layer.kind != BUFFER for member in step.members for layer in weighted_layers(member))


class Flow:
    """A view of a block's steps as they are now."""

    def __init__(self, block: Block) -> None:
        self.steps, self.makers = block.steps, makers_of(block.steps)
        self.readers = readers_of(block.steps, block.outputs)
        self.places = {step: at for at, step in enumerate(block.steps)}
        #: The values that are computed from weights alone, or from an encoder's output alone.
        self.static: set[Value] = set()
        #: The values that many blocks may read beside their main input, such as a mask or an encoder's output.
        self.side = self._side_values()

    def _side_values(self) -> set[Value]:
        memories = set(filter(self._is_memory, self.readers))
        learnt: set[Value] = set()
        for step in self.steps:
            is_projection = step.inputs and step.inputs[0] in memories and not step.inputs[1:]
            if is_projection or self.static.issuperset(step.inputs):
                self.static.update(step.outputs)
                continue
            read = [step.inputs[int(number)] for number in re.findall(r"_i(\d+)", _SHAPE_ONLY.sub("", step.text))]
            if has_weights(step):
                learnt.update(step.outputs, step.inputs[:1])
            elif not learnt.isdisjoint(read):
                learnt.update(step.outputs)
        return (self.readers.keys() - learnt) | memories | self.static

    def _is_memory(self, value: Value) -> bool:
        """Whether more dense layers project a value than one attention has, or blocks take it as a further input."""
        readers = list(filter(None, self.readers[value]))
        dense = [step for step in readers if isinstance(step.module, Layer) and step.module.kind == "nn.Linear"]
        beside = [step for step in readers if isinstance(step.module, Block) and value in step.inputs[1:]]
        return (len(dense) > 3 and len(dense) == len(readers) and value.ndim == 3) or len(beside) > 1

    def main_input(self, step: Step) -> Value | None:
        """Return the input that a step works on, if all its others are passed alongside."""
        main = [value for value in step.inputs if value not in self.side] or step.inputs[:1]
        return main[0] if len(main) == 1 else None

    def following(self, step: Step) -> Step | None:
        """Return the one step that reads this one's one result, if that is its main input."""
        reader, *others = self.readers[step.outputs[0]] or [None]
        if reader is None or others or step.outputs[1:] or reader.outputs[1:]:
            return None
        return reader if self.main_input(reader) is step.outputs[0] else None

    def chains(self) -> list[list[Step]]:
        """Return the longest series of steps that follow each other."""
        found, seen = [], set()
        for first in self.steps:
            if first not in seen and self.main_input(first) and not first.outputs[1:]:
                found.append(chain := [first])
                while step := self.following(chain[-1]):
                    chain.append(step)
                seen.update(chain)
        return found

    def enclosed(self, steps: Iterable[Step], last: Step, entry: Value | None, role: Role) -> Block:
        """Return a block of some steps. They are put in an order that depends only on how they are connected."""
        inside, order, inputs = set(steps), [], dict.fromkeys(filter(None, [entry]))

        def visit(step: Step) -> None:
            inside.remove(step)
            for value in step.inputs:
                if self.makers.get(value) in inside:
                    visit(self.makers[value])
                elif self.makers.get(value) not in order:
                    inputs[value] = None
            order.append(step)

        visit(last)
        block = Block(order, list(inputs), list(last.outputs), role)
        layers = [layer.name for layer in weighted_layers(block)] or [step.name for step in order]
        block.name = "_".join(names.shared_start(layers, names.MOST))
        return block


def reorder(block: Block) -> None:
    """Compute what only one step reads just before that step, so that a backbone comes before its heads."""
    flow = Flow(block)

    def is_shared(step: Step) -> bool:
        readers = {reader for value in step.outputs for reader in flow.readers[value]}
        return len(readers) > 1 or None in readers

    block.steps = in_order(block.steps, list(filter(is_shared, block.steps)), flow.side)


def put_in(outer: Block, blocks: Sequence[Block]) -> None:
    """Replace the steps of some blocks by calls of those."""
    calls = {block.steps[-1]: Step.calling(block, block.inputs, block.outputs) for block in blocks}
    gone = {step for block in blocks for step in block.steps}
    outer.steps = [calls.get(step, step) for step in outer.steps if step in calls or step not in gone]
