"""The small JSON files that SageMaker and the model servers put beside a model. What is not understood is left out."""

import json
import math
import re
from typing import Any, BinaryIO

from relight._core.types.errors import FormatError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.specs import MAX_RANK

_LARGEST = 1 << 20


def read_shapes(file: BinaryIO) -> dict[str, Shape]:
    """Return the inputs' shapes from a `model-shapes.json`, a `signature.json` or a `hyperparams.json`."""
    shapes: dict[str, Any] = {}
    match _parse(file):
        case [*inputs] | {"inputs": [*inputs]}:
            for each in inputs:
                match each:
                    case {"name": str(name), "shape": sizes} | {"data_name": str(name), "data_shape": sizes}:
                        shapes[name] = sizes
        case {"image_shape": str() | int() as text}:  # A detector gives one side, and a classifier "3,224,224".
            sizes = list(map(int, re.findall(r"\d{1,9}", str(text))))
            shapes["data"] = [1, 3, *sizes * 2] if len(sizes) == 1 else [1, *sizes]
    for name, sizes in shapes.items():
        is_list = isinstance(sizes, list) and 0 < len(sizes) <= MAX_RANK
        if not (is_list and all(size is None or type(size) is int for size in sizes)):
            raise FormatError(f"the shape of {name!r:.100} is not a list of whole numbers.")
        if math.prod(size for size in sizes if size and size > 0) >= 2**48:
            raise FormatError(f"the shape of {name!r:.100} is impossibly large.")
    # A size of 0, -1 or null may be any.
    return {name: tuple(size if size and size > 0 else UNKNOWN for size in sizes) for name, sizes in shapes.items()}


def read_manifest(file: BinaryIO) -> list[str]:
    """Return the names that a model server's `MANIFEST.json` gives for the model and for its files."""
    match _parse(file):
        case {"model": dict(model)} | {"Model": dict(model)}:
            keys = "symbolFile", "parametersFile", "modelName", "Symbol", "Parameters", "Model-Name"
            return [model[key] for key in keys if isinstance(model.get(key), str)]
    return []


def read_class_names(file: BinaryIO) -> list[str]:
    """Return the lines of a `synset.txt`."""
    return [line.strip() for line in file.read().decode("utf-8-sig", "replace").rstrip().split("\n")]


def _parse(file: BinaryIO) -> Any:
    if len(text := file.read(_LARGEST + 1)) > _LARGEST:
        raise FormatError("it is far larger than such a file has reason to be.")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"this is not valid JSON ({error}).") from None
