"""Kernels for csr and row_sparse arrays. Their cost follows the stored entries, unless the result itself is dense."""
