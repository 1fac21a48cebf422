"""Gluon: networks as Python objects, which can be compiled."""

from mxnet.base import _missing_attribute
from mxnet.gluon import block, contrib, data, loss, model_zoo, nn, parameter, rnn, trainer, utils
from mxnet.gluon.block import *
from mxnet.gluon.parameter import *
from mxnet.gluon.trainer import Trainer

__getattr__ = _missing_attribute(__name__)
