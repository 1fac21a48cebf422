"""The vector-Jacobian product of a function of arrays, on a tape of its own."""

from collections.abc import Callable, Sequence

from relight._autograd.walk import ancestry, backpropagate
from relight._core.runtime import dispatch
from relight._core.runtime.array import Array
from relight._core.runtime.records import Record
from relight._core.state.modes import switched


class Backward:
    """Maps the gradients of a function's outputs to those of its inputs. It holds what the function's calls kept."""

    def __init__(self, starts: Sequence[Record], outputs: Sequence[Array]) -> None:
        self._starts, self._ends = starts, dispatch.sources_of(outputs)[0]

    def __call__(self, output_grads: Sequence[Array | None], last: bool = False) -> list[Array | None]:
        """`None` is zero, and a result may be one of `output_grads`. The `last` call frees memory as it goes."""
        found = self.reached(output_grads, last)
        return [found.get(position) for position in range(len(self._starts))]

    def reached(self, output_grads: Sequence[Array | None], last: bool = False) -> dict[int, Array | None]:
        """Return the gradients by position, for just the wanted inputs on which the given outputs depend."""
        seeds = [(end, grad) for end, grad in zip(self._ends, output_grads, strict=True) if grad is not None]
        found = backpropagate(ancestry(end for end, _ in seeds), seeds, last)
        return {position: found[start] for position, start in enumerate(self._starts) if start in found}


def vjp(
    function: Callable[[list[Array]], Sequence[Array]], inputs: Sequence[Array], wanted: Sequence[bool]
) -> tuple[list[Array], Backward]:
    """Return `function(inputs)`, and its backward pass for the wanted inputs. No array's own history is touched."""
    starts = [Record((), (array.spec,), wants) for array, wants in zip(inputs, wanted, strict=True)]
    marked = [Array(a.tensor, a.spec, (start, 0), a.storage) for a, start in zip(inputs, starts, strict=True)]
    with switched(recording=True):
        outputs = list(function(marked))
    return outputs, Backward(starts, outputs)
