"""The lists for float16. An operator stays in it unless that could overflow, or round a position or a loss."""

from mxnet.contrib.amp.lists._groups import CONDITIONAL, sort_operators
from relight._engine import Op

__all__ = [
    "CONDITIONAL_FP32_FUNCS",
    "FP16_FP32_FUNCS",
    "FP16_FUNCS",
    "FP32_FUNCS",
    "LOSS_OUTPUT_FUNCTIONS",
    "WIDEST_TYPE_CASTS",
]

_FRAGILE_FAMILIES = frozenset(
    """custom linalg.blas linalg.factorizations linalg.sketches nn.ctc nn.hawkes nn.losses nn.normalization nn.softmax
    numpy.linalg numpy.reductions numpy.statistics random.densities tensor.histogram tensor.ordering tensor.reductions
    vision.boxes vision.detection vision.regions vision.warping""".split()
)
_EXACT = frozenset(["max", "min", "sort"])
_FRAGILE = frozenset(
    """exp expm1 log log10 log1p log2 gamma gammaln erfinv sinh cosh tan arccos arcsin arctanh square reciprocal rsqrt
    rcbrt _rdiv_scalar _power broadcast_power _power_scalar _rpower_scalar _hypot broadcast_hypot
    _hypot_scalar _square_sum smooth_l1 _contrib_arange_like _ravel_multi_index _unravel_index _contrib_SyncBatchNorm
    IdentityAttachKLSparseReg""".split()
)


def _is_fragile(op: Op) -> bool:
    names = {op.name, op.name.removeprefix("_npi_"), op.name.removeprefix("_npi")}  # mx.np's twin goes the same way.
    return bool(names & _FRAGILE) or (op.family in _FRAGILE_FAMILIES and op.name not in _EXACT)


_lists = sort_operators(low="Convolution Deconvolution FullyConnected RNN", needs_float32=_is_fragile)

FP16_FUNCS: list[str] = _lists.low
FP16_FP32_FUNCS: list[str] = _lists.neutral
FP32_FUNCS: list[str] = _lists.float32
CONDITIONAL_FP32_FUNCS = list(CONDITIONAL)
WIDEST_TYPE_CASTS: list[str] = _lists.widest
LOSS_OUTPUT_FUNCTIONS: list[str] = _lists.losses
