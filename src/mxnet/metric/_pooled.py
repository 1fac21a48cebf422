"""Metrics that are not means: each is a function of a tally, which may cover one batch or all of them."""

import math
from typing import Any

import numpy as np

from mxnet._pickled import from_mxnet
from mxnet.metric._base import BuiltIn, Names, Values, alias, classes_for, pairs, register


class _Confusion:
    """How often each class (rows) was predicted for each label (columns)."""

    def __init__(self, counts: Any = ((0, 0), (0, 0))) -> None:
        self.counts = np.array(counts, np.float64)

    def add(self, label: Values, chosen: Values) -> None:
        if min(label.min(initial=0), chosen.min(initial=0)) < 0:
            raise ValueError("classes are numbered from 0, but some are negative.")
        if (missing := max(label.max(initial=0), chosen.max(initial=0)) + 1 - len(self.counts)) > 0:
            self.counts = np.pad(self.counts, (0, missing))
        np.add.at(self.counts.reshape(-1), chosen * len(self.counts) + label, 1.0)  # Quicker than with two indices.

    true_negatives = property(lambda self: int(self.counts[0, 0]))
    false_negatives = property(lambda self: int(self.counts[0, 1]))
    false_positives = property(lambda self: int(self.counts[1, 0]))
    true_positives = property(lambda self: int(self.counts[1, 1]))
    total_examples = property(lambda self: int(self.counts.sum()))

    @property
    def precision(self) -> float:
        return self.true_positives / max(self.true_positives + self.false_positives, 1)

    @property
    def recall(self) -> float:
        return self.true_positives / max(self.true_positives + self.false_negatives, 1)

    @property
    def fscore(self) -> float:
        hits = 2 * self.true_positives
        return hits / max(hits + self.false_positives + self.false_negatives, 1)

    def correlation(self, undefined: float) -> float:
        """Matthews's coefficient, as Gorodkin (2004) extended it to any number of classes."""
        total, predicted, actual = self.counts.sum(), self.counts.sum(1), self.counts.sum(0)
        spread = math.sqrt((predicted @ (total - predicted)) * (actual @ (total - actual)))
        return float(total * self.counts.trace() - predicted @ actual) / spread if spread else undefined


class _BinaryClassificationMetrics:
    """The counts of an `F1` or an `MCC` that MXNet pickled."""

    def confusion(self, prefix: str = "") -> _Confusion:
        names = ("true_negatives", "false_negatives"), ("false_positives", "true_positives")
        return _Confusion([[getattr(self, prefix + name, 0) for name in row] for row in names])


class _Moments:
    """The means of two variables, and the sums of the products of their deviations."""

    def __init__(self) -> None:
        self.total_examples, self._means, self._products = 0, np.zeros(2), np.zeros((2, 2))

    def add(self, label: Values, pred: Values) -> None:
        if not label.size:
            return
        # Chan, Golub and LeVeque's merge, which unlike sums of squares survives a large mean.
        batch = np.array([label, pred], np.float64)
        means, share = batch.mean(1), label.size / (self.total_examples + label.size)
        deviations, shift = batch - means[:, None], means - self._means
        self._products += deviations @ deviations.T + np.outer(shift, shift) * self.total_examples * share
        self._means += shift * share
        self.total_examples += label.size

    def add_to_covariance(self, label: Values, pred: Values) -> None:
        self._products += np.vdot(label - self._means[0], pred - self._means[1]) * (1 - np.eye(2))

    def correlation(self) -> float:
        spread = math.sqrt(self._products[0, 0] * self._products[1, 1])
        return float(np.clip(self._products[0, 1] / spread, -1, 1)) if spread else math.nan


class _Pooled(BuiltIn):
    """With `average="macro"`, the mean of each update's score. Otherwise ("micro"), one score of all examples."""

    _Tally: type[Any] = _Confusion
    average = "micro"

    def update(self, labels: Any, preds: Any) -> None:
        columns = [self._columns(label, pred) for label, pred in pairs(labels, preds)]
        tallies = [self._Tally()] if self.average == "macro" else [self._local, self._global]
        for tally in tallies:
            for label, pred in columns:
                tally.add(label, pred)
        if self.average == "macro":
            self._add_to_sums(self._score(tallies[0]), 1)
        else:
            self._score_the_pool()

    def reset(self) -> None:
        super().reset()
        self._local, self._global = self._Tally(), self._Tally()

    def reset_local(self) -> None:
        super().reset_local()
        self._local = self._Tally()

    def _score_the_pool(self) -> None:
        tallies = self._local, self._global
        self.num_inst, self.global_num_inst = (tally.total_examples for tally in tallies)
        self.sum_metric, self.global_sum_metric = (self._score(tally) * tally.total_examples for tally in tallies)

    def _columns(self, label: Values, pred: Values) -> tuple[Values, Values]:
        """Return what is tallied of a pair of arrays: by default, whether the label and the prediction are class 1."""
        if pred.ndim < 2:
            raise ValueError(f"expected a score for each class, but the predictions have shape {pred.shape}.")
        chosen = pred.argmax(1).ravel()
        classes = classes_for(label, chosen.size)
        if (classes >> 1).any() and (count := len(np.unique(classes))) > 2:  # Labels of 0 and 1 need no sorting.
            raise ValueError(f"{type(self).__name__} is for two classes, but the labels have {count}.")
        return (classes == 1).astype(np.int64), (chosen == 1).astype(np.int64)

    def _score(self, tally: Any) -> float:
        raise NotImplementedError


