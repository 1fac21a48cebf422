"""Measure memory and start-up beside PyTorch's, each in a new process. It needs Linux."""

import os
import resource
import statistics
import subprocess
import sys
import time

BATCH = 32, 3, 224, 224


def resident_mb():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() / 2**20


def peak_mb(framework):
    """The most that five training steps of ResNet-50 hold, above the import."""
    if framework == "torch":
        import cases_torch

        before, step = resident_mb(), cases_torch.train([cases_torch.resnet((3, 4, 6, 3), bottleneck=True)], *BATCH)
    else:
        import cases_mxnet

        before, step = resident_mb(), cases_mxnet.train(cases_mxnet.gluon.model_zoo.vision.resnet50_v1(), *BATCH)
    for _ in range(5):
        step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before


def growth_mb(steps, batch, side):
    """What many training steps of ResNet-50 add to the peak of the first twenty."""
    import cases_mxnet

    step = cases_mxnet.train(cases_mxnet.gluon.model_zoo.vision.resnet50_v1(), int(batch), 3, int(side), int(side))
    peaks = []
    for count in 20, int(steps):
        for _ in range(count):
            step()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return peaks[1] - peaks[0]


def first_call_seconds():
    """Tracing, deferred initialisation, compiling, packing and running, of a hybridized ResNet-50."""
    from mxnet import gluon, nd

    net, image = gluon.model_zoo.vision.resnet50_v1(), nd.ones((1, *BATCH[1:]))
    net.initialize()
    net.hybridize()
    start = time.perf_counter()
    net(image).asnumpy()
    return time.perf_counter() - start


def import_seconds():
    """What `import mxnet` takes once PyTorch has been imported."""
    import torch  # noqa: F401

    start = time.perf_counter()
    import mxnet  # noqa: F401

    return time.perf_counter() - start


def measure(function, *arguments, repeats=1):
    command, env = (
        [sys.executable, __file__, function.__name__, *map(str, arguments)],
        os.environ | {"RACE_CONTESTANT": "torch"},
    )
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    runs = (subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True) for _ in range(repeats))
    return statistics.median(float(run.stdout) for run in runs)


def main():
    print(f"import mxnet, beyond import torch: {measure(import_seconds, repeats=7):.2f} s")
    print(f"first call of ResNet-50: {measure(first_call_seconds, repeats=3):.2f} s")
    ours, theirs = (measure(peak_mb, framework) for framework in ("mxnet", "torch"))
    print(f"ResNet-50 training at batch 32: Relight {ours:.0f} MB, PyTorch {theirs:.0f} MB, {ours / theirs:.2f}x")
    print(f"growth over 1,000 steps, at batch 32 of 32x32: {measure(growth_mb, 1000, 32, 32):.0f} MB")


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:])) if sys.argv[1:] else main()
