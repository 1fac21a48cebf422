"""Aids for testing operators and models: comparisons, random inputs, and checks of values and gradients."""

import importlib as _importlib
import importlib.util as _importlib_util
from collections import OrderedDict
from contextlib import contextmanager
from typing import Any as _Any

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

# Programs count on `from mxnet.test_utils import *` for these modules. Some are slow to import, so all wait until then.
_MODULES = {"mx": "mxnet", "np": "numpy", "npt": "numpy.testing", "rnd": "numpy.random", "ss": "scipy.stats"} | {
    name: name
    for name in "bz2 errno gzip json logging numbers os platform requests struct sys time traceback zipfile".split()
}
_MODULES = {alias: name for alias, name in _MODULES.items() if _importlib_util.find_spec(name.partition(".")[0])}

__all__ = [*(name for name in globals() if not name.startswith("_")), *_MODULES]


def __getattr__(name: str) -> _Any:
    return _importlib.import_module(_MODULES[name]) if name in _MODULES else _missing_attribute(__name__)(name)
