import pickle
import sys

import numpy as np
import pytest

import mxnet as mx
from mxnet import nd
from mxnet.optimizer import SGD, Adam, Optimizer, create, get_updater
from relight._core.types.errors import FormatError
from tests.helpers import check

GRADS = np.array([[4, -1], [0.5, -6], [1, 1]])


class Halving(Optimizer):
    def create_state(self, index, weight):
        return nd.zeros_like(weight)

    def update(self, index, weight, grad, state):
        state += grad
        weight -= state / 2


def run(optimizer, grads=GRADS, dtype="float32"):
    updater, weight = get_updater(optimizer), nd.array([1, 2], dtype=dtype)
    for grad in grads:
        updater(0, nd.array(grad, dtype=dtype), weight)
    return weight, updater


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_sgd(momentum, dtype):
    weight, velocity = np.array([1.0, 2.0]), 0
    for grad in GRADS:
        velocity = momentum * velocity - 0.1 * (np.clip(grad / 2, -1, 1) + 0.5 * weight)
        weight += velocity
    sgd = SGD(momentum, learning_rate=0.1, wd=0.5, rescale_grad=0.5, clip_gradient=1, multi_precision=True)
    check(run(sgd, dtype=dtype)[0], weight, dtype, tol=1e-3 if dtype == "float16" else 1e-5)


def test_adam():
    weight, mean, square = np.array([1.0, 2.0]), 0, 0
    for step, grad in enumerate(GRADS, 1):
        grad = grad + 0.1 * weight
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        weight -= 0.5 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * mean / (np.sqrt(square) + 0.01)
    check(run(Adam(0.5, epsilon=0.01, wd=0.1))[0], weight, tol=1e-4)


def test_the_test_optimizer():
    weight, updater = run(create("test", rescale_grad=2))
    check(weight, [12, -10])
    check(updater.states[0], weight)


@pytest.mark.parametrize(("name", "place"), [("sgd", 1), ("ccsgd", 1), ("adam", 0)])
def test_master_copies_keep_small_updates(name, place):
    weight, updater = run(create(name, learning_rate=1e-4, multi_precision=True), np.ones((20, 2)), "float16")
    check(updater.states[0][place], [0.998, 1.998], "float32")
    check(weight, np.float16([0.998, 1.998]))
    with pytest.warns(UserWarning, match="multi_precision"):
        run(create(name), dtype="float16")


def test_multipliers_come_from_the_symbol_and_the_names():
    net = mx.sym.FullyConnected(mx.sym.var("data"), mx.sym.var("fc_weight", lr_mult=3), num_hidden=1, name="fc")
    sgd = SGD(learning_rate=1, wd=2, sym=net, param_idx2name={0: "fc_weight", 1: "fc_bias"})
    assert (sgd._get_lrs([0, 1, 2]), sgd._get_wds([0, 1, 2])) == ([3, 1, 1], [2, 0, 2])
    sgd.set_lr_mult({0: 5, "fc_bias": 7})
    assert sgd._get_lrs([0, 1, "fc_weight"]) == [5, 7, 3]


def test_the_learning_rate_replaces_the_schedulers(caplog):
    sgd = SGD(learning_rate=2, lr_scheduler=mx.lr_scheduler.FactorScheduler(1, 0.5), begin_num_update=3)
    assert sgd.learning_rate == 0.5
    assert "replaces" in caplog.text
    with pytest.raises(UserWarning, match="lr_scheduler"):
        sgd.set_learning_rate(1)


@pytest.mark.parametrize("name", ["sgd", "nag", "lars", "lamb", "signum"])
def test_a_subclass_may_replace_update_impl(name):
    class Frozen(type(create(name))):
        def _update_impl(self, *arguments, **settings):
            pass

    weight = nd.ones(1)
    get_updater(Frozen())([0], [nd.ones(1)], [weight])
    check(weight, [1])


def test_subclasses_get_what_they_expect():
    seen = []

    class Single(SGD):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.aggregate_num = 0

        def update_multi_precision(self, index, weight, grad, state):
            seen.append(index)
            self.update(index, weight, grad, state)

    class Grouped(SGD):
        def update_multi_precision(self, index, weight, grad, state):
            seen.append(index)
            super().update_multi_precision(index, weight, grad, state)

    for kind in Single, Grouped:
        weights = [nd.ones(1) for _ in range(5)]
        get_updater(kind(learning_rate=0.25))(list(range(5)), [nd.ones(1)] * 5, weights)
        check(nd.concatenate(weights), [0.75] * 5)
    assert seen == [0, 1, 2, 3, 4, (0, 1, 2, 3), (4,)]


@pytest.mark.parametrize("name", ["adam", "nag", "ftml"])
def test_replaced_methods_are_called_for_each_weight_in_mxnets_order(name):
    seen = []

    class Watched(type(create(name))):
        def _get_lr(self, index):
            seen.append((index, dict(self._index_update_count)))
            return super()._get_lr(index)

    get_updater(Watched())([0, 1], [nd.ones(1)] * 2, [nd.ones(1), nd.ones(1)])
    assert seen == [(0, {0: 1}), (1, {0: 1, 1: 1})]
    patched = create(name)
    setattr(patched, "update_multi_precision" if name == "nag" else "update", lambda index, *_: seen.append(index))
    get_updater(patched)([5, 6], [nd.ones(1)] * 2, [nd.ones(1), nd.ones(1)])
    assert seen[2:] == [5, 6]


