"""Finding and loading the native library that suits this processor."""

import ctypes
import importlib.util
import os
import warnings
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from relight._core.types.errors import MXNetError

#: From the least to the most that a processor must support.
INSTRUCTION_SETS = ("baseline", "avx2", "avx512")

DONE, NO_MEMORY, BAD_INDEX = range(3)  # Mirrors `Status` in native/base/runtime.h.

_INDEX, _POINTER, _FLOAT, _INT, _BOOL = ctypes.c_int64, ctypes.c_void_p, ctypes.c_float, ctypes.c_int, ctypes.c_bool
#: The kernels that `relight._kernels.native.layers.layer_kernel` can call.
_LAYERS = """
    convolve convolve_depthwise convolve_winograd convolve_unpacked convolve_unpacked_winograd
    data_gradient data_gradient_winograd matmul
""".split()
_SIGNATURES = {
    "relight_set_threads": (None, [_POINTER] * 2),
    "relight_processor_level": (_INT, []),
    "relight_panel_width": (_INDEX, []),
    "relight_has_half": (_BOOL, []),
    **dict.fromkeys([f"relight_{name}" for name in _LAYERS], (_INT, [*[_POINTER] * 6, _INT])),
    "relight_weight_gradient": (_INT, [*[_POINTER] * 4, _INT]),
    "relight_weight_gradient_winograd": (_INT, [*[_POINTER] * 4, _INT]),
    "relight_run_layers": (_INT, [_POINTER, _INDEX, _POINTER, _INDEX, _INT]),
    "relight_winograd_size": (_INDEX, [_INDEX] * 2),
    "relight_winograd_prepare": (None, [_POINTER, _INDEX, _INDEX, _POINTER, _INT]),
    "relight_batch_norm": (_INT, [*[_POINTER] * 10, _INT]),
    "relight_batch_norm_backward": (_INT, [*[_POINTER] * 10, _INT]),
    "relight_sum_columns": (_INT, [_INDEX, _INDEX, *[_POINTER] * 4, _INT]),
    "relight_rnn": (_INT, [*[_POINTER] * 2, _INT]),
    "relight_rnn_backward": (_INT, [*[_POINTER] * 6, _INT]),
    "relight_softmax": (None, [_INDEX, _INDEX, *[_POINTER] * 3, _FLOAT, _INT]),
    "relight_softmax_backward": (None, [_INDEX, _INDEX, *[_POINTER] * 3, _INT]),
    "relight_log_softmax": (None, [_INDEX, _INDEX, *[_POINTER] * 2, _FLOAT, _INT]),
    "relight_log_softmax_backward": (None, [_INDEX, _INDEX, *[_POINTER] * 3, _INT]),
    "relight_log_likelihood": (None, [_INDEX, _INDEX, *[_POINTER] * 4, _INT]),
    "relight_log_likelihood_backward": (None, [_INDEX, _INDEX, *[_POINTER] * 5, _INT]),
    "relight_layer_norm": (None, [_INDEX, _INDEX, *[_POINTER] * 6, _FLOAT, _INT]),
    "relight_layer_norm_backward": (_INT, [_INDEX, _INDEX, *[_POINTER] * 8, _INT]),
    "relight_gelu_backward": (None, [_INDEX, *[_POINTER] * 3, _INT]),
    "relight_keep_where_equal": (None, [_INDEX, *[_POINTER] * 4, _INT]),
    "relight_max_pool": (_INT, [*[_POINTER] * 3, _INT]),
    "relight_find_maxima": (_INT, [*[_POINTER] * 4, _INT]),
    "relight_mean_pool": (_INT, [*[_POINTER] * 3, _INT]),
    "relight_scatter_add": (_INT, [_INDEX, _POINTER, _BOOL, _BOOL, _POINTER, _INDEX, _POINTER, _INDEX, _INT]),
    "relight_csr_dot": (None, [_INDEX, *[_POINTER] * 4, _INDEX, _POINTER, _INT]),
    "relight_rank_keys": (_INDEX, [_INDEX, _POINTER, _INDEX, _POINTER, _POINTER]),
    "relight_csr_transposed_dot": (_INT, [_INDEX, *[_POINTER] * 5, _INDEX, _POINTER, _INDEX, _INT]),
    "relight_l2_normalize": (None, [*[_INDEX] * 3, _BOOL, *[_POINTER] * 3, _FLOAT, _INT]),
    "relight_l2_backward": (None, [*[_INDEX] * 3, _BOOL, *[_POINTER] * 4, _INT]),
    "relight_suppress": (_INT, [_INDEX, _INDEX, *[_POINTER] * 3, _FLOAT, _INDEX, _INT]),
    "relight_sgd": (None, [_POINTER, _FLOAT, _INT]),
    "relight_adam": (None, [_POINTER, *[_FLOAT] * 3, _INT]),
}


