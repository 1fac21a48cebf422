"""A list of tensors on a GPU that acts as one tensor, so that an optimizer's formula updates many weights at once.

Each method is one of PyTorch's `_foreach_` calls, which costs the host about as much as eight small operators. One
that allocates its results costs six times more, so a formula's temporaries are views of one flat buffer instead.
Arithmetic among temporaries is then a plain operator on that buffer.

Where a formula takes a number, it may get one for each weight: a NumPy vector, or a vector on the GPU.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from relight._core.system.caching import cached_property
from relight._core.types.devices import moved_beside
from relight._core.types.shapes import Shape

#: Each tensor in a flat buffer starts a new block of so many elements, so one factor serves a whole block.
_BLOCK = 256
#: Up to so many different factors get a call each. For more, it takes fewer calls to scale a copy.
_MAX_FACTORS = 2

#: For `map`, which reads hundreds of tensors faster than a comprehension does.
dtype_of = attrgetter("dtype")


class _Buffer(NamedTuple):
    flat: Tensor
    parts: list[Tensor]
    memory: torch.UntypedStorage


class _Layout:
    """Where tensors of some shapes lie in a flat buffer. Each is followed by padding, whose values mean nothing.

    Making the views takes a call for each, so buffers are kept between steps, but without their memory.
    """

    def __init__(self, shapes: tuple[Shape, ...], dtype: torch.dtype, device: torch.device) -> None:
        self.shapes, self.dtype, self.device = shapes, dtype, device
        self.sizes = [math.prod(shape) for shape in shapes]
        self.blocks = [size // _BLOCK + 1 for size in self.sizes]
        self.size = sum(self.blocks) * _BLOCK
        self._idle: list[_Buffer] = []

    def borrow(self) -> _Buffer:
        try:
            buffer = self._idle.pop()
        except IndexError:
            return self._new_buffer()
        buffer.memory.resize_(self.size * self.dtype.itemsize)
        return buffer

    def give_back(self, buffer: _Buffer) -> None:
        buffer.memory.resize_(0)
        self._idle.append(buffer)

    @cached_property
    def owners(self) -> Tensor:
        """For each block, the position of its tensor."""
        return self._uploaded(np.repeat(np.arange(len(self.blocks)), self.blocks)[:, None])

    @cached_property
    def of_rows(self) -> "_Layout":
        """The layout of one number for each row of these tensors."""
        return _layout(tuple((shape[0], 1) for shape in self.shapes), self.dtype, self.device)

    @cached_property
    def row_lengths(self) -> Tensor:
        """For each element of an `of_rows` buffer, how many elements of this one it stands for."""
        lengths = np.zeros(self.of_rows.size, np.int64)
        for start, shape, size, blocks in zip(self.of_rows.starts, self.shapes, self.sizes, self.blocks, strict=True):
            lengths[start : start + shape[0]] = math.prod(shape[1:])
            lengths[start + shape[0]] = blocks * _BLOCK - size  # Padding stands for padding.
        return self._uploaded(lengths)

    @property
    def starts(self) -> list[int]:
        """The offset of each tensor."""
        return [block * _BLOCK for block in itertools.accumulate(self.blocks[:-1], initial=0)]

    def _new_buffer(self) -> _Buffer:
        with torch.inference_mode(False):  # A later step may run outside that mode.
            line = torch.empty(self.size, dtype=self.dtype, device=self.device)
            places = zip(self.starts, self.sizes, self.shapes, strict=True)
            parts = [line[start : start + size].view(shape) for start, size, shape in places]
            return _Buffer(line.view(-1, _BLOCK), parts, line.untyped_storage())

    def _uploaded(self, numbers: np.ndarray[Any, Any]) -> Tensor:
        return torch.from_numpy(numbers).to(self.device, non_blocking=True)


_layout = lru_cache(64)(_Layout)


class Workspace:
    """Lends flat buffers until its `with` block ends. No temporary may be used after that."""

    def __init__(self) -> None:
        self._lent: list[tuple[_Layout, _Buffer]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._lent:
            layout, buffer = self._lent.pop()
            layout.give_back(buffer)

    def temporary(self, layout: _Layout) -> "TensorList":
        """Return a list whose values are not set."""
        buffer = layout.borrow()
        self._lent.append((layout, buffer))
        return TensorList(buffer.parts, self, buffer.flat, layout)

    def converted(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> "TensorList":
        """Return a temporary with the values of tensors of any dtypes."""
        result = self.temporary(_layout_of(tensors, dtype))
        copy_all(result.parts, tensors)
        return result


class TensorList:
    """Tensors of one dtype on one GPU. The methods mean what a tensor's do."""

    __array_ufunc__ = None  # NumPy must not take it for an element.

    def __init__(
        self, parts: Sequence[Tensor], workspace: Workspace, flat: Tensor | None = None, layout: _Layout | None = None
    ) -> None:
        self.parts, self.workspace, self._layout = parts, workspace, layout
        #: The buffer of which all parts are views, if this is a temporary.
        self.flat = flat

    @property
    def dtype(self) -> torch.dtype:
        return self.parts[0].dtype

    @property
    def layout(self) -> _Layout:
        """The layout of temporaries with these shapes."""
        if self._layout is None:
            self._layout = _layout_of(self.parts, self.dtype)
        return self._layout

    def __getitem__(self, mask: np.ndarray[Any, Any]) -> "TensorList":
        """Return some of the tensors."""
        return TensorList(list(itertools.compress(self.parts, mask.tolist())), self.workspace)

    # In place.

    def add_(self, other: Any, alpha: Any = 1) -> Self:
        if not isinstance(other, TensorList):
            return self._by_number("add_", other * alpha)
        if isinstance(alpha, np.ndarray) and len(factors := set(alpha.tolist()) - {0}) <= _MAX_FACTORS:
            for factor in factors:
                self[alpha == factor].add_(other[alpha == factor], factor)
            return self
        if isinstance(alpha, np.ndarray | Tensor):
            other, alpha = other * alpha, 1
        return self._call("add_", [other], alpha=alpha)

    def sub_(self, other: "TensorList", alpha: Any = 1) -> Self:
        return self.add_(other, -alpha)

    def mul_(self, other: Any) -> Self:
        return self._call("mul_", [other]) if isinstance(other, TensorList) else self._by_number("mul_", other)

    def div_(self, other: Any) -> Self:
        return self._call("div_", [other]) if isinstance(other, TensorList) else self._by_number("div_", other)

    def addcmul_(self, first: "TensorList", second: "TensorList", value: Any = 1) -> Self:
        return self._add_pair("addcmul_", first, second, value)

    def addcdiv_(self, first: "TensorList", second: "TensorList", value: Any = 1) -> Self:
        return self._add_pair("addcdiv_", first, second, value)

    def lerp_(self, end: "TensorList", weight: float) -> Self:
        return self._call("lerp_", [end], weight)

    def clamp_min_(self, low: Any) -> Self:
        return self._call("clamp_min_", [low]) if isinstance(low, TensorList) else self._call("clamp_min_", [], low)

    def clamp_(self, low: float, high: float) -> Self:
        if self.flat is None:
            return self.clamp_min_(low)._call("clamp_max_", [], high)
        self.flat.clamp_(low, high)
        return self

    def copy_(self, other: "TensorList") -> Self:
        return self._call("copy_", [other])

    def abs_(self) -> Self:
        return self._call("abs_", [])

    def neg_(self) -> Self:
        return self._call("neg_", [])

    def sign_(self) -> Self:
        return self._call("sign_", [])

    def sqrt_(self) -> Self:
        return self._call("sqrt_", [])

    # Only temporaries have these. A mask is a plain tensor, in the shape of the flat buffer or with no axes.

    def masked_fill_(self, mask: Tensor, value: float) -> Self:
        self._buffer().masked_fill_(mask, value)
        return self

    def normal_(self, generator: torch.Generator) -> Self:
        self._buffer().normal_(generator=generator)
        return self

    # Into new temporaries.

    def clone(self) -> "TensorList":
        return self.workspace.temporary(self.layout).copy_(self)

    def __add__(self, other: Any) -> "TensorList":
        return self.clone().add_(other)

    def __sub__(self, other: "TensorList") -> "TensorList":
        return self.clone().sub_(other)

    def __mul__(self, other: Any) -> "TensorList":
        return self.clone().mul_(other)

    def __truediv__(self, other: Any) -> "TensorList":
        return self.clone().div_(other)

    def sign(self) -> "TensorList":
        return self.clone().sign_()

    def sqrt(self) -> "TensorList":
        return self.clone().sqrt_()

    def eq(self, number: float) -> Tensor:
        return (self.clone() if self.flat is None else self)._buffer().eq(number)

    def _buffer(self) -> Tensor:
        assert self.flat is not None
        return self.flat

    def _call(self, name: str, others: list["TensorList"], *numbers: Any, **named: Any) -> Self:
        if self.flat is not None and all(other.flat is not None for other in others):
            getattr(self.flat, name)(*[other.flat for other in others], *numbers, **named)
        else:
            getattr(torch, f"_foreach_{name}")(self.parts, *[other.parts for other in others], *numbers, **named)
        return self

    def _by_number(self, name: str, number: Any) -> Self:
        if isinstance(number, np.ndarray):
            getattr(torch, f"_foreach_{name}")(self.parts, number.tolist())
        elif not isinstance(number, Tensor):
            if number != (0 if name == "add_" else 1):
                self._call(name, [], number)
        elif self.flat is not None:
            getattr(self.flat, name)(number.take(self.layout.owners) if number.ndim else number)
        elif number.ndim or name != "mul_":  # No `_foreach_` call takes these in one launch.
            self.copy_(self.clone()._by_number(name, number))
        else:
            self._call(name, [], number.to(self.dtype))
        return self

    def _add_pair(self, name: str, first: "TensorList", second: "TensorList", value: Any) -> Self:
        if not isinstance(value, np.ndarray):
            return self._call(name, [first, second], value=value)
        getattr(torch, f"_foreach_{name}")(self.parts, first.parts, second.parts, value.tolist())
        return self


