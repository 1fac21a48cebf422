"""The functions of `mx.np` that compute, against NumPy. The operator table covers their dtypes and gradients."""

import json

import numpy as onp
import pytest

import mxnet as mx
from mxnet import autograd, np
from mxnet.numpy._functions import elementwise
from tests import helpers

VALUES = {
    "a": onp.array([[0.1, 0.7, 0.3], [0.9, 0.2, 0.6]], "float32"),
    "b": onp.array([0.25, 0.8, 0.5], "float32"),
    "i": onp.array([3, 1, 3], "int32"),
}


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def check(compute, names):
    """Run a function of a module and some arrays in NumPy, on arrays, and in a graph that was saved and loaded."""
    given = [VALUES[name] for name in names]
    arrays = [np.array(values, dtype=values.dtype) for values in given]
    symbols = listed(compute(mx.sym.np, *(mx.sym.var(name).as_np_ndarray() for name in names)))
    with mx.np_shape():
        graph = mx.sym.load_json(mx.sym.Group([each.as_nd_ndarray() for each in symbols]).tojson())
        from_graph = graph.eval(**{name: array.as_nd_ndarray() for name, array in zip(names, arrays, strict=True)})
    for results in listed(compute(np, *arrays)), from_graph:
        for got, want in zip(results, listed(compute(onp, *given)), strict=True):
            assert got.shape == onp.shape(want)
            assert (got.asnumpy().dtype == bool) == (want.dtype == bool)
            onp.testing.assert_allclose(got.asnumpy(), want, rtol=1e-5, atol=1e-7)


UFUNCS = {name: found for name in elementwise.__all__ if isinstance(found := getattr(onp, name, None), onp.ufunc)}
ON_INTEGERS = {"invert", "bitwise_not", "bitwise_and", "bitwise_or", "bitwise_xor", "lcm", "ldexp"}


@pytest.mark.parametrize("name", [name for name, ufunc in UFUNCS.items() if ufunc.nin == 1 and name != "arccosh"])
def test_unary_functions(name):
    check(lambda F, x: getattr(F, name)(x), "i" if name in ON_INTEGERS else "a")
    assert getattr(np, name)(1 if name in ON_INTEGERS else 0.5) == UFUNCS[name](1 if name in ON_INTEGERS else 0.5)


@pytest.mark.parametrize("name", [name for name, ufunc in UFUNCS.items() if ufunc.nin == 2])
def test_binary_functions_take_a_number_on_either_side(name):
    names, number = ("i", 2) if name in ON_INTEGERS else ("ab", 0.5)

    def compute(F, *arrays):
        function = getattr(F, name)
        return function(arrays[0], arrays[-1]), function(arrays[-1], number), function(number, arrays[-1])

    check(compute, names)
    assert getattr(np, name)(3, 2) == UFUNCS[name](3, 2)


@pytest.mark.parametrize(
    "name", "sum prod mean var std max amin all any argmax argmin cumsum sort argsort median".split()
)
def test_functions_along_an_axis(name):
    check(lambda F, a: [getattr(F, name)(a, axis=axis) for axis in (None, 0, -1)], "a")


