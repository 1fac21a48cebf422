"""Faster kernels. Each is registered beside a plain one, says when it applies, and is tested against it."""

from relight._kernels import convolution, l2_normalization, pooling, products, recurrent, row_sums, sgd, sparse  # noqa: F401 - Importing them registers their kernels.
