"""Name scopes: how blocks, their parameters and their symbols get their prefixes."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

from mxnet._scopes import ScopeStack
from mxnet.gluon.parameter import ParameterDict
from mxnet.name import NameManager, Prefix

if TYPE_CHECKING:
    from mxnet.gluon.block._block import Block


class _BlockScope:
    """Inside it, what is made takes a block's prefix. A block whose prefix was given as `""` opens no scope.

    The block keeps the counts and not the scope, so the two form no cycle and threads share no scope.
    """

    _current: ClassVar[ScopeStack["_BlockScope | None"]] = ScopeStack(lambda: None)

    def __init__(self, block: "Block") -> None:
        self._block = block

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if "_counter" in saved:  # MXNet's scope belongs to its block, which needs only the counts.
            self._names = NameManager()
            self._names._counter = saved["_counter"]
        else:
            vars(self).update(saved)

    @staticmethod
    def create(prefix: str | None, params: ParameterDict | None, hint: str) -> tuple[str, ParameterDict]:
        """Return the full prefix and the empty dictionary of a new block."""
        if params is not None and not isinstance(params, ParameterDict):
            raise TypeError(f"params must be a ParameterDict, such as block.params, not {type(params).__name__}.")
        scope = _BlockScope._current.value
        parent = None if scope is None else scope._block
        if prefix is None:
            prefix = (NameManager._current.value if parent is None else parent._child_names).get(None, hint) + "_"
        inherited = ParameterDict() if parent is None else parent.params
        own = (inherited.prefix + prefix, inherited._shared) if params is None else (params.prefix, params)
        return prefix if parent is None else parent.prefix + prefix, ParameterDict(*own)

    def __enter__(self) -> Self:
        if not self._block._empty_prefix:
            self._current.push(self)
            NameManager._current.push(Prefix(self._block.prefix))
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._block._empty_prefix:
            NameManager._current.pop()
            self._current.pop()
