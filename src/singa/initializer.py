"""Ways to fill a tensor of weights.

A matrix's fans are its rows and its columns. Those of a convolution's weight are its input and output channels, each
times the size of the window.
"""

import math

import numpy as np

from singa import tensor as _tensor
from singa._checks import require as _require
from singa.tensor import Tensor


def _fans(t: Tensor) -> tuple[float, float]:
    if t.ndim() == 2:
        return t.shape
    if 3 <= t.ndim() <= 5:
        window = math.prod(t.shape[2:])
        return t.shape[1] * window, t.shape[0] * window
    return math.sqrt(t.size()), math.sqrt(t.size())


def _normal(t: Tensor, gain: float, fan: float) -> None:
    t.gaussian(0, math.sqrt(gain / max(fan, 1)))


def _uniform(t: Tensor, gain: float, fan: float) -> None:
    bound = math.sqrt(3 * gain / max(fan, 1))
    t.uniform(-bound, bound)


def he_normal(t: Tensor) -> None:
    """Draw normally, with variance 2 / fan_in."""
    _normal(t, 2, _fans(t)[0])


def he_uniform(t: Tensor) -> None:
    """Draw uniformly, with variance 2 / fan_in."""
    _uniform(t, 2, _fans(t)[0])


def lecun_normal(t: Tensor) -> None:
    """Draw normally, with variance 1 / fan_in."""
    _normal(t, 1, _fans(t)[0])


def lecun_uniform(t: Tensor) -> None:
    """Draw uniformly, with variance 1 / fan_in."""
    _uniform(t, 1, _fans(t)[0])


def glorot_normal(t: Tensor) -> None:
    """Draw normally, with variance 2 / (fan_in + fan_out)."""
    _normal(t, 2, sum(_fans(t)))


def glorot_uniform(t: Tensor) -> None:
    """Draw uniformly, with variance 2 / (fan_in + fan_out)."""
    _uniform(t, 2, sum(_fans(t)))


def _mean_fan(fan_in: float, fan_out: float) -> float:
    _require(fan_in > 0 or fan_out > 0, "fan_in or fan_out must be positive.")
    return (fan_in + fan_out) / 2 if fan_in and fan_out else fan_in + fan_out


def gaussian(t: Tensor, fan_in: float = 0, fan_out: float = 0) -> None:
    """Draw normally, with variance 2 over the mean of the fans that are given."""
    _normal(t, 2, _mean_fan(fan_in, fan_out))


def uniform(t: Tensor, fan_in: float = 0, fan_out: float = 0) -> None:
    """Draw uniformly, with variance 1 over the mean of the fans that are given."""
    _uniform(t, 1, _mean_fan(fan_in, fan_out))


def xavier(t: Tensor) -> None:
    """Draw uniformly, with variance 2 over the sum of the first two sizes."""
    _uniform(t, 2, sum(t.shape[:2]))


def glorot(t: Tensor) -> None:
    """Draw normally, with variance 2 over the sum of the first two sizes."""
    _normal(t, 2, sum(t.shape[:2]))


def msra(t: Tensor) -> None:
    """Draw normally, with variance 2 over the first size."""
    _normal(t, 2, t.shape[0])


def _check_matrix(t: Tensor) -> None:
    if t.ndim() != 2:
        raise ValueError(f"a matrix is needed, not shape {t.shape}.")


def eye(t: Tensor) -> None:
    """Fill a matrix with ones on the diagonal, and zeros elsewhere."""
    _check_matrix(t)
    t.copy_from(np.eye(*t.shape))


def orthogonal(t: Tensor, gain: float = 1.0) -> None:
    """Fill a matrix with random orthonormal rows or columns, whichever are fewer, times `gain`."""
    _check_matrix(t)
    left, _, right = np.linalg.svd(_tensor.to_numpy(Tensor(t.shape, t.device).gaussian(0, 1)), full_matrices=False)
    t.copy_from(gain * left @ right)
