"""Operators written in Python, which `mx.nd.Custom` and `mx.sym.Custom` apply."""

import ctypes
import itertools
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mxnet._custom import PropDefinition
from mxnet._kinds import as_classic
from mxnet.base import NDArrayHandle, _missing_attribute
from mxnet.context import Context
from mxnet.ndarray import NDArray, array
from mxnet.symbol import Symbol
from mxnet.symbol.symbol import _apply
from relight._engine import REQUIRED, registry
from relight._engine.operators import custom

__all__ = [
    "CustomOp",
    "CustomOpProp",
    "NDArrayOp",
    "NumpyOp",
    "OperatorArguments",
    "PythonOp",
    "get_all_registered_operators",
    "get_operator_arguments",
    "register",
]
# Programs that write callbacks count on `from mxnet.operator import *` for these.
__all__ += ["NDArray", "NDArrayHandle", "ctypes"]

_Arrays = list[NDArray]
_PropClass = TypeVar("_PropClass", bound=type["CustomOpProp"])


class CustomOp:
    """The computation of an operator that is written in Python. A subclass defines `forward` and `backward`.

    Both store their results with `assign`, and `backward` runs on the object that ran `forward`. A `CustomOpProp`
    describes the operator's inputs and shapes, and `register` gives it a name. Then `mx.nd.Custom` and `mx.sym.Custom`
    apply it, so it also works in graphs. For a gradient of your own on arrays alone, `autograd.Function` is simpler.

    Example:
        >>> import mxnet as mx
        >>> class Triple(mx.operator.CustomOp):
        ...     def forward(self, is_train, req, in_data, out_data, aux):
        ...         self.assign(out_data[0], req[0], in_data[0] * 3)
        ...
        ...     def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        ...         self.assign(in_grad[0], req[0], out_grad[0] * 3)
        >>> @mx.operator.register("times_three")
        ... class TripleProp(mx.operator.CustomOpProp):
        ...     def create_operator(self, ctx, in_shapes, in_dtypes):
        ...         return Triple()
        >>> print(mx.nd.Custom(mx.nd.array([1, 2]), op_type="times_three").asnumpy())
        [3. 6.]
    """

    def forward(self, is_train: bool, req: list[str], in_data: _Arrays, out_data: _Arrays, aux: _Arrays) -> None:
        """Compute `out_data` from `in_data`, storing each result with `assign`. `aux` may be updated in place."""

    def backward(
        self, req: list[str], out_grad: _Arrays, in_data: _Arrays, out_data: _Arrays, in_grad: _Arrays, aux: _Arrays
    ) -> None:
        """Compute `in_grad`, storing each gradient with `assign`. One that is left alone is zero."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Store `src` in `dst` as `req` asks: `"write"` and `"inplace"` overwrite, `"add"` adds, `"null"` skips."""
        dst, src = as_classic([dst, src])
        if req in ("write", "inplace"):
            dst[:] = src
        elif req == "add":
            dst[:] = dst + (src if isinstance(src, NDArray) or np.isscalar(src) else array(src, dst.context, dst.dtype))
        elif req != "null":
            raise ValueError(f"req must be 'write', 'inplace', 'add' or 'null', not {req!r}.")


