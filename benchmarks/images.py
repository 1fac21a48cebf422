#!/usr/bin/env python3
"""Count the JPEG images a second that the input pipelines deliver, beside MXNet's, and watch their memory.

    python benchmarks/images.py [--mxnet PYTHON] [record/plain loader ...]

Run it on Linux, with the interpreter that has Relight, on a quiet machine. Each figure is the best of several
rounds. Memory is the peak of the largest process over the same number of images, from a file and
from one ten times its size.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from race import environment

MEAN, STD = (123.68, 116.28, 103.53), (58.395, 57.12, 57.375)
NORMALIZED = {f"{name}_{c}": v for name, vs in (("mean", MEAN), ("std", STD)) for c, v in zip("rgb", vs, strict=True)}
#: The height and width of the stored images, and how many there are.
FILES = {"photos": (256, 341, 960), "thumbnails": (32, 32, 12800)}
MOST_GROWTH = 1.1
#: Shown, but not held to MXNet's rate: Python's work on a 32-pixel image takes as long as decoding it.
KNOWN_SLOWER = {"record/thumbnails"}


def write_records(stem, height, width, count):
    """Noise at several scales compresses about as well as a photograph."""
    import cv2

    import mxnet as mx

    def picture(rng):
        layers = [rng.normal(0, 4 + grain, (height // grain, width // grain, 3)) for grain in (1, 4, 16, 32)]
        pixels = 128 + sum(cv2.resize(layer, (width, height)) for layer in layers)
        return cv2.imencode(".jpg", pixels.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()

    pictures = [picture(np.random.default_rng(seed)) for seed in range(32)]
    with mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w") as writer:
        for key in range(count):
            writer.write_idx(key, mx.recordio.pack((0, key % 10, key, 0), pictures[key % len(pictures)]))


def record_iter(side, batch_size, indexed=False, **settings):
    def build(mx, stem):
        files = {"path_imgrec": f"{stem}.rec"} | ({"path_imgidx": f"{stem}.idx"} if indexed else {})
        shape = {"data_shape": (3, side, side), "batch_size": batch_size}
        batches = mx.io.ImageRecordIter(**files, **shape, **NORMALIZED, **settings, verbose=False)

        def epoch():
            batches.reset()
            return (batch.data[0] for batch in batches)

        return epoch

    return build


def loader(batch_size, steps):
    def build(mx, stem):
        vision = mx.gluon.data.vision
        finish = [vision.transforms.ToTensor(), vision.transforms.Normalize(np.divide(MEAN, 255).tolist(), 0.23)]
        transform = vision.transforms.Compose(steps(vision.transforms) + finish)
        dataset = vision.ImageRecordDataset(f"{stem}.rec").transform_first(transform)
        batches = mx.gluon.data.DataLoader(dataset, batch_size, shuffle=True, num_workers=2)
        return lambda: (data for data, _ in batches)

    return build


RANDOM = {"shuffle": True, "rand_mirror": True}
RESIZED = {"random_resized_crop": True, "min_random_area": 0.08, "min_aspect_ratio": 0.75, "max_aspect_ratio": 1.33}
COLOURS = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "pca_noise": 0.1}
CASES = {
    "record/plain": ("photos", record_iter(224, 32)),
    "record/ctx=cpu": ("photos", record_iter(224, 32, ctx="cpu")),  # With this, MXNet decodes on every core.
    "record/augmented": ("photos", record_iter(224, 32, indexed=True, **RANDOM, **RESIZED, **COLOURS)),
    "record/thumbnails": ("thumbnails", record_iter(32, 128, pad=4, rand_crop=True, **RANDOM)),
    "loader/plain": ("photos", loader(32, lambda t: [t.Resize(240, keep_ratio=True), t.CenterCrop(224)])),
    "loader/cropped": ("photos", loader(32, lambda t: [t.RandomResizedCrop(224), t.RandomFlipLeftRight()])),
    "loader/recoloured": (
        "photos",
        loader(32, lambda t: [t.RandomResizedCrop(224), t.RandomColorJitter(0.4, 0.4, 0.4), t.RandomLighting(0.1)]),
    ),
    "loader/thumbnails": ("thumbnails", loader(128, lambda t: [t.RandomFlipLeftRight()])),
}


def peak_megabytes():
    processes = ["self", *(child.pid for child in multiprocessing.active_children())]
    return max(int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) for pid in processes) / 1024


def compete(name, stem, seconds, warmup):
    """Print the rate over whole epochs after the first few, and the peak of memory."""
    import mxnet as mx

    def count(batches):
        return sum(len(batch) for batch in batches if batch.wait_to_read() is None)

    epoch = CASES[name][1](mx, stem)
    for _ in range(warmup):
        count(epoch())
    images, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        images += count(epoch())
    print(json.dumps([images / (time.perf_counter() - start), peak_megabytes()]), flush=True)


def measure(contestant, python, name, stem, seconds, warmup=1):
    command = [python, "-B", __file__, name, f"--stem={stem}", f"--seconds={seconds}", f"--warmup={warmup}"]
    env = environment(contestant)
    if name.startswith("loader"):  # Otherwise each of MXNet's workers competes for every core, and is far slower.
        env["OMP_NUM_THREADS"] = "1"
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    if not run.stdout:
        sys.exit(f"{contestant} {name}: {run.stderr[-2000:]}")
    return json.loads(run.stdout)


def race(names, pythons, folder, rounds, seconds):
    """Print the rates, and return whether Relight's are as high as they should be."""
    print(f"{'images a second':20}", *(f"{name:>10}" for name in pythons))
    ratios = {}
    for name in names:
        stem = folder / CASES[name][0]
        runs = [[measure(*each, name, stem, seconds)[0] for each in pythons.items()] for _ in range(rounds)]
        rates = np.max(runs, axis=0)
        ratios[name] = rates[0] / rates[-1]
        print(
            f"{name:20}", *(f"{rate:10.0f}" for rate in rates), f"{ratios[name]:7.2f}x" * (len(rates) > 1), flush=True
        )
    return all(ratios[name] >= 1 for name in ratios.keys() - KNOWN_SLOWER)


