"""Training and running symbols on iterators of batches. Also known as `mx.mod`."""

from mxnet.module import base_module, bucketing_module, executor_group, module, python_module, sequential_module
from mxnet.module.base_module import BaseModule
from mxnet.module.bucketing_module import BucketingModule
from mxnet.module.module import Module
from mxnet.module.python_module import PythonLossModule, PythonModule
from mxnet.module.sequential_module import SequentialModule