class CustomOpProp:
    """The description of an operator. A subclass's constructor gets the call's other keywords, as strings.

    With `need_top_grad=False` the operator is a loss layer, whose gradient depends on nothing after it.
    """

    need_top_grad_ = True

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        """Return the names of the inputs."""
        return ["data"]

    def list_outputs(self) -> list[str]:
        """Return the names of the outputs."""
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        """Return the names of the arrays that the operator updates, and that have no gradient."""
        return []

    def infer_shape(self, in_shape: list[Any]) -> tuple[Any, ...]:
        """Return the shapes of the arguments, the outputs and the auxiliary states. An unknown one comes as `[]`."""
        return in_shape, (in_shape[0],) * len(self.list_outputs()), ()

    def infer_type(self, in_type: list[Any]) -> tuple[Any, ...]:
        """Return the dtypes of the arguments, the outputs and the auxiliary states. An unknown one comes as `None`."""
        first = in_type[0] if in_type else np.float32
        return in_type, [first] * len(self.list_outputs()), [first] * len(self.list_auxiliary_states())

    def infer_storage_type(self, in_stype: list[str]) -> tuple[Any, ...]:
        """Return the storage types in which `forward` gets its arguments, outputs and auxiliary states."""
        return _dense(in_stype, self.list_outputs(), self.list_auxiliary_states())

    def infer_storage_type_backward(
        self,
        ograd_stype: list[str],
        in_stype: list[str],
        out_stype: list[str],
        igrad_stype: list[str],
        aux_stype: list[str],
    ) -> tuple[Any, ...]:
        """Return the storage types in which `backward` gets its arrays, as five lists like the ones given.

        An override may instead take one list, of output gradients, inputs and outputs, and return
        three: that one, the input gradients' and the auxiliary states'.
        """
        return _dense(ograd_stype, in_stype, out_stype, igrad_stype, aux_stype)

    def declare_backward_dependency(self, out_grad: list[int], in_data: list[int], out_data: list[int]) -> list[int]:
        """Return those of the given numbers whose arrays `backward` reads. The others are not kept for it."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(self, ctx: Context, in_shapes: list[list[int]], in_dtypes: list[int]) -> CustomOp:
        """Return the `CustomOp` for arguments and auxiliary states of these shapes and dtype codes."""
        return CustomOp()


def _dense(*groups: list[str]) -> tuple[list[str], ...]:
    return tuple(["default"] * len(group) for group in groups)


def register(reg_name: str) -> Callable[[_PropClass], _PropClass]:
    """Return a decorator that makes a `CustomOpProp` subclass available as `Custom(op_type=reg_name)`."""
    if not isinstance(reg_name, str):
        raise TypeError(f'register takes a name, as in @register("my_op"), not {reg_name!r}.')

    def decorate(prop_class: _PropClass) -> _PropClass:
        custom.define(reg_name, partial(PropDefinition, prop_class))
        return prop_class

    return decorate


class PythonOp:
    """The forerunner of `CustomOp`: one object describes the operator and computes it. Call it on symbols."""

    def __init__(self, need_top_grad: bool = True) -> None:
        warnings.warn("PythonOp and its subclasses were replaced by CustomOp.", DeprecationWarning, stacklevel=2)
        self.need_top_grad_ = need_top_grad

    def __call__(self, *args: Symbol, **kwargs: Any) -> Symbol:
        """Return `get_symbol` of the same arguments."""
        return self.get_symbol(*args, **kwargs)

    def get_symbol(self, *args: Symbol, **kwargs: Any) -> Symbol:
        """Apply the operator. The graph refers to this object, so no other process can load it."""
        name = f"{type(self).__name__}_{next(_adapters)}"
        register(name)(type(type(self).__name__, (_PythonOpProp,), {"owner": self}))
        return _apply("Custom", *args, op_type=name, **kwargs)

    def forward(self, in_data: list[Any], out_data: list[Any]) -> None:
        """Fill `out_data`. By default the operator copies its input."""
        out_data[0][:] = in_data[0]

    def backward(self, out_grad: list[Any], in_data: list[Any], out_data: list[Any], in_grad: list[Any]) -> None:
        """Fill `in_grad`, by default with ones."""
        in_grad[0][:] = 1

    def infer_shape(self, in_shape: list[Any]) -> tuple[Any, ...]:
        """Return the shapes of the arguments and of the outputs."""
        return in_shape, in_shape[:1]

    list_arguments, list_outputs = CustomOpProp.list_arguments, CustomOpProp.list_outputs

    def need_top_grad(self) -> bool:
        """Return whether `backward` reads the gradients of the outputs."""
        return self.need_top_grad_

    def _run(self, method: Callable[..., None], written: str, **groups: _Arrays) -> None:
        method(**groups)


class NDArrayOp(PythonOp):
    """A `PythonOp` that computes on NDArrays."""

    declare_backward_dependency = CustomOpProp.declare_backward_dependency


class NumpyOp(PythonOp):
    """A `PythonOp` that computes on NumPy arrays."""

    def _run(self, method: Callable[..., None], written: str, **groups: _Arrays) -> None:
        copies = {
            name: [each.asnumpy() if isinstance(each, NDArray) else each for each in group]
            for name, group in groups.items()
        }
        method(**copies)
        for target, values in zip(groups[written], copies[written], strict=True):
            target[...] = values


_adapters = itertools.count()


class _PythonOpProp(CustomOpProp, CustomOp):
    """Presents a `PythonOp` as both halves of a custom operator."""

    owner: Any

    def __init__(self) -> None:
        super().__init__(self.owner.need_top_grad())
        for hook in "list_arguments", "list_outputs", "declare_backward_dependency":
            setattr(self, hook, getattr(self.owner, hook, getattr(self, hook)))

    def infer_shape(self, in_shape: list[Any]) -> tuple[Any, ...]:
        return (*self.owner.infer_shape(in_shape), [])

    def create_operator(self, ctx: Context, in_shapes: list[list[int]], in_dtypes: list[int]) -> CustomOp:
        return self

    def forward(self, is_train: bool, req: list[str], in_data: _Arrays, out_data: _Arrays, aux: _Arrays) -> None:
        self.owner._run(self.owner.forward, "out_data", in_data=in_data, out_data=out_data)

    def backward(
        self, req: list[str], out_grad: _Arrays, in_data: _Arrays, out_data: _Arrays, in_grad: _Arrays, aux: _Arrays
    ) -> None:
        groups = {"out_grad": out_grad, "in_data": in_data, "out_data": out_data, "in_grad": in_grad}
        self.owner._run(self.owner.backward, "in_grad", **groups)


class OperatorArguments(NamedTuple):
    """The inputs and attributes of a built-in operator: how many there are, their names and what each takes."""

    narg: int
    names: list[str]
    types: list[str]


def get_all_registered_operators() -> list[str]:
    """Return the name and the aliases of every built-in operator."""
    return sorted(registry.public())


def get_operator_arguments(op_name: str) -> OperatorArguments:
    """Describe the inputs and attributes of a built-in operator."""
    op = registry.find(op_name)
    types = dict.fromkeys(op.labels, "NDArray-or-Symbol")
    if op.variadic:
        types[op.inputs[-1]] += "[]"
    for name, attribute in op.attributes.items():
        choices = attribute.expected.removeprefix("one of ")
        kind = attribute.expected if choices == attribute.expected else f"{{{', '.join(sorted(choices.split(', ')))}}}"
        need = "required" if attribute.default is REQUIRED else f"optional, default={attribute.default!r}"
        types[name] = f"{kind}, {need}"
    return OperatorArguments(len(types), list(types), list(types.values()))


__getattr__ = _missing_attribute(__name__)
