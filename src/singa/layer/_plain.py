"""Layers without parameters, each of which calls one function of `autograd`."""

from collections.abc import Sequence

from singa import autograd
from singa.layer._base import Layer
from singa.tensor import Tensor


class ReLU(Layer):
    """The layer of `autograd.relu`."""

    def forward(self, x: Tensor) -> Tensor:
        """Return max(x, 0)."""
        return autograd.relu(x)


class Sigmoid(Layer):
    """The layer of `autograd.sigmoid`."""

    def forward(self, x: Tensor) -> Tensor:
        """Return 1 / (1 + exp(-x))."""
        return autograd.sigmoid(x)


class SoftMax(Layer):
    """The layer of `autograd.softmax`."""

    def forward(self, x: Tensor) -> Tensor:
        """Normalise each sample."""
        return autograd.softmax(x)


class Add(Layer):
    """The layer of `autograd.add`."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """Return a + b."""
        return autograd.add(a, b)


class Reshape(Layer):
    """The layer of `autograd.reshape`."""

    def forward(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Give `x` another shape."""
        return autograd.reshape(x, shape)


class Flatten(Layer):
    """The layer of `autograd.flatten`."""

    def __init__(self, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` as a matrix."""
        return autograd.flatten(x, self.axis)


class Cat(Layer):
    """The layer of `autograd.cat`."""

    def __init__(self, axis: int = 0) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, xs: Sequence[Tensor]) -> Tensor:
        """Join tensors."""
        return autograd.cat(xs, self.axis)


class Dropout(Layer):
    """The layer of `autograd.dropout`."""

    def __init__(self, ratio: float = 0.5) -> None:
        super().__init__()
        self.ratio = ratio

    def forward(self, x: Tensor) -> Tensor:
        """In training, drop elements."""
        return autograd.dropout(x, ratio=self.ratio)


class SoftMaxCrossEntropy(Layer):
    """The usual loss for classifiers: the cross-entropy of the softmax of some scores. Call it as `loss(x, t)`.

    Shapes:
        x: `(batch, classes)`, the raw scores.
        t: `(batch,)` indices of classes, or `(batch, classes)` relative weights, such as one-hot rows.
        output: One element, the mean over the batch.

    Example:
        >>> import numpy as np
        >>> from singa import layer, tensor
        >>> loss = layer.SoftMaxCrossEntropy()(tensor.zeros((2, 4)), tensor.from_numpy(np.array([0, 3])))
        >>> round(tensor.to_numpy(loss).item(), 2)
        1.39
    """

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """Return the loss of scores."""
        return autograd.softmax_cross_entropy(x, t)


class CrossEntropy(Layer):
    """The layer of `autograd.cross_entropy`."""

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """Return the loss of probabilities."""
        return autograd.cross_entropy(x, t)


class BinaryCrossEntropy(Layer):
    """The layer of `autograd.binary_cross_entropy`."""

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """Return the loss of independent probabilities."""
        return autograd.binary_cross_entropy(x, t)


class MeanSquareError(Layer):
    """The layer of `autograd.mse_loss`."""

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """Return the mean of all squared differences."""
        return autograd.mse_loss(x, t)
