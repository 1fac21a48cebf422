"""Which inputs of a call are cast, and to what. Arrays and graphs follow the same answer."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mxnet.contrib.amp import _lookup
from mxnet.contrib.amp._lookup import Conditions
from mxnet.contrib.amp.lists import symbol_bf16
from mxnet.contrib.amp.lists._groups import every_operator
from relight._engine import Array, Call, DType, Entry, Graph, Node, dispatch, dtypes, make_node, subgraphs_of
from relight._engine.operators import AMP_DTYPES, amp_cast, amp_multicast


class Casts(NamedTuple):
    """The positions of the inputs to cast, and their new dtype: `None` for the widest among them."""

    positions: Sequence[int]
    dtype: DType | None


class Policy:
    """The default lists for a dtype, of which a user may replace three. A list that is given outranks a default."""

    def __init__(
        self, target_dtype: Any, low: list[str] | None, float32: list[str] | None, conditional: Conditions | None
    ) -> None:
        self.dtype = dtype = _lookup.half_dtype(target_dtype)
        given = [operators_named(low), operators_named(float32), operators_named(_conditioned(conditional))]
        if twice := (given[0] & given[1]) | (given[0] & given[2]) | (given[1] & given[2]):
            raise AssertionError(f"an operator can be in only one list, but several have {', '.join(sorted(twice))}.")
        self.chosen = frozenset().union(*given)

        def default(names: list[str]) -> set[str]:
            return operators_named(names) - self.chosen

        default_low = default(_lookup.list_lp16_ops(dtype))
        default_float32 = default(_lookup.list_fp32_ops(dtype)) - (default_low if low is None else set())
        self._low = default_low if low is None else given[0]
        self._float32 = default_float32 if float32 is None else given[1]
        if conditional is None:
            conditional = [row for row in _lookup.list_conditional_fp32_ops(dtype) if default([row[0]])]
        self._conditions = _parsed(conditional)
        # One that was left out of a list may now meet mixed inputs, which it would refuse.
        listed = [*_lookup.list_widest_type_cast(dtype), *_lookup.list_lp16_ops(dtype), *_lookup.list_fp32_ops(dtype)]
        self._widest = operators_named(listed) | self._conditions.keys()
        # Half precision cannot count lengths, and a batch norm takes its parameters in float32.
        self._never_low = {"sequence_length"}.union(*symbol_bf16.BF16_USE_FP32_PARAMS.values())

    def casts(self, call: Call, count: int, excluded: bool = False) -> Casts | None:
        """Return what to cast for a call on `count` inputs. One that is `excluded` runs in float32."""
        name = call.op.name
        dtype: DType | None
        if excluded or name in self._float32 or self._meets_condition(call):
            dtype = dtypes.float32
        elif name in self._low:
            dtype = self.dtype
        elif name in self._widest and count > 1:
            dtype = None
        else:
            return None
        kept = set(call.state_positions())  # A copy of state would lose the update.
        if dtype is not dtypes.float32:
            spared = self._never_low if kept else {"sequence_length"}
            kept.update(at for at, label in enumerate(call.inputs) if label in spared)
        return Casts([at for at in range(count) if at not in kept], dtype)

    def invoke(self, call: Call, inputs: Sequence[Array], out: Sequence[Array] | None = None) -> list[Array]:
        """Run a call on arrays. Those in `out` keep their dtypes."""
        casts = self.casts(call, len(inputs))
        if casts is None:
            return dispatch.invoke(call, inputs, out)
        found = {at: inputs[at].dtype for at in casts.positions if inputs[at].dtype in AMP_DTYPES}
        dtype = casts.dtype or (dtypes.float32 if len(set(found.values())) > 1 else None)
        due = [at for at in found if found[at] is not dtype] if dtype else []
        if not due:
            return dispatch.invoke(call, inputs, out)
        inputs = [amp_cast(array, dtype=dtype) if at in due else array for at, array in enumerate(inputs)]
        if out is None or len(out) != call.visible:
            return dispatch.invoke(call, inputs, out)
        for result, target in zip(dispatch.invoke(call, inputs), out, strict=True):
            dispatch.invoke(amp_cast.bind(dtype=target.dtype), [result], [target])
        return list(out)

    def adopt(self, node: Node, excluded: bool = False) -> Node:
        """Return a node that reads its inputs through casts. Which of them do anything is settled when it is bound."""
        if bodies := subgraphs_of(node):  # A loop's states must end each step in the dtype that they began it in.
            node, excluded = with_bodies(node, map(ending_in_float32, bodies)), True
        assert node.call is not None
        casts = self.casts(node.call, len(node.inputs), excluded)
        if casts is None or not casts.positions:
            return node
        sources = [node.inputs[at] for at in casts.positions]
        if casts.dtype is None:
            text = {"num_outputs": str(len(sources))}
            results = make_node(amp_multicast, f"{node.name}_amp_multicast", text, sources).outputs
        else:
            pairs = zip(casts.positions, sources, strict=True)
            results = [_cast(source, casts.dtype, f"{node.name}_amp_cast{at}") for at, source in pairs]
        replaced = dict(zip(casts.positions, results, strict=True))
        return node.with_inputs(replaced.get(at, entry) for at, entry in enumerate(node.inputs))

    def _meets_condition(self, call: Call) -> bool:
        return any(call.attrs[key] in values for key, values in self._conditions.get(call.op.name, ()))


def ending_in_float32(graph: Graph) -> Graph:
    """Return the graph with each half-precision output cast to float32."""
    return Graph(_cast(output, dtypes.float32, f"{output.name}_amp_cast_float32") for output in graph.outputs)


def with_bodies(node: Node, bodies: Iterable[Graph]) -> Node:
    """Return a control-flow node with other subgraphs."""
    assert node.call is not None
    return make_node(node.call.op, node.name, node.text, node.inputs, subgraphs=list(bodies))


def operators_named(names: list[str] | None) -> set[str]:
    """Return the main name of each operator, so that one alias speaks for all."""
    if not isinstance(names, list | tuple | None) or not all(isinstance(name, str) for name in names or ()):
        raise AssertionError(f"operators must be given as a list of names, not {names!r:.200}.")
    known = every_operator()
    names = [name if name in known else name.removeprefix("_sparse_") for name in names or ()]  # MXNet's aliases.
    if unknown := [name for name in names if name not in known]:
        raise AssertionError(f"there is no operator named {', '.join(unknown):.200}.")
    return {known[name].name for name in names}


def _cast(entry: Entry, dtype: DType, name: str) -> Entry:
    return Entry(make_node(amp_cast, name, {"dtype": dtype.name}, [entry]))


def _conditioned(conditional: Conditions | None) -> list[str]:
    rows = () if conditional is None else conditional
    if not all(isinstance(row, list | tuple) and len(row) == 3 and isinstance(row[2], list | tuple) for row in rows):
        raise AssertionError(f"conditional_fp32_ops must list (operator, attribute, values), not {rows!r:.200}.")
    return [row[0] for row in rows]


def _parsed(conditional: Conditions) -> dict[str, list[tuple[str, list[Any]]]]:
    parsed: dict[str, list[tuple[str, list[Any]]]] = {}
    for name, key, values in conditional:
        op = every_operator()[operators_named([name]).pop()]
        if key not in op.attributes:
            raise AssertionError(f"{name} has no attribute {key!r}; it takes {', '.join(op.attributes) or 'none'}.")
        parsed.setdefault(op.name, []).append((key, [op.attributes[key].parse(value) for value in values]))
    return parsed
