"""Folded and packed weights, kept for as long as the arrays that they came from are unchanged."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from relight._compiler.runtime.templates import Replannable
from relight._core.runtime.array import Array, last_watched_write
from relight._core.runtime.execution import execute
from relight._core.runtime.steps import picker
from relight._graph.graph import Node


class Recipe(Replannable):
    """How to make some prepared weights, from inputs of a graph and from the results of other recipes."""

    planned = "plan", "parts"

    def __init__(self, node: Node, positions: Mapping[Node, int], known: dict[Node, "Recipe"]) -> None:
        assert node.plan is not None
        self.plan, self.node = node.plan, node
        #: For each input: its position among the graph's, or else its recipe and its place among that one's results.
        self.parts: list[int | tuple[Recipe, int]] = []
        leaves: list[int] = []
        #: Whether its results are kept. Those of the steps on the way are not, nor is a table of kept ones.
        self.is_kept = node.plan.call.op.prepares_weights
        for entry in node.inputs:
            if entry.node.is_variable:
                self.parts.append(positions[entry.node])
                leaves.append(positions[entry.node])
            else:
                part = known.get(entry.node) or known.setdefault(entry.node, Recipe(entry.node, positions, known))
                self.parts.append((part, entry.index))
                leaves += part.positions
                self.is_kept &= not part.is_kept
        self.positions: tuple[int, ...] = tuple(dict.fromkeys(leaves))
        # It leaves out the data, so all shapes of a graph share one copy.
        names = [entry.node.name for entry in node.inputs if not entry.node.is_variable]
        self.key = self.is_kept and (node.plan.call.op, *node.plan.call.attrs.values(), tuple(leaves), *names)

    def formula(self) -> tuple[Any, ...]:
        """Return the plans that lead to its inputs. Another shape of the graph's data may give other ones."""
        return tuple(
            [part if isinstance(part, int) else (part[0].plan, part[0].formula(), part[1]) for part in self.parts]
        )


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
        if not recipe.is_kept:
            return self._make(recipe, inputs)
        arrays = [inputs[position] for position in recipe.positions]
        # The address and the spec tell apart views of one storage.
        stamp = recipe.formula(), [(array.storage.version, array.tensor.data_ptr(), array.spec) for array in arrays]
        made = self._made.get(recipe.key)
        if made is not None and made[0] == stamp:
            return made[1]
        for array in arrays:
            array.settle()
        tensors = self._make(recipe, inputs)
        if any(array.may_change_unseen for array in arrays):
            self._made.pop(recipe.key, None)
        else:
            self._made[recipe.key] = stamp, tensors
        return tensors

    def _make(self, recipe: Recipe, inputs: Sequence[Array]) -> Sequence[Tensor]:
        others = dict.fromkeys([part[0] for part in recipe.parts if not isinstance(part, int)])
        results = {other: self._follow(other, inputs) for other in others}
        tensors = [inputs[part].tensor if isinstance(part, int) else results[part[0]][part[1]] for part in recipe.parts]
        found = execute(recipe.plan, tensors, recipe.node)
        return found if recipe.plan.many else [found]
