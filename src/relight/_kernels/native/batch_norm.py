"""Native kernels that sum over all axes but one: batch normalisation, and the gradient of a bias.

They need that axis to be the innermost in memory, as it is after a compiled graph's layers. If not, the plain ones run.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.call import Call
from relight._core.ops.plan import Plan
from relight._core.types.shapes import Shape
from relight._core.types.specs import Spec
from relight._kernels.conditions import has_native_floats
from relight._kernels.native import abi
from relight._kernels.native.abi import addresses
from relight._kernels.native.epilogue import Epilogue
from relight._kernels.native.strides import is_laid_out, laid_out, order_with_last, strides_with_last
from relight._ops.internal.casts import sum_to
from relight._ops.internal.fused import relu_backward_and_sum, relu_batch_norm_backward
from relight._ops.nn.batch_norm import batch_norm, batch_norm_backward, uses_batch

_MIN_COLUMNS = 4  # Fewer would leave a vector nearly empty.
_MIN_SUMMED = 1 << 14


def _applies(inputs: list[Spec], axis: int) -> bool:
    return inputs[0].shape[axis] >= _MIN_COLUMNS and has_native_floats(inputs)


def _epilogue(plan: Plan | None, data: Spec, axis: int) -> Epilogue:
    return Epilogue(plan, data.shape, order_with_last(data.ndim, axis), data.shape[axis])


def _describe(data: Spec, axis: int, from_batch: bool, eps: float, momentum: float, then: Epilogue) -> Any:
    columns = data.shape[axis]
    return abi.loaded().Normalization(
        rows=data.size // columns,
        columns=columns,
        from_batch=from_batch,
        eps=eps,
        momentum=momentum,
        epilogue=then.struct,
    )


@batch_norm.faster(when=_applies, staged=True)
def _(call: Call, data: Spec, axis: int, training: bool, epilogue: Plan | None) -> Callable[..., list[Tensor]]:
    attrs, function, strides = call.attrs, abi.loaded().relight_batch_norm, strides_with_last(data.shape, axis)
    from_batch, then = uses_batch(training, attrs["use_global_stats"]), _epilogue(epilogue, data, axis)
    description = _describe(data, axis, from_batch, attrs["eps"], attrs["momentum"], then)

    def kernel(
        data: Tensor, *vectors: Tensor, operands: Sequence[Tensor] = (), into: Tensor | None = None
    ) -> list[Tensor]:
        if not (is_laid_out(data, strides) and all(map(Tensor.is_contiguous, vectors))):
            output, *statistics = batch_norm.kernel(data, *vectors, **attrs, training=training)
            return [epilogue.run(output, *operands, into=output) if epilogue else output, *statistics]
        gamma, beta, *moving = vectors
        table, out, _kept = then.prepare([data], operands, into)
        results = [out, torch.empty_like(beta), torch.empty_like(beta)]
        pointers = addresses(data, None if attrs["fix_gamma"] else gamma, beta, *moving)
        abi.check(function(description, *pointers, table, *addresses(*results), torch.get_num_threads()))
        return results

    return kernel


@batch_norm_backward.faster(when=_applies, staged=True)
@relu_batch_norm_backward.faster(when=_applies, staged=True)
def _(call: Call, data: Spec, axis: int, from_batch: bool) -> Callable[..., list[Tensor]]:
    function, strides = abi.loaded().relight_batch_norm_backward, strides_with_last(data.shape, axis)
    description = _describe(data, axis, from_batch, eps=0, momentum=0, then=_epilogue(None, data, axis))

    def kernel(out_grad: Tensor, data: Tensor, *others: Tensor) -> list[Tensor]:
        if not is_laid_out(data, strides):
            return call.op.kernel(out_grad, data, *others, **call.attrs)
        out_grad, vectors = laid_out(out_grad, strides), [vector.contiguous() for vector in others[:3]]
        activated = laid_out(others[3], strides) if others[3:] else None
        results = [data.new_empty_strided(data.shape, strides), *map(torch.empty_like, vectors[:2])]
        abi.check(
            function(description, *addresses(out_grad, data, *vectors, activated, *results), torch.get_num_threads())
        )
        return results

    return kernel


def kept_axis(data: Spec, shape: Shape) -> int | None:
    """Return the one axis that is left when `data` is summed to `shape`, if the native kernel suits that sum."""
    kept = [axis for axis in range(-len(shape), 0) if shape[axis] != 1]
    return kept[0] if len(kept) == 1 and data.size >= _MIN_SUMMED and _applies([data], kept[0]) else None


@sum_to.faster(when=lambda data, shape: kept_axis(data, shape) is not None, staged=True)
@relu_backward_and_sum.faster(when=lambda data, shape: kept_axis(data, shape) is not None, staged=True)
def _(call: Call, data: Spec, shape: Shape) -> Callable[..., Any]:
    axis = kept_axis(data, shape)
    assert axis is not None
    function, strides = abi.loaded().relight_sum_columns, strides_with_last(data.shape, axis)
    sizes = data.size // data.shape[axis], data.shape[axis]

    def kernel(*tensors: Tensor) -> Any:
        if not is_laid_out(tensors[-1], strides):
            return call.op.kernel(*tensors, shape=shape)
        out_grad, sums = laid_out(tensors[0], strides), tensors[0].new_empty(shape)
        relu = [tensors[1], out_grad.new_empty_strided(out_grad.shape, strides)] if tensors[1:] else [None, None]
        abi.check(function(*sizes, *addresses(out_grad, *relu, sums), torch.get_num_threads()))
        return [relu[1], sums] if tensors[1:] else sums

    return kernel
