"""A call made ready for inputs of known shapes and dtypes.

All checking and choosing happens here, once. The dispatcher and compiled graphs then run the
same plan, so they cannot disagree.
"""

import copy
import os
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.hooks import ask, keywords_among, names_of
from relight._core.ops.operator import Activation
from relight._core.state import cuda_settings, random
from relight._core.state.modes import Mode
from relight._core.system import heap
from relight._core.system.settings import applied, within
from relight._core.types.devices import CPU, Device, capture_lock
from relight._core.types.dtypes import float32, float64
from relight._core.types.errors import BoundsError, DenseFallback, MXNetError, ShapeError
from relight._core.types.shapes import is_known
from relight._core.types.sparse import Sparse, to_storage
from relight._core.types.specs import Facts, Spec, StorageType

#: What a kernel raises when it is given something that it cannot do.
KERNEL_ERRORS = (RuntimeError, IndexError, ValueError, OverflowError)


class Plan:
    """The output specs of a call, and a function from input tensors to output tensors."""

    def __init__(self, call: Call, inputs: tuple[Spec, ...], outputs: tuple[Spec, ...], mode: Mode) -> None:
        op = call.op
        self.call, self.inputs, self.outputs, self.mode = call, inputs, outputs, mode
        self.scope = call.scope(inputs, outputs, mode)
        self.scope.update({name: self.ask(hook) for name, hook in op.derived.items()})
        #: Whether `run` returns a sequence of tensors, and not one tensor.
        self.many = op.outputs is not None
        #: Whether the outputs' shapes are sure only in the plan that `settled` returns.
        self.is_dynamic = op.dynamic
        #: The positions of the inputs that `run` changes.
        self.writes = call.state_positions() if self.ask(op.updates_when) else ()
        in_main_memory = [spec for spec in inputs + outputs if spec.stype == "default" and not spec.device.is_gpu]
        #: The size of its largest array in main memory.
        self.largest_bytes = max((spec.nbytes for spec in in_main_memory), default=0)
        self.is_large, self.is_huge = self.largest_bytes >= heap.LARGE_BYTES, heap.expect(self.largest_bytes)
        self.is_random = "generator" in op.supplied and self.ask(op.random_when)
        self.is_collective = self.ask(op.is_collective)
        self.pullbacks: dict[tuple[bool, ...], Any] = {}

        stypes = [spec.stype for spec in inputs]
        sparse_kernel = call.sparse_kernel(stypes)[0]
        #: Whether outputs surely share no memory with inputs.
        self.fresh = op.fresh and sparse_kernel is None
        self.run: Callable[..., Any]
        #: Whether `run` takes `into=`.
        self.takes_into = False
        #: Whether `followed_by` can be used.
        self.absorbs = False
        #: The activation that such a kernel applies.
        self.then: Activation | None = None
        if sparse_kernel is None and set(stypes) - {"default"}:
            self._fall_back_to_dense()
        else:
            self._use(sparse_kernel, Activation())
        #: Whether all that `run` does is to return one tensor, in new memory and of the inferred shape.
        self.is_simple = self.fresh and not (self.many or self.writes or self.is_dynamic)

    @property
    def is_pure(self) -> bool:
        """Whether running it twice, or not at all, makes no difference."""
        return not (self.writes or self.is_random)

    @property
    def is_identity(self) -> bool:
        """Whether the first output is simply the first input."""
        return self.ask(self.call.op.identity_when)

    def ask(self, hook: Any) -> Any:
        """Answer a hook about this plan. It sees inputs and outputs as specs."""
        return ask(hook, self.scope)

    def followed_by(self, has_residual: bool, then: Activation) -> "Plan":
        """Return a plan that also adds one more input to the first output, if asked, and then applies an activation.

        The kernel gets that input as `residual=`, and `reuse=True` if it may overwrite it. The plan has no gradient.
        """
        fused = copy.copy(self)
        fused._use(None, then)
        fused.absorbs = False
        if has_residual:
            fused.inputs = *self.inputs, self.outputs[0]
            fused.run, fused.takes_into = _with_residual(fused.run), True
        return fused

    def settled(self, results: Sequence[Tensor]) -> "Plan":
        """Return the plan whose outputs have the shapes that a dynamic kernel's results turned out to have."""
        return plan_for(self.call, self.inputs, self.mode, None, tuple(Facts(tuple(each.shape)) for each in results))

    def explain(self, error: Exception, node: str = "") -> MXNetError:
        """Turn what a kernel raised into the error that users see."""
        if isinstance(error, IndexError) and not isinstance(error, MXNetError):
            error = BoundsError(str(error))
        return self.call.explain(error, [spec.as_facts() for spec in self.inputs], node)

    def _use(self, sparse_kernel: Callable[..., Any] | None, then: Activation) -> None:
        call, op = self.call, self.call.op
        kernel = sparse_kernel or op.kernel
        if faster := next((each for each in op.faster_kernels if self.mode.tuned and self.ask(each.when)), None):
            kernel = ask(faster.kernel, self.scope | {"then": then}) if faster.staged else faster.kernel
            self.absorbs = faster.staged and "then" in names_of(faster.kernel)
            self.then = then if self.absorbs else None
        wanted = keywords_among(op.supplied.union(call.attrs), kernel)
        settings = {name: self._setting(name) for name in wanted - {"into"}}
        self.run = partial(kernel, **settings) if settings else kernel
        if "generator" in wanted and self.is_random:
            self.run = _with_generator(self.run, self.outputs[0].device)
        if self.writes and op.keeps_statistics and self.mode.sampling and not self.outputs[0].device.is_gpu:
            self.run = _with_copied_state(self.run, self.writes)
        if call.inputs != op.inputs[: len(call.inputs)]:
            self.run = _by_name(self.run, call.inputs)
        exact = op.exact_dtypes or {spec.dtype for spec in self.inputs + self.outputs} in ({float32}, {float64})
        if not exact:
            # Sparse and faster kernels widen as they read, which spares them a copy of each operand.
            widened = self._widened() if kernel is op.kernel or self._avoids_tensor_cores() else frozenset()
            self.run = _converting(self.run, widened, self.outputs, self.many)
        out = self.outputs[0]
        multiplies_integers = op.needs_blas and op.widen == "on_cpu" and not out.dtype.is_float
        lacks_blas = multiplies_integers and out.device.is_gpu
        needs_moving = out.device != out.device.computing and not (self.inputs or self.many or sparse_kernel)
        if lacks_blas or needs_moving:
            self.run = _in_main_memory(self.run, out.device)
        elif out.device.is_gpu:
            self._set_up_for_gpu()
        self.takes_into = "into" in wanted and (exact or sparse_kernel is not None)

    def _set_up_for_gpu(self) -> None:
        op, has_half = self.call.op, any(spec.dtype.is_half for spec in self.inputs)
        if settings := cuda_settings.settings_for(op.needs_blas, self.ask(op.cudnn), has_half):
            self.run = within(applied(settings), self.run)
        # PyTorch refuses to draw while another thread captures. A user's operator, though, may wait for that thread.
        if self.is_random and op.resolve is None:
            self.run = within(capture_lock, self.run)

    def _avoids_tensor_cores(self) -> bool:
        is_dense = all(spec.stype == "default" for spec in self.inputs)
        multiplies = self.call.op.needs_blas and self.outputs[0].device.is_gpu and is_dense
        return multiplies and not cuda_settings.allows_tensor_cores()

    def _setting(self, name: str) -> Any:
        if name == "generator":
            return None  # A call that draws gets it when it runs, since a forked child has other ones.
        return self.outputs[0] if name == "result" else self.scope[name]

    def _fall_back_to_dense(self) -> None:
        specs = tuple(spec._replace(stype="default") for spec in self.inputs)
        dense, writes = Plan(self.call, specs, self.outputs, self.mode), self.writes
        name, stypes = self.call.op.name, ", ".join(spec.stype for spec in self.inputs)

        def run(*arrays: Tensor | Sparse) -> Any:
            _warn_of_fallback(name, stypes)  # Not before, since graphs plan gradients that may never be taken.
            tensors = [to_storage(array, "default") for array in arrays]
            results = dense.run(*tensors)
            for position in writes:
                if tensors[position] is not arrays[position]:
                    arrays[position].copy_(tensors[position])
            return results

        self.run = run

    def _widened(self) -> frozenset[int]:
        widen = "always" if self._avoids_tensor_cores() else self.call.op.widen
        if widen == "never" or (widen == "on_cpu" and self.outputs[0].device.is_gpu):
            return frozenset()
        halves = {position for position, spec in enumerate(self.inputs) if spec.dtype.is_half}
        return frozenset(halves.difference(self.call.state_positions()))  # A copy of state would lose the update.


