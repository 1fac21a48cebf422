import copy
import gc
import re
import weakref

import numpy as np
import pytest

from singa import autograd, device, layer, model, opt, singa_wrap, tensor
from tests.singa.helpers import check, draw, get, put
from tests.test_docs import ROOT, run


def is_compiled(y):
    return type(y.creator).__name__ == "CompiledForward"


class Trained(model.Model):
    def __init__(self):
        super().__init__()
        self.optimizer = opt.SGD(0.05, momentum=0.9, weight_decay=0.01)
        self.head = layer.Linear(3)

    def train_one_batch(self, x, y):
        out = self.forward(x)
        loss = autograd.softmax_cross_entropy(out, y)
        self.optimizer(loss)
        return out, loss


class Residual(Trained):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = layer.Conv2d(2, 3, padding=1, bias=False), layer.BatchNorm2d()
        self.pool, self.drop = layer.MaxPool2d(2), layer.Dropout(0.25)

    def forward(self, x):
        for _ in range(2):
            x = autograd.relu(autograd.add(self.norm(self.conv(x)), x))
        return self.head(self.drop(autograd.flatten(self.pool(x))))


class Mixed(Trained):
    """Draws out of the graph's own order, computes off the record, and carries a state from call to call."""

    def initialize(self, x):
        self.inner, self.carried = layer.Linear(32), tensor.zeros((32,))

    def forward(self, x):
        x = self.inner(autograd.flatten(x))
        first, second = autograd.dropout(x), autograd.dropout(autograd.tanh(x))
        noise = tensor.Tensor(x.shape).gaussian(0, 0.1)
        noise += x * 0.5 + self.carried
        self.carried.copy_data(tensor.average(x, 0))
        return self.head(autograd.sum(second, first, noise, tensor.from_raw_tensor(x.data)))


class Recurrent(Trained):
    def initialize(self, x):
        self.rnn = layer.CudnnRNN(4, num_layers=2, dropout=0.25, return_sequences=False)

    def forward(self, x):
        return self.head(self.rnn(autograd.reshape(x, (0, 4, -1))))


def history(kind, use_graph, between=lambda net, step: None):
    """Train and predict, with new tensors and two sizes of batch. Return all the numbers, and what ran as a graph."""
    np.random.seed(0)
    device.get_default_device().SetRandSeed(0)
    net, numbers, compiled = kind(), [], []
    net.compile([tensor.Tensor((4, 2, 4, 4))], use_graph=use_graph)
    for step, size in enumerate([4, 4, 3, 4, 3, 4]):
        between(net, step)
        x = put(draw(size, 2, 4, 4))
        net.train()
        out, loss = net(x, put(np.arange(size) % 3))
        net.eval()
        prediction = net(x)
        numbers += [get(each) for each in (out, loss, prediction, *net.get_states().values())]
        compiled.append((is_compiled(out), is_compiled(prediction)))
    return numbers, compiled


def compare(kind, between=lambda net, step: None):
    (wanted, _), (found, compiled) = history(kind, False, between), history(kind, True, between)
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)
    return compiled


@pytest.mark.parametrize("kind", [Residual, Mixed, Recurrent])
def test_a_graph_gives_the_numbers_of_eager_calls(kind):
    assert compare(kind) == [(each, each) for each in (False, True, False, True, True, True)]


@pytest.mark.parametrize(
    "change",
    [
        lambda net: setattr(net.drop, "ratio", 0.5),
        lambda net: setattr(net.head, "b", put([1.0, 2, 3], param=True)),
        lambda net: setattr(net.head.b, "data", put([1.0, 2, 3]).data),
        lambda net: setattr(net.norm, "running_var", put([2.0, 3])),
        lambda net: setattr(net.conv.W, "stores_grad", False),
        lambda net: setattr(net, "head", layer.Linear(8, 3)),
        lambda net: net.conv.W.set_value(0.1),
    ],
)
def test_a_graph_follows_changes_to_the_model(change):
    assert compare(Residual, lambda net, step: step == 2 and change(net))[-1] == (True, True)


class Doubled(autograd.Operator):
    def forward(self, x):
        return singa_wrap.MultFloat(x, 2)

    backward = forward


def count_calls(net, x):
    net.calls = getattr(net, "calls", 0) + 1
    return autograd.clip(x, max=net.calls / 10)


def keep(net, x):
    net.kept.append(x)
    return autograd.tanh(x)


def overwrite(net, x):
    x *= 2
    return x


@pytest.mark.parametrize(
    ("step", "says"),
    [
        (lambda net, x: Doubled()(x)[0], "Python operator Doubled"),
        (lambda net, x: x if x.l1() > 0.3 else autograd.negative(x), "reads the values"),
        (lambda net, x: autograd.add(x, put(draw(3))), "copies values from NumPy"),
        (count_calls, "attribute 'calls'"),
        (keep, "keeps an intermediate"),
        (overwrite, "in place"),
    ],
)
def test_an_untraceable_model_runs_eagerly_and_says_so_once(step, says):
    class Net(Trained):
        def initialize(self, x):
            self.kept = []

        def forward(self, x):
            return step(self, self.head(autograd.flatten(x)))

    with pytest.warns(RuntimeWarning, match=says) as caught:
        assert not np.any(compare(Net))
    assert len(caught) == 1


