"""Symbols: graphs of operators that run later. Also known as `mx.sym`."""

from typing import TYPE_CHECKING, Any

from mxnet.symbol import _internal, contrib, image, op
from mxnet.symbol._functions import *
from mxnet.symbol.op import *
from mxnet.symbol.symbol import Symbol

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
