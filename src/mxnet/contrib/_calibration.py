"""Watching a float32 model run, to find the ranges of its values. The names are those of `contrib.quantization`."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from mxnet import ndarray
from mxnet.context import cpu
from mxnet.io import DataBatch
from mxnet.module import Module
from mxnet.ndarray import NDArray
from relight._engine.quantization import Histogram, extremes, smoothed


class _LayerOutputMinMaxCollector:
    """Keeps the extremes of each of the named values in `min_max_dict`."""

    def __init__(self, quantized_dtype: str, include_layer: Collection[str] | None = None, logger: Any = None) -> None:
        self.quantized_dtype, self.include_layer, self.logger = quantized_dtype, include_layer, logger
        self.min_max_dict: dict[str, tuple[float, float]] = {}

    def collect(self, name: bytes, arr: NDArray) -> None:
        """Be a monitor callback."""
        key = name.decode()
        if self.include_layer is None or key in self.include_layer:
            self.min_max_dict[key] = extremes(key, arr.handle, self.min_max_dict.get(key))
            if self.logger:
                self.logger.debug("%s is from %g to %g.", key, *self.min_max_dict[key])


class _LayerHistogramCollector:
    """Keeps a histogram of each of the named values in `hist_dict`."""

    def __init__(self, num_bins: int = 8001, include_layer: Collection[str] | None = None, logger: Any = None) -> None:
        self.num_bins, self.include_layer, self.logger = num_bins, include_layer, logger
        self.hist_dict: dict[str, Histogram] = {}

    def collect(self, name: bytes, arr: NDArray) -> None:
        """Be a monitor callback."""
        key = name.decode()
        if self.include_layer is None or key in self.include_layer:
            self.hist_dict[key] = Histogram.of(key, arr.handle, self.hist_dict.get(key), self.num_bins)
            if self.logger:
                self.logger.debug("Counted the values of %s, of shape %s.", key, arr.shape)


def _collect_layer_statistics(
    mod: Module, data: Iterable[DataBatch], collector: Any, max_num_examples: int | None = None, logger: Any = None
) -> int:
    """Show a collector the values of a module on some batches, and return the number of examples."""
    seen = 0
    for batch in data:
        if [array.shape for array in batch.data] != [tuple(each[1]) for each in mod.data_shapes]:
            mod.forward(batch, is_train=False)  # The module binds anew, and so has another executor to watch.
        mod._exec_group.execs[0].set_monitor_callback(collector.collect, monitor_all=True)
        mod.forward(batch, is_train=False)
        seen += getattr(data, "batch_size", 0) or batch.data[0].shape[0]
        if max_num_examples is not None and seen >= max_num_examples:
            break
    if not seen:
        raise ValueError("calib_data gave no batches. If it has been read before, reset it.")
    if logger:
        logger.info("Calibrated on %d examples.", seen)
    return seen


def _is_unsigned(low: float, quantized_dtype: str) -> bool:
    return low >= 0 and quantized_dtype != "int8"


def _get_optimal_threshold(hist_data: Any, quantized_dtype: str, num_quantized_bins: int = 255) -> tuple[Any, ...]:
    """Return a histogram's extremes, the magnitude at which to clip it, and the divergence that this leaves."""
    counts, edges, low, high, _ = hist_data
    levels = 2 * num_quantized_bins + 1 if _is_unsigned(low, quantized_dtype) else num_quantized_bins
    counts, edges = (ndarray.array(each, ctx=cpu(), dtype="float32") for each in (counts, edges))
    found = ndarray.contrib.calibrate_entropy(counts, edges, num_quantized_bins=levels)
    return low, high, *[each.asscalar() for each in found]


def _get_optimal_thresholds(
    hist_dict: Mapping[str, Any], quantized_dtype: str, num_quantized_bins: int = 255, logger: Any = None
) -> dict[str, tuple[float, float]]:
    """Return the range that entropy calibration chooses for each histogram."""
    ranges = {}
    for name, histogram in hist_dict.items():
        low, _, reach, divergence = _get_optimal_threshold(histogram, quantized_dtype, num_quantized_bins)
        ranges[name] = (0.0 if _is_unsigned(low, quantized_dtype) else -reach), reach
        if logger:
            logger.debug("%s is clipped at %g, with a divergence of %g.", name, reach, divergence)
    return ranges


def _smooth_distribution(p: Any, eps: float = 1e-4) -> Any:
    """Give each empty bin `eps`, which the others pay in equal parts."""
    if (found := smoothed(np.asarray(p), eps)) is None:
        raise ValueError("the distribution has too few bins that are not empty.")
    return found
