"""The NDArray class, and how operators are applied to it."""

from collections.abc import Callable, Iterator, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

import numpy as np

from mxnet import _calls, _dtypes
from mxnet._arithmetic import SPELLINGS, Arithmetic, Spelling
from mxnet._errors import TypeAssertionError
from mxnet._head_gradients import trimmed
from mxnet._namespaces import METHODS, Operators, split_arguments, split_points
from mxnet._scalars import as_in_numpy_1, scalar_type
from mxnet.base import NDArrayHandle
from mxnet.context import Context, _device_of
from mxnet.ndarray import _indexing, _keys
from relight._engine import (
    SHORTHANDS,
    STORAGE_CODES,
    Array,
    Attribute,
    Op,
    Shape,
    ShapeError,
    Spec,
    StorageType,
    as_number,
    dispatch,
    dtypes,
    normalize_axis,
    registry,
    state,
    tape,
)
from relight._engine.formats import array_from_bytes, array_to_bytes
from relight._engine.operators import custom

__all__ = ["NDArray"]

# Names that libraries import.
py_slice = slice
_STORAGE_TYPE_STR_TO_ID = dict([("undefined", -1), *STORAGE_CODES.items()])
_STORAGE_TYPE_ID_TO_STR = {code: name for name, code in _STORAGE_TYPE_STR_TO_ID.items()}
_DTYPE_NP_TO_MX = {None: -1, **{_dtypes.to_user(dtype): dtype.code for dtype in dtypes.ALL}}
_DTYPE_MX_TO_NP = {code: dtype for dtype, code in _DTYPE_NP_TO_MX.items()}

_parse_shape: Callable[[Any], Shape] = Attribute.from_annotation("shape", Shape, ()).parse
#: The subclass for each sparse storage type. The module that defines them fills this in.
_SPARSE_CLASSES: dict[StorageType, type["NDArray"]] = {}


def _in_place(name: str) -> Callable[["NDArray", Any], "NDArray"]:
    return lambda self, other: self._combine(SPELLINGS[name], other, False, out=self)


