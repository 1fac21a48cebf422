"""A symbol as a function of arrays."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from mxnet._python_operators import python_arguments
from mxnet.context import _device_of
from mxnet.ndarray.ndarray import NDArray, _apply, _handle
from relight._engine import ArgumentError, Array, Device, MXNetError, compile_graph
from relight._engine.operators import custom

if TYPE_CHECKING:
    from mxnet.symbol import Symbol

# MXNet's hints on memory and scheduling. The compiler always plans memory, and finds the parameters itself.
# The first two, together, let CUDA graphs take more of a GPU's memory.
_HINTS = frozenset(
    "static_alloc static_shape inline_limit forward_bulk_size backward_bulk_size data_indices param_indices".split()
)


class CachedOp:
    """Compiles a symbol. Call it with an array for each of `sym.list_inputs()`; autograd can record the call."""

    def __init__(self, sym: "Symbol", flags: Iterable[tuple[str, Any]] = ()) -> None:
        self._symbol, self._flags = sym, dict(flags)
        if unknown := self._flags.keys() - _HINTS:
            raise ArgumentError(f"unknown flags {sorted(unknown)}; the known ones are {sorted(_HINTS)}.")
        is_static = all(
            str(self._flags.get(name)).lower() in ("true", "1") for name in ("static_alloc", "static_shape")
        )
        self._compiled = compile_graph(sym.handle, "static" if is_static else "default")
        self._python_arguments = python_arguments(sym.handle)

    def _run(self, inputs: list[Array], device: Device) -> list[Array]:
        if self._python_arguments:
            custom.offer(inputs[at] for at in self._python_arguments if at < len(inputs))
        return self._compiled(inputs, device)

    def __call__(self, *args: NDArray, out: Any = None, default_ctx: Any = None) -> Any:
        inputs = [_handle(array) for array in args]
        device = inputs[0].spec.device if inputs else _device_of(default_ctx)
        for variable, array in zip(self._compiled.graph.variables, inputs, strict=False):
            if array.spec.device != device and array.spec.device.computing != device.computing:
                raise MXNetError(f"{variable.name} is on {array.spec.device}, but the first input is on {device}.")
        outputs = [NDArray(array) for array in self._run(inputs, device)]
        if out is None:
            return outputs[0] if len(outputs) == 1 else outputs
        for output, target in zip(outputs, [out] if isinstance(out, NDArray) else out, strict=True):
            _apply("_copy", output, out=target)
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedOp, (self._symbol, list(self._flags.items()))
