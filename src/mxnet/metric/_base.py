"""What all metrics share, and the metrics that are made of other metrics or of functions."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from mxnet._errors import ValueAssertionError
from mxnet.ndarray import NDArray
from mxnet.registry import _Factory

Names = Sequence[str] | None
Values = numpy.ndarray[Any, Any]


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Return the arguments if their lengths agree, or with `shape` their shapes. `wrap` puts lone arrays in lists."""
    of_labels, of_preds = (each.shape if shape else len(each) for each in (labels, preds))
    if of_labels != of_preds:
        measure = "shape" if shape else "length"
        raise ValueAssertionError(f"the labels have {measure} {of_labels}, but the predictions have {of_preds}.")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


class EvalMetric:
    """The base class of metrics, which measure predictions over many batches.

    Call `update(labels, preds)` for each batch, with the labels first. Each is an array or a list of arrays. `get()`
    returns the name and the value so far, and `reset()` starts again.

    A subclass defines `update`, and adds to `sum_metric` and `num_inst`. The value is their quotient.

    Args:
        name: The name that `get` reports.
        output_names: Which of a module's outputs `update_dict` uses. The default is all.
        label_names: Which of its labels `update_dict` uses. The default is all.
        **kwargs: Settings to keep for `get_config`. With `has_global_stats=True`, the subclass also adds to
            `global_sum_metric` and `global_num_inst`, which outlast `reset_local`.

    Example:
        >>> import mxnet as mx
        >>> class Bias(mx.metric.EvalMetric):
        ...     def update(self, labels, preds):
        ...         for label, pred in zip(labels, preds):
        ...             self.sum_metric += float((pred - label).sum().asscalar())
        ...             self.num_inst += label.size
        >>> metric = Bias("bias")
        >>> metric.update([mx.nd.array([1, 1])], [mx.nd.array([2, 3])])
        >>> metric.get()
        ('bias', 1.5)
    """

    _has_global_stats = False
    global_sum_metric: Any = 0.0
    global_num_inst: Any = 0

    def __init__(self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._has_global_stats, self._kwargs = kwargs.pop("has_global_stats", False), kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """Return the keywords with which `create` makes the same metric."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update(self, labels: Any, preds: Any) -> None:
        """Take in a batch: an array of labels and one of predictions, or a list of each."""
        for label, pred in pairs(labels, preds):
            self._add_to_sums(*self._sum_and_count(label, pred))

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """Take in a batch whose arrays have names."""
        labels, preds = (
            [arrays[name] for name in (arrays if names is None else names)]
            for arrays, names in ((label, self.label_names), (pred, self.output_names))
        )
        self.update(labels, preds)

    def reset(self) -> None:
        """Forget all batches."""
        self.global_sum_metric = 0.0
        self.global_num_inst = 0
        EvalMetric.reset_local(self)

    def reset_local(self) -> None:
        """Forget all batches, except in the global result."""
        self.sum_metric: Any = 0.0
        self.num_inst: Any = 0

    def get(self) -> tuple[Any, Any]:
        """Return the name and the value, which is NaN before the first batch."""
        return self._named_value(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """Like `get`, for all batches since `reset`."""
        return self._named_value(self.global_sum_metric, self.global_num_inst) if self._has_global_stats else self.get()

    def get_name_value(self) -> list[tuple[Any, Any]]:
        """Return the result of `get` as a list of names and values."""
        return _zipped(*self.get())

    def get_global_name_value(self) -> list[tuple[Any, Any]]:
        """Return the result of `get_global` as a list of names and values."""
        return _zipped(*self.get_global()) if self._has_global_stats else self.get_name_value()

    def _sum_and_count(self, label: Values, pred: Values) -> tuple[Any, Any]:
        """Return what one pair of arrays adds to the sum and to the count."""
        raise NotImplementedError(f"{type(self).__name__} must define update.")

    def _add_to_sums(self, total: Any, count: Any) -> None:
        # A NumPy scalar would make the sums float32, which drifts and which `json` refuses.
        total, count = (each.item() if isinstance(each, numpy.generic) else each for each in (total, count))
        self.sum_metric, self.global_sum_metric = self.sum_metric + total, self.global_sum_metric + total
        self.num_inst, self.global_num_inst = self.num_inst + count, self.global_num_inst + count

    def _named_value(self, total: Any, count: Any) -> tuple[str, Any]:
        return self.name, math.nan if count == 0 else total / count


class BuiltIn(EvalMetric):
    """A metric that keeps global sums."""

    def __init__(self, name: str, output_names: Names, label_names: Names, **settings: Any) -> None:
        super().__init__(name, output_names, label_names, **{"has_global_stats": True, **settings})


_factory = _Factory(EvalMetric, "metric")
register, alias = _factory.register, _factory.alias


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """Make a metric from a name or a function.

    Args:
        metric: A name, such as `"acc"`, `"ce"`, `"f1"` or `"rmse"`, or the result of a metric's `get_config`. A
            function `(label, pred)` of NumPy arrays makes a `CustomMetric`. A list of these makes a
            `CompositeEvalMetric`.
        *args: Arguments for the metric's class.
        **kwargs: Keyword arguments for it.

    Example:
        >>> import mxnet as mx
        >>> metric = mx.metric.create(["mae", "mse"])
        >>> metric.update(mx.nd.array([0, 0]), mx.nd.array([1, 3]))
        >>> metric.get_name_value()
        [('mae', 2.0), ('mse', 5.0)]
    """
    if isinstance(metric, list):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in metric])
    return (CustomMetric if callable(metric) else _factory.create)(metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(BuiltIn):
    """Several metrics that are updated together. `get` returns a list of names and a list of values.

    Args:
        metrics: A list of metrics, or of anything that `create` takes. `add` appends another.
        name: The name of the whole. `get` reports those of its members.
        output_names: Which of a module's outputs `update_dict` passes on. The default is all.
        label_names: Which of its labels `update_dict` passes on. The default is all.

    Example:
        >>> import mxnet as mx
        >>> metric = mx.metric.CompositeEvalMetric([mx.metric.Accuracy(), "mae"])
        >>> metric.update(mx.nd.array([0, 1]), mx.nd.array([0, 4]))
        >>> metric.get()
        (['accuracy', 'mae'], [0.5, 1.5])
    """

    def __init__(
        self,
        metrics: Sequence[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names)
        self.metrics += map(create, metrics or ())  # After the reset above, so that they keep what they have seen.

    def add(self, metric: Any) -> None:
        """Add anything that `create` takes."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """Return one of the metrics."""
        if not -len(self.metrics) <= index < len(self.metrics):
            raise ValueError(f"there is no metric {index} among {len(self.metrics)}.")
        return self.metrics[index]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metrics": [each.get_config() for each in self.metrics]}

    def update(self, labels: Any, preds: Any) -> None:
        for each in self.metrics:
            each.update(labels, preds)

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        labels, preds = (
            {name: array for name, array in arrays.items() if names is None or name in names}
            for arrays, names in ((labels, self.label_names), (preds, self.output_names))
        )
        for each in self.metrics:
            each.update_dict(labels, preds)

    def reset(self) -> None:
        for each in self.metrics:
            each.reset()

    def reset_local(self) -> None:
        for each in self.metrics:
            each.reset_local()

    def get(self) -> tuple[Any, Any]:
        return _joined([each.get() for each in self.metrics])

    def get_global(self) -> tuple[Any, Any]:
        return _joined([each.get_global() for each in self.metrics])


@register
class CustomMetric(BuiltIn):
    """The mean of `feval(label, pred)`, which gets NumPy arrays and returns a value, or a sum and a count.

    With `allow_extra_outputs`, predictions beyond the last label are left out.
    """

    def __init__(
        self,
        feval: Callable[[Values, Values], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({name})" if "<" in name else name
        super().__init__(name, output_names, label_names)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric holds a function, so it has no configuration.")

    def update(self, labels: Any, preds: Any) -> None:
        if self._allow_extra_outputs:
            count = min(len(listed(labels)), len(listed(preds)))
            labels, preds = listed(labels)[:count], listed(preds)[:count]
        for label, pred in pairs(labels, preds, copy=True):  # The function may keep or change them.
            result = self._feval(label, pred)
            self._add_to_sums(*(result if isinstance(result, tuple) else (result, 1)))


def np(
    numpy_feval: Callable[[Values, Values], Any], name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    """Make a metric of a function of NumPy labels and predictions."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)


def listed(arrays: Any) -> Any:
    """Put a lone array in a list."""
    return [arrays] if isinstance(arrays, NDArray | numpy.ndarray) else arrays


def values_of(array: Any, copy: bool = False) -> Values:
    """Return an array's values, in a dtype with which NumPy can calculate. Without `copy`, only read them, at once."""
    if isinstance(array, NDArray):
        return array._printable() if copy else array._readable()
    return numpy.asarray(array.asnumpy() if hasattr(array, "asnumpy") else array)


def pairs(labels: Any, preds: Any, copy: bool = False) -> Iterator[tuple[Values, Values]]:
    """Yield each array of labels with its predictions."""
    for label, pred in zip(*check_label_shapes(listed(labels), listed(preds)), strict=True):
        yield values_of(label, copy), values_of(pred, copy)


def classes_for(label: Values, count: int) -> Values:
    """Return the labels as a row of integers, if there is one for each of `count` predictions."""
    if label.size != count:
        raise ValueAssertionError(f"there are {count} predictions, but {label.size} labels, of shape {label.shape}.")
    return label.ravel().astype(numpy.int64)


def _zipped(names: Any, values: Any) -> list[tuple[Any, Any]]:
    return list(zip(*(each if isinstance(each, list) else [each] for each in (names, values)), strict=False))


def _joined(results: Sequence[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    names = [each for name, _ in results for each in ([name] if isinstance(name, str) else name)]
    values = [each for _, value in results for each in (value if numpy.iterable(value) else [value])]
    return names, values
