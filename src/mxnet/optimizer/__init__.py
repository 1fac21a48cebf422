"""Rules that update weights from their gradients."""

from mxnet.optimizer import contrib, optimizer
from mxnet.optimizer.optimizer import *

__all__ = ["contrib"]
__all__ += optimizer.__all__
