"""How many cores this process may keep busy."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """Return the number of cores that the process may run on, or fewer if it has a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, quota() or cores)


def quota(root: Path = Path("/")) -> int | None:
    """Return a container's share of the processors, in whole cores. It sees them all, but is paused beyond it."""
    shares = []
    for files in _limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # No limit is spelled `max`, or else -1.
            allowed, period = map(int, " ".join(file.read_text() for file in files).split())
            shares += [max(allowed // period, 1)] if allowed > 0 and period > 0 else []
    return min(shares, default=None)


def _limit_files(root: Path) -> Iterator[list[Path]]:
    """Yield the files that give the time and the period, for each control group that holds the process."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):  # The second version of cgroups names none.
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = PurePosixPath(path.lstrip("/"))
            # A parent's limit holds too, and a container may have its own group mounted as the topmost.
            for folder in group, *group.parents:
                yield [root / "sys/fs/cgroup" / controllers / folder / name for name in names]
