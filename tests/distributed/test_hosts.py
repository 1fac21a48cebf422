"""Jobs between hosts, which are network namespaces. Making those takes iproute2, and usually root."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch.distributed as dist

import mxnet as mx
from benchmarks.network import Network, NoNetworkError
from relight._distributed import deadline, roles
from tests.distributed.hosts import PORT, TROUBLE, Cluster, Pause, train
from tests.distributed.jobs import PATIENCE, results
from tests.distributed.models import assert_same_weights
from tests.distributed.test_launchers import dmlc, play_role

IMPATIENT = {"RELIGHT_DIST_TIMEOUT": "6"}


@contextlib.contextmanager
def three_hosts():
    with contextlib.ExitStack() as stack:
        try:
            hosts = stack.enter_context(Network(3))
            hosts.limit(0, "100gbit")  # The kernel may lack tbf.
        except NoNetworkError as error:
            pytest.skip(f"there are no network namespaces here: {error}")
        yield stack.enter_context(Cluster(hosts))


@pytest.fixture
def cluster():
    with three_hosts() as made:
        yield made


def outcome(workers, first=0):
    firsts, found = zip(*results(workers), strict=True)
    assert set(firsts) == {first}
    return found


@pytest.fixture(scope="module")
def uninterrupted():
    with three_hosts() as cluster:
        return outcome(cluster.train())


def assert_lost_contact(worker):
    error = worker.error().rpartition("JobError: ")[2]
    assert "lost contact with another worker" in error, error
    assert "silent for 6 seconds (RELIGHT_DIST_TIMEOUT). Restart the job from its last checkpoint" in error


def test_three_hosts_end_with_one_process_weights(uninterrupted):
    assert_same_weights(uninterrupted, train(0, 1)[1])


def test_a_slow_link_changes_no_bit(cluster, uninterrupted):
    cluster.hosts.limit(1, "100mbit")
    assert_same_weights(outcome(cluster.train()), uninterrupted[0], tol=0)


@pytest.mark.parametrize("has_scheduler", [False, True], ids=["torchrun's variables", "MXNet's variables"])
def test_the_first_host_may_know_itself_by_a_loopback_address(has_scheduler, cluster, uninterrupted):
    """Debian, for one, gives a machine's own name such an address."""
    workers = []
    for rank, host in enumerate([0, 0, 1]):
        address = cluster.hosts.addresses[0] if host else "127.1"  # Like a name, it has to be resolved.
        job = {"MASTER_ADDR": address, "MASTER_PORT": PORT, "WORLD_SIZE": "3", "RANK": str(rank)}
        if has_scheduler:
            job = dmlc(PORT, "worker", 3, 0) | {"DMLC_PS_ROOT_URI": address, "DMLC_WORKER_ID": str(rank)}
        if has_scheduler and rank == 0:
            cluster.on(0, job | {"DMLC_ROLE": "scheduler"}, play_role)
        workers.append(cluster.on(host, job, train, rank, 3))
    assert_same_weights(outcome(workers), uninterrupted[0], tol=0)


def test_after_a_partition_all_fail_and_the_job_resumes_exactly(cluster, uninterrupted, tmp_path):
    pause = Pause()
    workers = cluster.train(tmp_path, pause, **IMPATIENT)
    pause.wait_for(3)
    cluster.hosts.cut(2)
    pause.release(3)
    for worker in workers:
        assert_lost_contact(worker)
    cluster.hosts.connect(2)
    assert_same_weights(outcome(cluster.train(tmp_path), TROUBLE), uninterrupted[0], tol=0)


def serves(pause):
    """Be a server, which comes to the pause once it has reached its scheduler."""
    receive = roles._receive
    roles._receive = lambda line: pause() or receive(line)
    play_role()


