"""Products, the operators of layers, and losses."""

from collections.abc import Sequence
from typing import Any

from relight._engine import Value
from relight._engine.operators import dropout as dropouts
from relight._engine.operators import sequence_last, to_device
from singa._checks import require
from singa._formulas import elementwise, networks, shapes
from singa._formulas.networks import NO_ODD_PADDING
from singa.autograd._builtin import Builtin, is_training, raw_of
from singa.autograd._elementwise import plain
from singa.autograd._tape import Sources
from singa.singa_wrap import BatchNormHandle, ConvHandle, CudnnRNNHandle, PoolingHandle
from singa.singa_wrap import Tensor as Raw
from singa.tensor import Tensor

Matmul, matmul = plain("Matmul", networks.matmul, "Multiply matrices, as `numpy.matmul` does.")
CosSim, cossim = plain("CosSim", networks.cosine, "Return the cosine of the angle between each pair of rows.")
Embedding, embedding = plain(
    "Embedding", lambda x, w: shapes.gather(w, x, 0), "Look up a row of w for each index in x."
)


class Gemm(Builtin):
    """The operator of `gemm`."""

    def __init__(self, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0) -> None:
        super().__init__()
        self.alpha, self.beta, self.transA, self.transB = alpha, beta, transA, transB

    def _compute(self, a: Value, b: Value, c: Value | None = None) -> Value:
        product = elementwise.scaled(networks.matmul(a, b, bool(self.transA), bool(self.transB)), float(self.alpha))
        return product if c is None else elementwise.add(product, elementwise.scaled(c, float(self.beta)))


def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """Return `alpha * A B + beta * C`, where either matrix may be transposed first."""
    return Gemm(alpha, beta, transA, transB)(*([A, B] if C is None else [A, B, C]))[0]


class AddBias(Builtin):
    """The operator of `add_bias`."""

    def __init__(self, axis: int = 0) -> None:
        super().__init__()
        self.axis = axis

    def _compute(self, x: Value, b: Value) -> Value:
        return elementwise.add(x, networks.along(b, x, self.axis))


def add_bias(x: Tensor, b: Tensor, axis: int = 0) -> Tensor:
    """Add a vector to each row of a matrix or, if `axis` is 1, to each column."""
    if axis not in (0, 1):
        raise AssertionError(f"axis must be 0 or 1, not {axis}.")
    matrix, vector = x.shape, b.shape
    size = matrix[1 - axis] if len(matrix) == 2 else None
    if vector not in ((size,), (1, size), (size, 1) if axis else None):
        raise AssertionError(f"add_bias needs a matrix and a vector that fits it, not shapes {matrix} and {vector}.")
    return AddBias(axis)(x, b)[0]


