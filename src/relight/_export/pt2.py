"""Writing a traced model as torch.export's archive, and running the file."""

import re
from collections.abc import Callable, Mapping

import torch

from relight._core.runtime.array import Array
from relight._core.types.errors import UnsupportedError
from relight._export.model import Model
from relight._export.tracing import Traced, quietly
from relight._export.verification import GuardError


@quietly()
def write(model: Model, traced: Traced, path: str) -> None:
    """Write the file. The program already has its names, and its sizes."""
    with open(path, "wb") as file:
        torch.export.save(traced.program, file)


@quietly()
def load(model: Model, path: str) -> Callable[[Mapping[str, Array]], list[Array]]:
    """Return the file as a function of its inputs."""
    with open(path, "rb") as file:
        module = torch.export.load(file).module()

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        try:
            with torch.no_grad():
                outputs = module(*(array.tensor for array in inputs.values()))
        except (RuntimeError, AssertionError, IndexError) as error:
            shapes = ", ".join(str(array.shape) for array in inputs.values())
            kind = GuardError if re.match("Guard failed|Expected input at", str(error)) else UnsupportedError
            raise kind(f"the converted model fails on {shapes}: {str(error).splitlines()[0]}") from error
        return [Array.wrap(each) for each in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run
