"""Reading the arguments that `launch.py` passes on."""

import argparse
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence

import dmlc_tracker


def get_opts(args: Sequence[str | None] | None = None) -> argparse.Namespace:
    """Return the settings of a job."""
    parser = argparse.ArgumentParser(prog="launch.py", allow_abbrev=False)
    for name in "cluster", "num-workers", "num-servers", "host-file", "sync-dst-dir":
        parser.add_argument(f"--{name}")
    for name in "env", "env-worker", "env-server":
        parser.add_argument(f"--{name}", action="append", default=[])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    settings = parser.parse_args(None if args is None else [str(each) for each in args])
    if settings.cluster == "local":
        return settings
    spec = importlib.machinery.PathFinder.find_spec(__name__, dmlc_tracker.__path__[1:])
    if spec is None or spec.loader is None:
        sys.exit(
            f"Relight has --launcher local, but not {settings.cluster}. On several machines, use torchrun or mpiexec."
        )
    spec.loader.exec_module(original := importlib.util.module_from_spec(spec))
    return original.get_opts(args)
