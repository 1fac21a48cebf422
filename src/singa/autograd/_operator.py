"""Operators: the steps of a recorded computation."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import singa.autograd
from relight._engine import Array, MXNetError, ShapeError, Spec, VectorJacobian, conform, shares_memory, vjp
from relight._engine.operators import broadcast, copy, reshaped
from singa._checks import require
from singa._formulas.elementwise import Formula, full_like
from singa._tracing import Rehearsal, current
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import arrays_of, constant, engine_mode, with_own_outputs
from singa.tensor import Tensor

#: A gradient for each input or output. `None` is zero.
Gradients = list[Array | None]
_numbers, _clock = itertools.count(), itertools.count()


def is_training() -> bool:
    """Whether dropout and batch normalisation should act as in training. They never do in `Model.compile`."""
    return bool(singa.autograd.training) and not isinstance(current.observer, Rehearsal)


def fitted(gradient: Any, spec: Spec, role: str) -> Array:
    """Return a gradient, which may be a number, in the shape and dtype of the tensor that it belongs to."""
    gradient = gradient.data if isinstance(gradient, Tensor) else gradient
    with engine_mode():
        if not isinstance(gradient, Raw):
            return full_like(Array.empty(spec), float(gradient))  # type: ignore[return-value]
        array: Any = gradient._array
        if array.spec.size not in (1, spec.size):
            raise ShapeError(f"{role} has shape {array.shape}, but its tensor has shape {spec.shape}.")
        array = (
            reshaped(array, spec.shape) if array.spec.size == spec.size else broadcast(reshaped(array, ()), spec.shape)
        )
        return conform(array, spec)


def unshared(gradients: Gradients, others: Sequence[Array | None]) -> Gradients:
    """Copy each gradient that shares memory with an earlier one or with `others`, since users may write to it."""
    taken = [array.tensor for array in others if array]
    results: Gradients = []
    for gradient in gradients:
        if gradient and shares_memory(gradient.tensor, taken):
            with engine_mode():
                gradient = copy(gradient)
        taken += [gradient.tensor] if gradient else []
        results.append(gradient)
    return results


class Operator:
    """One step. A subclass writes `forward` and `backward` on raw tensors; calling an instance gives a tuple.

    `src` holds, for each input, its creator, its `id`, the tensor itself if it stores a gradient, and whether it does.
    `y_id2idx` maps the `id` of each output to its position.
    """

    name: str
    requires_grad = False
    src: list[tuple["Operator", int, Tensor | None, bool]]
    y_id2idx: dict[int, int]
    _reaches_parameter = False
    _time = -1

    def __init__(self, name: str | None = None) -> None:
        self.name = f"{type(self).__name__}#{next(_numbers)}" if name is None else name

    def __call__(self, *xs: Tensor) -> tuple[Tensor, ...]:
        """Run `forward`, and record the step."""
        return self._do_forward(*xs)

    def forward(self, *xs: Raw) -> Any:
        """Return a raw tensor, or a tuple of them."""
        raise NotImplementedError(f"{type(self).__name__} has no forward.")

    def backward(self, *dys: Any) -> Any:
        """Return the gradient of each input, given that of each output."""
        raise NotImplementedError(f"{type(self).__name__} has no backward.")

    def output_name(self, idx: int) -> str:
        """Return the name of an output."""
        return f"{self.name}:{idx}"

    def grad_name(self, idx: int) -> str:
        """Return the name of an output's gradient."""
        return f"{self.output_name(idx)}_g"

    def get_params(self) -> list[Tensor]:
        """Return no parameters: those are an operator's inputs."""
        return []

    def _do_forward(self, *xs: Tensor) -> tuple[Tensor, ...]:
        if strays := [type(x).__name__ for x in xs if not isinstance(x, Tensor)]:
            raise AssertionError(f"{type(self).__name__} takes only Tensors, but got a {strays[0]}.")
        if "name" not in vars(self):
            Operator.__init__(self)
        self.src = [(x.creator, id(x), x if x.stores_grad else None, x.stores_grad) for x in xs]
        self.requires_grad = any(x.requires_grad for x in xs)
        self._wanted = [self.requires_grad and x._takes_gradient() for x in xs]
        self._reaches_parameter, self._time = any(self._wanted), next(_clock)
        self._input_specs = [x.data._array.spec for x in xs]
        found = self._forward_from(xs)
        raws = found if isinstance(found, tuple | list) else [found]
        self._output_specs = [array.spec for array in arrays_of(raws)]
        ys = tuple(
            Tensor(data=raw, requires_grad=self.requires_grad, creator=self, name=self.output_name(index))
            for index, raw in enumerate(raws)
        )
        self.y_id2idx = {id(y): index for index, y in enumerate(ys)}
        current.observer.operated(ys)
        return ys

    def _forward_from(self, xs: Sequence[Tensor]) -> Any:
        current.observer.object(f"uses the Python operator {type(self).__name__}")
        return self.forward(*[x.data for x in xs])

    def _pull(self, heads: Sequence[Array | float | None]) -> Gradients:
        """Return at least the wanted inputs' gradients, which nothing else holds. `heads` may be overwritten."""
        dys = [
            head if isinstance(head, float) else Raw._of(head or Array.zeros(spec))
            for head, spec in zip(heads, self._output_specs, strict=True)
        ]
        found = self.backward(*dys)
        dxs = found if isinstance(found, tuple | list) else [found]
        kind = type(self).__name__
        require(len(dxs) == len(self.src), f"{kind} has {len(self.src)} inputs, but gave {len(dxs)} gradients.")
        # The operator may have returned one tensor twice, or one that it keeps.
        with engine_mode():
            return [
                copy(fitted(dx, spec, f"a gradient from {kind}.backward")) if wanted and dx is not None else None
                for dx, spec, wanted in zip(dxs, self._input_specs, self._wanted, strict=True)
            ]


