"""Metrics that are a mean, over examples or over batches."""

import math
from typing import Any

import numpy as np

from mxnet._errors import ValueAssertionError
from mxnet.metric._base import BuiltIn, Names, Values, alias, classes_for, listed, register, values_of


@register
@alias("acc")
class Accuracy(BuiltIn):
    """The share of predictions that name the right class.

    Args:
        axis: The axis of the predictions that holds the classes.
        name: The name that `get` reports.
        output_names: Which of a module's outputs `update_dict` uses. The default is all.
        label_names: Which of its labels `update_dict` uses. The default is all.

    Shapes:
        labels: The indices of classes, such as `(batch,)`.
        preds: Scores, such as `(batch, classes)`. If they have the labels' shape, they are read as indices instead, so
            apply a threshold to probabilities first.

    Example:
        >>> import mxnet as mx
        >>> metric = mx.metric.Accuracy()
        >>> metric.update(labels=mx.nd.array([1, 1]), preds=mx.nd.array([[0.2, 0.8], [0.9, 0.1]]))
        >>> metric.get()
        ('accuracy', 0.5)
    """

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def _sum_and_count(self, label: Values, pred: Values) -> tuple[Any, Any]:
        chosen = pred.astype(np.int64) if pred.shape == label.shape else pred.argmax(self.axis)
        return np.count_nonzero(chosen.ravel() == classes_for(label, chosen.size)), chosen.size


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(BuiltIn):
    """The share of samples whose label is among the classes with the highest scores.

    Args:
        top_k: How many classes count. It must be above 1, and is appended to the name.
        name: The name that `get` reports.
        output_names: Which of a module's outputs `update_dict` uses. The default is all.
        label_names: Which of its labels `update_dict` uses. The default is all.

    Shapes:
        labels: `(batch,)`, the indices of classes.
        preds: `(batch, classes)`.

    Example:
        >>> import mxnet as mx
        >>> metric = mx.metric.TopKAccuracy(top_k=2)
        >>> metric.update(mx.nd.array([1, 2]), mx.nd.array([[9, 5, 1], [9, 5, 1]]))
        >>> metric.get()
        ('top_k_accuracy_2', 0.5)
    """

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if top_k <= 1:
            raise ValueAssertionError(f"top_k must be above 1, but is {top_k}. For 1, use Accuracy.")
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "name": self.name.removesuffix(f"_{self.top_k}")}

    def _sum_and_count(self, label: Values, pred: Values) -> tuple[Any, Any]:
        if pred.ndim != 2:
            raise ValueAssertionError(
                f"expected a row of scores for each example, but the predictions have shape {pred.shape}."
            )
        first = max(pred.shape[1] - self.top_k, 0)
        best = np.argpartition(pred, first)[:, first:]
        return np.count_nonzero(best == classes_for(label, len(pred))[:, None]), len(pred)


@register
class Perplexity(BuiltIn):
    """The usual measure of language models: `exp` of the mean of `-log(p)`, where `p` is the label's probability.

    Args:
        ignore_label: A label that does not count, such as that of padding, or `None`.
        axis: The axis of the predictions that holds the classes.
        name: The name that `get` reports.
        output_names: Which of a module's outputs `update_dict` uses. The default is all.
        label_names: Which of its labels `update_dict` uses. The default is all.

    Shapes:
        labels: The indices of classes, one for each prediction.
        preds: Probabilities, not raw scores, such as `(words, classes)`.

    Example:
        >>> import mxnet as mx
        >>> metric = mx.metric.Perplexity(ignore_label=None)
        >>> metric.update(mx.nd.array([0, 3]), mx.nd.full((2, 4), 0.25))
        >>> round(metric.get()[1], 3)
        4.0
    """

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis)
        self.ignore_label, self.axis = ignore_label, axis

    def _sum_and_count(self, label: Values, pred: Values) -> tuple[Any, Any]:
        rows = np.moveaxis(pred, self.axis, -1)
        classes = classes_for(label, math.prod(rows.shape[:-1]))
        places = classes.clip(0, rows.shape[-1] - 1).reshape(*rows.shape[:-1], 1)  # Clipped, as `pick` does.
        chances = np.take_along_axis(rows, places, -1).ravel()
        chances = chances if self.ignore_label is None else chances[classes != self.ignore_label]
        return -np.log(np.maximum(_widened(chances), 1e-10)).sum(), len(chances)

    def _named_value(self, total: Any, count: Any) -> tuple[str, Any]:
        name, mean = super()._named_value(total, count)
        return name, math.exp(mean)


