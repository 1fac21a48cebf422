"""The one way in which the command and `to_torch` open a model, however it was shipped."""

import os
from collections.abc import Sequence
from pathlib import Path

from relight._apps.tools import model_files
from relight._apps.tools.checkpoints import ArrayFile, Checkpoint, OnnxPorts
from relight._core.types.errors import ArgumentError, MXNetError
from relight._formats.archives import ZIP_STARTS, Unpacker
from relight._formats.mxnet import companions
from relight._formats.mxnet.arrays import read_arrays
from relight._formats.mxnet.symbols import Survey, survey
from relight._formats.mxnet.zipped_arrays import as_array
from relight._formats.saving.files import reading
from relight._formats.singa.states import holds_states, read_states

Name = str | os.PathLike[str]


def load(name: Name, epoch: int | None = None, params: Path | None = None, layers: Sequence[str] = ()) -> Checkpoint:
    """Return what `load_any` does, which must have a graph."""
    found = load_any(name, epoch, params, layers)
    if isinstance(found, ArrayFile):
        raise found.lacks_graph()
    return found


def load_any(
    name: Name, epoch: int | None = None, params: Path | None = None, layers: Sequence[str] = ()
) -> Checkpoint | ArrayFile:
    """Return the model that a prefix, a file, a folder or an archive stands for, or its weights if it has no graph.

    `epoch` or `params` chooses other weights than the last epoch's, and `layers` other outputs than the graph's own.
    """
    with Unpacker() as unpacker:
        graph_file, params_file = model_files.find(os.fspath(name), unpacker, epoch, wants_params=params is None)
        if graph_file is None:
            assert params_file is not None
            if params or layers:
                raise ArgumentError(f"--params and --output need a graph, and {os.fspath(name)!r} has only weights.")
            return _read_array_file(params_file, unpacker)
        if graph_file.suffix == ".onnx":
            if params:
                raise ArgumentError(f"{os.fspath(name)!r} is an ONNX model, which has its own weights; drop --params.")
            model = _read_onnx(graph_file, unpacker, layers)
        else:
            with reading(graph_file) as file:
                surveyed = survey(file.read())
            params_file = Path(model_files.through_archives(os.fspath(params), unpacker)) if params else params_file
            arrays = _read_array_file(params_file, unpacker) if params_file else None
            model = Checkpoint(unpacker.shown(graph_file), surveyed, arrays, layers)
        model.sources.append(unpacker.origin(graph_file))
        is_chosen = params or epoch is not None or os.fspath(name).endswith(".params")
        if params_file and not is_chosen and model_files.is_last_of_several(params_file):
            model.remarks.append(f"using the last epoch, {params_file.name}; --epoch or --params chooses another.")
        _read_companions(model, graph_file, unpacker)
        return model


def _read_onnx(path: Path, unpacker: Unpacker, layers: Sequence[str]) -> Checkpoint:
    from relight._formats.onnx.importing import import_onnx  # It needs an optional package.

    imported, name = import_onnx(path), unpacker.shown(path)
    weights = ArrayFile(name, unpacker.origin(path), path.stat().st_size, imported.weights, is_singa=False)
    inputs, outputs = ([port.name for port in ports] for ports in (imported.inputs, imported.outputs))
    axes = {port.name: port.axes for port in imported.inputs if port.axes is not None}
    ports = OnnxPorts(imported.opset, inputs, outputs, imported.trained, axes)
    model = Checkpoint(name, Survey(imported.graph, None, True, {}), weights, layers, ports)
    model.sources.append(unpacker.origin(path.with_name(f"{path.name}.data")))
    return model


def _read_array_file(path: Path, unpacker: Unpacker) -> ArrayFile:
    with reading(path) as file:
        is_singa = file.peek(4).startswith(ZIP_STARTS) and holds_states(file)  # type: ignore[attr-defined]
        if is_singa:
            file.seek(0)
            arrays = {name: as_array(values, name) for group in read_states(file) for name, values in group.items()}
        found = arrays if is_singa else read_arrays(file)
    return ArrayFile(unpacker.shown(path), unpacker.origin(path), path.stat().st_size, found, is_singa)


def _read_companions(model: Checkpoint, graph_file: Path, unpacker: Unpacker) -> None:
    """Take the shapes and the names of classes from beside the graph. They are only hints, so a fault stops nothing."""
    for path in model_files.shape_files(graph_file):
        try:
            with reading(path) as file:
                model.adopt_shapes(companions.read_shapes(file), unpacker.shown(path))
        except MXNetError as error:
            cause = str(error).splitlines()[0].removeprefix(f"cannot load {os.fspath(path)!r}: ")
            model.remarks.append(f"{str(unpacker.shown(path))!r} is not used: {cause}")
        if model.shipped_shapes:
            break
    if (path := graph_file.with_name("synset.txt")).is_file():
        with reading(path) as file:
            model.class_names = companions.read_class_names(file)
