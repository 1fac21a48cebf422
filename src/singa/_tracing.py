"""Watching a model while it runs on real values.

A traced call is an ordinary eager call, in which each raw tensor also stands for an entry of a graph. So a model that
turns out to be untraceable has still run correctly, and exactly once.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from relight._engine import Array, Entry, Node, Storage, filled
from relight._engine.operators import copy, stop_gradient

if TYPE_CHECKING:
    from singa.singa_wrap import Tensor as Raw
    from singa.tensor import Tensor


class Observer:
    """Is told of all that happens to raw tensors. This one, which is in place most of the time, does nothing."""

    def allocated(self, raw: "Raw") -> None:
        """A tensor of zeros was made."""

    def computed(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence["Raw"],
        outputs: Sequence["Raw"],
        sources: Sequence["Tensor"] = (),
        random: bool = False,
    ) -> None:
        """A formula was applied. Gradients flow only to `sources`, the tensors behind its first inputs."""

    def operated(self, outputs: Sequence["Tensor"]) -> None:
        """An operator returned these tensors."""

    def overwriting(self, target: "Raw", source: "Raw") -> None:
        """A tensor is about to get another's values."""

    def object(self, reason: str) -> None:
        """Something happened that a graph cannot repeat. `reason` completes the sentence "forward ..."."""


IDLE = Observer()


class _Current(threading.local):
    observer = IDLE


current = _Current()


@contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """Put an observer in place for the length of a `with` block."""
    previous, current.observer = current.observer, observer
    try:
        yield
    finally:
        current.observer = previous


class Rehearsal(Observer):
    """Remembers the values of the older tensors that a call overwrites, so that they can be put back."""

    def __init__(self) -> None:
        self._new: set[Storage] = set()
        self._saved: list[tuple[Array, Array]] = []

    def allocated(self, raw: "Raw") -> None:
        self._new.add(raw._array.storage)

    def overwriting(self, target: "Raw", source: "Raw") -> None:
        if target._array.storage not in self._new:
            self._saved.append((target._array, copy(target._array)))

    def undo(self) -> None:
        """Put the values back."""
        for array, values in reversed(self._saved):
            array.write(values.tensor)


class Trace(Observer):
    """Builds the graph of a call. A tensor that the call reads and did not make becomes a variable."""

    def __init__(self, arguments: Sequence["Tensor"]) -> None:
        self._entries: weakref.WeakKeyDictionary[Raw, Entry] = weakref.WeakKeyDictionary()
        self._read_only: weakref.WeakSet[Raw] = weakref.WeakSet(each.data for each in arguments)
        self._views: Counter[Storage] = Counter()
        self._overwritten: set[Storage] = set()
        self._results: list[weakref.ref[Tensor]] = []
        self._objection: str | None = None
        self.variables: dict[Raw, Node] = {}
        #: The tensor that gets the gradient of a variable.
        self.owners: dict[Raw, Tensor] = {each.data: each for each in arguments}
        #: The variables that the call overwrites.
        self.updated: dict[Raw, Entry] = {}
        #: The results of random formulas, in the order in which they drew.
        self.draws: list[Entry] = []

    def entry(self, raw: "Raw", source: "Tensor | None" = None) -> Entry:
        """Return the entry that a raw tensor stands for. No gradient flows into it unless `source` takes one."""
        if raw not in self._entries:
            self.variables[raw] = Node.placeholder(f"tensor{len(self.variables)}", raw._array.spec)
            self._hold(raw, Entry(self.variables[raw]))
        entry = self._entries[raw]
        if source is not None and entry.node.is_variable:
            if self.owners.setdefault(raw, source) is source:
                return entry
            if source._takes_gradient():
                self.object("uses two tensors that share their data")
        elif source is not None and source._creator is not None:
            return entry
        elif source is not None and source.stores_grad:
            self.object("makes or overwrites a parameter")
        return stop_gradient(entry)

    def allocated(self, raw: "Raw") -> None:
        self._hold(raw, filled(Entry(Node("zeros")), raw._array.spec, 0))

    def computed(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence["Raw"],
        outputs: Sequence["Raw"],
        sources: Sequence["Tensor"] = (),
        random: bool = False,
    ) -> None:
        if self._objection is None:
            operands = [self.entry(raw, sources[at] if at < len(sources) else None) for at, raw in enumerate(inputs)]
            results = function(*operands)
            for raw, entry in zip(outputs, results, strict=True):
                self._hold(raw, entry)
            self.draws += results[:1] if random else []

    def operated(self, outputs: Sequence["Tensor"]) -> None:
        self._results += map(weakref.ref, outputs)
        self._read_only.update(each.data for each in outputs)

    def overwriting(self, target: "Raw", source: "Raw") -> None:
        if target in self._read_only:
            self.object("changes an input or an operator's result in place")
        if self._objection is None:
            self.entry(target)
            self._entries[target] = self.entry(source)
            self._overwritten.add(target._array.storage)
            if target in self.variables:
                self.updated[target] = self._entries[target]

    def object(self, reason: str) -> None:
        self._objection = self._objection or reason

    def objection(self, outputs: Sequence["Tensor"]) -> str | None:
        """Return why the finished call, which returned `outputs`, cannot be repeated as a graph."""
        if any(self._views[storage] > 1 for storage in self._overwritten):
            self.object("changes a tensor that shares its storage with another")
        if {id(result()) for result in self._results} - {id(None), *map(id, outputs)}:
            self.object("keeps an intermediate tensor that it does not return")
        return self._objection

    def _hold(self, raw: "Raw", entry: Entry) -> None:
        self._entries[raw] = entry
        self._views[raw._array.storage] += 1
