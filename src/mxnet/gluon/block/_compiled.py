"""A block's graph, compiled and tied to its parameters."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from mxnet._watching import for_callback, input_names
from mxnet.context import Context
from mxnet.gluon.parameter import Parameter, ParameterDict
from mxnet.gluon.utils import _brief_print_list
from mxnet.ndarray import CachedOp, NDArray
from mxnet.ndarray.ndarray import _handle
from mxnet.symbol import Symbol
from relight._engine import Array, Device, Entry, Graph, MXNetError


def parameters_of(inputs: Sequence[Symbol], outputs: Symbol, params: ParameterDict) -> list[tuple[str, Parameter]]:
    """Return the parameter behind each variable of a graph that is not one of its inputs."""
    given = {each.name for each in inputs}
    names = [name for name in outputs.list_inputs() if name not in given]
    if unknown := [name for name in names if name not in params]:
        raise AssertionError(
            f"the block's graph reads {_brief_print_list(unknown)}, which is neither an input nor a parameter. "
            "Give every operator all of its weights, and register every layer as a child."
        )
    return [(name, params[name]) for name in names]


class CompiledBlock:
    """Runs a graph on a block's inputs and on what its parameters hold at the time."""

    #: An epoch of the parameters, and the arrays that they then had for each device.
    _latest: tuple[object, dict[Device, list[Array]]] = None, {}

    def __init__(
        self,
        inputs: Sequence[Symbol],
        outputs: Symbol,
        params: ParameterDict,
        flags: Sequence[tuple[str, Any]],
        callback: Callable[..., Any] | None,
        monitor_all: bool,
    ) -> None:
        self.parameters = [param for _, param in parameters_of(inputs, outputs, params)]
        self._all_plain = all(
            type(param).data is Parameter.data and param._stype == "default" for param in self.parameters
        )
        names = outputs.list_inputs()
        numbers = {each.name: number for number, each in enumerate(inputs)}
        self._input_slots = [(slot, numbers[name]) for slot, name in enumerate(names) if name in numbers]
        _warn_of_unused("input", [name for name in numbers if name not in names])
        _warn_of_unused("parameter", sorted(params.keys() - set(names)))

        # Watched values are simply further outputs, after the real ones, so the inputs keep their order.
        watched = _watched(outputs.handle, monitor_all) if callback else []
        self._callback, self._labels = callback, [(name.encode(), op.encode()) for name, op, _ in watched]
        self._output_count = len(outputs)
        self._op = CachedOp(Symbol(Graph([*outputs.handle.outputs, *[entry for _, _, entry in watched]])), flags)

    def weights(self, device: Device) -> list[Array]:
        """Return the value of each parameter."""
        epoch, known = self._latest
        if epoch is not Parameter._epoch:
            epoch, known = self._latest = Parameter._epoch, {}
        elif device in known:
            return known[device]
        with Context(*device):
            arrays = [_handle(param.data()) for param in self.parameters]
        for param, array in zip(self.parameters, arrays, strict=True):
            if array.spec.device.computing != device.computing:
                raise MXNetError(f"{param.name} is on {array.spec.device}, but the first input is on {device}.")
        if self._all_plain:
            known[device] = arrays
        return arrays

    def __call__(self, inputs: Sequence[NDArray], weights: list[Array], device: Device) -> list[NDArray]:
        arrays = weights.copy()
        for slot, number in self._input_slots:
            arrays.insert(slot, inputs[number].handle)
        results = self._op._run(arrays, device)
        if self._callback:
            for (name, op_name), array in zip(self._labels, results[self._output_count :], strict=True):
                self._callback(name, op_name, for_callback(array))
        return list(map(NDArray, results[: self._output_count]))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_latest"}


def _watched(graph: Graph, with_inputs: bool) -> list[tuple[str, str, Entry]]:
    found = []
    for node in graph.nodes:
        if node.call:
            read = [*zip(input_names(node), node.inputs, strict=True)]
            made = [(entry.name, entry) for entry in node.visible_outputs]
            found += [(name, node.call.op.name, entry) for name, entry in (read + made if with_inputs else made)]
    return found


def _warn_of_unused(kind: str, names: Sequence[str | None]) -> None:
    if names:
        warnings.warn(f"the {kind} {_brief_print_list(names)} is not used by any computation.", stacklevel=2)