class _LogLoss(BuiltIn):
    def __init__(self, eps: float, name: str, output_names: Names, label_names: Names) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _sum_and_count(self, label: Values, pred: Values) -> tuple[Any, Any]:
        chances = pred[np.arange(len(pred)), classes_for(label, len(pred))]
        return -np.log(_widened(chances) + self.eps).sum(), len(pred)


@register
@alias("ce")
class CrossEntropy(_LogLoss):
    """The mean of -log(the label's probability + `eps`)."""

    def __init__(
        self, eps: float = 1e-12, name: str = "cross-entropy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
@alias("nll_loss")
class NegativeLogLikelihood(_LogLoss):
    """`CrossEntropy` under another name."""

    def __init__(
        self, eps: float = 1e-12, name: str = "nll-loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class MAE(BuiltIn):
    """The mean absolute error of each batch, averaged over batches."""

    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _sum_and_count(self, label: Values, pred: Values) -> tuple[Any, Any]:
        return abs(_errors(label, pred)).mean(), 1


@register
class MSE(BuiltIn):
    """The mean squared error of each batch, averaged over batches."""

    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _sum_and_count(self, label: Values, pred: Values) -> tuple[Any, Any]:
        return np.square(_errors(label, pred)).mean(), 1


@register
class RMSE(BuiltIn):
    """The root of the mean squared error of each batch, averaged over batches.

    This is not the same as one root over all samples. Every batch has the same weight, whatever its size.

    Args:
        name: The name that `get` reports.
        output_names: Which of a module's outputs `update_dict` uses. The default is all.
        label_names: Which of its labels `update_dict` uses. The default is all.

    Shapes:
        labels, preds: The same shape, apart from axes of size 1.

    Example:
        >>> import mxnet as mx
        >>> metric = mx.metric.RMSE()
        >>> metric.update(mx.nd.array([0, 0]), mx.nd.array([[1], [7]]))
        >>> metric.get()
        ('rmse', 5.0)
    """

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _sum_and_count(self, label: Values, pred: Values) -> tuple[Any, Any]:
        return math.sqrt(np.square(_errors(label, pred)).mean()), 1


@register
class Loss(BuiltIn):
    """The mean of all the loss values that it is given. Pass them as the second argument of `update`.

    Args:
        name: The name that `get` reports.
        output_names: Which of a module's outputs `update_dict` uses. The default is all.
        label_names: Which of its labels `update_dict` uses. The default is all.

    Example:
        >>> import mxnet as mx
        >>> metric = mx.metric.Loss()
        >>> metric.update(None, mx.nd.array([1, 2]))
        >>> metric.update(None, mx.nd.array([6]))
        >>> metric.get()
        ('loss', 3.0)
    """

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, _: Any, preds: Any) -> None:
        for losses in map(values_of, listed(preds)):
            self._add_to_sums(losses.sum(dtype=np.float64), losses.size)


@register
class Torch(Loss):
    """`Loss`, named for the criterions of MXNet's Torch plugin."""

    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    """`Loss`, named for the criterions of MXNet's Caffe plugin."""

    def __init__(self, name: str = "caffe", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


def _widened(values: Values) -> Values:
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def _errors(label: Values, pred: Values) -> Values:
    # Arrays that differ only in axes of size 1 must not broadcast into a table of all pairs.
    if label.squeeze().shape == pred.squeeze().shape:
        label = label.reshape(pred.shape)
    else:
        label, pred = (each[:, None] if each.ndim == 1 else each for each in (label, pred))
    return np.subtract(pred, label, dtype=np.float64)