def test_a_weight_that_is_behind_gets_the_schedules_earlier_rate():
    updater = get_updater(create("nag", lr_scheduler=lambda update: float(update)))
    weights = [nd.zeros(1) for _ in range(3)]
    updater(1, nd.zeros(1), weights[1])
    updater([0, 1, 2], [nd.ones(1)] * 3, weights)
    check(nd.concatenate(weights), [-1, -2, -2])


@pytest.mark.parametrize("name", ["sgd", "nag"])
@pytest.mark.parametrize("keys", [[0, 0], [0, 1]])
def test_a_weight_that_is_listed_twice_takes_two_steps(name, keys):
    weight = nd.ones(1)
    get_updater(create(name, learning_rate=0.25))(keys, [nd.ones(1)] * 2, [weight] * 2)
    check(weight, [0.5])


def test_a_weight_may_be_its_own_gradient():
    weight = nd.ones(2)
    nd.sgd_update(weight, weight, lr=0.25, wd=1, out=weight)
    get_updater(create("signum", momentum=0, learning_rate=0.25, wd=1))(0, weight, weight)
    check(weight, [0.125, 0.125])


@pytest.mark.parametrize(
    ("settings", "grad", "says"),
    [
        ({}, lambda: nd.ones(3), r"grad\[0\] has shape"),
        ({}, lambda: nd.ones(2, dtype="float64"), r"grad\[0\] is float64"),
        ({}, lambda: np.ones(2), "takes NDArrays"),
        ({"momentum": "much"}, lambda: nd.ones(2), "momentum must be a number"),
    ],
)
def test_bad_arguments_are_named(settings, grad, says):
    with pytest.raises((mx.MXNetError, TypeError), match=says):
        get_updater(SGD(**settings))(0, grad(), nd.ones(2))


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="no optimizer is registered"):
        create("newton")


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("make", [Adam, Halving, lambda: SGD(0.9, lr_scheduler=mx.lr_scheduler.PolyScheduler(5))])
def test_states_resume(make, protocol):
    weight, first = run(make(), GRADS[:2])
    second = get_updater(SGD())
    second.set_states(pickle.dumps((first.states, first.optimizer), protocol))
    second(0, nd.array(GRADS[2]), weight)
    check(weight, run(make())[0])


def test_saved_optimizers_have_mxnets_names():
    assert b"mxnet.optimizer.optimizer" in get_updater(SGD()).get_states(dump_optimizer=True)
    assert set(SGD().__getstate__()) == set(
        """rescale_grad lr_scheduler lr wd lr_mult wd_mult begin_num_update num_update _all_index_update_counts
        _index_update_count clip_gradient multi_precision aggregate_num idx2name sym_info allow_np_array momentum
        lazy_update""".split()
    )


def test_an_old_optimizer_gains_what_it_lacks():
    updater, weight = get_updater(Adam()), nd.ones(1)
    updater.set_states(
        b"(}cmxnet.optimizer\nSGD\n)\x81(Vlr\nF0.5\nVnum_update\nI2\nV_index_update_count\n(I0\nI2\nd"
        b"Vparam_dict\n(I0\ncmxnet.gluon.parameter\nParameter\n)\x81(Vdtype\ncnumpy\nfloat32\ndbddbt."
    )
    updater(0, nd.ones(1), weight)
    check(weight, [0.5])
    assert updater.optimizer.num_update == 3


@pytest.mark.parametrize("data", [b"cthis\ns\n.", b"cmxnet.ndarray\nzeros\n.", b"cmxnet.optimizer\nUpdater\n.", b"]."])
def test_other_pickles_are_refused_and_import_nothing(data):
    updater = run(Adam())[1]
    with pytest.raises(FormatError):
        updater.set_states(data)
    assert "this" not in sys.modules
    assert list(updater.states) == [0]


class Decay:
    def __call__(self, update):
        return 1 / update


class Scaled:
    def __init__(self, factor, *schedules):
        self.factor, self.schedules = factor, schedules

    def __call__(self, update):
        return self.factor * self.schedules[0](update)


def test_a_plain_callable_schedule_loads_only_where_its_class_is_in_use():
    def updater(schedule):
        return mx.optimizer.get_updater(mx.optimizer.SGD(lr_scheduler=schedule))

    saved = updater(Scaled(3, Decay())).get_states(dump_optimizer=True)
    resumed = updater(Scaled(1, Decay()))
    resumed.set_states(saved)
    assert resumed.optimizer.lr_scheduler(2) == 1.5
    for other in None, Decay(), Scaled(1, abs):
        with pytest.raises(mx.MXNetError, match="already has one of that class"):
            updater(other).set_states(saved)


def test_a_schedule_needs_no_base_rate():
    assert mx.optimizer.Adam(lr_scheduler=lambda update: 0.25).learning_rate == 0.25
