"""Contributed recurrent cells."""

from mxnet.gluon.contrib.rnn import conv_rnn_cell, rnn_cell
from mxnet.gluon.contrib.rnn.conv_rnn_cell import *
from mxnet.gluon.contrib.rnn.rnn_cell import *

__all__ = [*conv_rnn_cell.__all__, *rnn_cell.__all__]
