"""Quantise a model to int8, given samples of its inputs. MXNet loads the result too.

Three quarters of the samples set the ranges, and the rest check the result. The layers that int8 harms most stay in
float32, until the error of the model's last layers is within the tolerance. A few dozen typical samples are enough.

examples:
  relight quantize resnet-50 photos/*.jpg --input data=1,3,224,224 --imagenet --crop -o resnet-int8
  relight quantize digits images.npy -o digits-int8
"""

import argparse
import contextlib
import math
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from relight._apps.cli import models, output, samples
from relight._apps.cli.output import CommandError, amount, counted, say, shape_text
from relight._apps.tools.checkpoints import Checkpoint, listed
from relight._core.runtime.array import Array
from relight._core.types.dtypes import float32
from relight._core.types.errors import MXNetError
from relight._core.types.specs import Facts
from relight._export.model import without_labels
from relight._formats.mxnet.arrays import write_arrays
from relight._formats.mxnet.symbols import graph_to_json
from relight._formats.saving.files import replacing, saving_together
from relight._quantization.tuning import Batch, Network, Tuned, Tuner

_TOLERANCE = 0.03
_LARGEST_BATCH, _SAMPLES_FOR_HARM = 32, 8
_TIMED_SECONDS, _TIMED_ROUNDS = 1, range(3, 200)
_BAR, _LAYERS_SHOWN = 24, 5


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    models.add_model_arguments(parser)
    parser.add_argument("files", nargs="+", metavar="SAMPLE", help="a .npy, .npz or .csv file, an image, or NAME=FILE")
    parser.add_argument(
        "-o", dest="output", required=True, metavar="PREFIX", help="write PREFIX-symbol.json and PREFIX-0000.params"
    )
    parser.add_argument(
        "--tolerance",
        type=models.share,
        default=_TOLERANCE,
        metavar="SHARE",
        help=f"the error allowed, as a share of the last layers' standard deviation (default: {_TOLERANCE})",
    )
    parser.add_argument(
        "--keep", action="append", default=[], metavar="LAYER", help="keep this layer in float32; repeat it for several"
    )
    output.add_json_option(parser)
    samples.add_image_options(parser)


def run(args: argparse.Namespace) -> None:
    """Calibrate, choose the layers, save, and compare the result with the original."""
    if Path(args.output).suffix.lower() in (".onnx", ".pt2", ".safetensors"):
        raise CommandError(f"-o takes the prefix of a checkpoint. `relight convert` then makes {args.output} of that.")
    prefix = re.sub(r"-symbol\.json$|-0000\.params$", "", args.output)
    if not os.path.basename(prefix):
        raise CommandError(f"-o takes the prefix of a checkpoint, such as {os.path.join(prefix, 'model-int8')!r}.")
    paths = [Path(f"{prefix}-symbol.json"), Path(f"{prefix}-0000.params")]
    with output.progress() as show:

        def progress(task: str, done: int, total: int) -> None:
            show(f"{task}: [{'#' * (_BAR * done // total):{_BAR}}] {done} of {total}")

        show("loading")
        model = models.load(args)
        model.check_runnable()
        reader, groups = samples.Reader(model, args), samples.batches(model, args.files)
        for path in paths:
            models.check_destination(path, model, *(file for group in groups for _, file in group))
            if not path.parent.is_dir():
                raise CommandError(f"there is no folder {str(path.parent)!r} to write {path.name!r} in.")
        original = Network(without_labels(model.graph), model.weights, model.np_shape)
        tuner = Tuner(original, args.keep, progress)
        _check(model, tuner, args.keep)
        batches: list[Batch] = []
        for number, files in enumerate(groups):
            progress("reading", number, len(groups))
            batches += _batches(model, reader.read(files), most=1 if len(groups) >= 4 else 8)
        checking = batches[3::4] or batches[1:][-1:]
        calibration = [batch for batch in batches if not any(batch is each for each in checking)]
        checking = checking or calibration

        tuner.calibrate(calibration)
        tuned = tuner.search(checking, math.ceil(_SAMPLES_FOR_HARM / _count(model, checking[:1])), args.tolerance)
        if tuned is None:
            raise CommandError(f"every layer's error in int8 is above the --tolerance of {args.tolerance:g}.")
        show("comparing")
        report = {
            "files": list(map(str, paths)),
            "calibration_samples": _count(model, calibration),
            "held_out_samples": 0 if checking is calibration else _count(model, checking),
            "tolerance": args.tolerance,
            **_compared(model, original, tuned, checking),
        }
        _save(tuned.network, *paths)
    if args.json:
        output.print_json(report)
    else:
        _print(report)
    reader.finish()
    if checking is calibration:
        output.note("there are too few samples to hold some out, so other inputs may fare far worse. Give dozens.")


def _check(model: Checkpoint, tuner: Tuner, kept: Sequence[str]) -> None:
    names = {node.name for node in model.graph.nodes if node.call}
    if strays := [name for name in kept if name not in names]:
        raise CommandError(f"the model has no layer {listed(strays)}. `relight inspect` lists the layers.")
    if any(node.call and node.call.op.family.startswith("quantized.") for node in model.graph.nodes):
        raise CommandError("the model is quantised already.")
    if others := [name for name, array in model.weights.items() if array.dtype.is_float and array.dtype is not float32]:
        raise CommandError(
            f"only a float32 model can be quantised, but {others[0]} is {model.weights[others[0]].dtype}."
        )
    if not tuner.layers:
        raise CommandError("there is nothing to quantise: no dense layer, and no convolution of two or three axes.")


