"""Gradient rules, and what has to be kept for them.

A rule is a hook that returns the gradient of the inputs it was registered for: a value for one
input, a tuple for several, a list for a variadic one, and `None` for zero. Besides the usual names
it may ask for `grad`, the gradient of the first output, or `grads`, those of all visible outputs,
and for `needed`, the names of the inputs whose gradients will be used. Its condition may ask for that too.

Whatever inputs and outputs it names are kept from the forward pass, except that a parameter
annotated `Spec` or `list[Spec]` gets only the description. The engine supplies zeros for unused
outputs, and sums and casts each result to its input's shape and dtype. A rule that asks for no
gradient belongs to a loss layer, and runs even if none arrives.

The rule of an `elementwise` operator sees only dense values; see `relight._ops.internal.elementwise_gradients`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from relight._core.ops import registry
from relight._core.ops.hooks import ask, names_of
from relight._core.ops.value import AnyValue, Value
from relight._core.system.caching import cached_property
from relight._core.types.errors import UnsupportedError
from relight._core.types.specs import Spec

if TYPE_CHECKING:
    from relight._core.ops.plan import Plan

Gradients = list[Value | None]
#: What the rules read, by position among the inputs followed by the outputs.
Kept = Mapping[int, Value] | Sequence[Value]


@dataclass(eq=False)
class Rule:
    """The gradient of some inputs of an operator. Most are never used, so the signature is read on demand."""

    inputs: Sequence[str]
    function: Callable[..., Any]
    when: Callable[..., bool] | bool
    rename: Mapping[str, str]

    @cached_property
    def wants(self) -> dict[str, str]:
        """The name in the operator's scope that each of the function's parameters stands for."""
        return {name: self.rename.get(name, name) for name in names_of(self.function)}

    @cached_property
    def spec_only(self) -> set[str]:
        """The parameters that get a description in place of a value."""
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name for p in parameters if p.annotation in (Spec, list[Spec], Spec | None)}


class _Place(int):
    """A position among the inputs, followed by the outputs."""


class BoundRule:
    """A rule with its attributes and specs filled in, so that only values are left to pass."""

    def __init__(self, rule: Rule, plan: "Plan", places: Mapping[str, Any], needed: set[str]) -> None:
        self.rule = rule
        self.targets = [places[name] for name in rule.inputs]
        self.constants: dict[str, Any] = {}
        self.values: dict[str, _Place | list[_Place]] = {}
        for parameter, name in rule.wants.items():
            if name in ("grad", "grads"):
                continue
            if parameter not in rule.spec_only and _flatten(places.get(name)):
                self.values[parameter] = places[name]
            else:
                self.constants[parameter] = needed if name == "needed" else plan.scope[name]
        self.grad_specs = plan.outputs[: plan.call.visible if "grads" in rule.wants else "grad" in rule.wants]
        self._is_elementwise = plan.call.op.elementwise and bool(self.values)
        specs = plan.inputs + plan.outputs
        self._reads_sparse = any(specs[p].stype != "default" for each in self.values.values() for p in _flatten(each))

    def evaluate(self, grad: Value, *values: Value) -> Value | None:
        """Apply an elementwise operator's rule to an output gradient, and to stand-ins for the values that it reads."""
        return self.rule.function(grad=grad, **dict(zip(self.values, values, strict=True)), **self.constants)

    def __call__(self, grads: Gradients, kept: Kept, results: Gradients) -> None:
        arguments = dict(self.constants)
        if self.grad_specs:
            given = [grad for grad in grads[: len(self.grad_specs)] if grad is not None]
            if not given:
                return
            if "grad" in self.rule.wants:
                arguments["grad"] = given[0]
            else:
                pairs = zip(grads, self.grad_specs, strict=False)
                arguments["grads"] = [filled(given[0], spec, 0) if grad is None else grad for grad, spec in pairs]
        for name, place in self.values.items():
            arguments[name] = [kept[each] for each in place] if isinstance(place, list) else kept[place]
        if self._is_elementwise and (self._reads_sparse or given[0].spec.stype != "default"):
            found = registry.get("_backward_elementwise")(given[0], *map(arguments.get, self.values), rule=self)
        else:
            found = self.rule.function(**arguments)
        for target, gradient in zip(self.targets, found if len(self.targets) > 1 else [found], strict=True):
            if isinstance(target, list):
                for each, part in zip(target, gradient, strict=True):
                    results[each] = part
            elif target is not None:
                results[target] = gradient


