"""The functions of `mx.sym` that are more than one operator under its own name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mxnet import _dtypes
from mxnet._arithmetic import arithmetic_function
from mxnet._namespaces import histogram_bins
from mxnet.attribute import AttrScope
from mxnet.symbol.symbol import Symbol, _apply
from relight._engine import (
    STORAGE_CODES,
    Entry,
    Graph,
    Node,
    StorageType,
    annotation_key,
    dtypes,
    is_annotation,
    state,
    to_text,
)
from relight._engine.formats import Path, graph_from_json, reading

__all__ = [
    "Group",
    "Variable",
    "arange",
    "eye",
    "full",
    "histogram",
    "hypot",
    "linspace",
    "load",
    "load_json",
    "maximum",
    "minimum",
    "ones",
    "pow",
    "power",
    "split_v2",
    "var",
    "zeros",
]

_ShapeLike = int | Sequence[int]

power, maximum, minimum, hypot = (
    arithmetic_function(n, "mxnet.symbol") for n in ("power", "maximum", "minimum", "hypot")
)
pow = power


def var(
    name: str,
    attr: Mapping[str, Any] | None = None,
    shape: _ShapeLike | None = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: StorageType | None = None,
    **kwargs: Any,
) -> Symbol:
    """Make a named input of a graph: data, a label or a weight. Also named `Variable`.

    Args:
        name: The name under which it is given its value.
        attr: A dict of further attributes to store with it.
        shape: Its shape, for shape inference. A size of 0 is unknown.
        lr_mult: Multiplies the optimizer's learning rate for it.
        wd_mult: Multiplies the optimizer's weight decay for it.
        dtype: Its dtype, for type inference.
        init: Its own initializer, which wins over the module's.
        stype: Its storage type: `"default"` (dense), `"row_sparse"` or `"csr"`.
        **kwargs: Further attributes, whose names must have the form `__name__`.

    Returns:
        A `Symbol`.

    Example:
        >>> import mxnet as mx
        >>> image = mx.sym.var("image", shape=(1, 3, 8, 8))
        >>> mx.sym.flatten(image).infer_shape()[1]
        [(1, 192)]
    """
    if not isinstance(name, str):
        raise TypeError(f"a variable's name must be a string, not {type(name).__name__}.")
    if unknown := [key for key in kwargs if not is_annotation(key)]:
        raise ValueError(f"var has no argument {unknown[0]}; an annotation is spelled __{unknown[0]}__.")
    if stype is not None and stype not in STORAGE_CODES:
        raise ValueError(f"{stype!r} is not a storage type; use one of {', '.join(STORAGE_CODES)}.")
    settings = {
        "__shape__": shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else dtypes.as_dtype(dtype).code,
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
        "__storage_type__": stype and STORAGE_CODES[stype],
    }
    given = AttrScope._current.value.get(attr) | {key: value for key, value in settings.items() if value is not None}
    text = {annotation_key(key): to_text(value) for key, value in (given | kwargs).items()}
    return Symbol(Graph([Entry(Node(name, text=text))]))


Variable = var


def Group(symbols: Iterable[Symbol], create_fn: type[Symbol] = Symbol) -> Symbol:  # noqa: N802
    """Join several symbols into one that has all their outputs, in order.

    Args:
        symbols: A list of one or more symbols.
        create_fn: The class of the result.

    Example:
        >>> import mxnet as mx
        >>> x = mx.sym.var("x")
        >>> mx.sym.Group([mx.sym.sum(x, name="total"), mx.sym.max(x, name="peak")]).list_outputs()
        ['total_output', 'peak_output']
    """
    members = list(symbols)
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise TypeError("Group takes a list of one or more symbols.")
    return create_fn(Graph(output for member in members for output in member.handle.outputs))


def load(fname: Path) -> Symbol:
    """Load a graph from a JSON file that any version of MXNet saved. The weights are in a separate `.params` file.

    Args:
        fname: The file to read, usually `*-symbol.json`.

    Returns:
        A `Symbol`.

    Example:
        >>> import mxnet as mx
        >>> (mx.sym.var("a") + mx.sym.var("b")).save("sum-symbol.json")
        >>> mx.sym.load("sum-symbol.json").list_arguments()
        ['a', 'b']
    """
    with reading(fname) as file:
        return Symbol(graph_from_json(file.read(), state.mode.np_shape))


def load_json(json_str: str) -> Symbol:
    """Load a symbol from JSON text."""
    if not isinstance(json_str, str):
        raise TypeError(f"load_json takes a string, not {type(json_str).__name__}.")
    return Symbol(graph_from_json(json_str, state.mode.np_shape))


def zeros(shape: _ShapeLike, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Return zeros. Sizes that are left unknown are inferred from where they are used."""
    return _apply("_zeros", shape=shape, dtype=_dtypes.to_engine(dtype), **kwargs)


def ones(shape: _ShapeLike, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Return ones. Sizes that are left unknown are inferred from where they are used."""
    return _apply("_ones", shape=shape, dtype=_dtypes.to_engine(dtype), **kwargs)


def full(shape: _ShapeLike, val: float, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Return an array filled with `val`."""
    return _apply("_full", shape=shape, value=val, dtype=_dtypes.to_engine(dtype), **kwargs)


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Return an `N` by `M` matrix with ones on diagonal `k`. `M` is `N` unless it is given."""
    return _apply("_eye", N=N, M=M, k=k, dtype=_dtypes.to_engine(dtype), **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = None,
) -> Symbol:
    """Count from `start` to just before `stop`. With `infer_range`, where it is used says how far."""
    attrs = {"step": step, "repeat": repeat, "infer_range": infer_range, "dtype": _dtypes.to_engine(dtype)}
    return _apply("_arange", start=start, stop=stop, name=name, **attrs)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, name: str | None = None, dtype: Any = None
) -> Symbol:
    """Return `num` evenly spaced values from `start` to `stop`."""
    return _apply(
        "_linspace", start=start, stop=stop, num=num, endpoint=endpoint, name=name, dtype=_dtypes.to_engine(dtype)
    )


def split_v2(ary: Symbol, indices_or_sections: _ShapeLike, axis: int = 0, squeeze_axis: bool = False) -> Symbol:
    """Split along an axis into equal sections, or at the given indices."""
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def histogram(a: Symbol, bins: int | Symbol = 10, range: Sequence[float] | None = None, **kwargs: Any) -> Symbol:
    """Return how many elements fall in each bin, and the edges. `bins` is those, or a number of bins over `range`."""
    return _apply("_histogram", a, **histogram_bins(bins, range, Symbol), **kwargs)
