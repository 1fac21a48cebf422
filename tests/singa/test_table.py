"""Every function of `singa.autograd` against NumPy and finite differences: as one operator, and inside a graph."""

import inspect

import numpy as np
import pytest

from singa import autograd, model, tensor
from tests.operators.running import as_list, wanted
from tests.singa.cases import CASES
from tests.singa.helpers import get, put, slopes

each_case = pytest.mark.parametrize("case", CASES, ids=str)
#: These make shapes from values, or get a target from NumPy inside the row's own adapter.
UNTRACEABLE = {
    "nonzero",
    "constant_of_shape",
    "softmax_cross_entropy",
    "cross_entropy",
    "binary_cross_entropy",
    "mse_loss",
}


def assert_close(got, want, tolerance=1e-5):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * np.abs(want).max(initial=0.1))


def tensors_for(case, dtype="float32"):
    pairs = zip(case.inputs, case.values(dtype), strict=True)
    return [put(values.astype(each.dtype(dtype)), param=each.differentiable) for each, values in pairs]


def expected(case):
    """Return the outputs, a head gradient for each, and the gradient of each input that has one."""
    values = case.values("float32")
    outputs = [np.asarray(each, float) for each in as_list(case.reference(*values))]
    heads = [case.head(at, each.shape, "float32") for at, each in enumerate(outputs)]

    def objective(at, changed):
        found = as_list(case.reference(*values[:at], changed, *values[at + 1 :]))
        return sum((each * head).sum() for each, head in zip(found, heads, strict=True))

    gradients = {at: slopes(lambda x, at=at: objective(at, x), [values[at]])[0] for at in wanted(case)}
    return outputs, heads, gradients


@each_case
def test_one_operator_gives_the_values_and_the_gradients(case):
    outputs, heads, gradients = expected(case)
    inputs, dys = tensors_for(case), [put(head) for head in heads]
    for each in inputs:
        each.requires_grad = False
    results = as_list(case.function(*inputs))
    for result, want in zip(results, outputs, strict=True):
        assert_close(get(result), want)
    assert [source[1] for source in results[0].creator.src] == [id(each) for each in inputs]
    for _ in range(2 if gradients else 0):
        found = results[0].creator.backward(*[dy.data for dy in dys])
        assert isinstance(found, tuple) == (len(inputs) > 1)
        assert [dx.shape() for dx in as_list(found)] == [each.shape for each in inputs]
        for at, want in gradients.items():
            assert_close(get(as_list(found)[at]), want)
            as_list(found)[at].SetFloatValue(9)  # It must share memory with nothing.
    for result in results:
        result.set_value(9)
    for operand, before in zip(inputs + dys, case.values("float32") + heads, strict=True):
        np.testing.assert_array_equal(get(operand), before)


@each_case
def test_half_precision(case):
    outputs, _, gradients = expected(case)
    inputs = tensors_for(case, "float16")
    results = as_list(case.function(*inputs))
    for result, want in zip(results, outputs, strict=True):
        assert_close(get(result), want, 1e-2)
    if gradients:
        assert [dx.data_type() for dx in as_list(results[0].creator.backward(1.0))] == [x.dtype for x in inputs]


@pytest.mark.parametrize("case", [case for case in CASES if case.op not in UNTRACEABLE], ids=str)
def test_a_graph_gives_the_values_and_the_gradients(case):
    class Net(model.Model):
        def forward(self, *inputs):
            return as_list(case.function(*inputs))

    outputs, heads, gradients = expected(case)
    net, inputs = Net(), tensors_for(case)
    net.compile(inputs, use_graph=True)
    net.forward(*[put(get(each)[::-1], each.stores_grad) for each in inputs])
    results = net.forward(*inputs)
    assert type(results[0].creator).__name__ == "CompiledForward"
    for result, want in zip(results, outputs, strict=True):
        assert_close(get(result), want)
    terms = [
        autograd.reduce_sum(autograd.mul(y, put(head)), keepdims=0) for y, head in zip(results, heads, strict=True)
    ]
    found = autograd.gradients(autograd.sum(*terms))
    assert len(found) == len(gradients) or case.attrs.get("to") == tensor.int32
    for at, want in gradients.items():
        assert_close(get(found.get(inputs[at], tensor.zeros_like(inputs[at]))), want)


def test_every_function_has_a_row():
    functions = {name for name, each in vars(autograd).items() if inspect.isfunction(each)}
    others = {"backward", "gradients", "infer_dependency", "ctensor2numpy", "__getattr__"}
    assert functions - others == {case.op for case in CASES}
