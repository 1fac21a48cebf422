"""Regions: groups of elementwise calls that run as one kernel, and the instructions that such a kernel is made from.

No operator is defined a second time for this. Its plain kernel runs once on single elements, and the ATen calls that it
makes are its *formula*. Each back end has a table of ATen's functions; a call that needs another stays unfused.
On a CPU a region may also hold *conversions* between float32 and 8-bit integers, which it computes as floats.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.ops.call import Call, numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.plan import Plan, plan_for
from relight._core.state.modes import Mode
from relight._core.system import nested
from relight._core.system.aten_calls import AtenWatcher
from relight._core.types.devices import Device
from relight._core.types.dtypes import BY_TORCH, DType, float32
from relight._core.types.shapes import broadcast_shapes
from relight._core.types.sizes import Size
from relight._core.types.specs import Slot, Spec
from relight._ops.internal.casts import cast
from relight._ops.quantized.canonical import BYTES, limits_of, saturate

_PLAIN = Mode(tuned=False)
_MAX_OPERANDS = 3


class Instruction(NamedTuple):
    """One ATen call. An operand is the number of an earlier value if it is an `int`, and otherwise a constant."""

    function: str
    operands: tuple[int | float, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Region:
    """Calls that have formulas, and outputs of one shape. Values are numbered: the inputs, and then each call's."""

    input_count: int
    #: Each call, and the values that it reads.
    calls: tuple[tuple[Call, tuple[int, ...]], ...]
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, call: Call, count: int) -> "Region":
        """Return the region that is one call of `count` inputs."""
        return cls(count, ((call, tuple(range(count))),), (count,))

    def instructions(self, dtype: DType) -> tuple[list[Instruction], list[int]]:
        """Return all its formulas as one, and the numbers of the outputs in that."""
        values, joined = list(range(self.input_count)), list[Instruction]()
        for call, reads in self.calls:
            own = [values[number] for number in reads]
            is_idle = call.op is cast and len(values) not in self.outputs
            for function, operands, result in () if is_idle else _formula(call, dtype, len(reads)):
                joined.append(
                    Instruction(function, tuple(own[x] if isinstance(x, int) else x for x in operands), result)
                )
                own.append(self.input_count + len(joined) - 1)
            values.append(own[-1])
        return joined, [values[number] for number in self.outputs]

    def dtype_of(self, number: int, floats: DType) -> DType:
        """Return the dtype of a call's value."""
        call = self.calls[number - self.input_count][0]
        return call.attrs["dtype"] if call.op is saturate else floats


def is_conversion(plan: Plan) -> bool:
    """Whether a plan widens 8-bit integers to float32, or rounds float32 to such."""
    if plan.call.op not in (cast, saturate) or not plan.is_dense:
        return False
    narrow, wide = (plan.inputs[0].dtype, plan.outputs[0].dtype)[:: 1 if plan.call.op is cast else -1]
    return narrow in BYTES and wide is float32


def _formula(call: Call, dtype: DType, count: int) -> Sequence[Instruction]:
    if call.op is saturate:
        return [Instruction("saturate", (0, *map(float, limits_of(call.attrs["dtype"]))), torch.float32)]
    if call.op is cast:
        return [Instruction("_to_copy", (0,), torch.float32)]
    return _traced(call, dtype, (1,) * count) or ()


def _region_dtype(data: list[Slot], outs: list[Slot], region: Region) -> None:
    floats = next((slot.dtype for slot in data if slot.dtype.is_float), float32)
    for out, number in zip(outs, region.outputs, strict=True):
        out.has_dtype(region.dtype_of(number, floats))


def _region_shape(data: list[Slot], outs: list[Slot]) -> None:
    for out in outs:
        out.has_shape(reduce(broadcast_shapes, [slot.shape for slot in data]))


_REGION: dict[str, Any] = {
    "internal": True,
    "shape": _region_shape,
    "dtype": _region_dtype,
    "exact_dtypes": True,
    "fresh": True,
}


