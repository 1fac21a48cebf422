"""Gluon: networks as Python objects, which can be compiled."""

from mxnet import _lazy
from mxnet.gluon import block, loss, nn, parameter, trainer, utils
from mxnet.gluon.block import *
from mxnet.gluon.parameter import *
from mxnet.gluon.trainer import Trainer

__getattr__, __dir__ = _lazy.on_demand(__name__, "contrib data model_zoo rnn")
