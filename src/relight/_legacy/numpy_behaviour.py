"""What NumPy 1.23 accepted and later versions refuse.

NumPy answers first, and only a call that it refuses is tried again, in the way that 1.23 read it. The exceptions are
how scalars are printed and promoted.
"""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from relight._legacy.builtin_types import set_methods
from relight._legacy.numbers import CONVERSIONS
from relight._legacy.promotion import MAINTAINED, restore_promotion

#: It is given the function, its error and its arguments. It returns `NotImplemented` if 1.23 refused them too.
Retry = Callable[..., Any]

_VERSION = tuple(int(part) for part in np.__version__.split(".")[:2])
#: NumPy 2 renamed each of these modules of `numpy.lib` to `_NAME_impl`.
_RENAMED_MODULES = """
    arraypad arraysetops function_base histograms index_tricks nanfunctions polynomial shape_base twodim_base
    type_check ufunclike utils
""".split()
_array, _set_item = np.array, np.ndarray.__setitem__


class _Lenient:
    """One of NumPy's functions, with a second try.

    It is no Python function, which would become a method in a class. It equals the original, since the users of
    `__array_function__`, and Numba, look functions up in dicts.
    """

    def __init__(self, function: Any, retry: Retry) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._retry = function, retry

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        except (OverflowError, TypeError, ValueError) as error:
            if _is_called_by_old_code():
                result = self._retry(self._function, error, *args, **kwargs)
                if result is not NotImplemented:
                    return result
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._function

    def __hash__(self) -> int:
        return hash(self._function)

    def __reduce__(self) -> str:
        return self._function.__name__

    def __repr__(self) -> str:
        return repr(self._function)


def _is_called_by_old_code() -> bool:
    frame: Any = sys._getframe()
    while frame and (name := str(frame.f_globals.get("__name__"))).startswith(("numpy.", __name__)):
        frame = frame.f_back
    return name.partition(".")[0] not in MAINTAINED


def _is_ragged(error: Exception) -> bool:
    return "inhomogeneous" in str(error)


def _ragged(rows: Any) -> Any:
    """Return an array of objects, as deep as the lengths of the rows agree."""
    warnings.warn(
        "The rows have different lengths, so they make an array of objects. Give dtype=object if that is meant.",
        vars(np)["VisibleDeprecationWarning"],
        stacklevel=4,
    )
    return _array(rows, dtype=object)


def _retry_conversion(function: Any, error: Exception, /, *args: Any, **kwargs: Any) -> Any:
    """Take ragged rows, vectors of one element among numbers, integers that wrap round, and `copy=False` as a wish."""
    given: dict[str, Any] = dict(zip(("object", "dtype"), args, strict=False)) | kwargs
    values, dtype = given.pop("object", given.pop("a", None)), given.pop("dtype", None)
    if "Unable to avoid copy" in str(error) and function is _array:
        given["copy"] = None
        return np.array(values, dtype, **given)
    if isinstance(error, OverflowError) and dtype is not None and np.dtype(dtype).kind in "iu":
        values = _array(values, np.int64).astype(dtype)
    elif _is_ragged(error) and dtype is None:
        values = _ragged(values)
    elif _is_ragged(error) and np.dtype(dtype).kind in "iufc":
        objects = _array(values, dtype=object)
        if any(isinstance(each, Sequence) or np.size(each) != 1 for each in objects.flat):
            return NotImplemented
        values = _array([_array(each).item() for each in objects.flat], dtype).reshape(objects.shape)
    else:
        return NotImplemented
    return function(values, dtype, *args[2:], **given)


def _retry_ragged(function: Any, error: Exception, /, *args: Any, **kwargs: Any) -> Any:
    return function(_ragged(args[0]), *args[1:], **kwargs) if args and _is_ragged(error) else NotImplemented


def _retry_as_list(function: Any, error: Exception, arrays: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """Take a generator, a `map` or a dict's values."""
    if isinstance(error, TypeError) and isinstance(arrays, Iterable) and not hasattr(arrays, "__getitem__"):
        return function(list(arrays), *args, **kwargs)
    return NotImplemented


def _retry_sum(function: Any, error: Exception, /, *args: Any, **kwargs: Any) -> Any:
    if "np.sum(generator)" in str(error) and len(args) == 1 and not kwargs:
        return sum(*args)
    return _retry_ragged(function, error, *args, **kwargs)


def _retry_renamed(old: str, new: str | None, function: Any, error: Exception, /, *args: Any, **kwargs: Any) -> Any:
    """Take a keyword by its old name. One that has no new name had nothing left to control."""
    if old not in kwargs or not isinstance(error, TypeError):
        return NotImplemented
    value = kwargs.pop(old)
    return function(*args, **kwargs, **({new: value} if new else {}))


def _retry_reshape(function: Any, error: Exception, /, *args: Any, **kwargs: Any) -> Any:
    if _is_ragged(error):
        return _retry_ragged(function, error, *args, **kwargs)
    by_position = [kwargs.pop(name) for name in ("a", "newshape") if name in kwargs]
    return function(*args, *by_position, **kwargs) if by_position else NotImplemented


def _retry_concatenate(function: Any, error: Exception, parts: Any = (), /, *args: Any, **kwargs: Any) -> Any:
    return function([np.asanyarray(part) for part in parts], *args, **kwargs) if _is_ragged(error) else NotImplemented


def _retry_loadtxt(
    function: Any, error: Exception, /, fname: Any, dtype: Any = float, *args: Any, **kwargs: Any
) -> Any:
    """Read integers that were written as floats, as `np.savetxt` writes them. An open file cannot be read again."""
    if "could not convert string" in str(error) and np.dtype(dtype).kind in "iu" and not isinstance(fname, Iterator):
        return function(fname, float, *args, **kwargs).astype(dtype)
    return NotImplemented


def _retry_fromstring(
    function: Any, error: Exception, /, string: Any, dtype: Any = float, count: int = -1, sep: str = ""
) -> Any:
    if sep:
        return NotImplemented
    return np.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count).copy()


