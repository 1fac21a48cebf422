"""Run a model on .npy, .npz or .csv files or on images, and print its top classes or a summary of its outputs.

Each file is one prediction, and each row of a .csv file is a sample. For a model with several inputs, write
NAME=FILE for each, or give an .npz file whose keys are their names. Recurrent states are zeros unless they are given.
No label is needed.

examples:
  relight predict resnet-50 cat.jpg --input data=1,3,224,224 --imagenet --labels synset.txt
  relight predict model.tar.gz rows.csv
  relight predict arcface face.jpg --output fc1 -o embedding.npy
  relight predict bert data0=tokens.npy data1=types.npy -o encoded.npz
"""

import argparse
import re
import urllib.parse
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relight._apps.cli import contents, models, output, pictures, samples
from relight._apps.cli.output import CommandError, say
from relight._apps.cli.samples import Values
from relight._apps.tools.checkpoints import Checkpoint
from relight._core.runtime.array import Array
from relight._core.types import dtypes
from relight._core.types.devices import Device
from relight._formats.mxnet.companions import read_class_names
from relight._formats.saving.files import reading, replacing
from relight._graph.graph import Entry, Node

_ROWS_SHOWN, _VALUES_SHOWN, _CLASSES_SHOWN = 10, 32, 5
_KEEPS_SCORES = re.compile(r"(?i).*(reshape|flatten|squeeze)|BlockGrad|MakeLoss|make_loss|.*(dropout|cast|identity)")
_GIVES_SCORES = re.compile(r"(?i).*softmax.*|.*sigmoid|LogisticRegressionOutput|SVMOutput")
#: How a network ends that leaves its softmax to the loss, and one that gives features too.
_MAY_GIVE_SCORES = re.compile(r"(?i)FullyConnected|Convolution|.*pooling.*|.*mean|.*(add|dot|matmul|gemm|pool)")


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    models.add_model_arguments(parser)
    parser.add_argument("files", nargs="+", metavar="INPUT", help="a .npy, .npz or .csv file, an image, or NAME=FILE")
    models.add_device_option(parser)
    parser.add_argument(
        "-o", dest="output", type=Path, metavar="FILE", help="save the outputs as .npz, or one as .npy or as an image"
    )
    parser.add_argument("--top", type=models.positive, metavar="K", help="show K classes (default: 5, for scores)")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="a text file with a class's name on each line")
    output.add_json_option(parser)
    samples.add_image_options(parser)


def run(args: argparse.Namespace) -> None:
    """Predict, and then print or save."""
    with output.progress() as show:
        show("loading")
        model = models.load(args)
        model.check_runnable()
        suffixes = (".npz", ".npy") if len(model.graph.outputs) == 1 else (".npz",)
        if args.output and args.output.suffix.lower() not in suffixes + pictures.SUFFIXES:
            raise CommandError(
                f"-o writes an .npz file, an image, or a .npy file if there is one output; not {args.output.name!r}."
            )
        labels = _read_labels(args.labels) if args.labels else model.class_names
        reader, batches = samples.Reader(model, args), samples.batches(model, args.files)
        sources = [args.labels, *(path for each in batches for _, path in each)]
        if args.output:
            models.check_destination(args.output, model, *sources)
        weights = {name: models.on_device(array, args.device) for name, array in model.weights.items()}
        results = []
        for number, files in enumerate(batches):
            show(f"predicting: {number + 1} of {len(batches)}")
            results.append(_predict(model, weights, reader.read(files), args.device))

    is_small = all(array.spec.size <= _VALUES_SHOWN for outputs in results for array in outputs.values())
    with_values = not args.output if args.json else is_small
    entries = dict(zip(model.output_names, model.graph.outputs, strict=True))

    def top(name: str, array: Array) -> list[list[dict[str, Any]]] | None:
        if not _has_rows(array):
            return None
        is_asked_for = args.top or (array.shape[1] == len(labels) and (args.labels or not model.has_chosen_outputs))
        is_shown = is_asked_for or _are_scores(entries[name], array.shape[1], model.has_chosen_outputs)
        return _top(array, args.top or _CLASSES_SHOWN, labels) if is_shown else None

    reports: list[dict[str, Any]] = [
        {
            "files": [path for _, path in files],
            "outputs": [
                {"name": name, **contents.summary(array), "top": top(name, array)}
                | ({"values": _values(array).tolist()} if with_values else {})
                for name, array in outputs.items()
            ],
        }
        for files, outputs in zip(batches, results, strict=True)
    ]
    if args.labels and not any(each["top"] and each["shape"][1] == len(labels) for each in reports[0]["outputs"]):
        raise CommandError(f"{str(args.labels)!r} names {len(labels)} classes, but no output has that many scores.")
    if args.output and args.output.suffix.lower() in pictures.SUFFIXES:
        name, found = pictures.pictures_in([{name: _values(array) for name, array in each.items()} for each in results])
        paths = pictures.paths_for(args.output, len(found))
        for path in paths:
            models.check_destination(path, model, *sources)
        pictures.save(found, paths, args, _last_operator(entries[name])[1])
    elif args.output:
        _save(results, args.output)
    if args.json:
        output.print_json(reports)
    else:
        _print(reports)
    reader.finish()
    if not (args.output or args.json) and any(pictures.channel_axis(array.shape) for array in results[0].values()):
        output.note("an output has the shape of an image, which -o out.png writes.")


