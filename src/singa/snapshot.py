"""Named tensors in SINGA's older checkpoint format: `prefix.bin`, and `prefix.desc` which describes it."""

import os
import weakref
from functools import partial
from typing import Any, Self

from numpy.typing import NDArray

from relight._engine.formats import FileError, Path, reading, replacing, snapshots, unless_closed
from singa import singa_wrap, tensor
from singa._checks import require
from singa.tensor import Tensor
from singa.tensor._functions import storable

__all__ = ["Snapshot"]
_writers: "weakref.WeakValueDictionary[str, Snapshot]" = weakref.WeakValueDictionary()


def _save(prefix: str, arrays: dict[str, NDArray[Any]]) -> None:
    with replacing(f"{prefix}.desc") as description, replacing(f"{prefix}.bin") as file:
        snapshots.write_snapshot(file, arrays)
        description.write(snapshots.describe(arrays, singa_wrap.SINGA_VERSION).encode())


class Snapshot:
    """Writes the files at a prefix if `mode` is true, and otherwise reads them. `buffer_size` is a hint.

    The files are replaced at once: on `close`, at the end of a `with` block, when the object goes, or when the same
    prefix is opened again.
    """

    def __init__(self, f: Path, mode: bool, buffer_size: int = 10) -> None:
        self._prefix, self._writes = os.path.abspath(os.fsdecode(f)), bool(mode)
        self._arrays: dict[str, NDArray[Any]] = {}
        if (writer := _writers.pop(self._prefix, None)) is not None:
            writer.close()
        if self._writes:
            # A failure could not be raised when the object goes, so the likely one is looked for now.
            folder = os.path.dirname(self._prefix)
            can_overwrite = all(os.access(f"{self._prefix}.{suffix}", os.W_OK) for suffix in ("bin", "desc"))
            if not (can_overwrite or (os.path.isdir(folder) and os.access(folder, os.W_OK))):
                raise FileError(f"cannot save {self._prefix!r}: there is no writable folder {folder!r}.")
            self._ending = unless_closed(self, f"{self._prefix}.bin", partial(_save, self._prefix, self._arrays))
            _writers[self._prefix] = self
        else:
            older = os.path.exists(f"{self._prefix}.model") and not os.path.exists(f"{self._prefix}.bin")
            with reading(f"{self._prefix}.{'model' if older else 'bin'}") as file:
                self._arrays = snapshots.read_snapshot(file)

    def write(self, param_name: str, param_val: Tensor) -> None:
        """Add the values that a tensor has now, under a new name."""
        require(self._writes and self._ending.still_active(), "this snapshot is not open for writing.")
        require(param_name not in self._arrays, f"{param_name!r} was written already.")
        param_name.encode()  # So that a name which cannot be saved fails here.
        self._arrays[param_name] = storable(param_val)

    def read(self) -> dict[str, Tensor]:
        """Return all the tensors, by name."""
        require(not self._writes, "this snapshot is not open for reading.")
        return {name: tensor.from_numpy(values) for name, values in self._arrays.items()}

    def close(self) -> None:
        """Save what was written."""
        if self._writes and self._ending.still_active():
            self._ending.cancel()
            _save(self._prefix, self._arrays)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        if kind is not None and self._writes:
            self._ending.cancel()  # Half a checkpoint must not replace a whole one.
        self.close()
