"""What holds for every built-in optimizer, and the cases in which one differs from MXNet's."""

import contextlib

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd
from mxnet.optimizer import LAMB, LARS, SGD, create, get_updater
from tests.frontend import optimizer_runs as runs
from tests.helpers import check, random_array

BUILT_IN = sorted(name for name, cls in SGD.opt_registry.items() if cls.__module__.startswith("mxnet."))
DETERMINISTIC = [name for name in BUILT_IN if name not in ("sgld", "test")]


@pytest.fixture(scope="module")
def recorded():
    with np.load(runs.RECORDED) as stored:
        files = [part.tobytes() for part in np.split(stored["files"], stored["ends"][:-1])]
        return dict(zip(stored["labels"], zip(stored["weights"], files, strict=True), strict=True))


def layout(state):
    if isinstance(state, list | tuple):
        return [layout(part) for part in state]
    return None if state is None else (state.shape, state.dtype)


@pytest.mark.parametrize(("name", "settings"), runs.RUNS)
def test_runs_match_mxnet_and_resume_from_its_files(name, settings, recorded):
    (halfway, end), file = recorded[runs.label(name, settings)]
    tolerance = 2e-3 if settings.get("multi_precision") else 1e-4
    ours, weights = runs.start(name, settings)
    check(runs.advance(ours, weights, range(runs.SAVED_AFTER)), halfway, tol=tolerance)
    theirs = get_updater(SGD())
    theirs.set_states(file)
    assert layout(list(ours.states.values())) == layout(list(theirs.states.values()))
    again = get_updater(SGD())
    again.set_states(ours.get_states(dump_optimizer=True))
    for updater in ours, theirs, again:
        resumed = runs.advance(updater, [weight.copy() for weight in weights], range(runs.SAVED_AFTER, runs.STEPS))
        check(resumed, end, tol=tolerance)


def test_every_optimizer_has_a_recorded_run():
    assert {name for name, _ in runs.RUNS} == set(DETERMINISTIC)


def trained(name, dtype="float32", stypes=("default", "default"), **settings):
    rng, updater = np.random.RandomState(0), get_updater(create(name, **settings))
    weight = nd.array(np.float16(rng.randn(3, 2)), dtype="float32").astype(dtype).tostype(stypes[0])
    for values in np.float16(rng.randn(3, 3, 2)):
        grad = nd.array(values, dtype="float32").astype(dtype).tostype(stypes[1])
        kept = grad.copy()
        updater(0, grad, weight)
        check(grad.astype("float32"), kept.astype("float32"), tol=0)
    assert (weight.handle.dtype.name, weight.stype) == (dtype, stypes[0])
    return weight.astype("float32")


@pytest.mark.filterwarnings("ignore::relight._core.types.errors.DenseFallback", "ignore:small updates to float16")
@pytest.mark.parametrize("name", DETERMINISTIC)
def test_every_dtype_and_storage_type_gives_the_same_weights(name):
    expected = trained(name, rescale_grad=0.5)
    for stypes in ("default", "row_sparse"), ("row_sparse", "row_sparse"), ("row_sparse", "default"):
        check(trained(name, stypes=stypes, rescale_grad=0.5), expected)
    check(trained(name, "float64", rescale_grad=0.5), expected, tol=1e-4)
    check(trained(name, "float16", rescale_grad=0.5, multi_precision=True), expected, tol=1e-3)
    for dtype in "float16", "bfloat16":
        np.testing.assert_allclose(trained(name, dtype, rescale_grad=0.5).asnumpy(), expected.asnumpy(), atol=0.05)


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_a_gradient_of_zero_is_harmless(name):
    weight = nd.ones((2, 2))
    get_updater(create(name))(0, nd.zeros((2, 2)), weight)
    check(weight, np.full((2, 2), name != "ftrl"))  # FTRL's weights follow from its sums alone.


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_a_subclass_gets_its_own_update_called_where_mxnet_calls_it(name):
    seen = []

    class Spy(SGD.opt_registry[name]):
        def update(self, index, weight, grad, state):
            seen.append((index, weight.dtype))
            super().update(index, weight, grad, state)

    arrays = [nd.ones((1, 2), dtype=dtype) for dtype in ("float16", "float32", "float32")]
    is_bypassed = issubclass(Spy, SGD | mx.optimizer.NAG | LARS | LAMB)
    with pytest.warns(UserWarning, match="never calls Spy.update") if is_bypassed else contextlib.nullcontext():
        get_updater(Spy(multi_precision=True))([0, 1, 2], [array.copy() for array in arrays], arrays)
    assert seen == ([] if is_bypassed else [(0, np.float32), (1, np.float32), (2, np.float32)])


