"""Shapes and dense arrays to test with. The random ones come from NumPy's global stream."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxnet import ndarray as nd
from mxnet.ndarray import NDArray
from mxnet.test_utils._comparison import Values

__all__ = [
    "create_2d_tensor",
    "create_vector",
    "get_identity_mat",
    "get_identity_mat_batch",
    "new_matrix_with_real_eigvals_2d",
    "new_matrix_with_real_eigvals_nd",
    "new_orthonormal_matrix_2d",
    "new_sym_matrix_with_real_eigvals_2d",
    "new_sym_matrix_with_real_eigvals_nd",
    "rand_coord_2d",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "random_arrays",
    "random_sample",
    "random_uniform_arrays",
]


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """Return a random shape of at most `(dim0, dim1)`."""
    return _shape_within([dim0, dim1], allow_zero_size)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """Return a random shape of at most `(dim0, dim1, dim2)`."""
    return _shape_within([dim0, dim1, dim2], allow_zero_size)


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """Return a random shape of `num_dim` sizes, each at most `dim`."""
    return _shape_within([dim] * num_dim, allow_zero_size)


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    """Return a random point of whole numbers, which stay below the upper bounds."""
    return np.random.randint(x_low, x_high), np.random.randint(y_low, y_high)


def random_arrays(*shapes: Sequence[int]) -> Any:
    """Return a float32 NumPy array of standard normal values, or for several shapes a list of them."""
    drawn = [np.asarray(np.random.standard_normal(tuple(shape)), np.float32) for shape in shapes]
    return drawn[0] if len(shapes) == 1 else drawn


def random_uniform_arrays(
    *shapes: Sequence[int], low: float = 0.0, high: float = 1.0, dtype: Any = np.float32
) -> list[Values]:
    """Return a list of NumPy arrays of uniformly distributed values."""
    return [np.asarray(np.random.uniform(low, high, shape), dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    """Return `k` items, drawn without replacement."""
    if k not in range(len(population) + 1):
        raise AssertionError(f"cannot draw {k} of {len(population)} items.")
    return [population[index] for index in np.random.permutation(len(population))[:k]]


def create_vector(size: int, dtype: Any = np.int64) -> NDArray:
    """Return the NDArray `[0, 1, ..., size - 1]`."""
    return nd.arange(size, dtype=dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> NDArray:
    """Return a matrix in which each element is its row's number."""
    return create_vector(rows, dtype).expand_dims(1).broadcast_to((rows, columns))


def get_identity_mat(size: int) -> NDArray:
    """Return an identity matrix."""
    return nd.eye(size)


def get_identity_mat_batch(size: int) -> NDArray:
    """Return a batch of two identity matrices."""
    return nd.eye(size).broadcast_to((2, size, size))


def new_orthonormal_matrix_2d(n: int) -> Values:
    """Return a random orthogonal NumPy matrix."""
    return np.linalg.qr(np.random.standard_normal((n, n)))[0]


def new_sym_matrix_with_real_eigvals_2d(n: int) -> Values:
    """Return a random symmetric NumPy matrix, with eigenvalues between -10 and 10."""
    return _with_eigenvectors(new_orthonormal_matrix_2d(n))


def new_matrix_with_real_eigvals_2d(n: int) -> Values:
    """Return a random NumPy matrix with real eigenvalues between -10 and 10, and well-conditioned eigenvectors."""
    singular_values = np.random.uniform(1, 3, n)
    return _with_eigenvectors(new_orthonormal_matrix_2d(n) * singular_values @ new_orthonormal_matrix_2d(n))


def new_sym_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> Values:
    """Return a batch of matrices from `new_sym_matrix_with_real_eigvals_2d`."""
    return _batch_of(new_sym_matrix_with_real_eigvals_2d, shape)


def new_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> Values:
    """Return a batch of matrices from `new_matrix_with_real_eigvals_2d`."""
    return _batch_of(new_matrix_with_real_eigvals_2d, shape)


def _shape_within(limits: Sequence[int], allow_zero_size: bool) -> tuple[int, ...]:
    return tuple(np.random.randint(int(not allow_zero_size), limit + 1) for limit in limits)


def _with_eigenvectors(vectors: Values) -> Values:
    return vectors * np.random.uniform(-10, 10, len(vectors)) @ np.linalg.inv(vectors)


def _batch_of(make: Callable[[int], Values], shape: Sequence[int]) -> Values:
    return np.reshape([make(shape[-1]) for _ in range(math.prod(shape[:-2]))], shape)
