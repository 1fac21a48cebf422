"""Converting a model to a file that has been run, and that appears whole or not at all."""

import contextlib
import importlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from relight._core.array import Array
from relight._core.errors import ArgumentError, UnsupportedError
from relight._core.specs import Spec
from relight._export import verification
from relight._export.examples import Axis, Examples
from relight._export.model import Model
from relight._export.tracing import trace
from relight._export.verification import Comparison, Runner
from relight._formats.files import Path, replacing

Format = Literal["onnx", "pt2"]


class Report(NamedTuple):
    """What a conversion wrote and found."""

    files: list[str]
    varying: list[Axis]
    #: Why each of the other axes that might vary takes only one size.
    fixed: dict[Axis, str]
    comparisons: list[Comparison]
    tolerance: float


def convert(
    model: Model,
    inputs: Mapping[str, Spec | Array],
    path: Path,
    format: Format,
    *,
    must_vary: Collection[Axis] = (),
    may_vary: Collection[Axis] = (),
    verify: bool = True,
    tolerance: float | None = None,
    progress: Callable[[str], object] = lambda _: None,
) -> Report:
    """Convert a model, given a spec or an example for each of its inputs, in the order that the file is to have."""
    if set(inputs) != set(model.inputs):
        raise ArgumentError(f"the model's inputs are {model.inputs}, and not {list(inputs)}.")
    writer = importlib.import_module(f"{__package__}.{format}")
    examples = Examples(model, inputs, [*must_vary, *may_vary])
    _require(must_vary, examples.fixed)
    if tolerance is None:
        tolerance = verification.default_tolerance(model, (each.dtype for each in inputs.values()))

    def write(what: Model, draft: str) -> dict[Axis, str]:
        traced = trace(what, examples.for_tracing(), examples.varying, "onnx" if format == "onnx" else "torch")
        _require(must_vary, traced.fixed)
        progress("writing")
        writer.write(what, traced, draft)
        return traced.fixed

    with _drafting(path) as (draft, files):

        def convert_aside(other: Model) -> Runner:
            progress("checking layer by layer")
            aside = os.path.join(tempfile.mkdtemp(dir=os.path.dirname(draft)), os.path.basename(draft))
            write(other, aside)
            return writer.load(other, aside)

        progress("tracing")
        fixed = examples.fixed | write(model, draft)
        varying, comparisons = [axis for axis in examples.varying if axis not in fixed], []
        if verify:
            progress("verifying")
            samples = examples.for_verifying(varying)
            comparisons = verification.verify(model, writer.load(model, draft), samples, tolerance, convert_aside)
    return Report(files, varying, fixed, comparisons, tolerance)


def _require(axes: Collection[Axis], fixed: Mapping[Axis, str]) -> None:
    for axis in axes:
        if axis in fixed:
            raise UnsupportedError(f"{axis} cannot vary: {fixed[axis]}")


@contextlib.contextmanager
def _drafting(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield a path of the same name in a folder of its own, and the list of the files that end up in place.

    Runtimes load a model by its path, and find the weights of a large one by their name, beside it.
    """
    files, parent = [os.fspath(path)], os.path.dirname(os.path.abspath(path))
    with (
        replacing(path) as file,
        tempfile.TemporaryDirectory(".tmp", ".relight-", parent) as folder,
    ):
        draft = os.path.join(folder, os.path.basename(path))
        yield draft, files
        with open(draft, "rb") as finished:
            shutil.copyfileobj(finished, file)
        if os.path.exists(f"{draft}.data"):
            files.append(f"{files[0]}.data")
            with open(f"{draft}.data", "rb") as finished, replacing(files[1]) as weights:
                shutil.copyfileobj(finished, weights)
