# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any, Generic, Literal, Self, TypedDict, TypeVar, Unpack

T = TypeVar("T")
Ints = int | Sequence[int]
Floats = float | Sequence[float]

class Extras(TypedDict, total=False):
    out: Any
    name: str | None
    attr: dict[str, str] | None
    ctx_group: str
    lr_mult: Any
    wd_mult: Any

class Operators(Generic[T]):
    def Activation(self, data: T | None = None, act_type: Literal['relu', 'sigmoid', 'softrelu', 'softsign', 'tanh'] | str = ..., **more: Unpack[Extras]) -> T:
        """Apply an activation function. `softrelu` is `log(1 + exp(data))`."""
    def BatchNorm(self, data: T | None = None, gamma: T | None = None, beta: T | None = None, moving_mean: T | None = None, moving_var: T | None = None, *, eps: float = 0.001, momentum: float = 0.9, fix_gamma: bool = True, use_global_stats: bool = False, output_mean_var: bool = False, axis: int = 1, cudnn_off: bool = False, min_calib_range: float | None = None, max_calib_range: float | None = None, **more: Unpack[Extras]) -> Any:
        """Return `gamma * (data - mean) / sqrt(variance + eps) + beta`, for each channel along `axis`."""
    def BatchNorm_v1(self, data: T | None = None, gamma: T | None = None, beta: T | None = None, moving_mean: T | None = None, moving_var: T | None = None, *, eps: float = 0.001, momentum: float = 0.9, fix_gamma: bool = True, use_global_stats: bool = False, output_mean_var: bool = False, **more: Unpack[Extras]) -> Any:
        """The `BatchNorm` of old checkpoints. Channels are on axis 1, and the third output is the variance itself."""
    def BilinearSampler(self, data: T | None = None, grid: T | None = None, cudnn_off: bool | None = None, **more: Unpack[Extras]) -> T:
        """Read images at the (x, y) that `grid` holds. They span -1 to 1, and are zero outside."""
    def BlockGrad(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `data`, but let no gradient flow back through it."""
    def CTCLoss(self, data: T | None = None, label: T | None = None, data_lengths: T | None = None, label_lengths: T | None = None, *, use_data_lengths: bool = False, use_label_lengths: bool = False, blank_label: Literal['first', 'last'] | str = 'first', **more: Unpack[Extras]) -> Any:
        """Return each sequence's negative log-likelihood of its labels, summed over all alignments."""
    def Cast(self, data: T | None = None, dtype: Any = ..., **more: Unpack[Extras]) -> T:
        """Convert `data` to another dtype. Floats become integers by truncation."""
    def Concat(self, *data: T, dim: int = 1, **more: Any) -> T:
        """Join arrays along an existing axis."""
    def Convolution(self, data: T | None = None, weight: T | None = None, bias: T | None = None, *, kernel: Ints = ..., stride: Ints = (), dilate: Ints = (), pad: Ints = (), num_filter: int = ..., num_group: int = 1, workspace: int = 1024, no_bias: bool = False, cudnn_tune: Literal['fastest', 'limited_workspace', 'off'] | str | None = None, cudnn_off: bool = False, layout: Literal['NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'] | str | None = None, **more: Unpack[Extras]) -> T:
        """Slide `num_filter` filters over `data`."""
    def Convolution_v1(self, data: T | None = None, weight: T | None = None, bias: T | None = None, *, kernel: Ints = ..., stride: Ints = (), dilate: Ints = (), pad: Ints = (), num_filter: int = ..., num_group: int = 1, workspace: int = 1024, no_bias: bool = False, cudnn_tune: Literal['fastest', 'limited_workspace', 'off'] | str | None = None, cudnn_off: bool = False, layout: Literal['NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'] | str | None = None, **more: Unpack[Extras]) -> T:
        """Slide `num_filter` filters over `data`."""
    def Correlation(self, data1: T | None = None, data2: T | None = None, kernel_size: int = 1, max_displacement: int = 1, stride1: int = 1, stride2: int = 1, pad_size: int = 0, is_multiply: bool = True, **more: Unpack[Extras]) -> T:
        """Compare patches of `data1`, `stride1` apart, with those of `data2` at displacements `stride2` apart."""
    def Crop(self, *data: T, offset: Ints = (0, 0), h_w: Ints = (0, 0), center_crop: bool = False, **more: Any) -> T:
        """Cut images down to the size of a second input, or else to `h_w`, from `offset` or around their centre."""
    def Custom(self, *data: T, op_type: str = ..., **more: Any) -> Any:
        """Apply an operator that is written in Python, and registered as `op_type` with `mx.operator.register`."""
    def Deconvolution(self, data: T | None = None, weight: T | None = None, bias: T | None = None, *, kernel: Ints = ..., stride: Ints = (), dilate: Ints = (), pad: Ints = (), adj: Ints = (), target_shape: Ints = (), num_filter: int = ..., num_group: int = 1, workspace: int = 512, no_bias: bool = True, cudnn_tune: Literal['fastest', 'limited_workspace', 'off'] | str | None = None, cudnn_off: bool = False, layout: Literal['NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'] | str | None = None, **more: Unpack[Extras]) -> T:
        """Run a convolution's transpose. `adj` enlarges the output; `target_shape` sets it and `pad` to get a size."""
    def Dropout(self, data: T | None = None, p: float = 0.5, mode: Literal['always', 'training'] | str = 'training', axes: Ints = (), cudnn_off: bool | None = False, **more: Unpack[Extras]) -> T:
        """In training, or in mode `always`, zero each element with probability `p` and divide all by `1 - p`."""
    def Embedding(self, data: T | None = None, weight: T | None = None, input_dim: int = ..., output_dim: int = ..., dtype: Any = ..., sparse_grad: bool = False, **more: Unpack[Extras]) -> T:
        """Look up a row of `weight` for each index in `data`, clipped. `dtype` is that of a weight that has none yet."""
    def Flatten(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Merge all axes but the first."""
    def FullyConnected(self, data: T | None = None, weight: T | None = None, bias: T | None = None, *, num_hidden: int = ..., no_bias: bool = False, flatten: bool = True, **more: Unpack[Extras]) -> T:
        """Return `data @ weight.T + bias`. With `flatten`, all axes of `data` but the first are features."""
    def GridGenerator(self, data: T | None = None, transform_type: Literal['affine', 'warp'] | str = ..., target_shape: Ints = (0, 0), **more: Unpack[Extras]) -> T:
        """Make a grid for `BilinearSampler`: of `target_shape` from 2x3 affine matrices, or from a flow in pixels."""
    def GroupNorm(self, data: T | None = None, gamma: T | None = None, beta: T | None = None, *, num_groups: int = 1, eps: float = 1e-05, output_mean_var: bool = False, **more: Unpack[Extras]) -> Any:
        """Return `gamma * (data - mean) / std + beta` for each sample and group of channels."""
    def IdentityAttachKLSparseReg(self, data: T | None = None, moving_avg: T | None = None, sparseness_target: float = 0.1, penalty: float = 0.001, momentum: float = 0.9, **more: Unpack[Extras]) -> T:
        """Return `data`, the output of a sigmoid, and add to its gradient a pull towards sparse activity."""
    def InstanceNorm(self, data: T | None = None, gamma: T | None = None, beta: T | None = None, *, eps: float = 0.001, **more: Unpack[Extras]) -> T:
        """Return `gamma * (data - mean) / sqrt(variance + eps) + beta` for each sample and channel."""
    def L2Normalization(self, data: T | None = None, eps: float = 1e-10, mode: Literal['channel', 'instance', 'spatial'] | str = 'instance', **more: Unpack[Extras]) -> T:
        """Return `data / sqrt(sum(data ** 2) + eps)`."""
    def LRN(self, data: T | None = None, alpha: float = 0.0001, beta: float = 0.75, knorm: float = 2, nsize: int = ..., **more: Unpack[Extras]) -> T:
        """Return `data / (knorm + alpha / nsize * sum(data ** 2)) ** beta`, summing over the `nsize` nearest channels."""
    def LayerNorm(self, data: T | None = None, gamma: T | None = None, beta: T | None = None, *, axis: int = -1, eps: float = 1e-05, output_mean_var: bool = False, **more: Unpack[Extras]) -> Any:
        """Return `gamma * (data - mean) / std + beta` along `axis`, where `std` is `sqrt(variance + eps)`."""
    def LeakyReLU(self, data: T | None = None, gamma: T | None = None, act_type: Literal['elu', 'gelu', 'leaky', 'prelu', 'rrelu', 'selu'] | str = 'leaky', slope: float = 0.25, lower_bound: float = 0.125, upper_bound: float = 0.334, **more: Unpack[Extras]) -> T:
        """Apply an activation that is not flat below zero."""
    def LinearRegressionOutput(self, data: T | None = None, label: T | None = None, grad_scale: float = 1, **more: Unpack[Extras]) -> T:
        """Return `data`. The gradient is that of `(data - label) ** 2 / 2`, averaged within each sample and times `grad_scale`."""
    def LogisticRegressionOutput(self, data: T | None = None, label: T | None = None, grad_scale: float = 1, **more: Unpack[Extras]) -> T:
        """Return the sigmoid of `data`. The gradient is that of the cross-entropy with `label`, averaged within each sample and times `grad_scale`."""
    def MAERegressionOutput(self, data: T | None = None, label: T | None = None, grad_scale: float = 1, **more: Unpack[Extras]) -> T:
        """Return `data`. The gradient is that of `|data - label|`, averaged within each sample and times `grad_scale`."""
    def MakeLoss(self, data: T | None = None, grad_scale: float = 1, valid_thresh: float = 0, normalization: Literal['batch', 'null', 'valid'] | str = 'null', **more: Unpack[Extras]) -> T:
        """Return `data`, and treat it as a loss: its gradient is `grad_scale`, whatever the output gradient."""
    def Pad(self, data: T | None = None, mode: Literal['constant', 'edge', 'reflect'] | str = ..., pad_width: Ints = ..., constant_value: float = 0, **more: Unpack[Extras]) -> T:
        """Surround the spatial axes with a constant, with copies of the edge, or with a mirror image."""
    def Pooling(self, data: T | None = None, kernel: Ints = (), pool_type: Literal['avg', 'lp', 'max', 'sum'] | str = 'max', global_pool: bool = False, cudnn_off: bool = False, pooling_convention: Literal['full', 'same', 'valid'] | str = 'valid', stride: Ints = (), pad: Ints = (), p_value: int | None = None, count_include_pad: bool | None = None, layout: Literal['NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'] | str | None = None, **more: Unpack[Extras]) -> T:
        """Reduce each window of `data` to its maximum, mean, sum or `sum(x ** p_value) ** (1 / p_value)`."""
    def Pooling_v1(self, data: T | None = None, kernel: Ints = (), pool_type: Literal['avg', 'max', 'sum'] | str = 'max', global_pool: bool = False, pooling_convention: Literal['full', 'valid'] | str = 'valid', stride: Ints = (), pad: Ints = (), **more: Unpack[Extras]) -> T:
        """The `Pooling` of old checkpoints. Its padding is zeros even in a maximum, and a mean divides by the kernel."""
    def RNN(self, data: T | None = None, parameters: T | None = None, state: T | None = None, state_cell: T | None = None, sequence_length: T | None = None, *, state_size: int = ..., num_layers: int = ..., bidirectional: bool = False, mode: Literal['gru', 'lstm', 'rnn_relu', 'rnn_tanh'] | str = ..., p: float = 0, state_outputs: bool = False, projection_size: int | None = None, lstm_state_clip_min: float | None = None, lstm_state_clip_max: float | None = None, lstm_state_clip_nan: bool = False, use_sequence_length: bool = False, **more: Unpack[Extras]) -> Any:
        """Run stacked recurrent layers over `data`, whose axes are time, the batch and the features."""
    def ROIPooling(self, data: T | None = None, rois: T | None = None, pooled_size: Ints = ..., spatial_scale: float = ..., **more: Unpack[Extras]) -> T:
        """Take the maximum of each bin of regions (image, x1, y1, x2, y2). Empty bins and absent images give zeros."""
    def Reshape(self, data: T | None = None, shape: Ints = (), reverse: bool = False, target_shape: Ints = (), keep_highest: bool = False, **more: Unpack[Extras]) -> T:
        """Give `data` a new shape, in which these codes may stand for sizes."""
    def SVMOutput(self, data: T | None = None, label: T | None = None, margin: float = 1, regularization_coefficient: float = 1, use_linear: bool = False, **more: Unpack[Extras]) -> T:
        """Return `data`. The gradient is that of a one-against-all hinge loss, which is squared unless `use_linear`."""
    def SequenceLast(self, data: T | None = None, sequence_length: T | None = None, use_sequence_length: bool = False, axis: int = 0, **more: Unpack[Extras]) -> T:
        """Return the last step of each sequence, or zeros for an empty one. As in `SequenceMask`, it may be cut short."""
    def SequenceMask(self, data: T | None = None, sequence_length: T | None = None, use_sequence_length: bool = False, value: float = 0, axis: int = 0, **more: Unpack[Extras]) -> T:
        """Set the steps beyond the end of each sequence to `value`."""
    def SequenceReverse(self, data: T | None = None, sequence_length: T | None = None, use_sequence_length: bool = False, axis: int = 0, **more: Unpack[Extras]) -> T:
        """Reverse each sequence, and leave its padding where it is."""
    def SliceChannel(self, data: T | None = None, num_outputs: int = ..., axis: int = 1, squeeze_axis: bool = False, **more: Unpack[Extras]) -> Any:
        """Split `data` into equal parts along `axis`. With `squeeze_axis`, parts of size 1 lose that axis."""
    def SoftmaxActivation(self, data: T | None = None, mode: Literal['channel', 'instance'] | str = 'instance', **more: Unpack[Extras]) -> T:
        """Return the softmax along the last axis, or in mode `channel` along axis 1."""
    def SoftmaxOutput(self, data: T | None = None, label: T | None = None, grad_scale: float = 1, ignore_label: float = -1, multi_output: bool = False, use_ignore: bool = False, preserve_shape: bool = False, normalization: Literal['batch', 'null', 'valid'] | str = 'null', out_grad: bool = False, smooth_alpha: float = 0, **more: Unpack[Extras]) -> T:
        """Return the softmax of `data`. The gradient is that of the cross-entropy with `label`, times `grad_scale`."""
    def SpatialTransformer(self, data: T | None = None, loc: T | None = None, target_shape: Ints = (0, 0), transform_type: Literal['affine'] | str = ..., sampler_type: Literal['bilinear'] | str = ..., cudnn_off: bool | None = None, **more: Unpack[Extras]) -> T:
        """Resample each image to `target_shape`, through the 2x3 affine matrix in its row of `loc`."""
    def SwapAxis(self, data: T | None = None, dim1: int = 0, dim2: int = 0, **more: Unpack[Extras]) -> T:
        """Exchange two axes."""
    def UpSampling(self, *data: T, scale: int = ..., num_filter: int = 0, sample_type: Literal['bilinear', 'nearest'] | str = ..., multi_input_mode: Literal['concat', 'sum'] | str = 'concat', workspace: int = 512, **more: Any) -> Any:
        """Enlarge images `scale` times."""
    def _contrib_AdaptiveAvgPooling2D(self, data: T | None = None, output_size: Ints = (), **more: Unpack[Extras]) -> T:
        """Average images over a grid of `output_size` windows that cover them evenly; by default, over one."""
    def _contrib_BatchNormWithReLU(self, data: T | None = None, gamma: T | None = None, beta: T | None = None, moving_mean: T | None = None, moving_var: T | None = None, *, eps: float = 0.001, momentum: float = 0.9, fix_gamma: bool = True, use_global_stats: bool = False, output_mean_var: bool = False, axis: int = 1, cudnn_off: bool = False, min_calib_range: float | None = None, max_calib_range: float | None = None, **more: Unpack[Extras]) -> Any:
        """`BatchNorm`, and then `relu`."""
    def _contrib_BilinearResize2D(self, data: T | None = None, like: T | None = None, height: int = 1, width: int = 1, scale_height: float | None = None, scale_width: float | None = None, mode: Literal['size', 'odd_scale', 'like', 'to_even_down', 'to_even_up', 'to_odd_down', 'to_odd_up'] | str = 'size', align_corners: bool = True, **more: Unpack[Extras]) -> T:
        """Resize images by bilinear interpolation."""
    def _contrib_DeformableConvolution(self, data: T | None = None, offset: T | None = None, weight: T | None = None, bias: T | None = None, *, kernel: Ints = ..., stride: Ints = (), dilate: Ints = (), pad: Ints = (), num_filter: int = ..., num_group: int = 1, num_deformable_group: int = 1, workspace: int = 1024, no_bias: bool = False, layout: Literal['NCHW', 'NHWC'] | str | None = None, **more: Unpack[Extras]) -> T:
        """Convolve, with each place of each window moved by a (y, x) in `offset`, for each deformable group of channels."""
    def _contrib_DeformablePSROIPooling(self, data: T | None = None, rois: T | None = None, trans: T | None = None, *, spatial_scale: float = ..., output_dim: int = ..., group_size: int = ..., pooled_size: int = ..., part_size: int = 0, sample_per_part: int = 1, trans_std: float = 0.0, no_trans: bool = False, **more: Unpack[Extras]) -> T:
        """Pool like `PSROIPooling`, from bilinear samples, with bins moved by `trans * trans_std` of the region's size."""
    def _contrib_ModulatedDeformableConvolution(self, data: T | None = None, offset: T | None = None, mask: T | None = None, weight: T | None = None, bias: T | None = None, *, kernel: Ints = ..., stride: Ints = (), dilate: Ints = (), pad: Ints = (), num_filter: int = ..., num_group: int = 1, num_deformable_group: int = 1, workspace: int = 1024, no_bias: bool = False, im2col_step: int = 64, layout: Literal['NCHW', 'NHWC'] | str | None = None, **more: Unpack[Extras]) -> T:
        """Convolve like `DeformableConvolution`, with each value that is read multiplied by its factor in `mask`."""
    def _contrib_MultiBoxDetection(self, cls_prob: T | None = None, loc_pred: T | None = None, anchor: T | None = None, *, clip: bool = True, threshold: float = 0.01, background_id: int = 0, nms_threshold: float = 0.5, force_suppress: bool = False, variances: Floats = (0.1, 0.1, 0.2, 0.2), nms_topk: int = -1, **more: Unpack[Extras]) -> T:
        """Return rows of (class, score, x1, y1, x2, y2), best first, for the anchors that score at least `threshold`."""
    def _contrib_MultiBoxPrior(self, data: T | None = None, sizes: Floats = (1.0,), ratios: Floats = (1.0,), clip: bool = False, steps: Floats = (-1.0, -1.0), offsets: Floats = (0.5, 0.5), **more: Unpack[Extras]) -> T:
        """Return anchors around each pixel of `data`, in an image that spans 0 to 1."""
    def _contrib_MultiBoxTarget(self, anchor: T | None = None, label: T | None = None, cls_pred: T | None = None, *, overlap_threshold: float = 0.5, ignore_label: float = -1.0, negative_mining_ratio: float = -1.0, negative_mining_thresh: float = 0.5, minimum_negative_samples: int = 0, variances: Floats = (0.1, 0.1, 0.2, 0.2), **more: Unpack[Extras]) -> Any:
        """Return each anchor's offsets to its object, a mask of those that have one, and its class; 0 is background."""
    def _contrib_MultiProposal(self, cls_prob: T | None = None, bbox_pred: T | None = None, im_info: T | None = None, *, rpn_pre_nms_top_n: int = 6000, rpn_post_nms_top_n: int = 300, threshold: float = 0.7, rpn_min_size: int = 16, scales: Floats = (4.0, 8.0, 16.0, 32.0), ratios: Floats = (0.5, 1.0, 2.0), feature_stride: int = 16, output_score: bool = False, iou_loss: bool = False, **more: Unpack[Extras]) -> Any:
        """Return `rpn_post_nms_top_n` regions (image, x1, y1, x2, y2) for each image, repeating them if too few survive."""
    def _contrib_PSROIPooling(self, data: T | None = None, rois: T | None = None, spatial_scale: float = ..., output_dim: int = ..., pooled_size: int = ..., group_size: int = 0, **more: Unpack[Extras]) -> T:
        """Average each bin of each region. Each of `group_size` by `group_size` blocks of bins has its own channels."""
    def _contrib_Proposal(self, cls_prob: T | None = None, bbox_pred: T | None = None, im_info: T | None = None, *, rpn_pre_nms_top_n: int = 6000, rpn_post_nms_top_n: int = 300, threshold: float = 0.7, rpn_min_size: int = 16, scales: Floats = (4.0, 8.0, 16.0, 32.0), ratios: Floats = (0.5, 1.0, 2.0), feature_stride: int = 16, output_score: bool = False, iou_loss: bool = False, **more: Unpack[Extras]) -> Any:
        """Return `rpn_post_nms_top_n` regions (image, x1, y1, x2, y2) for each image, repeating them if too few survive."""
    def _contrib_ROIAlign(self, data: T | None = None, rois: T | None = None, pooled_size: Ints = ..., spatial_scale: float = ..., sample_ratio: int = -1, position_sensitive: bool = False, aligned: bool = False, **more: Unpack[Extras]) -> T:
        """Average bilinear samples over each bin of regions (image, x1, y1, x2, y2). A negative image gives zeros."""
    def _contrib_RROIAlign(self, data: T | None = None, rois: T | None = None, pooled_size: Ints = ..., spatial_scale: float = ..., sampling_ratio: int = -1, **more: Unpack[Extras]) -> T:
        """Pool like `ROIAlign`, over turned regions (image, centre x, centre y, width, height, degrees)."""
    def _contrib_SparseEmbedding(self, data: T | None = None, weight: T | None = None, input_dim: int = ..., output_dim: int = ..., dtype: Any = ..., deterministic: bool = False, **more: Unpack[Extras]) -> T:
        """The older spelling of `Embedding` with `sparse_grad`. Its gradient is always deterministic."""
    def _contrib_SyncBatchNorm(self, data: T | None = None, gamma: T | None = None, beta: T | None = None, moving_mean: T | None = None, moving_var: T | None = None, *, eps: float = 0.001, momentum: float = 0.9, fix_gamma: bool = True, use_global_stats: bool = False, output_mean_var: bool = False, ndev: int = 1, key: str = ..., **more: Unpack[Extras]) -> Any:
        """`BatchNorm_v1` by the statistics of all the `ndev` devices whose calls share `key`."""
    def _contrib_allclose(self, a: T | None = None, b: T | None = None, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = True, **more: Unpack[Extras]) -> T:
        """Return 1 if `|a - b| <= atol + rtol * |b|` everywhere, and otherwise 0."""
    def _contrib_arange_like(self, data: T | None = None, start: float = 0, step: float = 1, repeat: int = 1, ctx: Any = None, axis: int | None = None, **more: Unpack[Extras]) -> T:
        """Count through the elements of `data`, or along one of its axes."""
    def _contrib_bipartite_matching(self, data: T | None = None, is_ascend: bool = False, threshold: float = ..., topk: int = -1, **more: Unpack[Extras]) -> Any:
        """Pair the rows and columns of each matrix greedily, while scores are above `threshold`, or below if `is_ascend`."""
    def _contrib_boolean_mask(self, data: T | None = None, index: T | None = None, axis: int = 0, **more: Unpack[Extras]) -> T:
        """Keep the slices of `data` along `axis` at which the vector `index` is not zero."""
    def _contrib_box_decode(self, data: T | None = None, anchors: T | None = None, std0: float = 1.0, std1: float = 1.0, std2: float = 1.0, std3: float = 1.0, clip: float = -1.0, format: Literal['corner', 'center'] | str = 'center', **more: Unpack[Extras]) -> T:
        """Return the corners of `anchors` moved by the offsets `data * std`. A positive `clip` bounds the log of growth."""
    def _contrib_box_encode(self, samples: T | None = None, matches: T | None = None, anchors: T | None = None, refs: T | None = None, means: T | None = None, stds: T | None = None, **more: Unpack[Extras]) -> Any:
        """Return the standardised offsets from anchors to the `refs` that they match, and a mask of positive samples."""
    def _contrib_box_iou(self, lhs: T | None = None, rhs: T | None = None, format: Literal['corner', 'center'] | str = 'corner', **more: Unpack[Extras]) -> T:
        """Return the intersection over union of every box of `lhs` with every box of `rhs`."""
    def _contrib_box_nms(self, data: T | None = None, overlap_thresh: float = 0.5, valid_thresh: float = 0.0, topk: int = -1, coord_start: int = 2, score_index: int = 1, id_index: int = -1, background_id: int = -1, force_suppress: bool = False, in_format: Literal['corner', 'center'] | str = 'corner', out_format: Literal['corner', 'center'] | str = 'corner', **more: Unpack[Extras]) -> T:
        """Sort each matrix's rows by score, drop each box that overlaps a better one, and fill up with rows of -1."""
    def _contrib_calibrate_entropy(self, hist: T | None = None, hist_edges: T | None = None, num_quantized_bins: int = 255, **more: Unpack[Extras]) -> Any:
        """Return the magnitude at which clipping and quantising lose least of a histogram that is centred on zero."""
    def _contrib_count_sketch(self, data: T | None = None, h: T | None = None, s: T | None = None, *, out_dim: int = ..., processing_batch_size: int = 32, **more: Unpack[Extras]) -> T:
        """Hash the last axis into `out_dim` sums: element `i` is multiplied by the sign `s[i]` and added to sum `h[i]`."""
    def _contrib_dequantize(self, data: T | None = None, min_range: T | None = None, max_range: T | None = None, *, out_type: Literal['float32'] | str = 'float32', **more: Unpack[Extras]) -> T:
        """Return the real numbers that quantised `data` stands for."""
    def _contrib_div_sqrt_dim(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Divide by the square root of the last axis's size."""
    def _contrib_fft(self, data: T | None = None, compute_size: int = 128, **more: Unpack[Extras]) -> T:
        """Return the Fourier transform of the last axis, with real and imaginary parts alternating."""
    def _contrib_getnnz(self, data: T | None = None, axis: int | None = None, **more: Unpack[Extras]) -> T:
        """Count the values that a csr matrix stores, in all or along `axis`. Any other matrix counts its non-zeros."""
    def _contrib_gradientmultiplier(self, data: T | None = None, scalar: float = 1, is_int: bool = True, **more: Unpack[Extras]) -> T:
        """Return `data`, and multiply the gradient that flows back by `scalar`. A negative one reverses it."""
    def _contrib_group_adagrad_update(self, weight: T | None = None, grad: T | None = None, history: T | None = None, *, lr: float = ..., rescale_grad: float = 1.0, clip_gradient: float = -1.0, epsilon: float = 1e-05, **more: Unpack[Extras]) -> T:
        """Take AdaGrad's step with one `history` for each row, which grows by the mean of that row's squares."""
    def _contrib_hawkesll(self, lda: T | None = None, alpha: T | None = None, beta: T | None = None, state: T | None = None, lags: T | None = None, marks: T | None = None, valid_length: T | None = None, max_time: T | None = None, **more: Unpack[Extras]) -> Any:
        """Return the log-likelihood of N sequences of events under K independent processes, and their last state."""
    def _contrib_ifft(self, data: T | None = None, compute_size: int = 128, **more: Unpack[Extras]) -> T:
        """Return the real part of the inverse transform. It is not normalised: `ifft(fft(x))` is `x` times its length."""
    def _contrib_index_array(self, data: T | None = None, axes: Ints | None = None, **more: Unpack[Extras]) -> T:
        """Return each element's own position along `axes`, or along all axes, on a new last axis."""
    def _contrib_index_copy(self, old_tensor: T | None = None, index_vector: T | None = None, new_tensor: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `old_tensor` with row `index_vector[i]` replaced by `new_tensor[i]`. The last of repeats stays."""
    def _contrib_interleaved_matmul_encdec_qk(self, queries: T | None = None, keys_values: T | None = None, heads: int = ..., **more: Unpack[Extras]) -> T:
        """Return the scaled scores of a decoder's attention to an encoder, as `(batch * heads, queries, keys)`."""
    def _contrib_interleaved_matmul_encdec_valatt(self, keys_values: T | None = None, attention: T | None = None, heads: int = ..., **more: Unpack[Extras]) -> T:
        """Weigh the values by `attention`, which is shaped like the scores. Return `(queries, batch, heads * size)`."""
    def _contrib_interleaved_matmul_selfatt_qk(self, queries_keys_values: T | None = None, heads: int = ..., **more: Unpack[Extras]) -> T:
        """Return the scaled scores of self-attention, as `(batch * heads, length, length)`."""
    def _contrib_interleaved_matmul_selfatt_valatt(self, queries_keys_values: T | None = None, attention: T | None = None, heads: int = ..., **more: Unpack[Extras]) -> T:
        """Weigh the values by `attention`, which is shaped like the scores. Return `(length, batch, heads * size)`."""
    def _contrib_mrcnn_mask_target(self, rois: T | None = None, gt_masks: T | None = None, matches: T | None = None, cls_targets: T | None = None, *, num_rois: int = ..., num_classes: int = ..., mask_size: Ints = ..., sample_ratio: int = 2, aligned: bool = False, **more: Unpack[Extras]) -> Any:
        """Return each region's matched mask, pooled as by `ROIAlign`, for every class; and ones for its own class."""
    def _contrib_quadratic(self, data: T | None = None, a: float = 0.0, b: float = 0.0, c: float = 0.0, **more: Unpack[Extras]) -> T:
        """Return `a * data ** 2 + b * data + c`."""
    def _contrib_quantize(self, data: T | None = None, min_range: T | None = None, max_range: T | None = None, *, out_type: Literal['int8', 'uint8'] | str = 'uint8', **more: Unpack[Extras]) -> Any:
        """Scale float32 `data` so that the larger magnitude of the range becomes 127 or 255, and round it."""
    def _contrib_quantize_asym(self, data: T | None = None, min_calib_range: float | None = None, max_calib_range: float | None = None, **more: Unpack[Extras]) -> Any:
        """Return `data * scale + shift` as uint8, then the scale and the shift, which take the range to 0 and 255."""
    def _contrib_quantize_v2(self, data: T | None = None, out_type: Literal['auto', 'int8', 'uint8'] | str = 'int8', min_calib_range: float | None = None, max_calib_range: float | None = None, **more: Unpack[Extras]) -> Any:
        """Quantise `data` to the calibrated range, or without one to its own. Return the integers and their range."""
    def _contrib_quantized_act(self, data: T | None = None, min_data: T | None = None, max_data: T | None = None, *, act_type: Literal['relu', 'sigmoid', 'softrelu', 'softsign', 'tanh'] | str = ..., **more: Unpack[Extras]) -> Any:
        """Apply a ReLU to quantised data. The dtype and the range stay."""
    def _contrib_quantized_batch_norm(self, data: T | None = None, gamma: T | None = None, beta: T | None = None, moving_mean: T | None = None, moving_var: T | None = None, min_data: T | None = None, max_data: T | None = None, *, eps: float = 0.001, momentum: float = 0.9, fix_gamma: bool = True, use_global_stats: bool = False, output_mean_var: bool = False, axis: int = 1, cudnn_off: bool = False, min_calib_range: float | None = None, max_calib_range: float | None = None, **more: Unpack[Extras]) -> Any:
        """Normalise quantised data by the moving statistics. The output is int8, in the calibrated range."""
    def _contrib_quantized_concat(self, *data: T, num_args: int | None = None, dim: int = 1, **more: Any) -> Any:
        """Join quantised arrays in a range that holds all of theirs. The output is int8 if any of them is."""
    def _contrib_quantized_conv(self, data: T | None = None, weight: T | None = None, bias: T | None = None, min_data: T | None = None, max_data: T | None = None, min_weight: T | None = None, max_weight: T | None = None, min_bias: T | None = None, max_bias: T | None = None, *, kernel: Ints = ..., stride: Ints = (), dilate: Ints = (), pad: Ints = (), num_filter: int = ..., num_group: int = 1, workspace: int = 1024, no_bias: bool = False, cudnn_tune: Literal['fastest', 'limited_workspace', 'off'] | str | None = None, cudnn_off: bool = False, layout: Literal['NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'] | str | None = None, **more: Unpack[Extras]) -> Any:
        """Convolve 8-bit data with an int8 weight, and add an int8 bias. Return the int32 sums and their range."""
    def _contrib_quantized_elemwise_add(self, lhs: T | None = None, rhs: T | None = None, lhs_min: T | None = None, lhs_max: T | None = None, rhs_min: T | None = None, rhs_max: T | None = None, *, min_calib_range: float | None = None, max_calib_range: float | None = None, **more: Unpack[Extras]) -> Any:
        """Add quantised arrays. The sum is int32, or in a calibrated range int8, or uint8 if both arrays are."""
    def _contrib_quantized_elemwise_mul(self, lhs: T | None = None, rhs: T | None = None, lhs_min: T | None = None, lhs_max: T | None = None, rhs_min: T | None = None, rhs_max: T | None = None, *, min_calib_range: float | None = None, max_calib_range: float | None = None, enable_float_output: bool = False, **more: Unpack[Extras]) -> Any:
        """Multiply quantised arrays. The product is int32, or float32 on request, or truncated to a calibrated int8."""
    def _contrib_quantized_embedding(self, data: T | None = None, weight: T | None = None, min_weight: T | None = None, max_weight: T | None = None, *, input_dim: int = ..., output_dim: int = ..., dtype: Any = ..., sparse_grad: bool = False, **more: Unpack[Extras]) -> Any:
        """Look up a row of an int8 `weight` for each index in `data`. The range is the weight's."""
    def _contrib_quantized_flatten(self, data: T | None = None, min_data: T | None = None, max_data: T | None = None, **more: Unpack[Extras]) -> Any:
        """Join all axes of quantised data but the first. The range stays."""
    def _contrib_quantized_fully_connected(self, data: T | None = None, weight: T | None = None, bias: T | None = None, min_data: T | None = None, max_data: T | None = None, min_weight: T | None = None, max_weight: T | None = None, min_bias: T | None = None, max_bias: T | None = None, *, num_hidden: int = ..., no_bias: bool = False, flatten: bool = True, **more: Unpack[Extras]) -> Any:
        """Multiply 8-bit data by an int8 weight, and add an int8 bias. Return the int32 sums and their range."""
    def _contrib_quantized_pooling(self, data: T | None = None, min_data: T | None = None, max_data: T | None = None, *, kernel: Ints = (), pool_type: Literal['avg', 'lp', 'max', 'sum'] | str = 'max', global_pool: bool = False, cudnn_off: bool = False, pooling_convention: Literal['full', 'same', 'valid'] | str = 'valid', stride: Ints = (), pad: Ints = (), p_value: int | None = None, count_include_pad: bool | None = None, layout: Literal['NCW', 'NCHW', 'NCDHW', 'NWC', 'NHWC', 'NDHWC'] | str | None = None, **more: Unpack[Extras]) -> Any:
        """Take the maximum or the rounded mean of each window of quantised data, as `Pooling` does. The range stays."""
    def _contrib_quantized_rnn(self, data: T | None = None, parameters: T | None = None, state: T | None = None, state_cell: T | None = None, data_scale: T | None = None, data_shift: T | None = None, *, state_size: int = ..., num_layers: int = ..., bidirectional: bool = False, mode: Literal['lstm'] | str = ..., p: float = 0, state_outputs: bool = False, projection_size: int | None = None, lstm_state_clip_min: float | None = None, lstm_state_clip_max: float | None = None, lstm_state_clip_nan: bool = False, use_sequence_length: bool = False, quantized: bool = True, **more: Unpack[Extras]) -> Any:
        """Run `RNN`'s LSTM for inference, on uint8 data that is `real * data_scale + data_shift`. The outputs are float32."""
    def _contrib_requantize(self, data: T | None = None, min_range: T | None = None, max_range: T | None = None, *, out_type: Literal['auto', 'int8', 'uint8'] | str = 'int8', min_calib_range: float | None = None, max_calib_range: float | None = None, **more: Unpack[Extras]) -> Any:
        """Quantise int32 `data` to 8 bits, in the calibrated range or else in the one that its values span."""
    def _contrib_round_ste(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the nearest integer, with halves going away from zero, for each element. The gradient passes straight through."""
    def _contrib_sign_ste(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return -1, 0 or 1, for each element. The gradient passes straight through."""
    def _copy(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return a copy of `data`."""
    def _image_adjust_lighting(self, data: T | None = None, alpha: Floats = ..., **more: Unpack[Extras]) -> T:
        """Add so much of each principal component of ImageNet's colours, as AlexNet did."""
    def _image_crop(self, data: T | None = None, x: int = ..., y: int = ..., width: int = ..., height: int = ..., **more: Unpack[Extras]) -> T:
        """Cut out the rectangle whose top left corner is at (`x`, `y`), from an image or a batch of them."""
    def _image_flip_left_right(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Swap an image's left and right."""
    def _image_flip_top_bottom(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Swap an image's top and bottom."""
    def _image_normalize(self, data: T | None = None, mean: Floats = (0.0,), std: Floats = (1.0,), **more: Unpack[Extras]) -> T:
        """Return `(data - mean) / std` for (channels, height, width) images, with one value or one for each channel."""
    def _image_random_brightness(self, data: T | None = None, min_factor: float = ..., max_factor: float = ..., **more: Unpack[Extras]) -> T:
        """Multiply an image by a random factor."""
    def _image_random_color_jitter(self, data: T | None = None, brightness: float = ..., contrast: float = ..., saturation: float = ..., hue: float = ..., **more: Unpack[Extras]) -> T:
        """In random order, scale brightness, contrast and saturation by 1 give or take so much, and turn the hue."""
    def _image_random_contrast(self, data: T | None = None, min_factor: float = ..., max_factor: float = ..., **more: Unpack[Extras]) -> T:
        """Scale each pixel's distance from the mean grey by a random factor."""
    def _image_random_flip_left_right(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Swap an image's left and right, half of the time."""
    def _image_random_flip_top_bottom(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Swap an image's top and bottom, half of the time."""
    def _image_random_hue(self, data: T | None = None, min_factor: float = ..., max_factor: float = ..., **more: Unpack[Extras]) -> T:
        """Turn an image's hue by a random share of the full circle."""
    def _image_random_lighting(self, data: T | None = None, alpha_std: float = 0.05, **more: Unpack[Extras]) -> T:
        """Apply `adjust_lighting` with normally distributed `alpha`."""
    def _image_random_saturation(self, data: T | None = None, min_factor: float = ..., max_factor: float = ..., **more: Unpack[Extras]) -> T:
        """Scale each pixel's distance from its own grey by a random factor."""
    def _image_resize(self, data: T | None = None, size: Ints = (), keep_ratio: bool = False, interp: int = 1, **more: Unpack[Extras]) -> T:
        """Resize an image, or a batch of them, to `size`, which is (width, height) or one number for both."""
    def _image_to_tensor(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Turn (height, width, channels) images from 0 to 255 into float32 (channels, height, width) from 0 to 1."""
    def _linalg_det(self, A: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the determinant of each square matrix."""
    def _linalg_extractdiag(self, A: T | None = None, offset: int = 0, **more: Unpack[Extras]) -> T:
        """Return a diagonal of each square matrix: above the main one if `offset` is positive."""
    def _linalg_extracttrian(self, A: T | None = None, offset: int = 0, lower: bool = True, **more: Unpack[Extras]) -> T:
        """Pack a triangle of each square matrix into a vector: a lower one by rows, an upper one by columns."""
    def _linalg_gelqf(self, A: T | None = None, **more: Unpack[Extras]) -> Any:
        """Return `Q` with orthonormal rows and a lower triangular `L` such that `A = L @ Q`. The signs are LAPACK's."""
    def _linalg_gemm(self, A: T | None = None, B: T | None = None, C: T | None = None, *, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0, beta: float = 1.0, axis: int = -2, **more: Unpack[Extras]) -> T:
        """Return `gemm2(A, B) + beta * C`. If `beta` is zero, `C` is not read."""
    def _linalg_gemm2(self, A: T | None = None, B: T | None = None, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0, axis: int = -2, **more: Unpack[Extras]) -> T:
        """Return `alpha * A @ B`, with either factor transposed. Rows lie along `axis`, and columns along the last."""
    def _linalg_inverse(self, A: T | None = None, **more: Unpack[Extras]) -> T:
        """Invert each square matrix."""
    def _linalg_makediag(self, A: T | None = None, offset: int = 0, **more: Unpack[Extras]) -> T:
        """Return square matrices with the vectors of `A` on diagonal `offset`, and zeros elsewhere."""
    def _linalg_maketrian(self, A: T | None = None, offset: int = 0, lower: bool = True, **more: Unpack[Extras]) -> T:
        """Unpack what `extracttrian` gives into square matrices, with zeros elsewhere."""
    def _linalg_potrf(self, A: T | None = None, lower: bool = True, **more: Unpack[Extras]) -> T:
        """Return the Cholesky factor of a positive definite `A`: `L` with `A = L @ L.T`, or `L.T` unless `lower`."""
    def _linalg_potri(self, A: T | None = None, lower: bool = True, **more: Unpack[Extras]) -> T:
        """Return the inverse of the matrix whose Cholesky factor, as `potrf` gives it, is `A`."""
    def _linalg_slogdet(self, A: T | None = None, **more: Unpack[Extras]) -> Any:
        """Return the sign of each determinant and the logarithm of its magnitude: 0 and -inf for a singular matrix."""
    def _linalg_sumlogdiag(self, A: T | None = None, **more: Unpack[Extras]) -> T:
        """Sum the logarithms of the diagonal of each square matrix."""
    def _linalg_syevd(self, A: T | None = None, **more: Unpack[Extras]) -> Any:
        """Return the eigenvectors of a symmetric `A` as the rows of `U`, and its eigenvalues in ascending order."""
    def _linalg_syrk(self, A: T | None = None, transpose: bool = False, alpha: float = 1.0, **more: Unpack[Extras]) -> T:
        """Return `alpha * A @ A.T`, or `alpha * A.T @ A` with `transpose`. The result is exactly symmetric."""
    def _linalg_trmm(self, A: T | None = None, B: T | None = None, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0, **more: Unpack[Extras]) -> T:
        """Return `alpha * A @ B`, or `alpha * B @ A` with `rightside`, for a triangular `A` that may be transposed."""
    def _linalg_trsm(self, A: T | None = None, B: T | None = None, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0, **more: Unpack[Extras]) -> T:
        """Solve `A @ X = alpha * B`, or `X @ A = alpha * B` with `rightside`; `A` is triangular and may be transposed."""
    def _np_cumsum(self, a: T | None = None, axis: int | None = None, dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Return the running sum along `axis`, or along the flattened array."""
    def _npx_constraint_check(self, input: T | None = None, msg: str = 'Constraint violated.', **more: Unpack[Extras]) -> T:
        """Return `True` if every element is true, and otherwise raise a `ValueError` that says `msg`."""
    def _npx_nonzero(self, x: T | None = None, **more: Unpack[Extras]) -> T:
        """Return a row for each element that is not zero, which holds its position."""
    def _npx_relu(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `max(data, 0)`. NaN stays NaN."""
    def _npx_reshape(self, a: T | None = None, newshape: Ints = ..., reverse: bool = False, order: Literal['C'] | str = 'C', **more: Unpack[Extras]) -> T:
        """Give `a` a new shape, in which these codes may stand for sizes."""
    def _npx_sigmoid(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return 1 / (1 + exp(-x)), for each element."""
    def _random_exponential(self, lam: float = 1.0, shape: Any = None, ctx: Any = None, dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw from an exponential distribution with rate `lam`."""
    def _random_exponential_like(self, data: T | None = None, lam: float = 1.0, **more: Unpack[Extras]) -> T:
        """Draw from an exponential distribution with rate `lam`. The result has the shape and dtype of `data`."""
    def _random_gamma(self, alpha: float = 1.0, beta: float = 1.0, shape: Any = None, ctx: Any = None, dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw from a gamma distribution with shape `alpha` and scale `beta`."""
    def _random_gamma_like(self, data: T | None = None, alpha: float = 1.0, beta: float = 1.0, **more: Unpack[Extras]) -> T:
        """Draw from a gamma distribution with shape `alpha` and scale `beta`. The result has the shape and dtype of `data`."""
    def _random_generalized_negative_binomial(self, mu: float = 1.0, alpha: float = 1.0, shape: Any = None, ctx: Any = None, dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw counts with mean `mu` and variance `mu + alpha * mu ** 2`."""
    def _random_generalized_negative_binomial_like(self, data: T | None = None, mu: float = 1.0, alpha: float = 1.0, **more: Unpack[Extras]) -> T:
        """Draw counts with mean `mu` and variance `mu + alpha * mu ** 2`. The result has the shape and dtype of `data`."""
    def _random_negative_binomial(self, k: int = 1, p: float = 1.0, shape: Any = None, ctx: Any = None, dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw the number of failures before `k` successes, each of which has probability `p`."""
    def _random_negative_binomial_like(self, data: T | None = None, k: int = 1, p: float = 1.0, **more: Unpack[Extras]) -> T:
        """Draw the number of failures before `k` successes, each of which has probability `p`. The result has the shape and dtype of `data`."""
    def _random_normal(self, loc: float = 0.0, scale: float = 1.0, shape: Any = None, ctx: Any = None, dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw from a normal distribution, given its mean and standard deviation."""
    def _random_normal_like(self, data: T | None = None, loc: float = 0.0, scale: float = 1.0, **more: Unpack[Extras]) -> T:
        """Draw from a normal distribution, given its mean and standard deviation. The result has the shape and dtype of `data`."""
    def _random_pdf_dirichlet(self, sample: T | None = None, alpha: T | None = None, is_log: bool = False, **more: Unpack[Extras]) -> T:
        """Return the density of the Dirichlet distribution with concentrations `alpha`, along the last axis."""
    def _random_pdf_exponential(self, sample: T | None = None, lam: T | None = None, is_log: bool = False, **more: Unpack[Extras]) -> T:
        """Return the density of the exponential distribution with rate `lam`."""
    def _random_pdf_gamma(self, sample: T | None = None, alpha: T | None = None, beta: T | None = None, *, is_log: bool = False, **more: Unpack[Extras]) -> T:
        """Return the density of the gamma distribution with shape `alpha` and rate `beta`. The samplers take a scale."""
    def _random_pdf_generalized_negative_binomial(self, sample: T | None = None, mu: T | None = None, alpha: T | None = None, *, is_log: bool = False, **more: Unpack[Extras]) -> T:
        """Return the probability of each count under the distribution with mean `mu` and dispersion `alpha`."""
    def _random_pdf_negative_binomial(self, sample: T | None = None, k: T | None = None, p: T | None = None, *, is_log: bool = False, **more: Unpack[Extras]) -> T:
        """Return the probability of each number of failures before `k` successes, each of probability `p`."""
    def _random_pdf_normal(self, sample: T | None = None, mu: T | None = None, sigma: T | None = None, *, is_log: bool = False, **more: Unpack[Extras]) -> T:
        """Return the density of the normal distribution with mean `mu` and standard deviation `sigma`."""
    def _random_pdf_poisson(self, sample: T | None = None, lam: T | None = None, is_log: bool = False, **more: Unpack[Extras]) -> T:
        """Return the probability of each count under the Poisson distribution with rate `lam`."""
    def _random_pdf_uniform(self, sample: T | None = None, low: T | None = None, high: T | None = None, *, is_log: bool = False, **more: Unpack[Extras]) -> T:
        """Return the density of the uniform distribution from `low` to `high`."""
    def _random_poisson(self, lam: float = 1.0, shape: Any = None, ctx: Any = None, dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw counts from a Poisson distribution with rate `lam`."""
    def _random_poisson_like(self, data: T | None = None, lam: float = 1.0, **more: Unpack[Extras]) -> T:
        """Draw counts from a Poisson distribution with rate `lam`. The result has the shape and dtype of `data`."""
    def _random_randint(self, low: int = ..., high: int = ..., shape: Ints | None = None, ctx: Any = None, dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw integers uniformly from `low` to `high - 1`."""
    def _random_uniform(self, low: float = 0.0, high: float = 1.0, shape: Any = None, ctx: Any = None, dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw uniformly from `low` to just below `high`."""
    def _random_uniform_like(self, data: T | None = None, low: float = 0.0, high: float = 1.0, **more: Unpack[Extras]) -> T:
        """Draw uniformly from `low` to just below `high`. The result has the shape and dtype of `data`."""
    def _ravel_multi_index(self, data: T | None = None, shape: Ints = (), **more: Unpack[Extras]) -> T:
        """Turn each column of `data`, a position in an array of `shape`, into a position in the flattened array."""
    def _sample_exponential(self, lam: T | None = None, shape: Ints = (), dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw from an exponential distribution with rate `lam`. Each element of `lam` has a distribution of its own, and gets `shape` draws from it."""
    def _sample_gamma(self, alpha: T | None = None, beta: T | None = None, shape: Ints = (), dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw from a gamma distribution with shape `alpha` and scale `beta`. Each element of `alpha` has a distribution of its own, and gets `shape` draws from it."""
    def _sample_generalized_negative_binomial(self, mu: T | None = None, alpha: T | None = None, shape: Ints = (), dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw counts with mean `mu` and variance `mu + alpha * mu ** 2`. Each element of `mu` has a distribution of its own, and gets `shape` draws from it."""
    def _sample_multinomial(self, data: T | None = None, shape: Ints = (), get_prob: bool = False, dtype: Any = ..., **more: Unpack[Extras]) -> Any:
        """Draw `shape` indices from each distribution along the last axis of `data`."""
    def _sample_negative_binomial(self, k: T | None = None, p: T | None = None, shape: Ints = (), dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw the number of failures before `k` successes, each of which has probability `p`. Each element of `k` has a distribution of its own, and gets `shape` draws from it."""
    def _sample_normal(self, mu: T | None = None, sigma: T | None = None, shape: Ints = (), dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw from a normal distribution, given its mean and standard deviation. Each element of `mu` has a distribution of its own, and gets `shape` draws from it."""
    def _sample_poisson(self, lam: T | None = None, shape: Ints = (), dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw counts from a Poisson distribution with rate `lam`. Each element of `lam` has a distribution of its own, and gets `shape` draws from it."""
    def _sample_uniform(self, low: T | None = None, high: T | None = None, shape: Ints = (), dtype: Any = None, **more: Unpack[Extras]) -> T:
        """Draw uniformly from `low` to just below `high`. Each element of `low` has a distribution of its own, and gets `shape` draws from it."""
    def _shuffle(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Put the slices along the first axis in a random order."""
    def _sparse_adagrad_update(self, weight: T | None = None, grad: T | None = None, history: T | None = None, *, lr: float = ..., epsilon: float = 1e-07, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, **more: Unpack[Extras]) -> T:
        """Add the gradient's square to `history`, and return `weight - lr * grad / sqrt(history + epsilon)`."""
    def _sparse_retain(self, data: T | None = None, indices: T | None = None, **more: Unpack[Extras]) -> T:
        """Keep the rows at `indices`, and make the others zero."""
    def _unravel_index(self, data: T | None = None, shape: Ints = (), **more: Unpack[Extras]) -> T:
        """Turn positions in a flattened array into columns that are positions in an array of `shape`."""
    def abs(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the absolute value, for each element."""
    def adam_update(self, weight: T | None = None, grad: T | None = None, mean: T | None = None, var: T | None = None, *, lr: float = ..., beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, lazy_update: bool = True, **more: Unpack[Extras]) -> T:
        """Update Adam's moments and return `weight - lr * mean / (sqrt(var) + epsilon)`. The caller corrects for bias."""
    def add_n(self, *args: T, **more: Any) -> T:
        """Return the sum of any number of arrays of one shape."""
    def all_finite(self, data: T | None = None, init_output: bool = True, **more: Unpack[Extras]) -> T:
        """Do `multi_all_finite` on one array."""
    def amp_cast(self, data: T | None = None, dtype: Any = ..., **more: Unpack[Extras]) -> T:
        """Convert float32 or half-precision `data` to another dtype, and leave float64 and integers as they are."""
    def amp_multicast(self, *data: T, num_outputs: int = ..., cast_narrow: bool = False, **more: Any) -> Any:
        """Convert floating-point arrays to the widest dtype among them, or to the narrowest."""
    def arccos(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the inverse cosine, for each element."""
    def arccosh(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the inverse hyperbolic cosine, for each element."""
    def arcsin(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the inverse sine, for each element."""
    def arcsinh(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the inverse hyperbolic sine, for each element."""
    def arctan(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the inverse tangent, for each element."""
    def arctanh(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the inverse hyperbolic tangent, for each element."""
    def argmax(self, data: T | None = None, axis: int | None = None, keepdims: bool = False, **more: Unpack[Extras]) -> T:
        """Return the position of the first largest element along `axis`, in the dtype of `data`."""
    def argmax_channel(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the position of the first largest element along axis 1."""
    def argmin(self, data: T | None = None, axis: int | None = None, keepdims: bool = False, **more: Unpack[Extras]) -> T:
        """Return the position of the first smallest element along `axis`, in the dtype of `data`."""
    def argsort(self, data: T | None = None, axis: int | None = -1, is_ascend: bool = True, dtype: Any = ..., **more: Unpack[Extras]) -> T:
        """Return the positions that would sort `data` along `axis`, or sort the flattened array."""
    def batch_dot(self, lhs: T | None = None, rhs: T | None = None, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | str | None = None, **more: Unpack[Extras]) -> T:
        """Multiply the matrices in the last two axes, for each position in the others."""
    def batch_take(self, a: T | None = None, indices: T | None = None, **more: Unpack[Extras]) -> T:
        """Pick one element from each row of a matrix. Indices are clipped."""
    def broadcast_add(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs + rhs`."""
    def broadcast_axis(self, data: T | None = None, axis: Ints = (), size: Ints = (), **more: Unpack[Extras]) -> T:
        """Repeat some axes of size 1, each to its `size`."""
    def broadcast_div(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs / rhs`."""
    def broadcast_equal(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs == rhs`."""
    def broadcast_greater(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs > rhs`."""
    def broadcast_greater_equal(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs >= rhs`."""
    def broadcast_hypot(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `hypot(lhs, rhs)`."""
    def broadcast_lesser(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs < rhs`."""
    def broadcast_lesser_equal(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs <= rhs`."""
    def broadcast_like(self, lhs: T | None = None, rhs: T | None = None, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None, **more: Unpack[Extras]) -> T:
        """Broadcast `lhs` to the shape of `rhs`; or, if both are given, only `lhs_axes` to the sizes of `rhs_axes`."""
    def broadcast_logical_and(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs and rhs`."""
    def broadcast_logical_or(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs or rhs`."""
    def broadcast_logical_xor(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs xor rhs`."""
    def broadcast_maximum(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `max(lhs, rhs)`."""
    def broadcast_minimum(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `min(lhs, rhs)`."""
    def broadcast_mod(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs % rhs`."""
    def broadcast_mul(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs * rhs`."""
    def broadcast_not_equal(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs != rhs`."""
    def broadcast_power(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs ** rhs`."""
    def broadcast_sub(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs - rhs`."""
    def broadcast_to(self, data: T | None = None, shape: Ints = (), **more: Unpack[Extras]) -> T:
        """Repeat the axes of size 1 to fill `shape`, in which 0 keeps a size as it is."""
    def cast_storage(self, data: T | None = None, stype: Literal['default', 'row_sparse', 'csr'] | str = ..., **more: Unpack[Extras]) -> T:
        """Return the same elements in another storage type."""
    def cbrt(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the cube root, for each element."""
    def ceil(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the nearest integer that is not smaller, for each element."""
    def clip(self, data: T | None = None, a_min: float = ..., a_max: float = ..., **more: Unpack[Extras]) -> T:
        """Limit the elements to the range from `a_min` to `a_max`."""
    def col2im(self, data: T | None = None, output_size: Ints = ..., kernel: Ints = ..., stride: Ints = (), dilate: Ints = (), pad: Ints = (), **more: Unpack[Extras]) -> T:
        """Add each column to its window's place in images of `output_size`. This is the transpose of `im2col`."""
    def cos(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the cosine, for each element."""
    def cosh(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the hyperbolic cosine, for each element."""
    def degrees(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return radians as degrees, for each element."""
    def depth_to_space(self, data: T | None = None, block_size: int = ..., **more: Unpack[Extras]) -> T:
        """Spread the channels of each NCHW pixel over a square block of pixels, in ONNX's DCR order."""
    def diag(self, data: T | None = None, k: int = 0, axis1: int = 0, axis2: int = 1, **more: Unpack[Extras]) -> T:
        """Make a matrix with a vector on diagonal `k`, or move that diagonal of two axes to a new last axis."""
    def dot(self, lhs: T | None = None, rhs: T | None = None, transpose_a: bool = False, transpose_b: bool = False, forward_stype: Literal['default', 'row_sparse', 'csr'] | str | None = None, **more: Unpack[Extras]) -> T:
        """Sum products over the last axis of `lhs` and the first of `rhs`. A transpose uses the other end."""
    def elemwise_add(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs + rhs`."""
    def elemwise_div(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs / rhs`."""
    def elemwise_mul(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs * rhs`."""
    def elemwise_sub(self, lhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `lhs - rhs`."""
    def erf(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the error function, for each element."""
    def erfinv(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the inverse error function, for each element."""
    def exp(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the exponential, for each element."""
    def expand_dims(self, data: T | None = None, axis: int = ..., **more: Unpack[Extras]) -> T:
        """Insert an axis of size 1."""
    def expm1(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return exp(x) - 1, accurately near zero, for each element."""
    def fill_element_0index(self, lhs: T | None = None, mhs: T | None = None, rhs: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the matrix `lhs` with `mhs[i]` at `[i, rhs[i]]`, for each row `i`."""
    def fix(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the nearest integer towards zero, for each element."""
    def floor(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the nearest integer that is not larger, for each element."""
    def ftml_update(self, weight: T | None = None, grad: T | None = None, d: T | None = None, v: T | None = None, z: T | None = None, *, lr: float = ..., beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-08, t: int = ..., wd: float = 0.0, rescale_grad: float = 1.0, clip_grad: float = -1.0, **more: Unpack[Extras]) -> T:
        """Update the sums of Follow the Moving Leader, for step `t`, and return the weight `-z / d` that they imply."""
    def ftrl_update(self, weight: T | None = None, grad: T | None = None, z: T | None = None, n: T | None = None, *, lr: float = ..., lamda1: float = 0.01, beta: float = 1.0, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, **more: Unpack[Extras]) -> T:
        """Update the sums of FTRL-Proximal, and return the weight that they imply. It is zero where `|z| <= lamda1`."""
    def gamma(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the gamma function, for each element."""
    def gammaln(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the logarithm of the gamma function's absolute value, for each element."""
    def gather_nd(self, data: T | None = None, indices: T | None = None, **more: Unpack[Extras]) -> T:
        """Pick the slices of `data` that the columns of `indices` address."""
    def hard_sigmoid(self, data: T | None = None, alpha: float = 0.2, beta: float = 0.5, **more: Unpack[Extras]) -> T:
        """Return `alpha * data + beta`, limited to the range from 0 to 1."""
    def im2col(self, data: T | None = None, kernel: Ints = ..., stride: Ints = (), dilate: Ints = (), pad: Ints = (), **more: Unpack[Extras]) -> T:
        """Copy what each place of a convolution's window covers into a column."""
    def khatri_rao(self, *args: T, **more: Any) -> T:
        """Return the matrix whose column `j` is the Kronecker product of the columns `j` of all the inputs."""
    def lamb_update_phase1(self, weight: T | None = None, grad: T | None = None, mean: T | None = None, var: T | None = None, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-06, t: int = ..., bias_correction: bool = True, wd: float = ..., rescale_grad: float = 1.0, clip_gradient: float = -1.0, **more: Unpack[Extras]) -> T:
        """Update Adam's moments, for step `t`, and return the direction `mean / (sqrt(var) + epsilon) + wd * weight`."""
    def lamb_update_phase2(self, weight: T | None = None, g: T | None = None, r1: T | None = None, r2: T | None = None, *, lr: float = ..., lower_bound: float = -1.0, upper_bound: float = -1.0, **more: Unpack[Extras]) -> T:
        """Return `weight - lr * r1 / r2 * g`, for the norms `r1` of the weight, within bounds, and `r2` of `g`."""
    def log(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the natural logarithm, for each element."""
    def log10(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the base-10 logarithm, for each element."""
    def log1p(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return log(1 + x), accurately near zero, for each element."""
    def log2(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the base-2 logarithm, for each element."""
    def log_softmax(self, data: T | None = None, axis: int = -1, temperature: float | None = None, dtype: Any = None, use_length: bool | None = False, **more: Unpack[Extras]) -> T:
        """Return the logarithm of the softmax, which stays finite where the softmax itself rounds to zero."""
    def logical_not(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return 1 for zero and 0 otherwise, for each element."""
    def make_loss(self, data: T | None = None, **more: Unpack[Extras]) -> Any:
        """Return `data`, and treat it as a loss: its gradient is one, whatever the output gradient."""
    def max(self, data: T | None = None, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> T:
        """Return the largest element over `axis`, or with `exclude` over the other axes."""
    def mean(self, data: T | None = None, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> T:
        """Return the mean over `axis`, or with `exclude` over the other axes."""
    def min(self, data: T | None = None, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> T:
        """Return the smallest element over `axis`, or with `exclude` over the other axes."""
    def moments(self, data: T | None = None, axes: Ints | None = None, keepdims: bool = False, **more: Unpack[Extras]) -> Any:
        """Return the mean and the biased variance over `axes`."""
    def mp_lamb_update_phase1(self, weight: T | None = None, grad: T | None = None, mean: T | None = None, var: T | None = None, weight32: T | None = None, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-06, t: int = ..., bias_correction: bool = True, wd: float = ..., rescale_grad: float = 1.0, clip_gradient: float = -1.0, **more: Unpack[Extras]) -> T:
        """Apply `lamb_update_phase1` to a float32 copy of the weight."""
    def mp_lamb_update_phase2(self, weight: T | None = None, g: T | None = None, r1: T | None = None, r2: T | None = None, weight32: T | None = None, *, lr: float = ..., lower_bound: float = -1.0, upper_bound: float = -1.0, **more: Unpack[Extras]) -> T:
        """Apply `lamb_update_phase2` to a float32 copy of the weight."""
    def mp_nag_mom_update(self, weight: T | None = None, grad: T | None = None, mom: T | None = None, weight32: T | None = None, *, lr: float = ..., momentum: float = 0.0, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, **more: Unpack[Extras]) -> T:
        """Apply `nag_mom_update` to a float32 copy of the weight."""
    def mp_sgd_mom_update(self, weight: T | None = None, grad: T | None = None, mom: T | None = None, weight32: T | None = None, *, lr: float = ..., momentum: float = 0.0, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, lazy_update: bool = True, **more: Unpack[Extras]) -> T:
        """Apply `sgd_mom_update` to a float32 copy of the weight."""
    def mp_sgd_update(self, weight: T | None = None, grad: T | None = None, weight32: T | None = None, *, lr: float = ..., wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, lazy_update: bool = True, **more: Unpack[Extras]) -> T:
        """Apply `sgd_update` to a float32 copy of the weight."""
    def multi_all_finite(self, *data: T, init_output: bool = True, **more: Any) -> T:
        """Return 1 if no array holds an infinity or a NaN, and otherwise 0. Without `init_output`, a 0 in `out` stays."""
    def multi_lars(self, lrs: T | None = None, weights_sum_sq: T | None = None, grads_sum_sq: T | None = None, wds: T | None = None, *, eta: float = ..., eps: float = ..., rescale_grad: float = 1.0, **more: Unpack[Extras]) -> T:
        """Multiply each rate by `eta * |weight| / (|grad| + wd * |weight| + eps)`, unless either norm is 0."""
    def multi_mp_sgd_mom_update(self, *data: T, lrs: Floats = ..., wds: Floats = ..., momentum: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1, **more: Any) -> Any:
        """Apply `mp_sgd_mom_update` to many weights, each followed by its gradient and state."""
    def multi_mp_sgd_update(self, *data: T, lrs: Floats = ..., wds: Floats = ..., rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1, **more: Any) -> Any:
        """Apply `mp_sgd_update` to many weights, each followed by its gradient and state."""
    def multi_sgd_mom_update(self, *data: T, lrs: Floats = ..., wds: Floats = ..., momentum: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1, **more: Any) -> Any:
        """Apply `sgd_mom_update` to many weights, each followed by its gradient and state."""
    def multi_sgd_update(self, *data: T, lrs: Floats = ..., wds: Floats = ..., rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1, **more: Any) -> Any:
        """Apply `sgd_update` to many weights, each followed by its gradient and state."""
    def multi_sum_sq(self, *data: T, **more: Any) -> T:
        """Return the sum of each array's squares, in float32."""
    def nag_mom_update(self, weight: T | None = None, grad: T | None = None, mom: T | None = None, *, lr: float = ..., momentum: float = 0.0, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, **more: Unpack[Extras]) -> T:
        """Add SGD's step to `momentum * mom`, and return the weight moved by that step and `momentum * mom` again."""
    def nanprod(self, data: T | None = None, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> T:
        """Return the product of what is not NaN over `axis`, or with `exclude` over the other axes."""
    def nansum(self, data: T | None = None, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> T:
        """Return the sum of what is not NaN over `axis`, or with `exclude` over the other axes."""
    def negative(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the negative, for each element."""
    def norm(self, data: T | None = None, ord: int = 2, axis: Ints | None = None, out_dtype: Any = None, keepdims: bool = False, **more: Unpack[Extras]) -> T:
        """Return the L1 or L2 norm of the elements along `axis`."""
    def one_hot(self, indices: T | None = None, depth: int = ..., on_value: float = 1, off_value: float = 0, dtype: Any = ..., **more: Unpack[Extras]) -> T:
        """Add an axis that has `on_value` at each index, and `off_value` elsewhere. An index outside it marks nothing."""
    def ones_like(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return ones in the shape and dtype of `data`."""
    def pick(self, data: T | None = None, index: T | None = None, axis: int | None = -1, keepdims: bool = False, mode: Literal['clip', 'wrap'] | str = 'clip', **more: Unpack[Extras]) -> T:
        """Pick one element along `axis` for each place on the other axes."""
    def preloaded_multi_mp_sgd_mom_update(self, *data: T, momentum: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1, **more: Any) -> Any:
        """Apply `mp_sgd_mom_update` to many weights, each followed by its gradient and state. The vectors lrs and wds come last."""
    def preloaded_multi_mp_sgd_update(self, *data: T, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1, **more: Any) -> Any:
        """Apply `mp_sgd_update` to many weights, each followed by its gradient and state. The vectors lrs and wds come last."""
    def preloaded_multi_sgd_mom_update(self, *data: T, momentum: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1, **more: Any) -> Any:
        """Apply `sgd_mom_update` to many weights, each followed by its gradient and state. The vectors lrs and wds come last."""
    def preloaded_multi_sgd_update(self, *data: T, rescale_grad: float = 1.0, clip_gradient: float = -1.0, num_weights: int = 1, **more: Any) -> Any:
        """Apply `sgd_update` to many weights, each followed by its gradient and state. The vectors lrs and wds come last."""
    def prod(self, data: T | None = None, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> T:
        """Return the product over `axis`, or with `exclude` over the other axes."""
    def radians(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return degrees as radians, for each element."""
    def rcbrt(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return 1 / cbrt(x), for each element."""
    def reciprocal(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return 1 / x, for each element."""
    def relu(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return `max(data, 0)`. NaN stays NaN."""
    def repeat(self, data: T | None = None, repeats: int = ..., axis: int | None = None, **more: Unpack[Extras]) -> T:
        """Repeat each element along `axis`, or along the flattened array."""
    def reset_arrays(self, *data: T, num_arrays: int = ..., **more: Any) -> T:
        """Fill the arrays with zeros, in place. The output is one more zero, which lets a graph depend on the call."""
    def reshape_like(self, lhs: T | None = None, rhs: T | None = None, lhs_begin: int | None = None, lhs_end: int | None = None, rhs_begin: int | None = None, rhs_end: int | None = None, **more: Unpack[Extras]) -> T:
        """Give `lhs` the shape of `rhs`, or replace a run of its axes by a run of those of `rhs`."""
    def reverse(self, data: T | None = None, axis: Ints = ..., **more: Unpack[Extras]) -> T:
        """Reverse the order of the elements along each `axis`."""
    def rint(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the nearest integer, with halves going down, for each element."""
    def rmsprop_update(self, weight: T | None = None, grad: T | None = None, n: T | None = None, *, lr: float = ..., gamma1: float = 0.95, epsilon: float = 1e-08, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, clip_weights: float = -1.0, **more: Unpack[Extras]) -> T:
        """Update `n`, the running mean of the gradient's square, and return `weight - lr * grad / sqrt(n + epsilon)`."""
    def rmspropalex_update(self, weight: T | None = None, grad: T | None = None, n: T | None = None, g: T | None = None, delta: T | None = None, *, lr: float = ..., gamma1: float = 0.95, gamma2: float = 0.9, epsilon: float = 1e-08, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, clip_weights: float = -1.0, **more: Unpack[Extras]) -> T:
        """Take Graves's form of RMSProp's step: divided by the gradient's deviation, and with momentum `gamma2`."""
    def round(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the nearest integer, with halves going away from zero, for each element."""
    def rsqrt(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return 1 / sqrt(x), for each element."""
    def scatter_nd(self, data: T | None = None, indices: T | None = None, shape: Ints = ..., **more: Unpack[Extras]) -> T:
        """Write the slices of `data` into zeros of `shape`, at `indices`. The last of repeats stays."""
    def sgd_mom_update(self, weight: T | None = None, grad: T | None = None, mom: T | None = None, *, lr: float = ..., momentum: float = 0.0, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, lazy_update: bool = True, **more: Unpack[Extras]) -> T:
        """Add SGD's step to `momentum * mom`, and return `weight + mom`."""
    def sgd_update(self, weight: T | None = None, grad: T | None = None, lr: float = ..., wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, lazy_update: bool = True, **more: Unpack[Extras]) -> T:
        """Return `weight - lr * (clip(rescale_grad * grad) + wd * weight)`. `lazy_update` concerns sparse gradients."""
    def shape_array(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the shape of `data`."""
    def sigmoid(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return 1 / (1 + exp(-x)), for each element."""
    def sign(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return -1, 0 or 1, for each element."""
    def signsgd_update(self, weight: T | None = None, grad: T | None = None, lr: float = ..., wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, **more: Unpack[Extras]) -> T:
        """Return `weight - lr * (sign(grad) + wd * weight)`."""
    def signum_update(self, weight: T | None = None, grad: T | None = None, mom: T | None = None, *, lr: float = ..., momentum: float = 0.0, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0, wd_lh: float = 0.0, **more: Unpack[Extras]) -> T:
        """Keep the running mean of `-(grad + wd * weight)` in `mom`."""
    def sin(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the sine, for each element."""
    def sinh(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the hyperbolic sine, for each element."""
    def size_array(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the number of elements in `data`."""
    def slice(self, data: T | None = None, begin: Any = ..., end: Any = ..., step: Any = (), **more: Unpack[Extras]) -> T:
        """Return `data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`, by Python's rules."""
    def slice_axis(self, data: T | None = None, axis: int = ..., begin: int = ..., end: int | None = ..., **more: Unpack[Extras]) -> T:
        """Return the part of one axis from `begin` up to `end`. It may be neither empty nor out of range."""
    def slice_like(self, data: T | None = None, shape_like: T | None = None, axes: Ints = (), **more: Unpack[Extras]) -> T:
        """Cut `data` down to the sizes of `shape_like` on `axes`, or on all axes."""
    def smooth_l1(self, data: T | None = None, scalar: float = 1.0, **more: Unpack[Extras]) -> T:
        """Return `(scalar * data) ** 2 / 2` where `|data| < 1 / scalar ** 2`, continued by straight lines."""
    def softmax(self, data: T | None = None, length: T | None = None, axis: int = -1, temperature: float | None = None, dtype: Any = None, use_length: bool | None = False, **more: Unpack[Extras]) -> T:
        """Return `exp(data / temperature)`, scaled to sum to one along `axis`."""
    def softmax_cross_entropy(self, data: T | None = None, label: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the sum over the rows of `-log(softmax(row)[label])`."""
    def softmin(self, data: T | None = None, axis: int = -1, temperature: float | None = None, dtype: Any = None, use_length: bool | None = False, **more: Unpack[Extras]) -> T:
        """Return the softmax of `-data`."""
    def softsign(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return x / (1 + |x|), for each element."""
    def sort(self, data: T | None = None, axis: int | None = -1, is_ascend: bool = True, **more: Unpack[Extras]) -> T:
        """Sort along `axis`, or sort the flattened array."""
    def space_to_depth(self, data: T | None = None, block_size: int = ..., **more: Unpack[Extras]) -> T:
        """Gather square blocks of NCHW pixels into channels: the inverse of `depth_to_space`."""
    def sqrt(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the square root, for each element."""
    def square(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the square, for each element."""
    def squeeze(self, data: T | None = None, axis: Ints | None = None, **more: Unpack[Extras]) -> T:
        """Remove the given axes of size 1, or all of them. The result keeps at least one axis."""
    def stack(self, *data: T, axis: int = 0, **more: Any) -> T:
        """Join arrays of one shape along a new axis."""
    def sum(self, data: T | None = None, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> T:
        """Return the sum over `axis`, or with `exclude` over the other axes."""
    def take(self, a: T | None = None, indices: T | None = None, axis: int = 0, mode: Literal['clip', 'raise', 'wrap'] | str = 'clip', **more: Unpack[Extras]) -> T:
        """Return the slices of `a` at `indices` on one axis. `mode` says what becomes of an index outside it."""
    def tan(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the tangent, for each element."""
    def tanh(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the hyperbolic tangent, for each element."""
    def tile(self, data: T | None = None, reps: Ints = ..., **more: Unpack[Extras]) -> T:
        """Repeat the whole array `reps` times along its last axes."""
    def topk(self, data: T | None = None, axis: int | None = -1, k: int = 1, ret_typ: Literal['both', 'indices', 'mask', 'value'] | str = 'indices', is_ascend: bool = False, dtype: Any = ..., **more: Unpack[Extras]) -> Any:
        """Find the `k` largest elements along `axis`, or the smallest with `is_ascend`. A `k` below 1 takes all."""
    def transpose(self, data: T | None = None, axes: Ints = (), **more: Unpack[Extras]) -> T:
        """Put the axes in the given order, or reverse them."""
    def trunc(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return the nearest integer towards zero, for each element."""
    def where(self, condition: T | None = None, x: T | None = None, y: T | None = None, **more: Unpack[Extras]) -> T:
        """Choose from `x` where `condition` is not zero, and from `y` elsewhere. A vector chooses whole rows."""
    def zeros_like(self, data: T | None = None, **more: Unpack[Extras]) -> T:
        """Return zeros in the shape and dtype of `data`."""

class Methods:
    def abs(self, **more: Unpack[Extras]) -> Self:
        """Return the absolute value, for each element."""
    def arccos(self, **more: Unpack[Extras]) -> Self:
        """Return the inverse cosine, for each element."""
    def arccosh(self, **more: Unpack[Extras]) -> Self:
        """Return the inverse hyperbolic cosine, for each element."""
    def arcsin(self, **more: Unpack[Extras]) -> Self:
        """Return the inverse sine, for each element."""
    def arcsinh(self, **more: Unpack[Extras]) -> Self:
        """Return the inverse hyperbolic sine, for each element."""
    def arctan(self, **more: Unpack[Extras]) -> Self:
        """Return the inverse tangent, for each element."""
    def arctanh(self, **more: Unpack[Extras]) -> Self:
        """Return the inverse hyperbolic tangent, for each element."""
    def argmax(self, axis: int | None = None, keepdims: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the position of the first largest element along `axis`, in the dtype of `data`."""
    def argmax_channel(self, **more: Unpack[Extras]) -> Self:
        """Return the position of the first largest element along axis 1."""
    def argmin(self, axis: int | None = None, keepdims: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the position of the first smallest element along `axis`, in the dtype of `data`."""
    def argsort(self, axis: int | None = -1, is_ascend: bool = True, dtype: Any = ..., **more: Unpack[Extras]) -> Self:
        """Return the positions that would sort `data` along `axis`, or sort the flattened array."""
    def broadcast_axes(self, axis: Ints = (), size: Ints = (), **more: Unpack[Extras]) -> Self:
        """Repeat some axes of size 1, each to its `size`."""
    def cbrt(self, **more: Unpack[Extras]) -> Self:
        """Return the cube root, for each element."""
    def ceil(self, **more: Unpack[Extras]) -> Self:
        """Return the nearest integer that is not smaller, for each element."""
    def clip(self, a_min: float = ..., a_max: float = ..., **more: Unpack[Extras]) -> Self:
        """Limit the elements to the range from `a_min` to `a_max`."""
    def cos(self, **more: Unpack[Extras]) -> Self:
        """Return the cosine, for each element."""
    def cosh(self, **more: Unpack[Extras]) -> Self:
        """Return the hyperbolic cosine, for each element."""
    def degrees(self, **more: Unpack[Extras]) -> Self:
        """Return radians as degrees, for each element."""
    def depth_to_space(self, block_size: int = ..., **more: Unpack[Extras]) -> Self:
        """Spread the channels of each NCHW pixel over a square block of pixels, in ONNX's DCR order."""
    def diag(self, k: int = 0, axis1: int = 0, axis2: int = 1, **more: Unpack[Extras]) -> Self:
        """Make a matrix with a vector on diagonal `k`, or move that diagonal of two axes to a new last axis."""
    def exp(self, **more: Unpack[Extras]) -> Self:
        """Return the exponential, for each element."""
    def expm1(self, **more: Unpack[Extras]) -> Self:
        """Return exp(x) - 1, accurately near zero, for each element."""
    def fix(self, **more: Unpack[Extras]) -> Self:
        """Return the nearest integer towards zero, for each element."""
    def flip(self, axis: Ints = ..., **more: Unpack[Extras]) -> Self:
        """Reverse the order of the elements along each `axis`."""
    def floor(self, **more: Unpack[Extras]) -> Self:
        """Return the nearest integer that is not larger, for each element."""
    def log(self, **more: Unpack[Extras]) -> Self:
        """Return the natural logarithm, for each element."""
    def log10(self, **more: Unpack[Extras]) -> Self:
        """Return the base-10 logarithm, for each element."""
    def log1p(self, **more: Unpack[Extras]) -> Self:
        """Return log(1 + x), accurately near zero, for each element."""
    def log2(self, **more: Unpack[Extras]) -> Self:
        """Return the base-2 logarithm, for each element."""
    def log_softmax(self, axis: int = -1, temperature: float | None = None, dtype: Any = None, use_length: bool | None = False, **more: Unpack[Extras]) -> Self:
        """Return the logarithm of the softmax, which stays finite where the softmax itself rounds to zero."""
    def max(self, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the largest element over `axis`, or with `exclude` over the other axes."""
    def mean(self, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the mean over `axis`, or with `exclude` over the other axes."""
    def min(self, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the smallest element over `axis`, or with `exclude` over the other axes."""
    def nanprod(self, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the product of what is not NaN over `axis`, or with `exclude` over the other axes."""
    def nansum(self, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the sum of what is not NaN over `axis`, or with `exclude` over the other axes."""
    def norm(self, ord: int = 2, axis: Ints | None = None, out_dtype: Any = None, keepdims: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the L1 or L2 norm of the elements along `axis`."""
    def one_hot(self, depth: int = ..., on_value: float = 1, off_value: float = 0, dtype: Any = ..., **more: Unpack[Extras]) -> Self:
        """Add an axis that has `on_value` at each index, and `off_value` elsewhere. An index outside it marks nothing."""
    def ones_like(self, **more: Unpack[Extras]) -> Self:
        """Return ones in the shape and dtype of `data`."""
    def pad(self, mode: Literal['constant', 'edge', 'reflect'] | str = ..., pad_width: Ints = ..., constant_value: float = 0, **more: Unpack[Extras]) -> Self:
        """Surround the spatial axes with a constant, with copies of the edge, or with a mirror image."""
    def pick(self, index: Self | None = None, axis: int | None = -1, keepdims: bool = False, mode: Literal['clip', 'wrap'] | str = 'clip', **more: Unpack[Extras]) -> Self:
        """Pick one element along `axis` for each place on the other axes."""
    def prod(self, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the product over `axis`, or with `exclude` over the other axes."""
    def radians(self, **more: Unpack[Extras]) -> Self:
        """Return degrees as radians, for each element."""
    def rcbrt(self, **more: Unpack[Extras]) -> Self:
        """Return 1 / cbrt(x), for each element."""
    def reciprocal(self, **more: Unpack[Extras]) -> Self:
        """Return 1 / x, for each element."""
    def relu(self, **more: Unpack[Extras]) -> Self:
        """Return `max(data, 0)`. NaN stays NaN."""
    def repeat(self, repeats: int = ..., axis: int | None = None, **more: Unpack[Extras]) -> Self:
        """Repeat each element along `axis`, or along the flattened array."""
    def reshape_like(self, rhs: Self | None = None, lhs_begin: int | None = None, lhs_end: int | None = None, rhs_begin: int | None = None, rhs_end: int | None = None, **more: Unpack[Extras]) -> Self:
        """Give `lhs` the shape of `rhs`, or replace a run of its axes by a run of those of `rhs`."""
    def rint(self, **more: Unpack[Extras]) -> Self:
        """Return the nearest integer, with halves going down, for each element."""
    def round(self, **more: Unpack[Extras]) -> Self:
        """Return the nearest integer, with halves going away from zero, for each element."""
    def rsqrt(self, **more: Unpack[Extras]) -> Self:
        """Return 1 / sqrt(x), for each element."""
    def shape_array(self, **more: Unpack[Extras]) -> Self:
        """Return the shape of `data`."""
    def sigmoid(self, **more: Unpack[Extras]) -> Self:
        """Return 1 / (1 + exp(-x)), for each element."""
    def sign(self, **more: Unpack[Extras]) -> Self:
        """Return -1, 0 or 1, for each element."""
    def sin(self, **more: Unpack[Extras]) -> Self:
        """Return the sine, for each element."""
    def sinh(self, **more: Unpack[Extras]) -> Self:
        """Return the hyperbolic sine, for each element."""
    def size_array(self, **more: Unpack[Extras]) -> Self:
        """Return the number of elements in `data`."""
    def slice(self, begin: Any = ..., end: Any = ..., step: Any = (), **more: Unpack[Extras]) -> Self:
        """Return `data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`, by Python's rules."""
    def slice_axis(self, axis: int = ..., begin: int = ..., end: int | None = ..., **more: Unpack[Extras]) -> Self:
        """Return the part of one axis from `begin` up to `end`. It may be neither empty nor out of range."""
    def slice_like(self, shape_like: Self | None = None, axes: Ints = (), **more: Unpack[Extras]) -> Self:
        """Cut `data` down to the sizes of `shape_like` on `axes`, or on all axes."""
    def softmax(self, length: Self | None = None, axis: int = -1, temperature: float | None = None, dtype: Any = None, use_length: bool | None = False, **more: Unpack[Extras]) -> Self:
        """Return `exp(data / temperature)`, scaled to sum to one along `axis`."""
    def softmin(self, axis: int = -1, temperature: float | None = None, dtype: Any = None, use_length: bool | None = False, **more: Unpack[Extras]) -> Self:
        """Return the softmax of `-data`."""
    def sort(self, axis: int | None = -1, is_ascend: bool = True, **more: Unpack[Extras]) -> Self:
        """Sort along `axis`, or sort the flattened array."""
    def space_to_depth(self, block_size: int = ..., **more: Unpack[Extras]) -> Self:
        """Gather square blocks of NCHW pixels into channels: the inverse of `depth_to_space`."""
    def split(self, num_outputs: int = ..., axis: int = 1, squeeze_axis: bool = False, **more: Unpack[Extras]) -> Any:
        """Split `data` into equal parts along `axis`. With `squeeze_axis`, parts of size 1 lose that axis."""
    def sqrt(self, **more: Unpack[Extras]) -> Self:
        """Return the square root, for each element."""
    def square(self, **more: Unpack[Extras]) -> Self:
        """Return the square, for each element."""
    def sum(self, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, **more: Unpack[Extras]) -> Self:
        """Return the sum over `axis`, or with `exclude` over the other axes."""
    def swapaxes(self, dim1: int = 0, dim2: int = 0, **more: Unpack[Extras]) -> Self:
        """Exchange two axes."""
    def take(self, indices: Self | None = None, axis: int = 0, mode: Literal['clip', 'raise', 'wrap'] | str = 'clip', **more: Unpack[Extras]) -> Self:
        """Return the slices of `a` at `indices` on one axis. `mode` says what becomes of an index outside it."""
    def tan(self, **more: Unpack[Extras]) -> Self:
        """Return the tangent, for each element."""
    def tanh(self, **more: Unpack[Extras]) -> Self:
        """Return the hyperbolic tangent, for each element."""
    def tile(self, reps: Ints = ..., **more: Unpack[Extras]) -> Self:
        """Repeat the whole array `reps` times along its last axes."""
    def topk(self, axis: int | None = -1, k: int = 1, ret_typ: Literal['both', 'indices', 'mask', 'value'] | str = 'indices', is_ascend: bool = False, dtype: Any = ..., **more: Unpack[Extras]) -> Any:
        """Find the `k` largest elements along `axis`, or the smallest with `is_ascend`. A `k` below 1 takes all."""
    def transpose(self, axes: Ints = (), **more: Unpack[Extras]) -> Self:
        """Put the axes in the given order, or reverse them."""
    def trunc(self, **more: Unpack[Extras]) -> Self:
        """Return the nearest integer towards zero, for each element."""
    def zeros_like(self, **more: Unpack[Extras]) -> Self:
        """Return zeros in the shape and dtype of `data`."""
