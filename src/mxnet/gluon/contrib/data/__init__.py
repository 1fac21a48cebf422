"""Contributed data sets and samplers."""

from mxnet.gluon.contrib.data import sampler, text
from mxnet.gluon.contrib.data.sampler import *
