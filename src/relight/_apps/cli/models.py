"""How the subcommands are told of a model and of its inputs."""

import argparse
import contextlib
import math
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from relight._apps.cli.output import CommandError, note, shape_text
from relight._apps.tools import input_shapes, loading
from relight._apps.tools.checkpoints import ArrayFile, Checkpoint, listed
from relight._core.runtime.array import Array
from relight._core.types import dtypes
from relight._core.types.devices import CPU, Device
from relight._core.types.errors import MXNetError
from relight._core.types.specs import Facts, Spec
from relight._graph.graph import Entry

_INPUT = re.compile(r"((?P<name>.+)=)?[(\[]?(?P<sizes>\d+(\s*[,x]\s*\d+)*),?[)\]]?(:(?P<dtype>\w+))?", re.DOTALL)
_FILE_NAME = re.compile(r".*\.(np[yz]|onnx|pt2|safetensors|py|csv|png|jpe?g)", re.DOTALL | re.IGNORECASE)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add MODEL, `--epoch`, `--params`, `--input` and `--output`."""
    parser.add_argument(
        "model", metavar="MODEL", help="a model's prefix or one of its files, or a folder or an archive with it"
    )
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--epoch", type=int, metavar="N", help="use the weights of this epoch (default: the last)")
    weights.add_argument("--params", type=Path, metavar="FILE", help="use the weights in this file")
    parser.add_argument(
        "--input",
        type=_parse_input,
        action="append",
        default=[],
        metavar="NAME=SHAPE[:DTYPE]",
        help="an input's shape, such as data=1,3,224,224; repeat it for each input",
    )
    parser.add_argument(
        "--output",
        dest="layers",
        type=_parse_layer,
        action="append",
        default=[],
        metavar="LAYER",
        help="make this layer the output, and drop what follows it; repeat it for several",
    )


def add_device_option(parser: argparse.ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument("--device", type=_parse_device, default=CPU, help="cpu (the default), gpu, or gpu:N")


def positive(text: str) -> int:
    """Read an option's count."""
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def share(text: str) -> float:
    """Read an option's tolerance."""
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 1e-3")


def load(args: argparse.Namespace) -> Checkpoint:
    """Load the model that the arguments name. `check_runnable` says whether it is whole."""
    if isinstance(found := load_any(args), ArrayFile):
        raise found.lacks_graph()
    return found


def load_any(args: argparse.Namespace) -> Checkpoint | ArrayFile:
    """Load what the arguments name, even if that is only weights."""
    found = loading.load_any(args.model, args.epoch, args.params, args.layers)
    if isinstance(found, ArrayFile):
        return found
    for remark in found.remarks:
        note(remark)
    if found.cut_labels:
        kept = listed([output.name for output in found.graph.outputs])
        note(f"the layers that need {listed(found.cut_labels)} are for training, and were cut off. That leaves {kept}.")
    return found


def check_destination(path: Path, model: Checkpoint | ArrayFile, *sources: str | Path | None) -> None:
    """Raise if writing a file would destroy one of the model's, or another that the command reads."""
    own = [model.source] if isinstance(model, ArrayFile) else model.sources
    for source in filter(None, [*own, *sources]):
        if path.exists() and os.path.exists(source) and path.samefile(source):
            raise CommandError(f"writing {str(path)!r} would replace {str(source)!r}, which this command reads.")


def given_inputs(model: Checkpoint, args: argparse.Namespace) -> dict[str, Facts]:
    """Return what `--input` says, by name."""
    given = {}
    for name, facts in args.input:
        if name is None and len(model.named("data")) == 1:
            (name,) = model.named("data")
        if name not in model.roles or name in model.weights:
            fault = "--input needs a name" if name is None else f"the model has no input {name!r}"
            raise CommandError(f"{fault}; its inputs are {listed(model.inputs)}.")
        if name in given:
            raise CommandError(f"--input names {name!r} twice.")
        given[name] = facts
    return given


