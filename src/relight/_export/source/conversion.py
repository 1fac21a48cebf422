"""Converting a model to a source file and its weights, which have been run, and appear together or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial

import torch

from relight._core.runtime.array import Array
from relight._core.types.errors import ArgumentError, UnsupportedError
from relight._core.types.specs import Facts, Spec
from relight._export import verification
from relight._export.conditions import Axis
from relight._export.conversion import Report
from relight._export.examples import Examples, Shapes
from relight._export.model import Model
from relight._export.safetensors import safetensors
from relight._export.source.isolation import isolated
from relight._export.source.losses import notes_on_losses
from relight._export.source.printing import Source, printed
from relight._export.source.translation import check_supported
from relight._export.verification import DisagreementError, Runner, Verifier
from relight._formats.saving.files import Path, replacing, saving_together
from relight._formats.saving.hidden import scratch_folder
from relight._graph.graph import Graph

#: A file of one of these names would import itself.
_IMPORTED = "torch.py", "safetensors.py"


def weights_path(path: Path) -> str:
    """Return where the weights of a source file lie."""
    if not os.fspath(path).endswith(".py"):
        raise ArgumentError(f"the name of a source file must end in .py, and {os.fspath(path)!r} does not.")
    if (name := os.path.basename(path)) in _IMPORTED:
        raise ArgumentError(f"a file named {name} would hide the package that it imports. Give it another name.")
    return f"{os.fspath(path).removesuffix('.py')}.safetensors"


def convert(
    model: Model,
    inputs: Mapping[str, Spec | Array],
    path: Path,
    *,
    original: Graph | None = None,
    must_vary: Collection[Axis] = (),
    frozen: Collection[str] = (),
    constant: Collection[str] = (),
    verify: bool = True,
    tolerance: float | None = None,
    progress: Callable[[str], object] = lambda _: None,
) -> Report:
    """Convert a model, given a spec or an example for each of its inputs, in the order that `forward` is to have.

    `original` is its graph with any losses. `frozen` and `constant` name the weights that are not trained.
    Every size is left open, so `must_vary` only asks for an error if the model itself fixes one of those axes.
    """
    files = [os.fspath(path), weights_path(path)]
    check_supported(model.graph)
    if tolerance is None:
        tolerance = verification.default_tolerance(model, (each.dtype for each in inputs.values()))
    # A block may take an input that its graph never reads, and that may be empty.
    read = {name: each for name, each in inputs.items() if name in model.inputs}
    axes = [Axis(name, number) for name, each in read.items() for number in range(len(each.shape))]
    examples = Examples(model, read, [*axes, *must_vary])
    for axis in examples.fixed.keys() & must_vary:
        raise UnsupportedError(f"{axis} cannot vary: {examples.fixed[axis]}")
    others: dict[tuple[Axis, ...], list[Shapes]] = {}
    for group, shapes in examples.trials([], thorough=True):
        others.setdefault(group, []).append(shapes)
    every = [examples.shapes, *(shapes for group in others.values() for shapes in group)]
    trials = [{name: Facts(sizes.get(name, x.shape), x.dtype) for name, x in inputs.items()} for sizes in every]
    unread = {name: each for name, each in inputs.items() if name not in read and isinstance(each, Array)}

    with contextlib.ExitStack() as stack:
        run = stack.enter_context(isolated()) if verify else None
        progress("writing")
        source = printed(model, trials, frozen, constant, notes_on_losses(original or model.graph))
        folder = stack.enter_context(scratch_folder(files[0]))
        draft, comparisons = _write(source, folder), []
        if run:

            def loaded(file: str) -> Runner:
                return lambda arrays: run(file, [{**unread, **arrays}[name] for name in inputs])

            def aside(other: Model, is_flat: bool = False) -> Runner:
                return loaded(_write(printed(other, trials, is_flat=is_flat), folder))

            progress("verifying")
            verifier, flat = Verifier(model, loaded(draft), tolerance, aside), cache(partial(aside, model, True))
            nearest = [first for first, *_ in others.values()]
            # The source is written for the example's numbers of axes, which `squeeze` changes where a size is 1.
            usual = examples.ranks(examples.shapes)
            squeezed = [shapes for shapes in every if shapes not in nearest and examples.ranks(shapes) != usual]
            for shapes in examples.shapes, *nearest, *squeezed:
                arrays = examples.arrays(shapes)
                found = (verifier.on_example if shapes is examples.shapes else verifier.at_other_size)(arrays)
                comparisons += found
                if excused := [at for at, each in enumerate(found) if each.excuse and "random" not in each.excuse]:
                    _check_same(loaded(draft)(arrays), flat()(arrays), excused)
        with saving_together():
            for finished, target in zip((draft, weights_path(draft)), files, strict=True):
                with open(finished, "rb") as contents, replacing(target) as file:
                    shutil.copyfileobj(contents, file)
    return Report(files, examples.varying, examples.fixed, comparisons, tolerance, source.notes)


def _check_same(found: Sequence[Array], flat: Sequence[Array], places: Sequence[int]) -> None:
    """An output that need not agree is checked layer by layer, which says nothing of how the layers were grouped."""
    for ours, theirs in ((flat[at], found[at]) for at in places):
        if ours.spec != theirs.spec or not torch.allclose(ours.tensor, theirs.tensor, equal_nan=True):
            raise DisagreementError("the written classes differ from the model's layers. This is a fault in Relight.")


def _write(source: Source, folder: str) -> str:
    path = os.path.join(tempfile.mkdtemp(dir=folder), "model.py")
    with open(path, "w", encoding="ascii", newline="\n") as file:
        file.write(source.text)
    origins = {f"mxnet:{key}": name.encode(errors="replace").decode() for key, name in source.origins.items()}
    safetensors.torch.save_file(source.tensors, weights_path(path), {"format": "pt", **origins})
    return path