class Pullback:
    """Maps the gradients of a plan's outputs to those of its wanted inputs."""

    def __init__(self, plan: "Plan", wanted: Sequence[bool]) -> None:
        call, count = plan.call, len(plan.inputs)
        order = [_Place(place) for place in range(count + len(plan.outputs))]
        places = call.scope(order[:count], order[count:], plan.mode)
        needed = {name for name in call.inputs if any(wanted[place] for place in _flatten(places[name]))}
        scope = plan.scope | {"needed": needed}
        rules = [rule for rule in call.op.rules if needed.intersection(rule.inputs) and ask(rule.when, scope)]
        constant = call.inputs if call.op.no_gradient is True else call.op.no_gradient

        self.plan, self._wanted = plan, wanted
        self._rules = [BoundRule(rule, plan, places, needed) for rule in rules]
        self._lacking = needed.difference(constant, *(rule.inputs for rule in rules))
        #: The positions, among inputs followed by outputs, of the values that the rules read, and of the rest.
        self.keeps = sorted(
            {int(p) for rule in self._rules for places in rule.values.values() for p in _flatten(places)}
        )
        self.drops = sorted(set(range(len(order))).difference(self.keeps))
        #: The cache of `relight._core.runtime.traces`.
        self.traces: dict[tuple[Any, ...], Any] = {}

    @staticmethod
    def of(plan: "Plan", wanted: tuple[bool, ...]) -> "Pullback":
        """Return the plan's pullback, which is made only once."""
        pullback: Pullback | None = plan.pullbacks.get(wanted)
        if pullback is None:
            pullback = plan.pullbacks[wanted] = Pullback(plan, wanted)
        return pullback

    def __call__(self, grads: Gradients, kept: Kept) -> Gradients:
        if self._lacking and any(grad is not None for grad in grads):
            raise UnsupportedError(f"{self.plan.call.op.name} has no gradient for {', '.join(sorted(self._lacking))}.")
        results: Gradients = [None] * len(self._wanted)
        for rule in self._rules:
            rule(grads, kept, results)
        return [
            self._stored(conform(gradient, spec), spec) if wanted and gradient is not None else None
            for gradient, spec, wanted in zip(results, self.plan.inputs, self._wanted, strict=True)
        ]

    def _stored(self, gradient: Value, spec: Spec) -> Value:
        """Make a gradient dense where MXNet's is. That of a sparse input, which may be huge, only drops its zeros."""
        stype, op = gradient.spec.stype, self.plan.call.op
        if stype == "default" or op.internal or not op.registered or op.sparse_gradient == "always":
            return gradient
        if op.sparse_gradient == "like_input" and stype == spec.stype:
            return gradient
        if spec.stype == "default":
            return registry.get("cast_storage")(gradient, stype="default")
        return registry.get("_backward_as_dense")(gradient)


def conform(gradient: AnyValue, spec: Spec) -> AnyValue:
    """Give a gradient the shape, dtype and device of the array that it belongs to. Any storage will do."""
    if gradient.spec != spec:
        if gradient.shape != spec.shape:
            gradient = registry.get("_sum_to")(gradient, shape=spec.shape)
        if gradient.dtype is not spec.dtype:
            gradient = registry.get("Cast")(gradient, dtype=spec.dtype)
        if gradient.spec.device.computing != (device := spec.device.computing):
            gradient = registry.get("_to_device")(gradient, ctx=device)
    return gradient


def filled(kind: AnyValue, spec: Spec, number: float) -> AnyValue:
    """Return a constant that fits `spec`: an array if `kind` is one, and a graph entry otherwise."""
    stype = spec.stype if number == 0 else "default"
    call = registry.get("_constant").bind(
        shape=spec.shape, dtype=spec.dtype, ctx=spec.device.computing, stype=stype, value=number
    )
    return kind.apply(call, [])[0]


def _flatten(found: Any) -> list[_Place]:
    """Return the places in something that a hook may ask for; attributes hold none."""
    return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, _Place)]
