"""Gluon: networks as Python objects, which can be compiled."""

import typing as _typing

from mxnet import _lazy
from mxnet.gluon import block, loss, nn, parameter, trainer, utils
from mxnet.gluon.block import *
from mxnet.gluon.parameter import *
from mxnet.gluon.trainer import Trainer

if _typing.TYPE_CHECKING:
    from mxnet.gluon import contrib, data, model_zoo, rnn

__getattr__, __dir__ = _lazy.on_demand(__name__, "contrib data model_zoo rnn")
