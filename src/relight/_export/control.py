"""Loops and branches that values decide, as the operators that torch.export has for them.

PyTorch's public wrappers of these read their bodies' bytecode, which cannot follow an interpreter of graphs. The
operators themselves just call a body under the tracer. A body gets every tensor as an argument, and returns new ones.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.scan import scan_op
from torch._higher_order_ops.while_loop import while_loop_op

from relight._graph.control import Body, ControlCall, Foreach, Loop, WhileLoop
from relight._graph.graph import Graph
from relight._ops._boxes import overlaps

_Tensors = Sequence[Tensor]
_Run = Callable[[_Tensors], list[Tensor]]


def lowered(call: ControlCall, evaluate: Callable[[Graph, _Tensors], list[Tensor]], inputs: _Tensors) -> list[Tensor]:
    """Return the outputs of `foreach`, `while_loop` or `cond`."""

    def run(body: Body, tensors: _Tensors) -> list[Tensor]:
        return _new(evaluate(body.graph, [tensors[at] for at in body.reads]))

    bodies = [partial(run, body) for body in call.bodies]
    if isinstance(call, Foreach):
        return _foreach(call, bodies[0], _new(inputs))
    if isinstance(call, WhileLoop):
        return _while_loop(call, bodies[0], bodies[1], _new(inputs))
    then, otherwise = (lambda *tensors: tuple(bodies[1](tensors))), (lambda *tensors: tuple(bodies[2](tensors)))
    return list(cond_op(_holds(bodies[0], inputs), then, otherwise, tuple(_new(inputs))))


def _foreach(call: Foreach, body: _Run, inputs: list[Tensor]) -> list[Tensor]:
    sliced, count = call.sliced, len(call.carried)
    data = [each if each.ndim > 1 else each[:, None] for each in inputs[:sliced]]

    def step(counter: Tensor, *tensors: Tensor) -> list[Tensor]:  # The counter is there since a scan needs a state.
        results = body([*tensors[count : count + sliced], *tensors[:count], *tensors[count + sliced :]])
        return [counter + 1, *results[call.stacked :], *results[: call.stacked]]

    states = [torch.zeros(1, dtype=torch.int64), *inputs[sliced : sliced + count]]
    _, *results = scan_op(step, states, data, tuple(inputs[sliced + count :]))
    return [*results[count:], *results[:count]]


def _while_loop(call: WhileLoop, condition: _Run, body: _Run, inputs: list[Tensor]) -> list[Tensor]:
    limit, stacked = call.attrs["max_iterations"], call.stacked
    others = [at for at in range(len(inputs)) if at not in call.carried]
    in_order = partial(_in_order, call, others)

    def goes_on(number: Tensor, *tensors: Tensor) -> Tensor:
        return (number < limit).reshape(()) & _holds(condition, in_order(tensors[stacked:]))

    def step(number: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = body(in_order(tensors[stacked:]))
        stacks = [stack.index_put((number,), row[None]) for stack, row in zip(tensors[:stacked], results, strict=False)]
        return number + 1, *stacks, *results[stacked:]

    # This step is traced only for its shapes.
    blank = [torch.zeros(limit, *row.shape, dtype=row.dtype) for row in body(inputs)[:stacked]] if stacked else []
    carried = torch.zeros(1, dtype=torch.int64), *blank, *(inputs[at] for at in call.carried)
    return list(while_loop_op(goes_on, step, carried, tuple(inputs[at] for at in others))[1:])


def _in_order(call: Loop, others: Sequence[int], tensors: _Tensors) -> list[Tensor]:
    placed = dict(zip([*call.carried, *others], tensors, strict=True))
    return [placed[at] for at in range(len(placed))]


def _holds(condition: _Run, inputs: _Tensors) -> Tensor:
    return condition(inputs)[0].reshape(()).bool()


def _new(tensors: _Tensors) -> list[Tensor]:
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]


def _suppress(boxes: Tensor, classes: Tensor, valid: Tensor, threshold: float, limit: int) -> Tensor:
    """Do what `_boxes.suppress` does: keep each image's best open box, close those that it beats, and repeat.

    ONNX's NonMaxSuppression would take a box with swapped corners for a real one, and ATen has no such operator.
    """

    def any_open(is_open: Tensor, *_: Tensor) -> Tensor:
        return is_open.sum() > 0

    def settle(is_open: Tensor, kept: Tensor, boxes: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        best = is_open.argmax(1, keepdim=True)
        chosen = (torch.arange(is_open.shape[1]) == best).int() * is_open
        beats = overlaps(boxes.gather(1, best[..., None].expand(-1, -1, 4)), boxes) > threshold
        return (is_open - chosen) * (~(beats & (classes.gather(1, best) == classes))).int(), kept + chosen

    start = valid.int().contiguous(), torch.zeros(valid.shape, dtype=torch.int32)
    kept = while_loop_op(any_open, settle, start, tuple(_new([boxes, classes])))[1]
    return (kept > 0) & (kept.cumsum(1) <= limit)


#: What kernels are given in place of the derived values of these names.
SUBSTITUTES = {"suppress": _suppress}
