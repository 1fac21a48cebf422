"""Faster kernels. Each is registered beside a plain one, says when it applies, and is tested against it."""

from relight._kernels import (  # noqa: F401 - Importing them registers their kernels.
    convolution,
    l2_normalization,
    pooling,
    products,
    recurrent,
    resizing,
    row_sums,
    sgd,
    sparse,
    suppression,
)
