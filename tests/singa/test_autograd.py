import gc
import weakref

import numpy as np
import pytest

import mxnet as mx
from mxnet import MXNetError
from singa import autograd, layer, singa_wrap, tensor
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


def test_a_users_operator_that_was_called_twice_is_refused():
    class Tanh(autograd.Tanh):
        pass

    twice = Tanh()
    with pytest.raises(MXNetError, match="called twice"):
        autograd.gradients(twice(twice(put([1.0], param=True))[0])[0])


def test_one_of_ours_may_be_called_twice():
    twice, x = autograd.Exp(), put([0.5], param=True)
    check(autograd.gradients(twice(twice(x)[0])[0])[x], [np.exp(np.exp(0.5) + 0.5)])


def test_an_operator_gives_every_inputs_gradient_before_and_after_a_backward_pass():
    a, b, c = draw(2, 3), draw(3, 2), draw(2, 2)
    x, w, dy = put(a), put(b, param=True), put(c)
    y = autograd.gemm(x, autograd.tanh(w), put(c), alpha=2)
    for _ in range(2):
        for found, want in zip(y.creator.backward(dy.data), [2 * c @ np.tanh(b).T, 2 * a.T @ c, c], strict=True):
            check(found, want)
        found = autograd.gradients(total(y))
        assert list(found) == [id(w)]
        check(found[w], 2 * a.T @ np.ones((2, 2)) / np.cosh(b) ** 2)


def test_a_tensor_that_is_given_twice_has_a_gradient_for_each_position():
    x = put([2.0], param=True)
    y = autograd.div(x, x)
    assert [get(each).item() for each in y.creator.backward(1.0)] == [0.5, -0.5]
    check(autograd.gradients(y)[x], [0])


def test_history_belongs_to_a_tensor_and_not_to_its_data():
    x = put([2.0], param=True)
    y = autograd.mul(x, x)
    check(autograd.gradients(autograd.mul(tensor.from_raw_tensor(y.data), x))[x], [4])
    creator, y.creator = y.creator, None
    check(autograd.gradients(autograd.mul(y, x))[x], [4])
    y.creator = creator
    check(autograd.gradients(autograd.mul(y, x))[x], [12])


def test_forgetting_a_creator_frees_what_it_kept_without_the_garbage_collector():
    gc.disable()
    try:
        x = put([2.0], param=True)
        hidden = autograd.exp(x)
        y = autograd.mul(hidden, hidden)
        kept, parameter = weakref.ref(hidden.data._array.tensor), weakref.ref(x)
        del hidden, x
        assert kept() is not None and parameter() is not None
        y.creator = None
        assert kept() is None and parameter() is None
    finally:
        gc.enable()


def test_writing_to_a_result_or_a_target_changes_no_gradient():
    x, t = put([1.0, 2], param=True), put([0.0, 1])
    y = autograd.exp(x)
    loss = autograd.add(
        total(autograd.mul(y, y)), autograd.softmax_cross_entropy(autograd.reshape(x, (1, 2)), t.reshape((1, 2)))
    )
    before = get(autograd.gradients(loss)[x])
    y.reshape((2, 1)).set_value(7)
    t.set_value(0.5)
    check(autograd.gradients(loss)[x], before, tol=0)
    check(y, [7, 7])


def test_a_result_may_change_its_shape_and_dtype_before_it_is_used():
    x = put([1.0, 2], param=True)
    y = autograd.mul(x, x)
    y.data = y.reshape((2, 1)).as_type(tensor.float16).data
    found = autograd.gradients(total(y))[x]
    assert found.dtype == tensor.float32
    check(found, [2, 4])


def test_a_gradient_of_zero_is_yielded_and_an_absent_one_is_not():
    class First(autograd.Operator):
        def forward(self, a, b):
            return a.Clone()

        def backward(self, dy):
            return dy, None

    a, b, c = (put([2.0], param=True) for _ in range(3))
    found = autograd.gradients(autograd.add(First()(a, autograd.exp(b))[0], autograd.less(c, a)))
    assert set(found) == {id(a), id(c)}
    check(found[c], [0])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "kind", [layer.BatchNorm2d, layer.Dropout, lambda: layer.CudnnRNN(3, batch_first=False, num_layers=2, dropout=0.5)]
)
def test_a_gradient_follows_the_mode_of_its_own_call(kind, training):
    autograd.training = training
    x, dy = put(draw(4, 3, 3), param=True), put(draw(4, 3, 3))
    y = kind()(x)
    want = y.creator.backward(dy.data)
    autograd.training = not training
    check(autograd.gradients(total(autograd.mul(y, dy)))[x], get(want[0] if isinstance(want, tuple) else want))


def test_mxnets_switches_and_ours_leave_each_other_alone():
    x = put([3.0], param=True)
    with mx.autograd.record(train_mode=False):
        check(autograd.gradients(autograd.mul(x, x))[x], [6])
        assert mx.autograd.is_recording() and not (mx.autograd.is_training() or mx.is_np_shape())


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
