"""Instance normalisation of large images whose channels come last, as a batch norm of each image."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.operator import Op
from relight._core.ops.plan import plan_for
from relight._core.state.modes import Mode
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native.strides import is_laid_out, strides_with_last
from relight._ops.nn.batch_norm import batch_norm, batch_norm_backward
from relight._ops.nn.normalization import group_norm_backward, instance_norm

_MIN_IMAGE_SIZE = 1 << 15  # A smaller one does not repay a call of its own.


def _applies(inputs: list[Spec], data: Spec, gamma: Spec) -> bool:
    return has_native_floats(inputs) and gamma.size == data.shape[1] and data.size >= _MIN_IMAGE_SIZE * data.shape[0]


def _for_each_image(op: Op, data: Spec, images: int, vectors: int, **attrs: Any) -> Callable[..., list[Tensor]]:
    specs = [data._replace(shape=(1, *data.shape[1:]))] * images + [data._replace(shape=data.shape[1:2])] * vectors
    return plan_for(op.bind(**attrs), tuple(specs), Mode(training=True)).run


def _joined(images: tuple[Tensor, ...]) -> Tensor:
    return images[0] if len(images) == 1 else torch.cat(images)


@instance_norm.faster(when=_applies, staged=True)
def _(data: Spec, eps: float) -> Callable[..., list[Tensor]]:
    run, strides = _for_each_image(batch_norm, data, 1, 4, eps=eps, fix_gamma=False), strides_with_last(data.shape)

    def kernel(data: Tensor, gamma: Tensor, beta: Tensor) -> list[Tensor]:
        if not is_laid_out(data, strides):
            return instance_norm.kernel(data, gamma, beta, eps=eps)
        unused = gamma.new_zeros(2, len(gamma))
        outputs, means, inverses = zip(*[run(image, gamma, beta, *unused) for image in data.split(1)], strict=True)
        return [_joined(outputs), torch.stack(means), torch.stack(inverses).reciprocal_()]

    return kernel


@group_norm_backward.faster(when=_applies, staged=True)
def _(data: Spec, eps: float) -> Callable[..., list[Tensor]]:
    run = _for_each_image(batch_norm_backward, data, 2, 3, axis=1, eps=eps, from_batch=True, cudnn_off=False)
    strides = strides_with_last(data.shape)

    def kernel(out_grad: Tensor, data: Tensor, gamma: Tensor, mean: Tensor, std: Tensor) -> list[Tensor]:
        if not is_laid_out(data, strides):
            return group_norm_backward.kernel(out_grad, data, gamma, mean, std, eps=eps)
        images = zip(out_grad.split(1), data.split(1), mean, std.reciprocal(), strict=True)
        of_data, *others = zip(*[run(grad, image, gamma, *rest) for grad, image, *rest in images], strict=True)
        return [_joined(of_data), *[torch.stack(each).sum(0) for each in others]]

    return kernel
