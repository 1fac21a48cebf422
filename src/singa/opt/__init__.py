"""Optimizers, and schedules for their rates."""

from singa.opt._adaptive import AdaGrad, Adam, RMSProp
from singa.opt._base import Optimizer
from singa.opt._distributed import DistOpt
from singa.opt._rates import Constant, DecayScheduler, ExponentialDecay
from singa.opt._sgd import SGD
