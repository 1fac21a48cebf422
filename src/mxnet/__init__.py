"""The API of MXNet 1.9.1, running on Relight."""

import typing as _typing

from mxnet import (
    _lazy,
    _repairs,
    _saved_operators,
    _star_imports,
    attribute,
    autograd,
    base,
    context,
    engine,
    error,
    executor,
    gluon,
    initializer,
    kvstore,
    libinfo,
    library,
    log,
    lr_scheduler,
    name,
    ndarray,
    numpy,
    numpy_extension,
    operator,
    optimizer,
    profiler,
    random,
    registry,
    rtc,
    runtime,
    symbol,
    symbol_doc,
    util,
)
from mxnet import initializer as init
from mxnet import kvstore as kv
from mxnet import ndarray as nd
from mxnet import numpy as np
from mxnet import numpy_extension as npx
from mxnet import random as rnd
from mxnet import symbol as sym
from mxnet.attribute import AttrScope
from mxnet.base import MXNetError
from mxnet.context import Context, cpu, cpu_pinned, current_context, gpu
from mxnet.ndarray import numpy as _nd_np
from mxnet.ndarray import numpy_extension as _nd_npx
from mxnet.symbol import numpy as _sym_np
from mxnet.symbol import numpy_extension as _sym_npx
from mxnet.symbol.numpy import _symbol as np_symbol
from mxnet.util import is_np_array, is_np_shape, np_array, np_shape, set_np_shape, use_np, use_np_array, use_np_shape

if _typing.TYPE_CHECKING:  # Editors cannot see what is imported on demand.
    from mxnet import (
        callback,
        contrib,
        image,
        io,
        metric,
        model,
        module,
        onnx,
        recordio,
        rnn,
        test_utils,
        visualization,
    )

    img = image
    mod = module
    viz = visualization

# These are built on NDArray and Symbol, so the packages of those cannot import them.
# They are found on demand, so that `from mxnet.ndarray import *` leaves a program's own `np` alone.
vars(nd)["__getattr__"] = _lazy.with_hidden(vars(nd)["__getattr__"], np=_nd_np, npx=_nd_npx)
vars(sym)["__getattr__"] = _lazy.with_hidden(vars(sym)["__getattr__"], np=_sym_np, npx=_sym_npx)

_repairs.install()
_star_imports.install()

__version__ = libinfo.__version__
__getattr__, __dir__ = _lazy.on_demand(
    __name__,
    """
    callback contrib executor_manager image io metric model module monitor notebook numpy_dispatch_protocol
    numpy_op_signature onnx recordio rnn test_utils visualization
    """,
    img="image",
    mod="module",
    mon="monitor",
    viz="visualization",
)

# Last, since in a scheduler or a server it never returns.
kvstore.kvstore_server._init_kvstore_server_module()
