"""What optimizer steps share. A step is written once, as a formula for one weight; its operators are derived here.

An operator's inputs are the weight, the gradient and the state. It changes the state in place and returns the new
weight, so callers pass `out=weight`. `formulas.py` says what a formula may assume.
"""

import array
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.call import numbered_outputs
from relight._core.ops.hooks import ask
from relight._core.ops.operator import Op
from relight._core.runtime import dispatch
from relight._core.runtime.array import Array
from relight._core.state import modes
from relight._core.system.caching import cached_property
from relight._core.types import dtypes
from relight._core.types.errors import ArgumentError
from relight._core.types.specs import Facts, Slot, Spec, same_dtype, same_shape
from relight._ops.optim.formulas import Formula, Updates, update_one
from relight._ops.optim.tensor_lists import clone_all, copy_all

_Parameter = inspect.Parameter
_Tensors = Sequence[Tensor]
#: Returns a call's columns (weights, gradients and each kind of state), the first weights' masters, and the settings.
_Unpacker = Callable[[_Tensors, dict[str, Any]], tuple[list[_Tensors], _Tensors, dict[str, Any]]]
#: Does to all weights what a step's formula does.
ManyKernel = Callable[[Updates], None]


def clipped(grad: Tensor, bound: float) -> Tensor:
    """Limit a tensor to ±`bound`, in place. A negative bound is no bound."""
    return grad.clamp_(-bound, bound) if bound >= 0 else grad


def add_decay(target: Tensor, weight: Tensor, wd: Any) -> Tensor:
    """Add `wd * weight` in place, which is no work if `wd` is 0."""
    is_needed = isinstance(wd, Tensor | np.ndarray) or wd
    return target.add_(weight, alpha=wd) if is_needed else target


def one_number(slot: Slot) -> None:
    """State that an array holds one number."""
    slot.has_shape(() if slot.ranked and not slot.ndim else (1,))


