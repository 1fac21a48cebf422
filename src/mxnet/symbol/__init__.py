"""Symbols: graphs of operators that run later. Also known as `mx.sym`."""

from mxnet.base import _missing_attribute
from mxnet.symbol import _internal, contrib, image, linalg, op, random, sparse
from mxnet.symbol._functions import *
from mxnet.symbol.op import *
from mxnet.symbol.symbol import Symbol

__getattr__ = _missing_attribute(__name__)
