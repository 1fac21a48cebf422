"""Loss functions.

Unless it says otherwise, a loss returns one value for each sample along `batch_axis`: the mean over
the other axes. Before that mean, it is multiplied by `weight` and by `sample_weight`, which must broadcast to it.
"""

import math
from typing import Any

from mxnet import ndarray
from mxnet._errors import TypeAssertionError
from mxnet._kinds import as_classic, as_numpy, classic_code, like
from mxnet.base import numeric_types
from mxnet.gluon.block import HybridBlock
from mxnet.util import is_np_array

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_TINY = 1e-12  # Keeps logarithms and quotients finite.


def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    """Multiply a loss by an array and by a number. Either may be `None`."""
    if weight is not None and not isinstance(weight, numeric_types):
        raise TypeAssertionError(
            f"weight must be a number, not {type(weight).__name__}; pass an array as sample_weight."
        )
    if sample_weight is None:
        weighted = loss
    elif is_np_array():  # There the weights may have any dtype, as a mask's bools do.
        weighted = like(as_classic(as_numpy(loss) * as_numpy(sample_weight)), loss)
    else:
        weighted = F.broadcast_mul(loss, sample_weight)
    return weighted if weight is None else weighted * weight


@classic_code
def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    """Return `x` in the shape of `y`."""
    return x if F is ndarray and x.shape == y.shape else F.reshape_like(x, y)


def _paired(F: Any, pred: Any, label: Any) -> tuple[Any, Any]:
    """Return `pred`, and `label` in its shape. In NumPy mode both get the dtype that their product would have."""
    label = _reshape_like(F, label, pred)
    if not is_np_array() or (F is ndarray and pred.dtype == label.dtype):
        return pred, label
    pred, label = as_numpy((pred, label))
    return as_classic((pred * F.np.ones_like(label), label * F.np.ones_like(pred)))


def _logit_surprises(F: Any, logit: Any) -> tuple[Any, Any]:
    """Return `-log(p)` and `-log(1 - p)` for `p = sigmoid(logit)`, without overflow or a kink at 0."""
    return F.Activation(-logit, act_type="softrelu"), F.Activation(logit, act_type="softrelu")


