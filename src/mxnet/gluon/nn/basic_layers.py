"""Containers, dense layers, embeddings, dropout and normalisation."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mxnet import ndarray, symbol
from mxnet._kinds import classic_code, like
from mxnet._naming import adopt as _adopt
from mxnet._pickled import from_mxnet
from mxnet.gluon.block import Block, HybridBlock
from mxnet.gluon.nn._normalization import BatchNorm, BatchNormReLU, GroupNorm, InstanceNorm, LayerNorm, _BatchNorm
from mxnet.gluon.nn.activations import Activation, _activation_of  # noqa: F401 - Libraries import it from here.

__all__ = [
    "BatchNorm",
    "BatchNormReLU",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "HybridLambda",
    "HybridSequential",
    "InstanceNorm",
    "Lambda",
    "LayerNorm",
    "Sequential",
]

_adopt(__name__, _BatchNorm, BatchNorm, BatchNormReLU, GroupNorm, InstanceNorm, LayerNorm)


class _Chain(Block):
    """A block that acts as the list of its children."""

    _is_layer = False

    def add(self, *blocks: Block) -> None:
        """Append blocks."""
        for block in blocks:
            self.register_child(block)

    def __repr__(self) -> str:
        return self._outline(self._children.items())

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._children.values()))

    def __getitem__(self, key: int | slice) -> Any:
        """Return one child, or for a slice a new container that shares those children."""
        children = list(self._children.values())
        if not isinstance(key, slice):
            return children[key]
        part = type(self)(prefix=self._prefix)
        part.add(*children[key])
        return part

    def _through_children(self, x: Any) -> Any:
        for child in self._children.values():
            x = child(x)
        return x


class Sequential(_Chain):
    """Runs blocks one after another. Append them with `add`, and read them back by index or slice.

    It takes any blocks. If all of them are hybrid blocks, `HybridSequential` can compile them as one graph.

    Args:
        prefix: The start of the names of the block's parameters. By default one is generated, such as `"dense0_"`.
        params: A `ParameterDict` to share. Where it has a parameter that the block needs, the block uses that one.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> net = nn.Sequential()
        >>> net.add(nn.Dense(8, activation="relu"), nn.Dense(2))
        >>> net.initialize()
        >>> net(nd.ones((4, 3))).shape
        (4, 2)
    """

    def forward(self, x: Any) -> Any:
        """Give each child the output of the one before."""
        return self._through_children(x)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Have each hybrid child compiled on its own."""
        if self._children and all(isinstance(child, HybridBlock) for child in self._children.values()):
            warnings.warn(
                f"All children of this Sequential layer {self.prefix!r} are HybridBlocks, "
                "so a HybridSequential could compile them as one graph.",
                stacklevel=2,
            )
        super().hybridize(active, **kwargs)