def _batches(model: Checkpoint, given: Mapping[str, Array], most: int) -> Iterator[Batch]:
    """Cut the samples of a file into `most` batches, or more if they are many. A model may take only the whole."""
    count = _count(model, [given])
    size = min(max(count // most, 1), _LARGEST_BATCH)
    parts: Sequence[Batch] = [given]
    if size < count and all(array.shape[:1] == (count,) for array in given.values()):
        for rows in size, 1:
            cut = [
                {name: Array.wrap(array.tensor[at : at + rows]) for name, array in given.items()}
                for at in range(0, count, rows)
            ]
            with contextlib.suppress(MXNetError):
                for end in cut[0], cut[-1]:
                    model.infer({name: Facts(array.shape) for name, array in end.items()})
                parts = cut
                break
    for part in parts:
        specs = models.input_specs(model, {name: array.spec.as_facts() for name, array in part.items()})
        yield {name: part.get(name) or Array.zeros(spec) for name, spec in specs.items()}


def _count(model: Checkpoint, batches: Sequence[Batch]) -> int:
    return sum(math.prod(batch[model.named("data")[0]].shape[:1]) for batch in batches)


def _compared(model: Checkpoint, original: Network, tuned: Tuned, batches: Sequence[Batch]) -> dict[str, Any]:
    networks = {"original": original, "quantized": tuned.network}
    predictors = {name: network.predictor() for name, network in networks.items()}
    same = []
    for batch in batches:
        before, after = (predict(batch)[0].tensor for predict in predictors.values())
        if before.ndim in (2, 4) and before.shape[1] > 1 and before.numel() == len(before) * before.shape[1]:
            same += (before.flatten(1).argmax(1) == after.flatten(1).argmax(1)).tolist()
    return {
        "layers": [
            {"name": name, "harm": harm, "dtype": "float32" if name in tuned.spared else "int8"}
            for name, harm in tuned.harms.items()
        ],
        "error": tuned.error,
        "same_top_class": statistics.fmean(same) if same else None,
        "bytes": {name: sum(array.spec.nbytes for array in each.weights.values()) for name, each in networks.items()},
        "inputs": {name: list(batches[0][name].shape) for name in model.named("data")},
        "min_ms": _timed(predictors, batches[0]),
    }


def _timed(predictors: Mapping[str, Callable[[Batch], object]], batch: Batch) -> dict[str, float]:
    """Return each model's fastest time. They run in turn, so that a busy machine slows both alike."""
    times: dict[str, list[float]] = {name: [] for name in predictors}
    end = time.perf_counter() + _TIMED_SECONDS
    for done in range(_TIMED_ROUNDS.stop):
        if done in _TIMED_ROUNDS and time.perf_counter() > end:
            break
        for name, predict in predictors.items():
            predict(batch)  # This brings its weights back into the cache.
            start = time.perf_counter()
            predict(batch)
            times[name].append((time.perf_counter() - start) * 1e3)
    return {name: min(each) for name, each in times.items()}


def _save(network: Network, graph_path: Path, params_path: Path) -> None:
    states = {variable.name for variable in network.graph.state_variables}
    names = [f"{'aux' if name in states else 'arg'}:{name}" for name in network.weights]
    with saving_together():
        with replacing(graph_path) as file:
            file.write(graph_to_json(network.graph, network.np_shape).encode())
        with replacing(params_path) as file:
            write_arrays(file, list(network.weights.values()), names, network.np_shape)


def _print(report: Mapping[str, Any]) -> None:
    layers, sizes, times = report["layers"], report["bytes"], report["min_ms"]
    spared = sum(each["dtype"] == "float32" for each in layers)
    rows = [[each["name"], f"{each['harm']:.2%}", each["dtype"]] for each in layers[: spared + _LAYERS_SHOWN]]
    if rest := layers[len(rows) :]:
        rows.append([f"({counted(len(rest), 'other')})", f"<= {rest[0]['harm']:.2%}", "int8"])
    output.table(["Layer", "Error alone", "Runs in"], rows, "<>")
    say()
    inputs = ", ".join(map(shape_text, report["inputs"].values()))
    rows = [
        ["Weights", *[amount(size, "B") for size in sizes.values()], f"{sizes['original'] / sizes['quantized']:.1f}x"],
        [
            f"Time for {inputs}",
            *[f"{ms:,.2f} ms" for ms in times.values()],
            f"{times['original'] / times['quantized']:.1f}x",
        ],
    ]
    output.table(["", "Original", "Quantised", "Gain"], rows, "<>>>")
    say()
    held_out, calibration = report["held_out_samples"], counted(report["calibration_samples"], "sample")
    error, files = report["error"], " and ".join(report["files"])
    where = f"{held_out:,} held out" if held_out else "the same"
    say(f"Calibrated on {calibration}. On {where}, the error is {error:.2%}; {report['tolerance']:.2%} is allowed.")
    if report["same_top_class"] is not None:
        say(f"The top class is the original's for {report['same_top_class']:.1%} of them.")
    say(f"Wrote {files}, with {len(layers) - spared} of {counted(len(layers), 'layer')} in int8.")
