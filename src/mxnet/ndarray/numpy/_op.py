"""`mx.np`, as `F` has it for arrays."""

from mxnet.numpy._functions import *  # noqa: F403
