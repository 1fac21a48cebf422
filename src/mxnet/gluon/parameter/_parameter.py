"""One weight: its settings, and its value and gradient on each context."""

import warnings
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from mxnet import _dtypes, autograd, initializer, ndarray, numpy, symbol
from mxnet._kinds import as_classic, as_current, like
from mxnet._many_arrays import zero_all
from mxnet.context import Context, cpu, current_context, num_gpus
from mxnet.gluon._lock import first_call
from mxnet.gluon.utils import shape_is_known
from mxnet.ndarray import NDArray
from mxnet.ndarray._sparse_arrays import with_every_row
from mxnet.symbol import Symbol
from mxnet.util import is_np_array, is_np_shape
from relight._engine import STORAGE_CODES, Array, MXNetError, StorageType

Contexts = Context | Sequence[Context] | None
_Item = TypeVar("_Item")
UNKNOWN_SIZES = (0, -1)  # A layer writes 0 in either shape mode.


class DeferredInitializationError(MXNetError):
    """Raised when a parameter is read before the first forward pass has settled its shape."""


class _Replicas(list[NDArray]):
    """A parameter's value on each context. Programs have been known to put another array in."""

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        Parameter._epoch = object()


class _SetsReplicas:
    """Sees each assignment to a parameter's `_data`. It has no `__get__`, so reading is as quick as ever."""

    def __set__(self, param: "Parameter", value: Any) -> None:
        attributes = vars(param)
        was_set = "_data" in attributes
        attributes["_data"] = _Replicas(value) if type(value) is list else value
        if was_set:
            Parameter._epoch = object()


