"""Optimizers that give each element a rate of its own."""

import math
from collections.abc import Sequence
from typing import Any

from mxnet import ndarray as nd
from mxnet.context import cpu
from mxnet.ndarray import NDArray
from mxnet.ndarray.ndarray import _apply
from mxnet.optimizer._base import Index, Optimizer, built_in
from mxnet.optimizer._grouped import Group, GroupedOptimizer, aggregation_size, by_dtype_and_device
from relight._core.dtypes import float32


class _WithDenseSums(Optimizer):
    """Keeps some running sums of the weight's shape, which change in every row at every step."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the running sums."""
        return tuple(self._zeros_like(weight, lazy=False) for _ in range(self._sums))

    @property
    def _sums(self) -> int:
        return 2

    def _step(self, op_name: str, weight: NDArray, grad: NDArray, state: Any, **settings: Any) -> None:
        _apply(op_name, weight, grad, *state, out=weight, **settings)


@built_in
class Adam(Optimizer):
    """Adam (Kingma and Ba, 2014). The weight decay is added to the gradient.

    With `lazy_update`, a row_sparse gradient changes only its own rows of the weight and the state.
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

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its running means."""
        settings = self._begin_update(index)
        settings["lr"] *= self._correction(index)
        settings.update(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, lazy_update=self.lazy_update)
        nd.adam_update(weight, grad, *state, out=weight, **settings)

    def _correction(self, index: Index) -> float:
        """Return the factor by which the rate makes up for both means having started at 0."""
        steps = self._index_update_count[index]
        return math.sqrt(1 - self.beta2**steps) / (1 - self.beta1**steps)

    def _update_each(self, rows: Sequence[tuple[Any, ...]]) -> None:
        # `aggregate_num` stays 0, because MXNet's Adam, which may load it from a state file, takes no sequences.
        kind = type(self)
        if kind.update is not Adam.update or kind.update_multi_precision is not Adam.update_multi_precision:
            return super()._update_each(rows)
        super()._update_each([row for row in rows if not _is_dense_float32(row)])
        for group in by_dtype_and_device([row for row in rows if _is_dense_float32(row)]):
            indices, weights, _, _ = zip(*group, strict=True)
            rates = []
            for index in indices:
                self._update_count(index)
                rates.append(self._get_lr(index) * self._correction(index))
            vectors = nd.array([rates, [self._get_wd(index) for index in indices]], cpu())
            arrays = [array for _, weight, grad, state in group for array in (weight, grad, *state)]
            settings = {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon, **self._gradient_settings()}
            _apply("_multi_adam_update", *arrays, *vectors, num_weights=len(group), out=weights, **settings)


def _is_dense_float32(row: tuple[Any, ...]) -> bool:
    weight, grad = row[1].handle.spec, row[2].handle.spec
    return weight.stype == grad.stype == "default" and weight.dtype is float32


@built_in
class AdaGrad(Optimizer):
    """AdaGrad (Duchi et al., 2011): `history += grad ** 2; weight -= lr * (grad / sqrt(history + eps) + wd * weight)`.

    A row_sparse gradient changes only its own rows, and allows no weight decay.
    """

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return the sum of the squared gradients."""
        return self._zeros_like(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its history."""
        settings = self._begin_update(index)
        if settings["wd"] and grad.stype != "row_sparse":
            weight *= 1 - settings["lr"] * settings.pop("wd")
        nd.sparse.adagrad_update(weight, grad, state, epsilon=self.float_stable_eps, out=weight, **settings)


@built_in
class Ftrl(Optimizer):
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

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its sums."""
        settings = self._begin_update(index)
        nd.ftrl_update(weight, grad, *state, lamda1=self.lamda1, beta=self.beta, out=weight, **settings)


@built_in
class Adamax(_WithDenseSums):
    """Adam with the gradient's fading largest magnitude in place of its root mean square (Kingma and Ba, 2014)."""

    def __init__(self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2 = beta1, beta2

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its state."""
        settings, steps = self._begin_update(index), self._index_update_count[index]
        self._step("_adamax_update", weight, grad, state, beta1=self.beta1, beta2=self.beta2, t=steps, **settings)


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

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its running means."""
        settings, steps = self._begin_update(index), self._index_update_count[index]
        now, after = (self.beta1 * (1 - 0.96 ** (t * self.schedule_decay) / 2) for t in (steps, steps + 1))
        self.m_schedule *= now
        settings.update(of_grad=(1 - now) / (1 - self.m_schedule), of_mean=after / (1 - self.m_schedule * after))
        settings.update(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, t=steps)
        self._step("_nadam_update", weight, grad, state, **settings)


@built_in
class RMSProp(_WithDenseSums):
    """Divides the gradient by its root mean square, which fades by `gamma1` (Tieleman and Hinton, 2012).

    If `centered`, it divides by the deviation, and has momentum `gamma2` (Graves, 2013).
    Weights are kept within ±`clip_weights`.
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

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its running means."""
        settings = self._begin_update(index)
        settings.update(gamma1=self.gamma1, epsilon=self.epsilon, clip_weights=self.clip_weights or -1.0)
        if self.centered:
            self._step("rmspropalex_update", weight, grad, state, gamma2=self.gamma2, **settings)
        else:
            self._step("rmsprop_update", weight, grad, state, **settings)


@built_in
class AdaDelta(_WithDenseSums):
    """AdaDelta (Zeiler, 2012). It has no learning rate: recent steps set the size of the next."""

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and its running means."""
        settings = self._begin_update(index)
        del settings["lr"]
        self._step("_adadelta_update", weight, grad, state, rho=self.rho, epsilon=self.epsilon, **settings)


@built_in
class FTML(_WithDenseSums):
    """Follow the Moving Leader (Zheng and Kwok, 2017)."""

    def __init__(self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    @property
    def _sums(self) -> int:
        return 3

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Update a weight and the paper's sums `d`, `v` and `z`."""
        settings, steps = self._begin_update(index), self._index_update_count[index]
        settings.update(beta1=self.beta1, beta2=self.beta2, epsilon=self.epsilon, t=steps)
        self._step("ftml_update", weight, grad, state, clip_grad=settings.pop("clip_gradient"), **settings)


@built_in
class LAMB(_WithDenseSums, GroupedOptimizer):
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

    def _rates(self, indices: Sequence[Index]) -> tuple[list[float], list[float]]:
        return [*map(self._get_lr, indices)], [*map(self._get_wd, indices)]  # The methods that MXNet's LAMB asks.

    def _update_group(self, group: Group) -> None:
        update: Any = nd.contrib.multi_mp_lamb_update if group.masters else nd.contrib.multi_lamb_update
        update(
            group.weights,
            group.grads,
            *zip(*group.states, strict=True),
            *([group.masters] if group.masters else []),
            step_count=[self._index_update_count[index] for index in group.indices],
            lrs=group.lrs,
            wds=group.wds,
            out=group.weights,
            beta1=self.beta1,
            beta2=self.beta2,
            epsilon=self.epsilon,
            bias_correction=self.bias_correction,
            lower_bound=self.lower_bound or -1.0,
            upper_bound=self.upper_bound or -1.0,
            **self._gradient_settings(),
        )