class UpdateOp(Op):
    """The operator that applies a formula to one weight. `rescale_grad` may be its last input."""

    def __init__(self, name: str, formula: Formula, plain: "UpdateOp | None" = None, **properties: Any) -> None:
        self.formula = formula
        #: The step that this one applies to a float32 copy of the weight, which is its last state; or else itself.
        self.plain = plain or self
        self.has_master = plain is not None
        self._forms: list[tuple[Op, _Unpacker]] = []

        parameters = list(inspect.signature(formula).parameters.values())
        names = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
        self.takes_scale = names[-1] == "rescale_grad"
        #: How many inputs belong to one weight.
        self.width = len(names) - self.takes_scale + self.has_master
        if self.has_master:
            names.insert(self.width - 1, "weight32")
            parameters.insert(self.width - 1, _Parameter("weight32", _Parameter.POSITIONAL_OR_KEYWORD))

        def kernel(*inputs: Tensor, into: Tensor | None = None, **attrs: Any) -> Tensor:
            weight, *others = inputs
            if into is not weight or any(weight is other for other in others):
                weight = weight.clone()
            if self.takes_scale:
                attrs["rescale_grad"] = others.pop().reshape(())
            updated = others.pop() if self.has_master else weight
            update_one(formula, [updated, *others], attrs)
            return weight if updated is weight else weight.copy_(updated)

        kernel.__module__ = formula.__module__  # It names the operator's family.
        defaults: dict[str, Any] = {"shape": self._shape, "dtype": self._dtype, "doc": inspect.getdoc(formula) or ""}
        super().__init__(
            name,
            signed(kernel, [*parameters, _INTO]),
            state=names[2 : self.width],
            no_gradient=True,
            exact_dtypes=True,
            **(defaults | properties),
        )

    def apply_to_all(
        self,
        columns: Sequence[Sequence[Array]],
        masters: Sequence[Array],
        settings: Mapping[str, Any],
        any_dtypes: bool = False,
    ) -> None:
        """Update dense weights on one device in place. `columns` holds them, their gradients and each kind of state.

        The first weights are updated through `masters`. A setting that is a list has a value for each weight. Those
        travel as an input, so a rate that changes at every step needs no new plan. With `any_dtypes`, gradients and
        states need not have their weights' dtypes.
        """
        numbers, shared, varying = array.array("d"), {}, []
        for name, value in settings.items():
            if not isinstance(value, list):
                shared[name] = value
                continue
            varying.append(name)
            try:
                numbers.fromlist(value)
            except (TypeError, OverflowError):  # The attribute reads more kinds of value, and explains a bad one.
                numbers.fromlist([self._parsed(name, each) for each in value])
        numbers.append(0)  # PyTorch takes no empty buffer.
        table = Array(torch.frombuffer(numbers, dtype=torch.float64), Spec((len(numbers),), dtypes.float64))
        shared.update(num_weights=len(columns[0]), masters=len(masters), varying=tuple(varying), any_dtypes=any_dtypes)
        if modes.state.recording:
            for weight in columns[0]:
                dispatch.check_writable(weight)
        dispatch.invoke(self._batched.bind(**shared), [*itertools.chain(*columns), *masters, table])

    def _parsed(self, name: str, value: Any) -> Any:
        """Check and parse one attribute."""
        try:
            return self.attributes[name].parse(value)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None

    def faster_for_many(self, when: Callable[..., bool]) -> Callable[[ManyKernel], ManyKernel]:
        """Register a faster kernel with all the forms of this step that take many weights."""

        def register(kernel: ManyKernel) -> ManyKernel:
            self._batched.faster(when)(_in_place(kernel, self._unpack_batch))
            for form, unpack in self._forms:
                form.faster(when)(_for_many_kernel(kernel, unpack))
            return kernel

        return register

    def settings(self, without: Iterable[str] = ()) -> list[inspect.Parameter]:
        """Return the formula's keyword parameters."""
        parameters = inspect.signature(self.formula).parameters.values()
        return [each for each in parameters if each.kind is each.KEYWORD_ONLY and each.name not in without]

    def _run_formula(self, updates: Updates) -> None:
        updates.apply(self.formula)

    def _shape(self, inputs: list[Slot], out: Slot) -> None:
        same_shape(*inputs[: self.width], out)
        for scale in inputs[self.width :]:
            one_number(scale)

    def _dtype(self, inputs: list[Slot], out: Slot) -> None:
        as_weight = 2 if self.has_master else self.width
        same_dtype(*inputs[:as_weight], out)
        for slot in inputs[as_weight:]:
            slot.has_dtype(dtypes.float32)

    # The operator behind `apply_to_all`. Its weights are state and its outputs are hidden, which spares each step the
    # checks of hundreds of `out` arrays.

    @cached_property
    def _batched(self) -> Op:
        def rows(data: list[Slot], count: int) -> list[tuple[Slot, ...]]:
            columns = [data[at * count : (at + 1) * count] for at in range(self.width)]
            for name, column in zip(self.inputs, columns, strict=True):
                for at, slot in enumerate(column):
                    slot.name = f"{name}[{at}]"
            return list(zip(*columns, strict=True))

        def shape(data: list[Slot], outs: list[Slot]) -> None:
            for row, out in zip(rows(data, len(outs)), outs, strict=True):
                self._ask(self.shape, row, out)
            for master, out in zip(data[self.width * len(outs) : -1], outs, strict=False):
                same_shape(master, out)

        def dtype(data: list[Slot], outs: list[Slot], any_dtypes: bool) -> None:
            masters = data[self.width * len(outs) : -1]
            for at, ((weight, grad, *state), out) in enumerate(zip(rows(data, len(outs)), outs, strict=True)):
                same_dtype(weight, out)
                if at < len(masters):  # The gradient is converted to the master's dtype.
                    masters[at].has_dtype(dtypes.float32)
                    weight = grad = out = Slot("the weight's float32 copy", Facts(dtype=dtypes.float32))
                if not any_dtypes:
                    self._ask(self.dtype, [weight, grad, *state], out)

        def state(num_weights: int, masters: int) -> list[int]:
            return [*range(num_weights), *range(2 * num_weights, self.width * num_weights + masters)]

        # Any setting may come in the last input instead.
        optional = [each.replace(default=None) if each.default is each.empty else each for each in self.settings()]
        counts = [keyword("num_weights", int), keyword("masters", int), keyword("varying", tuple[str, ...])]
        counts.append(keyword("any_dtypes", bool))
        return Op(
            f"multi_{self.name.lstrip('_')}",
            signed(_in_place(self._run_formula, self._unpack_batch), [_DATA, *counts, *optional]),
            shape=shape,
            dtype=dtype,
            outputs=lambda num_weights: [f"output{at}" for at in range(num_weights)],
            visible=0,
            state=state,
            foreign_inputs=1,
            capturable=False,
            no_gradient=True,
            exact_dtypes=True,
            internal=True,
            registered=False,
        )

    def _unpack_batch(self, data: _Tensors, attrs: dict[str, Any]) -> tuple[list[_Tensors], _Tensors, dict[str, Any]]:
        count, numbers = attrs.pop("num_weights"), data[-1].tolist()
        del attrs["masters"], attrs["any_dtypes"]
        for at, name in enumerate(attrs.pop("varying")):
            attrs[name] = numbers[at * count : (at + 1) * count]
        return [data[at * count : (at + 1) * count] for at in range(self.width)], data[self.width * count : -1], attrs

    def _ask(self, rule: Callable[..., None], inputs: Sequence[Slot], out: Slot) -> None:
        ask(rule, {**dict(zip(self.inputs, inputs, strict=True)), "inputs": list(inputs), "out": out})


def step(name: str, **properties: Any) -> Callable[[Formula], UpdateOp]:
    """Define a step from its formula."""
    return lambda formula: UpdateOp(name, formula, **properties)


def with_master(name: str, plain: UpdateOp, **properties: Any) -> UpdateOp:
    """Define the form of a step whose state ends with a float32 copy of the weight, to which the step is applied."""
    return UpdateOp(
        name, plain.formula, plain, doc=f"Apply `{plain.name}` to a float32 copy of the weight.", **properties
    )


