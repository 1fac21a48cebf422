"""The store that the workers of a job share."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from mxnet import autograd
from mxnet.context import Context
from mxnet.kvstore._arrays import Key, spread, total
from mxnet.kvstore._compression import TwoBitCompression
from mxnet.kvstore.kvstore import KVStore
from mxnet.ndarray import NDArray
from mxnet.optimizer import SGLD
from relight._engine import Array, dtypes
from relight._engine.distributed import EarlySums, JobError, Terms, collectives, rendezvous, settings

_MAX_INT8 = 127


class DistributedKVStore(KVStore):
    """Sums over the workers as well as over each one's devices.

    There is no server. Each worker holds every value, and makes the same update from the same sum, so reading the
    store and saving its states involve nobody else. `init` and `push` do: all workers must call them together.
    """

    def __init__(self, name: str) -> None:
        if settings.lacks_scheduler():
            raise JobError(
                "MXNet's launcher starts no scheduler for a job without servers, and now waits for ever. "
                "Interrupt it, and start it again with `-s 1`."
            )
        if not rendezvous.is_launched():
            raise JobError(
                f"the kvstore {name!r} needs a job of several processes. Start this program with "
                "`torchrun --nproc-per-node=N`, or set MXNet's DMLC_* variables."
            )
        super().__init__(name)
        self._group = rendezvous.launched_group()
        #: What tells this store from the job's others. A store that only one worker makes, to ask its rank, has none.
        self._mark: int | None = None
        self._early = EarlySums(self._group, _total_of)

    @property
    def rank(self) -> int:
        """This worker's number, from 0."""
        return self._group.rank

    @property
    def num_workers(self) -> int:
        """The number of workers in the job."""
        return self._group.size

    def set_gradient_compression(self, compression_params: Mapping[str, Any]) -> None:
        """Round each worker's sum as `{"type": "2bit", "threshold": 0.5}` says, and carry the error into later ones."""
        self._compression = TwoBitCompression(compression_params)

    def _barrier(self) -> None:
        """Wait for the other workers."""
        self._group.barrier()

    def _on_any_worker(self, action: str, flags: Sequence[bool]) -> list[bool]:
        return self._group.any(action, flags)

    def _start_from(self, values: Mapping[Key, NDArray]) -> None:
        if self._mark is None:
            self._mark = self._group.operations
        collectives.broadcast(self._group, self._labelled(dict(sorted(values.items()))))
        super()._start_from(values)

    def _sums(self, groups: Mapping[Key, list[NDArray]]) -> dict[Key, NDArray]:
        own = {key: total(groups[key], self._home(key, groups[key])) for key in groups}
        sums, notes = self._over_workers(own, groups, self._optimizer_note())
        self._follow_first_optimizer(notes)
        return dict(sorted(sums.items()))  # An updater may depend on the order of its calls.

    def _apply(self, sums: Mapping[Key, NDArray]) -> None:
        super()._apply(sums)
        if isinstance(getattr(self._updater, "optimizer", None), SGLD):  # Each worker has drawn its own noise.
            self._start_from({key: self._values[key] for key in sums})

    def _allreduce(self, groups: Mapping[Key, list[NDArray]]) -> None:
        with autograd.pause():
            sums = {key: total(groups[key], groups[key][0].context) for key in groups}
            if self._compression is None:
                collectives.all_sum_in_place(self._group, self._labelled(sums), overlap=self._overlap(sums, groups))
            else:
                sums, _ = self._over_workers(sums, groups, None)
            for key, summed in sums.items():
                spread(summed, groups[key])

    def _over_workers(
        self, own: Mapping[Key, NDArray], groups: Mapping[Key, list[NDArray]], note: Any
    ) -> tuple[dict[Key, NDArray], list[Any]]:
        """Return new arrays of the sums, and every worker's note. `own` holds the total of each group."""
        if (compression := self._compression) is None:
            sums, notes = collectives.all_sum(self._group, self._labelled(own), note, self._overlap(own, groups))
            return {key: NDArray(each) for key, each in zip(own, sums, strict=True)}, notes
        # Signs can be summed on the way, in a byte each. Two-bit codes would all have to reach every worker.
        wire = dtypes.int8 if self.num_workers <= _MAX_INT8 else dtypes.int32
        signs = {key: compression.signs(key, 0, grad).astype(wire.name) for key, grad in own.items()}
        labelled = self._labelled(signs, f" in steps of {compression.threshold}")
        counts, notes = collectives.all_sum(self._group, labelled, note)
        pairs = zip(own, counts, strict=True)
        return {key: compression.restore(NDArray(count), own[key]) for key, count in pairs}, notes

    def _labelled(self, values: Mapping[Key, NDArray], remark: str = "") -> collectives.Labelled:
        return {self._label(key) + remark: value.handle for key, value in values.items()}

    def _label(self, key: Key) -> str:
        return f"key {key!r} of store #{self._mark}"

    def _overlap(self, own: Mapping[Key, NDArray], groups: Mapping[Key, list[NDArray]]) -> collectives.Overlap:
        terms = {
            self._label(key): Terms(tuple(term.handle for term in groups[key]), summed.handle.spec.device)
            for key, summed in own.items()
        }
        return collectives.Overlap(self._early, terms)

    def _optimizer_note(self) -> tuple[str, dict[str, float]]:
        """Return what must be alike on all workers, and the settings that can be made alike."""
        if (optimizer := getattr(self._updater, "optimizer", None)) is None:
            return "no optimizer", {}
        state = f"{type(optimizer).__name__} after {getattr(optimizer, 'num_update', 0)} updates"
        if getattr(optimizer, "lr_scheduler", None) is not None:
            state += f", at a scheduled rate of {optimizer.learning_rate:.9g}"
        numbers = {name: value for name, value in vars(optimizer).items() if isinstance(value, Real)}
        return state, {name: value if isinstance(value, int) else float(value) for name, value in numbers.items()}

    def _follow_first_optimizer(self, notes: Sequence[Any]) -> None:
        """Take the first worker's settings, as MXNet's servers do. `rescale_grad`, for one, follows each batch size."""
        (first, numbers), (_, own) = notes[0], notes[self.rank]
        for rank, (state, _) in enumerate(notes):
            if state != first:
                raise JobError(
                    f"worker 0 has {first}, but worker {rank} has {state}, so their weights would drift apart. "
                    "Every worker must set the same optimizer, and load the same states."
                )
        for name, value in numbers.items():
            if own.get(name) != value:
                setattr(self._updater.optimizer, name, value)


def _total_of(terms: Terms) -> Array:
    with autograd.pause():
        return total([NDArray(each) for each in terms.buffers], Context(*terms.device)).handle