def watch_memory(folder):
    """Print the peaks, and return whether they stay level."""
    height, width, count = FILES["photos"]
    write_records(folder / "more", height, width, 10 * count)
    stems = {folder / "photos": 10, folder / "more": 1}
    print(
        f"{'peak MB':20}", *(f"{stem.with_suffix('.rec').stat().st_size / 1e6:.0f} MB file".rjust(12) for stem in stems)
    )
    growths = []
    for name in "record/plain", "record/augmented", "loader/cropped":
        small, large = (measure("relight", sys.executable, name, stem, 0, epochs)[1] for stem, epochs in stems.items())
        growths.append(large / small)
        print(f"{name:20} {small:12.0f} {large:12.0f} {growths[-1]:7.2f}x", flush=True)
    return max(growths) <= MOST_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["record", "loader", "memory"], help="prefixes of case names")
    parser.add_argument("--mxnet", help="an interpreter that has MXNet 1.9.1")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--stem", help=argparse.SUPPRESS)
    parser.add_argument("--warmup", type=int, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.stem:
        return compete(args.cases[0], args.stem, args.seconds, args.warmup)

    pythons = {"relight": sys.executable} | ({"mxnet": args.mxnet} if args.mxnet else {})
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in FILES.items():
            write_records(Path(folder, name), *contents)
        names = [name for name in CASES if name.startswith(tuple(args.cases))]
        is_fast = race(names, pythons, Path(folder), args.rounds, args.seconds)
        is_level = "memory" not in args.cases or watch_memory(Path(folder))
    return not (is_fast and is_level)


if __name__ == "__main__":
    sys.exit(main())
