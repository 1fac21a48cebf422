"""A call made ready for inputs of known shapes and dtypes.

All checking and choosing happens here, once. The dispatcher and compiled graphs then run the
same plan, so they cannot disagree.
"""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.hooks import ask, keywords_among, names_of
from relight._core.state import cuda_settings, random
from relight._core.state.modes import Mode
from relight._core.system import heap, nested
from relight._core.system.caching import cached_property, place_for
from relight._core.system.settings import applied, within
from relight._core.types.devices import CPU, Device, capture_lock
from relight._core.types.dtypes import float32, float64
from relight._core.types.errors import BoundsError, DenseFallback, MXNetError, ShapeError
from relight._core.types.shapes import Shape, is_known
from relight._core.types.sizes import Size
from relight._core.types.sparse import Sparse, check_rank, to_storage
from relight._core.types.specs import Facts, Spec, StorageType, all_same_shape

#: What a kernel raises when it is given something that it cannot do.
KERNEL_ERRORS = (RuntimeError, IndexError, ValueError, OverflowError)
_MANY_INPUTS = 16  # Few plans with so many are kept.
_kind_of = attrgetter("kind")
_NO_FACTS = Facts()
#: What the engine supplies to a kernel that does not depend on any size.
_SIZELESS = "generator", "into", "np_shape", "training"
_EXACT = {float32}, {float64}


class _Kernel(NamedTuple):
    #: As it was registered, or staged.
    function: Callable[..., Any]
    #: With its settings, and all that the engine does around it.
    run: Callable[..., Any]
    #: Whether `run` takes `into=`.
    takes_into: bool


