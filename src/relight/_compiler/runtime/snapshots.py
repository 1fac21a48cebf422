"""An executor's inputs as its last prediction saw them, so that a backward pass can repeat that very prediction."""

from collections.abc import Sequence

from relight._core.runtime import records
from relight._core.runtime.array import Array
from relight._core.types.errors import MXNetError
from relight._ops.internal.casts import copy

_MAX_COPIED_BYTES = 64 << 20  # A larger array, such as an embedding table, is copied only when it is written.


class Snapshot:
    """Copies of some arrays. Each is renewed only when its array has been written, so weights are copied once."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._taken: dict[int, tuple[int, Array]] = {}
        #: While it lives, a large array that is written moves to a copy, and leaves its memory to us.
        self._guard: records.Record | None = None

    def take(self, arrays: Sequence[Array]) -> None:
        """Note the arrays' present values."""
        self._guard = records.Record((), (), needed=False)
        records.recorded += 1
        for at, array in enumerate(arrays):
            version, spec = array.storage.version, array.spec
            if spec.stype != "csr" and spec.nbytes > _MAX_COPIED_BYTES:
                array.storage.note(self._guard)
                self._taken[at] = version, Array(array.tensor, spec)
            elif at not in self._taken or self._taken[at][0] != version or array.may_change_unseen:
                self._taken.pop(at, None)
                self._taken[at] = version, copy(array)

    def recall(self, arrays: Sequence[Array]) -> list[Array]:
        """Return arrays that hold the values that were noted, if any were."""
        recalled, self._guard = list(arrays), None
        for at, (version, kept) in self._taken.items():
            if kept.tensor is not arrays[at].tensor:
                recalled[at] = kept
            elif arrays[at].storage.version != version:  # It is sparse or shared, and so could not move.
                raise MXNetError(
                    f"{self._names[at]} has been written since the forward pass, which was a prediction and has kept "
                    "nothing. Call forward with is_train=True, or call backward before the write."
                )
        return recalled

    def clear(self) -> None:
        """Let go of the copies."""
        self._taken.clear()
        self._guard = None
