"""Running functions as the workers of a job, in real processes that talk over loopback.

They are forked from a server that has done the imports once. No wait here is a measure of speed.
"""

import contextlib
import multiprocessing
import os
import socket
import traceback
import warnings

import torch
import torch.distributed as dist

HOST = "127.0.0.1"
PATIENCE = 240
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "RELIGHT_DIST_TIMEOUT": str(PATIENCE // 2)}

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pytest", "mxnet", "mxnet.module", "singa.model", "singa.opt", "numpy.testing"])


class Process:
    """Calls a function with some environment variables set."""

    def __init__(self, environment, function, *args):
        self._received = None
        self._pipe, far_end = CONTEXT.Pipe(duplex=False)
        self.process = CONTEXT.Process(target=_main, args=(far_end, ON_LOOPBACK | environment, function, args))
        with far_end:
            self.process.start()

    def receive(self):
        """Return whether the function succeeded, and its result or its traceback."""
        if self._received is None:
            assert self._pipe.poll(PATIENCE), "the process hangs"
            self._received = self._pipe.recv()
        return self._received

    def result(self):
        """Return what the function returned, once the process has ended well."""
        succeeded, outcome = self.receive()
        assert succeeded, outcome
        assert self.exit_code() == 0
        return outcome

    def error(self):
        """Return the traceback with which the process ended."""
        succeeded, outcome = self.receive()
        assert not succeeded
        assert self.exit_code() == 1
        return outcome

    def exit_code(self):
        self.process.join(PATIENCE)
        return self.process.exitcode

    def close(self):
        self.process.kill()
        self.process.join()
        self._pipe.close()


def _main(pipe, environment, function, args):
    os.environ.update(environment)
    torch.set_num_threads(1)
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    try:
        pipe.send((True, function(*args)))
    except BaseException:  # pytest's failures are no Exceptions.
        pipe.send((False, traceback.format_exc()))
        raise SystemExit(1) from None


class Launcher(contextlib.ExitStack):
    """Starts workers as torchrun does: it hosts their store, which outlives them. On exit it kills what is left."""

    def __init__(self):
        super().__init__()
        listener = socket.create_server((HOST, 0))
        self._port = listener.getsockname()[1]
        self._store = dist.TCPStore(
            HOST, self._port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )

    def process(self, environment, function, *args):
        return self.enter_context(contextlib.closing(Process(environment, function, *args)))

    def worker(self, rank, size, function, *args, **environment):
        place = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(size)}
        store = {"MASTER_ADDR": HOST, "MASTER_PORT": str(self._port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
        return self.process(place | store | environment, function, *args)

    def start(self, size, function, *args, **environment):
        """Start `function(rank, size, *args)` for each rank."""
        return [self.worker(rank, size, function, rank, size, *args, **environment) for rank in range(size)]


def run_job(size, function, *args):
    """Return what `function(rank, size, *args)` returns on each worker."""
    with Launcher() as launcher:
        return results(launcher.start(size, function, *args))


def results(workers):
    """Return what each worker returned. All are read first, since one that ends waits for the others to end."""
    failures = [outcome for succeeded, outcome in map(Process.receive, workers) if not succeeded]
    assert not failures, "\n".join(failures)  # The first to fail takes the others with it, so show them all.
    return [worker.result() for worker in workers]


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return str(listener.getsockname()[1])
