"""GluonTS's estimators: their losses and gradients, training, saving and forecasting."""

import lzma
import pickle
import zipfile

import numpy as np
import pytest
from gluonts import mx as ts
from gluonts.evaluation import Evaluator, make_evaluation_predictions
from gluonts.model.predictor import Predictor
from gluonts.mx.model.tpp.deeptpp._network import DeepTPPPredictionNetwork
from gluonts.mx.trainer import callback, learning_rate_scheduler, model_averaging, model_iteration_averaging

from mxnet import nd
from tests.libraries import forecasting, recordings
from tests.libraries.forecasting import ESTIMATORS, estimator, reseed, summary
from tests.libraries.scenarios import check_training, noise

# What GluonTS cannot do on MXNet either.
IMPERATIVE = {"NBEATS-interpretable"}  # It keeps arrays from an imperative call, so it cannot change modes.
NOT_SAVED = {"DeepVAR-copula", "MLPForecaster"}
QUANTILES = {"MQCNN", "MQRNN", "TemporalFusionTransformer"}
NO_SYMBOL_BLOCK = {*IMPERATIVE, *NOT_SAVED, *QUANTILES, "DeepRenewal", "DeepState", "DeepVARHierarchical"}


def first_batch(model, data):
    return list(next(iter(model.create_training_data_loader(model.create_transformation().apply(data)))).values())


def training_network(model, batch):
    net = model.create_training_network()
    net.initialize()
    net(*batch)
    reseed(net)
    return net


def total_loss(outputs):
    return (outputs[0] if isinstance(outputs, list | tuple) else outputs).sum()


def saved_and_loaded(predictor, folder):
    folder.mkdir()
    predictor.serialize(folder)
    return Predictor.deserialize(folder)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_loss_and_gradients(name, expect):
    model, data = estimator(name)
    batch = first_batch(model, data)
    net = training_network(model, batch)
    if name in IMPERATIVE:
        net.hybridize = lambda active: None
    check_training(expect, net, *batch, loss=total_loss, gradient_tol=1e-3)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_training_saving_and_forecasting(name, expect, tmp_path):
    history = callback.TrainingHistory()
    model, data = estimator(name, [history], hybridize=name not in IMPERATIVE)
    predictor = model.train(data)
    expect("loss", history.loss_history, 1e-3)
    expect("forecast", *summary(predictor, data))
    if name not in NOT_SAVED:
        expect("forecast", *summary(saved_and_loaded(predictor, tmp_path / "blocks"), data))
    if name not in NO_SYMBOL_BLOCK:
        frozen = predictor.as_symbol_block_predictor(dataset=data)
        expect("forecast", *summary(saved_and_loaded(frozen, tmp_path / "graph"), data))


@pytest.mark.parametrize("kind", ["blocks", "graph"])
@pytest.mark.parametrize("name", ["DeepAR", "NBEATS"])
def test_a_predictor_that_mxnet_saved_forecasts_the_same(name, kind, expect, tmp_path, request):
    model, data = estimator(name)
    archive = recordings.FOLDER / f"gluonts-{name}-{kind}.zip"
    if request.config.getoption("record"):
        predictor = model.train(data)
        (predictor if kind == "blocks" else predictor.as_symbol_block_predictor(dataset=data)).serialize(tmp_path)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_LZMA) as files:
            for path in tmp_path.iterdir():
                files.write(path, path.name)
    with zipfile.ZipFile(archive) as files:
        files.extractall(tmp_path)
    expect("forecast", *summary(Predictor.deserialize(tmp_path), data))


@pytest.mark.parametrize("name", ["DeepAR", "MQCNN", "NBEATS", "Transformer", "WaveNet"])
def test_a_predictor_that_mxnet_pickled_forecasts_the_same(name, expect, request):
    model, data = estimator(name, hybridize=False)
    path = recordings.FOLDER / f"gluonts-{name}.pkl.xz"
    if request.config.getoption("record"):
        path.write_bytes(lzma.compress(pickle.dumps(model.train(data))))
    predictor = pickle.loads(lzma.decompress(path.read_bytes()))
    expect("forecast", *summary(predictor, data))
    expect("forecast", *summary(pickle.loads(pickle.dumps(predictor)), data))


