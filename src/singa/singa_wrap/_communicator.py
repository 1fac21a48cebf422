"""Summing raw tensors over the processes of a job."""

from collections.abc import Mapping, Sequence
from typing import Any

from relight._engine import ArgumentError, Array, ShapeError, dtypes
from singa._tracing import current
from singa.singa_wrap._tensor import Tensor, arrays_of


class NcclIdHolder:
    """Names a job of processes on one machine. Make one, and pass it to each of them."""

    def __init__(self) -> None:
        from relight._engine.distributed import rendezvous

        self._rendezvous_file = rendezvous.new_rendezvous_file()


class Communicator:
    """`Communicator(buffSize)` joins the launcher's job, and `Communicator(rank, size, nccl_id, buffSize)` a named one.

    Each method replaces its tensors with their sums before it returns. The buffer's size is a hint.
    """

    def __init__(self, *args: Any) -> None:
        from relight._engine.distributed import rendezvous

        match args:
            case [_]:
                self._group = rendezvous.launched_group()
            case [int(rank), int(size), NcclIdHolder() as holder, _] if 0 <= rank < size:
                self._group = rendezvous.local_group(holder._rendezvous_file, rank, size)
            case _:
                raise ArgumentError(
                    f"a named job needs a local_rank from 0, a world_size above it and an NcclIdHolder, not {args[:3]}."
                )
        self.global_rank, self.world_size, self.local_rank = self._group.rank, self._group.size, self._group.local_rank

    def synch(self, t: Tensor) -> None:
        """Sum a tensor."""
        self._sum(_numbered([t]))

    def fusedSynch(self, t: Sequence[Tensor], send: bool = True) -> None:
        """Sum tensors in one message. Without `send` they are only announced, and must be given again with it."""
        if send:
            self._sum(_numbered(t))

    def synchHalf(self, t: Tensor) -> None:
        """Sum a tensor in float16."""
        self._sum(_numbered([t]), half=True)

    def fusedSynchHalf(self, t: Sequence[Tensor], send: bool = True) -> None:
        """Do what `fusedSynch` does, in float16."""
        if send:
            self._sum(_numbered(t), half=True)

    def sparsification(self, t: Tensor, *args: Any) -> None:
        """Sum the large elements of a tensor. The other arguments are those of `fusedSparsification`."""
        self.fusedSparsification([t], *args)

    def fusedSparsification(self, t: Sequence[Tensor], *args: Any) -> None:
        """Sum the large elements of tensors, given `[accumulation,] spars, topK` as `DistOpt` describes them."""
        self._sum_largest(_numbered(t), *((None, *args) if len(args) == 2 else args))

    def wait(self) -> None:
        """Return at once: whatever is computed from a sum runs after it."""

    def _sum(self, tensors: Mapping[str, Tensor], half: bool = False) -> None:
        from relight._engine.distributed import collectives

        collectives.all_sum_in_place(self._group, _to_overwrite(tensors), dtypes.float16 if half else None)

    def _sum_largest(self, tensors: Mapping[str, Tensor], accumulation: Tensor | None, spars: float, top: bool) -> None:
        from relight._engine.distributed import sparsified

        if not (spars >= 0 and (spars <= 1 or not top)):
            raise ArgumentError(f"spars must be {'a share from 0 to 1' if top else 'at least 0'}, but is {spars}.")
        arrays = _to_overwrite(tensors)
        residual = None if accumulation is None else arrays_of([accumulation])[0]
        if residual is not None and residual.spec.size != (size := sum(each.spec.size for each in arrays.values())):
            raise ShapeError(f"the tensors have {size} elements, but their accumulation has {residual.spec.size}.")
        if arrays:
            sparsified.sum_largest(self._group, arrays, residual, spars, top)


def _numbered(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {f"tensor {position}": tensor for position, tensor in enumerate(tensors)}


def _to_overwrite(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    current.observer.object("communicates with other processes")
    return dict(zip(tensors, arrays_of(list(tensors.values())), strict=True))
