"""Putting modules that follow each other into an `nn.Sequential`, or into a list that a loop goes through."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import groupby

from relight._export.source import names
from relight._export.source.flow import Flow, has_weights
from relight._export.source.patterns import as_function
from relight._export.source.program import LOOP, Block, Container, Layer, Member, Step, present, structure, within

_STAGE = re.compile(r"(?:^|_)((?:stage|layer|block)s?_?\d+)_")
_Group = tuple[str, list[Step]]


def use_containers(model: Block) -> None:
    """Do so in every block. Blocks of one structure get the same containers."""
    for block in dict.fromkeys(each for each in within(model) if isinstance(each, Block) and each.role != "unit"):
        uses = Counter(member for step in block.steps for member in step.members)
        groups: list[_Group] = []
        for chain in Flow(block).chains() if block is model else _plain_chains(block):
            for key, series in groupby(chain, partial(_series, uses=uses)):
                steps = list(series)
                if key and len(steps) > 1:
                    groups += [("layers", steps)] if steps[0].inputs[1:] else _sequentials(block, steps)
        made: dict[Hashable, Container] = {}
        calls = {steps[-1]: _call(name, steps, made) for name, steps in groups}
        gone = {step for _, steps in groups for step in steps}
        block.steps = [calls.get(step, step) for step in block.steps if step in calls or step not in gone]


def share_plain_layers(model: Block) -> None:
    """Let one attribute serve for the model's equal layers without weights, such as its dropouts."""
    first: dict[Hashable, Member] = {}
    for step in model.steps:
        for at, member in enumerate(step.members):
            if isinstance(member, Layer) and not member.weights and not as_function(step):
                step.members[at] = first.setdefault((member.kind, repr(member.args)), member)


def _plain_chains(block: Block) -> list[list[Step]]:
    flow = Flow(block)
    flow.side = set(block.inputs[1:])  # What else counts as that would depend on more than the structure.
    return flow.chains()


def _series(step: Step, uses: Counter[Member]) -> Hashable:
    """Return what neighbours must have in common to share a container, or nothing if this step stands alone."""
    if step.module is None or (isinstance(step.module, Block) and step.module.role == "branch"):
        return None
    if step.inputs[1:]:
        return isinstance(step.module, Block) and (structure(step.module), *step.inputs[1:])
    return uses[step.module] == 1


def _sequentials(block: Block, steps: list[Step]) -> Iterator[_Group]:
    if block.role != "model":
        is_branch = block.steps[-1].text.startswith("torch.cat") and len(block.steps[-1].inputs) > 2
        if (
            sum(map(has_weights, steps)) >= 3 - is_branch
            and len(steps) < len(block.steps)
            and not _has_named_parts(steps)
        ):
            yield "branch" if is_branch else "body", steps
        return
    parts = [
        (label, [step for _, step in part])
        for label, part in groupby(zip(_labels(steps), steps, strict=True), lambda pair: pair[0])
    ]
    for at, (label, part) in enumerate(parts):
        blocks = [step.module.role for step in part if isinstance(step.module, Block)]
        is_long = len(blocks) > 2 or len(blocks) > blocks.count("unit") + 1 or sum(map(has_weights, part)) > 6
        if len(part) > 1 and (is_long or (blocks and len(parts) > 2)):
            own = names.short("_".join(names.shared_start(step.name for step in part if has_weights(step))[1:]))
            place = "stem" if not at else "head" if at == len(parts) - 1 else "transition"
            yield label if label not in ("", "head") else place if len(parts) > 2 or label else own or "features", part


def _has_named_parts(steps: list[Step]) -> bool:
    """Optional modules and inner blocks are easier to follow as attributes."""
    return any(isinstance(module := present(step.members[0]), Block) and module.role != "unit" for step in steps)


def _labels(steps: list[Step]) -> list[str]:
    """Return the stage that each step's name puts it in, or else "head" once the image has become a vector."""
    labels, is_head = [], False
    for step in steps:
        is_head |= isinstance(step.module, Layer) and bool(re.match(r"nn\.(Adaptive|Flatten)", step.module.kind))
        found = _STAGE.search("_".join(names.words(step.name)) + "_")
        labels.append("head" if is_head else found[1] if found else "")
    stages = {label for label in labels if label not in ("", "head")}
    is_telling = stages and sum(label in stages for label in labels) >= 1.5 * len(stages)
    return [label if is_telling or label == "head" else "" for label in labels]


def _call(name: str, steps: list[Step], made: dict[Hashable, Container]) -> Step:
    members, inputs = [step.members[0] for step in steps], steps[0].inputs
    container = Container("nn.ModuleList" if inputs[1:] else "nn.Sequential", members, name)
    call = Step.calling(made.setdefault(tuple(members), container), inputs, steps[-1].outputs)
    call.text = f"{LOOP}({call.text})" if inputs[1:] else call.text
    return call
