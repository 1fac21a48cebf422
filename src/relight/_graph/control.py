"""Calls that hold graphs of their own: `_foreach`, `_while_loop` and `_cond`.

Their attributes are those of MXNet's files, and say which of a node's inputs feeds which variable of each
subgraph. Here they are checked, and inference is led through them. The compiler runs them.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, NoReturn

from torch import Tensor

from relight._core.ops.call import Call, numbered_outputs
from relight._core.ops.operator import Op
from relight._core.state.modes import Mode
from relight._core.types.errors import ArgumentError
from relight._core.types.shapes import UNKNOWN, Shape
from relight._core.types.specs import Facts, Slot, same_dtype, same_shape
from relight._graph.graph import Entry, Graph, Node
from relight._graph.inference import infer

#: How deeply control flow may nest. Unlike the walks over one graph, those over the levels are recursive.
MAX_DEPTH = 32
#: How often inference may go through one subgraph for the sake of the outermost call. Twice is usual, but a loop
#: asks its body about each change in its states' shapes, and so the questions can double with every level.
_MAX_PASSES = 64

_passes: ContextVar[Counter[Graph]] = ContextVar("passes")

_Positions = tuple[int, ...]


class Body:
    """A subgraph, and for each of its variables the position of the node's input that it reads."""

    def __init__(self, role: str, graph: Graph, reads: Sequence[int], outputs: int, inputs: int) -> None:
        if len(graph.outputs) != outputs:
            raise ArgumentError(f"the {role} has {len(graph.outputs)} outputs, but needs {outputs}.")
        if len(reads) != len(graph.variables) or not all(0 <= at < inputs for at in reads):
            raise ArgumentError(
                f"the {role} has {len(graph.variables)} variables, which cannot be "
                f"the inputs {list(reads)!r:.200} of a node that has {inputs}."
            )
        self.graph, self.reads = graph, tuple(reads)
        # Each level asks the next several times, which would otherwise take time exponential in the depth.
        self._infer = lru_cache(256)(partial(_infer_ends, graph))

    def infer(self, aspect: str, inputs: Sequence[Slot], mode: Mode, outs: Sequence[Slot] = ()) -> Sequence[Slot]:
        """State what follows for the node's inputs, and return slots for the outputs: `outs`, or else new ones."""
        outputs = outs or [Slot(output.name, Facts()) for output in self.graph.outputs]
        slots = [*(inputs[at] for at in self.reads), *outputs]
        known = tuple(Facts(**{aspect: getattr(slot.facts, aspect)}) for slot in slots)
        for slot, facts in zip(slots, self._infer(known, mode, aspect), strict=True):
            slot.has_facts(Facts(**{aspect: getattr(facts, aspect)}))
        return outputs


def _infer_ends(graph: Graph, known: Sequence[Facts], mode: Mode, aspect: str) -> list[Facts]:
    """Refine what is known of the variables, followed by the outputs."""
    passes = _passes.get(Counter())
    passes[graph] += 1
    if passes[graph] > _MAX_PASSES:
        raise ArgumentError(
            f"the control flow is too intricate: inference has been through one body {_MAX_PASSES} times. "
            "Nest fewer loops whose states change shape."
        )
    given = dict(zip(graph.variables, known, strict=False))
    facts = infer(graph, given, mode, [aspect], outputs=known[len(given) :])
    return [facts[entry] for entry in (*map(Entry, graph.variables), *graph.outputs)]


@contextmanager
def _counting_passes() -> Iterator[None]:
    """Start a count, unless an outer call has."""
    token = _passes.set(_passes.get(Counter()))
    try:
        yield
    finally:
        _passes.reset(token)


class ControlCall(Call):
    """A call with subgraphs. As in MXNet, `num_args` counts those too, and a body's state is an argument outside."""

    #: What each subgraph is for, in the order of the files.
    roles: tuple[str, ...]
    bodies: Sequence[Body]

    def __init__(self, call: Call, subgraphs: Sequence[Graph]) -> None:
        if len(subgraphs) != len(self.roles):
            raise ArgumentError(f"needs {len(self.roles)} subgraphs, but has {len(subgraphs)}.")
        self.count: int = call.attrs["num_args"] - len(subgraphs)
        super().__init__(call.op, call.attrs, None)
        inner = (node.call for graph in subgraphs for node in graph.nodes if isinstance(node.call, ControlCall))
        self.depth: int = 1 + max((each.depth for each in inner), default=0)
        check_depth(self.depth)
        wiring = zip(self.roles, subgraphs, self._wiring(), strict=True)
        self.bodies = [Body(role, graph, *wires, self.count) for role, graph, wires in wiring]

    def input_names(self, count: int) -> tuple[str, ...]:
        if count != self.count:
            raise ArgumentError(
                f"num_args is {self.attrs['num_args']}, but there are {len(self.roles)} subgraphs and {count} inputs."
            )
        return super().input_names(count)

    def _wiring(self) -> Sequence[tuple[_Positions, int]]:
        """Return, for each subgraph, the inputs that it reads and the number of its outputs."""
        raise NotImplementedError

    def infer_shapes(self, inputs: list[Slot], outs: list[Slot], mode: Mode) -> None:
        """Be the shape rule."""
        raise NotImplementedError

    def infer_dtypes(self, inputs: list[Slot], outs: list[Slot], mode: Mode) -> None:
        """Be the dtype rule."""
        raise NotImplementedError