OTHERS = {
    "arccosh": ("a", lambda F, a: F.arccosh(a + 1)),
    "around": ("a", lambda F, a: F.around(a * 7, -1)),
    "clip": ("ab", lambda F, a, b: [F.clip(a, 0.3, None), F.clip(a, 0.2, 0.5), F.clip(a, b, 0.85)]),
    "average": ("ab", lambda F, a, b: [F.average(a), *F.average(a, 1, b, returned=True)]),
    "quantile": ("ab", lambda F, a, b: [F.quantile(a, 0.3), F.quantile(a, b, axis=1, keepdims=True)]),
    "histogram": ("ab", lambda F, a, b: [*F.histogram(a, 4, (0, 1)), *F.histogram(a, F.sort(b))]),
    "bincount": ("ib", lambda F, i, b: [F.bincount(i), F.bincount(i, b, minlength=6)]),
    "unique": ("i", lambda F, i: [F.unique(i), *F.unique(i, return_inverse=True, return_counts=True)]),
    "differences": ("ab", lambda F, a, b: [F.diff(a, 2), F.ediff1d(a, b, 2), F.ediff1d(a, 2, b)]),
    "polyval": ("ab", lambda F, a, b: F.polyval(b, a)),
    "where": ("ab", lambda F, a, b: [F.where(a > 0.5, x, y) for x in (a, 1) for y in (b, 2)]),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_functions(name):
    names, compute = OTHERS[name]
    check(compute, names)


@pytest.mark.parametrize(
    "compute",
    [
        lambda F, a: F.nonzero(a > 0.5),
        lambda F, a: F.where(a > 0.5),
        lambda F, a: F.unravel_index(F.argsort(a, axis=None), (2, 3)),
        lambda F, a: F.histogram(a, 3),
        lambda F, a: F.histogram(a, [0, 0.25, 1]),
        lambda F, a: F.percentile(a, [25, 50], axis=0),
    ],
)
def test_what_only_arrays_can_do(compute):
    results = listed(compute(np, np.array(VALUES["a"])))
    for got, want in zip(results, listed(compute(onp, VALUES["a"])), strict=True):
        onp.testing.assert_allclose(got.asnumpy(), want, rtol=1e-6)


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ("int64", "float16", "float16"),
        ("float32", "float64", "float64"),
        ("bool", "int8", "int8"),
        ("int8", "uint8", "int32"),
        ("int32", 2, "int32"),
        ("int32", 2.0, "int32"),
        ("int32", 2.5, "float64"),
        ("int32", 1e10, "float64"),
        ("bool", -1e18, "int64"),
        ("float16", onp.float64(2.5), "float16"),
    ],
)
def test_dtype_of_a_product(left, right, dtype):
    product = np.ones(2, dtype=left) * (np.ones(2, dtype=right) if isinstance(right, str) else right)
    assert product.dtype == dtype
    assert product.asnumpy().tolist() == [1 if isinstance(right, str) else right] * 2


def test_each_operand_gets_a_gradient_in_its_own_dtype():
    half, double = np.array([1, 2], dtype="float16"), np.array([[3], [4]], dtype="float64")
    half.attach_grad()
    double.attach_grad()
    with autograd.record():
        product = half * double
    product.backward()
    assert (half.grad.dtype, half.grad.tolist()) == ("float16", [7, 7])
    assert (double.grad.dtype, double.grad.tolist()) == ("float64", [[3], [3]])


@pytest.mark.parametrize(
    ("function", "values", "gradient"),
    [
        (np.max, [7, 2, 7], [1, 0, 1]),
        (np.std, [2, 2], [0, 0]),
        (np.nan_to_num, [1, np.nan, np.inf], [1, 0, 0]),
        (lambda x: np.copysign(x, -1), [-2, 0, 2], [1, 1, -1]),
    ],
)
def test_gradients_where_there_is_no_derivative(function, values, gradient):
    x = np.array(values)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    assert x.grad.tolist() == gradient


def test_results_can_go_to_an_existing_array():
    x, flags = np.array([1, np.nan]), np.zeros(2, dtype=bool)
    assert np.isnan(x, flags) is flags
    assert np.nan_to_num(x, copy=False, nan=5) is x
    assert np.subtract(1, x, out=x, where=True, casting="same_kind") is x
    assert (flags.tolist(), x.tolist()) == ([False, True], [0, -4])


def test_unravel_index_loads_as_mxnet_saved_it():
    saved = mx.sym.Custom(mx.sym.var("i"), op_type="unravel_index_fallback", shape="(2, 3)").tojson()
    (positions,) = mx.sym.load_json(saved).eval(i=mx.nd.array([5, 1], dtype="int32"))
    assert positions.asnumpy().tolist() == [[1, 0], [2, 1]]