def for_many(
    name: str, single: UpdateOp, lists: Mapping[str, str], count: str = "num_weights", preloaded: bool = False
) -> Op:
    """Define MXNet's form of a step that takes many weights, each followed by its gradient and state.

    `lists` names each setting that has a value for every weight, and the step's attribute that it stands for.
    If `preloaded`, those settings are not attributes, but float32 vectors at the end of the inputs.
    """
    size, shared, vectors = single.width, int(single.takes_scale), len(lists) * preloaded

    def split(data: Sequence[Any], weights: int) -> tuple[list[list[Any]], Sequence[Any]]:
        """Return the inputs of each weight's step, and the vectors."""
        end = weights * size
        if len(data) != end + shared + vectors:
            raise ArgumentError(f"{weights} weights need {end + shared + vectors} inputs, but got {len(data)}.")
        return [[*data[at : at + size], *data[end : end + shared]] for at in range(0, end, size)], data[end + shared :]

    def outputs(**attrs: Any) -> list[str]:
        names = numbered_outputs(attrs.pop(count))
        for setting, values in attrs.items():
            if len(values) != len(names):
                raise ArgumentError(f"there are {len(names)} weights, but {len(values)} {setting}.")
        return names

    def shape(data: list[Slot], outs: list[Slot]) -> None:
        groups, rest = split(data, len(outs))
        for group, out in zip(groups, outs, strict=True):
            single.shape(group, out)
        for vector in rest:
            vector.has_shape((len(outs),))

    def dtype(data: list[Slot], outs: list[Slot]) -> None:
        groups, rest = split(data, len(outs))
        for group, out in zip(groups, outs, strict=True):
            single.dtype(group, out)
        for vector in rest:
            vector.has_dtype(dtypes.float32)

    def unpack(data: _Tensors, attrs: dict[str, Any]) -> tuple[list[_Tensors], _Tensors, dict[str, Any]]:
        end = attrs.pop(count) * size
        columns = [data[at:end:size] for at in range(size)]
        values = data[end + shared :] if preloaded else [attrs.pop(setting) for setting in lists]
        attrs.update(zip(lists.values(), values, strict=True))
        if shared:
            attrs["rescale_grad"] = data[end].reshape(())
        masters = columns.pop() if single.has_master else ()
        return columns, masters, attrs

    kinds = {each.name: each.annotation for each in single.settings()}
    parameters = [
        _DATA,
        *(keyword(setting, _LISTS[kinds[one]]) for setting, one in lists.items() if not preloaded),
        *single.settings(without=[*lists.values(), "lazy_update"]),
        keyword(count, int, 1),
        _INTO,
    ]
    ending = f" The vectors {' and '.join(lists)} come last." * preloaded + " `rescale_grad` comes last." * shared
    of_count = [_Parameter(count, _Parameter.KEYWORD_ONLY)]
    form = Op(
        name,
        signed(_for_many_kernel(single._run_formula, unpack), parameters),
        doc=f"Apply `{single.name}` to many weights, each followed by its gradient and state.{ending}",
        shape=shape,
        dtype=dtype,
        outputs=signed(outputs, [*of_count, *(keyword(setting, Any) for setting in lists if not preloaded)]),
        state=signed(lambda **attrs: [at for at in range(attrs[count] * size) if at % size >= 2], of_count),
        capturable=False,  # The layouts of its temporaries are cached outside any graph.
        no_gradient=True,
        exact_dtypes=True,
    )
    single.plain._forms.append((form, unpack))
    return form


def _in_place(update: ManyKernel, unpack: _Unpacker) -> Callable[..., _Tensors]:
    return lambda *data, **attrs: _update(update, *unpack(data, attrs))


def _for_many_kernel(update: ManyKernel, unpack: _Unpacker) -> Callable[..., _Tensors]:
    def kernel(*data: Tensor, into: _Tensors | None = None, **attrs: Any) -> _Tensors:
        (weights, *others), masters, settings = unpack(data, attrs)
        is_offered = into is not None and all(map(is_, into, weights))
        return _update(update, [weights if is_offered else clone_all(weights), *others], masters, settings)

    return kernel


def _update(update: ManyKernel, columns: list[_Tensors], masters: _Tensors, settings: dict[str, Any]) -> _Tensors:
    weights, grads, *state = columns
    if not set(map(id, weights)).isdisjoint(map(id, grads)):  # A formula may read a gradient after it moved the weight.
        grads = clone_all(grads)
    update(Updates([[*masters, *weights[len(masters) :]] if masters else weights, grads, *state], settings))
    if masters:
        copy_all(weights[: len(masters)], masters)
    return weights


def keyword(name: str, annotation: Any, default: Any = _Parameter.empty) -> inspect.Parameter:
    """Describe an attribute of a derived operator."""
    return _Parameter(name, _Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def signed(function: Callable[..., Any], parameters: Iterable[inspect.Parameter]) -> Callable[..., Any]:
    """Give a generic function the signature from which the engine reads its schema."""
    function.__signature__ = inspect.Signature(list(parameters))  # type: ignore[attr-defined]
    return function


_LISTS = {float: tuple[float, ...], int: tuple[int, ...]}
_DATA = _Parameter("data", _Parameter.VAR_POSITIONAL)
_INTO = keyword("into", Any, None)
