import numpy as np
import pytest

from mxnet import MXNetError
from singa import autograd, singa_wrap, tensor
from tests.singa.helpers import check, draw, get, put, slopes


def total(x):
    return autograd.reduce_sum(x, keepdims=0)


def test_each_parameter_gets_one_gradient_of_its_own():
    a, b = put(draw(3), param=True), put(draw(3), param=True)
    both = autograd.add(a, b)
    pairs = list(autograd.backward(total(autograd.add(autograd.add(both, both), a))))
    assert {id(p) for p, _ in pairs} == {id(a), id(b)} and len(pairs) == 2
    for p, g in pairs:
        check(g, [3 if p is a else 2] * 3)
        g.set_value(0)


def test_parameters_may_be_updated_between_yields():
    values = draw(2, 2), draw(2, 2)
    a, b = (put(each, param=True) for each in values)
    wanted = dict(zip((a, b), slopes(lambda a, b: (a @ b @ a).sum(), values), strict=True))
    for p, g in autograd.backward(total(autograd.matmul(autograd.matmul(a, b), a))):
        check(g, wanted[p])
        p.set_value(100)


@pytest.mark.parametrize("dy", [0.5, put([0.5])])
def test_losses_heed_dy(dy):
    x, t = put(draw(2, 3), param=True), put(np.eye(3)[:2])
    for loss in autograd.softmax_cross_entropy(x, t), autograd.mse_loss(x, t), autograd.ranking_loss(x, t):
        check(autograd.gradients(loss, dy)[x], get(autograd.gradients(loss)[id(x)]) / 2)


def test_results_may_store_gradients():
    x = put([3.0], param=True)
    middle = autograd.mul(x, x)
    middle.stores_grad = True
    y = autograd.mul(middle, middle)
    y.stores_grad = True
    found = autograd.gradients(y)
    assert [get(found[each]).item() for each in (y, middle, x)] == [1, 18, 108]
    check(autograd.gradients(x)[x], [1])


def test_an_unused_output_counts_as_zeros():
    x = put(draw(4), param=True)
    check(autograd.gradients(total(autograd.split(x, 0, [1, 3])[1]))[x], [0, 1, 1, 1])


def test_a_long_chain_needs_no_recursion():
    x = y = put([1.0], param=True)
    for _ in range(1500):
        y = autograd.identity(y)
    check(autograd.gradients(y)[x], [1])
    assert len(autograd.infer_dependency(y.creator)[0]) == 1500


@pytest.mark.parametrize("base", [autograd.Operator, autograd.Operation])
def test_operators_of_users_mix_with_ours(base):
    class SquareAndProduct(base):
        def forward(self, a, b):
            self.a, self.b = a, b
            return singa_wrap.Square(a), singa_wrap.__mul__(a, b)

        def backward(self, dsquare, dproduct):
            dsquare *= self.a
            dsquare *= 2.0
            dsquare += singa_wrap.__mul__(dproduct, self.b)
            return dsquare, singa_wrap.__mul__(dproduct, self.a)

    class Total(base):
        def forward(self, x):
            self.shape = x.shape()
            return singa_wrap.SumAll(x)

        def backward(self, dy):
            assert isinstance(dy, float)
            return tensor.Tensor(self.shape).set_value(dy).data

    values = draw(2, 3), draw(2, 3)
    a, b = (put(each, param=True) for each in values)
    (loss,) = Total()(autograd.add(*SquareAndProduct()(autograd.tanh(a), b)))
    found = autograd.gradients(loss, 0.5)
    wanted = slopes(lambda a, b: (np.tanh(a) ** 2 + np.tanh(a) * b).sum() / 2, values)
    for p, want in zip((a, b), wanted, strict=True):
        check(found[p], want)


def test_a_subclass_of_ours_may_change_the_gradient():
    class Reversed(autograd.Identity):
        def backward(self, dy):
            return singa_wrap.MultFloat(super().backward(dy), -1)

    x = put([1.0, 2.0], param=True)
    check(autograd.gradients(total(Reversed()(x)[0]))[x], [-1, -1])