@op("_fused_outputs", outputs=lambda region: numbered_outputs(len(region.outputs)), **_REGION)
def fused_outputs(*data: Tensor, region: Region, result: Spec) -> list[Tensor]:
    """Make a region's calls one by one."""
    values = list(data)
    for call, reads in region.calls:
        plan = _planned(call, [values[number] for number in reads], result.device)
        found = plan.run(*[values[number] for number in reads])
        values.append(found[0] if plan.many else found)
    return [values[number] for number in region.outputs]


@op("_fused", **_REGION)
def fused(*data: Tensor, region: Region, result: Spec, into: Tensor | None = None) -> Tensor:
    """Do that for a region that has one output."""
    return fused_outputs.kernel(*data, region=region, result=result)[0]


def _planned(call: Call, inputs: Sequence[Tensor], device: Device) -> Plan:
    return plan_for(call, tuple([Spec(tuple(each.shape), BY_TORCH[each.dtype], device) for each in inputs]), _PLAIN)


def formula_of(plan: Plan) -> tuple[Instruction, ...] | None:
    """Return a plan's formula, if it has one and its operands are dense arrays of one floating-point dtype.

    The values are numbered from the inputs on, and the last is the result.
    """
    call, dtype = plan.call, plan.outputs[0].dtype
    if not (call.op.fusible and plan.is_dense and plan.is_pure and len(plan.outputs) == 1 and dtype.is_float):
        return None
    if Size in map(type, call.attrs.values()) or any(spec.dtype is not dtype for spec in plan.inputs):
        return None
    return _traced(call, dtype, tuple([spec.ndim for spec in plan.inputs]))


@lru_cache(1024)
def _traced(call: Call, dtype: DType, ranks: tuple[int, ...]) -> tuple[Instruction, ...] | None:
    plan = plan_for(call, tuple(Spec((1,) * rank, dtype) for rank in ranks), _PLAIN)
    run, samples = plan.run, [torch.ones(spec.shape, dtype=dtype.torch, device="cpu") for spec in plan.inputs]
    with _Tracer(samples) as tracer:
        result = run(*samples)[0] if plan.many else run(*samples)
    is_whole = tracer.is_complete and tracer.instructions and tracer.values[-1] is result
    return tuple(tracer.instructions) if is_whole else None


class _Tracer(AtenWatcher):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        #: A tensor that was changed in place is here again, under its new number.
        self.values = list(inputs)
        self.instructions: list[Instruction] = []
        self.is_complete = True
        self._dtypes = {torch.bool, inputs[0].dtype, torch.promote_types(inputs[0].dtype, torch.float32)}

    def saw(self, function: Any, arguments: dict[str, Any], result: Any) -> None:
        if all(self._number(each) is None for each in nested.leaves(arguments, Tensor)):
            return  # It makes a constant.
        instruction = self._translate(function, arguments, result)
        if instruction is None:
            self.is_complete = False
        else:
            self.instructions.append(instruction)
            self.values.append(result)

    def _translate(self, function: Any, arguments: dict[str, Any], result: Any) -> Instruction | None:
        name = function.overloadpacket.__name__.removesuffix("_")
        parameters = function._schema.arguments
        values = [arguments.get(each.name, each.default_value) for each in parameters]
        count = min(_MAX_OPERANDS, sum(not each.kwarg_only for each in parameters))
        if not (isinstance(result, Tensor) and result.dtype in self._dtypes):
            return None
        if not all(isinstance(value, Tensor | int | float) for value in values[:count]):
            return None
        others = zip(parameters[count:], values[count:], strict=True)
        if name != "_to_copy" and any(value not in (each.default_value, False) for each, value in others):
            return None
        # A comparison rounds its constant to the array's dtype. Arithmetic does not.
        compared = next(each.dtype for each in nested.leaves(values, Tensor) if self._number(each) is not None)
        rounding = compared if result.dtype is torch.bool and compared.is_floating_point else torch.float64
        return Instruction(name, tuple([self._operand(value, rounding) for value in values[:count]]), result.dtype)

    def _operand(self, value: Any, rounding: torch.dtype) -> int | float:
        number = self._number(value)
        return float(torch.scalar_tensor(float(value), dtype=torch.float64).to(rounding)) if number is None else number

    def _number(self, value: Any) -> int | None:
        return next((at for at in reversed(range(len(self.values))) if self.values[at] is value), None)
