"""Single elementwise calls for which ATen makes several passes, or is slow, as regions of one call."""

from collections.abc import Callable
from typing import Any

from relight._core.ops import registry
from relight._core.ops.call import Call
from relight._core.ops.plan import Plan, plan_for
from relight._core.state.modes import Mode
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native.elementwise import can_fuse
from relight._kernels.regions import Region, formula_of, fused
from relight._ops.elementwise.activations import leaky_relu, prelu, slope_shape

_TUNED = Mode(tuned=True)
#: A smaller array does not repay the pointers' way through ctypes, nor the tracing of a formula for a new scalar.
_MIN_ELEMENTS, _MIN_ELEMENTS_WITH_SCALAR = 1 << 12, 1 << 17
_PREDICATES = "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor".split()
_OTHERS = """Activation LeakyReLU _backward_gelu _backward_leaky _keep_where_equal _prelu hard_sigmoid logical_not
smooth_l1 softsign where""".split()
_AS_FAST_IN_ATEN = frozenset(["clamp_min", "sigmoid", "tanh"])


def _pays(call: Call, inputs: list[Spec], outs: list[Spec]) -> bool:
    least = _MIN_ELEMENTS_WITH_SCALAR if "scalar" in call.attrs else _MIN_ELEMENTS
    if outs[0].size < least or not has_native_floats(inputs + outs):
        return False
    formula = formula_of(Plan(call, tuple(inputs), tuple(outs), Mode(tuned=False)))
    is_known = formula is not None and can_fuse(formula, len(inputs))
    return is_known and not _AS_FAST_IN_ATEN.issuperset(each.function for each in formula or ())


def _as_region(call: Call, inputs: list[Spec]) -> Callable[..., Any]:
    run = plan_for(fused.bind(region=Region.of(call, len(inputs))), tuple(inputs), _TUNED).run
    return run if call.op.outputs is None else lambda *tensors: [run(*tensors)]


@leaky_relu.faster(when=lambda inputs, act_type: act_type == "prelu" and has_native_floats(inputs), staged=True)
def _(data: Spec, gamma: Spec) -> Callable[..., Any]:
    shape = slope_shape(gamma.shape, data.shape)
    run = plan_for(prelu.bind(), (data, gamma._replace(shape=shape)), _TUNED).run
    return lambda data, gamma: [run(data, gamma.reshape(shape))]


for _name in *_OTHERS, *(form.format(name) for name in _PREDICATES for form in ("_{}", "_{}_scalar", "broadcast_{}")):
    registry.get(_name).faster(when=_pays, staged=True)(_as_region)