def test_evaluation(expect):
    model, data = estimator("MQCNN", hybridize=False)
    forecasts, truths = make_evaluation_predictions(data, model.train(data, validation_data=data))
    scores, _ = Evaluator(num_workers=0)(truths, forecasts)
    expect("scores", [scores[name] for name in ("MASE", "ND", "RMSE", "mean_wQuantileLoss")], 1e-3)


CALLBACKS = {
    "best mean": lambda: model_averaging.ModelAveraging(model_averaging.SelectNBestMean(num_models=3)),
    "best softmax": lambda: model_averaging.ModelAveraging(model_averaging.SelectNBestSoftmax(num_models=3)),
    "NTA": lambda: model_iteration_averaging.ModelIterationAveraging(model_iteration_averaging.NTA(4, n=1)),
    "suffix": lambda: model_iteration_averaging.ModelIterationAveraging(model_iteration_averaging.Alpha_Suffix(4)),
    "rate reduction": lambda: learning_rate_scheduler.LearningRateReduction("max", patience=0, base_lr=0.02),
    "warm start": lambda: callback.WarmStart(estimator("MQRNN")[0].train(forecasting.univariate())),
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_callbacks(name, expect):
    history = callback.TrainingHistory()
    settings = {"epochs": 4, "learning_rate": 0.01, "add_default_callbacks": False}
    model, data = estimator("MQRNN", [CALLBACKS[name](), history], **settings)
    predictor = model.train(data, validation_data=data)
    expect("losses", [history.loss_history, history.validation_loss_history], 2e-3)
    expect("forecast", *summary(predictor, data))


@pytest.mark.parametrize("cell", ["ZoneoutCell", "RNNZoneoutCell", "VariationalDropoutCell", "VariationalZoneoutCell"])
def test_deepar_learns_with_each_kind_of_dropout(cell):
    history = callback.TrainingHistory()
    trainer = ts.Trainer(epochs=3, num_batches_per_epoch=8, learning_rate=0.03, callbacks=[history])
    settings = forecasting.DEEPAR | {"dropout_rate": 0.1, "dropoutcell_type": cell}
    ts.DeepAREstimator(trainer=trainer, **settings).train(forecasting.univariate())
    assert history.loss_history[-1] < history.loss_history[0] - 0.3


def test_an_ensemble(expect, tmp_path):
    trainer = ts.Trainer(epochs=1, num_batches_per_epoch=2, callbacks=[forecasting.Reseeding()])
    members = {"meta_context_length": [6], "meta_loss_function": ["sMAPE", "MAPE"], "meta_bagging_size": 1}
    data = forecasting.univariate()
    predictor = ts.NBEATSEnsembleEstimator(trainer=trainer, **members, **forecasting.BEATS).train(data)
    expect("forecast", [each.mean for each in saved_and_loaded(predictor, tmp_path / "all").predict(data)], 5e-3)


def test_point_processes(expect):
    """`DeepTPPEstimator` cannot make its own batches, on MXNet either, so its networks are called directly."""
    events = nd.array(np.stack([np.abs(noise(2, 6)) / 4 + 0.1, np.arange(12).reshape(2, 6) % 3], 2)), nd.array([6, 4])
    model = ts.DeepTPPEstimator(4, 4, num_marks=3)
    net = training_network(model, events)
    net.hybridize = lambda active: None
    check_training(expect, net, *events, loss=total_loss)
    sampler = DeepTPPPredictionNetwork(
        2, num_marks=3, interval_length=4, num_parallel_samples=1000, params=net.collect_params()
    )
    expect("events", sampler(*events)[1].mean(0), 0.15)
