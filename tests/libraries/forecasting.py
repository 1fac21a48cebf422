"""Small data sets and estimators for GluonTS, and a summary of forecasts that does not depend on the random stream."""

import inspect

import numpy as np
from gluonts import mx as ts
from gluonts.dataset.common import ListDataset
from gluonts.model.forecast import SampleForecast
from gluonts.mx import distribution
from gluonts.mx.model.canonical._estimator import MLPForecasterEstimator
from gluonts.mx.trainer.callback import Callback

from mxnet import nd
from tests.libraries.scenarios import Seeded, noise

HORIZON, LENGTH, SAMPLES = 3, 40, 2000
SERIES = 3 + np.sin(np.arange(LENGTH) + np.arange(2)[:, None]) + 0.1 * noise(2, LENGTH)
SUMS = np.array([[1, 1], [1, 0], [0, 1]])


def univariate(series=SERIES):
    return ListDataset(
        [{"start": "2021-03-01", "target": x, "feat_static_cat": [i]} for i, x in enumerate(series)], "D"
    )


def multivariate():
    return ListDataset([{"start": "2021-03-01", "target": SUMS @ SERIES}], "D", one_dim_target=False)


def counts():
    return univariate(np.maximum(0, np.round(2 * SERIES - 6)))


DAILY = {"freq": "D", "prediction_length": HORIZON, "context_length": 5}
CELLS = {"num_layers": 2, "num_cells": 4, "dropout_rate": 0.0, "batch_size": 4}
DEEPAR = {**DAILY, **CELLS, "lags_seq": [1, 2, 7]}
CATEGORIES = {"cardinality": [2], "embedding_dimension": 2}
BEATS = {"freq": "D", "prediction_length": HORIZON, "num_stacks": 3, "widths": [8], "num_block_layers": [2]}

#: Each estimator's class, its settings and its data.
ESTIMATORS = {
    "CanonicalRNN": (ts.CanonicalRNNEstimator, {**DAILY, **CATEGORIES, "num_cells": 4}, univariate),
    "DeepAR": (ts.DeepAREstimator, {**DEEPAR, "use_feat_static_cat": True, "cardinality": [2]}, univariate),
    "DeepAR-counts": (
        ts.DeepAREstimator,
        {**DEEPAR, "cell_type": "gru", "distr_output": distribution.NegativeBinomialOutput(), "alpha": 1, "beta": 1},
        counts,
    ),
    "DeepFactor": (ts.DeepFactorEstimator, {**DAILY, **CATEGORIES, "num_hidden_global": 4}, univariate),
    "DeepRenewal": (ts.DeepRenewalProcessEstimator, {"prediction_length": 3, "context_length": 5, **CELLS}, counts),
    "DeepState": (
        ts.DeepStateEstimator,
        {"freq": "D", "prediction_length": HORIZON, "past_length": 5, "cardinality": [2], "add_trend": True, **CELLS},
        univariate,
    ),
    "DeepVAR": (ts.DeepVAREstimator, {**DEEPAR, "target_dim": 3, "rank": 2}, multivariate),
    "DeepVAR-copula": (
        ts.DeepVAREstimator,
        {**DEEPAR, "target_dim": 3, "rank": 2, "use_marginal_transformation": True, "conditioning_length": 20},
        multivariate,
    ),
    "DeepVARHierarchical": (
        ts.DeepVARHierarchicalEstimator,
        {**DEEPAR, "S": SUMS, "likelihood_weight": 1.0, "CRPS_weight": 0.0, "coherent_train_samples": False},
        multivariate,
    ),
    "GaussianProcess": (ts.GaussianProcessEstimator, {**DAILY, "cardinality": 2, "batch_size": 4}, univariate),
    "GPVAR": (ts.GPVAREstimator, {**DEEPAR, "target_dim": 3}, multivariate),
    "LSTNet": (
        ts.LSTNetEstimator,
        {"prediction_length": HORIZON, "context_length": 10, "num_series": 3, "skip_size": 2, "ar_window": 3}
        | {"channels": 4, "kernel_size": 3, "dropout_rate": 0.0, "rnn_num_cells": 4, "rnn_num_layers": 1},
        multivariate,
    ),
    "MLPForecaster": (MLPForecasterEstimator, {**DAILY, **CATEGORIES, "hidden_dim_sequence": [4]}, univariate),
    "MQCNN": (ts.MQCNNEstimator, {**DAILY, "channels_seq": [4] * 3, "batch_size": 4}, univariate),
    "MQRNN": (ts.MQRNNEstimator, {**DAILY, "batch_size": 4}, univariate),
    "NBEATS": (ts.NBEATSEstimator, {**BEATS, "loss_function": "MASE"}, univariate),
    "NBEATS-interpretable": (ts.NBEATSEstimator, {**BEATS, "stack_types": ["G", "T", "S"]}, univariate),
    "SimpleFeedForward": (
        ts.SimpleFeedForwardEstimator,
        {"prediction_length": HORIZON, "num_hidden_dimensions": [4, 4], "batch_normalization": True},
        univariate,
    ),
    "TemporalFusionTransformer": (
        ts.TemporalFusionTransformerEstimator,
        {**DAILY, "hidden_dim": 4, "num_heads": 2, "dropout_rate": 0.0, "batch_size": 4},
        univariate,
    ),
    "Transformer": (
        ts.TransformerEstimator,
        {**DAILY, "model_dim": 4, "num_heads": 2, "dropout_rate": 0.0, "lags_seq": [1, 2], "batch_size": 4},
        univariate,
    ),
    "WaveNet": (
        ts.WaveNetEstimator,
        {"freq": "D", "prediction_length": HORIZON, "cardinality": [2], "num_bins": 32, "n_residue": 4, "n_skip": 4}
        | {"dilation_depth": 2, "batch_size": 4},
        univariate,
    ),
}


def reseed(net):
    """Give a network that has been called the weights that it gets on real MXNet too."""
    for seed, parameter in enumerate(net.collect_params().values(), 1):
        if parameter.grad_req != "null" and parameter._data:
            Seeded(seed, 0.5)(parameter.name, values := nd.zeros(parameter.shape, dtype=parameter.dtype))
            nd.broadcast_like(values, values, out=parameter.data())  # `set_data` fails on what oneDNN has reordered.


class Reseeding(Callback):
    def on_network_initializing_end(self, training_network):
        reseed(training_network)


def estimator(name, callbacks=(), **training):
    """Return an estimator whose training starts from seeded weights, and its data."""
    kind, settings, data = ESTIMATORS[name]
    if "num_parallel_samples" in inspect.signature(kind).parameters:
        settings = {**settings, "num_parallel_samples": SAMPLES}
    training = {"epochs": 1, "num_batches_per_epoch": 2, "callbacks": [Reseeding(), *callbacks], **training}
    return kind(trainer=ts.Trainer(**training), **settings), data()


def summary(predictor, data):
    """Return what is compared of the forecasts, and a tolerance that suits it."""
    forecasts = list(predictor.predict(data))
    if not isinstance(forecasts[0], SampleForecast):
        return np.array([[each.quantile(q) for q in (0.1, 0.5, 0.9)] for each in forecasts]), 5e-3
    samples = np.array([each.samples for each in forecasts])
    if not np.ptp(samples, axis=1).any():
        return samples[:, 0], 5e-3
    squashed = np.tanh(samples / 4)  # A bounded function's moments settle quickly, even for a heavy tail.
    return 1 + np.array([squashed.mean(1), squashed.std(1)]), 0.04
