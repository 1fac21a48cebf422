"""Presents a user's `CustomOpProp` and `CustomOp` to the engine, and checks what their hooks return."""

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import TYPE_CHECKING, Any, NoReturn

from mxnet import _dtypes
from mxnet._kinds import as_current
from mxnet.context import Context
from mxnet.ndarray.ndarray import NDArray
from relight._engine import (
    STORAGE_CODES,
    AnomalyError,
    Array,
    Device,
    DType,
    MXNetError,
    Shape,
    Spec,
    StorageType,
    as_dtype,
    without_unknowns,
)
from relight._engine.operators import Operands

if TYPE_CHECKING:
    from mxnet.operator import CustomOp, CustomOpProp


@contextmanager
def _running(owner: type, hook: str) -> Iterator[None]:
    """Turn whatever a user's method raises into an `MXNetError` that is chained to it."""
    try:
        yield
    except AnomalyError:  # It names its own place, and is caught by its kind.
        raise
    except Exception as error:
        raise MXNetError(f"{owner.__name__}.{hook} raised {type(error).__name__}: {error}") from error


class PropDefinition:
    """The engine's `Definition`, answered by a `CustomOpProp`."""

    def __init__(self, prop_class: type["CustomOpProp"], settings: Mapping[str, str]) -> None:
        self._class, self._settings = prop_class, settings
        self._prop = self._new_prop()
        self.arguments: Sequence[str] = self._names("list_arguments")
        self.state: Sequence[str] = self._names("list_auxiliary_states")
        self.outputs: Sequence[str] = self._names("list_outputs")
        if not self.outputs:
            self._refuse("list_outputs", "must name at least one output")
        self.needs = self._dependencies()

    def shapes(self, known: Sequence[Shape | None]) -> list[Shape]:
        """Ask `infer_shape`."""
        given = [list(without_unknowns(shape, np_shape=True) or ()) for shape in known]
        return self._infer("infer_shape", given, _read_shape)

    def dtypes(self, known: Sequence[DType | None]) -> list[DType | None]:
        """Ask `infer_type`."""
        given = [dtype and _dtypes.to_user(dtype) for dtype in known]
        return self._infer("infer_type", given, lambda dtype: None if dtype is None else as_dtype(dtype))

    def storage(self, given: Sequence[StorageType]) -> list[StorageType]:
        """Ask `infer_storage_type`."""
        return self._infer("infer_storage_type", list(given), _read_stype)

    def backward_storage(self, given: Operands[StorageType]) -> tuple[Operands[StorageType], list[StorageType]]:
        """Ask `infer_storage_type_backward`, in the form in which it is written."""
        hook, count, state = "infer_storage_type_backward", len(self.arguments), list(given.state)
        if _takes_one_list(getattr(self._prop, hook)):
            read = [*given.grads, *given.arguments, *given.outputs]
            counts = {"arrays that backward reads": len(read), "input gradients": count, "auxiliary states": len(state)}
            read, results, state = self._lists(hook, [read], counts, _read_stype)
            return given.regrouped([*read, *state]), results
        # This form hears only of the arrays that were declared as dependencies.
        needs = self.needs
        pairs = (given.grads, needs.grads), (given.arguments, needs.arguments), (given.outputs, needs.outputs)
        lists: list[list[Any]] = [*[list(compress(*pair)) for pair in pairs], ["undefined"] * count, state]
        roles = "output gradients", "inputs", "outputs", "input gradients", "auxiliary states"
        counts = dict(zip(roles, map(len, lists), strict=True))
        grads, arguments, outputs, results, state = self._lists(hook, lists, counts, _read_stype)
        chosen = iter([*grads, *arguments, *outputs, *state])
        return given.regrouped([next(chosen) if needed else "default" for needed in needs.flat()]), results

    def create(self, inputs: Sequence[Spec], device: Device) -> "_Instance":
        """Ask `create_operator`."""
        # Programs note things on the prop while it infers, for `create_operator` to use. The one that
        # the engine asks is shared between calls, so each operator comes from a prop of its own.
        prop, context, arguments = self._new_prop(), Context(*device), inputs[: len(self.arguments)]
        with _running(self._class, "infer_shape"):
            prop.infer_shape([list(spec.shape) for spec in arguments])
        with _running(self._class, "infer_type"):
            prop.infer_type([_dtypes.to_user(spec.dtype) for spec in arguments])
        with _running(self._class, "create_operator"):
            made = prop.create_operator(context, [list(s.shape) for s in inputs], [s.dtype.code for s in inputs])
        if not hasattr(made, "forward"):
            self._refuse("create_operator", f"must return a CustomOp, not {made!r:.100}")
        return _Instance(made, device)

    def _new_prop(self) -> "CustomOpProp":
        with _running(self._class, "__init__"):
            return self._class(**self._settings)  # type: ignore[arg-type]

    def _ask(self, hook: str, *arguments: Any) -> Any:
        with _running(self._class, hook):
            return getattr(self._prop, hook)(*arguments)

    def _refuse(self, hook: str, fault: str) -> NoReturn:
        raise MXNetError(f"{self._class.__name__}.{hook} {fault}.")

    def _names(self, hook: str) -> tuple[str, ...]:
        names = self._ask(hook)
        if not _is_list(names) or not all(isinstance(name, str) for name in names):
            self._refuse(hook, f"must return a list of strings, not {names!r:.100}")
        return tuple(names)

    def _dependencies(self) -> Operands[bool]:
        hook, roles = "declare_backward_dependency", Operands(self.outputs, self.arguments, self.outputs, ())
        numbers = range(len(roles.flat()))
        ids = roles.regrouped(numbers)
        declared = self._ask(hook, list(ids.grads), list(ids.arguments), list(ids.outputs))
        if not _is_list(declared) or not all(each in numbers for each in declared):
            self._refuse(hook, f"must return a list of the numbers that it is given, not {declared!r:.100}")
        needs = roles.regrouped([number in declared for number in numbers])
        return Operands(needs.grads, needs.arguments, needs.outputs, (True,) * len(self.state))

    def _infer(self, hook: str, given: list[Any], read: Callable[[Any], Any]) -> list[Any]:
        counts = {"arguments": len(self.arguments), "outputs": len(self.outputs), "auxiliary states": len(self.state)}
        arguments, outputs, state = self._lists(hook, [given], counts, read)
        return [*arguments, *state, *outputs]

    def _lists(
        self, hook: str, arguments: Sequence[Any], counts: Mapping[str, int], read: Callable[[Any], Any]
    ) -> list[list[Any]]:
        """Ask a hook that returns lists of these lengths. The last, for auxiliary states, may be left out if empty."""
        found = self._ask(hook, *arguments)
        if not _is_list(found) or len(counts) - len(found) not in (0, 1) or not all(map(_is_list, found)):
            self._refuse(hook, f"must return {len(counts)} lists ({', '.join(counts)}), not {found!r:.200}")
        lists = []
        for (role, count), entries in zip(counts.items(), [*found, ()], strict=False):
            if len(entries) != count:
                self._refuse(hook, f"returned {len(entries)} entries for the {role}, but there are {count}")
            try:
                lists.append([read(entry) for entry in entries])
            except (TypeError, ValueError, MXNetError) as error:
                self._refuse(hook, f"returned {entries!r:.200} for the {role}: {str(error).removesuffix('.')}")
        return lists


