"""Optimizers that give each element a rate of its own."""

import math
from collections.abc import Sequence
from typing import Any

from mxnet.ndarray import NDArray
from mxnet.optimizer._base import Index, built_in
from mxnet.optimizer._batch import Batch
from mxnet.optimizer._batched import AggregatingOptimizer, BatchedOptimizer, aggregation_size
from relight._engine.operators import adaptive_updates as steps
from relight._engine.operators import lamb_update


class _WithDenseSums(BatchedOptimizer):
    """Keeps some running sums of the weight's shape, which change in every row at every step."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the running sums."""
        return tuple(self._zeros_like(weight, lazy=False) for _ in range(self._sums))

    @property
    def _sums(self) -> int:
        return 2


@built_in
class Adam(BatchedOptimizer):
    """Adam (Kingma and Ba, 2014): steps along the gradient's running mean, divided by its running root mean square.

    The weight decay `wd` is added to the gradient, so this is not AdamW.

    Args:
        learning_rate: The step size. It replaces the `base_lr` of an `lr_scheduler`, even when it is left at its
            default.
        beta1: The share of the gradient's running mean that each step keeps.
        beta2: The same for the running mean of its square.
        epsilon: Is added to the root, to avoid dividing by 0.
        lazy_update: Whether a row_sparse gradient changes only its own rows of the weight and the state.
        **kwargs: Arguments of `Optimizer`, such as `wd`, `clip_gradient` and `lr_scheduler`.

    Example:
        >>> import mxnet as mx
        >>> weight, grad = mx.nd.array([1]), mx.nd.array([2])
        >>> update = mx.optimizer.get_updater(mx.optimizer.Adam(learning_rate=0.1))
        >>> update(0, grad, weight)
        >>> print(weight.asnumpy().round(3))
        [0.9]
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon, self.lazy_update = beta1, beta2, epsilon, lazy_update

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the running means of the gradient and of its square."""
        return self._zeros_like(weight, self.lazy_update), self._zeros_like(weight, self.lazy_update)

    def _update_batch(self, batch: Batch) -> None:
        settings, counts = self._begin_updates(batch.indices), self._steps(batch.indices)
        # The rate makes up for both means having started at 0.
        corrections = {t: math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t) for t in set(counts)}
        settings["lr"] = [lr * corrections[t] for lr, t in zip(settings["lr"], counts, strict=True)]
        settings.update(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, lazy_update=self.lazy_update)
        batch.apply(steps.adam_update, batch.state_columns(), **settings)


@built_in
class AdaGrad(BatchedOptimizer):
    """AdaGrad (Duchi et al., 2011): `history += grad ** 2; weight -= lr * (grad / sqrt(history + eps) + wd * weight)`.

    A row_sparse gradient changes only its own rows, and allows no weight decay.
    """

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the sum of the squared gradients."""
        return self._zeros_like(weight)

    def _update_batch(self, batch: Batch) -> None:
        flags = [grad.handle.spec.stype == "row_sparse" for grad in batch.grads]
        for is_sparse, part, settings in batch.split(flags, self._begin_updates(batch.indices)):
            step = steps.sparse_adagrad_update if is_sparse else steps.adagrad_update
            part.apply(step, [part.states], epsilon=self.float_stable_eps, **settings)


@built_in
class Ftrl(BatchedOptimizer):
    """FTRL-Proximal (McMahan et al., 2013). `lamda1` weighs the L1 penalty, and `wd` the L2 penalty.

    If the weight and the gradient are both row_sparse, only the gradient's rows change.
    """

    def __init__(self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lr = learning_rate  # Set here, so that a scheduler keeps its own base_lr, as it did in MXNet.
        self.lamda1, self.beta = lamda1, beta

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the paper's sums `z` and `n`."""
        return self._zeros_like(weight), self._zeros_like(weight)

    def _update_batch(self, batch: Batch) -> None:
        settings = self._begin_updates(batch.indices)
        batch.apply(steps.ftrl_update, batch.state_columns(), lamda1=self.lamda1, beta=self.beta, **settings)


