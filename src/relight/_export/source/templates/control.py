"""Loops and conditions. Each subgraph becomes a module, which a helper or a conditional expression calls."""

from collections.abc import Mapping, Sequence

from relight._core.types.specs import Facts
from relight._export.source.literals import listing
from relight._export.source.program import Block, Value
from relight._export.source.registry import template
from relight._export.source.translation import Translator
from relight._graph.control import Body, Cond, Foreach, WhileLoop, row_shape
from relight._graph.graph import Entry
from relight._graph.inference import infer


def _module(
    code: Translator, body: Body, inputs: Sequence[Value], passed: Sequence[int], name: str, rows: int = 0
) -> Block:
    """Return the module that takes the inputs at the positions `passed`, or a row of each of the first `rows`."""

    def facts(at: int, trial: int) -> Facts:
        shape = inputs[at].shapes[trial]
        return Facts(row_shape(shape) if at < rows else shape, inputs[at].dtype)

    reads = list(zip(body.graph.variables, body.reads, strict=True))
    trials: list[Mapping[Entry, Facts]] = [
        infer(body.graph, {node: facts(at, trial) for node, at in reads}, code.mode)
        for trial in range(len(inputs[0].shapes))
    ]
    inner = Translator(code.mode, code)
    own = {at: inner.argument([facts(at, trial) for trial in range(len(trials))], inputs[at].hint) for at in passed}
    for node, at in reversed(reads):
        if at in own:
            own[at].hint = node.name
    block = inner.translate(
        body.graph, {node: own.get(at, inputs[at]) for node, at in reads}, list(own.values()), trials
    )
    block.role, block.name = "body", name
    return block


def _others(inputs: Sequence[Value], reads: Sequence[int], taken: Sequence[int] = ()) -> list[int]:
    """Return the positions of the other inputs that must be passed. A module holds the weights that it reads."""
    return [at for at in sorted(set(reads)) if at not in taken and not inputs[at].weight]


@template("_foreach")
def _(code: Translator, inputs: list[Value], call: Foreach) -> str:
    (body,), stepped = call.bodies, range(call.sliced + len(call.carried))
    others = _others(inputs, body.reads, stepped)
    module = _module(code, body, inputs, [*stepped, *others], "step", call.sliced)
    data, states = listing(inputs[: call.sliced]), listing(inputs[at] for at in call.carried)
    text = f"foreach({listing([module, f'[{data}]', f'[{states}]', *(inputs[at] for at in others)])})"
    return text if call.visible > 1 else f"{text}[0]"


@template("_while_loop")
def _(code: Translator, inputs: list[Value], call: WhileLoop, max_iterations: int) -> str:
    others = _others(inputs, [at for body in call.bodies for at in body.reads], call.carried)
    modules = [
        _module(code, body, inputs, [*call.carried, *others], name)
        for body, name in zip(call.bodies, ("condition", "step"), strict=True)
    ]
    states = f"[{listing(inputs[at] for at in call.carried)}]"
    text = f"while_loop({listing([*modules, max_iterations, states, *(inputs[at] for at in others)])})"
    return text if call.visible > 1 else f"{text}[0]"


@template("_cond")
def _(code: Translator, inputs: list[Value], call: Cond) -> str:
    calls = []
    for body, name in zip(call.bodies, ("condition", "if_true", "if_false"), strict=True):
        passed = _others(inputs, body.reads)
        calls.append(f"{_module(code, body, inputs, passed, name)}({listing(inputs[at] for at in passed)})")
    return f"{calls[1]} if {calls[0]} else {calls[2]}"