class Parameter:
    """A weight of a block, with its gradient and its training settings.

    It is not an array itself, and has no value until `initialize` is called or a file is loaded. Then `data()` and
    `grad()` return its arrays. Inside a block, make one with `self.params.get(name, ...)`, which takes these arguments.

    Args:
        name: Its full name.
        grad_req: What a backward pass does with the gradient: `"write"` replaces it, `"add"` adds to it until
            `zero_grad()`, and `"null"` computes none, which freezes the parameter.
        shape: Its shape. A size of 0 means that the size is not known yet.
        dtype: The type of its elements.
        lr_mult: Multiplies the optimizer's learning rate for this parameter.
        wd_mult: Multiplies the optimizer's weight decay for this parameter.
        init: Its own initializer, or the name of one. It wins over the one that is given to `Block.initialize`.
        allow_deferred_init: Whether `initialize` may wait for the first forward pass to infer unknown sizes.
        differentiable: If false, `grad_req` stays `"null"` whatever it is set to.
        stype: The value's storage type: `"default"` (dense), `"row_sparse"` or `"csr"`. A row_sparse value is read with
            `row_sparse_data`.
        grad_stype: The gradient's storage type.

    Example:
        >>> from mxnet import autograd, gluon, nd
        >>> weight = gluon.Parameter("weight", shape=(2,), init="ones")
        >>> weight.initialize()
        >>> with autograd.record():
        ...     loss = weight.data() * nd.array([3, 4])
        >>> loss.backward()
        >>> print(weight.grad().asnumpy())
        [3. 4.]
    """

    #: Is replaced whenever any parameter gets other arrays, so that a compiled block can keep its list of them.
    _epoch: ClassVar[object] = object()
    _data = cast(list[NDArray] | None, _SetsReplicas())

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: int | Sequence[int] | None = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        for argument, storage in ("stype", stype), ("grad_stype", grad_stype):
            if storage not in STORAGE_CODES:
                raise AssertionError(f"{argument} must be 'default', 'row_sparse' or 'csr', not {storage!r}.")
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._shape: Any = (shape,) if isinstance(shape, (int, np.integer)) else shape
        self._dtype, self._stype, self._grad_stype = dtype, stype, grad_stype
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._data = None
        self._grad: list[NDArray] | None = None
        self._ctx_list: list[Context] | None = None
        self._ctx_map: dict[tuple[bool, int], int] | None = None
        #: While initialisation waits: the initializer, the contexts, the default initializer, and any value given.
        self._deferred_init: tuple[Any, ...] = ()
        self._var: Symbol | None = None
        self._trainer = None
        self._grad_req = "null"
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"Parameter {self.name} (shape={self.shape}, dtype={self.dtype})"

    # Settings.

    @property
    def grad_req(self) -> str:
        """Whether backward passes `"write"` the gradient, `"add"` to it, or skip it (`"null"`)."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        if req not in ("write", "add", "null"):
            raise AssertionError(f"grad_req must be 'write', 'add' or 'null', not {req!r}.")
        previous, self._grad_req = self._grad_req, req if self._differentiable else "null"
        if self._data is not None and self._grad_req != previous:
            self._hold([array.detach() for array in self._data] if self._grad_req == "null" else self._data)

    @property
    def dtype(self) -> Any:
        """The element type, spelled as it was given. Setting it casts the parameter."""
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        """The shape, or `None` if not even the number of axes is known. Only unknown sizes can be set."""
        if self._shape is not None and is_np_shape():
            return tuple(size or -1 for size in self._shape)
        return self._shape

    @shape.setter
    def shape(self, new_shape: Sequence[int]) -> None:
        if not self._can_become(new_shape):
            raise AssertionError(f"Parameter {self.name!r} has shape {self._shape}, and cannot take {new_shape}.")
        self._shape = new_shape

    @property
    def _trainer(self) -> Any:
        # Held weakly, because a trainer holds its parameters.
        return None if self._trainer_ref is None else self._trainer_ref()

    @_trainer.setter
    def _trainer(self, trainer: Any) -> None:
        self._trainer_ref = None if trainer is None else weakref.ref(trainer)

    def _set_trainer(self, trainer: Any) -> None:
        if self._stype != "default" and trainer is not None and self._trainer not in (None, trainer):
            raise RuntimeError(f"Parameter {self.name!r} is {self._stype}, and so can have only one Trainer.")
        self._trainer = trainer

    # Reading.

    def data(self, ctx: Context | None = None) -> NDArray:
        """Return the parameter's value.

        Args:
            ctx: Which context's copy to return. The default is the only one, or else that of the current context.

        Returns:
            The parameter's own array, not a copy, so it changes with every update.

        Example:
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> net.weight.data().shape
            (2, 3)
        """
        return self._check_and_get(self._dense_data(), ctx)

    def list_data(self) -> list[NDArray]:
        """Return the value on each context."""
        return self._check_and_get(self._dense_data(), list)

    def grad(self, ctx: Context | None = None) -> NDArray:
        """Return the gradient that backward passes have written. This is an error if `grad_req` is `"null"`.

        Args:
            ctx: Which context's gradient to return. The default is the only one, or else that of the current context.

        Returns:
            The gradient's own array, in the parameter's shape. Changing it in place changes the next update.

        Example:
            >>> from mxnet import autograd, nd
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> with autograd.record():
            ...     y = net(nd.ones((4, 3)))
            >>> y.backward()
            >>> print(net.bias.grad().asnumpy())
            [4. 4.]
        """
        return self._check_and_get(self._gradients(), ctx)

    def list_grad(self) -> list[NDArray]:
        """Return the gradient on each context."""
        return self._check_and_get(self._gradients(), list)

    def list_ctx(self) -> list[Context]:
        """Return the contexts on which the parameter is, or will be, initialised."""
        if self._data is None and self._deferred_init:
            return self._deferred_init[1]
        return self._check_and_get(self._data and self._ctx_list, list)

    def row_sparse_data(self, row_id: NDArray) -> NDArray:
        """Return a copy of some rows of a row_sparse value, on the context of `row_id`. Gradients flow through it."""
        self._check_row_access(row_id)
        return self._rows_for([self._check_and_get(self._data, row_id.context)], row_id)[0]

    def list_row_sparse_data(self, row_id: NDArray) -> list[NDArray]:
        """Return what `row_sparse_data` does, on each context."""
        self._check_row_access(row_id)
        return self._rows_for(self._check_and_get(self._data, list), row_id)

    def var(self) -> Symbol:
        """Return the variable that stands for the parameter in graphs."""
        if self._var is None:
            settings = {key: getattr(self, key) for key in ("shape", "dtype", "lr_mult", "wd_mult", "init")}
            settings["stype"] = self._stype
            self._var = as_current(symbol.var(self.name, **settings))
        return self._var

    # Changing.

    def initialize(
        self, init: Any = None, ctx: Contexts = None, default_init: Any = None, force_reinit: bool = False
    ) -> None:
        """Draw a value from `init`, or else `self.init`, or else `default_init`, which is `Uniform()` by default."""
        if self._data is not None and not force_reinit:
            warnings.warn(
                f"Parameter {self.name!r} is already initialized, and stays as it is unless force_reinit=True.",
                stacklevel=2,
            )
            return
        known = shape_is_known(self.shape)
        if not known and not self._allow_deferred_init:
            raise ValueError(f"cannot initialize Parameter {self.name!r}: its shape {self.shape} is not fully known.")
        default_init = initializer.Uniform() if default_init is None else default_init
        chosen = next(each for each in (init, self.init, default_init) if each is not None)
        plan = chosen, _as_contexts(ctx), default_init, None
        if known:
            self._carry_out(*plan)
        else:
            self._data = self._grad = None
            self._deferred_init = plan

    def set_data(self, data: Any) -> None:
        """Overwrite the value on every context. The parameter must have been initialised.

        If its initialisation is deferred, the first forward pass uses this value and not the initializer.

        Args:
            data: An NDArray, or anything that `nd.array` takes, in the parameter's shape. It is copied.

        Example:
            >>> from mxnet import nd
            >>> from mxnet.gluon import nn
            >>> net = nn.Dense(2, in_units=3, prefix="fc_")
            >>> net.initialize()
            >>> net.bias.set_data(nd.array([1, 2]))
            >>> print(net(nd.zeros((1, 3))).asnumpy())
            [[1. 2.]]
        """
        if self._data is None and not self._deferred_init:
            raise AssertionError(f"Parameter {self.name!r} has not been initialized, so its data cannot be set.")
        value = data if isinstance(data, NDArray) else ndarray.array(data, cpu(), self.dtype)
        self.shape = value.shape
        with autograd.pause():
            if self._data is None:
                self._deferred_init = (*self._deferred_init[:3], value.copy())
            else:
                value = self._as_stored(as_classic(value))
            for array in self._filled(self._data or []):
                value.copyto(array)
        if self._data is not None and (trainer := self._trainer) is not None:
            trainer._weight_replaced()

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the parameter to other contexts."""
        if self._data is not None:
            self._init_impl(self._reduce(), _as_contexts(ctx))
        elif self._deferred_init:
            self._deferred_init = (self._deferred_init[0], _as_contexts(ctx), *self._deferred_init[2:])
        else:
            raise ValueError(f"Parameter {self.name!r} has not been initialized, so it has no context to reset.")

    def cast(self, dtype: Any) -> None:
        """Convert the value and the gradient to another dtype."""
        if _dtypes.to_engine(dtype) is not _dtypes.to_engine(self._dtype):
            self._var = None  # It declares the old dtype.
        self._dtype = dtype
        if self._data is not None:
            with autograd.pause():
                grads = self._grad and [grad.astype(dtype) for grad in self._grad]
                self._hold([array.astype(dtype) for array in self._data], grads)

    def zero_grad(self) -> None:
        """Set the gradient to zero on every context."""
        zero_all(self._grad or ())

    # Copies keep their values and can be trained, but belong to no trainer.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trainer_ref": self._trainer_ref and _lost_trainer}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        if "_trainer_ref" not in saved:
            self._adapt_from_mxnet()
        if self._data is None:
            return
        contexts = self.list_ctx()
        if any(ctx.device_type == "gpu" and ctx.device_id >= num_gpus() for ctx in contexts):
            self._init_impl(self._data[0], [cpu()])  # Or nothing that was trained on a GPU would open without one.
            return
        data, grads = (
            arrays and [array.as_in_context(ctx) for array, ctx in zip(arrays, contexts, strict=True)]
            for arrays in (self._data, self._grad)
        )
        self._hold(data or [], grads)

    def _adapt_from_mxnet(self) -> None:
        self._trainer = vars(self).pop("_trainer", None)
        if "dtype" in vars(self):  # Before MXNet 1.5.
            self._dtype = vars(self).pop("dtype")
        if self._data is not None:
            self._ctx_map = _positions(self.list_ctx())
            if self._stype == "row_sparse":
                self._data = [self._as_stored(self._data[0]), *self._data[1:]]

    # Storage.

    def _check_and_get(self, arr_list: Sequence[Any] | None, ctx: Any) -> Any:
        """Pick a context's item from a list that has one for each. Passing `list` picks them all."""
        if arr_list is None:
            if self._deferred_init:
                raise DeferredInitializationError(
                    f"Parameter {self.name!r} has not been initialized yet: its shape {self.shape} is settled by the "
                    "first forward pass. Run a batch through the block, or give the layer in_units or in_channels."
                )
            raise RuntimeError(
                f"Parameter {self.name!r} has not been initialized. Call initialize() or load_parameters() on the "
                "outermost block; note that block.params, unlike block.collect_params(), leaves out the children's."
            )
        if ctx is list:
            return arr_list
        if ctx is None and len(arr_list) == 1:
            return arr_list[0]
        ctx = current_context() if ctx is None else ctx
        position = (self._ctx_map or {}).get(_memory_of(ctx))
        if position is None:
            raise RuntimeError(f"Parameter {self.name!r} was not initialized on {ctx}, only on {self._ctx_list}.")
        return arr_list[position]

    def _dense_data(self) -> list[NDArray] | None:
        if self._stype != "default":
            raise RuntimeError(f"Parameter {self.name!r} is {self._stype}; read it with row_sparse_data().")
        return self._data

    def _check_row_access(self, row_id: NDArray) -> None:
        if self._stype != "row_sparse":
            raise RuntimeError(f"Parameter {self.name!r} is not row_sparse; read it with data().")
        if not isinstance(row_id, NDArray):
            raise TypeError(f"row_id must be an NDArray, not {type(row_id).__name__}.")
        if self._trainer_ref is None:  # In MXNet the rows came from the trainer's store.
            raise RuntimeError(f"the rows of Parameter {self.name!r} can be read only once a Trainer is made for it.")
        if (trainer := self._trainer) is not None:
            trainer._prepare()  # In a job, even the first batch reads the first worker's rows.

    def _filled(self, replicas: Sequence[_Item]) -> Sequence[_Item]:
        """Return the replicas that hold values. Only the first of a sparse weight does; the rest collect gradients."""
        return replicas if self._stype == "default" else replicas[:1]

    def _rows_for(self, replicas: Sequence[NDArray], row_id: NDArray) -> list[NDArray]:
        table = self._check_and_get(self._data, list)[0]
        with autograd.pause():
            rows = ndarray.sparse.retain(table, row_id.as_in_context(table.context))
            copies = [rows.as_in_context(replica.context) for replica in replicas]
        for copy, replica in zip(copies, replicas, strict=True):
            copy.handle.source = replica.handle.source  # On the tape the copy is the replica itself.
        return copies

    def _as_stored(self, value: NDArray) -> NDArray:
        """Return a value in the parameter's storage type. It may share memory with `value`."""
        if self._stype == "row_sparse":  # With every row in place, no update has to make room for one.
            return with_every_row(value if value.stype == "default" else value.tostype("default"))
        return value if value.stype == self._stype else value.tostype(self._stype)

    def _gradients(self) -> list[NDArray] | None:
        if self._data is not None and self._grad is None:
            raise RuntimeError(f"Parameter {self.name!r} has no gradient, because its grad_req is 'null'.")
        return self._grad

    def _can_become(self, shape: Sequence[int]) -> bool:
        if self._shape is None or (len(self._shape) == 0 and not is_np_shape() and self._data is None):
            return True
        pairs = zip(self._shape, shape, strict=True)
        return len(self._shape) == len(shape) and all(old == new or old in UNKNOWN_SIZES for old, new in pairs)

    def _finish_deferred_init(self) -> None:
        with first_call:
            if not self._deferred_init:
                return
            if not shape_is_known(self.shape):
                raise AssertionError(f"cannot initialize Parameter {self.name!r}: its shape is still {self.shape}.")
            self._carry_out(*self._deferred_init)

    def _carry_out(self, init: Any, contexts: list[Context], default_init: Any, value: NDArray | None) -> None:
        with autograd.pause():
            if value is None:
                value = as_current(ndarray.zeros(self.shape, cpu(), self.dtype))
                initializer.create(default_init)(initializer.InitDesc(self.name, {"__init__": init}), value)
            self._init_impl(value.astype(self.dtype, copy=False), contexts)

    def _init_impl(self, data: NDArray, ctx_list: Sequence[Context], adopt: bool = False) -> None:
        with autograd.pause():
            data = self._as_stored(as_classic(data))
            first, *others = self._filled(ctx_list)
            copies = [data.as_in_context(first) if adopt else data.copyto(first), *map(data.copyto, others)]
        copies += [ndarray.zeros(data.shape, ctx, data.dtype, self._stype) for ctx in ctx_list[len(copies) :]]
        self._ctx_list = list(ctx_list)
        self._ctx_map = _positions(ctx_list)
        self._hold(as_current(copies))
        self._deferred_init = ()

    def _hold(self, data: list[NDArray], grads: list[NDArray] | None = None) -> None:
        """Take these arrays as the value, with the given gradient buffers or new ones."""
        if self.grad_req == "null":
            grads = None
        else:
            stype = cast(StorageType, self._grad_stype)
            grads = grads or [NDArray(Array.idle_zeros(each.handle.spec._replace(stype=stype))) for each in data]
            autograd.mark_variables(data, grads, self.grad_req)
        self._grad = like(grads, data)
        self._data = data  # Last, because other threads take it as the sign that all is ready.

    def _reduce(self, copy: bool = True) -> NDArray:
        """Return the mean over the contexts, whose running statistics may differ, on the CPU. It is new if `copy`."""
        with autograd.pause():
            held = self._filled(self._check_and_get(self._data, list))
            first, *others = (
                each.copyto(cpu()) if copy else each.as_in_context(cpu()) for each in map(as_classic, held)
            )
            if not others or np.dtype(first.dtype).kind in "iub":
                return like(first, held)
            wide = np.float64 if first.dtype is np.float64 else np.float32
            total = ndarray.add_n(*[array.astype(wide, copy=False) for array in (first, *others)])
            return like((total / (len(others) + 1)).astype(first.dtype, copy=False), held)

    # Loading.

    def _check_loadable(self, data: NDArray, ctx: Contexts, cast_dtype: bool, dtype_source: str) -> None:
        """Raise whatever `_load_init` would, and change nothing."""
        if cast_dtype and dtype_source not in ("current", "saved"):
            raise AssertionError(f"dtype_source must be 'current' or 'saved', not {dtype_source!r}.")
        failure = f"cannot load Parameter {self.name!r}"
        if not self._can_become(data.shape):
            raise AssertionError(f"{failure}: its shape {self.shape} is incompatible with the saved {data.shape}.")
        ours, saved = _dtypes.to_engine(self.dtype), data.handle.dtype
        if self.dtype is not None and ours is not saved and not cast_dtype:
            raise AssertionError(
                f"{failure}: its dtype {ours.name} is incompatible with the saved {saved.name}. "
                "Pass cast_dtype=True to convert one to the other."
            )
        wanted = None if ctx is None else _as_contexts(ctx)
        if wanted and (self._data or self._deferred_init) and set(wanted) != set(self.list_ctx()):
            raise AssertionError(f"{failure} on {wanted}: it was initialized on {self.list_ctx()}. Use reset_ctx.")

    def _load_init(
        self, data: NDArray, ctx: Contexts, cast_dtype: bool = False, dtype_source: str = "current", adopt: bool = False
    ) -> None:
        """Take a saved value, whether initialised or not. With `adopt`, it need not be copied."""
        self._check_loadable(data, ctx, cast_dtype, dtype_source)
        self._shape = data.shape
        follows_file = self.dtype is None or (cast_dtype and dtype_source == "saved")
        if follows_file and data.handle.dtype is not _dtypes.to_engine(self.dtype):
            self.cast(data.dtype)
        if self._data is not None:
            self.set_data(data)
        else:
            contexts = self.list_ctx() if self._deferred_init else _as_contexts(cpu() if ctx is None else ctx)
            with autograd.pause():
                self._init_impl(data.astype(self.dtype, copy=False), contexts, adopt)


