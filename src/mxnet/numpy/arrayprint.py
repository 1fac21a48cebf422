"""How arrays are printed."""

from typing import Any

import numpy as onp

__all__ = ["set_printoptions"]


def set_printoptions(precision: int | None = None, threshold: int | None = None, **kwargs: Any) -> None:
    """Set how arrays are printed. The settings are NumPy's own, so its arrays follow them too."""
    onp.set_printoptions(precision=precision, threshold=threshold, **kwargs)
