"""Layers that normalise, then scale by `gamma` and shift by `beta`."""

from typing import Any

from mxnet._kinds import classic_code
from mxnet.gluon.block import HybridBlock
from mxnet.gluon.block._symbol import batch_norm_dtype
from mxnet.gluon.parameter import Parameter, ParameterDict


class _Norm(HybridBlock):
    _kwargs: dict[str, Any]
    gamma: Parameter
    beta: Parameter

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in (self._kwargs | self._sizes()).items())
        return f"{type(self).__name__}({settings})"

    def _sizes(self) -> dict[str, Any]:
        """Return what the layer's repr shows of its size."""
        return {"in_channels": self.gamma.shape[0]}

    def _vector(self, name: str, size: int, init: Any, learnt: bool, **kwargs: Any) -> Parameter:
        grad_req = "write" if learnt else "null"
        return self.params.get(name, shape=(size,), init=init, grad_req=grad_req, allow_deferred_init=True, **kwargs)


class _BatchNorm(_Norm):
    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        fuse_relu: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"axis": axis, "eps": epsilon, "momentum": momentum}
        self._kwargs |= {"fix_gamma": not scale, "use_global_stats": use_global_stats}
        self.fuse_relu = fuse_relu
        if in_channels:
            self.in_channels = in_channels

        def vector(name: str, init: Any, learnt: bool) -> Parameter:
            return self._vector(name, in_channels, init, learnt, differentiable=learnt)

        self.gamma = vector("gamma", gamma_initializer, scale)
        self.beta = vector("beta", beta_initializer, center)
        self.running_mean = vector("running_mean", running_mean_initializer, False)
        self.running_var = vector("running_var", running_variance_initializer, False)

    fuse_relu = False

    def cast(self, dtype: Any) -> None:
        """Prepare for data of another dtype. The parameters stay at least float32."""
        super().cast(batch_norm_dtype(dtype))

    @classic_code
    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        """Apply the layer."""
        normalize = F.contrib.BatchNormWithReLU if self.fuse_relu else F.BatchNorm
        return normalize(x, gamma, beta, running_mean, running_var, **self._kwargs, name="fwd")

    def _sizes(self) -> dict[str, Any]:
        return {"in_channels": self.gamma.shape[0] or None}


class _PublicBatchNorm(_BatchNorm):
    """The signature that both batch norms share: the class, not an argument, says whether a ReLU follows."""

    _ends_in_relu = False

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        settings = axis, momentum, epsilon, center, scale, use_global_stats, self._ends_in_relu
        initializers = beta_initializer, gamma_initializer, running_mean_initializer, running_variance_initializer
        super().__init__(*settings, *initializers, in_channels, **kwargs)


class BatchNorm(_PublicBatchNorm):
    """Batch normalisation: `(x - mean) / sqrt(variance + epsilon) * gamma + beta`, for each channel.

    In training it uses the batch's mean and variance, and updates `running_mean` and `running_var`. In prediction it
    uses those running statistics. As in MXNet, a CPU updates them in the backward pass.

    Args:
        axis: The axis of channels. The statistics are taken over all the others.
        momentum: The share of the old running statistics that an update keeps. PyTorch's `momentum` is 1 minus this.
        epsilon: Is added to the variance, to avoid dividing by 0.
        center: Whether `beta` is learnt.
        scale: Whether `gamma` is learnt. Otherwise it is 1.
        use_global_stats: Whether training uses the running statistics too, and leaves them as they are.
        beta_initializer: The initializer of `beta`, or its name.
        gamma_initializer: The initializer of `gamma`, or its name.
        running_mean_initializer: The initializer of `running_mean`, or its name.
        running_variance_initializer: The initializer of `running_var`, or its name.
        in_channels: The number of input channels. If it is 0, the first batch decides it.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input, output: The same shape, by default `(batch, channels, ...)`.
        gamma, beta, running_mean, running_var: `(channels,)`.

    Example:
        >>> from mxnet import autograd, nd
        >>> from mxnet.gluon import nn
        >>> norm = nn.BatchNorm()
        >>> norm.initialize()
        >>> with autograd.record():
        ...     y = norm(nd.array([[10], [30]]))
        >>> y.backward()
        >>> y.asnumpy().round(2).tolist()
        [[-1.0], [1.0]]
        >>> print(norm.running_mean.data().asnumpy().round(2))
        [2.]
    """


class BatchNormReLU(_PublicBatchNorm):
    """A `BatchNorm` and a ReLU as one operator."""

    _ends_in_relu = True


class InstanceNorm(_Norm):
    """Normalises each channel of each sample to a mean of 0 and a variance of 1, then applies `gamma` and `beta`.

    It keeps no running statistics, so training and prediction give the same result.

    Args:
        axis: The axis of channels.
        epsilon: Is added to the variance, to avoid dividing by 0.
        center: Whether `beta` is learnt.
        scale: Whether `gamma` is learnt. By default it is not.
        beta_initializer: The initializer of `beta`, or its name.
        gamma_initializer: The initializer of `gamma`, or its name.
        in_channels: The number of input channels. If it is 0, the first batch decides it.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input, output: The same shape, by default `(batch, channels, ...)`.
        gamma, beta: `(channels,)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> norm = nn.InstanceNorm()
        >>> norm.initialize()
        >>> norm(nd.array([[[0, 2], [50, 10]]])).asnumpy().round(2).tolist()
        [[[-1.0, 1.0], [1.0, -1.0]]]
    """

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._axis, self._epsilon = axis, epsilon
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    @classic_code
    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        """Apply the layer."""

        def swapped(data: Any) -> Any:  # The operator wants the channels on axis 1.
            return data if self._axis == 1 else data.swapaxes(1, self._axis)

        return swapped(F.InstanceNorm(swapped(x), gamma, beta, eps=self._epsilon, name="fwd"))


class LayerNorm(_Norm):
    """Normalises along one axis to a mean of 0 and a variance of 1, then multiplies by `gamma` and adds `beta`.

    Args:
        axis: The axis to normalise along.
        epsilon: Is added to the variance, to avoid dividing by 0.
        center: Whether `beta` is learnt.
        scale: Whether `gamma` is learnt.
        beta_initializer: The initializer of `beta`, or its name.
        gamma_initializer: The initializer of `gamma`, or its name.
        in_channels: The size of that axis. If it is 0, the first batch decides it.
        prefix: The start of the names of the block's parameters. By default one is generated, such as `"dense0_"`.
        params: A `ParameterDict` to share. Where it has a parameter that the block needs, the block uses that one.

    Shapes:
        input, output: The same shape.
        gamma, beta: `(in_channels,)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> norm = nn.LayerNorm()
        >>> norm.initialize()
        >>> norm(nd.array([[0, 2], [50, 10]])).asnumpy().round(2).tolist()
        [[-1.0, 1.0], [1.0, -1.0]]
    """

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._axis, self._epsilon, self._center, self._scale = axis, epsilon, center, scale
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    @classic_code
    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        """Apply the layer."""
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class GroupNorm(_Norm):
    """Normalises each group of channels of each sample. `gamma` and `beta` have one value for each group."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._num_groups, self._epsilon, self._center, self._scale = num_groups, epsilon, center, scale
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self.gamma = self._vector("gamma", num_groups, gamma_initializer, scale)
        self.beta = self._vector("beta", num_groups, beta_initializer, center)

    @classic_code
    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        """Apply the layer."""
        return F.GroupNorm(data, gamma, beta, num_groups=self._num_groups, eps=self._epsilon)

    def _sizes(self) -> dict[str, Any]:
        return {}