def check_depth(depth: int) -> None:
    """Refuse control flow that is nested this deeply, if that is too deep."""
    if depth > MAX_DEPTH:
        raise ArgumentError(f"control flow is nested more than {MAX_DEPTH} levels deep.")


class Loop(ControlCall):
    """Repeats its last subgraph, whose first `stacked` outputs are collected. The others are the next step's states."""

    #: The positions of the inputs that are the first step's states.
    carried: Sequence[int]

    def __init__(self, call: Call, subgraphs: Sequence[Graph]) -> None:
        self.stacked: int = call.attrs["num_out_data"]
        super().__init__(call, subgraphs)
        if self.stacked < 0 or self.stacked + len(self.carried) != len(self.outputs):
            raise ArgumentError(
                f"{self.stacked} stacks and {len(self.carried)} states do not make {len(self.outputs)} outputs."
            )

    def infer_dtypes(self, inputs: list[Slot], outs: list[Slot], mode: Mode) -> None:
        for at, out in zip(self.carried, outs[self.stacked :], strict=True):
            same_dtype(inputs[at], out)
        for condition in self.bodies[:-1]:
            condition.infer("dtype", inputs, mode)
        self.bodies[-1].infer("dtype", inputs, mode, outs)


class Foreach(Loop):
    """Its inputs are the `sliced` arrays that it steps through, then the states, then all else that the body reads."""

    roles = ("body",)

    def _wiring(self) -> Sequence[tuple[_Positions, int]]:
        data, states, rest = (self.attrs[key] for key in ("in_data_locs", "in_state_locs", "remain_locs"))
        variables = [*data, *states, *rest]
        if not data or len(variables) != self.count or sorted(variables) != list(range(self.count)):
            raise ArgumentError(f"each of the {self.count} inputs needs a variable of its own, and one must be data.")
        self.sliced, self.carried = len(data), range(len(data), len(data) + len(states))
        return [(tuple(sorted(range(self.count), key=variables.__getitem__)), len(self.outputs))]

    def infer_shapes(self, inputs: list[Slot], outs: list[Slot], mode: Mode) -> None:
        data, stacks, states = inputs[: self.sliced], outs[: self.stacked], outs[self.stacked :]
        for at, out in zip(self.carried, states, strict=True):
            same_shape(inputs[at], out)
        rows = [Slot(slot.name, Facts(row_shape(slot.shape) if slot.ranked else None)) for slot in data]
        steps = [Slot(slot.name, Facts(slot.shape[1:] or None if slot.ranked else None)) for slot in stacks]
        self.bodies[0].infer("shape", [*rows, *inputs[self.sliced :]], mode, [*steps, *states])

        length = next((s.shape[0] for s in (*data, *stacks) if s.ranked and s.ndim and s.shape[0] >= 0), UNKNOWN)
        for whole, row in zip(data, rows, strict=True):
            if whole.ranked and whole.ndim == 1:
                whole.has_shape((length,))
            elif row.ranked and (whole.ranked or row.shape not in [(1,), (UNKNOWN,)]):  # Those may be a vector's.
                whole.has_shape((length, *row.shape))
        _stack_shapes(stacks, steps, length)


class WhileLoop(Loop):
    """Stacks have `max_iterations` rows, however many steps run. States may change shape from step to step."""

    roles = ("condition", "body")

    def _wiring(self) -> Sequence[tuple[_Positions, int]]:
        reads, states = self.attrs["func_input_locs"], self.attrs["func_var_locs"]
        self.carried = [reads[at] for at in states if 0 <= at < len(reads)]
        if len(set(self.carried)) != len(states):
            raise ArgumentError(f"func_var_locs must pick distinct inputs of the body, but is {states!r:.200}.")
        if self.attrs["max_iterations"] < 1:
            raise ArgumentError(f"max_iterations must be at least 1, not {self.attrs['max_iterations']}.")
        return [(self.attrs["cond_input_locs"], 1), (reads, len(self.outputs))]

    def infer_shapes(self, inputs: list[Slot], outs: list[Slot], mode: Mode) -> None:
        condition, body = self.bodies
        condition.infer("shape", inputs, mode)
        outputs = body.infer("shape", inputs, mode)
        _stack_shapes(outs[: self.stacked], outputs, self.attrs["max_iterations"])
        # Forget each size that a step changes, until what is left holds after any number of steps.
        shapes = [inputs[at].facts.shape for at in self.carried]
        while (
            kept := list(map(_shared, shapes, (output.facts.shape for output in outputs[self.stacked :])))
        ) != shapes:
            shapes, later = kept, [Slot(slot.name, slot.facts) for slot in inputs]
            for at, shape in zip(self.carried, shapes, strict=True):
                later[at] = Slot(inputs[at].name, Facts(shape))
            outputs = body.infer("shape", later, mode)
        for out, shape in zip(outs[self.stacked :], shapes, strict=True):
            out.has_shape(shape)