@built_in
class Adamax(_WithDenseSums):
    """Adam with the gradient's fading largest magnitude in place of its root mean square (Kingma and Ba, 2014)."""

    def __init__(self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2 = beta1, beta2

    def _update_batch(self, batch: Batch) -> None:
        settings = self._begin_updates(batch.indices)
        settings.update(beta1=self.beta1, beta2=self.beta2, t=self._steps(batch.indices))
        batch.apply(steps.adamax_update, batch.state_columns(), **settings)


@built_in
class Nadam(_WithDenseSums):
    """Adam with Nesterov's momentum (Dozat, 2016), which warms up at the pace `schedule_decay`.

    As in MXNet, all weights share the product that corrects the momentum's bias, so it fades sooner than the paper's.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.schedule_decay, self.m_schedule = schedule_decay, 1.0

    def _update_batch(self, batch: Batch) -> None:
        settings, counts = self._begin_updates(batch.indices), self._steps(batch.indices)
        momenta = {t: (self._momentum_at(t), self._momentum_at(t + 1)) for t in set(counts)}
        of_grad, of_mean = [], []
        for now, after in map(momenta.__getitem__, counts):
            self.m_schedule *= now
            of_grad.append((1 - now) / (1 - self.m_schedule))
            of_mean.append(after / (1 - self.m_schedule * after))
        settings.update(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, t=counts)
        batch.apply(steps.nadam_update, batch.state_columns(), of_grad=of_grad, of_mean=of_mean, **settings)

    def _momentum_at(self, t: int) -> float:
        return self.beta1 * (1 - 0.96 ** (t * self.schedule_decay) / 2)


@built_in
class RMSProp(_WithDenseSums):
    """RMSProp (Tieleman and Hinton, 2012): divides the gradient by its running root mean square.

    Args:
        learning_rate: The step size. It replaces the `base_lr` of an `lr_scheduler`, even when it is left at its
            default.
        gamma1: The share of the running means that each step keeps.
        gamma2: The momentum, which only the centered form has.
        epsilon: Is added under the root, to avoid dividing by 0.
        centered: Whether to divide by the gradient's standard deviation instead (Graves, 2013).
        clip_weights: If it is given, each weight is limited to this magnitude after a step.
        **kwargs: Arguments of `Optimizer`, such as `wd`, `clip_gradient` and `lr_scheduler`.

    Example:
        >>> import mxnet as mx
        >>> weight, grad = mx.nd.array([1]), mx.nd.array([2])
        >>> update = mx.optimizer.get_updater(mx.optimizer.RMSProp(learning_rate=0.1, gamma1=0.75))
        >>> update(0, grad, weight)
        >>> print(weight.asnumpy().round(3))
        [0.8]
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights = centered, clip_weights

    @property
    def _sums(self) -> int:
        return 3 if self.centered else 1

    def _update_batch(self, batch: Batch) -> None:
        settings = self._begin_updates(batch.indices)
        settings.update(gamma1=self.gamma1, epsilon=self.epsilon, clip_weights=self.clip_weights or -1.0)
        if self.centered:
            batch.apply(steps.rmspropalex_update, batch.state_columns(), gamma2=self.gamma2, **settings)
        else:
            batch.apply(steps.rmsprop_update, batch.state_columns(), **settings)


@built_in
class AdaDelta(_WithDenseSums):
    """AdaDelta (Zeiler, 2012). It has no learning rate: recent steps set the size of the next."""

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def _update_batch(self, batch: Batch) -> None:
        settings = self._begin_updates(batch.indices)
        del settings["lr"]
        batch.apply(steps.adadelta_update, batch.state_columns(), rho=self.rho, epsilon=self.epsilon, **settings)


@built_in
class FTML(_WithDenseSums):
    """Follow the Moving Leader (Zheng and Kwok, 2017)."""

    def __init__(self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    @property
    def _sums(self) -> int:
        return 3

    def _update_batch(self, batch: Batch) -> None:
        settings = self._begin_updates(batch.indices)
        settings.update(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, t=self._steps(batch.indices))
        batch.apply(steps.ftml_update, batch.state_columns(), clip_grad=settings.pop("clip_gradient"), **settings)


@built_in
class LAMB(_WithDenseSums, AggregatingOptimizer):
    """Adam's direction, with a step of length `lr * |weight|` for each weight (You et al., 2019).

    That norm is kept between `lower_bound` and `upper_bound`.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon, self.bias_correction = beta1, beta2, epsilon, bias_correction
        self.lower_bound, self.upper_bound = lower_bound, upper_bound
        self.aggregate_num = min(max(aggregation_size(45), 1), 45)

    def _count_and_rate(self, indices: Sequence[Index]) -> tuple[Sequence[float], Sequence[float]]:
        if self._keeps(AggregatingOptimizer, "_get_lr", "_get_wd"):
            return super()._count_and_rate(indices)
        self._update_count(tuple(indices))
        return [*map(self._get_lr, indices)], [*map(self._get_wd, indices)]  # The methods that MXNet's LAMB asks.

    def _update_batch(self, batch: Batch) -> None:
        settings = self._begin_updates(batch.indices)
        settings.update(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, t=self._steps(batch.indices))
        settings.update(lower_bound=self.lower_bound or -1.0, upper_bound=self.upper_bound or -1.0)
        batch.apply(lamb_update, batch.state_columns(), bias_correction=self.bias_correction, **settings)
