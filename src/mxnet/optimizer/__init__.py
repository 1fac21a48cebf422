"""Rules that update weights from their gradients."""

from mxnet.optimizer import optimizer
from mxnet.optimizer.optimizer import *
from mxnet.optimizer.optimizer import __all__, __getattr__
