"""`np.linalg`, as `F` has it for arrays."""

from mxnet.numpy.linalg import *  # noqa: F403
