"""Fuzz the parsers in `tests/formats/parsers.py`, guided by coverage. It needs Linux, and `pip install atheris`.

    python tools/fuzz.py FOLDER [PARSER ...] [--seconds 600]

Each parser gets a line in the output. A finding is an exception other than the parser's refusal, a
crash, an input that takes more than 2 s, or 256 MB of growth. Its input is kept in FOLDER, beside each corpus and log.
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import atheris

SLOW_SECONDS, GREEDY_BYTES, CAP_BYTES = 2, 256 << 20, 1 << 30
# Atheris leaks the result of each comparison of arrays, so each round has a new process. The corpus carries over.
ROUND_SECONDS = 30
WATCHED = [
    "relight._apps.tools",
    "relight._formats",
    "relight._graph",
    "relight._onnx",
    "relight._ops",
    "relight._core",
    "mxnet.optimizer._states",
]


class TooCostly(BaseException):
    """An input took too much time or memory. No parser can mistake this for damage, and refuse."""


def too_slow(*_: object) -> None:
    """Handle the timer's signal."""
    raise TooCostly(f"it took more than {SLOW_SECONDS} s")


def peak_bytes() -> int:
    """Return the most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def fuzz_round(name: str, parser: Any, folder: Path, scratch: Path, seconds: float, runs: Any) -> None:
    """Fuzz one parser for some seconds of CPU time, counting its `runs`, and end the process."""
    allowed, stop = peak_bytes() + GREEDY_BYTES, time.process_time() + seconds

    def attempt(data: bytes) -> None:
        nonlocal allowed
        runs.value += 1
        try:
            signal.setitimer(signal.ITIMER_PROF, SLOW_SECONDS)
            with contextlib.suppress(parser.refusal):
                parser.parse(data, scratch / "file")
            if peak_bytes() > allowed:
                allowed = peak_bytes() + GREEDY_BYTES
                raise TooCostly(f"the process has grown to {peak_bytes() >> 20} MB")
        except (Exception, TooCostly) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = folder / f"{name}-finding-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not finding.exists():
                finding.write_bytes(data)
                traceback.print_exc()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if time.process_time() > stop:
            os._exit(0)

    os.dup2(os.open(folder / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stderr.fileno())
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, too_slow)
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + CAP_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    flags = "-max_len=8192", "-len_control=10", "-report_slow_units=1200", f"-artifact_prefix={folder}/{name}-"
    atheris.Setup([name, str(folder / name), *flags], attempt)
    atheris.Fuzz()


def fuzz(name: str, parser: Any, folder: Path, seconds: float) -> bool:
    """Fuzz one parser, print its line, and return whether nothing was found."""
    (corpus := folder / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(parser.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    forking = multiprocessing.get_context("fork")
    runs, spent, status = forking.RawValue("q"), 0.0, 0
    while spent < seconds and not status:
        with tempfile.TemporaryDirectory() as scratch:
            share = min(seconds - spent, ROUND_SECONDS)
            child = forking.Process(target=fuzz_round, args=(name, parser, folder, Path(scratch), share, runs))
            child.start()
            child.join()
        spent, status = spent + share, child.exitcode
    findings = len(list(folder.glob(f"{name}-finding-*")))
    ending = f", and then it crashed with status {status}" if status else ""
    print(f"{name}: {spent:.0f} s of CPU, {runs.value} runs, {findings} findings{ending}", flush=True)
    return not (findings or status)


def main() -> int:
    """Fuzz the chosen parsers one after another, and return how many of them had findings."""
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("folder", type=Path)
    options.add_argument("parsers", nargs="*", help="by default, all")
    options.add_argument("--seconds", type=float, default=600, help="of CPU time for each parser")
    arguments = options.parse_args()
    sys.path.insert(0, str(Path(__file__).parents[1]))
    with atheris.instrument_imports(include=WATCHED):
        from tests.formats.parsers import PARSERS

    chosen = arguments.parsers or PARSERS
    return sum(not fuzz(name, PARSERS[name], arguments.folder, arguments.seconds) for name in chosen)


if __name__ == "__main__":
    sys.exit(main())
