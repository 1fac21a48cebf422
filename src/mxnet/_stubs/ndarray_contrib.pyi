# Written by tools/write_stubs.py.
from mxnet._stubs.operators import Operators
from mxnet.ndarray.ndarray import NDArray

_ops: Operators[NDArray]
AdaptiveAvgPooling2D = _ops._contrib_AdaptiveAvgPooling2D
BatchNormWithReLU = _ops._contrib_BatchNormWithReLU
BilinearResize2D = _ops._contrib_BilinearResize2D
CTCLoss = _ops.CTCLoss
DeformableConvolution = _ops._contrib_DeformableConvolution
DeformablePSROIPooling = _ops._contrib_DeformablePSROIPooling
ModulatedDeformableConvolution = _ops._contrib_ModulatedDeformableConvolution
MultiBoxDetection = _ops._contrib_MultiBoxDetection
MultiBoxPrior = _ops._contrib_MultiBoxPrior
MultiBoxTarget = _ops._contrib_MultiBoxTarget
MultiProposal = _ops._contrib_MultiProposal
PSROIPooling = _ops._contrib_PSROIPooling
Proposal = _ops._contrib_Proposal
ROIAlign = _ops._contrib_ROIAlign
RROIAlign = _ops._contrib_RROIAlign
SparseEmbedding = _ops._contrib_SparseEmbedding
SyncBatchNorm = _ops._contrib_SyncBatchNorm
allclose = _ops._contrib_allclose
arange_like = _ops._contrib_arange_like
bipartite_matching = _ops._contrib_bipartite_matching
boolean_mask = _ops._contrib_boolean_mask
box_decode = _ops._contrib_box_decode
box_encode = _ops._contrib_box_encode
box_iou = _ops._contrib_box_iou
box_nms = _ops._contrib_box_nms
box_non_maximum_suppression = _ops._contrib_box_nms
count_sketch = _ops._contrib_count_sketch
ctc_loss = _ops.CTCLoss
div_sqrt_dim = _ops._contrib_div_sqrt_dim
fft = _ops._contrib_fft
getnnz = _ops._contrib_getnnz
gradientmultiplier = _ops._contrib_gradientmultiplier
group_adagrad_update = _ops._contrib_group_adagrad_update
hawkesll = _ops._contrib_hawkesll
ifft = _ops._contrib_ifft
index_array = _ops._contrib_index_array
index_copy = _ops._contrib_index_copy
interleaved_matmul_encdec_qk = _ops._contrib_interleaved_matmul_encdec_qk
interleaved_matmul_encdec_valatt = _ops._contrib_interleaved_matmul_encdec_valatt
interleaved_matmul_selfatt_qk = _ops._contrib_interleaved_matmul_selfatt_qk
interleaved_matmul_selfatt_valatt = _ops._contrib_interleaved_matmul_selfatt_valatt
mrcnn_mask_target = _ops._contrib_mrcnn_mask_target
quadratic = _ops._contrib_quadratic
round_ste = _ops._contrib_round_ste
sign_ste = _ops._contrib_sign_ste
