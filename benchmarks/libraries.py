#!/usr/bin/env python3
"""Time libraries that are built on MXNet, on Relight and on MXNet, and check that their first results agree.

    python benchmarks/libraries.py [--mxnet PYTHON] [gluoncv/ssd ...]

Both interpreters need the libraries; `make test-libraries` leaves one for Relight in build/libraries. Run it on a
quiet machine. Each figure is the best of several rounds' medians. A ratio above 1 means Relight is faster.
"""

import argparse
import json
import subprocess
import sys
import time
from functools import partial

import numpy as np
from inputs import normal
from race import agrees, environment, median_seconds


def gluoncv_detection(name, side):
    from cases_mxnet import seeded
    from gluoncv.model_zoo import get_model

    from mxnet import nd

    image = nd.array(normal(1, 3, side, side))
    net = seeded(get_model(name, pretrained=False, pretrained_base=False), image)
    for parameter in net.collect_params(".*(bias|beta|gamma|_mean|_var)$").values():  # SSD's start out random.
        parameter.set_data(nd.full(parameter.shape, parameter.name.endswith(("gamma", "_var")) * 1.0))
    return lambda: net(image)[1].asnumpy()  # The scores, since boxes whose scores nearly tie can change places.


def deepar_epoch(count, length, horizon):
    """Train DeepAR with its defaults, 50 batches of 32, on hourly series. Time the second epoch."""
    from gluonts.dataset.common import ListDataset
    from gluonts.mx import DeepAREstimator, Trainer
    from gluonts.mx.trainer.callback import Callback

    from mxnet import nd

    ends, losses = [], []

    class Clock(Callback):
        def on_train_epoch_end(self, epoch_loss, **_):
            nd.waitall()
            ends.append(time.perf_counter())
            losses.append(epoch_loss)
            return True

    hourly = (1 + np.arange(count))[:, None] * (2 + np.sin(np.arange(length) * np.pi / 12) + normal(count, length) / 10)
    data = ListDataset([{"start": "2021-01-01", "target": series} for series in hourly], freq="h")
    DeepAREstimator("h", horizon, trainer=Trainer(epochs=2, callbacks=[Clock()])).train(data)
    if not losses[-1] < losses[0] - 0.5:
        sys.exit(f"DeepAR did not learn: its losses were {losses}.")
    return ends[1] - ends[0]


#: These return their own time, since a library runs the loop. Their results are random, so they check those too.
SELF_TIMED = {
    "gluonts/deepar-m4": partial(deepar_epoch, 414, 700, 48),  # The sizes of M4's hourly set.
    "gluonts/deepar-long": partial(deepar_epoch, 50, 1440, 24),  # Much of this is GluonTS's own work, in pandas.
}
#: Each case returns a function that does one step. What that returns is compared, unless it is None.
CASES = {
    "gluoncv/ssd-mobilenet": partial(gluoncv_detection, "ssd_512_mobilenet1.0_voc", 512),
    "gluoncv/ssd-resnet50": partial(gluoncv_detection, "ssd_512_resnet50_v1_voc", 512),
    "gluoncv/yolo3-mobilenet": partial(gluoncv_detection, "yolo3_mobilenet1.0_voc", 416),
}


def compete(name, seconds):
    """Print a case's time, and a sample of its first result."""
    if name in SELF_TIMED:
        return print(json.dumps([SELF_TIMED[name](), [0]]), flush=True)
    step = CASES[name]()
    first = np.ravel(0 if (result := step()) is None else result)
    took = median_seconds(step, lambda result: result, seconds)
    print(json.dumps([took, first[:: first.size // 64 + 1].tolist()]), flush=True)


def measure(contestant, python, name, seconds):
    command = [python, "-B", __file__, name, "--compete", f"--seconds={seconds}"]
    run = subprocess.run(command, env=environment(contestant), capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"{contestant} {name}: {run.stderr[-2000:]}")
    return json.loads(run.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[""], help="prefixes of case names")
    parser.add_argument("--mxnet", help="an interpreter that has MXNet 1.9.1 and the libraries")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--worst", type=float, default=1.3, help="least ratio of any case")
    parser.add_argument("--compete", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.compete:
        return compete(*args.cases, args.seconds)

    pythons = {"relight": sys.executable} | ({"mxnet": args.mxnet} if args.mxnet else {})
    print(f"{'ms':26}", *(f"{contestant:>10}" for contestant in pythons))
    passed = True
    for name in (name for name in CASES | SELF_TIMED if name.startswith(tuple(args.cases))):
        times, samples = dict.fromkeys(pythons, np.inf), {}
        for _ in range(args.rounds):
            for contestant, python in pythons.items():
                took, samples[contestant] = measure(contestant, python, name, args.seconds)
                times[contestant] = min(times[contestant], took)
        verdict = ""
        if args.mxnet:
            ratio, right = times["mxnet"] / times["relight"], agrees(name, samples)
            verdict = f"  {ratio:.2f}x" if right else "  wrong"
            passed &= right and ratio >= args.worst
        print(f"{name:26}", *(f"{took * 1e3:10.1f}" for took in times.values()), verdict, flush=True)
    return not passed


if __name__ == "__main__":
    sys.exit(main())