class Loss(HybridBlock):
    """The base class of losses. A subclass defines `hybrid_forward`, like any `HybridBlock`.

    By convention a loss returns one value for each sample, and `Trainer.step` divides by the batch size.

    Args:
        weight: A number for the subclass to multiply its loss by, or `None`. It is kept in `_weight`.
        batch_axis: The axis of samples. It is kept in `_batch_axis`.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Example:
        >>> from mxnet import gluon, nd
        >>> class WorstError(gluon.loss.Loss):
        ...     def hybrid_forward(self, F, pred, label):
        ...         return F.abs(pred - label).max(axis=self._batch_axis, exclude=True)
        >>> print(WorstError(None, 0)(nd.array([[1, 5]]), nd.array([[2, 2]])).asnumpy())
        [3.]
    """

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _mean_of_each_sample(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        loss = _apply_weighting(F, loss, self._weight, sample_weight)
        return loss if F is ndarray and not loss.shape else F.mean(loss, axis=self._batch_axis, exclude=True)


class _ElementwiseLoss(Loss):
    """A loss that compares each element of `pred` with its own label."""

    @classic_code
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """Return the loss of each sample. `label` may have any shape with as many elements as `pred`."""
        return self._mean_of_each_sample(F, self._compare(F, *_paired(F, pred, label)), sample_weight)

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError


class L2Loss(_ElementwiseLoss):
    """Half the squared error: `(label - pred) ** 2 / 2`.

    Call it as `loss(pred, label)` or `loss(pred, label, sample_weight)`.

    Args:
        weight: A number that multiplies the loss, or `None`.
        batch_axis: The axis of samples.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        pred: Any shape.
        label: Any shape with as many elements as `pred`.
        sample_weight: Broadcasts to `pred`. For a weight for each row of a matrix, use `(batch, 1)`.
        output: `(batch,)`, the mean over the other axes.

    Example:
        >>> from mxnet import gluon, nd
        >>> print(gluon.loss.L2Loss()(nd.array([1, 2]), nd.array([1, 5])).asnumpy())
        [0.  4.5]
    """

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(label - pred) * 0.5


class L1Loss(_ElementwiseLoss):
    """The absolute error: `abs(label - pred)`.

    Call it as `loss(pred, label)` or `loss(pred, label, sample_weight)`.

    Args:
        weight: A number that multiplies the loss, or `None`.
        batch_axis: The axis of samples.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        pred: Any shape.
        label: Any shape with as many elements as `pred`.
        sample_weight: Broadcasts to `pred`. For a weight for each row of a matrix, use `(batch, 1)`.
        output: `(batch,)`, the mean over the other axes.

    Example:
        >>> from mxnet import gluon, nd
        >>> print(gluon.loss.L1Loss()(nd.array([[1, 2]]), nd.array([[1, 5]])).asnumpy())
        [1.5]
    """

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(label - pred)


class HuberLoss(_ElementwiseLoss):
    """The smooth L1 loss: `error ** 2 / (2 * rho)` for errors up to `rho`, and `abs(error) - rho / 2` beyond.

    Call it as `loss(pred, label)` or `loss(pred, label, sample_weight)`.

    Args:
        rho: The size of error at which the loss turns from quadratic to linear.
        weight: A number that multiplies the loss, or `None`.
        batch_axis: The axis of samples.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        pred: Any shape.
        label: Any shape with as many elements as `pred`.
        sample_weight: Broadcasts to `pred`. For a weight for each row of a matrix, use `(batch, 1)`.
        output: `(batch,)`, the mean over the other axes.

    Example:
        >>> from mxnet import gluon, nd
        >>> print(gluon.loss.HuberLoss()(nd.array([0.5, 10]), nd.zeros(2)).asnumpy())
        [0.125 9.5  ]
    """

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        error = F.abs(label - pred)
        return F.where(error > self._rho, error - self._rho / 2, F.square(error) / (2 * self._rho))


class _MarginLoss(_ElementwiseLoss):
    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class HingeLoss(_MarginLoss):
    """`max(0, margin - pred * label)`, for labels of -1 and 1."""


class SquaredHingeLoss(_MarginLoss):
    """`max(0, margin - pred * label) ** 2`, for labels of -1 and 1."""

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._compare(F, pred, label))