class NDArray(Arithmetic):
    """An array of numbers on one device. Make one with `mx.nd.array`, `mx.nd.zeros` and the like, not with this class.

    Arithmetic broadcasts as in NumPy, and many operators of `mx.nd` are also methods, such as `x.sum()`.

    Some things differ from NumPy:

    - The default dtype is float32, and two arrays in one operation usually need the same dtype.
    - Comparisons give 0 and 1, and `argmax` gives indices, in the dtype of their input, even if that is a float.
    - A single element or a sum of everything has shape `(1,)`. `asscalar()` makes a number of it.
    - An index or a slice gives a view only if its elements lie side by side in memory. Otherwise it gives a copy.

    Args:
        handle: The internal array to wrap.
        writable: Whether the array may be changed in place.

    Example:
        >>> from mxnet import nd
        >>> x = nd.array([[1, 2], [3, 4]])
        >>> x[0] = 0
        >>> print((x > 3).asnumpy())
        [[0. 0.]
         [0. 1.]]
        >>> x.sum().shape
        (1,)
    """

    __slots__ = ("__weakref__", "handle", "writable")

    def __init__(self, handle: Any, writable: bool = True) -> None:
        if type(handle) is NDArrayHandle:
            handle = handle._resolve()
        self.handle: Array = handle
        self.writable = writable
        # So no caller can wrap a result in the wrong class. Choosing it in __new__ would slow every dense call.
        if handle is not None and handle.spec.stype != "default" and type(self) is NDArray:
            self.__class__ = _SPARSE_CLASSES[handle.spec.stype]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # The methods that are operators.

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self.handle.spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.handle.spec.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.handle.spec.size

    @property
    def dtype(self) -> Any:
        """The element type, such as `np.float32`."""
        return _dtypes.to_user(self.handle.spec.dtype)

    @property
    def stype(self) -> str:
        """The storage type."""
        return self.handle.spec.stype

    @property
    def context(self) -> Context:
        """The device that holds the array."""
        return Context(*self.handle.spec.device)

    ctx = context

    # Values.

    def asnumpy(self) -> np.ndarray[Any, Any]:
        """Return a copy of the array as a NumPy array, waiting for a GPU to compute it if need be.

        Returns:
            An array of the same shape and dtype. If it has one element, it also serves as a number.

        Example:
            >>> from mxnet import nd
            >>> nd.arange(3).asnumpy()
            array([0., 1., 2.], dtype=float32)
        """
        return as_number(self.handle.to_numpy())

    def asscalar(self) -> Any:
        """Return the array's only element, as a NumPy scalar. Any other number of elements is an error.

        Example:
            >>> from mxnet import nd
            >>> print(nd.array([1, 2, 6]).mean().asscalar())
            3.0
        """
        handle = self.handle
        if (spec := handle.spec).size != 1:
            raise ValueError(f"only an array of one element is a scalar, but this one has shape {self.shape}.")
        if spec.stype != "default" or spec.dtype is dtypes.bfloat16:
            return as_in_numpy_1(self.asnumpy().flat[0])
        handle.settle()
        return scalar_type(spec.dtype.numpy.type)(handle.tensor.item())

    def wait_to_read(self) -> None:
        """Wait until the values have been computed."""
        self.handle.wait()

    def to_dlpack_for_read(self) -> Any:
        """Return a DLPack capsule that shares this array's memory."""
        return self.handle.to_dlpack()

    def to_dlpack_for_write(self) -> Any:
        """Return a DLPack capsule through which this array may be changed."""
        return self._for_writing().to_dlpack()

    def __dlpack__(self, **request: Any) -> Any:
        return self.handle.exchange(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.handle.dlpack_device()

    # Copies.

    def astype(self, dtype: Any, copy: bool = True) -> "NDArray":
        """Convert the array to another dtype.

        Args:
            dtype: A NumPy dtype, or its name. Floats that become integers are rounded towards 0.
            copy: If false, an array that already has this dtype is returned itself.

        Returns:
            An array of the same shape, on the same device.

        Example:
            >>> from mxnet import nd
            >>> nd.array([1.9, -1.9]).astype("int32").asnumpy().tolist()
            [1, -1]
        """
        dtype = _dtypes.to_engine(dtype)
        return self if not copy and dtype is self.handle.dtype else _apply("Cast", self, dtype=dtype)

    def copy(self) -> "NDArray":
        """Return a copy on the same device."""
        return _apply("_copy", self)

    def copyto(self, other: "NDArray | Context") -> "NDArray":
        """Copy the array into another array, or to a device.

        Args:
            other: An array of the same shape, which is overwritten and keeps its own dtype and device. Or a context, on
                which a new array is made.

        Returns:
            The array that holds the copy.

        Example:
            >>> from mxnet import nd
            >>> target = nd.zeros(2, dtype="int32")
            >>> nd.array([1, 2]).copyto(target) is target
            True
            >>> target.asnumpy().tolist()
            [1, 2]
        """
        if isinstance(other, Context):
            return _apply("_to_device", self, ctx=_device_of(other))
        if not isinstance(other, NDArray):
            raise TypeError(f"copyto takes an NDArray or a Context, not {type(other).__name__}.")
        handle, spec = self.handle, other.handle.spec
        is_alike = handle.spec.shape == spec.shape and handle.spec.dtype is spec.dtype
        if is_alike and dispatch.needs_no_operator(handle, other.handle):
            other._for_writing().write(handle.tensor)
            return other
        source = self.as_in_context(other.context) if state.recording else self
        return _apply("Cast", source, dtype=other.handle.dtype, out=other)

    def as_in_context(self, context: Context) -> "NDArray":
        """Return the array on a device, like PyTorch's `to(device)`.

        Args:
            context: The device, such as `mx.gpu(0)`.

        Returns:
            The array itself if it is there already, and otherwise a copy.

        Example:
            >>> import mxnet as mx
            >>> from mxnet import nd
            >>> x = nd.ones(2)
            >>> x.as_in_context(mx.cpu(0)) is x, x.as_in_context(mx.cpu(1)).context
            (True, cpu(1))
        """
        return self if _device_of(context) == self.handle.spec.device else self.copyto(context)

    def tostype(self, stype: str) -> "NDArray":
        """Return a copy in the given storage type."""
        return _apply("cast_storage", self, stype=_storage_type(stype))

    def as_nd_ndarray(self) -> "NDArray":
        """Return the array itself."""
        return self

    def as_np_ndarray(self) -> Any:
        """Return the same array as an `mx.np` array."""
        from mxnet.numpy import multiarray  # Its class is a subclass.

        if self.stype != "default":
            raise TypeError(f"mx.np has no {self.stype} arrays. Convert with tostype('default') first.")
        return multiarray.ndarray(self.handle, self.writable)

    # Shapes. The operators that need no more than their name are added below the class.

    def reshape(self, *shape: Any, **kwargs: Any) -> "NDArray":
        """Return the same elements in another shape.

        Some sizes have a special meaning. -1 is inferred from the others. 0 keeps the size of the matching input axis,
        and -2 keeps all the remaining axes. -3 merges two input axes. -4 splits one input axis into the two sizes that
        follow it.

        Args:
            *shape: The new sizes, one by one or as a tuple.
            **kwargs: `shape` gives the sizes by name. `reverse=True` matches special sizes to the input's axes from the
                right.

        Returns:
            A view, which shares this array's memory.

        Example:
            >>> from mxnet import nd
            >>> x = nd.zeros((2, 3, 4))
            >>> x.reshape(6, 4).shape, x.reshape(0, -1).shape, x.reshape(-3, 0).shape
            ((6, 4), (2, 12), (6, 4))
        """
        if len(shape) == 1 and np.iterable(shape[0]):
            (shape,) = shape
        elif not shape:
            if "shape" not in kwargs:
                raise TypeAssertionError("reshape needs a shape.")
            shape = kwargs.pop("shape")
        reverse = kwargs.pop("reverse", False)
        if kwargs:
            raise TypeError(f"reshape got unexpected arguments: {', '.join(kwargs)}.")
        if np.iterable(shape) and len(shape) == 0:
            return self._view("_np_reshape", newshape=())
        return self._view("Reshape", shape=shape, reverse=reverse)

    def flatten(self, inplace: bool = False) -> "NDArray":
        """Collapse all axes but the first. With `inplace`, return a view."""
        return self._view("Flatten") if inplace else _apply("Flatten", self)

    def expand_dims(self, axis: int, inplace: bool = False) -> "NDArray":
        """Insert an axis of size 1. With `inplace`, return a view."""
        return self._view("expand_dims", axis=axis) if inplace else _apply("expand_dims", self, axis=axis)

    def squeeze(self, axis: int | Sequence[int] | None = None, inplace: bool = False) -> "NDArray":
        """Remove axes of size 1. With `inplace`, return a view."""
        return self._view("squeeze", axis=axis) if inplace else _apply("squeeze", self, axis=axis)

    def broadcast_to(self, shape: Sequence[int]) -> "NDArray":
        """Broadcast to a shape, which may have more axes than the array."""
        padded = self._view("_np_reshape", newshape=(1,) * (len(shape) - self.ndim) + self.shape)
        return _apply("broadcast_to", padded, shape=shape)

    def broadcast_like(self, other: "NDArray") -> "NDArray":
        """Broadcast to another array's shape."""
        return self.broadcast_to(other.shape)

    def split_v2(self, indices_or_sections: int | Sequence[int], axis: int = 0, squeeze_axis: bool = False) -> Any:
        """Split along an axis into equal sections, or at the given indices."""
        size = self.shape[normalize_axis(axis, self.ndim)]
        if not isinstance(indices_or_sections, Sequence) and size % max(indices_or_sections, 1):
            raise ShapeError(f"an axis of size {size} cannot be split into {indices_or_sections} equal sections.")
        return _apply("_split_v2", self, **split_points(indices_or_sections), axis=axis, squeeze_axis=squeeze_axis)

    def slice_assign(self, rhs: "NDArray", begin: Any, end: Any, step: Any) -> "NDArray":
        """Overwrite a slice with an array, and return this array."""
        return _apply("_slice_assign", self, rhs, begin=begin, end=end, step=step, out=self)

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any) -> "NDArray":
        """Fill a slice with a number, and return this array."""
        return _apply("_slice_assign_scalar", self, scalar=value, begin=begin, end=end, step=step, out=self)

    @property
    def T(self) -> "NDArray":  # noqa: N802
        """A copy with the axes reversed, or the array itself if it has one axis."""
        return self if self.ndim < 2 else _apply("transpose", self)

    # Gradients.

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Ask for this array's gradient. Call it before `autograd.record()`, and read `grad` after `backward()`.

        It gives the array a new gradient of zeros. Gluon's parameters need no such call.

        Args:
            grad_req: Whether each backward pass replaces the gradient (`"write"`), adds to it (`"add"`) or skips it
                (`"null"`).
            stype: The gradient's storage type. The default is the array's own.

        Example:
            >>> from mxnet import autograd, nd
            >>> x = nd.ones(2)
            >>> x.attach_grad("add")
            >>> for _ in range(2):
            ...     with autograd.record():
            ...         y = x * 3
            ...     y.backward()
            >>> print(x.grad.asnumpy())
            [6. 6.]
        """
        spec = self.handle.spec._replace(stype=_storage_type(stype or self.stype))
        tape.mark_variable(self.handle, Array.zeros(spec), grad_req)

    @property
    def grad(self) -> "NDArray | None":
        """The gradient buffer, if there is one."""
        variable = tape.variable_of(self.handle)
        return NDArray(variable.grad) if variable else None

    @property
    def _fresh_grad(self) -> bool:
        variable = tape.variable_of(self.handle)
        return variable is not None and variable.fresh

    @_fresh_grad.setter
    def _fresh_grad(self, fresh: bool) -> None:
        if variable := tape.variable_of(self.handle):
            variable.fresh = bool(fresh)

    def detach(self) -> "NDArray":
        """Return a view of the array that backward passes treat as a constant. It shares the array's memory.

        Example:
            >>> from mxnet import autograd, nd
            >>> x = nd.array([1, 2, 3])
            >>> x.attach_grad()
            >>> with autograd.record():
            ...     y = x * x.detach()
            >>> y.backward()
            >>> print(x.grad.asnumpy())
            [1. 2. 3.]
        """
        return NDArray(self.handle.detach(), self.writable)

    def backward(self, out_grad: "NDArray | None" = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """Compute the gradient of this array's sum. The array must have been computed inside `autograd.record()`.

        The gradient goes to the `grad` of each parameter that the array depends on, and of each such array on which
        `attach_grad` was called.

        Args:
            out_grad: An array in this one's shape, which weights its elements in the sum. The default is ones.
            retain_graph: Whether to keep the recording, so that another backward pass can use it.
            train_mode: Whether the backward pass runs in training mode. Match it to the mode in which the forward pass
                was recorded.

        Example:
            >>> from mxnet import autograd, nd
            >>> x = nd.array([1, 2, 3])
            >>> x.attach_grad()
            >>> with autograd.record():
            ...     y = x * x
            >>> y.backward(nd.array([1, 0, 1]))
            >>> print(x.grad.asnumpy())
            [2. 0. 6.]
        """
        grad = None if out_grad is None else _handle(trimmed(out_grad, self))
        tape.backward([self.handle], [grad], retain_graph, train_mode)

    # Python's protocols.

    def __getitem__(self, key: Any) -> "NDArray":
        return NDArray(_indexing.read(self.handle, _unwrapped(key)), self.writable)

    def __setitem__(self, key: Any, value: Any) -> None:
        _indexing.write(self._for_writing(), _unwrapped(key), _unwrapped(value))

    def _at(self, idx: int) -> "NDArray":
        """Return a view of one row."""
        return self[idx]

    def _slice(self, start: int | None, stop: int | None) -> "NDArray":
        """Return a view of some rows."""
        return self[start:stop]

    @staticmethod
    def _basic_indexing_slice_is_contiguous(slc_key: Sequence[slice], shape: tuple[int, ...]) -> bool:
        """Whether a slice for each axis gives a view, and not a copy."""
        return _keys.offset_of([range(size)[key] for key, size in zip(slc_key, shape, strict=True)], shape) is not None

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator["NDArray"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError(f"the truth of an array of {self.size} elements is ambiguous.")
        return self.size == 1 and bool(self._readable())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("an NDArray is always copied to NumPy; use DLPack to share its memory.")
        return self.asnumpy() if dtype is None else self._printable().astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"\n{self._printable()}\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            _SPARSE_CLASSES.get(self.handle.spec.stype, NDArray),
            (None,),
            {"handle": array_to_bytes(self.handle, state.mode.np_shape)},
        )

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.handle = array_from_bytes(saved["handle"])
        self.__class__ = _SPARSE_CLASSES.get(self.handle.spec.stype, NDArray)  # Whichever class the pickle named.

    def __abs__(self) -> "NDArray":
        return _apply("abs", self)

    __hash__ = object.__hash__
    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__ = __idiv__ = _in_place("divide")
    __imod__ = _in_place("modulo")

    def _combine(self, spelling: Spelling, other: Any, reflected: bool, out: "NDArray | None" = None) -> "NDArray":
        if isinstance(other, NDArray):
            call = registry.get(spelling.of_arrays).bare
            inputs = [other.handle, self.handle] if reflected else [self.handle, other.handle]
        else:
            call, inputs = self._scalar_operator(spelling, other, reflected)[0].bind(scalar=other), [self.handle]
        if out is None:
            return NDArray(_calls.invoke(call, inputs)[0])
        _calls.invoke(call, inputs, [out._for_writing()])
        return out

    @staticmethod
    def _apply(op_name: str, *inputs: Any, **attrs: Any) -> Any:
        return _apply(op_name, *inputs, **attrs)

    def _view(self, op_name: str, **attrs: Any) -> "NDArray":
        return NDArray(dispatch.invoke_view(registry.get(op_name).bind(**attrs), self.handle), self.writable)

    def _for_writing(self) -> Array:
        if not self.writable:
            raise ValueError("this NDArray is read-only.")
        return self.handle

    def _printable(self) -> np.ndarray[Any, Any]:
        return (self.detach().astype("float32") if self.handle.dtype is dtypes.bfloat16 else self).asnumpy()

    def _readable(self) -> np.ndarray[Any, Any]:
        """Return what `_printable` does, to be read at once, since it may be this array's own memory."""
        spec = self.handle.spec
        is_plain = spec.stype == "default" and not spec.device.is_gpu and spec.dtype is not dtypes.bfloat16
        return self.handle.numpy_view() if is_plain else self._printable()

    def _sync_copyfrom(self, source_array: Any) -> None:
        self[...] = np.reshape(source_array, self.shape)


