"""MXNet's first learning-rate schedules. `mx.lr_scheduler` replaced them."""

import logging

__all__ = ["FactorScheduler", "LearningRateScheduler"]


class LearningRateScheduler:
    """Maps the number of an iteration to a learning rate, which starts from `base_lr`."""

    def __init__(self) -> None:
        self.base_lr = 0.01

    def __call__(self, iteration: int) -> float:
        """Return the learning rate."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


class FactorScheduler(LearningRateScheduler):
    """Multiplies the rate by `factor` every `step` iterations."""

    _stage = 0

    def __init__(self, step: int, factor: float = 0.1) -> None:
        super().__init__()
        if step < 1 or factor >= 1:
            raise ValueError(f"step must be at least 1 and factor below 1, but they are {step} and {factor}.")
        self.step, self.factor = step, factor

    def __call__(self, iteration: int) -> float:
        """Return the learning rate, and log it when it changes."""
        previous, self._stage = self._stage, int(iteration // self.step)
        rate = self.base_lr * self.factor**self._stage
        if self._stage != previous:
            logging.info("Iteration[%d]: the learning rate is now %.5f", iteration, rate)
        return rate
