"""Elementwise operators. Each runs its plain kernel on the stored values alone."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from relight._core.ops import registry
from relight._core.ops.operator import Op
from relight._core.ops.rules import BoundRule
from relight._core.types.sparse import Csr, RowSparse, Sparse, to_storage
from relight._core.types.specs import Spec, StorageType
from relight._kernels.sparse.entries import aligned, look_up, merge, places_of, values_at
from relight._ops.elementwise import binary, surrogates, unary
from relight._ops.internal.elementwise_gradients import elementwise_backward, scaled, scaled_rows
from relight._ops.nn import losses
from relight._ops.nn.common import wide_tensor
from relight._ops.tensor import sparse_only
from relight._ops.tensor.lookup import destination
from relight._ops.tensor.storage import like_first_input, takes

Hook = Callable[..., StorageType | None]


def _named(names: str) -> list[Op]:
    return [registry.get(name) for name in names.split()]


def _formula(op: Op) -> Callable[..., Any]:
    """Return the plain kernel, widened as the engine would have it. Stored values never go `into` an array."""

    def formula(*values: Tensor, into: object = None, **attrs: Any) -> Any:
        return op.kernel(*(values if op.widen == "never" else map(wide_tensor, values)), **attrs)

    return formula


# Results that are zero wherever one operand is.


def _on_entries_of(position: int, op: Op, storage: Hook) -> None:
    formula = _formula(op)

    @op.sparse(storage)
    def kernel(*inputs: Any, **attrs: Any) -> Sparse:
        pattern: Sparse = inputs[position]
        return pattern.with_values(formula(*(values_at(each, pattern) for each in inputs), **attrs))


def _if_zero_stays(test: Callable[[float, float], object]) -> Hook:
    return lambda data, scalar: None if data == "default" or test(0, scalar) else data


def _beside_dense(sparse: StorageType, other: StorageType) -> StorageType | None:
    return sparse if other == "default" != sparse else None


for _op in (
    *_named("abs negative sign square sqrt cbrt relu expm1 log1p degrees radians ceil floor fix rint round trunc"),
    *_named("sin tan sinh tanh arcsin arctan arcsinh arctanh _mul_scalar _div_scalar"),
    surrogates.round_ste,
    surrogates.sign_ste,
    surrogates.gradient_multiplier,
    sparse_only.scatter_plus_scalar,
    sparse_only.scatter_minus_scalar,
    scaled,
):
    _on_entries_of(0, _op, like_first_input)

for _name, _test in {
    "plus": operator.add,
    "minus": operator.sub,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "lesser": operator.lt,
    "lesser_equal": operator.le,
}.items():
    _on_entries_of(0, registry.get(f"_{_name}_scalar"), _if_zero_stays(_test))

_on_entries_of(0, unary.clip, lambda data, a_min, a_max: like_first_input([data]) if a_min <= 0 <= a_max else None)
_on_entries_of(0, sparse_only.quadratic, lambda data, c: data if data == "csr" and not c else None)
_on_entries_of(0, sparse_only.scatter_div, lambda lhs: lhs if lhs == "row_sparse" else None)
_on_entries_of(0, registry.get("elemwise_mul"), lambda lhs, rhs: _beside_dense(lhs, rhs))
_on_entries_of(1, registry.get("elemwise_mul"), lambda lhs, rhs: _beside_dense(rhs, lhs))


# Gradients. A rule is linear in the output gradient, so one trial tells what it gives where nothing is stored.


def _vanishes(rule: BoundRule, *operands: float) -> bool:
    return bool(elementwise_backward.kernel(*torch.tensor(operands).split(1), rule=rule) == 0)


def _like_sparse_out_grad(operands: list[StorageType], rule: BoundRule) -> StorageType | None:
    # Where the slope at zero is infinite, as that of `sqrt` is, the dense answer is NaN.
    return like_first_input(operands) if _vanishes(rule, *[0.0] * len(operands)) else None


def _like_csr_factor(operands: list[StorageType], rule: BoundRule) -> StorageType | None:
    is_matrix = rule.grad_specs[0].ndim == 2  # Broadcasting may have added axes.
    return "csr" if operands == ["default", "csr"] and is_matrix and _vanishes(rule, 1.0, 0.0) else None


# MXNet stores these gradients wherever `out_grad` or the input has an entry, so lazy optimizers update those rows.
_RULES_ON_UNION = [rule for op in _named("abs relu square cos cosh") for rule in op.rules]


def _like_out_grad_and_input(operands: list[StorageType], rule: BoundRule) -> StorageType | None:
    return like_first_input(operands) if rule.rule in _RULES_ON_UNION and len(set(operands)) == 1 else None


@elementwise_backward.sparse(_like_out_grad_and_input)
def _(out_grad: Sparse, data: Sparse, *, rule: BoundRule) -> Sparse:
    out_grad, data = aligned(out_grad, data)
    return out_grad.with_values(
        elementwise_backward.kernel(wide_tensor(out_grad.values), wide_tensor(data.values), rule=rule)
    )


@scaled_rows.sparse(takes("row_sparse", "row_sparse", gives="row_sparse"))
def _(data: RowSparse, factor: RowSparse) -> RowSparse:
    return RowSparse(data.shape, look_up(data, factor.indices) * factor.values, factor.indices)


_on_entries_of(0, elementwise_backward, _like_sparse_out_grad)
_on_entries_of(1, elementwise_backward, _like_csr_factor)


def _scaling_csr(op: Op) -> None:
    @op.sparse(takes("csr", "default", gives="csr"))
    def kernel(lhs: Csr, rhs: Tensor, *, result: Spec) -> Sparse:
        if lhs.shape != result.shape:
            lhs = Csr.from_dense(lhs.to_dense().expand(result.shape))
        return lhs.with_values(op.kernel(lhs.values, values_at(rhs, lhs)))


for _op in _named("broadcast_mul broadcast_div"):
    _scaling_csr(_op)


# Results that are zero wherever all operands are.


def _on_union(op: Op) -> None:
    @op.sparse(lambda lhs, rhs: lhs if lhs == rhs != "default" else None)
    def kernel(lhs: Sparse, rhs: Sparse) -> Sparse:
        lhs, rhs = aligned(lhs, rhs)
        return lhs.with_values(op.kernel(lhs.values, rhs.values))


for _op in _named("elemwise_add elemwise_sub elemwise_mul _grad_add _maximum _minimum _hypot"):
    _on_union(_op)


@binary.add_n.sparse(lambda args: "row_sparse" if set(args) == {"row_sparse"} else None)
def _(*args: Sparse) -> Sparse:
    zeros, slots = merge(args)
    sums = wide_tensor(zeros.values)
    for array, where in zip(args, slots, strict=True):
        sums.index_add_(0, where, wide_tensor(array.values))
    return zeros.with_values(sums)


# Dense results.


def _dense_if_any_is_sparse(inputs: list[StorageType]) -> StorageType | None:
    return None if set(inputs) == {"default"} else "default"


@binary.add_n.sparse(_dense_if_any_is_sparse)
def _(*args: Tensor | Sparse) -> Tensor:
    first = args[0]
    total = wide_tensor(first.clone() if isinstance(first, Tensor) else first.to_dense())
    for term in args[1:]:
        if isinstance(term, Tensor):
            total += term
        else:
            total[places_of(term)] += term.values
    return total


def _shifting_dense(op: Op, subtracts: bool) -> None:
    @op.sparse(lambda lhs, rhs: "default" if (lhs == "default") != (rhs == "default") else None)
    def kernel(lhs: Any, rhs: Any, *, result: Spec, into: Tensor | None = None) -> Tensor:
        sparse, dense = (rhs, lhs) if isinstance(lhs, Tensor) else (lhs, rhs)
        if sparse.shape != result.shape:
            return op.kernel(to_storage(lhs, "default"), to_storage(rhs, "default"))
        changed = op.kernel(values_at(lhs, sparse), values_at(rhs, sparse))
        if subtracts and dense is rhs:
            dense = into = 0 - dense
        target = destination(dense if dense.shape == result.shape else dense.expand(result.shape), into)
        return target.index_put_(places_of(sparse), changed)


for _op in _named("elemwise_add _grad_add broadcast_add"):
    _shifting_dense(_op, subtracts=False)
for _op in _named("elemwise_sub broadcast_sub"):
    _shifting_dense(_op, subtracts=True)


def _with_dense_result(op: Op) -> None:
    """The result pays for the dense shape anyway, so this is no fallback to warn of."""
    formula = _formula(op)

    @op.sparse(_dense_if_any_is_sparse)
    def kernel(*inputs: Tensor | Sparse, **attrs: Any) -> Tensor:
        return formula(*(to_storage(each, "default") for each in inputs), **attrs)


for _op in elementwise_backward, *_named("_plus_scalar _minus_scalar elemwise_div _power"):
    _with_dense_result(_op)


# Loss layers, whose forward pass reads no label.

losses.make_loss.sparse(like_first_input)(lambda data: [data])
for _op in _named("LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput"):
    _op.sparse(takes("default", "csr", gives="default"))(_op.kernel)
