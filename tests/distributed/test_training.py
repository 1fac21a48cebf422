"""Workers that share each batch learn what one process learns from the whole of it."""

import tempfile

import numpy as np
import pytest

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.contrib import amp
from tests.distributed.jobs import run_job
from tests.distributed.models import (
    BATCH,
    MOMENTUM,
    STEPS,
    X,
    Y,
    assert_same_weights,
    backward,
    network,
    share,
    store_for,
    weights,
)
from tests.distributed.test_overlap import small_buckets
from tests.module import models as symbolic

TWO = [mx.cpu(0), mx.cpu(1)]
#: The last third of each batch reads one row, and nothing reads rows 8 and 9.
TOKENS = np.concatenate([np.random.RandomState(1).randint(8, size=(STEPS, 8)), np.zeros((STEPS, 4))], 1)


def with_trainer(rank, size, on_store=None, contexts=None, optimizer=("sgd", MOMENTUM), dtype="float32"):
    net, kind = network(contexts, dtype=dtype), "dist_device_sync" if contexts else "dist_sync"
    trainer = gluon.Trainer(net.collect_params(), *optimizer, store_for(size, kind), update_on_kvstore=on_store)
    for step in range(STEPS):
        backward(net, step, rank, size, contexts, dtype)
        trainer.step(BATCH)
        trainer.set_learning_rate(trainer.learning_rate / 2)
    return weights(net)


def with_clipping(rank, size):
    net = network()
    trainer = gluon.Trainer(net.collect_params(), "adam", {}, store_for(size), update_on_kvstore=False)
    for step in range(STEPS):
        backward(net, step, rank, size)
        trainer.allreduce_grads()
        gluon.utils.clip_global_norm([param.grad() for param in net.collect_params().values()], 1)
        trainer.update(BATCH)
    return weights(net)


@mx.use_np
def with_numpy(rank, size, on_store):
    net = network()
    trainer = gluon.Trainer(net.collect_params(), "sgd", MOMENTUM, store_for(size), update_on_kvstore=on_store)
    for step in range(STEPS):
        with autograd.record():
            loss = mx.np.tanh(net(mx.np.array(share(X[step], rank, size))))
        loss.backward()
        trainer.step(BATCH)
    return weights(net)


