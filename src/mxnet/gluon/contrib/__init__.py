"""Contributed parts of Gluon."""

from mxnet.base import _missing_attribute
from mxnet.gluon.contrib import cnn, data, estimator, nn, rnn

__getattr__ = _missing_attribute(__name__)
