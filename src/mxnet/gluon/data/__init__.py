"""Data sets, and the loader that makes batches of them."""

from mxnet.base import _missing_attribute
from mxnet.gluon.data import dataloader, dataset, sampler, vision
from mxnet.gluon.data.dataloader import *
from mxnet.gluon.data.dataset import *
from mxnet.gluon.data.sampler import *

__getattr__ = _missing_attribute(__name__)