class Plan:
    """The output specs of a call, and a function from input tensors to output tensors.

    The kernel is chosen when `run` is first used, since most plans in a graph are rewritten before they ever run.
    """

    def __init__(
        self,
        call: Call,
        inputs: tuple[Spec, ...],
        outputs: tuple[Spec, ...],
        mode: Mode,
        epilogue: "Plan | None" = None,
    ) -> None:
        op = call.op
        self.call, self.inputs, self.outputs, self.mode = call, inputs, outputs, mode
        #: An elementwise plan that is applied to the first output. Its other inputs are passed after this plan's own.
        #: A kernel that applies it gets them as `operands=`, and `into=`. Such a plan has no gradient.
        self.epilogue = epilogue
        #: Whether `run` returns a sequence of tensors, and not one tensor.
        self.many = op.outputs is not None
        #: Whether the outputs' shapes are sure only in the plan that `settled` returns.
        self.is_dynamic = op.dynamic
        #: The positions of the inputs that `run` changes.
        self.writes = call.state_positions() if op.state and self.ask(op.updates_when) else ()
        self.is_random = "generator" in op.supplied and self.ask(op.random_when)
        self.is_collective = op.is_collective and self.ask(op.is_collective)
        self.pullbacks: dict[tuple[bool, ...], Any] = {}
        largest, self.is_dense = 0, True
        for spec in inputs + outputs:
            if spec.host_bytes > largest:
                largest = spec.host_bytes
            if spec.stype != "default":
                self.is_dense = False
        self.is_large = largest >= heap.LARGE_BYTES
        self.is_huge = self.is_large and heap.expect(largest)
        self._sparse_kernel = None if self.is_dense else call.sparse_kernel([spec.stype for spec in inputs])[0]
        #: Whether outputs surely share no memory with inputs.
        self.fresh = op.fresh and self._sparse_kernel is None
        #: Whether all that `run` does is to return one tensor, in new memory and of the inferred shape.
        self.is_simple = self.fresh and not (self.many or self.writes or self.is_dynamic)

    @cached_property
    def scope(self) -> dict[str, Any]:
        """All that a hook may ask for."""
        scope = self.call.scope(self.inputs, self.outputs, self.mode)
        for name, hook in self.call.op.derived.items():
            scope[name] = ask(hook, scope)
        return scope

    @cached_property
    def kernel(self) -> _Kernel:
        """What was chosen to run."""
        return self._choose() if self.is_dense or self._sparse_kernel else self._densifying()

    @cached_property
    def run(self) -> Callable[..., Any]:
        """The function of the input tensors."""
        return self.kernel.run

    def adapted(self, call: Call, inputs: tuple[Spec, ...]) -> "Plan":
        """Return the plan for other sizes, or other `arguments`, of this dense call. Only the shape rule runs again."""
        op, outputs = call.op, self.outputs
        if op.shape is all_same_shape and len(outputs) == 1 == len(inputs):
            outputs = (Spec(inputs[0].shape, outputs[0].dtype, outputs[0].device),)
        else:
            shapes = call.output_shapes(inputs, self.mode)
            outputs = tuple(
                [Spec(_known(shape), old.dtype, old.device) for shape, old in zip(shapes, outputs, strict=True)]
            )
        plan = Plan(call, inputs, outputs, self.mode)
        if not (op.faster_kernels or op.needs_blas) and op.supplied.issubset([*_SIZELESS, *op.arguments]):
            kernel = self.kernel
            if op.arguments and (call is not self.call or op.derived):
                run = partial(kernel.run, **{name: plan._setting(name) for name in op.arguments})
                kernel = _Kernel(kernel.function, run, kernel.takes_into)
            plan.kernel, plan.run = kernel, kernel.run
        return plan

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
        return ask(hook, self.scope) if callable(hook) else hook

    def settled(self, results: Sequence[Tensor]) -> "Plan":
        """Return the plan whose outputs have the shapes that a dynamic kernel's results turned out to have."""
        return plan_for(self.call, self.inputs, self.mode, None, tuple(Facts(tuple(each.shape)) for each in results))

    def explain(self, error: Exception, node: str = "") -> MXNetError:
        """Turn what a kernel raised into the error that users see."""
        if isinstance(error, IndexError) and not isinstance(error, MXNetError):
            error = BoundsError(str(error))
        return self.call.explain(error, [spec.as_facts() for spec in self.inputs], node)

    def _choose(self) -> _Kernel:
        call, op, out = self.call, self.call.op, self.outputs[0]
        kernel, applies_epilogue = self._sparse_kernel or op.kernel, False
        for faster in op.faster_kernels if self.mode.tuned else ():
            if self.ask(faster.when):
                kernel = (
                    ask(faster.kernel, self.scope | {"epilogue": self.epilogue}) if faster.staged else faster.kernel
                )
                applies_epilogue = faster.staged and "epilogue" in names_of(faster.kernel)
                break
        wanted = keywords_among(op.keywords, kernel)
        settings = {name: self._setting(name) for name in wanted if name != "into"}
        run = partial(kernel, **settings) if settings else kernel
        if "generator" in wanted and self.is_random:
            run = _with_generator(run, out.device)
        if self.writes and op.keeps_statistics and self.mode.sampling and not out.device.is_gpu:
            run = _with_copied_state(run, self.writes)
        if op.uses and call.inputs != op.inputs[: len(call.inputs)]:
            run = _by_name(run, call.inputs)
        exact = op.exact_dtypes or {spec.dtype for spec in self.inputs + self.outputs} in _EXACT
        if not exact:
            # Sparse and faster kernels widen as they read, which spares them a copy of each operand.
            widened = self._widened() if kernel is op.kernel or self._avoids_tensor_cores() else frozenset()
            run = _converting(run, widened, self.outputs, self.many)
        multiplies_integers = op.needs_blas and op.widen == "on_cpu" and not out.dtype.is_float
        is_made_here = not (self.inputs or self.many or self._sparse_kernel)
        if (multiplies_integers and out.device.is_gpu) or (is_made_here and out.device != out.device.computing):
            run = _in_main_memory(run, out.device)
        elif out.device.is_gpu:
            run = self._set_up_for_gpu(run)
        if self.epilogue is not None:
            return _Kernel(kernel, _followed_by(run, self, self.epilogue, applies_epilogue), applies_epilogue)
        return _Kernel(kernel, run, "into" in wanted and (exact or self._sparse_kernel is not None))

    def _set_up_for_gpu(self, run: Callable[..., Any]) -> Callable[..., Any]:
        op, has_half = self.call.op, any(spec.dtype.is_half for spec in self.inputs)
        if settings := cuda_settings.settings_for(op.needs_blas, self.ask(op.cudnn), has_half):
            run = within(applied(settings), run)
        # PyTorch refuses to draw while another thread captures. A user's operator, though, may wait for that thread.
        return within(capture_lock, run) if self.is_random and op.resolve is None else run

    def _avoids_tensor_cores(self) -> bool:
        is_dense = all(spec.stype == "default" for spec in self.inputs)
        multiplies = self.call.op.needs_blas and self.outputs[0].device.is_gpu and is_dense
        return multiplies and not cuda_settings.allows_tensor_cores()

    def _setting(self, name: str) -> Any:
        if name == "generator":
            return None  # A call that draws gets it when it runs, since a forked child has other ones.
        if name in self.call.attrs:
            return self.call.attrs[name]
        return self.outputs[0] if name == "result" else self.scope[name]

    def _densifying(self) -> _Kernel:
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

        return _Kernel(run, run, takes_into=False)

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
    return (_small_plan if len(inputs) < _MANY_INPUTS else _large_plan)(call, inputs, mode, device, expected)


