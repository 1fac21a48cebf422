"""Choosing the factor that keeps small gradients from vanishing in half precision."""

import logging
from collections.abc import Iterable
from typing import Any

from mxnet import autograd
from mxnet.ndarray import NDArray
from relight._engine import Array, Device
from relight._engine.operators import multi_all_finite

__all__ = ["LossScaler"]

_MIN_LOSS_SCALE = 2.0**-24  # Gradients that are NaN at any scale must not drive it to zero.


class LossScaler:
    """Halves the scale whenever gradients overflow, and doubles it after 2,000 steps in which none did."""

    def __init__(self) -> None:
        # Programs tune these by name.
        self._loss_scale, self._max_loss_scale = 2.0**16, 2.0**24
        self._scale_seq_len, self._unskipped = 2000, 0

    @property
    def loss_scale(self) -> float:
        """The factor for the next loss."""
        return self._loss_scale

    def has_overflow(self, params: Iterable[Any]) -> bool:
        """Return whether any of the parameters' gradients is infinite or NaN, and adjust the scale."""
        return self._adjust(self._sees_overflow(params))

    def _sees_overflow(self, params: Iterable[Any]) -> bool:
        return not _all_finite(grad for param in params for grad in param._grad or ())

    def _adjust(self, overflowed: bool) -> bool:
        self._unskipped = 0 if overflowed else self._unskipped + 1
        if overflowed:
            self._rescale(max(self._loss_scale / 2, _MIN_LOSS_SCALE))
        elif self._unskipped >= self._scale_seq_len:
            self._rescale(min(self._loss_scale * 2, self._max_loss_scale))
        return overflowed

    def _rescale(self, scale: float) -> None:
        self._loss_scale, self._unskipped = scale, 0
        logging.info("AMP: the loss scale is now %g", scale)


def _all_finite(arrays: Iterable[NDArray]) -> bool:
    groups: dict[Device, list[Array]] = {}
    for array in arrays:
        values = (array if array.stype == "default" else array.data).handle
        groups.setdefault(values.spec.device, []).append(values)
    with autograd.pause():
        verdicts = [NDArray(multi_all_finite(*group)) for group in groups.values()]
    return all(verdict.asscalar() for verdict in verdicts)