def _predict(model: Checkpoint, weights: dict[str, Array], given: dict[str, Array], device: Device) -> dict[str, Array]:
    """Return the outputs by name. Names that repeat get numbers."""
    parts = _in_fixed_batches(model, given)
    specs = models.input_specs(model, {name: array.spec.as_facts() for name, array in parts[0].items()})
    zeros = {name: Array.zeros(spec) for name, spec in specs.items() if name not in given}
    results = [
        model.run(weights | {name: models.on_device(array, device) for name, array in (zeros | part).items()}, device)
        for part in parts
    ]
    outputs = results[0] if len(results) == 1 else map(_joined, zip(*results, strict=True))
    return dict(zip(model.output_names, outputs, strict=True))


def _in_fixed_batches(model: Checkpoint, given: dict[str, Array]) -> list[dict[str, Array]]:
    """Split the samples into as many as the model takes at a time."""
    shapes = {name: model.one_batch(name, array.shape) for name, array in given.items()}
    sizes = {name: shape[0] for name, shape in shapes.items() if shape != given[name].shape}
    if not sizes:
        return [given]
    count = max(given[name].shape[0] // size for name, size in sizes.items())
    for name, size in sizes.items():
        if given[name].shape[0] != count * size:
            raise CommandError(f"the model takes {name} in batches of {size}, but is given {given[name].shape[0]}.")
    pieces = {name: given[name].tensor.split(size) for name, size in sizes.items()}
    return [given | {name: Array.wrap(each[at]) for name, each in pieces.items()} for at in range(count)]


def _joined(parts: Sequence[Array]) -> Array:
    if len({part.shape[1:] for part in parts}) > 1:
        raise CommandError("the model fixes its batch, and its outputs differ in shape. Give it one batch to a file.")
    return Array.from_numpy(np.concatenate([np.atleast_1d(_values(part)) for part in parts]), parts[0].dtype)


def _values(array: Array) -> Values:
    """NumPy has no bfloat16."""
    return (Array.wrap(array.tensor.float().cpu()) if array.dtype is dtypes.bfloat16 else array).to_numpy()


def _has_rows(array: Array) -> bool:
    """Whether there is a row of numbers for each sample. With three axes it is a detector's output."""
    shape = array.shape
    return array.dtype.is_float and len(shape) in (2, 4) and shape[1] > 1 and array.spec.size == shape[0] * shape[1]


def _last_operator(entry: Entry) -> tuple[Node, str]:
    """Return the last node that changes an output's values, with the name of its operator or activation."""
    node = entry.node
    while node.call and _KEEPS_SCORES.fullmatch(node.call.op.name):
        node = node.inputs[0].node
    return node, node.call.attrs.get("act_type", node.call.op.name) if node.call else ""


def _are_scores(entry: Entry, width: int, is_inner: bool) -> bool:
    """Whether rows are scores of classes, and not an embedding or a regression, going by the layer that makes them."""
    node, operator = _last_operator(entry)
    if _GIVES_SCORES.fullmatch(operator):
        return True
    is_like_embedding = re.search("embed|feat", entry.name + node.name, re.I) or (
        width >= 64 and width.bit_count() == 1
    )
    return bool(_MAY_GIVE_SCORES.fullmatch(operator)) and not (is_inner or is_like_embedding)


def _top(array: Array, count: int, labels: Sequence[str]) -> list[list[dict[str, Any]]]:
    """Return the best classes of each sample."""
    scores = _values(array).reshape(array.shape[:2])
    names = labels if len(labels) == array.shape[1] else None
    return [
        [{"class": int(at), "label": names and names[at], "score": float(row[at])} for at in order]
        for row, order in zip(scores, np.argsort(-scores, kind="stable")[:, :count], strict=True)
    ]


def _read_labels(path: Path) -> list[str]:
    with reading(path) as file:
        return read_class_names(file)


def _save(results: Sequence[Mapping[str, Array]], path: Path) -> None:
    """Write each output, with those of several predictions joined along the first axis."""
    try:
        joined = {name: np.concatenate([np.atleast_1d(_values(each[name])) for each in results]) for name in results[0]}
    except ValueError:
        raise CommandError("the outputs differ in shape, so one file cannot hold them. Give --input a size.") from None
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(file, next(iter(joined.values())))
            return
        # `np.savez` would take some names for its options. None may lead out of a folder when the archive is unpacked.
        with zipfile.ZipFile(file, "w") as archive:
            for name, values in joined.items():
                quoted = urllib.parse.quote(name, safe=" :", errors="replace")
                with archive.open(f"{quoted}.npy", "w", force_zip64=True) as member:
                    np.save(member, values)


def _print(reports: Sequence[Mapping[str, Any]]) -> None:
    for number, report in enumerate(reports):
        if number:
            say()
        say(", ".join(report["files"]))
        contents.print_summaries("Output", report["outputs"])
        for each in report["outputs"]:
            if each["top"]:
                say()
                _print_top(each["top"], f" of {each['name']}" if len(report["outputs"]) > 1 else "")
            elif "values" in each:
                say()
                say(f"{each['name']}: {' '.join(f'{value:.5g}' for value in np.ravel(each['values']))}")


def _print_top(top: Sequence[Sequence[Mapping[str, Any]]], suffix: str) -> None:
    def named(found: Mapping[str, Any]) -> str:
        return f"{found['class']} {found['label'] or ''}".rstrip()

    if len(top) == 1:
        output.table(
            [f"Top classes{suffix}", "Score"], [[named(each), f"{each['score']:.4f}"] for each in top[0]], "<>"
        )
        return
    rows = [[at, ", ".join(f"{named(each)} ({each['score']:.3g})" for each in best)] for at, best in enumerate(top)]
    output.table(["Sample", f"Top classes{suffix} (score)"], rows[:_ROWS_SHOWN], ">")
    if len(rows) > _ROWS_SHOWN:
        say(f"and {len(rows) - _ROWS_SHOWN:,} more samples, which --json shows")