class SoftMax(Builtin):
    """The operator of `softmax`."""

    def __init__(self, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis

    def _compute(self, x: Value) -> Value:
        return networks.softmax_from(x, 0 if x.ndim == 1 else self.axis)


def softmax(x: Tensor, axis: int = 1) -> Tensor:
    """Normalise over `axis` and all the later axes together."""
    return SoftMax(axis)(x)[0]


class Dropout(Builtin):
    """The operator of `dropout`."""

    _random = True

    def __init__(self, seed: float = 0, ratio: float = 0.5) -> None:
        super().__init__()
        self.seed, self.ratio = (0, seed) if isinstance(seed, float) else (int(seed), ratio)

    def _run(self, xs: Sequence[Raw], parents: Sources, tensors: Sequence[Tensor]) -> tuple[list[Raw], Sources]:
        if self.seed and is_training():
            xs[0].device()._seed_once(self.seed)
        return super()._run(xs, parents, tensors)

    def _compute(self, x: Value) -> Value:
        x = elementwise.floating(x)
        return x * 0 if self.ratio == 1 and is_training() else dropouts.dropout(x, p=float(self.ratio))


def dropout(x: Tensor, seed: float = 0, ratio: float = 0.5) -> Tensor:
    """In training, zero elements with probability `ratio` and divide the others by `1 - ratio`.

    A `seed` other than 0 seeds the device the first time that it is used. A float in its place is the ratio.
    """
    return Dropout(seed, ratio)(x)[0]


class _Conv2d(Builtin):
    def __init__(self, handle: ConvHandle, odd_padding: Sequence[int] = NO_ODD_PADDING) -> None:
        super().__init__()
        self.handle, self.odd_padding = handle, tuple(odd_padding)

    def _compute(self, x: Value, w: Value, b: Value | None = None) -> Value:
        return networks.conv(self.handle, x, w, b, self.odd_padding)


def conv2d(
    handle: ConvHandle, x: Tensor, W: Tensor, b: Tensor | None = None, odd_padding: Sequence[int] = NO_ODD_PADDING
) -> Tensor:
    """Convolve images. `odd_padding` adds to the handle's at the top, bottom, left and right."""
    return _Conv2d(handle, odd_padding)(*([x, W, b] if b is not None and handle.bias_term else [x, W]))[0]


class _Pooling2d(Builtin):
    def __init__(self, handle: PoolingHandle, odd_padding: Sequence[int] = NO_ODD_PADDING) -> None:
        super().__init__()
        self.handle, self.odd_padding = handle, tuple(odd_padding)

    def _compute(self, x: Value) -> Value:
        return networks.pool(self.handle, x, self.odd_padding)


def pooling_2d(handle: PoolingHandle, x: Tensor, odd_padding: Sequence[int] = NO_ODD_PADDING) -> Tensor:
    """Pool images. `odd_padding` adds to the handle's at the top, bottom, left and right."""
    return _Pooling2d(handle, odd_padding)(x)[0]


class GlobalAveragePool(Builtin):
    """The operator of `globalaveragepool`."""

    def __init__(self, data_format: str = "channels_first") -> None:
        super().__init__()
        known = "channels_first", "channels_last", "channel_last"
        require(data_format in known, f"{data_format!r} is no data format.")
        self.data_format = data_format

    def _compute(self, x: Value) -> Value:
        if self.data_format == "channels_first" and x.ndim == 4 and x.spec.size:
            return networks.global_average(x)
        axes = range(2, x.ndim) if self.data_format == "channels_first" else range(1, x.ndim - 1)
        return shapes.reduce(x, tuple(axes), keepdims=True, average=True) if axes else x


def globalaveragepool(x: Tensor, data_format: str = "channels_first") -> Tensor:
    """Average each channel of each sample, keeping the axes."""
    return GlobalAveragePool(data_format)(x)[0]


class _BatchNorm2d(Builtin):
    epsilon = networks.EPSILON

    def __init__(
        self, handle: BatchNormHandle, running_mean: Tensor, running_var: Tensor, name: str | None = None
    ) -> None:
        super().__init__(name)
        self.handle, self.running_mean, self.running_var = handle, running_mean.data, running_var.data

    def _constants(self, *xs: Raw) -> list[Raw]:
        return [self.running_mean, self.running_var]

    def _compute(self, x: Value, *parameters: Value) -> Any:
        return networks.batch_norm(x, *parameters, training=is_training())

    def _run(self, xs: Sequence[Raw], parents: Sources, tensors: Sequence[Tensor]) -> tuple[list[Raw], Sources]:
        (y, *statistics), sources = super()._run(xs, parents, tensors)
        self._output_specs = self._output_specs[:1]
        if statistics and y.Size():
            self.handle._track(xs[0], self._constants(), statistics, self.epsilon)
        return [y], sources


def batchnorm_2d(
    handle: BatchNormHandle, x: Tensor, scale: Tensor, bias: Tensor, running_mean: Tensor, running_var: Tensor
) -> Tensor:
    """Normalise each channel: in training by the batch, which updates the running statistics, and else by those."""
    return _BatchNorm2d(handle, running_mean, running_var)(x, scale, bias)[0]


class _RNN(Builtin):
    """A fused recurrent network of `(x, hx, cx, w)`. It gives each step's output, or each sequence's last."""

    _random = True

    def __init__(
        self,
        handle: CudnnRNNHandle,
        return_sequences: bool = False,
        use_mask: bool = False,
        seq_lengths: Tensor | None = None,
    ) -> None:
        super().__init__()
        require(not use_mask or isinstance(seq_lengths, Tensor), "use_mask needs seq_lengths, as a Tensor.")
        self.handle, self.return_sequences = handle, return_sequences
        self.use_mask, self.seq_lengths = use_mask, seq_lengths

    def _constants(self, *xs: Raw) -> list[Raw]:
        return [raw_of(self.seq_lengths, xs[0])] if self.use_mask else []

    def _compute(self, x: Value, hx: Value, cx: Value, w: Value, lengths: Value | None = None) -> Value:
        lengths = lengths and to_device(lengths, ctx=x.spec.device)
        y = networks.rnn(self.handle, x, hx, cx, w, lengths)[0]
        return y if self.return_sequences else sequence_last(y, lengths, use_sequence_length=self.use_mask)


class _Loss(Builtin):
    """A loss. Its target `t` is an attribute and not an input, so it gets no gradient."""

    def __init__(self, t: Tensor) -> None:
        super().__init__()
        self.t = t.data

    def _constants(self, *xs: Raw) -> list[Raw]:
        return [raw_of(self.t, xs[0])]


class SoftMaxCrossEntropy(_Loss):
    """The operator of `softmax_cross_entropy`."""

    _compute = staticmethod(networks.softmax_cross_entropy)


class CrossEntropy(_Loss):
    """The operator of `cross_entropy`."""

    _compute = staticmethod(networks.cross_entropy)


class BinaryCrossEntropy(_Loss):
    """The operator of `binary_cross_entropy`."""

    _compute = staticmethod(networks.binary_cross_entropy)


class MeanSquareError(_Loss):
    """The operator of `mse_loss`."""

    _compute = staticmethod(networks.mean_square_error)


def _check_classes(x: Tensor, t: Tensor) -> None:
    fits = x.ndim() == 2 and t.shape in (x.shape, x.shape[:1], (x.shape[0], 1))
    require(fits, f"a matrix is needed, and a class or a row for each of its rows, not shapes {x.shape} and {t.shape}.")


def softmax_cross_entropy(x: Tensor, t: Tensor) -> Tensor:
    """Return the mean cross-entropy of rows of scores. `t` holds class numbers, or rows of relative weights."""
    _check_classes(x, t)
    return SoftMaxCrossEntropy(t)(x)[0]


def cross_entropy(x: Tensor, t: Tensor) -> Tensor:
    """Return the mean cross-entropy of rows of probabilities. `t` holds class numbers or rows."""
    _check_classes(x, t)
    return CrossEntropy(t)(x)[0]


def binary_cross_entropy(x: Tensor, t: Tensor) -> Tensor:
    """Return the cross-entropy of independent probabilities, summed within a sample and averaged over samples."""
    is_shared = t.ndim() <= x.ndim() and all(b in (1, a) for a, b in zip(x.shape[::-1], t.shape[::-1], strict=False))
    fits = x.ndim() and (is_shared or (x.size() == t.size() and x.shape[:1] == t.shape[:1]))
    require(fits, f"each probability needs a target, but the shapes are {x.shape} and {t.shape}.")
    return BinaryCrossEntropy(t)(x)[0]


def mse_loss(x: Tensor, t: Tensor) -> Tensor:
    """Return the mean of all squared differences."""
    require(x.shape == t.shape, f"the input has shape {x.shape}, but the target has shape {t.shape}.")
    return MeanSquareError(t)(x)[0]


class RankingLoss(Builtin):
    """The operator of `ranking_loss`."""

    def __init__(self, M: float = 0.2) -> None:
        super().__init__()
        self.M = M

    def _compute(self, positive: Value, negative: Value) -> Value:
        return networks.ranking_loss(positive, negative, float(self.M))


def ranking_loss(pos: Tensor, neg: Tensor, M: float = 0.2) -> Tensor:
    """Return the sum of `max(0, M - (pos - neg))`, divided by the size of the batch."""
    require(pos.ndim() and pos.shape == neg.shape, f"pos has shape {pos.shape}, but neg has shape {neg.shape}.")
    return RankingLoss(M)(pos, neg)[0]
