"""Compiling CUDA source at run time, which Relight does not support."""

from mxnet._unsupported import stand_ins
from relight._engine import RTC

_functions = stand_ins(__name__, "CudaKernel CudaModule", RTC)
globals().update(_functions)
__all__ = list(_functions)
