"""Reading the settings that users choose by name, and writing settings as JSON."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from mxnet.ndarray import NDArray

_Option = TypeVar("_Option")


def choose(setting: str, choice: Any, options: Mapping[Any, _Option], error: type[ValueError] = ValueError) -> _Option:
    """Return the option that a setting names, or raise an error that lists them."""
    if choice not in options:
        raise error(f"{setting} must be one of {', '.join(map(repr, options))}, not {choice!r}.")
    return options[choice]


def plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with arrays and NumPy scalars as Python's lists and numbers."""
    arrays = NDArray, np.ndarray, np.generic
    return {key: np.asarray(value).tolist() if isinstance(value, arrays) else value for key, value in settings.items()}
