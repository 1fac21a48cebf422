"""Folded and packed weights, kept for as long as the arrays that they came from are unchanged."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from relight._compiler.runtime.templates import Replannable
from relight._core.runtime.array import Array, last_watched_write
from relight._core.runtime.execution import execute
from relight._core.runtime.steps import picker
from relight._graph.graph import Node


class Recipe(Replannable):
    """How to make some prepared weights, from inputs of a graph or else from the results of other recipes."""

    planned = "plan", "parts"

    def __init__(self, node: Node, positions: Mapping[Node, int]) -> None:
        assert node.plan is not None
        self.plan, self.node = node.plan, node
        recipes = {each: Recipe(each, positions) for each in {entry.node for entry in node.inputs} if each.plan}
        self.parts = [(recipes[entry.node], entry.index) for entry in node.inputs if recipes]
        own = [each.positions for each in recipes.values()] or [tuple([positions[x.node] for x in node.inputs])]
        self.positions: tuple[int, ...] = tuple(itertools.chain(*own))
        # It leaves out the data, so all shapes of a graph share one copy.
        self.key = None if recipes else (node.plan.call.op, *node.plan.call.attrs.values(), self.positions)


class _Latest(NamedTuple):
    """What the last call was given, and what it got."""

    recipes: Sequence[Recipe]
    #: Picks `arrays` from a call's inputs.
    pick: Callable[[Sequence[Array]], Sequence[Array]]
    arrays: Sequence[Array]
    last_write: int
    tensors: list[Tensor]


class PreparedWeights:
    """The latest result of each recipe."""

    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[object, Sequence[Tensor]]] = {}
        self._latest: _Latest | None = None

    def get(self, recipes: Sequence[Recipe], inputs: Sequence[Array]) -> list[Tensor]:
        """Return the results of the recipes, one after another, for the values that the inputs hold now."""
        latest = self._latest
        # Kernels have emptied the caches since the last call, so the usual case reads as few objects as it can.
        same = latest is not None and latest.recipes is recipes and latest.arrays == latest.pick(inputs)
        if latest and same and latest.last_write == last_watched_write():
            return latest.tensors
        self._latest = None
        pick = picker([at for recipe in recipes for at in recipe.positions])
        arrays = pick(inputs)
        for array in arrays:
            array.storage.watched = True
        last_write = last_watched_write()
        tensors = [tensor for recipe in recipes for tensor in self._follow(recipe, inputs)]
        if not any(array.may_change_unseen for array in arrays):
            self._latest = _Latest(recipes, pick, arrays, last_write, tensors)
        return tensors

    def _follow(self, recipe: Recipe, inputs: Sequence[Array]) -> Sequence[Tensor]:
        if recipe.parts:
            results = {part: self._follow(part, inputs) for part in dict(recipe.parts)}
            return execute(recipe.plan, [results[part][index] for part, index in recipe.parts], recipe.node)
        arrays = [inputs[position] for position in recipe.positions]
        # The address and the spec tell apart views of one storage.
        stamp = [(array.storage.version, array.tensor.data_ptr(), array.spec) for array in arrays]
        made = self._made.get(recipe.key)
        if made is not None and made[0] == stamp:
            return made[1]
        for array in arrays:
            array.settle()
        tensors: Sequence[Tensor] = execute(recipe.plan, [array.tensor for array in arrays], recipe.node)
        if any(array.may_change_unseen for array in arrays):
            self._made.pop(recipe.key, None)
        else:
            self._made[recipe.key] = stamp, tensors
        return tensors
