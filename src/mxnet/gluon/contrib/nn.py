"""Contributed layers."""

from typing import Any

from mxnet import ndarray
from mxnet.base import _missing_attribute
from mxnet.gluon.block import Block
from mxnet.ndarray import NDArray

__all__ = ["SparseEmbedding"]


class SparseEmbedding(Block):
    """An embedding whose weight, and not only its gradient, is row_sparse. It needs a Trainer before it can run."""

    def __init__(
        self, input_dim: int, output_dim: int, dtype: Any = "float32", weight_initializer: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype, "sparse_grad": True}
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            dtype=dtype,
            init=weight_initializer,
            stype="row_sparse",
            grad_stype="row_sparse",
        )

    def __repr__(self) -> str:
        return type(self).__name__ + "({input_dim} -> {output_dim}, {dtype})".format_map(self._kwargs)

    def forward(self, x: NDArray) -> NDArray:
        """Apply the layer."""
        return ndarray.Embedding(x, self.weight.row_sparse_data(x), **self._kwargs)


__getattr__ = _missing_attribute(__name__)
