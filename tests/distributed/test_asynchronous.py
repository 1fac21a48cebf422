"""The dist_async store. Barriers fix the order of the pushes where a check needs one."""

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd
from relight._distributed import board
from tests.distributed.jobs import Launcher, free_port, results, run_job
from tests.helpers import check


def pushes_in_any_order_equal_one_stores(rank, size):
    board._CHUNK_BYTES = 50
    for stype in "default", "row_sparse":
        stores = mx.kv.create("dist_async"), mx.kv.create("local")
        for store in stores:
            store.init("w", nd.full((4, 2), 1 + rank * (store is stores[0])).tostype(stype))
            schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)
            store.set_optimizer(mx.optimizer.Adam(0.1, lr_scheduler=schedule))
        for step, pusher in enumerate([0, 1, 1, 0, 1, 1, 1]):
            grad = nd.array(np.random.RandomState(step).randn(4, 2) * np.eye(4)[step % 3, :, None]).tostype(stype)
            for store in stores[rank != pusher :]:
                store.push("w", grad)
            stores[0]._barrier()
            found = [nd.zeros((4, 2), stype=stype) for _ in stores]
            for store, out in zip(stores, found, strict=True):
                if stype == "default":
                    store.pull("w", out)
                else:
                    store.row_sparse_pull("w", out, row_ids=nd.arange(4))
            check(*found)
            stores[0]._barrier()


def take_steps(rank, count):
    """Each step lowers the weight by 1."""
    net = gluon.nn.Dense(1, in_units=1, use_bias=False)
    net.initialize("zeros")
    store = mx.kv.create("dist_device_async")
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}, store)
    for _ in range(count):
        with autograd.record():
            loss = net(nd.ones((1, 1)))
        loss.backward()
        trainer.step(1)
    return store, net.weight


def no_update_is_lost(rank, size):
    store, weight = take_steps(rank, 10 + 15 * rank)
    store._barrier()
    store.pull(0, weight.data())
    check(weight.data(), [[-35]])


def a_module_trains(rank, size):
    x = np.random.RandomState(rank).randn(100 * (rank + 1), 3)
    batches = mx.io.NDArrayIter(x, x.argmax(1), 20)
    module = mx.mod.Module(
        mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3), name="softmax")
    )
    module.fit(batches, num_epoch=4, kvstore="dist_async", optimizer_params={"learning_rate": 0.3, "momentum": 0.5})
    assert dict(module.score(batches, "acc"))["accuracy"] > 0.85


def updates_must_be_in_the_store(rank, size):
    store, weight = mx.kv.create("dist_async"), gluon.Parameter("weight", shape=1)
    weight.initialize()
    store.init(0, nd.ones(1))
    with pytest.raises(mx.MXNetError, match="needs an optimizer"):
        store.push(0, nd.ones(1))
    with pytest.raises(ValueError, match="update_on_kvstore cannot be False"):
        gluon.Trainer([weight], "sgd", kvstore="dist_async", update_on_kvstore=False).step(1)


def all_checks(rank, size):
    for each in pushes_in_any_order_equal_one_stores, no_update_is_lost, a_module_trains, updates_must_be_in_the_store:
        each(rank, size)


def test_two_workers():
    run_job(2, all_checks)


def last_weight(rank, size):
    return take_steps(rank, 300 if rank else 1)[1].data().asscalar()


def test_the_others_go_on_when_the_worker_that_hosts_the_rendezvous_is_done():
    with Launcher() as launcher:
        workers = launcher.start(2, last_weight, MASTER_PORT=free_port(), TORCHELASTIC_USE_AGENT_STORE="False")
        assert min(results(workers)) == -301
