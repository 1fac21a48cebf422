"""Kernels for csr and row_sparse arrays. Their cost follows the stored entries, unless the result itself is dense."""

from relight._kernels.sparse import elementwise, gradients, products, reductions, selection, updates  # noqa: F401 - They register kernels.