def with_branches(rank, size, on_store):
    """Sample `i` goes through branch `i // 4`, so some workers never use some branches. Nobody uses the last."""
    branches = [gluon.Parameter(f"branch{number}", shape=(5,), init="ones") for number in range(4)]
    for branch in branches:
        branch.initialize()
        branch.grad()[:] = 1000  # What an old batch left.
    trainer = gluon.Trainer(branches, "sgd", MOMENTUM, store_for(size), update_on_kvstore=on_store)
    for step in range(STEPS):
        with autograd.record():
            terms = [branches[i // 4].data() * nd.array(X[step, i]) for i in share(np.arange(BATCH), rank, size)]
            loss = nd.add_n(*map(nd.square, terms))
        loss.backward()
        with pytest.raises(UserWarning, match="has not been updated"):
            trainer.step(BATCH)
        trainer.step(BATCH, ignore_stale_grad=True)
    return [branch.data().asnumpy() for branch in branches]


def with_embedding(rank, size, on_store=None, sparse_weight=False):
    mx.random.seed(rank if sparse_weight else 0)  # Its first rows are fetched from the first worker.
    table = gluon.contrib.nn.SparseEmbedding(10, 3) if sparse_weight else gluon.nn.Embedding(10, 3, sparse_grad=True)
    table.initialize(mx.init.Normal(1))
    trainer = gluon.Trainer(table.collect_params(), "sgd", MOMENTUM, store_for(size), update_on_kvstore=on_store)
    for step in range(STEPS):
        with autograd.record():
            loss = nd.square(table(nd.array(share(TOKENS[step], rank, size))) - 1)
        loss.backward()
        trainer.step(BATCH)
    return weights(table)


def fitted(symbol, data, labels, rank, size, contexts, **options):
    data, labels = (np.concatenate([share(batch, rank, size) for batch in each]) for each in (data, labels))
    module = mx.mod.Module(symbol, context=contexts or mx.cpu())
    mx.random.seed(rank)
    batches = mx.io.NDArrayIter(data, labels, BATCH // size)
    options |= {"optimizer_params": MOMENTUM, "initializer": mx.init.Normal(0.5), "num_epoch": 2}
    module.fit(batches, kvstore=store_for(size), **options)
    return [value.asnumpy() for _, value in sorted(module.get_params()[0].items())]


def with_module(rank, size, on_store=True, contexts=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MXNET_UPDATE_ON_KVSTORE", str(int(on_store)))
        return fitted(symbolic.network(), X, Y, rank, size, contexts)


def with_resumed_module(rank, size):
    """Workers save and load after each step, and the process that they are compared with does not."""
    module = mx.mod.Module(symbolic.network())
    with tempfile.TemporaryDirectory() as folder:
        for step in range(STEPS):
            batch = mx.io.NDArrayIter(share(X[step], rank, size), share(Y[step], rank, size), BATCH // size)
            if not module.binded:
                module.bind(batch.provide_data, batch.provide_label)
                if step == 0:
                    module.init_params(arg_params=symbolic.start())
                module.init_optimizer(store_for(size), "sgd", MOMENTUM)
            symbolic.train(module, batch)
            if size > 1:
                module.save_checkpoint(f"{folder}/model", step, save_optimizer_states=True)
                module = mx.mod.Module.load(f"{folder}/model", step, load_optimizer_states=True)
        return [value.asnumpy() for _, value in sorted(module.get_params()[0].items())]


def with_sparse_module(rank, size):
    table = mx.sym.var("table_weight", stype="row_sparse")
    scores = mx.sym.Embedding(mx.sym.var("data"), table, 10, 3, sparse_grad=True)
    symbol, rows = mx.sym.SoftmaxOutput(scores, name="softmax"), lambda batch: {"table_weight": batch.data[0]}
    return fitted(symbol, TOKENS, Y, rank, size, None, sparse_row_id_fn=rows)


RUNS = {
    "trainer": (with_trainer, {}),
    "trainer, updating outside the store": (with_trainer, {"on_store": False}),
    "trainer, two devices each": (with_trainer, {"contexts": TWO, "optimizer": ("adam", {"learning_rate": 0.1})}),
    "trainer, two devices each, outside the store": (with_trainer, {"contexts": TWO, "on_store": False}),
    "float16": (with_trainer, {"dtype": "float16", "optimizer": ("sgd", MOMENTUM | {"multi_precision": True})}),
    "clipping": (with_clipping, {}),
    "numpy": (with_numpy, {"on_store": True}),
    "numpy, outside the store": (with_numpy, {"on_store": False}),
    "unused branches": (with_branches, {"on_store": True}),
    "unused branches, outside the store": (with_branches, {"on_store": False}),
    "row_sparse gradient": (with_embedding, {}),
    "row_sparse gradient, outside the store": (with_embedding, {"on_store": False}),
    "row_sparse weight": (with_embedding, {"sparse_weight": True}),
    "module": (with_module, {}),
    "module, two devices each, outside the store": (with_module, {"contexts": TWO, "on_store": False}),
    "module, resumed": (with_resumed_module, {}),
    "module, row_sparse weight": (with_sparse_module, {}),
}


def every_run(rank, size):
    if size == 3:
        small_buckets()  # So that later steps send during their backward passes.
    return {name: run(rank, size, **options) for name, (run, options) in RUNS.items()}


@pytest.fixture(scope="module")
def outcomes():
    return [run_job(size, every_run) for size in (2, 3)]


@pytest.mark.parametrize("name", RUNS)
def test_two_and_three_workers_match_one_process(name, outcomes):
    run, options = RUNS[name]
    expected = run(0, 1, **options)
    for workers in outcomes:
        assert_same_weights([each[name] for each in workers], expected, 2e-3 if name == "float16" else 1e-5)


def tempted_to_drift(rank, size):
    """Return the weights after each of several things that differ between the workers."""
    found = []
    for optimizer, settings in [
        ("sgd", {}),
        ("sgld", {}),
        ("sgd", {"compression_params": {"type": "2bit", "threshold": 0.1}}),
        ("sgd", {"compression_params": {"type": "2bit", "threshold": 0.1}, "update_on_kvstore": False}),
    ]:
        net = network(seed=rank)
        trainer = gluon.Trainer(net.collect_params(), optimizer, {}, "dist_sync", **settings)
        in_store = "update_on_kvstore" not in settings
        for step in range(3):
            if step == 1 and rank == 0 and in_store:
                net[0].bias.set_data(nd.full(6, 5))
            backward(net, step, rank, size)
            trainer.step(BATCH + rank * in_store)
        assert (net[0].bias.data().mean() > 4) == in_store
        found += weights(net)
    return found


def test_seeds_batch_sizes_noise_and_set_data_do_not_part_the_workers():
    assert_same_weights(run_job(2, tempted_to_drift))


def overflowing(rank, size):
    amp.init()
    for on_store in True, False:
        weight = gluon.Parameter("weight", shape=(1,), init="ones")
        weight.initialize()
        trainer = gluon.Trainer([weight], "sgd", {"learning_rate": 0.25}, "dist_sync", update_on_kvstore=on_store)
        amp.init_trainer(trainer)
        for factor, expected in (np.inf if rank else 1, 1), (1, 0.5):
            with autograd.record(), amp.scale_loss(weight.data() * factor, trainer) as loss:
                loss.backward()
            trainer.step(1)
            assert (weight.data().asscalar(), trainer._amp_loss_scaler.loss_scale) == (expected, 2**15)


def test_an_overflow_on_one_worker_skips_the_step_on_all():
    run_job(2, overflowing)
