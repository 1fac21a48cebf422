# Written by tools/write_stubs.py.
from mxnet._stubs.operators import Operators
from mxnet.symbol.symbol import Symbol

_ops: Operators[Symbol]
adjust_lighting = _ops._image_adjust_lighting
crop = _ops._image_crop
flip_left_right = _ops._image_flip_left_right
flip_top_bottom = _ops._image_flip_top_bottom
normalize = _ops._image_normalize
random_brightness = _ops._image_random_brightness
random_color_jitter = _ops._image_random_color_jitter
random_contrast = _ops._image_random_contrast
random_flip_left_right = _ops._image_random_flip_left_right
random_flip_top_bottom = _ops._image_random_flip_top_bottom
random_hue = _ops._image_random_hue
random_lighting = _ops._image_random_lighting
random_saturation = _ops._image_random_saturation
resize = _ops._image_resize
to_tensor = _ops._image_to_tensor
