"""Reading, changing and batching images. Also known as `mx.img`."""

from mxnet.base import _missing_attribute
from mxnet.image import detection, image
from mxnet.image import detection as det
from mxnet.image.detection import *
from mxnet.image.image import *

__getattr__ = _missing_attribute(__name__)