class Dummy(Operator):
    """The creator of a tensor that no operator made. It answers for that tensor's attributes."""

    def __init__(self, tensor: Tensor, name: str | None = None) -> None:
        super().__init__(name)
        self.tensor, self.src, self.y_id2idx = tensor, [], {id(tensor): 0}

    def output_name(self, idx: int) -> str:
        """Return the operator's own name."""
        return self.name

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "tensor"), name)


class Builtin(Operator):
    """An operator whose `_compute` is a formula of the engine's operators, and whose gradient follows from theirs."""

    _random: ClassVar[bool] = False
    _sources: Sequence[Tensor] = ()
    _derivative: VectorJacobian | None = None

    def _compute(self, *operands: Any) -> Any:
        """Return the outputs, from the values of the inputs followed by those of `_constants`."""
        raise NotImplementedError

    def _constants(self, *xs: Raw) -> list[Raw]:
        """Return the further operands, which are attributes of the operator and get no gradient."""
        return []

    def forward(self, *xs: Raw) -> Any:
        """Return the raw output, or a tuple of them."""
        outputs = self._run(self._compute, xs, self._constants(*xs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def backward(self, *dys: Any) -> Any:
        """Return the raw gradient of each input: bare if there is one. A `dy` may be a number, and defaults to 1."""
        dxs = [Raw._of(dx) for dx in self._gradients(dys or (1.0,), None) if dx]
        return dxs[0] if len(dxs) == 1 else tuple(dxs)

    def _run(self, formula: Formula, xs: Sequence[Raw], constants: Sequence[Raw] = ()) -> list[Raw]:
        function = with_own_outputs(formula)
        with engine_mode(is_training()):
            arrays, self._derivative = vjp(function, arrays_of(xs), arrays_of(constants))
            outputs = [Raw._of(array) for array in arrays]
            current.observer.computed(function, [*xs, *constants], outputs, self._sources, self._random)
        self._specs = [x._array.spec for x in xs], [array.spec for array in arrays]
        return outputs

    def _gradients(self, dys: Sequence[Any], wanted: Sequence[bool] | None) -> Gradients:
        if self._derivative is None:
            raise MXNetError(f"{type(self).__name__}.backward was called before forward.")
        inputs, outputs = self._specs
        wanted = wanted or [True] * len(inputs)
        heads = [None if dy is None else fitted(dy, spec, "dy") for dy, spec in zip(dys, outputs, strict=False)]
        found = unshared(self._derivative(heads, wanted), heads)
        return [
            (dx or Array.zeros(spec)) if wants else None for dx, spec, wants in zip(found, inputs, wanted, strict=True)
        ]

    def _is_customized(self) -> bool:
        return not type(self).__module__.startswith("singa.")

    def _forward_from(self, xs: Sequence[Tensor]) -> Any:
        if self._is_customized():
            return super()._forward_from(xs)
        self._sources = xs if self.requires_grad else ()
        try:
            return self.forward(*[x.data for x in xs])
        finally:
            self._sources = ()

    def _pull(self, heads: Sequence[Array | float | None]) -> Gradients:
        if self._is_customized():
            return super()._pull(heads)
        return self._gradients([Raw._of(head) if isinstance(head, Array) else head for head in heads], self._wanted)


def raw_of(given: Any, like: Raw) -> Raw:
    """Return an operator's attribute, which may be a tensor, a raw tensor, an array or a list, as a raw tensor."""
    given = given.data if isinstance(given, Tensor) else given
    return given if isinstance(given, Raw) else constant(given, like.device())
