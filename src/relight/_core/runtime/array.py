"""Arrays, the storage that views share, and the one path by which they are written."""

import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from relight._core.ops.value import Value
from relight._core.runtime import deferred, records
from relight._core.runtime.records import Record, Source
from relight._core.state import late_checks
from relight._core.system import heap, torch_modes
from relight._core.system.exporting import has_values
from relight._core.system.locks import write_lock
from relight._core.types import devices, dtypes
from relight._core.types.devices import CPU, Device
from relight._core.types.errors import DTypeError, MXNetError
from relight._core.types.shapes import Shape
from relight._core.types.sparse import Sparse, to_storage, zeros_for
from relight._core.types.specs import Spec

if TYPE_CHECKING:
    from relight._core.ops.call import Call

_stamps = itertools.count()
_last_watched_write = -1
_MIN_THREADED_BYTES = 1 << 18
_MIN_TAKEN_OVER = 1 << 14  # Copying fewer elements is quicker than finding out whether that is needed.


class Storage:
    """The memory behind an array and its views, as far as caches need to know it.

    PyTorch's own version counter misses fused and native kernels, so we keep this one.
    """

    __slots__ = ("arrays", "exposed", "spared_after", "steps", "version", "watched")

    def __init__(self) -> None:
        #: Changes with every write, and is never the same for two storages.
        self.version = next(_stamps)
        #: Whether another library holds the memory too, and can write without our knowing.
        self.exposed = False
        #: Whether a write also changes `last_watched_write`, which spares a cache from looking at each storage.
        self.watched = False
        #: The arrays on this memory, once there are several.
        self.arrays: set[weakref.ref[Array]] | None = None  # Unlike a WeakSet, threads can share this.
        #: Steps whose values lie in it, and whose arrays may have gone. Those that are released no longer count.
        self.steps: set[weakref.ref[Record]] | None = None
        #: How many steps had been recorded when `spare_the_tape` last looked. It need not again until there are more.
        self.spared_after = -1

    def note(self, step: Record) -> None:
        """Remember that a backward pass may read this memory until the step is released."""
        steps = self.steps = self.steps or set()
        steps.add(weakref.ref(step, steps.discard))


def _alive(references: "set[weakref.ref[Any]] | None") -> list[Any]:
    return [found for reference in (references or set()).copy() if (found := reference()) is not None]


def last_watched_write() -> int:
    """Return a number that changes whenever a watched storage is written."""
    return _last_watched_write


