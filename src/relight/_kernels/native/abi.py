"""Finding and loading the native library that suits this processor."""

import ctypes
import importlib.util
import os
import warnings
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from relight._core.types.dtypes import DType
from relight._core.types.errors import MXNetError
from relight._kernels.native.library import Library

#: From the least to the most that a processor must support.
INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
# A look-up through PyTorch's library also searches those it depends on, whatever its OpenMP runtime is called.
# On Windows it does not, and the runtime is Intel's.
_OPENMP_LIBRARIES = "libtorch_cpu.*", "libiomp5md.dll"
_OPENMP_FUNCTIONS = (
    "omp_get_thread_num GOMP_parallel __kmpc_fork_call __kmpc_global_thread_num __kmpc_push_num_threads".split()
)


@cache
def library() -> Library | None:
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


def loaded() -> Library:
    """Return the library, to a kernel that was chosen because there is one."""
    found = library()
    assert found is not None
    return found


def check(status: int) -> None:
    """Raise if a kernel did not finish."""
    if status:
        is_memory = status == loaded().Status.NO_MEMORY
        raise MXNetError("there is not enough memory." if is_memory else "an index is out of bounds.")


def address(tensor: Tensor, dtype: torch.dtype = torch.float32) -> int:
    """Return a pointer for a kernel that takes elements of `dtype`. With others it would overrun the memory."""
    if tensor.dtype is not dtype:
        raise MXNetError(f"a native kernel takes {dtype}, but was about to be given {tensor.dtype}.")
    return tensor.data_ptr()


def element_of(dtype: DType) -> int:
    """Return how a kernel that takes float32 or 8-bit integers is told which it has."""
    element: int = loaded().Element[dtype.name.upper()]
    return element


def addresses(*tensors: Tensor | None, dtype: torch.dtype = torch.float32) -> list[int | None]:
    """Return a pointer to each tensor, which is null if it is absent."""
    return [None if tensor is None else address(tensor, dtype) for tensor in tensors]


def runnable() -> list[tuple[str, Path]]:
    """Return the built libraries that this processor can run, by instruction set, the best last."""
    # They are no modules, but the import system knows where they are, in an editable install too.
    specs = {name: importlib.util.find_spec(f"relight._kernels.libkernels_{name}") for name in INSTRUCTION_SETS}
    built = {name: Path(spec.origin) for name, spec in specs.items() if spec and spec.origin}
    level = Library(built["baseline"]).relight_processor_level() if "baseline" in built else -1
    return [(name, built[name]) for name in INSTRUCTION_SETS[: level + 1] if name in built]


def load(path: Path) -> Library:
    """Open one library, and give it PyTorch's threads."""
    opened = Library(path)
    opened.relight_set_threads(*map(_from_openmp, _OPENMP_FUNCTIONS))
    return opened


def _from_openmp(name: str) -> ctypes.c_void_p | None:
    for pattern in _OPENMP_LIBRARIES:
        for path in (Path(torch.__file__).parent / "lib").glob(pattern):
            if function := getattr(ctypes.CDLL(str(path)), name, None):
                return ctypes.cast(function, ctypes.c_void_p)
    return None
