"""What optimizer steps share. A step is written once, for one weight; its other forms are derived here.

Its inputs are the weight, the gradient and the state. It changes the state in place and returns the new weight,
so callers pass `out=weight`.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from relight._core import dtypes
from relight._core.call import numbered_outputs
from relight._core.errors import ArgumentError
from relight._core.operator import Op
from relight._core.specs import Slot, same_dtype, same_shape
from relight._ops._layers import wide_tensor

_Parameter = inspect.Parameter


def clipped(grad: Tensor, bound: float) -> Tensor:
    """Limit a tensor to ±`bound`, in place. A negative bound is no bound."""
    return grad.clamp_(-bound, bound) if bound >= 0 else grad


def one_number(slot: Slot) -> None:
    """State that an array holds one number."""
    slot.has_shape(() if slot.ranked and not slot.ndim else (1,))


def step(name: str, **properties: Any) -> Callable[[Callable[..., Tensor]], Op]:
    """Define a step from a kernel that never sees half precision. `rescale_grad` may be its last input."""

    def define(kernel: Callable[..., Tensor]) -> Op:
        @functools.wraps(kernel)
        def widening(*arrays: Tensor, **attrs: Any) -> Tensor:
            # State is used before it is rounded, since a small square would vanish.
            wide = [wide_tensor(array) for array in arrays]
            result = kernel(*wide, **attrs)
            for array, copy in zip(arrays, wide, strict=True):
                if copy is not array:
                    array.copy_(copy)
            return result

        return _define(name, widening, has_master=False, widen="always", **properties)

    return define


def with_master(name: str, plain: Op, **properties: Any) -> Op:
    """Define the form of a step whose state ends with a float32 copy of the weight, to which the step is applied."""
    at = _own_inputs(plain.inputs)

    def kernel(*arrays: Tensor, **attrs: Any) -> Tensor:
        weight, grad, master = arrays[0], arrays[1], arrays[at]
        plain.kernel(master, grad.float(), *arrays[2:at], *arrays[at + 1 :], **attrs, into=master)
        return master.to(weight.dtype, copy=True)

    parameters = _parameters(plain, without=["into"])
    parameters.insert(at, _Parameter("weight32", _Parameter.POSITIONAL_OR_KEYWORD))
    doc = f"Apply `{plain.name}` to a float32 copy of the weight."
    return _define(name, _signed(kernel, parameters), has_master=True, doc=doc, **properties)


def for_many(
    name: str,
    single: Op,
    lists: Mapping[str, str],
    count: str = "num_weights",
    preloaded: bool = False,
    **properties: Any,
) -> Op:
    """Define the form of a step that takes many weights, each followed by its gradient and state.

    `lists` names each setting that has a value for every weight, and the step's attribute that it stands for.
    If `preloaded`, those settings are not attributes, but float32 vectors at the end of the inputs.
    """
    size = _own_inputs(single.inputs)
    shared, vectors = len(single.inputs) - size, len(lists) * preloaded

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

    def kernel(*data: Tensor, into: Sequence[Tensor] | None = None, **attrs: Any) -> list[Tensor]:
        groups, rest = split(data, attrs.pop(count))
        columns = [vector.tolist() for vector in rest] if preloaded else [attrs.pop(setting) for setting in lists]
        updated = []
        for at, (group, *settings) in enumerate(zip(groups, *columns, strict=True)):
            target = {"into": into[at]} if into and "into" in single.supplied else {}
            updated.append(single.kernel(*group, **dict(zip(lists.values(), settings, strict=True)), **attrs, **target))
        return updated

    def keyword(setting: str, annotation: Any, default: Any = _Parameter.empty) -> inspect.Parameter:
        return _Parameter(setting, _Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    kinds = {each.name: each.annotation for each in _parameters(single)}
    parameters = [
        _Parameter("data", _Parameter.VAR_POSITIONAL),
        *(keyword(setting, _LISTS[kinds[one]]) for setting, one in lists.items() if not preloaded),
        *_parameters(single, without=[*single.inputs, *lists.values(), "lazy_update", "into"]),
        keyword(count, int, 1),
        keyword("into", Any, None),
    ]
    ending = f" The vectors {' and '.join(lists)} come last." * preloaded + " `rescale_grad` comes last." * shared
    of_count = [_Parameter(count, _Parameter.KEYWORD_ONLY)]
    return Op(
        name,
        _signed(kernel, parameters),
        doc=f"Apply `{single.name}` to many weights, each followed by its gradient and state.{ending}",
        shape=shape,
        dtype=dtype,
        outputs=_signed(outputs, [*of_count, *(keyword(setting, Any) for setting in lists if not preloaded)]),
        state=_signed(lambda **attrs: [at for at in range(attrs[count] * size) if at % size >= 2], of_count),
        no_gradient=True,
        widen=single.widen,
        **properties,
    )


_LISTS = {float: tuple[float, ...], int: tuple[int, ...]}


def _define(name: str, kernel: Callable[..., Tensor], has_master: bool, **properties: Any) -> Op:
    names = [each.name for each in inspect.signature(kernel).parameters.values() if each.kind is not each.KEYWORD_ONLY]
    size = _own_inputs(names)
    as_weight = 2 if has_master else size

    def shape(inputs: list[Slot], out: Slot) -> None:
        same_shape(*inputs[:size], out)
        for scale in inputs[size:]:
            one_number(scale)

    def dtype(inputs: list[Slot], out: Slot) -> None:
        same_dtype(*inputs[:as_weight], out)
        for slot in inputs[as_weight:]:
            slot.has_dtype(dtypes.float32)

    properties.setdefault("shape", shape)
    return Op(name, kernel, dtype=dtype, state=names[2:size], no_gradient=True, **properties)


def _own_inputs(names: Sequence[str]) -> int:
    """Count the inputs that belong to one weight."""
    return len(names) - (names[-1] == "rescale_grad")


def _parameters(op: Op, without: Sequence[str] = ()) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(op.kernel).parameters.values() if each.name not in without]


def _signed(function: Callable[..., Any], parameters: Iterable[inspect.Parameter]) -> Callable[..., Any]:
    """Give a generic function the signature from which the engine reads its schema."""
    function.__signature__ = inspect.Signature(list(parameters))  # type: ignore[attr-defined]
    return function