class Array(Value):
    """A C-contiguous tensor on a device, and where on the tape it came from.

    If the spec's storage type is sparse, `tensor` is a `Sparse`.
    """

    __slots__ = ("__weakref__", "_storage", "source", "spec", "tensor")

    def __init__(self, tensor: Any, spec: Spec, source: Source | None = None, storage: Storage | None = None) -> None:
        self.tensor, self.spec, self.source, self._storage = tensor, spec, source, storage

    @classmethod
    def wrap(cls, tensor: Tensor | Sparse, device: Device = CPU) -> "Array":
        """Take ownership of a tensor that is on `device` and that nobody else will write to."""
        if tensor.dtype not in dtypes.BY_TORCH:
            raise DTypeError(f"{tensor.dtype} is not a supported dtype.")
        if isinstance(tensor, Tensor) and tensor.is_inference():  # It could not be written outside that mode.
            with torch_modes.shut_out():
                tensor = device.receive(tensor.clone())
        stype = "default" if isinstance(tensor, Tensor) else tensor.stype
        return cls(tensor.contiguous(), Spec(tuple(tensor.shape), dtypes.BY_TORCH[tensor.dtype], device, stype))

    @classmethod
    @torch_modes.excluded
    def empty(cls, spec: Spec) -> "Array":
        """Allocate an array without setting its values."""
        try:
            if spec.stype != "default":
                return cls(zeros_for(spec), spec)
            tensor = torch.empty(spec.shape, dtype=spec.dtype.torch, device=spec.device.to_torch())
            return cls(spec.device.receive(tensor), spec)
        except (RuntimeError, TypeError) as error:
            raise MXNetError(f"cannot allocate a {spec.as_facts()} array: {error}") from None

    @classmethod
    @torch_modes.excluded
    def full(cls, spec: Spec, value: float) -> "Array":
        """Allocate a dense array in ordinary main memory, and fill it."""
        if spec.host_bytes >= heap.LARGE_BYTES:
            heap.trim_if_grown()
        return cls(torch.full(spec.shape, value, dtype=spec.dtype.torch), spec)

    @classmethod
    def zeros(cls, spec: Spec) -> "Array":
        """Allocate an array of zeros."""
        array = cls.empty(spec)
        array.tensor.zero_()
        return array

    @classmethod
    def idle_zeros(cls, spec: Spec) -> "Array":
        """Return zeros that may never be used, such as a gradient's buffer. Large ones take no memory until then."""
        array = cls.empty(spec)
        tensor, is_plain = array.tensor, spec.stype == "default" and spec.device == CPU
        if not (is_plain and heap.clear_by_releasing(tensor.data_ptr(), tensor.nbytes)):
            tensor.zero_()
        return array

    @classmethod
    def from_numpy(cls, values: Any, dtype: dtypes.DType, device: Device = CPU) -> "Array":
        """Copy anything that NumPy can make an array of."""
        if dtype is dtypes.bfloat16 and getattr(values, "dtype", None) != dtype.numpy:
            tensor = torch.from_numpy(np.array(values, np.float32, order="C")).bfloat16()
        elif _suits_threads(values, dtype):
            tensor = _share(values).clone()
        else:
            try:
                values = np.array(values, dtype.numpy, order="C")
            except OverflowError:  # NumPy 2 refuses a Python number that does not fit, where NumPy 1 wrapped it round.
                values = np.array(values, np.int64, order="C").astype(dtype.numpy)
            tensor = _share(values) if dtype is dtypes.bfloat16 else torch.from_numpy(values)
            if device.kind == "cpu" and not tensor.is_inference():
                return cls(tensor, Spec(values.shape, dtype, device))
        return cls.wrap(device.receive(tensor), device)

    @classmethod
    def adopt_numpy(cls, values: np.ndarray[Any, Any], device: Device = CPU) -> "Array":
        """Take ownership of a NumPy array that nobody else will write to.

        `device` is a name for main memory. Only pinning copies, so other processes do not share the result.
        """
        tensor = _share(values)
        return cls.wrap(device.receive(tensor) if device.kind == "cpu_pinned" else tensor, device)

    @classmethod
    def share_numpy(cls, values: np.ndarray[Any, Any]) -> "Array":
        """Use a C-contiguous NumPy array's memory without copying it."""
        return cls.wrap(_share(values))._exposed()

    @classmethod
    def from_dlpack(cls, capsule: Any) -> "Array":
        """Use the memory behind a DLPack capsule, or behind an object with `__dlpack__`."""
        tensor = torch.from_dlpack(capsule)
        if not tensor.is_contiguous():
            raise MXNetError("only C-contiguous arrays can be shared through DLPack.")
        return cls.wrap(tensor, Device("gpu", tensor.device.index) if tensor.is_cuda else CPU)._exposed()

    def to_dlpack(self) -> Any:
        """Return a DLPack capsule of this array's memory."""
        self.wait()
        return torch.to_dlpack(self._dense("DLPack")._exposed().tensor)

    def exchange(self, **request: Any) -> Any:
        """Answer another library's call of `__dlpack__`. It may write to the memory, unless it asks for a copy."""
        self.wait()
        array = self._dense("DLPack")
        return (array if request.get("copy") else array._exposed()).tensor.__dlpack__(**request)

    def dlpack_device(self) -> tuple[int, int]:
        """Return DLPack's code for the kind of device, and its number."""
        return self._dense("DLPack").tensor.__dlpack_device__()

    def to_numpy(self) -> np.ndarray[Any, Any]:
        """Return a copy of the values."""
        self.settle()
        if self.spec.host_bytes and self.spec.size < _MIN_TAKEN_OVER:  # A view would keep a larger one from that.
            return _unshare(self.tensor).copy()
        return _unshare(to_storage(self.tensor, "default").to("cpu", copy=self.spec.stype == "default"))

    def numpy_view(self) -> np.ndarray[Any, Any]:
        """Return the values of a dense array in main memory without a copy, to be read at once."""
        self.settle()
        return _unshare(self.tensor)

    def settle(self) -> None:
        """Prepare for the host to read the tensor itself. Raise what has gone wrong unnoticed."""
        if deferred.tasks:
            deferred.wait_for([self.tensor])
        late_checks.run()

    def wait(self) -> None:
        """Return once the values have been computed."""
        self.settle()
        if self.spec.device.is_gpu:
            devices.wait_for_gpu(self.spec.device.id)

    @property
    def storage(self) -> Storage:
        """The storage. Most arrays are never viewed or written, so it is made on demand."""
        if self._storage is None:
            made = Storage()  # Another thread may get its turn during this call, and make one first.
            self._storage = self._storage or made
        return self._storage

    @property
    def allocation(self) -> int:
        """The address of the block of memory that it lies in, which tells views apart from copies."""
        return self.tensor.untyped_storage().data_ptr()

    def view(self, shape: Shape, offset: int = 0) -> "Array":
        """Return a run of this array's elements in another shape, sharing memory but not history."""
        spec = self.spec._replace(shape=shape)
        tensor = self._dense("a view").tensor
        if spec.size != self.spec.size:
            tensor = tensor.view(-1)[offset : offset + spec.size]
        return self.on_same_memory(tensor.view(shape), spec)

    def detach(self) -> "Array":
        """Return a view of the whole array that has no history."""
        return self.on_same_memory(self.tensor, self.spec)

    def on_same_memory(self, tensor: Any, spec: Spec) -> "Array":
        """Return an array without history for a tensor that is a view of this one's."""
        storage = self.storage
        view = Array(tensor, spec, None, storage)
        if (arrays := storage.arrays) is None:
            arrays = storage.arrays = set()
            arrays.add(weakref.ref(self, arrays.discard))
        arrays.add(weakref.ref(view, arrays.discard))
        if self.source is not None and not self._is_copied_for_tape():
            storage.note(self.source[0])
        return view

    @property
    def may_change_unseen(self) -> bool:
        """Whether another library or another process can write to it."""
        return self.storage.exposed or self.is_shared

    @property
    def is_shared(self) -> bool:
        """Whether it lies in memory that forked children share, and that `multiprocessing` passes on as it is."""
        return self.spec.device.kind == "cpu_shared" and self.spec.stype == "default" and self.tensor.is_shared()

    def for_the_tape(self) -> "Array":
        """Return this array, or a copy of it with the same history, for a step that is about to be recorded.

        A constant that is part of a larger array, such as a batch of a data set, is copied. Otherwise each later write
        to the larger one would have to move all of it.
        """
        if (storage := self._storage) is None or storage.arrays is None or self.spec.stype != "default":
            return self
        (source,), _ = dispatch.sources_of([self])
        if self._is_copied_for_tape():
            return Array(deferred.copy_of(self.tensor), self.spec, source)
        storage.note(source[0])
        return self

    def _is_copied_for_tape(self) -> bool:
        is_constant = self.source is not None and not self.source[0].needed
        is_view = self.spec.stype == "default" and self.storage.arrays is not None
        return is_constant and is_view and self.tensor.untyped_storage().nbytes() > self.tensor.nbytes

    def spare_the_tape(self) -> None:
        """Call this before a write. If a backward pass is yet to read the values, they stay where the tape has them.

        This array and its views then move to a copy. Weights do not: as in MXNet, gradients use their latest values.
        """
        is_recorded = self.source is not None and not self.source[0].released
        if not (is_recorded or (self._storage and self._storage.steps)):
            return
        storage = self.storage
        if storage.spared_after == records.recorded:
            return
        storage.spared_after = records.recorded
        steps = [step for step in _alive(storage.steps) if not step.released]
        steps += [self.source[0]] if is_recorded and self.source and not self._is_copied_for_tape() else []
        if not steps or any(step.needed and not step.parents for step in steps):
            return
        if self.spec.stype == "default" and not (self.may_change_unseen or deferred.tasks):
            self._move([array for array in _alive(storage.arrays) or [self] if array._storage is storage])

    def _move(self, arrays: Sequence["Array"]) -> None:
        with torch_modes.shut_out():
            whole = self.tensor.as_strided([self.tensor.untyped_storage().nbytes() // self.tensor.itemsize], [1], 0)
            copy = self.spec.device.receive(whole.clone())
            for array in arrays:
                array.tensor = copy.as_strided(array.shape, array.tensor.stride(), array.tensor.storage_offset())
                if array.source and not array.source[0].parents:
                    array.source = None  # The tape has no more to do with this constant.
        self.storage.steps = None

    def write(self, values: Tensor | Sparse) -> None:
        """Overwrite the values, which are broadcast, cast and moved as needed. The tape sees nothing."""
        if values is not self.tensor:
            with write_lock:
                self.spare_the_tape()
                if deferred.tasks:
                    deferred.in_turn(partial(_overwrite, self.tensor, values), [values], [self.tensor])
                else:
                    _overwrite(self.tensor, values)
        self.mark_written()

    def become(self, other: "Array") -> None:
        """Take another array's values and its spec, leaving this one's memory to its views."""
        other.settle()
        self.mark_written()
        self.tensor, self.spec, self._storage = other.tensor.clone(), other.spec, None

    def take_over(self, others: list["Array"]) -> None:
        """Do what `write` does with the last of `others`, and remove it.

        If nothing else uses the memory of either, this array gets the other's without a copy. The old tensor
        is dropped and not re-pointed, since a kernel in another thread may just have begun to read it.
        """
        values = others[-1].tensor
        if others.pop().spec == self.spec and self.spec.stype == "default" and self.spec.size >= _MIN_TAKEN_OVER:
            values = values.detach()  # A second tensor on the same memory, so that the first can die.
            exposed = self._storage is not None and self._storage.exposed
            is_held = sys.getrefcount(self.tensor) > 2  # By more than this array and the argument.
            if not (exposed or is_held) and _owns_memory(values) and _owns_memory(self.tensor):
                self.tensor = values
        self.write(values)

    def mark_written(self) -> None:
        """Tell caches that the values have changed. Every write must end here."""
        global _last_watched_write
        if (storage := self._storage) is not None:
            storage.version = next(_stamps)
            if storage.watched:
                _last_watched_write = storage.version

    def apply(self, call: "Call", inputs: Sequence["Array"]) -> list["Array"]:
        return dispatch.invoke(call, inputs)

    def _dense(self, use: str) -> "Array":
        if self.spec.stype != "default":
            raise DTypeError(
                f"{use} needs a dense array, not a {self.spec.stype} one. Convert with tostype('default')."
            )
        return self

    def _exposed(self) -> "Array":
        self.storage.exposed = True
        self.mark_written()
        return self


#: For `map`, which reads a graph's hundreds of inputs faster than a comprehension does.
spec_of: Callable[[Array], Spec] = attrgetter("spec")
tensor_of: Callable[[Array], Any] = attrgetter("tensor")


def wait_for_all() -> None:
    """Return once every array has been computed."""
    if deferred.tasks:
        deferred.wait_for()
    devices.synchronize()
    late_checks.run()


def write_all(targets: Sequence[Array], values: Sequence[Array], add: bool = False) -> None:
    """Overwrite dense arrays with others of their specs, or add those to them. On a GPU that is one launch."""
    write = torch._foreach_add_ if add else torch._foreach_copy_
    with write_lock:
        for target in targets:
            target.spare_the_tape()
        write(list(map(tensor_of, targets)), list(map(tensor_of, values)))
    for target in targets:
        target.mark_written()


def overlap_exactly(inputs: Sequence[Array], out: Sequence[Array]) -> bool:
    """Whether each destination overlaps no other, and overlaps an input exactly or not at all."""
    written: dict[Storage | None, Any] = {array.storage: array.tensor for array in out}
    for array in inputs:
        if array._storage in written and written[array._storage] is not array.tensor:
            return False
    return len(written) == len(out)


def allocation_of(tensor: Tensor | Sparse) -> int:
    """Return the address of the block that a tensor lies in. Under the tracer, all may lie in one."""
    return tensor.untyped_storage().data_ptr() if has_values(tensor) else 0


def shares_memory(tensor: Tensor | Sparse, others: Sequence[Tensor | Sparse]) -> bool:
    """Whether the tensor lies in the same allocation as any of the others. Under the tracer, it may."""
    return not has_values(tensor) or allocation_of(tensor) in map(allocation_of, others)


def is_small_part(tensor: Tensor | Sparse) -> bool:
    """Whether a tensor keeps alive a block of memory that is much larger than itself."""
    if not (isinstance(tensor, Tensor) and has_values(tensor)):
        return False
    return tensor.untyped_storage().nbytes() > 2 * tensor.nbytes + 1024


def _overwrite(target: Tensor | Sparse, values: Tensor | Sparse) -> None:
    if isinstance(target, Sparse):
        return target.copy_(values)
    if isinstance(values, Sparse):
        values = values.to_dense()
    elif shares_memory(values, [target]):
        values = values.clone()
    target.copy_(devices.moved_to(values, target.device) if target.is_cuda and values.is_cpu else values)


def _suits_threads(values: Any, dtype: dtypes.DType) -> bool:
    """Whether this is a large NumPy array that PyTorch can copy as it is, which it does on all its threads."""
    is_plain = type(values) is np.ndarray and values.nbytes >= _MIN_THREADED_BYTES and values.dtype == dtype.numpy
    return is_plain and values.flags.carray


def _unshare(tensor: Tensor) -> np.ndarray[Any, Any]:
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.uint16).numpy().view(dtypes.bfloat16.numpy)
    return tensor.numpy()


def _owns_memory(tensor: Tensor) -> bool:
    """Whether this is the only tensor on a block that PyTorch allocated, and fills it."""
    memory = tensor.untyped_storage()  # This object is the block's second user.
    return torch._C._storage_Use_Count(memory._cdata) == 2 and memory.resizable() and memory.nbytes() == tensor.nbytes


def _share(values: np.ndarray[Any, Any]) -> Tensor:
    if dtypes.as_dtype(values.dtype) is dtypes.bfloat16:
        return torch.from_numpy(values.view(np.uint16)).view(torch.bfloat16)
    return torch.from_numpy(values)


from relight._core.runtime import dispatch  # noqa: E402 - It makes arrays, which apply calls through it.
