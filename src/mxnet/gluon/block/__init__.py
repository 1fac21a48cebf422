"""The base classes of all layers and networks."""

from mxnet._naming import adopt as _adopt
from mxnet.gluon.block._block import Block
from mxnet.gluon.block._hybrid import HybridBlock
from mxnet.gluon.block._nesting import _flatten, _regroup
from mxnet.gluon.block._scope import _BlockScope
from mxnet.gluon.block._symbol import SymbolBlock
from mxnet.gluon.parameter import DeferredInitializationError, Parameter, ParameterDict

__all__ = ["Block", "HybridBlock", "SymbolBlock"]

_adopt(__name__, Block, HybridBlock, SymbolBlock)