def plan_for(
    call: Call,
    inputs: tuple[Spec, ...],
    mode: Mode,
    device: Device | None = None,
    expected: tuple[Facts, ...] | None = None,
) -> Plan:
    """Check a call against its inputs, and prepare it.

    A graph also passes its device, and what it has inferred about the outputs from their consumers.
    """
    return (_small_plan if len(inputs) < 16 else _large_plan)(call, inputs, mode, device, expected)


def _plan(
    call: Call, inputs: tuple[Spec, ...], mode: Mode, device: Device | None, expected: tuple[Facts, ...] | None
) -> Plan:
    device = device or call.attrs.get("ctx") or (inputs[0].device.computing if inputs else CPU)
    try:
        call.input_names(len(inputs))  # No hook may see the wrong number.
        _check_devices(call, inputs, device)
        stypes = call.sparse_kernel([spec.stype for spec in inputs])[1]
        outputs = _infer(_AsInferred(call, call.inference_key(), tuple(stypes)), inputs, mode, device, expected)
        return Plan(call, inputs, outputs, mode)
    except MXNetError as error:
        raise call.explain(error, [spec.as_facts() for spec in inputs]) from None


def _check_devices(call: Call, inputs: tuple[Spec, ...], device: Device) -> None:
    for position, spec in enumerate(inputs[: len(inputs) - call.op.foreign_inputs]):
        if not spec.device.shares_memory_with(device):
            name = call.input_names(len(inputs))[position]
            raise MXNetError(f"{name} is on {spec.device}, but the call runs on {device}. Move it with as_in_context.")


