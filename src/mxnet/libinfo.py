"""The version of the API. The files that MXNet's C API needed do not exist here."""

from typing import NoReturn

from relight._engine import UnsupportedError

__version__ = "1.9.1"  # Libraries compare it. Relight's own version is `relight.__version__`.


def find_lib_path(prefix: str = "libmxnet") -> NoReturn:
    """Raise, since there is no shared library to link to."""
    raise UnsupportedError(f"Relight has no {prefix}: MXNet's C API is not supported.")


def find_include_path() -> NoReturn:
    """Raise, since there are no C headers."""
    raise UnsupportedError("Relight has no headers: MXNet's C API is not supported.")


def find_conf_path(prefix: str = "tvmop") -> NoReturn:
    """Raise, since there are no TVM operators."""
    raise UnsupportedError(f"Relight has no {prefix}.conf: TVM operators are not supported.")
