"""Race `singa.sonnx` against ONNX Runtime on a text encoder, for time and for memory. It needs Linux.

    python benchmarks/onnx_import.py MODEL [--threads N] [--rounds 5]

MODEL is `onnx/model.onnx` of Xenova/all-MiniLM-L6-v2 on Hugging Face, or any file with BERT's inputs. Each side runs in
processes of its own, in turn, and its best call counts. One thread is timed by the processor's clock, which a busy
machine disturbs less.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time

import numpy as np

SHAPES = (1, 16), (1, 128), (8, 128), (32, 128)
SIDES = "relight", "onnxruntime"
SECONDS = 1.0


def resident_mb():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 2**20


def peak_mb():
    with open("/proc/self/status") as file:  # Unlike `ru_maxrss`, this does not count the parent's memory.
        return next(int(line.split()[1]) for line in file if line.startswith("VmHWM")) / 1024


def tokens(batch, length):
    """Random words, in sequences of which all but the first end in padding."""
    generator = np.random.default_rng(0)
    lengths = [length, *generator.integers(length // 2, length, batch - 1)]
    mask = (np.arange(length) < np.array(lengths)[:, None]).astype(np.int64)
    return {
        "input_ids": generator.integers(1000, 30000, mask.shape),
        "attention_mask": mask,
        "token_type_ids": 0 * mask,
    }


def opener(side, threads):
    """Import one side. Return what opens a file as a function of its inputs."""
    if side == "relight":
        from singa import sonnx

        return lambda path: sonnx.prepare(sonnx.load(path)).run
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    def opened(path):
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)

    return opened


def measure(side, path, threads):
    """Run the shapes from the smallest up, so that each peak is that of its own shape or of loading."""
    clock, load = time.process_time if threads == 1 else time.perf_counter, opener(side, threads)
    imported, run, rows = resident_mb(), load(path), []
    for shape in SHAPES:
        inputs, best, end = tokens(*shape), float("inf"), clock() + SECONDS
        sample = run(inputs)[0][-1, 0].tolist()
        while best == float("inf") or clock() < end:
            start = clock()
            run(inputs)
            best = min(best, clock() - start)
        rows.append({"ms": 1000 * best, "peak": peak_mb(), "above": peak_mb() - imported, "sample": sample})
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        print(json.dumps(measure(args.side, args.model, args.threads)))
        return
    results = {side: [] for side in SIDES}
    for side in SIDES * args.rounds:
        command = [sys.executable, __file__, args.model, "--threads", str(args.threads), "--side", side]
        environment = os.environ | {"OMP_NUM_THREADS": str(args.threads)}
        results[side].append(json.loads(subprocess.check_output(command, env=environment)))
    print(f"Relight and ONNX Runtime, on {args.threads} threads\n")
    print("| Batch x tokens | ms | Speed-up | Peak above the import, MB | Whole process, MB | Difference |")
    print("|---|---|---|---|---|---|")
    for at, (batch, length) in enumerate(SHAPES):
        ms, above, peak = (
            [min(rows[at][key] for rows in results[side]) for side in SIDES] for key in ("ms", "above", "peak")
        )
        difference = abs(np.subtract(*[results[side][0][at]["sample"] for side in SIDES])).max()
        times, memory = (
            f"{ms[0]:.1f}, {ms[1]:.1f} | {ms[1] / ms[0]:.2f}x",
            [f"{a:.0f}, {b:.0f}" for a, b in (above, peak)],
        )
        print(f"| {batch} x {length} | {times} | {' | '.join(memory)} | {difference:.0e} |")


if __name__ == "__main__":
    main()
