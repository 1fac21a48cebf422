"""Aids for testing operators and models: comparisons, random inputs, and checks of values and gradients."""

from collections import OrderedDict
from contextlib import contextmanager

from mxnet.base import _missing_attribute
from mxnet.context import Context, current_context
from mxnet.ndarray import array
from mxnet.ndarray.ndarray import _STORAGE_TYPE_STR_TO_ID
from mxnet.runtime import Features
from mxnet.symbol import Symbol
from mxnet.test_utils._comparison import *
from mxnet.test_utils._consistency import *
from mxnet.test_utils._datasets import *
from mxnet.test_utils._distributions import *
from mxnet.test_utils._inputs import *
from mxnet.test_utils._references import *
from mxnet.test_utils._setting import *
from mxnet.test_utils._sparse import *
from mxnet.test_utils._symbols import *
from mxnet.util import getenv, setenv, use_np

__getattr__ = _missing_attribute(__name__)
