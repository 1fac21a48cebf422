"""Run a script as `python SCRIPT` would, but in legacy mode, where NumPy behaves as version 1.23 did.

A vector of one element is a number, ragged arrays can be made, and np.float, np.fromstring and collections.Mapping
are there. That holds for the libraries that the script imports and the Python processes that it starts, too.

examples:
  relight run train.py --epochs 3
  relight run --gpu-as-cpu train.py --gpus 0,1
  relight run -m package.train --epochs 3
"""

import argparse
import os
import sys
from pathlib import Path

from relight import _legacy
from relight._apps.cli.output import CommandError
from relight._core.system import host
from relight._core.types.devices import GPU_AS_CPU_VARIABLE

_STARTUP = Path(__file__).parent / "startup"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.usage = "%(prog)s [-h] [--gpu-as-cpu] [-m] SCRIPT [ARGUMENT ...]"
    parser.add_argument("--gpu-as-cpu", action="store_true", help="let the CPU stand in for each GPU that is named")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module's name")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the script, and then its arguments")


def run(args: argparse.Namespace) -> int:
    """Become a fresh interpreter, so that arguments, tracebacks, signals and the exit status are Python's own."""
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words:
        raise CommandError("name a script to run.")
    if not args.is_module and not os.path.exists(words[0]):
        raise CommandError(f"there is no script {words[0]!r}.")
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, _legacy.VARIABLE: "1"}
    if args.gpu_as_cpu:
        environment[GPU_AS_CPU_VARIABLE] = "1"
    command = [sys.executable, "-m" if args.is_module else "--", *words]
    host.become(command, environment)