def _layout_of(tensors: Sequence[Tensor], dtype: torch.dtype) -> _Layout:
    return _layout(tuple([tensor.shape for tensor in tensors]), dtype, tensors[0].device)


# What a formula needs that is no method of a tensor. Each takes a tensor or a list.


def empty_like(data: Any) -> Any:
    """Return a temporary whose values are not set."""
    return data.workspace.temporary(data.layout) if isinstance(data, TensorList) else torch.empty_like(data)


def norm(data: Any) -> Tensor:
    """Return the L2 norm of a tensor, or the vector of a list's norms."""
    if isinstance(data, TensorList):
        return torch.stack(torch._foreach_norm(list(data.parts)))
    return sum_of_squares(data).sqrt()


def row_means(data: Any, like: Any) -> Any:
    """Return the mean of each row of a temporary, in the shape of `like`."""
    if not isinstance(data, TensorList):
        return data.unsqueeze(-1).flatten(1).mean(1).view(like.shape)
    means = torch.segment_reduce(data._buffer().view(-1), "mean", lengths=data.layout.row_lengths, unsafe=True)
    result = empty_like(like)
    result.flat.view(-1).copy_(means)
    return result


def along_rows(numbers: Any, like: Any) -> Any:
    """Return a temporary's one number for each row in a form that can be combined with `like`."""
    if not isinstance(like, TensorList):
        return numbers.reshape(len(like), *[1] * (like.ndim - 1))
    line, layout, result = numbers.flat.view(-1), like.layout, empty_like(like)
    result.flat.view(-1).copy_(torch.repeat_interleave(line, layout.row_lengths, output_size=layout.size))
    return result


