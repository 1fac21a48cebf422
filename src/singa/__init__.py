"""The API of SINGA, running on Relight."""

from singa import singa_wrap

__version__ = singa_wrap.SINGA_VERSION
