"""Where each weight lies in the written module, and what must be said of it: that it is tied, frozen or scaled."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from relight._export.source import layout
from relight._export.source.classes import Classes
from relight._export.source.program import BUFFER, Block, Container, Layer, Member, Weight

_Path = tuple[str | int, ...]
_MOST_LISTED = 6


class Place(NamedTuple):
    """A weight, and one of the attributes that hold it."""

    path: _Path
    layer: Layer
    weight: Weight

    @property
    def key(self) -> str:
        """Its name in the state dict."""
        return ".".join(map(str, self.path))

    @property
    def is_parameter(self) -> bool:
        """Whether PyTorch trains it unless it is told not to."""
        is_fixed = self.layer.wrapper and self.path[-1] == "weight"
        return not (is_fixed or self.layer.kind == BUFFER or self.path[-1] in ("running_mean", "running_var"))


class State:
    """The weights of a model whose classes have been named."""

    def __init__(self, model: Block, classes: Classes) -> None:
        self._classes, self._modules = classes, list(_walk(model, (), classes))
        self.places = [
            Place((*path, name) if name else path, layer, weight)
            for path, layer in self._modules
            if isinstance(layer, Layer)
            for name, weight in layer.weights.items()
        ]

    def tensors(self) -> dict[str, Tensor]:
        """Return the whole state dict. A tied weight is there under each of its names."""
        found = {}
        for place in self.places:
            found[place.key] = place.weight.tensor.detach().clone(memory_format=torch.contiguous_format)
            if place.path[-1] == "running_var" and "BatchNorm" in place.layer.kind:
                found[place.key.removesuffix("running_var") + "num_batches_tracked"] = torch.tensor(0)
        return found

    def lines(self) -> list[str]:
        """Return the end of the model's `__init__`."""
        found = []
        for comment, statements in ("Tied weights.", list(self._ties())), ("Frozen weights.", self._freezes()):
            found += [f"{layout.INDENT * 2}# {comment}", *statements] * bool(statements)
        return found

    def _ties(self) -> Iterator[str]:
        first: dict[Member | Weight, _Path] = {}
        holders = {place.path[:end] for place in self.places for end in range(len(place.path))}
        things: list[tuple[_Path, Member | Weight]] = [each for each in self._modules if each[0] in holders]
        tied: set[_Path] = set()
        for path, thing in *things, *((place.path, place.weight) for place in self.places):
            if tied.isdisjoint(path[:end] for end in range(len(path))) and first.setdefault(thing, path) != path:
                tied.add(path)
                yield from layout.statement(f"{_expression(path)} = ", _expression(first[thing]), 2)

    def _freezes(self) -> list[str]:
        parameters = [place for place in self.places if place.is_parameter]
        frozen = [place for place in parameters if place.weight.kind != "trained"]
        trained = [place for place in parameters if place.weight.kind == "trained"]
        found = []
        for kind in dict.fromkeys(place.layer.kind for place in frozen if "Norm" in place.layer.kind):
            of_kind = [place for place in frozen if place.layer.kind == kind]
            others = {place.layer.kind for place in trained}
            if len(of_kind) > 2 * _MOST_LISTED and kind not in others:
                frozen = [place for place in frozen if place.layer.kind != kind]
                loop = "for layer in self.modules():", f"if type(layer) is {kind}:", "layer.requires_grad_(False)"
                found += [layout.INDENT * depth + text for depth, text in enumerate(loop, 2)]
        training = {place.path[:end] for place in trained for end in range(len(place.path))}
        # Each is frozen with the largest module that trains nothing.
        paths = (
            next(path[:end] for end in range(1, len(path) + 1) if path[:end] not in training) for path, *_ in frozen
        )
        return found + [
            line
            for path in dict.fromkeys(paths)
            for line in layout.statement("", f"{_expression(path)}.requires_grad_(False)", 2)
        ]

    def notes(self) -> Iterator[str]:
        """Name the multipliers of the learning rate and the weight decay, which belong to PyTorch's optimizer."""
        scaled = defaultdict(list)
        for place in self.places:
            for name, factor in ("lr_mult", place.weight.lr_mult), ("wd_mult", place.weight.wd_mult):
                if factor != 1 and place.is_parameter:
                    scaled[name, factor].append(place.key)
        for (name, factor), keys in scaled.items():
            listed = ", ".join(keys[:_MOST_LISTED]) + f" and {len(keys) - _MOST_LISTED} more" * (
                len(keys) > _MOST_LISTED
            )
            yield f"{name} was {factor:g} for {listed}. Give them a parameter group of their own."


def _walk(member: Member, path: _Path, classes: Classes) -> Iterator[tuple[_Path, Member]]:
    yield path, member
    if isinstance(member, Block | Container):
        keys: Sequence[str | int] = (
            classes[member].attributes if isinstance(member, Block) else range(len(member.members))
        )
        for key, inner in zip(keys, member.members, strict=True):
            yield from _walk(inner, (*path, key), classes)


def _expression(path: _Path) -> str:
    return "self" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
