"""Telling what a layer or a block is, in the field's own words."""

import re
from collections.abc import Sequence

from relight._export.source import names
from relight._export.source.program import ACTIVATION, Block, Layer, Member, Step, present, weighted_layers, within

_ACTIVATIONS = ACTIVATION, "nn.LeakyReLU", "nn.PReLU", "nn.ELU", "nn.GELU"
SUM = "_i0 + _i1"
#: A residual sum that some instances of a class leave out.
OPTIONAL_SUM = "_i0 + _i1 if _m0 else _i0"


def role_of(step: Step | None) -> str:
    """Return "conv", "norm" or "activation" for a step that applies such a layer."""
    layer = step and step.module and present(step.module)
    if not isinstance(layer, Layer):
        return ""
    if layer.kind.startswith("nn.Conv"):
        return "conv"
    return "activation" if layer.kind in _ACTIVATIONS else "norm" if re.search(r"Norm(\dd)?$", layer.kind) else ""


def convolutions(member: Member) -> list[str]:
    """Return "grouped", "pointwise" or "spatial" for each convolution in a member."""
    return [
        "grouped" if layer.args["groups"] > 1 else "pointwise" if layer.args["kernel_size"] == 1 else "spatial"
        for layer in weighted_layers(member)
        if layer.kind.startswith("nn.Conv")
    ]


def is_residual(block: Block) -> bool:
    """Whether a block ends in a sum, perhaps with an activation or a normalisation after that."""
    return block.role == "fork" and any(step.text in (SUM, OPTIONAL_SUM) for step in block.steps[-2:])


def is_nameless(block: Block) -> bool:
    """Whether a block that one other class holds is no more than a part of that."""
    if block.role != "fork":
        return block.role == "unit"
    return not is_residual(block) and _of_fork(block)[0] in ("Block", "Attention")


def told_apart(name: str, instances: Sequence[Block]) -> str:
    """Return a longer name for a class whose name another one wants too, if there is anything to say."""
    block = instances[0]
    if block.role != "fork":
        return name
    kept = slice(None) if is_residual(block) else slice(2, None)
    if any(each.inputs[0].shape[kept] != each.outputs[0].shape[kept] for each in instances):
        return f"Down{name}"
    return name


def described(instances: Sequence[Block]) -> tuple[str, str]:
    """Return a name and a docstring for the class of some blocks."""
    block = instances[0]
    if block.role == "unit":
        order = [role_of(step) for step in block.steps]
        parts = [{"conv": "a convolution", "norm": "a normalisation"}.get(each, "an activation") for each in order]
        is_transposed = any("Transpose" in kind for kind in _kinds(block))
        name = f"{'Norm' * (order[0] == 'norm')}{'Deconv' if is_transposed else 'Conv'}Block"
        return name, f"{', '.join(parts[:-1])} and {parts[-1]}.".capitalize()
    if block.role == "body":
        return block.name.title().replace("_", ""), "A part of a loop or of a condition."
    name, summary = _of_fork(block) if block.role == "fork" else _of_run(block)
    own = {re.sub(r"((?<!con)v\d)?\d+$", "", "".join(names.words(each.name)[-1:])) for each in instances}
    is_named = len(own) == 1 < len({each.name for each in instances}) == len(instances)
    if name in ("Block", "Branches", "Head", "Residual") and is_named and re.fullmatch("[a-z]{3,}", word := own.pop()):
        name = name if re.match("stage|layer|conv$|dense$", word) else word.title()
    return name, summary


def _texts(block: Block) -> str:
    return " ".join(step.text for each in within(block) if isinstance(each, Block) for step in each.steps)


def _kinds(block: Block) -> list[str]:
    return [each.kind for each in within(block) if isinstance(each, Layer)]


def _is_attention(block: Block) -> bool:
    return " @ " in _texts(block) and ("softmax" in _texts(block) or "nn.Softmax" in _kinds(block))


def _of_fork(block: Block) -> tuple[str, str]:
    convs, kinds, last = convolutions(block), _kinds(block), block.steps[-1].text
    if _is_attention(block):
        return "Attention", "Attention, added to its input." if is_residual(block) else "Attention."
    if is_residual(block):
        if "grouped" in convs and convs[-1] == "pointwise" and role_of(block.steps[-1]) != "activation":
            return "InvertedResidual", "A depthwise convolution between pointwise ones, and any shortcut."
        if convs[:3] in (["pointwise", "spatial", "pointwise"], ["pointwise", "grouped", "pointwise"]):
            return "Bottleneck", "A residual block that works on fewer channels in its middle."
        if convs[:2] == ["spatial"] * 2 and len(convs) <= 3:
            return "BasicBlock", "A residual block of two convolutions."
        if not convs and kinds.count("nn.Linear") == 2:
            return "FeedForward", "Two dense layers, added to their input."
        adds_input = any(block.inputs[0] in step.inputs for step in block.steps if step.text in (SUM, OPTIONAL_SUM))
        return "Residual", "Adds what it computes to its input." if adds_input else "The sum of two branches."
    if last == "_i0 * _i1" and any("AdaptiveAvgPool" in kind for kind in kinds):
        return "SqueezeExcite", "Scales each channel by a gate that is computed from the channels' means."
    if last.startswith("torch.cat") and block.inputs[0] in block.steps[-1].inputs:
        return "DenseLayer", "Joins new features to its input."
    if _texts(block).count("unroll(") == 2 and "[::-1]" in _texts(block):
        return "Bidirectional", "Runs one cell forwards through a sequence, and another backwards."
    if "torch.cat" in _texts(block):
        return "Branches", "Branches whose results are joined."
    if last.startswith("torch.maximum") and ".chunk(" in _texts(block):
        return "Maxout", "The larger of two halves of the features."
    return "Block", "Branches that start from one input."


def _of_run(block: Block) -> tuple[str, str]:
    if _is_attention(block):
        return "TransformerLayer", "One layer of a transformer."
    if convolutions(block) == ["grouped", "pointwise"]:
        return "SeparableConv", "A depthwise convolution, and then a pointwise one."
    if block.role == "branch":
        return "Head", "One of several branches that have the same layers."
    return "Block", "A series of layers that the model repeats."