def test_a_bad_gradient_from_a_user_is_named():
    class Wrong(autograd.Operator):
        def forward(self, x):
            return singa_wrap.SumAll(x)

        def backward(self, dy):
            return singa_wrap.Tensor([5])

    with pytest.raises(MXNetError, match=r"Wrong.backward has shape \(5,\)"):
        autograd.gradients(Wrong()(put(draw(3), param=True))[0])


def test_an_operator_that_was_called_twice_is_refused():
    twice = autograd.Tanh()
    with pytest.raises(MXNetError, match="called twice"):
        autograd.gradients(twice(twice(put([1.0], param=True))[0])[0])


def test_dropout():
    x = put(np.ones(4000), param=True)
    first, second = autograd.dropout(x, 0.25), autograd.dropout(x, ratio=0.25)
    assert np.unique(get(first)) == pytest.approx([0, 4 / 3]) and get(first).mean() == pytest.approx(1, abs=0.05)
    assert (get(first) != get(second)).any()
    check(first.creator.backward(x.data), get(first))
    masks = []
    for device_seed in range(2):
        x.device.SetRandSeed(device_seed)
        masks.append([get(autograd.dropout(x, seed=7)) for _ in range(2)])
    assert np.array_equal(*masks) and not np.array_equal(*masks[0])
    autograd.training = False
    check(autograd.dropout(x), np.ones(4000))


def test_ruled_out_classes_cost_nothing():
    x = put([[0, -np.inf, 0]], param=True)
    loss = autograd.softmax_cross_entropy(x, put([[1, 0, 0]]))
    check(loss, [np.log(2)])
    check(loss.creator.backward(), [[-0.5, 0, 0.5]])
    check(autograd.cross_entropy(put([[1.0, 0]]), put([[1, 0]])), [0])


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda x: autograd.softmax_cross_entropy(x, put([0, 3])), IndexError, "index 3"),
        (lambda x: autograd.softmax_cross_entropy(x, put([0, 1, 2])), AssertionError, "shapes"),
        (lambda x: autograd.cross_entropy(x.reshape((6,)), x), AssertionError, "a matrix"),
        (lambda x: autograd.mse_loss(x, x.T()), AssertionError, "target has shape"),
        (lambda x: autograd.add_bias(x, put([1.0, 2])), AssertionError, "fits it"),
        (lambda x: autograd.add(x, x.T()), ValueError, "broadcast"),
        (lambda x: autograd.add(x, 1), AssertionError, "only Tensors"),
        (lambda x: autograd.reshape(x, (4, -1)), ValueError, "cannot be given"),
        (lambda x: autograd.gather(x, 0, put([2])), IndexError, "index 2"),
        (lambda x: autograd.embedding(put([[5]]), x), IndexError, "index 5"),
        (lambda x: autograd.split(x, 1, [2, 2]), ValueError, "cannot be split"),
        (lambda x: autograd.squeeze(x, [0]), ValueError, "size 1"),
        (lambda x: autograd.upsample(x, "nearest", [1, 0.5]), ValueError, "at least 1"),
        (lambda x: autograd.gradients(x), AssertionError, "single number"),
        (lambda x: autograd.relu(x).creator.backward(put([1.0, 2]).data), ValueError, "dy has shape"),
    ],
)
def test_bad_calls_name_the_cause(call, error, says):
    with pytest.raises(error, match=says):
        call(put(draw(2, 3)))


def test_rectifiers_have_singas_slope_at_zero():
    x = put([-1.0, 0, 1])
    x.stores_grad = True
    check(autograd.gradients(total(autograd.prelu(x, put([0.25]))))[x], [0.25, 1, 1])
    check(autograd.gradients(total(autograd.elu(x, 2)))[x], [2 / np.e, 1, 1])


def test_binary_cross_entropy_shares_a_row_of_targets():
    x, row = put(np.random.rand(2, 3)), [0.0, 1, 1]
    check(autograd.binary_cross_entropy(x, put(row)), get(autograd.binary_cross_entropy(x, put([row, row]))))
