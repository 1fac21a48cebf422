"""Control flow on symbols. Each Python function is called once, and the nodes that it makes become a subgraph."""

from collections.abc import Callable, Sequence
from typing import Any

from mxnet import _calls
from mxnet._control_flow import as_list, check_state_count, iteration_limit, leaves, nested_like, step_results
from mxnet.attribute import AttrScope
from mxnet.name import NameManager
from mxnet.symbol._functions import var
from mxnet.symbol.symbol import Symbol, _apply
from relight._engine import Entry, Graph, Op, control, extract, make_node, serials, to_text

__all__ = ["cond", "foreach", "while_loop"]


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach") -> tuple[Any, Any]:
    """Run `outputs, states = body(rows, states)` along the first axis of `data`.

    Return the stacked outputs and the last states. Each of these may be a symbol or nested lists of symbols.
    `body` may read any other symbol, and must use all of its own arguments.
    """
    sliced, carried = _entries(data, "the data of foreach"), _entries(init_states, "the states of foreach")
    traced = _Trace(name, lambda *given: step_results(body(*given), "body"), [data, init_states])
    outputs, states = traced.returned
    if len(_entries(states, "the new states")) != len(carried):
        raise AssertionError(f"foreach has {len(carried)} states, but its body returned {states!r:.200}.")
    if not set(traced.parameters) <= set(traced.reads):
        raise AssertionError("the body of foreach must use all of its data and all of its states.")
    captured = [entry for entry in traced.reads if entry not in traced.parameters]
    places = [traced.reads.index(entry) for entry in (*traced.parameters, *captured)]
    return _apply_control(
        control.foreach,
        [traced],
        [*sliced, *carried, *captured],
        [outputs, states],
        num_out_data=len(traced.graph.outputs) - len(carried),
        in_data_locs=places[: len(sliced)],
        in_state_locs=places[len(sliced) : len(traced.parameters)],
        remain_locs=places[len(traced.parameters) :],
    )


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: Any = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """Run `outputs, loop_vars = func(*loop_vars)` while `cond(*loop_vars)` holds, at most `max_iterations` times.

    Return the stacked outputs, which zeros fill up to `max_iterations` rows, and the last loop variables.
    `func` must use every loop variable, and may change their shapes.
    """
    limit, carried = iteration_limit(loop_vars, max_iterations), _entries(loop_vars, "the loop variables")
    arguments = as_list(_ungrouped(loop_vars))
    condition = _Trace(f"{name}_cond", lambda *given: _condition(cond(*given)), arguments)
    body = _Trace(f"{name}_func", lambda *given: step_results(func(*given), "func"), arguments)
    outputs, following = body.returned
    check_state_count(len(carried), len(_entries(following, "the new loop variables")))
    if unused := [at for at, parameter in enumerate(body.parameters) if parameter not in body.reads]:
        raise ValueError(f"func must use every loop variable, but does not use number {unused[0]}.")
    # A loop variable is an input of its own, even where the symbol that it starts from is read as well.
    shared = dict(zip(condition.parameters, body.parameters, strict=True))
    inputs, (condition_reads, body_reads) = _merged([shared.get(entry, entry) for entry in condition.reads], body.reads)
    starts = dict(zip(body.parameters, carried, strict=True))
    return _apply_control(
        control.while_loop,
        [condition, body],
        [starts.get(entry, entry) for entry in inputs],
        [outputs, _ungrouped(loop_vars)],
        num_out_data=len(body.graph.outputs) - len(carried),
        max_iterations=limit,
        cond_input_locs=condition_reads,
        func_input_locs=body_reads,
        func_var_locs=[body.reads.index(parameter) for parameter in body.parameters],
    )