def input_specs(model: Checkpoint, given: Mapping[str, Facts]) -> dict[str, Spec]:
    """Return a spec for each of the model's inputs, or raise an error that helps to find the shapes."""
    if unknown := unknown_inputs(model, given):
        guess = guess_inputs(model, given)
        if not input_shapes.are_fixed(model, given, guess):
            advice = f"; one that fits is {as_options(guess)}" if guess else f". Give it as --input {unknown[0]}=SHAPE."
            raise CommandError(f"the model does not say the shape of {listed(unknown)}{advice}")
        note_guess(model, given, guess)
        given = {**given, **guess}
    specs = model.specs(given)
    return {name: specs[name] for name in model.inputs}


def infer(model: Checkpoint, given: Mapping[str, Facts]) -> dict[Entry, Facts]:
    """Return what `model.infer` does. If the given shapes do not fit, the error says which would."""
    try:
        return model.infer(given)
    except MXNetError as error:
        if not given:
            raise
        shapes = ", ".join(f"{name} {shape_text(facts.shape)}" for name, facts in given.items())
        guess = guess_inputs(model, {}, even_if_declared=True)
        advice = f" It does take {as_options(guess)}." if guess else ""
        raise CommandError(f"the model cannot take {shapes}: {str(error).splitlines()[0]}{advice}") from None


def unknown_inputs(model: Checkpoint, given: Mapping[str, Facts]) -> list[str]:
    """Return the inputs with data whose shapes are not given, and follow from nothing that is."""
    return input_shapes.unknown_inputs(model, infer(model, given))


def guess_inputs(model: Checkpoint, given: Mapping[str, Facts], even_if_declared: bool = False) -> dict[str, Facts]:
    """Return the likeliest shapes that fit, for the inputs that lack one."""
    return input_shapes.guess(model, given, model.named("data") if even_if_declared else unknown_inputs(model, given))


def note_guess(model: Checkpoint, given: Mapping[str, Facts], guess: Mapping[str, Facts]) -> None:
    """Say which shapes were used though nothing gave them."""
    if input_shapes.are_fixed(model, given, guess):
        note(f"the weights fix the input's width, so this is for {as_options(guess)}.")
    elif guess:
        note(f"the file does not give the input's shape, so this is for {as_options(guess)}, a guess.")


def as_options(inputs: Mapping[str, Facts]) -> str:
    """Write inputs as the options that would give them."""
    values = (f"{name}={','.join(map(str, facts.shape or ()))}" for name, facts in inputs.items())
    return " ".join(f"--input {shlex.quote(value)}" for value in values)


def sample_inputs(model: Checkpoint, specs: Mapping[str, Spec], seed: int = 0) -> dict[str, Array]:
    """Return made-up arrays. Data lies in [0, 1), which is in range even as an index; labels and states are zeros."""
    generator = np.random.default_rng(seed)
    arrays = {name: Array.zeros(spec) for name, spec in specs.items()}
    for name in model.named("data"):
        arrays[name] = Array.from_numpy(generator.random(specs[name].shape), specs[name].dtype)
    return arrays


def on_device(array: Array, device: Device) -> Array:
    """Return the array, or a copy of it on another device."""
    return array if array.spec.device == device else Array.wrap(array.tensor.to(device.to_torch()), device)


def _parse_device(text: str) -> Device:
    if not (parts := re.fullmatch(r"cpu|gpu(?::(\d+))?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not cpu, gpu, or like gpu:1")
    return Device(text[:3], int(parts[1] or 0))


def _parse_layer(text: str) -> str:
    if _FILE_NAME.fullmatch(text):
        raise argparse.ArgumentTypeError(f"it names a layer. For a file, write -o {shlex.quote(text)}")
    return text


def _parse_input(text: str) -> tuple[str | None, Facts]:
    parts = _INPUT.fullmatch(text)
    shape = tuple(map(int, re.findall(r"\d+", parts["sizes"]))) if parts else ()
    if parts is None or not 0 < math.prod(shape) < 2**48:
        raise argparse.ArgumentTypeError(f"{text!r} is not like data=1,3,224,224 or data=1,128:int32")
    try:
        return parts["name"], Facts(shape, dtypes.as_dtype(parts["dtype"]) if parts["dtype"] else None)
    except MXNetError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