def beside(like: Tensor, *numbers: Any) -> Sequence[Any]:
    """Return the numbers in a form that can be combined with a vector of norms. All go to its GPU in one copy."""
    if not any(isinstance(each, np.ndarray) for each in numbers):
        return numbers
    table = np.array(np.broadcast_arrays(*numbers), np.float64 if like.dtype is torch.float64 else np.float32)
    return moved_beside(like, torch.from_numpy(table)).unbind()


# Plain lists of tensors, of any dtypes, on any one device.

#: A float32 dot product in main memory loses accuracy with its length: 5% at 4e7 elements.
_MAX_DOT = 1 << 17


def sum_of_squares(data: Tensor) -> Tensor:
    """Return the sum of a tensor's squares, in float32 if it has half or single precision and otherwise in float64."""
    flat, dtype = data.reshape(-1), working_dtype(data.dtype)
    pieces = flat.split(_MAX_DOT) if len(flat) > _MAX_DOT and not flat.is_cuda else [flat]
    sums = [(wide := piece.to(dtype)).dot(wide) for piece in pieces]
    return sums[0] if len(sums) == 1 else torch.stack(sums).sum()


def sums_of_squares(tensors: Sequence[Tensor]) -> Tensor:
    """Return the vector of each tensor's `sum_of_squares`."""
    if not tensors[0].is_cuda or not all(tensor.is_floating_point() for tensor in tensors):
        return torch.stack([sum_of_squares(tensor) for tensor in tensors])
    norms: dict[int, Tensor] = {}
    for dtype, positions in by_dtype(tensors).items():
        found = torch._foreach_norm([tensors[at] for at in positions], 2, dtype=working_dtype(dtype))
        norms.update(zip(positions, found, strict=True))
    return torch.stack([norms[at] for at in range(len(tensors))]).square_()


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each source to its target, in one call for each pair of dtypes."""
    if len(set(map(dtype_of, targets))) == len(set(map(dtype_of, sources))) == 1:
        return torch._foreach_copy_(list(targets), list(sources))
    groups: dict[object, tuple[list[Tensor], list[Tensor]]] = {}
    for target, source in zip(targets, sources, strict=True):
        if (group := groups.get(key := (target.dtype, source.dtype))) is None:
            group = groups[key] = [], []
        group[0].append(target)
        group[1].append(source)
    for group in groups.values():
        torch._foreach_copy_(*group)


def clone_all(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return copies, in one call for each dtype."""
    copies: dict[int, Tensor] = {}
    for dtype, positions in by_dtype(tensors).items():
        group = [tensors[at] for at in positions]
        together = dtype.is_floating_point and group[0].is_cuda
        copies.update(
            zip(positions, torch._foreach_mul(group, 1) if together else map(torch.clone, group), strict=True)
        )
    return [copies[at] for at in range(len(tensors))]


def by_dtype(tensors: Sequence[Tensor]) -> dict[torch.dtype, list[int]]:
    """Return the positions of the tensors of each dtype."""
    groups: dict[torch.dtype, list[int]] = {}
    for at, tensor in enumerate(tensors):
        groups.setdefault(tensor.dtype, []).append(at)
    return groups


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which a tensor is updated or summed."""
    return torch.float32 if dtype.is_floating_point and dtype is not torch.float64 else torch.float64
