from dataclasses import replace

import numpy as np

from tests.operators.table import FLOATS, Case, Refusal, constant, index, positive, uniform

A, B = constant(uniform(3, 5)), constant(uniform(7))
EVERYTHING = {"wd": 0.125, "rescale_grad": 0.75, "clip_gradient": 1}
MULTI = {"lrs": (0.5, 0.25), "wds": (0.125, 0), "rescale_grad": 0.75, "clip_gradient": 1, "num_weights": 2}
A32, B32 = (replace(each, fixed_dtype="float32") for each in (A, B))
MIXED = ("float32", "float16", "bfloat16")
SQUARES = constant(positive(3, 5))
B_SQUARES = constant(positive(7))
SQUARES32, B_SQUARES32 = (replace(each, fixed_dtype="float32") for each in (SQUARES, B_SQUARES))
SEVEN = constant([1.5, -0.375, 0.75, 2, -1.125, 0.25, -0.5])  # For a weight that must equal its float32 copy.
LARGE_SQUARES = constant(uniform(3, 5, low=4, high=8))  # Above the square of any mean.
MOMENTS = {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.125}
RATES = index([0.5, 0.25, 1]), index([0.125, 0, 0.25])
PRELOADED = {"rescale_grad": 0.75, "clip_gradient": 1, "num_weights": 3, "dtypes": MIXED}
ADAMW = {"lr": 0.5, "eta": 0.75, "wd": 0.125, **MOMENTS}
MULTI_ADAMW = {"lrs": (0.5, 1), "wds": (0.125, 0), "etas": (0.75, 1), "clip_gradient": 1, "num_weights": 2, **MOMENTS}
LAMB = {"t": 3, **MOMENTS, **EVERYTHING}
MULTI_LAMB = {"learning_rates": (0.5, 1), "wds": (0.125, 0), "step_count": (1, 3), "num_tensors": 2, **MOMENTS}
RMS = {"lr": 0.5, "gamma1": 0.75, "epsilon": 0.125, "clip_weights": 1.5, "dtypes": FLOATS, **EVERYTHING}


def adagrad(weight, grad, history):
    grad = np.clip(0.75 * grad, -1, 1)
    history += grad**2  # In place, as the operator does.
    return weight - 0.5 * grad / np.sqrt(history + 0.125)


def group_adagrad(weight, grad, history):
    grad = np.clip(0.75 * grad, -1, 1)
    history += (grad**2).mean(axis=1, keepdims=True)
    return weight - 0.5 * grad / np.sqrt(history + 0.125)


def mp_lamb_direction(weight, grad, mean, var, weight32):
    grad = np.clip(0.75 * grad, -1, 1)
    mean += (grad - mean) / 2
    var += (grad**2 - var) / 4
    return mean / (1 - 0.5**3) / (np.sqrt(var / (1 - 0.75**3)) + 0.125) + 0.125 * weight32


def mp_lamb_move(weight, g, r1, r2, weight32):
    weight32 -= 0.5 * r1 / r2 * g
    return weight32


def ftml_at_rest(weight, grad, d, v, z):
    v += (grad**2 - v) / 4
    return weight


