"""Hooks are checked when they are registered, and a plan serves other sizes and scalars."""

import numpy as np
import pytest

from mxnet import nd
from relight._core.ops import plan, registry
from relight._core.ops.operator import Op
from tests.helpers import check

pytestmark = pytest.mark.usefixtures("fresh_plans")


def kernel(data, bias=None, *, size: int = 1, scale: float = 1, halved=None):
    return data


@pytest.fixture
def define(monkeypatch):
    monkeypatch.setattr(registry, "register", lambda op: None)
    return lambda **properties: Op("probe", kernel, **{"derived": {"halved": lambda size: size // 2}} | properties)


HOOKS = "shape dtype outputs visible state updates_when random_when is_collective identity_when cudnn".split()


@pytest.mark.parametrize(
    "properties",
    [
        *[{name: lambda sise: None} for name in HOOKS],
        {"uses": {"bias": lambda sise: True}},
        {"derived": {"halved": lambda sise: 0}},
        *[{name: ["sise"]} for name in ("state", "no_gradient", "arguments")],
        {"uses": {"sise": lambda: True}},
        {"initializers": {"sise": "zeros"}},
    ],
    ids=lambda properties: next(iter(properties)),
)
def test_a_misspelt_property_is_refused(define, properties):
    with pytest.raises(TypeError, match="probe has nothing called sise"):
        define(**properties)


REGISTRATIONS = {
    "rule": lambda op: op.gradient("data")(lambda grad, sise: grad),
    "rule's input": lambda op: op.gradient("sise")(lambda grad: grad),
    "rule's condition": lambda op: op.gradient("data", when=lambda sise: True)(lambda grad: grad),
    "renamed parameter": lambda op: op.gradient("data", rename={"lhs": "sise"})(lambda grad, lhs: grad),
    "parameter beside a renamed one": lambda op: op.gradient("data", rename={"lhs": "data"})(lambda lhs, sise: lhs),
    "faster kernel": lambda op: op.faster(lambda: True)(lambda data, *, sise=1: data),
    "faster kernel's condition": lambda op: op.faster(lambda sise: True)(lambda data: data),
    "staged kernel": lambda op: op.faster(lambda: True, staged=True)(lambda sise: None),
    "sparse kernel": lambda op: op.sparse(lambda data: data)(lambda data, *, sise=1: data),
    "storage": lambda op: op.sparse(lambda sise: None)(lambda data: data),
    "lowering": lambda op: op.lowers(lambda sise: None),
}


@pytest.mark.parametrize("kind", REGISTRATIONS)
def test_a_misspelt_hook_is_refused(define, kind):
    with pytest.raises(TypeError, match="probe has nothing called sise"):
        REGISTRATIONS[kind](define())


@pytest.mark.parametrize(
    "register",
    [
        lambda define: define(shape=lambda halved: None),
        lambda define: define(derived={"first": lambda halved: 0, "halved": lambda: 0}),
        lambda define: define().sparse(lambda halved: None)(lambda data: data),
        lambda define: define(dtype=lambda scale: None, arguments=["scale"]),
        lambda define: define(uses={"bias": lambda data: True}),
    ],
)
def test_a_hook_cannot_ask_for_what_is_not_there_yet(define, register):
    with pytest.raises(TypeError, match="probe has nothing called"):
        register(define)


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x, n: x * (n / 2), None),
        (lambda x, n: n - x, None),
        (lambda x, n: x % n, None),
        (lambda x, n: x.clip(n, n + 2.5), None),
        (lambda x, n: x.slice(begin=(None, n), end=(None, -1)), lambda x, n: x[:, n:-1]),
        (lambda x, n: x.slice(begin=(1, -n), end=(9, None), step=(1, -n)), lambda x, n: x[1:9, -n::-n]),
    ],
)
def test_a_new_scalar_bound_or_size_infers_no_dtype_and_chooses_no_kernel(monkeypatch, ours, numpys):
    inputs = [np.arange(n * 8.0).reshape(n, 8) for n in (3, 3, 4, 3)]
    arrays = [nd.array(x) for x in inputs]
    ours(arrays[0], 1)
    with monkeypatch.context() as patch:
        patch.setattr(plan, "_infer", None)
        patch.setattr(plan.Plan, "_choose", None)
        results = [ours(x, n) for x, n in zip(arrays, (2, 3, 1, 1), strict=True)]
    for result, x, n in zip(results, inputs, (2, 3, 1, 1), strict=True):
        check(result, (numpys or ours)(x, n))


def test_a_shared_plan_keeps_the_sign_of_a_zero_and_every_digit_of_an_integer():
    for zero in 0.0, -0.0, 0, -0.0:
        for result in nd.ones(2) * zero, nd.ones(2).clip(zero, zero):
            assert np.signbit(result.asnumpy()).tolist() == [np.signbit(zero)] * 2
    for number in 2.0**53, 2**53 + 1, 2**53:
        assert (nd.ones(1, dtype="int64") + number).asscalar() == int(number) + 1