class Cond(ControlCall):
    """Runs one of two branches, whose outputs may differ in shape."""

    roles = ("condition", "then branch", "else branch")

    def _wiring(self) -> Sequence[tuple[_Positions, int]]:
        branches = [(self.attrs[key], len(self.outputs)) for key in ("then_input_locs", "else_input_locs")]
        return [(self.attrs["cond_input_locs"], 1), *branches]

    def infer_shapes(self, inputs: list[Slot], outs: list[Slot], mode: Mode) -> None:
        _, *branches = (body.infer("shape", inputs, mode) for body in self.bodies)
        for out, first, second in zip(outs, *branches, strict=True):
            out.has_shape(_shared(first.facts.shape, second.facts.shape))

    def infer_dtypes(self, inputs: list[Slot], outs: list[Slot], mode: Mode) -> None:
        for body, outputs in zip(self.bodies, ((), outs, outs), strict=True):
            body.infer("dtype", inputs, mode, outputs)


def row_shape(shape: Shape) -> Shape:
    """Return the shape of what `foreach` gives its body. A vector's elements keep an axis."""
    if not shape:
        raise ArgumentError("an array without axes cannot be stepped through.")
    return shape[1:] or (1,)


def _stack_shapes(stacks: Sequence[Slot], steps: Sequence[Slot], length: int) -> None:
    for stack, step in zip(stacks, steps, strict=False):
        if step.ranked:
            stack.has_shape((length, *step.shape))


def _shared(first: Shape | None, second: Shape | None) -> Shape | None:
    """Return what is known of an array that has one shape or the other."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else UNKNOWN for a, b in zip(first, second, strict=True))


# The operators. They are not in the registry, since a name and attributes are not enough to call one.

#: Each operator by name, and the kind of call that it makes.
OPERATORS: dict[str, tuple[Op, type[ControlCall]]] = {}


def _shape_rule(call: ControlCall, inputs: list[Slot], outs: list[Slot], np_shape: bool) -> None:
    with _counting_passes():
        call.infer_shapes(inputs, outs, Mode(np_shape=np_shape))


def _dtype_rule(call: ControlCall, inputs: list[Slot], outs: list[Slot], np_shape: bool) -> None:
    with _counting_passes():
        call.infer_dtypes(inputs, outs, Mode(np_shape=np_shape))


def _control(name: str, kind: type[ControlCall]) -> Callable[[Callable[..., Any]], Op]:
    def define(schema: Callable[..., Any]) -> Op:
        op = Op(
            name,
            schema,
            registered=False,
            dynamic=True,
            shape=_shape_rule,
            dtype=_dtype_rule,
            outputs=lambda num_outputs: ["output"] if num_outputs == 1 else numbered_outputs(num_outputs),
        )
        OPERATORS[name] = op, kind
        return op

    return define


def _no_kernel() -> NoReturn:
    raise NotImplementedError("the compiler runs control flow itself")


@_control("_foreach", Foreach)
def foreach(
    *data: Tensor,
    num_args: int,
    num_outputs: int,
    num_out_data: int,
    in_data_locs: _Positions,
    in_state_locs: _Positions,
    remain_locs: _Positions,
) -> NoReturn:
    """Run a body on each row of some arrays. The `locs` give each input's position among the body's variables."""
    _no_kernel()


@_control("_while_loop", WhileLoop)
def while_loop(
    *data: Tensor,
    num_args: int,
    num_outputs: int,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: _Positions,
    func_input_locs: _Positions,
    func_var_locs: _Positions,
) -> NoReturn:
    """Run a body while a condition holds. `func_var_locs` gives each state's position among the body's variables."""
    _no_kernel()


@_control("_cond", Cond)
def cond(
    *data: Tensor,
    num_args: int,
    num_outputs: int,
    cond_input_locs: _Positions,
    then_input_locs: _Positions,
    else_input_locs: _Positions,
) -> NoReturn:
    """Run one of two branches. The `locs` give, for each variable of a subgraph, its position among the inputs."""
    _no_kernel()


def subgraphs_of(node: Node) -> list[Graph]:
    """Return the graphs that a node holds, which for most is none."""
    return [body.graph for body in node.call.bodies] if isinstance(node.call, ControlCall) else []


def with_subgraphs(call: Call, subgraphs: Sequence[Graph]) -> Call:
    """Return the call that some attributes and some subgraphs make together."""
    if call.op.name in OPERATORS:
        return OPERATORS[call.op.name][1](call, subgraphs)
    if subgraphs:
        raise ArgumentError("takes no subgraphs.")
    return call
