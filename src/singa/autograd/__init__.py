"""Functions that record how their results were made, and the walk that turns that record into gradients.

Each function is one `Operator`, which is its result's `creator`.
"""

import sys
from types import ModuleType
from typing import Any

from singa.autograd import _builtin
from singa.autograd._backward import backward, gradients, infer_dependency
from singa.autograd._elementwise import (
    Abs,
    Acos,
    Acosh,
    Add,
    And,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Cast,
    Ceil,
    Clip,
    Cos,
    Cosh,
    Div,
    Elu,
    Equal,
    Erf,
    Exp,
    Floor,
    Greater,
    HardSigmoid,
    Identity,
    LeakyRelu,
    Less,
    Log,
    Max,
    Mean,
    Min,
    Mul,
    Negative,
    Not,
    Or,
    Pow,
    PRelu,
    Reciprocal,
    ReLU,
    Round,
    Rounde,
    SeLU,
    Sigmoid,
    Sign,
    Sin,
    Sinh,
    SoftPlus,
    SoftSign,
    Sqrt,
    Sub,
    Sum,
    Tan,
    Tanh,
    Where,
    Xor,
    _and,
    _not,
    _or,
    _xor,
    abs,
    acos,
    acosh,
    add,
    add_all,
    asin,
    asinh,
    atan,
    atanh,
    cast,
    ceil,
    clip,
    cos,
    cosh,
    div,
    elu,
    equal,
    erf,
    exp,
    floor,
    greater,
    hardsigmoid,
    identity,
    leakyrelu,
    less,
    log,
    max,
    mean,
    min,
    mul,
    negative,
    pow,
    prelu,
    reciprocal,
    relu,
    round,
    rounde,
    selu,
    sigmoid,
    sign,
    sin,
    sinh,
    softplus,
    softsign,
    sqrt,
    sub,
    sum,
    tan,
    tanh,
    where,
)
from singa.autograd._networks import (
    _RNN,
    AddBias,
    BinaryCrossEntropy,
    CosSim,
    CrossEntropy,
    Dropout,
    Embedding,
    Gemm,
    GlobalAveragePool,
    Matmul,
    MeanSquareError,
    RankingLoss,
    SoftMax,
    SoftMaxCrossEntropy,
    _BatchNorm2d,
    _Conv2d,
    _Pooling2d,
    add_bias,
    batchnorm_2d,
    binary_cross_entropy,
    conv2d,
    cossim,
    cross_entropy,
    dropout,
    embedding,
    gemm,
    globalaveragepool,
    matmul,
    mse_loss,
    pooling_2d,
    ranking_loss,
    softmax,
    softmax_cross_entropy,
)
from singa.autograd._operator import Dummy, Operator
from singa.autograd._shapes import (
    Concat,
    ConstantOfShape,
    DepthToSpace,
    Expand,
    Flatten,
    Gather,
    NonZero,
    OneHot,
    Pad,
    ReduceMean,
    ReduceSum,
    Reshape,
    ScatterElements,
    Shape,
    Slice,
    SpaceToDepth,
    Split,
    Squeeze,
    Tile,
    Transpose,
    Unsqueeze,
    UpSample,
    cat,
    constant_of_shape,
    depth_to_space,
    expand,
    flatten,
    gather,
    nonzero,
    onehot,
    pad,
    reduce_mean,
    reduce_sum,
    reshape,
    scatter_elements,
    shape,
    slice,
    space_to_depth,
    split,
    squeeze,
    tile,
    transpose,
    unsqueeze,
    upsample,
)
from singa.tensor import CTensor, Tensor


class _Module(ModuleType):
    """Hands `training` on to the operators, which lie below this module."""

    @property
    def training(self) -> bool:
        return _builtin.training

    @training.setter
    def training(self, training: bool) -> None:
        _builtin.training = vars(self)["training"] = training


#: Programs assign this. It selects the behaviour of dropout and of batch normalisation.
training = False
sys.modules[__name__].__class__ = _Module
Operation = Operator

_LAYERS = (
    "Layer Linear Conv2d SeparableConv2d BatchNorm2d Pooling2d MaxPool2d AvgPool2d MaxPool1d AvgPool1d "
    "RNN_Base RNN LSTM"
).split()


def ctensor2numpy(x: CTensor) -> Any:
    """Return a copy of a raw tensor's values."""
    return x._values()


def __getattr__(name: str) -> Any:
    """Find the layers, which lived here in 2020. They are built on this module, so it cannot import them first."""
    if name not in _LAYERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from singa import layer

    return getattr(layer, name)
