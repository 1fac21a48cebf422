#!/usr/bin/env python3
"""Time Relight beside its peers, in one run, and check its first result against MXNet's.

    python benchmarks/race.py [--mxnet PYTHON] [--compile] [--device cuda] [train infer/resnet50 ...]

Run it with the interpreter that has Relight (and scipy, onnx and onnxruntime), on a quiet machine. JAX races
too if it is installed. Each figure is the best of several rounds' medians. A ratio above 1 means Relight is faster.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

GROUPS = "train", "infer", "kernel", "eager"


def median_seconds(step, finish, seconds):
    for _ in range(8):  # A CUDA graph is captured within the first few.
        finish(step())
    times, end = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        finish(step())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compete(contestant, chosen, seconds, device):
    """Print a JSON line for each case: its name, its time and a sample of its first result."""
    api = {"relight": "mxnet", "mxnet": "mxnet", "jax": "jax"}.get(contestant, "torch")
    cases = importlib.import_module(f"cases_{api}")
    if api != "jax":
        cases.use(device)
    for name, build in cases.CASES.items():
        if name.startswith(tuple(chosen)):
            try:
                step = build()
                first = cases.values(step()).ravel() if hasattr(cases, "values") else np.zeros(0)
                took = median_seconds(step, cases.finish, seconds)
            except Exception as error:
                print(f"{contestant} {name}: {error!r:.300}", file=sys.stderr)
                continue
            print(json.dumps([name, took, first[:: first.size // 64 + 1].tolist()]), flush=True)


def environment(contestant):
    env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    env.update(RACE_CONTESTANT=contestant, TORCHINDUCTOR_FREEZING="1", PYTHONWARNINGS="ignore")
    env.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    if contestant == "mxnet":  # Its old OpenBLAS does not recognise recent processors.
        with open("/proc/cpuinfo") as cpu:
            env["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512f" in cpu.read() else "Haswell"
    return env


def agrees(name, samples):
    if name.endswith("half") or "mxnet" not in samples:  # MXNet sums float16 in float16.
        return True
    ours, theirs = np.array(samples["relight"]), np.array(samples["mxnet"])
    return ours.shape == theirs.shape and np.abs(ours - theirs).max() <= 2e-3 * np.abs(theirs).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=GROUPS, help="prefixes of case names")
    parser.add_argument("--mxnet", help="an interpreter that has MXNet 1.9.1")
    parser.add_argument("--compile", action="store_true", help="race torch.compile too (slow to start)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="peers need their builds for CUDA")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--mean", type=float, default=0, help="least geometric mean of the ratios")
    parser.add_argument("--worst", type=float, default=0, help="least ratio of any case")
    parser.add_argument("--contestant", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.contestant:
        return compete(args.contestant, args.cases, args.seconds, args.device)

    import onnxruntime  # The contestants do not all have it.

    pythons = dict.fromkeys(["relight", "torch", "onnxruntime"] + ["torch.compile"] * args.compile, sys.executable)
    if args.device == "cuda" and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        del pythons["onnxruntime"]
    if args.device == "cpu" and importlib.util.find_spec("jax"):
        pythons["jax"] = sys.executable
    if args.mxnet:
        pythons["mxnet"] = args.mxnet
    times, samples = {}, {}
    for _ in range(args.rounds):
        for contestant, python in pythons.items():
            options = f"--contestant={contestant}", f"--seconds={args.seconds}", f"--device={args.device}"
            command = [python, "-B", __file__, *args.cases, *options]
            run = subprocess.run(command, env=environment(contestant), stdout=subprocess.PIPE, text=True)
            for name, took, sample in (json.loads(line) for line in run.stdout.splitlines() if line.startswith('["')):
                row = times.setdefault(name, {})
                row[contestant] = min(took, row.get(contestant, took))
                samples.setdefault(name, {})[contestant] = sample

    if not times:
        return "No contestant finished any case."
    ratios = []
    print(f"{'ms':34}", *(f"{name:>14}" for name in pythons), "  vs fastest peer")
    for name, row in sorted(times.items()):
        fastest = min(took for contestant, took in row.items() if contestant != "relight")
        right = "relight" in row and agrees(name, samples[name])
        ratios.append(fastest / row["relight"] if right else 0)
        cells = (f"{row[contestant] * 1e3:14.2f}" if contestant in row else " " * 14 for contestant in pythons)
        print(f"{name:34}", *cells, f"  {ratios[-1]:.2f}x" if right else "  missing or wrong")
    mean = float(np.prod(ratios)) ** (1 / len(ratios))
    print(f"geometric mean {mean:.2f}x (wanted {args.mean:g}), worst {min(ratios):.2f}x (wanted {args.worst:g})")
    return mean < args.mean or min(ratios) < args.worst or not all(ratios)


if __name__ == "__main__":
    sys.exit(main())
