"""`mx.npx`, as `F` has it for arrays."""

from mxnet.numpy_extension._op import *  # noqa: F403
