"""Running written files in another process, so that they can lean on nothing of Relight's."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence

import torch

from relight._core.runtime.array import Array
from relight._core.types.sparse import to_storage
from relight._export.source import runner
from relight._export.verification import DisagreementError

#: Runs the source file at a path on some inputs.
Run = Callable[[str, Sequence[Array]], list[Array]]


@contextlib.contextmanager
def isolated() -> Iterator[Run]:
    """Start the process, which loads PyTorch while the caller goes on."""
    command = [sys.executable, "-B", "-P", "-W", "ignore", runner.__file__, json.dumps(list(filter(None, sys.path)))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run(source: str, inputs: Sequence[Array]) -> list[Array]:
            assert process.stdin and process.stdout
            tensors = os.path.join(os.path.dirname(source), "tensors.pt")
            torch.save([to_storage(each.tensor, "default").cpu().clone() for each in inputs], tensors)
            with contextlib.suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), f"{json.dumps([source, tensors])}\n".encode())
            answer = process.stdout.readline()
            if fault := json.loads(answer) if answer else f"its process ended with the status {process.wait()}":
                shapes = ", ".join(str(each.shape) for each in inputs)
                raise DisagreementError(f"the written model cannot be run on {shapes}: {fault}")
            return [Array.wrap(each.contiguous()) for each in torch.load(tensors, weights_only=True)]

        try:
            yield run
        finally:
            process.kill()
