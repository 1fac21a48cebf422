"""Workers that die, hang, leave early or never come."""

import os
import signal

import pytest

import mxnet as mx
from mxnet import gluon, nd
from tests.distributed.jobs import Launcher, run_job
from tests.distributed.models import BATCH, STEPS, assert_same_weights, backward, network, weights


def train(rank, size, folder, on_store, dies_at=None):
    """Resume from the latest checkpoint in a folder, and save one there after each step."""
    net, done = network(), len(list(folder.glob("*.states")))
    settings = {"lr_scheduler": mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.1)}
    trainer = gluon.Trainer(net.collect_params(), "adam", settings, "dist_sync", update_on_kvstore=on_store)
    if done:
        net.load_parameters(str(folder / f"{done}.params"))
        trainer.load_states(folder / f"{done}.states")
    elif rank == 0:
        trainer.save_states(folder / "untrained")  # Saving never involves the others, even before the first step.
    loader = gluon.data.DataLoader(list(range(done, STEPS)), 1, num_workers=1)  # Its process inherits the connections.
    for step in (int(batch.asscalar()) for batch in loader):
        backward(net, step, rank, size)
        if (rank, step) == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        trainer.step(BATCH)
        if rank == 0:
            net.save_parameters(str(folder / f"{step + 1}.params"))
            trainer.save_states(folder / f"{step + 1}.states")
    return done, weights(net)


@pytest.mark.parametrize(("victim", "on_store"), [(1, True), (0, False)])
def test_a_killed_worker_ends_the_job_which_then_resumes_exactly(victim, on_store, tmp_path_factory):
    (_, expected), *_ = run_job(3, train, tmp_path_factory.mktemp("whole"), on_store)
    folder = tmp_path_factory.mktemp("interrupted")
    with Launcher() as launcher:
        workers = launcher.start(3, train, folder, on_store, (victim, 2))
        assert workers.pop(victim).exit_code() == -signal.SIGKILL
        for survivor in workers:
            assert "lost contact with another worker" in (error := survivor.error()), error
            assert "Restart the job from its last checkpoint" in error
        starts, found = zip(*[worker.result() for worker in launcher.start(3, train, folder, on_store)], strict=True)
    assert starts == (2, 2, 2)
    assert_same_weights(found, expected, tol=0)


def hangs_on_worker_one(rank, size):
    store = mx.kv.create("dist_sync")
    store.init(0, nd.ones(1))
    if rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    with pytest.raises(mx.MXNetError, match=r"silent for 8 seconds \(RELIGHT_DIST_TIMEOUT\)"):
        store.push(0, nd.ones(1))
    with pytest.raises(mx.MXNetError, match="lost contact"):
        store._barrier()


def test_the_time_out_covers_a_worker_that_hangs_and_one_that_never_comes():
    with Launcher() as hung, Launcher() as incomplete:
        waiting, _ = hung.start(2, hangs_on_worker_one, RELIGHT_DIST_TIMEOUT="8")
        lonely = incomplete.worker(0, 3, mx.kv.create, "dist_sync", RELIGHT_DIST_TIMEOUT="4")
        assert "workers [1, 2] of 3 did not join within 4 seconds" in lonely.error()
        waiting.result()


def takes_unequal_steps(rank, size):
    store = mx.kv.create("dist_sync")
    store.init(0, nd.ones(1))
    for _ in range(2 - rank):
        store.push(0, nd.ones(1))


def test_a_worker_that_runs_out_of_batches_is_named():
    with Launcher() as launcher:
        longer, shorter = launcher.start(2, takes_unequal_steps)
        assert "worker 1 has ended while worker 0 is summing" in longer.error()
        shorter.result()
