"""How the gradient rule of an elementwise operator meets sparse arrays.

A rule is several operators, and most of those make a sparse array dense: `cos(data)` does, though
`grad * cos(data)` is as sparse as `grad`. So the engine makes the whole rule one operator, whose
sparse kernel runs it on stored values alone. The rules themselves know nothing of storage.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.operator import Op, op
from relight._core.ops.plan import convert
from relight._core.ops.rules import BoundRule
from relight._core.ops.value import Value
from relight._core.types import dtypes
from relight._core.types.specs import Slot, Spec, same_shape
from relight._ops.internal.casts import first_input_dtype
from relight._ops.internal.derived import derive_gradient


class _Elements(Value):
    """A bare tensor, to which operators apply their plain kernels. Plans would not last: its size keeps changing."""

    __slots__ = ("spec", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.spec = tensor, Spec(tuple(tensor.shape), dtypes.BY_TORCH[tensor.dtype])

    def apply(self, call: Call, inputs: Sequence["_Elements"]) -> list["_Elements"]:
        result = call.op.kernel(*[value.tensor for value in inputs], **call.attrs)
        return [_Elements(convert(result, self.tensor.dtype))]


def _out_grad_shape(operands: list[Slot], out: Slot) -> None:
    same_shape(operands[0], out)


@op("_backward_elementwise", internal=True, shape=_out_grad_shape, dtype=first_input_dtype, widen="always")
def elementwise_backward(*operands: Tensor, rule: BoundRule) -> Tensor:
    """Apply a rule to the output gradient, which is followed by the values that the rule reads."""
    found = rule.evaluate(*map(_Elements, operands))
    return found.tensor if isinstance(found, _Elements) else torch.zeros_like(operands[0])


derive_gradient(elementwise_backward, "operands")


def _scaled(data: Tensor, factor: Tensor) -> Tensor:
    """Multiply `data` by a factor that broadcasts to its shape."""
    return data * factor


# Unlike `*`, these keep a sparse storage type. The first stores what `data` does, and the second the rows of `factor`.
scaled, scaled_rows = (
    Op(name, _scaled, internal=True, shape=lambda data, out: same_shape(data, out), elementwise=True, fresh=True)
    for name in ("_scaled", "_scaled_rows")
)
for _op in scaled, scaled_rows:
    _op.gradient("data")(lambda grad, factor: grad * factor)
    _op.gradient("factor")(lambda grad, data: grad * data)
