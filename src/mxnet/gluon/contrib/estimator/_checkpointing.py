"""Saving a run as it goes, and taking it up again."""

import contextlib
import os
import re
from typing import Any

from mxnet.gluon.contrib.estimator._progress import Judging, Periodic
from relight._engine.formats import saving_together

_EXTENSIONS = ".params", ".states"


class CheckpointHandler(Periodic, Judging):
    """Saves the parameters and the trainer's states as `prefix-epoch3batch400`, keeping the last `max_checkpoints`.

    With `save_best`, `prefix-best` is the checkpoint with the best `monitor`: the lowest or highest, as `mode` says or
    else the metric's name suggests. With `resume_from_checkpoint`, training goes on from the latest in `model_dir`.
    """

    trained_epoch = trained_batch = -1
    _earlier_epochs = _earlier_batches = 0

    def __init__(
        self,
        model_dir: str,
        model_prefix: str = "model",
        monitor: Any = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        super().__init__(epoch_period, batch_period)
        self.monitor, self.save_best, self.verbose = monitor, save_best, verbose
        if save_best:
            self._watch(monitor, mode)
        self.model_dir, self.model_prefix = model_dir, model_prefix
        self.max_checkpoints, self.resume_from_checkpoint = max_checkpoints, resume_from_checkpoint
        self.saved_checkpoints: list[str] = []
        os.makedirs(model_dir, exist_ok=True)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Start afresh, or resume."""
        super().train_begin(estimator)
        self._earlier_epochs = self._earlier_batches = 0
        if self.save_best:
            self._forget_best()
        if self.resume_from_checkpoint:
            self._resume(estimator)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        """Save the graph after the first batch, and a checkpoint if one is due."""
        if self.current_batch == 0:
            if traced := getattr(estimator.net, "_cached_graph", None):
                traced[1].save(self._path(f"{self.model_prefix}-symbol.json"))
            else:
                estimator.logger.info("The network is not hybridized, so only its parameters will be saved.")
        super().batch_end(estimator)

    def _act(self, estimator: Any) -> None:
        epoch, batch = self._earlier_epochs + self.current_epoch, self._earlier_batches + self.current_batch
        name = f"{self.model_prefix}-epoch{epoch}batch{batch}"
        self._save(estimator, name)
        self.saved_checkpoints = [*(each for each in self.saved_checkpoints if each != name), name]
        while len(self.saved_checkpoints) > self.max_checkpoints:
            oldest = self.saved_checkpoints.pop(0)
            for extension in _EXTENSIONS:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(self._path(oldest + extension))
        if self.save_best and self._has_improved():
            self._save(estimator, f"{self.model_prefix}-best")

    def _save(self, estimator: Any, name: str) -> None:
        # A checkpoint is found by its parameters, so they come last: one that was cut short is not resumed from.
        with saving_together():
            estimator.trainer.save_states(self._path(f"{name}.states"))
            estimator.net.save_parameters(self._path(f"{name}.params"))
        if self.verbose > 0:
            estimator.logger.info("[Epoch %d] CheckpointHandler: saved %s", self.current_epoch, self._path(name))

    def _resume(self, estimator: Any) -> None:
        # A name gives a batch's index if it was saved after a batch, but a count if after an epoch.
        by_batch = bool(estimator.max_batch)
        if bool(self.batch_period) != by_batch or bool(self.epoch_period) == by_batch:
            raise AssertionError(
                "to resume, save in the unit that fit is given: with epoch_period alone for epochs, "
                "and with batch_period and epoch_period=None for batches."
            )
        pattern = re.compile(rf"{re.escape(self.model_prefix)}-epoch(\d+)batch(\d+)\.params")
        matches = filter(None, map(pattern.fullmatch, os.listdir(self.model_dir)))
        found = sorted((int(match[1]), int(match[2]), match[0].removesuffix(".params")) for match in matches)
        if not found:
            estimator.logger.info("CheckpointHandler: %s has no checkpoint, so training starts afresh.", self.model_dir)
            return
        self.trained_epoch, self.trained_batch, name = found[-1]
        unit, done = ("max_batch", self.trained_batch + 1) if by_batch else ("max_epoch", self.trained_epoch + 1)
        if (left := getattr(estimator, unit) - done) <= 0:
            raise ValueError(f"{name} has already trained for as long as fit was asked to.")
        estimator.net.load_parameters(self._path(f"{name}.params"), ctx=estimator.context)
        estimator.trainer.load_states(self._path(f"{name}.states"))
        setattr(estimator, unit, left)
        self._earlier_epochs = self.trained_epoch + 1
        self._earlier_batches = self.trained_batch + 1 if by_batch else self.trained_batch
        estimator.logger.warning("CheckpointHandler: resumed from %s, with %d to go.", name, left)

    def _path(self, name: str) -> str:
        return os.path.join(self.model_dir, name)
