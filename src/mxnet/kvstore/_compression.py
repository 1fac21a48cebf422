"""Two-bit gradient compression (Seide et al., 2014; Strom, 2015)."""

from collections.abc import Mapping, Sequence
from typing import Any

from mxnet.kvstore._arrays import Key
from mxnet.ndarray import NDArray
from relight._core.errors import ArgumentError, UnsupportedError


class TwoBitCompression:
    """Sends each element as `-threshold`, 0 or `threshold`, and carries what that leaves out into the next push."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if settings.get("type") != "2bit" or settings.keys() - {"type", "threshold"}:
            raise ArgumentError(f"gradient compression takes type='2bit' and a threshold, not {dict(settings)}.")
        self._threshold = float(settings.get("threshold", 0.5))
        if not self._threshold > 0:
            raise ArgumentError(f"the threshold of gradient compression must be above 0, not {self._threshold}.")
        self._residuals: dict[tuple[Key, int], NDArray] = {}

    def __call__(self, key: Key, grads: Sequence[NDArray]) -> list[NDArray]:
        """Return what arrives of each device's gradient."""
        if any(grad.stype != "default" for grad in grads):
            raise UnsupportedError(f"only dense gradients can be compressed, but that of key {key!r} is sparse.")
        return [self._send((key, sender), grad) for sender, grad in enumerate(grads)]

    def _send(self, channel: tuple[Key, int], grad: NDArray) -> NDArray:
        owed = grad.astype("float32", copy=False) if grad.handle.dtype.is_half else grad
        if channel in self._residuals:
            owed = owed + self._residuals[channel].as_in_context(grad.context)
        sent = ((owed >= self._threshold) - (owed <= -self._threshold)) * self._threshold
        self._residuals[channel] = owed - sent
        return sent.astype(grad.dtype, copy=False)
