"""The functions of `mx.np` that NumPy itself computes, on copies in main memory and without gradients."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as onp

from mxnet._naming import named
from mxnet.numpy._arrays import ndim, size  # noqa: F401 - MXNet has them here, though they need no copy.
from mxnet.numpy._dispatch import on_copies

__all__ = """
    allclose alltrue apply_along_axis apply_over_axes argpartition argwhere array_equal array_equiv choose compress
    corrcoef correlate count_nonzero cov digitize divmod extract flatnonzero float_power frexp heaviside histogram2d
    histogram_bin_edges histogramdd i0 in1d interp intersect1d isclose isin ix_ lexsort min_scalar_type modf msort
    nanargmax nanargmin nancumprod nancumsum nanmax nanmedian nanmin nanpercentile nanprod nanquantile packbits
    partition piecewise poly polyadd polydiv polyfit polyint polymul polysub positive promote_types ptp real result_type
    rollaxis roots searchsorted select setdiff1d setxor1d signbit spacing take_along_axis trapz tril_indices_from
    trim_zeros triu_indices_from union1d unpackbits unwrap vander
""".split()

# NumPy 2 dropped these names.
_RETIRED: dict[str, Callable[..., Any]] = {
    "alltrue": onp.all,
    "in1d": lambda ar1, ar2, *args, **kwargs: onp.isin(onp.ravel(ar1), ar2, *args, **kwargs),
    "msort": lambda a: onp.sort(a, axis=0),
    "trapz": vars(onp).get("trapezoid") or vars(onp)["trapz"],
}


def _fallback(module: ModuleType, name: str, module_name: str) -> Callable[..., Any]:
    original = _RETIRED.get(name) or getattr(module, name)

    def function(*args: Any, **kwargs: Any) -> Any:
        return on_copies(original, args, kwargs)

    return named(
        function, module_name, name, f"Call `{module.__name__}.{name}` on copies of the arrays. It has no gradient."
    )


globals().update({name: _fallback(onp, name, __name__) for name in __all__})
