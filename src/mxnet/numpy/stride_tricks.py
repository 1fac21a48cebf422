"""Where MXNet keeps `np.broadcast_arrays`."""

from mxnet.numpy._functions.shapes import broadcast_arrays

__all__ = ["broadcast_arrays"]
