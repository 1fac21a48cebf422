"""Faster kernels for GPUs. There the host's time for each launch often counts for more than the arithmetic."""
