"""The precision in which each operator runs by default."""

from mxnet.contrib.amp.lists import symbol_bf16, symbol_fp16

__all__ = ["symbol_bf16", "symbol_fp16"]