def _handle(array: NDArray) -> Array:
    """Return the engine's array behind what must be an NDArray."""
    if not isinstance(array, NDArray):
        raise TypeAssertionError(f"expected an NDArray, but got {type(array).__name__}.")
    return array.handle


def _unwrapped(value: Any) -> Any:
    if isinstance(value, NDArray):
        return value.handle
    return tuple(map(_unwrapped, value)) if type(value) is tuple else value


def _storage_type(stype: Any) -> StorageType:
    """Check a storage type that a user gave."""
    if not isinstance(stype, str) or stype not in STORAGE_CODES:
        raise ValueError(f"{stype!r} is not a storage type; use 'default', 'csr' or 'row_sparse'.")
    return stype


def _invoke(op: Op, name: str, args: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    out = None
    if attrs:
        out = attrs.pop("out", None)
        attrs.pop("name", None)
    # Nearly every call gives inputs by position and attributes by name, which leaves nothing to sort out.
    inputs, is_sorted = [], len(args) <= op.most_inputs and op.resolve is None
    for value in args:
        if isinstance(value, NDArray):
            inputs.append(value.handle)
        elif value is not None:
            is_sorted = False
    if not (is_sorted and inputs) or (attrs and not attrs.keys() <= op.attributes.keys()):
        inputs, attrs = _sorted_arguments(op, args, attrs, out)
    call = op.bind(**attrs) if attrs else op.bare
    if out is None:
        results = _calls.invoke(call, inputs)
        return NDArray(results[0]) if len(results) == 1 else [NDArray(result) for result in results]
    _calls.invoke(call, inputs, [target._for_writing() for target in _destinations(out)])
    return out


def _sorted_arguments(
    op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any
) -> tuple[list[Array], dict[str, Any]]:
    """Return a call's inputs and its attributes, however they were given."""
    # Names and annotations matter only in graphs, but hybrid code passes them in both modes.
    kwargs = {key: value for key, value in kwargs.items() if key not in _GRAPH_ONLY and not key.startswith("__")}
    arrays, named, attrs = split_arguments(op, args, kwargs, NDArray)
    if not (arrays or named) and "ctx" in op.attributes and attrs.get("ctx") is None:
        attrs["ctx"] = _device_of(out.context if isinstance(out, NDArray) else None)
    if not op.inputs and out is not None and (targets := _destinations(out)):
        attrs = _like_destination(op, attrs, targets[0])
    if op.resolve is not None:  # Only the attributes say what its inputs are called.
        named |= {key: attrs.pop(key) for key, value in list(attrs.items()) if isinstance(value, NDArray)}
        names = op.bind(**attrs).labels[len(arrays) :]
        if unknown := named.keys() - set(names):
            raise TypeError(f"there is no free input named {', '.join(unknown)}; the free ones are {', '.join(names)}.")
        named = {key: named[key] for key in names if key in named}
        custom.offer(array.handle for array in (*arrays, *named.values()) if array.writable)
    return [array.handle for array in (*arrays, *named.values())], attrs


def _destinations(out: Any) -> Sequence[NDArray]:
    if isinstance(out, NDArray):
        return (out,)
    if not isinstance(out, list | tuple) or not all(isinstance(target, NDArray) for target in out):
        raise TypeError(f"out must be an NDArray or a list of them, not {type(out).__name__}.")
    return out


def _like_destination(op: Op, attrs: dict[str, Any], out: NDArray) -> dict[str, Any]:
    """An operator without inputs takes the shape and dtype that it was not given from `out`."""
    defaults = {"shape": out.shape, "dtype": out.handle.dtype}
    if op.name == "_zeros_without_dtype":  # Its dtype is MXNet's number for one.
        defaults["dtype"] = out.handle.dtype.code
    return attrs | {key: value for key, value in defaults.items() if key in op.attributes and attrs.get(key) is None}


def _apply(op_name: str, *inputs: NDArray, **attrs: Any) -> Any:
    return _invoke(registry.get(op_name), op_name, inputs, attrs)


def _for_another_process(array: NDArray) -> Any:
    """PyTorch has taught `multiprocessing` to pass a tensor's shared memory on."""
    handle = array.handle
    return (_received, (type(array), handle.tensor, handle.spec)) if handle.is_shared else array.__reduce__()


def _received(kind: type[NDArray], tensor: Any, spec: Spec) -> NDArray:
    return kind(Array(tensor, spec))


ForkingPickler.register(NDArray, _for_another_process)

_GRAPH_ONLY = frozenset(["name", "attr", *SHORTHANDS])
_operators = Operators(_invoke, extras=("out", "name"))
_operators.add_methods(NDArray, METHODS)
