from dataclasses import replace

import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, positive, uniform

A, B = constant(uniform(3, 5)), constant(uniform(7))
EVERYTHING = {"wd": 0.125, "rescale_grad": 0.75, "clip_gradient": 1}
MULTI = {"lrs": (0.5, 0.25), "wds": (0.125, 0), "rescale_grad": 0.75, "clip_gradient": 1, "num_weights": 2}
A32, B32 = (replace(each, fixed_dtype="float32") for each in (A, B))
MIXED = ("float32", "float16", "bfloat16")
SQUARES = constant(positive(3, 5))


def adagrad(weight, grad, history):
    grad = np.clip(0.75 * grad, -1, 1)
    history += grad**2  # In place, as the operator does.
    return weight - 0.5 * grad / np.sqrt(history + 0.125)


CASES = [
    Case("sgd_update", "defaults", A, A, lr=0.5, dtypes=FLOATS),
    Case("sgd_update", "everything", A, A, lr=0.5, dtypes=FLOATS, **EVERYTHING),
    Case("sgd_mom_update", "everything", A, A, A, lr=0.5, momentum=0.875, dtypes=FLOATS, **EVERYTHING),
    Case("mp_sgd_update", "everything", A, A, A32, lr=0.5, dtypes=MIXED, **EVERYTHING),
    Case("mp_sgd_mom_update", "everything", A, A, A32, A32, lr=0.5, momentum=0.875, dtypes=MIXED, **EVERYTHING),
    Case("multi_sgd_update", "two", A, A, B, B, dtypes=FLOATS, **MULTI),
    Case("multi_sgd_mom_update", "two", A, A, A, B, B, B, momentum=0.875, dtypes=FLOATS, **MULTI),
    Case("multi_mp_sgd_update", "two", A, A, A32, B, B, B32, dtypes=MIXED, **MULTI),
    Case(
        "multi_mp_sgd_mom_update",
        "two",
        *[A, A, A32, A32, B, B, B32, B32],
        momentum=0.875,
        dtypes=MIXED,
        **MULTI,
    ),
    Case("adam_update", "defaults", A, A, A, SQUARES, lr=0.5, dtypes=FLOATS),
    Case(
        "adam_update",
        "everything",
        *[A, A, A, SQUARES],
        lr=0.5,
        beta1=0.5,
        beta2=0.75,
        epsilon=0.125,
        dtypes=FLOATS,
        **EVERYTHING,
    ),
    Case("ftrl_update", "defaults", A, A, A, SQUARES, lr=0.5, dtypes=FLOATS),
    Case("ftrl_update", "everything", A, A, A, SQUARES, lr=0.5, lamda1=0.75, beta=0.5, dtypes=FLOATS, **EVERYTHING),
    Case(
        "_sparse_adagrad_update",
        "everything",
        *[A, A, SQUARES],
        lr=0.5,
        epsilon=0.125,
        rescale_grad=0.75,
        clip_gradient=1,
        dtypes=FLOATS,
        reference=adagrad,
    ),
]

REFUSED = [
    Refusal("_sparse_adagrad_update", "weight decay", A, A, SQUARES, lr=1, wd=0.5, says="no weight decay"),
    Refusal("multi_sgd_update", "an input is missing", A, A, B, says="need 4 inputs", **MULTI),
    Refusal("multi_sgd_update", "a rate is missing", A, A, lrs=(), wds=(0,), says="0 lrs"),
    Refusal("sgd_update", "misfit", A, B, lr=1, says="grad has shape"),
]