def test_the_aggregation_size_is_read_from_the_environment(monkeypatch):
    monkeypatch.setenv("MXNET_OPTIMIZER_AGGREGATION_SIZE", "50")
    assert [cls().aggregate_num for cls in (SGD, LARS, LAMB)] == [50, 50, 45]


def test_after_a_seed_sgld_adds_what_the_normal_sampler_draws():
    weight = nd.zeros((3, 4))
    mx.random.seed(5)
    get_updater(create("sgld", learning_rate=0.25))(0, nd.zeros((3, 4)), weight)
    mx.random.seed(5)
    np.testing.assert_allclose(weight.asnumpy(), nd.random.normal(0, 0.5, (3, 4)).asnumpy(), rtol=1e-6)


def test_sgld_adds_noise_of_the_learning_rates_variance():
    weight = nd.ones(20_000)
    get_updater(create("sgld", learning_rate=0.25, wd=2))(0, nd.ones(20_000) * 2, weight)
    assert (weight.asnumpy().mean(), weight.asnumpy().var()) == pytest.approx((0.5, 0.25), abs=0.015)


def test_dcasgd_takes_momentum():
    weight, updater = nd.array([1, 2]), get_updater(create("dcasgd", learning_rate=0.5, momentum=0.5, lamda=1))
    for _ in range(2):
        updater(0, nd.array([1, 2]), weight)
    check(weight, [0, 1.5])


def test_lars_corrects_the_momentum_of_every_weight():
    lars, weights = LARS(0.5, learning_rate=1, eta=1), [nd.ones(1) for _ in range(6)]
    updater = get_updater(lars)
    for rate in 0.5, 0.25:
        lars.set_learning_rate(rate)
        for index, weight in enumerate(weights):
            updater(index, nd.ones(1), weight)
    check(nd.concatenate(weights), [0.25] * 6)


def test_lbsgd_sums_a_reused_buffer_for_each_replica():
    lbsgd = create("lbsgd", learning_rate=0.25, batch_scale=2, warmup_epochs=0)
    replicas = [(get_updater(lbsgd), nd.zeros(1, mx.cpu(i)), nd.zeros(1, mx.cpu(i))) for i in range(2)]
    for value in 1, 3:
        for updater, grad, weight in replicas:
            grad[:] = value
            updater(0, grad, weight)
    check([weight.asscalar() for _, _, weight in replicas], [-1, -1])


def test_group_adagrad_refuses_what_it_cannot_do():
    with pytest.raises(AssertionError, match="only matrices"):
        get_updater(create("groupadagrad"))(0, nd.ones(2), nd.ones(2))
    with pytest.raises(AssertionError, match="no weight decay"):
        get_updater(create("groupadagrad", wd=1))(0, nd.ones((1, 2)), nd.ones((1, 2)))


@pytest.mark.parametrize("scale", [0.5, 0, np.nan])
def test_the_forms_of_adamw_agree(scale):
    start = [random_array(3).astype("float16").astype("float32").abs() for _ in range(4)]
    one, many = {"lr": 0.5, "eta": 0.25, "wd": 0.125}, {"lrs": [0.5], "etas": [0.25], "wds": [0.125]}

    def fresh(mixed=False):
        weight, grad, *state = (array.copy() for array in start)
        return [weight.astype("float16"), grad.astype("float16"), *state, weight] if mixed else [weight, grad, *state]

    expected = nd.contrib.adamw_update(*fresh(), scale, **one)
    assert np.array_equal(expected.asnumpy(), start[0].asnumpy()) == (scale != 0.5)
    check(nd.contrib.mp_adamw_update(*fresh(mixed=True), nd.array([scale]), **one), expected, tol=1e-3)
    check(nd.contrib.multi_adamw_update(*zip(fresh()), scale, **many), expected)
    check(nd.contrib.multi_mp_adamw_update(*zip(fresh(mixed=True)), scale, **many), expected, tol=1e-3)
    graph = mx.sym.contrib.adamw_update(*map(mx.sym.var, "wgmv"), 0.5, **one)
    named = dict(zip("wgmv", fresh(), strict=True))
    check(graph.bind(mx.cpu(), named, aux_states=named).forward()[0], nd.contrib.adamw_update(*fresh(), 0.5, **one))
    with pytest.raises(ValueError, match="as many gradients"):
        nd.contrib.multi_adamw_update([], [], [], [], 1, [], [], [])


def test_checks_for_overflow_can_be_chained():
    verdict = nd.ones(1)
    for values, expected in ([1], 1), ([np.inf], 0), ([1], 0):
        nd.multi_all_finite(nd.ones(2), nd.array(values, dtype="float16"), init_output=False, out=verdict)
        check(verdict, [expected])
    check(nd.all_finite(nd.ones(1), out=verdict), [1])
