"""Nodes, and graphs as the nodes that some outputs depend on. Nothing here recurses."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from relight._core.ops.call import Call
from relight._core.ops.plan import Plan, plan_for
from relight._core.ops.value import Value
from relight._core.state.modes import Mode, state
from relight._core.system.caching import cached_property
from relight._core.system.locks import fork_safe_lock
from relight._core.system.origins import Origin
from relight._core.types.specs import Spec

#: Numbers nodes in the order in which they are made.
serials = itertools.count()
_replacing_entry = fork_safe_lock()


class Node:
    """A variable, or a call on the outputs of earlier nodes.

    A symbol's nodes know nothing of shapes. The compiler works on *typed* nodes, which have a spec
    for each output and, unless they are variables, a plan.
    """

    __slots__ = (
        "_entries",
        "call",
        "inputs",
        "is_variable",
        "mode",
        "name",
        "origin",
        "plan",
        "serial",
        "specs",
        "text",
    )

    def __init__(
        self, name: str, call: Call | None = None, inputs: Iterable["Entry"] = (), text: Mapping[str, str] | None = None
    ) -> None:
        self.name, self.call, self.inputs = name, call, tuple(inputs)
        #: Whether the node is one of the graph's inputs.
        self.is_variable = call is None
        #: Attributes as they were written, and annotations such as `__shape__`: what symbol JSON holds.
        self.text = {**text} if text else {}
        #: The line of the user's program that wrote the call.
        self.origin: Origin | None = None
        self.plan: Plan | None = None
        self.specs: tuple[Spec, ...] = ()
        #: The mode in which calls on a typed node's outputs are planned, if not in the thread's own.
        self.mode: Mode | None = None
        self.serial = next(serials)
        # An entry holds its node, so a strong reference here would leave graphs to the cyclic collector.
        self._entries: dict[int, weakref.ref[Entry]] = {}

    @classmethod
    def planned(cls, name: str, plan: Plan, inputs: Iterable["Entry"]) -> "Node":
        """Return a typed call."""
        node = cls(name, plan.call, inputs)
        node.plan, node.specs, node.mode = plan, plan.outputs, plan.mode
        return node

    @classmethod
    def placeholder(cls, name: str, spec: Spec, mode: Mode | None = None) -> "Node":
        """Return a typed variable."""
        node = cls(name)
        node.specs, node.mode = (spec,), mode
        return node

    @property
    def outputs(self) -> list["Entry"]:
        """Every output, hidden ones included."""
        if self.call is None or len(self.call.outputs) == 1:
            return [self.output()]
        return list(map(self.output, range(len(self.call.outputs))))

    @property
    def visible_outputs(self) -> list["Entry"]:
        """The outputs that users see."""
        if self.call is None or self.call.visible == 1:
            return [self.output()]
        return list(map(self.output, range(self.call.visible)))

    def output(self, index: int = 0) -> "Entry":
        """Return one output. `Entry(node, index)` means the same."""
        known = self._entries.get(index)
        if known is not None and (entry := known()) is not None:
            return entry
        entry = object.__new__(Entry)
        entry.node, entry.index = self, index
        reference = weakref.ref(entry)
        if self._entries.setdefault(index, reference) is reference:
            return entry
        with _replacing_entry:  # Threads that find the same dead reference must agree on its successor.
            if (successor := self._entries[index]()) is not None:
                return successor
            self._entries[index] = reference
            return entry

    def with_inputs(self, inputs: Iterable["Entry"]) -> "Node":
        """Return a copy that reads other entries, which have the same specs if the node is typed.

        A typed copy stands for the same step of a program, so it keeps its serial.
        """
        node = Node(self.name, self.call, inputs, self.text)
        node.specs, node.origin, node.mode = self.specs, self.origin, self.mode
        if self.plan is not None:
            node.plan, node.serial = self.plan, self.serial
        return node

    def __repr__(self) -> str:
        return f"<{self.call.op.name if self.call else 'variable'} {self.name}>"


class Entry(Value):
    """One output of a node. Applying operators to typed entries adds typed nodes.

    Equal entries are one object, so that they are compared and hashed by address: every pass keeps tables of them.
    """

    __slots__ = ("__weakref__", "index", "node")
    node: Node
    index: int

    def __new__(cls, node: Node, index: int = 0) -> "Entry":
        """Return the one entry for this output."""
        return node.output(index)

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        """The spec, if the node is typed."""
        return self.node.specs[self.index]

    @property
    def name(self) -> str:
        """The name under which MXNet lists this output."""
        node = self.node
        return f"{node.name}_{node.call.outputs[self.index]}" if node.call else node.name

    @property
    def number(self) -> float | None:
        call = self.node.call
        return call.attrs["value"] if call and call.op.name == "_constant" else None

    def apply(self, call: Call, inputs: Sequence["Entry"]) -> list["Entry"]:
        plan = plan_for(call, tuple([entry.node.specs[entry.index] for entry in inputs]), self.node.mode or state.mode)
        return Node.planned(self.node.name, plan, inputs).visible_outputs

    def __repr__(self) -> str:
        return f"<entry {self.name}>"


def made_since(first: int, results: Iterable[Entry]) -> set[Node]:
    """Return the nodes behind some entries whose serials are later than `first`."""
    found, pending = set(), [entry.node for entry in results]
    while pending:
        if (node := pending.pop()).serial > first and node not in found:
            found.add(node)
            pending += [entry.node for entry in node.inputs]
    return found


class Graph:
    """Some entries, its outputs, and all that they depend on."""

    def __init__(self, outputs: Iterable[Entry], first: Iterable[Node] = ()) -> None:
        """`first` are some of its nodes, which are to come as early as they can, in that order."""
        self.outputs, self._first = tuple(outputs), tuple(first)

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node after its inputs, depth first and from left to right: MXNet's order of arguments."""
        order: list[Node] = []
        seen: set[Node] = set()
        path: list[tuple[Node, Iterator[Entry]]] = []
        unvisited: Iterator[Entry] = itertools.chain(map(Entry, self._first), self.outputs)
        while True:
            for entry in unvisited:
                node = entry.node
                if node not in seen:
                    seen.add(node)
                    if node.inputs:
                        path.append((node, unvisited))
                        unvisited = iter(node.inputs)
                        break
                    order.append(node)
            else:
                if not path:
                    return order
                node, unvisited = path.pop()
                order.append(node)

    @cached_property
    def variables(self) -> list[Node]:
        """The graph's inputs, in order."""
        return [node for node in self.nodes if node.is_variable]

    @cached_property
    def inputs(self) -> list[Entry]:
        """The entry of each variable."""
        return list(map(Node.output, self.variables))

    @cached_property
    def state_variables(self) -> frozenset[Node]:
        """The variables that some operator keeps its state in: MXNet's auxiliary states."""
        stateful = [(node.inputs, node.call) for node in self.nodes if node.call and node.call.op.state]
        fed = (inputs[at].node for inputs, call in stateful for at in call.state_positions())
        return frozenset(node for node in fed if node.is_variable)

    @cached_property
    def arguments(self) -> list[Node]:
        """The variables that are not state, in order."""
        return [node for node in self.variables if node not in self.state_variables]

    @cached_property
    def auxiliaries(self) -> list[Node]:
        """The variables that are state, in order."""
        return [node for node in self.variables if node in self.state_variables]

    @cached_property
    def is_dynamic(self) -> bool:
        """Whether values decide some of its shapes, or which of its parts run."""
        return any(node.call.op.dynamic for node in self.nodes if node.call)

    @cached_property
    def readers(self) -> dict[Entry, list[Node | None]]:
        """Who reads each entry that is read at all, once for each use. `None` stands for being an output."""
        found: dict[Entry, list[Node | None]] = {}
        for node in self.nodes:
            for entry in node.inputs:
                if entry in found:
                    found[entry].append(node)
                else:
                    found[entry] = [node]
        for entry in self.outputs:
            found.setdefault(entry, []).append(None)
        return found

    def rewrite(self, replace: Callable[[Node, tuple[Entry, ...]], Sequence[Entry] | None]) -> "Graph":
        """Return a new graph, or this one if nothing is replaced. This one is left as it is.

        `replace` sees each node after its inputs, with the entries that those have become. It returns
        what stands for the node's outputs, or `None` to keep the node.
        """
        became: dict[Entry, Entry] = {}
        current = became.get
        for node in self.nodes:
            inputs = node.inputs
            if inputs and became:
                inputs = tuple(map(current, inputs, inputs))
            results = replace(node, inputs)
            if results or inputs != node.inputs:
                stand_in = results.__getitem__ if results else node.with_inputs(inputs).output
                # Only entries that exist can be read. Another thread may add one meanwhile, hence the copy.
                for index, reference in node._entries.copy().items():
                    entry = reference()
                    if entry is not None and (index == 0 or entry in self.readers):
                        became[entry] = stand_in(index)
        return Graph(map(current, self.outputs, self.outputs)) if became or self._first else self

    def __str__(self) -> str:
        calls = [node for node in self.nodes if node.call]
        lines = [f"{node.name} = {node.call} of {', '.join(entry.name for entry in node.inputs)}" for node in calls]
        inputs, outputs = (", ".join(each.name for each in group) for group in (self.variables, self.outputs))
        return "\n".join([f"inputs: {inputs}", *lines, f"outputs: {outputs}"])
