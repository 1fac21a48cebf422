"""Recurrent networks as symbols: cells, an iterator over buckets of sentences, and checkpoints."""

from mxnet.rnn import io, rnn, rnn_cell
from mxnet.rnn.io import *
from mxnet.rnn.rnn import *
from mxnet.rnn.rnn_cell import *
