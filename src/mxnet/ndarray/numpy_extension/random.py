"""`npx.random`, as `F` has it for arrays."""

from mxnet.numpy_extension.random import *  # noqa: F403
