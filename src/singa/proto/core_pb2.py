"""The data types, where SINGA's programs of 2020 found them."""

from singa.singa_wrap import kFloat16, kFloat32, kInt

__all__ = ["kFloat16", "kFloat32", "kInt"]
