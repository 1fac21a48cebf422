"""Optimizers that follow the gradient, its momentum or its sign."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from mxnet import ndarray as nd
from mxnet.ndarray import NDArray
from mxnet.ndarray.ndarray import _apply
from mxnet.optimizer._base import Index, Optimizer, built_in
from mxnet.optimizer._grouped import Group, GroupedOptimizer, aggregation_size


class _WithMomentum(Optimizer):
    momentum: float

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the velocity, if there is momentum."""
        return self._zeros_like(weight, getattr(self, "lazy_update", False)) if self.momentum else None

    def _velocity(self, state: NDArray | None) -> NDArray:
        if state is None:
            raise ValueError("momentum cannot be turned on for weights whose state was made without it.")
        return state

    def _step(self, plain: str, heavy: str, weight: NDArray, grad: NDArray, state: Any, **settings: Any) -> None:
        """Apply the operator for no momentum, or the one for some."""
        if self.momentum or state is not None:
            _apply(heavy, weight, grad, self._velocity(state), momentum=self.momentum, out=weight, **settings)
        else:
            _apply(plain, weight, grad, out=weight, **settings)


class _GroupedSGD(_WithMomentum, GroupedOptimizer):
    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update, self.aggregate_num = momentum, lazy_update, aggregation_size(4)

    def _update_group(self, group: Group) -> None:
        self._descend(group, self.momentum)

    def _descend(self, group: Group, momentum: float) -> None:
        columns, settings = [group.weights, group.grads], self._gradient_settings()
        if self.momentum:
            columns.append([self._velocity(state) for state in group.states])
            settings["momentum"] = momentum
        if group.masters:
            columns.append(group.masters)
        name = f"{'mp_' if group.masters else ''}sgd{'_mom' if self.momentum else ''}_update"
        dense = []
        for row in zip(zip(*columns, strict=True), group.lrs, group.wds, strict=True):
            arrays, lr, wd = row
            if arrays[0].handle.spec.stype == arrays[1].handle.spec.stype == "default":
                dense.append(row)
            else:
                getattr(nd, name)(*arrays, lr=lr, wd=wd, lazy_update=self.lazy_update, out=arrays[0], **settings)
        if dense:
            inputs, lrs, wds = zip(*dense, strict=True)
            settings.update(lrs=lrs, wds=wds, num_weights=len(inputs), out=[arrays[0] for arrays in inputs])
            getattr(nd, f"multi_{name}")(*itertools.chain.from_iterable(inputs), **settings)

    def _master_first(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return pair[1], pair[0]


@built_in
class SGD(_GroupedSGD):
    """Stochastic gradient descent: `state = momentum * state - lr * (grad + wd * weight); weight += state`.

    With `lazy_update`, a row_sparse gradient changes only its own rows of the weight and the state.
    """


@built_in
class ccSGD(SGD):  # noqa: N801
    """An old name for `SGD`."""


@built_in
class LARS(_GroupedSGD):
    """SGD with each weight's rate multiplied by `eta * |weight| / (|grad| + wd * |weight| + eps)` (You et al., 2017).

    Weights that `param_idx2name` calls `*gamma`, `*beta` or `*bias` keep the plain rate. With `momentum_correction`,
    the velocity is scaled by any change in the learning rate (Goyal et al., 2017).
    """

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, lazy_update, **kwargs)
        self.eta, self.eps, self.momentum_correction, self.skip = eta, eps, momentum_correction, 0
        self.last_lr: float | None = None
        self.cur_lr: float | None = None
        self._lr_noted_at: int | None = None

    def set_wd_mult(self, args_wd_mult: Mapping[Index, float]) -> None:
        """Replace the multipliers of the decay. By default only the names `*_weight` decay."""
        super().set_wd_mult(args_wd_mult)
        self.wd_mult = {name: 0.0 for name in self.idx2name.values() if name.endswith("_gamma")} | self.wd_mult

    def _update_group(self, group: Group) -> None:
        if self._lr_noted_at != self.num_update:  # Once for each step, however its weights are grouped.
            lr, self._lr_noted_at = self._current_lr(), self.num_update
            self.last_lr, self.cur_lr = lr if self.cur_lr is None else self.cur_lr, lr
        corrects = self.momentum_correction and self.last_lr
        correction = self.cur_lr / self.last_lr if corrects else 1  # type: ignore[operator]
        self._descend(group._replace(lrs=self._trusted_rates(group)), self.momentum * correction)

    def _trusted_rates(self, group: Group) -> list[float]:
        context = group.weights[0].context
        trusted = nd.multi_lars(
            nd.array(group.lrs, context, "float32"),
            _sums_of_squares(group.weights),
            _sums_of_squares(group.grads),
            nd.array(group.wds, context, "float32"),
            eta=self.eta,
            eps=self.eps,
            rescale_grad=self.rescale_grad,
        )
        names = [str(self.idx2name.get(index, index)) for index in group.indices]
        rows = zip(names, group.lrs, trusted.asnumpy().tolist(), strict=True)
        return [plain if name.endswith(("gamma", "beta", "bias")) else scaled for name, plain, scaled in rows]


