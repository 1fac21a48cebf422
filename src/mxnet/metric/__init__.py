"""Measures of how well a model does, gathered batch by batch."""

from mxnet import ndarray  # GluonTS imports it from here.
from mxnet.metric._base import (
    CompositeEvalMetric,
    CustomMetric,
    EvalMetric,
    alias,
    check_label_shapes,
    create,
    np,
    register,
)
from mxnet.metric._means import (
    MAE,
    MSE,
    RMSE,
    Accuracy,
    Caffe,
    CrossEntropy,
    Loss,
    NegativeLogLikelihood,
    Perplexity,
    TopKAccuracy,
    Torch,
)
from mxnet.metric._pooled import F1, MCC, PCC, PearsonCorrelation, _BinaryClassificationMetrics
