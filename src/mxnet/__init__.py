"""The API of MXNet 1.9.1, running on Relight."""

from mxnet import (
    attribute,
    autograd,
    base,
    callback,
    context,
    contrib,
    engine,
    error,
    executor,
    executor_manager,
    gluon,
    image,
    initializer,
    io,
    kvstore,
    libinfo,
    library,
    log,
    lr_scheduler,
    metric,
    model,
    module,
    monitor,
    name,
    ndarray,
    notebook,
    numpy,
    numpy_extension,
    operator,
    optimizer,
    profiler,
    random,
    recordio,
    registry,
    rnn,
    rtc,
    runtime,
    symbol,
    test_utils,
    util,
    visualization,
)
from mxnet import image as img
from mxnet import initializer as init
from mxnet import kvstore as kv
from mxnet import module as mod
from mxnet import monitor as mon
from mxnet import ndarray as nd
from mxnet import numpy as np
from mxnet import numpy_extension as npx
from mxnet import random as rnd
from mxnet import symbol as sym
from mxnet import visualization as viz
from mxnet.attribute import AttrScope
from mxnet.base import MXNetError, _missing_attribute
from mxnet.context import Context, cpu, cpu_pinned, current_context, gpu
from mxnet.ndarray import numpy as _nd_np
from mxnet.ndarray import numpy_extension as _nd_npx
from mxnet.symbol import numpy as _sym_np
from mxnet.symbol import numpy_extension as _sym_npx
from mxnet.symbol.numpy import _symbol as np_symbol
from mxnet.util import is_np_array, is_np_shape, np_array, np_shape, set_np_shape, use_np, use_np_array, use_np_shape

# These are built on NDArray and Symbol, so the packages of those cannot import them.
vars(nd).update(np=_nd_np, npx=_nd_npx)
vars(sym).update(np=_sym_np, npx=_sym_npx)

__version__ = "1.9.1"  # Libraries compare it. Relight's own version is `relight.__version__`.
__getattr__ = _missing_attribute(__name__)