def with_scheduler(cluster, folder, pause, worker_hosts):
    """Start a scheduler on the first host, a server on the last, and workers."""

    def role(name):
        return dmlc(PORT, name, len(worker_hosts)) | {"DMLC_PS_ROOT_URI": cluster.hosts.addresses[0]} | IMPATIENT

    scheduler, server = cluster.on(0, role("scheduler"), play_role), cluster.on(2, role("server"), serves, pause)
    workers = [
        cluster.on(host, role("worker") | {"DMLC_WORKER_ID": str(rank)}, train, rank, len(worker_hosts), folder, pause)
        for rank, host in enumerate(worker_hosts)
    ]
    return scheduler, server, workers


def vanish(cluster, host, processes):
    """End a host as a power cut does: its connections are never closed."""
    cluster.hosts.cut(host)
    for process in processes:
        process.process.kill()


def test_when_the_schedulers_host_vanishes_every_other_process_ends(cluster, tmp_path):
    pause = Pause()
    scheduler, server, (first, *others) = with_scheduler(cluster, tmp_path, pause, [0, 1, 2])
    pause.wait_for(4)
    vanish(cluster, 0, [scheduler, first])
    pause.release(4)
    for worker in others:
        assert_lost_contact(worker)
    assert "lost contact with its scheduler" in server.error()


def test_when_all_workers_vanish_their_scheduler_fails(cluster, tmp_path):
    pause = Pause()
    scheduler, server, workers = with_scheduler(cluster, tmp_path, pause, [1, 1])
    pause.wait_for(3)
    vanish(cluster, 1, workers)
    pause.release(3)
    assert "lost contact with a worker" in scheduler.error()
    assert server.exit_code() == 0


def joins_for_a_moment():
    deadline._GRACE_SECONDS = 0
    mx.kv.create("dist_sync")


def hosts_a_rendezvous(address, pause):
    store = dist.TCPStore(address, int(PORT), is_master=True, wait_for_workers=False)
    store.wait(["relight/visits/1"])
    pause()


def test_a_worker_stops_waiting_when_the_rendezvous_vanishes_before_all_have_joined(cluster):
    pause, address = Pause(), cluster.hosts.addresses[0]
    rendezvous = cluster.on(0, {}, hosts_a_rendezvous, address, pause)
    job = {"MASTER_ADDR": address, "MASTER_PORT": PORT, "WORLD_SIZE": "2", "RANK": "1"}
    worker = cluster.on(1, job | IMPATIENT, joins_for_a_moment)
    pause.wait_for(1)
    vanish(cluster, 0, [rendezvous])
    assert f"could not join the others at {address}:{PORT}; it waits for up to 6 seconds" in worker.error()


def test_torchrun_restarts_a_job_which_resumes_exactly(cluster, uninterrupted, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "GLOO_SOCKET_IFNAME"}
    environment |= {"OMP_NUM_THREADS": "1", "RELIGHT_DIST_TIMEOUT": str(PATIENCE // 2)}
    agents = []
    for host, count in enumerate([2, 1]):
        torchrun = (
            f"-m torch.distributed.run --nnodes=2 --nproc-per-node={count} --max-restarts=3 --rdzv-backend=c10d "
            f"--rdzv-endpoint={cluster.hosts.addresses[0]}:{PORT} --rdzv-conf=is_host={host == 0} "
            f"--local-addr={cluster.hosts.addresses[host]} -m tests.distributed.hosts"
        )
        log = cluster.enter_context((tmp_path / f"{host}.log").open("w"))
        command = cluster.hosts.command(host, sys.executable, *torchrun.split(), tmp_path)
        agent = subprocess.Popen(command, cwd=Path(__file__).parents[2], env=environment, stdout=log, stderr=log)
        agents.append(cluster.enter_context(agent))
        cluster.callback(agent.terminate)  # It takes its workers with it.
    codes = [agent.wait(PATIENCE) for agent in agents]
    assert codes == [0, 0], "\n".join(path.read_text() for path in tmp_path.glob("*.log"))
    found = []
    for rank in range(3):
        with np.load(tmp_path / f"worker{rank}-from{TROUBLE}.npz") as saved:
            found.append(list(saved.values()))
    assert_same_weights(found, uninterrupted[0], tol=0)
