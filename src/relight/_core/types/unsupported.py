"""The parts of MXNet that Relight leaves out on purpose, and what to tell those who ask for them."""

import re
from typing import NoReturn

from relight._core.types.errors import UnsupportedError

C_API = "Relight has no C API, so it cannot be called through ctypes or load MXNet's extension libraries."
RTC = "Relight does not compile CUDA source at run time. Write the operator with mx.operator.CustomOp."
TENSORRT = "Relight does not support TensorRT. Use the original model; hybridizing it fuses its layers."
TVM = "Relight does not support operators that were built with TVM."

_BY_OPERATOR = {
    r"intgemm_\w+": "Relight does not support the intgemm operators. Use the float model that they started from.",
    r"dgl_\w+|edge_id": "Relight does not support the DGL operators.",
    r"tvm_\w+": TVM,
    r"TensorRT": TENSORRT,
    r"Native|NDArray": "It holds addresses in the process that saved it. Use mx.operator.CustomOp.",
}


def why_no_operator(name: str) -> str | None:
    """Return the reason if an operator, named with or without its prefix, is left out on purpose."""
    bare = name.removeprefix("_contrib_").removeprefix("_npx_").removeprefix("_")
    return next((reason for pattern, reason in _BY_OPERATOR.items() if re.fullmatch(pattern, bare)), None)


def refuse(what: str, reason: str) -> NoReturn:
    """Raise the error for something that is left out."""
    raise UnsupportedError(f"{what} is not available. {reason}")
