"""An array of one element as a number, which NumPy 2.4 refuses unless the array has no axes."""

from typing import Any

import numpy as np

from relight._legacy import is_installed

_IS_NUMPY_1 = np.__version__.startswith("1.")
# These are taken before legacy mode replaces them.
_float, _int, _complex, _format = (vars(np.ndarray)[f"__{name}__"] for name in ("float", "int", "complex", "format"))


def _without_axes(array: Any) -> Any:
    return np.ndarray.reshape(np.ndarray.view(array, np.ndarray), ()) if array.ndim and array.size == 1 else array


CONVERSIONS = {
    "__float__": lambda self: _float(_without_axes(self)),
    "__int__": lambda self: _int(_without_axes(self)),
    "__complex__": lambda self: _complex(_without_axes(self)),
    "__format__": lambda self, spec: _format(_without_axes(self) if spec else self, spec),
}


class NumberArray(np.ndarray[Any, Any]):
    """An array of one element that is a number without legacy mode. It is shown and pickled as a plain array."""

    __slots__ = ()
    locals().update(CONVERSIONS)

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return result[()]
        return result if isinstance(result, NumberArray) else as_number(result)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def as_number(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return the array itself, or if it has one element, a view that `float`, `int`, `%` and `format` take."""
    if array.size != 1 or not array.ndim or _IS_NUMPY_1 or is_installed():
        return array
    return array.view(NumberArray)
