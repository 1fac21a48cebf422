"""Where MXNet keeps `np.meshgrid`."""

from mxnet.numpy._functions.shapes import meshgrid

__all__ = ["meshgrid"]
