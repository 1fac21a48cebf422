"""Regions on a CPU, as expressions that native/nn/elementwise.h interprets."""

import array
import ctypes
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.types.dtypes import DType, float32
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats, has_native_floats_or_bytes
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.library import Library
from relight._kernels.native.strides import axis_order, broadcast_strides, laid_out, strides_in_order
from relight._kernels.regions import Instruction, Region, fused, fused_outputs
from relight._ops.quantized.canonical import BYTES, saturate

_PREDICATES = frozenset("eq ne lt le gt ge logical_and logical_or logical_xor".split())


def _simplified(instructions: Sequence[Instruction], count: int) -> tuple[list[Instruction], list[int]]:
    """Spell small powers as products, and keep truth as 0 or 1. Also return the new number of each value."""
    numbers, result = list(range(count)), list[Instruction]()

    def add(function: str, *operands: int | float) -> int:
        result.append(Instruction(function, operands, torch.float32))
        return count + len(result) - 1

    for function, given, dtype in instructions:
        x, *rest = operands = [numbers[each] if isinstance(each, int) else each for each in given]
        if function == "pow" and isinstance(rest[0], float) and rest[0] in (2, 3):
            value = add("mul", x, x) if rest[0] == 2 else add("mul", add("mul", x, x), x)
        elif function == "_to_copy" and isinstance(x, int) and x >= count:
            value = x
        else:
            value = add(function, *operands)
        numbers.append(add("ne", value, 0.0) if dtype is torch.bool and function not in _PREDICATES else value)
    return result, numbers


@lru_cache(1024)
def can_fuse(formula: tuple[Instruction, ...], count: int) -> bool:
    """Whether there is an instruction for all that a formula of `count` inputs does."""
    if any(math.isnan(operand) for each in formula for operand in each.operands):
        return False  # ATen's clamp makes all NaN if a bound is, which is not worth a test for each element.
    find = abi.loaded().relight_find_function
    return all(find(each.function.encode()) for each in _simplified(formula, count)[0])


@lru_cache(1024)
def instructions_of(region: Region) -> tuple[tuple[Instruction, ...], tuple[int, ...]]:
    """Return a region's native instructions, and the numbers of its outputs."""
    instructions, outputs = region.instructions(float32)
    simple, numbers = _simplified(instructions, region.input_count)
    return tuple(simple), tuple(numbers[each] for each in outputs)


def _paired(library: Library, region: Region, start: int) -> dict[int, tuple[int, tuple[int | float, ...]]]:
    """Return the native function and the operands of each instruction from `start` on, by the number of its value.

    Two instructions become one where the library has a loop for both, and only the second reads the first's value.
    """
    (instructions, outputs), first = instructions_of(region), region.input_count + start
    reads = Counter([*outputs, *(each for line in instructions for each in line.operands if isinstance(each, int))])
    lines: dict[int, tuple[int, tuple[int | float, ...]]] = {}
    single = None
    for number, (function, operands, _) in enumerate(instructions[start:], first):
        places = [at for at, each in enumerate(operands) if isinstance(each, int) and each == number - 1]
        follows = single and reads[number - 1] == 1 and places and (places[0] == 0 or function == "mul")
        if single and follows and (both := library.relight_find_pair(single.encode(), function.encode())):
            own = lines.pop(number - 1)[1]
            lines[number], single = (both, (own[0], own[-1], *operands[: places[0]], *operands[places[0] + 1 :])), None
        else:
            lines[number], single = (library.relight_find_function(function.encode()), operands), function
    return lines


@lru_cache(1024)
def _assembled(library: Library, region: Region, start: int) -> dict[str, Any] | None:
    """Return the fields of an `Expression` that no shape changes, or `None` if it would be too large.

    The first `start` instructions have been done, and their result has taken the place of the first input.
    """
    outputs, count, lines = instructions_of(region)[1], region.input_count, _paired(library, region, start)
    constants = [each for _, operands in lines.values() for each in operands if isinstance(each, float)]
    first_constant = count + len(outputs)
    places = {number: number for number in range(count)} | ({count + start - 1: 0} if start else {})
    last_reads = {each: number for number, (_, operands) in lines.items() for each in operands if isinstance(each, int)}
    table, free, temporaries, numbers = [], list[int](), 0, iter(range(first_constant, first_constant + len(constants)))
    for number, (function, operands) in lines.items():
        read = [places[each] if isinstance(each, int) else next(numbers) for each in operands]
        ended = {each for each in operands if isinstance(each, int) and last_reads[each] == number}
        free += [places[each] for each in ended if places[each] >= first_constant]
        if number not in outputs and not free:
            free, temporaries = [first_constant + len(constants) + temporaries], temporaries + 1
        places[number] = count + outputs.index(number) if number in outputs else free.pop()
        table.append(
            library.Instruction(function=function, places=(places[number], *read, *read[:1] * (4 - len(read))))
        )
    is_whole = len(set(outputs)) == len(outputs) and (len(outputs) > 1 or outputs[0] == max(lines, default=-1))
    if not (is_whole and library.relight_fits(count, len(outputs), len(constants), temporaries)):
        return None
    kept = (library.Instruction * len(table))(*table), (ctypes.c_float * len(constants))(*constants)
    sizes = {"instruction_count": len(table), "constant_count": len(constants), "temporaries": temporaries}
    return {"kept": kept, "inputs": count, "outputs": len(outputs), **sizes}


