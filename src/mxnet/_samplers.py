"""The samplers that `mx.nd.random` and `mx.sym.random` share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from mxnet._errors import ValueAssertionError
from mxnet.base import _Null, numeric_types
from mxnet.context import Context
from relight._engine import ArgumentError

_Shape = int | Sequence[int] | None

NAMES = """
    exponential gamma generalized_negative_binomial multinomial negative_binomial normal poisson randint randn shuffle
    uniform
""".split()


class Samplers:
    """Functions that choose a sampling operator by the type of their parameters.

    With numbers, the result has `shape`. With arrays, each element has a distribution of its own:
    `shape` is appended to their shape, and the result is on their device whatever `ctx` says.
    """

    def __init__(self, apply: Callable[..., Any], kind: type, default_shape: _Shape) -> None:
        """`apply` applies an operator, given by name, to inputs of type `kind`."""
        self._apply, self._kind, self._default_shape = apply, kind, default_shape

    def namespace(self) -> dict[str, Callable[..., Any]]:
        """Return the samplers by name."""
        return {name: getattr(self, name) for name in NAMES}

    def uniform(
        self,
        low: Any = 0,
        high: Any = 1,
        shape: _Shape = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Draw numbers from a uniform distribution. `mx.random.seed` makes them repeatable.

        Args:
            low: The lower bound, which can be drawn: a number or an array.
            high: The upper bound, which is left out. It must be of the same kind as `low`.
            shape: The shape of the result, which is `(1,)` by default. If the two parameters are arrays, each of their
                elements has a distribution of its own, and `shape` is appended to their shape.
            dtype: A floating-point dtype. The default is float32.
            ctx: The device. The default is the current context. If the parameters are arrays, it is theirs.
            out: An existing array to fill.
            **kwargs: For a symbol, its `name` and `attr`.

        Example:
            >>> from mxnet import nd
            >>> x = nd.random.uniform(-1, 1, shape=(2, 3))
            >>> x.shape, bool(x.abs().max() <= 1)
            ((2, 3), True)
        """
        return self._draw("uniform", {"low": low, "high": high}, shape, dtype, ctx, out, kwargs)

    def normal(
        self,
        loc: Any = 0,
        scale: Any = 1,
        shape: _Shape = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Draw numbers from a normal distribution. `mx.random.seed` makes them repeatable.

        Args:
            loc: The mean: a number or an array.
            scale: The standard deviation. It must be of the same kind as `loc`.
            shape: The shape of the result, which is `(1,)` by default. If the two parameters are arrays, each of their
                elements has a distribution of its own, and `shape` is appended to their shape.
            dtype: A floating-point dtype. The default is float32.
            ctx: The device. The default is the current context. If the parameters are arrays, it is theirs.
            out: An existing array to fill.
            **kwargs: For a symbol, its `name` and `attr`.

        Example:
            >>> from mxnet import nd
            >>> x = nd.random.normal(nd.array([0, 50]), nd.array([1, 1]), shape=1000)
            >>> x.shape, [round(mean) for mean in x.mean(axis=1).asnumpy().tolist()]
            ((2, 1000), [0, 50])
        """
        return self._draw("normal", {"loc": loc, "scale": scale}, shape, dtype, ctx, out, kwargs)

    def randn(self, *shape: int, **kwargs: Any) -> Any:
        """Draw from a normal distribution, with the shape given as separate sizes."""
        return self.normal(shape=shape or None, **kwargs)

    def gamma(
        self,
        alpha: Any = 1,
        beta: Any = 1,
        shape: _Shape = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Draw from a gamma distribution with shape `alpha` and scale `beta`."""
        return self._draw("gamma", {"alpha": alpha, "beta": beta}, shape, dtype, ctx, out, kwargs)

    def exponential(
        self,
        scale: Any = 1,
        shape: _Shape = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Draw from an exponential distribution with mean `scale`."""
        if isinstance(scale, numeric_types) and float(scale) <= 0:
            raise ArgumentError(f"exponential: scale must be positive, not {scale}.")
        return self._draw("exponential", {"lam": 1.0 / scale}, shape, dtype, ctx, out, kwargs)

    def poisson(
        self,
        lam: Any = 1,
        shape: _Shape = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Draw counts from a Poisson distribution with mean `lam`."""
        return self._draw("poisson", {"lam": lam}, shape, dtype, ctx, out, kwargs)

    def negative_binomial(
        self,
        k: Any = 1,
        p: Any = 1,
        shape: _Shape = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Draw the number of failures before `k` successes, each of which has probability `p`."""
        return self._draw("negative_binomial", {"k": k, "p": p}, shape, dtype, ctx, out, kwargs)

    def generalized_negative_binomial(
        self,
        mu: Any = 1,
        alpha: Any = 1,
        shape: _Shape = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Draw counts with mean `mu` and variance `mu + alpha * mu ** 2`."""
        return self._draw("generalized_negative_binomial", {"mu": mu, "alpha": alpha}, shape, dtype, ctx, out, kwargs)

    def randint(
        self,
        low: int,
        high: int,
        shape: _Shape = None,
        dtype: Any = None,
        ctx: Context | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Draw integers uniformly from `low` to `high - 1`, as int32 or int64."""
        if not (isinstance(low, numeric_types) and isinstance(high, numeric_types)):
            raise ValueError(f"low and high must be integers, not {type(low).__name__} and {type(high).__name__}.")
        return self._draw("randint", {"low": low, "high": high}, shape, dtype, ctx, out, kwargs)

    def multinomial(
        self,
        data: Any,
        shape: _Shape = None,
        get_prob: bool = False,
        out: Any = None,
        dtype: Any = "int32",
        **kwargs: Any,
    ) -> Any:
        """Draw `shape` indices from each distribution along the last axis of `data`.

        With `get_prob`, also return the logarithm of each draw's probability, which has a gradient.
        """
        return self._call("_sample_multinomial", data, shape=shape, get_prob=get_prob, dtype=dtype, out=out, **kwargs)

    def shuffle(self, data: Any, **kwargs: Any) -> Any:
        """Return the slices along the first axis in a random order."""
        return self._call("_shuffle", data, **kwargs)

    def _draw(
        self,
        distribution: str,
        parameters: dict[str, Any],
        shape: _Shape,
        dtype: Any,
        ctx: Context | None,
        out: Any,
        kwargs: dict[str, Any],
    ) -> Any:
        shape = None if shape is _Null else shape
        if dtype is None or dtype is _Null:
            dtype = getattr(out, "dtype", None)
        common = {"dtype": dtype, "out": out, **kwargs}
        if all(isinstance(value, self._kind) for value in parameters.values()):
            return self._call(f"_sample_{distribution}", *parameters.values(), shape=shape, **common)
        if not all(isinstance(value, numeric_types) for value in parameters.values()):
            given = " and ".join(type(value).__name__ for value in parameters.values())
            raise ValueAssertionError(
                f"the parameters of {distribution} must all be numbers or all be {self._kind.__name__}s, not {given}."
            )
        if shape is None and out is None:
            shape = self._default_shape
        return self._call(f"_random_{distribution}", **parameters, shape=shape, ctx=ctx, **common)

    def _call(self, op_name: str, *inputs: Any, **attrs: Any) -> Any:
        return self._apply(op_name, *inputs, **{key: value for key, value in attrs.items() if value is not None})


def zipfian_candidates(
    uniform: Callable[..., Any], true_classes: Any, num_sampled: int, range_max: int, **placing: Any
) -> tuple[Any, Any, Any]:
    """Carry out `rand_zipfian` on arrays or on symbols, given their `uniform` sampler."""
    if range_max < 1:
        raise ArgumentError(f"range_max must be positive, not {range_max}.")
    span = math.log1p(range_max)

    def expected_count(classes: Any) -> Any:
        return (1 / (classes.astype("float64") + 1)).log1p() * (num_sampled / span)

    logs = uniform(0, span, shape=(num_sampled,), dtype="float64", **placing)
    drawn = logs.expm1().astype("int64").clip(0, range_max - 1)
    return drawn, expected_count(true_classes), expected_count(drawn)
