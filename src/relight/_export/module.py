"""A `torch.nn.Module` that Relight computes.

PyTorch sees one step, whose backward pass is a walk of Relight's tape. So gradients are MXNet's, also where those are
not the derivatives of a kernel, and any shape works.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from relight._autograd.vjp import vjp
from relight._core.runtime.array import Array, shares_memory
from relight._core.state.modes import state, switched
from relight._core.system.caching import cached_property
from relight._core.system.nested import leaves, map_instances
from relight._core.types.sparse import to_storage


class Weight(NamedTuple):
    """What a module needs to know of one of its arrays."""

    #: Its keys in the state dict. A tied weight has several.
    paths: Sequence[str]
    kind: Literal["trained", "frozen", "buffer"]
    #: Whether it stays float32 beside half precision, as those of a batch norm do.
    is_wide: bool


class Function(Protocol):
    """A model without its weights. It can be copied and pickled."""

    def __call__(self, weights: list[Array], /, *args: Any, **kwargs: Any) -> Any:
        """Compute arrays from arrays, which may be nested in lists, tuples and dicts among other things."""


class _Part(nn.Module):
    """Holds the weights of one layer, so that they have their paths."""


class _Watched:
    """A weight as an array from which packed weights may be kept, and a copy that tells whether it has changed.

    PyTorch's count of writes would not tell: it misses those through `.data`, NumPy and other processes.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.array, self._layout = Array.wrap(_shared(tensor).tensor), self._layout_of(tensor)
        self._version = self.array.storage.version
        is_aligned = tensor.nbytes % 8 == tensor.storage_offset() == 0
        self._bits = tensor.detach().reshape(-1).view(torch.int64 if is_aligned else torch.uint8)
        self._copy = self._bits.clone()

    def matches(self, tensor: Tensor) -> bool:
        is_same = self._layout == self._layout_of(tensor) and self._version == self.array.storage.version
        return is_same and torch.equal(self._bits, self._copy)

    @staticmethod
    def _layout_of(tensor: Tensor) -> tuple[object, ...]:
        return tensor.data_ptr(), tensor.dtype, tensor.shape


