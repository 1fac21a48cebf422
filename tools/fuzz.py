"""Fuzz the parsers in `tests/formats/parsers.py`, guided by coverage. It needs Linux, and `pip install atheris`.

    python tools/fuzz.py FOLDER [PARSER ...] [--seconds 600]

Each parser gets a process, and a line in the output. A finding is an exception other than the parser's refusal, a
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

import atheris

SLOW_SECONDS, GREEDY_BYTES, CAP_BYTES = 2, 256 << 20, 1 << 30
WATCHED = ["relight._formats", "relight._graph", "relight._ops", "relight._core", "mxnet.optimizer._states"]


class TooCostly(BaseException):
    """An input took too much time or memory. No parser can mistake this for damage, and refuse."""


def too_slow(*_: object) -> None:
    """Handle the timer's signal."""
    raise TooCostly(f"it took more than {SLOW_SECONDS} s")


def peak_bytes() -> int:
    """Return the most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def fuzz(name: str, parser: tuple, folder: Path, scratch: Path, seconds: float) -> None:
    """Fuzz one parser for some seconds of CPU time, and end the process with the number of findings."""
    parse, seeds, refusal = parser
    (corpus := folder / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    runs, findings, start = 0, set(), time.process_time()
    allowed = peak_bytes() + GREEDY_BYTES

    def attempt(data: bytes) -> None:
        nonlocal runs, allowed
        runs += 1
        try:
            signal.setitimer(signal.ITIMER_PROF, SLOW_SECONDS)
            with contextlib.suppress(refusal):
                parse(data, scratch / "file")
            if peak_bytes() > allowed:
                allowed = peak_bytes() + GREEDY_BYTES
                raise TooCostly(f"the process has grown to {peak_bytes() >> 20} MB")
        except (Exception, TooCostly) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), place.filename, place.lineno)) not in findings:
                findings.add(kind)
                (folder / f"{name}-finding-{len(findings)}").write_bytes(data)
                traceback.print_exc()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if (spent := time.process_time() - start) > seconds:
            print(f"{name}: {spent:.0f} s of CPU, {runs} runs, {len(findings)} findings", flush=True)
            os._exit(min(len(findings), 50))

    os.dup2(os.open(folder / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, too_slow)
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + CAP_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    atheris.Setup(
        [name, str(corpus), "-max_len=8192", "-len_control=10", f"-artifact_prefix={folder}/{name}-"], attempt
    )
    atheris.Fuzz()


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

    failures = 0
    for name in arguments.parsers or PARSERS:
        with tempfile.TemporaryDirectory() as scratch:
            settings = name, PARSERS[name], arguments.folder, Path(scratch), arguments.seconds
            child = multiprocessing.get_context("fork").Process(target=fuzz, args=settings)
            child.start()
            child.join()
        if child.exitcode:
            failures += 1
            print(f"{name}: ended with status {child.exitcode}; see {arguments.folder / name}.log", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main())