@dataclass(frozen=True)
class _AsInferred:
    """A call that equals all others which inference cannot tell from it.

    A learning rate or a scalar that changes makes a new plan at every step, and inference would be most of its cost.
    """

    call: Call = field(compare=False)
    key: Hashable
    stypes: tuple[StorageType, ...]


@lru_cache(1024)
def _infer(
    seen: _AsInferred, inputs: tuple[Spec, ...], mode: Mode, device: Device, expected: tuple[Facts, ...] | None
) -> tuple[Spec, ...]:
    call = seen.call
    _, found = call.infer([spec.as_facts() for spec in inputs], expected or [Facts()] * len(call.outputs), mode)
    device.to_torch()
    if call.op.dynamic:
        return tuple(Spec(each.shape or (), each.dtype or float32, device) for each in found)
    return tuple(_complete(each, device) for each in found)


_small_plan, _large_plan = lru_cache(8192)(_plan), lru_cache(64)(_plan)


@cache
def _warn_of_fallback(name: str, stypes: str) -> None:
    if os.environ.get("MXNET_STORAGE_FALLBACK_LOG_VERBOSE") != "0":
        message = f"{name} has no kernel for inputs stored as ({stypes}), so it runs on dense copies."
        warnings.warn(f"{message} MXNET_STORAGE_FALLBACK_LOG_VERBOSE=0 silences this.", DenseFallback, stacklevel=2)


def _complete(facts: Facts, device: Device) -> Spec:
    if facts.shape is None or not is_known(facts.shape):
        known = "" if facts.shape is None else f", only {facts.shape}"
        raise ShapeError(f"the shape of the output is not known{known}. Outside NumPy shape mode, 0 means unknown.")
    return Spec(facts.shape, facts.dtype or float32, device, facts.stype or "default")


def _by_name(run: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """Pass inputs by name, because an optional one before the last is absent."""
    return lambda *tensors, **into: run(**dict(zip(names, tensors, strict=True)), **into)


def _in_main_memory(run: Callable[..., Any], device: Device) -> Callable[..., Any]:
    """Run a kernel on copies in ordinary memory, and move its result to a device."""

    def moving(*tensors: Tensor | Sparse, **into: Any) -> Any:
        result = run(*[tensor.to(CPU.to_torch()) for tensor in tensors], **into)
        return device.receive(result) if isinstance(result, Tensor) else result.to(device.to_torch())

    return moving


def _with_generator(run: Callable[..., Any], device: Device) -> Callable[..., Any]:
    return lambda *tensors, **into: run(*tensors, generator=random.generator_for(device), **into)


def _with_copied_state(run: Callable[..., Any], state: Sequence[int]) -> Callable[..., Any]:
    def sparing(*tensors: Tensor, **named: Any) -> Any:
        return run(*[tensor.clone() if at in state else tensor for at, tensor in enumerate(tensors)], **named)

    return sparing


def _with_residual(run: Callable[..., Any]) -> Callable[..., Any]:
    def adding(*tensors: Tensor, into: Tensor | None = None) -> Any:
        *operands, residual = tensors
        return run(*operands, residual=residual, reuse=into is residual and id(into) not in map(id, operands))

    return adding


def _converting(
    run: Callable[..., Any], widened: frozenset[int], outputs: Sequence[Spec], many: bool
) -> Callable[..., Any]:
    """Widen some inputs to float32, and give each output its inferred dtype.

    So a kernel may compute in whatever type suits it: `exp` of integers in floats, a comparison in bools.
    """
    dtypes = [spec.dtype.torch for spec in outputs]

    def converting(*tensors: Tensor, **into: Any) -> Any:
        results = run(*[t.float() if position in widened else t for position, t in enumerate(tensors)], **into)
        if many:
            return [convert(result, dtype) for result, dtype in zip(results, dtypes, strict=True)]
        return convert(results, dtypes[0])

    return converting


def convert(tensor: Any, dtype: torch.dtype) -> Any:
    """Cast as C does on x86: floats are truncated, and then wrap around in 8-bit types."""
    if tensor.dtype is dtype:
        return tensor
    if isinstance(tensor, Sparse):
        return tensor.with_values(convert(tensor.values, dtype))
    if dtype in (torch.int8, torch.uint8) and tensor.is_floating_point():
        tensor = tensor.long()
    return tensor.to(dtype)
