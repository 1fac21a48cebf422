"""Loops and branches that values decide, as the operators that torch.export has for them.

PyTorch's public wrappers of these read their bodies' bytecode, which cannot follow an interpreter of graphs. The
operators themselves just call a body under the tracer. A body gets every tensor as an argument, and returns new ones.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.scan import scan_op
from torch._higher_order_ops.while_loop import while_loop_op

from relight._graph.control import Body, ControlCall, Foreach, Loop, WhileLoop
from relight._graph.graph import Graph

_Tensors = Sequence[Tensor]
_Run = Callable[[_Tensors], list[Tensor]]


def lowered(call: ControlCall, evaluate: Callable[[Graph, _Tensors], list[Tensor]], inputs: _Tensors) -> list[Tensor]:
    """Return the outputs of `foreach`, `while_loop` or `cond`."""

    def read(body: Body, tensors: _Tensors) -> list[Tensor]:
        return evaluate(body.graph, [tensors[at] for at in body.reads])

    def run(body: Body, tensors: _Tensors) -> list[Tensor]:
        return copies(read(body, tensors))

    bodies = [partial(run, body) for body in call.bodies]
    if isinstance(call, Foreach):
        return _foreach(call, partial(read, call.bodies[0]), inputs)
    if isinstance(call, WhileLoop):
        return _while_loop(call, bodies[0], bodies[1], copies(inputs))
    condition, then, otherwise = bodies
    return list(cond_op(_holds(condition, inputs), _as_branch(then), _as_branch(otherwise), tuple(copies(inputs))))


def scan(
    step: Callable[[_Tensors, _Tensors, _Tensors], list[Tensor]], data: _Tensors, states: _Tensors, others: _Tensors
) -> list[Tensor]:
    """Return stacks and then last states. `step(rows, states, others)` returns a row of each and then new states."""
    count, sliced = len(states), len(data)

    def body(counter: Tensor, *tensors: Tensor) -> list[Tensor]:  # The counter is there since a scan needs a state.
        results = copies(step(tensors[count : count + sliced], tensors[:count], tensors[count + sliced :]))
        stacked = len(results) - count
        return [counter + 1, *results[stacked:], *results[:stacked]]

    first = [torch.zeros(1, dtype=torch.int64), *copies(states)]
    _, *results = scan_op(body, first, copies(data), tuple(copies(others)))
    return [*results[count:], *results[:count]]


def _foreach(call: Foreach, body: _Run, inputs: _Tensors) -> list[Tensor]:
    end = call.sliced + len(call.carried)
    data = [each if each.ndim > 1 else each[:, None] for each in inputs[: call.sliced]]
    states, others = inputs[call.sliced : end], inputs[end:]
    return scan(lambda rows, states, others: body([*rows, *states, *others]), data, states, others)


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
    carried: Any = torch.zeros(1, dtype=torch.int64), *blank, *(inputs[at] for at in call.carried)
    return list(while_loop_op(goes_on, step, carried, tuple(inputs[at] for at in others))[1:])


def _in_order(call: Loop, others: Sequence[int], tensors: _Tensors) -> list[Tensor]:
    placed = dict(zip([*call.carried, *others], tensors, strict=True))
    return [placed[at] for at in range(len(placed))]


def _as_branch(body: _Run) -> Callable[..., tuple[Tensor, ...]]:
    return lambda *tensors: tuple(body(tensors))


def _holds(condition: _Run, inputs: _Tensors) -> Tensor:
    return condition(inputs)[0].reshape(()).bool()


def copies(tensors: _Tensors) -> list[Tensor]:
    """Return contiguous tensors that share no memory, as the operands and results of these operators must be."""
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
