"""How layers are described to the native kernels, and how those are called."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from relight._core.ops.plan import Plan
from relight._core.types.shapes import Shape
from relight._kernels.native import abi
from relight._kernels.native.abi import address
from relight._kernels.native.epilogue import Epilogue
from relight._kernels.native.strides import strides_with_last
from relight._ops.nn.convolution import Geometry

Kernel = Callable[..., Tensor]
CHANNELS_LAST = 0, 2, 3, 1
POINTWISE = Geometry((1, 1), (1, 1), (0, 0), (1, 1), groups=1, channels_last=False)


def image_epilogue(plan: Plan | None, image: Shape) -> Epilogue:
    """Return the epilogue of a kernel that writes channels-last images."""
    return Epilogue(plan, image, CHANNELS_LAST, image[1])


class Descriptions(dict[Shape, Any]):
    """A kernel's first argument, by the strides of its input. Those are all that a plan leaves open."""

    def __init__(self, data: Shape, out: Shape, geometry: Geometry, epilogue: Epilogue) -> None:
        self.data, self.epilogue = data, epilogue
        self._struct = abi.loaded().Layer
        self._fields: dict[str, Any] = {"groups": geometry.groups, "epilogue": epilogue.struct}
        fields = self._fields
        fields["element"] = abi.element_of(epilogue.data)
        fields["batch"], fields["channels"], fields["height"], fields["width"] = data
        _, fields["filters"], fields["out_height"], fields["out_width"] = out
        fields["kernel_h"], fields["kernel_w"] = geometry.kernel
        fields["stride_h"], fields["stride_w"] = geometry.stride
        fields["pad_h"], fields["pad_w"] = geometry.pad
        fields["dilate_h"], fields["dilate_w"] = geometry.dilate
        #: The strides of the output, which is channels-last.
        self.strides = strides_with_last(out)

    def __missing__(self, strides: Shape) -> Any:
        batch, channel, row, column = strides
        layer = self._struct(
            batch_stride=batch, channel_stride=channel, row_stride=row, column_stride=column, **self._fields
        )
        return self.setdefault(strides, layer)


def layer_kernel(
    function: Callable[..., int], arrange: Callable[[Tensor, Tensor], tuple[Any, Tensor, Tensor]], epilogue: Epilogue
) -> Kernel:
    """Return a kernel for a native function of a description, two factors, a bias, operands and an output.

    `arrange` returns the first three.
    """
    dtypes = epilogue.data.torch, epilogue.dtype

    def kernel(
        first: Tensor,
        second: Tensor,
        bias: Tensor | None = None,
        *,
        operands: Sequence[Tensor] = (),
        into: Tensor | None = None,
    ) -> Tensor:
        table, out, _kept = epilogue.prepare((first, second, bias), operands, into)
        description, first, second = arrange(first, second)
        pointers = (
            address(first, dtypes[0]),
            address(second),
            None if bias is None else address(bias := bias.contiguous()),
        )
        abi.check(function(description, *pointers, table, address(out, dtypes[1]), torch.get_num_threads()))
        return out

    return kernel


def arranging_kernel(
    function: Callable[..., int],
    data: Shape,
    out: Shape,
    geometry: Geometry,
    epilogue: Plan | None,
    of_weight: Callable[[Tensor], Tensor],
    of_bias: Callable[[Tensor], Tensor] = Tensor.contiguous,
) -> Kernel:
    """Return a kernel for the native function of a prepared layer, which arranges the weight and bias at each call."""
    layers, zeros = Descriptions(data, out, geometry, image_epilogue(epilogue, out)), of_bias(torch.zeros(out[1]))
    run = layer_kernel(function, lambda data, weight: (layers[data.stride()], data, of_weight(weight)), layers.epilogue)
    return lambda data, weight, bias=None, operands=(), into=None: run(
        data, weight, zeros if bias is None else of_bias(bias), operands=operands, into=into
    )
