"""Layers: functions that own their parameters."""

from singa.layer._base import Layer, LayerMeta
from singa.layer._dense import Embedding, Gemm, Linear
from singa.layer._images import (
    AvgPool1d,
    AvgPool2d,
    BatchNorm2d,
    Conv2d,
    MaxPool1d,
    MaxPool2d,
    Pooling2d,
    SeparableConv2d,
)
from singa.layer._plain import (
    Add,
    BinaryCrossEntropy,
    Cat,
    CrossEntropy,
    Dropout,
    Flatten,
    MeanSquareError,
    ReLU,
    Reshape,
    Sigmoid,
    SoftMax,
    SoftMaxCrossEntropy,
)
from singa.layer._recurrent import LSTM, RNN, CudnnRNN, RNN_Base
from singa.tensor import Tensor
