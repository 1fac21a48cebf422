"""The functions of `np.linalg` that NumPy itself computes, on copies in main memory and without gradients."""

import numpy as onp

from mxnet.numpy.fallback import _fallback

__all__ = "cond lstsq matrix_power matrix_rank multi_dot qr".split()

globals().update({name: _fallback(onp.linalg, name, __name__) for name in __all__})
