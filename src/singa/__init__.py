"""The API of SINGA, running on Relight."""

from typing import NoReturn

from singa import singa_wrap

__version__ = singa_wrap.SINGA_VERSION

_VERSION_1 = frozenset("converter data image_tool loss metric net".split())


def __getattr__(name: str) -> NoReturn:
    if name in _VERSION_1:
        raise ImportError(f"singa.{name} belongs to SINGA's version 1 API, which Relight does not support.")
    raise AttributeError(f"module 'singa' has no attribute {name!r}")