@built_in
class LBSGD(_WithMomentum):
    """Large-batch SGD: it steps once for every `batch_scale` gradients, along their mean.

    Over `warmup_epochs * updates_per_epoch` gradients the rate grows `batch_scale` times, by the `warmup_strategy`
    "linear", "power2" or "sqrt". With "lars" it is instead multiplied by `|weight| / |grad|`, within 0.01 and 100.
    """

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(multi_precision=multi_precision, **kwargs)
        if batch_scale < 1:
            raise ValueError(f"batch_scale must be at least 1, not {batch_scale}.")
        self.momentum, self.batch_scale, self.num_epochs = momentum, batch_scale, num_epochs
        self.warmup_strategy, self.warmup_epochs = warmup_strategy, warmup_epochs
        self.updates_per_epoch, self.init_updates = updates_per_epoch, begin_epoch * updates_per_epoch
        self.cumgrads: dict[Any, dict[str, Any]] = {}

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Add the gradient to the weight's sum, and take a step if that is complete."""
        lr, wd = self._get_lr(index), self._get_wd(index)
        self._update_count(index)
        tally = self._tally(index)
        tally["num_cums"] += 1
        earlier = tally["cum_grad"]
        summed = earlier.as_in_context(grad.context) + grad if isinstance(earlier, NDArray) else grad.copy()
        if tally["num_cums"] % self.batch_scale:
            tally["cum_grad"] = summed
            return
        tally["cum_grad"], mean = 0, summed / self.batch_scale
        lr *= self._trust(weight, mean, wd) if self.warmup_strategy == "lars" else self._warmth(tally["num_cums"])
        self._step("sgd_update", "sgd_mom_update", weight, mean, state, lr=lr, wd=wd, **self._gradient_settings())

    def _tally(self, index: Index) -> dict[str, Any]:
        """Return the sum and the count of one replica's gradients."""
        replicas = [counts for counts in self._all_index_update_counts.values() if index in counts]
        place = next(at for at, counts in enumerate(replicas) if counts is self._index_update_count)
        key = (index, place) if place else index  # The first replica keeps MXNet's key.
        return self.cumgrads.setdefault(key, {"cum_grad": 0, "num_cums": self.init_updates})

    def _warmth(self, seen: int) -> float:
        length = self.warmup_epochs * self.updates_per_epoch
        if seen >= length:
            return self.batch_scale
        power = {"linear": 1, "power2": 2, "sqrt": 0.5}.get(self.warmup_strategy)
        return 1 if power is None else 1 + (self.batch_scale - 1) * (seen / length) ** power

    def _trust(self, weight: NDArray, grad: NDArray, wd: float) -> float:
        of_weight, of_grad = _sums_of_squares([weight, grad]).asnumpy().tolist()
        return min(max(math.sqrt(of_weight / (of_grad + wd * of_weight + 1e-18)), 0.01), 100)


@built_in
class NAG(_WithMomentum):
    """SGD with Nesterov's momentum (Sutskever et al., 2013)."""

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its velocity."""
        self._step("sgd_update", "nag_mom_update", weight, grad, state, **self._begin_update(index))

    def _master_first(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return pair[1], pair[0]


@built_in
class Signum(_WithMomentum):
    """Steps by the sign of the gradient's running mean (Bernstein et al., 2018).

    With momentum, `wd` is added to the gradient, and `wd_lh` shrinks the weight directly.
    """

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.wd_lh = momentum, wd_lh

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its running mean."""
        settings = self._begin_update(index)
        if state is None:
            settings["wd"] += self.wd_lh
        else:
            settings["wd_lh"] = self.wd_lh
        self._step("signsgd_update", "signum_update", weight, grad, state, **settings)


@built_in
class DCASGD(_WithMomentum):
    """Delay-compensated SGD (Zheng et al., 2017): `grad += lamda * grad ** 2 * (weight - previous weight)`."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the velocity, if there is momentum, and a copy of the weight."""
        return super().create_state(index, weight), weight.copy()

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its state."""
        velocity, previous = state
        velocity = self._velocity(velocity) if self.momentum else self._zeros_like(weight, lazy=False)
        settings = self._begin_update(index) | {"momentum": self.momentum, "lamda": self.lamda}
        _apply("_dcasgd_update", weight, grad, previous, velocity, out=weight, **settings)


@built_in
class SGLD(Optimizer):
    """Langevin dynamics (Welling and Teh, 2011): half of SGD's step, and normal noise of variance `lr`."""

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Move a weight."""
        settings = self._begin_update(index)
        lr = settings.pop("lr")
        nd.sgd_update(weight, grad, lr=lr / 2, lazy_update=False, out=weight, **settings)
        weight += nd.random.normal(0, math.sqrt(lr), weight.shape, weight.dtype, weight.context)


def _sums_of_squares(arrays: Sequence[NDArray]) -> NDArray:
    return nd.multi_sum_sq(*[array if array.stype == "default" else array.data for array in arrays])
