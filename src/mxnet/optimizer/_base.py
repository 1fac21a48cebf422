"""What all optimizers share: settings for each weight, counts of updates, master copies and the registry."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from mxnet import ndarray as nd
from mxnet._errors import TypeAssertionError
from mxnet.lr_scheduler import LRScheduler
from mxnet.ndarray import NDArray
from mxnet.registry import _Class, _Factory
from mxnet.util import is_np_array

#: A weight's position among the parameters, or its name.
Index = int | str


class Optimizer:
    """The base class of optimizers. Its arguments are the settings that all of them take.

    Give an optimizer, or its name, to `gluon.Trainer` or `Module.fit`. A subclass defines `update`, and `create_state`
    if it keeps anything between steps. It applies these settings itself. State files hold these objects, so their
    attributes' names are part of that format.

    Args:
        rescale_grad: Multiplies every gradient. `Trainer.step` also divides by its `batch_size`.
        param_idx2name: The name of the weight behind each index. `Module` supplies it. Of the names in it, only
            `*_weight` and `*_gamma` decay by default.
        wd: The weight decay: the factor of an L2 penalty.
        clip_gradient: If it is given, each element of the rescaled gradient is limited to this magnitude.
        learning_rate: The step size. The default is the scheduler's `base_lr`, or without one 0.01. Some subclasses
            have their own default. If it is given, it replaces the scheduler's `base_lr`.
        lr_scheduler: A schedule from `mx.lr_scheduler`, which gives the rate for each update.
        sym: A symbol whose variables' `lr_mult` and `wd_mult` apply. `Module` supplies it.
        begin_num_update: The number of updates that were made before, for a run that resumes.
        multi_precision: Whether float16 weights are updated through float32 copies, so that small steps are not lost.
        param_dict: The `Parameter` behind each index, whose `lr_mult` and `wd_mult` apply. `Trainer` supplies it.

    Example:
        >>> import mxnet as mx
        >>> class SignDescent(mx.optimizer.Optimizer):
        ...     def update(self, index, weight, grad, state):
        ...         weight -= self.learning_rate * grad.sign()
        >>> weight, grad = mx.nd.array([1]), mx.nd.array([2])
        >>> SignDescent(learning_rate=0.25).update(0, weight, grad, None)
        >>> print(weight.asnumpy())
        [0.75]
    """

    opt_registry: ClassVar[dict[str, type]]

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Index, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: LRScheduler | None = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Index, Any] | None = None,
    ) -> None:
        if not isinstance(param_idx2name, Mapping | None):
            raise TypeAssertionError(f"param_idx2name must be a dict, not a {type(param_idx2name).__name__}.")
        base_lr = getattr(lr_scheduler, "base_lr", learning_rate)  # Any callable is a schedule, even without one.
        if lr_scheduler is not None and learning_rate is not None and base_lr != learning_rate:
            logging.getLogger(__name__).warning(
                "learning_rate=%s replaces the scheduler's base_lr=%s.", learning_rate, base_lr
            )
            lr_scheduler.base_lr = learning_rate
        self.lr: Any = 0.01 if learning_rate is None and lr_scheduler is None else learning_rate
        self.lr_scheduler, self.wd = lr_scheduler, wd
        self.rescale_grad, self.clip_gradient = rescale_grad, clip_gradient
        self.multi_precision, self.allow_np_array = multi_precision, is_np_array()
        #: If above 0, `update_multi_precision` takes sequences of up to so many weights of one dtype.
        self.aggregate_num = 0

        self.num_update = self.begin_num_update = begin_num_update
        # Each device has its own replica of a weight, and so counts that weight's updates for itself.
        self._index_update_count: dict[Index, int] = {}
        self._all_index_update_counts = {0: self._index_update_count}

        self.param_dict = param_dict or {}
        self.idx2name = dict(param_idx2name or {})
        self.sym_info: tuple[Any, ...] = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.lr_mult: dict[Index, float] = {}
        self.wd_mult: dict[Index, float] = {}
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: _Class) -> _Class:
        """Let a subclass be created by its name, in any case."""
        return _factory.register(klass)

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> "Optimizer":
        """Make an optimizer from its name. Also named `mx.optimizer.create`.

        Args:
            name: The name of a registered class, in any case, such as `"sgd"`, `"adam"` or `"rmsprop"`.
            **kwargs: The arguments of that class.

        Example:
            >>> import mxnet as mx
            >>> optimizer = mx.optimizer.create("adam", learning_rate=0.002)
            >>> type(optimizer).__name__, optimizer.learning_rate
            ('Adam', 0.002)
        """
        return _factory.create(name, **kwargs)

    # What subclasses define.

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """Return what `update` keeps for a weight between steps: None, an array or a tuple of them."""

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Change `weight` and `state` in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update.")

    # Master copies.

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        """Return the state, paired with a float32 copy of the weight if that needs one."""
        if self._has_master(weight):
            master = weight.astype(np.float32)
            return self._master_first((master, self.create_state(index, master)))
        if weight.dtype == np.float16:
            warnings.warn(
                "small updates to float16 weights are lost to rounding; give the optimizer multi_precision=True.",
                stacklevel=2,
            )
        return self.create_state(index, weight)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Like `update`, for a state from `create_state_multi_precision`."""
        if self._has_master(weight):
            master, own = self._master_first(state)
            self.update(index, master, grad.astype(np.float32), own)
            master.copyto(weight)
        else:
            self.update(index, weight, grad, state)

    def _takes_batches(self) -> bool:
        """Whether `_update_all` may replace the calls of `update_multi_precision` that MXNet would make."""
        return False

    def _update_all(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """Update distinct weights, of any dtypes and on any devices."""
        raise NotImplementedError

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and weight.dtype == np.float16

    def _master_first(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        """Convert, either way, between (master copy, state) and the order in which this class stores them."""
        return pair

    # Learning rates and weight decay.

    @property
    def learning_rate(self) -> float:
        """The current learning rate, before any weight's multiplier."""
        return self._current_lr()

    def set_learning_rate(self, lr: float) -> None:
        """Change the learning rate of an optimizer that has no scheduler."""
        if self.lr_scheduler is not None:
            raise UserWarning("this optimizer's lr_scheduler decides its learning rate, so that cannot be set.")
        self.lr = lr

    def set_lr_scale(self, args_lrscale: Mapping[Index, float]) -> None:
        """Refuse, as MXNet does."""
        raise DeprecationWarning("set_lr_scale is gone; use set_lr_mult.")

    def set_lr_mult(self, args_lr_mult: Mapping[Index, float]) -> None:
        """Replace the multipliers of the learning rate, by name or index. They win over the symbol's `lr_mult`."""
        self.lr_mult = {**self._annotations("__lr_mult__"), **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Index, float]) -> None:
        """Replace the multipliers of the decay. By default only the names `*_weight` and `*_gamma` decay."""
        exempt: list[Index] = [name for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))]
        self.wd_mult = {**dict.fromkeys(exempt, 0.0), **self._annotations("__wd_mult__"), **args_wd_mult}

    def _get_lrs(self, indices: Sequence[Index]) -> list[float]:
        return self._multiplied(self._current_lr(), "lr_mult", indices)

    def _get_wds(self, indices: Sequence[Index]) -> list[float]:
        return self._multiplied(self.wd, "wd_mult", indices)

    def _get_lr(self, index: Index) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Index) -> float:
        return self._get_wds([index])[0]

    def _current_lr(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def _multiplied(self, value: float, kind: str, indices: Sequence[Index]) -> list[float]:
        params, table, names = self.param_dict, getattr(self, kind), self.idx2name
        return [
            value * (getattr(params[i], kind) if i in params else table.get(i if i in table else names.get(i), 1.0))
            for i in indices
        ]

    def _annotations(self, key: str) -> dict[Index, float]:
        attrs, arguments = self.sym_info or ({}, ())
        return {name: float(attrs[name][key]) for name in arguments if key in attrs.get(name, ())}

    # Counting updates.

    def _set_current_context(self, device_id: int) -> None:
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    def _update_count(self, index: Index | list[Index] | tuple[Index, ...]) -> None:
        counts = self._index_update_count
        for each in index if isinstance(index, list | tuple) else [index]:
            counts[each] = count = counts.get(each, self.begin_num_update) + 1
            if count > self.num_update:
                self.num_update = count

    # The parts of which the built-in optimizers are made.

    def _gradient_settings(self) -> dict[str, Any]:
        return {"rescale_grad": self.rescale_grad, "clip_gradient": self.clip_gradient or -1.0}

    def _zeros_like(self, weight: NDArray, lazy: bool = True) -> NDArray:
        return nd.zeros(weight.shape, weight.context, weight.dtype, weight.stype if lazy else "default")

    # Pickling.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "param_dict"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Old files lack the attributes that MXNet gained since. A wrapper, which counts nothing, never had them.
        if "num_update" in state:
            base = next(cls for cls in type(self).__mro__ if cls.__module__.startswith(f"{__package__}."))
            vars(self).update(vars(base()), _all_index_update_counts={0: state.get("_index_update_count", {})})
        vars(self).update(state, param_dict={})


_factory = _Factory(Optimizer, "optimizer")
Optimizer.opt_registry = _factory.classes


def built_in(cls: _Class) -> _Class:
    """Register a class, and give it the module by which MXNet's state files name it."""
    cls.__module__ = "mxnet.optimizer.optimizer"
    return _factory.register(cls)
