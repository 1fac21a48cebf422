"""Kernels that find a faster way through PyTorch."""
