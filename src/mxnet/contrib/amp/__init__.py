"""Automatic mixed precision: products in float16 or bfloat16, with weights and fragile steps in float32."""

from mxnet.contrib.amp import amp, lists, loss_scaler
from mxnet.contrib.amp.amp import *