def test_graphs_name_operators_as_mxnet_does():
    x = mx.sym.var("x").as_np_ndarray()
    nodes = json.loads((mx.sym.np.exp(2 - x).sum() < 0.5).tojson())["nodes"]
    assert [node["op"] for node in nodes[1:]] == ["_npi_rsubtract_scalar", "_npi_exp", "_np_sum", "_npi_less_scalar"]
    assert nodes[-1]["attrs"] == {"scalar": "0.5", "is_int": "False"}


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda x: np.add(x, [1, 2]), TypeError, "got list"),
        (lambda x: np.exp(onp.ones(2)), TypeError, "got numpy.ndarray"),
        (lambda x: np.dot(x, onp.ones(2)), TypeError, "dot takes mx.np arrays, but got numpy.ndarray"),
        (lambda x: np.equal(x, None), TypeError, "got NoneType"),
        (lambda x: np.exp(x, where=False), NotImplementedError, "only where=True"),
        (lambda x: np.exp(x, axis=0), TypeError, "unexpected keyword"),
        (lambda x: np.add(x, x, casting="any"), TypeError, "not a casting rule"),
        (lambda x: np.isnan(x, out=x), TypeError, "gives booleans"),
        (lambda x: np.clip(x, None, None), ValueError, "needs a_min"),
        (lambda x: np.where(x, x), ValueError, "both x and y"),
        (lambda x: np.histogram(x, density=True), NotImplementedError, "density"),
        (lambda x: np.diff(x, prepend=0), NotImplementedError, "prepend"),
        (lambda x: np.unravel_index(x, (2, 2), order="F"), NotImplementedError, "order='C'"),
    ],
)
def test_bad_calls_say_what_is_wrong(call, error, says):
    with pytest.raises(error, match=says):
        call(np.ones(2))


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "min", "all", "any"])
def test_reductions_take_arguments_in_numpys_order_as_methods_and_through_numpy(name):
    values = onp.array([[1, 0, 3], [4, 5, 6]], "float32")
    args = (1, None, None, True) if name in ("sum", "prod", "mean") else (1, None, True)
    x, expected = np.array(values), getattr(onp, name)(values, *args)
    x.attach_grad()
    with autograd.record():  # So that NumPy cannot step in.
        helpers.check(getattr(x, name)(*args), expected)
        helpers.check(getattr(onp, name)(x, *args), expected)


@pytest.mark.parametrize("axis", [0, -1])
def test_an_array_without_axes_can_be_reduced_along_its_first(axis):
    x = np.array(3)
    x.attach_grad()
    with autograd.record():
        y = x.sum(axis) * x.max(axis)
    y.backward()
    assert (y.item(), x.grad.item(), x.argmax(axis).item()) == (9, 6, 0)


def test_a_mask_can_be_negated():
    helpers.check(-(np.arange(2) > 0), [0, -1], "int64")


def test_an_update_in_place_keeps_its_dtype():
    x = np.ones(2, "float16")
    x += np.arange(2, dtype="float64")
    helpers.check(x, [1, 2], "float16")


def test_functions_that_were_operators_take_their_keywords():
    x = np.eye(2)
    helpers.check(np.roll(data=x, shift=1, axis=0, out=x, name="rolled"), [[0, 1], [1, 0]])
    with mx.name.Prefix("net_"):
        variable = mx.sym.var("x").as_np_ndarray()
        total = mx.sym.np.sum(data=variable, name="total", attr={"__group__": "a"})
        both = mx.sym.np.add(total, total, name="both")
    assert (total.name, total.attr("__group__"), both.name, both.attr("__group__")) == (
        "net_total",
        "a",
        "net_both",
        None,
    )


@pytest.mark.parametrize(("exponent", "slope"), [(3, 8), (1e5, onp.inf), (2**53, onp.inf), (-(2**53), 0)])
def test_the_gradient_of_ldexp_for_any_exponent(exponent, slope):
    x = np.ones(1)
    x.attach_grad()
    with autograd.record():
        y = np.ldexp(x, exponent)
    y.backward()
    assert x.grad.item() == slope