def reset(*arrays):
    for array in arrays:
        array[...] = 0
    return np.zeros(1)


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
    Case(
        "_contrib_group_adagrad_update",
        "everything",
        A,
        A,
        constant(positive(3, 1)),
        lr=0.5,
        epsilon=0.125,
        rescale_grad=0.75,
        clip_gradient=1,
        dtypes=FLOATS,
        reference=group_adagrad,
    ),
    Case("preloaded_multi_sgd_update", "three", *[A, A, B, B, A, A], *RATES, **PRELOADED),
    Case("preloaded_multi_sgd_mom_update", "three", *[A] * 3, *[B] * 6, *RATES, momentum=0.875, **PRELOADED),
    Case("preloaded_multi_mp_sgd_update", "three", A, A, A32, *[B, B, B32] * 2, *RATES, **PRELOADED),
    Case("preloaded_multi_mp_sgd_mom_update", "three", *[B, B, B32, B32] * 3, *RATES, momentum=0.5, **PRELOADED),
    # MXNet's plain form decays `mom` as its others do only if `out` is the weight.
    Case("nag_mom_update", "no decay", A, A, A, lr=0.5, momentum=0.875, dtypes=FLOATS, **{**EVERYTHING, "wd": 0}),
    Case("mp_nag_mom_update", "everything", A, A, A32, A32, lr=0.5, momentum=0.875, dtypes=MIXED, **EVERYTHING),
    Case("signsgd_update", "everything", A, A, lr=0.5, dtypes=FLOATS, **EVERYTHING),
    Case("signum_update", "everything", A, A, A, lr=0.5, momentum=0.75, wd_lh=0.25, dtypes=FLOATS, **EVERYTHING),
    Case("rmsprop_update", "defaults", A, A, SQUARES, lr=0.5, dtypes=FLOATS),
    Case("rmsprop_update", "everything", A, A, SQUARES, **RMS),
    Case("rmspropalex_update", "defaults", A, A, LARGE_SQUARES, A, A, lr=0.5, dtypes=FLOATS),
    Case("rmspropalex_update", "everything", A, A, LARGE_SQUARES, A, A, gamma2=0.5, **RMS),
    Case("ftml_update", "defaults", A, A, SQUARES, SQUARES, A, lr=0.5, t=900, dtypes=MIXED),
    Case(
        "ftml_update",
        "everything",
        A,
        A,
        SQUARES,
        SQUARES,
        A,
        lr=0.5,
        t=2,
        wd=0.125,
        rescale_grad=0.75,
        clip_grad=1,
        dtypes=FLOATS,
        **MOMENTS,
    ),
    Case(
        "ftml_update", "no rate", A, A, SQUARES, SQUARES, A, lr=0, t=1, dtypes=FLOATS, reference=ftml_at_rest, **MOMENTS
    ),
    # With another scale, MXNet's plain form would overwrite the gradient.
    Case("_adamw_update", "unscaled", A, A, A, SQUARES, index([1]), dtypes=FLOATS, **ADAMW),
    Case(
        "_adamw_update", "skipped", A, A, A, SQUARES, index([np.inf]), dtypes=FLOATS, reference=lambda w, *_: w, **ADAMW
    ),
    Case(
        "_mp_adamw_update",
        "everything",
        A,
        A,
        A32,
        SQUARES32,
        A32,
        index([0.75]),
        clip_gradient=1,
        dtypes=MIXED,
        **ADAMW,
    ),
    Case(
        "_multi_adamw_update", "two", A, A, A, SQUARES, B, B, B, B_SQUARES, index([0.75]), dtypes=FLOATS, **MULTI_ADAMW
    ),
    Case(
        "_multi_mp_adamw_update",
        "two",
        *[A, A, A32, SQUARES32, A32, B, B, B32, B_SQUARES32, B32, index([0.75])],
        dtypes=MIXED,
        **MULTI_ADAMW,
    ),
    Case("lamb_update_phase1", "everything", A, A, A, SQUARES, dtypes=FLOATS, **LAMB),
    Case("lamb_update_phase1", "biased", A, A, A, SQUARES, t=1, wd=0, bias_correction=False, dtypes=FLOATS),
    Case(
        "mp_lamb_update_phase1",
        "everything",
        A,
        A,
        A32,
        SQUARES32,
        A32,
        dtypes=MIXED,
        reference=mp_lamb_direction,
        **LAMB,
    ),
    Case("lamb_update_phase2", "lower bound", A, A, constant([1]), constant([4]), lr=0.5, lower_bound=3, dtypes=FLOATS),
    Case("lamb_update_phase2", "upper bound", A, A, constant([5]), constant([4]), lr=0.5, upper_bound=3, dtypes=FLOATS),
    Case("lamb_update_phase2", "no norm", A, A, constant([0]), constant([4]), lr=0.5, dtypes=FLOATS),
    Case(
        "mp_lamb_update_phase2",
        "moves the copy",
        A,
        A32,
        index([3]),
        index([4]),
        A32,
        lr=0.5,
        dtypes=MIXED,
        reference=mp_lamb_move,
    ),
    Case("_multi_lamb_update", "two", A, A, A, SQUARES, B, B, B, B_SQUARES, upper_bound=4, dtypes=FLOATS, **MULTI_LAMB),
    Case(
        "_multi_mp_lamb_update",
        "two",
        *[SEVEN, B, B32, B_SQUARES32, replace(SEVEN, fixed_dtype="float32")] * 2,
        rescale_grad=0.75,
        clip_gradient=1,
        dtypes=MIXED,
        **MULTI_LAMB,
    ),
    Case(
        "multi_lars",
        "with norms of 0",
        *map(constant, [[1, 2, 3], [4, 0, 9], [2, 5, 0], [0.5, 1, 1]]),
        eta=0.25,
        eps=0.125,
        rescale_grad=0.75,
        dtypes=("float32",),
    ),
    Case("multi_sum_sq", "two", A, B, num_arrays=2, dtypes=FLOATS),
    Case("multi_sum_sq", "beyond float16", constant([256, 512]), num_arrays=1, dtypes=FLOATS),
    Case("all_finite", "yes", A, dtypes=FLOATS),
    Case("all_finite", "no", constant([1, np.nan]), dtypes=FLOATS),
    Case("all_finite", "beyond float32", constant([1e300]), dtypes=("float64",), reference=lambda _: np.ones(1)),
    Case("multi_all_finite", "yes", A, B, num_arrays=2, dtypes=FLOATS),
    Case("multi_all_finite", "no", A, constant([-np.inf, 1]), num_arrays=2, dtypes=FLOATS),
    Case("reset_arrays", "two", A, B, num_arrays=2, reference=reset),
]

REFUSED = [
    Refusal("_sparse_adagrad_update", "weight decay", A, A, SQUARES, lr=1, wd=0.5, says="no weight decay"),
    Refusal("multi_sgd_update", "an input is missing", A, A, B, says="need 4 inputs", **MULTI),
    Refusal("multi_sgd_update", "a rate is missing", A, A, lrs=(), wds=(0,), says="0 lrs"),
    Refusal("preloaded_multi_sgd_update", "too many rates", A, A, *RATES, says=r"needs shape \(1,\)"),
    Refusal("_adamw_update", "many scales", A, A, A, A, B32, lr=1, eta=1, says="rescale_grad has shape"),
    Refusal("_contrib_group_adagrad_update", "whole history", A, A, A, lr=1, says="history has shape"),
    Refusal("lamb_update_phase1", "step 0", A, A, A, A, t=0, wd=0, says="step count from 1"),
    Refusal("reset_arrays", "too many", A, B, num_arrays=1, says="num_arrays is 1"),
    Refusal("multi_sgd_mom_update", "a state is missing", A, A, A, B, B, says="at least 6 inputs", **MULTI),
    Refusal("sgd_update", "misfit", A, B, lr=1, says="grad has shape"),
]