def _is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _takes_one_list(hook: Callable[..., Any]) -> bool:
    try:
        inspect.signature(hook).bind(*range(5))
    except TypeError:
        return True
    return False


def _read_shape(shape: Any) -> Shape:
    if not _is_list(shape):
        raise TypeError("each entry must be a shape")
    return tuple(map(operator.index, shape))


def _read_stype(stype: Any) -> StorageType:
    if stype != "undefined" and stype not in STORAGE_CODES:
        raise ValueError(f"a storage type is one of {', '.join(STORAGE_CODES)}")
    return "default" if stype == "undefined" else stype


class _Instance:
    """The engine's `Instance`, run by a `CustomOp`. The engine applies `grad_req`, so every request is to write."""

    def __init__(self, custom_op: "CustomOp", device: Device) -> None:
        self._op, self._device = custom_op, device

    def forward(self, training: bool, arguments: list[Array], state: list[Array], outputs: list[Array]) -> None:
        arrays = _wrapped(in_data=arguments, out_data=outputs, aux=state)
        with _running(type(self._op), "forward"), Context(*self._device):
            self._op.forward(is_train=training, req=["write"] * len(outputs), **arrays)

    def backward(self, operands: Operands[Array | None], results: list[Array]) -> None:
        arrays = _wrapped(
            out_grad=operands.grads,
            in_data=operands.arguments,
            out_data=operands.outputs,
            in_grad=results,
            aux=operands.state,
        )
        with _running(type(self._op), "backward"), Context(*self._device):
            self._op.backward(req=["write"] * len(results), **arrays)


def _wrapped(**groups: Sequence[Array | None]) -> dict[str, list[Any]]:
    return {
        role: [
            as_current(NDArray(array)) if array else _UndeclaredArray(f"{role}[{at}]") for at, array in enumerate(group)
        ]
        for role, group in groups.items()
    }


class _UndeclaredArray:
    """Stands for an array that was not kept for the backward pass."""

    shape, stype = (), "undefined"

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object) -> NoReturn:
        raise MXNetError(f"{self._name} was not kept; see need_top_grad and declare_backward_dependency.")

    __getattr__ = __getitem__ = __neg__ = __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = _refuse