class RelightModule(nn.Module):
    """A model whose weights are PyTorch's, and whose operators and gradients are Relight's."""

    def __init__(self, function: Function, weights: Sequence[tuple[Weight, Array]]) -> None:
        super().__init__()
        self._function, self._weights = function, [weight for weight, _ in weights]
        for weight, array in weights:
            tensor = to_storage(array.tensor, "default").clone()
            if weight.kind != "buffer":
                tensor = nn.Parameter(tensor, requires_grad=weight.kind == "trained")
            for path in weight.paths:  # Not by `register_parameter`, which refuses names such as `type`.
                owner, name = self._owner(path)
                (owner._buffers if weight.kind == "buffer" else owner._parameters)[name] = tensor

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the model on tensors, which it reads where they lie."""
        weights, inputs = [self._tensor(weight) for weight in self._weights], leaves((args, kwargs), Tensor)
        results = []

        def run(arrays: list[Array]) -> list[Array]:
            ours = iter(arrays[len(weights) :])
            positional, named = map_instances(lambda _: next(ours), (args, kwargs), Tensor)
            results.append(self._function(arrays[: len(weights)], *positional, **named))
            return leaves(results, Array)

        written = {at for at, weight in enumerate(self._weights) if weight.kind == "buffer"}
        recording = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*weights, *inputs))
        if torch._C._is_any_autocast_enabled():  # The layers before this one may have narrowed what they give it.
            args, kwargs = map_instances(lambda each: _undo_autocast(each, weights), (args, kwargs), Tensor)
            inputs = leaves((args, kwargs), Tensor)
        with switched(recording=recording, training=self.training):
            outputs = iter(_AutogradFunction.apply(run, self._share, written, *weights, *inputs))
        return map_instances(lambda _: next(outputs), results[0], Array)

    def extra_repr(self) -> str:
        return str(self._function)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_watched"}

    @cached_property
    def _watched(self) -> dict[int, _Watched]:
        return {}

    def _share(self, position: int, tensor: Tensor) -> Array:
        """Return one of a call's tensors, of which the weights come first, as an array."""
        is_prediction = not (state.recording or self.training)
        # On a GPU each comparison would wait for the device.
        if not (is_prediction and position < len(self._weights) and tensor.is_cpu and tensor.is_contiguous()):
            self._watched.pop(position, None)
            return _shared(tensor)
        watched = self._watched.get(position)
        if watched is None or not watched.matches(tensor):
            watched = self._watched[position] = _Watched(tensor)
        return watched.array

    def _owner(self, path: str) -> tuple[Any, str]:
        *parents, name = path.split(".")
        owner: Any = self
        for parent in parents:
            if parent not in owner._modules:
                owner._modules[parent] = _Part()
            owner = owner._modules[parent]
        return owner, name

    def _tensor(self, weight: Weight) -> Tensor:
        """Look a weight up each time, since `.to()`, pruning and `functional_call` replace tensors."""
        owner, name = self._owner(weight.paths[0])
        table = owner._parameters if name in owner._parameters else owner._buffers
        return table[name] if name in table else getattr(owner, name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        wide = [(weight, self._tensor(weight).detach()) for weight in self._weights if weight.is_wide]
        super()._apply(fn, recurse)
        for weight, before in wide:
            if (tensor := self._tensor(weight)).dtype in (torch.float16, torch.bfloat16):
                tensor.data, tensor.grad = before.to(tensor.device, torch.float32), None
        return self


class _AutogradFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        run: Callable[[list[Array]], list[Array]],
        share: Callable[[int, Tensor], Array],
        written: set[int],
        *tensors: Tensor,
    ) -> Any:
        arrays = [share(at, tensor) for at, tensor in enumerate(tensors)]
        if not state.recording:
            results = [to_storage(array.tensor, "default") for array in run(arrays)]
            return tuple(each.clone() if shares_memory(each, tensors) else each for each in results)
        # The others stay off the tape, so that the model may write to them.
        ctx.wanted = {at: array.spec for at, array in enumerate(arrays) if ctx.needs_input_grad[3 + at]}

        def run_on(wanted: list[Array]) -> list[Array]:
            marked = dict(zip(ctx.wanted, wanted, strict=True))
            return run([marked.get(at, array) for at, array in enumerate(arrays)])

        outputs, ctx.pull = vjp(run_on, [arrays[at] for at in ctx.wanted], [True] * len(ctx.wanted))
        ctx.mode = state.mode
        ctx.set_materialize_grads(False)
        # The tape reads live values. So PyTorch must guard the inputs, and may change only copies of the outputs.
        ctx.save_for_backward(*(tensor for at, tensor in enumerate(tensors) if at not in written))
        return tuple(to_storage(array.tensor, "default").clone() for array in outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        _ = ctx.saved_tensors  # Raises if one was written, or if the graph was freed.
        given = [None if grad is None else _shared(grad) for grad in grads]
        is_last = not torch._C._autograd._get_current_graph_task_keep_graph()
        with switched(recording=False, **ctx.mode._asdict()):
            found = ctx.pull.reached(given, is_last)
        gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        for position, (at, spec) in enumerate(ctx.wanted.items()):
            if position in found:
                gradients[3 + at] = to_storage((found[position] or Array.zeros(spec)).tensor, "default")
        return tuple(gradients)


def _undo_autocast(tensor: Tensor, weights: Sequence[Tensor]) -> Tensor:
    is_narrowed = tensor.dtype is torch.get_autocast_dtype(tensor.device.type)
    return tensor.float() if is_narrowed and all(weight.dtype is not tensor.dtype for weight in weights) else tensor


def _shared(tensor: Tensor) -> Array:
    return Array.from_dlpack(tensor.detach().contiguous())