def _plan(
    call: Call, inputs: tuple[Spec, ...], mode: Mode, device: Device | None, expected: tuple[Facts, ...] | None
) -> Plan:
    op = call.op
    # The first plan of its kind is the model for all that differ from it only in sizes and `arguments`.
    kind = (op, op.fixed_of(call.attrs)) if op.arguments else call
    model = place_for((kind, mode, device, *map(_kind_of, inputs)))
    try:
        if model and not expected:
            return model[0].adapted(call, inputs)
        device = device or call.attrs.get("ctx") or (inputs[0].device.computing if inputs else CPU)
        _check_devices(call, inputs, device)
        outputs = _infer(call.for_inference, inputs, mode, device, expected)
        if op.sparse_kernels:
            outputs = _stored(outputs, call.sparse_kernel([spec.stype for spec in inputs])[1])
        plan = Plan(call, inputs, outputs, mode)
        if plan.is_dense and op.registered and 0 < len(inputs) < _MANY_INPUTS and not (op.dynamic or expected):
            # A model chooses its kernel late, when the trace that a size belongs to may be over.
            model += [] if nested.leaves([call.attrs, *[spec.shape for spec in inputs]], Size) else [plan]
        return plan
    except MXNetError as error:
        raise call.explain(error, [spec.as_facts() for spec in inputs]) from None


def _check_devices(call: Call, inputs: tuple[Spec, ...], device: Device) -> None:
    names = call.input_names(len(inputs))  # No hook may see the wrong number.
    for position, spec in enumerate(inputs[: len(inputs) - call.op.foreign_inputs]):
        if spec.device is not device and not spec.device.shares_memory_with(device):
            message = f"{names[position]} is on {spec.device}, but the call runs on {device}."
            raise MXNetError(f"{message} Move it with as_in_context.")


@lru_cache(1024)
def _infer(
    call: Call, inputs: tuple[Spec, ...], mode: Mode, device: Device, expected: tuple[Facts, ...] | None
) -> tuple[Spec, ...]:
    """Return the outputs as dense arrays. A learning rate that changes makes a new call, but asks nothing new here."""
    known = expected or [_NO_FACTS] * len(call.outputs)
    _, found = call.infer([spec.as_facts() for spec in inputs], known, mode, ("shape", "dtype"))
    device.to_torch()
    if call.op.dynamic:
        return tuple([Spec(each.shape or (), each.dtype or float32, device) for each in found])
    return tuple([Spec(_known(each.shape), each.dtype or float32, device) for each in found])


def _stored(outputs: tuple[Spec, ...], stypes: list[StorageType]) -> tuple[Spec, ...]:
    if stypes.count("default") == len(stypes):
        return outputs
    for spec, stype in zip(outputs, stypes, strict=True):
        check_rank(stype, spec.shape)
    return tuple([spec._replace(stype=stype) for spec, stype in zip(outputs, stypes, strict=True)])


_small_plan, _large_plan = lru_cache(8192)(_plan), lru_cache(64)(_plan)


@cache
def _warn_of_fallback(name: str, stypes: str) -> None:
    if os.environ.get("MXNET_STORAGE_FALLBACK_LOG_VERBOSE") != "0":
        message = f"{name} has no kernel for inputs stored as ({stypes}), so it runs on dense copies."
        warnings.warn(f"{message} MXNET_STORAGE_FALLBACK_LOG_VERBOSE=0 silences this.", DenseFallback, stacklevel=2)


def _known(shape: Shape | None) -> Shape:
    if shape is None or not is_known(shape):
        known = "" if shape is None else f", only {shape}"
        raise ShapeError(f"the shape of the output is not known{known}. Outside NumPy shape mode, 0 means unknown.")
    return shape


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


def _followed_by(run: Callable[..., Any], plan: Plan, epilogue: Plan, is_applied: bool) -> Callable[..., Any]:
    count, many = len(plan.inputs), plan.many
    if is_applied:
        return lambda *tensors, into=None: run(*tensors[:count], operands=tensors[count:], into=into)

    def in_turn(*tensors: Tensor) -> Any:
        first, *others = run(*tensors[:count]) if many else [run(*tensors[:count])]
        first = epilogue.run(first, *tensors[count:], **{"into": first} if epilogue.kernel.takes_into else {})
        return [first, *others] if many else first

    return in_turn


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
