"""Stochastic gradient descent."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from relight._core import dispatch
from relight._ops.updates import multi_sgd_mom_update, multi_sgd_update
from singa import tensor
from singa._formulas import updates
from singa._tracing import current
from singa.opt._base import Optimizer, Pair, buffer_for, check_gradient
from singa.opt._rates import DecayScheduler, Rate
from singa.singa_wrap._tensor import engine_mode, evaluate_all
from singa.tensor import Tensor

#: A parameter's name, the parameter and its gradient.
_Update = tuple[Any, Tensor, Tensor]
#: Below this learning rate, a velocity that is multiplied by it could underflow.
_LEAST_FOLDED_RATE = 1e-12


class SGD(Optimizer):
    """With `g += weight_decay * w` and `b = momentum * b + (1 - dampening) * g`, subtracts `lr * b`.

    `nesterov` subtracts `lr * (g + momentum * b)` instead. `dtype` is a hint: each parameter keeps its own.
    """

    momentum, dampening, weight_decay = Rate("mom_value"), Rate("dam_value"), Rate("decay_value")
    _buffers = ("moments",)

    def __init__(
        self,
        lr: float | DecayScheduler = 0.1,
        momentum: float | DecayScheduler = 0,
        dampening: float | DecayScheduler = 0,
        weight_decay: float | DecayScheduler = 0,
        nesterov: bool = False,
        dtype: int = tensor.float32,
    ) -> None:
        super().__init__(lr, dtype)
        self.momentum, self.dampening, self.weight_decay, self.nesterov = momentum, dampening, weight_decay, nesterov
        if nesterov and (self._settings()["momentum"] <= 0 or self._settings()["dampening"]):
            raise ValueError("Nesterov's method needs momentum, and no dampening.")

    # The engine's one-pass update keeps `-lr * b` where SINGA keeps `b`. So each velocity is stored with the factor
    # that it holds, which is divided out only when someone asks to see it.

    @property
    def moments(self) -> dict[Any, Tensor]:
        """The velocity `b` of each parameter, by name."""
        for name in list(self._factors):
            self._unfold(name)
        return self._velocities

    @moments.setter
    def moments(self, velocities: dict[Any, Tensor]) -> None:
        self._velocities = velocities
        self._factors: dict[Any, float] = {}

    def _unfold(self, name: Any) -> None:
        if name in self._factors:
            self._velocities[name] /= self._factors.pop(name)

    def _apply_each(self, pairs: Iterable[Pair]) -> None:
        """Update all the parameters in one pass."""
        if type(self).apply is not SGD.apply or "apply" in vars(self) or self._overrides:
            super()._apply_each(pairs)
        else:
            self._update_all([(self._name_of(param), param, grad) for param, grad in pairs], self._settings())

    def apply(self, param_name: Any, param_value: Tensor, param_grad: Tensor) -> None:
        """Update one parameter."""
        check_gradient(param_value, param_grad)
        self._update_all([(param_name, param_value, param_grad)], self._settings(param_value))

    def _update_all(self, pending: Sequence[_Update], settings: dict[str, Any]) -> None:
        current.observer.object("updates parameters")
        settings = {"nesterov": self.nesterov, **settings}
        has_velocity = bool(settings["momentum"] or self.momentum.init_value)
        fusable = not settings["nesterov"] and abs(settings["lr"]) >= _LEAST_FOLDED_RATE
        groups: defaultdict[Any, list[_Update]] = defaultdict(list)
        for name, param, grad in pending:
            if fusable and param.dtype == grad.dtype == tensor.float32:
                groups[param.device, self._factors.get(name, 1.0)].append((name, param, grad))
            else:
                self._update_one(name, param, grad, has_velocity, settings)
        for (_, factor), group in groups.items():
            self._update_fused(group, factor if has_velocity else None, settings)

    def _update_one(self, name: Any, param: Tensor, grad: Tensor, has_velocity: bool, settings: dict[str, Any]) -> None:
        self._unfold(name)
        state = [buffer_for(self._velocities, name, param).data] if has_velocity else []
        results = evaluate_all(lambda *operands: updates.sgd(*operands, **settings), param.data, grad.data, *state)
        for target, values in zip([param.data, *state], results, strict=True):
            target._assign(values)

    def _update_fused(self, group: Sequence[_Update], factor: float | None, settings: dict[str, Any]) -> None:
        lr, count = settings["lr"], len(group)
        if factor is None:
            operator, extra, rate = multi_sgd_update, {}, lr
            rows = [[param, grad] for _, param, grad in group]
        else:
            operator, rate = multi_sgd_mom_update, lr * (1 - settings["dampening"])
            extra = {"momentum": settings["momentum"] * -lr / factor}
            rows = [[param, grad, buffer_for(self._velocities, name, param)] for name, param, grad in group]
        call = operator.bind(lrs=(rate,) * count, wds=(settings["weight_decay"],) * count, num_weights=count, **extra)
        with engine_mode():
            inputs = [each.data._array for row in rows for each in row]
            dispatch.invoke(call, inputs, out=[param.data._array for _, param, _ in group])
        if factor is not None:
            self._factors.update({name: -lr for name, _, _ in group})
