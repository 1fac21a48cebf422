"""The names and the form in which a graph's values are handed to monitor callbacks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mxnet.base import NDArrayHandle
from mxnet.ndarray.ndarray import NDArray
from relight._engine import Array, Monitor, Node, switched

# Users match these names with patterns. MXNet calls a lone input "input0", except for these operators.
_NAME_THEIR_INPUT = frozenset(
    "Dropout L2Normalization LRN LeakyReLU MakeLoss Pad Pooling SequenceLast SequenceMask SequenceReverse "
    "SliceChannel SwapAxis log_softmax one_hot repeat reverse softmax squeeze tile".split()
)


class Reporter(Monitor):
    """Calls `callback(name, array)` for each output and gradient of a graph, and `with_inputs` for each input."""

    def __init__(self, callback: Callable[[bytes, Any], Any], with_inputs: bool) -> None:
        super().__init__()
        self._callback, self._with_inputs = callback, with_inputs

    def before(self, node: Node, inputs: Sequence[Array]) -> None:
        """Report a node's inputs. A variable is reported under its own name too."""
        if self._with_inputs:
            for name, entry, array in zip(input_names(node), node.inputs, inputs, strict=True):
                if entry.node.is_variable:
                    self._report(entry.name, array)
                self._report(name, array)

    def after(self, node: Node, outputs: Sequence[Array]) -> None:
        """Report a node's outputs."""
        for entry, array in zip(node.outputs, outputs, strict=True):
            self._report(entry.name, array)

    def pulled(self, node: Node, gradients: Sequence[Any]) -> None:
        """Report the gradients of a node's inputs, by position. Auxiliary states have none."""
        assert node.call is not None
        states = node.call.state_positions()
        gradients = [gradient for position, gradient in enumerate(gradients) if position not in states]
        for position, gradient in enumerate(gradients):
            if gradient is not None:
                self._report(f"{node.name}_backward_output{position if len(gradients) > 1 else ''}", gradient)

    def _report(self, name: str, array: Array) -> None:
        with switched():  # Whatever the callback switches must not reach the rest of the pass.
            self._callback(name.encode(), for_callback(array))


def input_names(node: Node) -> list[str]:
    """Return the name under which each of a node's inputs is reported."""
    assert node.call is not None
    op, count = node.call.op, len(node.inputs)
    if op.variadic and len(op.inputs) == 1 and op.name != "Custom":
        names: Sequence[str] = [f"arg{position}" for position in range(count)]
    else:
        names = ["input0"] if count == 1 and op.name not in _NAME_THEIR_INPUT else node.call.input_names(count)
    return [f"{node.name}_{name}" for name in names]


def for_callback(array: Array) -> NDArray:
    """Return a read-only array that also passes for the C pointer which MXNet gave to callbacks.

    So `NDArray(ctypes.cast(array, NDArrayHandle))` goes on working, for as long as the array is alive.
    """
    view = NDArray(array.detach(), writable=False)
    kind: Any = type(view)
    view.__class__ = _castable(kind)
    return view


@functools.cache
def _castable(kind: type[NDArray]) -> type[NDArray]:
    return type(kind.__name__, (kind,), {"__slots__": (), "_as_parameter_": property(NDArrayHandle._standing_for)})
