"""Recurrent networks: fused layers, which are fast, and cells, which take one step at a time."""

from mxnet.gluon.rnn import rnn_cell, rnn_layer
from mxnet.gluon.rnn.rnn_cell import *
from mxnet.gluon.rnn.rnn_layer import *