class HybridSequential(_Chain, HybridBlock):
    """Runs hybrid blocks one after another. After `hybridize()` they run as one compiled graph.

    Append blocks with `add`. An index gives one block, and a slice gives a new container that shares those blocks.

    Args:
        prefix: The start of the names of the block's parameters. By default one is generated, such as `"dense0_"`.
        params: A `ParameterDict` to share. Where it has a parameter that the block needs, the block uses that one.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> net = nn.HybridSequential()
        >>> net.add(nn.Dense(8, activation="relu"), nn.Dense(2))
        >>> net.initialize()
        >>> net.hybridize()
        >>> x = nd.ones((4, 3))
        >>> net(x).shape, net[:-1](x).shape
        ((4, 2), (4, 8))
    """

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Give each child the output of the one before."""
        return self._through_children(x)


class Dense(HybridBlock):
    """A fully connected layer: `activation(x @ weight.T + bias)`.

    Args:
        units: The number of outputs.
        activation: The name of an `Activation` to apply to the output, such as `"relu"`. By default there is none.
        use_bias: Whether to add a learnt bias.
        flatten: Whether all axes but the first are flattened into one. Otherwise the layer acts on the last axis alone,
            like PyTorch's `Linear`.
        dtype: The dtype of the parameters.
        weight_initializer: The weight's initializer, or its name. The default is the one that is given to `initialize`.
        bias_initializer: The bias's initializer, or its name.
        in_units: The number of inputs. If it is 0, the first batch decides it.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input: `(batch, ...)` with `in_units` elements to a sample. Without `flatten`, `(..., in_units)`.
        output: `(batch, units)`. Without `flatten`, `(..., units)`.
        weight: `(units, in_units)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> whole, last = nn.Dense(8), nn.Dense(8, flatten=False)
        >>> whole.initialize()
        >>> last.initialize()
        >>> x = nd.ones((2, 5, 3))
        >>> whole(x).shape, last(x).shape
        ((2, 8), (2, 5, 8))
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._in_units, self._flatten = units, in_units, flatten
        common = {"dtype": dtype, "allow_deferred_init": True}
        self.weight = self.params.get("weight", shape=(units, in_units), init=weight_initializer, **common)
        self.bias = self.params.get("bias", shape=(units,), init=bias_initializer, **common) if use_bias else None
        self.act = _activation_of(self, activation)

    def __repr__(self) -> str:
        units, in_units = self.weight.shape
        return f"{type(self).__name__}({in_units or None} -> {units}, {self.act or 'linear'})"

    @classic_code
    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        """Apply the layer."""
        settings = {"num_hidden": self._units, "no_bias": bias is None, "flatten": self._flatten}
        y = F.FullyConnected(x, weight, bias, name="fwd", **settings)
        return y if self.act is None else self.act(y)


class Dropout(HybridBlock):
    """In training, sets random elements to 0 and divides the others by `1 - rate`. Otherwise it changes nothing.

    Training mode is on inside `autograd.record()` and `autograd.train_mode()`. Blocks have no mode of their own.

    Args:
        rate: The probability that an element is dropped.
        axes: Axes along which all elements are kept or dropped together. `(2, 3)` drops whole channels of images.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Example:
        >>> from mxnet import autograd, nd
        >>> from mxnet.gluon import nn
        >>> dropout, x = nn.Dropout(0.5), nd.ones(100)
        >>> set(dropout(x).asnumpy().tolist())
        {1.0}
        >>> with autograd.record():
        ...     sorted(set(dropout(x).asnumpy().tolist()))
        [0.0, 2.0]
    """

    def __init__(self, rate: float, axes: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the layer."""
        if self._rate <= 0:
            return F.identity(x)
        return F.Dropout(x, p=self._rate, axes=self._axes, cudnn_off=False, name="fwd")


class Embedding(HybridBlock):
    """Looks up a learnt vector for each index, such as the number of a word.

    Args:
        input_dim: The number of vectors. Indices run from 0 to `input_dim - 1`, and may be integers or floats.
        output_dim: The length of each vector.
        dtype: The dtype of the vectors.
        weight_initializer: The weight's initializer, or its name. The default is the one that is given to `initialize`.
        sparse_grad: Whether the gradient is row_sparse, with only the rows that were looked up.
        **kwargs: `prefix` and `params`, as for any `Block`.

    Shapes:
        input: Any shape.
        output: The input's shape, and then `output_dim`.
        weight: `(input_dim, output_dim)`.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> embed = nn.Embedding(100, 16)
        >>> embed.initialize()
        >>> embed(nd.array([[4, 0, 99], [7, 7, 1]])).shape
        (2, 3, 16)
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs: dict[str, Any] = {"input_dim": input_dim, "output_dim": output_dim}
        self._kwargs |= {"dtype": dtype, "sparse_grad": sparse_grad}
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            dtype=dtype,
            init=weight_initializer,
            grad_stype="row_sparse" if sparse_grad else "default",
            allow_deferred_init=True,
        )

    def __repr__(self) -> str:
        return type(self).__name__ + "({input_dim} -> {output_dim}, {dtype})".format_map(self._kwargs)

    @classic_code
    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        """Apply the layer."""
        return F.Embedding(x, weight, **self._kwargs, name="fwd")


class Flatten(HybridBlock):
    """Collapses all axes but the first, so that each sample becomes a vector.

    Args:
        prefix: The start of the names of the block's parameters. By default one is generated, such as `"dense0_"`.
        params: A `ParameterDict` to share. Where it has a parameter that the block needs, the block uses that one.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> nn.Flatten()(nd.ones((2, 3, 4, 5))).shape
        (2, 60)
    """

    def __repr__(self) -> str:
        return type(self).__name__

    @classic_code
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        """Apply the layer."""
        return F.flatten(x)


class Lambda(Block):
    """A function of arrays, or the name of one in `mx.nd`, as a block."""

    _func = from_mxnet(lambda self: self._func_impl)
    _func_name = from_mxnet(lambda self: _name_of(self._func_impl))

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func, self._func_name = function, _name_of(function, ndarray)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"

    def forward(self, *args: Any) -> Any:
        """Call the function."""
        return like(getattr(ndarray, self._func)(*args), args) if isinstance(self._func, str) else self._func(*args)


class HybridLambda(HybridBlock):
    """Makes a hybrid block of a function, so that it can stand in a `HybridSequential`.

    Args:
        function: A function `(F, x, *args)`, written like `hybrid_forward`, or the name of an operator that both
            `mx.nd` and `mx.sym` have.
        prefix: The block's prefix. By default one is generated.

    Example:
        >>> from mxnet import nd
        >>> from mxnet.gluon import nn
        >>> halve = nn.HybridLambda(lambda F, x: F.relu(x) / 2)
        >>> print(halve(nd.array([-2, 4])).asnumpy())
        [0. 2.]
    """

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func, self._func_name = function, _name_of(function, ndarray, symbol)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        """Call the function."""
        return like(getattr(F, self._func)(x, *args), x) if isinstance(self._func, str) else self._func(F, x, *args)


def _name_of(function: Any, *namespaces: Any) -> str:
    """Check a function, or that each namespace has one of that name."""
    if callable(function):
        return getattr(function, "__name__", type(function).__name__)
    if not isinstance(function, str):
        raise ValueError(f"expected a function or the name of one, but got {function!r:.100}.")
    for namespace in namespaces:
        if not hasattr(namespace, function):
            raise AssertionError(f"{namespace.__name__} has no function named {function!r}.")
    return function
