"""Activation functions as layers."""

from typing import Any

from mxnet import initializer
from mxnet._kinds import classic_code
from mxnet.gluon.block import HybridBlock

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "Swish"]

_QUARTER = initializer.Constant(0.25)


class Activation(HybridBlock):
    """Applies an activation function to each element.

    Args:
        activation: `"relu"`, `"sigmoid"`, `"tanh"`, `"softrelu"`, which is `log(1 + exp(x))`, or `"softsign"`, which is
            `x / (1 + abs(x))`.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> print(nn.Activation("relu")(nd.array([-1, 2])).asnumpy())
        [0. 2.]
    """

    def __init__(self, activation: str, **kwargs: Any) -> None:
        self._act_type = activation
        super().__init__(**kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._act_type})"

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the function."""
        return F.Activation(x, act_type=self._act_type, name="fwd")

    def _alias(self) -> str:
        return self._act_type


class LeakyReLU(HybridBlock):
    """`x` where it is positive, and `alpha * x` elsewhere.

    Args:
        alpha: The slope for negative inputs. It must be at least 0.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> nn.LeakyReLU(0.25)(nd.array([-4, 2])).asnumpy().tolist()
        [-1.0, 2.0]
    """

    def __init__(self, alpha: float, **kwargs: Any) -> None:
        if not alpha >= 0:
            raise AssertionError(f"the slope alpha must not be negative, but it is {alpha}.")
        super().__init__(**kwargs)
        self._alpha = alpha

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._alpha})"

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the function."""
        return F.LeakyReLU(x, act_type="leaky", slope=self._alpha, name="fwd")


class PReLU(HybridBlock):
    """A leaky ReLU that learns its slope: one for all channels, or one for each of `in_channels`."""

    def __init__(self, alpha_initializer: Any = _QUARTER, in_channels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = self.params.get("alpha", shape=(in_channels,), init=alpha_initializer)

    @classic_code
    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        """Apply the function."""
        return F.LeakyReLU(x, alpha, act_type="prelu", name="fwd")


class ELU(HybridBlock):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = alpha

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the function."""
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)


class SELU(HybridBlock):
    """The ELU, scaled so that it keeps a mean of 0 and a variance of 1."""

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the function."""
        return F.LeakyReLU(x, act_type="selu", name="fwd")


class GELU(HybridBlock):
    """`x` times the normal distribution function at `x`."""

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the function."""
        return F.LeakyReLU(x, act_type="gelu", name="fwd")


class Swish(HybridBlock):
    """`x * sigmoid(beta * x)`."""

    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = beta

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the function."""
        return x * F.sigmoid(x * self._beta, name="fwd")


def _activation_of(layer: HybridBlock, activation: str | None) -> Activation | None:
    """Return the child that a layer's `activation` argument asks for."""
    with layer.name_scope():
        return None if activation is None else Activation(activation, prefix=f"{activation}_")
