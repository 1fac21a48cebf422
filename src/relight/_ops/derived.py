"""Gradients that PyTorch derives from a plain formula.

This is for pure, smooth, floating-point functions whose rule would be long and is seldom run, such
as the second derivative of a normalisation. It costs a second forward pass and about 30 us.
Never derive through a fused kernel: some return zeros without an error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from relight._core.call import Call, numbered_outputs
from relight._core.operator import Op, op
from relight._core.specs import Slot
from relight._core.value import Value


def derive_gradient(target: Op, *inputs: str, formula: Callable[..., Any] | None = None) -> None:
    """Give these inputs of `target` a gradient of every order, derived from its plain kernel.

    `formula` stands in for a kernel that PyTorch cannot differentiate. It takes the inputs and the
    attributes, and neither it nor the kernel gets anything that the engine supplies.
    """
    for name in inputs:
        target.gradient(name)(_rule(formula or target.kernel, name))


def _rule(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def rule(grads: list[Value], call: Call, inputs: list[Value]) -> Value | list[Value]:
        first, variadic = call.inputs.index(name), call.op.variadic and name == call.inputs[-1]
        positions = tuple(range(first, len(inputs) if variadic else first + 1))
        found = _derived(*inputs, *grads, function=_Derivative(_Formula(function, call), len(inputs), positions))
        return found if variadic else found[0]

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
        arguments = list(tensors[: self.count])
        with torch.enable_grad():
            for position in self.of:
                # A new node for each argument makes these partial derivatives even if a tensor is passed twice.
                tensor = (
                    arguments[position] if arguments[position].is_floating_point() else arguments[position].double()
                )
                arguments[position] = tensor.clone() if tensor.requires_grad else tensor.detach().requires_grad_()
            # Passing the gradients as grad_outputs would import sympy, which takes a second.
            pairs = zip(self.function(*arguments), tensors[self.count :], strict=False)
            total = torch.stack([(result * grad).sum() for result, grad in pairs]).sum()
            wanted = [arguments[position] for position in self.of]
            if not total.requires_grad:
                return [torch.zeros_like(tensor) for tensor in wanted]
            return torch.autograd.grad(total, wanted, create_graph=nested, materialize_grads=True)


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
)
def _derived(*data: Tensor, function: _Derivative) -> Sequence[Tensor]:
    """Evaluate a derivative."""
    return [tensor.detach() for tensor in function(*data)]


@_derived.gradient("data")
def _(grads: list[Value], data: list[Value], function: _Derivative) -> list[Value | None]:
    floats = tuple(position for position, value in enumerate(data) if value.dtype.is_float)
    found = _derived(*data, *grads, function=_Derivative(function, len(data), floats))
    return [found[floats.index(position)] if position in floats else None for position in range(len(data))]
