"""Several elementwise calls as one kernel, which PyTorch's jiterator compiles with NVRTC.

The source is put together from the table in `formulas` alone. Numbers are arguments of the kernel, so a new shape or
scalar compiles nothing, and no text from a file can become code.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.cuda import jiterator

from relight._core.ops.call import numbered_outputs
from relight._core.ops.operator import op
from relight._core.ops.plan import Plan
from relight._core.types.specs import Slot, Spec
from relight._kernels.cuda.formulas import formula_of

#: The jiterator takes up to this many inputs, and as many outputs.
MAX_TENSORS = 8

#: Half precision is computed in float32. Rounding after each step gives what the steps give one by one.
_ROUNDING = {torch.float16: "T(at::Half({}))", torch.bfloat16: "T(at::BFloat16({}))", torch.bool: "({}) != 0"}


@dataclass(frozen=True)
class Region:
    """Calls that have formulas, and outputs of one spec. Values are numbered: the inputs, and then each call's."""

    #: Each call's plan, and the values that it reads.
    calls: tuple[tuple[Plan, tuple[int, ...]], ...]
    outputs: tuple[int, ...]


def _region_shape(outs: list[Slot], region: Region) -> None:
    for out in outs:
        out.has_shape(region.calls[0][0].outputs[0].shape)


@op(
    "_elementwise_region",
    internal=True,
    shape=_region_shape,
    outputs=lambda region: numbered_outputs(len(region.outputs)),
    exact_dtypes=True,
    fresh=True,
)
def run_region(*data: Tensor, region: Region) -> list[Tensor]:
    """Make a region's calls one by one."""
    values = list(data)
    for plan, reads in region.calls:
        result = plan.run(*[values[number] for number in reads])
        values.append(result[0] if plan.many else result)
    return [values[number] for number in region.outputs]


def source_of(region: Region, count: int) -> tuple[str, dict[str, float]]:
    """Return a C++ function of `count` inputs, some constants and references to the outputs. Also the constants."""
    product = "__dmul_rn" if region.calls[0][0].outputs[0].dtype.torch is torch.float64 else "__fmul_rn"
    inputs = [f"x{number}" for number in range(count)]
    values, lines, constants = list(inputs), list[str](), dict[str, float]()
    for plan, reads in region.calls:
        own = [values[number] for number in reads]
        for expression, operands, dtype in formula_of(plan) or ():
            names = {}
            for key, operand in operands.items():
                names[key] = own[operand] if isinstance(operand, int) else f"c{len(constants)}"
                if not isinstance(operand, int):
                    constants[names[key]] = operand
            own.append(f"v{len(lines)}")
            value = _ROUNDING.get(dtype, "{}").format(f"T({expression.format(mul=product, **names)})")
            lines.append(f"T {own[-1]} = {value};")
        values.append(own[-1])
    lines += [f"y{at} = {values[number]};" for at, number in enumerate(region.outputs)]
    parameters = [f"T {name}" for name in (*inputs, *constants)] + [f"T& y{at}" for at in range(len(region.outputs))]
    return f"template <typename T> void region({', '.join(parameters)}) {{ {' '.join(lines)} }}", constants


@cache
def _can_compile(device: torch.device) -> bool:
    """NVRTC may be missing, or too old for the card."""
    try:
        twice = jiterator._create_jit_fn("template <typename T> T twice(T x) { return x + x; }")
        twice(torch.ones(1, device=device))
    except (AssertionError, AttributeError, RuntimeError):
        return False
    return True


@run_region.faster(when=lambda out: out.device.is_gpu and _can_compile(out.device.to_torch()), staged=True)
def _(data: list[Spec], region: Region) -> Callable[..., Sequence[Tensor]]:
    source, constants = source_of(region, len(data))
    function: Any = jiterator._create_multi_output_jit_fn(source, len(region.outputs), **constants)

    def kernel(*tensors: Tensor) -> Sequence[Tensor]:
        results = function(*tensors)
        return [results] if isinstance(results, Tensor) else results

    return kernel
