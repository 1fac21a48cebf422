import pytest

import mxnet as mx
from mxnet import autograd, nd
from mxnet.gluon import Parameter, Trainer
from relight._core.errors import FormatError, UnsupportedError
from tests.helpers import check

TWO = [mx.cpu(0), mx.cpu(1)]


def ones(name="w", ctx=None, **settings):
    param = Parameter(name, shape=(1,), **settings)
    param.initialize("ones", ctx)
    return param


def backward(*weights):
    """Give each weight its own value as its gradient."""
    with autograd.record():
        losses = [weight * weight / 2 for weight in weights]
    autograd.backward(losses)


def values(*params):
    return [weight.asscalar() for param in params for weight in param.list_data()]


def test_step_scales_by_batch_size_and_multipliers():
    params = [ones("a"), ones("b", lr_mult=0.5, wd_mult=0), ones("c", grad_req="null")]
    trainer = Trainer(params, "sgd", {"learning_rate": 9, "wd": 0.25, "rescale_grad": 2})
    trainer.set_learning_rate(1)
    backward(params[0].data(), params[1].data())
    trainer.step(4)
    check(values(*params), [0.25, 0.75, 1])
    assert trainer.learning_rate == trainer.optimizer.lr == 1


def test_stale_gradients_raise_or_are_skipped():
    used, idle = ones("used"), ones("idle")
    trainer = Trainer([used, idle, used], "sgd", {"learning_rate": 0.5, "wd": 0.5})
    backward(used.data())
    with pytest.raises(UserWarning, match="`idle`"):
        trainer.step(1)
    for _ in range(2):
        trainer.step(1, ignore_stale_grad=True)
        check(values(used, idle), [0.25, 1])


def test_sgd_makes_one_call_for_each_dtype_and_device(monkeypatch):
    calls, operator = [], nd.multi_sgd_update
    monkeypatch.setattr(nd, "multi_sgd_update", lambda *a, **k: calls.append(k["num_weights"]) or operator(*a, **k))
    params = [ones(f"w{i}", TWO, dtype="float32" if i else "float64") for i in range(70)]
    backward(*(weight for param in params for weight in param.list_data()))
    Trainer(params, "sgd", {"learning_rate": 0.25}).step(1)
    assert calls == [1, 69, 1, 69]
    check(values(*params), [0.5] * 140)


@pytest.mark.parametrize("contexts", [TWO, [mx.cpu(0), mx.cpu_pinned(0)]])
def test_replicas_share_the_sum_of_their_new_gradients(contexts):
    param = ones(ctx=contexts)
    trainer = Trainer([param], "sgd", {"learning_rate": 0.25})
    backward(*param.list_data())
    trainer.allreduce_grads()
    check([grad.asscalar() for grad in param.list_grad()], [2, 2])
    trainer.update(1)
    backward(param.list_data()[1])
    trainer.step(1, ignore_stale_grad=True)
    check(values(param), [0.375, 0.375])
    assert trainer.optimizer.num_update == 2


@pytest.mark.parametrize("contexts", [[mx.cpu(0)], [mx.cpu(3)], TWO])
def test_training_resumes_on_any_devices(contexts, tmp_path):
    def train(param, trainer):
        for _ in range(3):
            backward(*param.list_data())
            trainer.step(len(param.list_ctx()))

    old, new = ones(), ones(ctx=contexts)
    first, second = Trainer([old], "adam", {"learning_rate": 0.1}), Trainer([new], "sgd")
    train(old, first)
    first.save_states(tmp_path / "run.states")
    new.set_data(old.data())
    second.load_states(tmp_path / "run.states")
    old.lr_mult = new.lr_mult = 0.5
    train(old, first)
    train(new, second)
    check(values(new), values(old) * len(contexts))


def test_a_dict_is_sorted_by_name():
    assert Trainer({name: ones(name) for name in "bca"}, "sgd")._param2idx == {"a": 0, "b": 1, "c": 2}


def test_a_failed_save_or_load_loses_nothing(tmp_path):
    path, trainer = tmp_path / "run.states", Trainer([ones()], "adam")
    trainer.save_states(path)
    saved, optimizer = path.read_bytes(), trainer.optimizer
    optimizer.unsavable = (each for each in ())
    with pytest.raises(TypeError):
        trainer.save_states(path)
    assert path.read_bytes() == saved
    path.write_bytes(saved[:-9])
    with pytest.raises(FormatError, match=r"run\.states.*cut short"):
        trainer.load_states(path)
    assert trainer.optimizer is optimizer


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Trainer([ones()], "sgd", kvstore="dist_sync"), UnsupportedError),
        (lambda: Trainer([ones()], "sgd", compression_params={"type": "2bit"}), UnsupportedError),
        (lambda: Trainer([ones("a"), ones("b", TWO)], "sgd"), ValueError),
        (lambda: Trainer([ones()], mx.optimizer.SGD(), {"wd": 1}), ValueError),
        (lambda: Trainer([nd.ones(1)], "sgd"), ValueError),
        (lambda: Trainer({}, "sgd"), ValueError),
    ],
)
def test_refusals(make, error):
    with pytest.raises(error):
        make()
