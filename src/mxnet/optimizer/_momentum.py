"""Optimizers that follow the gradient, its momentum or its sign."""

from collections.abc import Iterable, Mapping
from typing import Any

from mxnet._errors import ValueAssertionError
from mxnet.context import Context
from mxnet.ndarray import NDArray
from mxnet.optimizer._base import Index, built_in
from mxnet.optimizer._batch import Batch
from mxnet.optimizer._batched import AggregatingOptimizer, BatchedOptimizer, DirectOptimizer, aggregation_size
from relight._engine import Array
from relight._engine.operators import UpdateOp, layerwise_updates, multi_zeros_like, updates


class _WithMomentum(BatchedOptimizer):
    momentum: float

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the velocity, if there is momentum."""
        return self._zeros_like(weight, getattr(self, "lazy_update", False)) if self.momentum else None

    def _check_velocities(self, velocities: Iterable[NDArray | None]) -> None:
        if self.momentum and any(each is None for each in velocities):
            raise ValueAssertionError("momentum cannot be turned on for weights whose state was made without it.")

    def _by_velocity(self, batch: Batch, settings: dict[str, Any]) -> list[tuple[bool, Batch, dict[str, Any]]]:
        """Split the weights by whether they have a velocity. They keep it if the momentum is turned off."""
        self._check_velocities(batch.states)
        return batch.split([state is not None for state in batch.states], settings)

    def _step(self, plain: UpdateOp, heavy: UpdateOp, batch: Batch, settings: dict[str, Any]) -> None:
        """Apply the step for no momentum, or the one for some."""
        for has_velocity, part, own in self._by_velocity(batch, settings):
            if has_velocity:
                part.apply(heavy, [part.states], momentum=self.momentum, **own)
            else:
                part.apply(plain, [], **own)


class _AggregatingSGD(_WithMomentum, AggregatingOptimizer):
    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update, self.aggregate_num = momentum, lazy_update, aggregation_size(4)

    def _descend(
        self, plain: UpdateOp, heavy: UpdateOp, batch: Batch, momentum: float, settings: dict[str, Any]
    ) -> None:
        # In MXNet no step through a master copy is lazy.
        settings["lazy_update"] = [self.lazy_update and master is None for master in batch.masters]
        if self.momentum:
            self._check_velocities(batch.states)
            # A list needs no new plan when a schedule changes it.
            batch.apply(heavy, [batch.states], momentum=[momentum] * len(batch.indices), **settings)
        else:
            batch.apply(plain, [], **settings)

    def _master_first(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return pair[1], pair[0]


@built_in
class SGD(_AggregatingSGD):
    """Stochastic gradient descent, with optional momentum.

    A step is `state = momentum * state - learning_rate * (grad + wd * weight)`, and then `weight += state`. The state
    includes the rate, unlike PyTorch's, so the two differ after the rate changes.

    Args:
        momentum: The share of the last step that the next one keeps. With 0, no state is stored.
        lazy_update: Whether a row_sparse gradient changes only its own rows of the weight and the state.
        **kwargs: Arguments of `Optimizer`, such as `learning_rate` (0.01 by default), `wd` and `lr_scheduler`.

    Example:
        >>> import mxnet as mx
        >>> weight, grad = mx.nd.array([1]), mx.nd.array([2])
        >>> update = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=0.25, momentum=0.5))
        >>> for _ in range(2):
        ...     update(0, grad, weight)
        ...     print(weight.asnumpy())
        [0.5]
        [-0.25]
    """

    def _update_batch(self, batch: Batch) -> None:
        settings = self._begin_updates(batch.indices)
        self._descend(updates.sgd_update, updates.sgd_mom_update, batch, self.momentum, settings)


@built_in
class ccSGD(SGD):  # noqa: N801
    """An old name for `SGD`."""


@built_in
class LARS(_AggregatingSGD):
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

    def _update_batch(self, batch: Batch) -> None:
        settings = self._begin_updates(batch.indices)
        if self._lr_noted_at != self.num_update:  # Once for each step, however its weights are grouped.
            lr, self._lr_noted_at = self._current_lr(), self.num_update
            self.last_lr, self.cur_lr = lr if self.cur_lr is None else self.cur_lr, lr
        corrects = self.momentum_correction and self.last_lr
        momentum = self.momentum * (self.cur_lr / self.last_lr if corrects else 1)  # type: ignore[operator]
        names = [str(self.idx2name.get(index, index)) for index in batch.indices]
        adapts = [int(not name.endswith(("gamma", "beta", "bias"))) for name in names]
        settings.update(eta=self.eta, eps=self.eps, adapts=adapts)
        self._descend(layerwise_updates.lars_update, layerwise_updates.lars_mom_update, batch, momentum, settings)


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

    def _update_batch(self, batch: Batch) -> None:
        lrs, wds, tallies = [], [], []
        for index in batch.indices:  # Unlike the others, MXNet's LBSGD finds a rate before it counts the update.
            lrs.append(self._get_lr(index))
            wds.append(self._get_wd(index))
            self._update_count(index)
            tallies.append(tally := self._tally(index))
            tally["num_cums"] += 1
        if self.batch_scale != 1 or any(isinstance(tally["cum_grad"], NDArray) for tally in tallies):
            batch = batch._replace(grads=_accumulate(batch, tallies))
        settings = self._gradient_settings()
        settings.update(lr=lrs, wd=wds, tallies=tallies)
        settings["rescale_grad"] /= self.batch_scale
        for is_due, part, own in batch.split([not tally["num_cums"] % self.batch_scale for tally in tallies], settings):
            if is_due:
                self._step_along_sums(part, own.pop("tallies"), own)

    def _step_along_sums(self, batch: Batch, tallies: list[dict[str, Any]], settings: dict[str, Any]) -> None:
        for tally in tallies:
            tally["cum_grad"] = 0
        if self.warmup_strategy == "lars":
            settings["batch_scale"] = self.batch_scale
            self._step(layerwise_updates.large_batch_update, layerwise_updates.large_batch_mom_update, batch, settings)
        else:
            pairs = zip(settings["lr"], tallies, strict=True)
            settings["lr"] = [lr * self._warmth(tally["num_cums"]) for lr, tally in pairs]
            self._step(updates.sgd_update, updates.sgd_mom_update, batch, settings)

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


@built_in
class NAG(_WithMomentum, DirectOptimizer):
    """SGD with Nesterov's momentum (Sutskever et al., 2013)."""

    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def _update_batch(self, batch: Batch) -> None:
        self._step(updates.sgd_update, updates.nag_mom_update, batch, self._begin_updates(batch.indices))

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
        """Change a weight and its state in place."""
        self._update_impl(index, weight, grad, state)

    def _update_impl(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """MXNet's Signum has this step, so subclasses may replace it."""
        super().update(index, weight, grad, state)

    def _takes_batches(self) -> bool:
        return self._keeps(Signum, "update", "update_multi_precision", "_update_impl")

    def _update_batch(self, batch: Batch) -> None:
        for has_mean, part, settings in self._by_velocity(batch, self._begin_updates(batch.indices)):
            if has_mean:
                part.apply(updates.signum_update, [part.states], momentum=self.momentum, wd_lh=self.wd_lh, **settings)
            else:
                settings["wd"] = [wd + self.wd_lh for wd in settings["wd"]]
                part.apply(updates.signsgd_update, [], **settings)


@built_in
class DCASGD(_WithMomentum):
    """Delay-compensated SGD (Zheng et al., 2017): `grad += lamda * grad ** 2 * (weight - previous weight)`."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the velocity, if there is momentum, and a copy of the weight."""
        return super().create_state(index, weight), weight.copy()

    def _update_batch(self, batch: Batch) -> None:
        velocities, previous = batch.state_columns()
        self._check_velocities(velocities)
        settings = self._begin_updates(batch.indices) | {"lamda": self.lamda}
        if self.momentum:
            batch.apply(updates.dcasgd_mom_update, [previous, velocities], momentum=self.momentum, **settings)
        else:
            batch.apply(updates.dcasgd_update, [previous], **settings)


@built_in
class SGLD(BatchedOptimizer):
    """Langevin dynamics (Welling and Teh, 2011): half of SGD's step, and normal noise of variance `lr`."""

    def _update_batch(self, batch: Batch) -> None:
        batch.apply(updates.sgld_update, [], **self._begin_updates(batch.indices))


def _accumulate(batch: Batch, tallies: list[dict[str, Any]]) -> list[NDArray]:
    """Add each gradient to its tally's sum, which has the dtype of the master copy if there is one. Return the sums."""
    dense: list[bool] = []
    new: dict[Context, list[tuple[dict[str, Any], Array]]] = {}
    for tally, weight, grad, master in zip(tallies, batch.weights, batch.grads, batch.masters, strict=True):
        total, like = tally["cum_grad"], weight if master is None else master
        has_begun = isinstance(total, NDArray)
        dense.append(all(each.stype == "default" for each in (weight, grad, total if has_begun else like)))
        if not dense[-1]:
            grad = grad.astype(like.dtype)
            tally["cum_grad"] = total.as_in_context(grad.context) + grad if has_begun else grad
        elif has_begun:
            tally["cum_grad"] = total.as_in_context(weight.context)
        else:
            new.setdefault(weight.context, []).append((tally, like.handle))
    for group in new.values():
        zeros = multi_zeros_like(*[like for _, like in group], num_arrays=len(group))
        for (tally, _), array in zip(group, zeros, strict=True):
            tally["cum_grad"] = NDArray(array)
    sums = [tally["cum_grad"] for tally in tallies]
    for is_dense, part, _ in batch._replace(states=sums).split(dense, {}):
        if is_dense:
            part.apply(updates.accumulate_gradient, [part.states])
    return sums
