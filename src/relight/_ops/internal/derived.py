"""Gradients that PyTorch derives from a plain formula.

This is for pure, smooth, floating-point functions whose rule would be long and is seldom run, such
as the second derivative of a normalisation. It costs a second forward pass and about 30 us.
Never derive through a fused kernel: some return zeros without an error.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.call import Call, numbered_outputs
from relight._core.ops.operator import Op, op
from relight._core.ops.value import Value
from relight._core.types.specs import Slot


def derive_gradient(target: Op, *inputs: str, formula: Callable[..., Any] | None = None, jointly: bool = False) -> None:
    """Give these inputs of `target` a gradient of every order, derived from its plain kernel.

    `formula` stands in for a kernel that PyTorch cannot differentiate. It takes the inputs and the
    attributes, and neither it nor the kernel gets anything that the engine supplies.

    `jointly` derives for several inputs in one pass, which pays if all are usually wanted. None may be variadic.
    """
    if jointly:
        target.gradient(*inputs)(_joint_rule(formula or target.kernel, inputs))
        return
    for name in inputs:
        target.gradient(name)(_rule(formula or target.kernel, name))


def first_gradient(function: Callable[..., Sequence[Tensor]], arguments: Sequence[Value], grad: Value) -> Value:
    """Within a rule, derive the gradient of a function's first argument. The others may be hidden outputs."""
    return _derived(*arguments, grad, function=_Derivative(function, len(arguments), (0,)))[0]


def _rule(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def rule(grads: list[Value], call: Call, inputs: list[Value]) -> Value | list[Value]:
        first, variadic = call.inputs.index(name), call.op.variadic and name == call.inputs[-1]
        positions = tuple(range(first, len(inputs) if variadic else first + 1))
        found = _derived(*inputs, *grads, function=_Derivative(_Formula(function, call), len(inputs), positions))
        return found if variadic else found[0]

    return rule


class Trace:
    """A function's results, and what PyTorch has kept to find the gradients of the arguments at some positions."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], of: Iterable[int]) -> None:
        arguments = list(tensors)
        self._wanted = []
        with torch.enable_grad():
            for position in of:
                tensor = tensors[position] if tensors[position].is_floating_point() else tensors[position].double()
                # A new node for each argument makes these partial derivatives even if a tensor is passed twice.
                # Unlike detach, `data` has a version counter of its own, so live values are read without an error.
                arguments[position] = tensor.clone() if tensor.requires_grad else tensor.data.requires_grad_()
                self._wanted.append(arguments[position])
            self.results = function(*arguments)

    def gradients(self, out_grads: Sequence[Tensor], nested: bool = False, skip: int = 0) -> Sequence[Tensor]:
        """Pull the results' gradients back, for all but the first `skip` arguments.

        With `nested`, what is returned can be differentiated in turn.
        """
        wanted = self._wanted[skip:]
        with torch.enable_grad():
            total = _Seed.apply(out_grads, *self.results[: len(out_grads)])
            if not total.requires_grad:
                return [torch.zeros_like(tensor) for tensor in wanted]
            return torch.autograd.grad(total, wanted, retain_graph=True, create_graph=nested, materialize_grads=True)


class _Seed(torch.autograd.Function):
    """A number whose gradients are `out_grads`. Passing those as grad_outputs would spend a second on sympy."""

    @staticmethod
    def forward(ctx: Any, out_grads: Sequence[Tensor], *results: Tensor) -> Tensor:
        ctx.outputs = out_grads[: len(results)]
        return results[0].new_zeros((), dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.outputs


def _joint_rule(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    def rule(grads: list[Value], call: Call, inputs: list[Value]) -> list[Value | None]:
        present = [name for name in names if name in call.inputs]
        derivative = _Derivative(_Formula(function, call), len(inputs), tuple(map(call.inputs.index, present)))
        found = dict(zip(present, _derived(*inputs, *grads, function=derivative), strict=True))
        return [found.get(name) for name in names]

    return rule


@dataclass(frozen=True)
class _Formula:
    function: Callable[..., Any]
    call: Call

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        if self.call.op.variadic:
            results = self.function(*tensors, **self.call.attrs)
        else:
            results = self.function(**dict(zip(self.call.inputs, tensors, strict=True)), **self.call.attrs)
        return [results] if isinstance(results, Tensor) else results


@dataclass(frozen=True)
class _Derivative:
    """Maps a function's `count` arguments, and then its outputs' gradients, to the gradients of some arguments."""

    function: Callable[..., Sequence[Tensor]]
    count: int
    of: tuple[int, ...]

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        nested = any(tensor.requires_grad for tensor in tensors)
        return Trace(self.function, tensors[: self.count], self.of).gradients(tensors[self.count :], nested)


def _derived_shape(data: list[Slot], outs: list[Slot], function: _Derivative) -> None:
    for out, position in zip(outs, function.of, strict=True):
        out.has_shape(data[position].shape)


def _derived_dtype(data: list[Slot], outs: list[Slot], function: _Derivative) -> None:
    for out, position in zip(outs, function.of, strict=True):
        out.has_dtype(data[position].dtype)


@op(
    "_derived",
    internal=True,
    shape=_derived_shape,
    dtype=_derived_dtype,
    outputs=lambda function: numbered_outputs(len(function.of)),
    widen="always",
    needs_blas=True,
    capturable=False,  # Some of PyTorch's formulas read values, but take another path while they are watched.
)
def _derived(*data: Tensor, function: _Derivative) -> Sequence[Tensor]:
    """Evaluate a derivative."""
    return [tensor.detach() for tensor in function(*data)]


@_derived.gradient("data")
def _(grads: list[Value], data: list[Value], function: _Derivative) -> list[Value | None]:
    floats = tuple(position for position, value in enumerate(data) if value.dtype.is_float)
    found = _derived(*data, *grads, function=_Derivative(function, len(data), floats))
    return [found[floats.index(position)] if position in floats else None for position in range(len(data))]
