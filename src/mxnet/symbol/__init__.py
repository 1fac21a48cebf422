"""Symbols: graphs of operators that run later. Also known as `mx.sym`."""

from mxnet.base import _missing_attribute
from mxnet.symbol import _functions, _internal, contrib, image, linalg, op, random, sparse, symbol
from mxnet.symbol._functions import *
from mxnet.symbol.op import *
from mxnet.symbol.symbol import Symbol

# MXNet defines these beside the class, and programs import them from there.
vars(symbol).update({name: getattr(_functions, name) for name in _functions.__all__})

__getattr__ = _missing_attribute(__name__)
