"""What `mx.nd` and `mx.sym` share: functions, signatures and methods, all made from the operator registry."""

from collections.abc import Callable, Sequence
from functools import cache
from inspect import Parameter, Signature
from typing import Any

from mxnet import _naming
from mxnet._errors import TypeAssertionError
from mxnet._operator_help import documentation
from relight._engine import NOT_GIVEN, REQUIRED, Op, registry

Function = Callable[..., Any]

#: The operators that are also methods of arrays and symbols.
METHODS = """
    abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes cbrt ceil clip
    cos cosh degrees depth_to_space diag exp expm1 fix flip floor log log10 log1p log2 log_softmax max mean min nanprod
    nansum norm one_hot ones_like pad pick prod radians rcbrt reciprocal relu repeat reshape_like rint round rsqrt
    shape_array sigmoid sign sin sinh size_array slice slice_axis slice_like softmax softmin sort space_to_depth split
    sqrt square sum swapaxes take tan tanh tile topk transpose trunc zeros_like
""".split()

#: The operators that are also in `nd.sparse` and `sym.sparse`, beside those whose names start with `_sparse_`.
_SPARSE = """
    ElementWiseSum Embedding FullyConnected LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput abs
    adam_update add_n arccos arccosh arcsin arcsinh arctan arctanh broadcast_add broadcast_div broadcast_minus
    broadcast_mul broadcast_plus broadcast_sub cast_storage cbrt ceil clip concat cos cosh degrees dot elemwise_add
    elemwise_div elemwise_mul elemwise_sub exp expm1 fix floor ftrl_update gamma gammaln log log10 log1p log2 make_loss
    mean negative norm radians relu rint round rsqrt sgd_mom_update sgd_update sigmoid sign sin sinh slice sqrt square
    stop_gradient sum tan tanh trunc where zeros_like
""".split()


class Operators:
    """A function for each public operator name, which hands its arguments to `apply`."""

    def __init__(self, apply: Callable[[Op, str, tuple[Any, ...], dict[str, Any]], Any], extras: Sequence[str]) -> None:
        """`extras` are the keywords that `apply` takes besides each operator's own."""
        self._apply, self._extras = apply, tuple(extras)

    def namespace(self, module: str, prefix: str = "") -> dict[str, Function]:
        """Return the functions of the operators whose names start with `prefix`, named without it."""
        names = [name for name in registry.public() if name.startswith(prefix) and (prefix or name[0] != "_")]
        kept = "" if prefix == "_" else prefix
        return {name.removeprefix(kept): self.function(name, module, name.removeprefix(kept)) for name in names}

    def sparse_namespace(self, module: str) -> dict[str, Function]:
        """Return the functions of `nd.sparse` or `sym.sparse`."""
        return {name: self.function(name, module, name) for name in _SPARSE} | self.namespace(module, "_sparse_")

    def function(self, op_name: str, module: str, name: str) -> Function:
        """Return the function for one operator."""
        op, apply = registry.get(op_name), self._apply

        def function(*args: Any, **kwargs: Any) -> Any:
            return apply(op, name, args, kwargs)

        function.__signature__ = _signature(op, self._extras)  # type: ignore[attr-defined]
        return _naming.named(function, module, name, documentation(op))

    def add_methods(self, cls: type, names: Sequence[str]) -> None:
        """Make operators methods of a class: the object is their first input."""
        for name in names:
            setattr(cls, name, self.function(name, cls.__module__, name))


def split_arguments(
    op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], kind: type
) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
    """Sort a call's arguments into inputs by position, inputs by name, and the rest. `None` is an absent input."""
    count = len(args) if op.variadic else len(op.inputs)
    if len(args) > count:
        if len(args) > count + len(op.attributes):
            raise TypeError(f"{op.name} takes {count + len(op.attributes)} positional arguments, but got {len(args)}.")
        for name, value in zip(op.attributes, args[count:], strict=False):
            if name in kwargs:
                raise TypeError(f"{op.name} got two values for {name}.")
            kwargs[name] = value
    kwargs = {name: value for name, value in kwargs.items() if value is not NOT_GIVEN}
    positional = [value for value in args[:count] if value is not None and value is not NOT_GIVEN]
    named = {name: value for name in op.labels if (value := kwargs.pop(name, None)) is not None}
    for value in (*positional, *named.values()):
        if not isinstance(value, kind):
            advice = " Pass the items of a list as *items." if op.variadic and isinstance(value, list | tuple) else ""
            raise TypeAssertionError(
                f"the inputs of {op.name} must be {kind.__name__}s, but got {type(value).__name__}.{advice}"
            )
    return positional, named, kwargs


def split_points(indices_or_sections: int | Sequence[int]) -> dict[str, Any]:
    """Return the attributes with which `_split_v2` splits as NumPy's `split` does."""
    if isinstance(indices_or_sections, Sequence):
        return {"indices": (0, *indices_or_sections)}
    return {"indices": (), "sections": indices_or_sections}


def histogram_bins(bins: Any, span: Sequence[float] | None, kind: type) -> dict[str, Any]:
    """Return the arguments of `_histogram`. As in NumPy, edges override a range."""
    if isinstance(bins, kind):
        return {"bins": bins}
    if not hasattr(bins, "__index__") or span is None:
        raise ValueError(f"bins must be a {kind.__name__} of edges, or a number of bins that comes with a range.")
    return {"bin_cnt": bins, "range": span}


@cache  # An operator has many names.
def _signature(op: Op, extras: tuple[str, ...]) -> Signature:
    return Signature(_own_parameters(op) + _keywords(extras))


@cache  # Arrays and symbols share them, and making them is much of the time that the import takes.
def _own_parameters(op: Op) -> list[Parameter]:
    kind = Parameter.KEYWORD_ONLY if op.variadic else Parameter.POSITIONAL_OR_KEYWORD
    if op.variadic:
        inputs = [Parameter(op.inputs[-1], Parameter.VAR_POSITIONAL)]
    else:
        inputs = [Parameter(name, kind, default=None) for name in op.labels]
    defaults = {name: None if each.default is REQUIRED else each.default for name, each in op.attributes.items()}
    return inputs + [Parameter(name, kind, default=default) for name, default in defaults.items()]


@cache
def _keywords(names: tuple[str, ...]) -> list[Parameter]:
    return [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in names]
