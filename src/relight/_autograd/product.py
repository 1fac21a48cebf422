"""Vector-Jacobian products of one function at a time, for a front end that keeps its own record of calls."""

from collections.abc import Callable, Sequence

from relight._autograd.walk import ancestry, backpropagate
from relight._core.ops.rules import Pullback
from relight._core.runtime.array import Array
from relight._core.runtime.records import OpRecord, Record
from relight._core.state.modes import state, switched


class VectorJacobian:
    """Maps the gradients of a function's outputs to those of its inputs, any number of times."""

    def __init__(self, leaves: Sequence[Record], outputs: Sequence[Array]) -> None:
        self._leaves, self._sources, self._mode = leaves, [array.source for array in outputs], state.mode

    def __call__(self, outputs: Sequence[Array | None], wanted: Sequence[bool]) -> list[Array | None]:
        """Return the gradients of the wanted inputs. `None` is zero, and a result may be one of `outputs`."""
        seeds = [(source, output) for source, output in zip(self._sources, outputs, strict=False) if source and output]
        steps = ancestry(source for source, _ in seeds)
        for leaf, wants in zip(self._leaves, wanted, strict=True):
            leaf.needed = wants
        # Each step kept enough for all of its inputs, so it can be narrowed to those that are wanted this time.
        for step in reversed(steps):
            if isinstance(step, OpRecord):
                needs = tuple([parent.needed for parent, _ in step.parents])
                step.needed, step.pullback = any(needs), Pullback.of(step.plan, needs)
        with switched(recording=False, **self._mode._asdict()):
            found = dict(backpropagate(steps, seeds))
        return [found.get(leaf) for leaf in self._leaves]


def vjp(
    function: Callable[..., Sequence[Array]], inputs: Sequence[Array], constants: Sequence[Array] = ()
) -> tuple[list[Array], VectorJacobian]:
    """Return `function(*inputs, *constants)` and its derivative. No array's own history is read or changed."""
    leaves = [Record((), (array.spec,), needed=True) for array in inputs]
    operands = [array.detach() for array in (*inputs, *constants)]
    for operand, leaf in zip(operands, leaves, strict=False):
        operand.source = leaf, 0
    with switched(recording=True):
        outputs = function(*operands)
    return [array.detach() for array in outputs], VectorJacobian(leaves, outputs)
