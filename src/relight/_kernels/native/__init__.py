"""Kernels that call the C++ library."""
