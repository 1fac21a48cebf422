"""Operators that are written in other operators. One function is both the plain kernel and the lowering."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.operator import Op
from relight._core.ops.plan import plan_for
from relight._core.ops.rules import filled
from relight._core.ops.value import Value
from relight._core.state.modes import Mode
from relight._core.types.dtypes import BY_TORCH, float32
from relight._core.types.specs import Spec
from relight._ops.internal.casts import reshaped, stop_gradient

#: A value, or a number if it is known while a graph is compiled.
Number = Value | float
_PLAIN = Mode(tuned=False)


class _Computed(Value):
    """A tensor inside a plain kernel. Operators run on it at once."""

    __slots__ = ("spec", "tensor")

    def __init__(self, tensor: Tensor, spec: Spec) -> None:
        self.tensor, self.spec = tensor, spec

    def apply(self, call: Call, inputs: Sequence["_Computed"]) -> list["_Computed"]:
        plan = plan_for(call, tuple([each.spec for each in inputs]), _PLAIN)
        results = plan.run(*[each.tensor for each in inputs])
        return list(map(_Computed, results if plan.many else [results], plan.outputs))[: call.visible]


def composite(name: str, like: Op | None = None, **properties: Any) -> Callable[[Callable[..., Any]], Op]:
    """Define an operator without a gradient from a function of `Value`s, which returns a list of `Number`s.

    The function's signature is the schema, as a kernel's is. After the `*` it may also name `call`, and `result` for
    the first output's spec. The operator has the attributes of `like` too.
    """

    def define(formula: Callable[..., Sequence[Number]]) -> Op:
        own = inspect.signature(formula).parameters
        keywords = [key for key, each in own.items() if each.kind is each.KEYWORD_ONLY]

        def evaluate(inputs: Sequence[Value], call: Call, result: Spec) -> list[Any]:
            scope = call.attrs | {"call": call, "result": result}
            settings = {key: scope[key] for key in keywords}
            if call.op.variadic:
                first, *others = formula(*inputs, **settings)
            else:
                named = dict.fromkeys(call.op.inputs) | dict(zip(call.inputs, inputs, strict=True))
                first, *others = formula(**named, **settings)
            assert isinstance(first, Value)
            single = result._replace(shape=(1,), dtype=float32)
            rest = [each if isinstance(each, Value) else filled(first, single, each) for each in others]
            return [reshaped(first, result.shape), *rest]

        @functools.wraps(formula)
        def kernel(*tensors: Tensor, call: Call, result: Spec, **named: Any) -> Any:
            tensors = tensors or tuple([named[key] for key in call.inputs])
            specs = [Spec(tuple(each.shape), BY_TORCH[each.dtype], result.device) for each in tensors]
            found = [each.tensor for each in evaluate(list(map(_Computed, tensors, specs)), call, result)]
            return found[0] if call.op.outputs is None else found

        parameters = {key: each for key, each in own.items() if each.kind is not each.KEYWORD_ONLY}
        if like is not None:
            borrowed = inspect.signature(like.kernel).parameters
            parameters |= {key: borrowed[key] for key in like.attributes}
        parameters |= {key: own[key] for key in keywords}
        parameters |= {key: inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in ("call", "result")}
        kernel.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        operator = Op(name, kernel, derived={"call": lambda call: call}, no_gradient=True, **properties)

        @operator.lowers
        def _(inputs: list[Value], call: Call, out: Spec) -> list[Value]:
            return [each if each.number is not None else stop_gradient(each) for each in evaluate(inputs, call, out)]

        return operator

    return define


def call_like(operator: Op, call: Call) -> Call:
    """Return the call of an operator with those of a call's attributes that it has."""
    return operator.bind(**{key: value for key, value in call.attrs.items() if key in operator.attributes})
