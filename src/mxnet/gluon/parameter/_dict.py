"""Parameters by name, and loading many of them as one step."""

import os
from collections import OrderedDict
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from mxnet import _dtypes, initializer, ndarray
from mxnet._many_arrays import zero_all
from mxnet.context import Context
from mxnet.gluon.parameter._parameter import UNKNOWN_SIZES, Constant, Contexts, Parameter
from mxnet.gluon.utils import _brief_print_list, _indent
from mxnet.ndarray import NDArray
from relight._engine import FormatError
from relight._engine.formats import Path


class ParameterDict:
    """Parameters by their full names, as `Block.params` and `Block.collect_params()` return them.

    Read it like a dict. Methods such as `initialize`, `setattr`, `zero_grad` and `reset_ctx` act on all of its
    parameters.

    Args:
        prefix: What `get` puts before each name.
        shared: Another dictionary, in which `get` looks before it makes a new parameter.

    Example:
        >>> from mxnet.gluon import nn
        >>> params = nn.Dense(2, in_units=3, prefix="fc_").collect_params()
        >>> {name: param.shape for name, param in params.items()}
        {'fc_weight': (2, 3), 'fc_bias': (2,)}
    """

    def __init__(self, prefix: str = "", shared: "ParameterDict | None" = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: dict[str, Parameter] = OrderedDict()

    def __repr__(self) -> str:
        lines = "\n".join(_indent(f"  {param}", 2) for param in self.values())
        return f"{self._prefix}{' ' if self._prefix else ''}(\n{lines}\n)"

    def __getitem__(self, key: str) -> Parameter:
        return self._params[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, key: object) -> bool:
        return key in self._params

    def keys(self) -> KeysView[str]:
        """Return the names."""
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        """Return the parameters."""
        return self._params.values()

    def items(self) -> ItemsView[str, Parameter]:
        """Return the names with their parameters."""
        return self._params.items()

    @property
    def prefix(self) -> str:
        """What `get` puts before each name."""
        return self._prefix

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """Return a parameter, and make it first if it does not exist. This is how a block declares its weights.

        Args:
            name: The name, without the dictionary's prefix.
            **kwargs: Arguments of `Parameter`, such as `shape` and `init`. If the parameter exists, they must agree
                with it.

        Returns:
            The `Parameter` named `prefix + name`.

        Example:
            >>> from mxnet import gluon
            >>> params = gluon.ParameterDict("head_")
            >>> params.get("weight", shape=(2, 3)).name
            'head_weight'
        """
        name = self.prefix + name
        param = self._get_impl(name)
        if param is None:
            return self._params.setdefault(name, Parameter(name, **kwargs))
        for key, wanted in kwargs.items():
            _reconcile(param, key, wanted)
        return param

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        """Return the constant `prefix + name`. A new one needs a value, and an old one must have it."""
        name = self.prefix + name
        param = self._get_impl(name)
        if param is None:
            if value is None:
                raise KeyError(f"there is no constant named {name!r}; give a value to make one.")
            return self._params.setdefault(name, Constant(name, value))
        if value is not None:
            if not isinstance(param, Constant):
                raise AssertionError(f"Parameter {name!r} exists, and is not a constant.")
            held = param.value.asnumpy()
            if not np.array_equal(held, np.asarray(value, held.dtype if held.dtype.kind == "f" else None)):
                raise AssertionError(f"Constant {name!r} exists, and has another value.")
        return param

    def update(self, other: "ParameterDict | Mapping[str, Parameter]") -> None:
        """Add another dictionary's parameters."""
        own, added = self._params, other.items()
        for name, param in added:
            if name in own and own[name] is not param:
                raise AssertionError(f"two different parameters are named {name!r}; give their blocks other prefixes.")
        own.update(added)

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """Initialise every parameter. `init`, by default `Uniform()`, serves those that have no initializer."""
        init = initializer.Uniform() if init is None else init
        if verbose:
            init = initializer.create(init)
            init.set_verbosity(verbose=verbose)
        for param in self.values():
            param.initialize(None, ctx, init, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        """Set every gradient to zero."""
        grads: list[NDArray] = []
        for param in self.values():
            if type(param).zero_grad is Parameter.zero_grad:
                grads += param._grad or ()
            else:
                param.zero_grad()
        zero_all(grads)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move every parameter to other contexts."""
        for param in self.values():
            param.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        """Return every context that holds any of the parameters."""
        return list(dict.fromkeys(ctx for param in self.values() for ctx in param.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set one attribute on every parameter, for example to freeze some layers.

        Args:
            name: The attribute, such as `"grad_req"`, `"lr_mult"` or `"wd_mult"`.
            value: Its new value.

        Example:
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2)
            >>> net.collect_params(".*weight").setattr("grad_req", "null")
            >>> net.weight.grad_req, net.bias.grad_req
            ('null', 'write')
        """
        for param in self.values():
            setattr(param, name, value)

    def save(self, filename: Path, strip_prefix: str = "") -> None:
        """Save the values under their full names, less `strip_prefix`."""
        if unprefixed := [param.name for param in self.values() if not param.name.startswith(strip_prefix)]:
            raise ValueError(_lacking_prefix(unprefixed, strip_prefix))
        ndarray.save(
            filename, {param.name.removeprefix(strip_prefix): param._reduce(copy=False) for param in self.values()}
        )

    def load(
        self,
        filename: Path,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Load a file whose keys are full names, as `load_dict` does."""
        saved = read_named(filename)
        self.load_dict(saved, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Any,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: Path | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Load arrays by name, or if any does not fit, load none.

        Each key loses its `arg:` or `aux:`, and gains `restore_prefix`. With `cast_dtype`, a parameter and an array
        of different dtypes both take the `"current"` or the `"saved"` one, as `dtype_source` says.
        """
        if unprefixed := [name for name in self if not name.startswith(restore_prefix)]:
            raise AssertionError(_lacking_prefix(unprefixed, restore_prefix))
        saved = {full_name(key, restore_prefix): array for key, array in dict(param_dict).items()}
        matched = match(self._params, saved, filename, allow_missing, None if ignore_extra else AssertionError)
        load_all(matched, ctx, cast_dtype, dtype_source, adopt=isinstance(param_dict, _JustRead))

    def _get_impl(self, name: str) -> Parameter | None:
        if name not in self._params and self._shared is not None and name in self._shared._params:
            self._params[name] = self._shared._params[name]
        return self._params.get(name)


class _JustRead(dict[str, NDArray]):
    """Arrays that nobody else holds, so that parameters can take them without a copy."""


def read_named(filename: Path) -> dict[str, NDArray]:
    """Read a file of parameters."""
    saved = ndarray.load(filename)
    if saved and not isinstance(saved, dict):
        raise FormatError(f"cannot load parameters from {os.fspath(filename)!r}: its arrays have no names.")
    return _JustRead(saved if isinstance(saved, dict) else {})


def full_name(key: str, prefix: str) -> str:
    """Return the name of the parameter that a key in a checkpoint stands for."""
    return prefix + (key[4:] if key.startswith(("arg:", "aux:")) else key)


def match(
    params: Mapping[str, Parameter],
    saved: Mapping[str, NDArray],
    filename: Path | None,
    allow_missing: bool,
    extra_error: type[Exception] | None,
) -> dict[Parameter, NDArray]:
    """Pair parameters with saved arrays. One that has several names need be saved under only one."""
    source = f"file {os.fspath(filename)!r}" if filename else "param_dict"
    matched = {params[name]: array for name, array in saved.items() if name in params}
    if not allow_missing and (missing := [name for name, param in params.items() if param not in matched]):
        raise AssertionError(
            f"Parameter {_brief_print_list(missing)} is missing in {source}, which has {_brief_print_list(saved)}. "
            "Check that the networks and their prefixes are the same, or pass allow_missing=True."
        )
    if extra_error and (extra := [name for name in saved if name not in params]):
        raise extra_error(
            f"{source} has {_brief_print_list(extra)}, which is not present among {_brief_print_list(params)}. "
            "Check that the networks and their prefixes are the same, or pass ignore_extra=True."
        )
    return matched


def load_all(
    matched: Mapping[Parameter, NDArray], ctx: Contexts, cast_dtype: bool, dtype_source: str, adopt: bool
) -> None:
    """Give each parameter its array, or without `adopt` a copy, but only once all are known to fit."""
    for param, array in matched.items():
        if not isinstance(array, NDArray):
            raise TypeError(f"cannot load Parameter {param.name!r} from a {type(array).__name__}; it needs an NDArray.")
        param._check_loadable(array, ctx, cast_dtype, dtype_source)
    for param, array in matched.items():
        param._load_init(array, ctx, cast_dtype=cast_dtype, dtype_source=dtype_source, adopt=adopt)


def _lacking_prefix(names: list[str], prefix: str) -> str:
    return (
        f"the name of Parameter {_brief_print_list(names)} does not start with {prefix!r}. "
        "It is shared with another block, or its layer was made outside `with name_scope():`."
    )


def _reconcile(param: Parameter, key: str, wanted: Any) -> None:
    """Make a setting of a shared parameter agree with what another user of it wants."""
    held = getattr(param, key, None)
    if held is None:
        setattr(param, key, wanted)
        return
    if wanted is None:
        return
    if key == "shape":
        wanted = tuple(wanted) if np.iterable(wanted) else (wanted,)
        pairs = list(zip(held, wanted, strict=False))
        agrees = len(held) == len(wanted) and all(old == new or min(old, new) <= 0 for old, new in pairs)
        if agrees:
            param._shape = tuple(old if new in UNKNOWN_SIZES else new for old, new in pairs)
    else:
        agrees = _dtypes.to_engine(wanted) is _dtypes.to_engine(held) if key == "dtype" else wanted == held
    if not agrees:
        raise AssertionError(f"Parameter {param.name!r} exists with {key}={held}, and cannot be shared as {wanted}.")
