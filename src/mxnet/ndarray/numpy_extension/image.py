"""`npx.image`, as `F` has it for arrays."""

from mxnet.numpy_extension.image import *  # noqa: F403
