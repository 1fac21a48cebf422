"""Run a job of several workers on this machine, as `launch.py --launcher local` of MXNet does.

As there, the words of COMMAND are joined by spaces and given to the shell. If one process fails, the others are ended.

example:
  relight launch -n 2 python train.py --kv-store dist_sync
"""

import argparse
import os
import signal
import socket
import sys
import time
from collections.abc import Sequence

from relight._apps.cli import output
from relight._apps.cli.output import CommandError
from relight._core.system.cores import usable_cores
from relight._core.system.host import ProcessGroup

_HOST = "127.0.0.1"
#: How long the other processes get to notice a failure and say so, and then how long to obey a signal.
_GRACE_SECONDS = 3
_POLL_SECONDS = 0.05

#: The job has no terminal to send it these.
_ENDING_SIGNALS = [each for each in signal.Signals if each.name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM")]


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    add = parser.add_argument
    add("-n", "--num-workers", type=int, required=True, help="how many workers to start")
    add("-s", "--num-servers", type=int, default=0, help="how many servers to start; they only wait (default: 0)")
    add("--launcher", default="local", choices=["local"], help="for several machines, use torchrun or mpiexec")
    for role in "worker", "server":
        add(f"--env-{role}", action="append", default=[], metavar="NAME:VALUE", help=f"set a variable in each {role}")
    add("--env", action="append", metavar="NAME", help="pass a variable on; here all of them are passed on")
    add("--p3", action="store_true", help="a tuning hint for MXNet's servers, which has no effect")
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what each worker and server runs")


def run(args: argparse.Namespace) -> int:
    """Start the processes, and return 0 once all workers have succeeded, or else the first failure's status."""
    words = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not words or args.num_workers < 1 or args.num_servers < 0:
        raise CommandError("give a command, at least one worker, and no fewer than 0 servers.")
    if os.path.isfile(words[0]) and not os.path.dirname(words[0]):
        words = [os.path.join(os.curdir, words[0]), *words[1:]]
    settings = {"worker": _variables(args.env_worker), "server": _variables(args.env_server)}
    roles = ["worker"] * args.num_workers + ["server"] * args.num_servers
    job, processes = _job_environment(args.num_workers, args.num_servers), dict[str, ProcessGroup]()
    heeded = [each for each in _ENDING_SIGNALS if signal.getsignal(each) != signal.SIG_IGN]  # nohup ignores one.
    received: list[int] = []  # To raise instead could lose a process that is just being started.
    before = {each: signal.signal(each, lambda number, _: received.append(number)) for each in heeded}
    try:
        scheduler = [sys.executable, "-P", "-c", "import mxnet"]
        processes["the scheduler"] = ProcessGroup(scheduler, job | {"DMLC_ROLE": "scheduler"})
        for task, role in enumerate(roles):
            own = {"DMLC_ROLE": role, "DMLC_TASK_ID": str(task), "DMLC_WORKER_ID": str(task)} | settings[role]
            processes[f"{role} {task}"] = ProcessGroup(" ".join(words), job | own)
        return _watch(processes, received)
    finally:
        _end(list(processes.values()))
        for number, handler in before.items():
            signal.signal(number, handler)


def _variables(pairs: Sequence[str]) -> dict[str, str]:
    if bad := [pair for pair in pairs if ":" not in pair[1:]]:
        raise CommandError(f"a variable is given as NAME:VALUE, not as {bad[0]!r}.")
    return {name: value for name, _, value in (pair.partition(":") for pair in pairs)}


def _job_environment(workers: int, servers: int) -> dict[str, str]:
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    job = {"PS_ROOT_URI": _HOST, "PS_ROOT_PORT": port, "NUM_WORKER": workers, "NUM_SERVER": servers}
    share = {"OMP_NUM_THREADS": str(max(usable_cores() // workers, 1))}  # Or the workers' threads would fight.
    return (
        share | os.environ | {f"DMLC_{name}": str(value) for name, value in job.items()} | {"DMLC_JOB_CLUSTER": "local"}
    )


def _watch(processes: dict[str, ProcessGroup], received: list[int]) -> int:
    workers = [process for name, process in processes.items() if name.startswith("worker")]
    while any(process.poll() != 0 for process in workers):
        if received:
            if received == [signal.SIGINT]:
                _interrupt(workers, received)
            return 128 + received[0]
        for process in processes.values():
            process.is_alive()  # So that a group is forgotten as soon as it is empty.
        if any(process.poll() for process in processes.values()):
            failed = [name for name, process in processes.items() if process.returncode]
            _wait(workers)
            # A scheduler fails because a worker has, and may be the first to end.
            failed += [name for name, process in processes.items() if process.returncode]
            name = next((each for each in failed if each.startswith("worker")), failed[0])
            status = processes[name].returncode
            output.complain(f"{name} ended with {f'the status {status}' if status > 0 else f'the signal {-status}'}.")
            return status if status > 0 else 128 - status
        time.sleep(_POLL_SECONDS)
    _wait(workers)  # What they have started, such as a `tee`, may have more to write.
    return 0


def _interrupt(workers: Sequence[ProcessGroup], received: list[int]) -> None:
    """Pass Ctrl-C on. A worker may answer it by saving a checkpoint, so only another signal ends the wait."""
    output.note("waiting for the workers to stop. Press Ctrl-C again to end them.")
    for worker in workers:
        worker.interrupt()
    while len(received) == 1 and any(worker.poll() is None for worker in workers):
        time.sleep(_POLL_SECONDS)


def _wait(processes: Sequence[ProcessGroup]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(process.is_alive() for process in processes) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _end(processes: Sequence[ProcessGroup]) -> None:
    for process in reversed(processes):  # The scheduler is last, so that nobody reports its loss.
        process.terminate()
    _wait(processes)
    for process in processes:
        process.kill()
        process.wait()
