"""Faster kernels for GPUs. There the host's time for each launch often counts for more than the arithmetic."""

from relight._kernels.cuda import batch_norm, elementwise

__all__ = ["batch_norm", "elementwise"]
