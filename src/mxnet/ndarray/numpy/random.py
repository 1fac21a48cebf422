"""`np.random`, as `F` has it for arrays."""

from mxnet.numpy.random import *  # noqa: F403