def test_nested_arguments_and_outputs_and_unused_heads():
    class Net(model.Model):
        def __init__(self):
            self.main, self.side = layer.Linear(2), layer.Linear(2)

        def forward(self, pair, squash=False):
            x = autograd.sub(*pair)
            return {"main": autograd.tanh(self.main(x)) if squash else self.main(x), "side": [self.side(x), None]}

    net, (a, b) = Net(), (put(draw(2, 2)) for _ in range(2))
    net.compile([[a, b]], use_graph=True)
    for pair, squash in [((a, a), False), ((a, b), False), ((b, a), True)] * 2:
        found, want = net.forward(pair, squash=squash), (get(pair[0]) - get(pair[1])) @ get(net.main.W)
        check(found["main"], np.tanh(want) if squash else want)
        assert found["side"][1] is None
        assert set(autograd.gradients(autograd.reduce_sum(found["main"]))) == {id(net.main.W), id(net.main.b)}
    assert is_compiled(found["main"])
    assert type(found["main"].creator.unfolded()[0].creator) is autograd.Tanh


def test_a_graph_has_gradients_in_evaluation_too():
    net, x = Residual(), put(draw(2, 2, 4, 4), param=True)
    net.compile([x], is_train=False, use_graph=True)
    eager, compiled = (autograd.gradients(autograd.reduce_sum(net(x)))[x] for _ in range(2))
    check(compiled, get(eager), tol=1e-4)


def test_two_calls_of_a_graph_may_meet_in_one_loss():
    net, xs = Residual(), [put(draw(2, 2, 4, 4)) for _ in range(2)]
    net.drop.ratio = 0
    net.compile(xs[:1], use_graph=True)
    losses = [autograd.reduce_sum(autograd.mul(*map(net.forward, xs))) for _ in range(2)]
    first, second = (autograd.gradients(loss)[net.conv.W] for loss in losses)
    check(second, get(first), tol=1e-3)


@pytest.mark.parametrize("kind", [Residual, Mixed])
def test_compile_changes_no_state(kind):
    net, x = kind(), put(draw(4, 2, 4, 4))
    net.compile([x])
    watched = [*net.get_states().values(), getattr(net, "carried", x)]
    before = [get(each) for each in watched]
    net.compile([x], is_train=False)
    assert not (autograd.training or net.training)
    for each, want in zip(watched, before, strict=True):
        check(each, want, tol=0)
    assert not get(net.norm.running_mean if kind is Residual else net.carried).any()


def test_a_compiled_model_can_be_copied_and_keeps_no_batch():
    net, x = Residual(), put(draw(4, 2, 4, 4))
    net.compile([x], use_graph=True)
    for _ in range(2):
        net(x, put([0, 1, 2, 0]))
    twin = copy.deepcopy(net)
    twin.head.W.set_value(0)
    assert get(net.head.W).any() and twin.get_states().keys() == net.get_states().keys()
    batch = weakref.ref(x.data)
    weight = weakref.ref(net.head.W)
    gc.disable()
    try:
        del x
        assert batch() is None
        del net
        assert weight() is None
    finally:
        gc.enable()


def test_a_training_loop_of_2020():
    class Net(autograd.Layer):
        def __init__(self):
            self.first, self.second = autograd.Linear(2, 8), autograd.Linear(8, 2)

        def __call__(self, x):
            return self.second(autograd.tanh(self.first(x)))

    net, sgd = Net(), opt.SGD(lr=0.3, momentum=0.9)
    x = tensor.Tensor(data=np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32), requires_grad=False)
    for _ in range(60):
        loss = autograd.softmax_cross_entropy(net(x), put(np.eye(2, dtype=int)[[0, 1, 1, 0]]))
        for p, g in autograd.backward(loss):
            sgd.update(p, g)
        sgd.step()
    assert get(net(x)).argmax(1).tolist() == [0, 1, 1, 0]


def test_the_example_learns(tmp_path):
    output = run(ROOT / "examples" / "train_digits_singa.py", "--epochs=4", cwd=tmp_path)
    assert float(re.search(r"accuracy .*: (.*)%", output)[1]) > 97


def test_the_version_1_api_says_that_it_is_not_supported():
    with pytest.raises(ImportError, match="version 1 API"):
        from singa import net  # noqa: F401


def test_a_device_refuses_to_repeat_calls_that_it_did_not_hold_back():
    dev = device.get_default_device()
    dev.EnableGraph(True)
    dev.EnableGraph(False)
    dev.RunGraph()
    with pytest.raises(NotImplementedError, match="use_graph=True"):
        dev.RunGraph()
    dev.ResetGraph()
    dev.RunGraph()