class Constant(Parameter):
    """A parameter that starts from the given value and is never trained."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, NDArray) else (numpy.array if is_np_array() else ndarray.array)(value)
        init = self._initializer_for(name)
        super().__init__(name, grad_req="null", shape=self.value.shape, dtype=self.value.dtype, init=init)

    def __repr__(self) -> str:
        return f"Constant {self.name} (shape={self.shape}, dtype={self.dtype})"

    @property
    def grad_req(self) -> str:
        """Always `"null"`."""
        return "null"

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        if req != "null":
            warnings.warn(f"Constant {self.name!r} has no gradient, so grad_req={req!r} is ignored.", stacklevel=2)

    def _initializer_for(self, name: str) -> str:
        init = initializer._ByName(f"Constant_{name}")  # So that a Module, which has only the graph, finds the value.
        init.initializer = initializer.Constant(self.value)
        return init

    def _adapt_from_mxnet(self) -> None:
        super()._adapt_from_mxnet()
        # MXNet's initializer was registered only in the process that made the constant.
        self.init, self._var = self._initializer_for(self.name), None


def _as_contexts(ctx: Contexts) -> list[Context]:
    if ctx is None:
        return [current_context()]
    contexts = list(ctx) if np.iterable(ctx) else [ctx]
    if not contexts or not all(isinstance(each, Context) for each in contexts):
        raise TypeError(f"expected a context such as mx.cpu(), or a list of them, but got {ctx!r:.100}.")
    return contexts


def _lost_trainer() -> None:
    """Stand for the weak reference to the trainer of a parameter that was copied."""


def _positions(contexts: Sequence[Context]) -> dict[tuple[bool, int], int]:
    return {_memory_of(ctx): position for position, ctx in enumerate(contexts)}


def _memory_of(ctx: Context) -> tuple[bool, int]:
    """Pinned and shared memory count as the CPU of the same number."""
    return ctx.device_type == "gpu", ctx.device_id
