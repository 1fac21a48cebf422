"""A training job whose workers are on hosts of their own. Run as a module, this is one of torchrun's workers."""

import os
import signal
import sys
from pathlib import Path

import numpy as np

import mxnet as mx
from benchmarks import network
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from tests.distributed.jobs import CONTEXT, PATIENCE, Launcher
from tests.distributed.models import BATCH, MOMENTUM, share, store_for, weights

#: Trouble comes before this step. By then sums are early, which they are not in a resumed job's first steps.
TROUBLE, STEPS = 4, 7
WIDTH = 520  # Large enough for several buckets, which fill the sockets' buffers.
PORT = "29500"  # No other program listens on these hosts.


def train(rank, size, folder=None, before_trouble=None):
    """Return the first step and the final weights. Resume from `folder`, or save there before the trouble."""
    mx.random.seed(0)
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(*[nn.Dense(WIDTH, "tanh") for _ in range(3)], nn.Dense(3))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    store = mx.kv.create(store_for(size))
    trainer, first = gluon.Trainer(net.collect_params(), "sgd", MOMENTUM, store), 0
    if folder and (folder / "states").exists():
        net.load_parameters(str(folder / "params"))
        trainer.load_states(folder / "states")
        first = TROUBLE
    for step in range(first, STEPS):
        if folder and step == TROUBLE and not first:
            if rank == 0:
                net.save_parameters(str(folder / "params"))
                trainer.save_states(folder / "states")
            store._barrier()
            before_trouble()
        data = share(np.random.RandomState(step).randn(BATCH, 5), rank, size)
        with autograd.record():
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(nd.array(data)), nd.array(data[:, :3].argmax(1)))
        loss.backward()
        trainer.step(BATCH)
    return first, weights(net)


class Pause:
    """Holds some workers until the test has done something to their network."""

    def __init__(self):
        self._arrivals, self._departures = CONTEXT.Semaphore(0), CONTEXT.Semaphore(0)

    def __call__(self):
        self._arrivals.release()
        assert self._departures.acquire(timeout=PATIENCE)

    def wait_for(self, count):
        assert all(self._arrivals.acquire(timeout=PATIENCE) for _ in range(count)), "a worker did not get this far"

    def release(self, count):
        for _ in range(count):
            self._departures.release()


class Cluster(Launcher):
    """Starts processes on the hosts of a network."""

    def __init__(self, hosts):
        super().__init__()
        self.hosts = hosts

    def on(self, host, environment, function, *args):
        return self.process(environment, _on_host, self.hosts.names[host], function, *args)

    def train(self, *args, **environment):
        """Start `train(rank, size, *args)` on each host. The first hosts the rendezvous, as it does under mpiexec."""
        size = len(self.hosts.names)
        job = {"WORLD_SIZE": str(size), "MASTER_ADDR": self.hosts.addresses[0], "MASTER_PORT": PORT} | environment
        return [self.on(rank, job | {"RANK": str(rank)}, train, rank, size, *args) for rank in range(size)]


def _on_host(name, function, *args):
    network.enter(name)
    del os.environ["GLOO_SOCKET_IFNAME"]  # Workers must find their interface themselves.
    return function(*args)


def main(folder):
    """Train, and leave the outcome in the folder. The last worker is killed on the first try."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    first, found = train(rank, size, folder, lambda: rank == size - 1 and os.kill(os.getpid(), signal.SIGKILL))
    np.savez(folder / f"worker{rank}-from{first}.npz", *found)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
