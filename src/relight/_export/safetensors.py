"""Weights as a safetensors file."""

from collections.abc import Mapping

import torch

from relight._core.runtime.array import Array
from relight._core.types.errors import FormatError
from relight._core.types.sparse import to_storage
from relight._export.verification import DisagreementError
from relight._formats.saving.files import Path, replacing

try:
    import safetensors.torch
except ModuleNotFoundError as error:
    raise ImportError(
        "this needs the safetensors package: pip install 'path/to/relight[safetensors]'", name=error.name
    ) from error


def save(weights: Mapping[str, Array], path: Path, graph: str | None) -> None:
    """Write dense copies of the weights, once they have been read back unchanged. `graph` is the symbol's JSON."""
    if "__metadata__" in weights:
        raise FormatError("safetensors keeps the name '__metadata__' for itself, so no weight can have it.")
    tensors = {name: to_storage(array.tensor, "default").cpu() for name, array in weights.items()}
    contents = safetensors.torch.save(tensors, {"format": "pt"} | ({"mxnet_symbol": graph} if graph else {}))
    for name, found in safetensors.torch.load(contents).items():
        if not torch.equal(*(each.reshape(-1).view(torch.uint8) for each in (found, tensors[name]))):
            raise DisagreementError(f"the weight {name!r} was not read back as it was written.")
    with replacing(path) as file:
        file.write(contents)
