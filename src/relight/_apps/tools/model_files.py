"""Finding a model's files from its prefix, from one of them, or from a folder or an archive that holds them."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from relight._apps.tools.checkpoints import listed
from relight._core.types.errors import ArgumentError, MXNetError
from relight._formats.archives import ZIP_STARTS, Unpacker, is_archive
from relight._formats.mxnet import arrays, companions
from relight._formats.mxnet.zipped_arrays import holds_only_arrays
from relight._formats.saving.files import FileError, guess_contents, reading
from relight._formats.singa.states import holds_states

_PARAMS = re.compile(r"(?P<prefix>.*?)(-(?P<epoch>\d{4,}))?\.params", re.DOTALL)
_GRAPH_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{(\s*"(arg_)?nodes"|.*"nodes":\s*\[\s*\{)', re.DOTALL)
_DEEPEST_SEARCH = 8


class ModelFiles(NamedTuple):
    """A graph and its weights. Either may be missing, but not both."""

    graph: Path | None
    params: Path | None


def find(name: str, unpacker: Unpacker, epoch: int | None = None, wants_params: bool = True) -> ModelFiles:
    """Return a model's graph and its weights: those of `epoch`, or else of the last epoch.

    A name may lead into an archive, as if that were a folder.
    """
    name = through_archives(name, unpacker)
    if os.path.isfile(f"{name}-symbol.json"):
        graph = Path(f"{name}-symbol.json")
    elif os.path.isdir(name) or _is_container(Path(name)):
        return _search(Path(name), unpacker, epoch, wants_params)
    elif named := _PARAMS.fullmatch(name):
        if not os.path.exists(name):
            raise FileError(f"cannot find a model: there is no file {name!r}.")
        if epoch is not None and epoch != int(named["epoch"] or -1):
            raise ArgumentError(f"{name!r} is not the file of epoch {epoch}; name the model by its prefix.")
        beside = _graph_of(named["prefix"])  # A plain .json beside weights often holds the settings of their training.
        is_graph = beside and (beside.name.endswith("-symbol.json") or _is_graph(beside))
        return ModelFiles(beside if is_graph else None, Path(name))
    elif os.path.isfile(name) and (name.endswith((".json", ".onnx")) or _is_graph(Path(name))):
        graph = Path(name)
    elif found := _graph_of(name) or _graph_of(re.sub("-(symbol)?$", "", name)):  # A shell completes up to the dash.
        graph = found
    elif holds_arrays(Path(name)):
        return ModelFiles(None, Path(name))
    elif os.path.isfile(name):
        with reading(name) as file:
            guess = guess_contents(file.read(64))
        raise FileError(f"{name!r} is neither a model's graph (.json or .onnx), its weights nor an archive.{guess}")
    else:
        expected = name if name.endswith((".json", ".onnx", ".gz", ".zip", ".mar")) else f"{name}-symbol.json"
        raise FileError(f"cannot find a model: there is no file {expected!r}.")
    return ModelFiles(graph, _params_of(_prefix_of(graph), epoch) if wants_params else None)


def holds_arrays(path: Path) -> bool:
    """Whether a file starts as an array file of any MXNet does, or is a SINGA checkpoint."""
    if not path.is_file():
        return False
    with reading(path) as file:
        start = file.read(4)
        if start.startswith(ZIP_STARTS):
            return holds_states(file) or holds_only_arrays(file)
    return int.from_bytes(start, "little") == arrays._FILE_MAGIC


def is_last_of_several(params: Path) -> bool:
    """Whether weights are those of the last epoch, and there are others, even ones such as `net-best.params`."""
    if not (named := _PARAMS.fullmatch(os.fspath(params))) or not (saved := _epochs(named["prefix"])):
        return False
    kin = re.compile(rf"{re.escape(os.path.basename(named['prefix']))}([-_]\w+)?\.params")
    return saved[max(saved)] == params and len(list(filter(kin.fullmatch, os.listdir(params.parent)))) > 1


def shape_files(graph: Path) -> list[Path]:
    """Return the files beside a graph that may give the shapes of its inputs, the most trusted first."""
    names = f"{Path(_prefix_of(graph)).name}-shapes.json", "model-shapes.json", "signature.json", "hyperparams.json"
    return [path for name in dict.fromkeys(names) if (path := graph.parent / name).is_file()]


def through_archives(name: str, unpacker: Unpacker) -> str:
    """Return where a path leads once the archives along it are unpacked."""
    for parent in Path(name).parents:
        if _is_container(parent):
            return through_archives(os.fspath(unpacker.unpack(parent) / Path(name).relative_to(parent)), unpacker)
    return name


def _is_container(path: Path) -> bool:
    return is_archive(path) and not holds_arrays(path)


def _is_graph(path: Path) -> bool:
    with reading(path) as file:
        return bool(_GRAPH_START.match(file.read(256)))


def _prefix_of(graph: Path) -> str:
    return os.fspath(graph).removesuffix(".json").removesuffix("-symbol")


def _graph_of(prefix: str) -> Path | None:
    return next((Path(each) for each in (f"{prefix}-symbol.json", f"{prefix}.json") if os.path.isfile(each)), None)


def _epochs(prefix: str) -> dict[int, Path]:
    folder, stem = os.path.split(prefix)
    matches = filter(None, map(_PARAMS.fullmatch, os.listdir(folder or ".")))
    return {int(each["epoch"]): Path(folder, each[0]) for each in matches if each["epoch"] and each["prefix"] == stem}


def _params_of(prefix: str, epoch: int | None) -> Path | None:
    saved = _epochs(prefix)
    if epoch is not None and epoch not in saved:
        others = listed([str(each) for each in sorted(saved)]) or "none"
        raise FileError(f"{prefix!r} has no weights for epoch {epoch}; the epochs that it has are: {others}.")
    if saved:
        return saved[max(saved) if epoch is None else epoch]
    names = [Path(f"{prefix}.params")]
    if Path(prefix).name == "symbol":  # As SageMaker's factorization machines and Sockeye have it.
        names += [Path(prefix).with_name(name) for name in ("params", "params.best")]
    return next(filter(Path.is_file, names), None)


def _search(root: Path, unpacker: Unpacker, epoch: int | None, wants_params: bool) -> ModelFiles:
    """Look for a graph level by level, in folders and in archives alike. Failing that, return the only weights."""
    level, weights, seen = [root], list[Path](), list[Path]()
    for _ in range(_DEEPEST_SEARCH):
        folders = [each if each.is_dir() else unpacker.unpack(each) for each in level]
        listings = [sorted(each for each in folder.iterdir() if each.name[0] != ".") for folder in folders]
        files = [each for listing in listings for each in listing if each.is_file()]
        graphs = (
            [each for each in files if each.name.endswith("-symbol.json")]
            or [each for each in files if each.suffix == ".json" and _is_graph(each)]
            or [each for each in files if each.suffix == ".onnx"]
        )
        if graphs:
            graph = _chosen(graphs, root)
            return ModelFiles(graph, _params_beside(graph, epoch, len(graphs) == 1) if wants_params else None)
        # A folder of the user's may hold anything, such as a data set, so only what is likely to be a model is opened.
        likely = [
            each
            for listing in listings
            for each in listing
            if unpacker.holds(each) or len(listing) == 1 or each.name.startswith("model") or each.suffix == ".params"
        ]
        weights, seen = weights or list(filter(holds_arrays, likely)), seen + files
        level = [each for each in likely if each.is_dir() or _is_container(each)]
    weights = [each for each in weights if each.name == "model_algo-1"] or weights  # SageMaker's final ones.
    prefixes = {named["prefix"] if (named := _PARAMS.fullmatch(os.fspath(each))) else "" for each in weights}
    if len(weights) == 1 and epoch is None:
        return ModelFiles(None, weights[0])
    if len(prefixes) == 1 and "" not in prefixes:
        return ModelFiles(None, _params_of(min(prefixes), epoch))
    if weights:
        raise FileError(f"{str(root)!r} holds weights but no graph; name one of {listed(list(map(str, weights)))}.")
    found = f"only {listed([each.name for each in seen])}" if seen else "nor any other file"
    raise FileError(f"{str(root)!r} holds no *-symbol.json, .params or .onnx file, {found}.")


def _chosen(graphs: list[Path], root: Path) -> Path:
    """Of several graphs, return the one that a manifest names, or else the only one that has weights."""
    if len(graphs) == 1:
        return graphs[0]
    named = {name for folder in {each.parent for each in graphs} for name in _named_by_manifest(folder)}
    chosen = [each for each in graphs if {each.name, Path(_prefix_of(each)).name, each.stem} & named]
    if not chosen and len(graphs) <= 100:  # Each try lists the folder.
        chosen = [each for each in graphs if _params_of(_prefix_of(each), None)]
    if len(chosen) != 1:
        raise FileError(f"{str(root)!r} holds several models; name one of {listed(list(map(_prefix_of, graphs)))}.")
    return chosen[0]


def _params_beside(graph: Path, epoch: int | None, is_alone: bool) -> Path | None:
    """Return the weights of a graph that a search found. They need not share its prefix if nothing else fits."""
    if graph.suffix == ".onnx" and epoch is None:
        return None
    named = _named_by_manifest(graph.parent)
    beside = [each for each in graph.parent.iterdir() if each.suffix == ".params" and each.name[0] != "."]
    if epoch is None and (chosen := [each for each in beside if each.name in named]):
        return chosen[0]
    return _params_of(_prefix_of(graph), epoch) or (beside[0] if is_alone and len(beside) == 1 else None)


def _named_by_manifest(folder: Path) -> list[str]:
    for path in folder / "MAR-INF" / "MANIFEST.json", folder / "MANIFEST.json":
        with contextlib.suppress(MXNetError), reading(path) as file:
            return [os.path.basename(name) for name in companions.read_manifest(file)]
    return []
