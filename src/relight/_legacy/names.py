"""Names that have been removed, each with an expression for what it stood for."""

import importlib
from types import ModuleType

#: NumPy's.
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
    **{f"{name}Warning": f"np.exceptions.{name}Warning" for name in ("Complex", "Rank", "VisibleDeprecation")},
    "AxisError": "np.exceptions.AxisError",
    "DataSource": "np.lib.npyio.DataSource",
    "byte_bounds": "np.lib.array_utils.byte_bounds",
    "format_parser": "np.rec.format_parser",
    "issubclass_": "lambda kind, others: isinstance(kind, type) and issubclass(kind, others)",
    "issubsctype": "lambda a, b: np.issubdtype(getattr(a, 'dtype', a), b)",
    "find_common_type": "lambda arrays, scalars: np.result_type(*arrays, *(np.zeros(1, t).item() for t in scalars))",
    "sctypes": "np._core.sctypes",
    "cast": "{kind: (lambda a, kind=kind: np.asarray(a).astype(kind)) for kind in np.sctypeDict.values()}",
    "asfarray": "lambda a, dtype=float: np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)",
    "asscalar": "lambda a: a.item()",
    "alen": "lambda a: len(np.atleast_1d(a))",
    "in1d": "lambda ar1, *args, **kwargs: np.isin(ar1, *args, **kwargs).ravel()",
    "msort": "lambda a: np.sort(a, axis=0)",
}

_ABSTRACT_CLASSES = """
    AsyncGenerator AsyncIterable AsyncIterator Awaitable Callable Collection Container Coroutine Generator Hashable
    ItemsView Iterable Iterator KeysView Mapping MappingView MutableMapping MutableSequence MutableSet Reversible
    Sequence Set Sized ValuesView
""".split()

#: Those of each module. An expression sees the module's own names, and the modules in `_IMPORTED`.
REMOVED = {
    "numpy": ALIASES,
    "base64": {"decodestring": "decodebytes", "encodestring": "encodebytes"},
    "collections": {name: f"abc.{name}" for name in _ABSTRACT_CLASSES},
    "fractions": {"gcd": "math.gcd"},
    "inspect": {
        "ArgSpec": "collections.namedtuple('ArgSpec', 'args varargs keywords defaults', module='inspect')",
        "getargspec": "lambda func: ArgSpec(*getfullargspec(func)[:4])",
    },
    "time": {"clock": "perf_counter"},
    "PIL.Image": {"ANTIALIAS": "LANCZOS", "CUBIC": "BICUBIC", "LINEAR": "BILINEAR"},
    "pandas": {
        "DataFrame.append": """lambda self, other, **kwargs: concat([self, *(
            part if isinstance(part, DataFrame) else DataFrame([part])
            for part in (other if isinstance(other, list) else [other]))], **kwargs)""",
        "DataFrame.applymap": "lambda self, *args, **kwargs: self.map(*args, **kwargs)",
        "DataFrame.as_matrix": "lambda self, columns=None: (self if columns is None else self[list(columns)]).values",
        "DataFrame.iteritems": "DataFrame.items",
        "Series.append": """lambda self, to_append, **kwargs: concat(
            [self, *([to_append] if isinstance(to_append, Series) else to_append)], **kwargs)""",
        "Series.as_matrix": "lambda self: self.values",
        "Series.iteritems": "Series.items",
    },
}

_IMPORTED = {"abc": "collections.abc", "collections": "collections", "math": "math", "warnings": "warnings"}
#: `from numpy import *` did not bring these.
_NOT_EXPORTED = {"bool", "complex", "float", "int", "long", "object", "str", "unicode", "warnings"}


def restore_names(module: ModuleType) -> None:
    """Give a module, and its classes, the names that they lack."""
    scope = vars(module) | {"np": module} | {name: importlib.import_module(path) for name, path in _IMPORTED.items()}
    for path, meaning in REMOVED[module.__name__].items():
        class_name, _, name = path.rpartition(".")
        owner = scope[class_name] if class_name else module
        if name not in vars(owner):
            scope[path] = eval(meaning, scope)
            setattr(owner, name, scope[path])
            if module.__name__ == "numpy" and name not in _NOT_EXPORTED:
                scope["__all__"].append(name)
