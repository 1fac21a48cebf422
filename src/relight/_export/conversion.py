"""Converting a model to a file that has been run, and that appears whole or not at all."""

import contextlib
import importlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Literal, NamedTuple

from relight._core.runtime.array import Array
from relight._core.types.errors import ArgumentError, MXNetError, UnsupportedError
from relight._core.types.specs import Spec
from relight._export import verification
from relight._export.conditions import Axis
from relight._export.examples import Examples
from relight._export.lowerings import Target
from relight._export.model import Model
from relight._export.tracing import Traced, trace
from relight._export.verification import Comparison, GuardError, Runner, Verifier
from relight._formats.saving.files import Path, replacing
from relight._formats.saving.hidden import scratch_folder

Format = Literal["onnx", "pt2"]


class Report(NamedTuple):
    """What a conversion wrote and found."""

    files: list[str]
    varying: list[Axis]
    #: Why each of the other axes that might vary takes only one size.
    fixed: dict[Axis, str]
    comparisons: list[Comparison]
    tolerance: float
    #: How training the result differs from training the original.
    notes: Sequence[str] = ()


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
    """Convert a model, given a spec or an example for each of its inputs, in the order that the file is to have.

    An axis along which the file would not follow the model keeps the example's size, or is an error if it must vary.
    """
    if set(inputs) != set(model.inputs):
        raise ArgumentError(f"the model's inputs are {model.inputs}, and not {list(inputs)}.")
    writer = importlib.import_module(f"{__package__}.{format}")
    target: Target = "onnx" if format == "onnx" else "torch"
    if tolerance is None:
        tolerance = verification.default_tolerance(model, (each.dtype for each in inputs.values()))
    fixed: dict[Axis, str] = {}
    if any(node.call and node.call.op.expansion for node in model.graph.nodes):
        model = model.expanded({name: each.spec if isinstance(each, Array) else each for name, each in inputs.items()})
        fixed = dict.fromkeys([*must_vary, *may_vary], "a graph that came from ONNX converts for one shape.")
    with _drafting(path) as (draft, files):
        while True:  # Each round that finds a fault takes some axes out, so that the next writes them as numbers.
            examples = Examples(model, inputs, [axis for axis in (*must_vary, *may_vary) if axis not in fixed])
            fixed |= examples.fixed
            _require(must_vary, fixed)
            attempt = _Attempt(examples, draft, writer, target, tolerance, progress)
            comparisons, faults = attempt.run(model, verify)
            if not faults:
                return Report(files, examples.varying, fixed, comparisons, tolerance)
            fixed |= faults
            _require(must_vary, fixed)


class _Attempt(NamedTuple):
    """A conversion in which the examples' varying axes are symbols."""

    examples: Examples
    draft: str
    writer: ModuleType
    target: Target
    tolerance: float
    progress: Callable[[str], object]

    def run(self, model: Model, verify: bool) -> tuple[list[Comparison], dict[Axis, str]]:
        """Write the draft and try it. Return the comparisons, and why each axis that turned out not to vary cannot."""
        examples = self.examples
        self.progress("tracing")
        traced = self._trace(model)
        if traced.fixed:
            return [], traced.fixed
        self.progress("writing")
        self.writer.write(model, traced, self.draft)
        trials = list(examples.trials(traced.guards.conditions(), thorough=verify))
        if not (verify or trials):
            return [], {}
        self.progress("verifying")
        verifier = Verifier(model, self.writer.load(model, self.draft), self.tolerance, self._convert_aside)
        try:
            comparisons = verifier.on_example(examples.arrays(examples.shapes)) if verify else []
        except MXNetError as error:
            # A size of 1 was traced as 2, and a layer such as `squeeze` tells those apart.
            if ones := [axis for axis in examples.varying if examples.shapes[axis.input][axis.number] == 1]:
                return [], dict.fromkeys(ones, str(error))
            raise
        faults: dict[Axis, str] = {}
        refusals: dict[Axis, str] = {}
        taken: set[Axis] = set()
        for axes, shapes in trials:
            if faults.keys().isdisjoint(axes):
                try:
                    comparisons += verifier.at_other_size(examples.arrays(shapes))
                    taken.update(axes)
                except GuardError as error:
                    refusals |= dict.fromkeys(axes, str(error))
                except MXNetError as error:
                    faults |= dict.fromkeys(axes, str(error))
        return comparisons, {axis: why for axis, why in refusals.items() if verify and axis not in taken} | faults

    def _trace(self, model: Model) -> Traced:
        return trace(model, self.examples.for_tracing(), self.examples.varying, self.target)

    def _convert_aside(self, other: Model) -> Runner:
        self.progress("checking layer by layer")
        aside = os.path.join(tempfile.mkdtemp(dir=os.path.dirname(self.draft)), os.path.basename(self.draft))
        self.writer.write(other, self._trace(other), aside)
        return self.writer.load(other, aside)


def _require(axes: Collection[Axis], fixed: Mapping[Axis, str]) -> None:
    for axis in axes:
        if axis in fixed:
            raise UnsupportedError(f"{axis} cannot vary: {fixed[axis]}")


@contextlib.contextmanager
def _drafting(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield a path of the same name in a folder of its own, and the list of the files that end up in place.

    Runtimes load a model by its path, and find the weights of a large one by their name, beside it.
    """
    files = [os.fspath(path)]
    with replacing(path) as file, scratch_folder(files[0]) as folder:
        draft = os.path.join(folder, os.path.basename(path))
        yield draft, files
        with open(draft, "rb") as finished:
            shutil.copyfileobj(finished, file)
        if os.path.exists(f"{draft}.data"):
            files.append(f"{files[0]}.data")
            with open(f"{draft}.data", "rb") as finished, replacing(files[1]) as weights:
                shutil.copyfileobj(finished, weights)
