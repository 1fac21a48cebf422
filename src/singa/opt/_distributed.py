"""Averaging gradients over the processes of a job."""

import operator
from collections.abc import Sequence
from typing import Any

from singa import autograd, singa_wrap
from singa import tensor as tensors
from singa._checks import require
from singa._formulas import elementwise
from singa.opt._base import Optimizer, Pair
from singa.opt._sgd import SGD
from singa.singa_wrap import Tensor as Raw
from singa.singa_wrap._tensor import evaluate
from singa.tensor import Tensor

_THRESHOLD = 2097152
#: Parameters and their gradients, under labels that are the same in every process.
_Pairs = dict[str, Pair]


class DistOpt:
    """Wraps an optimizer, so that it follows the mean of all processes' gradients. They must start from equal weights.

    Processes that share an `nccl_id` give their `local_rank` and the `world_size`. Without one, the job is the one that
    torchrun or mpiexec started. `buffSize` is a hint. The methods that sum take raw tensors, and work in place.
    """

    def __init__(
        self,
        opt: Optimizer | None = None,
        nccl_id: singa_wrap.NcclIdHolder | None = None,
        local_rank: int | None = None,
        world_size: int | None = None,
        buffSize: int = 4194304,
    ) -> None:
        require(isinstance(opt, Optimizer | None), f"DistOpt wraps one of singa.opt's optimizers, not {opt!r}.")
        self.opt = SGD() if opt is None else opt
        rank, size = (None if each is None else operator.index(each) for each in (local_rank, world_size))
        self.communicator = joined = singa_wrap.Communicator(
            *(() if nccl_id is None else (rank, size, nccl_id)), buffSize
        )
        self.world_size, self.local_rank, self.global_rank = joined.world_size, joined.local_rank, joined.global_rank
        require(
            rank in (None, self.local_rank) and size in (None, self.world_size),
            f"without an nccl_id the launcher decides, and it gave local_rank={self.local_rank} and "
            f"world_size={self.world_size}, not {rank} and {size}.",
        )
        #: How many groups `backward_and_partial_update` has averaged in this cycle.
        self.partial = 0
        self._positions: dict[Any, int] = {}
        self._unsent: dict[str, Tensor] = {}

    def __call__(self, loss: Tensor) -> None:
        """Do what `backward_and_update` does."""
        self.backward_and_update(loss)

    def update(self, param: Tensor, grad: Tensor) -> None:
        """Divide a summed gradient by `world_size`, in place, and update its parameter."""
        grad /= self.world_size
        self.opt.update(param, grad)

    def all_reduce(self, tensor: Raw) -> None:
        """Sum a tensor."""
        self.communicator.synch(tensor)

    def fused_all_reduce(self, tensor: Sequence[Raw], send: bool = True) -> None:
        """Sum tensors in one message. Without `send` they are only announced, and must be given again with it."""
        self.communicator.fusedSynch(tensor, send)

    def all_reduce_half(self, tensor: Raw) -> None:
        """Sum a tensor in float16."""
        self.communicator.synchHalf(tensor)

    def fused_all_reduce_half(self, tensor: Sequence[Raw], send: bool = True) -> None:
        """Do what `fused_all_reduce` does, in float16."""
        self.communicator.fusedSynchHalf(tensor, send)

    def sparsification(self, tensor: Raw, accumulation: Raw | None, spars: float, topK: bool) -> None:
        """Sum the elements whose magnitude is at least `spars`, or with `topK` the largest, `spars` being their share.

        `accumulation` is added first, and keeps what is not sent.
        """
        self.communicator.sparsification(tensor, accumulation, spars, topK)

    def fused_sparsification(self, tensor: Sequence[Raw], accumulation: Raw | None, spars: float, topK: bool) -> None:
        """Do what `sparsification` does, on several tensors as if they were one."""
        self.communicator.fusedSparsification(tensor, accumulation, spars, topK)

    def wait(self) -> None:
        """Wait for the sums."""
        self.communicator.wait()

    def backward_and_update(self, loss: Tensor, threshold: int = _THRESHOLD) -> None:
        """Update every parameter from its mean gradient. `threshold` is a hint on the size of messages."""
        pairs = self._backward(loss)
        self.communicator._sum(_gradients(pairs))
        self._step(pairs)

    def backward_and_update_half(
        self,
        loss: Tensor,
        threshold: int = _THRESHOLD,
        clipping: bool = False,
        clip_Value: float = 100,
    ) -> None:
        """Do the same, but sum in float16. With `clipping`, each gradient is first limited to ±`clip_Value`."""
        pairs = self._backward(loss)
        for param, grad in pairs.values():
            require(param.dtype == tensors.float32, f"{param.name} is not float32; use backward_and_update.")
            if clipping:
                grad.data = evaluate(lambda each: elementwise.clip(each, -clip_Value, clip_Value), grad.data)
        self.communicator._sum(_gradients(pairs), half=True)
        self._step(pairs)

    def backward_and_partial_update(self, loss: Tensor, threshold: int = _THRESHOLD) -> None:
        """Update from this process's own gradients, then average one group of parameters, a different one each time.

        A group is complete when it has more than `threshold` elements.
        """
        pairs = self._backward(loss)
        self.opt._update_each(list(pairs.values()))
        groups = _grouped(pairs, threshold) or [{}]
        due = groups[self.partial % len(groups)]
        self.communicator._sum({label: param.data for label, (param, _) in due.items()})
        for param, _ in due.values():
            param /= self.world_size
        self.partial = (self.partial + 1) % len(groups)
        self.opt.step()

    def backward_and_sparse_update(
        self, loss: Tensor, threshold: int = _THRESHOLD, spars: float = 0.05, topK: bool = False, corr: bool = True
    ) -> None:
        """Update from the large elements of the gradients, which `sparsification` picks from each group of them.

        A group is complete when it has more than `threshold` elements. `corr` carries the rest to later steps.
        """
        pairs = self._backward(loss)
        for group in _grouped(pairs, threshold):
            unsent = self._unsent_of(group).data if corr else None
            self.communicator._sum_largest(_gradients(group), unsent, spars, topK)
        self._step(pairs)

    def _backward(self, loss: Tensor) -> _Pairs:
        """Return the gradients in the order of their first appearance.

        A graph yields them in another order than an eager call, and a process runs eagerly when it meets new shapes.
        """
        found = {}
        for param, grad in autograd.backward(loss):
            position = self._positions.setdefault(name := self.opt._name_of(param), len(self._positions))
            found[position] = f"parameter {position}" if param.is_dummy() else str(name), (param, grad)
        return dict(found[position] for position in sorted(found))

    def _step(self, pairs: _Pairs) -> None:
        if type(self).update is DistOpt.update:
            for _, grad in pairs.values():
                grad /= self.world_size
            self.opt._update_each(list(pairs.values()))
        else:
            for param, grad in pairs.values():
                self.update(param, grad)
        self.opt.step()

    def _unsent_of(self, group: _Pairs) -> Tensor:
        if (key := "\n".join(group)) not in self._unsent:
            grads = [grad for _, grad in group.values()]
            self._unsent[key] = Tensor((sum(grad.size() for grad in grads),), grads[0].device)
        return self._unsent[key]


def _gradients(pairs: _Pairs) -> dict[str, Raw]:
    return {label: grad.data for label, (_, grad) in pairs.items()}


def _grouped(pairs: _Pairs, threshold: int) -> list[_Pairs]:
    """Put each parameter of more than `threshold` elements alone, and the others together until they have more."""
    groups: list[_Pairs] = []
    small: _Pairs = {}
    size = 0
    for label, (param, grad) in pairs.items():
        if param.size() > threshold:
            groups.append({label: (param, grad)})
            continue
        small[label], size = (param, grad), size + param.size()
        if size > threshold:
            groups, small, size = [*groups, small], {}, 0
    return [*groups, small] if small else groups
