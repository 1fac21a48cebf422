import numpy as np
import pytest

from singa import autograd, layer, opt, optimizer, tensor
from tests.singa.helpers import check, draw, get, put


def reference(kind, w, grads, rates):
    """Yield the weight and the first moment after each step, with a weight decay of 0.1."""
    m = v = 0
    for count, (g, lr) in enumerate(zip(grads, rates, strict=True), 1):
        g = g + 0.1 * w
        m = 0.8 * m + {"dampened": 0.75, "adam": 0.2}.get(kind, 1) * g
        v = v + g * g if kind == "adagrad" else 0.7 * v + 0.3 * g * g
        adam = m / (1 - 0.8**count) / (np.sqrt(v / (1 - 0.7**count)) + 0.01)
        moves = {"plain": g, "momentum": m, "dampened": m, "nesterov": g + 0.8 * m, "adam": adam}
        w = w - lr * moves.get(kind, g / np.sqrt(v + 0.01))
        yield w, m


OPTIMIZERS = {
    "plain": lambda lr: opt.SGD(lr, weight_decay=0.1),
    "momentum": lambda lr: opt.SGD(lr, 0.8, weight_decay=0.1),
    "dampened": lambda lr: opt.SGD(lr, 0.8, 0.25, 0.1),
    "nesterov": lambda lr: opt.SGD(lr, 0.8, 0, 0.1, nesterov=True),
    "rmsprop": lambda lr: opt.RMSProp(lr, 0.7, 0.01, 0.1),
    "adagrad": lambda lr: opt.AdaGrad(lr, 0.01, 0.1),
    "adam": lambda lr: opt.Adam(lr, 0.8, 0.7, 0.01, 0.1),
}
RATES = [0.25, 0.25, 0.1, 0, 0.5, 0.05]


class Listed(opt.DecayScheduler):
    def call(self, step):
        return put([float(RATES[int(get(step).item()) % len(RATES)])])


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("way", ["call", "apply", "resume", "half"])
def test_formulas_under_a_changing_rate(kind, way):
    start, grads = draw(2, 3), draw(len(RATES), 2, 3)
    descent, w = OPTIMIZERS[kind](Listed(0.25)), put(start.astype("f2" if way == "half" else "f4"), param=True)
    for g, (want, moment) in zip(grads, reference(kind, start, grads, RATES), strict=True):
        if way == "apply":
            descent.apply("w", w, given := put(g))
            descent.step()
            check(given, g, tol=0)
        else:
            descent(autograd.reduce_sum(autograd.mul(w, put(g))))
        if way == "resume":
            states, descent = descent.get_states(), OPTIMIZERS[kind](Listed(0.25))
            descent.set_states(states)
            for found in states.get("moments", {}).values():
                check(found, moment)
        check(w, want, tol=3e-2 if way == "half" else 1e-5)


def test_tensors_that_share_a_name_keep_separate_state():
    sgd, layers = opt.SGD(1, momentum=0.5), [layer.Linear(1, 1, False) for _ in range(2)]
    for each in layers:
        each.W.set_value(0)
    for _ in range(2):
        for each, g in zip(layers, (1.0, 10.0), strict=True):
            sgd.update(each.W, put([[g]]))
    assert [get(each.W).item() for each in layers] == [-2.5, -25]


def test_schedules_and_assigned_rates():
    sgd = opt.SGD(opt.ExponentialDecay(1, 2, 0.5, staircase=True), momentum=opt.ExponentialDecay(1, 2, 0.25))
    for _ in range(3):
        sgd.step()
    assert (get(sgd.lr_value).item(), get(sgd.mom_value).item(), sgd.iter) == (0.5, 0.125, 3)
    sgd.lr = 4
    sgd.default_config["lr"] /= 2
    check(sgd.lr_value, [2])


def test_registered_parameters_have_rates_of_their_own():
    sgd, (a, b) = opt.SGD(1), (put([0.0], param=True) for _ in range(2))
    sgd.register([b], {"lr": 3})
    sgd.backward_and_update(autograd.add(a, b))
    assert (get(a).item(), get(b).item()) == (-1, -3)


def test_a_subclass_sees_every_update():
    class Signs(opt.SGD):
        def apply(self, name, value, grad):
            super().apply(name, value, tensor.sign(grad))

    w = put([3.0], param=True)
    Signs(0.5)(autograd.mul(w, w))
    check(w, [2.5])


def test_the_first_api():
    sgd, w = optimizer.SGD(0.5, momentum=0.5), put([0.0])
    for epoch in range(2):
        sgd.apply(epoch, put([1.0]), w, "w")
    check(w, [-1.25])


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: opt.SGD("fast"), TypeError),
        (lambda: opt.SGD(momentum=-1), ValueError),
        (lambda: opt.SGD(nesterov=True), ValueError),
        (lambda: opt.Adam().apply("w", put([1.0]), put([1.0, 2])), AssertionError),
    ],
)
def test_refusals(call, error):
    with pytest.raises(error):
        call()
