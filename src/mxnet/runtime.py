"""What this installation can do, under the names of MXNet's build flags."""

from collections import OrderedDict
from typing import NamedTuple

from relight._engine import process

__all__ = ["Feature", "Features", "feature_list"]

_NAMES = """
    CUDA CUDNN NCCL CUDA_RTC TENSORRT CPU_SSE CPU_SSE2 CPU_SSE3 CPU_SSE4_1 CPU_SSE4_2 CPU_SSE4A CPU_AVX CPU_AVX2
    OPENMP SSE F16C JEMALLOC BLAS_OPEN BLAS_ATLAS BLAS_MKL BLAS_APPLE LAPACK MKLDNN OPENCV CAFFE PROFILER
    DIST_KVSTORE CXX14 INT64_TENSOR_SIZE SIGNAL_HANDLER DEBUG TVM_OP
""".split()


class Feature(NamedTuple):
    """One capability, and whether it is there."""

    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    """Return every feature that MXNet names. Those that Relight has no counterpart of are disabled."""
    enabled = process.capabilities()
    return [Feature(name, name in enabled) for name in _NAMES]


class Features(OrderedDict[str, Feature]):
    """All features, by name."""

    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def is_enabled(self, feature_name: str) -> bool:
        """Return whether a feature, such as `"CUDA"`, is there."""
        if (feature := self.get(feature_name.upper())) is None:
            raise RuntimeError(f"{feature_name!r} is not a feature; use one of {', '.join(self)}.")
        return feature.enabled

    def __repr__(self) -> str:
        return repr(list(self.values()))
