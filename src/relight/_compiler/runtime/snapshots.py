"""An executor's inputs as its last prediction saw them, so that a backward pass can repeat that very prediction."""

from collections.abc import Sequence

from relight._core.runtime.array import Array
from relight._core.types.errors import MXNetError
from relight._ops.internal.casts import copy

_MAX_COPIED_BYTES = 64 << 20  # A larger array, such as an embedding table, is not worth holding twice.


class Snapshot:
    """Copies of some arrays. Each is renewed only when its array has been written, so weights are copied once."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._taken: dict[int, tuple[int, Array | None]] = {}

    def take(self, arrays: Sequence[Array]) -> None:
        """Note the arrays' present values."""
        for at, array in enumerate(arrays):
            version, spec = array.storage.version, array.spec
            if at not in self._taken or self._taken[at][0] != version or array.may_change_unseen:
                self._taken.pop(at, None)
                is_small = spec.stype == "csr" or spec.nbytes <= _MAX_COPIED_BYTES
                self._taken[at] = version, copy(array) if is_small else None

    def recall(self, arrays: Sequence[Array]) -> list[Array]:
        """Return arrays that hold the values that were noted, if any were."""
        recalled = list(arrays)
        for at, (version, copied) in self._taken.items():
            if copied is not None:
                recalled[at] = copied
            elif arrays[at].storage.version != version:
                raise MXNetError(
                    f"{self._names[at]} has been written since the forward pass, which was a prediction and has kept "
                    "nothing. Call forward with is_train=True, or call backward before the write."
                )
        return recalled

    def clear(self) -> None:
        """Let go of the copies."""
        self._taken.clear()
