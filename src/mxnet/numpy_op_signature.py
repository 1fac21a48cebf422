"""The way from an operator's registered name to its function in `mx.np` or `mx.npx`."""

from collections.abc import Callable
from typing import Any

from mxnet import numpy, numpy_extension

_MODULES = {"_np_": numpy, "_npx__image_": numpy_extension.image, "_npx_": numpy_extension}


def _get_builtin_op(op_name: str) -> Callable[..., Any] | None:
    candidates = (
        (module, op_name.removeprefix(prefix)) for prefix, module in _MODULES.items() if op_name.startswith(prefix)
    )
    return next((getattr(module, name) for module, name in candidates), None)