@cache
def library() -> ctypes.CDLL | None:
    """Return the best library, or `None` if none was built. `RELIGHT_NATIVE` sets a limit, or is `off`."""
    limit = os.environ.get("RELIGHT_NATIVE") or INSTRUCTION_SETS[-1]
    if limit not in (*INSTRUCTION_SETS, "off"):
        raise ValueError(f"RELIGHT_NATIVE must be one of {', '.join(INSTRUCTION_SETS)} or off, not {limit!r}.")
    try:
        paths = [] if limit == "off" else runnable()
        allowed = [path for name, path in paths if INSTRUCTION_SETS.index(name) <= INSTRUCTION_SETS.index(limit)]
        return load(allowed[-1]) if allowed else None
    except OSError as error:
        warnings.warn(f"Relight's native kernels cannot be loaded, so it will be slower: {error}", stacklevel=2)
        return None


def loaded() -> ctypes.CDLL:
    """Return the library, to a kernel that was chosen because there is one."""
    found = library()
    assert found is not None
    return found


def check(status: int) -> None:
    """Raise if a kernel did not finish."""
    if status != DONE:
        raise MXNetError("there is not enough memory." if status == NO_MEMORY else "an index is out of bounds.")


def address(tensor: Tensor, dtype: torch.dtype = torch.float32) -> int:
    """Return a pointer for a kernel that takes elements of `dtype`. With others it would overrun the memory."""
    if tensor.dtype is not dtype:
        raise MXNetError(f"a native kernel takes {dtype}, but was about to be given {tensor.dtype}.")
    return tensor.data_ptr()


def addresses(*tensors: Tensor | None, dtype: torch.dtype = torch.float32) -> list[int | None]:
    """Return a pointer to each tensor, which is null if it is absent."""
    return [None if tensor is None else address(tensor, dtype) for tensor in tensors]


def runnable() -> list[tuple[str, Path]]:
    """Return the built libraries that this processor can run, by instruction set, the best last."""
    # They are no modules, but the import system knows where they are, in an editable install too.
    specs = {name: importlib.util.find_spec(f"relight._kernels.libkernels_{name}") for name in INSTRUCTION_SETS}
    built = {name: Path(spec.origin) for name, spec in specs.items() if spec and spec.origin}
    level = load(built["baseline"]).relight_processor_level() if "baseline" in built else -1
    return [(name, built[name]) for name in INSTRUCTION_SETS[: level + 1] if name in built]


def load(path: Path) -> ctypes.CDLL:
    """Open one library, and give it PyTorch's threads."""
    opened = ctypes.CDLL(str(path))
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(opened, name)
        function.restype, function.argtypes = result, arguments
    opened.relight_set_threads(_from_openmp("GOMP_parallel"), _from_openmp("omp_get_thread_num"))
    return opened


def _from_openmp(name: str) -> int | None:
    # A look-up through PyTorch's library also searches those it depends on, whatever its OpenMP runtime is called.
    for path in (Path(torch.__file__).parent / "lib").glob("libtorch_cpu.*"):
        if function := getattr(ctypes.CDLL(str(path)), name, None):
            return ctypes.cast(function, _POINTER).value
    return None
