"""Operators whose gradient is, on purpose, not the derivative of what they compute."""

from torch import Tensor

from relight._core.ops import registry
from relight._core.ops.attributes import Scalar
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types.errors import ArgumentError
from relight._core.types.specs import Slot, same_shape
from relight._ops.internal.casts import passes_through, reshaped
from relight._ops.nn.common import all_same_float, check_min_ndim


def _straight_through(name: str) -> Op:
    base = registry.get(name)
    doc = f"{base.doc} The gradient passes straight through."
    defined = Op(f"_contrib_{name}_ste", base.kernel, doc=doc, elementwise=True)
    defined.gradient("data")(passes_through)
    return defined


round_ste, sign_ste = _straight_through("round"), _straight_through("sign")


@op("_contrib_gradientmultiplier")
def gradient_multiplier(data: Tensor, *, scalar: Scalar = 1, is_int: bool = True) -> Tensor:
    """Return `data`, and multiply the gradient that flows back by `scalar`. A negative one reverses it."""
    return data


gradient_multiplier.gradient("data")(lambda grad, scalar: grad * scalar)


def _sparseness_shape(
    data: Slot, moving_avg: Slot, outs: list[Slot], sparseness_target: float, momentum: float
) -> None:
    if not (0 <= sparseness_target <= 1 and 0 <= momentum <= 1):
        raise ArgumentError(f"sparseness_target and momentum must be in [0, 1], not {sparseness_target}, {momentum}.")
    same_shape(data, outs[0])
    check_min_ndim(data, 2)
    for slot in moving_avg, outs[1]:
        slot.has_shape(data.shape[1:2])


@op(
    "IdentityAttachKLSparseReg",
    shape=_sparseness_shape,
    dtype=all_same_float,
    outputs=("output", "average"),
    visible=1,
    state=["moving_avg"],
    updates_when=lambda training: training,
    keeps_statistics=True,
    initializers={"moving_avg": '["zero", {}]'},
    no_gradient=["moving_avg"],
    widen="always",
)
def sparseness_penalty(
    data: Tensor,
    moving_avg: Tensor,
    *,
    sparseness_target: float = 0.1,
    penalty: float = 0.001,
    momentum: float = 0.9,
    training: bool,
) -> list[Tensor]:
    """Return `data`, the output of a sigmoid, and add to its gradient a pull towards sparse activity.

    The pull is `penalty` times the slope of the Kullback-Leibler divergence between `sparseness_target` and
    the moving average of each unit on axis 1. Training updates that average.
    """
    average = data.mean([0, *range(2, data.ndim)]).lerp(moving_avg.to(data.dtype), momentum)
    if training:
        moving_avg.copy_(average)
    return [data, average]


@sparseness_penalty.gradient("data")
def _(grad: Value, average: Value, sparseness_target: float, penalty: float) -> Value:
    slope = (1 - sparseness_target) / (1 - average) - sparseness_target / average
    return grad + reshaped(penalty * slope, average.shape + (1,) * (grad.ndim - 2))
