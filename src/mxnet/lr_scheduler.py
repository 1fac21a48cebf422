"""Learning rates that depend on the number of updates so far.

Optimizer state files hold these objects, so their attributes' names are part of that format.
"""

import bisect
import itertools
import logging
import math
from collections.abc import Sequence

from mxnet._errors import ValueAssertionError

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]


class LRScheduler:
    """A schedule. A subclass defines `__call__`.

    For the first `warmup_steps` updates the rate is `warmup_begin_lr`, which rises towards `base_lr`
    if `warmup_mode` is "linear" and stays as it is if that is "constant".
    """

    warmup_steps: int = 0  # For schedules that were saved before MXNet had this setting.

    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        if warmup_mode not in ("linear", "constant"):
            raise ValueError(f"warmup_mode must be 'linear' or 'constant', not {warmup_mode!r}.")
        if warmup_steps < 0:
            raise ValueError(f"warmup_steps cannot be negative, but is {warmup_steps}.")
        if warmup_begin_lr > base_lr:
            raise ValueError(f"warmup_begin_lr ({warmup_begin_lr}) cannot be above base_lr ({base_lr}).")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr, self.warmup_mode = warmup_steps, warmup_begin_lr, warmup_mode

    def __call__(self, num_update: int) -> float:
        """Return the learning rate after `num_update` updates, a number that never falls between calls."""
        return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self._after_warmup(num_update)

    def get_warmup_lr(self, num_update: int) -> float:
        """Return the learning rate for an update within the warm-up."""
        if num_update >= self.warmup_steps:
            raise ValueAssertionError(f"update {num_update} is past the warm-up, which has {self.warmup_steps} steps.")
        rise = self.warmup_final_lr - self.warmup_begin_lr if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + rise * num_update / self.warmup_steps

    def _after_warmup(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class FactorScheduler(LRScheduler):
    """Multiplies the learning rate by a factor at regular intervals.

    Pass it to an optimizer as `lr_scheduler`. It counts updates, which are batches and not epochs.

    Args:
        step: The number of updates in an interval.
        factor: What the rate is multiplied by. It must be at most 1.
        stop_factor_lr: The rate never drops below this.
        base_lr: The rate to start from, after any warm-up. An optimizer's `learning_rate` replaces it, though not as
            the rate that the warm-up rises to.
        warmup_steps: How many updates the warm-up lasts.
        warmup_begin_lr: The rate at the start of the warm-up.
        warmup_mode: `"linear"` raises the rate evenly to `base_lr` during the warm-up, and `"constant"` holds it.

    Example:
        >>> import mxnet as mx
        >>> schedule = mx.lr_scheduler.FactorScheduler(step=100, factor=0.5, base_lr=1.0)
        >>> [schedule(update) for update in (1, 100, 101, 201)]
        [1.0, 1.0, 0.5, 0.25]
    """

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        _check_drops([step], factor)
        self.step, self.factor, self.stop_factor_lr, self.count = step, factor, stop_factor_lr, 0

    def _after_warmup(self, num_update: int) -> float:
        drops = math.ceil((num_update - self.count) / self.step) - 1
        if drops > 0:
            self.count += drops * self.step
            self.base_lr = max(self.base_lr * self.factor**drops, self.stop_factor_lr)
            _log_drop(num_update, self.base_lr)
        return self.base_lr


class MultiFactorScheduler(LRScheduler):
    """Multiplies the learning rate by a factor after each of some given updates.

    Pass it to an optimizer as `lr_scheduler`. It counts updates, which are batches and not epochs.

    Args:
        step: The numbers of those updates, in increasing order.
        factor: What the rate is multiplied by. It must be at most 1.
        base_lr: The rate to start from, after any warm-up. An optimizer's `learning_rate` replaces it, though not as
            the rate that the warm-up rises to.
        warmup_steps: How many updates the warm-up lasts.
        warmup_begin_lr: The rate at the start of the warm-up.
        warmup_mode: `"linear"` raises the rate evenly to `base_lr` during the warm-up, and `"constant"` holds it.

    Example:
        >>> import mxnet as mx
        >>> schedule = mx.lr_scheduler.MultiFactorScheduler([100, 150], factor=0.5, base_lr=1.0)
        >>> [schedule(update) for update in (100, 101, 151, 9999)]
        [1.0, 0.5, 0.25, 0.25]
    """

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.step, self.factor, self.cur_step_ind, self.count = list(step), factor, 0, 0
        _check_drops(self.step, factor)

    def _after_warmup(self, num_update: int) -> float:
        for passed in self.step[self.cur_step_ind : bisect.bisect_left(self.step, num_update)]:
            self.cur_step_ind, self.count, self.base_lr = self.cur_step_ind + 1, passed, self.base_lr * self.factor
            _log_drop(num_update, self.base_lr)
        return self.base_lr


class _Annealing(LRScheduler):
    """Goes from `base_lr` to `final_lr` between the end of the warm-up and `max_update`."""

    final_lr: float = 0  # For schedules that were saved before MXNet had this setting.

    def _set_course(self, max_update: int, final_lr: float) -> None:
        if max_update < 1:
            raise ValueError(f"max_update must be at least 1, not {max_update}.")
        self.base_lr_orig, self.final_lr = self.base_lr, final_lr
        self.max_update, self.max_steps = max_update, max_update - self.warmup_steps

    def _after_warmup(self, num_update: int) -> float:
        length = self.max_update - self.warmup_steps
        progress = (num_update - self.warmup_steps) / length if num_update < self.max_update else 1.0
        self.base_lr = self.final_lr + (self.base_lr_orig - self.final_lr) * self._share_left(progress)
        return self.base_lr

    def _share_left(self, progress: float) -> float:
        raise NotImplementedError


class PolyScheduler(_Annealing):
    """Lowers the learning rate along a polynomial, and then holds it at `final_lr`.

    Pass it to an optimizer as `lr_scheduler`. It counts updates, which are batches and not epochs.

    Args:
        max_update: The update at which the rate reaches `final_lr`. The warm-up counts towards it.
        base_lr: The rate to start from, after any warm-up. Set it here: an optimizer's `learning_rate` does not move
            the curve.
        pwr: The distance from `final_lr` shrinks as the share of updates that are left, to this power. 1 is linear.
        final_lr: The last rate.
        warmup_steps: How many updates the warm-up lasts.
        warmup_begin_lr: The rate at the start of the warm-up.
        warmup_mode: `"linear"` raises the rate evenly to `base_lr` during the warm-up, and `"constant"` holds it.

    Example:
        >>> import mxnet as mx
        >>> schedule = mx.lr_scheduler.PolyScheduler(max_update=100, base_lr=1.0, pwr=2)
        >>> [schedule(update) for update in (0, 50, 100)]
        [1.0, 0.25, 0.0]
    """

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self._set_course(max_update, final_lr)
        self.power = pwr

    def _share_left(self, progress: float) -> float:
        return (1 - progress) ** self.power


class CosineScheduler(_Annealing):
    """Lowers the learning rate along half a wave of a cosine, and then holds it at `final_lr`.

    Pass it to an optimizer as `lr_scheduler`. It counts updates, which are batches and not epochs.

    Args:
        max_update: The update at which the rate reaches `final_lr`. The warm-up counts towards it.
        base_lr: The rate to start from, after any warm-up. Set it here: an optimizer's `learning_rate` does not move
            the curve.
        final_lr: The last rate.
        warmup_steps: How many updates the warm-up lasts.
        warmup_begin_lr: The rate at the start of the warm-up.
        warmup_mode: `"linear"` raises the rate evenly to `base_lr` during the warm-up, and `"constant"` holds it.

    Example:
        >>> import mxnet as mx
        >>> schedule = mx.lr_scheduler.CosineScheduler(max_update=110, base_lr=1.0, warmup_steps=10)
        >>> [round(schedule(update), 2) for update in (2, 10, 60, 110)]
        [0.2, 1.0, 0.5, 0.0]
    """

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self._set_course(max_update, final_lr)

    def _share_left(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


def _check_drops(steps: Sequence[int], factor: float) -> None:
    if not steps or steps[0] < 1 or any(later <= earlier for earlier, later in itertools.pairwise(steps)):
        raise ValueAssertionError(f"steps must start at 1 or later and increase, but got {steps}.")
    if factor > 1:
        raise ValueError(f"factor must be at most 1, so that the rate does not grow, but is {factor}.")


def _log_drop(num_update: int, rate: float) -> None:
    logging.info("Update[%d]: the learning rate is now %.5e", num_update, rate)
