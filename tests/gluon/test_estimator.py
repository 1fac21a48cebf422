import os

import numpy as np
import pytest

import mxnet as mx
from mxnet import gluon
from mxnet.gluon.contrib import estimator as est
from tests.helpers import check

X = np.random.RandomState(0).randn(11, 3).astype("float32")
Y = X @ [[1], [-2], [3]] * np.float32(1)


def loader():
    return gluon.data.DataLoader(gluon.data.ArrayDataset(X, Y.astype("float32")), batch_size=4)


def estimator(context=None, rate=0.1, **settings):
    net = gluon.nn.Dense(1, use_bias=False, in_units=3, prefix="net_")
    net.initialize(mx.init.Zero(), ctx=context)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": rate, "momentum": 0.5})
    return est.Estimator(net, gluon.loss.L2Loss(), trainer=trainer, context=context, **settings)


def check_trained(model, steps):
    weight = velocity = np.zeros((3, 1))
    for step in range(steps):
        x, y = (array[step % 3 * 4 :][:4] for array in (X, Y))
        velocity = 0.5 * velocity - 0.1 * x.T @ (x @ weight - y) / len(x)
        weight = weight + velocity
    check(model.net.weight.list_data()[-1], weight.T, tol=1e-4)


@pytest.mark.parametrize("context", [None, [mx.cpu(0), mx.cpu(1)]])
@pytest.mark.parametrize(("length", "steps"), [({"epochs": 2}, 6), ({"batches": 4}, 4)])
def test_fit_follows_the_mathematics_and_validates(context, length, steps, capsys):
    model = estimator(context)
    model.fit(loader(), loader(), **length)
    check_trained(model, steps)
    loss = np.mean((X @ model.net.weight.list_data()[0].asnumpy().T - Y) ** 2) / 2
    assert model.val_metrics[0].get() == ("validation l2loss", pytest.approx(loss, rel=1e-4))
    assert f"validation l2loss: {loss:.3f}"[:-1] in capsys.readouterr().out


def test_handlers_hear_of_events_in_order_of_priority():
    class Noting(est.TrainBegin, est.BatchEnd, est.EpochEnd):
        def __init__(self, priority):
            self.priority = priority

        def batch_end(self, estimator, **results):
            heard.append((self.priority, estimator.train_metrics[0].num_inst))
            return self.priority < 0

        def epoch_end(self, estimator):
            return True

    heard, handlers = [], [Noting(5), Noting(-1500)]
    estimator().fit(loader(), epochs=9, event_handlers=handlers)
    assert heard == [(-1500, 0), (5, 4)]
    assert len(handlers) == 2


def test_a_batch_processor_replaces_the_step():
    class Twice(est.BatchProcessor):
        def fit_batch(self, estimator, train_batch, batch_axis=0):
            super().fit_batch(estimator, train_batch)
            return super().fit_batch(estimator, train_batch)

    model = estimator(batch_processor=Twice(), rate=0.05)
    model.net.weight.grad_req = "add"
    model.fit(loader(), batches=1)
    check_trained(model, 1)


@pytest.mark.parametrize(
    ("unit", "periods", "steps", "last"),
    [("epochs", {}, 18, "epoch5batch18"), ("batches", {"epoch_period": None, "batch_period": 1}, 6, "epoch1batch5")],
)
def test_a_run_resumes(unit, periods, steps, last, tmp_path):
    for length in 3, 6:
        model = estimator()
        saver = est.CheckpointHandler(tmp_path, "epoch.best", resume_from_checkpoint=True, **periods)
        model.fit(loader(), event_handlers=saver, **{unit: length})
    check_trained(model, steps)
    assert {f"epoch.best-{last}.params", "epoch.best-symbol.json"} < set(os.listdir(tmp_path))
    with pytest.raises(ValueError, match="already trained"):
        model.fit(loader(), event_handlers=saver, **{unit: 6})


def test_only_old_checkpoints_are_deleted_and_the_best_is_kept(tmp_path):
    (bystander := tmp_path / "model-epoch0batch30.notes").touch()
    model = estimator()
    saver = est.CheckpointHandler(tmp_path, monitor=model.val_metrics[0], save_best=True, max_checkpoints=1)
    model.fit(loader(), loader(), epochs=2, event_handlers=[saver])
    assert bystander.exists()
    assert sorted(path.stem for path in tmp_path.glob("*.params")) == ["model-best", "model-epoch1batch6"]
    assert saver.best == model.val_metrics[0].get()[1]  # The loss has fallen, and lower is better.


@pytest.mark.parametrize(
    ("settings", "epochs"),
    [({}, 4), ({"mode": "max"}, 2), ({"mode": "max", "patience": 2}, 3), ({"min_delta": 99}, 2), ({"baseline": 0}, 1)],
)
def test_early_stopping(settings, epochs):
    model = estimator(rate=0.02)
    stopper = est.EarlyStoppingHandler(model.train_metrics[0], **settings)
    model.fit(loader(), epochs=4, event_handlers=[stopper])
    assert stopper.current_epoch == epochs


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (lambda: {"train_data": [(X, Y)], "epochs": 1}, "DataLoader"),
        (lambda: {"train_data": loader()}, "epochs or batches"),
        (lambda: {"train_data": loader(), "epochs": -1}, "positive"),
        (lambda: {"train_data": gluon.data.DataLoader([], batch_size=1), "batches": 1}, "no batches"),
        (
            lambda: {"train_data": loader(), "epochs": 1, "event_handlers": est.LoggingHandler(1, mx.metric.MAE())},
            "mae",
        ),
    ],
)
def test_mistakes_are_named(arguments, says):
    with pytest.raises(ValueError, match=says):
        estimator().fit(**arguments())