_RETRIES: dict[str, Retry] = {
    **dict.fromkeys(["array", "asanyarray", "asarray", "ascontiguousarray"], _retry_conversion),
    **dict.fromkeys(["column_stack", "dstack", "hstack", "stack", "vstack"], _retry_as_list),
    **dict.fromkeys("amax amin argmax argmin max min".split(), _retry_ragged),
    **dict.fromkeys("append array_split delete split squeeze take transpose".split(), _retry_ragged),
    **dict.fromkeys(
        ["nanpercentile", "nanquantile", "percentile", "quantile"], partial(_retry_renamed, "interpolation", "method")
    ),
    "concatenate": _retry_concatenate,
    "fromstring": _retry_fromstring,
    "histogram": partial(_retry_renamed, "normed", "density"),
    "loadtxt": _retry_loadtxt,
    # `np.random.permutation` asks this of the list that it was given.
    "may_share_memory": lambda function, error, *args, **kwargs: False if _is_ragged(error) else NotImplemented,
    "reshape": _retry_reshape,
    "save": partial(_retry_renamed, "fix_imports", None),
    "sum": _retry_sum,
}
#: NumPy's modules that took a converter by name, and whose functions old programs give ragged rows.
_CONVERTING = ("fromnumeric", "_methods", "shape_base", "function_base", "_function_base_impl")


def _comparison(name: str, if_unlike: bool) -> Callable[[Any, Any], Any]:
    """Return `==` or `!=`, with one answer for shapes that do not broadcast, as in `if boxes != []`."""
    compare = vars(np.ndarray)[name]

    def method(self: Any, other: Any) -> Any:
        try:
            return compare(self, other)
        except ValueError as error:
            if "could not be broadcast" not in str(error) or not _is_called_by_old_code():
                raise
            warnings.warn(f"The comparison gives {if_unlike}, since {error}", DeprecationWarning, stacklevel=2)
            return if_unlike

    return method


def _assign(self: Any, index: Any, value: Any) -> None:
    """Take what `np.array` takes with a dtype, as in `mask[ignored] = -1` for bytes."""
    try:
        return _set_item(self, index, value)
    except (OverflowError, ValueError) as error:
        is_refused = isinstance(error, OverflowError) or "with a sequence" in str(error)
        if not (is_refused and self.dtype.kind in "iufc" and _is_called_by_old_code()):
            raise
    _set_item(self, index, np.array(value, self.dtype))


def _itemset(self: Any, *args: Any) -> None:
    *index, value = args
    if not index and self.size != 1:
        raise ValueError(f"itemset needs an index, since the array has {self.size} elements.")
    if len(index) > 1:
        self[tuple(index)] = value
    elif index and isinstance(index[0], tuple):
        self[index[0]] = value
    else:
        self.flat[index[0] if index else 0] = value


def _restore_methods() -> None:
    truth = np.ndarray.__bool__
    shared = {
        "newbyteorder": lambda self, order="S": self.view(self.dtype.newbyteorder(order)),
        "ptp": lambda self, *args, **kwargs: np.ptp(self, *args, **kwargs),
        "tostring": lambda self, order="C": self.tobytes(order),
    }
    own = {
        "itemset": _itemset,
        "__bool__": lambda self: self.size > 0 and truth(self),
        "__setitem__": _assign,
        "__eq__": _comparison("__eq__", False),
        "__ne__": _comparison("__ne__", True),
    }
    set_methods(np.generic, shared)
    set_methods(np.ndarray, CONVERSIONS | shared | own)


def _restore_functions() -> None:
    modules = [sys.modules.get(f"numpy.{part}.{name}") for part in ("core", "_core", "lib") for name in _CONVERTING]
    for name, retry in _RETRIES.items():
        original = vars(np)[name]
        lenient = vars(np)[name] = _Lenient(original, retry)
        for module in filter(None, modules):
            if retry is _retry_conversion and vars(module).get(name) is original:
                vars(module)[name] = lenient


def _restore_paths() -> None:
    """Bring back `np.lib.pad`, `numpy.lib.function_base` and the like, and the old names of dtypes."""
    for name in _RENAMED_MODULES:
        module = sys.modules[f"numpy.lib.{name}"] = importlib.import_module(f"numpy.lib._{name}_impl")
        vars(np.lib).setdefault(name, module)
        for function in module.__all__:
            vars(np.lib).setdefault(function, vars(np).get(function, vars(module)[function]))
    for name in "bool8 cfloat complex_ float_ int0 longfloat string_ uint0 unicode_".split():
        np.sctypeDict.setdefault(name, vars(np)[name])


def restore_behaviour() -> None:
    """Change NumPy for the whole process. Its removed names must be back already."""
    if isinstance(np.array, _Lenient):  # NumPy has been reloaded.
        return
    _restore_methods()
    _restore_functions()
    if _VERSION >= (2, 0):
        _restore_paths()
        restore_promotion()
        np.set_printoptions(legacy="1.25")  # Programs write lists of scalars to files, as 1.5 and not np.float32(1.5).