class LogisticLoss(_ElementwiseLoss):
    """`log(1 + exp(-pred * label))` for labels of -1 and 1. With `label_format="binary"` they are 0 and 1."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        if label_format not in ("signed", "binary"):
            raise ValueError(f"label_format must be 'signed' or 'binary', not {label_format!r}.")
        self._label_format = label_format

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        truth = label if self._label_format == "binary" else (label + 1) / 2
        if_true, if_false = _logit_surprises(F, pred)
        return truth * if_true + (1 - truth) * if_false


class SigmoidBinaryCrossEntropyLoss(Loss):
    """The loss for yes-or-no labels: `-label * log(p) - (1 - label) * log(1 - p)`. Also named `SigmoidBCELoss`.

    Call it as `loss(pred, label, sample_weight, pos_weight)`. The last two are optional, and `pos_weight` multiplies
    only the first term. Labels are from 0 to 1.

    Args:
        from_sigmoid: Whether `pred` holds the probabilities `p`. By default it holds raw scores and `p` is
            `sigmoid(pred)`, which is more accurate.
        weight: A number that multiplies the loss, or `None`.
        batch_axis: The axis of samples.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        pred: Any shape.
        label: Any shape with as many elements as `pred`.
        sample_weight: Broadcasts to `pred`. For a weight for each row of a matrix, use `(batch, 1)`.
        output: `(batch,)`, the mean over the other axes.

    Example:
        >>> from mxnet import gluon, nd
        >>> loss = gluon.loss.SigmoidBinaryCrossEntropyLoss()
        >>> print(loss(nd.array([0, 4]), nd.array([1, 1])).asnumpy().round(2))
        [0.69 0.02]
    """

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    @classic_code
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
        """Return the loss of each sample. `pos_weight` broadcasts to `pred`, and scales the first term."""
        pred, label = _paired(F, pred, label)
        if self._from_sigmoid:
            if_true, if_false = -F.log(pred + _TINY), -F.log(1 - pred + _TINY)
        else:
            if_true, if_false = _logit_surprises(F, pred)
        loss = _apply_weighting(F, label * if_true, None, pos_weight) + (1 - label) * if_false
        return self._mean_of_each_sample(F, loss, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """The usual loss for classifiers: `-log(softmax(pred)[label])`. Also named `SoftmaxCELoss`.

    Call it as `loss(pred, label)` or `loss(pred, label, sample_weight)`.

    Args:
        axis: The axis of `pred` that holds the classes.
        sparse_label: Whether each label is the index of a class. Otherwise it is a probability for each class.
        from_logits: Whether `pred` holds log-probabilities, as `log_softmax` gives. Leave it off for a network's raw
            scores, although other frameworks call those logits.
        weight: A number that multiplies the loss, or `None`.
        batch_axis: The axis of samples.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        pred: `(batch, classes)`, or with more axes.
        label: The shape of `pred` without `axis`. If `sparse_label` is off, the shape of `pred`.
        sample_weight: Broadcasts to the shape of `pred` with a size of 1 at `axis`, such as `(batch, 1)`.
        output: `(batch,)`, the mean over any other axes.

    Example:
        >>> from mxnet import gluon, nd
        >>> scores, labels = nd.array([[0, 0], [0, 4]]), nd.array([0, 1])
        >>> print(gluon.loss.SoftmaxCrossEntropyLoss()(scores, labels).asnumpy().round(2))
        [0.69 0.02]
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    @classic_code
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """Return the loss of each sample."""
        log_p = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(log_p, label, axis=self._axis, keepdims=True)
        else:
            log_p, label = _paired(F, log_p, label)
            likelihood = F.sum(log_p * label, axis=self._axis, keepdims=True)
        return self._mean_of_each_sample(F, -likelihood, sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """The Kullback-Leibler divergence: the sum of `label * (log(label) - pred)` for each sample.

    Call it as `loss(pred, label)` or `loss(pred, label, sample_weight)`.

    Args:
        from_logits: Whether `pred` holds log-probabilities. Otherwise it holds raw scores, and `log_softmax` is
            applied.
        axis: The axis of classes, for that `log_softmax`.
        weight: A number that multiplies the loss, or `None`.
        batch_axis: The axis of samples.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        pred: `(batch, classes)`, or with more axes.
        label: Probabilities, in the shape of `pred`.
        output: `(batch,)`, the sum, and not the mean, over the other axes.

    Example:
        >>> from mxnet import gluon, nd
        >>> loss = gluon.loss.KLDivLoss(from_logits=False)
        >>> print(loss(nd.zeros((1, 2)), nd.array([[1, 0]])).asnumpy().round(2))
        [0.69]
    """

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    @classic_code
    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """Return the loss of each sample."""
        log_p = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = _apply_weighting(F, label * (F.log(label + _TINY) - log_p), self._weight, sample_weight)
        return F.sum(terms, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification: the loss for labelling a sequence without saying where each label falls.

    Call it as `loss(pred, label, pred_lengths, label_lengths, sample_weight)`. The last three are optional. `pred`
    holds scores before softmax, and its last class is the blank. Without `label_lengths`, pad short labels with -1.

    Args:
        layout: The axes of `pred`, `"NTC"` or `"TNC"`: N is the batch, T is time and C is the classes.
        label_layout: The axes of `label`, `"NT"` or `"TN"`.
        weight: A number that multiplies the loss, or `None`.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        pred: `(batch, steps, classes + 1)` by default.
        label: `(batch, longest label)` by default.
        pred_lengths, label_lengths, sample_weight, output: `(batch,)`.

    Example:
        >>> from mxnet import gluon, nd
        >>> labels = nd.array([[0, 2, 1], [3, -1, -1]])
        >>> gluon.loss.CTCLoss()(nd.zeros((2, 10, 5)), labels).shape
        (2,)
    """

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        if layout not in ("NTC", "TNC"):
            raise AssertionError(f"layout must be 'NTC' or 'TNC', not {layout!r}.")
        if label_layout not in ("NT", "TN"):
            raise AssertionError(f"label_layout must be 'NT' or 'TN', not {label_layout!r}.")
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout, self._label_layout = layout, label_layout

    @classic_code
    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        """Return the loss of each sequence."""
        loss = F.CTCLoss(
            F.swapaxes(pred, dim1=0, dim2=1) if self._layout == "NTC" else pred,
            F.swapaxes(label, dim1=0, dim2=1) if self._label_layout == "TN" else label,
            *[lengths for lengths in (pred_lengths, label_lengths) if lengths is not None],
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, loss, self._weight, sample_weight)


class TripletLoss(Loss):
    """A loss that draws an embedding nearer to a positive example than to a negative one.

    Call it as `loss(pred, positive, negative)`. It is `max(0, margin + near - far)`, where those are the squared
    Euclidean distances from `pred` to `positive` and to `negative`.

    Args:
        margin: How much larger `far` must be than `near` for the loss to be 0.
        weight: A number that multiplies the loss, or `None`.
        batch_axis: The axis of samples.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        pred, positive, negative: `(batch, ...)`, all with the same number of elements.
        output: `(batch,)`.

    Example:
        >>> from mxnet import gluon, nd
        >>> anchor, same, other = nd.array([[0, 0]]), nd.array([[0, 2]]), nd.array([[1, 0]])
        >>> print(gluon.loss.TripletLoss()(anchor, same, other).asnumpy())
        [4.]
    """

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    @classic_code
    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        """Return the loss of each sample."""
        near, far = (F.square(_reshape_like(F, other, pred) - pred) for other in (positive, negative))
        shortfall = F.sum(near - far, axis=self._batch_axis, exclude=True) + self._margin
        return _apply_weighting(F, F.relu(shortfall), self._weight)


class PoissonNLLLoss(Loss):
    """`rate - target * log(rate)`, where `rate` is `exp(pred)`, or `pred` if `from_logits` is off.

    `compute_full` adds Stirling's approximation of `log(target!)`.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    @classic_code
    def hybrid_forward(self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8) -> Any:
        """Return one value: the mean over all elements of all samples."""
        target = _reshape_like(F, target, pred)
        rate, log_rate = (F.exp(pred), pred) if self._from_logits else (pred, F.log(pred + epsilon))
        loss = rate - target * log_rate
        if self._compute_full:
            # log(0!) and log(1!) are 0. The mask alone would not do, since the formula is NaN at 0.
            n = F.maximum(target, 1)
            loss = loss + (target > 1) * ((n + 0.5) * F.log(n) - n + math.log(2 * math.pi) / 2)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """`1 - cos` for a pair of vectors with label 1, and `max(0, cos - margin)` for one with label -1."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    @classic_code
    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        """Return a column with a value for each pair. The vectors lie along the last axis."""
        first = _reshape_like(F, input1, input2)
        lengths = F.maximum(F.norm(first, axis=-1) * F.norm(input2, axis=-1), _TINY)
        cosine, label = (each.reshape((-1, 1)) for each in (F.sum(first * input2, axis=-1) / lengths, label))
        loss = (label == 1) * (1 - cosine) + (label == -1) * F.relu(cosine - self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: row `i` of `x1` should be nearer to row `i` of `x2` than to its other rows.

    It is the `KLDivLoss` between a softmax over negated squared distances, and labels that spread
    `smoothing_parameter` evenly over the wrong rows.
    """

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.kl_loss = KLDivLoss()
        self.smoothing_parameter = smoothing_parameter

    @classic_code
    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        """Return a value for each row of two matrices of one shape."""
        # The detour through elemwise_add refuses matrices that would merely broadcast.
        x2 = F.elemwise_add(x2, F.zeros_like(x1))
        distances = F.sum(F.square(F.broadcast_sub(F.expand_dims(x1, axis=1), F.expand_dims(x2, axis=0))), axis=2)
        right = F.diag(F.ones_like(F.diag(distances)))
        wrong = F.broadcast_div(1 - right, F.maximum(F.sum(1 - right, axis=1, keepdims=True), 1))
        labels = right * (1 - self.smoothing_parameter) + wrong * self.smoothing_parameter
        return _apply_weighting(F, self.kl_loss(F.log_softmax(-distances, axis=1), labels), self._weight)
