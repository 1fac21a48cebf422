"""Iterators that give batches of data to a module, from arrays and from files."""

from mxnet.base import _missing_attribute
from mxnet.io import io, utils
from mxnet.io.io import *
from mxnet.io.utils import _getdata_by_idx, _has_instance, _init_data

__getattr__ = _missing_attribute(__name__)
