"""Nodes, and graphs as the nodes that some outputs depend on. Nothing here recurses."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from relight._core.ops.call import Call
from relight._core.ops.plan import Plan, plan_for
from relight._core.ops.value import Value
from relight._core.state.modes import state
from relight._core.system.caching import cached_property
from relight._core.system.origins import Origin
from relight._core.types.specs import Spec

#: Numbers nodes in the order in which they are made.
serials = itertools.count()


class Node:
    """A variable, or a call on the outputs of earlier nodes.

    A symbol's nodes know nothing of shapes. The compiler works on *typed* nodes, which have a spec
    for each output and, unless they are variables, a plan.
    """

    __slots__ = ("call", "inputs", "name", "origin", "plan", "serial", "specs", "text")

    def __init__(
        self, name: str, call: Call | None = None, inputs: Iterable["Entry"] = (), text: Mapping[str, str] | None = None
    ) -> None:
        self.name, self.call, self.inputs = name, call, tuple(inputs)
        #: Attributes as they were written, and annotations such as `__shape__`: what symbol JSON holds.
        self.text = dict(text or ())
        #: The line of the user's program that wrote the call.
        self.origin: Origin | None = None
        self.plan: Plan | None = None
        self.specs: tuple[Spec, ...] = ()
        self.serial = next(serials)

    @classmethod
    def planned(cls, name: str, plan: Plan, inputs: Iterable["Entry"]) -> "Node":
        """Return a typed call."""
        node = cls(name, plan.call, inputs)
        node.plan, node.specs = plan, plan.outputs
        return node

    @classmethod
    def placeholder(cls, name: str, spec: Spec) -> "Node":
        """Return a typed variable."""
        node = cls(name)
        node.specs = (spec,)
        return node

    @property
    def is_variable(self) -> bool:
        """Whether the node is one of the graph's inputs."""
        return self.call is None

    @property
    def outputs(self) -> list["Entry"]:
        """Every output, hidden ones included."""
        return [Entry(self, index) for index in range(len(self.call.outputs) if self.call else 1)]

    @property
    def visible_outputs(self) -> list["Entry"]:
        """The outputs that users see."""
        return self.outputs[: self.call.visible if self.call else 1]

    def with_inputs(self, inputs: Iterable["Entry"]) -> "Node":
        """Return a copy that reads other entries, which have the same specs if the node is typed.

        A typed copy stands for the same step of a program, so it keeps its serial.
        """
        node = Node(self.name, self.call, inputs, self.text)
        node.plan, node.specs, node.serial = self.plan, self.specs, self.serial if self.plan else node.serial
        node.origin = self.origin
        return node

    def __repr__(self) -> str:
        return f"<{self.call.op.name if self.call else 'variable'} {self.name}>"


class Entry(Value):
    """One output of a node. Applying operators to typed entries adds typed nodes."""

    __slots__ = ("index", "node")

    def __init__(self, node: Node, index: int = 0) -> None:
        self.node, self.index = node, index

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        """The spec, if the node is typed."""
        return self.node.specs[self.index]

    @property
    def name(self) -> str:
        """The name under which MXNet lists this output."""
        node = self.node
        return f"{node.name}_{node.call.outputs[self.index]}" if node.call else node.name

    def apply(self, call: Call, inputs: Sequence["Entry"]) -> list["Entry"]:
        plan = plan_for(call, tuple(entry.spec for entry in inputs), state.mode)
        return Node.planned(self.node.name, plan, inputs).visible_outputs

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self.node is other.node and self.index == other.index

    def __hash__(self) -> int:
        return hash(self.node) + self.index

    def __repr__(self) -> str:
        return f"<entry {self.name}>"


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
        path: list[Node] = []
        unvisited: list[Iterator[Entry]] = [itertools.chain(map(Entry, self._first), self.outputs)]
        while unvisited:
            entry = next(unvisited[-1], None)
            if entry is None:
                unvisited.pop()
                order.extend(path[-1:])
                del path[-1:]
            elif entry.node not in seen:
                seen.add(entry.node)
                path.append(entry.node)
                unvisited.append(iter(entry.node.inputs))
        return order

    @cached_property
    def variables(self) -> list[Node]:
        """The graph's inputs, in order."""
        return [node for node in self.nodes if node.is_variable]

    @cached_property
    def state_variables(self) -> frozenset[Node]:
        """The variables that some operator keeps its state in: MXNet's auxiliary states."""
        fed = (node.inputs[at].node for node in self.nodes if node.call for at in node.call.state_positions())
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
                found.setdefault(entry, []).append(node)
        for entry in self.outputs:
            found.setdefault(entry, []).append(None)
        return found

    def rewrite(self, replace: Callable[[Node, tuple[Entry, ...]], Sequence[Entry] | None]) -> "Graph":
        """Return a new graph, leaving this one as it is.

        `replace` sees each node after its inputs, with the entries that those have become. It returns
        what stands for the node's outputs, or `None` to keep the node.
        """
        became: dict[Node, Sequence[Entry]] = {}
        for node in self.nodes:
            inputs = tuple(became[entry.node][entry.index] for entry in node.inputs)
            became[node] = (
                replace(node, inputs) or (node if inputs == node.inputs else node.with_inputs(inputs)).outputs
            )
        return Graph(became[entry.node][entry.index] for entry in self.outputs)

    def __str__(self) -> str:
        calls = [node for node in self.nodes if node.call]
        lines = [f"{node.name} = {node.call} of {', '.join(entry.name for entry in node.inputs)}" for node in calls]
        inputs, outputs = (", ".join(each.name for each in group) for group in (self.variables, self.outputs))
        return "\n".join([f"inputs: {inputs}", *lines, f"outputs: {outputs}"])
