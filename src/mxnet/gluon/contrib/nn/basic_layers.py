"""Parallel branches, a sparse embedding, batch norm for several devices, and pixel shuffles."""

import warnings
from typing import Any

from mxnet import context, ndarray
from mxnet._kinds import classic_code, like
from mxnet._pickled import from_mxnet
from mxnet.gluon.block import Block, HybridBlock
from mxnet.gluon.nn import BatchNorm, HybridSequential, Sequential
from mxnet.gluon.nn._windows import Sizes, exactly
from mxnet.gluon.parameter import ParameterDict
from mxnet.ndarray import NDArray

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SparseEmbedding",
    "SyncBatchNorm",
]


class _Branches(Block):
    def __init__(self, axis: int = -1, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = axis

    def __getitem__(self, key: int | slice) -> Any:
        found = super().__getitem__(key)  # type: ignore[misc]
        if isinstance(key, slice):
            found.axis = self.axis
        return found

    def _joined(self, F: Any, x: Any) -> Any:
        outputs = [branch(x) for branch in self._children.values()]
        return like(F.concat(*outputs, dim=self.axis), outputs)


class Concurrent(_Branches, Sequential):
    """Gives its input to every child, and joins their outputs along `axis`."""

    def forward(self, x: Any) -> Any:
        """Run the branches."""
        return self._joined(ndarray, x)


class HybridConcurrent(_Branches, HybridSequential):
    """Gives its input to every hybrid child, and joins their outputs along `axis`."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Run the branches."""
        return self._joined(F, x)


class Identity(HybridBlock):
    """Returns its input, as the shortcut among the branches of a `HybridConcurrent`."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Return `x`."""
        return x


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


class SyncBatchNorm(BatchNorm):
    """A batch norm over axis 1 for a batch that is split among `num_devices` devices, by default all the GPUs."""

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        initializers = beta_initializer, gamma_initializer, running_mean_initializer, running_variance_initializer
        super().__init__(1, momentum, epsilon, center, scale, use_global_stats, *initializers, in_channels, **kwargs)
        if num_devices is None:
            num_devices = max(context.num_gpus(), 1)
            if num_devices > 1:
                warnings.warn(
                    f"SyncBatchNorm expects all {num_devices} GPUs; set num_devices to use fewer.", stacklevel=2
                )
        del self._kwargs["axis"]
        self._kwargs |= {"ndev": num_devices, "key": self.prefix}

    @classic_code
    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        """Apply the layer."""
        return F.contrib.SyncBatchNorm(x, gamma, beta, running_mean, running_var, **self._kwargs, name="fwd")


class _PixelShuffle(HybridBlock):
    """Spreads each group of channels over a block of pixels, one `factor` long on each axis (Shi et al., 2016)."""

    _rank: int
    _factors = from_mxnet(lambda self: (self._factor,))

    def __init__(self, factor: Sizes) -> None:
        super().__init__()
        self._factors = tuple(map(int, exactly("factor", factor, self._rank)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors if self._rank > 1 else self._factors[0]})"

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the layer."""
        # In a shape, 0 keeps an axis, -4 splits one, -3 joins two and -2 keeps the rest. The spatial axes take their
        # factors one at a time, the last first, so that no array has more than the six axes that MXNet can transpose.
        for axis, factor in reversed(list(enumerate(self._factors, start=2))):
            x = F.reshape(x, shape=(0, -4, -1, factor, -2))
            x = F.transpose(x, axes=(0, 1, *range(3, axis + 2), 2, *range(axis + 2, self._rank + 3)))
            x = F.reshape(x, shape=(*[0] * axis, -3, -2))
        return x


class PixelShuffle1D(_PixelShuffle):
    """Upsamples: `(N, C * f, W)` becomes `(N, C, W * f)`."""

    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    """Upsamples: `(N, C * f1 * f2, H, W)` becomes `(N, C, H * f1, W * f2)`."""

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """Upsamples: `(N, C * f1 * f2 * f3, D, H, W)` becomes `(N, C, D * f1, H * f2, W * f3)`."""

    _rank = 3
