from unittest import mock

import pytest

import mxnet as mx
from mxnet import autograd, nd
from mxnet.gluon import Parameter, Trainer
from relight._core.types.errors import FormatError, UnsupportedError
from relight._ops.optim.update_op import UpdateOp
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


def test_a_parameter_that_a_store_has_updated_may_sit_a_step_out():
    used, idle = ones("used", TWO), ones("idle", TWO)
    trainer = Trainer([used, idle], "sgd", {"learning_rate": 0.25}, update_on_kvstore=True)
    backward(*used.list_data())
    with pytest.raises(UserWarning, match="`idle`"):
        trainer.step(1)
    backward(*idle.list_data())
    trainer.step(1)
    backward(*used.list_data())
    trainer.step(1)
    check(values(used, idle), [0.25, 0.25, 0.5, 0.5])


def test_sgd_makes_one_call_for_each_device():
    params = [ones(f"w{i}", TWO, dtype="float32" if i else "float64") for i in range(70)]
    backward(*(weight for param in params for weight in param.list_data()))
    with mock.patch.object(UpdateOp, "apply_to_all", autospec=True, side_effect=UpdateOp.apply_to_all) as update:
        Trainer(params, "sgd", {"learning_rate": 0.25}, update_on_kvstore=False).step(1)
    assert [len(call.args[1][0]) for call in update.call_args_list] == [70, 70]
    check(values(*params), [0.5] * 140)


@pytest.mark.parametrize("contexts", [TWO, [mx.cpu(0), mx.cpu_pinned(0)]])
def test_replicas_share_the_sum_of_their_new_gradients(contexts):
    param = ones(ctx=contexts)
    trainer = Trainer([param], "sgd", {"learning_rate": 0.25}, update_on_kvstore=False)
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


@pytest.mark.parametrize("grad_stype", ["default", "row_sparse"])
@pytest.mark.parametrize("update_on_kvstore", [None, True, False])
@pytest.mark.parametrize("kvstore", ["local", "device", "nccl"])
def test_every_store_trains_as_one_device_does(kvstore, update_on_kvstore, grad_stype):
    """Edits, casts and idle replicas must reach a store that updates the weights, and leave the momentum alone."""
    alone, shared = ones(), ones(ctx=TWO, grad_stype=grad_stype)
    settings = {"learning_rate": 0.125, "momentum": 0.5}
    trainers = Trainer([alone], "sgd", settings), Trainer([shared], "sgd", settings, kvstore, None, update_on_kvstore)
    for param, trainer in zip([alone, shared], trainers, strict=True):
        for change in "none", "set_data", "in place", "cast", "idle":
            if change == "set_data":
                param.set_data(nd.array([3]))
            elif change == "cast":
                param.cast("float32")
            for weight in param.list_data() if change == "in place" else ():
                weight *= 2
            active = param.list_data()[-1:] if change == "idle" else param.list_data()
            backward(*active)
            trainer.step(len(active), ignore_stale_grad=change == "idle")
    check(values(shared), values(alone) * 2)
    assert trainers[1]._kvstore.type == kvstore


def test_without_a_store_each_replica_follows_its_own_gradient():
    param = ones(ctx=TWO)
    param.list_data()[1][:] = 3
    backward(*param.list_data())
    Trainer([param], "sgd", {"learning_rate": 0.5}, kvstore=None).step(1)
    check(values(param), [0.5, 1.5])


def test_gradients_are_compressed():
    param = ones(ctx=TWO)
    backward(*param.list_data())
    Trainer([param], "sgd", {"learning_rate": 1}, compression_params={"type": "2bit", "threshold": 0.125}).step(1)
    check(values(param), [0.75, 0.75])


def test_a_given_store_holds_the_weights_of_one_trainer():
    store, param, pulled = mx.kv.create(), ones(), nd.zeros(1)
    backward(param.data())
    Trainer([param], "sgd", {"learning_rate": 0.25}, kvstore=store).step(1)
    store.pull(0, pulled)
    check(pulled, [0.75])
    with pytest.raises(mx.MXNetError, match="initialized twice"):
        Trainer([ones()], "sgd", kvstore=store).step(1)


class Relay(mx.kv.KVStoreBase):
    """A custom store that keeps its own copy of the weights, and updates them."""

    type = "relay"

    def __init__(self):
        self.weights = {}

    def is_capable(self, capability):
        return True

    def set_optimizer(self, optimizer):
        self.update = mx.optimizer.get_updater(optimizer)

    def broadcast(self, key, value, out, priority=0):
        self.weights[key] = value.copy()

    def pushpull(self, key, value, out=None, priority=0):
        self.update(key, sum(each.as_in_context(mx.cpu()) for each in value), self.weights[key])
        for each in out:
            each[:] = self.weights[key]


@pytest.mark.parametrize("make_store", [Relay, lambda: "TestStore"])
def test_custom_stores(make_store):
    param = ones(ctx=TWO)
    trainer = Trainer([param], "sgd", {"learning_rate": 0.25}, kvstore=make_store())
    for start in 1, 8:
        param.set_data(nd.array([start]))
        backward(*param.list_data())
        trainer.step(1)
        check(values(param), [start / 2] * 2)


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
        (lambda: Trainer([ones()], "sgd", kvstore="dist_async").step(1), mx.MXNetError),
        (lambda: Trainer([ones()], "sgd", kvstore=3).step(1), TypeError),
        (lambda: Trainer([ones(ctx=TWO)], "sgd", None, "local", {"type": "2bit"}).step(1), UnsupportedError),
        (lambda: Trainer([ones(ctx=TWO)], "sgd").allreduce_grads(), AssertionError),
        (lambda: Trainer([ones(ctx=TWO)], "sgd").update(1), AssertionError),
        (lambda: Trainer([ones(ctx=TWO)], "sgd", kvstore="teststore", update_on_kvstore=True).step(1), ValueError),
        (lambda: Trainer([ones(ctx=TWO, grad_stype="row_sparse")], "sgd", kvstore="teststore").step(1), ValueError),
        (lambda: Trainer([ones(stype="row_sparse")], "sgd", update_on_kvstore=False).step(1), ValueError),
        (lambda: Trainer([ones(stype="row_sparse")], "sgd", kvstore=None).step(1), TypeError),
        (lambda: Trainer([ones("a"), ones("b", TWO)], "sgd"), ValueError),
        (lambda: Trainer([ones()], mx.optimizer.SGD(), {"wd": 1}), ValueError),
        (lambda: Trainer([nd.ones(1)], "sgd"), ValueError),
        (lambda: Trainer({}, "sgd"), ValueError),
    ],
)
def test_refusals(make, error):
    with pytest.raises(error):
        make()
