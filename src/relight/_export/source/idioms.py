"""Layers that MXNet's programs spelt out, and that PyTorch has."""

from typing import Any

from relight._export.source.patterns import match
from relight._export.source.program import ACTIVATION, Block, Code, Layer, Step, makers_of, needed

_TANH = "(1 + torch.tanh(0.7978845608 * (x + 0.044715 * x ** 3)))"
_ERF = "(1 + torch.erf(x / 1.4142135624))"
#: Each pattern, with the layer that it is and that layer's settings. A capital is a number from the pattern.
_IDIOMS: list[tuple[str, str, dict[str, Any]]] = [
    ("x * torch.sigmoid(x)", "nn.SiLU", {}),
    ("x * torch.tanh(F.softplus(x))", "nn.Mish", {}),
    ("F.relu6(x + 3) / 6", "nn.Hardsigmoid", {}),
    ("x * F.hardsigmoid(x)", "nn.Hardswish", {}),
    ("x * F.relu6(x + 3) / 6", "nn.Hardswish", {}),
    (f"x * 0.5 * {_ERF}", "nn.GELU", {}),
    (f"x * (0.5 * {_ERF})", "nn.GELU", {}),
    (f"x * 0.5 * {_TANH}", "nn.GELU", {"approximate": "tanh"}),
    (f"x * (0.5 * {_TANH})", "nn.GELU", {"approximate": "tanh"}),
    ("x.unflatten(1, (G, -1)).transpose(1, 2).flatten(1, 2)", "nn.ChannelShuffle", {"groups": "G"}),
]


def recognise_layers(block: Block) -> None:
    """Replace each idiom by its layer."""
    makers = makers_of(block.steps)
    for at, step in enumerate(block.steps):
        for pattern, kind, settings in _IDIOMS:
            if found := match(pattern, step.outputs[0], makers):
                args = {name: found.get(value, value) for name, value in settings.items()}
                layer = Layer(kind, args) if args else Layer(ACTIVATION, {"activation": Code(kind)})
                layer.name = step.name if not args else ""
                block.steps[at] = makers[step.outputs[0]] = Step.calling(layer, [found["x"]], step.outputs)
                break
    block.steps = needed(block.steps, block.outputs)
