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
from relight._core.types.dtypes import DType, float32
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
    #: The input that is added, and what it is first multiplied by.
    residual: int | None = None
    scale: float = 1.0
    slope: float = 1.0
    low: float = -math.inf
    high: float = math.inf


@lru_cache(1024)
def _start_of(region: Region, addable: tuple[bool, ...], is_integer: bool) -> _Start:
    """Find a sum with an addable input, then a slope, then a clamp. Each must be alone in its input.

    The kernel of an integer layer can also scale what it adds, and rounds as it stores.
    """
    instructions, start, value, stage = instructions_of(region)[0], _Start(), 0, 0
    reads = Counter(each for line in instructions for each in line.operands if isinstance(each, int))
    addends = {at: (at, 1.0) for at, can_be in enumerate(addable) if can_be and at and reads[at] == 1}
    scaled = set[int]()  # Products that are yet to be added.
    for number, (function, operands, _) in enumerate(instructions, region.input_count):
        values, numbers = ([each for each in operands if type(each) is kind] for kind in (int, float))
        if (
            is_integer
            and function == "mul"
            and numbers
            and values[0] in addends
            and values[0] < len(addable)
            and not (stage or scaled)
        ):
            addends[number], scaled = (int(values[0]), numbers[0]), {number}
            continue
        other = int(sum(values)) - value
        if reads[value] != 1 or value not in values or (scaled and (function, {other}) != ("add", scaled)):
            break
        if stage < 1 and function == "add" and not numbers and other in addends and reads[other] == 1:
            start, stage, scaled = start._replace(residual=addends[other][0], scale=addends[other][1]), 1, set()
        elif stage < 2 and function == "leaky_relu" and math.isfinite(numbers[0]):
            start, stage = start._replace(slope=numbers[0]), 2
        elif stage < 3 and function in ("clamp_min", "clamp") and len(values) == 1 and numbers[0] <= numbers[-1]:
            start, stage = start._replace(low=numbers[0], high=[*numbers, math.inf][1]), 3
        elif not (is_integer and function == "saturate" and _ends_in_bytes(region, number)):
            break
        value, start = number, start._replace(length=number + 1 - region.input_count)
    return start if start.length == len(instructions) or fits(region, start.length) else _Start()


def _ends_in_bytes(region: Region, number: int) -> bool:
    """Whether the value of a native instruction is the output, and that has 8 bits."""
    return instructions_of(region)[1] == (number,) and region.dtype_of(region.outputs[0], float32) is not float32


class Epilogue:
    """The native form of an epilogue, for an output whose axes lie in some order and make rows of so many columns."""

    def __init__(
        self,
        plan: Plan | None,
        out: Shape,
        order: Shape,
        columns: int,
        in_registers: bool = True,
        data: DType = float32,
    ) -> None:
        """`data` is the dtype that the kernel reads. One that does nothing `in_registers` only moves that."""
        library, start, self.strides = abi.loaded(), _Start(), strides_in_order(out, order)
        self._shape, self._expression = out, None
        #: For each of the region's inputs after the first: whether it is expanded, and the strides that it must have.
        self.layouts: list[tuple[bool, Shape]] = []
        dtypes = [spec.dtype for spec in plan.inputs + plan.outputs] if plan else [float32 if in_registers else data]
        self.data, self._operand_dtypes = data, [dtype.torch for dtype in dtypes[1:-1]]
        #: That of the output.
        self.dtype = dtypes[-1].torch
        if plan is not None:
            region, is_integer = plan.call.attrs["region"], data is not float32
            addable = tuple([spec.shape == out and (is_integer or spec.dtype is float32) for spec in plan.inputs])
            start = _start_of(region, addable, is_integer) if in_registers else start
            inputs = [self._dense_strides(spec, order) for spec in plan.inputs]
            copied: Sequence[int] = ()
            if start.length < len(instructions_of(region)[0]):
                strides = [
                    broadcast_strides(spec.shape, each, len(out))
                    for spec, each in zip(plan.inputs, inputs, strict=True)
                ]
                self._expression = Expression(region, out, order, strides, dtypes, start.length, columns)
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
            output_element=abi.element_of(dtypes[-1]),
            residual_element=abi.element_of(dtypes[start.residual or 0]),
            residual_scale=start.scale,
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
            return None, inputs[0].new_empty_strided(self._shape, self.strides, dtype=self.dtype), None
        arranged = [self.arranged(at, operand) for at, operand in enumerate(operands)]
        residual = None if self.residual is None else arranged[self.residual]
        if into is not None and into is residual and id(into) not in map(id, inputs):
            out = into
        else:
            out = inputs[0].new_empty_strided(self._shape, self.strides, dtype=self.dtype)
        pointers = list(map(address, arranged, self._operand_dtypes))
        table = array.array("Q", [0 if self.residual is None else pointers[self.residual], *pointers])
        return table.buffer_info()[0], out, (table, arranged)
