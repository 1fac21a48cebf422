"""How a layer over 2-D images is described to the native kernels."""

import ctypes
from typing import Any

from relight._core.operator import Activation
from relight._core.shapes import Shape
from relight._ops.convolution import Geometry


class _Layer(ctypes.Structure):
    """Mirrors `Layer` in native/layer.h."""

    _fields_ = (("sizes", ctypes.c_int64 * 20), ("activation", ctypes.c_float * 3))


class Descriptions(dict[Shape, Any]):
    """A kernel's first argument, by the strides of its input. Those are all that a plan leaves open."""

    def __init__(self, data: Shape, out: Shape, geometry: Geometry, activation: Activation) -> None:
        _, filters, height, width = out
        self._data, self._activation = data, tuple(activation)
        self._rest = (
            filters,
            height,
            width,
            geometry.groups,
            *geometry.kernel,
            *geometry.stride,
            *geometry.pad,
            *geometry.dilate,
        )
        #: The strides of the output, which is channels-last.
        self.strides = height * width * filters, 1, width * filters, filters

    def __missing__(self, strides: Shape) -> Any:
        return self.setdefault(strides, ctypes.pointer(_Layer((*self._data, *strides, *self._rest), self._activation)))
