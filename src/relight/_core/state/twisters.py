"""The Mersenne Twisters from which a CPU draws MXNet's numbers, and the plain way to draw them.

MXNet has a bank of 1,024 for the samplers of `mx.nd`, each of which fills one run of the output, and one more for
`shuffle` and the samplers of `mx.np`. How words become numbers is the GNU C++ library's choice.
"""

from collections.abc import Callable, Iterator
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from relight._core.system.locks import fork_safe_lock

#: The polar method makes normal draws in pairs. Only `normal_pairs` keeps the second of each.
Distribution = Literal["uniform", "normal", "normal_pairs"]

_WORDS = 624
_UNSEEDED = 2**32 - 1
_SHORTEST_RUN = 64

#: Held from the choice of twisters to the end of a draw.
lock = fork_safe_lock()


class Twisters:
    """A bank of MT19937 generators with consecutive seeds."""

    #: Does what `fill` does, or returns False. The native kernels set it, for all samplers at once.
    fill_faster: ClassVar[Callable[["Twisters", Tensor, Distribution], bool] | None] = None

    def __init__(self, count: int) -> None:
        #: A row holds a twister's words and its position, or else its seed and, last, `_UNSEEDED`.
        self.states = np.empty((count, _WORDS + 1), np.uint32)
        self.address = self.states.ctypes.data
        self._first_seed = self._used = 0

    def seed(self, first: int) -> None:
        """Start again. Most draws need few twisters, so each is seeded when it is first used."""
        with lock:
            self._first_seed, self._used = first % 2**32, 0

    def copy(self, other: "Twisters") -> "Twisters":
        """Take over the state of another bank of the same size."""
        with lock:
            self._first_seed, self._used = other._first_seed, other._used
            self.states[: self._used] = other.states[: self._used]
        return self

    def claim(self, draws: int) -> int:
        """Return how many twisters share so many draws. Call it with the lock held."""
        count = min(-(-draws // _SHORTEST_RUN), len(self.states))
        if count > self._used:
            self.states[self._used : count, 0] = self._first_seed + np.arange(self._used, count, dtype=np.int64)
            self.states[self._used : count, _WORDS] = _UNSEEDED
            self._used = count
        return count

    def fill(self, out: Tensor, distribution: Distribution) -> Tensor:
        """Fill a new tensor of float32 or float64 with standard draws."""
        if not (Twisters.fill_faster and Twisters.fill_faster(self, out, distribution)):
            with lock:
                for twister, run in self._runs(out):
                    if distribution == "uniform":
                        last = np.nextafter(run.dtype.type(1), run.dtype.type(0))
                        np.minimum(_fractions(twister, len(run), run.dtype), last, out=run)
                    else:
                        _fill_normal(twister, run, 2 if distribution == "normal_pairs" else 1)
        return out

    def integers(self, count: int, low: int, span: int) -> Tensor:
        """Draw from the `span` integers that begin at `low`."""
        out = torch.empty(count, dtype=torch.int64)
        with lock:
            for twister, run in self._runs(out):
                upper, lower = twister.random_raw(2 * len(run)).reshape(-1, 2).T
                run[:] = ((upper << np.uint64(31)) + lower) % np.uint64(span)
        return out.add_(low)

    def permutation(self, count: int, upwards: bool) -> Tensor:
        """Shuffle the numbers below `count` by Fisher and Yates's method, which can start at either end."""
        order, out = list(range(count)), torch.empty(count, dtype=torch.int64)
        with lock:
            for twister, run in self._runs(out):
                for at in range(1, count) if upwards else range(count - 1, 0, -1):
                    words_for_each = (2**32 - 1) // (at + 1)
                    while (other := twister.random_raw() // words_for_each) > at:
                        pass
                    order[at], order[other] = order[other], order[at]
                run[:] = order
        return out

    def _runs(self, out: Tensor) -> Iterator[tuple[np.random.MT19937, np.ndarray]]:
        """Yield each twister that takes part, and its run of the output."""
        values, legacy = out.numpy().reshape(-1), np.random.RandomState(twister := np.random.MT19937(0))
        count = self.claim(len(values))
        for at, row in enumerate(self.states[:count]):
            if row[_WORDS] == _UNSEEDED:
                legacy.seed(int(row[0]))  # NumPy's old way of seeding is the standard one.
            else:
                twister.state = {"bit_generator": "MT19937", "state": {"key": row.tolist(), "pos": int(row[_WORDS])}}
            length = -(-len(values) // count)
            yield twister, values[at * length : (at + 1) * length]
            state = twister.state["state"]
            row[:_WORDS], row[_WORDS] = state["key"], state["pos"]


def _fractions(twister: np.random.MT19937, count: int, dtype: np.dtype) -> np.ndarray:
    """Draw from [0, 1]. A float64 takes two words, the lower first. Only rounding gives 1."""
    if dtype == np.float32:
        return twister.random_raw(count).astype(np.float32) * np.float32(2**-32)
    lower, upper = twister.random_raw(2 * count).reshape(-1, 2).T
    return (lower + upper * 2.0**32) * 2.0**-64


def _fill_normal(twister: np.random.MT19937, run: np.ndarray, kept: int) -> None:
    """Marsaglia's polar method. A round tries only as many points as are missing, so none is drawn too early."""
    while len(run):
        points = (2 * _fractions(twister, 2 * -(-len(run) // kept), run.dtype) - 1).reshape(-1, 2)
        squares = np.square(points).sum(1, keepdims=True)
        inside = np.flatnonzero((squares > 0) & (squares <= 1))
        pairs = points[inside, ::-1] * np.sqrt(-2 * np.log(squares[inside]) / squares[inside])
        found = pairs[:, :kept].ravel()[: len(run)]
        run[: len(found)] = found
        run = run[len(found) :]
