"""Folded and packed weights, kept for as long as the arrays that they came from are unchanged."""

from collections.abc import Hashable, Mapping, Sequence

from torch import Tensor

from relight._core.array import Array
from relight._graph.graph import Node


class Recipe:
    """How to make one layer's prepared weights from some of a graph's inputs."""

    def __init__(self, node: Node, positions: Mapping[Node, int]) -> None:
        assert node.plan is not None
        self.plan = node.plan
        self.positions = tuple(positions[entry.node] for entry in node.inputs)
        # As text it hashes at once. It leaves out the data, so all shapes of a graph share one copy.
        self.key = repr((node.call, node.plan.inputs, self.positions))


class PreparedWeights:
    """The latest result of each recipe."""

    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[object, Sequence[Tensor]]] = {}

    def get(self, recipe: Recipe, inputs: Sequence[Array]) -> Sequence[Tensor]:
        """Return the recipe's result for the values that the inputs hold now."""
        arrays = [inputs[position] for position in recipe.positions]
        # The address tells apart views of one storage.
        stamp = [(array.storage.version, array.tensor.data_ptr()) for array in arrays]
        made = self._made.get(recipe.key)
        if made is not None and made[0] == stamp:
            return made[1]
        tensors: Sequence[Tensor] = recipe.plan.run(*[array.tensor for array in arrays])
        if any(array.storage.exposed for array in arrays):
            self._made.pop(recipe.key, None)
        else:
            self._made[recipe.key] = stamp, tensors
        return tensors
