# Written by tools/write_stubs.py.
from mxnet._stubs.operators import Operators
from mxnet.numpy.multiarray import ndarray

_ops: Operators[ndarray]
activation = _ops.Activation
arange_like = _ops._contrib_arange_like
batch_dot = _ops.batch_dot
batch_flatten = _ops.Flatten
batch_norm = _ops.BatchNorm
cast = _ops.Cast
constraint_check = _ops._npx_constraint_check
convolution = _ops.Convolution
deconvolution = _ops.Deconvolution
dropout = _ops.Dropout
embedding = _ops.Embedding
erf = _ops.erf
erfinv = _ops.erfinv
fully_connected = _ops.FullyConnected
gamma = _ops.gamma
gammaln = _ops.gammaln
gather_nd = _ops.gather_nd
layer_norm = _ops.LayerNorm
leaky_relu = _ops.LeakyReLU
log_softmax = _ops.log_softmax
multibox_detection = _ops._contrib_MultiBoxDetection
multibox_prior = _ops._contrib_MultiBoxPrior
multibox_target = _ops._contrib_MultiBoxTarget
nonzero = _ops._npx_nonzero
one_hot = _ops.one_hot
pick = _ops.pick
pooling = _ops.Pooling
relu = _ops._npx_relu
reshape = _ops._npx_reshape
reshape_like = _ops.reshape_like
rnn = _ops.RNN
roi_pooling = _ops.ROIPooling
sequence_mask = _ops.SequenceMask
shape_array = _ops.shape_array
sigmoid = _ops._npx_sigmoid
slice = _ops.slice
smooth_l1 = _ops.smooth_l1
softmax = _ops.softmax
topk = _ops.topk
