"""Which gradients are sparse. That decides which rows a lazy optimizer updates, so these lists are MXNet's.

Any other operator's gradient is dense there. An executor then allocates a dense buffer for it, and a sparse buffer
receives only the entries that are not zero.
"""

from relight._core.ops import registry
from relight._core.ops.call import Call
from relight._core.types.sparse import Csr, RowSparse, Sparse
from relight._ops.tensor.storage import as_dense, like_first_input

for _name in """
    _copy _copyto Flatten cast_storage _identity_with_attr_like_rhs
    elemwise_add elemwise_sub _grad_add add_n negative exp _npi_exp
    _plus_scalar _minus_scalar _rminus_scalar _mul_scalar _div_scalar _scatter_plus_scalar _scatter_minus_scalar
    _contrib_gradientmultiplier _contrib_round_ste _contrib_sign_ste
    dot Embedding _contrib_SparseEmbedding _sparse_retain _square_sum
""".split():
    registry.get(_name).sparse_gradient = "always"

for _name in "abs relu square cos cosh".split():
    registry.get(_name).sparse_gradient = "like_input"


def stays_dense(call: Call, count: int) -> bool:
    """Whether a call on `count` dense inputs is sure to give dense outputs, and dense gradients for dense ones."""
    asks_for_sparse = call.attrs.get("sparse_grad") or call.op.name in ("_contrib_SparseEmbedding", "_sparse_retain")
    if asks_for_sparse or not call.op.registered:  # A Python operator chooses for itself.
        return False
    return set(call.sparse_kernel(["default"] * count)[1]) == {"default"}


@as_dense.sparse(like_first_input)
def _(data: Sparse) -> Sparse:
    if isinstance(data, Csr):
        kept = data.values != 0
        return Csr.from_entries(data.shape, data.rows()[kept], data.indices[kept], data.values[kept])
    assert isinstance(data, RowSparse)
    rows = RowSparse.from_dense(data.values)
    return RowSparse(data.shape, rows.values, data.indices[rows.indices])
