"""Optimizer steps for a row_sparse gradient.

A lazy step gathers the gradient's rows from the weight and the state, runs the dense step on those,
and puts them back. Other rows see neither weight decay nor momentum.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from relight._core.types.sparse import RowSparse, Sparse, to_storage
from relight._core.types.specs import StorageType
from relight._kernels.native.optim import step_in_place
from relight._kernels.sparse.entries import find, merge
from relight._ops.nn.common import wide_tensor
from relight._ops.optim import adaptive_updates, layerwise_updates, updates
from relight._ops.optim.tensor_lists import norm
from relight._ops.optim.update_op import UpdateOp

Table = Tensor | RowSparse


def _locate(table: Table, grad: RowSparse, weight: Table) -> tuple[Tensor, Tensor]:
    """Return the memory of a weight or a state, and where the gradient's rows lie in it. Missing rows are added."""
    if isinstance(table, Tensor):
        return table, grad.indices
    if len(table.indices) == table.shape[0]:
        return table.values, grad.indices
    slots, stored = find(table.indices, grad.indices)
    if not stored.all():
        # Growing copies the table, so a state makes room for all of the weight's rows at once.
        zeros, (old, slots, *_) = merge([table, grad, *([weight] if isinstance(weight, RowSparse) else [])])
        assert isinstance(zeros, RowSparse)
        table.values, table.indices = zeros.values.index_copy_(0, old, table.values), zeros.indices
    return table.values, slots


def _define(op: UpdateOp, is_lazy: Callable[[list[StorageType], dict[str, Any]], bool]) -> None:
    def storage(inputs: list[StorageType]) -> StorageType | None:
        return inputs[0] if inputs[1] == "row_sparse" and "csr" not in inputs else None

    @op.sparse(lambda inputs, call: storage(inputs) if is_lazy([inputs[0], *inputs[2:]], call.attrs) else None)
    def lazy(weight: Table, grad: RowSparse, *state: Table, into: Table | None = None, **attrs: Any) -> Table:
        weight = weight if into is weight else weight.clone()
        located = [_locate(table, grad, weight) for table in (weight, *state)]
        new, *state_rows = (wide_tensor(memory.index_select(0, slots)) for memory, slots in located)
        step = op
        if isinstance(op, layerwise_updates.TrustStep):  # The rate depends on the whole weight.
            step, attrs = op.sgd, op.for_sgd(norm(located[0][0]), norm(grad.values), attrs)
        step_in_place(step, [new, wide_tensor(grad.values), *state_rows], attrs)
        for (memory, slots), rows in zip(located, (new, *state_rows), strict=True):
            memory.index_copy_(0, slots, rows.to(memory.dtype))
        return weight

    @op.sparse(storage)
    def on_every_row(weight: Table, grad: RowSparse, *state: Table, into: Table | None = None, **attrs: Any) -> Any:
        dense = [to_storage(table, "default") for table in state]
        new = op.kernel(wide_tensor(to_storage(weight, "default")), wide_tensor(grad.to_dense()), *dense, **attrs)
        for table, values in zip(state, dense, strict=True):
            if table is not values:
                table.copy_(values)
        return to_storage(new.to(weight.dtype), "row_sparse" if isinstance(weight, Sparse) else "default")


# Which steps are lazy decides their results, so these conditions are MXNet's.
for _op in updates.sgd_update, updates.sgd_mom_update, adaptive_updates.adam_update, *layerwise_updates.TRUST_STEPS:
    _define(_op, lambda tables, attrs: attrs["lazy_update"] and len(set(tables)) == 1)
_define(adaptive_updates.ftrl_update, lambda tables, attrs: set(tables) == {"row_sparse"})
for _op in adaptive_updates.sparse_adagrad_update, adaptive_updates.group_adagrad_update:
    _define(_op, lambda tables, attrs: True)
for _op in updates.sgld_update, updates.ascent_update:
    _define(_op, lambda tables, attrs: False)
