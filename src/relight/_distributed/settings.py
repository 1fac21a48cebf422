"""What a launcher tells a process through its environment."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from relight._distributed.errors import JobError

TIMEOUT = "RELIGHT_DIST_TIMEOUT"
_DEFAULT_SECONDS = 1800
_MAX_SECONDS = 10**9

#: The variables for the rank, the number of workers and the rank on this machine: torchrun's, Open MPI's and MPICH's.
_LAUNCHERS = [
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
]


class Place(NamedTuple):
    """A worker's number in its job, the number of workers, and its number on its machine."""

    rank: int
    size: int
    local_rank: int


class Address(NamedTuple):
    """Where the processes of a job meet."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def timeout() -> timedelta:
    """Return how long a process waits for the others."""
    seconds = _number(TIMEOUT, float, 0.001, _MAX_SECONDS) if TIMEOUT in os.environ else _DEFAULT_SECONDS
    return timedelta(seconds=seconds)


def described(limit: timedelta) -> str:
    """Return the time-out for a message, with the way to change it."""
    return f"{limit.total_seconds():g} seconds ({TIMEOUT})"


def has_scheduler() -> bool:
    """Whether the process was started by one of MXNet's launchers."""
    return "DMLC_PS_ROOT_URI" in os.environ


def lacks_scheduler() -> bool:
    """Whether one of MXNet's launchers was asked for no servers. It then starts XGBoost's tracker, and no scheduler."""
    return "DMLC_TRACKER_URI" in os.environ and not has_scheduler() and place() is None


def scheduler_address() -> Address:
    """Return where the scheduler listens."""
    return Address(_text("DMLC_PS_ROOT_URI"), integer("DMLC_PS_ROOT_PORT", 1, 65535))


def master_address() -> Address:
    """Return where a job without a scheduler meets."""
    return Address(_text("MASTER_ADDR"), integer("MASTER_PORT", 1, 65535))


def place() -> Place | None:
    """Return the place that torchrun or mpiexec gave this process, if either started it."""
    for rank, size, local_rank in _LAUNCHERS:
        if rank in os.environ:
            count = integer(size, 1)
            number = integer(rank, 0, count - 1)
            return Place(number, count, integer(local_rank, 0, default=number))
    return None


def integer(name: str, least: int, most: int = 2**31 - 1, default: int | None = None) -> int:
    """Return a variable that must be a whole number in a range."""
    return default if default is not None and name not in os.environ else int(_number(name, int, least, most))


def _number(name: str, parse: Callable[[str], float], least: float, most: float) -> float:
    text = _text(name)
    try:
        if least <= (value := parse(text)) <= most:
            return value
    except ValueError:
        pass
    raise JobError(f"the environment variable {name} must be a number from {least} to {most}, but is {text!r}.")


def _text(name: str) -> str:
    if not os.environ.get(name):
        raise JobError(f"the environment variable {name} must be set in every process of this job.")
    return os.environ[name]