@register
class F1(_Pooled):
    """The F1 score for two classes: the harmonic mean of the precision and the recall of class 1.

    Args:
        name: The name that `get` reports.
        output_names: Which of a module's outputs `update_dict` uses. The default is all.
        label_names: Which of its labels `update_dict` uses. The default is all.
        average: `"macro"` scores each update and averages those scores. `"micro"` scores all samples together, as
            scikit-learn's binary `f1_score` does. Neither is an average over classes.

    Shapes:
        labels: `(batch,)`, each 0 or 1.
        preds: `(batch, 2)`, a score for each class.

    Example:
        >>> import mxnet as mx
        >>> metric = mx.metric.F1(average="micro")
        >>> metric.update(mx.nd.array([1, 1, 0]), mx.nd.array([[0, 1], [1, 0], [0, 1]]))
        >>> metric.get()
        ('f1', 0.5)
    """

    _local = from_mxnet(lambda self: vars(self)["metrics"].confusion())
    _global = from_mxnet(lambda self: vars(self)["metrics"].confusion("global_"))

    def __init__(
        self, name: str = "f1", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        self.average = average
        super().__init__(name, output_names, label_names, average=average)

    @property
    def metrics(self) -> _Confusion:
        """With "micro", the counts so far: `precision`, `recall`, `true_positives` and so on."""
        return self._local

    def _score(self, tally: Any) -> float:
        return tally.fscore


@register
class MCC(_Pooled):
    """Matthews's correlation coefficient for two classes: of each update ("macro") or of all ("micro")."""

    average = from_mxnet(lambda self: self._average)
    _local = from_mxnet(lambda self: self._metrics.confusion())
    _global = from_mxnet(lambda self: self._metrics.confusion("global_"))

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        self.average = average
        super().__init__(name, output_names, label_names, average=average)

    def _score(self, tally: Any) -> float:
        return tally.correlation(undefined=0.0)


@register
class PCC(_Pooled):
    """`MCC` of all examples, for any number of classes. Predictions are classes, or scores along axis 1."""

    _local = from_mxnet(lambda self: _Confusion(vars(self)["lcm"]))
    _global = from_mxnet(lambda self: _Confusion(vars(self)["gcm"]))
    sum_metric = from_mxnet(lambda self: self._score(self._local) * self.num_inst)
    global_sum_metric = from_mxnet(lambda self: self._score(self._global) * self.global_num_inst)

    def __init__(
        self, name: str = "pcc", output_names: Names = None, label_names: Names = None, has_global_stats: bool = True
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=has_global_stats)

    lcm = property(lambda self: self._local.counts, doc="The confusion matrix: predictions by labels.")
    gcm = property(lambda self: self._global.counts, doc="The confusion matrix of the global result.")
    k = property(lambda self: len(self.gcm), doc="The number of classes so far.")

    def _columns(self, label: Values, pred: Values) -> tuple[Values, Values]:
        chosen = pred.astype(np.int64) if pred.shape == label.shape else pred.argmax(1)
        return classes_for(label, chosen.size), chosen.ravel()

    def _score(self, tally: Any) -> float:
        return tally.correlation(undefined=math.nan)


@register
@alias("pearsonr")
class PearsonCorrelation(_Pooled):
    """Pearson's correlation of labels and predictions: of each pair of arrays ("macro") or of all ("micro")."""

    _Tally = _Moments
    average = "macro"

    def __init__(
        self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        self.average = average
        super().__init__(name, output_names, label_names, average=average)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.reset_micro()
        vars(self).update(saved)
        if "_conv" in saved and "_local" not in saved:  # MXNet keeps the moments in attributes, and no sums.
            for tally in self._local, self._global:
                tally.total_examples = saved["_label_nums"]
                tally._means[:] = saved["_mean_l"], saved["_mean_p"]
                tally._products[:] = (saved["_sse_l"], saved["_conv"]), (saved["_conv"], saved["_sse_p"])
            self._score_the_pool()

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            super().update(label, pred)

    def reset_micro(self) -> None:
        """Forget the examples that `average="micro"` has pooled."""
        self._local, self._global = self._Tally(), self._Tally()

    def update_variance(self, new_values: Values, *aggregate: float) -> tuple[float, float, float]:
        """Return the count, the mean and the sum of squared deviations, given those three before `new_values`."""
        count, mean, squares = aggregate
        if not len(new_values):
            return count, mean, squares
        values = np.asarray(new_values, np.float64)
        shift, share = values.mean() - mean, len(values) / (count + len(values))
        squares += values.var() * len(values) + shift**2 * count * share
        return count + len(values), mean + shift * share, squares

    def update_cov(self, label: Values, pred: Values) -> None:
        """Add the products of some examples' deviations from the pooled means to the covariance. `update` does so."""
        for tally in self._local, self._global:
            tally.add_to_covariance(label, pred)
        if self.average != "macro":
            self._score_the_pool()

    def _columns(self, label: Values, pred: Values) -> tuple[Values, Values]:
        if label.shape != pred.shape:
            raise ValueError(f"the labels have shape {label.shape}, but the predictions {pred.shape}.")
        return label.ravel(), pred.ravel()

    def _score(self, tally: Any) -> float:
        return tally.correlation()
