import logging
import math

import numpy as np
import pytest

import mxnet as mx
from mxnet import init, nd
from tests.helpers import check


def filled(initializer, shape, name="fc_weight", dtype="float32", **attrs):
    array = nd.full(shape, 7, dtype=dtype)
    initializer(init.InitDesc(name, attrs), array)
    return array.asnumpy()


@pytest.mark.parametrize(("end", "value"), {"weight": 3, "bias": 0, "gamma": 1, "beta": 0, "min": 0, "max": 1}.items())
def test_the_name_chooses_the_values(end, value):
    check(filled(init.Constant(3), (2,), f"layer_{end}"), [value] * 2)


@pytest.mark.parametrize("own", ["ones", '["constant", {"value": 1}]', '{"initializer": "one"}', init.One()])
def test_a_variables_own_initializer_wins(own):
    check(filled(init.Zero(), (2,), "fc_bias", __init__=own), [1, 1])


@pytest.mark.parametrize(
    ("name", "values"),
    [("bn_moving_var", [1] * 6), ("bn_moving_mean", [0] * 6), ("stn_loc_bias", [1, 0, 0, 0, 1, 0])],
)
def test_plain_names_have_more_rules(name, values):
    array = nd.full(6, 7)
    with pytest.deprecated_call():
        init.Uniform()(name, array)
    check(array, values)


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        (init.Uniform(0.3), 0.3 / math.sqrt(3)),
        (init.Normal(0.2), 0.2),
        (init.Xavier(), math.sqrt(1 / 360)),
        (init.Xavier("gaussian", "in", 2), math.sqrt(2 / 180)),
        (init.MSRAPrelu("out", 1), math.sqrt(1 / 540)),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_random_weights_have_the_right_spread(initializer, deviation, dtype):
    values = filled(initializer, (60, 20, 3, 3), dtype=dtype).astype(float)
    assert values.std() == pytest.approx(deviation, rel=0.03)
    assert abs(values.mean()) < deviation / 20


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3), (3, 3)])
def test_orthogonal(shape):
    matrix = filled(init.Orthogonal(2, "normal"), shape).reshape(shape[0], -1)
    check(np.linalg.svd(matrix, compute_uv=False), [2, 2, 2])


@pytest.mark.parametrize("tent", [[0.25, 0.75, 0.75, 0.25], [0.25, 0.75, 0.75], [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3]])
def test_bilinear(tent):
    check(filled(init.Bilinear(), (2, 1, len(tent), len(tent))), [[np.outer(tent, tent)]] * 2)


def test_lstm_bias():
    check(filled(init.LSTMBias(2), (8,)), [0, 0, 2, 2, 0, 0, 0, 0])


@pytest.mark.parametrize(
    "initializer", [init.Zero(), init.MSRAPrelu(slope=0.1), init.Normal(np.float32(2)), init.Constant(np.eye(2))]
)
def test_dumps_round_trips(initializer):
    assert init.create(initializer.dumps()) == initializer != init.Uniform()


def test_load_and_mixed(tmp_path):
    nd.save(tmp_path / "old.params", {"arg:a_weight": nd.array([4, 5])})
    load = init.Load(tmp_path / "old.params", init.Mixed(["b", ".*"], [init.One(), init.Constant(2)]))
    check([filled(load, (2,), f"{layer}_weight") for layer in "abc"], [[4, 5], [1, 1], [2, 2]])
    with pytest.raises(ValueError, match=r"a_weight has shape \(3, 2\)"):
        filled(load, (3, 2), "a_weight")


def test_verbosity(caplog):
    with caplog.at_level(logging.INFO):
        filled(init.Constant(-2).set_verbosity(True), (3,))
    assert caplog.messages == ["Initialized fc_weight as weight: 2.0"]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: filled(init.One(), (2,), "mystery"), "cannot tell how to initialize 'mystery'"),
        (lambda: filled(init.Xavier(), (2,)), "at least 2 axes"),
        (lambda: filled(init.Xavier("cauchy"), (2, 2)), "rnd_type must be one of"),
        (lambda: filled(init.Mixed(["x"], [init.One()]), (2,)), "no pattern matches"),
        (lambda: filled(init.Load({}), (2,)), "no default_init"),
        (lambda: init.create("glorot"), "no initializer is registered as 'glorot'"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_a_registry_of_ones_own():
    class Shape:
        def __init__(self, sides=0):
            self.sides = sides

    create = mx.registry.get_create_func(Shape, "shape")
    mx.registry.get_alias_func(Shape, "shape")("Polygon")(Shape)
    assert [create("POLYGON", 3).sides, create(shape="polygon", sides=4).sides] == [3, 4]
    assert mx.registry.get_registry(Shape) == {"polygon": Shape}
    with pytest.warns(UserWarning, match="replaces"):
        mx.registry.get_register_func(Shape, "shape")(Shape, "polygon")
    with pytest.raises(TypeError, match="already configured"):
        create(Shape(), sides=5)
