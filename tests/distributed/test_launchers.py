"""The ways in which a job is started."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import mxnet as mx
from mxnet import nd
from tests.distributed.jobs import HOST, ON_LOOPBACK, PATIENCE, Launcher, free_port

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_distributed.py"


def dmlc(port, role, workers=2, servers=1):
    counts = {"DMLC_NUM_WORKER": str(workers), "DMLC_NUM_SERVER": str(servers)}
    return {"DMLC_ROLE": role, "DMLC_PS_ROOT_URI": HOST, "DMLC_PS_ROOT_PORT": port, **counts}


def play_role():
    mx.kv.KVStoreServer(None).run()


def count_workers(victim=None, fate=signal.SIGKILL):
    os.environ.pop("GLOO_SOCKET_IFNAME")  # It follows from the scheduler's address.
    store, count = mx.kv.create("dist_sync"), nd.ones(1)
    store.init(0, count)
    if victim in (store.rank, "all"):
        os.kill(os.getpid(), fate)
    store.pushpull(0, count)
    return store.rank, count.asscalar()


def test_importing_mxnet_plays_the_scheduler_and_exits():
    port, program = free_port(), [sys.executable, "-c", "import mxnet; print('not a worker')"]
    environment = os.environ | ON_LOOPBACK | dmlc(port, "scheduler", servers=2)
    with subprocess.Popen(program, env=environment, stdout=subprocess.PIPE) as scheduler, Launcher() as launcher:
        launcher.callback(scheduler.kill)
        early = launcher.process(dmlc(port, "server"), play_role)
        workers = [launcher.process(dmlc(port, "worker"), count_workers) for _ in range(2)]
        assert sorted(worker.result() for worker in workers) == [(0, 2), (1, 2)]
        assert early.process.is_alive()
        late = launcher.process(dmlc(port, "server"), play_role)
        assert (early.result(), late.result()) == (None, None)
        assert (scheduler.communicate(timeout=PATIENCE)[0], scheduler.returncode) == (b"", 0)


@pytest.mark.parametrize("victim", [1, "all"])
def test_the_scheduler_and_servers_end_when_workers_are_killed(victim):
    port = free_port()
    with Launcher() as launcher:
        scheduler, server = (launcher.process(dmlc(port, role), play_role) for role in ("scheduler", "server"))
        killed, other = (
            launcher.process(dmlc(port, "worker") | {"DMLC_WORKER_ID": rank}, count_workers, victim) for rank in "10"
        )
        assert killed.exit_code() == -signal.SIGKILL
        if victim == 1:
            assert "worker 0 of 2 lost contact" in other.error()
            assert "the job has failed" in scheduler.error()
        else:
            assert scheduler.exit_code() == 0
        assert server.exit_code() == 0


def test_a_scheduler_says_why_it_cannot_start():
    with Launcher() as launcher, socket.create_server((HOST, 0)) as taken:
        blocked = launcher.process(dmlc(str(taken.getsockname()[1]), "scheduler"), play_role)
        lonely = launcher.process(dmlc(free_port(), "scheduler") | {"RELIGHT_DIST_TIMEOUT": "2"}, play_role)
        assert "cannot listen at" in blocked.error()
        assert "only 0 of 2 workers joined" in lonely.error()


def test_mpiexec_needs_only_an_address_and_the_first_worker_hosts_it():
    meeting = {"MASTER_ADDR": HOST, "MASTER_PORT": free_port(), "OMPI_COMM_WORLD_SIZE": "2"}
    with Launcher() as launcher:
        workers = [launcher.process(meeting | {"OMPI_COMM_WORLD_RANK": rank}, count_workers) for rank in "01"]
        assert [worker.result() for worker in workers] == [(0, 2), (1, 2)]


@pytest.mark.parametrize(
    ("environment", "says"),
    [
        ({}, "torchrun"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "RANK must be a number from 0 to 1, but is '2'"),
        ({"DMLC_TRACKER_URI": HOST, "DMLC_NUM_SERVER": "0"}, "start it again with `-s 1`"),
        ({"RANK": "0"}, "WORLD_SIZE must be set"),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, "MASTER_ADDR must be set"),
        ({"DMLC_PS_ROOT_URI": HOST}, "DMLC_PS_ROOT_PORT must be set"),
        ({"RANK": "0", "WORLD_SIZE": "1", "RELIGHT_DIST_TIMEOUT": "soon"}, "RELIGHT_DIST_TIMEOUT must be a number"),
    ],
)
def test_a_faulty_environment_is_named(environment, says, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(mx.MXNetError, match=says):
        mx.kv.create("dist_sync")


def test_the_example_learns_under_torchrun(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--master-addr={HOST}", f"--master-port={free_port()}"]
    done = subprocess.run(
        [*torchrun, "--nproc-per-node=2", EXAMPLE, "--epochs=3"],
        cwd=tmp_path,
        env=os.environ | ON_LOOPBACK,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert float(re.findall(r"accuracy (.*)%", done.stdout)[-1]) > 85
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir())[-2:] == ["0003.params", "0003.states"]
