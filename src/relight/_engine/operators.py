"""The operators that the front ends call directly. They find all others in the registry, by name."""

from relight._ops import custom
from relight._ops.custom import Operands
from relight._ops.elementwise import activations, unary
from relight._ops.elementwise.activations import hard_sigmoid
from relight._ops.elementwise.binary import add
from relight._ops.elementwise.unary import rsqrt
from relight._ops.internal import casts
from relight._ops.internal.casts import (
    AMP_DTYPES,
    amp_cast,
    amp_multicast,
    broadcast,
    cast,
    copy,
    in_dtype,
    np_broadcast_to,
    np_reshape,
    reshaped,
    scalar_tensor,
    stop_gradient,
    to_device,
)
from relight._ops.linalg import products
from relight._ops.nn import batch_norm, convolution, dropout, normalization, pooling, softmax
from relight._ops.nn.batch_norm import batch_norm_backward
from relight._ops.numpy.extension import fill_masked, nonzero
from relight._ops.optim import adaptive_updates, layerwise_updates, updates
from relight._ops.optim.adaptive_updates import adam_update, group_adagrad_update, rmsprop_update
from relight._ops.optim.layerwise_updates import lamb_update
from relight._ops.optim.singa_updates import momentum_update, penalized_adagrad_update
from relight._ops.optim.update_op import UpdateOp
from relight._ops.optim.updates import ascent_update, sgd_mom_update, sgd_update
from relight._ops.rnn import recurrent
from relight._ops.rnn.cells import GATES, Network
from relight._ops.singa import contract, running_statistics
from relight._ops.tensor import creation, indexing, joining, layout, lookup, reductions, slicing
from relight._ops.tensor.lookup import put_rows, rows_at, take_rows
from relight._ops.tensor.many_arrays import (
    multi_all_finite,
    multi_zeros_like,
    reset_arrays,
    scale_arrays,
    total_of_squares,
)
from relight._ops.tensor.sequences import sequence_last
from relight._ops.tensor.slicing import slice_, slice_assign, slice_assign_scalar
from relight._ops.tensor.storage import cast_storage
from relight._ops.vision import opencv_calls
from relight._ops.vision.opencv_calls import COLOUR_AXES, COLOUR_SPREADS, LUMA, Pixels, opencv, with_channels
