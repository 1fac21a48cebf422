"""Gives NumPy its removed aliases back when it is imported.

Nothing is imported before the script asks for it, since a script may first set variables that libraries read once.
"""

import importlib
import importlib.util
import os
import sys
from typing import Any

#: What each removed name stood for.
ALIASES = {
    **{name: name for name in ("bool", "complex", "float", "int", "object", "str")},
    "long": "int",
    "unicode": "str",
    "math": "math",
    "warnings": "warnings",
    **dict.fromkeys(["Inf", "Infinity", "PINF", "infty"], "np.inf"),
    **dict.fromkeys(["NAN", "NaN"], "np.nan"),
    "NINF": "-np.inf",
    "NZERO": "-0.0",
    "PZERO": "0.0",
    "bool8": "np.bool_",
    **dict.fromkeys(["bytes0", "string_"], "np.bytes_"),
    **dict.fromkeys(["cfloat", "complex_"], "np.complex128"),
    **dict.fromkeys(["clongfloat", "longcomplex"], "np.clongdouble"),
    **dict.fromkeys(["str0", "unicode_"], "np.str_"),
    "float_": "np.float64",
    "int0": "np.intp",
    "longfloat": "np.longdouble",
    "object0": "np.object_",
    "singlecomplex": "np.complex64",
    "uint0": "np.uintp",
    "void0": "np.void",
    "alltrue": "np.all",
    "cumproduct": "np.cumprod",
    "mat": "np.asmatrix",
    "product": "np.prod",
    "round_": "np.round",
    "row_stack": "np.vstack",
    "sometrue": "np.any",
    "trapz": "np.trapezoid",
    "typeDict": "np.sctypeDict",
    "RankWarning": "np.exceptions.RankWarning",
    **{name: f"np.exceptions.{name}" for name in ("AxisError", "ComplexWarning", "VisibleDeprecationWarning")},
    "asfarray": "lambda a, dtype=float: np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)",
    "asscalar": "lambda a: a.item()",
    "alen": "lambda a: len(np.atleast_1d(a))",
    "in1d": "lambda ar1, *args, **kwargs: np.isin(ar1, *args, **kwargs).ravel()",
    "msort": "lambda a: np.sort(a, axis=0)",
}


class _Restorer:
    """Finds NumPy as the other finders would, and adds a step to its loader."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "numpy":
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(numpy: Any) -> None:
                execute(numpy)
                scope = {"np": numpy, "math": __import__("math"), "warnings": __import__("warnings")}
                for alias in ALIASES.keys() - vars(numpy).keys():
                    setattr(numpy, alias, eval(ALIASES[alias], scope))

            spec.loader.exec_module = exec_module
        return spec


def _step_aside() -> None:
    """Leave the search path as it would have been, and run the `sitecustomize` that this one hides."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    own = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", own)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Restorer())
    _step_aside()
