"""Working with data sets of images."""

from mxnet.base import _missing_attribute
from mxnet.gluon.data.vision import datasets, transforms
from mxnet.gluon.data.vision.datasets import *

__getattr__ = _missing_attribute(__name__)
