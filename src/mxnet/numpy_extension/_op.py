"""A function for each operator that NumPy lacks."""

from typing import TYPE_CHECKING

from mxnet.numpy._calls import operator_functions

_functions = {name: each for name, each in operator_functions(__name__, "_npx_").items() if not name.startswith("_")}
globals().update(_functions)
if TYPE_CHECKING:
    from mxnet._stubs.numpy_extension_op import *  # noqa: F403
else:
    __all__ = list(_functions)