def cond(pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    """Compute `then_func()` if the one element of `pred` is not zero, and otherwise `else_func()`."""
    functions = {"pred": lambda: _condition(pred), "then": then_func, "else": else_func}
    _, then, otherwise = traces = [_Trace(f"{name}_{role}", function, []) for role, function in functions.items()]
    if len(then.graph.outputs) != len(otherwise.graph.outputs):
        raise ValueError(
            f"then_func has {len(then.graph.outputs)} outputs, but else_func has {len(otherwise.graph.outputs)}."
        )
    inputs, reads = _merged(*(trace.reads for trace in traces))
    wiring = dict(zip(("cond_input_locs", "then_input_locs", "else_input_locs"), reads, strict=True))
    return _apply_control(control.cond, traces, inputs, [then.returned], **wiring)[0]


class _Trace:
    """A function's subgraph. Symbols that were made before the call stay outside, as do all variables."""

    def __init__(self, name: str, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        start = next(serials)
        with _subgraph_scope(name):
            stand_ins = [var(f"{entry.node.name}-{entry.index}") for entry in _entries(arguments, "the arguments")]
            self.returned = _ungrouped(function(*nested_like(_ungrouped(arguments), iter(stand_ins))))
            outputs: list[Entry] = []
            for entry in _entries(self.returned, f"what {name} returns"):
                # MXNet needs each output to be a result of its own, made inside.
                is_own = entry.node.serial > start and not entry.node.is_variable and entry not in outputs
                outputs.append(entry if is_own else _apply("identity", Symbol(Graph([entry]))).handle.outputs[0])
        #: The variables that the function was given for its arguments.
        self.parameters = _entries(stand_ins, "the arguments")
        inside = [node for node in Graph(outputs).nodes if node.serial > start and not node.is_variable]
        #: The subgraph, and the parameter or outer entry that each of its variables stands for.
        self.graph, self.reads = extract(inside, outputs)


def _subgraph_scope(name: str) -> AttrScope:
    """Return the scope that marks the nodes of a subgraph with a name of its own, as MXNet's files have them."""
    if outer := AttrScope._current.value.get(None).get("__subgraph_name__"):
        name = f"{outer}${name}"
    number = AttrScope._subgraph_names[name]
    AttrScope._subgraph_names[name] += 1
    return AttrScope(__subgraph_name__=f"{name}{number}")


def _apply_control(op: Op, traces: Sequence[_Trace], inputs: Sequence[Entry], pattern: Any, **attrs: Any) -> Any:
    """Make the node, and return a tuple of its outputs, nested as the symbols in `pattern` are."""
    attrs |= {"num_args": len(traces) + len(inputs), "num_outputs": len(traces[-1].graph.outputs)}
    text = {key: to_text(value) for key, value in AttrScope._current.value.get(attrs).items()}
    name = NameManager._current.value.get(None, op.name)
    node = make_node(op, name, text, inputs, subgraphs=[trace.graph for trace in traces])
    return tuple(nested_like(pattern, iter(Symbol(Graph(_calls.adopt(node).outputs)))))


def _merged(*reads: Sequence[Entry]) -> tuple[list[Entry], list[list[int]]]:
    """Return each entry that several subgraphs read once, and the positions there of those that each reads."""
    positions: dict[Entry, int] = {}
    found = [[positions.setdefault(entry, len(positions)) for entry in each] for each in reads]
    return list(positions), found


def _condition(value: Any) -> Symbol:
    if not isinstance(value, Symbol) or len(value.handle.outputs) != 1:
        raise ValueError(f"a condition must be a symbol with one output, not {value!r:.100}.")
    return value


def _ungrouped(nested: Any) -> Any:
    """Replace each symbol that has several outputs by a list of them."""
    if isinstance(nested, list | tuple) or (isinstance(nested, Symbol) and len(nested.handle.outputs) > 1):
        return [_ungrouped(item) for item in nested]
    return nested


def _entries(nested: Any, role: str) -> list[Entry]:
    return [output for symbol in leaves(nested, Symbol, role) for output in symbol.handle.outputs]
