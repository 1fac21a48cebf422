"""A short run of every optimizer. Under real MXNet, this module records where each run ends, and its state files:

python -m tests.frontend.optimizer_runs
"""

import json
from pathlib import Path

import numpy as np

import mxnet as mx

RECORDED = Path(__file__).with_suffix(".npz")
COMMON = {"learning_rate": 0.125, "wd": 0.25, "rescale_grad": 0.5, "clip_gradient": 0.75}
NAMES = {0: "fc_weight", 1: "bn_gamma"}
#: Each optimizer's name and settings. Those that are left out have their defaults.
RUNS = [
    *([name, {}] for name in "adadelta adagrad adam adamax dcasgd ftml ftrl lamb lars nadam rmsprop signum".split()),
    *([name, COMMON] for name in "adadelta adagrad adam adamax dcasgd ftml ftrl nadam nag rmsprop signum".split()),
    *([name, {**COMMON, "momentum": 0.75}] for name in ("sgd", "ccsgd", "nag", "lbsgd")),
    ["signum", {**COMMON, "momentum": 0}],
    ["signum", {**COMMON, "wd_lh": 0.5}],
    ["rmsprop", {**COMMON, "centered": True, "clip_weights": 1}],
    ["lamb", {**COMMON, "lower_bound": 3, "upper_bound": 3.5, "bias_correction": False}],
    ["lars", {**COMMON, "momentum": 0.75, "eta": 0.5, "lr_scheduler": 0.5}],
    ["lbsgd", {**COMMON, "batch_scale": 2, "warmup_strategy": "lars", "lr_scheduler": 0.5}],
    ["lbsgd", {**COMMON, "batch_scale": 2, "warmup_strategy": "sqrt", "updates_per_epoch": 1, "warmup_epochs": 5}],
    ["groupadagrad", {**COMMON, "wd": 0}],
    *([name, {**COMMON, "multi_precision": True}] for name in ("adam", "lamb", "lars", "lbsgd", "nag", "rmsprop")),
]
STEPS, SAVED_AFTER = 6, 3


def start(name, settings):
    settings = dict(settings)
    if "lr_scheduler" in settings:
        settings["lr_scheduler"] = mx.lr_scheduler.FactorScheduler(2, settings["lr_scheduler"], base_lr=0.125)
    dtype = "float16" if settings.get("multi_precision") else "float32"
    weights = [mx.nd.array(values, dtype=dtype) for values in np.random.RandomState(0).randn(2, 2, 3)]
    return mx.optimizer.get_updater(mx.optimizer.create(name, param_idx2name=NAMES, **settings)), weights


def advance(updater, weights, steps):
    for step in steps:
        grads = [
            mx.nd.array(values, dtype=weights[0].dtype) for values in np.random.RandomState(step + 1).randn(2, 2, 3)
        ]
        updater([0, 1], grads, weights)
    return np.stack([weight.asnumpy() for weight in weights])


def label(name, settings):
    return f"{name} {json.dumps(settings, sort_keys=True)}"


if __name__ == "__main__":
    files, weights_of = {}, {}
    for run in RUNS:
        updater, weights = start(*run)
        halfway = advance(updater, weights, range(SAVED_AFTER))
        files[label(*run)] = updater.get_states(dump_optimizer=True)
        weights_of[label(*run)] = [halfway, advance(updater, weights, range(SAVED_AFTER, STEPS))]
    np.savez_compressed(
        RECORDED,
        labels=list(files),
        weights=np.array(list(weights_of.values()), "float32"),
        files=np.frombuffer(b"".join(files.values()), "uint8"),
        ends=np.cumsum([len(file) for file in files.values()]),
    )
