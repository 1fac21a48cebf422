"""Layers that multiply by a matrix, or look rows up in one."""

import math
from collections.abc import Sequence
from typing import Any

from singa import autograd
from singa._checks import require
from singa.layer._base import Weighted, check_fit, parameter
from singa.tensor import Tensor


class Linear(Weighted):
    """A fully connected layer: `x @ W + b`.

    Args:
        *args: `(out_features)`, `(in_features, out_features)` or `(in_features, out_features, bias)`.
        in_features: The number of inputs. If it is given, the parameters exist at once. They are made anew if the first
            input has another size.
        out_features: The number of outputs.
        bias: Whether to add a learnt bias `b`.

    Shapes:
        input: `(..., in_features)`.
        output: `(..., out_features)`.
        W: `(in_features, out_features)`, which is the transpose of MXNet's and PyTorch's weight.

    Example:
        >>> from singa import layer, tensor
        >>> linear = layer.Linear(4)
        >>> linear(tensor.ones((2, 3))).shape, linear.W.shape
        ((2, 4), (3, 4))
    """

    def __init__(
        self, *args: Any, in_features: int | None = None, out_features: int | None = None, bias: bool = True
    ) -> None:
        super().__init__()
        sizes = [size for size in (in_features, *args[:2], out_features) if size is not None]
        if len(sizes) not in (1, 2) or len(args) > 3:
            raise TypeError("Linear takes (out_features) or (in_features, out_features[, bias]).")
        self.in_features, self.out_features = None, sizes[-1]
        self.bias = args[2] if len(args) == 3 else bias
        if len(sizes) == 2:
            self._create(sizes[0], None)

    def _create(self, in_features: int, like: Tensor | None) -> None:
        self.in_features = in_features  # type: ignore[assignment]
        shape = in_features, self.out_features
        self.W = parameter(shape, like).gaussian(0, math.sqrt(2 / sum(shape)))
        self.b = parameter(shape[1:], like) if self.bias else None

    def initialize(self, x: Tensor) -> None:
        """Make the parameters, unless they fit the input already."""
        if self.in_features != x.shape[-1]:
            self._create(x.shape[-1], x)

    def forward(self, x: Tensor) -> Tensor:
        """Transform the last axis."""
        if x.shape[-1] != self.W.shape[0]:
            raise AssertionError(f"this Linear takes {self.W.shape[0]} features, not shape {x.shape}.")
        self._follow_dtype(x)
        y = autograd.matmul(x, self.W)
        if self.b is None:
            return y
        return autograd.add_bias(y, self.b) if y.ndim() == 2 else autograd.add(y, self.b)


class Gemm(Weighted):
    """Computes `alpha * x W + beta * b`, where either matrix may be transposed first."""

    def __init__(
        self,
        nb_kernels: int,
        alpha: float = 1.0,
        beta: float = 1.0,
        transA: bool = False,
        transB: bool = True,
        bias: bool = True,
        bias_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.nb_kernels, self.alpha, self.beta, self.bias, self.bias_shape = nb_kernels, alpha, beta, bias, bias_shape
        self.transA, self.transB = int(transA), int(transB)

    def initialize(self, x: Tensor) -> None:
        """Make the parameters."""
        self.in_features = x.shape[0 if self.transA else -1]
        shape = self.in_features, self.nb_kernels
        self.W = parameter(shape[::-1] if self.transB else shape, x).gaussian(0, math.sqrt(2 / sum(shape)))
        self.b = parameter(self.bias_shape or (1, self.nb_kernels), x) if self.bias else None

    def forward(self, x: Tensor) -> Tensor:
        """Transform a matrix."""
        fits = x.shape[0 if self.transA else -1] == self.in_features
        require(fits, f"this Gemm takes {self.in_features} features, not shape {x.shape}.")
        self._follow_dtype(x)
        return autograd.gemm(x, self.W, self.b, self.alpha, self.beta, self.transA, self.transB)


class Embedding(Weighted):
    """Looks up a vector for each index. `initializer` is "gaussian" or "uniform"."""

    def __init__(self, input_dim: int, output_dim: int, initializer: str = "gaussian") -> None:
        super().__init__()
        require(
            initializer in ("gaussian", "uniform"), f"initializer must be gaussian or uniform, not {initializer!r}."
        )
        self.input_dim, self.output_dim, self.initializer = input_dim, output_dim, initializer
        table = parameter((input_dim, output_dim))
        self.W = table.uniform(-1, 1) if initializer == "uniform" else table.gaussian(0, 1)

    def from_pretrained(self, W: Any, freeze: bool = True) -> None:
        """Copy the vectors from a tensor or an array, and by default stop training them."""
        check_fit(self.W, W)
        self.W.copy_from(W)
        self.W.requires_grad = self.W.stores_grad = not freeze

    def forward(self, x: Tensor) -> Tensor:
        """Add an axis that holds each index's vector."""
        self._follow(x)
        return autograd.embedding(x, self.W)
