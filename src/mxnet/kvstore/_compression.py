"""Two-bit gradient compression (Seide et al., 2014; Strom, 2015)."""

from collections.abc import Mapping, Sequence
from typing import Any

from mxnet._kinds import as_classic
from mxnet.kvstore._arrays import Key
from mxnet.ndarray import NDArray
from relight._engine import ArgumentError, UnsupportedError


class TwoBitCompression:
    """Sends each element as `-threshold`, 0 or `threshold`, and carries what that leaves out into the next push."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if settings.get("type") != "2bit" or settings.keys() - {"type", "threshold"}:
            raise ArgumentError(f"gradient compression takes type='2bit' and a threshold, not {dict(settings)}.")
        self.threshold = float(settings.get("threshold", 0.5))
        if not self.threshold > 0:
            raise ArgumentError(f"the threshold of gradient compression must be above 0, not {self.threshold}.")
        self._residuals: dict[tuple[Key, int], NDArray] = {}

    def __call__(self, key: Key, grads: Sequence[NDArray]) -> list[NDArray]:
        """Return what arrives of each device's gradient."""
        return [self.restore(self.signs(key, sender, grad), grad) for sender, grad in enumerate(grads)]

    def signs(self, key: Key, sender: int, grad: NDArray) -> NDArray:
        """Return -1, 0 or 1 for each element, and remember what that leaves out."""
        if grad.stype != "default":
            raise UnsupportedError(f"only dense gradients can be compressed, but that of key {key!r} is sparse.")
        owed = as_classic(grad).astype(_working_dtype(grad), copy=False)
        if (key, sender) in self._residuals:
            owed = owed + self._residuals[key, sender].as_in_context(grad.context)
        signs = (owed >= self.threshold) - (owed <= -self.threshold)
        self._residuals[key, sender] = owed - signs * self.threshold
        return signs

    def restore(self, signs: NDArray, grad: NDArray) -> NDArray:
        """Return the values that signs, or sums of them, stand for, in the dtype of `grad`."""
        return (signs.astype(_working_dtype(grad), copy=False) * self.threshold).astype(grad.dtype, copy=False)


def _working_dtype(grad: NDArray) -> Any:
    return "float32" if grad.handle.dtype.is_half else grad.dtype
