"""A region that a native kernel applies to its results while they are still in the cache."""

import array
import ctypes
import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from relight._core.ops.plan import Plan
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.elementwise import Expression, fits, instructions_of
from relight._kernels.native.strides import broadcast_strides, laid_out, strides_in_order
from relight._kernels.regions import Region


class _Start(NamedTuple):
    """The first instructions of a region, as far as a kernel can do them in its registers."""

    length: int = 0
    #: The input that is added.
    residual: int | None = None
    slope: float = 1.0
    low: float = -math.inf
    high: float = math.inf


@lru_cache(1024)
def _start_of(region: Region, are_whole: tuple[bool, ...]) -> _Start:
    """Find a sum with an input that is not broadcast, then a slope, then a clamp. Each must be alone in its input."""
    instructions, start, value, stage = instructions_of(region)[0], _Start(), 0, 0
    reads = Counter(each for line in instructions for each in line.operands if isinstance(each, int))
    for function, operands, _ in instructions:
        values, numbers = ([each for each in operands if type(each) is kind] for kind in (int, float))
        if reads[value] != 1 or value not in values:
            break
        other = int(sum(values)) - value
        if stage < 1 and function == "add" and not numbers and are_whole[other] and reads[other] == 1:
            start, stage = start._replace(residual=other), 1
        elif stage < 2 and function == "leaky_relu" and math.isfinite(numbers[0]):
            start, stage = start._replace(slope=numbers[0]), 2
        elif stage < 3 and function in ("clamp_min", "clamp") and len(values) == 1 and numbers[0] <= numbers[-1]:
            start, stage = start._replace(low=numbers[0], high=[*numbers, math.inf][1]), 3
        else:
            break
        value, start = region.input_count + start.length, start._replace(length=start.length + 1)
    return start if start.length == len(instructions) or fits(region, start.length) else _Start()


class Epilogue:
    """The native form of an epilogue, for an output whose axes lie in some order and make rows of so many columns."""

    def __init__(self, plan: Plan | None, out: Shape, order: Shape, columns: int, in_registers: bool = True) -> None:
        library, start, self.strides = abi.loaded(), _Start(), strides_in_order(out, order)
        self._shape, self._expression = out, None
        #: For each of the region's inputs after the first: whether it is expanded, and the strides that it must have.
        self.layouts: list[tuple[bool, Shape]] = []
        if plan is not None:
            region = plan.call.attrs["region"]
            start = _start_of(region, tuple([spec.shape == out for spec in plan.inputs])) if in_registers else start
            inputs = [self._dense_strides(spec, order) for spec in plan.inputs]
            copied: Sequence[int] = ()
            if start.length < len(instructions_of(region)[0]):
                strides = [
                    broadcast_strides(spec.shape, each, len(out))
                    for spec, each in zip(plan.inputs, inputs, strict=True)
                ]
                self._expression = Expression(region, out, order, strides, start.length, columns)
                copied = self._expression.copied
            self.layouts = [(at in copied, self.strides if at in copied else each) for at, each in enumerate(inputs)][
                1:
            ]
        #: The position of the residual among those.
        self.residual = start.residual and start.residual - 1
        self.struct = library.Epilogue(
            activation=library.Activation(low=start.low, high=start.high, slope=start.slope),
            expression=self._expression and ctypes.pointer(self._expression.struct),
            first_row=0,
        )

    def _dense_strides(self, spec: Spec, order: Shape) -> Shape:
        missing = len(order) - spec.ndim
        return strides_in_order(spec.shape, [axis - missing for axis in order if axis >= missing])

    def arranged(self, position: int, operand: Tensor) -> Tensor:
        """Return an operand as the kernel must find it."""
        is_expanded, strides = self.layouts[position]
        return laid_out(operand.expand(self._shape) if is_expanded else operand, strides)

    def prepare(
        self, inputs: Sequence[Any], operands: Sequence[Tensor], into: Tensor | None
    ) -> tuple[Any, Tensor, Any]:
        """Return the kernel's `operands`, its output, and what must stay alive while it runs on `inputs`.

        The output is the residual, if that may be overwritten.
        """
        if not operands:
            return None, inputs[0].new_empty_strided(self._shape, self.strides), None
        arranged = [self.arranged(at, operand) for at, operand in enumerate(operands)]
        residual = None if self.residual is None else arranged[self.residual]
        if into is not None and into is residual and id(into) not in map(id, inputs):
            out = into
        else:
            out = inputs[0].new_empty_strided(self._shape, self.strides)
        table = array.array("Q", [0 if residual is None else address(residual), *map(address, arranged)])
        return table.buffer_info()[0], out, (table, arranged)
