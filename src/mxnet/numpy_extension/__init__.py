"""What deep learning needs and NumPy lacks: layers, devices, files and NumPy mode. Also known as `mx.npx`."""

from mxnet import _lazy
from mxnet.context import Context, cpu, cpu_pinned, current_context, gpu, gpu_memory_info, num_gpus
from mxnet.ndarray import waitall
from mxnet.numpy_extension import random
from mxnet.numpy_extension._op import *
from mxnet.numpy_extension.utils import load, save
from mxnet.random import seed
from mxnet.util import (
    get_cuda_compute_capability,
    is_np_array,
    is_np_shape,
    reset_np,
    set_np,
    use_np,
    use_np_array,
    use_np_shape,
)

__getattr__, __dir__ = _lazy.on_demand(__name__, "image")
