"""Regions outside compiled graphs: single calls for which ATen makes several passes, and the calls of a gradient."""

from collections.abc import Callable
from typing import Any

from relight._core.ops import registry
from relight._core.ops.call import Call
from relight._core.ops.plan import Plan, plan_for
from relight._core.runtime import traces
from relight._core.state.modes import Mode
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native.elementwise import can_fuse, fits
from relight._kernels.regions import Instruction, Region, formula_of, fused, fused_outputs
from relight._ops.elementwise.activations import leaky_relu, prelu, slope_shape

_TUNED = Mode(tuned=True)
#: A smaller array does not repay the pointers' way through ctypes, nor the tracing of a formula for a new scalar.
_MIN_ELEMENTS, _MIN_ELEMENTS_WITH_SCALAR = 1 << 12, 1 << 17
_PREDICATES = "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor".split()
_OTHERS = """Activation LeakyReLU _backward_gelu _backward_leaky _keep_where_equal _prelu hard_sigmoid logical_not
smooth_l1 softsign where""".split()
_AS_FAST_IN_ATEN = frozenset(["clamp_min", "sigmoid", "tanh"])


def _is_large(call: Call, out: Spec) -> bool:
    return out.size >= (_MIN_ELEMENTS_WITH_SCALAR if "scalar" in call.attrs else _MIN_ELEMENTS)


def _formula(plan: Plan) -> tuple[Instruction, ...]:
    """Return a plan's formula, or nothing if a native region cannot hold it."""
    formula = formula_of(plan) if plan.inputs and has_native_floats(plan.inputs + plan.outputs) else None
    return formula if formula and can_fuse(formula, len(plan.inputs)) else ()


def _pays(call: Call, inputs: list[Spec], outs: list[Spec]) -> bool:
    formula = _formula(Plan(call, tuple(inputs), tuple(outs), Mode(tuned=False))) if _is_large(call, outs[0]) else ()
    return not _AS_FAST_IN_ATEN.issuperset(each.function for each in formula)


def _as_region(call: Call, inputs: list[Spec]) -> Callable[..., Any]:
    run = plan_for(fused.bind(region=Region.of(call, len(inputs))), tuple(inputs), _TUNED).run
    return run if call.op.outputs is None else lambda *tensors: [run(*tensors)]


def _joined(calls: list[traces.LoggedCall], results: list[int]) -> tuple[Plan, list[int]] | None:
    """Make one region of a gradient's calls, if they are all elementwise and large."""
    out, specs = calls[0][0].outputs[0], dict[int, Spec]()
    for plan, reads, _ in calls:
        if not (plan.mode.tuned and plan.outputs == (out,) and _is_large(plan.call, out) and _formula(plan)):
            return None
        specs.update(zip(reads, plan.inputs, strict=True))
    made = [first for _, _, first in calls]
    inputs = [register for register in specs if register not in made]
    number = (inputs + made).index
    steps = tuple([(plan.call, tuple(map(number, reads))) for plan, reads, _ in calls])
    if not fits(region := Region(len(inputs), steps, tuple(map(number, results)))):
        return None
    return plan_for(fused_outputs.bind(region=region), tuple(map(specs.__getitem__, inputs)), _TUNED), inputs


traces.joiners.append(_joined)


@leaky_relu.faster(when=lambda inputs, act_type: act_type == "prelu" and has_native_floats(inputs), staged=True)
def _(data: Spec, gamma: Spec) -> Callable[..., Any]:
    shape = slope_shape(gamma.shape, data.shape)
    run = plan_for(prelu.bind(), (data, gamma._replace(shape=shape)), _TUNED).run
    return lambda data, gamma: [run(data, gamma.reshape(shape))]


for _name in *_OTHERS, *(form.format(name) for name in _PREDICATES for form in ("_{}", "_{}_scalar", "broadcast_{}")):
    registry.get(_name).faster(when=_pays, staged=True)(_as_region)
