import json
import math

import numpy as np
import pytest

from mxnet import metric, nd

LABELS = np.array([1, 0, 1, 1, 0, 0])
CHANCES = np.array([0.9, 0.6, 0.3, 0.8, 0.7, 0.1])  # Of class 1: 2 hits, 2 false alarms, 1 miss.
SCORES = np.stack([1 - CHANCES, CHANCES], 1)
LOG_LOSS = -np.log(SCORES[range(6), LABELS])
ERRORS = CHANCES - LABELS

CASES = [
    ("acc", {}, SCORES, 0.5),
    ("acc", {}, CHANCES.round(), 0.5),
    ("acc", {"axis": 0}, SCORES.T, 0.5),
    ("top_k_acc", {"top_k": 2}, np.c_[SCORES, [0.5] * 6], 0.5),
    ("top_k_acc", {"top_k": 3}, SCORES, 1),
    ("f1", {}, SCORES, 4 / 7),
    ("mcc", {"average": "micro"}, SCORES[[0, 5, 2, 3, 4, 5]], 1 / 3),
    ("pcc", {}, np.array([1, 0, 1, 2, 0, 0]), 15 / math.sqrt(22 * 18)),
    ("perplexity", {"ignore_label": None}, SCORES.reshape(2, 3, 2), np.exp(LOG_LOSS.mean())),
    ("perplexity", {"ignore_label": 0, "axis": 0}, SCORES.T, np.exp(LOG_LOSS[LABELS == 1].mean())),
    ("ce", {}, SCORES, LOG_LOSS.mean()),
    ("nll_loss", {}, SCORES, LOG_LOSS.mean()),
    ("mae", {}, CHANCES[:, None], abs(ERRORS).mean()),
    ("mae", {}, SCORES, abs(SCORES - LABELS[:, None]).mean()),
    ("mse", {}, CHANCES[:, None, None], np.square(ERRORS).mean()),
    ("rmse", {}, CHANCES, np.sqrt(np.square(ERRORS).mean())),
    ("pearsonr", {}, CHANCES, np.corrcoef(LABELS, CHANCES)[0, 1]),
    *((name, {}, CHANCES, CHANCES.mean()) for name in ["loss", "torch", "caffe"]),
]


def fed(measure, labels, preds):
    measure.update([nd.array(labels)], [nd.array(preds)])
    return measure


@pytest.mark.parametrize(("name", "settings", "preds", "value"), CASES)
def test_values_survive_json_and_local_resets(name, settings, preds, value):
    original = metric.create(name, **settings)
    measure = metric.create(json.dumps(original.get_config()))
    assert measure.name == original.name
    assert math.isnan(measure.get()[1])
    result = fed(measure, LABELS, preds).get()[1]
    assert type(result) is float
    assert result == pytest.approx(value, rel=1e-5)
    measure.reset_local()
    assert math.isnan(measure.get()[1])
    assert measure.get_global_name_value() == [(measure.name, result)]
    measure.reset()
    assert math.isnan(measure.get_global()[1])


@pytest.mark.parametrize(("name", "preds"), [("f1", SCORES), ("mcc", SCORES), ("pearsonr", CHANCES + 1000)])
def test_micro_pools_batches_and_macro_averages_them(name, preds):
    parts = [slice(0, 2), slice(2, 6), slice(0, 6)]
    first, second, whole = (fed(metric.create(name), LABELS[part], preds[part]).get()[1] for part in parts)
    for average, expected in ("macro", (first + second) / 2), ("micro", whole):
        measure = fed(metric.create(name, average=average), LABELS[:2], preds[:2])
        measure.reset_local()
        fed(measure, LABELS[2:], preds[2:])
        assert (measure.get()[1], measure.get_global()[1]) == pytest.approx((second, expected))


def test_f1_offers_its_counts_and_takes_a_column_of_labels():
    counts = fed(metric.F1(average="micro"), LABELS[:, None], SCORES).metrics
    assert (counts.precision, counts.recall, counts.true_negatives) == (0.5, 2 / 3, 1)


def test_sums_do_not_overflow_float16():
    loss = metric.Loss()
    loss.update(None, nd.full(100, 1000, dtype="float16"))
    assert loss.get() == ("loss", 1000)


def test_composites_functions_and_names():
    def misses(label, pred):
        return np.float32((pred.argmax(1) != label).sum()), 2

    both = metric.create(["acc", misses, lambda label, pred: 7], output_names=["scores"])
    both.update_dict({"label": nd.array(LABELS)}, {"other": nd.ones(1), "scores": nd.array(SCORES)})
    assert both.get() == (["accuracy", "misses", "custom(<lambda>)"], [0.5, 1.5, 7])
    extra = metric.np(misses, allow_extra_outputs=True)
    extra.update(nd.array(LABELS), [nd.array(SCORES), nd.ones(1)])
    assert str(extra) == "EvalMetric: {'misses': 1.5}"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: metric.Accuracy().update([nd.ones(2)], [nd.ones(2)] * 2), "length 1"),
        (lambda: fed(metric.Accuracy(), LABELS[:1], SCORES), "6 predictions, but 1 labels"),
        (lambda: fed(metric.F1(), range(6), SCORES), "two classes"),
        (lambda: fed(metric.PCC(), -LABELS, SCORES), "negative"),
        (lambda: fed(metric.PearsonCorrelation(), LABELS, SCORES), "shape"),
        (lambda: metric.TopKAccuracy(1), "use Accuracy"),
        (lambda: metric.CompositeEvalMetric().get_metric(0), "no metric 0"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_the_steps_of_a_pooled_correlation():
    pearson = metric.PearsonCorrelation(average="micro")
    first = pearson.update_variance(CHANCES[:2], 0, 0, 0)
    assert pearson.update_variance(CHANCES[2:], *first) == pytest.approx((6, CHANCES.mean(), CHANCES.var() * 6))
    pearson.update([nd.array(CHANCES)], [nd.array(CHANCES)])
    pearson.reset_micro()
    pearson.update([nd.array(LABELS)], [nd.array(CHANCES)])
    expected = np.corrcoef(LABELS, CHANCES)[0, 1]
    assert pearson.get()[1] == pytest.approx(expected)
    pearson.update_cov(LABELS, CHANCES)
    assert pearson.get()[1] == pytest.approx(2 * expected)


def test_the_module_has_the_name_that_gluonts_imports_from_it():
    assert metric.ndarray is nd
