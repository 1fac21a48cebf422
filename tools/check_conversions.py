"""Convert whole models, which is too slow for the tests, and check `to_torch` on them.

    python tools/check_conversions.py                         one model of each family of the zoo
    python tools/check_conversions.py "ssd --input data=1,3,512,512 --dynamic-batch" ...

Each argument is what `relight convert` takes, without `-o`.
"""

import argparse
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator

import torch

import mxnet as mx
import relight
from relight._apps.cli import convert, models
from relight._cli import main
from relight._export.examples import Examples
from relight._export.model import Model

ZOO = {"alexnet": 64, "densenet121": 224, "inceptionv3": 299, "mobilenet0.25": 64, "mobilenetv2_0.25": 64}
ZOO |= {"resnet18_v1": 64, "resnet18_v2": 64, "squeezenet1.1": 224, "vgg11": 32}


def zoo(folder: str) -> Iterator[str]:
    """Save each model with random weights, and yield its arguments."""
    for name, side in ZOO.items():
        net = mx.gluon.model_zoo.vision.get_model(name)
        net.initialize(mx.init.Xavier())
        net.hybridize()
        net(mx.nd.ones((1, 3, side, side)))
        net.export(f"{folder}/{name}")
        yield f"{folder}/{name} --input data=1,3,{side},{side}"


def torch_difference(arguments: list[str]) -> float:
    """Return the largest difference between `to_torch` and the original, as a share of an output's largest value."""
    parser = argparse.ArgumentParser()
    convert.configure(parser)
    args = parser.parse_args(arguments)
    saved = models.load(args)
    model, specs = Model(saved.graph, saved.weights, saved.np_shape), models.input_specs(saved, dict(args.input))
    inputs = Examples(model, {name: specs[name] for name in model.inputs}, []).for_tracing()
    mx.random.seed(0)
    expected = model.run(inputs)
    mx.random.seed(0)
    with torch.no_grad():
        found = relight.to_torch(args.model).eval()(**{name: array.tensor for name, array in inputs.items()})
    pairs = zip(expected, found if isinstance(found, tuple) else [found], strict=True)
    return max(float((a.tensor - b).abs().max() / a.tensor.abs().max().clamp_min(1e-30)) for a, b in pairs)


def check(lines: list[str]) -> bool:
    """Return whether every model converts and agrees."""
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        for line in lines or zoo(folder):
            print(f"\n{line}", flush=True)
            arguments, start = [*shlex.split(line), "-o", f"{folder}/model.onnx"], time.process_time()
            passed &= main(["convert", *arguments]) == 0
            seconds, difference = time.process_time() - start, torch_difference(arguments)
            print(f"That took {seconds:.0f} s of processor time. to_torch differs by {difference:.2g}.", flush=True)
            passed &= difference <= 1e-4
    return passed


if __name__ == "__main__":
    sys.exit(not check(sys.argv[1:]))
