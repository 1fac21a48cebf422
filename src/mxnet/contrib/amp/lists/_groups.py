"""Sorting the registry's operators into the lists. Each list holds every alias of its operators."""

from collections.abc import Callable
from types import SimpleNamespace

from relight._engine import Op, control, registry

CONDITIONAL = [("Activation", "act_type", ["softrelu"]), ("LeakyReLU", "act_type", ["elu", "selu"])]

#: Their purpose is to keep or to set a dtype.
_COPIES = frozenset("Cast amp_cast amp_multicast _copy _copyto cast_storage zeros_like ones_like".split())
#: They read only the positions or the shape of one input, so its dtype may differ from the other's.
_SELECTIONS = frozenset(
    """Embedding _contrib_SparseEmbedding take batch_take pick gather_nd scatter_nd _backward_gather_nd _sparse_retain
    _contrib_boolean_mask SequenceLast SequenceMask SequenceReverse slice_like reshape_like broadcast_like""".split()
)


def every_operator() -> dict[str, Op]:
    """Return each name that a graph or a call may use."""
    return registry.public() | {name: op for name, (op, _) in control.OPERATORS.items()}


def sort_operators(low: str, needs_float32: Callable[[Op], bool]) -> SimpleNamespace:
    """Return the lists, given the operators that run in half precision and a test for those that must not."""
    conditional = {name for name, _, _ in CONDITIONAL}
    lists = SimpleNamespace(low=[], float32=[], widest=[], neutral=[], losses=[])
    for name, op in sorted(every_operator().items()):
        if "grad_scale" in op.attributes:
            lists.losses.append(name)
        if op.name in conditional:
            continue
        if op.name in low.split():
            lists.low.append(name)
        elif not op.inputs or op.name in _COPIES or _is_update(op):
            lists.neutral.append(name)
        elif needs_float32(op) or name in control.OPERATORS:
            lists.float32.append(name)
        elif (op.variadic or len(op.inputs) > 1) and not op.state and op.name not in _SELECTIONS:
            lists.widest.append(name)
        else:
            lists.neutral.append(name)
    return lists


def _is_update(op: Op) -> bool:
    """Optimizers choose their own precision."""
    return op.family.startswith(("optim.", "tensor.many_arrays"))
