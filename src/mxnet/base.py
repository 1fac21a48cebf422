"""Types and errors that the rest of the API, and other libraries, import."""

import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from mxnet.libinfo import __version__ as __version__
from relight._engine import C_API, NOT_GIVEN, Array, Graph, MXNetError, host, refuse, why_no_operator

__all__ = ["MXNetError", "NotImplementedForSymbol", "data_dir", "integer_types", "numeric_types", "string_types"]

string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32
#: Passing it to an operator is like leaving that argument out.
_Null = NOT_GIVEN

# The types of the C API. Programs import them at the top, and seldom go on to call it.
mx_int, mx_uint, mx_int64, mx_float = ctypes.c_int, ctypes.c_uint, ctypes.c_int64, ctypes.c_float
mx_float_p = ctypes.POINTER(ctypes.c_float)
CachedOpHandle = ExecutorHandle = FunctionHandle = OpHandle = ctypes.c_void_p
DataIterCreatorHandle = DataIterHandle = KVStoreHandle = RecordIOHandle = ctypes.c_void_p
CudaKernelHandle = CudaModuleHandle = DLPackHandle = ProfileHandle = RtcHandle = ctypes.c_void_p
SymbolHandle = Graph  # The type of a symbol's `handle`, which is opaque.


class NDArrayHandle(ctypes.c_void_p):
    """What a monitor callback casts its array to, before it calls `NDArray` on it. It is a key, not an address."""

    _arrays: ClassVar["weakref.WeakValueDictionary[int, Any]"] = weakref.WeakValueDictionary()

    @staticmethod
    def _standing_for(array: Any) -> int:
        NDArrayHandle._arrays[id(array)] = array
        return id(array)

    def _resolve(self) -> Array:
        array = self._arrays.get(self.value or 0)
        if array is None:
            raise MXNetError("this handle stands for no array. Wrap a callback's handle in NDArray before returning.")
        return array.handle


class _WrongKindError(MXNetError):
    """A function that does not serve this kind of tensor. `alias` is the name that users know it by, if another."""

    _complaint: str

    def __init__(self, function: Callable[..., Any] | str, alias: str | None = None, *args: Any) -> None:
        self.function, self.alias = function if isinstance(function, str) else function.__name__, alias
        super().__init__(self.function, alias)  # Unpickling passes these again.

    def __str__(self) -> str:
        return f"{self.alias or self.function} {self._complaint}"


class NotImplementedForSymbol(_WrongKindError):  # noqa: N818
    """Raised when a symbol is asked for something that only an array, which has values, can do."""

    _complaint = (
        "works on an NDArray, but not on a Symbol. Inside a hybridized block, inputs are symbols and have no values."
    )


class NotSupportedForSparseNDArray(_WrongKindError):  # noqa: N818
    """Raised when a sparse array is asked for something that only a dense one can do."""

    _complaint = "needs a dense array. Convert with tostype('default')."


class _NoLibrary:
    """Stands where libmxnet did, so that a program which imports it fails only if it calls it, and is told why.

    It has the three functions for which `MXRecordIO` had no method, and which tools that index records therefore call.
    """

    @staticmethod
    def MXRecordIOReaderTell(handle: Any, position: Any) -> int:  # noqa: N802
        ctypes.cast(position, ctypes.POINTER(ctypes.c_size_t))[0] = handle._tell()
        return 0

    MXRecordIOWriterTell = MXRecordIOReaderTell

    @staticmethod
    def MXRecordIOReaderSeek(handle: Any, position: Any) -> int:  # noqa: N802
        handle._opened_for("r")
        handle._position = ctypes.c_size_t(getattr(position, "value", position)).value
        return 0

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args: refuse(name, C_API)


_LIB = _NoLibrary()


def check_call(ret: int) -> None:
    """Raise unless a C function returned 0."""
    if ret != 0:
        raise MXNetError(f"a C function failed with the code {ret}.")


def c_str(string: str) -> ctypes.c_char_p:
    """Encode as UTF-8, for ctypes."""
    return ctypes.c_char_p(string.encode())


def c_array(ctype: Any, values: Sequence[Any]) -> Any:
    """Copy values into a ctypes array."""
    return (ctype * len(values))(*values)


def c_str_array(strings: Sequence[str]) -> Any:
    """Copy strings into a ctypes array, as UTF-8."""
    return c_array(ctypes.c_char_p, [string.encode() for string in strings])


def py_str(x: bytes) -> str:
    """Decode UTF-8."""
    return x.decode()


def data_dir() -> str:
    """Return the folder for downloaded models and data sets: `MXNET_HOME`, or else `data_dir_default()`."""
    return os.environ.get("MXNET_HOME", data_dir_default())


def data_dir_default() -> str:
    r"""Return `~/.mxnet`, or `%APPDATA%\mxnet` on Windows."""
    return host.data_folder("mxnet")


def with_metaclass(meta: type, *bases: type) -> Any:
    """Return a base class that gives its subclasses a metaclass, for code that also ran on Python 2."""
    return meta(f"_With{meta.__name__}", bases, {})


def _as_list(obj: Any) -> Any:
    """Return a list or a tuple as it is, and anything else in a list."""
    return obj if isinstance(obj, list | tuple) else [obj]


def _missing_attribute(module: str) -> Callable[[str], Any]:
    """Return a module's `__getattr__`, which says that an unknown name may be one that Relight lacks."""

    def explain(name: str) -> Any:
        reason = why_no_operator(name) if module.startswith(("mxnet.ndarray", "mxnet.symbol")) else None
        reason = reason or "If MXNet 1.9.1 has it, Relight does not support it yet."
        raise AttributeError(f"module {module!r} has no attribute {name!r}. {reason}")

    return explain