def fits(region: Region, start: int = 0) -> bool:
    """Whether the interpreter has room for a region's values."""
    return _assembled(abi.loaded(), region, start) is not None


class Expression:
    """A region, for inputs and outputs that lie in certain ways.

    The interpreter knows three axes: images, rows and columns. Neighbouring axes along which every input moves evenly
    count as one. An input that would need a fourth is first copied to the outputs' layout.
    """

    def __init__(
        self,
        region: Region,
        shape: Shape,
        order: Shape,
        inputs: Sequence[Shape],
        dtypes: Sequence[DType],
        start: int = 0,
        columns: int = 0,
    ) -> None:
        """`order` is that of the outputs' axes in memory, and `inputs` are strides, which are 0 where they broadcast.

        `dtypes` are the inputs' and then the outputs'. A kernel that evaluates it as an epilogue says how many
        `columns` its output has.
        """
        library, self.strides = abi.loaded(), strides_in_order(shape, order)
        axes = [axis for axis in order if shape[axis] > 1]
        # The number of elements within each axis at which some input changes its pace.
        breaks = [
            {self.strides[a] for a, b in itertools.pairwise(axes) if each[a] != each[b] * shape[b]} for each in inputs
        ]
        every, size = sorted(set().union(*breaks)), math.prod(shape)
        columns = columns or (every[0] if every else size)
        image = next((each for each in every if each > columns), size)
        steps = {self.strides[axis]: axis for axis in axes}
        table = []
        #: The positions of the inputs that must be copied.
        self.copied = []
        for at, strides in enumerate(inputs):
            paces = [strides[steps[within]] if within in steps else 0 for within in (image, columns, 1)]
            if (
                breaks[at] - {image, columns}
                or (paces[2] > 1 and columns > 1)
                or (columns < size and columns not in steps)
            ):
                self.copied.append(at)
                paces = [image, columns, 1]
            table.append(library.Strides(image=paces[0], row=paces[1], column=paces[2] if columns > 1 else 1))
        fields = dict(_assembled(library, region, start) or {})
        self._kept = instructions, constants = fields.pop("kept")
        self.rows = size // columns
        self.struct = library.Expression(
            instructions=instructions,
            constants=ctypes.addressof(constants),
            image_rows=image // columns,
            columns=columns,
            strides=(library.Strides * len(table))(*table),
            elements=tuple(map(abi.element_of, dtypes)),
            **fields,
        )


def _region_kernel(region: Region, specs: Sequence[Spec], many: bool) -> Callable[..., Any]:
    """`specs` are those of the inputs and then of the outputs."""
    evaluate, expressions = abi.loaded().relight_evaluate, dict[Any, Expression]()
    shape, dtypes = specs[-1].shape, [spec.dtype for spec in specs]
    expected = [dtype.torch for dtype in dtypes]
    made = expected[region.input_count :]

    def describe(tensors: Sequence[Tensor]) -> Expression:
        inputs = [broadcast_strides(tensor.shape, tensor.stride(), len(shape)) for tensor in tensors]
        whole = [each for each in inputs if all(step or size == 1 for step, size in zip(each, shape, strict=True))]
        orders = Counter(map(axis_order, whole)).most_common(1)  # The outputs lie as most of the inputs do.
        return Expression(region, shape, orders[0][0] if orders else tuple(range(len(shape))), inputs, dtypes)

    def kernel(*tensors: Tensor, into: Tensor | None = None) -> Any:
        key = tuple(map(Tensor.stride, tensors))
        expression = expressions.get(key) or expressions.setdefault(key, describe(tensors))
        strides, inputs = expression.strides, list(tensors)
        for at in expression.copied:
            inputs[at] = laid_out(inputs[at].expand(shape), strides)
        if into is not None and into.stride() == strides:
            outputs = [into]
        else:
            outputs = [tensors[0].new_empty_strided(shape, strides, dtype=dtype) for dtype in made]
        arrays = array.array("Q", map(address, inputs + outputs, expected))
        evaluate(expression.struct, arrays.buffer_info()[0], expression.rows, torch.get_num_threads())
        return outputs if many else outputs[0]

    return (lambda *tensors: kernel(*tensors)) if many else kernel


@fused.faster(when=lambda inputs, region: has_native_floats_or_bytes(inputs) and fits(region), staged=True)
@fused_outputs.faster(when=lambda inputs, region: has_native_floats_or_bytes(inputs) and fits(region), staged=True)
def _(call: Call, region: Region, inputs: list[Spec], outs: list[Spec]) -> Callable[..., Any]:
    return _region_kernel(region, [*inputs, *outs], many=call.op is fused_outputs)


@saturate.faster(when=lambda data, out: has_native_floats([data]) and out.dtype in BYTES, staged=True)
def _(call: Call, data: Spec, out: Spec) -> Callable[..., Any]:
    run = _region_kernel(Region.of(call, 1), [data, out], many=False)
    return lambda data: run(data)
