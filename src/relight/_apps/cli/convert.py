"""Convert a model to PyTorch source (.py), ONNX (.onnx), torch.export (.pt2), or its weights alone (.safetensors).

The result is run beside the original, and is written only if they agree. Labels are dropped.

  relight convert resnet -o resnet.py
  relight convert resnet --input data=1,3,224,224 -o resnet.onnx --dynamic-batch
  relight convert lstm --input data=35,1 -o lstm.pt2 --dynamic data=0,1
  relight convert resnet -o resnet.safetensors
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from relight._apps.cli import models, output
from relight._apps.cli.output import CommandError, shape_text
from relight._apps.cli.samples import Values, load_numpy
from relight._apps.tools.checkpoints import ArrayFile, Checkpoint, listed
from relight._core.runtime.array import Array
from relight._core.types.specs import Facts, Spec
from relight._formats.mxnet.symbols import graph_to_json
from relight._formats.saving.files import reading

if TYPE_CHECKING:
    from relight._export.conversion import Report

_SUFFIXES = ".onnx", ".pt2", ".safetensors", ".py"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    models.add_model_arguments(parser)
    parser.add_argument("-o", dest="output", type=Path, required=True, metavar="FILE", help=", ".join(_SUFFIXES))
    parser.add_argument("--dynamic-batch", action="store_true", help="let the first axis of the data have any size")
    parser.add_argument(
        "--dynamic",
        type=_parse_axes,
        action="append",
        default=[],
        metavar="NAME=AXES",
        help="let these axes of an input have any size, such as data=0,2,3",
    )
    parser.add_argument(
        "--sample",
        type=Path,
        metavar="FILE",
        help="compare on the array in this .npy file, or the named ones in this .npz, and not on random numbers",
    )
    checking = parser.add_mutually_exclusive_group()
    checking.add_argument(
        "--tolerance",
        type=models.share,
        metavar="SHARE",
        help="the difference allowed, as a share of an output's largest value (default: 1e-4, or 1e-2 in float16)",
    )
    checking.add_argument("--no-verify", action="store_true", help="do not compare the result on the example")
    output.add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    """Convert the model, and say how well the result agrees."""
    suffix = args.output.suffix.lower()
    if suffix not in _SUFFIXES:
        raise CommandError(
            f"the output's name must end in {' or '.join(_SUFFIXES)}, and {args.output.name!r} does not."
        )
    saved = models.load_any(args) if suffix == ".safetensors" else models.load(args)
    if isinstance(saved, Checkpoint):
        saved.check_runnable()
    models.check_destination(args.output, saved, args.sample)
    if isinstance(saved, ArrayFile) or suffix == ".safetensors":
        _save_weights(saved, args)
        return
    with output.progress() as show:
        show("loading PyTorch's exporter")
        report = _convert(saved, args, suffix, show)
    _print(report, args.json)


def _save_weights(saved: Checkpoint | ArrayFile, args: argparse.Namespace) -> None:
    from relight._export import safetensors

    if args.dynamic or args.dynamic_batch or args.sample or args.tolerance is not None:
        raise CommandError(
            "a .safetensors file holds only weights, so it has no axes to vary and no outputs to compare."
        )
    if args.input:  # One command line can serve every format, so shapes are taken, if they are the model's.
        if isinstance(saved, ArrayFile):
            raise saved.lacks_graph()
        models.infer(saved, models.given_inputs(saved, args))
    graph = graph_to_json(saved.graph, saved.np_shape) if isinstance(saved, Checkpoint) and not saved.onnx else None
    safetensors.save(saved.weights, args.output, graph)
    if args.json:
        output.print_json({"files": [str(args.output)], "weights": len(saved.weights), "largest_difference": 0.0})
    else:
        size = output.amount(args.output.stat().st_size, "B")
        output.say(f"Wrote {args.output} ({size}): {output.counted(len(saved.weights), 'array')}.")
        output.say("They were read back, and the largest difference is 0.")


def _convert(saved: Checkpoint, args: argparse.Namespace, suffix: str, show: Callable[[str], None]) -> "Report":
    from relight._export.conditions import Axis
    from relight._export.conversion import convert
    from relight._export.model import Model, in_calling_order

    model, given = Model(saved.graph, saved.weights, saved.np_shape), models.given_inputs(saved, args)
    samples = _read_samples(args.sample, saved) if args.sample else {}
    for name, values in samples.items():
        if given.setdefault(name, Facts(values.shape)).shape != values.shape:
            raise CommandError(f"the sample of {name!r} has the shape {shape_text(values.shape)}, unlike its --input.")
    if suffix == ".py":  # Source takes every size, so any that fits will do for the example.
        models.note_guess(saved, given, guess := models.guess_inputs(saved, given))
        given |= guess
    specs = models.input_specs(saved, given)
    if saved.onnx:
        if suffix == ".py":
            raise CommandError("source takes every size, and an ONNX model converts for only one. Write a .pt2 file.")
        if args.dynamic or args.dynamic_batch:
            raise CommandError("an ONNX model converts for one shape of its inputs, so no axis can vary.")
        model.outputs = saved.output_names
        output.note("an ONNX model converts for one shape of its inputs, so the result may take no other.")
    if not set(model.inputs) <= specs.keys():
        raise CommandError(f"no weights were saved for {listed([name for name in model.inputs if name not in specs])}.")
    inputs: dict[str, Spec | Array] = {
        name: Array.from_numpy(samples[name], specs[name].dtype) if name in samples else specs[name]
        for name in (sorted(model.inputs, key=saved.inputs.index) if saved.onnx else in_calling_order(model.inputs))
    }
    if strays := [name for name, _ in args.dynamic if name not in inputs]:
        raise CommandError(f"the model has no input {strays[0]!r}; its inputs are {listed(list(inputs))}.")
    axes = [Axis(name, number) for name, numbers in args.dynamic for number in numbers]
    if args.dynamic_batch:
        data = saved.named("data")
        axes += [Axis(name, 0) for name in data if specs[name].shape[:1] == specs[data[0]].shape[:1]]
        # A recurrent layer's states have their batch second, and a cell's have it first.
        axes += [Axis(name, int(specs[name].ndim == 3)) for name in saved.named("state")]
    if suffix == ".py":
        from relight._export.source import conversion as source

        models.check_destination(Path(source.weights_path(args.output)), saved, args.sample)
        settings = {"verify": not args.no_verify, "tolerance": args.tolerance, "progress": show}
        return source.convert(model, inputs, args.output, original=saved.saved_graph, must_vary=axes, **settings)
    return convert(
        model,
        inputs,
        args.output,
        "onnx" if suffix == ".onnx" else "pt2",
        must_vary=list(dict.fromkeys(axes)),
        verify=not args.no_verify,
        tolerance=args.tolerance,
        progress=show,
    )


def _read_samples(path: Path, saved: Checkpoint) -> dict[str, Values]:
    with reading(path) as file:
        found = load_numpy(file, saved)
    return found if isinstance(found, dict) else dict.fromkeys(saved.named("data")[:1], found)


def _print(report: "Report", as_json: bool) -> None:
    strict = [each.relative for each in report.comparisons if not each.excuse]
    if as_json:
        output.print_json(
            {
                "files": report.files,
                "dynamic": [axis._asdict() for axis in report.varying],
                "notes": report.notes,
                "tolerance": report.tolerance,
                "largest_difference": max((each.difference for each in report.comparisons), default=None),
                "comparisons": [each._asdict() for each in report.comparisons],
            }
        )
        return
    if report.comparisons:
        rows = [
            [
                ", ".join(map(shape_text, each.inputs.values())),
                each.output,
                shape_text(each.shape),
                f"{each.difference:.2g}",
                f"{each.relative:.2g}",
            ]
            for each in report.comparisons
        ]
        output.table(["Inputs", "Output", "Shape", "Largest difference", "Of largest value"], rows, "<<<>>")
        output.say()
    for name, excuse in {each.output: each.excuse for each in report.comparisons if each.excuse}.items():
        output.say(f"{name} differs because {excuse}. Each layer was checked on its own, and agrees.")
    if strict:
        subject = "The result" if len(strict) == len(report.comparisons) else "The rest"
        output.say(f"{subject} agrees with the original to {max(strict):.2g}; {report.tolerance:g} is allowed.")
    if report.varying:
        axes = {name: [str(axis.number) for axis in report.varying if axis.input == name] for name, _ in report.varying}
        output.say(f"Dynamic axes: {' '.join(name + '=' + ','.join(sorted(each)) for name, each in axes.items())}")
    for note in report.notes:
        output.say(f"For training: {note}")
    written = " and ".join(f"{path} ({output.amount(Path(path).stat().st_size, 'B')})" for path in report.files)
    output.say(f"Wrote {written}{'' if report.comparisons else ', without running it'}.")


def _parse_axes(text: str) -> tuple[str, list[int]]:
    parts = re.fullmatch(r"(.+)=(\d{1,2}(?:,\d{1,2})*)", text, re.DOTALL)
    if parts is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not like data=0 or data=0,2,3")
    return parts[1], list(map(int, parts[2].split(",")))
