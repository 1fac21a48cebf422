"""Gluon: networks as Python objects, which can be compiled."""

from mxnet.gluon import block, data, loss, model_zoo, nn, parameter, utils
from mxnet.gluon.block import *
from mxnet.gluon.parameter import *
