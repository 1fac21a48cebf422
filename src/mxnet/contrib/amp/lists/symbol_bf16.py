"""The lists for bfloat16. Few steps stay in it: it has only 8 bits of precision, and MXNet has few kernels for it."""

from mxnet.contrib.amp.lists._groups import CONDITIONAL, sort_operators
from relight._engine import registry

__all__ = [
    "BF16_FP32_FUNCS",
    "BF16_FUNCS",
    "BF16_USE_FP32_PARAMS",
    "CONDITIONAL_FP32_FUNCS",
    "FP32_FUNCS",
    "LOSS_OUTPUT_FUNCTIONS",
    "WIDEST_TYPE_CASTS",
]

_NORMS = {"BatchNorm": "BatchNorm", "BatchNormWithReLU": "_contrib_BatchNormWithReLU"}
_ROBUST = frozenset(
    """Pooling LRN relu tanh clip abs sqrt square _shuffle Concat stack where add_n dot batch_dot elemwise_add
    elemwise_sub elemwise_mul elemwise_div broadcast_add broadcast_sub broadcast_div""".split()
).union(_NORMS.values())

_lists = sort_operators(low="Convolution FullyConnected", needs_float32=lambda op: op.name not in _ROBUST)

BF16_FUNCS: list[str] = _lists.low
BF16_FP32_FUNCS: list[str] = _lists.neutral
#: The inputs that stay float32 beside bfloat16 data, in order. An empty name stands for one that need not.
BF16_USE_FP32_PARAMS = {name: ["", *registry.get(op).inputs[1:]] for name, op in _NORMS.items()}
FP32_FUNCS: list[str] = _lists.float32
CONDITIONAL_FP32_FUNCS = list(CONDITIONAL)
WIDEST_TYPE_CASTS: list[str] = _lists.widest
LOSS_OUTPUT_FUNCTIONS: list[str] = _lists.losses
